"""LangChain, pydantic-ai and lm-eval work with the demo model."""

import itertools
import json
from typing import Literal

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput, ToolOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients.documented import documented, logged_requests, run_script, url_of
from tests.support.server import Server

QUESTION, FOLLOW_UP = "What's the weather in Manchester?", "And in Paris?"
WEATHER = {"Manchester": "Foggy, 7 C", "Paris": "Sunny, 21 C"}
ANSWERS = ["It is 7 degrees and foggy in Manchester.", "It is 21 degrees and sunny in Paris."]


class Place(BaseModel):
    """A place."""

    city: Literal["Manchester", "Paris"]
    is_capital: bool


def get_weather(city: str) -> str:
    """Get the current weather for a city."""
    return WEATHER[city]


@pytest.fixture
def server(install):
    with Server(install, device="cpu", context=4096, max_tokens=400) as running:
        yield running


def assert_later_turns_hit_the_cache(server):
    server.wait_for_log("request 4, ")
    requests = logged_requests(server)
    print("prompt, cached and generated tokens:", requests)
    assert len(requests) == 4
    for (prompt, _, _), (_, cached, _) in itertools.pairwise(requests):
        assert cached >= prompt - 1


def langchain_model(server):
    fields = {"model": "glm", "temperature": 0, "reasoning_effort": "low", "max_retries": 0}
    return ChatOpenAI(base_url=f"{url_of(server)}/v1", api_key="none", **fields)


def test_langchain_calls_a_tool_and_goes_on(server):
    weather = tool(get_weather)
    model, history = langchain_model(server).bind_tools([weather]), []
    for question, answer in zip((QUESTION, FOLLOW_UP), ANSWERS, strict=True):
        history.append(HumanMessage(question))
        history.append(model.invoke(history))
        history += [weather.invoke(call) for call in history[-1].tool_calls]
        history.append(model.invoke(history))
        assert history[-1].content == answer
    assert_later_turns_hit_the_cache(server)


@pytest.mark.parametrize("method", [{}, {"method": "function_calling", "strict": True}], ids=str)
def test_langchain_structured_output(server, method):
    model = langchain_model(server).with_structured_output(Place, **method)
    assert isinstance(model.invoke(QUESTION), Place)


def pydantic_agent(server, kind, **fields):
    provider = OpenAIProvider(base_url=f"{url_of(server)}/v1", api_key="none")
    settings = {"temperature": 0, "extra_body": {"reasoning_effort": "low"}}
    return Agent(kind("glm", provider=provider), model_settings=settings, **fields)


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai_calls_a_tool_and_goes_on(server, kind):
    agent = pydantic_agent(server, kind, tools=[get_weather])
    first = agent.run_sync(QUESTION)
    second = agent.run_sync(FOLLOW_UP, message_history=first.all_messages())
    assert [first.output, second.output] == ANSWERS
    assert_later_turns_hit_the_cache(server)


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
@pytest.mark.parametrize("output", [NativeOutput, ToolOutput])
def test_pydantic_ai_structured_output(server, kind, output):
    agent = pydantic_agent(server, kind, output_type=output(Place))
    assert isinstance(agent.run_sync(QUESTION).output, Place)


def write_tasks(folder):
    rows = [
        {"text": f"Once upon a time there {words}", "options": [" a", " the", " no"], "answer": 0}
        for words in ("was", "lived", "stood", "came", "grew", "was not", "had been")
    ]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shared = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}},
        "test_split": "test",
        "doc_to_text": "text",
    }
    tasks = {
        "choose": {"output_type": "multiple_choice", "doc_to_choice": "options"}
        | {"doc_to_target": "answer", "target_delimiter": "", "metric_list": [{"metric": "acc"}]},
        "write": {"output_type": "generate_until", "doc_to_target": "{{ options[0] }}"}
        | {"generation_kwargs": {"until": ["."], "max_gen_toks": 8, "temperature": 0}},
    }
    for name, task in tasks.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | shared | task))


def test_lm_eval_gets_the_same_in_batches_of_four_as_one_by_one(server, tmp_path):
    def evaluate(size):
        command = documented(server, "lm-eval").strip().replace("_size 4", f"_size {size}")
        since, flags = len(server.log), f"--include_path . --log_samples --output_path {size}"
        run_script(server, tmp_path, f"TASKS=choose,write\n{command} {flags}")
        files = sorted((tmp_path / str(size)).rglob("samples_*.jsonl"))
        lines = [line for file in files for line in file.read_text().splitlines()]
        return [json.loads(line)["resps"] for line in lines], len(logged_requests(server, since))

    write_tasks(tmp_path)
    (batched, batches), (single, requests) = evaluate(4), evaluate(1)
    assert (len(batched), batches, requests) == (14, 8, 28)
    assert batched == single
