"""Dividing a step's rows among the ranks changes no bit, and damage on any link is caught.

The tests of packs, `--dense`, recovery, chaos and the one answer run such steps too.
"""

import re
import shutil
from dataclasses import replace
from itertools import count, permutations

import pytest

from tests.support.completions import generate, metrics, score
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.scripted import OFFER, result, scripted_group
from tests.support.scripted_ranks import scripted_ranks
from tests.support.server import Server

SHAPE = replace(SHAPES["small"], mtp=True)
LIMITS = {"max_rows": 256, "slots": 3, "context": 512, "tokens": SHAPE.vocabulary, "drafts": True}
PAGES = 6
RING, DIRECT = 0, 1
ROW_SPLIT, POOL_SPLIT = 1, 2
FLIP_IN_A_GATHER = {"kind": 5, "phase": 2}
SAMPLED, NEXT = -1, -1
DEPTH = 3
# Sampling this hot is mostly noise, which a draft shares, so that some drafts are kept.
HOT = {"temperature": 20.0, "top_p": 1.0, "seed": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_checkpoint(tmp_path_factory.mktemp("small"), SHAPE, "nvfp4")


def prefill(slot, first, end, pages=(), scored=False, last=False):
    """Returns the segment, tokens and new pages of some rows of the slot's own prompt."""
    prompt = random_prompt(SHAPE, end + 1, seed=slot)
    segment = {"slot": slot, "position": first, "rows": end - first, "new_pages": len(pages)}
    segment["output_rows"] = end - first if scored else int(last)
    segment["last_target"] = SAMPLED if last else prompt[end]
    return segment, prompt[first:end], list(pages)


def speculative(slot, settled):
    segment = {"slot": slot, "position": NEXT, "rows": 1 + DEPTH, "output_rows": 1 + DEPTH}
    segment |= {"last_target": SAMPLED, "mtp_drafts": DEPTH, "settled": settled, **HOT}
    return segment, [0] * (1 + DEPTH), []


def plan_of(*parts):
    return {
        "segments": [segment for segment, _, _ in parts],
        "tokens": [token for _, tokens, _ in parts for token in tokens],
        "pages": [page for _, _, pages in parts for page in pages],
    }


# Shares cut through segments and pools, and the steps of one and three rows leave some empty. The
# drafts come from the MTP layer's cache, so they show whether the steps before kept it up.
STEPS = [
    plan_of(prefill(0, 0, 101, [0], last=True), prefill(1, 0, 1, [1])),
    plan_of(prefill(1, 1, 2, scored=True)),
    plan_of(speculative(0, 96), prefill(1, 2, 189, scored=True), prefill(2, 0, 7, [2])),
    plan_of(prefill(1, 189, 192)),
    plan_of(speculative(0, 96), prefill(1, 192, 271, [3], last=True), prefill(2, 7, 70, last=True)),
    plan_of(speculative(0, 96), speculative(1, 256), speculative(2, 64)),
]
# This step is never sequence parallel, and reads what the others left in every cache.
LAST_STEP = plan_of(speculative(2, 64), speculative(1, 256), speculative(0, 96))


def with_index_split(plan, ranks):
    """Splits a short step's pools, and a long one's rows otherwise than the ranks own them."""
    rows = len(plan["tokens"])
    if rows <= 16:
        return plan | {"index_split": POOL_SPLIT}
    bounds = [rows * min(rank, ranks) ** 2 // ranks**2 for rank in range(5)]
    return plan | {"index_split": ROW_SPLIT, "row_bounds": bounds}


def outputs(answer):
    return {field: answer[field] for field in ("tokens", "logprobs", "drafted")}


def broken_links(answers):
    """Returns each sender and receiver whose digests differ."""
    links = permutations(range(len(answers)), 2)
    return [(a, b) for a, b in links if answers[a]["sent"][b] != answers[b]["received"][a]]


@pytest.fixture(scope="module")
def expected(install, device, model):
    with scripted_ranks(install, model, device, 1, {"pages": PAGES}, **LIMITS) as group:
        answers = [outputs(group.step(plan)[0]) for plan in [*STEPS, LAST_STEP]]
    assert any(drafted["kept"] for answer in answers for drafted in answer["drafted"])
    return answers


@pytest.mark.parametrize(
    ("ranks", "layout", "overlap_rows", "gather"),
    [
        (2, "sliced", 0, DIRECT),
        (3, "whole", 0, DIRECT),
        (3, "split indexer", 1, DIRECT),
        (4, "whole", 1, RING),
        (4, "split indexer", 0, RING),
    ],
)
def test_mixed_batches_keep_their_bits_and_their_drafts(
    install, device, model, expected, ranks, layout, overlap_rows, gather
):
    start = {"pages": PAGES, "whole_attention": layout == "whole"}
    plans = [plan | {"sequence_parallel": True} for plan in STEPS]
    if layout == "split indexer":
        plans = [with_index_split(plan, ranks) for plan in plans]
    assignment = LIMITS | {"overlap_rows": overlap_rows, "gather": gather}
    with scripted_ranks(install, model, device, ranks, start, **assignment) as group:
        steps = [group.step(plan) for plan in [*plans, LAST_STEP]]
    for answers, alone in zip(steps, expected, strict=True):
        assert [outputs(answer) for answer in answers] == [alone] * ranks
        assert len({answer["digest"] for answer in answers}) == 1
        assert not broken_links(answers)
    assert all(steps[0][a]["sent"][b] for a, b in permutations(range(ranks), 2))
    assert not any(digest for answer in steps[-1] for digest in answer["sent"] + answer["received"])


@pytest.mark.parametrize(("ranks", "whole", "gather"), [(3, False, DIRECT), (4, True, RING)])
def test_a_bit_flipped_in_any_exchange_shows_in_its_receivers_digests(
    install, device, model, ranks, whole, gather
):
    plan = plan_of(prefill(0, 0, 40, [0], last=True)) | {"sequence_parallel": True}
    start, victim, caught = {"pages": PAGES, "whole_attention": whole}, 1, set()
    with scripted_ranks(install, model, device, ranks, start, gather=gather, **LIMITS) as group:
        for exchange in count():
            group.tell(victim, {"fault": FLIP_IN_A_GATHER | {"skips": exchange}})
            answers = group.step(plan)
            if group.faults_struck == exchange:
                break
            if links := broken_links(answers):
                assert {receiver for _, receiver in links} == {victim}, exchange
                caught.add("all-to-all")
            else:
                digests = [answer["digest"] for answer in answers]
                assert digests.count(digests[victim]) == 1, exchange
                caught.add("all-gather")
    assert caught == {"all-to-all", "all-gather"}


def test_a_link_whose_ends_differ_fails_the_step_and_its_receiver_is_named(install):
    def ends(**digests):
        return lambda plan: {"result": result(plan)["result"] | digests}

    scripts = [ends(sent=[0, 5, 6]), ends(received=[5]), ends(received=[7])]
    with scripted_group(install, *scripts) as (server, _):
        first = next(server.stream("/v1/completions", {"prompt": [5]}))
    named = r"rank 2 \(scripted, pid 102\) disagrees with rank 0 in step 1: the all-to-alls"
    assert re.search(named, first["error"]["message"])


SPARE = OFFER | {"whole_attention_bytes": 1 << 30}
# The two ranks share one memory, which has just too little for their whole matrices.
TIGHT = OFFER | {"whole_attention_bytes": 1 << 39}


@pytest.mark.parametrize(
    ("offer", "flags", "said", "steps"),
    [
        (SPARE, {}, "whole, which adds 1.0 GiB", [(1, 0), (0, ROW_SPLIT)]),
        (TIGHT, {}, "sliced; .* 512.0 GiB .* the cache needs", [(1, ROW_SPLIT), (0, ROW_SPLIT)]),
        (SPARE, {"attention_layout": "sliced"}, "sliced", [(1, ROW_SPLIT), (0, ROW_SPLIT)]),
        (SPARE, {"sequence_parallel_from": "never"}, "sliced", [(0, ROW_SPLIT)] * 2),
    ],
    ids=["room", "no room", "named", "never"],
)
def test_the_layout_is_logged_and_decides_how_long_steps_are_indexed(
    install, offer, flags, said, steps
):
    flags = flags | {"context": 2048, "chunk": 512, "split_rows_from": 0}
    with scripted_group(install, result, result, offer=offer, **flags) as (server, workers):
        generate(server, [5] * (512 + 511), 1)
        assert re.search(f"attention matrices are {said}", server.log)
        assert metrics(server)["sequence_parallel_steps_total"] == steps[0][0]
    plans = [plan for plan in workers[0].plans if plan["tokens"]]
    assert [(plan["sequence_parallel"], plan["index_split"]) for plan in plans] == steps


@pytest.fixture(scope="module")
def serve_real(install, device, tmp_path_factory):
    if device == "cpu":
        pytest.skip("the real widths need a GPU")
    folder = tmp_path_factory.mktemp("real")
    write_random_checkpoint(folder, SHAPES["real"], "nvfp4", device=device)
    yield lambda **flags: Server(install, model=folder, device=device, context=8192, **flags)
    shutil.rmtree(folder)


def real_replies(server):
    """By default the first prompt's step overlaps its exchanges, and the second's does not."""
    prompts = [random_prompt(SHAPES["real"], length, seed=length) for length in (4099, 1031)]
    return generate(server, prompts[0], 8), score(server, prompts[1])


@pytest.fixture(scope="module")
def real_expected(serve_real):
    with serve_real() as server:
        return real_replies(server)


@pytest.mark.parametrize(("ranks", "layout"), [(2, "sliced"), (4, "whole")])
def test_the_real_widths_keep_their_bits(serve_real, real_expected, ranks, layout):
    with serve_real(tp=ranks, attention_layout=layout, split_rows_from=0) as server:
        assert real_replies(server) == real_expected
        assert metrics(server)["sequence_parallel_steps_total"] >= 2
