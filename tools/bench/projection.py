"""Projects the times of steps on DGX Sparks, from one rank's measurements on another GPU."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from tools.bench.dram import Traffic
from tools.bench.measurements import LinkRun, Measurements
from tools.bench.profiles import Case, Gpu, ProfileError
from tools.bench.sparks import DRAM_PASSES_A_LINK_BYTE, GB10, Cluster, KernelRates, Link

PROMPT_ROWS = 8192
PROMPT_POSITION, MIDDLE_POSITION = 24_576, 524_288
LONGEST_PROMPT = 1 << 20
ROUND_DRAFTS = 3


@dataclass(frozen=True)
class Step:
    tokens: float
    kernels_us: float
    staging_us: float  # The link's own traffic occupies the memory for this long.
    exposed_us: float  # Overlap leaves this much of the link's time.

    @property
    def us(self) -> float:
        return self.kernels_us + self.staging_us + self.exposed_us

    @property
    def tokens_a_second(self) -> float:
        return self.tokens * 1e6 / self.us


def kernel_times_us(
    case: Case, traffic: dict[str, Traffic], rates: KernelRates
) -> dict[str, float]:
    """Each kind of kernel takes the longer of its measured bytes' time and its FLOPs' time."""
    flops: Counter[str] = Counter()
    for work in case.computing:
        flops[work.kind] += round(work.flops)
    if unmeasured := sorted(set(+flops) - set(traffic)):
        raise ProfileError(f"no kernel that ncu measured is of the kind {', '.join(unmeasured)}")
    return {
        kind: max(
            moved.bytes / rates.gbps * 1e-3,
            flops[kind] / rates.tflops.get(kind, GB10.tflops) * 1e-6,
        )
        for kind, moved in traffic.items()
    }


def overlap_point(case: Case, run: LinkRun) -> tuple[float, float]:
    """Returns the link's time and the time that it added, as shares of the step without a link."""
    return Link(0, run.gbps).us_of(case) / case.us, max(run.us / case.us - 1, 0)


def exposed_share(case: Case, runs: list[LinkRun], ratio: float) -> float:
    """Interpolates between the runs. Past the slowest link, none of the further time is hidden."""
    points = sorted([(0.0, 0.0), *(overlap_point(case, run) for run in runs)])
    for (low_ratio, low), (high_ratio, high) in pairwise(points):
        if ratio <= high_ratio:
            return low + (high - low) * (ratio - low_ratio) / (high_ratio - low_ratio)
    last_ratio, last = points[-1]
    return last + ratio - last_ratio


def _busy_us(measured: Measurements, name: str, rates: KernelRates) -> tuple[float, float]:
    """Returns the time of the case's kernels, and that of staging its link's bytes."""
    case = measured.profile.cases[name]
    return (
        sum(kernel_times_us(case, measured.traffic[name], rates).values()),
        DRAM_PASSES_A_LINK_BYTE * case.link_bytes / rates.gbps * 1e-3,
    )


def project_prompt(
    measured: Measurements,
    cluster: Cluster,
    rates: KernelRates,
    link: Link,
    overlap: Measurements | None = None,
) -> Step:
    """The runs on simulated links are those of `overlap`, if that is given."""
    overlap = overlap or measured
    case = measured.profile.cases[cluster.prompt_case]
    kernels_us, staging_us = _busy_us(measured, cluster.prompt_case, rates)
    busy_us = kernels_us + staging_us
    share = exposed_share(
        overlap.profile.cases[cluster.prompt_case], overlap.link_runs, link.us_of(case) / busy_us
    )
    return Step(PROMPT_ROWS, kernels_us, staging_us, share * busy_us)


def project_first_token_s(
    measured: Measurements, cluster: Cluster, rates: KernelRates, link: Link
) -> float:
    """A step's time is taken to grow evenly with its position, so the mean step gives the sum.

    What grows is the work of the DSA layers, which have few exchanges to hide. A later step is
    therefore left as much of the link's time as an early one.
    """
    early = project_prompt(measured, cluster, rates, link)
    middle_us = sum(_busy_us(measured, cluster.middle_case, rates)) + early.exposed_us
    us_a_position = (middle_us - early.us) / (MIDDLE_POSITION - PROMPT_POSITION)
    mean_position = (LONGEST_PROMPT - PROMPT_ROWS) / 2
    mean_us = early.us + us_a_position * (mean_position - PROMPT_POSITION)
    return LONGEST_PROMPT / PROMPT_ROWS * mean_us * 1e-6


def tokens_a_round(acceptance: float) -> float:
    """A draft is kept only if those before it were."""
    return sum(acceptance**kept for kept in range(ROUND_DRAFTS + 1))


def project_decode(case: Case, measured: Gpu, link: Link, tokens: float = 1) -> Step:
    """Most calls are too short to show a rate, so the largest gives it for all. The rest of the
    measured step is latency, which slower memory does not stretch."""
    operations = case.computing
    largest = max(operations, key=lambda work: work.bytes / work.calls)
    efficiency = min(measured.floor_us(largest) / largest.us, 1)
    latency_us = sum(case.us_of(work) - measured.floor_us(work) / efficiency for work in operations)
    streaming_us = sum(GB10.floor_us(work) for work in operations) / efficiency
    return Step(tokens, streaming_us + max(latency_us, 0), 0, link.us_of(case))
