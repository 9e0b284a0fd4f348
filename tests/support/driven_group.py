"""Real workers under a test's own plans, so that it chooses every piece, chunk and buffer row."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support import wire
from tests.support.scripted import BEAT_SECONDS, remote_worker
from tests.support.server import REQUEST_SECONDS
from tests.support.wire import Message

EPOCH = 1
PAGE_TOKENS = 256


class WorkerError(Exception):
    """A worker sent FAILURE."""


class DrivenGroup:
    def __init__(self, socket: wire.Socket):
        self._socket, self._peers, self._steps = socket, [], 0
        self._beat_at = 0.0
        self.offers: list[Message] = []

    def tell(self, message: Message, peers: list[bytes] | None = None) -> None:
        frame = wire.encode({"epoch": EPOCH, **message})
        for peer in peers or self._peers:
            self._socket.send(peer, frame)

    def _collect(self, kind: str, count: int) -> dict[bytes, Message]:
        """One message of this kind from each of `count` workers."""
        bodies, deadline = {}, time.monotonic() + REQUEST_SECONDS
        while len(bodies) < count:
            assert time.monotonic() < deadline, f"a worker sent no {kind}"
            if time.monotonic() > self._beat_at:
                self._beat_at = time.monotonic() + BEAT_SECONDS
                self.tell({"heartbeat": {}})
            if (peer := self._socket.receive()) is None:
                continue
            message = wire.decode(self._socket.receive())
            if "failure" in message:
                raise WorkerError(message["failure"]["text"])
            if kind in message:
                bodies[peer] = message[kind]
        return bodies

    def _from_all(self, kind: str) -> list[Message]:
        bodies = self._collect(kind, len(self._peers))
        return [bodies[peer] for peer in self._peers]

    def form(self, assignment: Message) -> None:
        self._peers = list(self._collect("hello", assignment["ranks"]))
        for rank, peer in enumerate(self._peers):
            self.tell({"assign": assignment | {"rank": rank}}, [peer])
        self.offers = self._from_all("offer")
        addresses = [offer["address"] for offer in self.offers]
        self.tell(
            {"start": {"pages": assignment["context"] // PAGE_TOKENS, "addresses": addresses}}
        )
        self._from_all("ready")

    def step(self, **plan: object) -> Message:
        """The result of one plan, on which the ranks must agree."""
        self._steps += 1
        self.tell({"plan": {"step": self._steps, **plan}})
        first, *others = self._from_all("result")
        for field in ("digest", "tokens", "logprobs"):
            assert all(other[field] == first[field] for other in others), field
        return first


@contextlib.contextmanager
def driven_group(
    install: Path, model: Path, device: str, ranks: int = 1, **assignment: object
) -> Iterator[DrivenGroup]:
    """The group has one slot, and the pages for one context."""
    vocabulary = json.loads((model / "config.json").read_text())["text_config"]["vocab_size"]
    usual = {"slots": 1, "max_rows": 2048, "context": 2048, "tokens": vocabulary}
    with wire.Socket(wire.ROUTER) as socket, contextlib.ExitStack() as workers:
        endpoint = socket.bind_loopback()
        for _ in range(ranks):
            workers.enter_context(remote_worker(install, endpoint, model, device))
        group = DrivenGroup(socket)
        group.form(usual | {"ranks": ranks, "shares_device": ranks > 1} | assignment)
        yield group
