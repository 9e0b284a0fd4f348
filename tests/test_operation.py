"""Running the server: the API key, the log, limits, odd clients, long waits and crowds."""

import contextlib
import json
import random
import re
import resource
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.chat_apis import APIS, CHAT, MESSAGES, RESPONSES, parse_events
from tests.support.raw_http import begin_reply, connect, post_bytes, refusal
from tests.support.reciter import reciting
from tests.support.scripted import result, scripted_group
from tests.support.server import REQUEST_SECONDS, Server, wait_until

KEY = "sk-test"
POSTS = [api.route for api in APIS] + ["/v1/messages/count_tokens", "/v1/completions"]
POSTS += ["/tokenize", "/detokenize"]
GETS = ["/", "/status", "/metrics", "/v1/models"]
MAX_CONNECTIONS = 1024


@pytest.fixture(scope="module")
def reciter(install):
    with reciting(install, parallel=128, context=8192) as running:
        yield running


def is_idle(server):
    status = server.get("/status").json()
    return (status["streams"], status["cache"]["pages_used"]) == ([], 0)


def test_the_key_guards_every_route_but_health(install):
    with scripted_group(install, result, env={"LOCKSTEP_API_KEY": KEY}) as (server, _):
        assert server.get("/health").status == 200
        wrong = [{}, {"x-api-key": KEY[:-1]}, {"x-api-key": KEY * 2}, {"Authorization": KEY}]
        right = [
            {"Authorization": f"bearer {KEY}"},
            {"Authorization": "Bearer x", "x-api-key": KEY},
        ]
        for path in [*POSTS, *GETS, "/nothing"]:
            call = ("POST", path, {}) if path in POSTS else ("GET", path, None)
            for headers in wrong:
                response = server.request(*call, headers)
                assert response.status == 401
                assert response.json()["error"]["type"] == "authentication_error"
                assert ("type" in response.json()) == path.startswith("/v1/messages")
            expected = 400 if path in POSTS else 200 if path in GETS else 404
            assert [server.request(*call, headers).status for headers in right] == [expected] * 2
        page = server.request("GET", "/", None, {"Accept": "text/html"})
        assert (page.status, page.body) == (401, server.request("GET", "/", None, right[0]).body)
    assert KEY not in server.log


def test_a_request_gets_one_line_without_its_text(reciter):
    server, secret = reciter.server, "xyzzy"
    fields = reciter.say(f"</think>{secret}")
    usage = server.post_ok(CHAT.route + f"?q={secret}", CHAT.body(secret, **fields))["usage"]
    server.post(RESPONSES.route, f'{{"input": {secret}}}'.encode())
    server.get("/health")
    server.post(MESSAGES.route, {"messages": [{"role": secret}]})
    server.wait_for_log(
        rf"POST {CHAT.route} 200 in \d+ ms: request \d+, {usage['prompt_tokens']} prompt tokens "
        rf"\(0 cached\), {usage['completion_tokens']} generated, finished\n"
        rf"lockstep: POST {RESPONSES.route} 400 in \d+ ms\n"
        rf"lockstep: POST {MESSAGES.route} 400 in \d+ ms: messages\n",
        REQUEST_SECONDS,
    )
    assert secret not in server.log


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_ordinary_oddities(reciter, api):
    optional = ["stream", "tools", "tool_choice", "temperature", "metadata", api.limit, api.stop]
    body = api.body("a\0b\ud83d") | dict.fromkeys(optional) | {"unheard_of": {"\0": 2**70}}
    assert "<|user|>a\0b\ufffd<|assistant|>" in reciter.prompt_of(api.route, body)
    body |= reciter.say("</think>Yes.") | {api.limit: 50.0}
    data = b"\xef\xbb\xbf" + json.dumps(body, indent=1).replace("\n", "\r\n").encode()
    with connect(reciter.server) as client:
        headers = "Transfer-Encoding: chunked\r\nExpect: 100-continue"
        client.sendall(f"POST {api.route}?a=b HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        for piece in (data[:2], data[2:], b""):
            client.sendall(b"%x\r\n%b\r\n" % (len(piece), piece))
        with begin_reply(client) as reply:
            assert api.read(json.load(reply)).text == "Yes."


def test_pipelined_requests_are_answered_in_turn(reciter):
    first, second = (CHAT.body(**reciter.say(f"</think>{text}")) for text in ("one", "two"))
    with connect(reciter.server) as client, client.makefile("rb") as replies:
        client.sendall(post_bytes(CHAT.route, first) + post_bytes(CHAT.route, second) + b"x\r\n")
        text = replies.read().decode()
    assert re.findall(r'"content":"(\w+)"|HTTP/1.1 (400)', text) == [
        ("one", ""),
        ("two", ""),
        ("", "400"),
    ]


HEAD = b"POST /v1/messages HTTP/1.1\r\n"
MEBIBYTE_CHUNK = b"100000\r\n" + b" " * (1 << 20) + b"\r\n"


@pytest.mark.parametrize(
    ("pieces", "status", "words"),
    [
        ([HEAD, b"Content-Length: 99999999999\r\n\r\n"], 413, "32 MiB"),
        ([HEAD, b"Content-Length: 33554433\r\nExpect: 100-continue\r\n\r\n"], 413, "32 MiB"),
        ([HEAD, b"Transfer-Encoding: chunked\r\n\r\n", *[MEBIBYTE_CHUNK] * 40], 413, "32 MiB"),
        ([HEAD, b"X: " + b"x" * 200_000 + b"\r\n\r\n"], 400, "64 KiB"),
        ([b"\x16\x03\x01 hello\r\n\r\n"], 400, "not valid HTTP"),
        ([HEAD, b"Content-Length: 129\r\n\r\n", b"[" * 129], 400, "more than 128 deep"),
    ],
    ids=["announced", "expected", "chunked", "headers", "garbage", "depth"],
)
def test_past_a_limit_comes_a_clear_refusal(reciter, pieces, status, words):
    with connect(reciter.server) as client:
        for piece in pieces:
            client.sendall(piece)
        given, message = refusal(client)
    assert given == status and words in message


def test_uploads_are_bounded_together(reciter):
    server, size = reciter.server, 31 << 20
    unfinished = HEAD + b"Content-Length: %d\r\n\r\n" % (size + 1) + b" " * size
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(server)) for _ in range(17)]
        for client in clients:
            client.sendall(unfinished)
        server.wait_for_log("over 512 MiB of requests", REQUEST_SECONDS)
        assert server.get("/health").status == 200
    assert wait_until(lambda: server.post("/tokenize", b" " * size).status == 400, REQUEST_SECONDS)


def test_connections_are_limited(install):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_CONNECTIONS, most))
    with scripted_group(install, result) as (server, _), contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        clients = [stack.enter_context(connect(server)) for _ in range(MAX_CONNECTIONS + 1)]
        assert refusal(clients[-1]) == (503, "over 1024 connections are open; try again later")
        clients[0].sendall(b"GET /health HTTP/1.1\r\n\r\n")
        with begin_reply(clients[0]) as reply:
            assert reply.status == 200
        stack.close()
        server.wait_until_healthy()


def test_a_reader_that_falls_far_behind_is_dropped(reciter):
    server = reciter.server
    body = CHAT.body(n=128, stream=True, logprobs=True, **reciter.say_outputs([(7, -1.0)]))
    with connect(server) as client:
        client.sendall(post_bytes(CHAT.route, body))
        line = server.wait_for_log(r"(\d+) generated, cancelled; .* reading too slowly")
    # At over 200 bytes a token, this is the limit and the kernel's buffers, several times over.
    assert int(line[1]) < 200_000
    assert wait_until(lambda: is_idle(server), REQUEST_SECONDS)


def read_events(reply, count):
    """The next events or comments of a stream, as text."""
    text = ""
    while text.count("\n\n") < count:
        text += (line := reply.readline().decode())
        assert line
    return text


def test_each_route_keeps_a_waiting_stream_alive_in_its_own_way(install):
    gate = threading.Event()

    def script(plan):
        return result(plan) if gate.is_set() else None

    flags = {"step_deadline": 600, "max_tokens": 1}
    with scripted_group(install, script, **flags) as (server, _), contextlib.ExitStack() as stack:
        replies = []
        for api in APIS:
            client = stack.enter_context(connect(server))
            client.sendall(post_bytes(api.route, api.body(stream=True)))
            replies.append(stack.enter_context(begin_reply(client)))
        chat, messages, responses = map(read_events, replies, (1, 2, 3))
        assert chat == ": keep-alive\n\n"
        assert [event["type"] for event in parse_events(messages)] == ["message_start", "ping"]
        kinds = [event["type"].removeprefix("response.") for event in parse_events(responses)]
        assert kinds == ["created", "in_progress", "in_progress"]
        gate.set()
        rests = [reply.read().decode() for reply in replies]
        assert parse_events(rests[0])[-1] == "[DONE]"
        assert MESSAGES.read(MESSAGES.join(parse_events(messages + rests[1]))).cut_off
        assert RESPONSES.read(RESPONSES.join(parse_events(responses + rests[2]))).cut_off


def test_a_long_prompt_is_tokenised_beside_other_work(reciter):
    """The long request arrives first, and is answered last."""
    server = reciter.server
    short = CHAT.body(**reciter.say("</think>Yes."))
    long_word = "".join(random.Random(1).choices("etaoinshr", k=1 << 16)) * 48
    with connect(server) as client:
        client.sendall(post_bytes("/v1/messages/count_tokens", MESSAGES.body(long_word)))
        threads = list(Path(f"/proc/{server.process.pid}/task").iterdir())
        others = [path / "stat" for path in threads if path.name != str(server.process.pid)]
        assert wait_until(
            lambda: any(") R " in path.read_text() for path in others), REQUEST_SECONDS
        )
        assert CHAT.read(server.post_ok(CHAT.route, short)).text == "Yes."
        with begin_reply(client) as reply:
            assert json.load(reply)["input_tokens"] > 1_000_000
    server.wait_for_log(r"generated, finished\nlockstep: POST /v1/messages/count_tokens 200")


def visit(server, seed):
    """One client, which leaves at a random point or else returns its API and whole reply."""
    chance = random.Random(seed)
    api, stays = chance.choice(APIS), chance.random() < 0.2
    fields = {api.limit: 3, "temperature": 0} if stays else {api.limit: 400, "ignore_eos": True}
    padding = {"unknown": "x" * chance.choice([0, 20_000])}
    question = "Hello" if stays else f"{seed} " * chance.randrange(20)
    request = post_bytes(
        api.route,
        api.body(question, stream=chance.random() < 0.7 and not stays, **fields, **padding),
    )
    with connect(server) as client:
        leaves = None if stays else chance.choice(["sending", "sent", "waiting", "reading"])
        client.sendall(
            request[: chance.randrange(len(request))] if leaves == "sending" else request
        )
        if stays:
            with begin_reply(client) as reply:
                return api.read(json.load(reply))
        if leaves == "waiting" or (leaves == "reading" and b'"stream": false' in request):
            threading.Event().wait(chance.random())
        elif leaves == "reading":
            with begin_reply(client) as reply:
                read_events(reply, chance.randint(1, 4))
        if chance.random() < 0.5:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return None


def test_two_hundred_clients_that_come_and_go_leave_nothing_behind(install):
    with Server(install, device="cpu", context=1024, parallel=8, chunk=64) as server:
        folder = Path(f"/proc/{server.process.pid}/fd")

        def descriptors():
            with contextlib.closing(server.connect()) as connection:
                connection.request("GET", "/health")
                connection.getresponse().read()
                return len(list(folder.iterdir()))

        expected = CHAT.read(server.post_ok(CHAT.route, CHAT.body(max_tokens=3, temperature=0)))
        before = min(descriptors() for _ in range(3))
        with ThreadPoolExecutor(200) as pool:
            replies = list(pool.map(lambda seed: visit(server, seed), range(200)))
        stayed = [reply for reply in replies if reply is not None]
        assert 20 < len(stayed) < 60 and stayed == [expected] * len(stayed)
        assert wait_until(lambda: is_idle(server), REQUEST_SECONDS)
        assert "\nlockstep_requests_running 0\n" in server.get("/metrics").text
        assert wait_until(lambda: descriptors() <= before, REQUEST_SECONDS)
        assert server.log.count("cancelled") > 50
        assert re.search(r" [1-9]\d* generated, cancelled", server.log)
