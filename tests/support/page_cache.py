"""What the kernel holds of some files in memory."""

import ctypes
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def cached_bytes(paths: Iterable[Path]) -> int:
    mincore, pages = ctypes.CDLL(None).mincore, 0
    for path in paths:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as view:
            flags = ctypes.create_string_buffer(-(-len(view) // mmap.PAGESIZE))
            start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
            assert mincore(start, ctypes.c_size_t(len(view)), flags) == 0
        pages += sum(flag & 1 for flag in flags.raw)
    return pages * mmap.PAGESIZE


def can_evict(paths: Sequence[Path]) -> bool:
    """Tries to. Files in a tmpfs have nowhere to go."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return cached_bytes(paths) == 0
