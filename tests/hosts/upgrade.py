"""An install of release 1 upgrades in place."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.hosts.cluster import (
    COORDINATOR,
    KEY,
    NEW_TOKENS,
    PROMPT,
    SETTINGS,
    SMALL,
    WORKER,
    send_folder,
    show,
)
from tests.support.completions import generate

ROOT = Path(__file__).resolve().parents[2]
RELEASE_1 = "753cefb"


@pytest.fixture(scope="module")
def release_1(tmp_path_factory) -> Path:
    """A package without CUDA, which is built from git's history once and then kept."""
    package = Path(os.environ["LOCKSTEP_TEST_RELEASES"]) / RELEASE_1
    if not package.exists():
        source, unfinished = tmp_path_factory.mktemp("release"), package.with_suffix(".part")
        files = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE_1])
        subprocess.run(["tar", "-xC", source], input=files, check=True)
        try:
            subprocess.run([source / "deploy/package", unfinished, "--config=cpu"], check=True)
        finally:
            subprocess.run([source / "tools/bazelw", "clean", "--expunge"], check=True)
        unfinished.rename(package)
    return package


def test_release_1_upgrades_in_place_with_its_settings_and_key(site, release_1):
    first, second = sparks = site.sparks[:2]
    send_folder(release_1, site.laptop, "release 1")
    site.laptop.run("cat >settings", "ada", f"{SMALL}LOCKSTEP_API_KEY=sesame\n".encode())
    deploy = "'release 1/bin/lockstep-deploy' --wait 120 --settings settings spark1 spark2"
    site.laptop.run(deploy, "ada")
    reply = generate(site, PROMPT, NEW_TOKENS)
    second.run(f"echo NCCL_DEBUG=WARN >>{SETTINGS}")
    for spark in sparks:
        spark.run("echo mine >/opt/lockstep/lib/libnccl.so.2")
    kept = f"tail -n +1 /etc/lockstep/* /opt/lockstep/lib/libnccl.so.2; stat -c %a-%U-%G {KEY}"
    before = [spark.run(kept) for spark in sparks]

    site.must_deploy("spark1 spark2", settings="")

    assert [spark.run(kept) for spark in sparks] == before
    for spark, unit, program in [
        (first, COORDINATOR, "lockstep"),
        (first, WORKER, "lockstep-worker"),
        (second, WORKER, "lockstep-worker"),
    ]:
        running = spark.run(f"md5sum </proc/{show(spark, unit, 'MainPID')}/exe")
        assert running == site.laptop.run(f"md5sum <'a package/bin/{program}'", "ada")
        assert running != site.laptop.run(f"md5sum <'release 1/bin/{program}'", "ada")
    listed = site.laptop.run("cat 'a package/share/lockstep/files.txt'", "ada").split()
    present = second.run("find /opt/lockstep -type f -printf '%P\\n'").split()
    assert set(present) == {*listed, "lib/libnccl.so.2"}
    assert site.serving_hosts() == ["spark1", "spark2"]
    assert generate(site, PROMPT, NEW_TOKENS) == reply
    assert first.run("curl -so /dev/null -w %{http_code} 127.0.0.1:8000/v1/models") == "401"
