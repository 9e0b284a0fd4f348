"""The published packs' names, types and shapes bind, with no data behind them."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.server import REQUEST_SECONDS, clean_environment, flag_words
from tools.checkpoint.encodings import Stored
from tools.checkpoint.inventory import VISION
from tools.checkpoint.packs import PACKS
from tools.checkpoint.shape import REAL
from tools.checkpoint.stand_in import stand_in_tensors, write_stand_in

# Further experts would repeat these, at many times the cost.
PRUNED = replace(REAL, experts=2, experts_per_token=2)
TOWER_ALONE = replace(PRUNED, layers=PRUNED.layers[:1], mtp=False)


def plan(
    install: Path, model: Path, ranks: int, **more: object
) -> subprocess.CompletedProcess[str]:
    """Sliced attention matrices are held once in all, as the other large ones are."""
    flags = flag_words(
        model=model,
        tp=ranks,
        memory=121,
        device="cpu",
        attention_layout="sliced",
        json=True,
        **more,
    )
    return subprocess.run(
        [install / "bin/lockstep", "plan", *flags],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )


@pytest.mark.parametrize(
    ("pack", "count", "payload_bytes"),
    [
        ("fp8", 76_108, 328_326_771_576),
        ("nvfp4", 147_661, None),
        ("redhat", 148_498, None),
        ("libertai", 150_226, None),
        ("exl3", 150_226, 175_622_979_576),
        ("fp4local", 295_041, None),
    ],
)
def test_a_stand_in_has_the_published_totals(
    pack: str, count: int, payload_bytes: int | None
) -> None:
    one, two = (stand_in_tensors(PACKS[pack], replace(REAL, experts=n)) for n in (1, 2))
    assert len(one) + (REAL.experts - 1) * (len(two) - len(one)) == count
    first, second = (sum(tensor.bytes for tensor in tensors) for tensors in (one, two))
    assert payload_bytes in (None, first + (REAL.experts - 1) * (second - first))


@pytest.mark.parametrize("pack", [name for name in PACKS if name != "bf16"])
def test_every_pack_plans(install: Path, tmp_path: Path, pack: str) -> None:
    tensors = stand_in_tensors(PACKS[pack], PRUNED)
    write_stand_in(tmp_path, PACKS[pack], PRUNED, tensors=tensors)
    stored_bytes = sum(tensor.bytes for tensor in tensors if VISION not in tensor.name)
    tower_bytes = sum(tensor.bytes for tensor in tensors) - stored_bytes
    for ranks in (2, 3, 4):
        result = plan(install, tmp_path, ranks)
        assert result.returncode == 0, result.stderr
        figures = json.loads(result.stdout)
        held = [rank["weight_bytes"] for rank in figures["ranks"]]
        assert figures["vision_bytes"] > tower_bytes
        # Nothing is left out or unpacked, though small matrices and the tower are on every rank.
        text_bytes = sum(held) - ranks * tower_bytes
        assert len(held) == ranks and stored_bytes < text_bytes < 1.4 * stored_bytes


@pytest.mark.parametrize(
    ("pack", "ending"),
    [
        ("redhat", "layers.44.mlp.experts.1.up_proj.weight_packed"),
        ("fp4local", "layers.3.mlp.experts.0.down_proj.weight_scale.csf32_bases"),
        ("exl3-full", "layers.45.eh_proj.trellis"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_named(
    install: Path, tmp_path: Path, pack: str, ending: str
) -> None:
    tensors = stand_in_tensors(PACKS[pack], PRUNED)
    (victim,) = (tensor for tensor in tensors if tensor.name.endswith(ending))
    tensors.remove(victim)
    misshapen = replace(victim, dims=(victim.dims[0] // 2, *victim.dims[1:]))
    for cause, rest in (
        (f"lacks the tensor {victim.name}\n", []),
        (f"{victim.name} has shape", [misshapen]),
    ):
        write_stand_in(tmp_path, PACKS[pack], PRUNED, tensors=tensors + rest)
        result = plan(install, tmp_path, 2)
        assert result.returncode == 1 and cause in result.stderr


def test_dense_leaves_the_tower_as_it_is(install: Path, tmp_path: Path) -> None:
    write_stand_in(tmp_path, PACKS["nvfp4"], TOWER_ALONE)
    stored, dense = (
        json.loads(plan(install, tmp_path, 2, dense=how).stdout) for how in ("stored", "nvfp4")
    )
    assert stored["vision_bytes"] == dense["vision_bytes"] > 1 << 30
    assert stored["ranks"][0]["weight_bytes"] > dense["ranks"][0]["weight_bytes"]


@pytest.mark.parametrize(
    ("name", "dims", "cause"),
    [
        ("downsample.weight", (4096, 2, 2, 1024), "has shape [4096, 2, 2, 1024]"),
        ("patch_embed.proj.weight", (1024, 3, 14, 14), "has shape [1024, 3, 14, 14]"),
        ("blocks.23.mlp.up_proj.bias", None, "lacks the tensor"),
        ("merger.proj.bias", (4096,), "has no known meaning"),
    ],
)
def test_a_faulty_tower_is_named_and_leaves_the_text_model(
    install: Path, tmp_path: Path, name: str, dims: tuple[int, ...] | None, cause: str
) -> None:
    tensors = stand_in_tensors(PACKS["nvfp4"], TOWER_ALONE)
    tensors = [tensor for tensor in tensors if tensor.name != VISION + name]
    tensors += [Stored(VISION + name, "BF16", dims)] if dims else []
    write_stand_in(tmp_path, PACKS["nvfp4"], TOWER_ALONE, tensors=tensors)
    result = plan(install, tmp_path, 2)
    assert result.returncode == 0 and json.loads(result.stdout)["vision_bytes"] == 0
    assert result.stderr.count(cause) == 1 and VISION + name in result.stderr
