"""Constrained replies of the demo model, on every route, held to the `jsonschema` package."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest

from tests.support.chat_apis import APIS, CHAT, MESSAGES, RESPONSES, WEATHER
from tests.support.completions import metrics
from tests.support.constraints import REPORT, response_format
from tests.support.reciter import call, reciting
from tests.support.server import Server, session_pids, wait_until

QUESTION = "Weather in Oslo?"
COMPLETIONS = "/v1/completions"
SKY = {
    "type": "object",
    "properties": {name: REPORT["properties"][name] for name in ("sky", "degrees")},
    "required": ["sky", "degrees"],
    "additionalProperties": False,
}
FORMATS = {
    CHAT: response_format,
    MESSAGES: lambda schema: {"output_config": {"format": typed(schema)}},
    RESPONSES: lambda schema: {"text": {"format": typed(schema) | {"name": "reply"}}},
}


def typed(schema):
    return {"type": "json_schema", "schema": schema}


@pytest.fixture(scope="module")
def server(install):
    with Server(install, device="cpu", context=2048) as running:
        yield running


@pytest.fixture(scope="module")
def reciter(install):
    with reciting(install, context=4096) as running:
        yield running


@pytest.fixture(params=APIS, ids=repr)
def api(request):
    return request.param


def ask(api, server, tools=(), **fields):
    body = api.body(QUESTION, tools, seed=1, reasoning_effort="max", **{api.limit: 200} | fields)
    return api.read(api.ask(server, body))


def complete(server, **fields):
    body = {"prompt": "It was", "seed": 1, "max_tokens": 60} | fields
    return server.post_ok(COMPLETIONS, body)["choices"]


def test_a_schema_binds_the_answer_and_leaves_the_reasoning_alone(api, server):
    reply = ask(api, server, **FORMATS[api](SKY))
    jsonschema.validate(json.loads(reply.text), SKY)
    assert reply.reasoning and reply.reasoning == ask(api, server).reasoning


def test_a_strict_tool_gets_arguments_that_the_model_would_not_have_given(api, server):
    city = {"city": {"enum": ["Paris", "Rome"]}, "days": {"type": "integer", "maximum": 9}}
    schema = {"type": "object", "properties": city, "required": ["city", "days"]}
    tool = WEATHER | {"parameters": schema}
    assert ask(api, server, [tool], temperature=0).calls == [("get_weather", {"city": "Oslo"})]
    for fields in (
        {"tools": [tool | {"strict": True}]},
        {"tools": [tool], **api.any_call},
        {"tools": [WEATHER, tool | {"name": "forecast"}], **api.named_call("forecast")},
    ):
        reply = ask(api, server, temperature=0, **fields)
        (name, arguments), *_ = reply.calls
        assert reply.reasoning and name == fields["tools"][-1]["name"]
        jsonschema.validate(arguments, schema)


def test_a_short_message_that_did_not_ask_for_thinking_gets_its_json(server, reciter):
    schema = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    body = MESSAGES.body("Name this chat.", max_tokens=50, **FORMATS[MESSAGES](schema))
    reply = MESSAGES.read(server.post_ok(MESSAGES.route, body | {"temperature": 0}))
    assert not reply.reasoning and not reply.cut_off
    jsonschema.validate(json.loads(reply.text), schema)
    for asked in ({"max_tokens": 1024}, {"thinking": {"type": "adaptive"}}, {"output_config": {}}):
        assert reciter.prompt_of(MESSAGES.route, body | asked).endswith("<think>")


def test_a_short_request_for_a_call_begins_with_it(api, reciter):
    for demand in (api.any_call, api.named_call("get_weather")):
        body = api.body(tools=[WEATHER], **demand, **{api.limit: 1023})
        assert reciter.prompt_of(api.route, body).endswith("</think>")
        for asked in ({api.limit: 1024}, {"reasoning_effort": "low"}):
            assert reciter.prompt_of(api.route, body | asked).endswith("<think>")


@pytest.mark.parametrize("strict", [False, True])
def test_a_key_that_the_schema_lists_keeps_its_spaces(reciter, strict):
    properties = {" c ": {"type": "string"}, "c": {"type": "integer"}, "": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": ["d "]}
    tool = {"name": "f", "strict": strict, "parameters": schema}
    script = "</think>" + call("f", **{" c ": "1", "c": "2", "d ": "x", "": "true"})
    reply = CHAT.ask(reciter.server, CHAT.body(tools=[tool], **reciter.say(script)))
    assert CHAT.read(reply).calls == [("f", {" c ": "1", "c": 2, "d ": "x", "": True})]


def test_a_tool_is_strict_only_if_it_says_true(api, reciter):
    tool = WEATHER | {"strict": "yes"}
    body = api.body(tools=[tool], **reciter.say("</think>" + call("get_weather", town="Oslo")))
    assert api.read(api.ask(reciter.server, body)).calls == [("get_weather", {"town": "Oslo"})]


def test_a_custom_tool_gets_input_in_its_grammar(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "city=" /[A-Z]{3}/'}
    body = RESPONSES.body(QUESTION, seed=1, **RESPONSES.any_call, **RESPONSES.one_call)
    body["tools"] = [{"type": "custom", "name": "get_weather", "format": grammar}]
    _reasoning, item = RESPONSES.ask(server, body)["output"]
    assert item["type"] == "custom_tool_call" and re.fullmatch("city=[A-Z]{3}", item["input"])


@pytest.mark.parametrize(
    ("name", "source", "pattern"),
    [
        ("regex", r"\d{3}-é{2}", r"\d{3}-éé"),
        ("choice", ["yes", 'no "way"'], 'yes|no "way"'),
        ("grammar", 'start: "(" item ")"\nitem: "x" | "y"', r"\([xy]\)"),
        ("json", {"type": "boolean"}, "true|false"),
        ("json", '{"const": [1]}', r"\[\s*1\s*\]"),
    ],
)
def test_both_of_vllms_spellings(server, name, source, pattern):
    choices = complete(server, n=3, structured_outputs={name: source})
    assert all(re.fullmatch(pattern, choice["text"]) for choice in choices)
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    assert complete(server, n=3, **{f"guided_{name}": source}) == choices


def closing_biases(server):
    """Without these the demo model would seldom come to the end of a string or a list."""
    closers = [server.post_ok("/tokenize", {"prompt": text})["tokens"] for text in '"]}']
    return {str(token): bias for (token,), bias in zip(closers, (14, 12, 10), strict=True)}


def test_json_mode_gives_an_object(server):
    biases = closing_biases(server)
    for fields in (
        {"response_format": {"type": "json_object"}},
        {"structured_outputs": {"json_object": True}},
    ):
        (choice,) = complete(server, logit_bias=biases, **fields)
        assert isinstance(json.loads(choice["text"]), dict)


def test_every_finished_reply_to_a_real_schema_is_valid(server):
    """Each schema is asked for as a reply, and as the parameters of a strict tool."""
    if "LOCKSTEP_TEST_SCHEMAS" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_SCHEMAS is not set")
    lines = (Path(os.environ["LOCKSTEP_TEST_SCHEMAS"]) / "real.jsonl").read_text().splitlines()
    step = 1 if "LOCKSTEP_TEST_ALL_SCHEMAS" in os.environ else 8
    schemas = [json.loads(line)["schema"] for line in lines[::step]]
    fields = {"seed": 1, "logit_bias": closing_biases(server), "max_tokens": 150}
    fields["reasoning_effort"] = "none"
    (value_end,) = server.post_ok("/tokenize", {"prompt": "</arg_value>"})["tokens"]
    fields["logit_bias"][str(value_end)] = 14

    def finishes(schema, as_tool):
        body = CHAT.body(QUESTION, **fields, **response_format(schema))
        if as_tool:  # A deferred tool stays out of the prompt, which keeps this quick.
            tool = {"name": "f", "parameters": schema, "strict": True, "defer_loading": True}
            body = CHAT.body(QUESTION, [tool], **fields, **CHAT.named_call("f"))
        response = server.post(CHAT.route, body)
        assert response.status in (200, 400), response.text
        if response.status == 400 or (reply := CHAT.read(response.json())).cut_off:
            return False
        jsonschema.validate(reply.calls[0][1] if as_tool else json.loads(reply.text), schema)
        return True

    with ThreadPoolExecutor(4) as pool:
        for as_tool in (False, True):
            finished = sum(pool.map(finishes, schemas, [as_tool] * len(schemas)))
            print(f"{finished} of {len(schemas)} {'calls' if as_tool else 'replies'} finished")
            assert finished >= len(schemas) / 2


def test_the_parser_reads_a_strict_value_as_the_grammar_meant_it(reciter):
    properties = {
        "size": {"anyOf": [{"type": "number"}, {"const": "auto"}]},
        "code": {"type": "string"},
        "note": {"type": ["string", "null"]},
    }
    tool = {"name": "f", "strict": True, "parameters": {"type": "object", "properties": properties}}
    script = "</think>" + call("f", size="1.10", code="7 <think>", note="null")
    reply = CHAT.ask(reciter.server, CHAT.body(tools=[tool], **reciter.say(script)))
    assert CHAT.read(reply).calls == [("f", {"size": 1.1, "code": "7 <think>", "note": None})]


def test_a_schema_that_cannot_be_enforced_is_refused_with_its_keyword(api, reciter):
    schema = {"type": "object", "properties": {"tags": {"type": "array", "uniqueItems": True}}}
    tool = {"name": "tag", "parameters": schema}
    for fields in (FORMATS[api](schema), {"tools": [api.tool(tool | {"strict": True})]}):
        response = reciter.server.post(api.route, api.body(stream=True) | fields)
        error, (name,) = response.json()["error"], fields
        assert response.status == 400 and error.get("param", name) == name
        assert re.match(f"{name}: .*uniqueItems", error["message"])
    script = "</think>" + call("tag", tags="[1, 1]")
    reply = api.ask(reciter.server, api.body(tools=[tool], **api.any_call, **reciter.say(script)))
    assert api.read(reply).calls == [("tag", {"tags": [1, 1]})]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"response_format": {"type": "xml"}}, "type must be text, json_object or json_schema"),
        ({"response_format": {"type": "json_schema"}}, "schema must be a JSON schema"),
        ({"guided_json": "{"}, "malformed JSON"),
        ({"guided_choice": []}, "at least one string"),
        ({"guided_regex": 7}, "must be a string"),
        ({"guided_regex": "(?<=a)b"}, "look-around"),
        ({"guided_grammar": "start: absent"}, "absent"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "only one format"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structural_tag is not supported"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_constraint_is_refused_by_field(reciter, fields, words):
    response = reciter.server.post(COMPLETIONS, {"prompt": "a"} | fields)
    error = response.json()["error"]
    assert (response.status, [error["param"]]) == (400, list(fields))
    assert words in error["message"]


def test_a_grammar_with_a_dead_end_fails_its_own_reply_alone(server):
    body = {"prompt": "a", "guided_grammar": 'start: "a" <|user|> "b"'}
    response = server.post(COMPLETIONS, body)
    error = response.json()["error"]
    assert (response.status, error["param"]) == (400, "guided_grammar")
    assert "allows no token" in error["message"]
    body = RESPONSES.body(reasoning_effort="none", guided_grammar=body["guided_grammar"])
    assert RESPONSES.events(server, body)[-1]["response"]["error"]["code"] == "invalid_prompt"
    assert complete(server, guided_choice=["b"])[0]["text"] == "b"


def test_a_grammar_that_is_too_much_for_the_library_fails_alone(install):
    """The first overflows a usual stack. The others would keep the library busy for minutes, in
    compiling and then in the middle of a reply."""
    rules = "".join(f"r{i}:r{i + 1}\n" for i in range(18000))
    terminals = "".join(f"R{i}:R{i + 1}+\n" for i in range(18000))
    with Server(install, device="cpu", context=256) as server, ThreadPoolExecutor(1) as pool:
        assert complete(server, guided_grammar=f'start:r0\n{rules}r18000:"a"')[0]["text"] == "a"
        body = {"prompt": "a", "guided_grammar": f'start:R0\n{terminals}R18000:"a"'}
        compiled = pool.submit(server.post, COMPLETIONS, body)
        assert complete(server, max_tokens=1)
        assert compiled.result().status == 400 and "over 5 seconds" in compiled.result().text
        body = {"prompt": "a", "n": 8, "guided_regex": "b{40}(" + "a?" * 20000 + ")*"}
        response = server.post(COMPLETIONS, body)
        assert response.status == 400 and "too complex" in response.text
        assert complete(server, guided_choice=["b"])[0]["text"] == "b"
        # Only the worker and the process that launches the grammars' own are left.
        assert wait_until(lambda: len(session_pids(server.process.pid)) == 2, 20)


def test_slow_choices_together_do_not_cost_the_group_its_workers(install):
    """Each choice needs less than the limit for its slow token, and all of them many times that."""
    with Server(install, device="cpu", context=256, parallel=48) as server:
        body = {"prompt": "a", "n": 48, "guided_regex": "b{8}(" + "a?" * 4000 + ")*"}
        response = server.post(COMPLETIONS, body)
        assert response.status == 400 and "too complex" in response.text
        assert complete(server, guided_choice=["b"])[0]["text"] == "b"
        assert "silent" not in server.log


def test_a_grammars_process_is_in_the_budget_and_its_killing_is_not_the_clients_fault(server):
    rules = "".join(f"r{i}:r{i + 1}\n" for i in range(5000))
    body = {"prompt": "a", "max_tokens": 2000}
    body["guided_grammar"] = f"start:r0\n{rules}r5000:/(ab){{9000}}/"

    def grammar_states():
        """Maps each process that the launcher has started to its state."""
        pids, states = session_pids(server.process.pid), {}
        for pid in pids:
            _, name, state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().split()
            if name == "(lockstep-rules)" and int(parent) in pids:
                states[pid] = state
        return states

    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(server.post, COMPLETIONS, body)
        assert wait_until(lambda: metrics(server)["held_bytes"] > 1 << 20, 20)
        server.process.send_signal(signal.SIGSTOP)  # The process is to die between two calls.
        try:
            os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
            assert wait_until(lambda: list(grammar_states().values()) == ["S"], 20)
            (pid,) = grammar_states()
            os.kill(pid, signal.SIGKILL)
            assert wait_until(lambda: not Path(f"/proc/{pid}").exists(), 20)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert response.result().status == 503 and "was killed" in response.result().text


def test_without_the_library_only_constraints_fail(install, tmp_path):
    absent = tmp_path / "libllguidance.so"
    with Server(
        install, device="cpu", context=256, env={"LOCKSTEP_LLGUIDANCE": str(absent)}
    ) as bare:
        response = bare.post(COMPLETIONS, {"prompt": "a", "guided_choice": ["b"]})
        assert response.status == 500 and str(absent) in response.text
        assert complete(bare, max_tokens=1)
        absent.symlink_to(install / "lib/libllguidance.so")
        assert complete(bare, guided_choice=["b"])[0]["text"] == "b"
