"""lockstep-deploy, lockstep-install and the units, on test hosts."""

import json
import re
import textwrap
from pathlib import Path

import pytest

from tests.hosts.cluster import (
    COORDINATOR,
    DEMO,
    DEPLOY,
    KEY,
    NEW_TOKENS,
    PASSWORD,
    PROMPT,
    RECOVERY_SECONDS,
    SETTINGS,
    SMALL,
    UNITS,
    WORKER,
    show,
)
from tests.hosts.machines import HOST_KEY
from tests.support.completions import generate
from tests.support.conversations import answer, cached_of, history_after, random_tokens
from tests.support.server import wait_until

PUBLIC = SMALL + "LOCKSTEP_HOST=0.0.0.0\nLOCKSTEP_API_KEY=sesame\n"
CACHE = "/var/cache/lockstep"
CHAOS_PAGE = Path(__file__).resolve().parents[2] / "docs/chaos.md"
OUR_DEPLOY = "build/bin/lockstep-deploy", f"{DEPLOY} --wait 120"


def test_two_hosts_answer_as_one_rank_does(site, expected):
    site.must_deploy("spark1 spark2")
    assert site.serving_hosts() == ["spark1", "spark2"]
    assert generate(site, PROMPT, NEW_TOKENS) == expected
    for spark in site.sparks[:2]:
        assert spark.run("systemd-analyze verify /etc/systemd/system/lockstep-* 2>&1") == ""
        assert spark.run(f"ps -o user= {show(spark, WORKER, 'MainPID')}") == "lockstep"
        assert show(spark, WORKER, "LimitMEMLOCK") == "infinity"
        assert spark.run(f"systemctl is-enabled {WORKER}") == "enabled"
        assert spark.run(f"stat -c %a-%U-%G {KEY} {SETTINGS}").split() == ["640-root-lockstep"] * 2
    key = site.sparks[0].run(f"cat {KEY}").encode()
    for host in site.laptop, *site.sparks[:2]:
        copies = host.attempt("grep -rlFf - /etc /home /opt /root /run /tmp /var", stdin=key)
        assert copies.stdout.decode().split() == ([] if host is site.laptop else [KEY])


def test_another_run_restarts_only_what_has_changed(site):
    site.must_deploy("spark1 spark2", PUBLIC)
    before = site.pids()
    site.must_deploy("spark1 spark2", PUBLIC)
    site.sparks[1].run("/opt/lockstep/bin/lockstep-install worker")
    assert site.pids() == before
    site.sparks[1].run(f"echo NCCL_DEBUG=WARN >>{SETTINGS}")
    site.must_deploy("spark1 spark2", settings="")
    assert [now == then for now, then in zip(site.pids(), before, strict=True)] == [1, 1, 0, 1]


def test_a_worker_that_becomes_the_first_host_serves_only_itself(site):
    spark = site.sparks[1]
    for _ in "new", "existing":
        site.must_deploy("spark1 spark2", PUBLIC)
        assert not re.search(r"sesame|=0\.0\.0\.0", spark.run("cat /etc/lockstep/lockstep.conf*"))
    assert "0.0.0.0:8000" in site.sparks[0].run("ss -Hltn sport 8000").split()
    site.must_deploy("spark2 spark1", settings="")
    assert spark.run("ss -Hltn sport 8000").split()[3::5] == ["127.0.0.1:8000"]


def test_deploying_from_the_first_host(site):
    first, second = site.sparks[:2]
    site.copy_package(first)
    first.run("mkdir -p .ssh; ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519")
    first.run(f"echo {second.address} {second.name} >>/etc/hosts")
    public = first.run("cat .ssh/id_ed25519.pub")
    for spark in first, second:
        spark.run(f"echo '\n{public}' >>.ssh/authorized_keys")
        first.run(f"echo '{spark.name} {spark.run(f'cat {HOST_KEY}.pub')}' >>.ssh/known_hosts")
    assert first.run("ssh -n spark1 printenv SSH_CONNECTION").split()[2] == "127.0.0.1"
    first.run("cat >settings", stdin=SMALL.encode())
    first.run(f"/opt/{DEPLOY} --wait 120 --settings settings spark1 spark2")
    assert site.serving_hosts() == ["spark1", "spark2"]
    assert f"LOCKSTEP_COORDINATOR=tcp://{first.address}:7000" in second.run(f"cat {SETTINGS}")


def test_an_upgrade_keeps_the_settings_the_key_and_the_users_files(site, expected):
    site.must_deploy("spark1 spark2", SMALL + "LOCKSTEP_API_KEY=sesame\n")
    spark = site.sparks[1]
    spark.run(f"echo NCCL_DEBUG=WARN >>{SETTINGS}; touch /opt/lockstep/notes")
    kept = f"cat {SETTINGS} {KEY} /opt/lockstep/notes"
    before = spark.run(kept)
    # Another build: a group refuses to mix it with the first.
    site.laptop.run("echo >>'a package/bin/lockstep-worker'", "ada")
    site.must_deploy("spark1 spark2", settings="")
    assert spark.run(kept) == before
    running = spark.run(f"md5sum </proc/{show(spark, WORKER, 'MainPID')}/exe")
    assert running == site.laptop.run("md5sum <'a package/bin/lockstep-worker'", "ada")
    assert generate(site, PROMPT, NEW_TOKENS) == expected


def test_growing_to_four_hosts_asks_for_a_password(site, expected):
    site.must_deploy("spark1 spark2", SMALL + "LOCKSTEP_API_KEY=sesame\n")
    code, log = site.deploy_at_a_terminal("spark1 spark2 spark3 spark4", "guess")
    assert code == 1 and "spark3: sudo refused that password" in log, log
    code, log = site.deploy_at_a_terminal("spark1 spark2 spark3 spark4", PASSWORD)
    assert code == 0, log
    assert site.serving_hosts() == ["spark1", "spark2", "spark3", "spark4"]
    assert generate(site, PROMPT, NEW_TOKENS) == expected
    inherited = site.sparks[3].run(f"cat {SETTINGS}")
    assert "LOCKSTEP_CONTEXT=256" in inherited and "sesame" not in inherited


def test_killed_and_frozen_programs_are_restarted(site, expected):
    site.must_deploy("spark1 spark2 spark4")
    first, second, _, last = site.sparks
    healthy = show(first, WORKER, "MainPID")
    struck = [(first, COORDINATOR, "STOP"), (second, WORKER, "STOP"), (last, WORKER, "KILL")]
    for spark, unit, name in struck:
        spark.run(f"kill -{name} {show(spark, unit, 'MainPID')}")
    assert wait_until(
        lambda: all(show(spark, unit, "NRestarts") == "1" for spark, unit, _ in struck),
        RECOVERY_SECONDS,
    )
    for spark, unit, _ in struck[:2]:
        assert "Watchdog timeout" in spark.run(f"journalctl -u {unit}")
    assert wait_until(lambda: len(site.serving_hosts()) == 3, RECOVERY_SECONDS)
    assert generate(site, PROMPT, NEW_TOKENS) == expected
    assert show(first, WORKER, "MainPID") == healthy


def test_a_conversation_outlasts_a_restart_of_every_service(site):
    site.must_deploy("spark1 spark2")
    history = history_after(site, random_tokens(0, 100))
    answer(site, random_tokens(1, 100), cache_prompt=False)
    site.sparks[0].run(f"systemctl stop {COORDINATOR}")
    for spark in site.sparks[:2]:
        spark.run(f"systemctl restart {WORKER}")
        assert spark.run(f"stat -c %a-%U {CACHE} {CACHE}/prefixes").split() == ["700-lockstep"] * 2
        assert "2 entries in" in spark.run("/opt/lockstep/bin/lockstep cache list")
    site.must_deploy("spark1 spark2 spark4")
    assert cached_of(site, history + [7]) == len(history) - 1


def test_chaos_runs_as_its_page_says_and_leaves_users_entries_alone(site):
    section = CHAOS_PAGE.read_text().split("## On a cluster under systemd")[1].split("\n## ")[0]
    blocks = re.findall(r"```sh\n(.*?) *```", section.replace(*OUR_DEPLOY), re.DOTALL)
    allow, run, clear, forbid = (textwrap.dedent(block).strip() for block in blocks)
    site.must_deploy("spark1 spark2")
    history = history_after(site, random_tokens(0, 100))
    site.laptop.run(allow, "ada")
    trials = "kill:1:decode,coordinator:decode,group:prefill,disk-damage,disk-full"
    smaller = f"--prompt-tokens 100 --streams 1 --reply-tokens 4 --chunk 64 --scenario {trials}"
    assert "5 of 5 trials gave the same" in site.sparks[0].run(f"{run} {smaller}", "ada")
    report = json.loads(site.sparks[0].run("cat /home/ada/chaos.json"))
    assert sorted(report["hosts"]) == ["spark1", "spark2"]
    for spark in site.sparks[:2]:
        assert spark.run(f"find {CACHE}/chaos -type f") != ""
        spark.run(clear)
        assert spark.run(f"find {CACHE}/chaos -type f") == ""
    site.laptop.run(forbid, "ada")
    assert cached_of(site, history + [7]) == len(history) - 1


@pytest.mark.parametrize(
    ("words", "settings", "error"),
    [
        ("spark1 10.78.0.99", "", "10.78.0.99: cannot log in with ssh"),
        ("spark1 spark3", "", "spark3: needs root, sudo without a password, or a terminal"),
        ("spark2 root@spark2", "", "root@spark2: is the same machine as spark2"),
        ("--model /models/glm spark1", "", "spark1: there is no checkpoint in /models/glm"),
        ("spark1", "LOCKSTEP_MODEL=/models/glm", "spark1: there is no checkpoint in /models/glm"),
        ("spark1", "LOCKSTEP_MODEL=./glm", "spark1: the model ./glm is relative"),
        ("--listen tcp://127.0.0.1:7000 spark1 spark2", "", "spark1: workers cannot reach it"),
        ("spark1", "LOCKSTEP_CONTXT=1", "line 1: LOCKSTEP_CONTXT is no flag"),
        ("spark1", "\nexport A=1", "line 2, is not NAME=VALUE"),
    ],
)
def test_a_refusal_changes_nothing(site, words, settings, error):
    code, log = site.deploy(words, settings)
    assert code == 1 and error in log, log
    assert [spark.run("ls /opt") for spark in site.sparks] == [""] * 4


def test_a_service_that_fails_is_named_with_its_log(site):
    code, log = site.deploy("spark1 spark2", "LOCKSTEP_CHUNK=lots")
    assert code == 1 and "spark1: lockstep: LOCKSTEP_CHUNK: 'lots'" in log, log
    assert show(site.sparks[0], COORDINATOR, "ActiveState") == "failed"
    site.must_deploy("spark1 spark2")


def test_a_model_that_the_service_cannot_read_leaves_the_group_running(site):
    site.must_deploy("spark1 spark2")
    first, second, _, new = site.sparks
    model, weights = "/opt/my model", "/opt/my model/model.safetensors"
    for spark in first, second:
        spark.run(f"cp -r {DEMO} '{model}'")
    second.run(f"chmod 600 '{weights}'")
    unreadable = f"the user lockstep cannot read {weights}"
    site.must_refuse(f"--model '{model}' spark1 spark2", "", f"spark2: {unreadable}")
    site.must_refuse("spark1 spark2", f"LOCKSTEP_MODEL={model}", f"spark2: {unreadable}")
    first.run(f"cp -r {DEMO} /var/tmp")
    site.must_refuse("--model /var/tmp/demo spark1 spark2", "", "spark1: the services have a /tmp")
    second.run(f"chgrp lockstep '{weights}'; chmod 640 '{weights}'")
    site.must_deploy(f"--model '{model}' spark1 spark2")

    # A new host takes the first host's model, and has no user lockstep yet.
    new.run(f"mkdir -m 700 '{model}'; touch '{model}/config.json'")
    site.must_refuse("spark1 spark2 spark4", "", f"spark4: the user lockstep cannot read {model}")


def test_a_host_that_cannot_reach_the_coordinator_is_named(site):
    site.sparks[0].run("ip address add 10.79.0.1/32 dev eth0")
    code, log = site.deploy("--listen tcp://10.79.0.1:7000 spark1 spark2")
    assert code == 1 and "spark2: cannot reach the coordinator at tcp://10.79.0.1:7000" in log, log


def test_the_doctor_keeps_a_damaged_copy_from_loading(site):
    for spark in site.sparks[:2]:
        demo = site.laptop.attempt("tar -C 'a package/share/lockstep' -c demo", "ada").stdout
        spark.run("tar -C /opt -x", stdin=demo)
    flip = "printf x | dd of=/opt/demo/model.safetensors bs=1 seek=5000001 conv=notrunc"
    site.sparks[1].run(f"cp /opt/demo/model.safetensors /opt/whole; {flip}")
    words, settings = "--doctor --model /opt/demo spark1 spark2", SMALL + "LOCKSTEP_HASH=1\n"
    code, log = site.deploy(words, settings)
    assert code == 1 and "model.safetensors" in log and "the coordinator stays stopped" in log, log
    assert show(site.sparks[0], COORDINATOR, "ActiveState") == "inactive"
    site.sparks[1].run(f"mv /opt/whole /opt/demo/model.safetensors; systemctl restart {WORKER}")
    site.must_deploy(words, settings)
    assert site.serving_hosts() == ["spark1", "spark2"]


def test_the_installer_by_hand(site, expected):
    spark = site.sparks[0]
    site.copy_package(spark)
    spark.run("cat >settings", stdin=SMALL.replace("\n", "\r\n").encode())
    installer = "'/opt/a package/bin/lockstep-install'"
    assert b"run this as root" in spark.attempt(f"{installer} worker", "ada").stderr
    assert b"a worker needs --key" in spark.attempt(f"{installer} worker").stderr
    assert b"settings is not a key" in spark.attempt(f"{installer} --key settings worker").stderr
    spark.run(f"{installer} --settings settings coordinator worker")
    assert wait_until(site.serving_hosts, RECOVERY_SECONDS)
    assert generate(site, PROMPT, NEW_TOKENS) == expected

    first_key = spark.run(f"cat {KEY}")
    spark.run(f"/opt/lockstep/bin/lockstep keygen new.key; {installer} --key new.key worker")
    assert spark.run(f"cmp new.key {KEY} && cat {KEY}.~1~") == first_key
    assert [show(spark, unit, "ActiveState") for unit in UNITS] == ["active", "inactive"]


def test_an_incomplete_package_leaves_the_installation_alone(site):
    spark = site.sparks[0]
    site.must_deploy("spark1")
    site.copy_package(spark)
    lost = "share/lockstep/demo/config.json"
    listing = "find /opt/lockstep -type f -printf '%p %i\\n' | sort"
    for package in "/opt/a package", "/opt/lockstep":
        spark.run(f"rm '{package}/{lost}'")
        before = spark.run(listing), site.pids()
        for command in "lockstep-install coordinator worker", "lockstep-deploy spark1":
            result = spark.attempt(f"'{package}'/bin/{command}")
            assert result.returncode == 1 and f"{lost} is missing" in result.stderr.decode()
            assert (spark.run(listing), site.pids()) == before
    site.must_deploy("spark1")
    spark.run(f"test -f /opt/lockstep/{lost}")


def test_the_installer_sets_the_owner_and_mode_of_files_made_by_hand(site):
    spark = site.sparks[0]
    site.copy_package(spark)
    spark.run(f"mkdir /etc/lockstep; '/opt/a package/bin/lockstep' keygen {KEY}")
    spark.run(f"install -m 644 '/opt/a package/share/lockstep/systemd/lockstep.conf' {SETTINGS}")
    spark.run("cat >settings", stdin=SMALL.encode())
    install = "'/opt/a package/bin/lockstep-install' --no-start --settings settings worker 2>&1"
    modes = f"stat -c %a-%U-%G {KEY} {SETTINGS} {SETTINGS}.~1~"
    spark.run(install)
    assert spark.run(modes).split() == ["640-root-lockstep"] * 3
    spark.run(f"chown ada: {KEY} {SETTINGS}; chmod 644 {KEY} {SETTINGS}")
    assert "already up to date" in spark.run(install)
    assert spark.run(modes).split() == ["640-root-lockstep"] * 3


def test_the_installer_reads_files_as_windows_saves_them(site):
    spark = site.sparks[0]
    site.copy_package(spark)
    key = spark.run("'/opt/a package/bin/lockstep' keygen /srv/key; cat /srv/key")
    install = "'/opt/a package/bin/lockstep-install' --no-start --settings a --key b worker"

    def installed(settings, key):
        spark.run("rm -rf /etc/lockstep; cat >a", stdin=settings)
        spark.run(f"cat >b; {install}", stdin=key)
        return spark.run(f"cat -A {SETTINGS} {KEY}")

    clean = SMALL, f"{key}\n"
    saved = (text.replace("\n", " \t\r\n").encode("utf-8-sig") for text in clean)
    assert installed(*saved) == installed(*(text.encode() for text in clean))


def test_the_services_read_installed_files_that_windows_has_saved(site, expected):
    def save_on_windows(spark):
        # The first line must be a setting that matters, as the mark is joined to it.
        spark.run(rf"sed -i '/^LOCKSTEP_KEY=/d; 1i LOCKSTEP_KEY={KEY}' {SETTINGS}")
        spark.run(rf"sed -i 's/$/ \r/; 1s/^/\xEF\xBB\xBF/' {SETTINGS} {KEY}")

    site.must_deploy("spark1 spark2")
    first, second = site.sparks[:2]
    key = first.run(f"cat {KEY}")
    for spark, units in (first, f"{WORKER} {COORDINATOR}"), (second, WORKER):
        save_on_windows(spark)
        spark.run(f"systemctl restart {units}")
    assert wait_until(lambda: len(site.serving_hosts()) == 2, RECOVERY_SECONDS)
    assert generate(site, PROMPT, NEW_TOKENS) == expected
    assert first.run(f"stat -c %a-%U-%G {SETTINGS}") == "640-root-lockstep"

    first.run(rf"sed -i '1s/^/\xEF\xBB\xBF/' {SETTINGS}")
    site.must_deploy("spark1 spark2 spark4", settings="")
    assert [site.sparks[rank].run(f"cat {KEY}") for rank in (0, 1, 3)] == [key] * 3
