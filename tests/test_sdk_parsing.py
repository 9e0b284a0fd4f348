"""The official SDKs' `parse` helpers get typed results from the demo model."""

import enum
from typing import Annotated, Literal

import anthropic
import openai
import pytest
from pydantic import BaseModel, Field

from tests.support.server import REQUEST_SECONDS, Server

QUESTION = [{"role": "user", "content": "Weather in Oslo?"}]
SEEDED = {"model": "demo", "extra_body": {"seed": 1}}


class Sky(enum.Enum):
    CLEAR = "clear"
    FOGGY = "foggy"


class Calm(BaseModel):
    kind: Literal["calm"]


class Wind(BaseModel):
    kind: Literal["wind"]
    gusts: bool | None


# The demo model could go on for ever in a string or a number, so this has neither.
class Weather(BaseModel):
    sky: Sky
    air: Annotated[Calm | Wind, Field(discriminator="kind")]


class GetWeather(BaseModel):
    city: Literal["Paris", "Rome"]
    metric: bool


@pytest.fixture(scope="module")
def settings(install):
    with Server(install, device="cpu", context=2048) as server:
        url = f"http://{server.host}:{server.port}"
        yield {"base_url": url, "api_key": "none", "max_retries": 0, "timeout": REQUEST_SECONDS}


@pytest.fixture
def client(settings):
    with openai.OpenAI(**settings | {"base_url": settings["base_url"] + "/v1"}) as opened:
        yield opened


def test_chat_completions(client):
    fields = {"messages": QUESTION, "response_format": Weather, "max_tokens": 200} | SEEDED
    parsed = client.chat.completions.parse(**fields).choices[0].message.parsed
    assert isinstance(parsed, Weather)
    with client.chat.completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    fields = {"tools": [openai.pydantic_function_tool(GetWeather)], "tool_choice": "required"}
    reply = client.chat.completions.parse(messages=QUESTION, max_tokens=200, **fields, **SEEDED)
    assert isinstance(reply.choices[0].message.tool_calls[0].function.parsed_arguments, GetWeather)


def test_responses(client):
    fields = {"input": QUESTION, "max_output_tokens": 200} | SEEDED
    parsed = client.responses.parse(text_format=Weather, **fields).output_parsed
    assert isinstance(parsed, Weather)
    with client.responses.stream(text_format=Weather, **fields) as stream:
        assert stream.get_final_response().output_parsed == parsed
    tools = [openai.pydantic_function_tool(GetWeather)]
    reply = client.responses.parse(tools=tools, tool_choice="required", **fields)
    assert isinstance(reply.output[-1].parsed_arguments, GetWeather)


def test_messages(settings):
    fields = {"messages": QUESTION, "output_format": Weather, "max_tokens": 200} | SEEDED
    with anthropic.Anthropic(**settings) as client:
        parsed = client.messages.parse(**fields).parsed_output
        assert isinstance(parsed, Weather)
        with client.messages.stream(**fields) as stream:
            assert stream.get_final_message().parsed_output == parsed
