"""The engine computes the model that transformers computes."""

import math
import shutil
from dataclasses import replace

import pytest
import torch

from tests.support.completions import score
from tests.support.oracle import (
    FLOAT32_TIE,
    Oracle,
    TopKChoices,
    assert_matches_transformers,
    assert_within_bfloat16,
    assert_within_float32,
)
from tests.support.random_checkpoint import (
    SHAPES,
    SMALL_TOWER,
    random_prompt,
    write_random_checkpoint,
)
from tests.support.server import Server

# test_packs.py has the others.
FORMATS = ("bf16", "fp8", "nvfp4")


@pytest.fixture
def folder(tmp_path):
    """Removed afterwards, since a checkpoint of the real widths takes gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def check(install, device, folder, shape, tp=1):
    # Most rows see only the indexer's picks, and the last pool and chunk are left open.
    prompt = random_prompt(shape, 5 * shape.index_topk + 7)
    with Server(install, model=folder, device=device, tp=tp, context=4096) as server:
        logprobs = score(server, prompt)
    assert_matches_transformers(logprobs, folder, prompt, device)


@pytest.mark.parametrize("pack", FORMATS)
@pytest.mark.parametrize("name", ["small", "dsa-first"])
def test_small_shapes(install, device, folder, name, pack):
    write_random_checkpoint(folder, SHAPES[name], pack)
    check(install, device, folder, SHAPES[name])


@pytest.mark.parametrize("storage", ["f16", "f32"])
def test_other_storage_types_in_one_file(install, device, folder, storage):
    write_random_checkpoint(folder, SHAPES["small-7-5"], "bf16", storage=storage, shards=1)
    check(install, device, folder, SHAPES["small-7-5"], tp=2)


def test_mtp_and_vision_tensors_leave_the_trunk_alone(install, device, folder):
    shape = replace(SHAPES["small"], mtp=True, tower=SMALL_TOWER)
    write_random_checkpoint(folder, shape, "nvfp4")
    check(install, device, folder, shape)


@pytest.mark.parametrize("pack", FORMATS)
def test_real_widths(install, device, folder, pack):
    if device == "cpu":
        pytest.skip("the real widths need a GPU")
    write_random_checkpoint(folder, SHAPES["real"], pack, device=device)
    check(install, device, folder, SHAPES["real"])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_random_checkpoint(tmp_path_factory.mktemp("small"), SHAPES["small"], "bf16")


@pytest.mark.parametrize("error", [1e-4, math.nan])
def test_the_cpus_bound_catches_one_wrong_row(small, error):
    oracle, prompt = Oracle(small), random_prompt(SHAPES["small"], 20)
    logprobs = oracle.token_logprobs(prompt)
    logprobs[11] += error
    with pytest.raises(AssertionError, match="row 11 is off"):
        assert_within_float32(logprobs, oracle, prompt)


def test_the_cpus_bound_allows_the_other_choice_only_in_a_tie(small):
    oracle, prompt = Oracle(small), random_prompt(SHAPES["small"], 20)
    router = oracle.model.layers[1].mlp.gate
    with torch.no_grad():
        for values in (router.weight, router.e_score_correction_bias):
            values[1::2] = values[0::2]
    with TopKChoices() as choices:
        plain = oracle.token_logprobs(prompt)
    # Pairs of experts score alike and three are picked, so that router ties in every row. The last
    # call is the next layer's router, which does not.
    margins = {choice: margin for choice, margin in choices.margins.items() if choice[1] == 5}
    tie, clear = min(margins, key=margins.get), max(margins)
    assert margins[tie] < FLOAT32_TIE < margins[clear]

    with TopKChoices([tie]):
        logprobs = oracle.token_logprobs(prompt)
    assert abs(logprobs[5] - plain[5]) > 1e-3
    assert_within_float32(logprobs, oracle, prompt)
    with TopKChoices([clear]):
        logprobs = oracle.token_logprobs(prompt)
    with pytest.raises(AssertionError, match="row 5 is off"):
        assert_within_float32(logprobs, oracle, prompt)


def test_the_gpus_bound_catches_what_a_median_misses():
    reference = [0.0] * 300
    rounded = [0.5 if row % 12 == 0 else 0.02 for row in range(300)]
    assert_within_bfloat16(rounded[::-1], rounded, reference)
    with pytest.raises(AssertionError, match="assert 75 <= "):
        assert_within_bfloat16(
            [0.5 if row % 4 == 0 else 0.02 for row in range(300)], rounded, reference
        )
