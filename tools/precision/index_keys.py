"""Prints how many of the indexer's picks would change if the cache held its keys more coarsely.

Usage: python -m tools.precision.index_keys MODEL TEXT_FILE

It runs transformers in float32. Each layer's picks are made from the same inputs with each form of
the keys, so errors do not add up over the layers.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tokenizers import Tokenizer
from torch import Tensor

from tests.support.oracle import Oracle
from tests.support.quantisers import as_mxfp8
from tools.bench.markdown import table

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "bf16": lambda keys: keys.bfloat16().float(),
    "MXFP8": as_mxfp8,
}


def picked_tokens(
    indexer: Any, inputs: dict[str, Any], rounding: Callable[[Tensor], Tensor]
) -> list[set[int]]:
    """Gives the tokens of each row's picked pools, for the rows that have pools to choose among."""
    pool = indexer.get_pooled_states

    def pool_and_round(packed_states: Tensor) -> tuple[Tensor, ...]:
        keys, *rest = pool(packed_states)
        return rounding(keys), *rest

    with patch.object(indexer, "get_pooled_states", pool_and_round):
        picks = indexer.forward(**inputs)[0]
    topk = indexer.index_topk
    return [set(row) for row in picks[topk + indexer.index_kpool :, :topk].tolist()]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.precision.index_keys", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=768, help="of the text, from its start")
    arguments = parser.parse_args()
    changed_picks: Counter[str] = Counter()
    changed_rows: Counter[str] = Counter()
    totals: Counter[str] = Counter()

    def compare(indexer: Any, _: tuple[()], inputs: dict[str, Any]) -> None:
        exact = picked_tokens(indexer, inputs, lambda keys: keys)
        totals.update(rows=len(exact), picks=sum(map(len, exact)))
        for name, rounding in ROUNDINGS.items():
            for before, after in zip(exact, picked_tokens(indexer, inputs, rounding), strict=True):
                changed_picks[name] += len(before - after)
                changed_rows[name] += before != after

    oracle = Oracle(arguments.model)
    for name, module in oracle.model.named_modules():
        if name.endswith(".indexer"):
            module.register_forward_pre_hook(compare, with_kwargs=True)
    tokenizer = Tokenizer.from_file(str(arguments.model / "tokenizer.json"))
    oracle.token_logprobs(tokenizer.encode(arguments.text.read_text()).ids[: arguments.tokens])
    if not totals["rows"]:
        parser.error("no row has more pools than it may pick; give a longer text")
    rows = [
        [
            name,
            f"{changed_picks[name] / totals['picks']:.2%}",
            f"{changed_rows[name] / totals['rows']:.1%}",
        ]
        for name in ROUNDINGS
    ]
    print("\n".join(table(["index keys", "picks that change", "rows with a changed pick"], rows)))


if __name__ == "__main__":
    main()
