"""A checkpoint's matrices in float32, by code that shares nothing with its writer or the engine."""

import functools

import torch
from torch import Tensor

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
CSF32_PARTS = ("bases", "codes", "page_bases", "offsets", "exceptions")


def _spread(scales: Tensor, down: int, across: int) -> Tensor:
    return scales.repeat_interleave(down, dim=0).repeat_interleave(across, dim=1)


def _from_fp8(weight: Tensor, scales: Tensor) -> Tensor:
    rows, columns = weight.shape
    if scales.dtype == torch.uint8:
        return weight.float() * _spread((scales.float() - 127).exp2(), 1, 32)
    return weight.float() * _spread(scales.float().view(-1, columns // 128), 128, 128)[:rows]


def _from_nvfp4(packed: Tensor, scales: Tensor) -> Tensor:
    table = torch.tensor([*E2M1, *(-value for value in E2M1)], device=packed.device)
    codes = torch.stack([packed % 16, packed // 16], dim=-1).flatten(1)
    return table[codes.int()] * _spread(scales, 1, 16)


def csf32_scales(parts: list[Tensor], columns: int) -> Tensor:
    """The scale bytes, for an even number of columns."""
    bases, codes, page_bases, offsets, exceptions = (part.cpu().long() for part in parts)
    r, c = torch.meshgrid(torch.arange(len(bases)), torch.arange(columns), indexing="ij")
    tile = r // 128 * -(-columns // 4) + c // 4
    block = ((tile * 2 + c // 2 % 2) * 4 + r // 32 % 4).unique(return_inverse=True)[1]
    scales = bases[r] + (codes[32 * block + r % 32] >> 4 * (c % 2) & 15)
    page, place = tile // 32, 2 * (r % 32) + c % 2
    first, count = page_bases[page] // 2 + offsets[block + page], offsets.diff()[block + page]
    for number in range(int(count.max())):
        record = exceptions[(first + number).clamp_max(len(exceptions) - 1)]
        scales = torch.where((number < count) & (record % 256 == place), record // 256, scales)
    return scales.to(torch.uint8)


def _half(bits: Tensor) -> Tensor:
    return (bits % 65536).to(torch.uint16).view(torch.float16).double()


@functools.cache
def exl3_codebook(name: str) -> Tensor:
    """The float16 value of each state."""
    state = torch.arange(65536)
    if name == "mul1":
        total = sum(state * 0x83DCD12D >> shift & 255 for shift in (0, 8, 16, 24))
        slope, offset = _half(torch.tensor([0x1EEE, 0xC931]))
        return ((1024 + total) * slope + offset).half()
    word = state * 0xCBAC1FED if name == "mcg" else state * 89226354 + 64248484
    word = word & 0x8FFF8FFF ^ 0x3B603B60
    return (_half(word) + _half(word >> 16)).half()


def _from_exl3(trellis: Tensor, suh: Tensor, svh: Tensor, codebook: str) -> Tensor:
    device, bits = trellis.device, trellis.shape[2] // 16
    words = trellis.view(torch.int32).long() & 0xFFFFFFFF
    value = torch.arange(256, device=device)
    last_bit = (value + 1) * bits - 1
    # A state lies in the word of its last bit and the one before, around the circle.
    pair = (words[..., last_bit // 32 - 1] & 0xFFFF) << 32 | words[..., last_bit // 32]
    values = exl3_codebook(codebook).to(device).float()[pair >> 31 - last_bit % 32 & 0xFFFF]
    t, j = value // 8, value % 8
    row, column = 2 * (t % 4) + j % 2 + 8 * (j // 2 % 2), t // 4 + 8 * (j // 4)
    tiles = values[..., (16 * row + column).argsort()].unflatten(2, (16, 16))
    q = tiles.transpose(1, 2).reshape(len(suh) // 128, 128, len(svh) // 128, 128)
    signs = [[(-1) ** (a & b).bit_count() for a in range(128)] for b in range(128)]
    hadamard = torch.tensor(signs, device=device, dtype=torch.float64) / 128**0.5
    rotated = (hadamard @ (q.double() @ hadamard).flatten(2)).flatten(0, 1)
    return (rotated * suh[:, None] * svh).T.float()


def dequantised(tensors: dict[str, Tensor], name: str) -> Tensor:
    """EXL3 matrices keep the rows that pad them."""
    module = name.removesuffix("weight")
    if f"{module}trellis" in tensors:
        codebook = next((book for book in ("mcg", "mul1") if module + book in tensors), "3inst")
        return _from_exl3(*(tensors[module + part] for part in ("trellis", "suh", "svh")), codebook)
    if f"{name}_packed" in tensors:
        scales = tensors[f"{name}_scale"].float() / tensors[f"{name}_global_scale"]
        return _from_nvfp4(tensors[f"{name}_packed"], scales)
    weight, scales = tensors[name], tensors.get(f"{name}_scale", tensors.get(f"{name}_scale_inv"))
    if weight.dtype == torch.float8_e4m3fn:
        return _from_fp8(weight, scales)
    if weight.dtype != torch.uint8:
        return weight.float()
    if scales is None:
        parts = [tensors[f"{name}_scale.csf32_{part}"] for part in CSF32_PARTS]
        scales = csf32_scales(parts, weight.shape[1] // 8).view(torch.float8_e4m3fn)
    return _from_nvfp4(weight, scales.to(weight.device).float() * tensors[f"{name}_scale_2"])
