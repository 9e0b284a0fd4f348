"""`lockstep plan` foretells the memory plan from headers alone, and says what would fit."""

import json
import subprocess

import pytest

from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words
from tools.checkpoint.packs import PACKS
from tools.checkpoint.stand_in import write_stand_in

MIB, GIB = 1 << 20, 1 << 30
SMALL = {"device": "cpu", "chunk": 16, "parallel": 1, "context": 4096}


def plan(install, *words, base=SMALL, **flags):
    return subprocess.run(
        [install / "bin/lockstep", "plan", *flag_words(**base | flags), *words],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )


def planned(install, *words, **flags):
    outcome = plan(install, *words, json=True, **flags)
    figures = json.loads(outcome.stdout)
    assert outcome.returncode == (0 if figures["fits"] else 1), outcome.stderr
    return figures


def cpu_node(usable_bytes):
    """The --memory of which that much is left after the reserve."""
    return usable_bytes / 0.9 / GIB


def test_the_plan_is_the_one_that_serve_makes(install):
    text = plan(install, tp=2, parallel=3)
    assert (text.returncode, text.stderr) == (0, "")
    assert "A context of 4096 tokens survives losing a rank" in text.stdout
    with Server(install, tp=2, **SMALL | {"parallel": 3}) as server:
        ready = server.wait_for_log(r"cache for (\d+) with (.*)")
    assert f"The cache holds {ready[1]}, with {ready[2]}." in text.stdout


def test_attention_is_whole_only_where_that_costs_no_context(install):
    roomy = planned(install, tp=2, chunk=512, memory=8)
    sliced = planned(install, tp=2, chunk=512, memory=8, attention_layout="sliced")
    assert (roomy["attention_layout"], sliced["attention_layout"]) == ("whole", "sliced")
    weights = [figures["ranks"][0]["weight_bytes"] for figures in (roomy, sliced)]
    assert 0 < weights[0] - weights[1] <= roomy["whole_attention_bytes"]
    assert "attention matrices are whole, which adds" in plan(install, tp=2, chunk=512).stdout

    tight = {"tp": 2, "chunk": 512, "memory": 2, "context": None}
    chosen, forced = planned(install, **tight), planned(install, **tight, attention_layout="whole")
    assert (chosen["attention_layout"], forced["attention_layout"]) == ("sliced", "whole")
    assert chosen["context"] > forced["context"] > 0


def test_less_memory_lets_less_survive(install):
    (alone,) = planned(install, memory=1)["ranks"]
    fixed_bytes = alone["weight_bytes"] + alone["scratch_bytes"]
    tight = planned(install, tp=2, memory=cpu_node(fixed_bytes + 16 * MIB))
    assert tight["context"] == 4096
    assert 0 < tight["surviving_context"] < 4096
    assert all(sum(rank.values()) <= fixed_bytes + 16 * MIB for rank in tight["ranks"])

    few = plan(install, tp=2, context=256, memory=cpu_node(fixed_bytes + MIB))
    assert "service stops until it returns" in few.stdout
    refused = plan(install, tp=2, memory=0.01)
    assert refused.returncode == 1
    assert "does not fit in memory" in refused.stderr
    assert "whatever the flags" in refused.stdout
    assert "--memory" in plan(install, memory=0).stderr


def test_the_longest_context_is_the_last_that_fits(install):
    node = {"tp": 3, "memory": 0.5, "chunk": 1024}
    longest = planned(install, **node)["longest_context"]
    assert 4096 < longest < 1 << 20
    assert planned(install, **node, context=longest)["context"] == longest
    beyond = planned(install, **node, context=longest + 1)
    assert not beyond["fits"]
    assert {"flags": f"--context {longest}", "context": longest} in beyond["alternatives"]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"tp": 2, "memory": 1.8, "parallel": 128, "context": 100000}, "--parallel 1"),
        ({"tp": 2, "memory": 0.6}, "--parallel 1 --chunk 1024 --drafts 0 --context "),
    ],
)
def test_what_is_said_to_fit_does(install, node, expected):
    refused = planned(install, base={"device": "cpu"}, **node)
    assert not refused["fits"]
    assert any(other["flags"].startswith(expected) for other in refused["alternatives"])
    for other in refused["alternatives"]:
        changed = planned(install, *other["flags"].split(), base={"device": "cpu"}, **node)
        assert changed["context"] == other["context"] > 0


def test_balanced_is_suggested_where_it_buys_the_context(install):
    node = {"memory": 0.5, "drafts": 0}
    wanted = planned(install, **node)["longest_context"] * 2
    refused = planned(install, **node, context=wanted)
    assert {"flags": "--precision balanced", "context": wanted} in refused["alternatives"]
    assert planned(install, **node, context=wanted, precision="balanced")["fits"]


def test_an_fp8_cache_leaves_index_keys_and_the_mtp_layer_as_they_are(install):
    def token_bytes(**flags):
        short, long = (
            planned(install, memory=121, device=None, snapshots=0, context=context, **flags)
            for context in (4096, 8192)
        )
        return (long["ranks"][0]["cache_bytes"] - short["ranks"][0]["cache_bytes"]) / 4096

    latent, fp8_latent, index_key, token_id = 1024, 528, 64, 4
    assert token_bytes(kv_cache="fp8") == fp8_latent + latent + 2 * index_key + token_id


def test_another_node_is_a_spark(install):
    one_context = {"device": None, "snapshots": 0, "context": 1 << 16}
    spark, cpu = (
        planned(install, memory=121, **one_context | {"device": kind}) for kind in (None, "cpu")
    )
    assert (spark["device"], spark["usable_bytes"]) == ("cuda", 109 * GIB)
    assert 0.49 < spark["ranks"][0]["cache_bytes"] / cpu["ranks"][0]["cache_bytes"] < 0.55
    here = planned(install, **one_context | {"device": "cuda"})
    assert here["ranks"][0]["weight_bytes"] == spark["ranks"][0]["weight_bytes"]


def test_the_fp8_pack_needs_more_than_two_sparks(install, tmp_path):
    write_stand_in(tmp_path, PACKS["fp8"])
    (tmp_path / "tokenizer.json").unlink()
    refused = plan(install, base={}, model=tmp_path, tp=2, memory=121, vision="on")
    assert refused.returncode == 1
    assert "rank 0 needs 155.1 GiB of weights" in refused.stderr
    assert "109.0 GiB is available" in refused.stderr
    assert "--vision off saves 1.2 GiB a rank" in refused.stderr
    assert "--tp 4               a context of 1048576" in refused.stdout


def test_the_tower_is_left_out_only_if_nothing_else_fits(install, seeing_checkpoint):
    seeing = {"model": seeing_checkpoint, "snapshots": 0}
    roomy = planned(install, **seeing, memory=64)
    assert roomy["vision_bytes"] > 0
    tight = seeing | {
        "memory": cpu_node(sum(roomy["ranks"][0].values()) - roomy["vision_bytes"] / 2)
    }
    assert not planned(install, **tight, vision="on")["fits"]
    chosen = planned(install, **tight)
    assert chosen["fits"] and chosen == planned(install, **tight, vision="off")
    assert "The vision tower is left out" in plan(install, **tight).stdout


def test_a_checkpoint_that_cannot_load_is_named(install, tmp_path):
    (tmp_path / "config.json").symlink_to(install / "share/lockstep/demo/config.json")
    refused = plan(install, model=tmp_path)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "model.safetensors" in refused.stderr
