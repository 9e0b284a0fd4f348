"""What each chat API makes of a scripted reply. Every reply is fetched plain and streamed."""

import json
import math
from typing import get_args

import anthropic.types
import pytest

from tests.support.chat_apis import APIS, CHAT, MESSAGES, RESPONSES, WEATHER, Reply
from tests.support.reciter import call, reciting

CONTEXT = 4096
EDIT = {
    "name": "edit",
    "parameters": {
        "type": "object",
        "$defs": {"Mode": {"enum": ["1", "2"]}},
        "properties": {
            "id": {"type": "string"},
            "flag": {"type": "string"},
            "code": {"type": "string"},
            "line": {"type": "integer"},
            "force": {"type": "boolean"},
            "tags": {"type": "array"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "label": {"type": ["string", "null"]},
            "mode": {"$ref": "#/$defs/Mode"},
        },
    },
}
NOW = {"name": "now", "parameters": {"type": "object", "properties": {}}}
TOOLS = [WEATHER, EDIT, NOW]
CODE = '\n    if a < b:\n\tprint("\\n</arg_value> 𓀀\u2028")  \n'


@pytest.fixture(scope="module")
def reciter(install):
    with reciting(install, context=CONTEXT) as running:
        yield running


@pytest.fixture(params=APIS, ids=repr)
def api(request):
    return request.param


def hear(api, reciter, text, tools=TOOLS, **fields):
    return api.read(api.ask(reciter.server, api.body(tools=tools, **reciter.say(text), **fields)))


def test_reasoning_is_kept_apart(api, reciter):
    assert hear(api, reciter, "Hm, 你好.</think>It is 𓀀.\n") == Reply("Hm, 你好.", "It is 𓀀.\n")
    assert hear(api, reciter, "") == Reply()
    assert hear(api, reciter, "Yes.", reasoning_effort="none") == Reply("", "Yes.")


def test_arguments_are_typed_by_the_schema(api, reciter):
    written = {"id": "001", "flag": "true", "code": CODE, "line": "7", "force": "true"}
    written |= {"tags": '["a",1]', "note": "null", "label": "12", "mode": "2", "other": "3"}
    typed = written | {"line": 7, "force": True, "tags": ["a", 1], "note": None, "other": 3}
    reply = hear(api, reciter, f"</think>Editing.{call('edit', **written)}\n{call('now')}\n")
    assert reply == Reply("", "Editing.", [("edit", typed), ("now", {})])


TEXT, COUNT = {"type": "string"}, {"type": "integer"}
AS_TEXT = {"properties": {"kind": {"const": "text"}, "value": TEXT}}
AS_COUNT = {"properties": {"kind": {"enum": ["count", "size"]}, "value": COUNT}}
BY_KEYS = [
    {"properties": {"value": TEXT, "font": TEXT}, "required": ["font"]},
    {"properties": {"value": COUNT}, "additionalProperties": False},
]
CONDITION = {"if": {"properties": {"kind": {"const": "text"}}}, "then": AS_TEXT, "else": AS_COUNT}


def of_value(schema, **more):
    return {"properties": {"value": schema}, **more}


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"oneOf": [AS_TEXT, AS_COUNT]}, {"kind": "text", "value": "123"}),
        ({"oneOf": [AS_TEXT, AS_COUNT]}, {"kind": "size", "value": 123}),
        ({"anyOf": [AS_COUNT, AS_TEXT]}, {"value": "123", "other": "a", "kind": "text"}),
        ({"anyOf": [AS_TEXT, of_value(TEXT, required=["x"])]}, {"kind": "none", "value": "123"}),
        ({"anyOf": BY_KEYS}, {"value": "123", "font": "1"}),
        ({"anyOf": BY_KEYS}, {"value": 123}),
        (CONDITION, {"value": "123", "kind": "text"}),
        (CONDITION, {"kind": "count", "value": 123}),
        ({"allOf": [of_value({"type": ["integer", "string"]}), of_value(TEXT)]}, {"value": "1"}),
        (of_value({"allOf": [TEXT, {"description": "Any text."}]}), {"value": "true"}),
        (of_value({"type": ["string", "integer"], "enum": [1, "2"]}), {"value": "2"}),
        ({"additionalProperties": TEXT}, {"a": "1", "b": "[]"}),
        (of_value(COUNT, additionalProperties={"$ref": "#/x"}, x=TEXT), {"value": 1, "b": "2"}),
        ({"patternProperties": {"^[A-Z]+$": TEXT}}, {"PORT": "80"}),
        (of_value({"$ref": "#/x/a~1b~0%20c"}, x={"a/b~ c": TEXT}), {"value": "1"}),
        (of_value({"$ref": "#/x/1"}, x=[COUNT, TEXT]), {"value": "1"}),
        (of_value({"$ref": "#name"}, x={"y": TEXT | {"$anchor": "name"}}), {"value": "1"}),
        (of_value({"$ref": "#name"}, x=TEXT | {"$id": "#name"}), {"value": "1"}),
        (of_value({"$ref": "Name#/y"}, x={"$id": "Name", "y": TEXT}), {"value": "1"}),
        ({"$ref": "#/x", "x": {"oneOf": [AS_COUNT, AS_TEXT]}}, {"kind": "text", "value": "null"}),
        (of_value({"$ref": "#/nowhere"}), {"value": 1}),
        (of_value(TEXT, anyOf=[{"$ref": "#"}] * 50), {"value": "1"}),
    ],
)
def test_a_type_is_found_wherever_the_schema_keeps_it(reciter, schema, arguments):
    tool = {"name": "f", "parameters": schema}
    ((_, typed),) = hear(CHAT, reciter, f"</think>{call('f', **arguments)}", [tool]).calls
    assert list(typed.items()) == list(arguments.items())


def test_a_schema_that_doubles_at_every_level_is_followed_only_so_far(reciter):
    levels = {str(n): {"anyOf": [{"$ref": f"#/x/{n + 1}"}] * 2} for n in range(30)}
    tool = {"name": "f", "parameters": of_value(TEXT, x=levels, allOf=[{"$ref": "#/x/0"}])}
    reply = hear(CHAT, reciter, f"</think>{call('f', value=1)}", [tool])
    assert reply.calls == [("f", {"value": "1"})]


def test_a_call_that_the_reasoning_only_considers_is_not_made(api, reciter):
    thought = f"I could run {call('edit', code='rm -r build')} but I will not."
    assert hear(api, reciter, f"{thought}</think>No need.") == Reply(thought, "No need.")
    assert hear(api, reciter, thought, **api.one_call) == Reply(thought)
    assert hear(api, reciter, thought + call("now")) == Reply(thought, calls=[("now", {})])
    thought = f"Perhaps {call('now')}"
    limit = {api.limit: len(reciter.tokens(thought))}
    assert hear(api, reciter, f"{thought} or not", **limit) == Reply(thought, cut_off=True)


@pytest.mark.parametrize("stop", ["<|user|>", "<|observation|>", "<|endoftext|>"])
def test_a_call_that_a_stop_token_cuts_cannot_be_run(api, reciter, stop):
    reply = hear(api, reciter, "</think>" + call("edit", id="t", code=f"A{stop}B"))
    arguments = {"id": "t"} if api is MESSAGES else '{"id": "t", "code": "A'
    assert reply == Reply(calls=[("edit", arguments)], cut_off=True)
    reply = hear(api, reciter, "</think>" + call("edit", line=f"1{stop}"))
    assert reply == Reply(calls=[("edit", {} if api is MESSAGES else "{")], cut_off=True)


def test_half_of_a_custom_tools_text_is_never_done(reciter):
    body = RESPONSES.body() | {"tools": [{"type": "custom", "name": "run"}]}
    body |= reciter.say("</think>" + call("run", input="rm -r /<|user|>tmp/old"))
    assert RESPONSES.read(RESPONSES.ask(reciter.server, body)) == Reply(cut_off=True)


def test_markers_in_a_value_keep_their_text(api, reciter):
    code = f"[gMASK]<sop><|system|>a<|assistant|><think></think>{call('edit', id=1)}<|image|>"
    reply = hear(api, reciter, f"</think>{call('edit', code=code, line=2)}")
    assert reply == Reply(calls=[("edit", {"code": code, "line": 2})])


@pytest.mark.parametrize("marker", ["<|assistant|>", "<|system|>"])
def test_a_roles_marker_ends_the_reply(api, reciter, marker):
    assert hear(api, reciter, f"a</think>One.{marker}Human: thanks.") == Reply("a", "One.")


def test_no_stray_tag_reaches_the_text(api, reciter):
    now = Reply(calls=[("now", {})])
    assert hear(api, reciter, "</think><tool_call>now</arg_value></tool_call>") == now
    assert hear(api, reciter, f"</think><tool_call>{call('now')}</tool_call>") == now
    assert hear(api, reciter, "Two. </think>Four.", think=False) == Reply(text="Two. Four.")
    assert hear(api, reciter, "</think>Use `<think>`.") == Reply(text="Use `<think>`.")


def test_a_tag_that_is_spelt_out_is_text(api, reciter):
    text = f"</think>{call('now')}"
    tokens = reciter.tokens("</think>") + [t for letter in text for t in reciter.tokens(letter)]
    said = reciter.say_outputs([(token, -0.5) for token in tokens + reciter.tokens("<|user|>")])
    assert api.read(api.ask(reciter.server, api.body(tools=TOOLS, **said))) == Reply(text=text)


def test_a_reply_names_the_model_that_was_asked_for(api, reciter):
    for asked, named in (('org/"glm"', 'org/"glm"'), (None, "demo"), ("x" * 257, "demo")):
        assert api.ask(reciter.server, api.body(model=asked, **reciter.say("")))["model"] == named


def test_a_call_with_missing_tags_is_read(api, reciter):
    reply = hear(api, reciter, "Hm.<tool_call>get_weather\n<arg_key>city</arg_key>Oslo</tool_call>")
    assert reply == Reply("Hm.", "", [("get_weather", {"city": "Oslo"})])


def test_a_call_that_is_cut_off_is_not_made_whole_and_can_be_sent_back(api, reciter):
    text = "</think><tool_call>edit<arg_key>line</arg_key><arg_value>7</arg_value>"
    text += "<arg_key>code</arg_key><arg_value>rm -r /tmp"
    body = api.body(tools=TOOLS, **{api.limit: len(reciter.tokens(text))})
    reply = api.ask(reciter.server, body | reciter.say(text + "/old</arg_value></tool_call>"))
    arguments = {"line": 7} if api is MESSAGES else '{"line": 7, "code": "rm -r /tmp'
    assert api.read(reply) == Reply("", "", [("edit", arguments)], cut_off=True)
    body[api.history] += api.follow(reply, ["bad arguments"])
    assert "<arg_value>7</arg_value>" in reciter.prompt_of(api.route, body)


def test_a_limit_inside_the_reasoning(api, reciter):
    limit = len(reciter.tokens("one two"))
    reply = hear(api, reciter, "one two three", **{api.limit: limit})
    assert reply == Reply("one two", cut_off=True)
    assert hear(api, reciter, "one", **{api.limit: 0}) == Reply(cut_off=True)


def test_stop_strings_skip_reasoning_and_calls(api, reciter):
    text = f"two three</think>{call('get_weather', city='two three')}one two three four"
    reply = hear(api, reciter, text, **{api.stop: ["four", "o th"]})
    assert reply == Reply("two three", "one tw", [("get_weather", {"city": "two three"})])


def test_a_stop_string_ends_the_count_and_is_named(reciter):
    body = MESSAGES.body(stop_sequences=["x", "two"], **reciter.say("</think>one two three"))
    reply = MESSAGES.ask(reciter.server, body)
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "two")
    assert reply["usage"]["output_tokens"] == len(reciter.tokens("</think>one two"))


def test_stop_tokens_and_min_tokens(api, reciter):
    stop = {"stop_token_ids": reciter.tokens(" two")}
    assert hear(api, reciter, "</think>one two three", **stop) == Reply(text="one")
    reply = hear(api, reciter, "</think> the the the", min_tokens=2, **{api.stop: ["th"]})
    assert reply == Reply(text=" the ")


def test_tool_choice(api, reciter):
    oslo = call("get_weather", city="Oslo")
    calls = [("get_weather", {"city": "Oslo"}), ("now", {})]
    both = oslo + call("now")
    assert hear(api, reciter, f"</think>{both}", **api.one_call) == Reply(calls=calls[:1])
    assert hear(api, reciter, f"Hm.</think>{both}", **api.any_call) == Reply("Hm.", calls=calls)
    reply = hear(api, reciter, f"Hm.</think>{both}", **api.named_call("get_weather"))
    assert reply == Reply("Hm.", calls=calls[:1])
    assert hear(api, reciter, f"</think>{oslo}", **api.no_call).calls == []

    def prompt(**fields):
        return reciter.prompt_of(api.route, api.body(**fields))

    assert prompt(tools=TOOLS, **api.any_call) == prompt(tools=TOOLS)
    assert prompt(tools=TOOLS, **api.named_call("now")) == prompt(tools=TOOLS)
    assert prompt(tools=TOOLS, **api.no_call) == prompt()


@pytest.mark.parametrize("effort", ["high", "none"])
def test_a_reply_sent_back_extends_the_prompt(api, reciter, effort):
    text = f"Two calls.{call('edit', id='001', code=CODE, tags='[1.5, {}]')}{call('now')}"
    text = text if effort == "none" else f" Let me see.\n</think>{text}"
    body = api.body(tools=TOOLS, reasoning_effort=effort)
    before = reciter.prompt_of(api.route, body)
    body[api.history] += api.follow(api.ask(reciter.server, body | reciter.say(text)), ["a", "b"])
    results = "<|observation|><tool_response>a</tool_response><tool_response>b</tool_response>"
    assert reciter.prompt_of(api.route, body).startswith(before + text + results + "<|assistant|>")


def test_several_choices(reciter):
    texts = ["a</think>one two three", f"</think>{call('now')}", f"b</think>{call('now')}"]
    body = CHAT.body(tools=TOOLS, n=3, stop="two", **reciter.say(*texts))
    reply = CHAT.ask(reciter.server, body)
    assert [CHAT.read(reply, index) for index in range(3)] == [
        Reply("a", "one "),
        Reply(calls=[("now", {})]),
        Reply("b", calls=[("now", {})]),
    ]
    assert len({choice["message"]["tool_calls"][0]["id"] for choice in reply["choices"][1:]}) == 2
    spoken = f"a</think>one two{texts[1]}<|user|>{texts[2]}<|user|>"
    assert reply["usage"]["completion_tokens"] == len(reciter.tokens(spoken))


def test_token_ids_and_logprobs(reciter):
    text = "Hm.</think>It is 𓀀"
    body = CHAT.body(logprobs=True, return_token_ids=True, **reciter.say(text))
    reply = CHAT.ask(reciter.server, body)
    (choice,) = reply["choices"]
    assert choice["token_ids"] == reciter.tokens(f"{text}<|user|>")
    reasoning = reply["usage"]["completion_tokens_details"]["reasoning_tokens"]
    assert reasoning == len(reciter.tokens("Hm.</think>"))

    def spelt(entries):
        assert {entry["logprob"] for entry in entries} == {-0.5}
        return b"".join(bytes(entry["bytes"]) for entry in entries).decode()

    assert spelt(choice["logprobs"]["content"]) == f"{text}<|user|>"
    body = RESPONSES.body(include=["message.output_text.logprobs"], **reciter.say(text))
    _, message = RESPONSES.ask(reciter.server, body)["output"]
    assert spelt(message["content"][0]["logprobs"]) == "It is 𓀀"


def test_codex_tools_keep_their_kind_and_namespace(reciter):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "apply_patch", "description": "Patch.", "format": grammar},
        {
            "type": "namespace",
            "name": "mcp__sky",
            "description": "",
            "tools": [RESPONSES.tool(WEATHER)],
        },
    ]
    text = call("apply_patch", input=CODE) + call("mcp__sky__get_weather", city="7")
    body = RESPONSES.body() | {"tools": tools}
    before = reciter.prompt_of(RESPONSES.route, body)
    assert "start: PATCH" in before and "web_search" not in before
    reply = RESPONSES.ask(reciter.server, body | reciter.say(f"</think>{text}"))
    patch, weather = reply["output"]
    assert (patch["type"], patch["name"], patch["input"]) == (
        "custom_tool_call",
        "apply_patch",
        CODE,
    )
    assert (weather["namespace"], weather["name"]) == ("mcp__sky", "get_weather")
    assert weather["arguments"] == '{"city": "7"}'
    body["input"] += RESPONSES.follow(reply, ["done", "rain"])
    assert reciter.prompt_of(RESPONSES.route, body).startswith(f"{before}</think>{text}")


def test_a_tool_that_codex_finds_is_offered_without_losing_the_cache(reciter):
    search = {"type": "tool_search", "execution": "client", "description": "Find tools."}
    body = RESPONSES.body() | {"tools": [search | {"parameters": of_value(TEXT)}]}
    before, text = reciter.prompt_of(RESPONSES.route, body), call("tool_search", value=1)
    assert '{"name": "tool_search", "description": "Find tools."' in before
    (item,) = RESPONSES.ask(reciter.server, body | reciter.say(f"</think>{text}"))["output"]
    assert (item["type"], item["execution"]) == ("tool_search_call", "client")
    assert item["arguments"] == {"value": "1"}

    found = [{"type": "namespace", "name": "sky", "tools": [RESPONSES.tool(WEATHER)]}]
    result = {"type": "tool_search_output", "call_id": item["call_id"], "tools": found}
    body["input"] += [item, result] * 2
    listing = f"<tools>\n{json.dumps(WEATHER | {'name': 'sky__get_weather'})}\n</tools>"
    turn = f"</think>{text}<|observation|><tool_response>{listing}</tool_response>"
    expected = before + f"{turn}<|assistant|><think>" * 2
    assert reciter.prompt_of(RESPONSES.route, body) == expected
    said = reciter.say(f"</think>{call('sky__get_weather', city=7)}")
    (item,) = RESPONSES.ask(reciter.server, body | said)["output"]
    assert (item["namespace"], item["arguments"]) == ("sky", '{"city": "7"}')


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        ("bash_20250124", "bash", {"command": "true", "restart": True}),
        ("text_editor_20250124", "str_replace_editor", {"new_str": "1", "insert_line": 2}),
        ("text_editor_20250728", "str_replace_based_edit_tool", {"insert_text": "{}"}),
        ("memory_20250818", "memory", {"old_path": "1", "view_range": [1, -1]}),
        ("computer_20250124", "computer", {"text": "42", "coordinate": [3, 4]}),
        ("wait_20261101", "wait", {"timeout_seconds": 1.5}),
    ],
)
def test_anthropics_own_tools_are_described_to_the_model(reciter, kind, name, arguments):
    body = MESSAGES.body() | {"tools": [{"type": kind, "name": name}]}
    prompt = reciter.prompt_of(MESSAGES.route, body)
    (line,) = (line for line in prompt.splitlines() if line.startswith('{"name"'))
    assert set(json.loads(line)["parameters"]["properties"]) >= set(arguments)
    assert ("undo_edit" in line) == (name == "str_replace_editor")
    reply = MESSAGES.ask(reciter.server, body | reciter.say(f"</think>{call(name, **arguments)}"))
    assert MESSAGES.read(reply).calls == [(name, arguments)]


def toolset_lines(reciter, entry):
    prompt = reciter.prompt_of(MESSAGES.route, MESSAGES.body() | {"tools": [entry]})
    tools = (json.loads(line) for line in prompt.splitlines() if line.startswith('{"name"'))
    return {tool["name"]: tool["parameters"] for tool in tools}


@pytest.mark.parametrize("family", ["browser", "computer"])
def test_a_toolset_has_the_members_and_parameters_of_anthropics_sdk(reciter, family):
    names = get_args(getattr(anthropic.types, f"{family.title()}MemberName"))
    entry = {"type": f"{family}_toolset_20260801"}
    offered = toolset_lines(reciter, entry | {"configs": dict.fromkeys(names, {"enabled": True})})
    assert len(offered) == len(names)
    for name in names:
        model = getattr(anthropic.types, f"{family}_{name}_input".title().replace("_", ""))
        theirs, ours = model.model_json_schema(), offered[f"{family}__{name}"]
        assert set(ours["properties"]) == set(theirs["properties"])
        assert set(ours["required"]) == set(theirs.get("required", []))


def test_a_toolsets_calls_name_their_family_and_can_be_sent_back(reciter):
    entry = {"type": "browser_toolset_20260801", "configs": {"zoom": {"enabled": False}}}
    offered = toolset_lines(reciter, entry)
    assert "browser__find" in offered
    assert not {"browser__zoom", "browser__javascript_exec"} & set(offered)
    names = get_args(anthropic.types.ComputerMemberName)
    deferred = dict.fromkeys(names, {"defer_loading": True})
    computer = {"type": "computer_toolset_20260801", "configs": deferred}
    body = MESSAGES.body() | {"tools": [entry, computer]}
    calls = call("browser__hover", target='{"type": "ref", "ref": "ref_1"}')
    calls += call("computer__type", text="42")
    reply = MESSAGES.ask(reciter.server, body | reciter.say(f"</think>{calls}"))
    hover, typed = reply["content"]
    assert (hover["toolset_name"], hover["name"]) == ("browser", "hover")
    anthropic.types.BrowserHoverInput.model_validate(hover["input"])
    assert (typed["toolset_name"], typed["input"]) == ("computer", {"text": "42"})
    body["messages"] += MESSAGES.follow(reply, [[{"type": "browser_state", "tabs": []}], "Done."])
    prompt = reciter.prompt_of(MESSAGES.route, body)
    assert calls in prompt and '"tabs": []' in prompt and "computer__zoom" not in prompt
    refusal = reciter.server.post(MESSAGES.route, body | {"tools": [entry | {"configs": 1}]})
    assert refusal.status == 400 and "configs must be an object" in refusal.text


OPEN_THOUGHT = [{"type": "reasoning_text", "text": "First I add"}]


@pytest.mark.parametrize(
    ("api", "last"),
    [
        (CHAT, {"content": "<think>First I add"}),
        (CHAT, {"content": "", "reasoning_content": "First I add"}),
        (MESSAGES, {"content": "<think>First I add"}),
        (MESSAGES, {"content": [{"type": "thinking", "thinking": "First I add"}]}),
        (RESPONSES, {"type": "reasoning", "status": "incomplete", "content": OPEN_THOUGHT}),
    ],
)
def test_an_open_reasoning_can_be_continued(api, reciter, last):
    body = api.body(continue_final_message=True, add_generation_prompt=False)
    body[api.history].append({"role": "assistant"} | last)
    assert reciter.prompt_of(api.route, body).endswith("Hello<|assistant|><think>First I add")
    reply = api.ask(reciter.server, body | reciter.say(" them.</think>Four."))
    assert api.read(reply) == Reply(" them.", "Four.")


@pytest.mark.parametrize(
    ("api", "fields"), [(MESSAGES, {}), (CHAT, {"continue_final_message": True})]
)
def test_an_assistants_message_can_be_continued(api, reciter, fields):
    body = api.body(**fields)
    body["messages"].append({"role": "assistant", "content": "It is "})
    assert reciter.prompt_of(api.route, body).endswith("<|assistant|><think></think>It is ")
    assert api.read(api.ask(reciter.server, body | reciter.say("late."))) == Reply(text="late.")


def test_a_failure_comes_in_the_apis_own_shape(api, reciter):
    body = api.body(**reciter.say_outputs([(7, -1.0), (7, math.nan)]))
    plain = reciter.server.post(api.route, body)
    assert plain.status == 500 and "not finite" in plain.json()["error"]["message"]
    last = api.events(reciter.server, body)[-1]
    if api is RESPONSES:
        assert api.event_type.validate_python(last).type == "response.failed"
        assert last["response"]["error"]["message"] == plain.json()["error"]["message"]
    else:
        assert last == plain.json()
        assert last.get("type") == ("error" if api is MESSAGES else None)


def test_overflow_is_told_as_each_client_expects(api, reciter):
    body = api.body(" the" * CONTEXT)
    count = reciter.server.post_ok("/v1/messages/count_tokens", MESSAGES.body(" the" * CONTEXT))
    wording = f"prompt is too long: {count['input_tokens']} tokens > {CONTEXT - 1} maximum"
    response = reciter.server.post(api.route, body | {"stream": api is not RESPONSES})
    errors = [response.json()["error"]]
    assert response.status == 400
    if api is RESPONSES:
        errors.append(api.events(reciter.server, body)[-1]["response"]["error"])
    for error in errors:
        assert error["message"].startswith(wording)
        assert api is MESSAGES or error["code"] == "context_length_exceeded"
