"""A reply to several images is transformers', and the same bits however the work is divided, cached
or interrupted."""

import contextlib
import functools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.completions import metrics
from tests.support.images import file_of, image_part, noise, text_part, tool_turn
from tests.support.oracle import ImageOracle, assert_matches_transformers
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import REQUEST_SECONDS, Server

# The first is scaled up, the second is padded, and the third crosses a page.
SHOTS = [noise(50, 100, seed=1), noise(120, 130, seed=2), noise(364, 420, seed=3)]
TOKENS = [18, 25, 195]
FIRST, SECOND, THIRD = (image_part("chat", file_of(shot)) for shot in SHOTS)
QUESTION = [{"role": "user", "content": [FIRST, text_part("chat", "Which is new?"), SECOND]}]
HISTORY = QUESTION + tool_turn("chat", {"a": [THIRD]})
ROUTE = "/v1/chat/completions"
FLAGS = {"context": 512, "parallel": 2, "expert_form": "streamed"}
FLAGS |= {"split_rows_from": 0, "split_pools_from": "never"}
SAMPLING = {"max_tokens": 8, "temperature": 0.8, "seed": 3, "repetition_penalty": 1.2}


@pytest.fixture(scope="module")
def serve(install, device, seeing_checkpoint):
    return functools.partial(Server, install, model=seeing_checkpoint, device=device, **FLAGS)


@pytest.fixture(scope="module")
def alone(serve):
    with serve(drafts=0) as server:
        yield server


def answer(server, history, **fields):
    """A sampled reply with its likeliest tokens, and the number of cached prompt tokens."""
    details = {"top_logprobs": 5, "return_token_ids": True, "ignore_eos": True}
    reply = server.post_ok(ROUTE, {"messages": history} | SAMPLING | details | fields)
    assert len(reply["choices"][0]["token_ids"]) == SAMPLING["max_tokens"]
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def expected(alone):
    return answer(alone, HISTORY, cache_prompt=False)[0]


def tokens_of(server, history):
    return server.post_ok("/tokenize", {"messages": history})["tokens"]


def towered(server):
    return metrics(server)["vision_images_total"]


def scores_of(server, history):
    body = {"messages": history, "max_tokens": 1, "prompt_logprobs": 0}
    scores = server.post_ok(ROUTE, body)["prompt_logprobs"][1:]
    pairs = zip(scores, tokens_of(server, history)[1:], strict=True)
    return [score[str(token)]["logprob"] for score, token in pairs]


def test_a_prompt_with_images_scores_as_in_transformers(alone, device, seeing_checkpoint):
    oracle = functools.partial(ImageOracle, SHOTS)
    scores, tokens = scores_of(alone, HISTORY), tokens_of(alone, HISTORY)
    assert_matches_transformers(scores, seeing_checkpoint, tokens, device, oracle)


@pytest.mark.parametrize(
    "flags",
    [
        {"tp": 2, "chunk": 50, "sequence_parallel_from": 1, "attention_layout": "whole"},
        {"tp": 4, "chunk": 128, "sequence_parallel_from": 100, "overlap_from": 1},
    ],
    ids=lambda flags: f"tp{flags['tp']}",
)
def test_the_reply_is_the_same_beside_another_for_any_ranks_and_chunks(serve, expected, flags):
    """The budget is too small for any step, so the tower runs a piece at a time."""
    with serve(token_budget=1, context=8192, **flags) as server:
        body = {"prompt": [5], "max_tokens": 8000, "ignore_eos": True}
        with contextlib.closing(server.stream("/v1/completions", body)) as other:
            next(other)
            answer(server, QUESTION, cache_prompt=False)
        assert metrics(server)["vision_steps_total"] > towered(server) == 2
        assert answer(server, HISTORY)[0] == expected


def test_the_cache_keeps_images_apart_and_spares_the_tower_the_old_ones(alone, expected):
    before = towered(alone)
    first, _ = answer(alone, QUESTION)
    reply, cached = answer(alone, HISTORY)
    assert reply == expected and cached > TOKENS[0] + TOKENS[1]
    assert towered(alone) == before + 3

    other = image_part("chat", file_of(noise(120, 130, seed=4)))
    swapped = [{"role": "user", "content": [*QUESTION[0]["content"][:2], other]}]
    assert tokens_of(alone, swapped) == tokens_of(alone, QUESTION)
    assert first != answer(alone, swapped)[0] == answer(alone, swapped, cache_prompt=False)[0]


def test_images_on_disk_serve_other_ranks_but_not_another_epsilon(serve, expected, tmp_path):
    with serve(cache_dir=tmp_path) as server:
        stored, _ = answer(server, QUESTION)
    with serve(cache_dir=tmp_path, tp=3) as server:
        reply, cached = answer(server, HISTORY)
        assert reply == expected and cached > TOKENS[0] + TOKENS[1]
        assert towered(server) == 1
    with serve(cache_dir=tmp_path, vision_eps=1e-2) as server:
        reply, cached = answer(server, QUESTION)
        assert reply != stored and cached == 0


def test_a_new_coordinator_adopts_images(install, serve, device, seeing_checkpoint):
    with contextlib.ExitStack() as stack:
        with serve(listen="tcp://127.0.0.1:0", wait=False) as server:
            endpoint = control_endpoint(server)
            stack.enter_context(remote_worker(install, endpoint, seeing_checkpoint, device))
            first, _ = answer(server, QUESTION)
        with serve(listen=endpoint) as server:
            assert answer(server, QUESTION) == (first, len(tokens_of(server, QUESTION)) - 1)
            assert towered(server) == 0


def kill_once_read(server, victim, tokens, burst_seconds):
    """The victim runs only in short bursts, so the prompt cannot get far past the mark."""
    deadline = time.monotonic() + REQUEST_SECONDS
    while time.monotonic() < deadline:
        os.kill(victim, signal.SIGSTOP)
        read = sum(stream["read_tokens"] for stream in server.get("/status").json()["streams"])
        os.kill(victim, signal.SIGKILL if read >= tokens else signal.SIGCONT)
        if read >= tokens:
            return read
        time.sleep(burst_seconds)
    raise AssertionError("the prompt was not read")


def test_the_reply_goes_on_when_a_rank_dies_in_the_middle_of_an_image(serve, device, expected):
    with serve(tp=2, chunk=16, recovery_interval=32) as server, ThreadPoolExecutor(1) as pool:
        tokens, victim = tokens_of(server, HISTORY), server.worker_pids[1]
        end = len(tokens) - tokens[::-1].index(max(tokens, key=tokens.count))
        os.kill(victim, signal.SIGSTOP)
        reply = pool.submit(answer, server, HISTORY)
        burst_seconds = 0.004 if device == "cpu" else 0.0003
        assert kill_once_read(server, victim, end - TOKENS[2] + 64, burst_seconds) < end
        assert reply.result()[0] == expected
        counts = metrics(server)
        assert (counts["recoveries_total"], counts["vision_images_total"]) == (1, 4)
        assert counts["replayed_tokens_total"] <= 32 + 16
