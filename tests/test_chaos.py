"""`lockstep chaos` passes a sound engine, and fails one whose recovery changes a reply."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest

from tests.support.scripted import remote_worker
from tests.support.server import REQUEST_SECONDS, clean_environment, flag_words, session_pids

QUICK = {"context": 256, "chunk": 32, "recovery_interval": 32, "expert_form": "streamed"}
QUICK["sequence_parallel_from"] = 24


@contextlib.contextmanager
def chaos(install, **flags):
    with subprocess.Popen(
        [install / "bin/lockstep", "chaos", *flag_words(**QUICK | flags)],
        env=clean_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_short_campaign_changes_nothing(install, device, tmp_path):
    trials = [
        "kill:1:decode+kill:2:decode",
        "flip:0:gather",
        "flip:2:recovery",
        "alloc:0:load",
        "cut:1:prefill",
    ]
    files = {"json": tmp_path / "out.json", "html": tmp_path / "out.html"}
    with chaos(install, device=device, scenario=",".join(trials), **files) as process:
        table, log = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 0, table + log
    assert not session_pids(process.pid)
    assert re.search(r"^ +1 +cut +1 .* same$", table, re.MULTILINE)
    assert re.search(r"rank 1 .* has been silent", log)
    outcomes = json.loads(files["json"].read_text())["trials"]
    assert [outcome["trial"].split("/")[1] for outcome in outcomes] == trials
    for outcome in outcomes:
        assert outcome["verdict"] == "same"
        assert outcome["sequence_parallel_steps"] > 0
        assert 0 <= outcome["notice_ms"] <= outcome["resume_ms"]
        assert outcome["trial"] in files["html"].read_text()


def with_other_weights(install, folder):
    """The demo model, changed where no fingerprint looks: in the last of its final norm."""
    shutil.copytree(install / "share/lockstep/demo", folder)
    data = bytearray((folder / "model.safetensors").read_bytes())
    size = int.from_bytes(data[:8], "little")
    end = json.loads(data[8 : 8 + size])["model.language_model.norm.weight"]["data_offsets"][1]
    data[8 + size + end - 2] ^= 0x20
    (folder / "model.safetensors").write_bytes(data)
    return folder


def test_a_recovery_that_changes_a_reply_fails_the_campaign(install, tmp_path):
    other = with_other_weights(install, tmp_path / "other")
    flags = {"listen": "tcp://127.0.0.1:0", "tp": 1, "scenario": "7/kill:0:decode"}
    with chaos(install, **flags) as process:
        endpoint = process.stderr.readline().split()[-1]
        with remote_worker(install, endpoint, allow_faults=True) as worker:
            worker.wait(REQUEST_SECONDS)
        with remote_worker(install, endpoint, other, allow_faults=True):
            table, _ = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 1
    assert re.search(r"different; replay it with: lockstep chaos .* 7/kill:0:decode\n", table)


def test_a_worker_must_allow_faults(install):
    with chaos(install, listen="tcp://127.0.0.1:0", tp=1) as process:
        with remote_worker(install, process.stderr.readline().split()[-1]):
            _, log = process.communicate(timeout=REQUEST_SECONDS)
        assert process.returncode == 1
        assert "--allow-faults" in log


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"scenario": "kill"}, "KIND:RANK:PHASE"),
        ({"scenario": "kill:0:decode,burn:0:idle"}, "'burn:0:idle'"),
        ({"scenario": "kill:3:idle"}, "no such rank"),
        ({"scenario": "alloc:0:decode"}, "load phase"),
        ({"scenario": "kill:0:idle+cut:1:load"}, "one phase"),
        ({"faults": "kill,"}, "--faults"),
        ({"faults": "flip", "tp": 1}, "gathers nothing"),
        ({"trials": 0}, "--trials"),
    ],
)
def test_a_bad_campaign_is_named(install, flags, named):
    with chaos(install, **flags) as process:
        assert named in process.communicate(timeout=REQUEST_SECONDS)[1]
        assert process.returncode == 2
