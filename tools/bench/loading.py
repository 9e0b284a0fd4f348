"""Times the loading of a checkpoint of the real widths, beside plain reading of its files.

Usage: python -m tools.bench.loading INSTALL [--pack nvfp4] [--experts 64] [--device cuda]
"""

import argparse
import functools
import mmap
import os
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support.page_cache import cached_bytes, can_evict
from tests.support.server import Server
from tools.checkpoint.encodings import Stored
from tools.checkpoint.packs import PACKS
from tools.checkpoint.shape import REAL_FOUR_LAYERS
from tools.checkpoint.stand_in import stand_in_tensors, write_stand_in

MIB = 1 << 20
READERS = 12
MARKERS = {"mcg": 0xCBAC1FED, "mul1": 0x83DCD12D}


@functools.cache
def _pool(dtype: str, last_word: str) -> bytes:
    """Values that any tensor of this kind may hold."""
    random = np.random.default_rng(0)
    if last_word in MARKERS:
        return MARKERS[last_word].to_bytes(4, "little")
    if last_word in ("csf32_offsets", "csf32_page_bases"):  # of scales without exceptions
        return bytes(MIB)
    if dtype in ("BF16", "F16", "F32"):
        values = random.normal(0, 0.02, MIB).astype(np.float16 if dtype == "F16" else np.float32)
        return (values.view(np.uint16)[1::2] if dtype == "BF16" else values).tobytes()
    return random.integers(0, 127, MIB, np.uint8).tobytes()


def _content(tensor: Stored) -> Iterator[bytes]:
    pool = _pool(tensor.dtype, tensor.name.rsplit(".", 1)[1])
    for done in range(0, tensor.bytes, len(pool)):
        yield pool[: tensor.bytes - done]


def _read_directly(path: Path, reader: int, readers: int) -> None:
    with (
        os.fdopen(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", 0) as file,
        mmap.mmap(-1, MIB) as buffer,
    ):
        for offset in range(reader * MIB, path.stat().st_size, readers * MIB):
            os.preadv(file.fileno(), [buffer], offset)


def time_direct_reading(files: list[Path]) -> float:
    start = time.monotonic()
    with ThreadPoolExecutor(READERS) as pool:
        shares = [(path, reader, READERS) for path in files for reader in range(READERS)]
        list(pool.map(lambda share: _read_directly(*share), shares))
    return time.monotonic() - start


def time_plain_reading(files: list[Path]) -> float:
    start, buffer = time.monotonic(), bytearray(MIB)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.monotonic() - start


def time_loading(install: Path, model: Path, device: str, dense: str) -> tuple[float, float, int]:
    """Seconds to load and to start, and the worker's peak resident bytes."""
    flags = {"context": 256, "chunk": 16, "parallel": 1, "expert_form": "streamed", "dense": dense}
    start = time.monotonic()
    with Server(install, wait=False, model=model, device=device, tp=1, **flags) as server:
        server.wait_for_log("loading .* of weights")
        loading = time.monotonic()
        server.wait_for_log("ready: ")
        end = time.monotonic()
        status = Path(f"/proc/{server.worker_pids[0]}/status").read_text()
    return end - loading, end - start, 1024 * int(re.findall(r"VmHWM:\s*(\d+)|$", status)[0] or 0)


def report(install: Path, model: Path, device: str, dense: str) -> None:
    files = sorted(model.rglob("*.safetensors"))
    gigabytes = sum(path.stat().st_size for path in files) / 1e9
    print(f"{gigabytes:.2f} GB in {len(files)} files")

    def show(what: str, seconds: float) -> None:
        print(f"{what:28}{seconds:6.2f} s {gigabytes / seconds:6.2f} GB/s")

    cold = can_evict(files)
    if not cold:
        print("The files cannot leave the page cache, so this does not time a disk.")
    show("plain reading", time_plain_reading(files))
    can_evict(files)
    if cold:
        show(f"direct reading, {READERS} threads", time_direct_reading(files))
    loading, starting, peak_bytes = time_loading(install, model, device, dense)
    show(f"loading on {device}", loading)
    print(f"ready {starting:.2f} s after the start; the worker's peak was {peak_bytes // MIB} MiB")
    print(f"{cached_bytes(files) // MIB} MiB of the checkpoint are in the page cache")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--pack", choices=PACKS, default="nvfp4")
    parser.add_argument("--experts", type=int, default=64, help="in each of three layers")
    parser.add_argument("--mtp", action="store_true", help="add the MTP layer")
    parser.add_argument("--dense", default="stored")
    parser.add_argument("--folder", type=Path, help="on the disk to time (default: temporary)")
    arguments = parser.parse_args()
    shape = replace(REAL_FOUR_LAYERS, experts=arguments.experts, mtp=arguments.mtp)
    pack = replace(PACKS[arguments.pack], shards=4)
    tensors = [tensor for tensor in stand_in_tensors(pack, shape) if "visual" not in tensor.name]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        model = write_stand_in(Path(folder), pack, shape, tensors=tensors, content=_content)
        report(arguments.install.resolve(), model, arguments.device, arguments.dense)


if __name__ == "__main__":
    main()
