"""Measures, on one GPU, everything that tools.bench.project needs.

Usage: python -m tools.bench.collect LOCKSTEP_BENCH FOLDER [--sparks N...] [--ncu all|prompt|none]
                                     [--precision PRESET]

The timed runs come first. Each cluster then needs two runs under ncu, which take far longer.
Each preset is collected by a command of its own, into the same folder, and needs `stored` there.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from tools.bench import dram
from tools.bench.measurements import LinkRun, links_path, preset_folder, profile_path, traffic_path
from tools.bench.profiles import ProfileError, read_profile
from tools.bench.sparks import CLUSTERS, PRESETS, Cluster

# The simulated link is busy for these shares of the time that the step takes without it.
LINK_RATIOS = (0.3, 0.7, 1.4)


def _run_bench(bench: Path, *words: str) -> str:
    command = [str(bench), *words, "--json", *dram.FEW_LAYERS]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def time_cluster(bench: Path, folder: Path, cluster: Cluster, preset: str) -> None:
    profile = _run_bench(bench, *cluster.cases(preset), "--profile", "--precision", preset)
    profile_path(folder, cluster).write_text(profile)
    if preset != "stored":
        return
    prompt = read_profile(profile_path(folder, cluster)).cases[cluster.prompt_case]
    with links_path(folder, cluster).open("w") as file:
        for ratio in LINK_RATIOS:
            gbps = round(prompt.link_bytes / (ratio * prompt.us) * 1e-3, 1)
            output = _run_bench(bench, cluster.prompt_case, "--link-bandwidth", str(gbps))
            print(json.dumps(asdict(LinkRun(gbps, json.loads(output)["us"]))), file=file)


def collect(bench: Path, folder: Path, clusters: list[Cluster], ncu: str, preset: str) -> None:
    """What has been measured stays in the folder if a later run fails or is cut short."""
    began = time.monotonic()

    def note(done: str) -> None:
        print(f"{done} after {time.monotonic() - began:.0f} s", file=sys.stderr)

    folder = preset_folder(folder, preset)
    folder.mkdir(parents=True, exist_ok=True)
    for cluster in clusters:
        time_cluster(bench, folder, cluster, preset)
        note(f"timed {cluster.sparks} ranks")
    cases = {cluster.prompt_case: dram.STEP_KERNELS for cluster in clusters if ncu != "none"}
    if ncu == "all" and preset == "stored":
        cases |= {cluster.middle_case: dram.KERNELS_THAT_GROW_WITH_POSITION for cluster in clusters}
    for case, kernels in cases.items():
        dram.measure(bench, case, traffic_path(folder, case), ["--precision", preset], kernels)
        kinds = dram.read_traffic(traffic_path(folder, case))
        note(
            f"{case} was counted at {sum(traffic.bytes for traffic in kinds.values()) / 1e9:.1f} GB"
        )


def main() -> None:
    by_sparks = {cluster.sparks: cluster for cluster in reversed(CLUSTERS)}
    parser = argparse.ArgumentParser("python -m tools.bench.collect", description=__doc__)
    parser.add_argument("bench", type=Path, metavar="LOCKSTEP_BENCH")
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--sparks",
        type=int,
        nargs="+",
        choices=by_sparks,
        default=list(by_sparks),
        help="the clusters to measure (default: all)",
    )
    parser.add_argument(
        "--ncu",
        choices=["all", "prompt", "none"],
        default="all",
        help="the cases to run under ncu; with 'prompt', no first token of 1M is projected",
    )
    parser.add_argument("--precision", choices=PRESETS, default="stored")
    arguments = parser.parse_args()
    clusters = [by_sparks[sparks] for sparks in arguments.sparks]
    try:
        collect(arguments.bench, arguments.folder, clusters, arguments.ncu, arguments.precision)
    except (OSError, ProfileError, subprocess.CalledProcessError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
