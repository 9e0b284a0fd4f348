"""No client, and no reader of the log, can wedge the server or make it hold unbounded memory."""

import contextlib
import fcntl
import http.client
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.chat_apis import APIS
from tests.support.completions import metrics
from tests.support.raw_http import (
    await_arrival,
    begin_reply,
    connect,
    post_bytes,
    refusal,
    send_post,
)
from tests.support.scripted import result, scripted_group
from tests.support.server import (
    LISTENING,
    REQUEST_SECONDS,
    STOP_SECONDS,
    clean_environment,
    wait_until,
)

MIB = 1 << 20


def test_log_lines_that_nobody_reads_are_dropped_and_counted(install):
    command = [install / "bin/lockstep", "serve", "--port", "0", "--listen", "tcp://127.0.0.1:0"]
    with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.PIPE) as process:
        try:
            found = next(filter(None, (LISTENING.search(line.decode()) for line in process.stderr)))
            room = fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 2 * os.sysconf("SC_PAGESIZE"))
            client = http.client.HTTPConnection(found[1], int(found[2]), timeout=STOP_SECONDS)
            with contextlib.closing(client):
                for path in ["/" + "x" * 99] * (room // 100 + 50) + ["/metrics"]:
                    client.request("GET", path)
                    text = client.getresponse().read().decode()
            assert int(text.split("\nlockstep_log_lines_dropped_total ")[1].split()[0]) >= 50
        finally:
            process.kill()


def test_a_slow_upload_that_is_too_large_gets_its_413(install):
    with scripted_group(install, result) as (server, _), connect(server) as client:
        client.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (40 << 20))
        for _ in range(40):  # This outlasts the 5 s for which a silent client is awaited.
            client.sendall(b" " * (1 << 20))
            time.sleep(0.15)
        status, message = refusal(client)
        assert status == 413 and message.startswith("the body is over 32 MiB; ")
        assert "drop the older ones" in message


def test_sigterm_waits_for_a_request_that_is_being_tokenised(install):
    with scripted_group(install, result) as (server, _), contextlib.ExitStack() as stack:
        bodies = [("/tokenize", "etaoin" * 500_000), ("/v1/completions", "a b")]
        clients = []
        for route, prompt in bodies:
            body = {"prompt": prompt, "max_tokens": 2, "padding": "x" * MIB}
            clients.append(stack.enter_context(send_post(server, route, body)))
            await_arrival(server, clients[-1])
        server.process.terminate()
        server.wait_for_log("finishing the open requests", REQUEST_SECONDS)
        with begin_reply(clients[1]) as reply:
            assert json.load(reply)["usage"]["completion_tokens"] == 2
        stack.close()
        assert server.process.wait(STOP_SECONDS) == 0


def test_sigterm_waits_for_a_plain_reply_to_be_read(install):
    metadata = {"a": "x" * (20 << 20)}
    body = {"input": "Hello", "max_output_tokens": 1, "metadata": metadata}
    with (
        scripted_group(install, result) as (server, _),
        send_post(server, "/v1/responses", body) as client,
        begin_reply(client) as reply,
    ):
        server.process.terminate()
        server.wait_for_log("finishing the open requests", REQUEST_SECONDS)
        assert json.load(reply)["metadata"] == metadata
        assert server.process.wait(STOP_SECONDS) == 0


def held_bytes(server):
    return metrics(server)["held_bytes"]


@pytest.mark.parametrize("script", [result, lambda _: None], ids=["unread", "queued"])
def test_requests_and_replies_share_one_budget(install, script):
    body = {"input": "Hello", "max_output_tokens": 1, "metadata": {"a": "x" * (30 * MIB)}}
    request = post_bytes("/v1/responses", body)
    with scripted_group(install, script, step_deadline=600) as (server, _):
        with contextlib.ExitStack() as stack:
            for _ in range(15):  # These never finish, and leave room for two requests.
                upload = stack.enter_context(connect(server))
                upload.sendall(request[:-1])
                await_arrival(server, upload)
            for _ in range(3):
                client = stack.enter_context(connect(server))
                client.sendall(request)
                await_arrival(server, client)
                # This waits its turn behind the large body.
                server.post("/tokenize", {"prompt": "a", "padding": "x" * MIB})
            status, message = refusal(client)
            assert status == 503 and "512 MiB of requests and replies" in message
            assert 450 * MIB < held_bytes(server) <= 512 * MIB
            assert server.post("/tokenize", {"prompt": "a"}).status == 200
        assert wait_until(lambda: held_bytes(server) < MIB, REQUEST_SECONDS)


def test_bodies_that_wait_to_be_tokenised_go_with_their_clients(install):
    """They are logged, and a smaller body is answered, while the first is still tokenised."""
    with scripted_group(install, result) as (server, _):
        with send_post(server, "/tokenize", {"prompt": "etaoinshr " * 3 * MIB}) as first:
            await_arrival(server, first)
            for _ in range(3):
                with send_post(server, "/detokenize", {"tokens": [5] * (MIB // 2)}) as leaver:
                    await_arrival(server, leaver)
            server.wait_for_log(r"(?s)(/detokenize 499.*){3}", REQUEST_SECONDS)
            server.post_ok("/detokenize", {"tokens": [5] * 10_000})
            assert "POST /tokenize" not in server.log
        server.wait_for_log("POST /tokenize 499", REQUEST_SECONDS)
        assert held_bytes(server) < MIB


def test_a_prompt_far_past_the_context_is_not_tokenised_whole(install):
    with scripted_group(install, result, context=1024) as (server, _):
        asked = [(api.route, api.body("a b " * 50_000)) for api in APIS]
        for route, body in [*asked, ("/v1/completions", {"prompt": "a" * (31 * MIB)})]:
            reply = server.post(route, body)
            assert reply.status == 400
            assert reply.json()["error"]["message"].startswith("prompt is too long: it has over")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) << 10 < 512 * MIB
        assert server.post_ok("/tokenize", {"prompt": "a b " * 50_000})["count"] >= 100_000
