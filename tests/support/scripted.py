"""Stand-ins for either end of the control channel, which a test can make misbehave."""

import contextlib
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self

from tests.support import wire
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words
from tests.support.wire import Message

PROTOCOL = 3
BEAT_SECONDS = 0.25
OFFER = {"weight_bytes": 1 << 20, "page_bytes": 1 << 10, "available_bytes": 1 << 40}

# Takes a plan. Gives the reply's body, raw bytes, or None to be asked again in a moment.
Script = Callable[[Message], Message | bytes | None]


def is_window(segment: Message) -> bool:
    """A scripted worker has no drafts to offer, so it runs only a window's first row."""
    return bool(segment["ngram_drafts"] or segment["mtp_drafts"])


def result(plan: Message, token: int = 7, logprob: float = -0.5, digest: int = 1) -> Message:
    """The reply to `plan` that gives `token` for every output row."""
    rows = sum(1 if is_window(segment) else segment["output_rows"] for segment in plan["segments"])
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
    """Joins, loads at once, and answers each plan as its script says.

    Its offer may be a function of the assignment.
    """

    def __init__(
        self,
        endpoint: str,
        hello: Message,
        script: Script,
        offer: Message | Callable[[Message], Message] = OFFER,
    ):
        self.plans: list[Message] = []
        self.canvases: list[bytearray] = []
        self._endpoint, self._hello, self._script, self._offer = endpoint, hello, script, offer
        self.loads = True  # or else it never says that it is ready
        self.progress: Message = {}  # which it then sends instead
        self.ready: Message = {}
        self._lengths: dict[int, int] = {}
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    def _take(self, plan: Message) -> Message:
        """Fills in the positions that a plan sent ahead leaves open."""
        for segment in plan["segments"]:
            if segment["position"] < 0:
                segment["position"] = self._lengths[segment["slot"]]
            rows = 1 if is_window(segment) else segment["rows"]
            self._lengths[segment["slot"]] = segment["position"] + rows
        self.plans.append(plan)
        return plan

    def _take_pixels(self, part: Message) -> None:
        if part["offset"] == 0:
            self.canvases.append(bytearray())
        self.canvases[-1] += part["bytes"]

    def _run(self) -> None:
        with wire.Socket(wire.DEALER) as socket:
            socket.connect(self._endpoint)
            epoch, owed, beat_at = 0, [], 0.0
            while not self._leaving.is_set():
                if time.monotonic() > beat_at:
                    beat_at = time.monotonic() + BEAT_SECONDS
                    beat = {"heartbeat": {}} if epoch else {"hello": self._hello}
                    socket.send(wire.encode({"epoch": epoch, **beat}))
                message, reply = wire.decode(socket.receive() or b""), None
                if "assign" in message and not epoch:
                    offer = self._offer(message["assign"]) if callable(self._offer) else self._offer
                    epoch, reply = message["epoch"], {"offer": offer}
                elif "start" in message:
                    reply = {"ready": self.ready} if self.loads else {"progress": self.progress}
                elif "release" in message:
                    epoch, owed, beat_at = 0, [], 0.0
                elif "pixels" in message:
                    self._take_pixels(message["pixels"])
                elif "plan" in message:
                    owed.append(self._take(message["plan"]))
                if owed and (reply := self._script(owed[0])) is not None:
                    owed.pop(0)
                if reply is not None:
                    raw = isinstance(reply, bytes)
                    socket.send(reply if raw else wire.encode({"epoch": epoch, **reply}))


@contextlib.contextmanager
def scripted_group(
    install: Path,
    *scripts: Script,
    offer: Message = OFFER,
    gpus: bool = False,
    wait: bool = True,
    **flags: object,
) -> Iterator[tuple[Server, list[ScriptedWorker]]]:
    """A server whose rank r follows `scripts[r]`, with pid 100 + r and maybe a GPU of its own."""
    flags = {"listen": "tcp://127.0.0.1:0", "tp": len(scripts), "drafts": 0, "snapshots": 0} | flags
    with contextlib.ExitStack() as stack, Server(install, wait=False, **flags) as server:
        endpoint = control_endpoint(server)
        hello = fitting_hello(endpoint)
        workers = []
        for pid, script in enumerate(scripts, 100):
            own = {"pid": pid} | ({"device": 1, "memory_id": str(pid)} if gpus else {})
            workers.append(
                stack.enter_context(ScriptedWorker(endpoint, hello | own, script, offer))
            )
        if wait:
            server.wait_until_healthy()
        yield server, workers


@contextlib.contextmanager
def remote_worker(
    install: Path,
    endpoint: str,
    model: Path | None = None,
    device: str = "cpu",
    under: Sequence[str] = (),
    **more: object,
) -> Iterator[subprocess.Popen]:
    """A real worker, with the demo model by default, run `under` a command. The rest are flags."""
    model = model or install / "share/lockstep/demo"
    flags = ["--coordinator", endpoint, "--model", model, "--device", device, *flag_words(**more)]
    with subprocess.Popen(
        [*under, install / "bin/lockstep-worker", *flags],
        env=clean_environment(),
        stderr=subprocess.PIPE,
        text=True,
    ) as worker:
        try:
            yield worker
        finally:
            worker.kill()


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

    def form_group(self, pages: int, start: Message | None = None, **assignment: int) -> None:
        """Takes the worker from HELLO to READY, as the only rank."""
        self.expect("hello")
        self._epoch += 1
        self.tell({"assign": {"rank": 0, "ranks": 1, **assignment}})
        address = self.expect("offer")["offer"]["address"]
        self.tell({"start": {"pages": pages, "addresses": [address], **(start or {})}})
        self.expect("ready")
