"""Measures decode under a JSON schema, and an unconstrained stream beside constrained ones.

Usage: python -m tools.bench.constraints INSTALL [--device cuda [--real-shapes]]
"""

import argparse
import contextlib
import json
import random
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tests.support.completions import generate, metrics
from tests.support.constraints import REPORT, response_format, strict_tool
from tests.support.server import Server, wait_until
from tools.bench.served import serving
from tools.checkpoint.shape import REAL
from tools.checkpoint.tokenizer import SPARE_ROWS

TOKENS = 128
NEIGHBOURS = 3
PROMPT = list(range(300, 320))
SAMPLING = {"temperature": 1, "seed": 1}
BOUNDED = {"type": "array", "items": REPORT, "minItems": 100}
TYPICAL = json.loads(re.sub(r', "maxLength": \d+', "", json.dumps(BOUNDED)))
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

# A measure gives tokens a second, with or without the constraint.
Measure = Callable[[bool], float]


def decode_speed(server: Server, ask: Callable[[], object]) -> float:
    """The server's own clock leaves out compiling and prefill."""
    before = metrics(server)
    ask()
    after = metrics(server)
    tokens, seconds = (
        after[name] - before[name] for name in ("token_gap_seconds_count", "token_gap_seconds_sum")
    )
    return tokens / seconds


def steps_of(server: Server, ask: Callable[[], object]) -> int:
    """Unlike a time, this does not hang on what else the machine is doing."""
    name = 'step_seconds_count{rank="0"}'
    before = metrics(server)[name]
    ask()
    return int(metrics(server)[name] - before)


def willing_call(server: Server, constrained: bool) -> float:
    """The demo model writes this call unaided, so both replies have the same tokens."""
    tool = strict_tool("get_weather", CITY)
    tool["function"]["strict"] = constrained
    messages = [{"role": "user", "content": "What's the weather in Manchester?"}]
    body = {"messages": messages, "tools": [tool], "temperature": 0}
    return decode_speed(server, partial(server.post_ok, "/v1/chat/completions", body))


def json_fields(server: Server, schema: dict | None) -> dict[str, Any]:
    """These models would seldom end a string, so both sides favour the quotation mark."""
    (quote,) = server.post_ok("/tokenize", {"prompt": '"'})["tokens"]
    return SAMPLING | {"logit_bias": {str(quote): 11}} | (response_format(schema) if schema else {})


def forced_json(server: Server, schema: dict, constrained: bool) -> float:
    fields = json_fields(server, schema if constrained else None)
    return decode_speed(server, partial(generate, server, PROMPT, TOKENS, **fields))


def banned_tokens(server: Server, constrained: bool) -> float:
    """Every chat bans two tokens, which takes the sampler's path for biases."""
    fields = SAMPLING | ({"logit_bias": {"1": -100, "2": -100}} if constrained else {})
    return decode_speed(server, partial(generate, server, PROMPT, TOKENS, **fields))


def beside_forced_json(server: Server, constrained: bool) -> float:
    """The neighbours' strings are bounded, which makes some of their masks slow."""
    body = {"prompt": PROMPT, "ignore_eos": True} | json_fields(
        server, BOUNDED if constrained else None
    )
    with contextlib.ExitStack() as stack:
        for _ in range(NEIGHBOURS):
            next(stack.enter_context(contextlib.closing(server.stream("/v1/completions", body))))
        start = time.monotonic()
        generate(server, PROMPT, TOKENS, **SAMPLING)
        seconds = time.monotonic() - start
        if metrics(server)["requests_running"] < NEIGHBOURS:
            raise RuntimeError("a neighbour ended before the stream that was timed")
    wait_until(lambda: metrics(server)["requests_running"] == 0, 10)
    return TOKENS / seconds


def compare(name: str, measure: Measure, rounds: int) -> None:
    """The two take turns to go first, and the ratio is taken within each round."""
    measure(False)
    measure(True)
    speeds = [
        {constrained: measure(constrained) for constrained in (turn % 2 == 0, turn % 2 != 0)}
        for turn in range(rounds)
    ]
    free, held = (statistics.median(one[key] for one in speeds) for key in (False, True))
    low, ratio, high = statistics.quantiles(one[True] / one[False] for one in speeds)
    print(
        f"{name}: {free:,.0f} tokens/s unconstrained, {held:,.0f} constrained:"
        f" {ratio:.1%} (quartiles {low:.1%} to {high:.1%})",
        flush=True,
    )


def compare_forced(server: Server, rounds: int) -> None:
    """The server must have no drafts: their luck hangs on the text, which the schema changes."""
    for name, schema in (("forced JSON", TYPICAL), ("forced JSON with bounded strings", BOUNDED)):
        measure = partial(forced_json, server, schema)
        compare(name, measure, rounds)
        print(f"  {TOKENS} tokens take {steps_of(server, partial(measure, True))} steps")
    name = f"a free stream beside {NEIGHBOURS} of those"
    compare(name, partial(beside_forced_json, server), rounds)
    compare("free text with two tokens banned", partial(banned_tokens, server), rounds)


def full_size_tokenizer(install: Path) -> dict[str, Any]:
    """Pairs of the demo's tokens fill up GLM's vocabulary, so that masks cost what GLM's do."""
    tokenizer = json.loads((install / "share/lockstep/demo/tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    pieces, chance = list(vocabulary), random.Random(0)
    while len(vocabulary) < REAL.vocabulary - SPARE_ROWS - len(added):
        vocabulary.setdefault("".join(chance.choices(pieces, k=2)), len(vocabulary))
    for number, token in enumerate(added, len(vocabulary)):
        token["id"] = number
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.constraints", description=__doc__)
    parser.add_argument("install", type=Path, help="a folder made by deploy/package")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--real-shapes",
        action="store_true",
        help="rank 0 of four with synthetic weights and a full-size vocabulary, and not the demo",
    )
    parser.add_argument("--rounds", type=int, default=5, help="of each comparison; at least 2")
    arguments = parser.parse_args()
    install, rounds = arguments.install.resolve(), arguments.rounds
    if rounds < 2 or (arguments.real_shapes and arguments.device != "cuda"):
        parser.error("--rounds must be at least 2, and --real-shapes needs --device cuda")
    if arguments.real_shapes:
        tokenizer = full_size_tokenizer(install)
        with serving(install, tokenizer, expert_form="streamed", drafts=0) as server:
            compare_forced(server, rounds)
        return
    serve = partial(Server, install, device=arguments.device, context=8192)
    with serve() as server:
        name = "a strict call that the model wants to write, with drafts"
        compare(name, partial(willing_call, server), 4 * rounds)
    with serve(drafts=0) as server:
        compare_forced(server, rounds)


if __name__ == "__main__":
    main()
