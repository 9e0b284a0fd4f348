"""Keeps four test hosts running, for a person to try the manual on. `tests/on_hosts --up` runs it.

On each, `ada` has sudo without a password. From spark1 she can log in to all four, and finds the
package in ~/build.
"""

import shlex
import signal
import sys
from pathlib import Path

from tests.hosts.cluster import allow_login, booted_hosts, send_folder, waive_sudo_password
from tests.hosts.machines import Host

ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def write_script(path: Path, words: list[str]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o755)


def write_doors(folder: Path, host: Host) -> None:
    write_script(folder / host.name, [*host.inside(), "runuser", "-s/bin/bash", "--login", "ada"])
    write_script(folder / f"{host.name}-net", ["nsenter", "--target", str(host.init), "--net"])


def main(install: Path, doors: Path) -> None:
    with booted_hosts(["spark1", "spark2", "spark3", "spark4"]) as sparks:
        send_folder(install, sparks[0], "build")
        for spark in sparks:
            allow_login(sparks[0], spark, "ada")
            waive_sudo_password(spark)
            write_doors(doors, spark)
        print(
            f"spark1 to spark4 are up until you end this command.\n"
            f"  {doors}/spark1 [-c COMMAND]   a shell there; the package is in ~/build\n"
            f"  {doors}/spark1-net COMMAND    a program of this machine, on that host's network",
            flush=True,
        )
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
        signal.sigwait(ENDING_SIGNALS)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
