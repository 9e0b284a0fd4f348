"""Runs lockstep-bench."""

import fnmatch
import json
import subprocess
from pathlib import Path
from typing import Any

ONLY_BY_NAME = "share.million"  # takes about a minute


def known_cases(bench: Path) -> dict[str, str]:
    """Each case's work in words, from the end of the program's help."""
    command = [str(bench.absolute()), "--help"]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines = text.partition("\ncases")[2].splitlines()[1:]
    return dict(line.split(maxsplit=1) for line in lines)


def chosen_cases(known: list[str], patterns: list[str]) -> list[str]:
    """In the program's own order, in which neighbours share their weights."""
    for pattern in patterns:
        if not fnmatch.filter(known, pattern):
            raise ValueError(f'there is no case "{pattern}"; see lockstep-bench --help')
    if not patterns:
        return [case for case in known if case != ONLY_BY_NAME]
    return [case for case in known if any(fnmatch.fnmatch(case, one) for one in patterns)]


def time_cases(bench: Path, cases: list[str], distinct_layers: int | None) -> list[dict[str, Any]]:
    """A result for each case that the program got through. It names a failure's cause itself."""
    command = [str(bench.absolute()), *cases, "--json"]
    if distinct_layers is not None:
        command += ["--distinct-layers", str(distinct_layers)]
    output = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]
