"""Draws where a case's time goes, as an SVG bar chart.

Usage: python -m tools.bench.chart PROFILE.jsonl CASE OUT.svg
"""

import argparse
from collections import defaultdict
from pathlib import Path
from xml.sax.saxutils import escape

from tools.bench.profiles import LINK_OPERATION, Case, ProfileError, read_profile

# By the start of an operation's name.
GROUPS = {
    "routed experts": ("experts", "exl3_rotate"),
    "routing and combining": ("route", "sort", "combine"),
    "dense GEMMs": ("linear",),
    "delta rule": ("delta",),
    "sparse attention": ("attention", "latent"),
    "indexer": ("scores", "select", "merge"),
    "hyper-connections": ("hyper",),
    "exchanges, without a link": (LINK_OPERATION, "assemble", "digest"),
}

WIDTH, LABEL_WIDTH, LONGEST_BAR = 640, 170, 350
TITLE_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 34, 24, 16
# Mid tones on no background, for light and dark pages alike.
TEXT_COLOUR, BAR_COLOUR = "#797f88", "#4c8dd6"


def group_times(case: Case) -> list[tuple[str, float]]:
    """Microseconds, the largest first."""
    times: dict[str, float] = defaultdict(float)
    for work in case.operations:
        groups = (name for name, starts in GROUPS.items() if work.operation.startswith(starts))
        times[next(groups, "other")] += case.us_of(work)
    return sorted(times.items(), key=lambda entry: -entry[1])


def draw(title: str, times: list[tuple[str, float]]) -> str:
    total_us, most_us = sum(us for _, us in times), max(us for _, us in times)
    height = TITLE_HEIGHT + ROW_HEIGHT * len(times)
    heading = escape(f"{title}: {total_us / 1e3:,.1f} ms")
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13"'
        f' fill="{TEXT_COLOUR}">',
        f"<title>{heading}</title>",
        f'<text x="4" y="18" font-weight="bold">{heading}</text>',
    ]
    for row, (name, us) in enumerate(times):
        top, length = TITLE_HEIGHT + ROW_HEIGHT * row, LONGEST_BAR * us / most_us
        baseline = top + BAR_HEIGHT - 3
        lines += [
            f'<text x="{LABEL_WIDTH - 8}" y="{baseline}" text-anchor="end">{name}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="{BAR_HEIGHT}"'
            f' fill="{BAR_COLOUR}"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{baseline}">'
            f"{us / 1e3:,.1f} ms, {us / total_us:.0%}</text>",
        ]
    return "\n".join([*lines, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.chart", description=__doc__)
    parser.add_argument("profile", type=Path, help="from lockstep-bench --profile --json")
    parser.add_argument("case")
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    try:
        profile = read_profile(arguments.profile)
        if arguments.case not in profile.cases:
            held = ", ".join(profile.cases) or "no case"
            raise ProfileError(f"{arguments.profile} profiles {held}, not {arguments.case}")
        times = group_times(profile.cases[arguments.case])
        arguments.svg.write_text(draw(f"{arguments.case} on one {profile.gpu.name}", times))
    except (OSError, ProfileError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
