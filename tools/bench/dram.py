"""Measures the DRAM bytes of a benchmark case, by kind of kernel, with Nsight Compute.

Usage: python -m tools.bench.dram LOCKSTEP_BENCH CASE... [--json] [--folder DIR]
       python -m tools.bench.dram --parse CASE.csv... [--json]

A case's figure is dram__bytes_read plus dram__bytes_write over the kernels of one step, with the
caches left as the kernel before left them. The kernels that stand in for absent ranks are left out.
"""

import argparse
import csv
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.bench.markdown import table
from tools.bench.profiles import ProfileError

READ, WRITE = "dram__bytes_read.sum", "dram__bytes_write.sum"
FEW_LAYERS = ["--distinct-layers", "8"]
# These two metrics fit one pass, so no kernel is replayed. Mangled names are asked for because they
# hold the kernel's source file, and do not depend on ncu's version.
NCU_FLAGS = {
    "--metrics": f"{READ},{WRITE}",
    "--cache-control": "none",
    "--clock-control": "none",
    "--profile-from-start": "off",
    "--print-units": "base",
    "--print-kernel-base": "mangled",
    "--kernel-name-base": "mangled",
}

FIXTURES = "fixtures"
# ncu takes tens of milliseconds for each kernel that it measures, so these patterns choose them.
STEP_KERNELS = f"^(?!.*_{FIXTURES}_cu_)"
KERNELS_THAT_GROW_WITH_POSITION = "_(attention|spread|scores|select|streaming)_cu_"
# A kernel's kind is its source file's name, unless `lockstep-bench --profile` has another for it.
KIND_OF_SOURCE = {
    "exl3": "experts",
    "exl3_rotated": "experts",
    "kv_append": "latent",
    "mhc": "hyper",
    "spread": "attention",
    "streaming": "select",
}


@dataclass
class Traffic:
    launches: int = 0
    read_bytes: int = 0
    write_bytes: int = 0

    @property
    def bytes(self) -> int:
        return self.read_bytes + self.write_bytes


def kind_of(mangled: str) -> str:
    """A kernel that this function does not know is a kind of its own, so no byte is lost."""
    if "gemm_scaled" in mangled:
        return "experts" if "scaled_nvfp4" in mangled else "linear"
    if source := re.match(r"_ZN\d+_GLOBAL__N__[0-9a-f]+_\d+_(\w+?)_cu_", mangled):
        return KIND_OF_SOURCE.get(source[1], source[1])
    # The benchmark's only other 4-bit weights are those of the drafts' head.
    if "packed_nvfp4" in mangled or "exl3_" in mangled:
        return "experts"
    return "linear" if "gemm_" in mangled else mangled


def read_traffic(path: Path) -> dict[str, Traffic]:
    """Reads ncu's CSV, which has a row for each launch and metric among the lines of its log."""
    lines = path.read_text(errors="replace").splitlines()
    if errors := [line for line in lines if line.startswith("==ERROR==")]:
        raise ProfileError(f"{path}: {' '.join(errors)}")
    kinds: dict[str, Traffic] = defaultdict(Traffic)
    for row in csv.DictReader((line for line in lines if line.startswith('"')), restval=""):
        try:
            kernel, metric = row["Kernel Name"], row["Metric Name"]
            count, unit = row["Metric Value"].replace(",", ""), row["Metric Unit"]
        except KeyError as error:
            raise ProfileError(f"{path}: the column {error} is missing") from error
        if metric not in (READ, WRITE):
            continue
        if unit != "byte" or not count.isdecimal():
            raise ProfileError(f"{path}: {metric} of {kernel} is '{count} {unit}', not bytes")
        traffic = kinds[kind_of(kernel)]
        if metric == READ:
            traffic.launches += 1
            traffic.read_bytes += int(count)
        else:
            traffic.write_bytes += int(count)
    kinds.pop(FIXTURES, None)
    if not kinds:
        raise ProfileError(f"{path}: ncu measured no kernel of the step")
    return dict(sorted(kinds.items(), key=lambda entry: -entry[1].bytes))


def measure(
    bench: Path, case: str, path: Path, bench_flags: Sequence[str] = (), kernels: str = STEP_KERNELS
) -> None:
    """Runs the case under ncu, and leaves ncu's own CSV at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = [word for flag in NCU_FLAGS.items() for word in flag]
    flags += ["--kernel-name", f"regex:{kernels}"]
    step = [str(bench), case, "--once", *FEW_LAYERS, *bench_flags]
    ncu = subprocess.run(["ncu", "--csv", "--log-file", path, *flags, *step], stdout=sys.stderr)
    if ncu.returncode != 0:
        raise ProfileError(f"ncu exited with code {ncu.returncode} on {case}; see {path}")


def traffic_table(cases: dict[str, dict[str, Traffic]]) -> list[str]:
    """The table has a column for each case."""
    names = dict.fromkeys(kind for kinds in cases.values() for kind in kinds)
    rows = [
        [
            name,
            *(
                f"{kinds[name].bytes / 1e9:,.2f}" if name in kinds else "-"
                for kinds in cases.values()
            ),
        ]
        for name in names
    ]
    totals = (sum(traffic.bytes for traffic in kinds.values()) for kinds in cases.values())
    return table(
        ["DRAM traffic, GB", *(f"`{case}`" for case in cases)],
        [*rows, ["all", *(f"{total / 1e9:,.2f}" for total in totals)]],
    )


def json_lines(case: str, kinds: dict[str, Traffic]) -> list[str]:
    total = sum(traffic.bytes for traffic in kinds.values())
    parts = [{"part_of": case, "kind": kind, **asdict(traffic)} for kind, traffic in kinds.items()]
    return [json.dumps(line) for line in [{"case": case, "dram_bytes": total}, *parts]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.dram", description=__doc__)
    parser.add_argument("bench", nargs="?", type=Path, metavar="LOCKSTEP_BENCH")
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/dram"),
        help="where each CASE.csv is saved (default: %(default)s)",
    )
    parser.add_argument(
        "--bench-flags", default="", help="more flags for lockstep-bench, as one word"
    )
    parser.add_argument("--parse", nargs="+", type=Path, metavar="CSV", help="read saved files")
    arguments = parser.parse_args()
    if bool(arguments.parse) == bool(arguments.cases):
        parser.error("give either LOCKSTEP_BENCH and a case, or --parse")
    paths = arguments.parse or [arguments.folder / f"{case}.csv" for case in arguments.cases]
    try:
        for case, path in zip(arguments.cases, paths, strict=False):
            measure(arguments.bench, case, path, shlex.split(arguments.bench_flags))
        cases = {path.name.removesuffix(".csv"): read_traffic(path) for path in paths}
    except (OSError, ProfileError) as error:
        parser.error(str(error))
    if arguments.json:
        print("\n".join(line for case, kinds in cases.items() for line in json_lines(case, kinds)))
    else:
        print("\n".join(traffic_table(cases)))


if __name__ == "__main__":
    main()
