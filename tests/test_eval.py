"""`lockstep eval`: perplexity, saved runs, the check of one answer, and needles."""

import json
import math
import random
import re
import resource
import shutil
import signal
import string
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from tests.support.evaluation import (
    HEADER_BYTES,
    VERSION_OFFSET,
    Eval,
    read_scores,
    run_eval,
    scores_by_position,
    scripted_eval,
)
from tests.support.oracle import FLOAT32_ERROR, Oracle, assert_matches_transformers
from tests.support.random_checkpoint import SHAPES, write_random_checkpoint
from tests.support.scripted import result
from tests.support.server import session_pids

STORY = (
    "The whale rose beside the boat, and the sailors were afraid.\n\n"
    "“Is it a café?” asked the boy. <|user|>Nobody answered him.<think>\n"
) * 2
UNCHECKED = {"check_tokens": "none", "json": True}
ROWS, POOLS = 1, 2  # These are a plan's index splits.


def plain_tokenizer(folder):
    """The model's tokenizer without its added tokens, so that markers are spelt out."""
    fields = json.loads((folder / "tokenizer.json").read_text())
    return Tokenizer.from_str(json.dumps(fields | {"added_tokens": []}))


def prefix_of(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode("[gMASK]<sop>").ids


@pytest.fixture(scope="module")
def demo(install):
    return install / "share/lockstep/demo"


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    path = tmp_path_factory.mktemp("story") / "story.txt"
    path.write_text(STORY)
    return path


@pytest.fixture(scope="module")
def saved(install, story):
    """A saved run of the story, on the CPU and in two windows."""
    path = story.with_name("saved.run")
    run_eval(install, device="cpu", text=story, save=path, window=64, **UNCHECKED)
    return path


# Perplexity.


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_random_checkpoint(tmp_path_factory.mktemp("eval"), SHAPES["tiny"], "bf16")


@pytest.mark.parametrize("has_prefix", [True, False])
def test_the_nll_is_that_of_transformers(install, device, checkpoint, tmp_path, has_prefix):
    # The GPU's bounds are on statistics, and so need more rows.
    window = 100 if device == "cpu" else 330
    letters = random.Random(0).choices(string.ascii_lowercase + "    \n", k=11 * window // 5)
    text, path = tmp_path / "text", tmp_path / "run"
    text.write_text("<|user|>" + "".join(letters))
    flags = {"model": checkpoint, "device": device, "context": window, "no_prefix": not has_prefix}
    run = run_eval(install, text=text, save=path, **flags, **UNCHECKED)

    tokens = plain_tokenizer(checkpoint).encode(text.read_text()).ids
    if has_prefix:
        prefix, stride = prefix_of(checkpoint), window - 2
        prompts = [prefix + tokens[at : at + stride] for at in range(0, len(tokens), stride)]
    else:
        prompts = [tokens[at : at + window] for at in range(0, len(tokens) - 1, window - 1)]
    logprobs = read_scores(path)["logprob"].tolist()
    oracle, expected = Oracle(checkpoint), []
    for prompt in prompts:
        rows = oracle.token_logprobs(prompt)
        unscored = rows[:has_prefix]  # The second marker gets no score.
        own = logprobs[len(expected) :][: len(rows) - has_prefix]
        assert_matches_transformers(unscored + own, checkpoint, prompt, device)
        expected += rows[has_prefix:]

    report = run.report
    assert report["tokens"] == len(logprobs) == len(expected) == len(tokens) - (not has_prefix)
    assert report["nll"] == pytest.approx(-np.mean(logprobs), abs=1e-12)
    assert report["perplexity"] == pytest.approx(math.exp(report["nll"]), rel=1e-12)
    assert report["windows"] == len(prompts) == 2
    assert f"do not fit one window of {window}, so they are scored in 2" in run.log
    print(f"NLL {report['nll']:.7f}, and transformers' {-np.mean(expected):.7f}")
    limit = FLOAT32_ERROR
    if device == "cuda":
        # The mean must be nearer than transformers' own bfloat16 run is for an average token.
        rounded = Oracle(checkpoint, torch.bfloat16, device)
        rows = [row for prompt in prompts for row in rounded.token_logprobs(prompt)[has_prefix:]]
        limit = np.mean(np.abs(np.subtract(rows, expected)))
    assert abs(report["nll"] + np.mean(expected)) < limit


@pytest.mark.parametrize(("mark", "ending"), [("\ufeff", "\r\n"), ("", "\r")])
def test_a_text_reads_alike_however_it_was_saved(install, saved, tmp_path, mark, ending):
    text = tmp_path / "text"
    text.write_bytes((mark + STORY.replace("\n", ending)).encode())
    report = run_eval(install, device="cpu", text=text, compare=saved, **UNCHECKED).report
    assert report["divergence"]["identical"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"\xef\xbb\xbf", "it is empty"),
        ("one\r\ntwo\r\ncafé".encode("cp1252"), "line 3 is not UTF-8 text, having the byte 0xE9"),
        ("words".encode("utf-16"), "line 1 is not UTF-8 text, having the byte 0xFF"),
        ("words".encode("utf-16-le"), "line 1 is not UTF-8 text, having the byte 0x00"),
        (b"a", "it has one token"),
    ],
)
def test_a_bad_text_is_refused(install, tmp_path, content, cause):
    text = tmp_path / "text"
    text.write_bytes(content)
    assert_refused(install, f"--text {text}: {cause}", text=text, no_prefix=True)


def assert_refused(install, cause, code=1, **flags):
    """Nothing but the cause is logged, so no worker was started."""
    run = run_eval(install, code, **flags)
    assert cause in run.log
    assert run.log.count("\n") == 1
    assert run.output == ""


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ({"text": "/no/such/text"}, 1, "--text /no/such/text: No such file"),
        ({"text": "/"}, 1, "--text /: Is a directory"),
        ({"save": "run"}, 2, "need --text FILE"),
        ({"check_tokens": "none"}, 2, "nothing is left to do"),
        ({"needle": "4k,,8k"}, 2, "--needle: '' is not a whole number from 256"),
        ({"needle": 512, "needle_depths": "0.5"}, 2, "--needle-depths: '0.5' is not a whole"),
        ({"needle": "512,2k"}, 1, "--needle 2048 is past the context of 1024"),
    ],
)
def test_bad_flags_are_refused(install, flags, code, cause):
    assert_refused(install, cause, code, **flags)


# Saved runs.


def top_kl(saved, other):
    p, q = ({token: math.exp(value) for token, value in top.tolist()} for top in (saved, other))
    cells = [(p[token], q[token]) for token in p.keys() & q.keys()]
    cells.append([max(1 - sum(masses), 1e-6) for masses in zip(*cells, strict=True)])
    return max(sum(a * math.log(a / b) for a, b in cells), 0)


def test_the_divergence_shows_what_a_precision_costs(install, story, saved, tmp_path):
    path = tmp_path / "fast.run"
    flags = {"device": "cpu", "text": story, "compare": saved, "precision": "fast"}
    report = run_eval(install, save=path, **flags, **UNCHECKED).report
    before, after = read_scores(saved), read_scores(path)
    changes = before["logprob"].astype(float) - after["logprob"]
    kls = [top_kl(a["top"], b["top"]) for a, b in zip(before, after, strict=True)]
    expected = {
        "nll_change": changes.mean(),
        "nll_change_error": changes.std(ddof=1) / math.sqrt(len(changes)),
        "top1_agreement": np.mean(before["top"]["token"][:, 0] == after["top"]["token"][:, 0]),
        "kl": np.mean(kls),
        "largest_kl": max(kls),
        "identical": False,
        "differing_tokens": np.sum(before != after),
        "first_difference": 1 + np.argmax(before != after),
    }
    divergence = report["divergence"]
    assert {name: divergence[name] for name in expected} == pytest.approx(expected)
    assert 0 < divergence["kl"] < 0.1
    assert (report["window"], report["precision"]["activations"]) == (64, "8bit")
    assert divergence["saved"]["precision"]["activations"] == "bf16"


def test_a_run_of_version_1_still_opens(install, tmp_path):
    text = tmp_path / "text"
    text.write_text("Once upon")
    stored = Path(__file__).parent / "data/eval_version_1.run"
    report = run_eval(install, device="cpu", text=text, compare=stored, **UNCHECKED).report
    assert report["divergence"]["saved"]["model"] == "demo"
    assert report["divergence"]["saved"]["nll"] == pytest.approx(report["nll"], abs=FLOAT32_ERROR)


def with_byte(offset, value):
    return lambda data: data[:offset] + bytes([value(data[offset])]) + data[offset + 1 :]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "it is not a file that `lockstep eval --save` wrote"),
        (lambda data: data[:20], "it is damaged: it is cut short"),
        (lambda data: data[:-1], "it is damaged: it is cut short"),
        (with_byte(HEADER_BYTES - 100, lambda byte: byte ^ 1), "it is damaged: its checksum"),
        (with_byte(HEADER_BYTES + 999, lambda byte: byte ^ 1), "it is damaged: its checksum"),
        (with_byte(VERSION_OFFSET, lambda _: 2), "it has format version 2, and this build reads"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(install, story, saved, tmp_path, change, cause):
    path = tmp_path / "changed.run"
    path.write_bytes(change(saved.read_bytes()))
    assert_refused(install, f"--compare {path}: {cause}", text=story, compare=path)


def test_a_run_of_another_subject_is_refused(install, story, saved, checkpoint, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text(STORY.replace("boy", "girl"))
    assert_refused(install, "it is a run of another text", text=other, compare=saved)
    for flags, cause in [
        ({"model": checkpoint}, "it was made with another tokenizer"),
        ({"no_prefix": True}, "it was made without --no-prefix"),
        ({"window": 65}, "its windows have 64 tokens; leave out --window"),
        ({"context": 50}, "the context here has 50; save it again with --window 50"),
    ]:
        assert_refused(install, cause, text=story, compare=saved, **flags)


def test_a_path_that_cannot_take_the_run_is_refused_first(install, story, tmp_path):
    assert_refused(install, "No such file", text=story, save=tmp_path / "missing/run")
    assert_refused(install, "not a regular file", text=story, save=tmp_path)
    assert_refused(install, f"{story} exists and is no saved run", text=story, save=story)
    limited = ["prlimit", "--fsize=4096"]
    assert_refused(install, "File too large", under=limited, text=story, save=tmp_path / "run")
    assert story.read_text() == STORY
    assert list(tmp_path.iterdir()) == []


def test_a_disk_that_fills_keeps_the_earlier_run_and_the_report(install, story, saved, tmp_path):
    path = Path(shutil.copy(saved, tmp_path))

    def script(plan):
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        return scores_by_position(plan)

    with scripted_eval(install, script, text=story, save=path, **UNCHECKED) as (run, _):
        run.finish(1)
    assert f"--save: cannot write {path}: File too large" in run.log
    assert run.report["finished"]
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == saved.read_bytes()


def test_a_report_that_cannot_be_written_fails(install, story):
    flags = {"text": story, **UNCHECKED}
    with (
        Path("/dev/full").open("w") as full,
        scripted_eval(install, scores_by_position, stdout=full, **flags) as (run, _),
    ):
        assert "cannot write to standard output: No space left" in run.finish(1).log


def test_an_interruption_keeps_what_was_finished(install, story, saved, tmp_path):
    path = tmp_path / "run"
    flags = {"device": "cpu", "context": 8192, "check_tokens": 8192, "window": 64, "json": True}
    with Eval(install, text=story, save=path, **flags) as run:
        run.wait_for_log("scoring the check's 8192 tokens")
        run.send_signal(signal.SIGINT)
        run.finish(130)
    assert not run.report["finished"]
    assert path.read_bytes() == saved.read_bytes()
    assert session_pids(run.pid) == []


# One answer.


def test_every_part_runs_on_the_demo_model(install, device, demo, story, tmp_path):
    path = tmp_path / "run"
    first = run_eval(install, device=device, text=story, save=path, check_tokens=64)
    assert "One answer: 6 of 6 layouts gave the same bits for 64 tokens" in first.output

    # The check passes the demo's `index_topk`, so that the splits have work to divide.
    flags = {"device": device, "tp": 2, "check_tokens": 160, "json": True}
    run = run_eval(install, text=story, compare=path, needle=256, needle_depths=50, **flags)
    report = run.report
    assert report["tokens"] == len(plain_tokenizer(demo).encode(STORY).ids)
    assert re.search(rf"perplexity +{report['perplexity']:.6g}\n", first.output)
    assert report["divergence"]["identical"]
    assert (report["divergence"]["kl"], report["divergence"]["top1_agreement"]) == (0, 1)
    assert [layout["verdict"] for layout in report["layouts"]] == ["same"] * 9
    kinds = ("sequence_parallel", "overlapped", "row_split", "pool_split")
    assert [
        (layout["rows"], layout["steps"], *(layout[f"{kind}_steps"] for kind in kinds))
        for layout in report["layouts"]
    ] == [
        (160, 1, 1, 1, 0, 0),
        (81, 2, 0, 1, 2, 0),
        (53, 4, 4, 0, 0, 0),
        (53, 4, 0, 0, 0, 0),
        (50, 4, 0, 0, 4, 0),
        (29, 6, 0, 0, 0, 6),
        (8, 8, 0, 0, 0, 0),
        (3, 16, 0, 0, 0, 0),
        (1, 32, 0, 0, 0, 32),
    ]
    (needle,) = report["needles"]
    assert needle["reply"]
    assert not needle["found"]
    assert run.log.count("ready: a context of") == 1


def test_the_workers_are_given_each_layout_from_the_first_token(install, story):
    flags = {"tp": 2, "check_tokens": 64, "attention_layout": "sliced", "json": True}
    with scripted_eval(install, scores_by_position, text=story, **flags) as (run, worker):
        layouts = run.finish().report["layouts"]
    passes = []
    for plan in worker.plans:
        assert plan["cache_ops"] == []
        passes += [[]] if plan["segments"][0]["position"] == 0 else []
        passes[-1].append(plan)
    text, *trials = ([token for plan in plans for token in plan["tokens"]] for plans in passes)
    assert trials == [text[: layout["to"]] for layout in layouts]
    forced = [
        next(plan for plan in plans if plan["segments"][0]["position"] == layout["from"])
        for plans, layout in zip(passes[1:], layouts, strict=True)
    ]
    assert [(len(p["tokens"]), p["sequence_parallel"], p["index_split"]) for p in forced] == [
        (64, True, 0),
        (33, False, ROWS),
        (21, True, ROWS),
        (21, False, 0),
        (50, False, ROWS),
        (29, False, POOLS),
        (8, False, 0),
        (3, False, 0),
        (1, False, POOLS),
    ]
    # These workers never say that they overlapped a step.
    assert [layout["verdict"] for layout in layouts] == ["not run"] * 2 + ["same"] * 7


@pytest.mark.parametrize("field", ["logprobs", "alternatives"])
def test_one_wrong_bit_in_one_layout_fails_the_check(install, demo, story, field):
    def script(plan):
        """All ranks are wrong alike, so they agree with each other."""
        reply = scores_by_position(plan, overlap_from=32)
        if len(plan["tokens"]) == 1 and plan["segments"][0]["position"] in (40, 50):
            values = reply["result"][field]
            values = values if field == "logprobs" else values["values"]
            values[-1] = float(np.nextafter(np.float32(values[-1]), np.float32(0)))
        return reply

    with scripted_eval(install, script, tp=2, text=story, check_tokens=64) as (run, _):
        run.finish(1)
    # The row at position 40 scores the token after it, which is the 40th after the two markers.
    tokenizer = plain_tokenizer(demo)
    spelling = json.dumps(tokenizer.decode([tokenizer.encode(STORY).ids[39]]), ensure_ascii=False)
    layout = "steps of 1 row, indexer split by pools"
    assert f"in {layout}, the scores first differ at token 40, {spelling}" in run.log
    assert "One answer: 8 of 9 layouts gave the same bits" in run.output
    assert run.output.endswith("different, first for token 40\n")


# Needles.


def test_needles_lie_at_their_depths_and_are_judged_by_the_reply(install, demo):
    tokenizer = Tokenizer.from_file(str(demo / "tokenizer.json"))
    prompts, reply = [], []

    def script(plan):
        """It gives the code, but with one more digit if that lay near the end."""
        if plan["segments"][0]["position"] == 0:
            prompt = tokenizer.decode(plan["tokens"], skip_special_tokens=False)
            notes = prompt.partition("Notes:")[2].partition("\n\n")[0]
            before, code, after = re.split(r" The code of the lighthouse door is (\d+)\.", notes)
            prompts.append((prompt, len(plan["tokens"]), len(before) / len(before + after)))
            reply[:] = tokenizer.encode(f"It is {code}{'' if after else 7}.<|user|>").ids
        return result(plan, reply.pop(0) if reply else 0)

    flags = {"needle": "512,1k", "needle_depths": "0,50,100", "check_tokens": "none"}
    with scripted_eval(install, script, **flags) as (run, _):
        run.finish()
    places = [(length, depth) for length in (512, 1024) for depth in (0, 0.5, 1)]
    for (prompt, tokens, share), (length, depth) in zip(prompts, places, strict=True):
        assert prompt.startswith("[gMASK]<sop><|system|>Reasoning Effort: Low<|user|>Read")
        assert prompt.endswith("<|assistant|><think></think>")
        assert length - 64 - 30 < tokens <= length - 64
        assert share == pytest.approx(depth, abs=0.06)
    assert (
        "Needles: 4 of 6 were found\n"
        "  length \\ depth      0%     50%    100%\n"
        "             512   found   found  MISSED\n"
        "            1024   found   found  MISSED\n"
    ) in run.output
    assert re.search(
        r'At 512 and 100%, the code was (\d{6}) and the reply "It is \1[7]', run.output
    )
