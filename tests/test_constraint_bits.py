"""A constrained reply has the same bits however it is computed, and changes no other reply."""

import json
import os
import re
import signal
from functools import partial

import pytest

from tests.support.completions import generate, metrics, score, streamed_through
from tests.support.constraints import REPORT, response_format, strict_tool
from tests.support.serial import ADJUSTED, SAMPLING, chat_prompt, noise, together

# The model seldom wants what the first forbids, so its forbidden tokens come with drafts behind
# them and a step in flight. It nearly always wants what the second forbids.
NO_WAS = {"guided_grammar": "start: TEXT\nTEXT: /(?s:.*)/ & ~/(?s:.*) (was|and|the) (?s:.*)/"}
NO_E = {"guided_regex": "[^e]*"}


def story(server):
    return chat_prompt(server, "Tell me a story about a whale.", "</think>")


def text_of(server, generation):
    return server.post_ok("/detokenize", {"tokens": generation.token_ids})["prompt"]


def chat(server, **fields):
    messages = [{"role": "user", "content": "Weather in Oslo?"}]
    body = {"messages": messages, "reasoning_effort": "low", "max_tokens": 200} | SAMPLING | fields
    (choice,) = server.post_ok("/v1/chat/completions", body | {"logprobs": True})["choices"]
    calls = [call["function"] for call in choice["message"].pop("tool_calls", [])]
    return choice, calls


@pytest.fixture(scope="module")
def workload(plain):
    prompt = story(plain)
    brief = REPORT | {"properties": REPORT["properties"] | {"notes": {"const": []}}}
    requests = [
        partial(generate, token_ids=prompt, count=40, **NO_WAS),
        partial(generate, token_ids=prompt, count=30, **NO_WAS, **SAMPLING, **ADJUSTED),
        partial(generate, token_ids=prompt, count=20, **NO_E, **SAMPLING),
        partial(generate, token_ids=prompt, count=30),
        partial(chat, **response_format(brief)),
    ]
    return requests, [request(plain) for request in requests]


def test_the_serial_replies_keep_to_their_constraints(plain, workload):
    seldom, penalised, often, free, (reply, _) = workload[1]
    assert re.search(" (was|and|the) ", text_of(plain, free))
    assert not re.search(
        " (was|and|the) ", text_of(plain, seldom) + "|" + text_of(plain, penalised)
    )
    assert "e" not in text_of(plain, often).replace("<|user|>", "")
    assert list(json.loads(reply["message"]["content"])) == REPORT["required"]
    # Log-probabilities are the model's own, and rows that were taken back leave no trace in them.
    assert score(plain, story(plain) + often.token_ids)[-20:] == often.logprobs


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_batched_and_drafted_replies_are_the_serial_ones(serve, workload, ranks):
    requests, expected = workload
    with serve(tp=ranks, chunk=64) as server:
        assert together(server, requests) == expected
        assert requests[1](server) == expected[1]
        counts = metrics(server)
    assert counts['draft_tokens_total{outcome="accepted"}'] > 0
    assert counts["forbidden_tokens_total"] > 0 and counts["steps_ahead_total"] > 0


def test_a_constraint_that_forbids_nothing_that_the_model_wants_changes_nothing(serve):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    strict = strict_tool("get_weather", schema)
    loose = {"type": "function", "function": strict["function"] | {"strict": False}}
    with serve() as server:
        reply, calls = chat(server, tools=[strict])
        assert calls and (reply, calls) == chat(server, tools=[loose])
        assert metrics(server)["forbidden_tokens_total"] == 0


def test_a_preempted_reply_is_the_serial_one(serve, plain):
    requests = [
        partial(generate, token_ids=noise(244, seed), count=30, **NO_E, **SAMPLING)
        for seed in (5, 6)
    ]
    with serve(cache_tokens=3 * 256, token_budget=1e9) as server:
        assert together(server, requests) == [request(plain) for request in requests]
        assert metrics(server)["pauses_total"] > 0


def test_a_reply_through_a_killed_rank_is_the_serial_one(serve, plain):
    request = {"token_ids": story(plain), "count": 120, **NO_WAS, **SAMPLING, **ADJUSTED}
    with serve(tp=2) as server:
        kill = partial(os.kill, server.worker_pids[1], signal.SIGKILL)
        assert streamed_through(server, {12: kill}, **request) == generate(plain, **request)
        counts = metrics(server)
    assert counts["recoveries_total"] == 1 and counts["replayed_tokens_total"] > 0
