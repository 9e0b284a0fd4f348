"""A request's tokens and log-probabilities are the same bits however the work is divided."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from tests.support.completions import generate, metrics, score
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server
from tools.checkpoint.shape import Shape


def by_rows(least_rows, layout):
    return {"sequence_parallel_from": least_rows, "attention_layout": layout}


# 5 KDA and 7 DSA heads, then 7 and 5; between them, all three weight formats.
CHECKPOINTS = [("small", "nvfp4"), ("dsa-first", "fp8")]
ONE_RANK = {"tp": 1, "chunk": 2048}
DIVISIONS = [
    {"tp": 1, "chunk": 16},
    {"tp": 1, "chunk": 50} | by_rows(1, "whole"),
    {"tp": 2, "chunk": 2048, "split_rows_from": 0, "overlap_from": 1, "gather": "race"}
    | by_rows(300, "whole"),
    {"tp": 3, "chunk": 50, "split_rows_from": 0} | by_rows(50, "sliced"),
    {"tp": 3, "chunk": 2048, "split_rows_from": "never", "overlap_from": 100, "gather": "direct"}
    | by_rows(300, "sliced"),
    {"tp": 4, "chunk": 16, "split_rows_from": 0, "gather": "ring"} | by_rows(1, "whole"),
    {"tp": 4, "chunk": 2048, "split_rows_from": 0, "overlap_from": 1} | by_rows("never", "sliced"),
]
SAMPLING = {"temperature": 0.9, "top_p": 0.95, "seed": 7}
# More than one chunk of the delta rule, so that decoding closes one.
NEW_TOKENS = 20


@dataclass(frozen=True)
class Model:
    install: Path
    device: str
    folder: Path
    shape: Shape

    def serve(self, **flags):
        return Server(self.install, model=self.folder, device=self.device, context=4096, **flags)

    def prompt(self, length):
        return random_prompt(self.shape, length, seed=length)


def answers(model, server):
    """Every prompt passes `index_topk`; the scored one and the greedy reply cross a page."""
    return {
        "scored": score(server, model.prompt(301)),
        "greedy": generate(server, model.prompt(247), NEW_TOKENS),
        "sampled": generate(server, model.prompt(90), NEW_TOKENS, **SAMPLING),
    }


@pytest.fixture(scope="module", params=CHECKPOINTS, ids="-".join)
def model(request, install, device, tmp_path_factory):
    name, pack = request.param
    folder = write_random_checkpoint(tmp_path_factory.mktemp(name), SHAPES[name], pack)
    return Model(install, device, folder, SHAPES[name])


@pytest.fixture(scope="module")
def one_rank(model):
    with model.serve(**ONE_RANK) as server:
        yield server


@pytest.fixture(scope="module")
def expected(model, one_rank):
    return answers(model, one_rank)


def spelled(flags):
    return "-".join(f"{name}={value}" for name, value in flags.items())


@pytest.mark.parametrize("flags", DIVISIONS, ids=spelled)
def test_ranks_chunks_and_row_splits_change_nothing(model, expected, flags):
    with model.serve(**flags) as server:
        assert answers(model, server) == expected
        by_rows_asked = flags["tp"] > 1 and flags["sequence_parallel_from"] != "never"
        assert (metrics(server)["sequence_parallel_steps_total"] > 0) == by_rows_asked


def test_a_full_chunk_scores_as_smaller_ones_do(model, one_rank):
    prompt = model.prompt(ONE_RANK["chunk"] + 53)
    with model.serve(tp=2, chunk=500, split_rows_from=700) as server:
        assert score(server, prompt) == score(one_rank, prompt)


@pytest.mark.parametrize("length", [1, 55, 247])
def test_generated_tokens_score_the_same_as_a_prompt(model, one_rank, length):
    prompt = model.prompt(length)
    reply = generate(one_rank, prompt, NEW_TOKENS, **SAMPLING)
    assert score(one_rank, prompt + reply.token_ids)[-NEW_TOKENS:] == reply.logprobs


def test_the_seed_decides_the_sample(model, one_rank):
    sample = partial(generate, one_rank, model.prompt(9), NEW_TOKENS, temperature=1.0)
    first = sample(seed=1)
    assert sample(seed=1) == first
    assert sample(seed=2).token_ids != first.token_ids


def test_other_requests_change_nothing(model, one_rank):
    # More requests than slots, so that some also start in a slot that another has used.
    requests = [
        partial(generate, token_ids=model.prompt(3), count=2 * NEW_TOKENS),
        partial(generate, token_ids=model.prompt(70), count=NEW_TOKENS, **SAMPLING),
        partial(score, token_ids=model.prompt(203)),
        partial(generate, token_ids=model.prompt(131), count=5, temperature=1.0, seed=3),
        partial(generate, token_ids=model.prompt(17), count=NEW_TOKENS),
        partial(score, token_ids=model.prompt(66)),
    ]
    alone = [request(one_rank) for request in requests]
    flags = {"chunk": 50, "split_rows_from": 0, "overlap_from": 4} | by_rows(30, "whole")
    with (
        model.serve(tp=2, parallel=4, token_budget=1e9, **flags) as server,
        ThreadPoolExecutor(len(requests)) as pool,
    ):
        assert list(pool.map(lambda request: request(server), requests)) == alone
        assert metrics(server)["sequence_parallel_steps_total"] > 0
