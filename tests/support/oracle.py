"""transformers' log-probabilities for a checkpoint folder: the outside reference."""

import copy
import functools
import json
import math
import re
import statistics

import torch
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode
from transformers.models.glm5_next import (
    Glm5NextConfig,
    Glm5NextModel,
    Glm5NextTextConfig,
    Glm5NextTextModel,
)

from tests.support.dequantise import dequantised
from tools.checkpoint.quantise import quantise_nvfp4

# No row of a float32 run may be further than this from the reference.
FLOAT32_ERROR = 5e-5
# Two float32 runs may order scores differently if they are this close, relative to the largest.
FLOAT32_TIE = 1e-5
BFLOAT16_ERROR_RATIO = 1.5
BFLOAT16_QUANTILE = 0.9
STANDARD_DEVIATIONS = 4
# Weights that only drafts read are rounded to NVFP4 with this scale.
DRAFT_GLOBAL_SCALE = 2**-9

# From transformers' module names to the names on disk.
RENAMES = ((r"forget_gate\.", ""), (r"(attn|ffn)_hc\.", r"hc_\1_"))


def read_tensors(folder, device):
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

        tensors = read_tensors(folder, device)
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


class ImageOracle(Oracle):
    """`Glm5NextModel` with its vision tower, on images as transformers' processor prepares them.

    `norm_eps` replaces the config's epsilon in the norms of the tower's residual stream.
    """

    def __init__(self, images, folder, dtype=torch.float32, device="cpu", norm_eps=None):
        super().__init__(folder, dtype, device)
        fields = json.loads((folder / "config.json").read_text())
        config = Glm5NextConfig(**fields, attn_implementation="eager")
        with torch.device("meta"):
            whole = Glm5NextModel(config).eval()
        whole.language_model, tower = self.model, whole.visual
        tensors = read_tensors(folder, device)
        state = {name: dequantised(tensors, f"model.visual.{name}") for name in tower.state_dict()}
        tower.load_state_dict({name: x.to(dtype) for name, x in state.items()}, assign=True)
        tower.rotary_pos_emb = type(tower.rotary_pos_emb)(config.vision_config).to(device)
        for name, module in tower.named_modules():
            if norm_eps and name.endswith(("norm1", "norm2", "post_layernorm")):
                module.variance_epsilon = norm_eps

        # This needs Pillow, which no other oracle does.
        from transformers.models.glm5_next import Glm5NextImageProcessorPil

        prepared = Glm5NextImageProcessorPil()(images=images, return_tensors="pt")
        self.model = functools.partial(whole, **prepared.to(device))
        self.embeddings = functools.partial(whole.get_image_features, **prepared)


class MtpOracle(Oracle):
    """The MTP layer, which transformers lacks, stated here around its attention and MoE modules."""

    def __init__(self, folder, dtype=torch.float32):
        super().__init__(folder, dtype)
        config, tensors = self.model.config, read_tensors(folder, "cpu")
        prefix = f"layers.{config.num_hidden_layers}."

        def stored(name):
            return _parameter(tensors, prefix + name, config.n_routed_experts)

        self.weight = lambda name: stored(name).to(dtype)
        self.draft_head = self.head
        if not any(name.startswith("lm_head.") and name != "lm_head.weight" for name in tensors):
            rounded = quantise_nvfp4("lm_head", self.head.float(), DRAFT_GLOBAL_SCALE)
            self.draft_head = dequantised(rounded, "lm_head.weight").to(dtype)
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
            logits.append(state[0] @ self.draft_head.T)
            states, next_tokens = torch.cat([states, state]), [*next_tokens, draft]
        return logits


class TopKChoices(TorchFunctionMode):
    """Watches a run's top-k choices of experts and pools. A choice is (call, row).

    `margins` says by how much each choice's last pick beat the runner-up, relative to the row's
    largest score. The choices in `swapped` take the runner-up instead.
    """

    def __init__(self, swapped=()):
        super().__init__()
        self.swapped, self.margins, self._calls = swapped, {}, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function not in (torch.topk, torch.Tensor.topk):
            return result
        self._calls += 1
        scores, k = args[0].flatten(end_dim=-2), result.indices.shape[-1]
        if k == scores.shape[-1]:
            return result
        values, indices = scores.topk(k + 1)
        is_masked = values[:, k] <= torch.finfo(values.dtype).min
        margins = (values[:, k - 1] - values[:, k]) / values.abs().amax(-1).clamp(min=1e-30)
        for row, margin in enumerate(margins.masked_fill(is_masked, math.inf).tolist()):
            self.margins[self._calls, row] = margin
            if (self._calls, row) in self.swapped:
                picks = result.indices.view(-1, k)[row]
                picks[:] = torch.cat([indices[row, : k - 1], indices[row, k:]])
        return result


def _errors(logprobs, reference):
    """A value that is not finite has an infinite error."""
    errors = [abs(a - b) for a, b in zip(logprobs, reference, strict=True)]
    return [error if math.isfinite(error) else math.inf for error in errors]


def median_error(logprobs, reference):
    """NaN if any value is not finite, so that every `<` on the result fails."""
    errors = _errors(logprobs, reference)
    return statistics.median(errors) if max(errors) < math.inf else math.nan


def assert_within_float32(logprobs, oracle, token_ids):
    """Every row must match. Where the reference's own scores tie, it may choose the other way."""

    def run(swapped):
        with TopKChoices(swapped) as choices:
            errors = _errors(logprobs, oracle.token_logprobs(token_ids))
        wrong = (row for row, error in enumerate(errors) if error >= FLOAT32_ERROR)
        return next(wrong, len(errors)), errors, choices.margins

    swapped = {}
    first_wrong, errors, margins = run(swapped)
    while first_wrong < len(errors):
        ties = [choice for choice, margin in margins.items() if margin < FLOAT32_TIE]
        ties = [choice for choice in ties if choice[1] <= first_wrong and choice not in swapped]
        for tie in sorted(ties, key=lambda choice: -choice[1]):
            attempt = run([*swapped, tie])
            if attempt[0] > first_wrong:
                swapped[tie] = margins[tie]
                first_wrong, errors, margins = attempt
                break
        else:
            raise AssertionError(
                f"row {first_wrong} is off by {errors[first_wrong]:.3g}, and no tie explains it"
            )
    print(f"worst log-probability error {max(errors):.3g}, limit {FLOAT32_ERROR}; ties {swapped}")


def assert_within_bfloat16(logprobs, rounded, reference):
    """The errors must be about as small as those of `rounded`, transformers' own bfloat16 run.

    In bfloat16, about a tenth of the rows choose another expert or pool, and err ten times as much
    as the rest. A high quantile lies on that cliff, so its value varies severalfold between equally
    good runs. Its rank does not: for any distribution of errors, the share of one run's n rows that
    exceed another's quantile q is about 1 - q, with a variance of 2q(1 - q) / n.
    """
    errors, theirs = _errors(logprobs, reference), sorted(_errors(rounded, reference))
    rows, q = len(errors), BFLOAT16_QUANTILE
    median = median_error(logprobs, reference)
    median_limit = BFLOAT16_ERROR_RATIO * median_error(rounded, reference)
    threshold = BFLOAT16_ERROR_RATIO * theirs[int(q * rows)]
    large = sum(error > threshold for error in errors)
    large_limit = (1 - q) * rows + STANDARD_DEVIATIONS * math.sqrt(2 * q * (1 - q) * rows)
    print(
        f"median log-probability error {median:.3g}, limit {median_limit:.3g}; "
        f"{large} of {rows} rows are over {threshold:.3g}, limit {large_limit:.0f}; "
        f"worst {max(errors):.3g}, transformers' {theirs[-1]:.3g}"
    )
    assert median < median_limit
    assert large <= large_limit


def assert_matches_transformers(logprobs, folder, token_ids, device, oracle=Oracle):
    """On the CPU the engine is held to float32, and on a GPU to transformers' bfloat16 error."""
    if device == "cpu":
        assert_within_float32(logprobs, oracle(folder), token_ids)
        return
    reference = oracle(folder, torch.float32, device).token_logprobs(token_ids)
    rounded = oracle(folder, torch.bfloat16, device).token_logprobs(token_ids)
    torch.cuda.empty_cache()  # The next test's server needs the memory.
    assert_within_bfloat16(logprobs, rounded, reference)
