"""How far some log-probabilities lie from a baseline's, as a row of a table."""

import math
import statistics

COLUMNS = ["NLL, nats a token", "its change", "mean change of a log-probability"]


def change_cells(logprobs: list[float], baseline: list[float]) -> list[str]:
    """The change in NLL has its standard error, which takes the tokens to be independent."""
    losses = [before - after for after, before in zip(logprobs, baseline, strict=True)]
    error = statistics.stdev(losses) / math.sqrt(len(losses))
    return [
        f"{-statistics.mean(logprobs):.4f}",
        f"{statistics.mean(losses):+.4f} ± {error:.4f}",
        f"{statistics.mean(map(abs, losses)):.4f}",
    ]
