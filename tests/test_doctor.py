"""`lockstep doctor` examines whichever workers come, and names the node and remedy of a failure."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time

import pytest

from tests.support import wire
from tests.support.completions import generate
from tests.support.made_up_node import POOLS_BY_DEFAULT, write_files, write_memory
from tests.support.scripted import (
    ScriptedWorker,
    control_endpoint,
    fitting_hello,
    remote_worker,
    result,
)
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words

SMALL = {"context": 256, "chunk": 16, "parallel": 1, "kernels": "none"}


def command(install, **flags):
    return [install / "bin/lockstep", "doctor", *flag_words(**SMALL | flags)]


def doctor(install, env=None, **flags):
    """The workers see no system files but those that `env` names: this host may earn warnings."""
    return subprocess.run(
        command(install, **flags),
        env=clean_environment(**{"LOCKSTEP_SYSTEM_ROOT": os.devnull} | (env or {})),
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )


class Visit:
    """A doctor that waits for remote workers."""

    def __init__(self, install, **flags):
        self.process = subprocess.Popen(
            command(install, **{"listen": "tcp://127.0.0.1:0", "json": True} | flags),
            env=clean_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.endpoint = re.search(r"on (tcp://\S+)", self.process.stderr.readline())[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def report(self):
        report = json.loads(self.process.communicate(timeout=REQUEST_SECONDS)[0])
        assert self.process.returncode == (1 if report["failures"] else 0)
        return report


def examine(install, workers, **flags):
    """The report on remote workers with these flags, and each one's part of it."""
    with Visit(install, **{"tp": len(workers)} | flags) as visit, contextlib.ExitStack() as stack:
        pids = [
            stack.enter_context(remote_worker(install, visit.endpoint, **own)).pid
            for own in workers
        ]
        report = visit.report()
    by_pid = {node["pid"]: node for node in report["nodes"]}
    return report, [by_pid[pid] for pid in pids]


def lines(part, grade):
    return [f"{one['check']}: {one['text']}" for one in part["findings"] if one["grade"] == grade]


def finding(part, check):
    (found,) = (one for one in part["findings"] if one["check"] == check)
    return found


def assert_lines(part, grade, *patterns):
    found = lines(part, grade)
    assert len(found) == len(patterns), found
    for line, pattern in zip(found, patterns, strict=True):
        assert re.search(pattern, line), line


@pytest.fixture
def copy(install, tmp_path):
    return shutil.copytree(install / "share/lockstep/demo", tmp_path / "copy")


def test_a_sound_group_passes_every_check(install, device, tmp_path):
    node = {"LOCKSTEP_SYSTEM_ROOT": str(write_memory(tmp_path))}
    outcome = doctor(
        install, node, tp=2, device=device, kernels="quick", small_gathers="shm", json=True
    )
    report = json.loads(outcome.stdout)
    assert (outcome.returncode, report["failures"], report["warnings"]) == (0, 0, 0), outcome.stdout
    first, second = report["nodes"]
    cases = [fact["subject"] for fact in first["facts"] if fact["check"] == "kernels"]
    assert finding(first, "kernels")["measure"] == len(cases)
    operations = {"attention", "delta", "hyper", "latent", "linear", "sample", "scores", "select"}
    assert operations <= {case.split("_")[0] for case in cases}
    assert ("linear_matches_the_reference" in cases) == (device == "cuda")
    assert finding(report["group"], "memory")["measure"] == SMALL["context"]
    for node in (first, second):
        assert finding(node, "latency")["measure"] > 1
        assert finding(node, "one-shot")["measure"] > 1
        assert finding(node, "choice")["text"] == "small gathers go by shm"
        assert 0 < finding(node, "bandwidth")["measure"] < 1000
        transport = finding(node, "transport")["text"]
        assert re.match("NCCL chose (NET/|P2P|SHM)" if device == "cuda" else "ZeroMQ", transport)
        if device == "cuda":
            assert re.fullmatch(r"2\.\d+\.\d+", finding(node, "nccl")["text"])
            assert re.search(r"for CUDA 1\d\.\d", finding(node, "driver")["text"])


def test_what_the_coordinator_lacks_is_a_line_of_the_report(install, copy):
    (copy / "tokenizer.json").unlink()
    outcome = doctor(install, model=copy, device="cpu")
    assert outcome.returncode == 1
    assert re.search(r"^FAIL +group +model .*tokenizer.json", outcome.stdout, re.M)
    assert re.search(r"^ok +\S+ +weights ", outcome.stdout, re.M)
    assert outcome.stdout.endswith("\n1 failure, 0 warnings\n")

    absent = json.loads(doctor(install, model=copy / "absent", json=True).stdout)
    assert_lines(absent["group"], "failure", "model: .*absent")


def test_only_a_full_hash_finds_a_late_flipped_bit(install, copy):
    with (copy / "model.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        last = file.read(1)[0]
        file.seek(-1, 2)
        file.write(bytes([last ^ 1]))
    workers = [{"model": copy}, {}, {}]
    assert examine(install, workers[:2])[0]["failures"] == 0
    report, (damaged, *_) = examine(install, workers, hash=True)
    assert report["failures"] == 1
    assert_lines(damaged, "failure", "files: model.safetensors differs: .* here, and .*; copy")


def test_workers_that_disagree_or_cannot_start_are_all_examined(install, copy, tmp_path):
    short, renamed = (shutil.copytree(copy, tmp_path / name) for name in ("short", "renamed"))
    weights = (copy / "model.safetensors").read_bytes()
    (short / "model.safetensors").write_bytes(weights[:-100])
    (renamed / "model.safetensors").write_bytes(weights.replace(b"lm_head", b"lm_tail", 1))
    report, (sound, _, cut, lacking) = examine(
        install, [{}, {}, {"model": short}, {"model": renamed}]
    )
    assert_lines(sound, "failure")
    assert_lines(cut, "failure", f"start: the worker cannot start: .*{short}/model.safetensors")
    assert_lines(lacking, "failure", "tensors: .*same --model", "weights: .*lm_head", "files: ")
    assert_lines(report["group"], "warning", "gather: only 3 of")
    assert finding(lacking, "latency")["measure"] > 0


def test_a_missing_worker_does_not_stop_the_others(install):
    report, (node,) = examine(install, [{}], tp=2, wait=1.5)
    assert_lines(report["group"], "failure", r"workers: only 1 of 2 came .*--coordinator .*--key")
    assert finding(node, "weights")["grade"] == "ok"


def test_a_rank_that_will_not_gather_ends_the_wait(install):
    with (
        Visit(install, tp=3, step_deadline=0.5) as visit,
        remote_worker(install, visit.endpoint) as real,
        wire.Socket(wire.DEALER) as idler,
        wire.Socket(wire.DEALER) as elder,
    ):
        elder.connect(visit.endpoint)
        elder.send(wire.encode({"hello": {"protocol": 99, "host": "elder"}}))
        idler.connect(visit.endpoint)
        idler.send(wire.encode({"hello": {"protocol": 3, "host": "idler"}}))
        deadline = time.monotonic() + REQUEST_SECONDS
        while visit.process.poll() is None and time.monotonic() < deadline:
            message = wire.decode(idler.receive() or b"")
            if "assign" in message:
                offer = {"weight_bytes": 1 << 40, "address": b"inproc://nobody"}
                idler.send(wire.encode({"epoch": message["epoch"], "offer": offer}))
                if message["epoch"] == 1:
                    idler.send(wire.encode({"epoch": 1, "ready": {}}))
        report = visit.report()
        nodes = {node["pid"] or node["host"]: node for node in report["nodes"]}
        assert_lines(nodes["elder"], "failure", "start: .*protocol 99")
        assert re.search(
            "no progress for 0.5 s; .*firewall", finding(nodes[real.pid], "gather")["text"]
        )
        assert "gather" in lines(nodes["idler"], "failure")[-1]
        assert_lines(report["group"], "failure", "memory: .*on idler, .*1.0 TiB of weights")
        assert real.poll() is None


def test_workers_serve_after_a_visit_and_keep_their_weights_through_one(install, tmp_path):
    key = tmp_path / "key"
    subprocess.run([install / "bin/lockstep", "keygen", key], check=True)
    flags = {"context": 256, "chunk": 16, "parallel": 1, "key": key, "tp": 1}
    assert doctor(install, env={"LOCKSTEP_KEY": str(key)}, device="cpu").returncode == 0
    with Visit(install, **flags) as visit, remote_worker(install, visit.endpoint, key=key):
        assert visit.report()["failures"] == 0
        with Server(install, listen=visit.endpoint, **flags) as server:
            expected = generate(server, [1, 2, 3], 4)
        with Visit(install, listen=visit.endpoint, **flags) as again:
            assert again.report()["failures"] == 0
        with Server(install, listen=visit.endpoint, **flags) as server:
            assert generate(server, [1, 2, 3], 4) == expected


def test_serve_logs_why_a_remote_worker_cannot_start(install, tmp_path):
    with Server(install, wait=False, listen="tcp://127.0.0.1:0") as server:
        with remote_worker(install, control_endpoint(server), model=tmp_path) as worker:
            assert worker.wait(REQUEST_SECONDS) == 1
        server.wait_for_log(f"refused a worker .* cannot start: .*{tmp_path}")


def test_serve_warns_of_a_rank_that_fell_back_to_tcp(install):
    with Server(install, wait=False, listen="tcp://127.0.0.1:0", drafts=0) as server:
        endpoint = control_endpoint(server)
        worker = ScriptedWorker(endpoint, fitting_hello(endpoint), result)
        worker.ready = {"fell_back": True}
        with worker:
            server.wait_for_log(r"WARNING: rank 0 \(scripted\) gathers over TCP")


def write_port(
    root, name, address=None, state="4: ACTIVE", rate=200, mtu=9000, verbs=True, cable=None
):
    """A RoCE device as sysfs shows it. `address` is the last two bytes of 192.168.0.0."""
    device = f"sys/class/infiniband/{name}"
    files = {
        f"{device}/ports/1/state": state,
        f"{device}/ports/1/link_layer": "Ethernet",
        f"{device}/ports/1/rate": f"{rate} Gb/sec (4X HDR)",
        f"{device}/device/net/en{name}/mtu": mtu,
        f"{device}/device/infiniband_verbs/uverbs{name}/dev": "231:192",
        f"sys/class/net/en{name}/mtu": mtu,
    }
    if cable:
        files[f"sys/class/net/en{name}/phys_port_name"] = cable
    if verbs:
        files[f"dev/infiniband/uverbs{name}"] = ""
    if address:
        gid = "0000:" * 5 + f"ffff:c0a8:{address[0]:02x}{address[1]:02x}"
        files[f"{device}/ports/1/gids/3"] = gid
        files[f"{device}/ports/1/gid_attrs/types/3"] = "RoCE v2"
        files[f"{device}/ports/1/gid_attrs/ndevs/3"] = f"en{name}"
    write_files(root, files)


def test_rdma_ports_are_checked_alone_and_against_each_other(install, tmp_path):
    roots = [tmp_path / name for name in "abc"]
    write_port(roots[0], "a", (100, 1))
    write_port(roots[0], "b", state="1: DOWN")
    write_port(roots[0], "c")
    write_port(roots[1], "a", (100, 1), rate=100, mtu=1500)
    write_port(roots[2], "a", (101, 3), verbs=False)
    report, nodes = examine(install, [{"system_root": root} for root in roots])
    assert "rdma: a:1 (ena) is up at 200 Gb/s: 192.168.100.1/24, MTU 9000" in lines(nodes[0], "ok")
    assert "rdma: b:1 (enb) is down, and is not used" in lines(nodes[0], "ok")
    assert re.match(r"rdma: c:1 \(enc\) is up but has no IPv4", lines(nodes[0], "warning")[0])
    assert "runs at 100 Gb/s" in lines(nodes[1], "warning")[0]
    assert "cannot be opened" in lines(nodes[2], "warning")[0]

    between = "\n".join(line for node in nodes for line in lines(node, "warning")[1:])
    assert len(re.findall("mtu: 192.168.100.0/24 differs", between)) == 1
    assert len(re.findall("address: no RDMA port is in a subnet of", between)) == 2
    (clash,) = (line for node in nodes for line in lines(node, "failure"))
    assert "has the address 192.168.100.1 too" in clash
    assert report["failures"] == 1


def test_a_sparks_memory_settings_are_checked(install, tmp_path):
    _, (ailing,) = examine(
        install,
        [{"system_root": write_memory(tmp_path / "a", 1024, 940604, POOLS_BY_DEFAULT)}],
    )
    assert_lines(
        ailing,
        "warning",
        "pools: .*`options nvidia NVreg_EnableSystemMemoryPools=0` in /etc/modprobe.d/",
        r"kho: CmaFree \(918.6 MiB\) is above CmaTotal .* nvidia-spark-grub-kho",
        "reclaim: .* MemFree is only 1.0 MiB.*drop_caches",
    )
    roots = write_memory(tmp_path / "b"), write_memory(tmp_path / "c", pools=None)
    report, _ = examine(install, [{"system_root": root} for root in roots])
    assert (report["failures"], report["warnings"]) == (0, 0)


# Each node gives the subnet of its port 0 and of its port 1.
@pytest.mark.parametrize(
    ("subnets", "advice"),
    [
        ([(1, None), (1, None)], []),
        ([(1, None), (None, 1)], ["both nodes by the same port"]),
        ([(1, 3), (2, 1), (3, 2)], []),
        ([(1, 3), (1, 2), (3, 2)], ["port 0 of each node to port 1 of the next"] * 2),
        ([(1, 2), (1, 2), (1, 2)], []),
    ],
    ids=["pair", "crossed pair", "triangle", "twisted triangle", "switch"],
)
def test_cables_are_compared_with_nvidias_layouts(install, tmp_path, subnets, advice):
    roots = [tmp_path / str(node) for node in range(len(subnets))]
    for node, ports in enumerate(subnets):
        for port, subnet in enumerate(ports):
            if subnet:
                write_port(roots[node], f"f{port}", (subnet, node + 1), cable=f"p{port}")
    _, nodes = examine(install, [{"system_root": root} for root in roots], small_gathers="nccl")
    warned = {"findings": [one for node in nodes for one in node["findings"]]}
    assert_lines(warned, "warning", *(f"cable: its port p. leads to .*{text}" for text in advice))
