"""Runs `lockstep serve` for a test, and checks that it leaves no worker behind."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

LISTENING = re.compile(r"listening on http://(\S+):(\d+)")
START_SECONDS = 300
REQUEST_SECONDS = 300
STOP_SECONDS = 20


def flag_words(**flags: object) -> list[str]:
    """some_flag=3 gives `--some-flag 3`, True a bare switch, and None or False nothing."""
    words = []
    for name, value in flags.items():
        if value is not None and value is not False:
            words.append("--" + name.replace("_", "-"))
            words += [] if value is True else [str(value)]
    return words


def clean_environment(**extra: str) -> dict[str, str]:
    """The environment less the LOCKSTEP_ variables, which would act as flags."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LOCKSTEP_")}
    return kept | extra


@contextlib.contextmanager
def running_command(install, command, env=None, stdout=subprocess.PIPE, **flags):
    """Starts `lockstep COMMAND` in a session of its own, and kills it if it outlasts the block."""
    with subprocess.Popen(
        [install / "bin/lockstep", command, *flag_words(**flags)],
        env=clean_environment(**env or {}),
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _process_fields(pid: int | str) -> list[str]:
    """State, parent, group, session and so on; nothing once the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
    return [] if fields[0] == "Z" else fields


def is_running(pid: int) -> bool:
    return bool(_process_fields(pid))


def session_pids(leader: int) -> list[int]:
    """What `leader`, run with start_new_session, has started and is still alive, orphans too."""
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]
    return [pid for pid in pids if pid != leader and _process_fields(pid)[3:4] == [str(leader)]]


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    """`with Server(install, model=folder, tp=2) as server:`. Other keywords become flags.

    With `wait=False` it is entered as soon as it listens, before its workers are ready.
    """

    def __init__(
        self,
        install: Path,
        *,
        wait: bool = True,
        env: dict[str, str] | None = None,
        **flags: object,
    ):
        if flags.get("device") == "cuda":  # A race takes seconds for each new shape.
            flags.setdefault("expert_form", "streamed")
        self.command = [install / "bin/lockstep", "serve", *flag_words(**{"port": 0, **flags})]
        self._environment = clean_environment(**(env or {}))
        self._wait = wait
        self._lines: list[str] = []

    def __enter__(self) -> Self:
        self.process = subprocess.Popen(
            self.command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            address = self.wait_for_log(LISTENING)
            self.host, self.port = address[1].strip("[]"), int(address[2])
            if self._wait:
                self.wait_until_healthy()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        problems = self._stop()
        if failure:
            print(f"The server's log:\n{self.log}")
        else:
            assert not problems, f"{'; '.join(problems)}\n{self.log}"

    @property
    def log(self) -> str:
        """Standard error so far, the local workers' included."""
        return "".join(self._lines)

    @property
    def worker_pids(self) -> list[int]:
        """In rank order."""
        ranks = self.get("/health").json()["ranks"]
        return [rank["pid"] for rank in sorted(ranks, key=lambda rank: rank["rank"])]

    def wait_for_log(self, pattern: str | re.Pattern, seconds: float = START_SECONDS) -> re.Match:
        self._await(lambda: re.search(pattern, self.log), f"log {pattern}", seconds)
        return re.search(pattern, self.log)

    def wait_until_healthy(self, seconds: float = START_SECONDS) -> None:
        self._await(self._is_healthy, "become healthy", seconds)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.host, self.port, timeout=REQUEST_SECONDS)

    def request(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
    ) -> Response:
        """Returns the reply whatever its status. Bytes are sent as they are, the rest as JSON."""
        with self._open(method, path, body, headers) as reply:
            return Response(reply.status, reply.headers, reply.read())

    def get(self, path: str) -> Response:
        return self.request("GET", path)

    def post(self, path: str, body: object) -> Response:
        return self.request("POST", path, body)

    def post_ok(self, path: str, body: object) -> Any:
        """The JSON of a request that must succeed."""
        response = self.post(path, body)
        assert response.status == 200, response.text
        return response.json()

    def stream(self, path: str, body: dict[str, Any]) -> Iterator[Any]:
        """Yields each server-sent event's JSON. Closing the iterator early hangs up."""
        with self._open("POST", path, {**body, "stream": True}, None) as reply:
            assert reply.status == 200, reply.read()
            assert reply.headers.get_content_type() == "text/event-stream"
            for line in reply:
                if line.startswith(b"data:"):
                    data = line.removeprefix(b"data:").strip()
                    if data == b"[DONE]":
                        return
                    yield json.loads(data)
        raise AssertionError("the stream ended without [DONE]")

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, body: object, headers: dict[str, str] | None
    ) -> Iterator[http.client.HTTPResponse]:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(self.connect()) as connection:
            connection.request(
                method, path, data, {"Content-Type": "application/json", **(headers or {})}
            )
            with connection.getresponse() as reply:
                yield reply

    def _read_log(self) -> None:
        with self.process.stderr as stream:
            for line in stream:
                self._lines.append(line)

    def _is_healthy(self) -> bool:
        try:
            return self.get("/health").status == 200
        except ConnectionError:
            return False

    def _await(self, condition: Callable[[], object], goal: str, seconds: float) -> None:
        wait_until(lambda: self.process.poll() is not None or condition(), seconds)
        if self.process.poll() is not None:
            self._reader.join(STOP_SECONDS)
        assert condition(), f"the server did not {goal} (exit {self.process.poll()}):\n{self.log}"

    def _stop(self) -> list[str]:
        """Ends the server and all that it started. Returns what was wrong with its shutdown."""
        problems = []
        if self.process.poll() is None:
            self.process.terminate()
            if not wait_until(lambda: self.process.poll() is not None, STOP_SECONDS):
                self.process.kill()
            if self.process.wait() != 0:
                problems.append(f"after SIGTERM the server's exit was {self.process.returncode}")
        if not wait_until(lambda: not session_pids(self.process.pid), STOP_SECONDS):
            left = session_pids(self.process.pid)
            problems.append(f"workers {left} were left behind")
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._reader.join(STOP_SECONDS)
        return problems
