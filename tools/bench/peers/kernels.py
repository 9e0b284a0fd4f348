"""Peers' forms of single operations. Each makes random inputs on the default device."""

import torch

from tools.bench.peers.timing import Work
from tools.checkpoint.shape import GATE_LOWER_BOUND, INDEX_HEAD, INDEX_HEADS, KDA_HEAD


def _bf16_noise(*size: int) -> torch.Tensor:
    return torch.randn(size, dtype=torch.bfloat16)


def _scores(rows: int, count: int, grain: float) -> torch.Tensor:
    """Rounded to multiples of `grain`, if that is not 0."""
    scores = torch.randn(rows, count)
    return (scores / grain).round() * grain if grain else scores


def torch_index(rows: int, pools: int, k: int) -> Work:
    queries = _bf16_noise(rows, INDEX_HEADS, INDEX_HEAD)
    keys = _bf16_noise(pools, INDEX_HEAD)
    head_weights = _bf16_noise(rows, 1, INDEX_HEADS)
    return Work(
        lambda: (head_weights @ (queries @ keys.T).relu_())[:, 0].float().topk(k, sorted=False)
    )


def torch_top_k(rows: int, count: int, k: int, grain: float = 0) -> Work:
    scores = _scores(rows, count, grain)
    return Work(lambda: scores.topk(k, sorted=False))


def flashinfer_top_k(rows: int, count: int, k: int, grain: float = 0) -> Work:
    from flashinfer import top_k

    scores = _scores(rows, count, grain)
    return Work(lambda: top_k(scores, k))


def torch_sort(picks: int, experts: int) -> Work:
    expert_ids = torch.randint(experts, (picks,), dtype=torch.int32)
    return Work(lambda: expert_ids.sort(stable=True))


def torch_rows(rows: int, table_rows: int, width: int, output: torch.dtype) -> Work:
    """The rows are distinct if the table has enough."""
    table = torch.randn(table_rows, width)
    ids = (
        torch.randperm(table_rows)[:rows]
        if rows <= table_rows
        else torch.randint(table_rows, (rows,))
    ).int()
    return Work(lambda: table.index_select(0, ids).to(output))


def cublas_dense(rows: int, inputs: int, outputs: int) -> Work:
    activations, weights = _bf16_noise(rows, inputs), _bf16_noise(outputs, inputs)
    return Work(lambda: torch.nn.functional.linear(activations, weights))


def _delta_inputs(tokens: int, heads: int, gate_size: tuple[int, ...]) -> dict[str, object]:
    """FLA starts after the convolution and the gates' activations, and ends before the norm."""
    return {
        **{name: _bf16_noise(1, tokens, heads, KDA_HEAD) for name in "qkv"},
        "g": GATE_LOWER_BOUND * torch.randn(1, tokens, heads, *gate_size).sigmoid(),
        "beta": _bf16_noise(1, tokens, heads).sigmoid(),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }


def fla_kda(tokens: int, heads: int) -> Work:
    from fla.ops.kda import chunk_kda

    inputs = _delta_inputs(tokens, heads, (KDA_HEAD,))
    # The model's bounded gate allows FLA's tensor-core path.
    return Work(lambda: chunk_kda(**inputs, safe_gate=True, lower_bound=GATE_LOWER_BOUND))


def fla_gdn(tokens: int, heads: int) -> Work:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    inputs = _delta_inputs(tokens, heads, ())
    return Work(lambda: chunk_gated_delta_rule(**inputs))
