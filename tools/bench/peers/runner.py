"""Runs trials in a child process, so that a peer's crash or broken context spares the rest."""

import multiprocessing
import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace

import torch

from tools.bench.peers.timing import CaptureError, median_us
from tools.bench.peers.trials import Trial

TRIAL_DEADLINE_S = 300  # FLA and FlashInfer compile on their first call


@dataclass(frozen=True)
class Outcome:
    case: str
    peer: str
    us: float | None = None
    eager: bool = False
    failure: str | None = None


def _measure(trial: Trial, device: str) -> float:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(TRIAL_DEADLINE_S)
    with torch.no_grad():
        # The device mode slows every call, so it covers only the making of inputs.
        with torch.device(device):
            work = trial.prepare()
        us = median_us(work, trial.style, device, trial.graphed)
    signal.alarm(0)
    return us


def _reason(error: Exception) -> str:
    if isinstance(error, BrokenProcessPool):
        return f"its process crashed, or took more than {TRIAL_DEADLINE_S} s"
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _new_child() -> ProcessPoolExecutor:
    """Forking saves importing PyTorch again. The parent must never have used CUDA."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def run_trials(trials: Iterable[Trial], device: str) -> Iterator[Outcome]:
    """Work that cannot be captured is tried again without a graph."""
    waiting = list(trials)
    child = _new_child()
    try:
        while waiting:
            trial = waiting.pop(0)
            try:
                us = child.submit(_measure, trial, device).result()
            except Exception as error:
                child.shutdown()
                child = _new_child()
                if isinstance(error, CaptureError) and trial.graphed:
                    waiting.insert(0, replace(trial, graphed=False))
                else:
                    yield Outcome(trial.case, trial.peer, failure=_reason(error))
            else:
                yield Outcome(trial.case, trial.peer, us, eager=not trial.graphed)
    finally:
        child.shutdown()
