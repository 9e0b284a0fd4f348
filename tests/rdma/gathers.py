"""Real CPU workers gather over verbs, and give one rank's bits. tests/on_rdma runs this."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rdma.guest import BIN, GuestGroup, booted_guest
from tests.support.completions import generate, metrics, streamed_through
from tests.support.random_checkpoint import SHAPES, write_random_checkpoint
from tests.support.server import START_SECONDS, wait_until

# An emulated processor is slow, so the model is the least that four ranks can divide.
SHAPE = replace(
    SHAPES["blocks"], hidden=128, dense_width=128, expert_width=128, experts_per_token=1
)
FLAGS = {"context": 64, "chunk": 32, "parallel": 1, "small_gathers": "rdma"}
FLAGS |= {"split_rows_from": "never", "split_pools_from": "never", "drafts": 0}
REQUEST = {"token_ids": [100, 101, 102], "count": 10, "temperature": 0.9, "seed": 3}
RDMA_GATHERS = 'gathers_total{transport="rdma"}'
# The check at the start sends at least this much through each device.
LEAST_BYTES = 16384


@pytest.fixture(scope="module")
def booted(install, tmp_path_factory):
    files = Path(os.environ["LOCKSTEP_TEST_GUEST_FILES"])
    model = write_random_checkpoint(tmp_path_factory.mktemp("model"), SHAPE, "bf16")
    with booted_guest(files, install, model, tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture
def guest(booted):
    yield booted
    booted.remove_links()


@pytest.fixture(scope="module")
def expected(booted):
    """It comes from the guest too, whose processor may take other paths through libm."""
    with GuestGroup(booted, tp=1, **FLAGS) as group:
        return generate(group, **REQUEST)


def add_ring(guest, nodes):
    return [name for a in range(nodes) for name in guest.add_cable(a, (a + 1) % nodes)]


CABLINGS = {
    "cable": (2, lambda guest: guest.add_cable(0, 1)),
    "triangle": (3, lambda guest: add_ring(guest, 3)),
    "switch": (4, lambda guest: guest.add_switch(4)),
    "ring": (4, lambda guest: add_ring(guest, 4)),
}


@pytest.fixture(params=CABLINGS)
def cabling(request, guest):
    """The number of nodes, and their interfaces."""
    nodes, lay = CABLINGS[request.param]
    return nodes, lay(guest)


def assert_reply_by_rdma(group, expected, faults=None):
    before = metrics(group)[RDMA_GATHERS]
    assert streamed_through(group, faults or {}, **REQUEST, cache_prompt=False) == expected
    assert metrics(group)[RDMA_GATHERS] > before


def test_a_group_gives_one_ranks_bits_through_every_fault(guest, expected, cabling):
    nodes, interfaces = cabling
    last = nodes - 1
    with GuestGroup(guest, tp=nodes, **FLAGS) as group:
        assert_reply_by_rdma(group, expected)
        assert min(map(guest.sent_bytes, interfaces)) > LEAST_BYTES

        guest.impair(interfaces, "loss 2%")
        assert_reply_by_rdma(group, expected)
        assert sum(map(guest.dropped_packets, interfaces)) > 0
        guest.impair(interfaces, "")
        assert metrics(group)["recoveries_total"] == 0

        def kill():
            guest.run(f"kill -KILL {group.pids[last]}")
            group.pids[last] = group.start_worker(last)

        def freeze():
            guest.run(f"kill -STOP {group.pids[0]}")
            group.wait_for_log(rf"recovering.*pid {group.pids[0]}\) has been silent")
            guest.run(f"kill -CONT {group.pids[0]}")

        def cut():
            def failures():
                return len(re.findall("recovering.*an RDMA write .* retry counter", group.log))

            earlier, own = failures(), [name for name in interfaces if name.startswith("n1")]
            guest.impair(own, "loss 100%")
            assert wait_until(lambda: failures() > earlier, START_SECONDS)
            guest.impair(own, "")

        for fault in (kill, freeze, cut):
            before = metrics(group)["recoveries_total"]
            assert_reply_by_rdma(group, expected, {2: fault})
            assert metrics(group)["recoveries_total"] > before
            assert metrics(group)["ranks"] == nodes
        assert_reply_by_rdma(group, expected)


def test_auto_times_both_and_leaves_a_link_that_is_dead(guest, expected):
    interfaces = guest.add_cable(0, 1)
    with GuestGroup(guest, tp=2, **FLAGS | {"small_gathers": "auto"}) as group:
        line = group.wait_for_log("small gathers by the size of a shard:.*")[0]
        sizes = re.findall(r"(\d+) KiB (rdma|zmq) \((\d+) us against (\d+)\)", line)
        assert [size for size, *_ in sizes] == ["2", "16", "128", "1024"]
        assert generate(group, **REQUEST) == expected
        if sizes[0][1] == "rdma":
            assert metrics(group)[RDMA_GATHERS] > 0
        if all(name == "zmq" for _, name, *_ in sizes):
            assert metrics(group)[RDMA_GATHERS] == 0

        guest.impair(interfaces[2:], "loss 100%")
        guest.run(f"kill -KILL {group.pids[1]}")
        group.start_worker(1)
        group.wait_for_log("small gathers go by zmq, and not by rdma: .*xn0to1d1")
        assert generate(group, **REQUEST, cache_prompt=False) == expected


def test_a_triangle_relays_around_a_cable_that_is_down(guest, expected):
    add_ring(guest, 3)
    with GuestGroup(guest, tp=3, **FLAGS) as group:

        def unplug():
            guest.run("ip link set dev n0to1d0 down && ip link set dev n0to1d1 down")

        assert_reply_by_rdma(group, expected, {2: unplug})
        assert metrics(group)["recoveries_total"] > 0
        assert_reply_by_rdma(group, expected)


def test_doctor_times_both_transports(guest):
    guest.add_cable(0, 1)
    with GuestGroup(guest, "doctor", tp=2, kernels="none", **FLAGS) as group:
        group.wait_for_log("0 failures")
        assert len(re.findall(r"latency +\d+ us .* by zmq", group.log)) == 2
        assert len(re.findall(r"one-shot +\d+ us .* by rdma", group.log)) == 2


def bench(guest, program, ranks, checked):
    flags = f"--small-gathers rdma --system-roots /nodes --timed 0 --checked {checked}"
    return guest.attempt(f"{BIN}/{program} --ranks {ranks} {flags}")


def test_every_byte_arrives(guest, cabling):
    code, output = bench(guest, "gather_bench", cabling[0], 500)
    assert code == 0, output
    assert "500 of them one-shot: no wrong byte" in output


def test_a_flag_that_is_written_before_its_data_is_caught(guest):
    """On a fast link, the data would land before anyone looked."""
    guest.impair(guest.add_cable(0, 1), "rate 10mbit")
    code, output = bench(guest, "gather_bench", 2, 50)
    assert code == 0, output
    code, output = bench(guest, "gather_bench_flag_first", 2, 50)
    assert code == 1
    assert "arrived damaged" in output


def test_ranks_without_a_path_are_named(guest):
    guest.add_cable(0, 1)
    guest.add_cable(2, 3)
    code, output = bench(guest, "gather_bench", 4, 50)
    assert code == 1
    assert "ranks 0 and 2 have no RDMA ports in one subnet" in output


def test_an_idle_proxy_sleeps(guest):
    guest.add_cable(0, 1)
    with GuestGroup(guest, tp=2, **FLAGS) as group:
        generate(group, [5], 2)
        thread = f"$(dirname $(grep -l gather-proxy /proc/{group.pids[0]}/task/*/comm))"
        output = guest.run(f"sleep 1; cat {thread}/status; sleep 1; cat {thread}/status")
        before, after = map(int, re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", output, re.M))
        assert 0 < after - before < 200
