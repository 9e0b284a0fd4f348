"""Compares the demo model's replies with those of a server that does one plain thing at a time.

conftest.py makes the fixtures here available to every test.
"""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.completions import metrics
from tests.support.server import Server, wait_until

# The demo model's drafts are often right, and its replies pass its `index_topk`.
CHAT = "[gMASK]<sop><|system|>Reasoning Effort: Low<|user|>{}<|assistant|><think>"
PLAIN = {"parallel": 1, "drafts": 0, "snapshots": 0, "expert_form": "streamed"}
SAMPLING = {"temperature": 0.8, "top_p": 0.95, "seed": 5}
ADJUSTED = {"frequency_penalty": 1.5, "repetition_penalty": 1.3, "logit_bias": {"11": 3}}
ADJUSTED |= {"top_k": 40, "min_p": 0.01, "logprobs": 5}


@pytest.fixture(scope="module")
def serve(install, device):
    return partial(Server, install, device=device, context=512)


@pytest.fixture(scope="module")
def plain(serve):
    with serve(**PLAIN) as server:
        yield server


def chat_prompt(server, text, opening=""):
    return server.post_ok("/tokenize", {"prompt": CHAT.format(text) + opening})["tokens"]


def noise(length, seed):
    return random.Random(seed).choices(range(3000), k=length)


def together(server, requests):
    """A worker is held until all have been admitted, so they overlap however fast it is."""

    def admitted():
        counts = metrics(server)
        return counts["requests_running"] + counts["requests_queued"] == len(requests)

    pid = server.worker_pids[0]
    with ThreadPoolExecutor(len(requests)) as pool:
        os.kill(pid, signal.SIGSTOP)
        replies = [pool.submit(request, server) for request in requests]
        wait_until(admitted, 3)
        os.kill(pid, signal.SIGCONT)
        return [reply.result() for reply in replies]
