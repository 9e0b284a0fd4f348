"""Writes a seeded random checkpoint that is stored as one of the published packs is.

Usage: python -m tests.support.random_checkpoint DIR --shape small --format nvfp4
"""

import argparse
import random
import re
import string
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from tests.support.random_encodings import encoded
from tests.support.random_weights import random_tensor
from tools.checkpoint import config
from tools.checkpoint.encodings import BlockFp8, Encoding, Exl3, Mxfp8, Nvfp4
from tools.checkpoint.files import write_json, write_tensors
from tools.checkpoint.inventory import Entry
from tools.checkpoint.packs import PACKS, Pack
from tools.checkpoint.shape import (
    DSA_DENSE,
    DSA_MOE,
    KDA_DENSE,
    KDA_MOE,
    REAL_FOUR_LAYERS,
    Shape,
    Tower,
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
SMALL_TOWER = Tower(depth=2, width=128, mlp_width=256, merger_width=384)
SHAPES = {
    "small": _SMALL,
    "small-7-5": replace(_SMALL, kda_heads=7, dsa_heads=5),
    "dsa-first": replace(_SMALL, layers=(DSA_DENSE, KDA_MOE, DSA_MOE), kda_heads=7, dsa_heads=5),
    # The cheapest that has every kind of block for three ranks, for long campaigns of faults.
    "tiny": replace(
        _SMALL,
        layers=(KDA_DENSE, DSA_MOE),
        kda_heads=3,
        dsa_heads=3,
        dense_width=128,
        expert_width=128,
        experts=4,
        experts_per_token=2,
    ),
    # The least that four ranks can divide in EXL3's blocks of 128, and three only unevenly.
    "blocks": replace(
        _SMALL,
        layers=(KDA_DENSE, DSA_MOE),
        vocabulary=640,
        hidden=512,
        kda_heads=4,
        dsa_heads=4,
        dense_width=512,
        expert_width=512,
        experts=4,
        experts_per_token=2,
    ),
    "real": replace(REAL_FOUR_LAYERS, vocabulary=4096, index_topk=512, experts=16),
}


@dataclass(frozen=True)
class _Motley(Pack):
    """Quantises every matrix that has a module of its own, each as its name happens to choose."""

    choices: tuple[Encoding, ...] = ()

    def encoding(self, entry: Entry, shape: Shape) -> Encoding | None:
        if len(entry.dims) != 2 or not entry.name.endswith(".weight"):
            return None
        name = entry.name
        if not isinstance(self.choices[0], Exl3):  # what runs as one must share a format
            name = re.sub(r"experts\.\d+", "", name).replace("up_proj", "gate_proj")
        choice = self.choices[zlib.crc32(name.encode()) % len(self.choices)]
        return Nvfp4() if choice == Nvfp4(csf32=True) and entry.dims[0] % 32 else choice


_SCALED = (
    *(BlockFp8(writer) for writer in ("official", "modelopt", "compressed-tensors")),
    *(Mxfp8(), Nvfp4(), Nvfp4("compressed-tensors"), Nvfp4(csf32=True)),
)
_TRELLISES = tuple(Exl3(bits, book) for bits in range(2, 7) for book in ("3inst", "mcg", "mul1"))
TEST_PACKS = PACKS | {
    "motley": _Motley({}, {}, lambda _: None, choices=_SCALED),
    "exl3-motley": _Motley({}, {}, lambda _: {"quant_method": "exl3"}, choices=_TRELLISES),
}

STORAGE = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def _tensors(shape, pack, storage, seed, device):
    tensors = {}
    for entry in pack.entries(shape):
        values = random_tensor(entry, seed, device)
        if encoding := pack.encoding(entry, shape):
            tensors |= encoded(entry, values, encoding)
        else:
            tensors[entry.name] = (
                values if pack.keeps_float32(entry) else values.to(STORAGE[storage])
            )
    return tensors


def random_tokenizer(head_rows, seed=0):
    rng = random.Random(seed)
    words = ("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(head_rows))
    return train_tokenizer([" ".join(words)], head_rows)


def write_random_checkpoint(folder, shape, pack, *, storage="bf16", shards=3, seed=0, device="cpu"):
    """Fills `folder` and returns it. `storage` is the type of what the pack leaves in bfloat16."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = _tensors(shape, TEST_PACKS[pack], storage, seed, device)
    write_tensors(folder, tensors, shards)

    tokenizer = random_tokenizer(shape.vocabulary, seed)
    tokenizer.save(str(folder / "tokenizer.json"))
    stops = stop_ids(tokenizer)
    quantization = TEST_PACKS[pack].quantization_config(shape)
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
    parser.add_argument("--format", choices=TEST_PACKS, default="nvfp4")
    parser.add_argument("--storage", choices=STORAGE, default="bf16")
    parser.add_argument("--mtp", action="store_true", help="add the MTP layer")
    parser.add_argument("--vision", action="store_true", help="add a small vision tower")
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tower = SMALL_TOWER if arguments.vision else None
    write_random_checkpoint(
        arguments.folder,
        replace(SHAPES[arguments.shape], mtp=arguments.mtp, tower=tower),
        arguments.format,
        storage=arguments.storage,
        shards=arguments.shards,
        seed=arguments.seed,
        device="cuda" if torch.cuda.is_available() else "cpu",
    )


if __name__ == "__main__":
    main()
