"""Prints what `--dense` does to a checkpoint's log-probabilities on a text.

Usage: python -m tools.bench.dense_error INSTALL MODEL TEXT_FILE
"""

import argparse
import statistics
from pathlib import Path

from tests.support.completions import score
from tests.support.server import Server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--tp", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=1024, help="of the text, from its start")
    arguments = parser.parse_args()
    flags = {"model": arguments.model, "tp": arguments.tp, "context": arguments.tokens}
    flags |= {"drafts": 0, "expert_form": "streamed"}

    print("| `--dense` | loss, nats a token | median change | mean change |\n|---|---|---|---|")
    stored: list[float] = []
    for dense in ("stored", "fp8", "nvfp4"):
        with Server(arguments.install.resolve(), dense=dense, **flags) as server:
            tokens = server.post_ok("/tokenize", {"prompt": arguments.text.read_text()})["tokens"]
            logprobs = score(server, tokens[: arguments.tokens])
        stored = stored or logprobs
        changes = [abs(a - b) for a, b in zip(logprobs, stored, strict=True)]
        figures = -statistics.mean(logprobs), statistics.median(changes), statistics.mean(changes)
        print(f"| {dense} | " + " | ".join(f"{figure:.3f}" for figure in figures) + " |")


if __name__ == "__main__":
    main()
