"""The names that users' programs rely on: commands, flags, benchmark cases, metrics and fields."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.support.completions import metrics
from tests.support.server import Server, clean_environment, wait_until
from tools.compare_builds.verdict import Verdict

Surface = dict[str, set[str]]

BENCH = "lockstep-bench"
STATUS_ROUTES = ("/health", "/status", "/v1/models")
RECOVERY_SECONDS = 60


def _help(*command: str | Path) -> str:
    return subprocess.check_output([*command, "--help"], env=clean_environment(), text=True)


def _listed_words(text: str) -> set[str]:
    """Help lists commands, and benchmark cases, one to an indented line."""
    return set(re.findall(r"^  ([a-z][\w.-]*) ", text, re.MULTILINE))


def _command_names(install: Path) -> Surface:
    helps = {program.name: _help(program) for program in sorted((install / "bin").iterdir())}
    for command in sorted(_listed_words(helps["lockstep"])):
        helps[f"lockstep {command}"] = _help(install / "bin/lockstep", command)
    names = {
        f"{command} flags": set(
            re.findall(r"(?:^  |\[|^[Uu]sage: \S+ )(--[\w-]+)", text, re.MULTILINE)
        )
        for command, text in helps.items()
    }
    names["lockstep commands"] = _listed_words(helps["lockstep"])
    del names["lockstep flags"]
    if BENCH in helps:
        names[f"{BENCH} cases"] = _listed_words(helps[BENCH])
    return names


def _field_paths(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield f"{path}.{name}"
            yield from _field_paths(member, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _field_paths(item, f"{path}[]")


def _route_names(install: Path) -> Surface:
    """Some fields only appear after a recovery, or while a request runs, so it causes both."""
    with Server(install, device="cpu", tp=2, context=8192) as server:
        os.kill(server.worker_pids[1], signal.SIGKILL)
        recovering = wait_until(lambda: metrics(server)["recoveries_total"], RECOVERY_SECONDS)
        assert recovering, "the server did not recover from the loss of a worker"
        server.wait_until_healthy()
        request = {"prompt": "Once", "max_tokens": 8000, "ignore_eos": True}
        with contextlib.closing(server.stream("/v1/completions", request)) as events:
            next(events)
            names = {
                f"{route} fields": set(_field_paths(server.get(route).json()))
                for route in STATUS_ROUTES
            }
        return names | {"metrics": set(metrics(server))}


def observe(install: Path) -> Surface:
    return _command_names(install) | _route_names(install)


def judge(old: Surface, new: Surface, needs_bench: bool) -> list[Verdict]:
    verdicts = []
    for group, names in old.items():
        if group.startswith(BENCH) and group not in new and not needs_bench:
            verdicts.append(Verdict(group, True, "NOT COMPARED: the new package has no CUDA"))
            continue
        missing = sorted(names - new.get(group, set()))
        detail = f"missing {' '.join(missing)}" if missing else f"all {len(names)} are there"
        verdicts.append(Verdict(group, not missing, detail))
    return verdicts
