"""Weights never change under a reply, whatever happens to the checkpoint's files."""

import contextlib
import os
import shutil

import pytest

from tests.support.completions import generate, streamed_through
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import START_SECONDS, Server

PROMPT, NEW_TOKENS = list(range(100, 140)), 60
FLAGS = {"listen": "tcp://127.0.0.1:0", "tp": 2, "rejoin_wait": 0, "context": 4096, "hold": 0}


@pytest.fixture
def weights(install, tmp_path):
    return shutil.copytree(install / "share/lockstep/demo", tmp_path / "m") / "model.safetensors"


@contextlib.contextmanager
def two_ranks(install, weights):
    """Yields the server, one of its workers, and a way to start another."""
    with contextlib.ExitStack() as stack, Server(install, wait=False, **FLAGS) as server:

        def start_worker():
            worker = remote_worker(install, control_endpoint(server), weights.parent)
            return stack.enter_context(worker)

        workers = [start_worker(), start_worker()]
        server.wait_until_healthy()
        yield server, workers[0], start_worker


def change_last_value(path):
    """The tensors' fingerprint samples only their first bytes, so it does not see this."""
    with path.open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        low = file.read(1)[0]
        file.seek(-2, os.SEEK_END)
        file.write(bytes([low ^ 1]))


def test_a_survivor_does_not_load_an_overwritten_file_even_with_its_time_set_back(install, weights):
    with two_ranks(install, weights) as (server, worker, _):
        stream = server.stream("/v1/completions", {"prompt": PROMPT, "ignore_eos": True})
        next(stream)
        before = weights.stat()
        change_last_value(weights)
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        worker.kill()
        error = next(event["error"] for event in stream if "error" in event)
        assert f"{weights} has changed" in error["message"]


def test_a_replaced_file_is_read_as_it_was_and_a_restarted_worker_is_refused(install, weights):
    with two_ranks(install, weights) as (server, worker, start_worker):
        expected = generate(server, PROMPT, NEW_TOKENS, cache_prompt=False)
        other = shutil.copy(weights, weights.with_name("other"))
        change_last_value(other)
        other.replace(weights)
        assert streamed_through(server, {5: worker.kill}, PROMPT, NEW_TOKENS) == expected
        _, log = start_worker().communicate(timeout=START_SECONDS)
        assert f"refused this worker: {weights} has changed" in log
