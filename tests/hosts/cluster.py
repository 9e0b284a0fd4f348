"""Five test hosts that know each other as a user's machines would.

`laptop` deploys. spark1 is reached as a user whose sudo needs no password, spark3 as a user whose
sudo asks for one, and spark2 and spark4 as root.
"""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.hosts.machines import HOST_KEY, Host, booted, switch

SETTINGS, KEY = "/etc/lockstep/lockstep.conf", "/etc/lockstep/cluster.key"
UNITS = WORKER, COORDINATOR = "lockstep-worker", "lockstep-coordinator"
DEPLOY = "'a package/bin/lockstep-deploy'"
DEMO = "/opt/lockstep/share/lockstep/demo"
PASSWORD = "it's a $ecret"
PROMPT, NEW_TOKENS = list(range(100, 120)), 8
SMALL = "LOCKSTEP_CONTEXT=256\nLOCKSTEP_CHUNK=64\nLOCKSTEP_PARALLEL=1\n"
RECOVERY_SECONDS = 120


@dataclass(frozen=True)
class Site:
    laptop: Host
    sparks: list[Host]

    def deploy(self, words: str, settings: str = SMALL) -> tuple[int, str]:
        self.laptop.run("cat >settings", "ada", settings.encode())
        result = self.laptop.attempt(f"{DEPLOY} --wait 120 --settings settings {words} 2>&1", "ada")
        return result.returncode, result.stdout.decode()

    def must_deploy(self, words: str, settings: str = SMALL) -> str:
        code, log = self.deploy(words, settings)
        assert code == 0, log
        return log

    def must_refuse(self, words: str, settings: str, *errors: str) -> str:
        """Returns the log of a run that has failed, and has neither copied nor installed."""
        before = self.pids()
        code, log = self.deploy(words, settings)
        assert code == 1 and all(error in log for error in errors), log
        assert ": installing" not in log and ": copying" not in log and self.pids() == before, log
        return log

    def deploy_at_a_terminal(self, words: str, typed: str) -> tuple[int, str]:
        command = f'script -qec "{DEPLOY} --wait 120 {words}" /dev/null'
        result = self.laptop.attempt(command, "ada", f"{typed}\n".encode())
        return result.returncode, result.stdout.decode()

    def pids(self) -> list[str]:
        return [show(spark, unit, "MainPID") for spark in self.sparks[:2] for unit in UNITS]

    def copy_package(self, spark: Host) -> None:
        """Makes `/opt/a package` there."""
        spark.run("tar -C /opt -x", stdin=self.laptop.attempt("tar -c 'a package'", "ada").stdout)

    def get(self, path: str, flags: str = "") -> Any:
        return json.loads(self.sparks[0].run(f"curl -sS {flags} http://127.0.0.1:8000{path}"))

    def post_ok(self, path: str, body: object) -> Any:
        return self.get(path, f"--fail -H 'x-api-key: sesame' -d '{json.dumps(body)}'")

    def serving_hosts(self) -> list[str]:
        result = self.sparks[0].attempt("curl -sf http://127.0.0.1:8000/health")
        ranks = json.loads(result.stdout)["ranks"] if result.returncode == 0 else []
        return sorted(rank["host"] for rank in ranks)


def show(host: Host, unit: str, name: str) -> str:
    return host.run(f"systemctl show -P {name} {unit}")


def send_folder(folder: Path, host: Host, name: str) -> None:
    """Copies a folder of this machine into the home of `ada`."""
    files = subprocess.check_output(["tar", "-C", folder, "-c", "."])
    host.run(f"mkdir '{name}'; tar -xC '{name}'", "ada", files)


def allow_login(client: Host, server: Host, user: str) -> None:
    """Lets `ada` on the client reach the server by its name, as `user`."""
    public = client.run("cat .ssh/id_ed25519.pub", "ada")
    server.run("mkdir -p .ssh; cat >>.ssh/authorized_keys", user, f"{public}\n".encode())
    client.run(f"echo {server.address} {server.name} >>/etc/hosts")
    known = f"{server.name} {server.run(f'cat {HOST_KEY}.pub')}"
    client.run(f"echo '{known}' >>.ssh/known_hosts", "ada")
    client.run(f"printf 'Host {server.name}\nUser {user}\n' >>.ssh/config", "ada")


def waive_sudo_password(host: Host) -> None:
    host.run("echo 'ada ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada")


@contextlib.contextmanager
def booted_hosts(names: list[str]) -> Iterator[list[Host]]:
    """Each has the user `ada`, who may use sudo and has a key for ssh."""
    image = Path(os.environ["LOCKSTEP_TEST_HOST_IMAGE"])
    with contextlib.ExitStack() as stack:
        beside = stack.enter_context(switch())
        hosts = [
            stack.enter_context(booted(beside, image, name, number))
            for number, name in enumerate(names, 1)
        ]
        for host in hosts:
            host.run("useradd -mG sudo ada; chpasswd", stdin=f"ada:{PASSWORD}\n".encode())
            host.run("ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519", "ada")
        yield hosts


@contextlib.contextmanager
def booted_site(install: Path) -> Iterator[Site]:
    with booted_hosts(["laptop", "spark1", "spark2", "spark3", "spark4"]) as (laptop, *sparks):
        send_folder(install, laptop, "a package")
        for spark, user in zip(sparks, ["ada", "root", "ada", "root"], strict=True):
            allow_login(laptop, spark, user)
        waive_sudo_password(sparks[0])
        yield Site(laptop, sparks)
