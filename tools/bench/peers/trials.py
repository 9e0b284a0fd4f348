"""Which peer does which case, at the sizes in worker/bench/*_cases.c."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from tools.bench.peers import kernels, layers
from tools.bench.peers.timing import Style, Work
from tools.checkpoint.shape import REAL, REAL_FOUR_LAYERS, REAL_TOWER


@dataclass(frozen=True)
class Trial:
    case: str
    peer: str
    prepare: Callable[[], Work]
    style: Style = Style.COLD
    graphed: bool = True


def _top_k(case: str, style: Style, *sizes: float) -> list[Trial]:
    forms: dict[str, Callable[..., Work]] = {
        "torch.topk": kernels.torch_top_k,
        "FlashInfer": kernels.flashinfer_top_k,
    }
    return [Trial(case, peer, partial(form, *sizes), style) for peer, form in forms.items()]


TRIALS = [
    Trial("index.prompt", "torch", partial(kernels.torch_index, 512, 147456, 512)),
    Trial("index.decode", "torch", partial(kernels.torch_index, 4, 262144, 512)),
    Trial("sort.2048", "torch.sort", partial(kernels.torch_sort, 8 * 2048, 288), Style.REPEATED),
    Trial("sort.32768", "torch.sort", partial(kernels.torch_sort, 8 * 32768, 288), Style.REPEATED),
    Trial("rows.long", "torch", partial(kernels.torch_rows, 16384, 32768, 4096, torch.bfloat16)),
    Trial(
        "rows.short",
        "torch",
        partial(kernels.torch_rows, 1 << 20, 65536, 1, torch.float32),
        Style.REPEATED,
    ),
    Trial("dense.prompt", "cuBLAS", partial(kernels.cublas_dense, 2048, 4096, 12288)),
    Trial("dense.decode", "cuBLAS", partial(kernels.cublas_dense, 8, 4096, 12288)),
    Trial("kda.prompt", "FLA", partial(kernels.fla_kda, 2048, 32)),
    Trial("gdn.prompt", "FLA", partial(kernels.fla_gdn, 2048, 32)),
    *_top_k("select.prompt", Style.COLD, 512, 147456, 512),
    *_top_k("select.decode", Style.REPEATED, 1, 262144, 512),
    *_top_k("merge.wide", Style.REPEATED, 1, 8 * 2048, 2048),
    *_top_k("merge.window", Style.REPEATED, 32, 4 * 512, 512, 0.125),
    Trial(
        "vision.1080p",
        "transformers",
        partial(layers.transformers_tower, REAL_TOWER, REAL.hidden, 39, 69),
        graphed=False,  # each block reads the images' sizes back to the host
    ),
    # Last, because the model stays in memory.
    Trial(
        "layers.prompt", "transformers", partial(layers.transformers_prompt, REAL_FOUR_LAYERS, 2048)
    ),
    Trial(
        "layers.decode",
        "transformers",
        partial(layers.transformers_decode, REAL_FOUR_LAYERS, 2048),
        graphed=False,  # each call grows its cache, which a replay cannot undo
    ),
]
