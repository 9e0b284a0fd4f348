"""Writes a seeded random checkpoint that is stored as one of the published packs is.

Usage: python -m tests.support.random_checkpoint DIR --shape small --format nvfp4
"""

import argparse
import random
import re
import string
from dataclasses import replace
from pathlib import Path

import torch

from tests.support.random_weights import random_tensor
from tools.checkpoint import config
from tools.checkpoint.files import write_json, write_tensors
from tools.checkpoint.inventory import inventory, layer_prefix
from tools.checkpoint.quantise import quantise_fp8, quantise_nvfp4
from tools.checkpoint.shape import (
    DSA_DENSE,
    DSA_MOE,
    KDA_DENSE,
    KDA_MOE,
    REAL_FOUR_LAYERS,
    Attention,
    Shape,
)
from tools.checkpoint.tokenizer import ADDED_TOKENS, SPARE_ROWS, stop_ids, train_tokenizer

# Head counts and widths that no rank count from 2 to 4 divides evenly.
_SMALL = Shape(
    layers=(KDA_DENSE, KDA_MOE, DSA_MOE),
    vocabulary=704,
    hidden=256,
    kda_heads=5,
    dsa_heads=7,
    q_rank=128,
    index_topk=64,
    dense_width=640,
    expert_width=384,
    experts=8,
    experts_per_token=3,
)
SHAPES = {
    "small": _SMALL,
    "small-7-5": replace(_SMALL, kda_heads=7, dsa_heads=5),
    "dsa-first": replace(_SMALL, layers=(DSA_DENSE, KDA_MOE, DSA_MOE), kda_heads=7, dsa_heads=5),
    "real": replace(REAL_FOUR_LAYERS, vocabulary=4096, index_topk=512, experts=16),
}

# The linears that the official FP8 pack and NVIDIA's NVFP4 pack quantise.
QUANTISED = {
    "bf16": None,
    "fp8": re.compile(r"\.mlp\.|\.(q_a_proj|q_b_proj|kv_a_proj_with_mqa)\."),
    "nvfp4": re.compile(r"\.mlp\.(?!shared_experts)"),
}
FORMATS = tuple(QUANTISED)

# Endings of the tensors that each pack keeps in float32.
_ALWAYS_FLOAT32 = ("A_log", "dt_bias", "e_score_correction_bias")
FLOAT32_ENDINGS = {
    "bf16": (*_ALWAYS_FLOAT32, "_base", "_scale"),
    "fp8": (*_ALWAYS_FLOAT32, "_base", "_scale"),
    "nvfp4": (*_ALWAYS_FLOAT32, "conv1d.weight"),
}

STORAGE = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}

VISION_TENSORS = {
    "model.visual.patch_embed.proj.weight": (8, 3, 2, 14, 14),
    "model.visual.blocks.0.attn.qkv.weight": (24, 8),
    "model.visual.blocks.0.mlp.down_proj.bias": (8,),
}


def _is_quantised(entry, shape, pack):
    if not entry.linear or QUANTISED[pack] is None:
        return False
    if pack == "nvfp4" and entry.name.startswith(layer_prefix(len(shape.layers))):
        return False
    if pack == "fp8" and entry.name.endswith(".o_proj.weight"):
        kda_layers = tuple(layer_prefix(index) for index in shape.layers_with(Attention.KDA))
        return not entry.name.startswith(kda_layers)
    return QUANTISED[pack].search(entry.name) is not None


def _quantise(entry, matrix, pack):
    if pack == "fp8":
        return quantise_fp8(entry.module, matrix)
    # Only 4-bit activations use `input_scale`. Any value but 1 shows a reader that applies it.
    unused = {f"{entry.module}.input_scale": torch.tensor(0.0123)}
    return quantise_nvfp4(entry.module, matrix) | unused


def _tensors(shape, pack, storage, seed, device):
    tensors = {}
    for entry in inventory(shape):
        values = random_tensor(entry, seed, device)
        if _is_quantised(entry, shape, pack):
            tensors |= _quantise(entry, values, pack)
        elif entry.name.endswith(FLOAT32_ENDINGS[pack]):
            tensors[entry.name] = values
        else:
            tensors[entry.name] = values.to(STORAGE[storage])
    return tensors


def _quantization_config(shape, pack):
    linears = (entry for entry in inventory(shape) if entry.linear)
    plain = [entry.module for entry in linears if not _is_quantised(entry, shape, pack)]
    if pack == "bf16":
        return None
    return config.fp8_quantization(plain) if pack == "fp8" else config.nvfp4_quantization(plain)


def random_tokenizer(head_rows, seed=0):
    rng = random.Random(seed)
    words = ("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(head_rows))
    return train_tokenizer([" ".join(words)], head_rows)


def write_random_checkpoint(
    folder, shape, pack, *, storage="bf16", vision=False, shards=3, seed=0, device="cpu"
):
    """Fills `folder` and returns it. `storage` is the type of what the pack leaves in bfloat16."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = _tensors(shape, pack, storage, seed, device)
    if vision:
        for name, dims in VISION_TENSORS.items():
            tensors[name] = torch.full(dims, torch.nan, dtype=torch.bfloat16)
    write_tensors(folder, tensors, shards)

    tokenizer = random_tokenizer(shape.vocabulary, seed)
    tokenizer.save(str(folder / "tokenizer.json"))
    stops = stop_ids(tokenizer)
    quantization = _quantization_config(shape, pack)
    write_json(folder / "config.json", config.model_config(shape, stops, quantization))
    write_json(folder / "generation_config.json", config.generation_config(stops))
    return folder


def random_prompt(shape, length, seed=0):
    """Ids of ordinary tokens: neither added ones nor the head's spare rows."""
    ordinary = shape.vocabulary - SPARE_ROWS - len(ADDED_TOKENS)
    return random.Random(seed).choices(range(ordinary), k=length)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="small")
    parser.add_argument("--format", choices=FORMATS, default="nvfp4")
    parser.add_argument("--storage", choices=STORAGE, default="bf16")
    parser.add_argument("--mtp", action="store_true", help="add the MTP layer")
    parser.add_argument("--vision", action="store_true", help="add a few vision tensors")
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_random_checkpoint(
        arguments.folder,
        replace(SHAPES[arguments.shape], mtp=arguments.mtp),
        arguments.format,
        storage=arguments.storage,
        vision=arguments.vision,
        shards=arguments.shards,
        seed=arguments.seed,
        device="cuda" if torch.cuda.is_available() else "cpu",
    )


if __name__ == "__main__":
    main()
