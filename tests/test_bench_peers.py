"""tools.bench.peers on the CPU, at small sizes."""

import dataclasses
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from tools.bench.peers import kernels, layers
from tools.bench.peers.__main__ import table
from tools.bench.peers.lockstep import chosen_cases, known_cases
from tools.bench.peers.runner import Outcome, run_trials
from tools.bench.peers.timing import CaptureError, Style, Work, median_of
from tools.bench.peers.trials import TRIALS, Trial
from tools.checkpoint.shape import REAL_FOUR_LAYERS, Tower

SMALL = dataclasses.replace(
    REAL_FOUR_LAYERS,
    vocabulary=64,
    hidden=128,
    kda_heads=1,
    dsa_heads=1,
    q_rank=128,
    index_topk=64,
    dense_width=128,
    expert_width=128,
    experts=8,
    experts_per_token=2,
)

# Stands in for lockstep-bench, and fails after its first case.
BROKEN_BENCH = r"""#!/bin/sh
if [ "$1" = --help ]; then
    printf 'usage\n\ncases (default: all):\n  one.a   first work\n  one.b   second work\n'
    exit
fi
echo '{"case": "one.a", "us": 1234.5, "limit_us": null, "gpu": "Test GPU"}'
exit 1
"""


def test_the_median_leaves_out_the_first_sample_and_stops_at_the_budget():
    assert median_of(iter([9e5, 3, 1, 2]).__next__) == 2
    assert median_of(iter(range(22)).__next__) == 11


def test_torch_forms_give_results_of_the_cases_shapes():
    assert kernels.torch_index(3, 40, 8).call().indices.shape == (3, 8)
    assert (kernels.torch_top_k(2, 64, 8, 0.125).call().values % 0.125 == 0).all()
    assert kernels.torch_sort(500, 4).call().values.unique_consecutive().tolist() == [0, 1, 2, 3]
    distinct = kernels.torch_rows(16, 16, 8, torch.bfloat16).call()
    assert (distinct.dtype, distinct.unique(dim=0).shape) == (torch.bfloat16, (16, 8))
    assert kernels.torch_rows(64, 4, 1, torch.float32).call().shape == (64, 1)
    assert kernels.cublas_dense(2, 16, 24).call().shape == (2, 24)


@torch.no_grad()
def test_transformers_decodes_at_the_same_position_every_time():
    assert layers.transformers_prompt(SMALL, 20).call().last_hidden_state.shape == (1, 20, 128)
    decode = layers.transformers_decode(SMALL, 20)
    for _ in range(2):
        decode.reset()
        assert decode.call().past_key_values.get_seq_length() == 21


@torch.no_grad()
def test_transformers_gives_an_embedding_for_each_token_of_an_image():
    tower = Tower(depth=1, width=128, mlp_width=128, merger_width=128)
    assert layers.transformers_tower(tower, 256, 2, 3).call().pooler_output.shape == (6, 256)


def missing_peer():
    raise ModuleNotFoundError("No module named 'absent'")


def uncapturable_once(marker):
    if not marker.exists():
        marker.touch()
        raise CaptureError("operation not permitted when stream is capturing")
    return Work(int)


def test_a_failing_peer_is_named_and_spares_the_rest(tmp_path):
    trials = [
        Trial("a", "missing", missing_peer),
        Trial("a", "crashing", partial(os._exit, 1)),
        Trial("b", "uncapturable", partial(uncapturable_once, tmp_path / "tried")),
        Trial("b", "sound", partial(kernels.torch_sort, 16, 4), Style.REPEATED),
    ]
    missing, crashing, uncapturable, sound = run_trials(trials, "cpu")
    assert (missing.us, missing.failure) == (None, "ModuleNotFoundError: No module named 'absent'")
    assert "crashed" in crashing.failure
    assert uncapturable.us > 0 and uncapturable.eager
    assert sound.us > 0 and not sound.eager


def test_the_longest_case_runs_only_when_named():
    known = ["sort.2048", "share.decode", "share.million"]
    assert chosen_cases(known, []) == known[:2]
    assert chosen_cases(known, ["share.million", "sort.*"]) == ["sort.2048", "share.million"]
    with pytest.raises(ValueError, match='no case "shar"'):
        chosen_cases(known, ["shar"])


def test_every_trial_is_of_a_case_that_lockstep_bench_has(install):
    bench = install / "bin/lockstep-bench"
    if not bench.exists():
        pytest.skip("built without CUDA")
    assert {trial.case for trial in TRIALS} <= set(known_cases(bench))


def test_the_table_holds_every_peer_or_its_failure():
    results = [{"case": "a", "us": 12.34, "limit_us": 1000.0, "gpu": "Test GPU"}]
    outcomes = [
        Outcome("a", "one", 2500.4),
        Outcome("a", "two", 7.0, eager=True),
        Outcome("a", "three", failure="not installed"),
    ]
    lines = table(results, {"a": "some work"}, outcomes).splitlines()
    assert lines[4] == "| `a` | some work | 12.3 | 1,000 | 2,500 / 7.0 | one / two (eager) |"
    assert lines[-1] == "- three on `a`: not installed"


def test_a_failing_lockstep_bench_keeps_its_finished_cases(tmp_path):
    bench, lines = tmp_path / "bench", tmp_path / "results.jsonl"
    bench.write_text(BROKEN_BENCH)
    bench.chmod(0o755)
    command = [sys.executable, "-m", "tools.bench.peers", bench, "--json", lines, "one.*"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent)
    assert "| `one.a` | first work | 1,234 | - | - | - |" in done.stdout
    assert done.returncode == 1 and "did not finish one.b" in done.stderr
    assert len(lines.read_text().splitlines()) == 1
