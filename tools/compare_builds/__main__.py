"""Checks that a new package gives an old one's bits, and lacks none of its public names.

Usage: python -m tools.compare_builds OLD_INSTALL NEW_INSTALL [--device cpu|cuda]
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from tools.compare_builds import replies, surface
from tools.compare_builds.verdict import Verdict

# A comparison on three ranks runs six workers, which spin while they wait for each other.
CORES_PER_COMPARISON = 5

Observation = TypeVar("Observation")


def compare(
    title: str,
    installs: list[Path],
    observe: Callable[[Path], Observation],
    judge: Callable[[Observation, Observation], list[Verdict]],
) -> bool:
    """Observes both packages side by side, prints the verdicts, and says whether all passed."""
    try:
        with ThreadPoolExecutor(len(installs)) as threads:
            old, new = threads.map(observe, installs)
        verdicts = judge(old, new)
    except Exception as error:  # The other comparisons are still worth their time.
        verdicts = [Verdict("run", False, repr(error).replace("\\n", "\n"))]
    lines = (f"{'ok  ' if v.passed else 'FAIL'} {title}, {v.name}: {v.detail}\n" for v in verdicts)
    print("".join(lines), end="", flush=True)
    return all(verdict.passed for verdict in verdicts)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", type=Path, metavar="OLD_INSTALL")
    parser.add_argument("new", type=Path, metavar="NEW_INSTALL")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--models", nargs="+", choices=replies.MODELS, default=replies.MODELS)
    parser.add_argument(
        "--jobs",
        type=int,
        default=max(1, len(os.sched_getaffinity(0)) // CORES_PER_COMPARISON),
        help="comparisons that run at once (default: one for every five cores)",
    )
    arguments = parser.parse_args()
    for install in (arguments.old, arguments.new):
        if not (install / "bin/lockstep").is_file():
            parser.error(f"{install} is not a package: it has no bin/lockstep")
    return arguments


def main() -> int:
    arguments, started = parse_arguments(), time.monotonic()
    installs = [arguments.old.resolve(), arguments.new.resolve()]
    outcomes: list[Future[bool]] = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as jobs:
        judge_names = partial(surface.judge, needs_bench=arguments.device == "cuda")
        outcomes.append(jobs.submit(compare, "surface", installs, surface.observe, judge_names))
        # Each checkpoint is written while the comparisons before it run.
        for name in arguments.models:
            model = replies.make_model(name, Path(scratch))
            for setup in replies.setups_for(model):
                observe = partial(replies.observe, model, setup, arguments.device)
                judge = partial(replies.judge, setup)
                title = f"{name}, {setup.name}"
                outcomes.append(jobs.submit(compare, title, installs, observe, judge))
    failures = sum(not outcome.result() for outcome in outcomes)
    seconds = time.monotonic() - started
    print(f"{len(outcomes) - failures} passed, {failures} failed in {seconds:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
