"""The pytest plug-in that gives the test hosts to the cases in this folder."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.hosts.cluster import COORDINATOR, NEW_TOKENS, PROMPT, WORKER, Site, booted_site
from tests.support.completions import generate
from tests.support.server import Server

# Everything that an install or a test leaves.
WIPE = f"""
    systemctl disable --now {COORDINATOR} {WORKER} || true
    rm -rf /opt/* /etc/lockstep /etc/systemd/system/lockstep-* /var/{{lib,cache}}/lockstep
    rm -rf /srv/* /home/ada/* /usr/local/{{bin,lib}}/*; ldconfig
    systemctl daemon-reload; userdel lockstep || true
"""


@pytest.fixture(scope="session")
def hosts(install: Path) -> Iterator[Site]:
    with booted_site(install) as site:
        yield site


@pytest.fixture
def site(hosts: Site) -> Site:
    for spark in hosts.sparks:
        spark.run(WIPE)
    return hosts


@pytest.fixture(scope="session")
def expected(install: Path) -> object:
    with Server(install, device="cpu", context=256) as server:
        return generate(server, PROMPT, NEW_TOKENS)
