"""Turns of a conversation in token ids, with what the prefix cache had of them."""

import random

from tests.support.completions import metrics
from tests.support.server import REQUEST_SECONDS, wait_until

NEW_TOKENS = 12


def random_tokens(seed, count):
    return random.Random(seed).choices(range(3000), k=count)


def answer(server, prompt, **fields):
    """A sampled reply with its likeliest tokens, and the number of cached prompt tokens."""
    request = {"prompt": prompt, "max_tokens": NEW_TOKENS, "temperature": 0.8, "seed": 3}
    details = {"logprobs": 5, "return_token_ids": True, "ignore_eos": True}
    reply = server.post_ok("/v1/completions", request | details | fields)
    return reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def history_after(server, prompt):
    return prompt + answer(server, prompt)[0]["token_ids"]


def cached_of(server, prompt):
    """Also checks that the reply has the bits that it has without any cache."""
    reply, cached = answer(server, prompt)
    assert answer(server, prompt, cache_prompt=False) == (reply, 0)
    return cached


def await_writes(server):
    """Gives the metrics once the disks have all that is meant for them."""
    assert wait_until(lambda: metrics(server)["disk_cache_pending"] == 0, REQUEST_SECONDS)
    return metrics(server)
