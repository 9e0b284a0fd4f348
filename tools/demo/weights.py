"""The demo model's shape, and its trainable tensors with their start values and storage."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from tools.checkpoint.inventory import Entry, inventory
from tools.checkpoint.quantise import quantise_nvfp4, round_to_nvfp4
from tools.checkpoint.shape import DSA_MOE, KDA_DENSE, KDA_MOE, STREAMS, Shape

# The fixed per-head sizes make a DSA layer cost 2.8 MB, so 12 MB allow one and the MTP layer.
SHAPE = Shape(
    layers=(KDA_DENSE, KDA_MOE, DSA_MOE, KDA_MOE),
    vocabulary=3072,
    hidden=256,
    kda_heads=4,
    dsa_heads=4,
    q_rank=128,
    index_topk=128,
    dense_width=640,
    expert_width=128,
    experts=8,
    experts_per_token=2,
    mtp=True,
)


class Role(Enum):
    """Decides how a tensor is trained."""

    EMBEDDING = auto()
    PROJECTION = auto()
    READOUT = auto()  # a matrix whose outputs are scores or gates
    VECTOR = auto()
    ROUTER_BIAS = auto()


def _role(entry: Entry) -> Role:
    if entry.name.endswith("embed_tokens.weight"):
        return Role.EMBEDDING
    if entry.name.endswith("e_score_correction_bias"):
        return Role.ROUTER_BIAS
    if entry.dims[-1] < SHAPE.q_rank or len(entry.dims) == 1:
        return Role.VECTOR
    is_wide = entry.linear and min(entry.dims) >= SHAPE.q_rank
    return Role.PROJECTION if is_wide and entry.module != "lm_head" else Role.READOUT


def is_nvfp4(entry: Entry) -> bool:
    """Every wide linear but `kv_b_proj`, which attention folds into its queries and outputs."""
    is_wide = _role(entry) is Role.PROJECTION or entry.module == "lm_head"
    return is_wide and not entry.module.endswith("kv_b_proj")


def _stream_base(site: int) -> Tensor:
    """Each site favours another stream, or the four would stay equal for ever."""
    favoured = torch.eye(STREAMS)[site % STREAMS]
    return torch.cat([2 * favoured - 1, favoured.roll(1) - 0.25, torch.eye(STREAMS).flatten()])


def _start_vector(entry: Entry, place: int) -> Tensor:
    values = torch.zeros(entry.dims)
    if entry.name.endswith("norm.weight"):
        return values + 1
    if entry.name.endswith("conv1d.weight"):
        return values.uniform_(-0.5, 0.5)
    if entry.name.endswith("dt_bias"):
        return values.uniform_(-8.0, -2.0)  # memories of 600 tokens down to 2
    if entry.name.endswith("_base"):
        return _stream_base(place)
    return values + 0.1 if entry.name.endswith("_scale") else values


def _start_value(entry: Entry, place: int) -> Tensor:
    if _role(entry) in (Role.VECTOR, Role.ROUTER_BIAS):
        return _start_vector(entry, place)
    if _role(entry) is Role.EMBEDDING:
        return torch.randn(entry.dims)
    gain = 0.2 if entry.module.endswith(("o_proj", "down_proj")) else 0.7
    return torch.empty(entry.dims).normal_(std=gain * entry.dims[-1] ** -0.5)


@dataclass(frozen=True)
class Stack:
    """Tensors of one shape, role and storage, held together so that one kernel serves them all."""

    role: Role
    nvfp4: bool
    entries: list[Entry]
    values: Tensor

    @property
    def plain_dtype(self) -> torch.dtype:
        return torch.float32 if self.role in (Role.VECTOR, Role.ROUTER_BIAS) else torch.bfloat16

    def as_stored(self) -> Tensor:
        """The values that a checkpoint would hold, with the gradient passed straight through."""
        exact = self.values.detach()
        rounded = round_to_nvfp4(exact).matrix() if self.nvfp4 else exact.to(self.plain_dtype)
        return rounded + (self.values - exact)


class Weights:
    def __init__(self, device: torch.device) -> None:
        groups: dict[tuple[Role, bool, tuple[int, ...]], list[Entry]] = defaultdict(list)
        for entry in inventory(SHAPE):
            groups[_role(entry), is_nvfp4(entry), entry.dims].append(entry)
        self.stacks = []
        for (role, nvfp4, _), entries in groups.items():
            values = torch.stack([_start_value(entry, i) for i, entry in enumerate(entries)])
            values = values.to(device).requires_grad_(role is not Role.ROUTER_BIAS)
            self.stacks.append(Stack(role, nvfp4, entries, values))

    def with_role(self, role: Role) -> list[Tensor]:
        return [stack.values for stack in self.stacks if stack.role is role]

    def by_name(self, rounded: bool) -> dict[str, Tensor]:
        """Float32 tensors for the forward pass; router biases are views, to be updated in place."""
        named: dict[str, Tensor] = {}
        for stack in self.stacks:
            values = stack.as_stored() if rounded and stack.values.requires_grad else stack.values
            named |= zip((entry.name for entry in stack.entries), values.unbind(), strict=True)
        return named

    def stored(self) -> dict[str, Tensor]:
        """The checkpoint's tensors."""
        tensors: dict[str, Tensor] = {}
        for stack in self.stacks:
            for entry, values in zip(stack.entries, stack.values.detach(), strict=True):
                if stack.nvfp4:
                    tensors |= quantise_nvfp4(entry.module, values)
                else:
                    tensors[entry.name] = values.to(stack.plain_dtype, copy=True)
        return tensors
