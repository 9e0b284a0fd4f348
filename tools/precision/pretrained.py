"""Prints what the activation quantisers do inside a pretrained model, in PyTorch.

Usage: python -m tools.precision.pretrained TEXT_FILE [--model NAME]

The input of every linear layer is quantised, the head's too, and the weights stay as they are.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.quantisers import RUN_VALUES, as_mxfp8, as_nvfp4_pair, nvfp4_terms
from tools.bench.markdown import table

Quantiser = Callable[[Tensor], Tensor]
QUANTISERS: dict[str, Quantiser] = {
    "float32": lambda rows: rows,
    "bf16": lambda rows: rows.bfloat16().float(),
    "MXFP8": as_mxfp8,
    "two NVFP4 terms": as_nvfp4_pair,
    "one NVFP4 term": lambda rows: nvfp4_terms(rows, terms=1)[1],
}
COLUMNS = ["NLL, nats a token", "its change", "mean change of a log-probability"]


@torch.no_grad()
def token_logprobs(model: torch.nn.Module, ids: Tensor, quantiser: Quantiser) -> list[float]:
    def quantise_input(_: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
        """Zeros fill the last run of a row, and change no scale."""
        width = inputs[0].shape[-1]
        return quantiser(pad(inputs[0], (0, -width % RUN_VALUES)))[..., :width]

    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    hooks = [linear.register_forward_pre_hook(quantise_input) for linear in linears]
    logprobs = model(ids[None], use_cache=False).logits[0, :-1].log_softmax(-1)
    for hook in hooks:
        hook.remove()
    return list(logprobs.gather(1, ids[1:, None])[:, 0].tolist())


def change_cells(logprobs: list[float], baseline: list[float]) -> list[str]:
    """The change in NLL has its standard error, which takes the tokens to be independent."""
    losses = [before - after for after, before in zip(logprobs, baseline, strict=True)]
    error = statistics.stdev(losses) / math.sqrt(len(losses))
    return [
        f"{-statistics.mean(logprobs):.4f}",
        f"{statistics.mean(losses):+.4f} ± {error:.4f}",
        f"{statistics.mean(map(abs, losses)):.4f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.precision.pretrained", description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=1024, help="of the text, from its start")
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(arguments.model).encode(arguments.text.read_text())
    ids = torch.tensor(tokens[: arguments.tokens])
    runs = {name: token_logprobs(model, ids, quantiser) for name, quantiser in QUANTISERS.items()}
    rows = [[name, *change_cells(logprobs, runs["float32"])] for name, logprobs in runs.items()]
    print("\n".join(table(["inputs", *COLUMNS], rows)))


if __name__ == "__main__":
    main()
