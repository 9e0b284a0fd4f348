"""config.json and generation_config.json, spelled as in the published packs."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from tools.checkpoint import shape as sizes
from tools.checkpoint.encodings import FP8_BLOCK, MXFP8_GROUP, NVFP4_GROUP, Encoding, Mxfp8, Nvfp4
from tools.checkpoint.shape import Attention, Mlp, Shape, Tower
from tools.checkpoint.tokenizer import added_token_id

Json = dict[str, Any]


def _kda_config(shape: Shape) -> Json:
    return {
        "num_heads": shape.kda_heads,
        "head_dim": sizes.KDA_HEAD,
        "short_conv_kernel_size": sizes.CONV_TAPS,
        "gate_lower_bound": sizes.GATE_LOWER_BOUND,
        "kda_layers": shape.layers_with(Attention.KDA),
        "full_attn_layers": shape.layers_with(Attention.DSA),
    }


def _dsa_fields(shape: Shape) -> Json:
    return {
        "attention_bias": False,
        "num_attention_heads": shape.dsa_heads,
        "num_key_value_heads": shape.dsa_heads,
        "head_dim": 0,
        "q_lora_rank": shape.q_rank,
        "kv_lora_rank": sizes.LATENT,
        "mla_use_nope": True,
        "qk_head_dim": sizes.QK_HEAD,
        "qk_nope_head_dim": sizes.QK_HEAD,
        "qk_rope_head_dim": 0,
        "v_head_dim": sizes.V_HEAD,
        "index_n_heads": sizes.INDEX_HEADS,
        "index_head_dim": sizes.INDEX_HEAD,
        "index_topk": shape.index_topk,
        "index_kpool": sizes.POOL,
        "index_kpool_always_select_tail": True,
        "index_kpool_compress": True,
        "index_share_for_mtp_iteration": True,
        "indexer_rope_interleave": True,
        "indexer_types": ["full"] * len(shape.layers),
    }


def _mlp_fields(shape: Shape) -> Json:
    leading_dense = takewhile(lambda layer: layer.mlp is Mlp.DENSE, shape.layers)
    return {
        "mlp_layer_types": [layer.mlp.value for layer in shape.layers],
        "first_k_dense_replace": len(list(leading_dense)),
        "hidden_act": "silu",
        "swiglu_limit": sizes.SWIGLU_LIMIT,
        "intermediate_size": shape.dense_width,
        "moe_intermediate_size": shape.expert_width,
        "n_routed_experts": shape.experts,
        "n_shared_experts": 1,
        "num_experts_per_tok": shape.experts_per_token,
        "moe_router_dtype": "float32",
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": sizes.ROUTED_SCALE,
    }


def _text_config(shape: Shape, stop_ids: Sequence[int]) -> Json:
    return {
        "model_type": "glm5_next_text",
        "dtype": "bfloat16",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "num_hidden_layers": len(shape.layers),
        "num_nextn_predict_layers": int(shape.mtp),
        "layer_types": [layer.attention.value for layer in shape.layers],
        "max_position_embeddings": shape.max_positions,
        "rms_norm_eps": sizes.RMS_EPS,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": list(stop_ids),
        "pad_token_id": stop_ids[0],
        "mhc": True,
        "hc_mult": sizes.STREAMS,
        "hc_eps": sizes.STREAM_EPS,
        "hc_sinkhorn_iters": sizes.SINKHORN_ROUNDS,
        "linear_attn_config": _kda_config(shape),
        **_dsa_fields(shape),
        **_mlp_fields(shape),
    }


def vision_config(tower: Tower, hidden: int) -> Json:
    return {
        "model_type": "glm5_next_vision",
        "depth": tower.depth,
        "hidden_size": tower.width,
        "num_heads": tower.width // sizes.VISION_HEAD,
        "intermediate_size": tower.mlp_width,
        "projection_intermediate_size": tower.merger_width,
        "out_hidden_size": hidden,
        "attention_bias": True,
        "hidden_act": "silu",
        "swiglu_limit": sizes.SWIGLU_LIMIT,
        "rms_norm_eps": sizes.RMS_EPS,
        "in_channels": sizes.PIXEL_CHANNELS,
        "patch_size": sizes.PATCH_PIXELS,
        "temporal_patch_size": sizes.PATCH_FRAMES,
        "spatial_merge_size": sizes.MERGED_PATCHES,
    }


def _vision_fields(shape: Shape) -> Json:
    if shape.tower is None:
        return {}
    fields = {"vision_config": vision_config(shape.tower, shape.hidden)}
    tokens = {
        f"{kind}{role}_token_id": added_token_id(f"<|{text}{kind}|>", shape.vocabulary)
        for kind in ("image", "video")
        for role, text in (("", ""), ("_start", "begin_of_"), ("_end", "end_of_"))
    }
    return fields | tokens


def model_config(shape: Shape, stop_ids: Sequence[int], quantization: Json | None) -> Json:
    """The content of config.json. The first of `stop_ids` also pads."""
    config = {
        "architectures": ["Glm5NextForConditionalGeneration"],
        "model_type": "glm5_next",
        "tie_word_embeddings": False,
        "text_config": _text_config(shape, stop_ids),
        **_vision_fields(shape),
    }
    return config if quantization is None else {**config, "quantization_config": quantization}


def generation_config(stop_ids: Sequence[int], temperature: float = 1.0) -> Json:
    return {
        "eos_token_id": list(stop_ids),
        "pad_token_id": stop_ids[0],
        "temperature": temperature,
        "top_p": 0.95,
    }


def fp8_quantization(plain_modules: Sequence[str]) -> Json:
    """The official pack's block, whose module names lack `language_model.`."""
    return {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [FP8_BLOCK, FP8_BLOCK],
        "modules_to_not_convert": [name.replace("language_model.", "") for name in plain_modules],
    }


def nvfp4_quantization(plain_modules: Sequence[str]) -> Json:
    """ModelOpt's block."""
    scheme = {"dynamic": False, "num_bits": 4, "type": "float", "group_size": NVFP4_GROUP}
    return {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "config_groups": {
            "group_0": {"input_activations": scheme, "weights": scheme, "targets": ["Linear"]}
        },
        "ignore": list(plain_modules),
    }


def _recipe(encoding: Encoding) -> Json:
    if isinstance(encoding, Nvfp4):
        algorithm = "NVFP4" if encoding.input_scale else "W4A16_NVFP4"
        packing = {"weight_scale_encoding": "csf_32x2_v1"} if encoding.csf32 else {}
        return {"quant_algo": algorithm, "group_size": NVFP4_GROUP, **packing}
    if isinstance(encoding, Mxfp8):
        return {"quant_algo": "MXFP8", "weight_block_size": [1, MXFP8_GROUP]}
    return {"quant_algo": "FP8_PB_WO", "weight_block_size": [FP8_BLOCK, FP8_BLOCK]}


def _by_group(linears: Mapping[str, Encoding | None]) -> dict[str, Encoding]:
    """The quantised linears, with one name for all of a layer's experts."""
    return {re.sub(r"(\.experts)\..*", r"\1", name): how for name, how in linears.items() if how}


def mixed_quantization(linears: Mapping[str, Encoding | None]) -> Json:
    """ModelOpt's block with a recipe for each module."""
    recipes = {name: _recipe(encoding) for name, encoding in _by_group(linears).items()}
    return {
        "quant_method": "modelopt",
        "quant_algo": "MIXED_PRECISION",
        "quantized_layers": recipes,
    }


def compressed_tensors_quantization(linears: Mapping[str, Encoding | None]) -> Json:
    four_bits = {"num_bits": 4, "strategy": "tensor_group", "group_size": NVFP4_GROUP}
    eight_bits = {"num_bits": 8, "strategy": "block", "block_structure": [FP8_BLOCK, FP8_BLOCK]}
    groups: Json = {}
    for name, encoding in _by_group(linears).items():
        packed = isinstance(encoding, Nvfp4)
        scheme: Json = {
            "format": "nvfp4-pack-quantized" if packed else "float-quantized",
            "weights": {
                "type": "float",
                "symmetric": True,
                **(four_bits if packed else eight_bits),
            },
            "targets": [],
        }
        groups.setdefault(f"group_{int(not packed)}", scheme)["targets"].append(f"re:{name}.*")
    return {
        "quant_method": "compressed-tensors",
        "format": "mixed-precision",
        "config_groups": groups,
        "sparsity_config": {},
        "transform_config": {},
    }
