"""Prints what each setting of precision does to a checkpoint's log-probabilities on a text.

Usage: python -m tools.precision.settings INSTALL MODEL TEXT_FILE
"""

import argparse
from pathlib import Path

from tests.support.completions import score
from tests.support.server import Server, flag_words
from tools.bench.markdown import table
from tools.precision.changes import COLUMNS, change_cells

SETTINGS = [
    {"precision": "stored"},
    {"kv_cache": "fp8"},
    {"dense": "fp8"},
    {"dense": "nvfp4"},
    {"activations": "8bit"},
    {"precision": "balanced"},
    {"precision": "fast"},
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.precision.settings", description=__doc__)
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--tp", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=3072, help="of the text, from its start")
    parser.add_argument("--window", type=int, default=768, help="the tokens of one prompt")
    arguments = parser.parse_args()
    window = arguments.window
    flags = {"model": arguments.model, "tp": arguments.tp, "context": window}
    flags |= {"drafts": 0, "expert_form": "streamed"}

    rows: list[list[str]] = []
    stored: list[float] = []
    for setting in SETTINGS:
        with Server(arguments.install.resolve(), **flags | setting) as server:
            tokens = server.post_ok("/tokenize", {"prompt": arguments.text.read_text()})["tokens"]
            tokens = tokens[: arguments.tokens]
            prompts = [tokens[first : first + window] for first in range(0, len(tokens), window)]
            logprobs = [value for prompt in prompts for value in score(server, prompt)]
        stored = stored or logprobs
        rows.append([f"`{' '.join(flag_words(**setting))}`", *change_cells(logprobs, stored)])
    print("\n".join(table(["setting", *COLUMNS], rows)))


if __name__ == "__main__":
    main()
