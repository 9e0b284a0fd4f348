"""A scripted coordinator for a whole group of real workers, which shows every rank's results."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support import wire
from tests.support.scripted import BEAT_SECONDS, remote_worker
from tests.support.server import REQUEST_SECONDS
from tests.support.wire import Message


class ScriptedRanks(wire.Socket):
    """Ranks go in the order of their first HELLO. They get heartbeats while a reply is awaited."""

    def __init__(self, count: int) -> None:
        super().__init__(wire.ROUTER)
        self.endpoint = self.bind_loopback()
        self.count = count
        self.faults_struck = 0
        self._peers: list[bytes] = []
        self._epoch = self._step = 0

    def tell(self, rank: int, message: Message) -> None:
        self.send(self._peers[rank], wire.encode({"epoch": self._epoch, **message}))

    def tell_all(self, message: Message) -> None:
        for rank in range(self.count):
            self.tell(rank, message)

    def expect_all(self, kind: str) -> list[Message]:
        """The body of each rank's next message of this kind."""
        bodies: dict[bytes, Message] = {}
        deadline, beat_at = time.monotonic() + REQUEST_SECONDS, 0.0
        while len(bodies) < self.count:
            assert time.monotonic() < deadline, f"only {len(bodies)} ranks sent their {kind}"
            if self._epoch and time.monotonic() > beat_at:
                beat_at = time.monotonic() + BEAT_SECONDS
                self.tell_all({"heartbeat": {}})
            if (peer := self.receive()) is None:
                continue
            message = wire.decode(self.receive())
            assert "failure" not in message, message
            self.faults_struck += "fault" in message
            if kind in message:
                bodies[peer] = message[kind]
        self._peers = self._peers or list(bodies)
        return [bodies[peer] for peer in self._peers]

    def form_group(self, start: Message, **assignment: object) -> None:
        on_gpu = self.expect_all("hello")[0]["device"] != 0
        self._epoch += 1
        assignment |= {"ranks": self.count, "shares_device": on_gpu and self.count > 1}
        for rank in range(self.count):
            self.tell(rank, {"assign": {"rank": rank, **assignment}})
        addresses = [offer["address"] for offer in self.expect_all("offer")]
        self.tell_all({"start": {"addresses": addresses, **start}})
        self.expect_all("ready")

    def step(self, plan: Message) -> list[Message]:
        """Numbers the plan, and returns each rank's result."""
        self._step += 1
        self.tell_all({"plan": plan | {"step": self._step}})
        return self.expect_all("result")


@contextlib.contextmanager
def scripted_ranks(
    install: Path, model: Path, device: str, count: int, start: Message, **assignment: object
) -> Iterator[ScriptedRanks]:
    """A group that is ready, of workers that allow faults."""
    with ScriptedRanks(count) as group, contextlib.ExitStack() as stack:
        for _ in range(count):
            worker = remote_worker(install, group.endpoint, model, device, allow_faults=True)
            stack.enter_context(worker)
        group.form_group(start, **assignment)
        yield group
