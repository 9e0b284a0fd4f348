"""The DRAM report, the projection and the chart, on inputs small enough to work by hand."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tools.bench.dram import kind_of, read_traffic
from tools.bench.measurements import LinkRun, read_measurements
from tools.bench.profiles import ProfileError, read_profile
from tools.bench.project import report
from tools.bench.projection import (
    exposed_share,
    project_decode,
    project_first_token_s,
    project_prompt,
)
from tools.bench.sparks import BEST_RATES, CLUSTERS, Link

# Five times a GB10's arithmetic, and ten times its memory.
PEAKS = {"gpu": "Test <GPU>", "peak_tflops": 620, "peak_tbps": 2.37}
MS_OF_FLOPS, MS_OF_BYTES = 620e9, 2.37e9
PAIR = CLUSTERS[0]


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
    ("linear 4096 x 128", 1, 120, 30, 1, 0),
    ("linear 128 x 4096", 1, 80, 20, 1, 0),
    ("hyper", 1, 40, 1, 10, 0),
    ("experts 4096 x 1024", 1, 140, 50, 40, 0),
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


# These are kernels' names as nvcc mangles them.
DENSE = "_Z10gemm_tilesI11packed_bf166tilingIXtl10tile_shapeLi128EEEEEv8gemm_jobI14packed_weightsE"
EXPERTS = DENSE.replace("11packed_bf16", "12packed_nvfp4")
SCALED = "_ZN48_GLOBAL__N__5c1d22aa_15_scaled_tiles_cu_0d4e31b711gemm_scaledI10scaled_fp86tiling"
MHC = "_ZN38_GLOBAL__N__20d27dce_6_mhc_cu_mhc_cuda10mhc_kernelILb0EEEvNS_7mhc_jobE"
ECHO = "_ZN44_GLOBAL__N__86fd7a4d_11_fixtures_cu_86dd55708run_bodyINS_4echoEEEvT_"


def ncu_log(*launches):
    """A launch is its kernel, and the gigabytes that it read and wrote."""
    lines = [
        "==PROF== Connected to process 7 (/opt/lockstep-bench)",
        "==PROF== Disconnected from process 7",
        '"ID","Kernel Name","Block Size","Section Name","Metric Name","Metric Unit","Metric Value"',
    ]
    for number, (kernel, read, written) in enumerate(launches):
        start = f'"{number}","{kernel}","(384, 1, 1)","Command line profiler metrics"'
        lines.append(f'{start},"dram__bytes_read.sum","byte","{round(read * 1e9):,}"')
        lines.append(f'{start},"dram__bytes_write.sum","byte","{round(written * 1e9):,}"')
    return "\n".join(lines) + "\n"


# At 225 GB/s, the experts' 180 GB take 800 ms and mHC's 45 GB take 200, which is longer than their
# FLOPs. The dense GEMMs' 31 TFLOP take longer than their bytes.
LAUNCHES = [(DENSE, 5, 1), (EXPERTS, 100, 20), (ECHO, 9, 9), (EXPERTS, 50, 10), (MHC, 25, 20)]
KERNELS_MS = 800 + 200 + 31e3 / 91
STAGING_MS = 6 * 14e3 / 225


def renamed(lines, case):
    return [{**line, "part_of" if "part_of" in line else "case": case} for line in lines]


MIDDLE, ROUND = renamed(PROMPT, "pair.middle"), renamed(DECODE, "pair.round")


def run_tool(name, *words, **options):
    command = [sys.executable, "-m", f"tools.bench.{name}", *words]
    root = Path(__file__).parent.parent
    return subprocess.run(
        command, cwd=root, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def write_program(path, source):
    path.write_text(f"#!{sys.executable}\nimport json, sys\nwords = sys.argv[1:]\n{source}")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A folder with a made-up lockstep-bench, whose overlap hides half of a link, and an ncu."""
    programs = tmp_path_factory.mktemp("programs")
    profile = "\n".join(json.dumps(line) for line in [PEAKS, *PROMPT, *MIDDLE, *DECODE, *ROUND])
    write_program(
        programs / "lockstep-bench",
        f"""
if "--profile" in words:
    print({profile!r})
else:
    link_us = 14e6 / float(words[words.index("--link-bandwidth") + 1])
    print(json.dumps({{"case": words[0], "us": 200e3 + link_us / 2, "link": "simulated"}}))
""",
    )
    logs = {"pair.prompt": ncu_log(*LAUNCHES), "pair.middle": ncu_log((MHC, 250, 20))}
    write_program(
        programs / "ncu",
        f"""
with open(words[words.index("--log-file") + 1], "w") as log:
    log.write({logs!r}[words[words.index("--once") - 1]])
""",
    )
    return programs


@pytest.fixture(scope="module")
def folder(machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measurements")
    run_tool(
        "collect", machine / "lockstep-bench", folder, "--sparks", "2", env={"PATH": str(machine)}
    )
    return folder


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("_Z19gemm_serial_split_kI10packed_fp8Li4EEv8gemm_jobI14packed_weightsE", "linear"),
        (
            "_Z10exl3_tilesI11exl3_tilingIXtl10exl3_shapeLi72EEEEEv8gemm_jobI12exl3_weightsE",
            "experts",
        ),
        ("_ZN45_GLOBAL__N__7759f0f1_12_kv_append_cu_fb39259811append_rowsE9releasing", "latent"),
        ("_ZN39_GLOBAL__N__a859189c_7_sort_cu_3766825d10sort_picksENS_8sort_jobE", "sort"),
        (SCALED, "linear"),
        (SCALED.replace("10scaled_fp8", "12scaled_nvfp4"), "experts"),
        ("_Z7nothingv", "_Z7nothingv"),
    ],
)
def test_a_kernel_has_the_kind_that_the_profile_gives_it(kernel, kind):
    assert kind_of(kernel) == kind


def test_dram_bytes_add_up_by_kind_without_the_fixtures_and_can_be_parsed_again(machine, tmp_path):
    words = [machine / "lockstep-bench", "pair.prompt", "--folder", tmp_path]
    assert run_tool("dram", *words, env={"PATH": str(machine)}).splitlines()[2:] == [
        "| experts | 180.00 |",
        "| hyper | 45.00 |",
        "| linear | 6.00 |",
        "| all | 231.00 |",
    ]
    lines = run_tool("dram", "--json", "--parse", tmp_path / "pair.prompt.csv").splitlines()
    assert [json.loads(line) for line in lines[:2]] == [
        {"case": "pair.prompt", "dram_bytes": 231e9},
        {
            "part_of": "pair.prompt",
            "kind": "experts",
            "launches": 2,
            "read_bytes": 150e9,
            "write_bytes": 30e9,
        },
    ]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("==WARNING== No kernels were profiled.\n", "no kernel of the step"),
        (ncu_log((MHC, 1, 1)) + "==ERROR== LaunchFailed\n", "LaunchFailed"),
        (ncu_log((MHC, 1, 0)).replace('"byte","0"', '"byte","n/a"'), "'n/a byte', not bytes"),
        (ncu_log((MHC, 1, 0)).replace('"byte"', '"Mbyte"'), "Mbyte', not bytes"),
        (ncu_log((MHC, 1, 0)).replace("Metric Name", "Other"), "'Metric Name' is missing"),
    ],
    ids=["empty", "failed", "uncounted", "scaled", "other page"],
)
def test_an_unfit_ncu_log_is_refused(tmp_path, log, cause):
    (tmp_path / "case.csv").write_text(log)
    with pytest.raises(ProfileError, match=cause):
        read_traffic(tmp_path / "case.csv")


def test_each_preset_has_its_rows_and_fast_has_its_own_rates(machine, folder, tmp_path):
    both = shutil.copytree(folder, tmp_path / "both")
    words = [machine / "lockstep-bench", both, "--sparks", "2", "--precision", "fast"]
    run_tool("collect", *words, env={"PATH": str(machine)})
    rows = [line.split(" | ") for line in report(both).splitlines() if "`: prefill" in line]
    stored, balanced, fast = (row[1] for row in rows)
    # Only the dense GEMMs' rate differs, and the made-up overlap hides half of the link.
    busy_ms = 800 + 200 + 31e3 / 169 + STAGING_MS
    link_ms = 200 * 17e-3 + 14e3 / 24
    assert fast.endswith(f" to {8192e3 / (busy_ms + link_ms / 2):,.0f}")
    assert stored not in ("-", fast)
    assert balanced == "-"


def test_prefill_adds_the_kernels_the_staging_and_the_exposed_link(folder):
    step = project_prompt(read_measurements(folder, PAIR), PAIR, BEST_RATES, Link(35, 20))
    assert step.kernels_us == pytest.approx(1e3 * KERNELS_MS)
    assert step.staging_us == pytest.approx(1e3 * STAGING_MS)
    assert step.exposed_us == pytest.approx(1e3 * (7 + 700) / 2)


def test_flops_whose_kernels_were_not_measured_are_refused(folder):
    measured = read_measurements(folder, PAIR)
    del measured.traffic["pair.prompt"]["experts"]
    with pytest.raises(ProfileError, match="of the kind experts"):
        project_prompt(measured, PAIR, BEST_RATES, PAIR.best_link)


@pytest.mark.parametrize(("ratio", "share"), [(0.25, 0.05), (0.75, 0.25), (1.5, 0.9)])
def test_the_exposed_link_is_interpolated_and_past_the_runs_nothing_is_hidden(write, ratio, share):
    case = read_profile(write(PEAKS, *PROMPT)).cases["pair.prompt"]
    runs = [LinkRun(gbps=70, us=280e3), LinkRun(gbps=140, us=220e3)]
    assert exposed_share(case, runs, ratio) == pytest.approx(share)


def test_the_first_token_of_a_million_is_the_sum_of_its_steps(folder):
    early_s = (KERNELS_MS + STAGING_MS + 707 / 2) / 1e3
    steps_s = [early_s + (at - 24576) / (524288 - 24576) for at in range(0, 1 << 20, 8192)]
    projected = project_first_token_s(
        read_measurements(folder, PAIR), PAIR, BEST_RATES, Link(35, 20)
    )
    assert projected == pytest.approx(sum(steps_s))


def test_decode_stretches_bytes_but_not_latency(write):
    profile = read_profile(write(PEAKS, *DECODE))
    step = project_decode(profile.cases["pair.decode"], profile.gpu, PAIR.worst_link)
    # At 80%, the bytes take 3 of the 5 ms.
    assert (step.kernels_us, step.exposed_us) == pytest.approx((30_000 + 2_000, 7_000 + 1_000))


def test_the_tables_are_labelled_and_leave_missing_clusters_blank(folder):
    lines = run_tool("project", folder).splitlines()
    assert "**A projection: Lockstep has not run on a Spark.**" in lines
    assert "| `pair.prompt` | 100 | 200 | 140 | 270 | 50% |" in lines
    # The worst step takes 1,512.5 + 420 + 353.5 ms, and the best 1,340.7 + 373.3 + 293.4.
    assert "| **prefill, tokens a second: Lockstep, projected** | 3,584 to 4,081 | - | - |" in lines


def test_decode_is_projected_for_each_transport_with_and_without_drafts(folder):
    lines = report(folder).splitlines()
    first = next(i for i, line in enumerate(lines) if "one stream without drafts" in line)
    # Three drafts that are each kept three times in four make 175 / 64 tokens a step.
    assert [line.split(" | ")[1] for line in lines[first : first + 6]] == [
        *("27", "25", "32.0 + 4.4, or 8.0"),
        *("75", "68", "32.0 + 4.4, or 8.0"),
    ]


def test_a_folder_without_profiles_is_refused(tmp_path):
    with pytest.raises(ProfileError, match="holds no profile"):
        report(tmp_path)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (PROMPT, "no peak rates"),
        ([PEAKS, {**PEAKS, "gpu": "another"}], "different GPUs"),
        ([PEAKS, {**PROMPT[0], "link": "simulated"}], "line 3: .*simulated link"),
        ([PEAKS, {"case": "pair.prompt"}], "line 3: 'us' is missing"),
    ],
)
def test_an_unfit_profile_is_refused(write, lines, cause):
    with pytest.raises(ProfileError, match=cause):
        read_profile(write(*lines))


def test_the_chart_draws_groups_to_scale_largest_first(write, tmp_path):
    svg = tmp_path / "chart.svg"
    run_tool("chart", write(PEAKS, *PROMPT), "pair.prompt", svg)
    chart = ElementTree.parse(svg)
    assert [float(bar.get("width")) for bar in chart.findall("{*}rect")] == [350, 245, 70, 35]
    assert [text.text for text in chart.findall("{*}text")][:5] == [
        "pair.prompt on one Test <GPU>: 200.0 ms",
        "dense GEMMs",
        "100.0 ms, 50%",
        "routed experts",
        "70.0 ms, 35%",
    ]
