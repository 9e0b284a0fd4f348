"""Before its weights load, a group checks its kernels and transports, and looks at its hosts."""

import json
import platform
import re
import shutil
import socket
import subprocess

import pytest

from tests.support.completions import generate
from tests.support.made_up_node import POOLS_BY_DEFAULT, write_files, write_memory
from tests.support.scripted import (
    ScriptedCoordinator,
    control_endpoint,
    remote_worker,
    result,
    scripted_group,
)
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words

SMALL = {"context": 256, "chunk": 16, "parallel": 1}
CHECKING = "is checking this build's kernels"
RETURN = {"x86_64": bytes.fromhex("c3"), "aarch64": bytes.fromhex("c0035fd6")}
TRAP = {"x86_64": bytes.fromhex("0f0b"), "aarch64": bytes(4)}


def broken_install(install, folder, function, instruction):
    """A copy of the install, in whose worker `function` begins with this instruction."""
    (folder / "bin").mkdir(parents=True)
    for name in ("lockstep", "lockstep-worker"):
        shutil.copy(install / "bin" / name, folder / "bin")
    for name in ("lib", "share"):
        (folder / name).symlink_to(install / name)
    worker = folder / "bin/lockstep-worker"
    listing = subprocess.check_output(
        ["objdump", "--file-offsets", f"--disassemble={function}", worker], text=True
    )
    with worker.open("r+b") as file:
        file.seek(int(re.search(rf"<{function}> \(File Offset: (\w+)\):", listing)[1], 16))
        file.write(instruction[platform.machine()])
    return folder


def run(install, command, cache, **flags):
    return subprocess.run(
        [install / "bin/lockstep", command, *flag_words(port=0, **SMALL | flags)],
        env=clean_environment(XDG_CACHE_HOME=str(cache)),
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )


@pytest.fixture
def checked(device):
    """A GPU is checked by default."""
    return {"device": device, "tp": 2, "check_kernels": "on" if device == "cpu" else None}


def test_one_rank_checks_a_shared_device_once_and_no_bit_changes(install, checked, tmp_path):
    logs, replies = [], []
    for _ in range(2):
        with Server(install, env={"XDG_CACHE_HOME": str(tmp_path)}, **SMALL, **checked) as server:
            replies.append(generate(server, [1, 2, 3], 4))
        logs.append(server.log)
    assert [log.count(CHECKING) for log in logs] == [1, 0]
    assert "rank 0's kernels agree" in logs[0]
    assert replies[0] == replies[1]
    (record,) = (tmp_path / "lockstep").iterdir()
    assert re.fullmatch(r"kernels-\w{16}-passed\.json", record.name)
    assert json.loads(record.read_text())["version"] == 1

    with Server(
        install, env={"XDG_CACHE_HOME": str(tmp_path)}, precision="fast", **SMALL, **checked
    ):
        assert record.with_name(f"scaled-{record.name}").exists()


def test_a_wrong_kernel_stops_every_start_and_is_named(install, device, checked, tmp_path):
    broken = broken_install(install, tmp_path / "install", f"kv_append_{device}", RETURN)
    first = run(broken, "serve", tmp_path, **checked)
    assert first.returncode == 1
    case = re.search(r"rank 0 .* failed: .* the kernel case (\w+) disagrees", first.stderr)

    again = run(broken, "serve", tmp_path, **checked)
    assert again.returncode == 1
    assert CHECKING not in again.stderr
    (record,) = (tmp_path / "lockstep").iterdir()
    refusal = f"at an earlier start, the kernel case {case[1]} .* delete {record}"
    assert re.search(refusal, again.stderr)
    doctor = run(broken, "doctor", tmp_path, device=device, kernels="none")
    assert re.search(f"^FAIL .* verdict .*{refusal}", doctor.stdout, re.M)

    env = {"XDG_CACHE_HOME": str(tmp_path)}
    with Server(broken, env=env, device=device, check_kernels="off", **SMALL):
        pass
    if device == "cpu":
        with Server(broken, env=env, device=device, **SMALL):
            pass


def test_a_returning_worker_whose_kernels_are_wrong_is_left_out(install, tmp_path):
    """All ranks must run one build, so the disagreement is put into the second one's cache."""
    broken = broken_install(install, tmp_path / "install", "kv_append_cpu", RETURN)
    assert run(broken, "serve", tmp_path / "b", device="cpu", check_kernels="on").returncode == 1
    (record,) = (tmp_path / "b/lockstep").iterdir()
    passed = tmp_path / "a/lockstep" / record.name.replace("failed", "passed")
    write_files(tmp_path, {passed: json.dumps(json.loads(record.read_text()) | {"failure": None})})

    flags = {"listen": "tcp://127.0.0.1:0", "tp": 2, "check_kernels": "on", "rejoin_wait": 0}
    sound, unsound = (["env", f"XDG_CACHE_HOME={tmp_path / name}"] for name in "ab")
    with Server(broken, wait=False, **SMALL, **flags) as server:
        endpoint = control_endpoint(server)
        with remote_worker(broken, endpoint, under=sound):
            with remote_worker(broken, endpoint, under=sound):
                server.wait_until_healthy()
            with remote_worker(broken, endpoint, under=unsound) as returning:
                server.wait_for_log(f"refused a worker .* at an earlier start.* delete {record}")
                assert returning.wait(REQUEST_SECONDS) == 1
            server.wait_for_log("loading .* on 1 cpu rank")
            server.wait_until_healthy()


def test_a_kernel_that_crashes_is_named_and_leaves_no_verdict(install, device, checked, tmp_path):
    broken = broken_install(install, tmp_path / "install", f"attention_{device}", TRAP)
    outcome = run(broken, "serve", tmp_path, **checked)
    assert outcome.returncode == 1
    assert re.search("rank 0 .* during the kernel case ", outcome.stderr), outcome.stderr
    assert not (tmp_path / "lockstep").exists()
    doctor = run(broken, "doctor", tmp_path, device=device)
    assert re.search("^FAIL .* worker .* during the kernel case ", doctor.stdout, re.M)


def test_a_one_shot_gather_that_moves_nothing_stops_the_start(install, device, tmp_path):
    broken = broken_install(install, tmp_path / "install", f"oneshot_gather_{device}", RETURN)
    flags = {"device": device, "tp": 3, "small_gathers": "shm", "check_kernels": "off"}
    outcome = run(broken, "serve", tmp_path, **flags)
    assert outcome.returncode == 1
    assert re.search("--small-gathers shm cannot be used: .* arrived damaged", outcome.stderr)


def test_a_host_short_of_free_memory_is_warned_and_given_time(install, tmp_path):
    root = write_memory(tmp_path, free_kib=1024, pools=POOLS_BY_DEFAULT)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(REQUEST_SECONDS)
        watched = {"NOTIFY_SOCKET": f"@{manager.getsockname()[1:].decode()}"}
        watched["WATCHDOG_USEC"] = "30000000"
        under = ["env", *(f"{name}={value}" for name, value in watched.items())]
        with (
            Server(install, wait=False, env=watched, listen="tcp://127.0.0.1:0", **SMALL) as server,
            remote_worker(install, control_endpoint(server), under=under, system_root=root) as rank,
        ):
            server.wait_for_log("warning: on .* MemFree is only 1.0 MiB")
            server.wait_until_healthy()
            # The coordinator and the worker each add 116 s to their watchdog, and restore it.
            periods = []
            while len(periods) < 4:
                periods += re.findall(r"WATCHDOG_USEC=(\d+)000000", manager.recv(64).decode())
            rank.kill()
            assert "warning: NVIDIA's driver keeps freed memory" in rank.stderr.read()
    assert sorted(periods) == ["146", "146", "30", "30"]


@pytest.mark.parametrize("pools", [0, POOLS_BY_DEFAULT])
def test_a_refusal_for_memory_mentions_the_drivers_pools(install, tmp_path, pools):
    with ScriptedCoordinator() as coordinator:
        root = write_memory(tmp_path, pools=pools)
        with remote_worker(install, coordinator.endpoint, system_root=root):
            coordinator.expect("hello")
            limits = {"ranks": 1, "max_rows": 16, "slots": 1, "context": 256, "tokens": 100}
            coordinator.tell({"epoch": 1, "assign": limits})
            offer = coordinator.expect("offer")["offer"] | {"available_bytes": 1}
    with scripted_group(install, result, offer=offer, wait=False) as (server, _):
        refusal = server.wait_for_log("does not fit in memory.*\n")[0]
        assert server.process.wait(REQUEST_SECONDS) == 1
    assert ("NVreg_EnableSystemMemoryPools=0" in refusal) == bool(pools)
