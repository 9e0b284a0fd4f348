"""The sizes of a `glm5_next` model."""

from dataclasses import dataclass, replace
from enum import Enum

# Sizes that Lockstep fixes at the real model's values.
KDA_HEAD = 128
CONV_TAPS = 4
LATENT = 512
QK_HEAD = 256
V_HEAD = 256
INDEX_HEADS = 32
INDEX_HEAD = 128
POOL = 4
STREAMS = 4
STREAM_MIXES = (2 + STREAMS) * STREAMS
VISION_HEAD = 64
PIXEL_CHANNELS = 3
PATCH_PIXELS = 14
PATCH_FRAMES = 2
MERGED_PATCHES = 2  # each way

# Constants that a config may change, at the real model's values.
RMS_EPS = 1e-5
STREAM_EPS = 1e-6
SINKHORN_ROUNDS = 20
GATE_LOWER_BOUND = -5.0
SWIGLU_LIMIT = 10.0
ROUTED_SCALE = 2.5


class Attention(Enum):
    """A layer's token mixer, spelled as in `layer_types`."""

    KDA = "linear_attention"
    DSA = "deepseek_sparse_attention"


class Mlp(Enum):
    """A layer's channel mixer, spelled as in `mlp_layer_types`."""

    DENSE = "dense"
    MOE = "sparse"


@dataclass(frozen=True)
class Layer:
    attention: Attention
    mlp: Mlp


KDA_DENSE = Layer(Attention.KDA, Mlp.DENSE)
KDA_MOE = Layer(Attention.KDA, Mlp.MOE)
DSA_DENSE = Layer(Attention.DSA, Mlp.DENSE)
DSA_MOE = Layer(Attention.DSA, Mlp.MOE)


@dataclass(frozen=True)
class Tower:
    """The sizes of the vision tower."""

    depth: int
    width: int
    mlp_width: int
    merger_width: int


REAL_TOWER = Tower(depth=24, width=1024, mlp_width=4096, merger_width=10240)


@dataclass(frozen=True)
class Shape:
    """Everything that a config chooses. `layers` leaves out the MTP layer."""

    layers: tuple[Layer, ...]
    vocabulary: int
    hidden: int
    kda_heads: int
    dsa_heads: int
    q_rank: int
    index_topk: int
    dense_width: int
    expert_width: int
    experts: int
    experts_per_token: int
    max_positions: int = 1 << 20
    mtp: bool = False
    tower: Tower | None = None

    def layers_with(self, attention: Attention) -> list[int]:
        return [index for index, layer in enumerate(self.layers) if layer.attention is attention]


# GLM-5.3-Flash cut down to four layers that hold every kind of block.
REAL_FOUR_LAYERS = Shape(
    layers=(KDA_DENSE, KDA_MOE, KDA_MOE, DSA_MOE),
    vocabulary=154880,
    hidden=4096,
    kda_heads=64,
    dsa_heads=64,
    q_rank=1536,
    index_topk=2048,
    dense_width=12288,
    expert_width=2048,
    experts=288,
    experts_per_token=8,
)

REAL = replace(
    REAL_FOUR_LAYERS,
    layers=(KDA_DENSE,) * 3 + (DSA_MOE, KDA_MOE, KDA_MOE, KDA_MOE) * 10 + (DSA_MOE, KDA_MOE),
    mtp=True,
    tower=REAL_TOWER,
)
