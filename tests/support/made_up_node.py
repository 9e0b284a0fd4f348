"""Writes the system files that a worker reads under its --system-root."""

from pathlib import Path

POOLS_BY_DEFAULT = 0x211


def write_files(root: Path, files: dict[str, object]) -> Path:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    return root


def write_memory(
    root: Path, free_kib: int = 114 << 20, cma_free_kib: int = 0, pools: int | None = 0
) -> Path:
    """A Spark's memory and driver, sound by default. Drivers before 590 have no `pools`."""
    figures = {"MemFree": free_kib, "MemAvailable": 116 << 20, "CmaTotal": 0}
    figures["CmaFree"] = cma_free_kib
    meminfo = "\n".join(f"{name + ':':<16}{kib:>8} kB" for name, kib in figures.items())
    parameters = "ResmanDebugLevel: 4294967295"
    if pools is not None:
        parameters += f"\nEnableSystemMemoryPools: {pools}"
    return write_files(root, {"proc/meminfo": meminfo, "proc/driver/nvidia/params": parameters})
