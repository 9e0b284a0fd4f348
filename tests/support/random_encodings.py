"""A random matrix as the tensors of each encoding."""

import re
import zlib

import torch

from tools.checkpoint.csf32 import pack_csf32
from tools.checkpoint.encodings import BlockFp8, Exl3, Mxfp8, Nvfp4
from tools.checkpoint.inventory import Entry
from tools.checkpoint.quantise import quantise_fp8, quantise_mxfp8, quantise_nvfp4

EXL3_MULTIPLIERS = {"mcg": 0xCBAC1FED, "mul1": 0x83DCD12D}
# Only 4-bit activations use it. Any value but 1 shows a reader that applies it.
INPUT_SCALE = 0.0123
# In the usual EXL3 pack, a layer's routed gates and ups are reported to share one `suh`.
USUAL_EXL3 = Exl3(4, "mcg")
ROUTED_GATE_OR_UP = re.compile(r"(.*\.experts)\.\d+\.(gate|up)_proj\.")


def _nvfp4(matrix: torch.Tensor, encoding: Nvfp4) -> list[torch.Tensor]:
    codes, scales, overall = quantise_nvfp4("", matrix).values()
    parts = [scales]
    if encoding.csf32:
        parts = [torch.from_numpy(p) for p in pack_csf32(scales.view(torch.uint8).cpu().numpy())]
    if encoding.writer == "compressed-tensors":
        overall = 1 / overall
    return [codes, *parts, overall, *[torch.tensor(INPUT_SCALE)] * encoding.input_scale]


def _exl3(entry: Entry, matrix: torch.Tensor, encoding: Exl3) -> list[torch.Tensor]:
    """Any bits are a trellis, so only the matrix's size is kept."""
    generator = torch.Generator().manual_seed(zlib.crc32(entry.name.encode()))
    trellis, suh, svh, *_ = encoding.tensors(entry)

    def scales(dims: tuple[int, ...], size: float) -> torch.Tensor:
        signs = torch.randn(dims, generator=generator).sign()
        return (signs * size * (0.4 + torch.rand(dims, generator=generator))).half()

    parts = [
        torch.randint(-(1 << 15), 1 << 15, trellis.dims, generator=generator, dtype=torch.int16),
        scales(suh.dims, float(matrix.std())),
        scales(svh.dims, 1),
    ]
    if encoding == USUAL_EXL3 and (experts := ROUTED_GATE_OR_UP.match(entry.name)):
        generator.manual_seed(zlib.crc32(experts[1].encode()))
        parts[1] = scales(suh.dims, entry.dims[1] ** -0.5)
    if multiplier := EXL3_MULTIPLIERS.get(encoding.codebook):
        parts.append(torch.tensor(multiplier - (1 << 32), dtype=torch.int32))
    return parts


def encoded(
    entry: Entry, matrix: torch.Tensor, encoding: BlockFp8 | Mxfp8 | Nvfp4 | Exl3
) -> dict[str, torch.Tensor]:
    match encoding:
        case BlockFp8():
            parts = quantise_fp8(matrix)
        case Mxfp8():
            parts = quantise_mxfp8(matrix)
        case Nvfp4():
            parts = _nvfp4(matrix, encoding)
        case Exl3():
            parts = _exl3(entry, matrix, encoding)
    tensors = {}
    for stored, part in zip(encoding.tensors(entry), parts, strict=True):
        part = part.bfloat16() if stored.dtype == "BF16" else part
        tensors[stored.name] = part if stored.dims == (0,) else part.reshape(stored.dims)
    return tensors
