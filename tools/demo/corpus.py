"""Public-domain English prose, from the Project Gutenberg selection in NLTK's data."""

import re
from dataclasses import dataclass
from pathlib import Path

BOOKS = (
    *("austen-emma", "austen-persuasion", "austen-sense"),
    *("bryant-stories", "burgess-busterbrown", "carroll-alice"),
    *("chesterton-ball", "chesterton-brown", "chesterton-thursday"),
    *("edgeworth-parents", "melville-moby_dick"),
)

# The model should not learn the racial language of these books' time.
_UNWANTED = re.compile(
    r"\b(nigg|negr|darke?y\b|savage|jew(s|ish|ess)?\b|mammy|squaw|g[iy]ps)", re.I
)
_HELD_OUT = 0.02


@dataclass(frozen=True)
class Corpus:
    """Paragraphs in reading order. The end of each book is held out."""

    training: list[str]
    held_out: list[str]


def _paragraphs(book: Path) -> list[str]:
    blocks = re.split(r"\n\s*\n", book.read_text(encoding="latin-1"))
    unwrapped = (" ".join(block.replace("_", "").split()) for block in blocks)
    return [
        paragraph
        for paragraph in unwrapped
        if paragraph.isascii()
        and paragraph.isprintable()
        and paragraph != paragraph.upper()
        and not re.search(r"[\[\]{}|]|Gutenberg", paragraph)
        and not _UNWANTED.search(paragraph)
    ]


def read_corpus(folder: Path) -> Corpus:
    corpus = Corpus([], [])
    for book in BOOKS:
        paragraphs = _paragraphs(folder / f"{book}.txt")
        cut = round(len(paragraphs) * (1 - _HELD_OUT))
        corpus.training.extend(paragraphs[:cut])
        corpus.held_out.extend(paragraphs[cut:])
    return corpus
