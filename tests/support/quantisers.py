"""The formats of `--dense`, `--kv-cache` and `--activations`, stated apart from the engine's code.

Each quantiser takes float32 rows, and gives their bytes as the engine lays them out, with the
values that those stand for.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tests.support.dequantise import E2M1

RUN_VALUES, RUN_BYTES = 128, 144


def _least_power(largest: Tensor, most: float, exponents: range) -> Tensor:
    """The first exponent at which `most` reaches `largest`, or else the last."""
    choices = torch.tensor(exponents, device=largest.device)
    too_small = (most * choices.double().exp2() < largest.double()[..., None]).sum(-1)
    return choices[too_small.clamp_max(len(choices) - 1)]


def _e4m3(values: Tensor) -> Tensor:
    return values.clamp(-448, 448).to(torch.float8_e4m3fn)


def _e2m1(values: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest codes, the even one in a tie, and their values."""
    sizes = values.new_tensor(E2M1)
    halfway = (sizes[:-1] + sizes[1:]) / 2
    down, up = (torch.bucketize(values.abs(), halfway, right=side) for side in (False, True))
    numbers = torch.where(down % 2 == 0, down, up)
    return (numbers + 8 * values.signbit()).byte(), sizes[numbers].copysign(values)


def _nibbles_packed(codes: Tensor) -> Tensor:
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).flatten(-2)


def fp8_weights(matrix: Tensor) -> tuple[Tensor, Tensor]:
    blocks = matrix.unflatten(1, (-1, 128)).unflatten(0, (-1, 8))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = _e4m3(torch.where(scales > 0, blocks / scales, 0))
    stored = torch.cat([part.flatten().view(torch.uint8) for part in (codes, scales)])
    return stored, (codes.float() * scales).view_as(matrix)


def nvfp4_global_scale(matrix: Tensor) -> Tensor:
    return matrix.abs().max() / (6 * 448)


def nvfp4_weights(matrix: Tensor, global_scale: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A shard is given the global scale of the whole matrix."""
    global_scale = global_scale or nvfp4_global_scale(matrix)
    groups = matrix.unflatten(1, (-1, 16))
    scale_codes = _e4m3(groups.abs().amax(-1, keepdim=True) / 6 / global_scale)
    scales = scale_codes.float() * global_scale
    codes, values = _e2m1(torch.where(scales > 0, groups / scales, 0))
    stored = torch.cat([_nibbles_packed(codes).flatten(), scale_codes.flatten().view(torch.uint8)])
    return stored, (values * scales).view_as(matrix)


def mxfp8(rows: Tensor) -> tuple[Tensor, Tensor]:
    groups = rows.unflatten(-1, (-1, RUN_VALUES // 32, 32))
    exponents = _least_power(groups.abs().amax(-1), 448, range(-100, 8))
    scales = exponents.float().exp2()[..., None]
    codes = _e4m3(groups / scales)
    runs = torch.cat([codes.view(torch.uint8).flatten(-2), (exponents + 127).byte()], -1)
    runs = pad(runs, (0, RUN_BYTES - runs.shape[-1]))
    return runs.flatten(-2), (codes.float() * scales).view_as(rows)


def nvfp4_term(groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, the scales' bytes and the values of groups of 16."""
    # CUDA would multiply by a number's reciprocal, but it divides by a tensor.
    scale_codes = _e4m3(groups.abs().amax(-1, keepdim=True) / groups.new_tensor(6))
    scales = scale_codes.float()
    codes, values = _e2m1(groups * torch.where(scales > 0, 1 / scales, 0))
    return codes, scale_codes.view(torch.uint8)[..., 0], values * scales


def nvfp4_terms(rows: Tensor, terms: int = 2) -> tuple[Tensor, Tensor]:
    """The engine has two terms. One shows what the second is worth."""
    groups = rows.unflatten(-1, (-1, RUN_VALUES // 16, 16))
    exponents = _least_power(groups.abs().amax((-2, -1)), 6 * 448, range(-22, 7, 2))
    factors = exponents.float().exp2()[..., None, None]
    # Only a negative zero leaves every sign as it is in a sum.
    rest, total, code_bytes, scale_bytes = groups / factors, -torch.zeros_like(groups), [], []
    for _ in range(terms):
        codes, scales, values = nvfp4_term(rest)
        code_bytes.append(_nibbles_packed(codes))
        scale_bytes.append(scales)
        rest, total = rest - values, total + values
    for bit in range(4):
        scale_bytes[0][..., bit] += 128 * ((exponents + 22) // 2 >> bit & 1).byte()
    return torch.cat(code_bytes + scale_bytes, -1).flatten(-2), (total * factors).view_as(rows)


def as_mxfp8(rows: Tensor) -> Tensor:
    return mxfp8(rows.float())[1].to(rows.dtype)


def as_nvfp4_pair(rows: Tensor) -> Tensor:
    return nvfp4_terms(rows.float())[1].to(rows.dtype)
