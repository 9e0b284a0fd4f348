"""Packs NVFP4's scale bytes as `csf_32x2_v1`."""

import numpy as np
from numpy.typing import NDArray

_LARGEST_BASE = 240


def _base(row: NDArray[np.uint8]) -> int:
    """The lowest start of a window of 16 that holds most of the row."""
    covered = np.convolve(np.bincount(row, minlength=256), np.ones(16, int), mode="valid")
    return int(covered[: _LARGEST_BASE + 1].argmax())


def pack_csf32(scales: NDArray[np.uint8]) -> list[NDArray[np.integer]]:
    """bases, codes, page_bases, offsets and exceptions, for rows in multiples of 32."""
    rows, columns = scales.shape
    bases = np.array([_base(row) for row in scales], np.uint8)
    steps = scales.astype(int) - bases[:, None]
    fits = (steps >= 0) & (steps < 16)
    tiles = [(row, column) for row in range(0, rows, 128) for column in range(0, columns, 4)]
    nibbles, page_bases, offsets = [], [], []
    exceptions: list[int] = []
    for first in range(0, len(tiles), 32):
        start = len(exceptions)
        page_bases.append(2 * start)
        offsets.append(0)
        for top, left in tiles[first : first + 32]:
            for column in range(left, min(left + 4, columns), 2):
                for row in range(top, min(top + 128, rows), 32):
                    block = np.s_[row : row + 32, column : column + 2]
                    nibbles.append((steps[block] * fits[block]).ravel())
                    for down, across in np.argwhere(~fits[block]):
                        exceptions.append(int(scales[block][down, across]) << 8 | 2 * down + across)
                    offsets.append(len(exceptions) - start)
    codes = np.concatenate(nibbles).astype(np.uint8)
    return [
        bases,
        codes[0::2] | codes[1::2] << 4,
        np.array(page_bases, np.uint32),
        np.array(offsets, np.uint16),
        np.array(exceptions, np.uint16),
    ]
