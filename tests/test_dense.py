"""`--dense` quantises as the published formats do, and alike on any number of ranks."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.completions import metrics, score
from tests.support.dequantise import E2M1
from tests.support.oracle import assert_matches_transformers
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server

SHAPE = SHAPES["small"]
PROJECTION = re.compile(r"(\.(q|k|v|o|q_a|q_b|gate|up|down)_proj|lm_head)\.weight$")


def e4m3(values):
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def as_fp8(matrix):
    blocks = matrix.unflatten(1, (-1, 128)).unflatten(0, (-1, 8))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    return (e4m3(blocks / scales) * scales).reshape(matrix.shape)


def as_nvfp4(matrix):
    blocks, overall = matrix.unflatten(1, (-1, 16)), matrix.abs().max() / (6 * 448)
    scales = e4m3(blocks.abs().amax(2, keepdim=True) / 6 / overall) * overall
    even_codes_first = torch.tensor(E2M1[0::2] + E2M1[1::2])
    nearest = ((blocks / scales).abs()[..., None] - even_codes_first).abs().argmin(-1)
    return (even_codes_first[nearest] * blocks.sign() * scales).reshape(matrix.shape)


@pytest.mark.parametrize(("dense", "rounded"), [("fp8", as_fp8), ("nvfp4", as_nvfp4)])
def test_dense_is_the_model_with_rounded_projections(install, device, tmp_path, dense, rounded):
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
        name: rounded(tensor.float()) if PROJECTION.search(name) else tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    assert_matches_transformers(runs[0], folder, prompt, device)
