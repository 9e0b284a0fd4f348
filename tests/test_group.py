"""How workers join and leave, and what happens when one end of the control channel misbehaves."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import threading

import pytest

from tests.support import wire
from tests.support.scripted import (
    OFFER,
    ScriptedCoordinator,
    ScriptedWorker,
    control_endpoint,
    fitting_hello,
    refusal,
    remote_worker,
    result,
    scripted_group,
)
from tests.support.server import (
    REQUEST_SECONDS,
    STOP_SECONDS,
    Server,
    clean_environment,
    is_running,
    session_pids,
    wait_until,
)

SMALL = {"device": "cpu", "context": 4096, "parallel": 2}
GREEDY = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 0}
ENDLESS = {"prompt": "Once upon a time", "ignore_eos": True}
ANY_PORT = "tcp://127.0.0.1:0"


def demo(install):
    return install / "share/lockstep/demo"


def lockstep(install, *words, env=None):
    return subprocess.run(
        [install / "bin/lockstep", *words],
        env=clean_environment(**(env or {})),
        capture_output=True,
        encoding="utf-8",
        timeout=REQUEST_SECONDS,
    )


def refusal_of(worker):
    _, log = worker.communicate(timeout=REQUEST_SECONDS)
    assert worker.returncode > 0
    return log


def failure_of(server):
    """The last line of the log of a server that ends by itself."""
    assert server.process.wait(REQUEST_SECONDS) == 1
    server.wait_for_log("lockstep: ")
    return [line for line in server.log.splitlines() if line.startswith("lockstep: ")][-1]


def choices(server):
    return server.post_ok("/v1/completions", GREEDY)["choices"]


@pytest.fixture(scope="module")
def one_rank_choices(install):
    with Server(install, **SMALL) as server:
        return choices(server)


def test_workers_join_a_waiting_coordinator(install, one_rank_choices):
    with Server(install, wait=False, listen=ANY_PORT, tp=2, hold=0, **SMALL) as server:
        endpoint = control_endpoint(server)
        with remote_worker(install, endpoint) as first:
            server.wait_for_log("1 of 2")
            health = server.get("/health")
            assert (health.status, health.json()["status"]) == (503, "waiting")
            assert [rank["pid"] for rank in health.json()["ranks"]] == [first.pid]
            assert server.post("/v1/completions", GREEDY).status == 503
            with remote_worker(install, endpoint) as second:
                server.wait_until_healthy()
                assert sorted(server.worker_pids) == sorted([first.pid, second.pid])
                assert choices(server) == one_rank_choices
                server.process.terminate()
                assert server.process.wait(STOP_SECONDS) == 0


def test_workers_wait_for_a_coordinator_and_then_for_the_next(install, one_rank_choices):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        probe.settimeout(REQUEST_SECONDS)
        with remote_worker(install, endpoint), remote_worker(install, endpoint):
            probe.accept()[0].close()  # a worker is up, and trying
            probe.close()
            for _ in range(2):
                with Server(install, listen=endpoint, tp=2, **SMALL) as server:
                    assert choices(server) == one_rank_choices


def test_a_surplus_worker_is_told_so(install, one_rank_choices):
    with (
        contextlib.ExitStack() as workers,
        Server(install, wait=False, listen=ANY_PORT, **SMALL) as server,
    ):
        workers.enter_context(remote_worker(install, control_endpoint(server)))
        server.wait_until_healthy()
        surplus = workers.enter_context(remote_worker(install, control_endpoint(server)))
        assert "surplus" in refusal_of(surplus)
        assert choices(server) == one_rank_choices


def test_a_worker_with_another_model_is_refused(install, tmp_path):
    for file in demo(install).iterdir():
        (tmp_path / file.name).symlink_to(file)
    config = json.loads((tmp_path / "config.json").read_text())
    config["text_config"]["rms_norm_eps"] *= 2
    (tmp_path / "config.json").unlink()
    (tmp_path / "config.json").write_text(json.dumps(config))
    with Server(install, wait=False, listen=ANY_PORT, **SMALL) as server:
        with remote_worker(install, control_endpoint(server), tmp_path) as worker:
            log = refusal_of(worker)
        assert len(set(re.findall(r"\b[0-9a-f]{16}\b", log))) == 2
        server.wait_for_log("refused a worker.*shape")
        assert server.get("/health").json()["ranks"] == []


def test_only_the_clusters_key_opens_the_control_channel(install, tmp_path, one_rank_choices):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for key in (ours, theirs):
        assert lockstep(install, "keygen", key).returncode == 0
    assert ours.stat().st_mode & 0o777 == 0o600
    assert "File exists" in lockstep(install, "keygen", ours).stderr
    with Server(install, wait=False, listen=ANY_PORT, key=ours, **SMALL) as server:
        endpoint = control_endpoint(server)
        for key in (None, theirs):
            with remote_worker(install, endpoint, key=key) as worker:
                assert "give both the same --key" in refusal_of(worker)
        # Knowing the coordinator's public key is not enough.
        public = wire.public_key(ours.read_text().strip())
        for key, admitted in ((theirs, False), (ours, True)):
            with wire.Socket(wire.DEALER) as peer:
                peer.use_curve(public, key.read_text().strip())
                peer.connect(endpoint)
                peer.send(wire.encode({"hello": {"protocol": 99}}))
                assert wait_until(peer.receive, REQUEST_SECONDS if admitted else 1) == admitted
        with remote_worker(install, endpoint, key=ours):
            server.wait_until_healthy()
            assert choices(server) == one_rank_choices


def test_a_refusal_shows_both_values(install):
    with Server(install, wait=False, listen=ANY_PORT, tp=2) as server:
        endpoint = control_endpoint(server)
        hello = fitting_hello(endpoint) | {"tensors_fingerprint": 0xAA, "commit": "abc"}
        with ScriptedWorker(endpoint, hello, result):
            server.wait_for_log("1 of 2")
            for change, pattern in [
                ({"protocol": 99}, "protocol 99 .* 3"),
                ({"build_fingerprint": 0xCC, "commit": ""}, "build .*0cc .*unknown.*000 .*abc"),
                ({"device": 1}, "cuda .* cpu"),
                ({"tensors_fingerprint": 0xBB}, "0bb .*0aa"),
            ]:
                assert re.search(pattern, refusal(endpoint, hello | change))


def test_a_worker_that_leaves_early_does_not_block_the_start(install):
    with (
        contextlib.ExitStack() as workers,
        Server(install, wait=False, listen=ANY_PORT, tp=2) as server,
    ):
        endpoint = control_endpoint(server)
        hello = fitting_hello(endpoint)
        with ScriptedWorker(endpoint, hello | {"pid": 1}, result):
            server.wait_for_log("1 of 2")
        workers.enter_context(ScriptedWorker(endpoint, hello | {"pid": 2}, result))
        server.wait_for_log(r"\(pid 1\) has left")
        workers.enter_context(ScriptedWorker(endpoint, hello | {"pid": 3}, result))
        server.wait_until_healthy()
        assert server.worker_pids == [2, 3]


def test_local_workers_die_with_their_coordinator(install):
    with Server(install, tp=2, **SMALL) as server:
        pids = server.worker_pids
        server.process.kill()
        server.process.wait()
        assert wait_until(lambda: not any(map(is_running, pids)), STOP_SECONDS)


def test_sigint_ends_open_streams_and_the_server(install):
    with Server(install, tp=2, **SMALL) as server:
        stream = server.stream("/v1/completions", ENDLESS)
        next(stream)
        os.killpg(server.process.pid, signal.SIGINT)
        error = next(event["error"] for event in stream if "error" in event)
        assert "shutting down" in error["message"]
        assert server.process.wait(STOP_SECONDS) == 0
        assert not session_pids(server.process.pid)


def test_sigterm_lets_open_streams_finish(install):
    gate = threading.Event()

    def script(plan):
        return result(plan) if plan["step"] == 1 or gate.is_set() else None

    with scripted_group(install, script) as (server, _):
        stream = server.stream("/v1/completions", GREEDY)
        next(stream)
        server.process.terminate()
        server.wait_for_log("finishing the open requests")
        assert server.post("/v1/completions", GREEDY).status == 503
        gate.set()
        assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait(STOP_SECONDS) == 0


FAULTS = {
    "digest": (lambda plan: result(plan, digest=2), "disagrees with rank 1 in step 1: digest"),
    "token": (lambda plan: result(plan, token=8), "disagrees .* token 8 against 7"),
    "bits": (lambda plan: result(plan, logprob=-0.50000006), "disagrees .* log-probability"),
    "step": (lambda plan: result(plan | {"step": 5}), "answered step 5"),
    "count": (lambda plan: result(plan | {"segments": []}), "gave 0 tokens"),
    "vocabulary": (lambda plan: result(plan, token=999_999), "gave token 999999"),
    "failure": (lambda _: {"failure": {"code": 4, "text": "on fire"}}, "failed: on fire"),
    "garbage": (lambda _: b"\xff\xff\xff", "sent a malformed message"),
    "turn": (lambda _: {"ready": {}}, "sent READY out of turn"),
    "overdue": (lambda _: None, "did not finish step 1"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_rank_is_named_and_no_token_goes_out(install, fault):
    script, pattern = FAULTS[fault]
    deadline = 0.1 if fault == "overdue" else None
    flags = {"step_deadline": deadline, "gpus": True, "expert_form": "streamed"}
    with scripted_group(install, script, result, result, **flags) as (server, _):
        first = next(server.stream("/v1/completions", {"prompt": [5]}))
        named = rf"3 times at position 0; the last time, rank 0 \(scripted, pid 100\) {pattern}"
        assert re.search(named, first["error"]["message"])
        server.wait_until_healthy()
        assert server.get("/health").json()["epoch"] == 4


def test_a_strangers_messages_do_no_harm(install):
    with scripted_group(install, result) as (server, _), wire.Socket(wire.DEALER) as stranger:
        stranger.connect(control_endpoint(server))
        for frames in [
            [b""],
            [b"\xff" * 100],
            [b"several", b"frames"],
            [wire.encode({"hello": {"protocol": 3, "host": "x" * 1000}})],
            [wire.encode({"epoch": 1, "failure": {"code": 1, "text": "not a member"}})],
            [wire.encode({"epoch": 1, "result": {"step": 1, "tokens": [1]}})],
            [wire.encode({"hello": {"protocol": 99}})],
        ]:
            stranger.send(*frames)
        assert wait_until(stranger.receive, REQUEST_SECONDS)  # the last has been answered
        server.wait_for_log("ignored a malformed message")
        assert server.post_ok("/v1/completions", GREEDY)["usage"]["completion_tokens"] == 8


# Two ranks that draw on this memory have room for 4 pages of 256 tokens.
TIGHT = OFFER | {"weight_bytes": 3 << 30, "page_bytes": 1 << 28, "available_bytes": 8 << 30}


def test_the_default_context_is_lowered_to_what_fits(install):
    with scripted_group(install, result, result, offer=TIGHT) as (server, _):
        server.wait_for_log("context is lowered .* 1024")
        assert server.get("/v1/models").json()["data"][0]["max_model_len"] == 1024
        reply = server.post_ok("/v1/completions", {"prompt": [5] * 1020})
        assert reply["usage"]["total_tokens"] == 1024


@pytest.mark.parametrize(
    ("ranks", "context", "pattern"),
    [(2, 1025, "--context 1025 does not fit.*--context 1024"), (3, None, "9.0 GiB of weights")],
)
def test_a_plan_that_does_not_fit_stops_the_start(install, ranks, context, pattern):
    scripts = [result] * ranks
    with scripted_group(install, *scripts, offer=TIGHT, wait=False, context=context) as (server, _):
        line = failure_of(server)
        assert re.search(pattern, line)
        assert "8.0 GiB is available" in line


SEGMENT = {"rows": 2, "new_pages": 1, "output_rows": 1, "last_target": -1, "top_p": 1.0}
PLAN = {"step": 1, "segments": [SEGMENT], "tokens": [5, 6], "pages": [1]}
BAD_PLANS = {
    "token": PLAN | {"tokens": [5, 999_999]},
    "target": PLAN | {"segments": [SEGMENT | {"last_target": 999_999}]},
    "page": PLAN | {"pages": [2]},
    "no page": PLAN | {"segments": [SEGMENT | {"new_pages": 0}], "pages": []},
    "slot": PLAN | {"segments": [SEGMENT | {"slot": 1}]},
    "position": PLAN | {"segments": [SEGMENT | {"position": 3}]},
    "rows": PLAN | {"segments": [SEGMENT | {"rows": 17}], "tokens": [5] * 17},
    "next": PLAN | {"segments": [SEGMENT | {"position": -1}]},
    "mtp_drafts": PLAN | {"segments": [SEGMENT | {"output_rows": 2, "mtp_drafts": 1}]},
    "snapshot": PLAN | {"cache_ops": [{"kind": 1}]},
    "page copy": PLAN | {"cache_ops": [{"kind": 2, "target": 2}]},
    "bias": PLAN
    | {"segments": [SEGMENT | {"biases": 1}], "biases": {"tokens": [999_999], "values": [1.0]}},
    "counts": PLAN | {"tokens": [5]},
}


@pytest.mark.parametrize("fault", [None, "garbage", *BAD_PLANS])
def test_a_worker_answers_a_bad_plan_with_failure(install, fault):
    with ScriptedCoordinator() as group, remote_worker(install, group.endpoint) as worker:
        group.form_group(pages=2, max_rows=16, slots=1, context=512, tokens=256)
        if fault == "garbage":
            group.send(group.peer, b"\xff\xff\xff")
        else:
            group.tell({"plan": BAD_PLANS.get(fault, PLAN)})
        reply = group.expect("result", "failure")
        if fault is None:
            assert len(reply["result"]["tokens"]) == 1
        else:
            assert reply["failure"]["text"]
        assert (worker.poll() or 0) >= 0, "the worker crashed"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ([], "Usage"),
        (["dance"], "dance"),
        (["serve", "--tp", "5"], "--tp"),
        (["serve", "--tp"], "--tp"),
        (["serve", "--chunk", "0"], "--chunk"),
        (["serve", "--device", "tpu"], "--device"),
        (["serve", "--port", "65536"], "--port"),
        (["serve", "--split-rows-from", "always"], "--split-rows-from"),
        (["serve", "--split-pools-from", "-1"], "--split-pools-from"),
        (["serve", "--hold", "-1"], "--hold"),
        (["serve", "--rejoin-wait", "-1"], "--rejoin-wait"),
        (["serve", "--recovery-interval", "1"], "--recovery-interval"),
        (["serve", "--drafts", "16"], "--drafts"),
        (["serve", "--token-budget", "0"], "--token-budget"),
        (["serve", "--snapshots", "-1"], "--snapshots"),
        (["serve", "--cache-tokens", "0"], "--cache-tokens"),
        (["serve", "--expert-form", "classic"], "--expert-form"),
        (["serve", "--dense", "int4"], "--dense"),
        (["serve", "--step-deadline", "nan"], "--step-deadline"),
        (["serve", "--listen", "127.0.0.1:5000"], "--listen"),
        (["serve", "--listen", "tcp://127.0.0.1:99999"], "--listen"),
        (["serve", "--listen", "tcp://0.0.0.0:0"], "needs --key"),
        (["serve", "--listen", ANY_PORT, "--key", __file__], "not a key"),
        (["keygen"], "FILE"),
        (["serve", "--raw"], "--raw"),
        (["serve", "extra"], "extra"),
        (["generate"], "PROMPT"),
        (["generate", "two", "words"], "quotes"),
        (["generate", "--top-p", "2", "hello"], "--top-p"),
    ],
)
def test_a_bad_command_line_is_named(install, words, named):
    run = lockstep(install, *words)
    assert (run.returncode, run.stdout) == (2, "")
    assert named in run.stderr


def test_a_start_that_cannot_work_is_named(install, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for words, env, named in [
            (["--port", "0"], {"LOCKSTEP_PARALLEL": "many"}, "LOCKSTEP_PARALLEL"),
            (["--port", str(port)], {}, f"port {port}"),
            (["--port", "0", "--listen", f"tcp://127.0.0.1:{port}"], {}, f"127.0.0.1:{port}"),
            (["--port", "0", "--model", tmp_path / "absent"], {}, "absent"),
            (["--port", "0", "--context", str(1 << 24)], {}, "max_position_embeddings"),
            (["--port", "0", "--context", "600", "--cache-tokens", "512"], {}, "--cache-tokens"),
        ]:
            run = lockstep(install, "serve", *words, env=env)
            assert run.returncode > 0
            assert named in run.stderr


def test_help(install):
    assert "generate" in lockstep(install, "--help").stdout
    flags = lockstep(install, "serve", "--help").stdout
    assert flags.index("--context") < flags.index("--precision") < flags.index("--split-rows-from")
    assert "--seed" in lockstep(install, "generate", "--help").stdout
