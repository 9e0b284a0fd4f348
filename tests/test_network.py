"""Workers on other hosts survive a partition, a restart of the coordinator and packet loss."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import REQUEST_SECONDS

EMPTY_NETWORK = ["unshare", "--map-root-user", "--net"]
NEEDS = """
    ip link add type bridge && ip link add type veth &&
    tc qdisc add dev veth0 root tbf rate 1mbit burst 8k limit 8k
"""


def test_workers_in_namespaces(install):
    if (
        not shutil.which("unshare")
        or subprocess.run([*EMPTY_NETWORK, "sh", "-c", NEEDS]).returncode
    ):
        pytest.skip("needs user and network namespaces, iproute2, and bridge, veth and tbf")
    subprocess.run(
        [*EMPTY_NETWORK, sys.executable, "-m", "tests.support.private_network", install],
        cwd=Path(__file__).parent.parent,
        check=True,
        timeout=REQUEST_SECONDS,
    )
