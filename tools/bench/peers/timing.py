"""Times PyTorch work the way that worker/bench/timing.c times Lockstep's."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import torch

SWEEP_BYTES = 256 << 20
CALLS_A_GRAPH = 100
WARM_UP_CALLS = 2
MIN_SAMPLES, MAX_SAMPLES = 3, 21
SAMPLE_BUDGET_US = 200_000


class Style(Enum):
    COLD = "cold"  # one call, after L2 has been swept
    REPEATED = "repeated"  # for very short work: many calls in a row, warm

    @property
    def calls(self) -> int:
        return CALLS_A_GRAPH if self is Style.REPEATED else 1


@dataclass(frozen=True)
class Work:
    call: Callable[[], object]
    # Undoes a call's effects, outside the timing. A graph's replay cannot have one.
    reset: Callable[[], object] = lambda: None


class CaptureError(Exception):
    """The work runs, but not in a CUDA graph. The process may be unfit for more work."""


def median_of(sample_us: Callable[[], float]) -> float:
    """Leaves out the first sample, which uploads a graph."""
    times = [sample_us()]
    while len(times) <= MIN_SAMPLES or (
        len(times) <= MAX_SAMPLES and sum(times) < SAMPLE_BUDGET_US
    ):
        times.append(sample_us())
    return statistics.median(times[1:])


def _host_us(work: Work, style: Style) -> float:
    def sample_us() -> float:
        work.reset()
        started = time.perf_counter()
        for _ in range(style.calls):
            work.call()
        return (time.perf_counter() - started) * 1e6

    return median_of(sample_us)


def _gpu_us(work: Work, style: Style, graphed: bool) -> float:
    sweep = torch.zeros(SWEEP_BYTES // 4, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True, external=graphed) for _ in range(2))

    def issue() -> None:
        if style is Style.COLD:
            sweep.sum()  # A write would leave dirty lines for the work to evict.
        start.record()
        for _ in range(style.calls):
            work.call()
        end.record()

    sweep.sum()
    torch.cuda.synchronize()
    launch = _captured(issue) if graphed else issue

    def sample_us() -> float:
        work.reset()
        launch()
        torch.cuda.synchronize()
        return start.elapsed_time(end) * 1e3

    return median_of(sample_us)


def _captured(issue: Callable[[], None]) -> Callable[[], None]:
    """The graph holds the sweep and the marks too, so that its own launch is not timed."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            issue()
    except RuntimeError as error:
        raise CaptureError(str(error)) from error
    return graph.replay


def median_us(work: Work, style: Style, device: str, graphed: bool) -> float:
    """Of one call. A CPU has no graphs and no sweep."""
    for _ in range(WARM_UP_CALLS):
        work.reset()
        work.call()
    total_us = _host_us(work, style) if device == "cpu" else _gpu_us(work, style, graphed)
    return total_us / style.calls
