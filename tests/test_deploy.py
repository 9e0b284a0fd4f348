"""The package and its units. tests/on_hosts runs them under systemd, on several hosts."""

import re
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.scripted import remote_worker
from tests.support.server import START_SECONDS, Server, clean_environment

UNITS = ["lockstep-coordinator.service", "lockstep-worker.service"]


def test_a_moved_package_runs_the_demo_with_its_own_libraries(install: Path, tmp_path: Path):
    moved = shutil.copytree(install, tmp_path / "another folder")
    command = [moved / "bin/lockstep", "generate", "--device", "cpu", "--tp", "2", "Who are you?"]
    environment = clean_environment(LD_DEBUG="libs")
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=START_SECONDS
    )
    assert "Lockstep demo model" in result.stdout, result.stderr
    # The grammar library is loaded by the first constrained request.
    with Server(moved, device="cpu", context=256, env={"LD_DEBUG": "libs"}) as server:
        reply = server.post_ok("/v1/completions", {"prompt": "a", "guided_choice": ["b"]})
        assert reply["choices"][0]["text"] == "b"
    log = result.stderr + server.log
    loaded = {Path(path).resolve() for path in re.findall("calling init: (.*)", log)}
    shipped = {path.name for path in (moved / "lib").iterdir()}
    assert {path.name for path in loaded if path.parent == moved / "lib"} == shipped
    assert str(install) not in log


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")
def test_systemd_finds_no_fault_in_the_units(install: Path, tmp_path: Path):
    for name in UNITS:
        text = (install / "share/lockstep/systemd" / name).read_text()
        (tmp_path / name).write_text(text.replace("/opt/lockstep", str(install)))
    command = ["systemd-analyze", "verify", *(tmp_path / name for name in UNITS)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=START_SECONDS)
    # An unknown key is only a warning. This machine's own units may draw some too.
    assert result.returncode == 0 and "lockstep" not in result.stderr, result.stderr


def test_both_programs_report_ready_and_feed_the_watchdog(install: Path, tmp_path: Path):
    def variables(name: str) -> dict[str, str]:
        return {"NOTIFY_SOCKET": str(tmp_path / name), "WATCHDOG_USEC": "400000"}

    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as of_serve,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as of_worker,
    ):
        of_serve.bind(str(tmp_path / "s"))
        of_worker.bind(str(tmp_path / "w"))
        listen = "tcp://127.0.0.1:0"
        with Server(install, wait=False, env=variables("s"), listen=listen) as server:
            endpoint = server.wait_for_log(r"tcp://127\.0\.0\.1:[1-9]\d*")[0]
            under = ["env", *map("=".join, variables("w").items())]
            with remote_worker(install, endpoint, under=under):
                for manager in of_serve, of_worker:
                    manager.settimeout(START_SECONDS)
                    reports = [manager.recv(64) for _ in range(5)]
                    assert sorted(reports) == [b"READY=1"] + [b"WATCHDOG=1"] * 4


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="the notices come from Debian packages")
def test_each_library_that_the_package_carries_has_its_notice(install: Path):
    share = install / "share/lockstep"
    entry = r"^(\S.*)\n    holds: .+\n    notice: (.+)$"
    notices = {
        file: notice
        for files, notice in re.findall(entry, (share / "NOTICE").read_text(), re.MULTILINE)
        for file in files.split(", ")
    }
    files = (share / "files.txt").read_text().split()
    libraries = {file for file in files if file.startswith("lib/")}
    with_cuda_runtime = {
        file
        for file in files
        if file.startswith("bin/") and b"cudaErrorNoDevice" in (install / file).read_bytes()
    }
    assert "lib/libllguidance.so" in libraries and set(notices) == libraries | with_cuda_runtime
    for notice in notices.values():
        text = (share / notice).read_text(errors="replace")
        assert re.search("copyright|licen[cs]e", text, re.IGNORECASE)
        for cited in re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", text):
            assert (share / "licenses/common" / cited).is_file(), notice
    assert "Apache License" in (share / "LICENSE").read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_settings_are_read_as_editors_save_them(install: Path, tmp_path: Path, encoding: str):
    lines = ["LOCKSTEP_MODEL=/models/für uns", "LOCKSTEP_TP=2", "LOCKSTEP_LLGUIDANCE=/srv/own.so"]
    (tmp_path / "saved").write_bytes(" \t\r\n".join([*lines, "# the end"]).encode(encoding))
    script = 'source "$0/share/lockstep/service_settings.sh"; read_settings "$1" "$0/bin"'
    command = ["bash", "-euo", "pipefail", "-c", script, install, tmp_path / "saved"]
    assert subprocess.check_output(command).decode() == "".join(f"{line}\n" for line in lines)


def test_a_hosts_progress_is_shown_while_its_command_runs(install: Path):
    script = """
        source "$0/share/lockstep/remote.sh"
        in_place_of_ssh() { bash -c "$2"; }
        SSH=(in_place_of_ssh) sudo_of[spark1]=''
        work() { echo begun >&2; read -r; printf ended >&2; }
        on_host spark1 work
    """
    command = ["bash", "-c", script, install]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert select.select([process.stderr], [], [], START_SECONDS)[0]
        assert process.communicate(b"\n")[1] == b"spark1: begun\nspark1: ended\n"
