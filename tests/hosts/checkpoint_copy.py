"""lockstep-deploy --copy."""

import re
import subprocess

import pytest

from tests.hosts.cluster import DEPLOY, NEW_TOKENS, PASSWORD, PROMPT, SETTINGS, SMALL
from tests.support.completions import generate
from tests.support.server import wait_until

SNAPSHOT = "/home/ada/hub/my models--a--b/snapshots/0123"
MODEL = "/srv/all models/glm [1]"
COPY = f"--copy '{SNAPSHOT}' --model '{MODEL}'"
STAGED_WEIGHTS = f"{MODEL}/.lockstep-copy/model.safetensors"
# The demo model as Hugging Face's cache would hold it: private blobs, and links to them.
MAKE_SNAPSHOT = f"""
    rm -rf hub; umask 077; demo=~/'a package/share/lockstep/demo'
    mkdir -p '{SNAPSHOT}'/{{.cache,'more files',../../blobs}}; cd '{SNAPSHOT}'
    for name in $(ls "$demo"); do
        blob=../../blobs/$(md5sum <"$demo/$name" | cut -c -32)
        cp "$demo/$name" "$blob"; ln -s "$blob" "$name"
    done
    echo hidden >.cache/lock; echo one >'#1'; echo two >'more files/a b'
"""


@pytest.fixture(autouse=True)
def snapshot(site):
    site.laptop.run(MAKE_SNAPSHOT, "ada")


def contents(host, folder, user, which="-type f"):
    find = f"runuser -u {user} -- find -L . {which} -exec md5sum {{}} +"
    return host.run(f"cd '{folder}'; {find} | sort")


def assert_copied(site, spark):
    original = contents(site.laptop, SNAPSHOT, "ada", "-name .cache -prune -o -type f")
    assert contents(spark, MODEL, "lockstep") == original
    assert spark.run(f"find '{MODEL}' -type l -o -name '.*'") == ""


def size_of(host, path):
    return int(host.run(f"stat -Lc %s '{path}' 2>/dev/null || echo 0"))


def test_an_interrupted_copy_goes_on_where_it_stopped(site, expected):
    first, second = site.sparks[:2]
    whole = size_of(site.laptop, f"{SNAPSHOT}/model.safetensors")
    slow_rsync = b'#!/bin/sh\nexec /usr/bin/rsync --bwlimit=1M "$@"\n'
    site.laptop.run("mkdir -p slow; cat >slow/rsync; chmod +x slow/rsync", "ada", slow_rsync)
    script = f"echo $PPID >group; PATH=~/slow:$PATH exec {DEPLOY} {COPY} spark1 spark2"
    with subprocess.Popen(site.laptop.command(script, "ada"), stderr=subprocess.DEVNULL) as deploy:
        assert wait_until(lambda: size_of(first, STAGED_WEIGHTS) > whole // 2, 120)
        site.laptop.run("kill -INT -- -$(cat /home/ada/group)")
        assert deploy.wait(60) != 0
    assert wait_until(lambda: first.attempt("pgrep rsync").returncode == 1, 60)
    arrived = size_of(first, STAGED_WEIGHTS)
    assert arrived < whole and first.run(f"ls '{MODEL}'; ls /opt") == ""
    site.must_refuse(f"--model '{MODEL}' spark1", SMALL, "there is no checkpoint")

    # What has arrived is checked, and not only counted.
    first.run(f"printf wrong | dd of='{STAGED_WEIGHTS}' bs=1 seek=3000000 conv=notrunc")
    counter = "cat /sys/class/net/eth0/statistics/rx_bytes"
    before = int(first.run(counter))
    log = site.must_deploy(f"{COPY} spark1 spark2")
    assert re.search(r"\d+%", log), log
    package = int(site.laptop.run("tar -c 'a package' | wc -c", "ada"))
    assert int(first.run(counter)) - before - package < whole - arrived // 2

    assert ": copying" not in site.must_deploy(f"{COPY} spark1 spark2")
    for spark in first, second:
        assert_copied(site, spark)
        assert f"LOCKSTEP_MODEL={MODEL}" in spark.run(f"cat {SETTINGS}")
    assert generate(site, PROMPT, NEW_TOKENS) == expected


def test_the_copy_keeps_its_path_and_reaches_a_host_whose_sudo_asks(site, expected):
    site.laptop.run(f"install -do ada '{MODEL}'")
    site.laptop.run(f"cp -rL '{SNAPSHOT}'/* '{MODEL}'; cat >settings", "ada", SMALL.encode())
    words = f"--copy '{MODEL}' --settings settings spark1 spark3"
    code, log = site.deploy_at_a_terminal(words, PASSWORD)
    assert code == 0, log
    assert_copied(site, site.sparks[2])
    assert generate(site, PROMPT, NEW_TOKENS) == expected


def test_files_that_a_host_has_are_never_replaced(site):
    second = site.sparks[1]
    weights = site.laptop.attempt(f"cat '{SNAPSHOT}/model.safetensors'", "ada").stdout
    write_weights = f"mkdir -p '{MODEL}'; cat >'{MODEL}/model.safetensors'"
    for other in weights[:-1], weights[:-4] + b"else":
        second.run(write_weights, stdin=other)
        error = f"spark2: {MODEL}/model.safetensors differs"
        site.must_refuse(f"{COPY} spark1 spark2", SMALL, error)
        assert second.attempt(f"cat '{MODEL}'/*").stdout == other
        assert site.sparks[0].run("ls /srv") == ""

    second.run(f"{write_weights}; echo mine >'{MODEL}/notes'", stdin=weights)
    identity = f"cd '{MODEL}'; stat -c '%i %z' model.safetensors notes"
    before = second.run(identity)
    site.must_deploy(f"{COPY} spark1 spark2")
    assert second.run(f"{identity}; rm notes") == before
    assert_copied(site, second)


def test_a_host_without_room_or_rsync_is_found_before_any_copy(site):
    second = site.sparks[1]
    second.run("mount -t tmpfs -o size=5000k,mode=755 small /srv")
    try:
        errors = "spark2: the copy needs 1", f"MB more in {MODEL}, where 5.2MB are free"
        site.must_refuse(f"{COPY} spark1 spark2", SMALL, *errors)
    finally:
        second.run("umount /srv; mv /usr/bin/rsync /usr/bin/rsync.away")
    try:
        site.must_refuse(f"{COPY} spark1 spark2", SMALL, "spark2: --copy needs rsync")
    finally:
        second.run("mv /usr/bin/rsync.away /usr/bin/rsync")


@pytest.mark.parametrize(
    ("change", "words", "error"),
    [
        (":", "--copy nowhere", "nowhere is not a folder on this machine"),
        (":", "--copy hub", "has no config.json"),
        ("rm $(readlink tokenizer.json)", COPY, "lacks tokenizer.json; finish the download"),
        ("rm model.safetensors", COPY, "lacks model.safetensors; finish the download"),
        (
            """echo '{"weight_map": {"a": "2 of 2.safetensors"}}' >model.safetensors.index.json""",
            COPY,
            "lacks 2 of 2.safetensors; finish the download",
        ),
        ("chmod 0 config.json", COPY, f"cannot read {SNAPSHOT}/config.json"),
        (":", f"{COPY} --model a/b", "--copy needs the whole path of a folder"),
        (":", f"{COPY} --model /root/glm", "spark1: the user lockstep cannot read /root;"),
        (":", f"{COPY} --model /var/tmp/glm", "spark1: the services have a /tmp"),
    ],
)
def test_a_copy_that_could_not_serve_is_not_begun(site, change, words, error):
    site.laptop.run(f"cd '{SNAPSHOT}'; {change}", "ada")
    site.must_refuse(f"{words} spark1 spark2", SMALL, error)
