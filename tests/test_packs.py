"""Every published pack, and every format for every matrix, is read as its makers meant it."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.support.completions import metrics, score
from tests.support.dequantise import csf32_scales, exl3_codebook
from tests.support.oracle import assert_matches_transformers
from tests.support.page_cache import cached_bytes, can_evict
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server
from tools.checkpoint.csf32 import pack_csf32
from tools.checkpoint.files import INDEX_FILE

SHAPE = SHAPES["blocks"]


@pytest.mark.parametrize(
    ("pack", "rank_counts"),
    [
        ("redhat", [2]),
        ("fp4local", [2]),
        ("exl3-full", [3]),
        ("motley", [1, 2, 3, 4]),
        ("exl3-motley", [1, 2, 3, 4]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pack_is_the_dequantised_model_on_any_ranks(
    install: Path, device: str, tmp_path: Path, pack: str, rank_counts: list[int]
) -> None:
    # Two packs store the MTP layer unlike their trunks.
    shape = replace(SHAPE, mtp=pack in ("redhat", "fp4local"))
    folder = write_random_checkpoint(tmp_path / "model", shape, pack)
    # Most rows see only the indexer's picks, so that its matrices count too.
    prompt, runs = random_prompt(shape, 150), []
    for ranks in rank_counts:
        flags = {"tp": ranks, "context": 256, "parallel": 1, "expert_form": "tiled"}
        flags |= {
            "sequence_parallel_from": len(prompt),
            "attention_layout": "sliced" if ranks == 4 else "whole",
        }
        with Server(install, model=folder, device=device, **flags) as server:
            runs.append(score(server, prompt))
            # A row less keeps the step from being sequence parallel.
            assert score(server, prompt[:-1]) == runs[-1][:-1]
            assert metrics(server)["sequence_parallel_steps_total"] == (ranks > 1)
    assert all(run == runs[0] for run in runs)
    assert_matches_transformers(runs[0], folder, prompt, device)
    shutil.rmtree(folder)


def test_a_hub_snapshot_loads_alike_and_stays_out_of_the_page_cache(
    install: Path, tmp_path: Path
) -> None:
    """Links to blobs, a shard in a subfolder, another outside the index, and JSON from Windows."""
    original = write_random_checkpoint(tmp_path / "blobs", SHAPES["small"], "nvfp4")
    first, second, _ = shards = sorted(original.glob("*.safetensors"))
    places = {first.name: "tensors/first.safetensors", second.name: "kpool_aux.safetensors"}
    snapshot = tmp_path / "snapshot"
    (snapshot / "tensors").mkdir(parents=True)
    for path in original.iterdir():
        link = snapshot / places.get(path.name, path.name)
        if path.suffix != ".json":
            link.symlink_to(os.path.relpath(path, link.parent))
            continue
        content = json.loads(path.read_text())
        if path.name == INDEX_FILE:
            files = content["weight_map"].items()
            content["weight_map"] = {n: places.get(f, f) for n, f in files if f != second.name}
        link.write_text(json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n")

    evictable = can_evict(shards)
    runs = []
    for model in (original, snapshot):
        for shard in shards:
            shard.read_bytes()
        assert cached_bytes(shards) > 0
        with Server(install, model=model, device="cpu", tp=2, context=256) as server:
            runs.append(score(server, random_prompt(SHAPES["small"], 20)))
        assert cached_bytes(shards) == 0 or not evictable
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("codebook", "bits"),
    [
        ("3inst", [0x3A25, 0xBB5B, 0xC066, 0xB110]),
        ("mcg", [0x3F60, 0x304E, 0x3E0F, 0x3ACD]),
        ("mul1", [0xC2E8, 0x3921, 0xB89E, 0xB936]),
    ],
)
def test_the_oracles_codebooks_have_the_known_values(codebook: str, bits: list[int]) -> None:
    assert exl3_codebook(codebook)[[0, 1, 0x1234, 0xFFFF]].view(torch.uint16).tolist() == bits


def test_the_oracle_unpacks_scales_with_exceptions_pages_and_a_short_band() -> None:
    generator = torch.Generator().manual_seed(0)
    scales = (100 + 6 * torch.randn(160, 72, generator=generator)).byte()
    parts = [torch.from_numpy(part) for part in pack_csf32(scales.numpy())]
    assert len(parts[2]) == 2 and len(parts[4]) > 1000
    assert torch.equal(csf32_scales(parts, 72), scales)


@pytest.mark.parametrize(("pack", "sharing_layers"), [("exl3", 2), ("exl3-full", 0)])
def test_exl3_rows_that_are_rotated_ahead_keep_their_bits(
    install: Path, device: str, tmp_path: Path, pack: str, sharing_layers: int
) -> None:
    """Tiled experts have their inputs rotated ahead, and streamed ones never do."""
    shape = replace(SHAPE, mtp=True)
    folder = write_random_checkpoint(tmp_path / "model", shape, pack)
    prompt, runs = random_prompt(shape, 40), []
    for flags in (
        {"tp": 1, "expert_form": "streamed"},
        {"tp": 3, "expert_form": "tiled", "sequence_parallel_from": 8},
    ):
        with Server(install, model=folder, device=device, context=256, **flags) as server:
            server.wait_for_log(f"share their input rotation in {sharing_layers} of 2 layers")
            runs.append(score(server, prompt))
    assert runs[1] == runs[0]
    shutil.rmtree(folder)
