"""The losses, one training step, and the schedule, which runs by the clock."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tools.demo.model import Mode, Pass
from tools.demo.optimiser import Optimiser
from tools.demo.weights import SHAPE, Weights

DRAFT_WEIGHT = 0.3
ROUTER_BIAS_STEP = 1e-3
WARM_UP = 0.03
DECAY_FROM = 0.4
REPORT_EVERY_S = 10.0


@dataclass(frozen=True)
class Phase:
    until: float  # fraction of the time
    mode: Mode
    rounded: bool


# Dense attention first, so that heads can find what the indexer does not yet pick; few Sinkhorn
# rounds and no rounding, for speed. Then the model as it is stored and served.
PHASES = (
    Phase(0.55, Mode(sparse=False, sinkhorn_rounds=3, dropout=0.1), rounded=False),
    Phase(1.0, Mode(dropout=0.1), rounded=True),
)


@dataclass(frozen=True)
class Scores:
    """`agreement` is how often the MTP layer's best token is the trunk's."""

    language_loss: Tensor
    total_loss: Tensor
    agreement: Tensor


def score(forward: Pass, rows: Tensor) -> Scores:
    """`rows` [batch, positions + 1] holds the inputs and, shifted by one, the targets."""
    states = forward.trunk(rows[:, :-1])
    logprobs = forward.logprobs(states)
    language_loss = -logprobs.gather(-1, rows[:, 1:, None]).mean()

    # A draft is accepted when it matches the trunk, so the trunk is its teacher. Matching the
    # trunk's states too lets a draft's state stand in for one in a chain of drafts.
    draft_states = forward.draft(states, rows[:, 1:])[:, :-1]
    drafts, teacher = forward.logprobs(draft_states), logprobs[:, 1:].detach()
    draft_loss = -(teacher.exp() * drafts).sum(dim=-1).mean()
    state_loss = (draft_states - states[:, 1:].detach()).square().mean()

    indexer_loss = torch.stack(forward.indexer_losses).sum()
    total_loss = language_loss + DRAFT_WEIGHT * (draft_loss + 0.3 * state_loss + indexer_loss)
    agreement = (drafts.argmax(dim=-1) == teacher.argmax(dim=-1)).float().mean()
    return Scores(language_loss, total_loss, agreement)


def step(weights: Weights, optimiser: Optimiser, phase: Phase, rows: Tensor) -> Tensor:
    """Trains on `rows` and returns their language loss."""
    forward = Pass(SHAPE, weights.by_name(phase.rounded), phase.mode)
    with torch.autocast("cuda", torch.bfloat16, enabled=rows.is_cuda, cache_enabled=False):
        scores = score(forward, rows)
    optimiser.step(scores.total_loss)
    for bias, load in forward.expert_loads.items():
        forward.tensors[bias].add_((load.mean() - load).sign(), alpha=ROUTER_BIAS_STEP)
    return scores.language_loss.detach()


def _as_graph(run: Callable[[Tensor], Tensor], example: Tensor) -> Callable[[Tensor], Tensor]:
    """Launching a step's thousands of small kernels from Python takes longer than running them."""
    rows = example.clone()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):
            run(rows)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = run(rows)

    def replay(batch: Tensor) -> Tensor:
        rows.copy_(batch)
        graph.replay()
        return loss

    return replay


def _rate(progress: float) -> float:
    return min(progress / WARM_UP, 1.0, (1 - progress) / (1 - DECAY_FROM))


def train(weights: Weights, batches: Iterator[Tensor], seconds: float) -> int:
    """Returns the number of steps taken."""
    optimiser = Optimiser(weights, next(batches).device)
    steps, spent_s, reported_s = 0, 0.0, 0.0
    for phase in PHASES:
        run: Callable[[Tensor], Tensor] = partial(step, weights, optimiser, phase)
        if (example := next(batches)).is_cuda:
            run = _as_graph(run, example)
        start = time.monotonic() - spent_s
        while (spent_s := time.monotonic() - start) < phase.until * seconds:
            optimiser.scale_rates(_rate(spent_s / seconds))
            loss = run(next(batches))
            steps += 1
            if not loss.isfinite():
                raise FloatingPointError(f"the loss is {loss} at step {steps}")
            if spent_s >= reported_s + REPORT_EVERY_S:
                reported_s = spent_s
                print(f"{spent_s:4.0f} s  step {steps:5}  loss {loss:.3f}", flush=True)
    return steps
