"""Prints the tables of docs/performance.md that lead to the projection for 2, 3 and 4 DGX Sparks.

Usage: python -m tools.bench.project FOLDER

tools.bench.collect fills the folder. What the folder lacks leaves a dash.
"""

import argparse
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tools.bench import sparks
from tools.bench.dram import traffic_table
from tools.bench.markdown import table
from tools.bench.measurements import Measurements, read_measurements
from tools.bench.profiles import ProfileError
from tools.bench.projection import (
    LONGEST_PROMPT,
    MIDDLE_POSITION,
    PROMPT_POSITION,
    PROMPT_ROWS,
    ROUND_DRAFTS,
    Step,
    kernel_times_us,
    overlap_point,
    project_decode,
    project_first_token_s,
    project_prompt,
    tokens_a_round,
)
from tools.bench.sparks import BEST_RATES, CLUSTERS, GB10, WORST_RATES, Cluster, KernelRates, Peer

Value = TypeVar("Value")
Measured = dict[Cluster, Measurements]
PAGE_WIDTH = 100
CLUSTER_NAMES = [f"{cluster.sparks} Sparks" for cluster in CLUSTERS]


def _row(label: str, values: dict[Cluster, Value], spell: Callable[[Value], str]) -> list[str]:
    return [label, *(spell(values[cluster]) if cluster in values else "-" for cluster in CLUSTERS)]


def _peer_rows(peers: list[Peer]) -> list[list[str]]:
    return [[f"published: {peer.name}", *(f"{one:,}" for one in peer.figures)] for peer in peers]


def _spell_prompt(step: Step) -> str:
    parts_us = (step.kernels_us, step.staging_us, step.exposed_us)
    return " + ".join(f"{us / 1e3:,.0f}" for us in parts_us)


def _with_prompt_traffic(measured: Measured) -> Measured:
    return {cluster: one for cluster, one in measured.items() if cluster.prompt_case in one.traffic}


def _prefill_rows(measured: Measured) -> list[list[str]]:
    best, worst, first_tokens_s = {}, {}, {}
    for cluster, one in _with_prompt_traffic(measured).items():
        ends = [(BEST_RATES, cluster.best_link), (WORST_RATES, cluster.worst_link)]
        best[cluster], worst[cluster] = (project_prompt(one, cluster, *end) for end in ends)
        if cluster.middle_case in one.traffic:
            first_tokens_s[cluster] = [project_first_token_s(one, cluster, *end) for end in ends]
    rates = {one: [worst[one].tokens_a_second, best[one].tokens_a_second] for one in best}

    def spell_range(ends: list[float]) -> str:
        return " to ".join(f"{end:,.0f}" for end in ends)

    return [
        _row("**prefill, tokens a second: Lockstep, projected**", rates, spell_range),
        _row("its best step in ms: kernels + staging + exposed link", best, _spell_prompt),
        _row("its worst", worst, _spell_prompt),
        *_peer_rows(sparks.PREFILL_PEERS),
        _row("**first token of 1M, seconds: Lockstep, projected**", first_tokens_s, spell_range),
        *_peer_rows(sparks.FIRST_TOKEN_PEERS),
    ]


def _decode_rows(measured: Measured, with_drafts: bool) -> list[list[str]]:
    tokens = tokens_a_round(sparks.ACCEPTANCE) if with_drafts else 1
    through_nccl, one_shot = {}, {}
    for cluster, one in measured.items():
        case = one.profile.cases[cluster.round_case if with_drafts else cluster.decode_case]
        through_nccl[cluster] = project_decode(case, one.profile.gpu, cluster.worst_link, tokens)
        one_shot[cluster] = project_decode(case, one.profile.gpu, sparks.ONE_SHOT_LINK, tokens)

    def spell_rate(step: Step) -> str:
        return f"{step.tokens_a_second:,.0f}"

    stream = f"one stream {f'with {ROUND_DRAFTS}' if with_drafts else 'without'} drafts"
    return [
        _row(f"**{stream}, tokens a second: projected, one-shot gathers**", one_shot, spell_rate),
        _row("the same through NCCL", through_nccl, spell_rate),
        _row(
            "its step in ms: kernels + one-shot gathers, or NCCL's",
            {cluster: (one_shot[cluster], through_nccl[cluster]) for cluster in measured},
            lambda steps: (
                f"{steps[0].kernels_us / 1e3:,.1f} + {steps[0].exposed_us / 1e3:,.1f},"
                f" or {steps[1].exposed_us / 1e3:,.1f}"
            ),
        ),
    ]


def _preset_rows(preset: str, measured: Measured, stored: Measured) -> list[list[str]]:
    """Every preset is taken to hide as much of its link's time as `stored` would at that ratio."""
    ends = (WORST_RATES, BEST_RATES)
    if preset == "fast":
        ends = (sparks.WORST_8BIT_RATES, sparks.BEST_8BIT_RATES)
    prefill = {
        cluster: [
            project_prompt(one, cluster, rates, link, stored[cluster])
            for rates, link in zip(ends, (cluster.worst_link, cluster.best_link), strict=True)
        ]
        for cluster, one in _with_prompt_traffic(measured).items()
    }
    tokens = tokens_a_round(sparks.ACCEPTANCE)
    decode = {
        cluster: [
            project_decode(one.profile.cases[case], one.profile.gpu, sparks.ONE_SHOT_LINK, count)
            for case, count in ((cluster.decode_case, 1), (cluster.round_case, tokens))
        ]
        for cluster, one in measured.items()
    }

    def joined_by(word: str) -> Callable[[list[Step]], str]:
        return lambda steps: word.join(f"{step.tokens_a_second:,.0f}" for step in steps)

    return [
        _row(f"`{preset}`: prefill", prefill, joined_by(" to ")),
        _row(f"`{preset}`: one stream, without drafts / with", decode, joined_by(" / ")),
    ]


def _preset_table(folder: Path, stored: Measured) -> list[str]:
    rows = []
    for preset in sparks.PRESETS:
        measured = {
            one: found for one in stored if (found := read_measurements(folder, one, preset))
        }
        rows += _preset_rows(preset, measured, stored)
    return table(["`--precision`, projected tokens a second", *CLUSTER_NAMES], rows)


def _traffic_table(measured: Measured) -> list[str]:
    traffic = {case: kinds for one in measured.values() for case, kinds in one.traffic.items()}
    cases = {name: case for one in measured.values() for name, case in one.profile.cases.items()}
    received = " | ".join(f"{cases[name].link_bytes / 1e9:,.2f}" for name in traffic)
    return [*traffic_table(traffic), f"| received over the link | {received} |"] if traffic else []


def _overlap_table(measured: Measured) -> list[str]:
    rows = []
    for cluster, one in measured.items():
        case = one.profile.cases[cluster.prompt_case]
        for run in one.link_runs:
            ratio, added = overlap_point(case, run)
            times = [f"{us / 1e3:,.0f}" for us in (case.us, ratio * case.us, run.us)]
            rows.append(
                [f"`{cluster.prompt_case}`", f"{run.gbps:g}", *times, f"{1 - added / ratio:.0%}"]
            )
    return table(
        ["case", "link, GB/s", "no link, ms", "link alone, ms", "both, ms", "hidden"], rows
    )


def _kernel_table(measured: Measured) -> list[str]:
    by_kind: dict[str, dict[Cluster, float]] = {}
    for cluster, one in _with_prompt_traffic(measured).items():
        case, traffic = one.profile.cases[cluster.prompt_case], one.traffic[cluster.prompt_case]
        for kind, us in kernel_times_us(case, traffic, BEST_RATES).items():
            by_kind.setdefault(kind, {})[cluster] = us
    rows = [_row(kind, times, lambda us: f"{us / 1e3:,.0f}") for kind, times in by_kind.items()]
    return table(["projected at the best rates, ms", *CLUSTER_NAMES], rows) if rows else []


def _spell_rates(rates: KernelRates) -> str:
    kinds = ", ".join(f"{kind} {tflops:g}" for kind, tflops in rates.tflops.items())
    return f"{rates.gbps:g} GB/s, and in TFLOP/s {kinds}"


def _assumptions(measured: Measured) -> list[str]:
    gpu = next(iter(measured.values())).profile.gpu
    best_links = "; ".join(f"{one.best_link} on {one.sparks}" for one in CLUSTERS)
    worst_links = "; ".join(f"{one.worst_link} on {one.sparks}" for one in CLUSTERS)
    peers = [*sparks.PREFILL_PEERS, *sparks.FIRST_TOKEN_PEERS, *sparks.DECODE_PEERS]
    notes = [
        f"- The busiest rank was measured on one {gpu.name}, with synthetic weights:"
        " NVFP4 experts, bf16 elsewhere, and whole attention matrices. Two Sparks have room for"
        " those only with a shorter `--context` than a million tokens.",
        f"- Prefill is a step of {PROMPT_ROWS:,} rows at position {PROMPT_POSITION:,}. Each kind of"
        " kernel takes the longer of its measured DRAM bytes' time and its FLOPs' time. Staging"
        f" adds {sparks.DRAM_PASSES_A_LINK_BYTE} passes through DRAM for each byte received. The"
        " exposed link time is interpolated from the simulated links, at the cluster's ratio of"
        " link to work.",
        f"- The best end has the best rates published on a GB10: {_spell_rates(BEST_RATES)}. Those"
        f" of attention and scores were reached in fp8. Its links take {best_links}.",
        f"- The worst end has the lowest: {_spell_rates(WORST_RATES)}. Its links take"
        f" {worst_links}. The rates are from {sparks.RATE_SOURCES}.",
        f"- The prompt of {LONGEST_PROMPT:,} tokens has steps whose time grows evenly, through that"
        f" step and one at position {MIDDLE_POSITION:,}.",
        "- Decode is at position 32,768. NCCL has the worst links. One-shot gathers are assumed to"
        f" take {sparks.ONE_SHOT_LINK}, the least that is reported for any gather on Sparks. Each"
        f" MTP draft is taken to be kept {sparks.ACCEPTANCE:.0%} of the time, which makes"
        f" {tokens_a_round(sparks.ACCEPTANCE):.2f} tokens a step; {sparks.ACCEPTANCE_SOURCE}"
        " reports 80% and 76% for the first two.",
        "- Decode gets no credit for prefetching, or for rows that share experts more often than"
        f" random ones do. Bytes move at the share of {GB10.tbps * 1e3:g} GB/s that the largest"
        " call reached of the measured GPU's rate; the rest of the measured step carries over as"
        " latency.",
        "- The presets' streams have one-shot gathers. For `fast`, dense GEMMs take the"
        f" {sparks.WORST_8BIT_RATES.tflops['linear']:g} to"
        f" {sparks.BEST_8BIT_RATES.tflops['linear']:g}"
        " TFLOP/s that are reported with fp8 rows, and experts gain the"
        f" {sparks.TWO_TERM_GAIN:.2f} times that b12x reports for two terms on another GPU. Its"
        " decode steps were timed with the emulated MMAs, which counts against it.",
        "- Left out, all in Lockstep's favour: the further bytes that a GB10's smaller L2 lets"
        " through, and that streams which share L2 do, since ncu runs kernels one at a time;"
        " GEMMs that are bound by bytes while their kind as a whole is not; waits for the slowest"
        " rank; and the coordinator.",
        "- The published figures are their authors' claims, on other prompts.",
        *(f"  - {peer.name}: {peer.source}" for peer in peers),
    ]
    return [
        textwrap.fill(
            note, PAGE_WIDTH, subsequent_indent=" " * (note.index("-") + 2), break_on_hyphens=False
        )
        for note in notes
    ]


def report(folder: Path) -> str:
    measured = {one: found for one in CLUSTERS if (found := read_measurements(folder, one))}
    if not measured:
        raise ProfileError(f"{folder} holds no profile; fill it with python -m tools.bench.collect")
    if len({one.profile.gpu.name for one in measured.values()}) > 1:
        raise ProfileError(f"{folder} mixes runs on different GPUs")
    sections = [
        _traffic_table(measured),
        _overlap_table(measured),
        ["**A projection: Lockstep has not run on a Spark.**"],
        _kernel_table(measured),
        table(
            ["", *CLUSTER_NAMES],
            [
                *_prefill_rows(measured),
                *_decode_rows(measured, with_drafts=False),
                *_decode_rows(measured, with_drafts=True),
                *_peer_rows(sparks.DECODE_PEERS),
            ],
        ),
        _preset_table(folder, measured),
        _assumptions(measured),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.project", description=__doc__)
    parser.add_argument("folder", type=Path)
    try:
        print(report(parser.parse_args().folder))
    except (OSError, ProfileError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
