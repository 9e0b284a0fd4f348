"""`sudo lockstep report`, with no flags, on an installed test host."""

from tests.hosts.cluster import SMALL

REPORT = "/opt/lockstep/bin/lockstep report"
ASK = "curl -sf -H 'x-api-key: sesame' 127.0.0.1:8000/v1/completions"
ASK += """ -d '{"prompt": "zanzibar", "max_tokens": 1}'"""


def test_a_report_of_the_services(site):
    spark = site.sparks[0]
    spark.run("journalctl --rotate --vacuum-size=1")  # Earlier tests have written to it.
    site.must_deploy("spark1", SMALL + "LOCKSTEP_API_KEY=sesame\nLOCKSTEP_KERNELS=none\n")
    spark.run(ASK)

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
