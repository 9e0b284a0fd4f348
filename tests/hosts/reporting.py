"""`sudo lockstep report`, with no flags, on an installed test host. tests/on_hosts runs it."""

import os
import subprocess
from pathlib import Path

from tests.hosts.machines import booted, switch
from tests.support.server import wait_until

SETTINGS = (
    b"LOCKSTEP_CONTEXT=256\nLOCKSTEP_CHUNK=64\nLOCKSTEP_API_KEY=sesame\nLOCKSTEP_KERNELS=none\n"
)
REPORT = "/opt/lockstep/bin/lockstep report"
ASK = "curl -sf -H 'x-api-key: sesame' 127.0.0.1:8000/v1/completions"
ASK += """ -d '{"prompt": "zanzibar", "max_tokens": 1}'"""


def test_a_report_of_the_services(install):
    image = Path(os.environ["LOCKSTEP_TEST_HOST_IMAGE"])
    with switch() as beside, booted(beside, image, "spark1", 1) as spark:
        package = subprocess.check_output(["tar", "-C", install, "-c", "."])
        spark.run("mkdir package; tar -xC package", stdin=package)
        spark.run("cat >settings", stdin=SETTINGS)
        spark.run("package/bin/lockstep-install --settings settings coordinator worker")
        spark.run("useradd -m ada; echo 'ada ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada")
        assert wait_until(lambda: spark.attempt(ASK).returncode == 0, 120)

        pids = spark.run("pgrep lockstep")
        report = spark.run(f"sudo {REPORT}; cat lockstep-report-*.txt", "ada")
        assert spark.run("pgrep lockstep") == pids
        for private in ("sesame", "zanzibar", spark.run("cat /etc/lockstep/cluster.key")):
            assert private not in report
        for fact in (
            "ActiveState=active",
            '"status": "ok"',
            "Started lockstep-worker.service",
            "lockstep-worker: version",
            "POST /v1/completions 200",
            "Only this node's files",
            "The context is 256 tokens",
        ):
            assert fact in report
        assert "Lines left out" not in report
        assert "with sudo" in spark.run(f"{REPORT} --output -", "ada")

        spark.run("systemctl stop lockstep-coordinator")
        assert "a context of 256 tokens fits" in spark.run(f"sudo {REPORT} --output -", "ada")
        spark.run("chmod 600 /etc/lockstep/cluster.key")
        assert "cluster.key: Permission denied" in spark.run(f"sudo {REPORT} --output -", "ada")
