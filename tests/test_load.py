"""No client, and no reader of the log, can wedge the server or make it hold unbounded memory."""

import contextlib
import fcntl
import http.client
import json
import os
import subprocess
import time

from tests.support.raw_http import await_arrival, begin_reply, connect, refusal, send_post
from tests.support.scripted import result, scripted_group
from tests.support.server import LISTENING, REQUEST_SECONDS, STOP_SECONDS, clean_environment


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
        assert refusal(client) == (413, "the body is over 32 MiB")


def test_sigterm_waits_for_a_request_that_is_being_tokenised(install):
    with scripted_group(install, result) as (server, _), contextlib.ExitStack() as stack:
        bodies = [("/tokenize", "etaoin" * 500_000), ("/v1/completions", "a b " * 5000)]
        clients = []
        for route, prompt in bodies:
            body = {"prompt": prompt, "max_tokens": 2}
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
