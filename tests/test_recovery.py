"""A reply goes on, bit for bit, when a rank is lost."""

import contextlib
import os
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.completions import generate, metrics, streamed_through
from tests.support.scripted import (
    ScriptedCoordinator,
    ScriptedWorker,
    control_endpoint,
    fitting_hello,
    remote_worker,
    result,
)
from tests.support.server import REQUEST_SECONDS, Server, wait_until

INTERVAL, CHUNK = 64, 32
FLAGS = {"context": 512, "chunk": CHUNK, "recovery_interval": INTERVAL, "expert_form": "streamed"}
# Whole chunks, such as those that are replayed, are sequence parallel.
FLAGS["sequence_parallel_from"] = CHUNK
ANY_PORT = "tcp://127.0.0.1:0"
PROMPT = random.Random(0).choices(range(3000), k=230)
SAMPLING = {"temperature": 0.8, "seed": 3, "frequency_penalty": 0.5, "logit_bias": {"11": 2}}
NEW_TOKENS = 90


@pytest.fixture(scope="module")
def expected(install, device):
    with Server(install, device=device, drafts=0, **FLAGS) as server:
        return generate(server, PROMPT, NEW_TOKENS, **SAMPLING)


def reply_through(server, faults):
    return streamed_through(server, faults, PROMPT, NEW_TOKENS, **SAMPLING)


def ranks_of(server):
    health = server.get("/health").json()
    return len(health["ranks"]) if health["status"] == "ok" else 0


def test_a_killed_local_worker_is_restarted_and_only_an_interval_is_replayed(
    install, device, expected
):
    with Server(install, device=device, tp=3, **FLAGS) as server:
        pids = server.worker_pids
        assert reply_through(server, {5: lambda: os.kill(pids[0], signal.SIGKILL)}) == expected
        server.wait_for_log(rf"recovering.*: rank 0 \(.*, pid {pids[0]}\)")
        assert server.worker_pids[1:] == pids[1:]
        counts = metrics(server)
        assert counts["recoveries_total"] == 1
        assert counts["replayed_tokens_total"] <= INTERVAL + CHUNK

        # A later step shows that the point at the reply's end has been gathered. Then the newcomer
        # alone has the history, and only if it was sent it.
        generate(server, [5], 1)
        for pid in pids[1:]:
            os.kill(pid, signal.SIGKILL)
        server.wait_for_log(r"(?s)recovered.*recovered.*the recovery points")
        turn = {"prompt": PROMPT + expected.token_ids[:-1], "max_tokens": 1, "logprobs": 20}
        answer = server.post_ok("/v1/completions", turn | {"temperature": 0})
        fresh = server.post_ok("/v1/completions", turn | {"temperature": 0, "cache_prompt": False})
        assert answer["choices"] == fresh["choices"]
        cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert cached >= len(turn["prompt"]) - INTERVAL // 4


def test_a_prompt_goes_on_when_a_rank_dies_in_a_sequence_parallel_step(install, device, expected):
    flags = FLAGS | {"tp": 2, "attention_layout": "sliced"}
    with Server(install, device=device, **flags) as server, ThreadPoolExecutor(1) as pool:
        # A stopped rank holds the other in the first step's first exchange until it is killed.
        victim = server.worker_pids[1]
        os.kill(victim, signal.SIGSTOP)
        reply = pool.submit(reply_through, server, {})
        assert wait_until(lambda: metrics(server)["sequence_parallel_steps_total"], REQUEST_SECONDS)
        os.kill(victim, signal.SIGKILL)
        assert reply.result() == expected
        assert "recovering from step 1: rank 1" in server.log


def test_a_frozen_worker_is_named_and_replaced(install, device, expected):
    with Server(install, device=device, tp=2, **FLAGS) as server:
        pid = server.worker_pids[1]
        assert reply_through(server, {5: lambda: os.kill(pid, signal.SIGSTOP)}) == expected
        server.wait_for_log(rf"recovering.*: rank 1 \(.*, pid {pid}\) has been silent")
        assert pid not in server.worker_pids


def test_a_restarted_worker_that_freezes_before_its_hello_is_replaced(install, tmp_path):
    copy = shutil.copytree(install, tmp_path / "install")
    wrapper, marker = copy / "bin/lockstep-worker", tmp_path / "freeze"
    wrapper.unlink()
    wrapper.write_text(
        f'#!/bin/sh\nrm "{marker}" 2>/dev/null && kill -STOP $$\n'
        f'exec "{install}/bin/lockstep-worker" "$@"\n'
    )
    wrapper.chmod(0o755)
    with Server(copy, device="cpu", context=256, step_deadline=5) as server:
        marker.touch()
        os.kill(server.worker_pids[0], signal.SIGKILL)
        server.wait_for_log("has said nothing for .* and is replaced")
        server.wait_until_healthy()
        assert len(generate(server, [5], 3).token_ids) == 3


def test_survivors_take_new_slices_and_the_group_grows_back(install, device, expected):
    flags = {"listen": ANY_PORT, "tp": 3, "rejoin_wait": 0, **FLAGS}
    with contextlib.ExitStack() as stack, Server(install, wait=False, **flags) as server:

        def start_worker():
            worker = remote_worker(install, control_endpoint(server), device=device)
            return stack.enter_context(worker)

        workers = [start_worker() for _ in range(3)]
        server.wait_until_healthy()
        assert reply_through(server, {5: workers[0].kill, 45: workers[2].kill}) == expected
        assert wait_until(lambda: ranks_of(server) == 1, REQUEST_SECONDS)
        assert metrics(server)["replayed_tokens_total"] <= 2 * (INTERVAL + CHUNK)
        start_worker(), start_worker()
        assert wait_until(lambda: ranks_of(server) == 3, REQUEST_SECONDS)
        assert reply_through(server, {}) == expected
        assert "empty cache" not in server.log
        assert "attention matrices are whole" in server.log


def test_pages_move_into_a_smaller_pool(install, device):
    gather, scatter = {"kind": 3}, {"kind": 4}
    limits = {"max_rows": 256, "slots": 1, "context": 512, "tokens": 3000}

    def step(group, number, position, tokens, pages, cache_ops):
        segment = {"position": position, "rows": len(tokens), "new_pages": len(pages)}
        segment |= {"output_rows": len(tokens), "last_target": -1}
        plan = {"segments": [segment], "tokens": tokens, "pages": pages, "cache_ops": cache_ops}
        group.tell({"plan": plan | {"step": number}})
        return group.expect("result")["result"]["logprobs"]

    with ScriptedCoordinator() as group, remote_worker(install, group.endpoint, device=device):
        group.form_group(4, {"points": 1}, **limits)
        step(group, 1, 0, PROMPT[:150], [3], [])
        unbroken = step(group, 2, 150, PROMPT[150:160], [], [gather])
        group.tell({"release": {}})
        group.form_group(2, {"points": 1, "moves": [3, 1], "keepers": 1}, **limits)
        assert step(group, 1, 150, PROMPT[150:160], [1], [scatter]) == unbroken


def share_of_8_gib(available_gib, assignment):
    """An offer whose pages take 1 GiB each, from a worker that keeps those of two ranks."""
    sizes = {"weight_bytes": (8 << 30) // assignment["ranks"], "page_bytes": 1 << 30}
    held = {"held_pages": available_gib - 4, "held_points": 16}
    return sizes | held | {"available_bytes": available_gib << 30}


@contextlib.contextmanager
def losing_a_rank(install, available_gib, prompt_tokens, hold_loads=False, hold=None):
    """Yields the server, the rest of a stream that has lost rank 1, and a way to start another."""
    flags = {"listen": ANY_PORT, "tp": 2, "rejoin_wait": 0, "context": 1024, "drafts": 0}
    with contextlib.ExitStack() as stack, Server(install, wait=False, hold=hold, **flags) as server:
        endpoint = control_endpoint(server)
        hello, offer = fitting_hello(endpoint), partial(share_of_8_gib, available_gib)

        def worker(pid, script=result):
            own = {"pid": pid, "memory_id": str(pid), "host": f"node{pid}"}
            return ScriptedWorker(endpoint, hello | own, script, offer)

        survivor = stack.enter_context(worker(1))
        with worker(2, lambda plan: result(plan) if plan["step"] == 1 else None):
            server.wait_until_healthy()
            stream = server.stream("/v1/completions", {"prompt": [5] * prompt_tokens})
            next(stream)
            survivor.loads = not hold_loads
        yield server, stream, lambda: stack.enter_context(worker(3))


def test_requests_are_held_while_the_model_does_not_fit(install):
    with losing_a_rank(install, 8, 1000) as (server, stream, bring_back):
        server.wait_for_log("no request can run until the group is back")
        with ThreadPoolExecutor() as pool:
            newcomer = pool.submit(generate, server, [5], 3)
            assert wait_until(lambda: metrics(server)["requests_queued"] == 1, REQUEST_SECONDS)
            health = server.get("/health")
            assert (health.status, health.json()["status"]) == (503, "unavailable")
            bring_back()
            assert newcomer.result().token_ids == [7] * 3
        reasons = [event["choices"][0]["finish_reason"] for event in stream]
        assert reasons[-1] == "length"


@pytest.mark.parametrize("hold", [0, 0.2])
def test_service_stops_while_the_model_does_not_fit_and_then_resumes(install, hold):
    with losing_a_rank(install, 8, 1, hold=hold) as (server, stream, bring_back):
        assert "does not fit" in next(stream)["error"]["message"]
        health = server.get("/health")
        assert (health.status, health.json()["status"]) == (503, "unavailable")
        assert server.post("/v1/completions", {"prompt": [5]}).status == 503
        bring_back()
        server.wait_until_healthy()
        assert generate(server, [5], 3).token_ids == [7] * 3


def test_a_reply_that_outgrows_the_survivors_ends_with_an_error(install):
    with losing_a_rank(install, 9, 250) as (server, stream, _):
        events = [next(stream) for _ in range(6)]
        assert all(event["choices"][0]["finish_reason"] is None for event in events[:-1])
        assert "a context of only 256 tokens" in events[-1]["error"]["message"]
        assert server.get("/health").status == 200


def test_a_group_that_has_shrunk_says_so(install):
    def shortage(server):
        health, samples = server.get("/health").json(), metrics(server)
        assert (health["status"], health["ranks_wanted"], samples["ranks_wanted"]) == ("ok", 2, 2)
        return health["degraded"], health["missing_hosts"], samples["ranks"]

    with losing_a_rank(install, 9, 1) as (server, stream, bring_back):
        server.wait_for_log("recovered .* on 1 of 2 ranks")
        stream.close()
        assert shortage(server) == (True, ["node2"], 1)
        bring_back()
        server.wait_for_log("recovered .* on 2 of 2 ranks")
        assert shortage(server) == (False, [], 2)


def test_a_request_during_the_load_of_larger_slices_is_held_to_the_smaller_pool(install):
    with losing_a_rank(install, 9, 1, hold_loads=True) as (server, stream, _):
        server.wait_for_log("context is lowered .* 256")
        assert server.get("/health").json()["status"] == "recovering"
        refusal = server.post("/v1/completions", {"prompt": [5] * 300})
        assert refusal.json()["error"]["code"] == "context_length_exceeded"
        stream.close()
