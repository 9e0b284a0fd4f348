"""`--dense` quantises as the published formats do, and alike on any number of ranks."""

import re

import pytest
from safetensors.torch import load_file, save_file

from tests.support.completions import metrics, score
from tests.support.oracle import assert_matches_transformers
from tests.support.quantisers import fp8_weights, nvfp4_weights
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server

SHAPE = SHAPES["small"]
PROJECTION = re.compile(r"(\.(q|k|v|o|q_a|q_b|gate|up|down)_proj|lm_head)\.weight$")


@pytest.mark.parametrize(("dense", "stated"), [("fp8", fp8_weights), ("nvfp4", nvfp4_weights)])
def test_dense_is_the_model_with_rounded_projections(install, device, tmp_path, dense, stated):
    folder = write_random_checkpoint(tmp_path, SHAPE, "bf16", shards=1)
    prompt, runs = random_prompt(SHAPE, 100), []
    for ranks in (1, 3):
        flags = {"tp": ranks, "dense": dense, "expert_form": "streamed"}
        flags |= {"chunk": 64, "sequence_parallel_from": 64, "attention_layout": "whole"}
        with Server(install, model=folder, device=device, context=256, **flags) as server:
            runs.append(score(server, prompt))
            assert metrics(server)["sequence_parallel_steps_total"] == (ranks > 1)
    assert runs[0] == runs[1]

    tensors = {
        name: stated(tensor.float())[1] if PROJECTION.search(name) else tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    assert_matches_transformers(runs[0], folder, prompt, device)
