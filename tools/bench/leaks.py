"""Runs a command, such as a long `lockstep chaos`, and shows what its processes hold over time.

Usage: python -m tools.bench.leaks [--seconds N] [--interval N] COMMAND...
"""

import argparse
import contextlib
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from tests.support.server import session_pids

PARTS = 8
LEAST_SAMPLES = 30
LONGEST_LIVED = 3

Sample = dict[str, float]


def holdings(pid: int) -> Sample:
    """Libraries' code is paged in as it is first used, so only anonymous memory shows a leak."""
    folder = Path(f"/proc/{pid}")
    fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    anonymous = re.findall(r"^Anonymous: +(\d+)", (folder / "smaps").read_text(), re.MULTILINE)
    return {
        "resident MiB": int(fields["VmRSS"].split()[0]) / 1024,
        "anonymous MiB": sum(map(int, anonymous)) / 1024,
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


def watch(
    process: subprocess.Popen[bytes], seconds: float, interval: float
) -> dict[str, list[Sample]]:
    histories: dict[str, list[Sample]] = defaultdict(list)
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        children, on_gpu = session_pids(process.pid), gpu_mebibytes()
        histories["the group"].append({"workers": len(children)})
        for pid in [process.pid, *children]:
            name = "the command" if pid == process.pid else f"worker {pid}"
            more = {} if on_gpu is None else {"GPU MiB": on_gpu.get(pid, 0)}
            with contextlib.suppress(OSError, KeyError):  # It has just ended.
                histories[name].append(holdings(pid) | more)
        time.sleep(interval)
    return histories


def describe(name: str, history: list[Sample]) -> str:
    """The median of each eighth of its life, which a recovery's passing needs do not move."""
    count = len(history)
    parts = [history[i * count // PARTS : (i + 1) * count // PARTS] for i in range(PARTS)]
    lines = [f"{name}, over {count} samples:"]
    for kind in history[0]:
        medians = (statistics.median(sample[kind] for sample in part) for part in parts)
        lines.append(f"  {kind:14}" + "".join(f"{median:9.1f}" for median in medians))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.leaks", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=float("inf"), help="interrupt the command after this long"
    )
    parser.add_argument("--interval", type=float, default=1, help="seconds between samples")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("a command is required")
    with subprocess.Popen(arguments.command, start_new_session=True) as process:
        try:
            histories = watch(process, arguments.seconds, arguments.interval)
        finally:
            process.send_signal(signal.SIGINT)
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
