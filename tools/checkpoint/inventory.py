"""Every tensor of a checkpoint under its published name, before quantisation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tools.checkpoint import shape as sizes
from tools.checkpoint.shape import DSA_MOE, Attention, Layer, Mlp, Shape, Tower

TRUNK = "model.language_model."
VISION = "model.visual."


@dataclass(frozen=True)
class Entry:
    """One tensor. `linear` marks the [outputs, inputs] matrices that a pack may quantise."""

    name: str
    dims: tuple[int, ...]
    linear: bool = False

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")


def _linear(module: str, outputs: int, inputs: int) -> Entry:
    return Entry(f"{module}.weight", (outputs, inputs), linear=True)


def _norm(module: str, width: int) -> Entry:
    return Entry(f"{module}.weight", (width,))


def _under(prefix: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    return (replace(entry, name=prefix + entry.name) for entry in entries)


def _kda(shape: Shape) -> Iterator[Entry]:
    width = shape.kda_heads * sizes.KDA_HEAD
    for part in "qkv":
        yield _linear(f"{part}_proj", width, shape.hidden)
        yield Entry(f"{part}_conv1d.weight", (width, 1, sizes.CONV_TAPS))
    for gate in "fg":
        yield _linear(f"{gate}_a_proj", sizes.KDA_HEAD, shape.hidden)
        yield _linear(f"{gate}_b_proj", width, sizes.KDA_HEAD)
    yield _linear("b_proj", shape.kda_heads, shape.hidden)
    yield Entry("A_log", (shape.kda_heads,))
    yield Entry("dt_bias", (width,))
    yield _norm("o_norm", sizes.KDA_HEAD)
    yield _linear("o_proj", shape.hidden, width)


def _indexer(shape: Shape) -> Iterator[Entry]:
    yield _linear("wq_b", sizes.INDEX_HEADS * sizes.INDEX_HEAD, shape.q_rank)
    yield _linear("wk", sizes.INDEX_HEAD, shape.hidden)
    yield _linear("weights_proj", sizes.INDEX_HEADS, shape.hidden)
    yield _norm("k_norm", sizes.INDEX_HEAD)
    yield Entry("k_norm.bias", (sizes.INDEX_HEAD,))
    yield Entry("index_kpool_compress_gate", (sizes.INDEX_HEAD, shape.hidden))
    yield Entry("index_kpool_compress_ape", (sizes.POOL, sizes.INDEX_HEAD))


def _dsa(shape: Shape) -> Iterator[Entry]:
    yield _linear("q_a_proj", shape.q_rank, shape.hidden)
    yield _norm("q_a_layernorm", shape.q_rank)
    yield _linear("q_b_proj", shape.dsa_heads * sizes.QK_HEAD, shape.q_rank)
    yield _linear("kv_a_proj_with_mqa", sizes.LATENT, shape.hidden)
    yield _norm("kv_a_layernorm", sizes.LATENT)
    yield _linear("kv_b_proj", shape.dsa_heads * (sizes.QK_HEAD + sizes.V_HEAD), sizes.LATENT)
    yield _linear("o_proj", shape.hidden, shape.dsa_heads * sizes.V_HEAD)
    yield from _under("indexer.", _indexer(shape))


def _swiglu(hidden: int, width: int) -> Iterator[Entry]:
    yield _linear("gate_proj", width, hidden)
    yield _linear("up_proj", width, hidden)
    yield _linear("down_proj", hidden, width)


def _moe(shape: Shape) -> Iterator[Entry]:
    yield Entry("gate.weight", (shape.experts, shape.hidden))
    yield Entry("gate.e_score_correction_bias", (shape.experts,))
    yield from _under("shared_experts.", _swiglu(shape.hidden, shape.expert_width))
    for expert in range(shape.experts):
        yield from _under(f"experts.{expert}.", _swiglu(shape.hidden, shape.expert_width))


def _blocks(shape: Shape, layer: Layer) -> Iterator[Entry]:
    attention = _kda(shape) if layer.attention is Attention.KDA else _dsa(shape)
    mlp = _moe(shape) if layer.mlp is Mlp.MOE else _swiglu(shape.hidden, shape.dense_width)
    yield _norm("input_layernorm", shape.hidden)
    yield from _under("self_attn.", attention)
    yield _norm("post_attention_layernorm", shape.hidden)
    yield from _under("mlp.", mlp)


def _trunk_layer(shape: Shape, layer: Layer) -> Iterator[Entry]:
    for site in ("attn", "ffn"):
        yield Entry(f"hc_{site}_fn", (sizes.STREAM_MIXES, sizes.STREAMS * shape.hidden))
        yield Entry(f"hc_{site}_base", (sizes.STREAM_MIXES,))
        yield Entry(f"hc_{site}_scale", (3,))
    yield from _blocks(shape, layer)


def _mtp_layer(shape: Shape) -> Iterator[Entry]:
    yield _norm("enorm", shape.hidden)
    yield _norm("hnorm", shape.hidden)
    yield _linear("eh_proj", shape.hidden, 2 * shape.hidden)
    yield from _blocks(shape, DSA_MOE)
    yield _norm("shared_head.norm", shape.hidden)


def layer_prefix(index: int) -> str:
    """The MTP layer's index is the one after the trunk's last."""
    return f"{TRUNK}layers.{index}."


def inventory(shape: Shape) -> Iterator[Entry]:
    """The language model's tensors, in the order of the forward pass."""
    yield Entry(f"{TRUNK}embed_tokens.weight", (shape.vocabulary, shape.hidden))
    for index, layer in enumerate(shape.layers):
        yield from _under(layer_prefix(index), _trunk_layer(shape, layer))
    yield _norm(f"{TRUNK}norm", shape.hidden)
    yield _linear("lm_head", shape.vocabulary, shape.hidden)
    if shape.mtp:
        yield from _under(layer_prefix(len(shape.layers)), _mtp_layer(shape))


def _biased(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield Entry(f"{entry.module}.bias", entry.dims[:1])


def _vision_tower(tower: Tower, hidden: int) -> Iterator[Entry]:
    width, patch, merged = tower.width, sizes.PATCH_PIXELS, sizes.MERGED_PATCHES
    attention = [_linear("attn.qkv", 3 * width, width), _linear("attn.proj", width, width)]
    block = [
        *_biased([*attention, *_under("mlp.", _swiglu(width, tower.mlp_width))]),
        *(_norm(name, sizes.VISION_HEAD) for name in ("attn.q_norm", "attn.k_norm")),
        *(_norm(name, width) for name in ("norm1", "norm2")),
    ]
    kernel = (width, sizes.PIXEL_CHANNELS, sizes.PATCH_FRAMES, patch, patch)
    yield from _biased([Entry("patch_embed.proj.weight", kernel)])
    for index in range(tower.depth):
        yield from _under(f"blocks.{index}.", block)
    yield _norm("post_layernorm", width)
    yield from _biased([Entry("downsample.weight", (hidden, width, merged, merged))])
    yield _linear("merger.proj", hidden, hidden)
    yield from _biased([_norm("merger.post_projection_norm", hidden)])
    yield from _under("merger.", _swiglu(hidden, tower.merger_width))


def vision_inventory(shape: Shape) -> Iterator[Entry]:
    """The vision tower's tensors, if the shape has one."""
    if shape.tower:
        yield from _under(VISION, _vision_tower(shape.tower, shape.hidden))
