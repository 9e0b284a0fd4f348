"""The official SDKs and `lockstep generate` send an image, and all get one answer to it."""

import subprocess

import anthropic
import openai
import pytest

from tests.support.images import file_of, image_part, noise, text_part
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words

FILES = [file_of(noise(50, 100), "JPEG"), file_of(noise(112, 112), "WEBP")]
QUESTION, NEW_TOKENS = "What differs?", 6
FLAGS = {"device": "cpu", "context": 256, "drafts": 0}
OPTIONS = {"api_key": "none", "max_retries": 0, "timeout": REQUEST_SECONDS}
FIELDS = {"model": "glm", "extra_body": {"temperature": 0, "reasoning_effort": "none"}}


@pytest.fixture(scope="module")
def url(install, seeing_checkpoint):
    with Server(install, model=seeing_checkpoint, **FLAGS) as server:
        yield f"http://{server.host}:{server.port}"


def asking(api, files=FILES):
    parts = [*(image_part(api, file) for file in files), text_part(api, QUESTION)]
    return [{"role": "user", "content": parts}]


@pytest.fixture(scope="module")
def expected(url):
    """The text and the prompt's tokens on chat completions. The order of the images matters."""
    with openai.OpenAI(base_url=f"{url}/v1", **OPTIONS) as client:
        chat, swapped = (
            client.chat.completions.create(
                messages=asking("chat", files), max_tokens=NEW_TOKENS, **FIELDS
            )
            for files in (FILES, FILES[::-1])
        )
    assert chat.choices[0].message.content != swapped.choices[0].message.content
    return chat.choices[0].message.content, chat.usage.prompt_tokens


def test_responses(url, expected):
    with openai.OpenAI(base_url=f"{url}/v1", **OPTIONS) as client:
        reply = client.responses.create(
            input=asking("responses"), max_output_tokens=NEW_TOKENS, **FIELDS
        )
    assert (reply.output_text, reply.usage.input_tokens) == expected


def test_messages(url, expected):
    with anthropic.Anthropic(base_url=url, **OPTIONS) as client:
        reply = client.messages.create(messages=asking("messages"), max_tokens=NEW_TOKENS, **FIELDS)
        counted = client.messages.count_tokens(messages=asking("messages"), **FIELDS)
    assert (reply.content[0].text, counted.input_tokens) == expected


def test_generate(install, seeing_checkpoint, expected, tmp_path):
    flags = FLAGS | {"model": seeing_checkpoint, "temperature": 0, "effort": "none"}

    def generate(*words):
        command = [install / "bin/lockstep", "generate", *flag_words(**flags), *words, QUESTION]
        environment = clean_environment(LOCKSTEP_MAX_TOKENS=str(NEW_TOKENS))
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            input=FILES[1],
            capture_output=True,
            timeout=REQUEST_SECONDS,
        )

    (tmp_path / "a shot").write_bytes(FILES[0])
    reply = generate("--image", "a shot", "--image", "/dev/stdin")
    assert reply.stdout.decode().strip() == expected[0].strip()
    for words, code, cause in [
        (["--image", "missing.png"], 1, "--image missing.png: No such file"),
        (["--image", "."], 1, "--image .: Is a directory"),
        (["--image", "a shot", "--vision", "off"], 1, "only text: it runs with --vision off"),
        (["--image", "a shot", "--raw"], 2, "--image needs a chat turn"),
    ]:
        refused = generate(*words)
        assert refused.returncode == code and cause in refused.stderr.decode()
