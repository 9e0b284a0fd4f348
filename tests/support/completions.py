"""Token ids and log-probabilities from /v1/completions."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Generation:
    """The server prints float32 so that it round-trips, so equal values are equal bits."""

    token_ids: list[int]
    logprobs: list[float]


def _checked(logprobs, count):
    assert len(logprobs) == count
    assert all(math.isfinite(value) and value <= 0 for value in logprobs), logprobs
    return logprobs


def score(server, token_ids):
    """For each token but the first, its log-probability after those before it."""
    request = {"prompt": token_ids, "max_tokens": 0, "echo": True, "logprobs": 0}
    choice = server.post_ok("/v1/completions", request)["choices"][0]
    first, *rest = choice["logprobs"]["token_logprobs"]
    assert first is None
    return _checked(rest, len(token_ids) - 1)


def _request(token_ids, count, sampling):
    details = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True}
    return {"prompt": token_ids, "max_tokens": count, "temperature": 0, **details, **sampling}


def generate(server, token_ids, count, **sampling):
    """Exactly `count` tokens; greedy unless `sampling` gives a temperature."""
    choice = server.post_ok("/v1/completions", _request(token_ids, count, sampling))["choices"][0]
    assert len(choice["token_ids"]) == count
    return Generation(choice["token_ids"], _checked(choice["logprobs"]["token_logprobs"], count))


def streamed_through(server, faults, token_ids, count, **sampling):
    """The same, streamed. It calls `faults[n]` once n tokens have come."""
    reply = Generation([], [])
    for event in server.stream("/v1/completions", _request(token_ids, count, sampling)):
        assert "error" not in event, event
        reply.token_ids.extend(event["choices"][0]["token_ids"])
        reply.logprobs.extend(event["choices"][0]["logprobs"]["token_logprobs"])
        faults.pop(len(reply.token_ids), lambda: None)()
    assert not faults
    return reply


def metrics(server):
    """Every sample of /metrics, by its name and labels less the `lockstep_` prefix."""
    lines = server.get("/metrics").text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name.removeprefix("lockstep_"): float(value) for name, value in samples}
