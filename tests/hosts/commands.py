"""Commands on an installed group, through lockstep-run."""

import contextlib
import json
import subprocess

import pytest

from tests.hosts.cluster import (
    COORDINATOR,
    NEW_TOKENS,
    PROMPT,
    RECOVERY_SECONDS,
    SMALL,
    WORKER,
    show,
)
from tests.support.completions import generate
from tests.support.server import wait_until

RUN, UNIT = "/opt/lockstep/bin/lockstep-run", "lockstep-run.service"


def assert_serves(site, expected):
    assert wait_until(lambda: len(site.serving_hosts()) == 2, RECOVERY_SECONDS)
    assert generate(site, PROMPT, NEW_TOKENS) == expected


@contextlib.contextmanager
def waiting_doctor(spark):
    """A doctor that waits for a third worker. Yields its process and the id of its group there."""
    script = f"echo $PPID >/srv/group; exec {RUN} doctor --tp 3 --wait 600"
    with subprocess.Popen(spark.command(script), stderr=subprocess.DEVNULL) as process:
        try:
            assert wait_until(lambda: show(spark, UNIT, "MainPID") != "0", RECOVERY_SECONDS)
            yield process, spark.run("cat /srv/group")
        finally:
            spark.attempt(f"systemctl stop {UNIT}")


def test_the_doctor_examines_the_installed_workers_and_leaves_the_service_as_it_was(site, expected):
    site.must_deploy("spark1 spark2")
    first = site.sparks[0]
    workers = [show(spark, WORKER, "MainPID") for spark in site.sparks[:2]]
    findings = json.loads(first.run(f"{RUN} doctor --json", "ada"))
    assert sorted(node["host"] for node in findings["nodes"]) == ["spark1", "spark2"]
    assert_serves(site, expected)

    for flags, code in ("--tp 3 --wait 1", 1), ("--tp many", 2):
        assert first.attempt(f"{RUN} doctor --kernels none {flags}", "ada").returncode == code
        assert show(first, COORDINATOR, "ActiveState") == "active"
    assert_serves(site, expected)
    assert [show(spark, WORKER, "MainPID") for spark in site.sparks[:2]] == workers

    first.run(f"systemctl stop {COORDINATOR}")
    first.run(f"{RUN} doctor --kernels none", "ada")
    assert show(first, COORDINATOR, "ActiveState") == "inactive"


@pytest.mark.parametrize("signal", ["INT", "HUP", "KILL"])
def test_the_group_serves_again_after_an_interrupted_command(site, expected, signal):
    site.must_deploy("spark1 spark2")
    first = site.sparks[0]
    with waiting_doctor(first) as (process, group):
        assert show(first, COORDINATOR, "ActiveState") == "inactive"
        assert b"another command has the workers" in first.attempt(f"{RUN} doctor").stderr
        first.run(f"kill -{signal} -- -{group}")
        assert process.wait(RECOVERY_SECONDS) != 0
        if signal == "KILL":
            first.run(f"systemctl kill -s KILL {UNIT}")
        assert_serves(site, expected)


def test_what_needs_no_workers_leaves_the_coordinator_running(site):
    site.must_deploy("spark1 spark2")
    first, second = site.sparks[:2]
    before = site.pids()
    assert len(json.loads(first.run(f"{RUN} plan --json", "ada"))["ranks"]) == 2
    assert "--hash" in first.run(f"{RUN} doctor --help", "ada")
    assert b"give a command" in first.attempt(f"{RUN} serve", "ada").stderr
    assert b"run this on the group's first host" in second.attempt(f"{RUN} doctor").stderr
    assert site.pids() == before


def test_a_command_may_have_another_precision_than_the_settings(site):
    site.must_deploy("spark1 spark2", SMALL + "LOCKSTEP_PRECISION=balanced\n")
    evaluate = f"timeout {RECOVERY_SECONDS} {RUN} eval --check-tokens 64"
    assert "--dense stored" in site.sparks[0].run(f"{evaluate} --precision stored", "ada")
    assert "--dense fp8" in site.sparks[0].run(evaluate, "ada")
