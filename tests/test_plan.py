"""`lockstep plan` foretells the memory plan, and what is left of it when a rank is lost."""

import json
import subprocess

from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words

MIB = 1 << 20
SMALL = {"device": "cpu", "chunk": 16, "parallel": 1, "context": 4096}


def plan(install, **flags):
    return subprocess.run(
        [install / "bin/lockstep", "plan", *flag_words(**SMALL | flags)],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )


def within(install, usable_bytes, ranks):
    return json.loads(
        plan(install, tp=ranks, memory=usable_bytes / 0.9 / (1 << 30), json=True).stdout
    )


def test_the_plan_is_the_one_that_serve_makes(install):
    text = plan(install, tp=2, parallel=3)
    assert (text.returncode, text.stderr) == (0, "")
    assert "A context of 4096 tokens survives losing a rank" in text.stdout
    with Server(install, tp=2, **SMALL | {"parallel": 3}) as server:
        ready = server.wait_for_log(r"cache for (\d+) with (.*)")
    assert f"The cache holds {ready[1]}, with {ready[2]}." in text.stdout


def test_less_memory_lets_less_survive(install):
    (alone,) = within(install, 1024 * MIB, 1)["ranks"]
    fixed_bytes = alone["weight_bytes"] + alone["scratch_bytes"]
    tight = within(install, fixed_bytes + 16 * MIB, 2)
    assert tight["context"] == 4096
    assert 0 < tight["surviving_context"] < 4096
    assert all(sum(rank.values()) <= fixed_bytes + 16 * MIB for rank in tight["ranks"])

    few = plan(install, tp=2, context=256, memory=fixed_bytes / 0.9 / (1 << 30))
    assert "service stops until it returns" in few.stdout
    refused = plan(install, tp=2, memory=0.01)
    assert refused.returncode == 1
    assert "does not fit in memory" in refused.stderr
    assert "--memory" in plan(install, memory=0).stderr


def test_a_checkpoint_that_cannot_load_is_named(install, tmp_path):
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).symlink_to(install / "share/lockstep/demo" / name)
    refused = plan(install, model=tmp_path)
    assert refused.returncode == 1
    assert "model.safetensors" in refused.stderr
