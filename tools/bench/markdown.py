"""Writes the tables that the reports print for docs/performance.md."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The first column holds labels, and the others figures."""
    lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
    return [lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]]
