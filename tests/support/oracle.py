"""transformers' log-probabilities for a checkpoint folder: the outside reference."""

import copy
import json
import math
import re
import statistics

import torch
from safetensors.torch import load_file
from transformers.models.glm5_next import Glm5NextTextConfig, Glm5NextTextModel

from tests.support.dequantise import dequantised

FLOAT32_ERROR = 1e-4
BFLOAT16_ERROR_RATIO = 1.5

# From transformers' module names to the names on disk.
RENAMES = ((r"forget_gate\.", ""), (r"(attn|ffn)_hc\.", r"hc_\1_"))


def _read_tensors(folder, device):
    index = folder / "model.safetensors.index.json"
    files = {"model.safetensors"}
    if index.exists():
        files = set(json.loads(index.read_text())["weight_map"].values())
    return {
        name: tensor
        for file in files
        for name, tensor in load_file(folder / file, device=device).items()
    }


def _parameter(tensors, name, experts):
    """The float32 value of transformers' parameter `name`, which may fuse several tensors."""
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    name = f"model.language_model.{name}"

    def joined(names):
        return torch.cat([dequantised(tensors, part) for part in names])

    part = re.fullmatch(r"(.*\.)([qkv])_proj\.weight", name)
    if part and f"{part[1]}qkv_proj.trellis" in tensors:
        return dequantised(tensors, f"{part[1]}qkv_proj.weight").chunk(3)["qkv".index(part[2])]
    if name.endswith(".conv1d.weight") and name not in tensors:
        return joined(name.replace("conv1d", f"{part}_conv1d") for part in "qkv")
    if stacked := re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj", name):
        prefix, parts = stacked[1], stacked[2].split("_")
        names = (f"{prefix}.{e}.{part}_proj.weight" for e in range(experts) for part in parts)
        return joined(names).unflatten(0, (experts, -1))
    return dequantised(tensors, name)


class Oracle:
    """`Glm5NextTextModel` and the head, in float32 or as transformers runs them in bfloat16."""

    def __init__(self, folder, dtype=torch.float32, device="cpu"):
        text_config = json.loads((folder / "config.json").read_text())["text_config"]
        config = Glm5NextTextConfig(**text_config, attn_implementation="eager")
        with torch.device("meta"):
            self.model = Glm5NextTextModel(config).eval()
        self.model.set_experts_implementation("eager")

        tensors = _read_tensors(folder, device)
        state = {}
        for name, empty in self.model.state_dict().items():
            kept = any(part in name for part in self.model._keep_in_fp32_modules_strict)
            value = _parameter(tensors, name, config.n_routed_experts)[: len(empty)]
            state[name] = value if kept else value.to(dtype)
        self.model.load_state_dict(state, assign=True)
        self.head = dequantised(tensors, "lm_head.weight")[: config.vocab_size].to(dtype)

    @torch.no_grad()
    def token_logprobs(self, token_ids):
        """For each token but the first, its log-probability after those before it."""
        # TF32 would cost a float32 run 13 of its 23 fraction bits.
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        ids = torch.tensor(token_ids, device=self.head.device)
        hidden = self.model(input_ids=ids[None], use_cache=False).last_hidden_state[0, :-1]
        logprobs = (hidden @ self.head.T).float().log_softmax(dim=-1)
        return logprobs.gather(1, ids[1:, None])[:, 0].tolist()


class MtpOracle(Oracle):
    """The MTP layer, which transformers lacks, stated here around its attention and MoE modules."""

    def __init__(self, folder, dtype=torch.float32):
        super().__init__(folder, dtype)
        config, tensors = self.model.config, _read_tensors(folder, "cpu")
        prefix = f"layers.{config.num_hidden_layers}."

        def stored(name):
            return _parameter(tensors, prefix + name, config.n_routed_experts)

        self.weight = lambda name: stored(name).to(dtype)
        trunk = self.model.layers[-1]
        assert trunk.block_type == "deepseek_sparse_attention"
        self.attention, self.moe = copy.deepcopy(trunk.self_attn), copy.deepcopy(trunk.mlp)
        for name, module in (("self_attn", self.attention), ("mlp", self.moe)):
            state = {key: stored(f"{name}.{key}") for key in module.state_dict()}
            module.load_state_dict(state)

    def _norm(self, x, name):
        scale = (x.square().mean(-1, keepdim=True) + self.model.config.rms_norm_eps).rsqrt()
        return self.weight(f"{name}.weight") * x * scale

    def _last_state(self, states, next_tokens):
        embedded = self.model.embed_tokens(torch.tensor(next_tokens))
        embedded[0] = 0
        halves = [self._norm(embedded, "enorm"), self._norm(states, "hnorm")]
        x = (torch.cat(halves, dim=-1) @ self.weight("eh_proj.weight").T)[None]
        visible = torch.ones(x.shape[:2], dtype=torch.bool)
        attended = self.attention(self._norm(x, "input_layernorm"), attention_mask=visible)[0]
        x = (x + attended)[:, -1:]
        x = x + self.moe(self._norm(x, "post_attention_layernorm"))
        return self._norm(x, "shared_head.norm")[0]

    @torch.no_grad()
    def trunk_states(self, token_ids):
        return self.model(input_ids=torch.tensor([token_ids]), use_cache=False).last_hidden_state[0]

    @torch.no_grad()
    def draft_logits(self, states, token_ids, drafts):
        """The logits from which each of a chain of `drafts` after `token_ids` should come."""
        states, next_tokens, logits = states[: len(token_ids) - 1], token_ids[1:], []
        for draft in drafts:
            state = self._last_state(states, next_tokens)
            logits.append(state[0] @ self.head.T)
            states, next_tokens = torch.cat([states, state]), [*next_tokens, draft]
        return logits


def median_error(logprobs, reference):
    """NaN if any value is not finite, so that every `<` on the result fails."""
    errors = [abs(a - b) for a, b in zip(logprobs, reference, strict=True)]
    return statistics.median(errors) if all(map(math.isfinite, errors)) else math.nan


def assert_matches_transformers(logprobs, folder, token_ids, device):
    """On CPU the engine is held to float32, and on a GPU to transformers' own bfloat16 error.

    The measure is a median because a near tie in a top-k choice may fall either way.
    """
    reference = Oracle(folder, torch.float32, device).token_logprobs(token_ids)
    limit = FLOAT32_ERROR
    if device == "cuda":
        rounded = Oracle(folder, torch.bfloat16, device).token_logprobs(token_ids)
        limit = BFLOAT16_ERROR_RATIO * median_error(rounded, reference)
        torch.cuda.empty_cache()  # The next test's server needs the memory.
    error = median_error(logprobs, reference)
    print(f"median log-probability error {error:.3g}, limit {limit:.3g}")
    assert error < limit
