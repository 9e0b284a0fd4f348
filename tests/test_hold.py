"""`--hold` before the group is first ready. test_recovery.py has a group that lost a rank."""

import contextlib
import json

from tests.support.chat_apis import parse_events
from tests.support.raw_http import begin_reply, refusal, send_post
from tests.support.scripted import OFFER, ScriptedWorker, control_endpoint, fitting_hello, result
from tests.support.server import REQUEST_SECONDS, STOP_SECONDS, Server, wait_until

ROUTE = "/v1/completions"
SHORT = {"prompt": [5], "max_tokens": 2, "return_token_ids": True}
# This leaves room for a context of about a thousand tokens.
TIGHT = OFFER | {"page_bytes": 1 << 30, "available_bytes": 5 << 30}


def without_workers(install, **flags):
    return Server(install, wait=False, listen="tcp://127.0.0.1:0", drafts=0, snapshots=0, **flags)


def worker_for(server, offer=OFFER):
    endpoint = control_endpoint(server)
    return ScriptedWorker(endpoint, fitting_hello(endpoint), result, offer)


def await_queue(server, length):
    line = f"\nlockstep_requests_queued {length}\n"
    assert wait_until(lambda: line in server.get("/metrics").text, REQUEST_SECONDS)


def test_early_requests_are_answered_in_order_once_the_group_is_ready(install):
    with without_workers(install, parallel=1) as server, contextlib.ExitStack() as stack:
        clients = []
        for token, streams in [(5, False), (6, False), (8, True)]:
            body = SHORT | {"prompt": [token], "stream": streams}
            clients.append(stack.enter_context(send_post(server, ROUTE, body)))
            await_queue(server, len(clients))
        plain, leaver, streamed = clients
        stream = stack.enter_context(begin_reply(streamed))
        leaver.close()
        await_queue(server, 2)
        shown = [(at["request"], at["state"]) for at in server.get("/status").json()["streams"]]
        assert shown == [(1, "queued"), (3, "queued")]
        assert (stream.status, server.get("/health").status) == (200, 503)
        with worker_for(server) as worker, begin_reply(plain) as reply:
            assert json.load(reply)["choices"][0]["token_ids"] == [7, 7]
            assert parse_events(stream.read().decode())[-1] == "[DONE]"
        read = [token for plan in worker.plans for token in plan["tokens"] if token in (5, 6, 8)]
        assert read == [5, 8]


def test_a_hold_ends_with_its_cause(install):
    with without_workers(install, hold=0.1) as server, send_post(server, ROUTE, SHORT) as client:
        cause = "after a wait of 0.1 s (--hold): the server is waiting for its workers"
        assert refusal(client) == (503, cause)


def test_the_queue_is_bounded_and_sigterm_ends_its_wait(install):
    crowd = SHORT | {"n": 128}
    with (
        without_workers(install) as server,
        send_post(server, ROUTE, crowd) as first,
        send_post(server, ROUTE, crowd),
    ):
        await_queue(server, 256)
        assert server.post(ROUTE, SHORT).status == 429
        server.process.terminate()
        assert refusal(first)[0] == 503
        assert server.process.wait(STOP_SECONDS) == 0


def test_a_held_prompt_must_fit_the_context_that_the_group_ends_up_with(install):
    with (
        without_workers(install) as server,
        send_post(server, ROUTE, {"prompt": [5] * 2000}) as long,
    ):
        await_queue(server, 1)
        with worker_for(server, TIGHT), begin_reply(long) as reply:
            error = json.load(reply)["error"]
        assert (reply.status, error["code"]) == (400, "context_length_exceeded")
        assert error["message"].startswith("prompt is too long: 2000 tokens > ")


def test_a_held_request_learns_why_the_start_failed(install):
    with without_workers(install) as server, send_post(server, ROUTE, SHORT) as client:
        await_queue(server, 1)
        with worker_for(server, OFFER | {"weight_bytes": 1 << 41}):
            status, message = refusal(client)
            assert status == 503 and "does not fit" in message
            assert server.process.wait(STOP_SECONDS) == 1
