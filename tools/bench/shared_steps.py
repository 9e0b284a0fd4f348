"""Measures what three streams and a long prompt do to each other, and what a step costs the server.

Usage: python -m tools.bench.shared_steps INSTALL
"""

import argparse
import itertools
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tests.support.completions import generate, metrics
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server

STREAMS = 3
DECODED_TOKENS = 300


def arrivals(
    server: Server, first: int, begun: threading.Barrier, over: threading.Event
) -> list[float]:
    """When each token of a stream came, until `over`."""
    times = []
    for event in server.stream(
        "/v1/completions", {"prompt": [first], "ignore_eos": True, "seed": first}
    ):
        times.append(time.monotonic())
        if len(times) == 1:
            begun.wait()
        if over.is_set():
            return times
        if "error" in event:
            break
    raise RuntimeError("a stream ended before the prompt was read")


def reading_seconds(server: Server, prompt: list[int]) -> float:
    start = time.monotonic()
    generate(server, prompt, 1, cache_prompt=False)
    return time.monotonic() - start


def measure_sharing(server: Server, prompt: list[int]) -> None:
    alone = reading_seconds(server, prompt)
    begun, over = threading.Barrier(STREAMS + 1), threading.Event()
    with ThreadPoolExecutor(STREAMS) as pool:
        streams = [pool.submit(arrivals, server, first, begun, over) for first in range(STREAMS)]
        begun.wait()
        shared = reading_seconds(server, prompt)
        over.set()
        gaps = [b - a for stream in streams for a, b in itertools.pairwise(stream.result())]
    print(f"{len(prompt):,} tokens: {alone:.2f} s alone, {shared:.2f} s beside {STREAMS} streams")
    print(
        f"the prompt keeps {alone / shared:.0%} of its speed; longest gap {1000 * max(gaps):.0f} ms"
    )


def measure_overhead(server: Server) -> None:
    generate(server, [1], DECODED_TOKENS // 10)
    before, start = metrics(server), time.monotonic()
    generate(server, [2], DECODED_TOKENS)
    wall, after = time.monotonic() - start, metrics(server)
    steps, busy = (
        after[name] - before[name]
        for name in ('step_seconds_count{rank="0"}', 'step_seconds_sum{rank="0"}')
    )
    worker_us, client_us = 1e6 * busy / steps, 1e6 * wall / steps
    print(f"a decode step: {worker_us:.0f} us in the worker, {client_us:.0f} us at the client")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="real", help="of the random model")
    parser.add_argument("--tokens", type=int, default=250_000)
    parser.add_argument("--token-budget", type=float, default=250, help="in ms")
    arguments = parser.parse_args()
    shape = replace(SHAPES[arguments.shape], index_topk=2048)
    flags = {"device": arguments.device, "token_budget": arguments.token_budget, "drafts": 0}
    flags |= {"context": 1 << 18, "parallel": STREAMS + 1, "expert_form": "streamed"}
    with tempfile.TemporaryDirectory() as folder:
        model = write_random_checkpoint(Path(folder), shape, "nvfp4", device=arguments.device)
        with Server(arguments.install.resolve(), model=model, **flags) as server:
            measure_overhead(server)
            measure_sharing(server, random_prompt(shape, arguments.tokens))


if __name__ == "__main__":
    main()
