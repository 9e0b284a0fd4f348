"""The projection and the chart, on profiles small enough to work by hand."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tools.bench.profiles import ProfileError, read_profile
from tools.bench.project import CLUSTERS, project_decode, project_prompt, report

# Five times a GB10's arithmetic, and ten times its memory.
PEAKS = {"gpu": "Test <GPU>", "peak_tflops": 620, "peak_tbps": 2.37}
MS_OF_FLOPS, MS_OF_BYTES = 620e9, 2.37e9
PAIR, TRIO, _ = CLUSTERS


def case_lines(case, ms, *operations):
    """An operation is its name, calls, ms, ms of FLOPs, ms of bytes, and link bytes."""
    return [{"case": case, "us": 1e3 * ms, "limit_us": None, "gpu": PEAKS["gpu"]}] + [
        {
            "part_of": case,
            "operation": name,
            "calls": calls,
            "us": 1e3 * part_ms,
            "flops": flops * MS_OF_FLOPS,
            "bytes": moved * MS_OF_BYTES,
            "link_bytes": link_bytes,
        }
        for name, calls, part_ms, flops, moved, link_bytes in operations
    ]


# The parts, timed apart, add up to twice the whole.
PROMPT = case_lines(
    "pair.prompt",
    200,
    ("linear 4096 x 128", 1, 120, 30, 1, 0),  # bound by FLOPs: 60 ms, times 5
    ("linear 128 x 4096", 1, 80, 20, 1, 0),  # likewise: 40 ms, times 5
    ("hyper", 1, 40, 1, 10, 0),  # bound by bytes: 20 ms, times 10
    ("experts 4096 x 1024", 1, 140, 50, 40, 0),  # bound by bytes on a GB10 alone: 400 ms x 70 / 50
    ("absent ranks", 200, 20, 0, 1, 14e9),
)
DECODE = case_lines(
    "pair.decode",
    6,
    ("linear 4096 x 77440", 1, 1, 0, 0.8, 0),
    ("experts 4096 x 1024", 40, 4, 0, 1.6, 0),
    ("absent ranks", 200, 1, 0, 0, 2e7),
)


@pytest.fixture
def write(tmp_path):
    def to_file(*lines):
        path = tmp_path / "profile.jsonl"
        path.write_text("a line of the log\n" + "".join(f"{json.dumps(one)}\n" for one in lines))
        return path

    return to_file


def test_prefill_keeps_each_operations_share_of_its_limit(write):
    profile = read_profile(write(PEAKS, *PROMPT))
    step = project_prompt(profile.cases["pair.prompt"], profile.gpu, PAIR, hidden=0.75)
    assert step.compute_us == pytest.approx(1e3 * (300 + 200 + 200 + 560))
    assert step.link_us == pytest.approx(1e3 * (7 + 700) / 4)


def test_overlap_hides_no_more_than_the_compute(write):
    profile = read_profile(write(PEAKS, *PROMPT))
    step = project_prompt(profile.cases["pair.prompt"], profile.gpu, TRIO, hidden=1)
    assert step.link_us == pytest.approx(1e3 * (18 + 2000 - 1260))


def test_decode_stretches_bytes_but_not_latency(write):
    profile = read_profile(write(PEAKS, *DECODE))
    step = project_decode(profile.cases["pair.decode"], profile.gpu, PAIR)
    # At 80%, the bytes take 3 of the 5 ms.
    assert (step.compute_us, step.link_us) == pytest.approx((30_000 + 2_000, 7_000 + 1_000))


def test_the_table_is_labelled_and_leaves_missing_cases_blank(write):
    lines = report(read_profile(write(PEAKS, *PROMPT, *DECODE)), hidden=0).splitlines()
    assert "projection" in lines[0]
    assert "| **prefill: Lockstep, projected** | 4,165 | - | - |" in lines  # 8,192 in 1.967 s
    assert "| **one stream, no drafts: Lockstep, projected** | 25 | - | - |" in lines


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (PROMPT, "no peak rates"),
        ([PEAKS], "none of the cases"),
        ([PEAKS, {**PEAKS, "gpu": "another"}], "different GPUs"),
        ([PEAKS, {**PROMPT[0], "link": "simulated"}], "line 3: .*simulated link"),
        ([PEAKS, {"case": "pair.prompt"}], "line 3: 'us' is missing"),
    ],
)
def test_an_unfit_profile_is_refused(write, lines, cause):
    with pytest.raises(ProfileError, match=cause):
        report(read_profile(write(*lines)), hidden=0)


def test_the_chart_draws_groups_to_scale_largest_first(write, tmp_path):
    svg = tmp_path / "chart.svg"
    command = [sys.executable, "-m", "tools.bench.chart", write(PEAKS, *PROMPT), "pair.prompt", svg]
    subprocess.run(command, check=True, cwd=Path(__file__).parent.parent)
    chart = ElementTree.parse(svg)
    assert [float(bar.get("width")) for bar in chart.findall("{*}rect")] == [350, 245, 70, 35]
    assert [text.text for text in chart.findall("{*}text")][:5] == [
        "pair.prompt on one Test <GPU>: 200.0 ms",
        "dense products",
        "100.0 ms, 50%",
        "routed experts",
        "70.0 ms, 35%",
    ]
