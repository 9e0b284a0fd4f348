"""Runs a command, such as a long `lockstep chaos`, and shows what its processes hold over time.

Usage: python -m tools.bench.leaks COMMAND...
"""

import argparse
import contextlib
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from tests.support.server import session_pids

INTERVAL_SECONDS = 1
LEAST_SAMPLES = 30
LONGEST_LIVED = 3

Sample = dict[str, float]


def holdings(pid: int) -> Sample:
    folder = Path(f"/proc/{pid}")
    fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        "MiB": int(fields["VmRSS"].split()[0]) / 1024,
        "descriptors": len(list((folder / "fd").iterdir())),
        "threads": int(fields["Threads"]),
    }


def gpu_mebibytes() -> dict[int, int] | None:
    """By process, or None on a machine without a GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return {int(pid): int(used) for pid, used in re.findall(r"(\d+), (\d+)", lines)}


def watch(process: subprocess.Popen[bytes]) -> dict[str, list[Sample]]:
    histories: dict[str, list[Sample]] = defaultdict(list)
    while process.poll() is None:
        children, on_gpu = session_pids(process.pid), gpu_mebibytes()
        histories["the group"].append({"workers": len(children)})
        for pid in [process.pid, *children]:
            name = "the command" if pid == process.pid else f"worker {pid}"
            more = {} if on_gpu is None else {"GPU MiB": on_gpu.get(pid, 0)}
            with contextlib.suppress(OSError, KeyError):  # It has just ended.
                histories[name].append(holdings(pid) | more)
        time.sleep(INTERVAL_SECONDS)
    return histories


def describe(name: str, history: list[Sample]) -> str:
    """The median of each quarter of its life, which a recovery's passing needs do not move."""
    size = len(history) // 4
    quarters = [history[i * size : (i + 1) * size] for i in range(4)]
    courses = (
        f"{kind} "
        + " ".join(f"{statistics.median(one[kind] for one in part):.0f}" for part in quarters)
        for kind in history[0]
    )
    return f"{name}: {'; '.join(courses)}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.leaks", description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    command = parser.parse_args().command
    if not command:
        parser.error("a command is required")
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            histories = watch(process)
        finally:
            process.terminate()
    workers = 0
    for name, history in sorted(histories.items(), key=lambda item: -len(item[1])):
        workers += name.startswith("worker")
        if len(history) >= LEAST_SAMPLES and workers <= LONGEST_LIVED:
            print(describe(name, history))
    left = session_pids(process.pid)
    print(f"processes left behind: {left or 'none'}")
    sys.exit(process.returncode or bool(left))


if __name__ == "__main__":
    main()
