"""Takes a tiny model with the real `index_topk` through prompts of up to a million tokens.

Prints the time to first token and a digest of each reply, and fails if rank counts disagree.

Usage: python -m tools.bench.long_prompts INSTALL
"""

import argparse
import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.random_checkpoint import SHAPES, random_prompt, write_random_checkpoint
from tests.support.server import Server
from tools.checkpoint.shape import DSA_DENSE, KDA_DENSE

SHAPE = replace(
    SHAPES["small"],
    layers=(KDA_DENSE, DSA_DENSE),
    hidden=128,
    kda_heads=2,
    dsa_heads=2,
    dense_width=128,
    index_topk=2048,
)
NEW_TOKENS = 8
LENGTHS = [33_000, 131_000, 262_143, 262_144, 262_145, 524_000, SHAPE.max_positions - NEW_TOKENS]


@dataclass(frozen=True)
class Outcome:
    first_token_seconds: float
    digest: str


def prompts(lengths: list[int]) -> Iterator[tuple[str, list[int]]]:
    """No two begin alike, so none is helped by the prefix cache."""
    for number, length in enumerate(lengths):
        yield "random", [2 * number, *random_prompt(SHAPE, length - 1, seed=length)]
        yield "repeated", [2 * number + 1] * length


def complete(server: Server, prompt: list[int]) -> Outcome:
    request = {
        "prompt": prompt,
        "max_tokens": NEW_TOKENS,
        "ignore_eos": True,
        "temperature": 0,
        "logprobs": 0,
        "return_token_ids": True,
    }
    start = time.monotonic()
    arrivals: list[float] = []
    reply: list[tuple[int, float]] = []
    for event in server.stream("/v1/completions", request):
        if "error" in event:
            sys.exit(f"a prompt of {len(prompt)} tokens failed: {event['error']['message']}")
        arrivals.append(time.monotonic() - start)
        choice = event["choices"][0]
        reply += zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
    if len(reply) != NEW_TOKENS:
        sys.exit(f"a prompt of {len(prompt)} tokens got {len(reply)} of {NEW_TOKENS}")
    return Outcome(arrivals[0], hashlib.sha256(json.dumps(reply).encode()).hexdigest()[:12])


def check_overflow(server: Server, context: int) -> None:
    response = server.post("/v1/completions", {"prompt": [1] * (context + 1)})
    if response.status != 400 or response.json()["error"]["code"] != "context_length_exceeded":
        sys.exit(f"one token over the context gave {response.status}: {response.text}")


def measure(server: Server, ranks: int, lengths: list[int], context: int) -> list[str]:
    """Prints a table's rows, and returns their digests."""
    digests = []
    for kind, prompt in prompts(lengths):
        outcome = complete(server, prompt)
        seconds = f"{outcome.first_token_seconds:.2f} s"
        print(f"| {ranks} | {len(prompt):,} | {kind} | {seconds} | {outcome.digest} |", flush=True)
        digests.append(outcome.digest)
    check_overflow(server, context)
    return digests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS)
    arguments = parser.parse_args()
    context = max(arguments.lengths) + NEW_TOKENS
    flags = {"device": arguments.device, "context": context, "parallel": 1, "chunk": 16384}
    flags |= {"split_rows_from": 0, "split_pools_from": 0}

    print("| ranks | prompt tokens | kind | first token | reply digest |\n|---|---|---|---|---|")
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        model = write_random_checkpoint(Path(folder), SHAPE, "bf16")
        for ranks in arguments.ranks:
            with Server(arguments.install.resolve(), model=model, tp=ranks, **flags) as server:
                runs.append(measure(server, ranks, arguments.lengths, context))
    if any(digests != runs[0] for digests in runs):
        sys.exit("the replies differ between rank counts")
    print("The digests agree, and one token over the context gives 400 context_length_exceeded.")


if __name__ == "__main__":
    main()
