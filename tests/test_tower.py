"""The workers' vision tower is the one that transformers computes, however it is divided.

These tests send their own plans, and so can score every row of an image.
"""

import functools
import shutil
from dataclasses import dataclass, replace

import pytest
import torch
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from tests.support.driven_group import PAGE_TOKENS, WorkerError, driven_group
from tests.support.oracle import ImageOracle, MtpOracle, assert_matches_transformers
from tests.support.random_checkpoint import (
    SHAPES,
    SMALL_TOWER,
    random_prompt,
    write_random_checkpoint,
)
from tools.checkpoint.shape import REAL_TOWER
from tools.checkpoint.tokenizer import added_token_id

SHAPE = replace(SHAPES["blocks"], mtp=True, tower=SMALL_TOWER)
TOKEN_PIXELS = 28
FIRST_IMAGE_TOKEN = 1 << 30
PART_BYTES = 100_000
VISION = {
    "image_tokens": 1000,
    "embedding_rows": 1500,
    "mean": OPENAI_CLIP_MEAN,
    "deviation": OPENAI_CLIP_STD,
}


@dataclass(frozen=True)
class Image:
    rows: int
    columns: int
    embedding_row: int

    @property
    def tokens(self):
        return self.rows * self.columns

    @property
    def pixels(self):
        size = (self.rows * TOKEN_PIXELS, self.columns * TOKEN_PIXELS, 3)
        generator = torch.Generator().manual_seed(self.tokens)
        return torch.randint(256, size, dtype=torch.uint8, generator=generator).numpy()

    def work(self, first_piece, pieces):
        return {
            "token_rows": self.rows,
            "token_columns": self.columns,
            "first_piece": first_piece,
            "pieces": pieces,
            "embedding_row": self.embedding_row,
        }

    def send(self, group):
        data = self.pixels.tobytes()
        for offset in range(0, len(data), PART_BYTES):
            group.tell({"pixels": {"offset": offset, "bytes": data[offset : offset + PART_BYTES]}})


# No rank count divides these evenly, and the second one ends the buffer.
IMAGES = (Image(5, 7, 3), Image(17, 1, VISION["embedding_rows"] - 17))


def marker(shape, text):
    return added_token_id(text, shape.vocabulary)


def prompt_with(shape, images):
    """Here an image's token also says which row of the buffer it takes."""
    tokens = random_prompt(shape, 5)
    for image in images:
        first = FIRST_IMAGE_TOKEN + image.embedding_row
        tokens += [marker(shape, "<|begin_of_image|>"), *range(first, first + image.tokens)]
        tokens += [marker(shape, "<|end_of_image|>"), *random_prompt(shape, 9, seed=first)]
    return tokens


def encode(group, shape, images, pieces_a_step=None):
    total = shape.tower.depth + 1
    pieces_a_step = pieces_a_step or total
    for image in images:
        image.send(group)
        for first in range(0, total, pieces_a_step):
            group.step(tower=image.work(first, min(pieces_a_step, total - first)))


def rows_of(prompt, first, end, **fields):
    """The plan that reads a range of a prompt."""
    tokens = prompt[first:end]
    pages = range(-(-first // PAGE_TOKENS), -(-end // PAGE_TOKENS))
    segment = {"position": first, "rows": len(tokens), "new_pages": len(pages)}
    segment |= {"last_target": prompt[end] if end < len(prompt) else -1} | fields
    rows = [token - FIRST_IMAGE_TOKEN for token in tokens if token >= FIRST_IMAGE_TOKEN]
    return {"segments": [segment], "tokens": tokens, "pages": pages, "embedding_rows": rows}


def score(group, prompt, chunk=2048, **fields):
    logprobs = []
    for first in range(0, len(prompt) - 1, chunk):
        end = min(first + chunk, len(prompt) - 1)
        plan = rows_of(prompt, first, end, output_rows=end - first)
        logprobs += group.step(**plan, **fields)["logprobs"]
    return logprobs


def check_against_transformers(install, device, folder, shape, images, norm_eps=0):
    prompt = prompt_with(shape, images)
    with driven_group(install, folder, device, vision=VISION | {"norm_eps": norm_eps}) as group:
        encode(group, shape, images)
        logprobs = score(group, prompt)
    plain = [marker(shape, "<|image|>") if t >= FIRST_IMAGE_TOKEN else t for t in prompt]
    oracle = functools.partial(ImageOracle, [image.pixels for image in images], norm_eps=norm_eps)
    assert_matches_transformers(logprobs, folder, plain, device, oracle)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_checkpoint(tmp_path_factory.mktemp("tower"), SHAPE, "fp4local")


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def oracle_images(device):
    """A GPU's bound is on a median, which needs more rows."""
    return IMAGES if device == "cpu" else (Image(15, 19, 3), IMAGES[1])


@pytest.mark.parametrize("norm_eps", [0, 0.25])
def test_a_quantised_tower_with_either_epsilon(install, device, model, norm_eps):
    check_against_transformers(install, device, model, SHAPE, oracle_images(device), norm_eps)


@pytest.mark.parametrize("pack", ["bf16", "motley", "exl3-motley"])
def test_other_encodings(install, device, folder, pack):
    shape = replace(SHAPE, hidden=128, dense_width=128, expert_width=128, mtp=False)
    write_random_checkpoint(folder, shape, pack)
    check_against_transformers(install, device, folder, shape, oracle_images(device))


@pytest.mark.parametrize("pack", ["bf16", "fp4local"])
def test_the_real_tower(install, device, folder, pack):
    if device == "cpu":
        pytest.skip("the real tower needs a GPU")
    shape = replace(SHAPE, hidden=4096, mtp=False, tower=REAL_TOWER)
    write_random_checkpoint(folder, shape, pack, device=device)
    check_against_transformers(install, device, folder, shape, (Image(23, 41, 3), IMAGES[1]))


# With the last image, some of four ranks have no patch.
DIVIDED = (*IMAGES, Image(1, 2, 0))


def drafts_after(group, prompt, chunk, **fields):
    """The reply's first tokens, and the MTP layer's drafts, which depend on all of its cache."""
    length = len(prompt)
    common = {"prompt_tokens": length, "top_p": 1, "repetition_penalty": 1.5}
    for first in range(0, length, chunk):
        end = min(first + chunk, length)
        plan = rows_of(
            prompt, first, end, output_rows=int(end == length), settled=length - 1, **common
        )
        group.step(**plan, **fields)
    window = {"position": -1, "rows": 9, "output_rows": 9, "last_target": -1, "mtp_drafts": 8}
    result = group.step(segments=[window | common], tokens=[0] * 9)
    return result["logprobs"], result["drafted"]


def answer(install, device, model, ranks, pieces_a_step, chunk, **fields):
    prompt = prompt_with(SHAPE, DIVIDED)
    with driven_group(install, model, device, ranks, vision=VISION, drafts=True) as group:
        encode(group, SHAPE, DIVIDED, pieces_a_step)
        return score(group, prompt, chunk, **fields), drafts_after(group, prompt, chunk, **fields)


@pytest.fixture(scope="module")
def lone_answer(install, device, model):
    return answer(install, device, model, 1, None, 2048)


@pytest.mark.parametrize(
    ("ranks", "pieces_a_step", "chunk", "sequence_parallel"),
    [(1, 1, 6, False), (2, 2, 23, True), (3, 1, 16, False), (4, None, 37, True)],
)
def test_one_answer(
    install, device, model, lone_answer, ranks, pieces_a_step, chunk, sequence_parallel
):
    divided = answer(
        install, device, model, ranks, pieces_a_step, chunk, sequence_parallel=sequence_parallel
    )
    assert divided == lone_answer


def test_a_step_may_finish_an_image_and_read_it(install, device, model, lone_answer):
    """The next image's pixels have come by then, and an earlier image was given up halfway."""
    first, second, _ = DIVIDED
    prompt = prompt_with(SHAPE, DIVIDED)
    with driven_group(install, model, device, vision=VISION) as group:
        second.send(group)
        group.step(tower=second.work(0, 2))
        first.send(group)
        group.step(tower=first.work(0, 1))
        second.send(group)
        result = group.step(tower=first.work(1, 2), **rows_of(prompt, 0, 30, output_rows=30))
    assert result["logprobs"] == lone_answer[0][:30]


def test_the_mtp_layer_takes_the_next_embedding_within_an_image(install, model):
    image = IMAGES[0]
    prompt = prompt_with(SHAPE, [image])[:-8]
    with driven_group(install, model, "cpu", vision=VISION, drafts=True) as group:
        encode(group, SHAPE, [image])
        (token,) = group.step(**rows_of(prompt, 0, len(prompt), output_rows=1))["tokens"]
        window = {"position": -1, "rows": 9, "output_rows": 9, "last_target": -1, "mtp_drafts": 8}
        drafts = group.step(segments=[window], tokens=[0] * 9)["drafted"][0]["offered"]

    # The oracle's vocabulary gains a token for each row of the image.
    oracle, (embeddings,) = (
        MtpOracle(model),
        ImageOracle([image.pixels], model).embeddings().pooler_output,
    )
    table = torch.cat([oracle.model.embed_tokens.weight, embeddings])
    oracle.model.embed_tokens = torch.nn.Embedding.from_pretrained(table)
    first, placeholder = FIRST_IMAGE_TOKEN + image.embedding_row, marker(SHAPE, "<|image|>")
    tokens = [t - first + SHAPE.vocabulary if t >= first else t for t in [*prompt, token]]
    states = oracle.trunk_states(tokens)

    def drafts_if_plain(plain_tokens):
        seen = [placeholder if t in plain_tokens else t for t in tokens]
        return [int(logits.argmax()) for logits in oracle.draft_logits(states, seen, drafts)]

    assert drafts == drafts_if_plain([SHAPE.vocabulary])
    assert drafts != drafts_if_plain(range(SHAPE.vocabulary, len(table)))


def test_an_image_is_never_drafted(install, device, model):
    """The prompt ends with the text that came before its image."""
    image = IMAGES[0]
    prompt = prompt_with(SHAPE, [image])
    prompt += prompt[:6]
    with driven_group(install, model, device, vision=VISION) as group:
        encode(group, SHAPE, [image])
        group.step(**rows_of(prompt, 0, len(prompt) - 1))
        window = {"position": len(prompt) - 1, "rows": 3, "output_rows": 3, "last_target": -1}
        result = group.step(segments=[window | {"ngram_drafts": 2}], tokens=[prompt[-1], 0, 0])
    assert result["drafted"][0]["offered"] == [marker(SHAPE, "<|image|>")] * 2


ONE_TOKEN = Image(1, 1, 0)
BAD_ORDERS = {
    "pixels came for byte 7": {"pixels": {"offset": 7, "bytes": b"x"}},
    "the canvas holds 4704": {"pixels": {"offset": 2352, "bytes": bytes(2353)}},
    "has 3 tokens, and up to 2": {"tower": Image(3, 1, 0).work(0, 1)},
    "4704 bytes of pixels, but 2352 came": {"tower": Image(2, 1, 0).work(0, 1)},
    "piece 3 of a tower that has 3": {"tower": ONE_TOKEN.work(0, 4)},
    "piece 1 does not follow": {"tower": ONE_TOKEN.work(1, 1)},
    "end at row 5 of a buffer of 4": {"tower": Image(1, 1, 4).work(0, 3)},
    "embedding 4 is out of range": rows_of([FIRST_IMAGE_TOKEN + 4], 0, 1),
}


@pytest.mark.parametrize("cause", BAD_ORDERS)
def test_bad_orders_are_named(install, model, cause):
    order = BAD_ORDERS[cause]
    vision = VISION | {"image_tokens": 2, "embedding_rows": 4}
    with driven_group(install, model, "cpu", vision=vision) as group:
        ONE_TOKEN.send(group)
        if "pixels" in order:
            group.tell(order)
            order = {"tower": ONE_TOKEN.work(0, 1)}
        with pytest.raises(WorkerError, match=cause):
            group.step(**order)


def test_the_offer_says_what_the_tower_adds(install, device, model):
    def offer(**assignment):
        with driven_group(install, model, device, max_rows=16, **assignment) as group:
            return group.offers[0]

    on, off = offer(vision=VISION), offer()
    added = sum(on[field] - off[field] for field in ("weight_bytes", "scratch_bytes"))
    assert on["has_vision"] and not off["has_vision"] and off["vision_bytes"] == 0
    assert on["vision_bytes"] == added > VISION["image_tokens"] * TOKEN_PIXELS**2 * 3
