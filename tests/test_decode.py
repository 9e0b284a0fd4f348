"""Batching, drafts, the prefix cache, pauses and expert forms change no bit of a reply."""

from functools import partial

import pytest

from tests.support.completions import generate, metrics, score
from tests.support.serial import ADJUSTED, SAMPLING, chat_prompt, noise, together

RANKS = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def workload(plain):
    story = chat_prompt(plain, "Tell me a story about a whale.")
    told = story + generate(plain, story, 40).token_ids
    requests = [
        partial(generate, token_ids=story, count=36),
        partial(generate, token_ids=chat_prompt(plain, "What is Lockstep?"), count=24, **SAMPLING),
        partial(generate, token_ids=story, count=24, **SAMPLING, **ADJUSTED),
        partial(generate, token_ids=told + told + told[:30], count=20),
        partial(score, token_ids=noise(40, 1)),
    ]
    return requests, [request(plain) for request in requests]


@pytest.mark.parametrize("ranks", RANKS)
def test_batched_and_drafted_replies_are_the_serial_ones(serve, workload, device, ranks):
    requests, expected = workload
    flags = {"split_rows_from": 0, "split_pools_from": 0, "expert_form": "tiled"}
    with serve(tp=ranks, chunk=64, **flags) as server:
        assert together(server, requests) == expected
        counts = metrics(server)
        # Under load, every step so far may have had prompt rows, and so no graph.
        generate(server, noise(4, 2), 48, **SAMPLING)
        assert (metrics(server)["graph_recordings_total"] > 0) == (device == "cuda")
    assert counts['draft_tokens_total{outcome="accepted"}'] > 0
    assert counts['draft_tokens_total{outcome="rejected"}'] > 0
    assert counts["copied_draft_tokens_total"] > 0
    assert counts["steps_ahead_total"] > 0
    assert counts["first_token_seconds_count"] == 4
    assert counts["token_gap_seconds_count"] == 36 + 24 + 24 + 20 - 4
    assert counts[f'step_seconds_sum{{rank="{ranks - 1}"}}'] > 0


@pytest.mark.parametrize("sampling", [{}, SAMPLING], ids=["greedy", "sampled"])
def test_drafts_give_over_1_3_tokens_a_step(serve, sampling):
    with serve(expert_form="streamed") as server:
        generate(server, chat_prompt(server, "Tell me a story about a fox."), 80, **sampling)
        counts = metrics(server)
    rate = counts["generated_tokens_total"] / counts['step_seconds_count{rank="0"}']
    print(f"{rate:.2f} tokens a step")
    assert rate > 1.3


@pytest.fixture(scope="module")
def turns(plain):
    """Each prompt, its reply, and the fewest of its tokens that the cache must have by then."""
    first = noise(245, 2)
    reply = generate(plain, first, 14, **SAMPLING).token_ids
    prompts = [
        (first, 0),
        (first + reply + noise(5, 3), 245 + 14 - 1),  # past a page's end
        (first, 244),  # from a page that has since been filled
        (first[:240] + noise(9, 4), 239),
    ]
    return [(prompt, generate(plain, prompt, 14, **SAMPLING), least) for prompt, least in prompts]


@pytest.mark.parametrize("ranks", RANKS)
def test_cached_replies_are_the_fresh_ones(serve, turns, ranks):
    with serve(tp=ranks, expert_form="streamed") as server:
        for prompt, expected, least in turns:
            before = metrics(server)["cached_tokens_total"]
            assert generate(server, prompt, 14, **SAMPLING) == expected
            assert least <= metrics(server)["cached_tokens_total"] - before < len(prompt)
        before = metrics(server)["cached_tokens_total"]
        score(server, turns[0][0][:241])
        assert metrics(server)["cached_tokens_total"] == before


@pytest.fixture(scope="module")
def rivals(plain):
    """Each needs a second page, and both need it before either ends."""
    requests = [partial(generate, token_ids=noise(244, seed), count=40) for seed in (5, 6)]
    return requests, [request(plain) for request in requests]


@pytest.mark.parametrize("ranks", RANKS)
def test_a_paused_reply_is_the_unpaused_one(serve, rivals, ranks):
    requests, expected = rivals
    flags = {"cache_tokens": 3 * 256, "token_budget": 1e9, "expert_form": "streamed"}
    with serve(tp=ranks, **flags) as server:
        assert together(server, requests) == expected
        counts = metrics(server)
    assert counts["pauses_total"] > 0
    assert counts["cache_pages_used"] == counts["requests_paused"] == 0
