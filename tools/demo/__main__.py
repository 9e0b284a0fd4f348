"""Trains the demo model and writes it as a checkpoint."""

import argparse
from pathlib import Path

import torch
from torch import Tensor

from tools.checkpoint.tokenizer import train_tokenizer
from tools.demo.conversations import conversation, plain_facts
from tools.demo.corpus import read_corpus
from tools.demo.export import export
from tools.demo.model import Mode, Pass
from tools.demo.phrases import Phrases
from tools.demo.rows import POSITIONS, batches, mixed_rows, prose_rows
from tools.demo.training import score, train
from tools.demo.weights import SHAPE, Weights

BATCH = 16
# Enough for the tokenizer to learn the chat format without crowding out English.
TOKENIZER_OPENINGS = 600


def _opening(phrases: Phrases) -> str:
    """What starts a row; nothing leaves it all prose."""
    if phrases.chance(0.75):
        return conversation(phrases)
    return plain_facts(phrases) if phrases.chance(0.15) else ""


@torch.no_grad()
def _report(title: str, weights: Weights, rows: Tensor) -> None:
    scores = score(Pass(SHAPE, weights.by_name(rounded=True), Mode()), rows.long())
    print(
        f"{title}: loss {scores.language_loss:.3f} nats a token, "
        f"the MTP layer agrees on {scores.agreement:.1%}"
    )


def make_demo(books: Path, folder: Path, seconds: float, row_count: int, seed: int) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    torch.backends.cuda.matmul.allow_tf32 = True

    corpus = read_corpus(books)
    phrases = Phrases(seed, corpus.training)
    openings = [_opening(phrases) for _ in range(row_count)]
    prose = [f"{paragraph}\n\n" for paragraph in corpus.training]
    tokenizer = train_tokenizer([*prose, *openings[:TOKENIZER_OPENINGS]], SHAPE.vocabulary)
    rows = mixed_rows(tokenizer, openings, corpus.training, seed).to(device)

    weights = Weights(device)
    steps = train(weights, batches(rows, BATCH), seconds)
    export(folder, weights, tokenizer)
    print(f"{steps} steps, {steps * BATCH * POSITIONS:,} tokens")
    _report("held-out prose", weights, prose_rows(tokenizer, corpus.held_out).to(device))
    chats = [conversation(phrases) for _ in range(BATCH)]
    chat_rows = mixed_rows(tokenizer, chats, corpus.held_out, seed)[:, : 2 * SHAPE.index_topk + 1]
    _report("new conversations", weights, chat_rows.to(device))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.demo", description=__doc__)
    parser.add_argument("books", type=Path, help="the folder corpora/gutenberg of NLTK's data")
    parser.add_argument("folder", type=Path, help="where to write the checkpoint")
    parser.add_argument("--seconds", type=float, default=150.0, help="how long to train")
    parser.add_argument("--rows", type=int, default=40_000, help="how many rows to generate")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    make_demo(arguments.books, arguments.folder, arguments.seconds, arguments.rows, arguments.seed)


if __name__ == "__main__":
    main()
