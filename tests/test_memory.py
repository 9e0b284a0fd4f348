"""What a worker takes at its peak is what `lockstep plan` says."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import Server, clean_environment, flag_words

MIB, GIB = 1 << 20, 1 << 30
# It fills what is allocated, so that memory counts whether or not a request comes to use it.
FILLED = ["env", "MALLOC_PERTURB_=1"]
REQUEST = {"prompt": list(range(5, 75)), "max_tokens": 4, "presence_penalty": 1}


def planned_bytes(install, flags):
    command = [install / "bin/lockstep", "plan", "--json", *flag_words(**flags)]
    ranks = json.loads(subprocess.check_output(command, env=clean_environment()))["ranks"]
    return [sum(rank.values()) for rank in ranks]


def status_bytes(pid, name):
    return int(re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def gpu_free_bytes():
    """Of the first GPU, or of the host if the GPU uses its memory."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    free = subprocess.check_output(query, text=True).strip()
    if free.isdigit():
        return int(free) * MIB
    return int(re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[1]) << 10


def work(server):
    server.wait_until_healthy()
    server.post_ok("/v1/completions", REQUEST)


def peak_and_plan(install, **more):
    """Of one of two CPU ranks, beyond what it held before it had a rank."""
    flags = {"device": "cpu", "tp": 2, "chunk": 64, "context": 2048, "snapshots": 4} | more
    with Server(install, wait=False, listen="tcp://127.0.0.1:0", **flags) as server:
        endpoint = control_endpoint(server)
        with remote_worker(install, endpoint, under=FILLED) as watched:
            server.wait_for_log("has joined")
            before = status_bytes(watched.pid, "RssAnon")
            with remote_worker(install, endpoint):
                work(server)
                peak = status_bytes(watched.pid, "VmHWM") - status_bytes(watched.pid, "RssFile")
                rank = server.worker_pids.index(watched.pid)
    planned = planned_bytes(install, flags)[rank]
    print(f"planned {planned / MIB:.1f} MiB, and took {(peak - before) / MIB:.1f} MiB")
    return peak - before, planned


def test_the_hosts_peak_is_inside_the_plan_and_grows_as_it_does(install):
    small_peak, small_plan = peak_and_plan(install, parallel=1, cache_tokens=2048)
    large_peak, large_plan = peak_and_plan(install, parallel=64, cache_tokens=16384)
    assert small_peak <= small_plan
    assert large_peak <= large_plan
    # The plan's fixed part has room for the loader, which could hide the slots' 18 MiB of tables.
    assert large_peak - small_peak == pytest.approx(large_plan - small_plan, abs=10 * MIB)


def test_the_gpus_peak_is_inside_the_plan_and_the_reserve(install, device):
    if device != "cuda":
        pytest.skip("the CPU's is the host's")
    flags = {"device": "cuda", "tp": 2, "parallel": 2}
    planned = sum(planned_bytes(install, flags))
    before = gpu_free_bytes()
    with Server(install, **flags) as server:
        work(server)
        taken = before - gpu_free_bytes()
    print(f"planned {planned / MIB:.0f} MiB, and took {taken / MIB:.0f} MiB")
    # Nothing is freed while serving. Two ranks on one GPU share its reserve of 3 GiB.
    assert 0.95 * planned < taken <= planned + 3 * GIB
