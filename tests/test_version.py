"""Every program and report names the commit, and nothing that is stored depends on that name."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import REQUEST_SECONDS, Server, clean_environment

ROOT = Path(__file__).resolve().parent.parent
ANY_PORT = "tcp://127.0.0.1:0"
NAME_COMMIT = "tools/bazel/name_commit"
SMALL = ["--device", "cpu", "--context", "256", "--chunk", "16", "--parallel", "1"]


def output(*words, **options):
    return subprocess.check_output(
        words, env=clean_environment(), text=True, timeout=REQUEST_SECONDS, **options
    )


@pytest.fixture(scope="module")
def commit(install):
    line = output(install / "bin/lockstep", "--version")
    named = re.fullmatch(r"lockstep [\d.]+ \(commit ([0-9a-f]{12}(-dirty)?|unknown)\)\n", line)
    assert named, line
    return named[1]


def test_programs_and_reports_name_the_commit(install, commit):
    for program in (install / "bin/lockstep-worker", install / "bin/lockstep-bench"):
        if program.exists():
            name, _, *rest = output(program, "--version").split()
            assert (name, rest) == (program.name, ["(commit", f"{commit})"])
    plan = json.loads(output(install / "bin/lockstep", "plan", "--json", *SMALL))
    doctor = json.loads(
        output(install / "bin/lockstep", "doctor", "--json", "--kernels", "none", *SMALL)
    )
    assert plan["commit"] == doctor["commit"] == doctor["nodes"][0]["commit"] == commit


def test_workers_that_differ_only_in_the_commit_are_one_build(install, commit, tmp_path):
    other = shutil.copytree(install, tmp_path / "other")
    worker = other / "bin/lockstep-worker"
    stamps = [b"lockstep commit\0" + name.encode().ljust(32, b"\0") for name in (commit, "later")]
    assert b".note.gnu.build-id" not in worker.read_bytes()
    worker.write_bytes(worker.read_bytes().replace(*stamps))
    assert output(worker, "--version").endswith("(commit later)\n")
    with Server(install, wait=False, listen=ANY_PORT, tp=2, context=256) as server:
        endpoint = control_endpoint(server)
        with remote_worker(install, endpoint), remote_worker(other, endpoint):
            server.wait_until_healthy()
            assert server.get("/status").json()["commit"] == commit
    assert server.log.splitlines()[0].endswith(f"(commit {commit})")


def test_the_name_of_a_checkout_an_archive_and_a_copy(tmp_path):
    def git(*words):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return output("git", *author, *words, cwd=tmp_path).strip()

    def named(folder):
        return output(folder / NAME_COMMIT, cwd=folder).split()[1]

    script = tmp_path / NAME_COMMIT
    script.parent.mkdir(parents=True)
    shutil.copy(ROOT / NAME_COMMIT, script)
    shutil.copy(ROOT / ".gitattributes", tmp_path)
    if "$Format" not in script.read_text():
        pytest.skip("these sources are an archive themselves")
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--no-gpg-sign", "--message", "First")
    head = git("rev-parse", "HEAD")[:12]
    git("archive", "--output", "sources.tar", "HEAD")
    shutil.unpack_archive(tmp_path / "sources.tar", tmp_path / "archive")
    shutil.copytree(tmp_path / "tools", tmp_path / "copy/tools")
    assert named(tmp_path) == named(tmp_path / "archive") == head
    assert named(tmp_path / "copy") == "unknown"
    (tmp_path / ".gitattributes").write_text("")
    assert named(tmp_path) == f"{head}-dirty"
