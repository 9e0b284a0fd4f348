"""Turns text into rows of token ids."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

# Room for a tools block and several turns. Each row has one more token, the last target.
POSITIONS = 768


def _encode(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]


def _prose_stream(tokenizer: Tokenizer, paragraphs: Sequence[str]) -> NDArray[np.int16]:
    encoded = _encode(tokenizer, [f"{paragraph}\n\n" for paragraph in paragraphs])
    return np.fromiter(chain.from_iterable(encoded), dtype=np.int16)


def prose_rows(tokenizer: Tokenizer, paragraphs: Sequence[str]) -> Tensor:
    """Each token once, but for the last few."""
    stream = torch.from_numpy(_prose_stream(tokenizer, paragraphs))
    return stream.unfold(0, POSITIONS + 1, POSITIONS)


def mixed_rows(
    tokenizer: Tokenizer, openings: Sequence[str], paragraphs: Sequence[str], seed: int
) -> Tensor:
    """A row for each of `openings`, filled up with prose from a random place.

    A conversation always starts its row, as it starts a served sequence. Packing several would let
    one see another's tools.
    """
    prose = np.lib.stride_tricks.sliding_window_view(
        _prose_stream(tokenizer, paragraphs), POSITIONS + 1
    )
    rows = prose[np.random.default_rng(seed).integers(len(prose), size=len(openings))]
    closed = [text and f"{text}<|endoftext|>" for text in openings]
    for row, ids in zip(rows, _encode(tokenizer, closed), strict=True):
        row[: len(ids)] = ids[: len(row)]
    return torch.from_numpy(rows)


def batches(rows: Tensor, size: int) -> Iterator[Tensor]:
    """Shuffled batches, without end."""
    while True:
        order = torch.randperm(len(rows), device=rows.device)
        for picks in order.unfold(0, size, size):
            yield rows[picks].long()
