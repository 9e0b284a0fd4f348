"""`lockstep chaos` passes a sound engine, and fails one whose recovery changes a reply."""

import contextlib
import datetime
import html
import json
import re
import shutil
import signal
import socket

import pytest

from tests.support.scripted import remote_worker
from tests.support.server import REQUEST_SECONDS, running_command, session_pids

QUICK = {"context": 256, "chunk": 32, "recovery_interval": 32, "expert_form": "streamed"}
QUICK["sequence_parallel_from"] = 24


def chaos(install, **flags):
    return running_command(install, "chaos", **QUICK | flags)


def test_an_interrupted_campaign_is_not_called_a_failure(install):
    scenario = ",".join(["flip:0:gather"] * 100)
    with chaos(install, device="cpu", tp=2, streams=1, scenario=scenario) as process:
        next(line for line in process.stderr if ": trial" in line)
        process.send_signal(signal.SIGINT)
        log = process.stderr.read()
        assert process.wait(REQUEST_SECONDS) == 1
    assert re.search(r"the campaign ended after [1-9]\d? trials, none of which failed", log)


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


def test_the_coordinator_the_group_and_the_disk_are_struck(install, device, tmp_path):
    trials = [
        "coordinator:gather+kill:0:gather",
        "group:prefill",
        "coordinator:decode+group:decode",
        "disk-damage",
        "disk-full",
        "disk-slow",
    ]
    model = shutil.copytree(install / "share/lockstep/demo", tmp_path / '<b>"a&b')
    files = {"json": tmp_path / "out.json", "html": tmp_path / "out.html"}
    size = {"tp": 2, "streams": 1, "prompt_tokens": 150, "reply_tokens": 4}
    flags = {"model": model, "device": device, "scenario": ",".join(trials), **size, **files}
    with chaos(install, env={"TMPDIR": str(tmp_path)}, **flags) as process:
        table, log = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 0, table + log
    assert not session_pids(process.pid) and not list(tmp_path.glob("lockstep-*"))
    assert re.search(r"^ +- +group +1 .* same$", table, re.MULTILINE)
    assert log.count("the coordinator dies") == 2 and log.count("adopted") == 1
    assert re.search("is (damaged|missing), so its tokens are read again", log)
    assert "No space left on device" in log

    report = json.loads(files["json"].read_text())
    outcomes = report["trials"]
    assert [outcome["trial"].split("/")[1] for outcome in outcomes] == trials
    assert [outcome["faults_struck"] for outcome in outcomes] == [2, 1, 2, 1, 1, 1]
    # The history is half of the prompt. The third trial may find the whole prompt on the disk.
    assert [outcome["disk_tokens"] >= 74 for outcome in outcomes] == [0, 1, 1, 0, 0, 0]
    assert [outcome["cached_tokens"] >= 74 for outcome in outcomes] == [1, 1, 1, 0, 0, 0]

    page, began = files["html"].read_text(), datetime.datetime.fromisoformat(report["date"])
    assert abs(datetime.datetime.now(datetime.UTC) - began) < datetime.timedelta(hours=1)
    assert (report["model"], report["hosts"]) == (model.name, [socket.gethostname()] * 2)
    assert "<b>" not in page and int(report["build"], 16) != 0
    for fact in model.name, f"rank 1: {socket.gethostname()}", report["build"], f"{began:%F %R}":
        assert fact in html.unescape(page)
    ticks = [float(tick) for tick in re.findall(r"<span[^>]*>([\d.]+) s</span>", page)]
    assert ticks[0] == 0 and ticks[-1] >= outcomes[0]["resume_ms"] / 1000


def test_a_lost_history_fails_the_campaign_and_users_entries_are_left_alone(install, tmp_path):
    flags = {"tp": 1, "streams": 1, "prompt_tokens": 8, "reply_tokens": 2, "device": "cpu"}
    flags |= {"scenario": "7/group:prefill", "cache_dir": tmp_path, "cache_disk": 1e-6}
    with chaos(install, **flags) as process:
        table, _ = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 1
    assert re.search(r"uncached; replay it with: lockstep chaos .* 7/group:prefill\n", table)
    assert [path.name for path in tmp_path.iterdir()] == ["chaos"]


@contextlib.contextmanager
def without_a_disk(install, **flags):
    with (
        chaos(install, listen="tcp://127.0.0.1:0", tp=1, **flags) as process,
        remote_worker(install, process.stderr.readline().split()[-1], allow_faults=True),
    ):
        yield process


def test_without_a_disk_a_retry_resumes_in_the_middle_of_its_prompt(install, tmp_path):
    """By then its points on the way have taken the place of the history's."""
    flags = {"streams": 1, "parallel": 1, "prompt_tokens": 500, "reply_tokens": 2, "context": 512}
    flags |= {"scenario": "8/coordinator:prefill", "json": tmp_path / "out.json"}
    with without_a_disk(install, **flags) as process:
        assert process.wait(REQUEST_SECONDS) == 0, process.communicate()
    (outcome,) = json.loads(flags["json"].read_text())["trials"]
    assert outcome["cached_tokens"] >= 250 + 4 * 32 and outcome["replayed_tokens"] <= 2 * 32


def test_a_fault_of_the_disk_needs_a_disk(install):
    with without_a_disk(install, faults="kill,disk-full") as process:
        _, log = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 1 and "disk-full needs a disk cache" in log


def test_prompts_must_fit_the_context(install):
    with chaos(install, tp=1, device="cpu", prompt_tokens=250) as process:
        _, log = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 1 and "a --context of at least 282" in log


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
        ({"scenario": "group:0:decode"}, "group:PHASE"),
        ({"scenario": "coordinator:load"}, "only a worker"),
        ({"scenario": "disk-full+kill:0:decode"}, "two faults at once are"),
        ({"streams": 0}, "--streams"),
        ({"faults": "kill,"}, "--faults"),
        ({"faults": "flip", "tp": 1}, "gathers nothing"),
        ({"trials": 0}, "--trials"),
    ],
)
def test_a_bad_campaign_is_named(install, flags, named):
    with chaos(install, **flags) as process:
        assert named in process.communicate(timeout=REQUEST_SECONDS)[1]
        assert process.returncode == 2
