"""Short steps gather in one shot, with the same bits. tests/on_rdma does the same over verbs."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.completions import generate, metrics, streamed_through
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import Server

FLAGS = {"context": 256, "chunk": 64, "recovery_interval": 32}
# The first chunk is a long step, and the second a short one.
PROMPT = list(range(100, 170))
NEW_TOKENS = 24
SAMPLING = {"temperature": 0.9, "seed": 3}


def gathers(server):
    found = re.findall(r'gathers_total{transport="(\w+)"} (\d+)', server.get("/metrics").text)
    assert [name for name, _ in found] == ["nccl", "rdma", "shm", "zmq"]
    return {name: int(count) for name, count in found if count != "0"}


def bulk_of(device):
    return "nccl" if device == "cuda" else "zmq"


@pytest.fixture(scope="module")
def expected(install, device):
    with Server(install, device=device, **FLAGS) as server:
        reply = generate(server, PROMPT, NEW_TOKENS, **SAMPLING)
        assert gathers(server) == {}
        return reply


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_shared_memory_gives_the_bits_of_the_bulk_transport(install, device, expected, ranks):
    counts = {}
    for choice in ("nccl", "shm"):
        flags = FLAGS | {"tp": ranks, "small_gathers": choice, "drafts": 0 if ranks == 2 else 3}
        flags |= {"split_rows_from": "never", "split_pools_from": "never"}
        with Server(install, device=device, **flags) as server:
            assert generate(server, PROMPT, NEW_TOKENS, **SAMPLING) == expected
            assert metrics(server)["recoveries_total"] == 0
            # After a later step, the recovery point at the reply's end has been gathered too.
            generate(server, [5], 1)
            counts[choice] = gathers(server)
            (name,) = re.findall(r"small gathers go by (\w+)\n", server.log)
            assert name == ("shm" if choice == "shm" else bulk_of(device))
    assert set(counts["nccl"]) == {bulk_of(device)}
    assert 0 < counts["shm"][bulk_of(device)] < counts["shm"]["shm"]
    if ranks == 2:  # Without drafts or measured splits, the steps are the same.
        assert sum(counts["shm"].values()) == counts["nccl"][bulk_of(device)]


def test_a_reply_goes_on_through_killed_ranks_and_leaves_no_segment(install, device, expected):
    with Server(install, device=device, tp=3, small_gathers="shm", **FLAGS) as server:
        pids = server.worker_pids
        kills = {3: lambda: os.kill(pids[0], signal.SIGKILL)}
        assert streamed_through(server, kills, PROMPT, NEW_TOKENS, **SAMPLING) == expected
        server.wait_for_log(r"(?s)recovering.*small gathers go by shm")
        before = gathers(server)["shm"]
        assert generate(server, PROMPT, NEW_TOKENS, **SAMPLING) == expected
        assert gathers(server)["shm"] > before
        pids += server.worker_pids
    segments = Path("/proc/sysvipc/shm")
    lines = segments.read_text().splitlines()[1:] if segments.exists() else []
    assert not {int(line.split()[4]) for line in lines} & set(pids)


@contextlib.contextmanager
def pair_without_rdma(install, root, choice):
    flags = {"listen": "tcp://127.0.0.1:0", "tp": 2, "small_gathers": choice, **FLAGS}
    with contextlib.ExitStack() as stack, Server(install, wait=False, **flags) as server:
        for _ in range(2):
            stack.enter_context(remote_worker(install, control_endpoint(server), system_root=root))
        yield server


def test_without_rdma_auto_keeps_the_bulk_transport_and_says_why(install, tmp_path):
    with pair_without_rdma(install, tmp_path, "auto") as server:
        server.wait_for_log("small gathers go by zmq, and not by rdma: on rank 0, no RoCE port")
        generate(server, [5], 2)
        assert set(gathers(server)) == {"zmq"}


def test_rdma_that_is_asked_for_and_absent_stops_the_start(install, tmp_path):
    with pair_without_rdma(install, tmp_path, "rdma") as server:
        server.wait_for_log("--small-gathers rdma cannot be used: on rank 0, no RoCE port")
        assert server.process.wait() == 1
