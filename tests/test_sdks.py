"""The official SDKs hold a streamed conversation with the demo model: two questions, each with a
call and its result. Every reply goes back as the SDK gave it."""

import json

import anthropic
import openai
import pytest

from tests.support.chat_apis import CHAT, MESSAGES, RESPONSES, WEATHER
from tests.support.server import REQUEST_SECONDS, Server

KEY = "sk-test"
TURNS = [
    ("What's the weather in Manchester?", "Manchester", "Foggy, 7 C"),
    ("And in Paris?", "Paris", "Sunny, 21 C"),
]
ANSWERS = ["It is 7 degrees and foggy in Manchester.", "It is 21 degrees and sunny in Paris."]


@pytest.fixture(scope="module")
def url(install):
    with Server(install, device="cpu", context=4096, api_key=KEY) as server:
        yield f"http://{server.host}:{server.port}"


def connect(kind, url, key=KEY):
    return kind(base_url=url, api_key=key, max_retries=0, timeout=REQUEST_SECONDS)


def converse(ask, result_of):
    """`ask` extends the history, and gives the streamed text and each call's id, name and input."""
    history, answers = [], []
    for question, city, weather in TURNS:
        history.append({"role": "user", "content": question})
        text, ((call_id, *call),) = ask(history)
        assert (text, call) == ("", ["get_weather", {"city": city}])
        history.append(result_of(call_id, weather))
        answers.append(ask(history))
    assert answers == [(answer, []) for answer in ANSWERS]


def test_chat_completions(url):
    def ask(history):
        fields = {"tools": [CHAT.tool(WEATHER)], "reasoning_effort": "low", "temperature": 0}
        with client.chat.completions.stream(model="demo", messages=history, **fields) as stream:
            text = "".join(event.delta for event in stream if event.type == "content.delta")
            message = stream.get_final_completion().choices[0].message
        assert message.reasoning_content
        history.append(message)
        calls = [(call.id, call.function) for call in message.tool_calls or []]
        return text, [(key, call.name, json.loads(call.arguments)) for key, call in calls]

    with connect(openai.OpenAI, f"{url}/v1") as client:
        converse(ask, lambda key, text: {"role": "tool", "tool_call_id": key, "content": text})


def test_responses(url):
    def ask(history):
        fields = {
            "tools": [RESPONSES.tool(WEATHER)],
            "reasoning": {"effort": "low"},
            "store": False,
        }
        with client.responses.stream(
            model="demo", input=history, temperature=0, **fields
        ) as stream:
            text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
            response = stream.get_final_response()
        assert response.output[0].type == "reasoning" and response.output_text == text
        history += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        return text, [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]

    def result_of(key, text):
        return {"type": "function_call_output", "call_id": key, "output": text}

    with connect(openai.OpenAI, f"{url}/v1") as client:
        converse(ask, result_of)


def test_messages(url):
    def ask(history):
        fields = {"model": "demo", "messages": history, "tools": [MESSAGES.tool(WEATHER)]}
        fields |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
        count = client.messages.count_tokens(**fields).input_tokens
        greedy = {"temperature": 0}
        with client.messages.stream(max_tokens=300, extra_body=greedy, **fields) as stream:
            text = "".join(stream.text_stream)
            message = stream.get_final_message()
        assert message.content[0].thinking
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == count
        history.append({"role": "assistant", "content": message.content})
        calls = [block for block in message.content if block.type == "tool_use"]
        return text, [(call.id, call.name, call.input) for call in calls]

    def result_of(key, text):
        block = {"type": "tool_result", "tool_use_id": key, "content": text}
        return {"role": "user", "content": [block]}

    with connect(anthropic.Anthropic, url) as client:
        converse(ask, result_of)


@pytest.mark.parametrize(
    ("sdk", "kind", "path"), [(openai, "OpenAI", "/v1"), (anthropic, "Anthropic", "")]
)
def test_models_are_listed_only_for_the_key(url, sdk, kind, path):
    with connect(getattr(sdk, kind), url + path) as client:
        assert [model.id for model in client.models.list()] == ["demo"]
    with (
        connect(getattr(sdk, kind), url + path, "wrong") as client,
        pytest.raises(sdk.AuthenticationError),
    ):
        client.models.list()
