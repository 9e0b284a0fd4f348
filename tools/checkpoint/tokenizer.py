"""Byte-level BPE tokenizers with GLM's splitting rule and added tokens."""

import re
from collections.abc import Iterable

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _spans(*kinds: str) -> tuple[str, ...]:
    return tuple(f"<|{edge}_of_{kind}|>" for kind in kinds for edge in ("begin", "end"))


def _tags(*names: str) -> tuple[str, ...]:
    return tuple(f"<{slash}{name}>" for name in names for slash in ("", "/"))


# In the real vocabulary's order. Decoding can skip the special ones.
SPECIAL_TOKENS = (
    *("<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"),
    *("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"),
    *_spans("image", "video", "audio", "transcription"),
)
VISIBLE_TOKENS = (
    *("<|code_prefix|>", "<|code_middle|>", "<|code_suffix|>"),
    *_tags("think", "tool_call", "tool_response", "arg_key", "arg_value"),
    *("/nothink", *_spans("box"), "<|image|>", "<|video|>"),
)
ADDED_TOKENS = SPECIAL_TOKENS + VISIBLE_TOKENS
STOP_TOKENS = ("<|endoftext|>", "<|user|>", "<|observation|>")

# The real head has this many rows after the last token.
SPARE_ROWS = 24


def train_tokenizer(texts: Iterable[str], head_rows: int) -> Tokenizer:
    """Learns merges from `texts`, which must be varied enough to fill a head of `head_rows`."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    learned = head_rows - SPARE_ROWS - len(ADDED_TOKENS)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=learned, initial_alphabet=alphabet, show_progress=False
    )
    added = re.compile("|".join(map(re.escape, ADDED_TOKENS)))
    tokenizer.train_from_iterator((part for text in texts for part in added.split(text)), trainer)
    if tokenizer.get_vocab_size() != learned:
        raise ValueError(f"the texts give {tokenizer.get_vocab_size()} tokens, not {learned}")
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in SPECIAL_TOKENS])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in VISIBLE_TOKENS])
    return tokenizer


def added_token_id(text: str, head_rows: int) -> int:
    """The id that train_tokenizer() gives an added token, as does the real vocabulary."""
    return head_rows - SPARE_ROWS - len(ADDED_TOKENS) + ADDED_TOKENS.index(text)


def stop_ids(tokenizer: Tokenizer) -> list[int]:
    return [tokenizer.token_to_id(text) for text in STOP_TOKENS]
