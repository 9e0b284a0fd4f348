"""A client sends its whole history with every turn, so nothing in it may make a request fail."""

import copy
import json

import pytest

from tests.support.chat_apis import APIS, CHAT, COUNTERS, MESSAGES, RESPONSES, WEATHER
from tests.support.reciter import call, reciting

NEXT = {"role": "user", "content": "Go on."}
IMAGE = "[image omitted: this model reads only text]"
FILE = "[file omitted: this model reads only text]"


@pytest.fixture(scope="module")
def reciter(install):
    with reciting(install) as running:
        yield running


def says(*parts, role="user"):
    return {"role": role, "content": list(parts)}


def text(words):
    return {"type": "text", "text": words}


def called(arguments):
    function = {"name": "sh", "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}


def unreadable(kind):
    return f"[{kind} omitted: this server cannot read it]"


PDF = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "Read."}
TASK = [text("Task: "), {"type": "encrypted_content", "encrypted_content": "Count."}]
SHELL = {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}}
CUSTOM = {"type": "custom", "custom": {"name": "sh", "input": "ls"}}


@pytest.mark.parametrize(
    ("api", "item", "shown"),
    [
        (CHAT, called('{"command": '), call("sh", arguments='{"command": ')),
        (CHAT, called("ls -l"), call("sh", arguments="ls -l")),
        (CHAT, called([1]), call("sh", arguments="[1]")),
        (CHAT, called("{"), call("sh")),
        (CHAT, {"role": "assistant", "function_call": {"name": "sh"}}, call("sh")),
        (CHAT, {"role": "assistant", "tool_calls": [CUSTOM]}, call("sh", input="ls")),
        (CHAT, {"role": "assistant", "tool_calls": [{"name": "sh"}] * 1025}, call("sh") * 1025),
        (CHAT, {"role": "function", "content": "a"}, "<tool_response>a</tool_response>"),
        (CHAT, says(text("a"), {"type": "image_url"}, text("b"), role="tool"), f">a{IMAGE}b<"),
        (CHAT, says({"type": "input_audio"}), FILE),
        (CHAT, says({"type": "a" + "é" * 40}), unreadable("a" + "é" * 29 + "\ufffd")),
        (MESSAGES, says(RESULT, PDF), f"Read.</tool_response><|user|>{FILE}"),
        (
            MESSAGES,
            says(PDF | {"source": {"type": "content", "content": [text("a")]}}),
            "<|user|>a",
        ),
        (MESSAGES, says({"type": "search_result", "content": [text("a")]}), "<|user|>a"),
        (MESSAGES, says({"type": "server_tool_use"}), unreadable("server_tool_use")),
        (RESPONSES, says({"type": "input_file"}), FILE),
        (RESPONSES, {"type": "agent_message", "content": TASK}, "<|user|>Task: Count."),
        (RESPONSES, SHELL, call("local_shell", command='["ls"]')),
        (RESPONSES, {"type": "local_shell_call_output", "output": "a"}, "<tool_response>a<"),
        (RESPONSES, {"type": "web_search_call"}, unreadable("web_search_call")),
        (RESPONSES, {"type": "compaction", "encrypted_content": "x"}, unreadable("compaction")),
        (RESPONSES, {"type": "tool_search_output", "tools": [{"name": "a b"}]}, "[tool omitted: "),
    ],
    ids=lambda value: str(value)[:24],
)
def test_it_is_rendered_or_named_wherever_it_stands(reciter, api, item, shown):
    for history in ([NEXT, item], [item, NEXT]):
        assert shown in reciter.prompt_of(api.route, {api.history: history})


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_a_malformed_message_is_refused_only_while_it_is_the_last(reciter, api):
    bad = {"role": "bot", "content": "Beep."}
    refusal = reciter.server.post(api.route, {api.history: [NEXT, bad]})
    assert refusal.status == 400 and "role 'bot'" in refusal.text
    prompt = reciter.prompt_of(api.route, {api.history: [bad, NEXT]})
    assert "<|user|>Beep.[part of the history omitted: role 'bot'" in prompt


def damaged_copies(value):
    """Yields `value` with each of its parts, in turn, left out or replaced by another kind."""
    yield from (None, 7, "{é", [], [7, None], {}, {"type": "new"})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for damaged in damaged_copies(value[key]):
                changed = copy.copy(value)
                changed[key] = damaged
                yield changed


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_no_damage_to_an_earlier_turn_is_refused(reciter, api):
    body = api.body([text("Hello")], [WEATHER])
    said = reciter.say(f"Hm.</think>Looking.{call('get_weather', city='Oslo')}")
    history = body[api.history] + api.follow(api.ask(reciter.server, body | said), ["Rain."])
    damaged = [item for original in history for item in damaged_copies(original)]
    assert len(damaged) > 100
    for item in damaged:
        response = reciter.server.post(COUNTERS[api], body | {api.history: [item, NEXT]})
        assert response.status == 200, (json.dumps(item), response.text)
