"""One line of the report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    name: str
    passed: bool
    detail: str
