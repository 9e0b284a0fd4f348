"""Stand-ins for either end of the control channel, which a test can make misbehave."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from tests.support import wire
from tests.support.server import REQUEST_SECONDS, Server
from tests.support.wire import Message

PROTOCOL = 1
BEAT_SECONDS = 0.25
OFFER = {"weight_bytes": 1 << 20, "page_bytes": 1 << 10, "available_bytes": 1 << 40}

# Takes a plan. Gives the reply's body, raw bytes, or None to be asked again in a moment.
Script = Callable[[Message], Message | bytes | None]


def result(plan: Message, token: int = 7, logprob: float = -0.5, digest: int = 1) -> Message:
    """The reply to `plan` that gives `token` for every output row."""
    rows = sum(segment["output_rows"] for segment in plan["segments"])
    outputs = {"tokens": [token] * rows, "logprobs": [logprob] * rows}
    return {"result": {"step": plan["step"], "digest": digest, **outputs}}


def control_endpoint(server: Server) -> str:
    return server.wait_for_log(r"waiting for \d workers? on (\S+)")[1]


def refusal(endpoint: str, hello: Message) -> str:
    """What the coordinator says to a worker that it does not admit."""
    with wire.Socket(wire.DEALER) as socket:
        socket.connect(endpoint)
        socket.send(wire.encode({"hello": hello}))
        deadline = time.monotonic() + REQUEST_SECONDS
        while (frame := socket.receive()) is None:
            assert time.monotonic() < deadline, "the HELLO was not answered"
        return wire.decode(frame)["refuse"]["text"]


def fitting_hello(endpoint: str) -> Message:
    """A HELLO that the coordinator admits. Its refusal of another shows the fingerprint to use."""
    hello = {"protocol": PROTOCOL, "host": "scripted", "memory_id": "shared"}
    expected = re.search(r"the coordinator's (\w{16})", refusal(endpoint, hello))[1]
    return hello | {"shape_fingerprint": int(expected, 16)}


class ScriptedWorker:
    """Joins, loads at once, and answers each plan as its script says."""

    def __init__(self, endpoint: str, hello: Message, script: Script, offer: Message = OFFER):
        self.plans: list[Message] = []
        self._endpoint, self._hello, self._script, self._offer = endpoint, hello, script, offer
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    def _run(self) -> None:
        with wire.Socket(wire.DEALER) as socket:
            socket.connect(self._endpoint)
            epoch, plan, beat_at = 0, None, 0.0
            while not self._leaving.is_set():
                if time.monotonic() > beat_at:
                    beat_at = time.monotonic() + BEAT_SECONDS
                    beat = {"heartbeat": {}} if epoch else {"hello": self._hello}
                    socket.send(wire.encode({"epoch": epoch, **beat}))
                message, reply = wire.decode(socket.receive() or b""), None
                if "assign" in message:
                    epoch, reply = message["epoch"], {"offer": self._offer}
                elif "start" in message:
                    reply = {"ready": {}}
                elif "release" in message:
                    epoch, plan = 0, None
                elif "plan" in message:
                    plan = message["plan"]
                    self.plans.append(plan)
                if plan and (reply := self._script(plan)) is not None:
                    plan = None
                if reply is not None:
                    raw = isinstance(reply, bytes)
                    socket.send(reply if raw else wire.encode({"epoch": epoch, **reply}))


@contextlib.contextmanager
def scripted_group(
    install: Path, *scripts: Script, offer: Message = OFFER, wait: bool = True, **flags: object
) -> Iterator[tuple[Server, list[ScriptedWorker]]]:
    """A server whose rank r follows `scripts[r]`, and has pid 100 + r."""
    listen = {"listen": "tcp://127.0.0.1:0", "tp": len(scripts)}
    with contextlib.ExitStack() as stack, Server(install, wait=False, **listen, **flags) as server:
        endpoint = control_endpoint(server)
        hello = fitting_hello(endpoint)
        workers = [
            stack.enter_context(ScriptedWorker(endpoint, hello | {"pid": pid}, script, offer))
            for pid, script in enumerate(scripts, 100)
        ]
        if wait:
            server.wait_until_healthy()
        yield server, workers


class ScriptedCoordinator(wire.Socket):
    """Talks to one real worker, and sends it heartbeats while it waits."""

    def __init__(self) -> None:
        super().__init__(wire.ROUTER)
        self.endpoint = self.bind_loopback()
        self.peer = b""
        self._epoch = 0

    def tell(self, message: Message) -> None:
        self.send(self.peer, wire.encode({"epoch": self._epoch, **message}))

    def expect(self, *kinds: str) -> Message:
        """The worker's next message of one of these kinds."""
        deadline, beat_at = time.monotonic() + REQUEST_SECONDS, 0.0
        while time.monotonic() < deadline:
            if self._epoch and time.monotonic() > beat_at:
                beat_at = time.monotonic() + BEAT_SECONDS
                self.tell({"heartbeat": {}})
            if (peer := self.receive()) is None:
                continue
            self.peer, message = peer, wire.decode(self.receive())
            if any(kind in message for kind in kinds):
                return message
            assert "failure" not in message, message
        raise AssertionError(f"the worker sent none of {kinds}")

    def form_group(self, pages: int, **assignment: int) -> None:
        """Takes the worker from HELLO to READY, as the only rank."""
        self.expect("hello")
        self._epoch += 1
        self.tell({"assign": {"rank": 0, "ranks": 1, **assignment}})
        address = self.expect("offer")["offer"]["address"]
        self.tell({"start": {"pages": pages, "addresses": [address]}})
        self.expect("ready")
