"""The published packs' names, types and shapes bind, with no data behind them."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.server import REQUEST_SECONDS, clean_environment, flag_words
from tools.checkpoint.packs import PACKS
from tools.checkpoint.shape import REAL
from tools.checkpoint.stand_in import stand_in_tensors, write_stand_in

# Further experts would repeat these, at many times the cost.
PRUNED = replace(REAL, experts=2, experts_per_token=2)


def plan(install: Path, model: Path, ranks: int) -> subprocess.CompletedProcess[str]:
    """Sliced attention matrices are held once in all, as the other large ones are."""
    flags = flag_words(
        model=model, tp=ranks, memory=121, device="cpu", attention_layout="sliced", json=True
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
    stored_bytes = sum(tensor.bytes for tensor in tensors if "visual" not in tensor.name)
    for ranks in (2, 3, 4):
        result = plan(install, tmp_path, ranks)
        assert result.returncode == 0, result.stderr
        held = [rank["weight_bytes"] for rank in json.loads(result.stdout)["ranks"]]
        # Nothing is left out or unpacked, though small matrices are on every rank.
        assert len(held) == ranks and stored_bytes < sum(held) < 1.4 * stored_bytes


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
