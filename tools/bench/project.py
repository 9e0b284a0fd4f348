"""Projects prefill and decode speed on 2, 3 and 4 DGX Sparks from one GPU's profile of a rank.

Usage: python -m tools.bench.project PROFILE.jsonl [--hidden FRACTION]
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from tools.bench.profiles import (
    LINK_OPERATION,
    Case,
    Gpu,
    Operation,
    Profile,
    ProfileError,
    read_profile,
)

GB10 = Gpu("GB10", tflops=124, tbps=0.237)  # reported bf16 mma.sync peak and read rate
PROMPT_ROWS = 8192


@dataclass(frozen=True)
class Cluster:
    """The link figures are the slow ends of the ranges that users report for NCCL."""

    sparks: int
    prompt_case: str
    decode_case: str
    latency_us: float
    gbps: float

    def link_us(self, case: Case) -> float:
        return sum(
            work.calls * self.latency_us + work.link_bytes / self.gbps * 1e-3
            for work in case.operations
            if work.operation == LINK_OPERATION
        )


CLUSTERS = [
    Cluster(2, "pair.prompt", "pair.decode", latency_us=35, gbps=20),
    # No latency is reported for a triangle, so it gets that of four nodes.
    Cluster(3, "trio.prompt", "trio.decode", latency_us=90, gbps=7),
    Cluster(4, "quad.prompt", "share.decode", latency_us=90, gbps=20),
]

PUBLISHED_PREFILL = {
    "patched vLLM, 4-bit activations": (2931, 3864, 4934),
    "TensorFold": (1535, 1941, 1868),
}
PUBLISHED_DECODE = {
    "TensorFold with MTP drafts": (34, 45, 39),
    "best recipe, 4-bit dense layers": (60, 80, 80),
}


@dataclass(frozen=True)
class Step:
    rows: int
    compute_us: float
    link_us: float  # what overlap leaves of it

    @property
    def tokens_a_second(self) -> float:
        return self.rows * 1e6 / (self.compute_us + self.link_us)


def _computing(case: Case) -> list[Operation]:
    return [work for work in case.operations if work.operation != LINK_OPERATION]


def project_prompt(case: Case, measured: Gpu, cluster: Cluster, hidden: float) -> Step:
    """Each operation stays as far from its limit as it was measured to be."""
    compute_us = sum(
        GB10.floor_us(work) * max(case.us_of(work) / measured.floor_us(work), 1)
        if measured.floor_us(work) > 0
        else case.us_of(work)
        for work in _computing(case)
    )
    link_us = cluster.link_us(case)
    return Step(PROMPT_ROWS, compute_us, link_us - hidden * min(link_us, compute_us))


def project_decode(case: Case, measured: Gpu, cluster: Cluster) -> Step:
    """Most calls are too short to show a rate, so the largest gives it for all. The rest of the
    measured step is latency, which slower memory does not stretch."""
    operations = _computing(case)
    largest = max(operations, key=lambda work: work.bytes / work.calls)
    efficiency = min(measured.floor_us(largest) / largest.us, 1)
    latency_us = sum(case.us_of(work) - measured.floor_us(work) / efficiency for work in operations)
    streaming_us = sum(GB10.floor_us(work) for work in operations) / efficiency
    return Step(1, streaming_us + max(latency_us, 0), cluster.link_us(case))


def _row(label: str, cells: list[str]) -> str:
    return f"| {label} | {' | '.join(cells)} |"


def _section(
    title: str, steps: list[Step | None], published: dict[str, tuple[int, int, int]]
) -> list[str]:
    rates = [f"{step.tokens_a_second:,.0f}" if step else "-" for step in steps]
    times = [
        f"{step.compute_us / 1e3:,.1f} + {step.link_us / 1e3:,.1f}" if step else "-"
        for step in steps
    ]
    return [
        _row(f"**{title}: Lockstep, projected**", rates),
        _row("its step in ms, compute + link", times),
        *(
            _row(f"published: {peer}", [f"{rate:,}" for rate in claims])
            for peer, claims in published.items()
        ),
    ]


def _assumptions(measured: Gpu, hidden: float) -> list[str]:
    links = "; ".join(
        f"{one.latency_us:g} us and {one.gbps:g} GB/s on {one.sparks}" for one in CLUSTERS
    )
    return [
        f"- Rank 0 was measured on one {measured.name} ({measured.tflops:.0f} TFLOP/s,"
        f" {measured.tbps:.2f} TB/s), with synthetic weights. A GB10 is taken to reach"
        f" {GB10.tflops:g} TFLOP/s and {GB10.tbps * 1e3:g} GB/s.",
        f"- Prefill is a chunk of {PROMPT_ROWS:,} rows at position 24,576. Each operation keeps its"
        " measured share of its limit, the larger of its FLOPs' time and its bytes' time.",
        "- Decode is one row at position 32,768. Bytes move at the share of the limit that the"
        " largest call reached; the rest of the measured step carries over as latency.",
        f"- Each gather costs a latency and its bytes, at the slow end of users' reports: {links}."
        f" Overlap hides {hidden:.0%} of that in prefill, and none in decode, where prefetching is"
        " given no credit.",
        "- Left out, all in Lockstep's favour: the GB10's smaller L2, the link's own use of memory"
        " and SMs, waits for the slowest rank, the MTP layer and the coordinator.",
        "- The published figures are their authors' claims, on other prompts.",
    ]


def report(profile: Profile, hidden: float) -> str:
    """A case that the profile lacks leaves a dash."""
    cases, gpu = profile.cases, profile.gpu
    prompts = [
        project_prompt(case, gpu, one, hidden) if (case := cases.get(one.prompt_case)) else None
        for one in CLUSTERS
    ]
    decodes = [
        project_decode(case, gpu, one) if (case := cases.get(one.decode_case)) else None
        for one in CLUSTERS
    ]
    if not any(prompts + decodes):
        wanted = " ".join(f"{one.prompt_case} {one.decode_case}" for one in CLUSTERS)
        raise ProfileError(f"the profile has none of the cases {wanted}")
    return "\n".join(
        [
            "**A projection: Lockstep has not run on a Spark.**",
            "",
            _row("tokens a second", [f"{one.sparks} Sparks" for one in CLUSTERS]),
            "|---|" + "--:|" * len(CLUSTERS),
            *_section("prefill", prompts, PUBLISHED_PREFILL),
            *_section("one stream, no drafts", decodes, PUBLISHED_DECODE),
            "",
            *_assumptions(gpu, hidden),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.project", description=__doc__)
    parser.add_argument("profile", type=Path, help="from lockstep-bench --profile --json")
    parser.add_argument(
        "--hidden",
        type=float,
        default=0,
        metavar="FRACTION",
        help="the share of link time that overlap hides in prefill (default: 0)",
    )
    arguments = parser.parse_args()
    if not 0 <= arguments.hidden <= 1:
        parser.error("--hidden must be from 0 to 1")
    try:
        print(report(read_profile(arguments.profile), arguments.hidden))
    except (OSError, ProfileError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
