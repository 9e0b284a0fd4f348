"""Times transformers and lockstep-bench on the same four layers, one after the other.

Usage: python -m tools.bench.transformers_peer PATH/TO/lockstep-bench

transformers runs uncompiled, with its default attention and expert code and bfloat16 experts,
and needs 60 GB of GPU memory.
"""

import argparse
import copy
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers.models.glm5_next.configuration_glm5_next import Glm5NextTextConfig
from transformers.models.glm5_next.modeling_glm5_next import Glm5NextTextModel

from tools.checkpoint.config import model_config
from tools.checkpoint.shape import REAL_FOUR_LAYERS, Shape

PROMPT_CASE = "layers.prompt"
DECODE_CASE = "layers.decode"
PROMPT_ROWS = 2048
WARM_UP_RUNS = 2
TIMED_RUNS = 9


def _random_model(shape: Shape, device: torch.device) -> Glm5NextTextModel:
    """transformers' own start values, made on the device. They spread the routing."""
    config = Glm5NextTextConfig(**model_config(shape, [0], None)["text_config"])
    with device:
        return Glm5NextTextModel._from_config(config, dtype=torch.bfloat16).eval()


def _elapsed_us(work: Callable[[], object], device: torch.device) -> float:
    if device.type == "cpu":
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1e6
    start, end = torch.Event(device, enable_timing=True), torch.Event(device, enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


def _median_us(prepare: Callable[[], Callable[[], object]], device: torch.device) -> float:
    """`prepare` runs outside the timing and returns the work."""
    times = [_elapsed_us(prepare(), device) for _ in range(WARM_UP_RUNS + TIMED_RUNS)]
    return statistics.median(times[WARM_UP_RUNS:])


@torch.no_grad()
def time_transformers(shape: Shape, rows: int, device: torch.device) -> dict[str, float]:
    """Microseconds for a prompt of `rows` rows, and for the one row that follows it."""
    model = _random_model(shape, device)
    tokens = torch.randint(1, shape.vocabulary, (1, rows + 1), device=device)
    prompt = partial(model, input_ids=tokens[:, :rows], use_cache=True)
    decode = partial(model, input_ids=tokens[:, rows:], use_cache=True)
    cache = prompt().past_key_values
    return {
        PROMPT_CASE: _median_us(lambda: prompt, device),
        DECODE_CASE: _median_us(
            lambda: partial(decode, past_key_values=copy.deepcopy(cache)), device
        ),
    }


def time_lockstep(bench: Path) -> list[dict[str, Any]]:
    command = [str(bench.absolute()), PROMPT_CASE, DECODE_CASE, "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def table(lockstep: list[dict[str, Any]], transformers_us: dict[str, float]) -> str:
    lines = [f"{'case':16}{'limit us':>10}{'lockstep us':>14}{'transformers us':>18}{'ratio':>8}"]
    for result in lockstep:
        case, own_us = result["case"], result["us"]
        peer_us = transformers_us[case]
        lines.append(
            f"{case:16}{result['limit_us']:10.0f}{own_us:14.0f}{peer_us:18.0f}"
            f"{peer_us / own_us:8.1f}  {result['gpu']}"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bench", type=Path, help="the lockstep-bench program")
    bench = parser.parse_args().bench
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    # Lockstep goes first, because PyTorch keeps the memory that it has taken.
    lockstep = time_lockstep(bench)
    print(table(lockstep, time_transformers(REAL_FOUR_LAYERS, PROMPT_ROWS, torch.device("cuda"))))


if __name__ == "__main__":
    main()
