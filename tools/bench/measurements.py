"""The folder that tools.bench.collect fills on a GPU, and that tools.bench.project reads.

    PROMPT_CASE.profile.jsonl   `lockstep-bench --profile --json` on the cases of a cluster
    PROMPT_CASE.links.jsonl     that case's times on simulated links
    CASE.csv                    ncu's DRAM counters
    balanced/, fast/            the same for those presets of --precision, less links and middles

A cluster has files of its own, so folders from several runs on one kind of GPU can be merged.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from tools.bench.dram import Traffic, read_traffic
from tools.bench.profiles import Profile, ProfileError, read_profile
from tools.bench.sparks import Cluster


@dataclass(frozen=True)
class LinkRun:
    gbps: float
    us: float


@dataclass(frozen=True)
class Measurements:
    profile: Profile
    link_runs: list[LinkRun]
    traffic: dict[str, dict[str, Traffic]]  # It is keyed by case, and then by kind of kernel.


def preset_folder(folder: Path, preset: str) -> Path:
    return folder if preset == "stored" else folder / preset


def profile_path(folder: Path, cluster: Cluster) -> Path:
    return folder / f"{cluster.prompt_case}.profile.jsonl"


def links_path(folder: Path, cluster: Cluster) -> Path:
    return folder / f"{cluster.prompt_case}.links.jsonl"


def traffic_path(folder: Path, case: str) -> Path:
    return folder / f"{case}.csv"


def _read_link_runs(path: Path) -> list[LinkRun]:
    try:
        return [LinkRun(**json.loads(line)) for line in path.read_text().splitlines()]
    except (TypeError, ValueError) as error:
        raise ProfileError(f"{path}: {error}") from error


def read_measurements(
    folder: Path, cluster: Cluster, preset: str = "stored"
) -> Measurements | None:
    """Returns None if the cluster was not profiled. A case that ncu did not measure is left out."""
    folder = preset_folder(folder, preset)
    if not profile_path(folder, cluster).exists():
        return None
    profile = read_profile(profile_path(folder, cluster))
    for case in cluster.cases(preset):
        if case not in profile.cases:
            raise ProfileError(f"{profile_path(folder, cluster)} does not profile {case}")
    paths = {
        case: traffic_path(folder, case) for case in (cluster.prompt_case, cluster.middle_case)
    }
    traffic = {case: read_traffic(path) for case, path in paths.items() if path.exists()}
    if len(traffic) == len(paths):
        # A kind of kernel that was not counted in the later step moves the same bytes as before.
        traffic[cluster.middle_case] = traffic[cluster.prompt_case] | traffic[cluster.middle_case]
    link_runs = _read_link_runs(links_path(folder, cluster)) if preset == "stored" else []
    return Measurements(profile, link_runs, traffic)
