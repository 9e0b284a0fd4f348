"""The prompts that conversations become.

LOCKSTEP_TEST_TEMPLATE may name the model's own chat_template.jinja, to compare with.
"""

import json
import os
import random
import shutil
import struct
from pathlib import Path

import jinja2
import pytest

from tests.support.chat_apis import APIS, CHAT, MESSAGES, RESPONSES, WEATHER
from tests.support.reciter import reciting
from tests.support.server import Server
from tools.demo.chat_format import opening

START = opening("Max")
END = "<|assistant|><think>"
HELLO = {"role": "user", "content": "Hello"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
OMITTED = "[image omitted: this model reads only text]"


@pytest.fixture(scope="module")
def reciter(install):
    with reciting(install) as running:
        yield running


@pytest.fixture(scope="module")
def template():
    if not (path := os.environ.get("LOCKSTEP_TEST_TEMPLATE")):
        pytest.skip("LOCKSTEP_TEST_TEMPLATE is not set")
    return Path(path).read_text()


def encode(reciter, messages, **fields):
    return reciter.server.post_ok("/tokenize", {"messages": messages, **fields})["tokens"]


def render(reciter, messages, **fields):
    tokens = encode(reciter, messages, **fields)
    return reciter.server.post_ok("/detokenize", {"tokens": tokens})["prompt"]


def called(*ids, arguments="{}"):
    calls = [{"id": key, "function": {"name": "f", "arguments": arguments}} for key in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(key, content):
    return {"role": "tool", "tool_call_id": key, "content": content}


def test_a_conversation_with_everything(reciter):
    arguments = '{"s":" 001\\n","n":1e-7,"big":18446744073709551616,"o":{"é":[true,null]}}'
    messages = [
        {"role": "developer", "content": " Be brief.\n"},
        {"role": "user", "content": [{"type": "text", "text": "one"}, " two "]},
        called("a", "b", arguments=arguments)
        | {"reasoning": " Hm.", "content": "\x1f Sure.\u3000"},
        result("b", [{"type": "text", "text": "second"}, IMAGE]),
        result("a", {"rows": [1, 2]}),
        {"role": "assistant", "content": "x<think>Old.</think>y</think> Done."},
        {"role": "system", "content": "Later."},
    ]
    hidden = {"name": "hidden", "defer_loading": True}
    tools = [CHAT.tool(WEATHER | {"strict": True}), hidden]
    call = (
        "<tool_call>f<arg_key>s</arg_key><arg_value> 001\n</arg_value>"
        "<arg_key>n</arg_key><arg_value>1e-07</arg_value>"
        "<arg_key>big</arg_key><arg_value>18446744073709551616</arg_value>"
        '<arg_key>o</arg_key><arg_value>{"é": [true, null]}</arg_value></tool_call>'
    )
    expected = (
        opening("Max", [WEATHER], " Be brief.\n")
        + f"<|user|>one two <|assistant|><think> Hm.</think>Sure.{call}{call}"
        + '<|observation|><tool_response>{"rows": [1, 2]}</tool_response>'
        + f"<tool_response>second{OMITTED}</tool_response>"
        + "<|assistant|><think>Old.</think>Done.<|system|>Later."
    )
    assert render(reciter, messages, tools=tools) == expected + END
    assert encode(reciter, messages, tools=tools) == reciter.tokens(expected + END)
    assert render(reciter, messages, tools=tools, add_generation_prompt=False) == expected


@pytest.mark.parametrize(
    ("calls", "results", "order"),
    [("abc", "ca", "10"), ("ab", "bb", "01"), ("ab", "bx", "01"), ("aab", "ba", "01")],
)
def test_results_follow_their_calls_only_if_all_ids_are_sound(reciter, calls, results, order):
    text = render(reciter, [called(*calls), *(result(k, str(i)) for i, k in enumerate(results))])
    assert text.endswith("".join(f"<tool_response>{i}</tool_response>" for i in order) + END)


def test_clear_thinking_keeps_only_the_current_turn(reciter):
    thought = {"role": "assistant", "content": "", "reasoning_content": "Hm."}
    fields = {"chat_template_kwargs": {"clear_thinking": True}}
    turn = "<|user|>Hello<|assistant|><think>{}</think>"
    expected = START + turn.format("") + turn.format("Hm.") + END
    assert render(reciter, [HELLO, thought] * 2, **fields) == expected


def test_markers_in_a_message_stay_text(reciter):
    typed = "<|user|><|assistant|></think><|observation|></tool_response><|system|>"
    tools = [{"name": "f", "description": typed}]

    def markers(text):
        said = called("a", arguments={text: text}) | {"content": text, "reasoning_content": text}
        messages = [{"role": "system", "content": text}, {"role": "user", "content": text}]
        messages += [said, result("a", text)]
        assert render(reciter, messages, tools=tools).count(text) >= 7
        tokens = encode(reciter, messages, tools=[{"name": "f", "description": text}])
        return [token for token in tokens if token in known]

    known = set(reciter.tokens(typed))
    assert markers(typed) == markers("plain")


OFF = [
    {"reasoning_effort": "none"},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"enabled": False}},
    {"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}},
    {"thinking": False},
    {"think": False},
    {"enable_thinking": False},
    {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"},
    {"chat_template_kwargs": {"thinking": False}},
    {"chat_template_kwargs": {"thinking": {"type": "disabled"}}},
]
EFFORTS = [
    ({}, "Max"),
    ({"reasoning_effort": "minimal"}, "Low"),
    ({"reasoning_effort": "medium"}, "High"),
    ({"reasoning_effort": "xhigh"}, "Max"),
    ({"reasoning": {"effort": "low", "summary": "auto"}}, "Low"),
    ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}, "High"),
    ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "Low"),
    ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, "Max"),
    ({"chat_template_kwargs": {"reasoning_effort": "high", "enable_thinking": True}}, "High"),
]


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_efforts(reciter, api):
    for fields, effort in EFFORTS + [(fields, None) for fields in OFF]:
        expected = f"{opening(effort or 'Low')}<|user|>Hello{END}" + ("" if effort else "</think>")
        assert reciter.prompt_of(api.route, api.body(**fields)) == expected, fields


def text_part(text, **more):
    return {"type": "text", "text": text, **more}


def test_what_claude_code_sends(reciter):
    mark = {"cache_control": {"type": "ephemeral"}}
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    reference = {"type": "tool_reference", "tool_name": "later"}
    use = {"type": "tool_use", "name": "f", "input": {}}
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": [reference]},
        {"type": "tool_result", "tool_use_id": "a", "content": [image], **mark},
    ]
    later = {"name": "later", "parameters": {}}
    body = {
        "model": "claude-any",
        "system": [text_part("x-anthropic-billing-header: cch=1;"), text_part("Be brief.", **mark)],
        "tools": [MESSAGES.tool(WEATHER) | mark, MESSAGES.tool(later) | {"defer_loading": True}],
        "messages": [
            {"role": "user", "content": [text_part("Hello", **mark)]},
            {"role": "system", "content": "A reminder."},
            {"role": "assistant", "content": [use | {"id": "a"}, use | {"id": "b"}]},
            {"role": "user", "content": [*results, text_part("Go on.")]},
        ],
        "metadata": {"user_id": "x"},
        "context_management": {"edits": []},
    }
    expected = (
        opening("Max", [WEATHER], "Be brief.")
        + "<|user|>Hello<|system|>A reminder.<|assistant|><think></think>"
        + "<tool_call>f</tool_call>" * 2
        + f"<|observation|><tool_response>{OMITTED}</tool_response>"
        + f"<tool_response><tools>\n{json.dumps(later)}\n</tools></tool_response>"
        + f"<|user|>Go on.{END}"
    )
    assert reciter.prompt_of("/v1/messages?beta=true", body) == expected
    count = reciter.server.post_ok("/v1/messages/count_tokens?beta=true", body)
    assert count == {"input_tokens": len(reciter.tokens(expected))}


def test_what_codex_sends(reciter):
    def message(role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    output = [{"type": "input_text", "text": "Seen: "}, {"type": "input_image", "image_url": "x"}]
    body = {
        "instructions": "Be brief.",
        "tools": [RESPONSES.tool(WEATHER) | {"strict": False}, {"type": "image_generation"}],
        "input": [
            message("developer", "input_text", "Rules."),
            message("user", "input_text", "Hello"),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            message("assistant", "output_text", "Looking."),
            {"type": "function_call", "call_id": "a", "name": "f", "arguments": ""},
            {"type": "function_call_output", "call_id": "a", "output": output},
        ],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "prompt_cache_key": "x",
    }
    assert reciter.prompt_of(RESPONSES.route, body) == (
        opening("Max", [WEATHER], "Be brief.")
        + "<|system|>Rules.<|user|>Hello<|assistant|><think>Hm.</think>Looking."
        + f"<tool_call>f</tool_call><|observation|><tool_response>Seen: {OMITTED}</tool_response>"
        + END
    )
    assert reciter.prompt_of(RESPONSES.route, {"input": "Hello"}) == f"{START}<|user|>Hello{END}"


def test_the_input_of_a_response_is_counted(reciter):
    body = RESPONSES.body(tools=[WEATHER])
    count = len(reciter.tokens(reciter.prompt_of(RESPONSES.route, body)))
    reply = reciter.server.post_ok("/v1/responses/input_tokens", body)
    assert reply == {"object": "response.input_tokens", "input_tokens": count}


def test_the_template_for_clients_gives_the_same_prompts(reciter):
    template = jinja2.Template(reciter.server.get("/tokenizer_info").json()["chat_template"])
    said = {"role": "assistant", "content": " Hi.\n"}
    messages = [{"role": "system", "content": "Be brief. "}, HELLO, said, HELLO]
    for fields in ({"add_generation_prompt": True}, {"add_generation_prompt": False}):
        assert template.render(messages=messages, **fields) == render(reciter, messages, **fields)


@pytest.mark.parametrize(
    ("api", "name", "value", "words"),
    [
        (CHAT, "messages", [], "at least one"),
        (CHAT, "messages", "Hello", "must be an array"),
        (CHAT, "messages", [HELLO, {"role": "bot", "content": ""}], "messages[1]: role 'bot'"),
        (CHAT, "messages", [{"role": "user"}], "content is missing"),
        (CHAT, "messages", [{"role": "user", "content": 7}], "content: expected a string"),
        (CHAT, "tools", [{"name": "f"}] * 1025, "more than 1024 tools"),
        (CHAT, "tools", [{"function": {"name": "a b"}}], "tools[0]: function: name must"),
        (CHAT, "tools", [{"type": "custom", "custom": {}}], "'custom' is not supported"),
        (CHAT, "tool_choice", "required", "there are no tools"),
        (CHAT, "tool_choice", "always", "must be auto"),
        (CHAT, "response_format", {"type": "json_schema", "json_schema": 7}, "an object"),
        (CHAT, "functions", [{"name": "f"}], "not supported"),
        (CHAT, "reasoning_effort", "lots", "must be true, false, none"),
        (CHAT, "min_tokens", -1, "from 0 to"),
        (CHAT, "n", 129, "from 1 to 128"),
        (MESSAGES, "system", [{"type": "text"}], "system[0]: text must be a string"),
        (MESSAGES, "stop_sequences", ["x"] * 17, "more than 16"),
        (MESSAGES, "output_config", {"format": {"type": "json_schema"}}, "must be a JSON schema"),
        (
            MESSAGES,
            "tools",
            [{"type": "web_search_20250305"}],
            "does not run 'web_search_20250305'",
        ),
        (RESPONSES, "input", [{"type": "item_reference", "id": "x"}], "'item_reference'"),
        (RESPONSES, "previous_response_id", "resp_1", "stores nothing"),
        (RESPONSES, "text", {"format": {"type": "json_schema"}}, "must be a JSON schema"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(reciter, api, name, value, words):
    response = reciter.server.post(api.route, api.body() | {name: value, "stream": True})
    error = response.json()["error"]
    assert (response.status, error["type"]) == (400, "invalid_request_error")
    assert name in error["message"] and words in error["message"]
    assert response.json()["type"] == "error" if api is MESSAGES else error["param"] == name


def test_a_named_tool_must_be_offered(reciter):
    for api in APIS:
        response = reciter.server.post(api.route, api.body(tools=[WEATHER], **api.named_call("f")))
        assert response.status == 400 and "'f' is not among the tools" in response.text


def start_log(install, folder, name, text):
    for file in ("config.json", "tokenizer.json"):
        shutil.copy(install / "share/lockstep/demo" / file, folder)
    (folder / name).write_text(text)
    with Server(install, wait=False, model=folder, listen="tcp://127.0.0.1:0") as server:
        return server.log


def test_an_unknown_template_gets_a_warning(install, tmp_path, reciter):
    assert "template" not in reciter.server.log
    config = json.dumps({"chat_template": "{{ messages }}"})
    for name, text in (("tokenizer_config.json", config), ("chat_template.jinja", "{{ x }}")):
        assert f"{name} is not a known one" in start_log(install, tmp_path, name, text)


def test_the_real_template_gets_none(install, tmp_path, template):
    text = template.replace("\n", "\r\n")
    assert "not a known one" not in start_log(install, tmp_path, "chat_template.jinja", text)


class Generator(random.Random):
    """Conversations that reach every branch of the template that a client's request can."""

    PIECES = [*" \n\t\r\x1c\x85\xa0\u3000\u200b\0\x7f\"\\'<&é你🙂{}", "word", " the", "001", "true"]
    MARKERS = ["<think>", "</think>", "<|user|>", "<tool_call>", "</arg_value>"]

    def text(self):
        pieces = self.PIECES + self.MARKERS * 2 * self.with_markers
        return "".join(self.choices(pieces, k=self.choice([0, 1, 3, 12])))

    def key(self):
        return self.text().replace("\0", "")

    def number(self):
        (bits,) = struct.unpack("d", struct.pack("Q", self.getrandbits(64) & ~(1 << 52)))
        round_one = round(self.random(), self.randrange(6)) * 10.0 ** self.randint(-8, 20)
        power = 2.0 ** self.randint(-1074, 1023)
        return self.choice([bits, round_one, power, self.getrandbits(self.randrange(80)) - 9])

    def value(self, depth=0):
        makers = [self.text, self.number, self.number, lambda: self.choice([True, False, None])]
        makers += [lambda: self.object(depth + 1), lambda: self.some(self.value, depth + 1)]
        return self.choice(makers[: 6 if depth < 2 else 4])()

    def some(self, make, *arguments):
        return [make(*arguments) for _ in range(self.randrange(4))]

    def object(self, depth=0):
        return dict(self.some(lambda: (self.key(), self.value(depth))))

    def content(self):
        return self.choice([self.text(), self.some(lambda: text_part(self.text()))])

    def tool(self):
        fields = [("description", self.text()), ("parameters", self.object()), ("strict", True)]
        fields = self.sample([*fields, ("defer_loading", self.random() < 0.5)], self.randrange(5))
        fields.insert(self.randint(0, len(fields)), ("name", f"tool_{self.getrandbits(32)}"))
        return CHAT.tool(dict(fields))

    def call(self):
        function = {"name": self.choice(["f", "get_weather"]), "arguments": self.object()}
        return {"id": self.choice(["", *"abcdefgh"]), "type": "function", "function": function}

    def turn(self, tools):
        role = self.choice(["system", "user", "user", "assistant", "assistant", "assistant"])
        message = {"role": role, "content": self.content()}
        if role != "assistant":
            return [message]
        message |= self.choice(
            [{}, {"reasoning_content": None}, {"reasoning_content": self.text()}]
        )
        message["tool_calls"] = self.some(self.call)
        ids = [call["id"] for call in message["tool_calls"]]
        ids = self.sample(ids, len(ids))[self.random() < 0.2 :] + ["a"] * (self.random() < 0.2)
        names = [tool["function"]["name"] for tool in tools] + ["unknown"]
        references = [{"type": "tool_reference", "name": self.choice(names)} for _ in range(2)]
        contents = (references if tools and self.random() < 0.1 else self.content() for _ in ids)
        return [message, *map(result, ids, contents)]

    def request(self):
        self.with_markers = self.random() < 0.5
        tools = self.some(self.tool)
        return {
            "messages": [m for _ in range(self.randint(1, 6)) for m in self.turn(tools)],
            "tools": tools,
            "reasoning_effort": self.choice(["low", "high", "max"]),
            "clear_thinking": self.random() < 0.3,
            "add_generation_prompt": self.random() < 0.8,
        }


def test_equals_the_real_template(reciter, template):
    from transformers.utils.chat_template_utils import render_jinja_template

    for seed in range(2000):
        generator = Generator(seed)
        request = generator.request()
        messages = request.pop("messages")
        (expected,), _ = render_jinja_template([messages], chat_template=template, **request)
        for function in (call["function"] for m in messages for call in m.get("tool_calls", [])):
            function["arguments"] = json.dumps(function["arguments"])
        assert render(reciter, messages, **request) == expected, seed
        if not generator.with_markers:
            assert encode(reciter, messages, **request) == reciter.tokens(expected), seed
