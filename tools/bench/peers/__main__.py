"""Times lockstep-bench's cases, then the peers on the same work, and prints a Markdown table.

Usage: python -m tools.bench.peers PATH/lockstep-bench [CASE...] [--json FILE]

transformers needs 60 GB of GPU memory. FLA (fla-core) and FlashInfer are timed if installed.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tools.bench.peers.lockstep import ONLY_BY_NAME, chosen_cases, known_cases, time_cases
from tools.bench.peers.runner import Outcome, run_trials
from tools.bench.peers.trials import TRIALS


def _time(us: float | None) -> str:
    if us is None:
        return "-"
    return f"{us:,.1f}" if us < 100 else f"{us:,.0f}"


def table(results: list[dict[str, Any]], work: dict[str, str], outcomes: list[Outcome]) -> str:
    lines = [
        f"Microseconds on one {results[0]['gpu']}.",
        "",
        "| case | work | Lockstep | limit | peer | peer's name |",
        "|---|---|--:|--:|--:|---|",
    ]
    for result in results:
        case = result["case"]
        peers = [one for one in outcomes if one.case == case and one.us is not None]
        cells = [
            f"`{case}`",
            work[case],
            _time(result["us"]),
            _time(result["limit_us"]),
            " / ".join(_time(one.us) for one in peers) or "-",
            " / ".join(one.peer + (" (eager)" if one.eager else "") for one in peers) or "-",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    if failed := [one for one in outcomes if one.failure]:
        lines += ["", "Not timed:", ""]
        lines += [f"- {one.peer} on `{one.case}`: {one.failure}" for one in failed]
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tools.bench.peers", description=__doc__)
    parser.add_argument("bench", type=Path, help="the lockstep-bench program")
    parser.add_argument(
        "cases", nargs="*", help=f"names or patterns (default: all but {ONLY_BY_NAME})"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write a line a result")
    parser.add_argument("--distinct-layers", type=int, metavar="N", help="for lockstep-bench")
    return parser


def _record(result: dict[str, Any], path: Path | None) -> None:
    """At once, so that a run that is cut short keeps what it has."""
    line = json.dumps(result)
    print(line, file=sys.stderr, flush=True)
    if path:
        with path.open("a") as file:
            print(line, file=file)


def main() -> None:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    try:
        work = known_cases(arguments.bench)
        cases = chosen_cases(list(work), arguments.cases)
        if arguments.json:
            arguments.json.write_text("")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.error(str(error))
    results = time_cases(arguments.bench, cases, arguments.distinct_layers)
    for result in results:
        _record(result, arguments.json)
    timed = {result["case"] for result in results}
    outcomes = []
    for outcome in run_trials([trial for trial in TRIALS if trial.case in timed], "cuda"):
        _record(asdict(outcome), arguments.json)
        outcomes.append(outcome)
    if results:
        print(table(results, work, outcomes))
    if missing := [case for case in cases if case not in timed]:
        sys.exit(f"lockstep-bench did not finish {', '.join(missing)}")


if __name__ == "__main__":
    main()
