"""The HTTP routes and `lockstep generate`: on the demo model, and on scripted workers where a test
needs a certain token or a step that waits."""

import contextlib
import itertools
import json
import math
import re
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic.types
import pytest

from tests.support.scripted import ScriptedWorker, fitting_hello, result, scripted_group
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, wait_until

ROUTE = "/v1/completions"
CONTEXT = 512
PROMPT = "Once upon a time there was"
BASE = {"prompt": PROMPT, "max_tokens": 12, "ignore_eos": True, "temperature": 0}
DETAILS = {"logprobs": 0, "return_token_ids": True}
TURN = "[gMASK]<sop><|system|>Reasoning Effort: Low<|user|>{}<|assistant|><think>"


@pytest.fixture(scope="module")
def server(install):
    flags = {"tp": 2, "context": CONTEXT, "parallel": 3, "chunk": 32, "split_rows_from": 40}
    with Server(install, device="cpu", **flags) as running:
        yield running


def choice(server, **fields):
    return server.post_ok(ROUTE, BASE | DETAILS | fields)["choices"][0]


def tokenize(server, text):
    return server.post_ok("/tokenize", {"prompt": text})["tokens"]


def metric(server, name):
    line = re.search(rf"^lockstep_{re.escape(name)} (\d+)$", server.get("/metrics").text, re.M)
    return int(line[1])


def error_of(response, status):
    assert response.status == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


def joined(events):
    """A stream's chunks as one choice."""
    chunks = [event["choices"][0] for event in events]
    assert [chunk["finish_reason"] for chunk in chunks[:-1]] == [None] * (len(chunks) - 1)
    logprobs = {
        key: [item for chunk in chunks for item in chunk["logprobs"][key]]
        for key in ("tokens", "token_logprobs", "text_offset")
    }
    return chunks[-1] | {
        "text": "".join(chunk["text"] for chunk in chunks),
        "token_ids": [token for chunk in chunks for token in chunk["token_ids"]],
        "logprobs": chunks[-1]["logprobs"] | logprobs,
    }


def open_request(server, body):
    """Sends a request and leaves its reply unread."""
    data = json.dumps(body).encode()
    client = socket.create_connection((server.host, server.port), REQUEST_SECONDS)
    client.sendall(f"POST {ROUTE} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data)
    return client


def test_health_and_models(server):
    health = server.get("/health").json()
    assert (health["status"], health["epoch"]) == ("ok", 1)
    states = [(rank["rank"], rank["state"]) for rank in health["ranks"]]
    assert states == [(0, "ready"), (1, "ready")]
    (model,) = server.get("/v1/models?limit=1000").json()["data"]
    assert (model["id"], model["max_model_len"]) == ("demo", CONTEXT)
    assert model["root"].endswith("share/lockstep/demo")


def test_the_model_is_found_by_any_name(server):
    (listed,) = server.get("/v1/models").json()["data"]
    assert server.get("/v1/models/demo").json() == listed
    named = server.get("/v1/models/zai-org%2FGLM/5").json()
    assert named == listed | {"id": "zai-org/GLM/5"}
    assert anthropic.types.ModelInfo.model_validate(named).max_input_tokens == CONTEXT
    assert server.post_ok(ROUTE, BASE | {"model": "glm"})["model"] == "glm"
    assert server.get("/tokenizer_info").json()["eos_token"] == "<|endoftext|>"


def test_a_completion(server):
    reply = server.post_ok(ROUTE, BASE)
    count = len(tokenize(server, PROMPT))
    assert (reply["object"], reply["model"]) == ("text_completion", "demo")
    assert reply["usage"] == {
        "prompt_tokens": count,
        "completion_tokens": 12,
        "total_tokens": count + 12,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    text = choice(server)["text"]
    assert text
    assert reply["choices"] == [
        {"index": 0, "text": text, "logprobs": None, "finish_reason": "length"}
    ]


def test_every_spelling_of_a_prompt_gives_one_answer(server):
    ids = tokenize(server, PROMPT)
    expected = choice(server)
    for prompt in (ids, [ids], [PROMPT]):
        assert choice(server, prompt=prompt) == expected


@pytest.mark.parametrize("fields", [{}, {"echo": True}, {"temperature": 5, "seed": 3}])
def test_a_stream_equals_the_plain_reply(server, fields):
    body = BASE | DETAILS | fields
    *events, last = server.stream(ROUTE, body | {"stream_options": {"include_usage": True}})
    plain = server.post_ok(ROUTE, body)
    assert len(events) == 12
    assert joined(events) == plain["choices"][0]
    assert (last["choices"], last["usage"]) == ([], plain["usage"])


def test_echo_scores_the_prompt(server):
    prompt = tokenize(server, PROMPT * 8)
    generated = choice(server, prompt=prompt)
    ids = prompt + generated["token_ids"]
    scored = choice(server, prompt=ids, echo=True, max_tokens=0)
    logprobs = scored["logprobs"]["token_logprobs"]
    assert (len(logprobs), logprobs[0], scored["token_ids"]) == (len(ids), None, [])
    assert logprobs[len(prompt) :] == generated["logprobs"]["token_logprobs"]
    assert choice(server, prompt=prompt, echo=True)["logprobs"]["token_logprobs"] == logprobs
    assert scored["text"].startswith(PROMPT * 8)
    pieces = zip(scored["logprobs"]["text_offset"], scored["logprobs"]["tokens"], strict=True)
    for offset, token in itertools.islice(pieces, len(prompt)):
        assert scored["text"].startswith(token, offset)


def test_the_smallest_requests(server):
    assert choice(server, max_tokens=0)["text"] == ""
    alone = choice(server, prompt=[5], echo=True, max_tokens=0)
    assert alone["logprobs"]["token_logprobs"] == [None]


def test_choices_sample_apart_and_the_first_is_the_lone_one(server):
    fields = {"temperature": 5, "seed": 3}
    first, second = server.post_ok(ROUTE, BASE | DETAILS | fields | {"n": 2})["choices"]
    assert first == choice(server, **fields)
    assert second["index"] == 1 and second["token_ids"] != first["token_ids"]


def test_each_prompt_of_a_list_gets_its_solo_answers(server):
    prompts = [PROMPT, tokenize(server, PROMPT * 3), "One"]
    body = BASE | DETAILS | {"temperature": 5, "seed": 3, "n": 2, "echo": True, "max_tokens": 3}
    alone = [server.post_ok(ROUTE, body | {"prompt": prompt}) for prompt in prompts]
    choices = [choice for reply in alone for choice in reply["choices"]]
    together = server.post_ok(ROUTE, body | {"prompt": prompts})
    assert together["choices"] == [choice | {"index": i} for i, choice in enumerate(choices)]
    for key in ("prompt_tokens", "total_tokens"):
        assert together["usage"][key] == sum(reply["usage"][key] for reply in alone)
    events = list(server.stream(ROUTE, body | {"prompt": prompts}))
    for whole in together["choices"]:
        assert joined(e for e in events if e["choices"][0]["index"] == whole["index"]) == whole
    refusal = error_of(server.post(ROUTE, BASE | {"prompt": [[5], [5] * 600]}), 400)
    assert refusal["message"].startswith("prompt is too long: 600 tokens")


def test_prompt_logprobs_are_the_scores_that_echo_gives(server):
    body = {"messages": [{"role": "user", "content": "Who are you?"}], "max_tokens": 1}
    ids = server.post_ok("/tokenize", body)["tokens"]
    echoed = choice(server, prompt=ids, echo=True, logprobs=2, max_tokens=0)["logprobs"]
    reply = choice(server, prompt=ids, prompt_logprobs=2, logprobs=1)
    first, *entries = scores = reply.pop("prompt_logprobs")
    assert first is None and reply == choice(server, prompt=ids, logprobs=1)
    rows = zip(
        ids[1:], entries, echoed["token_logprobs"][1:], echoed["top_logprobs"][1:], strict=True
    )
    for token, entry, logprob, top in rows:
        assert entry[str(token)]["logprob"] == logprob
        assert {item["decoded_token"]: item["logprob"] for item in entry.values()} == top
        ranks = [item["rank"] for item in sorted(entry.values(), key=lambda item: -item["logprob"])]
        assert ranks in ([1, 2], [1, 2, None])
    chat = server.post_ok("/v1/chat/completions", body | {"prompt_logprobs": 2, "n": 2})
    assert chat["prompt_logprobs"] == scores
    streamed = server.post(ROUTE, BASE | {"prompt_logprobs": 0, "stream": True})
    assert error_of(streamed, 400)["param"] == "prompt_logprobs"


def test_alternatives_hold_the_likeliest_and_the_one_that_came(server):
    logprobs = choice(server, logprobs=3, echo=True)["logprobs"]
    columns = (logprobs[key] for key in ("tokens", "token_logprobs", "top_logprobs"))
    rows = list(zip(*columns, strict=True))
    assert rows[0][2] is None
    for token, logprob, top in rows[1:]:
        assert top[token] == logprob and len(top) in (3, 4)
    assert all(logprob == max(top.values()) and len(top) == 3 for _, logprob, top in rows[-12:])


def test_a_seed_fixes_the_sample(server):
    def sample(**seed):
        return choice(server, temperature=5, **seed)["token_ids"]

    assert sample(seed=-1) == sample(seed=-1)
    assert sample(seed=1) != sample(seed=2)
    assert sample() != sample()


def test_concurrent_requests_get_their_solo_answers(server):
    bodies = [{"prompt": PROMPT * n, "temperature": 1, "seed": n} for n in range(1, 8)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        together = list(pool.map(lambda body: choice(server, **body), bodies))
    assert together == [choice(server, **body) for body in bodies]


def test_the_context_bounds_prompt_and_reply(server):
    for length, fields in ((CONTEXT + 1, {"max_tokens": 0}), (CONTEXT, {"stream": True})):
        error = error_of(server.post(ROUTE, {"prompt": [5] * length, **fields}), 400)
        assert error["code"] == "context_length_exceeded"
    for limit in (None, 1000):
        reply = choice(server, prompt=[5] * (CONTEXT - 3), max_tokens=limit)
        assert (len(reply["token_ids"]), reply["finish_reason"]) == (3, "length")
    server.wait_for_log(rf"read \d+ of {CONTEXT - 3} prompt tokens")


def test_split_steps_are_counted(server):
    names = [f'index_steps_total{{split="{split}"}}' for split in ("none", "rows")]
    before = [metric(server, name) for name in names]
    choice(server, prompt=[6] * 70, max_tokens=2)
    # Rows 32-63 and 64-69 reach position 40. The first chunk and the decode step are not split.
    assert [metric(server, name) for name in names] == [before[0] + 2, before[1] + 2]


def test_neutral_and_unknown_fields_change_nothing(server):
    neutral = {"n": 1, "repetition_penalty": 1.0, "presence_penalty": 0, "logit_bias": {}}
    other = {"top_k": -1, "stop": None, "suffix": None, "model": "any", "user": "x", "new": [1]}
    assert choice(server, **neutral, **other) == choice(server)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prompt", None),
        ("prompt", ""),
        ("prompt", []),
        ("prompt", ["one", ""]),
        ("prompt", ["one"] * 129),
        ("prompt_logprobs", 21),
        ("prompt", [1, "two"]),
        ("prompt", [1, -1]),
        ("prompt", [1, 2**32 + 1]),
        ("max_tokens", -1),
        ("max_tokens", 1.5),
        ("temperature", -1),
        ("top_p", 1.5),
        ("seed", "7"),
        ("stream", "yes"),
        ("stream_options", {"include_usage": 1}),
        ("logprobs", 21),
        ("stop", [1]),
        ("stop", ["x"] * 17),
        ("stop", "x" * 257),
        ("n", 0),
        ("best_of", 2),
        ("top_k", -2),
        ("min_p", 2),
        ("frequency_penalty", 2.5),
        ("repetition_penalty", 0),
        ("logit_bias", {"5": 101}),
        ("logit_bias", {"the": 1}),
        ("logit_bias", {"999999": 1}),
        ("logit_bias", dict.fromkeys(range(513), 1)),
        ("stop_token_ids", [999999]),
        ("stop_token_ids", [5] * 33),
    ],
)
def test_a_bad_field_is_named(server, name, value):
    error = error_of(server.post(ROUTE, BASE | {name: value}), 400)
    assert error["param"] == name
    assert name in error["message"]


@pytest.mark.parametrize("route", [ROUTE, "/tokenize", "/detokenize"])
def test_malformed_json_is_named(server, route):
    for body in (b"", b"{", b"[1]", b'{"prompt": "\xff"}', b"[" * 100_000):
        assert "JSON" in error_of(server.post(route, body), 400)["message"]


def test_other_refusals_are_json_too(server):
    error_of(server.get("/v1/nothing"), 404)
    error_of(server.get(ROUTE), 405)
    error_of(server.request("OPTIONS", "/health"), 405)
    error_of(server.post(ROUTE, b" " * (33 << 20)), 413)
    assert "999999" in error_of(server.post("/detokenize", {"tokens": [999999]}), 400)["message"]


def test_tokenize_round_trips(server):
    text = "<|user|>naïve 你好 \0 🙂\n"
    reply = server.post_ok("/tokenize", b"\xef\xbb\xbf" + json.dumps({"prompt": text}).encode())
    assert reply["count"] == len(reply["tokens"])
    assert reply["tokens"][:1] == tokenize(server, "<|user|>")
    assert server.post_ok("/detokenize", {"tokens": reply["tokens"]}) == {"prompt": text}
    assert tokenize(server, "") == []


def test_one_connection_serves_many_requests(server):
    with contextlib.closing(server.connect()) as connection:
        for body in (BASE, BASE | {"stream": True}, {}, BASE):
            connection.request("POST", ROUTE, iter([json.dumps(body).encode()]))
            reply = connection.getresponse()
            assert (reply.status, reply.will_close) == (200 if body else 400, False)
            assert reply.read()


def test_a_million_token_prompt_fits(install):
    count = 1_000_000
    with scripted_group(install, result, chunk=16384) as (server, _):
        (token,) = tokenize(server, " the")
        assert tokenize(server, " the" * count) == [token] * count
        scored = choice(server, prompt=" the" * count, echo=True, max_tokens=0)
        assert scored["logprobs"]["token_logprobs"] == [None] + [-0.5] * (count - 1)


@pytest.fixture(scope="module")
def reciter(install):
    """A server, and a function that makes its worker give certain (token, logprob) pairs."""
    outputs = []

    def script(plan):
        return result(plan, *outputs[min(plan["segments"][0]["position"], len(outputs) - 1)])

    with scripted_group(install, script, max_tokens=40) as (running, _):

        def recite(tokens, logprobs=None, **fields):
            outputs[:] = zip(tokens, logprobs or [-1.0] * len(tokens), strict=True)
            return {"prompt": [5], "max_tokens": len(tokens), **DETAILS, **fields}

        yield running, recite


def both_ways(server, body):
    plain = server.post_ok(ROUTE, body)["choices"][0]
    assert joined(server.stream(ROUTE, body)) == plain
    return plain


def test_characters_that_span_tokens_arrive_whole(reciter):
    server, recite = reciter
    tokens = tokenize(server, "𓀀")
    assert len(tokens) > 1
    assert both_ways(server, recite(tokens * 2))["text"] == "𓀀𓀀"
    assert both_ways(server, recite(tokens + tokens[:-1]))["text"] == "𓀀\ufffd"


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("o th", "one tw", "stop"),
        (["four", "three"], "one two ", "stop"),
        ("two thrice", "one two three four", "length"),
        ("four five", "one two three four", "length"),
    ],
)
def test_stop_strings(reciter, stop, text, reason):
    server, recite = reciter
    reply = both_ways(server, recite(tokenize(server, "one two three four"), stop=stop))
    assert (reply["text"], reply["finish_reason"]) == (text, reason)


@pytest.mark.parametrize("marker", ["<|endoftext|>", "<|user|>", "<|observation|>"])
def test_stop_tokens(reciter, marker):
    server, recite = reciter
    tokens = tokenize(server, f"yes{marker}no")
    reply = both_ways(server, recite(tokens))
    assert (reply["text"], reply["finish_reason"]) == ("yes", "stop")
    assert reply["token_ids"] == tokenize(server, f"yes{marker}")
    assert both_ways(server, recite(tokens, ignore_eos=True))["text"] == "yesno"


def test_a_requests_own_stop_tokens(reciter):
    server, recite = reciter
    tokens = tokenize(server, "one<|user|> two three")
    (stop,) = tokenize(server, " two")
    reply = both_ways(server, recite(tokens, stop_token_ids=[5, stop], ignore_eos=True))
    assert (reply["text"], reply["finish_reason"], reply["token_ids"][-1]) == ("one", "stop", stop)


def test_a_stop_string_does_not_count_before_min_tokens(reciter):
    server, recite = reciter
    tokens = tokenize(server, " the" * 5)
    assert both_ways(server, recite(tokens, stop="th", min_tokens=2))["text"] == " the the "
    refusal = error_of(server.post(ROUTE, recite(tokens, min_tokens=6)), 400)
    assert refusal["message"] == "min_tokens is more than max_tokens"


def test_max_tokens_defaults_to_the_flag(reciter):
    server, recite = reciter
    assert len(both_ways(server, recite([7] * 50, max_tokens=None))["token_ids"]) == 40


def test_logprobs_keep_their_bits(reciter):
    server, recite = reciter
    values = [-0.0, -1e-45, -1 / 3, -10.0000095, -3e38, -16777216.0]
    printed = both_ways(server, recite([7] * 6, values))["logprobs"]["token_logprobs"]
    assert struct.pack("6f", *printed) == struct.pack("6f", *values)


def test_nan_ends_one_request_with_an_error(reciter):
    server, recite = reciter
    body = recite([7, 7, 7], [-1.0, math.nan, -1.0])
    assert "not finite" in error_of(server.post(ROUTE, body), 500)["message"]
    first, second = itertools.islice(server.stream(ROUTE, body), 2)
    assert first["choices"][0]["token_ids"] == [7]
    assert "not finite" in second["error"]["message"]
    assert both_ways(server, recite([7]))["token_ids"] == [7]


@contextlib.contextmanager
def gated_group(install):
    """A server with one slot, whose steps wait until the event is set."""
    gate = threading.Event()

    def script(plan):
        return result(plan) if gate.is_set() else None

    with scripted_group(install, script, parallel=1, step_deadline=600) as (server, _):
        yield server, gate


def await_load(server, running, queued):
    def load():
        return metric(server, "requests_running"), metric(server, "requests_queued")

    assert wait_until(lambda: load() == (running, queued), REQUEST_SECONDS), load()


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("reset", [False, True], ids=["fin", "reset"])
def test_a_client_that_leaves_frees_its_place(install, stream, reset):
    def leave(client):
        if reset:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
        else:
            client.shutdown(socket.SHUT_WR)

    body = {"prompt": [5], "stream": stream}
    with gated_group(install) as (server, gate), open_request(server, body) as running:
        await_load(server, 1, 0)
        with open_request(server, body) as queued:
            await_load(server, 1, 1)
            leave(queued)
            await_load(server, 1, 0)
        gate.set()
        leave(running)
        await_load(server, 0, 0)
        assert metric(server, "cache_pages_used") == 0
        assert metric(server, "generated_tokens_total") < 1_000_000


def test_a_full_queue_refuses_and_waiting_streams_are_kept_alive(install):
    body = {"prompt": [5], "max_tokens": 1, "stream": True}
    with gated_group(install) as (server, gate), contextlib.ExitStack() as stack:
        stack.enter_context(open_request(server, body))
        await_load(server, 1, 0)
        clients = [stack.enter_context(open_request(server, body)) for _ in range(256)]
        await_load(server, 1, 256)
        refused = server.post(ROUTE, body)
        error_of(refused, 429)
        assert refused.headers["Retry-After"]

        lines = stack.enter_context(clients[-1].makefile("rb"))
        assert next(line for line in lines if line.startswith((b":", b"data:")))[:1] == b":"
        gate.set()
        assert b"data: [DONE]\n" in lines


@contextlib.contextmanager
def generate(install, *words):
    command = [install / "bin/lockstep", "generate", "--context", str(CONTEXT), *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment(), encoding="utf-8", **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_generate_raw_equals_a_completion(install, server):
    flags = ["--temperature", "0.8", "--top-p", "0.9", "--seed", "5", "--max-tokens", "12"]
    with generate(install, "--device", "cpu", "--raw", *flags, PROMPT) as process:
        answer, log = process.communicate(timeout=REQUEST_SECONDS)
    text = choice(server, temperature=0.8, top_p=0.9, seed=5, ignore_eos=False)["text"]
    assert (process.returncode, answer.removesuffix("\n")) == (0, text.removesuffix("\n"))
    assert "tok/s" in log.splitlines()[-1]


def test_generate_wraps_a_turn_and_keeps_reasoning_apart(install, reciter):
    server, _ = reciter
    half_a_character = tokenize(server, "𓀀")[:1]
    reasoning = tokenize(server, "Let me see.") + half_a_character
    reply = iter(reasoning + tokenize(server, "</think>Paris.<|user|>"))
    with generate(install, "--listen", "tcp://127.0.0.1:0", "Hi<|user|>there") as process:
        endpoint = process.stderr.readline().split()[-1]
        with ScriptedWorker(
            endpoint, fitting_hello(endpoint), lambda plan: result(plan, next(reply, 0))
        ) as worker:
            answer, log = process.communicate(timeout=REQUEST_SECONDS)
    assert (process.returncode, answer) == (0, "Paris.\n")
    assert "\nLet me see.\ufffd\n" in log
    prompt = worker.plans[0]["tokens"]
    text = server.post_ok("/detokenize", {"tokens": prompt})["prompt"]
    assert text == TURN.format("Hi<|user|>there")
    assert prompt.count(*tokenize(server, "<|user|>")) == 1
