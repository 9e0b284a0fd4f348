"""The package's Prometheus alert rules, and the metrics that they rely on."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.scripted import result, scripted_group

UNIT_TESTS = Path(__file__).parent / "prometheus/alerts_test.yml"


@pytest.fixture(scope="module")
def folder(install):
    return install / "share/lockstep/prometheus"


@pytest.fixture(scope="module")
def rules(folder):
    groups = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


@pytest.fixture(scope="module")
def exposition(install):
    with scripted_group(install, result) as (server, _):
        server.post_ok("/v1/completions", {"prompt": [5], "max_tokens": 2})
        return server.get("/metrics").text


def promtool(*arguments, text=None):
    if shutil.which("promtool") is None:
        pytest.skip("promtool is not on PATH; tests/run puts it there")
    run = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_promtool_accepts_the_rules_and_their_scrape_job(folder, rules):
    found = f"SUCCESS: {len(rules)} rules found"
    assert found in promtool("check", "rules", "--lint-fatal", folder / "alerts.yml")
    assert found in promtool("check", "config", folder / "prometheus.yml")


def test_each_alert_both_fires_and_stays_quiet(rules):
    cases = yaml.safe_load(UNIT_TESTS.read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    quiet = {check["alertname"] for check in checks if not check["exp_alerts"]}
    firing = {check["alertname"] for check in checks if check["exp_alerts"]}
    assert quiet == firing == {rule["alert"] for rule in rules}
    assert "SUCCESS" in promtool("test", "rules", UNIT_TESTS)


def test_promtool_accepts_what_the_server_exposes(exposition):
    assert "\nlockstep_ready 1\n" in exposition
    promtool("check", "metrics", text=exposition)


def test_the_server_has_every_series_that_a_rule_selects(rules, exposition):
    expressions = "\n".join(rule["expr"] for rule in rules)
    selectors = re.findall(r'(lockstep_\w+)(?:\{(\w+)=~?"([^"]*)"\})?', expressions)
    selected = {
        f'{name}{{{label}="{value}"}}' if label else name
        for name, label, values in selectors
        for value in values.split("|")
    }
    assert 'lockstep_disk_cache_rejected_total{cause="slow"}' in selected
    assert selected <= {line.split()[0] for line in exposition.splitlines()}


def test_each_alert_says_what_to_do_and_is_in_the_manual(rules):
    manual = (Path(__file__).parents[1] / "docs/serving.md").read_text()
    for rule in rules:
        assert rule["labels"]["severity"] in ("warning", "critical")
        assert rule["annotations"].keys() == {"summary", "description"}
        assert f"`{rule['alert'].removeprefix('Lockstep')}`" in manual
