"""A worker's drafts are those of a separate statement of the MTP layer in PyTorch."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch

from tests.support.damage import edited_tensors
from tests.support.oracle import BFLOAT16_ERROR_RATIO, DRAFT_GLOBAL_SCALE, MtpOracle
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.scripted import ScriptedCoordinator, remote_worker
from tools.checkpoint.files import SINGLE_FILE
from tools.checkpoint.inventory import layer_prefix
from tools.checkpoint.quantise import quantise_nvfp4

SHAPE = replace(SHAPES["small"], mtp=True)
LIMITS = {"max_rows": 256, "slots": 1, "context": 512, "tokens": SHAPE.vocabulary}
DEPTH = 3
WINDOWS = 8
# In one, the zeroed first row weighs. The other selects pools, and its windows cross a page.
LENGTHS = [2, 250]
# Sampling this hot is mostly noise, which a draft shares: many are kept, so that windows also start
# from states in the middle of the last one.
HOT = {"temperature": 20.0, "top_p": 1.0, "seed": 1}


def drafts_after(group, prompt, step):
    """Yields the text so far and the greedy drafts that follow it, every other window."""
    segment = {"rows": len(prompt), "new_pages": 2, "output_rows": 1, "last_target": -1}
    plan = {"segments": [segment], "tokens": prompt, "pages": [1, 0]}
    text, kept = list(prompt), 0
    for number in range(2 * WINDOWS + 1):
        group.tell({"plan": plan | {"step": next(step)}})
        result = group.expect("result")["result"]
        if number > 0 and number % 2 == 0:
            yield list(text), result["drafted"][0]["offered"]
        text += result["tokens"]
        kept += len(result["tokens"]) - 1
        window = {"position": -1, "rows": 1 + DEPTH, "output_rows": 1 + DEPTH, "last_target": -1}
        window |= {"mtp_drafts": DEPTH, "settled": len(text) - 2} | ({} if number % 2 else HOT)
        plan = {"segments": [window], "tokens": [0] * (1 + DEPTH)}
    assert kept > WINDOWS


def logits_along(oracle, runs):
    rows = []
    for windows in runs:
        states = oracle.trunk_states(windows[-1][0])
        for text, drafts in windows:
            rows += oracle.draft_logits(states, text, drafts)
    return rows


@pytest.mark.parametrize("chooses", [True, False], ids=["choosing", "smooth"])
def test_drafts_are_the_references_best_tokens(install, device, tmp_path, chooses):
    """In bf16, a near tie among experts or pools falls either way and changes the draft. So a GPU
    must be nearly exact where nothing is chosen, and else as good as transformers' bf16."""
    if device == "cpu" and not chooses:
        pytest.skip("a CPU is exact either way")
    shape = SHAPE if chooses else replace(SHAPE, experts=SHAPE.experts_per_token, index_topk=512)
    folder = write_random_checkpoint(tmp_path, shape, "fp8")
    with ScriptedCoordinator() as group, remote_worker(install, group.endpoint, folder, device):
        group.form_group(pages=2, drafts=True, **LIMITS)
        step = iter(range(1, 1000))
        runs = [list(drafts_after(group, random_prompt(shape, n), step)) for n in LENGTHS]
    drafts = [draft for windows in runs for _, chain in windows for draft in chain]
    assert len(drafts) == len(LENGTHS) * WINDOWS * DEPTH
    reference = logits_along(MtpOracle(folder), runs)

    def misses(tokens):
        """By chance one in 704 would be the best."""
        return sum(not row.max() - row[t] < 1e-3 for row, t in zip(reference, tokens, strict=True))

    allowed = 0
    if device == "cuda" and chooses:
        rounded = logits_along(MtpOracle(folder, torch.bfloat16), runs)
        allowed = BFLOAT16_ERROR_RATIO * misses([row.argmax() for row in rounded])
    elif device == "cuda":
        allowed = 0.1 * len(drafts)
    print(f"{misses(drafts)} of {len(drafts)} drafts are not the best; {allowed:.1f} may be")
    assert misses(drafts) <= allowed


def test_bf16_experts_beside_a_quantised_trunk_are_rounded(
    install: Path, device: str, tmp_path: Path
) -> None:
    """They draft as the same weights rounded here."""
    bf16, stored = (
        write_random_checkpoint(tmp_path / name, SHAPE, "nvfp4", shards=1) for name in "ab"
    )
    with edited_tensors(stored / SINGLE_FILE) as tensors:
        experts = f"{layer_prefix(len(SHAPE.layers))}mlp.experts."
        for name in [name for name in tensors if name.startswith(experts)]:
            tensors |= quantise_nvfp4(
                name.removesuffix(".weight"), tensors[name], DRAFT_GLOBAL_SCALE
            )
    runs = []
    for folder in (bf16, stored):
        with ScriptedCoordinator() as group, remote_worker(install, group.endpoint, folder, device):
            group.form_group(pages=2, drafts=True, **LIMITS)
            windows = drafts_after(group, random_prompt(SHAPE, 2), iter(range(1, 1000)))
            runs.append(list(islice(windows, 3)))
    assert runs[0] == runs[1]
