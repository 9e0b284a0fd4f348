"""Reads the output of `lockstep-bench CASE... --profile --json`."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

LINK_OPERATION = "absent ranks"  # a local copy that stands for an exchange


class ProfileError(Exception):
    pass


@dataclass(frozen=True)
class Operation:
    """All of a case's calls of one kind, added up."""

    operation: str
    calls: int
    us: float
    flops: float
    bytes: float
    link_bytes: float

    @property
    def kind(self) -> str:
        """A GEMM's name is its kind and then its shape."""
        return self.operation.split()[0]


@dataclass(frozen=True)
class Gpu:
    name: str
    tflops: float
    tbps: float

    def floor_us(self, work: Operation) -> float:
        return max(work.flops / self.tflops, work.bytes / self.tbps) * 1e-6


@dataclass(frozen=True)
class Case:
    us: float
    operations: list[Operation]

    @property
    def computing(self) -> list[Operation]:
        return [work for work in self.operations if work.operation != LINK_OPERATION]

    @property
    def exchanges(self) -> int:
        return sum(work.calls for work in self.operations if work.operation == LINK_OPERATION)

    @property
    def link_bytes(self) -> float:
        return sum(work.link_bytes for work in self.operations)

    def us_of(self, work: Operation) -> float:
        """Its share of the whole. Timing operations apart adds gaps that a real step lacks."""
        return work.us * self.us / sum(one.us for one in self.operations)


@dataclass(frozen=True)
class Profile:
    gpu: Gpu
    cases: dict[str, Case]


def _add(line: dict[str, Any], gpus: list[Gpu], cases: dict[str, Case]) -> None:
    if "peak_tflops" in line:
        gpus.append(Gpu(line["gpu"], line["peak_tflops"], line["peak_tbps"]))
    elif "part_of" in line:
        work = Operation(*(line[field.name] for field in fields(Operation)))
        cases[line["part_of"]].operations.append(work)
    elif "link" in line:
        raise ValueError("its times include a simulated link; profile without --link-*")
    else:
        cases[line["case"]] = Case(line["us"], [])


def read_profile(path: Path) -> Profile:
    """Skips lines that are not JSON objects, such as the log, and cases without operations."""
    gpus: list[Gpu] = []
    cases: dict[str, Case] = {}
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        try:
            if line.startswith("{"):
                _add(json.loads(line), gpus, cases)
        except KeyError as error:
            raise ProfileError(f"{path}, line {number}: {error} is missing") from error
        except ValueError as error:
            raise ProfileError(f"{path}, line {number}: {error}") from error
    if not gpus:
        raise ProfileError(f"{path} has no peak rates: run lockstep-bench with --profile --json")
    if len({gpu.name for gpu in gpus}) > 1:
        raise ProfileError(f"{path} mixes runs on different GPUs")
    return Profile(gpus[0], {name: case for name, case in cases.items() if case.operations})
