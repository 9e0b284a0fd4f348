"""Round-to-nearest quantisers for block FP8, MXFP8 and NVFP4."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from tools.checkpoint.encodings import FP8_BLOCK, MXFP8_GROUP, NVFP4_GROUP

E4M3_MAX = 448.0
E2M1_MAX = 6.0

# Keeps an all-zero block from dividing by zero.
_SMALLEST_SCALE = 1e-30


def quantise_fp8(matrix: Tensor) -> list[Tensor]:
    """The codes, and a float32 scale for each block; edge blocks may be short."""
    rows, columns = matrix.shape
    padded = pad(matrix.float(), (0, -columns % FP8_BLOCK, 0, -rows % FP8_BLOCK))
    blocks = padded.unflatten(1, (-1, FP8_BLOCK)).unflatten(0, (-1, FP8_BLOCK))
    scales = (blocks.abs().amax(dim=(1, 3), keepdim=True) / E4M3_MAX).clamp_min(_SMALLEST_SCALE)
    scaled = (blocks / scales).clamp(-E4M3_MAX, E4M3_MAX).view_as(padded)
    return [scaled[:rows, :columns].to(torch.float8_e4m3fn), scales[:, 0, :, 0]]


def quantise_mxfp8(matrix: Tensor) -> list[Tensor]:
    """The codes, and a biased exponent for each group."""
    groups = matrix.float().unflatten(1, (-1, MXFP8_GROUP))
    exponents = (groups.abs().amax(dim=2, keepdim=True) / E4M3_MAX).log2().ceil().clamp_min(-126)
    codes = (groups / exponents.exp2()).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
    return [codes.flatten(1), (exponents[..., 0] + 127).to(torch.uint8)]


@dataclass(frozen=True)
class Nvfp4:
    """Matrices [..., outputs, inputs] on the NVFP4 grid, each with a global scale of its own."""

    values: Tensor  # [..., outputs, groups, 16], E2M1 numbers held in float32
    group_scales: Tensor  # [..., outputs, groups, 1], E4M3
    global_scale: Tensor  # [..., 1, 1, 1], float32

    def matrix(self) -> Tensor:
        return (self.values * (self.group_scales.float() * self.global_scale)).flatten(-2)


def _nearest_e2m1(values: Tensor) -> Tensor:
    size = values.abs()
    spacing = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return ((values / spacing).round() * spacing).clamp(-E2M1_MAX, E2M1_MAX)


def round_to_nvfp4(matrix: Tensor, fixed_scale: float | None = None) -> Nvfp4:
    groups = matrix.float().unflatten(-1, (-1, NVFP4_GROUP))
    ideal = groups.abs().amax(dim=-1, keepdim=True) / E2M1_MAX
    global_scale = (ideal.amax(dim=(-3, -2), keepdim=True) / E4M3_MAX).clamp_min(_SMALLEST_SCALE)
    if fixed_scale:
        global_scale = torch.full_like(global_scale, fixed_scale)
    group_scales = (ideal / global_scale).clamp_max(E4M3_MAX).to(torch.float8_e4m3fn)
    scales = (group_scales.float() * global_scale).clamp_min(_SMALLEST_SCALE)
    return Nvfp4(_nearest_e2m1(groups / scales), group_scales, global_scale)


def _e2m1_codes(values: Tensor) -> Tensor:
    """Numbers the sizes 0, 0.5, 1, 1.5, 2, 3, 4, 6 from 0 to 7, with the sign in bit 3."""
    size = values.abs()
    rank = torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4)
    return rank.to(torch.uint8) | (values.signbit().to(torch.uint8) << 3)


def quantise_nvfp4(
    module: str, matrix: Tensor, fixed_scale: float | None = None
) -> dict[str, Tensor]:
    """The tensors of one linear for 16-bit activations, so without an `input_scale`."""
    rounded = round_to_nvfp4(matrix, fixed_scale)
    codes = _e2m1_codes(rounded.values.flatten(-2))
    return {
        f"{module}.weight": codes[:, 0::2] | (codes[:, 1::2] << 4),
        f"{module}.weight_scale": rounded.group_scales.squeeze(-1),
        f"{module}.weight_scale_2": rounded.global_scale.reshape(()),
    }
