"""A model that cannot be served stops the start soon, by name, and leaves no worker behind."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import replace

import pytest
import torch

from tests.support import damage
from tests.support.completions import score
from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server, clean_environment, flag_words, session_pids
from tools.checkpoint.files import INDEX_FILE
from tools.checkpoint.inventory import layer_prefix
from tools.checkpoint.shape import DSA_DENSE

REFUSAL_SECONDS = 60
SHAPE = SHAPES["small"]
PLAIN = f"{layer_prefix(2)}self_attn.q_b_proj.weight"
NORM = f"{layer_prefix(1)}input_layernorm.weight"
PACKED = f"{layer_prefix(2)}mlp.experts.7.down_proj.weight"
EXPERT = PACKED.removesuffix("weight")
CSF32 = f"{PACKED}_scale.csf32_"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {
        pack: write_random_checkpoint(tmp_path_factory.mktemp(pack), SHAPE, pack)
        for pack in ("nvfp4", "fp8", "redhat", "fp4local", "exl3")
    }


@pytest.fixture
def folder(request, originals, tmp_path):
    """A copy to damage: NVFP4, unless the test names another pack."""
    copy = shutil.copytree(originals[getattr(request, "param", "nvfp4")], tmp_path / "model")
    yield copy
    shutil.rmtree(copy)


@pytest.fixture
def refusal(install):
    """Runs `lockstep serve`, which must fail cleanly, and returns what it printed."""

    def run(model, **flags):
        words = flag_words(**{"model": model, "device": "cpu", "tp": 2, "port": 0, **flags})
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(
                [install / "bin/lockstep", "serve", *words],
                env=clean_environment(),
                stderr=log,
                start_new_session=True,
            )
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(REFUSAL_SECONDS)
            status, left = process.returncode, session_pids(process.pid)
            for pid in left + ([process.pid] if status is None else []):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()
            log.seek(0)
            # The folder's path holds the test's name, which must not pass for the cause.
            message = log.read().replace(str(model), "MODEL")
        assert status is not None, f"the server kept running:\n{message}"
        assert 0 < status < 128, f"the exit status was {status}:\n{message}"
        assert not left, f"workers were left behind:\n{message}"
        return message

    return run


def test_a_rewritten_file_still_loads(install, folder, originals):
    """So the refusals below come from the damage, and data need no alignment."""
    path = damage.file_of(folder, PLAIN)
    with damage.edited_tensors(path):
        pass
    with damage.edited_header(path) as header:
        header["__metadata__"] = {"padding": ""}
        header["__metadata__"]["padding"] = "x" * (1 - len(json.dumps(header)) % 2)
    logprobs = []
    for model in (folder, originals["nvfp4"]):
        with Server(install, model=model, device="cpu", tp=2, context=1024) as server:
            logprobs.append(score(server, random_prompt(SHAPE, 20)))
    assert logprobs[0] == logprobs[1]


def test_missing_folder(refusal, tmp_path):
    message = refusal(tmp_path / "absent")
    assert "MODEL" in message and "No such file" in message


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", INDEX_FILE, "model-00002-of-00003.safetensors"]
)
def test_missing_file(refusal, folder, name):
    (folder / name).unlink()
    assert name in refusal(folder)


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", INDEX_FILE]
)
def test_truncated_json(refusal, folder, name):
    damage.truncate(folder / name, -20)
    assert name in refusal(folder)


@pytest.mark.parametrize("size", [0, 5, 100, 100_000, -1])
def test_truncated_weights(refusal, folder, size):
    path = damage.file_of(folder, PLAIN)
    damage.truncate(path, size)
    assert path.name in refusal(folder)


def test_git_lfs_pointer(refusal, folder):
    path = damage.file_of(folder, PLAIN)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    assert f"{path.name} is a Git LFS pointer" in refusal(folder)


@pytest.mark.parametrize("start", ["../model", "{folder}"], ids=["climbing", "absolute"])
def test_index_that_leaves_the_folder(refusal, folder, start):
    with damage.edited_json(folder / INDEX_FILE) as index:
        path = f"{start.format(folder=folder)}/{index['weight_map'][PLAIN]}"
        index["weight_map"][PLAIN] = path
    message = refusal(folder)
    assert PLAIN in message and f"not {path.replace(str(folder), 'MODEL')}" in message


@pytest.mark.parametrize(
    ("offset", "data"),
    [(0, b"\xff" * 8), (0, bytes(8)), (8, b"[")],
    ids=["huge", "empty", "syntax"],
)
def test_bad_header(refusal, folder, offset, data):
    path = damage.file_of(folder, PLAIN)
    damage.overwrite(path, offset, data)
    assert path.name in refusal(folder)


@pytest.mark.parametrize("shift", [1 << 30, (1 << 63) - (1 << 30), -(1 << 30)])
def test_offsets_that_leave_the_file(refusal, folder, shift):
    with damage.edited_header(damage.file_of(folder, PLAIN)) as header:
        header[PLAIN]["data_offsets"] = [end + shift for end in header[PLAIN]["data_offsets"]]
    assert PLAIN in refusal(folder)


def test_offsets_that_overlap(refusal, folder):
    with damage.edited_header(damage.file_of(folder, PLAIN)) as header:
        header["twin"] = header[PLAIN]
    with damage.edited_json(folder / INDEX_FILE) as index:
        index["weight_map"]["twin"] = index["weight_map"][PLAIN]
    message = refusal(folder)
    assert PLAIN in message and "overlap" in message


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("data_offsets", [16, 0]),
        ("data_offsets", [0, 16]),
        ("data_offsets", None),
        ("shape", [1 << 40, 1 << 40]),
        ("shape", "wide"),
        ("dtype", "F32"),
        ("dtype", "F7"),
    ],
    ids=str,
)
def test_inconsistent_header_entry(refusal, folder, field, value):
    with damage.edited_header(damage.file_of(folder, PLAIN)) as header:
        header[PLAIN][field] = value
    assert PLAIN in refusal(folder)


@pytest.mark.parametrize("in_index", [False, True], ids=["unlisted", "listed"])
@pytest.mark.parametrize("name", [PLAIN, NORM, f"{PACKED}_scale", f"{PACKED}_scale_2"])
def test_missing_tensor(refusal, folder, name, in_index):
    with damage.edited_tensors(damage.file_of(folder, name)) as tensors:
        del tensors[name]
    if not in_index:
        with damage.edited_json(folder / INDEX_FILE) as index:
            del index["weight_map"][name]
    assert name in refusal(folder)


CHANGES = {
    "transposed": lambda tensor: tensor.T.contiguous(),
    "short": lambda tensor: tensor[:-1],
    "doubled": lambda tensor: torch.stack([tensor, tensor]),
    "integer": lambda tensor: tensor.float().to(torch.int16),
}


@pytest.mark.parametrize(
    ("folder", "name", "change"),
    [
        ("nvfp4", PLAIN, "transposed"),
        ("nvfp4", PLAIN, "integer"),
        ("nvfp4", NORM, "short"),
        ("nvfp4", NORM, "integer"),
        ("nvfp4", PACKED, "short"),
        ("nvfp4", f"{PACKED}_scale", "transposed"),
        ("nvfp4", f"{PACKED}_scale", "integer"),
        ("nvfp4", f"{PACKED}_scale_2", "doubled"),
        ("fp8", f"{PACKED}_scale_inv", "transposed"),
        ("redhat", f"{PACKED}_packed", "integer"),
        ("fp4local", "lm_head.weight_scale", "transposed"),
        ("fp4local", f"{CSF32}codes", "short"),
        ("fp4local", f"{CSF32}offsets", "integer"),
        ("exl3", f"{EXPERT}trellis", "short"),
        ("exl3", f"{EXPERT}svh", "short"),
    ],
    indirect=["folder"],
)
def test_wrong_shape_or_type(refusal, folder, name, change):
    with damage.edited_tensors(damage.file_of(folder, name)) as tensors:
        tensors[name] = CHANGES[change](tensors[name])
    assert name in refusal(folder)


@pytest.mark.parametrize(
    ("folder", "name", "scale"),
    [
        ("fp8", f"{PACKED}_scale_inv", 128.0),
        ("nvfp4", f"{PACKED}_scale_2", float("nan")),
        ("redhat", f"{PACKED}_global_scale", 0.0),
        ("fp4local", "lm_head.weight_scale", 135),
    ],
    indirect=["folder"],
)
def test_impossible_scale(refusal, folder, name, scale):
    with damage.edited_tensors(damage.file_of(folder, name)) as tensors:
        tensors[name] = torch.full_like(tensors[name], scale)
    assert f"{name} holds the impossible scale" in refusal(folder)


def test_experts_of_two_formats(refusal, folder):
    with damage.edited_tensors(damage.file_of(folder, PACKED)) as tensors:
        tensors[PACKED] = torch.ones(SHAPE.hidden, SHAPE.expert_width, dtype=torch.bfloat16)
    with damage.edited_json(folder / INDEX_FILE) as index:
        del index["weight_map"][f"{PACKED}_scale"], index["weight_map"][f"{PACKED}_scale_2"]
    assert f"{PACKED} is BF16" in refusal(folder)


@pytest.mark.parametrize(
    ("folder", "name", "tensor", "cause"),
    [
        ("nvfp4", f"{PACKED}_scale.csf0_bases", torch.zeros(1), "csf0"),
        ("nvfp4", f"{PACKED}_scale.nvfp4_csf_fixed", torch.zeros(1), "older csf"),
        ("nvfp4", f"{EXPERT}biases", torch.zeros(1), "MLX"),
        ("nvfp4", f"{EXPERT}bias", torch.zeros(SHAPE.hidden), "no known meaning"),
        ("nvfp4", f"{PLAIN}_scale", torch.ones(1), "no known meaning"),
        ("exl3", f"{EXPERT}su", torch.zeros(1), "packed signs"),
        ("exl3", f"{EXPERT}mul1", torch.zeros(1), "no known meaning"),
        ("exl3", f"{EXPERT}mcg", torch.tensor(5, dtype=torch.int32), "multiplier"),
        ("exl3", f"{EXPERT}trellis", torch.zeros(24, 16, 128, dtype=torch.int16), "8 bits"),
        ("fp4local", f"{CSF32}bases", torch.full([SHAPE.hidden], 241).byte(), "above 240"),
    ],
    indirect=["folder"],
    ids=lambda value: value.rsplit(".")[-1] if isinstance(value, str) else "",
)
def test_tensor_that_would_be_misread(refusal, folder, name, tensor, cause):
    damage.put_tensor(folder, name, tensor)
    message = refusal(folder)
    assert name in message and cause in message.split(name)[1]


@pytest.mark.parametrize("folder", ["exl3"], indirect=True)
def test_exl3_too_narrow_for_the_ranks(refusal, folder):
    assert "hidden_size is 256, too narrow for 3 ranks" in refusal(folder, tp=3)


def test_nz5_in_modelopts_own_file(refusal, folder):
    recipes = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"e": {"quant_algo": "NZ5"}}}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": recipes}))
    assert 'hf_quant_config.json: quantized_layers: e: quant_algo is "NZ5"' in refusal(folder)


def test_mlx_conversion(refusal, folder):
    with damage.edited_header(damage.file_of(folder, PLAIN)) as header:
        header["__metadata__"] = {"format": "mlx"}
    assert "MLX" in refusal(folder)


@pytest.mark.parametrize("given", [".", "Q4_K_M/model.gguf"])
def test_gguf(refusal, tmp_path, given):
    (tmp_path / "Q4_K_M").mkdir()
    (tmp_path / "Q4_K_M/model.gguf").write_bytes(b"GGUF")
    assert "is GGUF" in refusal(tmp_path / given)


def test_config_with_too_few_layers(refusal, folder):
    with damage.edited_json(folder / "config.json") as config:
        text = config["text_config"]
        text["num_hidden_layers"] -= 1
        for field in ("layer_types", "mlp_layer_types", "indexer_types"):
            text[field].pop()
    message = refusal(folder)
    assert "num_hidden_layers" in message and layer_prefix(len(SHAPE.layers) - 1) in message


@pytest.mark.parametrize(
    ("field", "value", "named"),
    [("n_routed_experts", 9, ".mlp."), ("intermediate_size", 512, ".layers.0.mlp.")],
)
def test_config_that_disagrees_with_the_tensors(refusal, folder, field, value, named):
    with damage.edited_json(folder / "config.json") as config:
        config["text_config"][field] = value
    assert named in refusal(folder)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("model_type", "llama"),
        ("quantization_config.quant_method", "awq"),
        ("text_config.hidden_size", 200),
        ("text_config.hidden_size", "256"),
        ("text_config.vocab_size", 700),
        ("text_config.moe_intermediate_size", 96),
        ("text_config.num_experts_per_tok", 9),
        ("text_config.kv_lora_rank", 256),
        ("text_config.qk_rope_head_dim", 64),
        ("text_config.index_kpool", 16),
        ("text_config.index_topk", 100),
        ("text_config.hc_mult", 2),
        ("text_config.layer_types", ["linear_attention"]),
        ("text_config.linear_attn_config.head_dim", 64),
        ("text_config.linear_attn_config.gate_lower_bound", -20.0),
    ],
    ids=str,
)
def test_unsupported_config(refusal, folder, path, value):
    *parents, field = path.split(".")
    with damage.edited_json(folder / "config.json") as config:
        functools.reduce(dict.get, parents, config)[field] = value
    assert field in refusal(folder)


def test_fewer_heads_than_ranks(refusal, tmp_path):
    folder = write_random_checkpoint(tmp_path, replace(SHAPE, dsa_heads=3), "bf16")
    assert "num_attention_heads" in refusal(folder, tp=4)


def test_context_that_cannot_fit(refusal, device, tmp_path):
    # Thin layers whose caches would take over a terabyte.
    thin = replace(SHAPE, hidden=128, dsa_heads=1, dense_width=128)
    deep = replace(thin, layers=(DSA_DENSE,) * 64, max_positions=1 << 24)
    folder = write_random_checkpoint(tmp_path / "model", deep, "bf16")
    message = refusal(folder, device=device, tp=1, context=deep.max_positions)
    shutil.rmtree(folder)
    assert "--context" in message and "memory" in message


@pytest.mark.parametrize("norm", ["enorm", "hnorm"])
def test_a_damaged_mtp_layer_is_not_taken_for_an_absent_one(refusal, tmp_path, norm):
    folder = write_random_checkpoint(tmp_path, replace(SHAPE, mtp=True), "bf16")
    name = f"{layer_prefix(len(SHAPE.layers))}{norm}.weight"
    with damage.edited_tensors(damage.file_of(folder, name)) as tensors:
        tensors[name] = tensors[name][:-1].clone()
    assert name in refusal(folder)
