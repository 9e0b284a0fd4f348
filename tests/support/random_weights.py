"""Random values for every tensor, chosen so that a wrong term changes the log-probabilities.

transformers' own start values (unit norms, zero biases) would hide such errors. Here each matrix
keeps its input's size times a gain, so activations stay near 1 through any number of layers.
"""

import zlib

import torch

# Name ending: (mean, deviation). The first match counts.
NORMAL_TENSORS = {
    "embed_tokens.weight": (0.0, 1.0),
    "patch_embed.proj.weight": (0.0, 0.03),
    "downsample.weight": (0.0, 0.03),
    # The tower's attention is sharp enough that it matters where a patch lies.
    "attn.q_norm.weight": (2.0, 0.4),
    "norm.weight": (1.0, 0.2),
    "norm1.weight": (1.0, 0.2),
    "norm2.weight": (1.0, 0.2),
    ".bias": (0.0, 0.2),
    "conv1d.weight": (0.0, 0.5),
    "A_log": (0.0, 0.4),
    # Channels range from forgetting at once to remembering hundreds of tokens.
    "dt_bias": (-3.0, 2.5),
    "compress_ape": (0.0, 1.0),
    "e_score_correction_bias": (0.0, 0.03),
    "_base": (0.0, 0.7),
    "_scale": (0.8, 0.2),
}

# Name ending: gain, for matrices whose gain is not 1.
MATRIX_GAINS = {
    # An image's embeddings are about as large as a token's.
    "merger.down_proj.weight": 0.4,
    # Outputs of deviation 3 to 4 pass the SwiGLU limit of 10 about once in a few hundred.
    "gate_proj.weight": 3.6,
    "up_proj.weight": 3.0,
    "down_proj.weight": 0.08,
    # Attention sharp enough that it matters which tokens the indexer picks.
    "q_b_proj.weight": 1.5,
    "lm_head.weight": 2.0,
}

# Sizes vary in patches of this many rows and columns, so that neighbouring scales differ.
PATCH = 64


def _lookup(table, name, default):
    return next((value for ending, value in table.items() if name.endswith(ending)), default)


def _matrix(entry, generator):
    rows, columns = entry.dims
    options = {"generator": generator, "device": generator.device}
    patches = 0.6 + 0.8 * torch.rand(-(-rows // PATCH), 1, columns // PATCH, 1, **options)
    values = torch.randn(len(patches), PATCH, columns // PATCH, PATCH, **options)
    values *= patches * (_lookup(MATRIX_GAINS, entry.name, 1.0) / columns**0.5)
    return values.view(-1, columns)[:rows]


def random_tensor(entry, seed, device):
    """A float32 tensor that depends only on the entry, the seed and the kind of device."""
    generator = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {entry.name}".encode()))
    normal = _lookup(NORMAL_TENSORS, entry.name, None)
    if normal is None:
        return _matrix(entry, generator)
    return torch.empty(entry.dims, device=device).normal_(*normal, generator=generator)
