"""The published packs: which linears each quantises and how, and what its config says of it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto

from tools.checkpoint import config
from tools.checkpoint.encodings import BlockFp8, Encoding, Exl3, Mxfp8, Nvfp4, Stored
from tools.checkpoint.inventory import VISION, Entry, inventory, vision_inventory
from tools.checkpoint.shape import Attention, Shape


class Role(Flag):
    """A group of linears that packs treat alike."""

    EXPERTS = auto()
    SHARED = auto()
    DENSE = auto()
    KDA = auto()
    KDA_GATES = auto()
    DSA = auto()
    KV_B = auto()
    INDEX_QUERY = auto()
    INDEX_KEY = auto()
    JOINT = auto()
    HEAD = auto()
    VISION_ATTENTION = auto()
    VISION_MLP = auto()


# The first pattern that a name holds counts. Any other linear is a large one of an attention block.
_ROLES = [
    (re.compile(pattern), role)
    for pattern, role in (
        (r"\.experts\.", Role.EXPERTS),
        (rf"^{VISION}.*\.attn\.", Role.VISION_ATTENTION),
        (rf"^{VISION}", Role.VISION_MLP),
        (r"\.shared_experts\.", Role.SHARED),
        (r"\.mlp\.", Role.DENSE),
        (r"\.([fg]_[ab]|b)_proj", Role.KDA_GATES),
        (r"\.kv_b_proj", Role.KV_B),
        (r"\.wq_b", Role.INDEX_QUERY),
        (r"\.indexer\.", Role.INDEX_KEY),
        (r"\.eh_proj", Role.JOINT),
        (r"^lm_head", Role.HEAD),
    )
]
_LAYER = re.compile(r"\.layers\.(\d+)\.")
_ALWAYS_FLOAT32 = ("A_log", "dt_bias", "e_score_correction_bias")

Rules = Mapping[Role, Encoding]
Linears = Mapping[str, Encoding | None]  # by module


def _layer(entry: Entry) -> int | None:
    return int(found[1]) if (found := _LAYER.search(entry.name)) else None


def _role(entry: Entry, shape: Shape) -> Role:
    for pattern, role in _ROLES:
        if pattern.search(entry.name):
            return role
    return Role.KDA if _layer(entry) in shape.layers_with(Attention.KDA) else Role.DSA


def _fused(entries: Iterable[Entry]) -> Iterator[Entry]:
    """KDA's q, k and v as one projection and one convolution."""
    for entry in entries:
        part = re.search(r"\.([qkv])_(proj|conv1d)\.", entry.name)
        if not part:
            yield entry
        elif part[1] == "q":
            name = entry.name.replace(part[0], ".qkv_proj." if entry.linear else ".conv1d.")
            yield replace(entry, name=name, dims=(3 * entry.dims[0], *entry.dims[1:]))


@dataclass(frozen=True)
class Pack:
    trunk: Rules
    mtp: Rules
    quantization: Callable[[Linears], config.Json | None]
    float32_endings: tuple[str, ...] = ("_base", "_scale")
    fuses_kda: bool = False
    shards: int = 1
    # Tensors that lie outside the shards, as a pattern of their names by file.
    listed_files: Mapping[str, str] = field(default_factory=dict)
    unlisted_files: Mapping[str, str] = field(default_factory=dict)  # not in the index

    def entries(self, shape: Shape) -> Iterator[Entry]:
        yield from _fused(inventory(shape)) if self.fuses_kda else inventory(shape)
        yield from vision_inventory(shape)

    def encoding(self, entry: Entry, shape: Shape) -> Encoding | None:
        if not entry.linear:
            return None
        rules = self.mtp if _layer(entry) == len(shape.layers) else self.trunk
        role = _role(entry, shape)
        return next((encoding for roles, encoding in rules.items() if role in roles), None)

    def keeps_float32(self, entry: Entry) -> bool:
        return entry.name.endswith(_ALWAYS_FLOAT32 + self.float32_endings)

    def tensors(self, entry: Entry, shape: Shape) -> list[Stored]:
        if encoding := self.encoding(entry, shape):
            return encoding.tensors(entry)
        return [Stored(entry.name, "F32" if self.keeps_float32(entry) else "BF16", entry.dims)]

    def quantization_config(self, shape: Shape) -> config.Json | None:
        linears = (entry for entry in self.entries(shape) if entry.linear)
        return self.quantization({entry.module: self.encoding(entry, shape) for entry in linears})


def _plain(linears: Linears) -> list[str]:
    return [module for module, encoding in linears.items() if encoding is None]


_FP8: Rules = {Role.EXPERTS | Role.SHARED | Role.DENSE | Role.DSA: BlockFp8()}
_INDEXER = Role.INDEX_QUERY | Role.INDEX_KEY
_MTP_LAYER = r"\.layers\.45\."
_EXL3_FULL: Rules = {
    Role.EXPERTS: Exl3(4, "mul1"),
    Role.DENSE: Exl3(5, "mul1"),
    Role.SHARED | Role.KDA | Role.DSA | Role.INDEX_QUERY | Role.JOINT | Role.HEAD: Exl3(6, "mul1"),
}

PACKS = {
    "bf16": Pack({}, {}, lambda _: None, shards=120),
    "fp8": Pack(_FP8, _FP8, lambda linears: config.fp8_quantization(_plain(linears)), shards=62),
    "nvfp4": Pack(
        {Role.EXPERTS | Role.DENSE: Nvfp4()},
        {},
        lambda linears: config.nvfp4_quantization(_plain(linears)),
        float32_endings=("conv1d.weight",),
        shards=33,
    ),
    "libertai": Pack(
        {Role.EXPERTS: Nvfp4()},
        {Role.EXPERTS: Nvfp4()},
        lambda linears: config.nvfp4_quantization(_plain(linears)),
        shards=121,
    ),
    "redhat": Pack(
        {Role.EXPERTS: Nvfp4("compressed-tensors")},
        {Role.EXPERTS: BlockFp8("compressed-tensors")},
        config.compressed_tensors_quantization,
        shards=10,
        listed_files={"model_mtp.safetensors": _MTP_LAYER},
    ),
    "fp4local": Pack(
        {
            Role.EXPERTS: Nvfp4(csf32=True),
            Role.SHARED | Role.DSA: BlockFp8("modelopt"),
            Role.DENSE | Role.KDA | Role.HEAD | Role.VISION_ATTENTION: Mxfp8(),
            Role.VISION_MLP: Nvfp4(input_scale=False),
        },
        {
            Role.EXPERTS: Nvfp4(input_scale=False),
            Role.SHARED | Role.DSA | Role.KV_B | _INDEXER: Mxfp8(),
        },
        config.mixed_quantization,
        shards=40,
        listed_files={
            "model-inputscales.safetensors": r"\.input_scale$",
            "tensors/native-QB.safetensors": r"\.kv_b_proj\.",
        },
    ),
    "exl3": Pack(
        {Role.EXPERTS: Exl3(4, "mcg")},
        {Role.EXPERTS: Exl3(4, "mcg")},
        lambda _: {"quant_method": "exl3", "bits": 4, "head_bits": 16, "codebook": "mcg"},
        shards=120,
    ),
    # As ExLlamaV3's own converter writes it, but for the vision tower.
    "exl3-full": Pack(
        _EXL3_FULL,
        _EXL3_FULL,
        lambda _: {"quant_method": "exl3", "bits": 4.05, "head_bits": 6, "codebook": "mul1"},
        fuses_kda=True,
        shards=19,
        unlisted_files={"mtp.safetensors": _MTP_LAYER, "kpool_aux.safetensors": "index_kpool"},
    ),
}
