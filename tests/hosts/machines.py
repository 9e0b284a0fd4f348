"""Throw-away Debian hosts on a switch, each booted by systemd and with an sshd of its own.

They live in memory, in namespaces whose users stand for no user of this machine. Outside those they
have only a control group each.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.support.server import wait_until

BOOT = Path(__file__).with_name("boot")
ID_MAP = "0 2000000000 65536"
COMMAND_SECONDS = 300
PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    init: int

    def inside(self) -> list[str]:
        """The words that run a program there, as root."""
        # A run in the background would otherwise pass on that it ignores SIGINT.
        afresh = ["env", "--ignore-environment", "--default-signal", PATH]
        return ["nsenter", "--target", str(self.init), "--all", *afresh]

    def command(self, script: str, user: str = "root") -> list[str]:
        shell = ["setsid", "--wait", "runuser", "-u", user, "--", "bash", "-euo", "pipefail"]
        return [*self.inside(), *shell, "-c", f"cd; {script}"]

    def attempt(
        self, script: str, user: str = "root", stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            self.command(script, user), input=stdin, capture_output=True, timeout=COMMAND_SECONDS
        )

    def run(self, script: str, user: str = "root", stdin: bytes = b"") -> str:
        result = self.attempt(script, user, stdin)
        assert result.returncode == 0, f"{self.name}: {script}\n{result.stderr.decode()}"
        return result.stdout.decode().strip()


def own_control_group() -> Path:
    top = subprocess.check_output(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], text=True).strip()
    return Path(top + Path("/proc/self/cgroup").read_text().partition("0::")[2].strip())


@contextlib.contextmanager
def control_group(name: str) -> Iterator[Path]:
    group = own_control_group() / f"lockstep-test-{os.getpid()}-{name}"
    group.mkdir()
    try:
        for path in [group, *group.iterdir()]:
            os.chown(path, *[int(ID_MAP.split()[1])] * 2)
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text(), 30)
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()


@contextlib.contextmanager
def switch() -> Iterator[list[str]]:
    """Yields the words that run a command beside it, as the hosts' root."""
    with subprocess.Popen(
        ["unshare", "--user", "--net", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout and holder.stdout.readline()
        for kind in "uid", "gid":
            Path(f"/proc/{holder.pid}/{kind}_map").write_text(ID_MAP)
        beside = ["nsenter", "--target", str(holder.pid), "--user", "--net"]
        subprocess.run([*beside, "ip", "link", "add", "switch", "up", "type", "bridge"], check=True)
        yield beside


def start_init(beside: list[str], group: Path, image: Path, name: str) -> subprocess.Popen[bytes]:
    join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(group)]
    apart = ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--kill-child"]
    with image.open("rb") as files:
        boot = ["bash", "-c", BOOT.read_text(), "boot", name]
        return subprocess.Popen([*join, *beside, *apart, *boot], stdin=files, cwd="/")


@contextlib.contextmanager
def booted(beside: list[str], image: Path, name: str, number: int) -> Iterator[Host]:
    with control_group(name) as group, start_init(beside, group, image, name) as parent:
        try:
            children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
            assert wait_until(children.read_text, COMMAND_SECONDS)
            host = Host(name, f"10.78.0.{number}", int(children.read_text()))
            manager = Path(f"/proc/{host.init}/root/run/systemd/private")
            wait_until(lambda: parent.poll() is not None or manager.exists(), COMMAND_SECONDS)
            assert parent.poll() is None, f"{name} did not boot"
            cable = f"link add {name} up master switch type veth peer name eth0 netns {host.init}"
            subprocess.run([*beside, "ip", *cable.split()], check=True)
            host.run(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
            host.run(f"rm /etc/ssh/ssh_host_*; ssh-keygen -qt ed25519 -N '' -f {HOST_KEY}")
            host.run("systemctl restart ssh; systemctl start multi-user.target")
            yield host
        finally:
            parent.send_signal(signal.SIGKILL)
