"""The gated delta rule in chunks, written with batched products so that autograd can train it."""

import torch
from torch import Tensor

# Gates are above -5, so they sum to at most 80 on either side of a chunk's middle, and exp(80)
# fits float32.
CHUNK = 32


def _invert_unit_lower(lower: Tensor) -> Tensor:
    """(I + lower)^-1 for a strictly lower triangle, by doubling the inverted diagonal blocks."""
    index = torch.arange(CHUNK, device=lower.device)
    distance = index[:, None] ^ index
    inverse = torch.eye(CHUNK, device=lower.device) - lower * (distance == 1)
    for level in range(1, CHUNK.bit_length() - 1):
        inverse = inverse - inverse @ (lower * (distance >> level == 1)) @ inverse
    return inverse


def _scan(values: Tensor, reads: Tensor, writes: Tensor, decays: Tensor) -> tuple[Tensor, Tensor]:
    """Each chunk's starting state, and its values less what that state already predicts."""
    width = values.shape[-1]
    state = values.new_zeros(values.shape[1], width, width)
    states, updates = [], []
    for value, read, write, decay in zip(values, reads, writes, decays, strict=True):
        states.append(state)
        updates.append(torch.baddbmm(value, read, state, alpha=-1))
        state = torch.baddbmm(state * decay.mT, write.mT, updates[-1])
    return torch.stack(states), torch.stack(updates)


def _to_chunks(rows: Tensor) -> Tensor:
    """[batch, tokens, heads, width] to [chunks, batch * heads, CHUNK, width]."""
    return rows.unflatten(1, (-1, CHUNK)).permute(1, 0, 3, 2, 4).flatten(1, 2).float().contiguous()


def delta_rule(query: Tensor, key: Tensor, value: Tensor, gate: Tensor, beta: Tensor) -> Tensor:
    """Takes and returns [batch, tokens, heads, width]; `beta` has width 1. Tokens fill chunks."""
    batch = len(query)
    with torch.autocast(query.device.type, enabled=False):
        query, key, value, gate, beta = map(_to_chunks, (query, key, value, gate, beta))
        total = gate.cumsum(dim=2)
        middle, last = total[:, :, CHUNK // 2 - 1, None].detach(), total[:, :, -1:]
        from_start, from_middle = total.exp(), (total - middle).exp()
        earlier_keys = (key * (middle - total).exp()).mT
        weighted_keys = key * beta
        inverse = _invert_unit_lower(((weighted_keys * from_middle) @ earlier_keys).tril(-1))
        states, updates = _scan(
            values=inverse @ (value * beta),
            reads=inverse @ (weighted_keys * from_start),
            writes=key * (last - total).exp(),
            decays=last.exp(),
        )
        within_chunk = ((query * from_middle) @ earlier_keys).tril()
        output = (query * from_start) @ states + within_chunk @ updates
    return output.unflatten(1, (batch, -1)).permute(1, 0, 3, 2, 4).flatten(1, 2)
