"""The engine computes the model that transformers computes."""

import shutil
from dataclasses import replace

import pytest

from tests.support.completions import score
from tests.support.oracle import assert_matches_transformers
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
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
    shape = replace(SHAPES["small"], mtp=True)
    write_random_checkpoint(folder, shape, "nvfp4", vision=True)
    check(install, device, folder, shape)


@pytest.mark.parametrize("pack", FORMATS)
def test_real_widths(install, device, folder, pack):
    if device == "cpu":
        pytest.skip("the real widths need a GPU")
    write_random_checkpoint(folder, SHAPES["real"], pack, device=device)
    check(install, device, folder, SHAPES["real"])
