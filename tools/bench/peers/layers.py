"""transformers on whole layers: uncompiled, with plain PyTorch kernels and bfloat16 experts."""

import copy
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tools.bench.peers.timing import Work
from tools.checkpoint.config import model_config, vision_config
from tools.checkpoint.shape import (
    MERGED_PATCHES,
    PATCH_FRAMES,
    PATCH_PIXELS,
    PIXEL_CHANNELS,
    Shape,
    Tower,
)


@contextmanager
def _without_fla() -> Iterator[None]:
    """transformers adopts FLA's kernels if it finds them, which would make it another peer."""
    loaded = sys.modules.get("fla")
    sys.modules["fla"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["fla"]
        if loaded:
            sys.modules["fla"] = loaded


@functools.cache
def _random_model(shape: Shape) -> torch.nn.Module:
    """transformers' own start values spread the routing."""
    with _without_fla():
        from transformers.models.glm5_next.configuration_glm5_next import Glm5NextTextConfig
        from transformers.models.glm5_next.modeling_glm5_next import Glm5NextTextModel

    config = Glm5NextTextConfig(**model_config(shape, [0], None)["text_config"])
    return Glm5NextTextModel._from_config(config, dtype=torch.bfloat16).eval()


def transformers_prompt(shape: Shape, rows: int) -> Work:
    model = _random_model(shape)
    tokens = torch.randint(1, shape.vocabulary, (1, rows))
    return Work(lambda: model(input_ids=tokens, use_cache=True))


def transformers_decode(shape: Shape, position: int) -> Work:
    model = _random_model(shape)
    tokens = torch.randint(1, shape.vocabulary, (1, position + 1))
    cache = model(input_ids=tokens[:, :position], use_cache=True).past_key_values
    inputs = {"input_ids": tokens[:, position:], "use_cache": True}
    return Work(
        call=lambda: model(**inputs),
        reset=lambda: inputs.update(past_key_values=copy.deepcopy(cache)),
    )


def transformers_tower(tower: Tower, hidden: int, token_rows: int, token_columns: int) -> Work:
    """Its attention is PyTorch's fused kernel, and its patches are already on the device."""
    with _without_fla():
        from transformers.models.glm5_next.configuration_glm5_next import Glm5NextVisionConfig
        from transformers.models.glm5_next.modeling_glm5_next import Glm5NextVisionModel

    config = Glm5NextVisionConfig(**vision_config(tower, hidden))
    model = Glm5NextVisionModel._from_config(
        config, dtype=torch.bfloat16, attn_implementation="sdpa"
    ).eval()
    rows, columns = MERGED_PATCHES * token_rows, MERGED_PATCHES * token_columns
    patches = torch.randn(rows * columns, PIXEL_CHANNELS * PATCH_FRAMES * PATCH_PIXELS**2)
    grid = torch.tensor([[1, rows, columns]])
    return Work(lambda: model(patches, grid))
