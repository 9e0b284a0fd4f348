"""Tokens that a reply may not sample, ever or yet. The reply is still one answer."""

import os
import signal

import pytest

from tests.support.completions import metrics
from tests.support.server import Server

ROUTE = "/v1/chat/completions"
# The prompt is long enough to be cached.
QUESTION = "Tell me a story about a whale, a ship and the sea. " * 4
BASE = {"messages": [{"role": "user", "content": QUESTION}], "reasoning_effort": "low"}
BASE |= {"temperature": 0, "max_tokens": 30, "return_token_ids": True, "logprobs": True}
MIN_TOKENS = 21


@pytest.fixture(scope="module")
def plain(install, device):
    with Server(install, device=device, context=512, drafts=0, snapshots=0) as server:
        yield server


def ids(server, text):
    return server.post_ok("/tokenize", {"prompt": text})["tokens"]


def favouring(tokens):
    return {"logit_bias": dict.fromkeys(tokens, 100)}


def said(server, fields, faults=None):
    """The reply's (token, log-probability) pairs. It calls `faults[n]` once n have come."""
    pairs, faults = [], dict(faults or {})
    for event in server.stream(ROUTE, BASE | fields):
        (choice,) = event["choices"]
        logprobs = [entry["logprob"] for entry in choice["logprobs"]["content"]]
        pairs += zip(choice["token_ids"], logprobs, strict=True)
        faults.pop(len(pairs), lambda: None)()
    assert not faults
    return pairs


def test_a_chat_never_samples_the_start_of_a_turn(plain):
    roles = ids(plain, "<|assistant|><|system|>")
    for sampling in ({}, {"temperature": 100, "top_k": 3, "seed": 1}):
        fields = {"max_tokens": 6} | sampling
        assert said(plain, fields | favouring(roles)) == said(plain, fields)
    body = {"prompt": "One", "max_tokens": 1, "return_token_ids": True} | favouring(roles)
    assert plain.post_ok("/v1/completions", body)["choices"][0]["token_ids"][0] in roles


def test_min_tokens_is_exact_with_drafts_the_cache_and_a_lost_rank(install, device, plain):
    """The stop tokens are so favoured that one comes as soon as it may."""
    stops = ids(plain, "<|user|>")
    own = ids(plain, " whale")[:1]
    requests = [favouring(stops), favouring(own) | {"stop_token_ids": own, "temperature": 0.7}]
    requests = [fields | {"min_tokens": MIN_TOKENS, "seed": 2} for fields in requests]
    expected = [said(plain, fields) for fields in requests]
    for reply, stop in zip(expected, stops + own, strict=True):
        assert [token for token, _ in reply].index(stop) == MIN_TOKENS == len(reply) - 1

    with Server(install, device=device, context=512, tp=2) as server:
        assert [said(server, fields) for fields in requests] == expected
        victim = server.worker_pids[1]
        faults = {1: lambda: os.kill(victim, signal.SIGKILL)}
        assert said(server, requests[0], faults) == expected[0]
        assert said(server, requests[1]) == expected[1]
        again = server.post_ok(ROUTE, BASE | requests[0])
        counts = metrics(server)
    assert again["choices"][0]["token_ids"] == [token for token, _ in expected[0]]
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
    assert counts['draft_tokens_total{outcome="accepted"}'] > 0 and counts["recoveries_total"] == 1
