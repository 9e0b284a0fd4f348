"""The tokenizer gives the same ids, pieces and bytes as Hugging Face `tokenizers`."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from tools.checkpoint.tokenizer import ADDED_TOKENS, SPECIAL_TOKENS, SPLIT_PATTERN, VISIBLE_TOKENS

ROOT = Path(__file__).resolve().parent.parent
RECORDED_PIECES = os.environ.get("LOCKSTEP_TEST_PIECES")
CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]

# They overlap each other and GLM's, and `tokenizers` looks for them in a second pass.
NORMALIZED_TOKENS = ("<|user", "r|><", "<think>>", "<think>>>", "né à")
# Tokens that no merge makes, so that only ignore_merges reaches them.
UNMERGED_TOKENS = ("Lockstep", "ĠLockstep", "ĠĠĠĠ")

TEXTS = [
    "",
    "Hello, world! Lockstep serves Lockstep's model.     It's 12345.678 o'clock; WE'LL see.",
    "def f(x):\r\n\treturn {'a': [1, 2]}  # note\n\n\n   \n  end  ",
    "it'\u017f old'\u017fx 'K '\u212a '\u017fT '\ufb06 'ß",
    "naïve café, cafe\u0301; Ελληνικά, русский, עברית, العربية ١٢٣٤, हिन्दी, ไทย",
    "中文，日本語のテキスト。한국어\u3000\u3000終",
    "👩‍👩‍👧‍👦 🇳🇴 ½ Ⅷ ²³ 𝟘𝟙𝟚𝟛 \U00010d50\U00010d40 \U0002ebf0 \U0010ffff",
    "a\x00b\x00\x00 \x1c\x1d\x1e\x1f \x85\xa0\u180e\u200b\u2028\u2029\ufeff\x7f\xad",
    "[gMASK]<sop><|user|>Hi<|assistant|><think></think>/nothink <|user|><|use<|endoftext|>",
    "<|user|><|user<think>>>> r|><|user|> né à né",
]
FRAGMENTS = [
    *" \n\r\t\x0b\x0c\x00\x1f\x85\xa0\u180e\u2003\u2028\u3000'''sStTdm\u017f\u212a0179.,-_<|>é中٣²",
    *("  ", "\r\n", "'re", "'VE", "'lL", " the", "ing", "tion", "aaaa", "0000", "====", "Lockstep"),
    *ADDED_TOKENS[:8],
    *NORMALIZED_TOKENS,
    "<think>",
]


def random_texts(count):
    chance = random.Random(1)
    common = CHARACTERS[:0x3100]

    def fragment():
        pool = chance.choices([FRAGMENTS, CHARACTERS, common], [20, 1, 3])[0]
        return chance.choice(pool)

    return ["".join(fragment() for _ in range(chance.randrange(60))) for _ in range(count)]


@pytest.fixture(scope="module")
def probe():
    if os.environ.get("LOCKSTEP_TEST_INSTALL"):
        pytest.skip("an install does not hold the tokenizer's probe")
    subprocess.run(
        [ROOT / "tools/bazelw", "build", "//coordinator/text/tokenizer:tokenizer_probe"], check=True
    )
    program = (ROOT / "bazel-bin/coordinator/text/tokenizer/tokenizer_probe").resolve()

    def run(command, argument, texts=()):
        words = [program, command, argument]
        given = json.dumps(texts).encode()
        done = subprocess.run(words, input=given, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr[-1000:]
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="module")
def gpt2_file():
    try:
        return Path(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    except LocalEntryNotFoundError:
        if os.environ.get("CI"):
            raise
        pytest.skip("cannot download openai-community/gpt2")


def in_glm_style(gpt2_file):
    """GPT-2's vocabulary with GLM's pattern, added tokens and ignore_merges, merges as pairs."""
    source = json.loads(gpt2_file.read_bytes())
    vocab = source["model"]["vocab"]
    vocab |= {text: len(vocab) + i for i, text in enumerate(UNMERGED_TOKENS)}
    source["model"]["ignore_merges"] = True
    tokenizer = Tokenizer.from_str(json.dumps(source))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in SPECIAL_TOKENS])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in VISIBLE_TOKENS])
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in NORMALIZED_TOKENS])
    result = json.loads(tokenizer.to_str())
    assert isinstance(result["model"]["merges"][0], list)
    return result


@pytest.fixture(scope="module", params=["gpt2", "glm", "glm-string-merges"])
def folder(request, gpt2_file, tmp_path_factory):
    if request.param == "gpt2":
        return gpt2_file.parent
    source = in_glm_style(gpt2_file)
    if request.param == "glm-string-merges":
        source["model"]["merges"] = [" ".join(pair) for pair in source["model"]["merges"]]
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "tokenizer.json").write_text(json.dumps(source))
    return folder


@pytest.fixture(scope="module")
def reference(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def assert_same(texts, ours, theirs):
    for text, got, expected in zip(texts, ours, theirs, strict=True):
        # Compared apart from the assertion, which would spend minutes on a diff of long lists.
        same = got == expected
        assert same, f"{text[:300]!a}: {got[:100]!a} is not {expected[:100]!a}"


def assert_same_ids(texts, ours, reference):
    assert_same(texts, ours, (reference.encode(text).ids for text in texts))


def test_varied_and_random_text(probe, folder, reference):
    texts = [*TEXTS, (ROOT / "tests/test_tokenizer.py").read_bytes().decode(), *random_texts(2000)]
    assert_same_ids(texts, probe("encode", folder, texts), reference)


def test_added_tokens_left_as_text(probe, folder):
    source = json.loads((folder / "tokenizer.json").read_bytes())
    plain = Tokenizer.from_str(json.dumps(source | {"added_tokens": []}))
    texts = TEXTS + random_texts(200)
    assert_same_ids(texts, probe("encode-plain", folder, texts), plain)


@pytest.mark.parametrize("folder", ["glm"], indirect=True)
def test_very_long_runs(probe, folder, reference):
    word = "".join(random.Random(2).choices("etaoinshrdlu", k=1_000_000))
    texts = [word, *(unit * 100_000 + "x" for unit in ("a", " ", "\n", " \n", "7", "=", "中", "<"))]
    assert_same_ids(texts, probe("encode", folder, texts), reference)


def test_every_tokens_bytes(probe, folder, reference):
    tokens = probe("tokens", folder)
    assert len(tokens) == reference.get_vocab_size()
    added = reference.get_added_tokens_decoder()
    for token_id, (data, special) in enumerate(tokens):
        assert special == (token_id in added and added[token_id].special)
        text = added[token_id].content if token_id in added else reference.decode([token_id])
        assert bytes(data).decode(errors="replace") == text


def test_tokens_spell_the_text(probe, folder):
    tokens = [bytes(data) for data, _ in probe("tokens", folder)]
    texts = TEXTS + random_texts(200)
    for text, ids in zip(texts, probe("encode", folder, texts), strict=True):
        assert b"".join(tokens[token_id] for token_id in ids) == text.encode()


def test_the_class_of_every_code_point(probe):
    """Each text holds one whole class, so a character that we class otherwise moves a cut."""

    def members(character_class):
        drop_others = normalizers.Replace(Regex(f"[^{character_class}]+"), "")
        return drop_others.normalize_str("".join(CHARACTERS))

    letters, numbers, spaces = members(r"\p{L}"), members(r"\p{N}"), members(r"\s")
    classed = set(letters + numbers + spaces)
    others = "".join(character for character in CHARACTERS if character not in classed)
    texts = [letters, numbers, "".join(f"a{space * 3}a" for space in spaces)]
    split = pre_tokenizers.Split(Regex(SPLIT_PATTERN), "isolated")
    theirs = [[piece for piece, _ in split.pre_tokenize_str(text)] for text in texts]
    texts, theirs = [*texts, others], [*theirs, [others]]
    assert_same(texts, probe("split", SPLIT_PATTERN, texts), theirs)


@pytest.mark.skipif(not RECORDED_PIECES, reason="LOCKSTEP_TEST_PIECES is not set")
def test_pieces_recorded_from_the_real_tokenizer(probe):
    cases = [json.loads(line) for line in Path(RECORDED_PIECES).read_bytes().splitlines()]
    texts = [case["text"] for case in cases]
    assert_same(texts, probe("split", SPLIT_PATTERN, texts), [case["pieces"] for case in cases])
