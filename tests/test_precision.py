"""Each precision is the model that it is said to be, and keeps the one answer."""

import os
import signal
from dataclasses import replace

import pytest
import torch

from tests.support.completions import generate, metrics, score, streamed_through
from tests.support.oracle import FLOAT32_ERROR, Oracle, assert_within_bfloat16, median_error
from tests.support.quantised_oracle import QuantisedOracle
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import REQUEST_SECONDS, Server
from tools.checkpoint.shape import DSA_MOE, KDA_DENSE, KDA_MOE

# Three ranks divide these widths unevenly, and with 8-bit activations the fourth has no share of an
# expert. Four heads and eight experts let the rows' owners run the small projections.
SHAPE = replace(SHAPES["small"], layers=(KDA_DENSE, DSA_MOE), kda_heads=4, dsa_heads=5, mtp=True)
FLAGS = {"context": 512, "expert_form": "streamed", "parallel": 2}
DIVISIONS = [
    {"tp": 2, "sequence_parallel_from": 30, "attention_layout": "whole", "overlap_from": 1},
    {"tp": 3, "chunk": 50, "sequence_parallel_from": 50, "attention_layout": "sliced"},
    {"tp": 4, "chunk": 16, "sequence_parallel_from": 1, "expert_form": "tiled"},
]
PRECISIONS = {
    "balanced": {"precision": "balanced"},
    "fast": {"precision": "fast"},
    "4bit": {"dense": "nvfp4", "activations": "8bit"},
}
PROMPT, NEW_TOKENS = random_prompt(SHAPE, 72), 18
SAMPLING = {"temperature": 2.0, "seed": 7}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """NVFP4 experts and dense MLP, and bf16 for `--dense` to quantise."""
    return write_random_checkpoint(tmp_path_factory.mktemp("precision"), SHAPE, "nvfp4")


@pytest.fixture(scope="module", params=PRECISIONS)
def precision(request, install, device, checkpoint):
    """Gives a way to serve the precision, and the reply of one rank without drafts."""

    def serve(**flags):
        settings = {"model": checkpoint, "device": device, **PRECISIONS[request.param]}
        return Server(install, **settings | FLAGS | flags)

    with serve(drafts=0) as server:
        reply = generate(server, PROMPT, NEW_TOKENS, **SAMPLING)
        assert score(server, PROMPT + reply.token_ids)[-NEW_TOKENS:] == reply.logprobs
    return serve, reply


@pytest.mark.parametrize("flags", DIVISIONS, ids=lambda flags: f"tp{flags['tp']}")
def test_ranks_layouts_drafts_and_cache_hits_change_nothing(precision, flags):
    serve, expected = precision
    with serve(**flags) as server:
        for _ in range(2):
            assert generate(server, PROMPT, NEW_TOKENS, **SAMPLING) == expected
        counts = metrics(server)
    assert counts["sequence_parallel_steps_total"] > 0
    assert counts["cached_tokens_total"] > 0
    assert counts['draft_tokens_total{outcome="accepted"}'] > 0


def test_every_matrix_may_have_quantised_inputs_of_its_own_kind(install, device, tmp_path):
    """Then no two GEMMs share a launch, though several write one tensor that is to be gathered."""
    shape = replace(SHAPE, layers=(DSA_MOE,), dsa_heads=2, experts=6)
    folder, replies = write_random_checkpoint(tmp_path, shape, "motley"), []
    for division in ({}, DIVISIONS[0]):
        flags = FLAGS | division | {"model": folder, "device": device, "activations": "8bit"}
        with Server(install, **flags) as server:
            replies.append(generate(server, PROMPT, 4))
    assert replies[0] == replies[1]


def test_scratch_holds_a_full_chunk_whoever_quantises_the_experts(install, device, tmp_path):
    """Tiled experts quantise their own outputs, and streamed ones need room for them in bf16 too.
    These experts are so wide that their block takes the most scratch."""
    shape = replace(SHAPE, layers=(KDA_MOE,), mtp=False, experts=4, expert_width=2048)
    folder, replies = write_random_checkpoint(tmp_path, shape, "nvfp4"), []
    for form in ("tiled", "streamed"):
        flags = {"model": folder, "device": device, "chunk": 32, "expert_form": form}
        with Server(install, **FLAGS | PRECISIONS["fast"] | flags) as server:
            replies.append(generate(server, PROMPT, 2))
            assert metrics(server)["recoveries_total"] == 0
    assert replies[0] == replies[1]


def test_a_killed_rank_changes_nothing(precision):
    serve, expected = precision
    with serve(tp=2, chunk=16, recovery_interval=32) as server:
        faults = {1: lambda: os.kill(server.worker_pids[0], signal.SIGKILL)}
        assert streamed_through(server, faults, PROMPT, NEW_TOKENS, **SAMPLING) == expected
        counts = metrics(server)
    assert counts["recoveries_total"] == 1
    assert counts["replayed_tokens_total"] < len(PROMPT)


@pytest.mark.parametrize(
    ("pack", "flags"),
    [
        ("nvfp4", {"kv_cache": "fp8", "activations": "bf16"}),
        # This pack has FP8, MXFP8 and NVFP4 matrices.
        ("fp4local", {"kv_cache": "bf16", "activations": "8bit"}),
    ],
    ids=["kv-cache", "activations"],
)
def test_the_model_is_transformers_with_the_quantiser_applied(
    install, device, tmp_path, pack, flags
):
    """A value near a rounding boundary may round the other way in transformers, which disturbs all
    that follows it. So the prompts are short, and most rows, not all, must match in float32."""
    folder = write_random_checkpoint(tmp_path, replace(SHAPE, mtp=False), pack)
    length, count = (3, 10) if device == "cpu" else (60, 4)
    prompts = [random_prompt(SHAPE, length, seed) for seed in range(count)]

    def of_all(logprobs_of):
        return [value for prompt in prompts for value in logprobs_of(prompt)]

    # The preset's `--dense` is overridden, since the oracle reads the weights as they are stored.
    settings = {"precision": "fast", "dense": "stored", **flags}
    with Server(install, model=folder, device=device, **FLAGS, **settings) as server:
        actual = of_all(lambda prompt: score(server, prompt))
    reference = of_all(QuantisedOracle(folder, device=device, **flags).token_logprobs)
    if device == "cpu":
        unquantised = of_all(Oracle(folder).token_logprobs)
        errors = median_error(actual, reference), median_error(actual, unquantised)
        print("median errors, with the quantiser and without:", errors)
        assert errors[0] < FLOAT32_ERROR < errors[1] / 20
    else:
        rounded = of_all(QuantisedOracle(folder, torch.bfloat16, device, **flags).token_logprobs)
        assert_within_bfloat16(actual, rounded, reference)


def test_a_worker_with_another_precision_is_refused(install):
    listen = {"listen": "tcp://127.0.0.1:0", "wait": False, "context": 256}
    with Server(install, precision="balanced", **listen) as server:
        endpoint = control_endpoint(server)
        with remote_worker(install, endpoint, precision="fast") as worker:
            assert worker.wait(REQUEST_SECONDS) == 1
            assert "--activations is 8bit and the coordinator's is bf16" in worker.stderr.read()
        with remote_worker(install, endpoint, kv_cache="fp8"):
            server.wait_until_healthy()


def test_local_workers_follow_a_flag_that_overrides_a_variable(install):
    variables = {"LOCKSTEP_PRECISION": "fast", "LOCKSTEP_DENSE": "nvfp4"}
    with Server(install, env=variables, dense="stored", device="cpu", context=256) as server:
        assert len(generate(server, [5], 1).token_ids) == 1
