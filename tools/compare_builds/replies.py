"""The tokens and log-probabilities that a package gives for a fixed set of requests."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tests.support.completions import metrics
from tests.support.random_checkpoint import SHAPES, write_random_checkpoint
from tests.support.server import Server
from tools.compare_builds.verdict import Verdict

Request = dict[str, Any]

# Each shape has KDA and DSA layers, and gets an MTP layer.
SHAPE_OF_PACK = {"bf16": "small", "nvfp4": "dsa-first", "fp8": "small-7-5", "exl3-full": "blocks"}
MODELS = ("demo", *SHAPE_OF_PACK)

# The long prompt is over twice any model's index_topk, and crosses a page. Its first two chunks are
# long enough to overlap, and its last is not.
LONG_PROMPT, CHUNK, OVERLAP_FROM = 283, 128, 48
REPLY_TOKENS = 24
ORDINARY_TOKENS = 500  # Every model's vocabulary begins with this many.
SAMPLING = {
    "temperature": 0.9,
    "top_p": 0.95,
    "top_k": 50,
    "min_p": 0.001,
    "presence_penalty": 0.3,
    "frequency_penalty": 0.2,
    "repetition_penalty": 1.1,
    "logit_bias": {"70": 2.5},
}

ACCEPTED, REJECTED = (f'draft_tokens_total{{outcome="{o}"}}' for o in ("accepted", "rejected"))
NGRAM_DRAFTS = "copied_draft_tokens_total"
SPLIT_STEPS = tuple(f'index_steps_total{{split="{split}"}}' for split in ("rows", "pools"))


@dataclass(frozen=True)
class Model:
    folder: Path | None  # None stands for each package's own demo model.


@dataclass(frozen=True)
class Setup:
    name: str
    flags: dict[str, object]
    drafts: bool = True
    splits: bool = False


@dataclass(frozen=True)
class Observation:
    replies: dict[str, list[tuple[object, ...]]]  # Each case gives a tuple for each token.
    metrics: dict[str, float]


def make_model(name: str, scratch: Path) -> Model:
    if name == "demo":
        return Model(None)
    shape = replace(SHAPES[SHAPE_OF_PACK[name]], mtp=True)
    return Model(write_random_checkpoint(scratch / name, shape, name))


def setups_for(model: Model) -> list[Setup]:
    """Naming the expert form and the splits spares each start its timing runs."""
    unsplit = {"split_rows_from": "never", "split_pools_from": "never"}
    split = {"split_rows_from": 0, "split_pools_from": 0, "overlap_from": OVERLAP_FROM}
    setups = [
        Setup(
            "3 ranks, split, overlapped", {"tp": 3, "expert_form": "tiled", **split}, splits=True
        ),
        Setup("1 rank", {"tp": 1, "expert_form": "streamed", **unsplit}),
    ]
    if model.folder is None:
        plain = {"tp": 3, "expert_form": "streamed", "drafts": 0, **unsplit}
        setups.append(Setup("3 ranks, no drafts", plain, drafts=False))
    return setups


def _prompt(length: int) -> list[int]:
    return random.Random(length).choices(range(ORDINARY_TOKENS), k=length)


def _cases() -> dict[str, list[Request]]:
    """A case's requests are sent at once."""
    long = _prompt(LONG_PROMPT)
    return {
        "scoring": [{"prompt": long, "max_tokens": 0, "echo": True}],
        "greedy": [{"prompt": long}],
        "sampling with penalties": [{"prompt": long, "seed": 1, **SAMPLING}],
        # The bias makes the reply repeat itself, so that n-gram drafts are offered and kept.
        "repeating": [{"prompt": [70] * 20, "logit_bias": {"70": 30}}],
        "four at once": [
            {"prompt": _prompt(150)},
            {"prompt": _prompt(61), "seed": 2, **SAMPLING},
            {"prompt": _prompt(2), "seed": 3, "temperature": 2},
            {"prompt": "Once upon a time"},
        ],
    }


def _reply(server: Server, request: Request) -> list[tuple[object, ...]]:
    defaults = {"max_tokens": REPLY_TOKENS, "temperature": 0, "ignore_eos": True}
    body = defaults | {"logprobs": 2, "return_token_ids": True} | request
    response = server.post("/v1/completions", body)
    assert response.status == 200, response.text
    # The server prints float32 so that it round-trips, so equal texts are equal bits.
    choice = json.loads(response.text, parse_float=str)["choices"][0]
    tokens = request["prompt"] if request.get("echo") else choice["token_ids"]
    assert len(tokens) == (body["max_tokens"] or LONG_PROMPT), response.text
    logprobs = choice["logprobs"]
    return list(zip(tokens, logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True))


def observe(model: Model, setup: Setup, device: str, install: Path) -> Observation:
    flags = {"context": 512, "cache_tokens": 8192, "parallel": 4, "chunk": CHUNK, **setup.flags}
    # A short budget would cut the prompts into other chunks on a busy machine.
    flags["token_budget"] = 60_000
    replies = {}
    with Server(install, model=model.folder, device=device, **flags) as server:
        for name, requests in _cases().items():
            with ThreadPoolExecutor(len(requests)) as threads:
                answers = threads.map(partial(_reply, server), requests)
                replies[name] = [token for answer in answers for token in answer]
        return Observation(replies, metrics(server))


def _coverage(setup: Setup, package: str, counts: dict[str, float]) -> Verdict:
    """Equal bits would prove little if the paths that a setup is for had not run."""
    ngram = counts[NGRAM_DRAFTS]
    figures = {}
    if setup.drafts:
        figures["MTP drafts"] = counts[ACCEPTED] + counts[REJECTED] - ngram
        figures |= {"n-gram drafts": ngram, "kept": counts[ACCEPTED], "dropped": counts[REJECTED]}
    if setup.splits:
        figures |= {"row splits": counts[SPLIT_STEPS[0]], "pool splits": counts[SPLIT_STEPS[1]]}
    detail = ", ".join(f"{count:.0f} {name}" for name, count in figures.items())
    return Verdict(f"what the {package} package ran", all(figures.values()), detail)


def judge(setup: Setup, old: Observation, new: Observation) -> list[Verdict]:
    verdicts = []
    for name, tokens in old.replies.items():
        pairs = list(zip(tokens, new.replies[name], strict=True))
        differing = [index for index, (before, after) in enumerate(pairs) if before != after]
        detail = f"{len(pairs)} tokens have the same bits"
        if differing:
            before, after = pairs[differing[0]]
            detail = (
                f"{len(differing)} of {len(pairs)} differ; {differing[0]} was {before}, is {after}"
            )
        verdicts.append(Verdict(name, not differing, detail))
    if setup.drafts or setup.splits:
        verdicts += [_coverage(setup, "old", old.metrics), _coverage(setup, "new", new.metrics)]
    return verdicts
