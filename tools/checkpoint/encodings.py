"""The ways in which packs store a linear: its tensors' names, types and shapes."""

import math
from dataclasses import dataclass
from typing import Literal

from tools.checkpoint.inventory import Entry

FP8_BLOCK = 128
MXFP8_GROUP = 32
NVFP4_GROUP = 16
EXL3_TILE = 16
EXL3_BLOCK = 128

DTYPE_BYTES = {
    **dict.fromkeys(("U8", "F8_E4M3"), 1),
    **dict.fromkeys(("BF16", "F16", "I16", "U16"), 2),
    **dict.fromkeys(("F32", "I32", "U32"), 4),
}

Writer = Literal["official", "modelopt", "compressed-tensors"]


@dataclass(frozen=True)
class Stored:
    """One tensor of a safetensors header."""

    name: str
    dtype: str
    dims: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return math.prod(self.dims) * DTYPE_BYTES[self.dtype]


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


@dataclass(frozen=True)
class BlockFp8:
    """Each writer spells the same scales in its own way."""

    writer: Writer = "official"

    def tensors(self, entry: Entry) -> list[Stored]:
        down, across = (_ceil_div(size, FP8_BLOCK) for size in entry.dims)
        scales = {
            "official": Stored(f"{entry.name}_scale_inv", "F32", (down, across)),
            "modelopt": Stored(f"{entry.name}_scale", "F32", (down, 1, across, 1)),
            "compressed-tensors": Stored(f"{entry.name}_scale", "BF16", (down, across)),
        }
        return [Stored(entry.name, "F8_E4M3", entry.dims), scales[self.writer]]


@dataclass(frozen=True)
class Mxfp8:
    def tensors(self, entry: Entry) -> list[Stored]:
        rows, inputs = entry.dims
        return [
            Stored(entry.name, "F8_E4M3", entry.dims),
            Stored(f"{entry.name}_scale", "U8", (rows, inputs // MXFP8_GROUP)),
        ]


def _csf32_tensors(name: str, rows: int, columns: int) -> list[Stored]:
    """Without exceptions, whose number depends on the scales."""
    blocks = _ceil_div(rows, 32) * _ceil_div(columns, 2)
    pages = _ceil_div(_ceil_div(rows, 128) * _ceil_div(columns, 4), 32)
    return [
        Stored(f"{name}.csf32_bases", "U8", (rows,)),
        Stored(f"{name}.csf32_codes", "U8", (rows * columns // 2,)),
        Stored(f"{name}.csf32_page_bases", "U32", (pages,)),
        Stored(f"{name}.csf32_offsets", "U16", (blocks + pages,)),
        Stored(f"{name}.csf32_exceptions", "U16", (0,)),
    ]


@dataclass(frozen=True)
class Nvfp4:
    writer: Writer = "modelopt"
    input_scale: bool = True  # for 4-bit activations
    csf32: bool = False

    def tensors(self, entry: Entry) -> list[Stored]:
        rows, inputs = entry.dims
        scale, groups = f"{entry.name}_scale", inputs // NVFP4_GROUP
        scalar: tuple[int, ...] = ()
        values, overall, unused = "weight", "weight_scale_2", "input_scale"
        if self.writer == "compressed-tensors":
            scalar = (1,)
            values, overall, unused = "weight_packed", "weight_global_scale", "input_global_scale"
        plain = [Stored(scale, "F8_E4M3", (rows, groups))]
        return [
            Stored(f"{entry.module}.{values}", "U8", (rows, inputs // 2)),
            *(_csf32_tensors(scale, rows, groups) if self.csf32 else plain),
            Stored(f"{entry.module}.{overall}", "F32", scalar),
            *([Stored(f"{entry.module}.{unused}", "F32", scalar)] if self.input_scale else []),
        ]


@dataclass(frozen=True)
class Exl3:
    bits: int
    codebook: Literal["3inst", "mcg", "mul1"]

    def tensors(self, entry: Entry) -> list[Stored]:
        """The outputs are padded to whole blocks."""
        rows, inputs = _ceil_div(entry.dims[0], EXL3_BLOCK) * EXL3_BLOCK, entry.dims[1]
        tiles = (inputs // EXL3_TILE, rows // EXL3_TILE, EXL3_TILE * self.bits)
        markers = {"3inst": (), "mcg": [(1,)], "mul1": [()]}[self.codebook]
        return [
            Stored(f"{entry.module}.trellis", "I16", tiles),
            Stored(f"{entry.module}.suh", "F16", (inputs,)),
            Stored(f"{entry.module}.svh", "F16", (rows,)),
            *(Stored(f"{entry.module}.{self.codebook}", "I32", dims) for dims in markers),
        ]


Encoding = BlockFp8 | Mxfp8 | Nvfp4 | Exl3
