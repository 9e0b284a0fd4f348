"""The `glm5_next` forward pass for training: whole sequences, no cache and no shape that depends
on the data, so that a step can be one CUDA graph.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tools.checkpoint import shape as sizes
from tools.checkpoint.inventory import TRUNK, layer_prefix
from tools.checkpoint.shape import Attention, Mlp, Shape
from tools.demo.delta_rule import delta_rule

# Finite, so that a row with nothing to see gives no NaN.
MASKED = -1e4


@dataclass(frozen=True)
class Mode:
    """The defaults are the model as it is served."""

    sparse: bool = True
    sinkhorn_rounds: int = sizes.SINKHORN_ROUNDS
    dropout: float = 0.0


def _rms(x: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), x.shape[-1:], eps=sizes.RMS_EPS)


def _unit(x: Tensor) -> Tensor:
    return x * (x.float().square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt()


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    limit = sizes.SWIGLU_LIMIT
    return functional.silu(gate.clamp_max(limit)) * up.clamp(-limit, limit)


def _sinkhorn(logits: Tensor, rounds: int) -> Tensor:
    mix = logits.softmax(dim=-1) + sizes.STREAM_EPS
    for dim in ([-2, -1] * rounds)[:-1]:
        mix = mix / (mix.sum(dim=dim, keepdim=True) + sizes.STREAM_EPS)
    return mix


class Pass:
    """One forward pass over tensors under their checkpoint names.

    It also gathers what trains the parts that the language loss cannot reach: the indexers'
    losses, and the share of tokens that each router sends to each expert.
    """

    def __init__(self, shape: Shape, tensors: Mapping[str, Tensor], mode: Mode) -> None:
        self.shape = shape
        self.tensors = tensors
        self.mode = mode
        self.indexer_losses: list[Tensor] = []
        self.expert_loads: dict[str, Tensor] = {}  # by the name of the router's bias

    def trunk(self, tokens: Tensor) -> Tensor:
        """The states that the head reads, for tokens [batch, positions]."""
        streams = self._embed(tokens)[:, :, None].expand(-1, -1, sizes.STREAMS, -1)
        for index, layer in enumerate(self.shape.layers):
            at = layer_prefix(index)
            attention = self._kda if layer.attention is Attention.KDA else self._dsa
            mlp = self._moe if layer.mlp is Mlp.MOE else self._mlp
            streams = self._connect(streams, f"{at}hc_attn_", attention, at)
            streams = self._connect(streams, f"{at}hc_ffn_", mlp, at)
        return self._norm(streams.mean(dim=2), f"{TRUNK}norm")

    def draft(self, states: Tensor, next_tokens: Tensor) -> Tensor:
        """The MTP layer: row i predicts the token after `next_tokens[i]`."""
        at = layer_prefix(len(self.shape.layers))
        embedded = functional.pad(self._embed(next_tokens[:, 1:]), (0, 0, 1, 0))
        halves = [self._norm(embedded, f"{at}enorm"), self._norm(states, f"{at}hnorm")]
        x = self._linear(torch.cat(halves, dim=-1), f"{at}eh_proj").float()
        x = x + self._dsa(x, at)
        x = x + self._moe(x, at)
        return self._norm(x, f"{at}shared_head.norm")

    def logprobs(self, states: Tensor) -> Tensor:
        return self._linear(states, "lm_head").log_softmax(dim=-1, dtype=torch.float32)

    def _embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.tensors[f"{TRUNK}embed_tokens.weight"])

    def _linear(self, x: Tensor, *modules: str) -> Tensor:
        """The outputs of `modules`, side by side."""
        return functional.linear(x, torch.cat([self.tensors[f"{m}.weight"] for m in modules]))

    def _norm(self, x: Tensor, module: str) -> Tensor:
        return _rms(x) * self.tensors[f"{module}.weight"]

    def _connect(
        self, streams: Tensor, site: str, block: Callable[[Tensor, str], Tensor], layer: str
    ) -> Tensor:
        """Runs `block` inside a hyper-connection."""
        parts = [sizes.STREAMS, sizes.STREAMS, sizes.STREAMS**2]
        scale, base = self.tensors[f"{site}scale"], self.tensors[f"{site}base"].split(parts)
        with torch.autocast(streams.device.type, enabled=False):
            mixes = functional.linear(_rms(streams.flatten(2)), self.tensors[f"{site}fn"])
            pre, post, mix = (m * scale[i] + base[i] for i, m in enumerate(mixes.split(parts, -1)))
            mix = _sinkhorn(mix.unflatten(-1, (sizes.STREAMS, -1)), self.mode.sinkhorn_rounds)
            kept = mix.mT @ streams
            x = ((pre.sigmoid() + sizes.STREAM_EPS)[..., None] * streams).sum(dim=2)
        y = functional.dropout(block(x, layer), self.mode.dropout)
        return kept + 2 * post.sigmoid()[..., None] * y[:, :, None]

    def _convolved(self, x: Tensor, module: str) -> Tensor:
        rows = self._linear(x, f"{module}_proj")
        taps = self.tensors[f"{module}_conv1d.weight"][:, 0].T.contiguous().to(rows.dtype)
        padded = functional.pad(rows, (0, 0, sizes.CONV_TAPS - 1, 0))
        total = rows * taps[-1]
        for tap in range(sizes.CONV_TAPS - 1):
            total = total + padded[:, tap : tap + rows.shape[1]] * taps[tap]
        return functional.silu(total)

    def _kda(self, x: Tensor, layer: str) -> Tensor:
        x, at = self._norm(x, f"{layer}input_layernorm"), f"{layer}self_attn."
        heads = (*x.shape[:2], self.shape.kda_heads, -1)
        query, key, value = (self._convolved(x, at + part).view(heads) for part in "qkv")
        forget, opening = (
            self._linear(self._linear(x, f"{at}{gate}_a_proj"), f"{at}{gate}_b_proj")
            for gate in "fg"
        )
        rate = self.tensors[f"{at}A_log"].exp()[:, None]
        gate = (rate * (forget + self.tensors[f"{at}dt_bias"]).view(heads)).sigmoid()
        beta = self._linear(x, f"{at}b_proj").sigmoid().view(heads)
        query = _unit(query) * sizes.KDA_HEAD**-0.5
        output = delta_rule(query, _unit(key), value, sizes.GATE_LOWER_BOUND * gate, beta)
        output = self._norm(output, f"{at}o_norm") * opening.view(heads).sigmoid()
        return self._linear(output.flatten(2), f"{at}o_proj")

    def _pool_scores(self, x: Tensor, low_query: Tensor, at: str) -> Tensor:
        """The indexer's scores [batch, positions, pools], before masking."""
        norm = self.tensors[f"{at}k_norm.weight"], self.tensors[f"{at}k_norm.bias"]
        keys = self._linear(x, f"{at}wk").float()
        keys = functional.layer_norm(keys, keys.shape[-1:], *norm, eps=1e-6)
        gates = functional.linear(x, self.tensors[f"{at}index_kpool_compress_gate"])
        gates = gates.unflatten(1, (-1, sizes.POOL)) + self.tensors[f"{at}index_kpool_compress_ape"]
        pools = (gates.softmax(dim=2) * keys.view_as(gates)).sum(dim=2)
        queries = self._linear(low_query, f"{at}wq_b").view(len(x), -1, sizes.INDEX_HEAD)
        matches = (queries @ pools.mT).relu().unflatten(1, (-1, sizes.INDEX_HEADS))
        scale = (sizes.INDEX_HEADS * sizes.INDEX_HEAD) ** -0.5
        weights = self._linear(x, f"{at}weights_proj") * scale
        return (weights[:, :, None] @ matches).squeeze(2).float()

    def _select(self, pool_scores: Tensor, attention: Tensor) -> Tensor:
        """Teaches the indexer to follow the dense `attention`; returns what each row may see."""
        position = torch.arange(attention.shape[-1], device=attention.device)
        finished = position[sizes.POOL - 1 :: sizes.POOL] <= position[:, None]
        pool_scores = pool_scores.masked_fill(~finished, MASKED)
        wanted = attention.detach().mean(dim=1).unflatten(-1, (-1, sizes.POOL)).sum(-1) * finished
        self.indexer_losses.append(-(wanted * pool_scores.log_softmax(dim=-1)).sum(-1).mean())
        best = pool_scores.detach().topk(self.shape.index_topk // sizes.POOL, sorted=False).indices
        picked = torch.zeros_like(pool_scores).scatter(-1, best, 1.0).bool() | ~finished
        return picked[:, None, :, :, None].expand(-1, -1, -1, -1, sizes.POOL).flatten(-2)

    def _dsa(self, x: Tensor, layer: str) -> Tensor:
        x, at = self._norm(x, f"{layer}input_layernorm"), f"{layer}self_attn."
        heads = (*x.shape[:2], self.shape.dsa_heads, -1)
        low_query = self._norm(self._linear(x, f"{at}q_a_proj"), f"{at}q_a_layernorm")
        latent = self._norm(self._linear(x, f"{at}kv_a_proj_with_mqa"), f"{at}kv_a_layernorm")
        query = self._linear(low_query, f"{at}q_b_proj").view(heads).transpose(1, 2)
        key, value = self._linear(latent, f"{at}kv_b_proj").view(heads).transpose(1, 2).chunk(2, -1)
        scores = (query * sizes.QK_HEAD**-0.5) @ key.mT
        scores = scores + scores.new_full(scores.shape[-2:], MASKED).triu(1)
        attention = scores.softmax(dim=-1)
        pool_scores = self._pool_scores(x.detach(), low_query.detach(), f"{at}indexer.")
        visible = self._select(pool_scores, attention)
        if self.mode.sparse:
            attention = scores.masked_fill(~visible, MASKED).softmax(dim=-1)
        return self._linear((attention @ value).transpose(1, 2).flatten(2), f"{at}o_proj")

    def _mlp(self, x: Tensor, layer: str) -> Tensor:
        x, at = self._norm(x, f"{layer}post_attention_layernorm"), f"{layer}mlp."
        hidden = _swiglu(self._linear(x, f"{at}gate_proj"), self._linear(x, f"{at}up_proj"))
        return self._linear(hidden, f"{at}down_proj")

    def _route(self, x: Tensor, router: str) -> Tensor:
        """Each expert's weight for each row; zero where it is not picked."""
        bias = f"{router}.e_score_correction_bias"
        with torch.autocast(x.device.type, enabled=False):
            scores = self._linear(x, router).sigmoid()
        best = (scores + self.tensors[bias]).topk(self.shape.experts_per_token).indices
        picked = torch.zeros_like(scores).scatter(-1, best, 1.0)
        self.expert_loads[bias] = picked.mean(dim=(0, 1))
        weights = scores * picked
        return sizes.ROUTED_SCALE * weights / (weights.sum(dim=-1, keepdim=True) + 1e-20)

    def _moe(self, x: Tensor, layer: str) -> Tensor:
        """Runs every expert on every row, which at this size is faster than sorting rows."""
        x, at = self._norm(x, f"{layer}post_attention_layernorm"), f"{layer}mlp."
        experts = [f"{at}experts.{e}" for e in range(self.shape.experts)] + [f"{at}shared_experts"]
        weights = functional.pad(self._route(x, f"{at}gate"), (0, 1), value=1.0)
        gate, up = (self._linear(x, *(f"{e}.{p}_proj" for e in experts)) for p in ("gate", "up"))
        hidden = _swiglu(gate, up).unflatten(-1, (len(experts), -1))
        hidden = hidden * weights[..., None].to(hidden.dtype)
        down = torch.cat([self.tensors[f"{e}.down_proj.weight"] for e in experts], dim=1)
        return functional.linear(hidden.flatten(2), down)
