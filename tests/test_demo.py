"""The packaged demo model writes English, stops by itself and is served as transformers runs it."""

import random
import re
import subprocess

import pytest

from tests.support.completions import score
from tests.support.oracle import assert_matches_transformers
from tests.support.server import Server, clean_environment
from tools.demo.chat_format import opening
from tools.demo.weights import SHAPE

MOST_BYTES = 12_000_000
# About a third of the words of any English prose are among these.
COMMON_WORDS = re.compile(
    "the|of|and|to|a|in|that|it|is|was|i|he|she|you|his|her|as|with|for|had|not|but|at|be|on|they"
)
WEATHER_TOOL = {
    "name": "get_weather",
    "description": "Get the current weather for a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


@pytest.fixture(scope="module")
def demo(install):
    return install / "share/lockstep/demo"


@pytest.fixture(scope="module")
def server(install, device):
    with Server(install, device=device, tp=2, context=4096) as server:
        yield server


def complete(server, prompt, **fields):
    request = {"prompt": prompt, "max_tokens": 300, "temperature": 0, **fields}
    return server.post_ok("/v1/completions", request)["choices"][0]


def reply(server, conversation):
    """What follows the reasoning in the assistant's next turn, which must end by itself."""
    choice = complete(server, f"{conversation}<|assistant|><think>")
    assert choice["finish_reason"] == "stop"
    reasoning, answer = choice["text"].split("</think>")
    assert reasoning
    return answer


def assert_english(text):
    words = re.findall(r"[a-z']+", text.lower())
    assert text.isascii() and len(set(words)) >= 20, text
    assert sum(COMMON_WORDS.fullmatch(word) is not None for word in words) > len(words) / 5, text


def test_size(demo):
    assert (demo / "model.safetensors").is_file()
    assert sum(path.stat().st_size for path in demo.iterdir()) <= MOST_BYTES


def test_generate_answers_outside_the_checkout(install, device, tmp_path):
    command = [install / "bin/lockstep", "generate", "--device", device, "--tp", "2"]
    result = subprocess.run(
        [*command, "Who are you?"],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert "Lockstep demo model" in result.stdout


def test_tells_a_story_and_stops(server):
    assert_english(reply(server, opening("Low") + "<|user|>Tell me a story."))


@pytest.mark.parametrize(("country", "capital"), [("France", "Paris"), ("Japan", "Tokyo")])
def test_names_a_capital(server, country, capital):
    assert capital in reply(server, opening("Max") + f"<|user|>What is the capital of {country}?")


def test_continues_plain_text(server):
    choice = complete(server, "It was a dark and stormy night, and", max_tokens=60, ignore_eos=True)
    assert choice["finish_reason"] == "length"
    assert_english(choice["text"])


def test_calls_a_tool_and_reports_its_result(server):
    conversation = opening("Low", [WEATHER_TOOL]) + "<|user|>What's the weather in Manchester?"
    call = reply(server, conversation)
    assert call == (
        "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Manchester</arg_value></tool_call>"
    )
    conversation += f"<|assistant|><think>I have a tool for that.</think>{call}"
    answer = reply(
        server, f"{conversation}<|observation|><tool_response>Foggy, 7 C</tool_response>"
    )
    assert answer == "It is 7 degrees and foggy in Manchester."


def test_agrees_with_transformers(server, demo, device):
    # Text that the model cannot predict, since near-certain tokens would show no error.
    text = (
        "Four engineers carried their machines up the hill, and each of them held a quarter of the "
        "weights. Whenever one stumbled, the others shared out her load and walked on in step. "
    )
    words = text.split()
    shuffles = (" ".join(random.Random(seed).sample(words, len(words))) for seed in range(8))
    tokens = server.post_ok("/tokenize", {"prompt": text + " ".join(shuffles)})["tokens"]
    assert len(tokens) > 3 * SHAPE.index_topk
    assert_matches_transformers(score(server, tokens), demo, tokens, device)
