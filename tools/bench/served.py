"""Measures rank 0 of four, with synthetic weights, under the real coordinator and worker loop.

Usage: python -m tools.bench.served INSTALL {windows,rounds,traffic,sharing,race}...
"""

import argparse
import contextlib
import itertools
import json
import random
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.completions import generate, metrics
from tests.support.server import Server, clean_environment
from tools.checkpoint.config import model_config
from tools.checkpoint.files import write_json
from tools.checkpoint.shape import REAL

POSITION = 32_768
WINDOW_STREAMS = 8
SHARING_STREAMS = 3
LAUNCHES = 5
WAVES = 10
# Synthetic weights foretell nothing, but a draft shares its noise with the row that checks it.
NOISY = {"temperature": 2.0, "seed": 1}
FLAGS = {"tp": 1, "listen": "tcp://127.0.0.1:0", "context": 1 << 18, "drafts": 3}


def random_tokens(count: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(3000), k=count)


@contextlib.contextmanager
def serving(install: Path, tokenizer: dict | None = None, **flags: object) -> Iterator[Server]:
    """Afterwards it prints what the rank saw of its windows, unless it raced."""
    with tempfile.TemporaryDirectory() as name:
        model = Path(name)
        shutil.copy(install / "share/lockstep/demo/tokenizer.json", model)
        if tokenizer is not None:
            write_json(model / "tokenizer.json", tokenizer)
        write_json(model / "config.json", model_config(REAL, [0], None))
        cold = {"XDG_CACHE_HOME": name}
        with Server(install, wait=False, env=cold, model=model, **FLAGS | flags) as server:
            endpoint = server.wait_for_log(r"waiting for 1 worker on (\S+)")[1]
            rank = subprocess.Popen(
                [install / "bin/lockstep-bench", "--coordinator", endpoint, "--model", model],
                env=clean_environment(),
                stdout=subprocess.PIPE,
                text=True,
            )
            try:
                server.wait_until_healthy()
                yield server
            except BaseException:
                rank.kill()
                raise
    lines = rank.communicate()[0].splitlines()
    for width in map(json.loads, lines if flags["expert_form"] != "race" else []):
        print(
            f"{width['steps']} steps of {width['rows']} rows"
            f"{' with MTP drafts' if width['mtp_drafts'] else ''}: {width['graph_us']:,.0f} us in"
            f" graphs, one every {width['period_us']:,.0f} us"
            f" ({width['period_us'] / width['graph_us'] - 1:+.1%})"
        )


def run_windows(install: Path) -> None:
    """One row a step, then eight streams that repeat a token, so that three drafts are kept."""
    prompt = random_tokens(POSITION, 0)
    with serving(install, expert_form="streamed", drafts=0) as server:
        generate(server, prompt, 300)
    with (
        serving(install, expert_form="streamed") as server,
        ThreadPoolExecutor(WINDOW_STREAMS) as pool,
    ):
        generate(server, prompt, 1)
        replies = [
            pool.submit(generate, server, [*prompt, token], 600, logit_bias={str(token): 100})
            for token in range(WINDOW_STREAMS)
        ]
        for reply in replies:
            reply.result()


def run_rounds(install: Path) -> None:
    """One stream with MTP drafts."""
    with serving(install, expert_form="streamed") as server:
        generate(server, random_tokens(POSITION, 0), 800, **NOISY)


def converse(server: Server, client: int, wave: int) -> None:
    draw = random.Random(wave * WINDOW_STREAMS + client)
    prompt = random_tokens(round(10 ** draw.uniform(2, 4)), draw.getrandbits(32))
    generate(server, prompt, draw.randrange(20, 200), **NOISY | {"seed": draw.getrandbits(32)})


def run_traffic(install: Path) -> None:
    """Waves of eight requests of mixed lengths, and the graphs that each wave records."""
    with (
        serving(install, expert_form="streamed", drafts=7) as server,
        ThreadPoolExecutor(WINDOW_STREAMS) as pool,
    ):
        counts = [0]
        for wave in range(WAVES):
            for reply in [pool.submit(converse, server, i, wave) for i in range(WINDOW_STREAMS)]:
                reply.result()
            counts.append(int(metrics(server)["graph_recordings_total"]))
        steps = int(metrics(server)['step_seconds_count{rank="0"}'])
    recorded = [later - earlier for earlier, later in itertools.pairwise(counts)]
    print(f"graphs recorded in each wave: {recorded}; {counts[-1]} in {steps:,} steps")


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


def run_sharing(install: Path) -> None:
    """What three streams and a long prompt do to each other, within the default token budget."""
    prompt = random_tokens(250_000, 1)
    begun, over = threading.Barrier(SHARING_STREAMS + 1), threading.Event()
    with (
        serving(install, expert_form="streamed") as server,
        ThreadPoolExecutor(SHARING_STREAMS) as pool,
    ):
        streams = [
            pool.submit(arrivals, server, first, begun, over) for first in range(SHARING_STREAMS)
        ]
        begun.wait()
        shared = reading_seconds(server, prompt)
        over.set()
        gaps = [b - a for stream in streams for a, b in itertools.pairwise(stream.result())]
        alone = reading_seconds(server, prompt)
    print(
        f"{len(prompt):,} tokens: {alone:.2f} s alone, {shared:.2f} s beside {SHARING_STREAMS}"
        f" streams ({alone / shared:.0%} of its speed); longest gap {1000 * max(gaps):.0f} ms"
    )


def run_race(install: Path) -> None:
    """Cold launches, each with no record of the last."""
    for _ in range(LAUNCHES):
        with serving(install, expert_form="race") as server:
            print(server.wait_for_log(r"extra time: (.*)")[1])


def main() -> None:
    runs = {
        "windows": run_windows,
        "rounds": run_rounds,
        "traffic": run_traffic,
        "sharing": run_sharing,
        "race": run_race,
    }
    parser = argparse.ArgumentParser("python -m tools.bench.served", description=__doc__)
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("runs", nargs="+", choices=runs)
    arguments = parser.parse_args()
    for name in arguments.runs:
        runs[name](arguments.install.resolve())


if __name__ == "__main__":
    main()
