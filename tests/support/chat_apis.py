"""The three chat APIs behind one interface. Every object that passes through here is checked
against the official SDKs' own types."""

import json
from dataclasses import dataclass, field

import anthropic.types
import jiter
import openai.types.chat
import openai.types.responses
from pydantic import TypeAdapter

from tests.support.server import Server

WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather for a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


@dataclass
class Reply:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments); text if they are not JSON
    cut_off: bool = False


def parse_events(text):
    """A stream's objects. A named event must be named after its object's type."""
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.splitlines())
        if "data" in fields:
            events.append(
                fields["data"] if fields["data"] == "[DONE]" else json.loads(fields["data"])
            )
            assert "event" not in fields or fields["event"] == events[-1]["type"]
    return events


def without_ids(value):
    if isinstance(value, list):
        return [without_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    # Whether the cache was hit differs too, between a request and its repetition.
    varying = ("id", "call_id", "created", "created_at", "cached_tokens")
    return {key: without_ids(item) for key, item in value.items() if key not in varying}


def _arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


class Api:
    def __repr__(self):
        return self.name

    def body(self, question="Hello", tools=(), **fields):
        history = {self.history: [{"role": "user", "content": question}]}
        return {**history, "tools": [self.tool(tool) for tool in tools], **fields}

    def events(self, server: Server, body):
        response = server.post(self.route, {**body, **self.stream_fields})
        assert response.status == 200, response.text
        assert response.headers.get_content_type() == "text/event-stream"
        return parse_events(response.text)

    def ask(self, server: Server, body):
        """The plain reply, once it is known to equal the streamed one."""
        plain = server.post_ok(self.route, body)
        self.reply_type.model_validate(plain)
        streamed = self.join(self.events(server, body))
        assert self.comparable(streamed) == self.comparable(plain)
        return plain

    def comparable(self, reply):
        return without_ids(reply)


class Chat(Api):
    name, route, history, limit, stop = (
        "chat",
        "/v1/chat/completions",
        "messages",
        "max_tokens",
        "stop",
    )
    stream_fields = {"stream": True, "stream_options": {"include_usage": True}}
    reply_type = openai.types.chat.ChatCompletion
    no_call, any_call = {"tool_choice": "none"}, {"tool_choice": "required"}
    one_call = {"parallel_tool_calls": False}

    def tool(self, tool):
        return {"type": "function", "function": tool}

    def named_call(self, name):
        return {"tool_choice": {"type": "function", "function": {"name": name}}}

    def _merge(self, whole, piece):
        for key, value in piece.items():
            if key == "tool_calls":
                calls = whole.setdefault(key, [])
                assert len({call["index"] for call in value}) == len(value)
                for call in value:
                    if (index := call.pop("index")) == len(calls):
                        assert call["id"] and call["function"]["name"]
                        calls.append({})
                    self._merge(calls[index], call)
            elif whole.get(key) is None:
                whole[key] = value
            elif isinstance(value, dict):
                self._merge(whole[key], value)
            else:
                whole[key] += value

    def join(self, events):
        *chunks, last, done = events
        assert (last["choices"], done) == ([], "[DONE]")
        choices = {}
        for chunk in chunks:
            openai.types.chat.ChatCompletionChunk.model_validate(chunk)
            (piece,) = chunk["choices"]
            whole = choices.setdefault(piece.pop("index"), {"message": {}, "finish_reason": None})
            assert whole["finish_reason"] is None
            self._merge(whole["message"], piece.pop("delta"))
            self._merge(whole, piece)
        for choice in choices.values():
            choice["message"].setdefault(
                "content", None if "tool_calls" in choice["message"] else ""
            )
        listed = [{"index": index, **choices[index]} for index in sorted(choices)]
        return last | {"object": "chat.completion", "choices": listed}

    def read(self, reply, index=0):
        message, reason = (reply["choices"][index][key] for key in ("message", "finish_reason"))
        functions = [call["function"] for call in message.get("tool_calls", [])]
        assert reason in ("length", "tool_calls" if functions else "stop")
        calls = [(function["name"], _arguments(function["arguments"])) for function in functions]
        text = message["content"] or ""
        return Reply(message.get("reasoning_content", ""), text, calls, reason == "length")

    def follow(self, reply, results):
        """The reply and its calls' results, as history."""
        message = reply["choices"][0]["message"]
        pairs = zip(message.get("tool_calls", []), results, strict=True)
        return [message] + [
            {"role": "tool", "tool_call_id": call["id"], "content": text} for call, text in pairs
        ]


class Messages(Api):
    name, route, history = "messages", "/v1/messages", "messages"
    limit, stop = "max_tokens", "stop_sequences"
    stream_fields = {"stream": True}
    reply_type = anthropic.types.Message
    event_type = TypeAdapter(anthropic.types.RawMessageStreamEvent)
    no_call, any_call = {"tool_choice": {"type": "none"}}, {"tool_choice": {"type": "any"}}
    one_call = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}

    def tool(self, tool):
        return {"input_schema" if key == "parameters" else key: tool[key] for key in tool}

    def named_call(self, name):
        return {"tool_choice": {"type": "tool", "name": name}}

    def join(self, events):
        events = [event for event in events if event["type"] != "ping"]
        for event in events:
            self.event_type.validate_python(event)
        start, *middle, last, stop = events
        assert stop["type"] == "message_stop"
        blocks, block = [], None
        for event in middle:
            assert event["index"] == len(blocks)
            assert (block is None) == (event["type"] == "content_block_start")
            if block is None:
                block = event["content_block"]
            elif event["type"] == "content_block_delta":
                (key,) = set(event["delta"]) - {"type"}
                block[key] = block.get(key, "") + event["delta"][key]
            else:
                if text := block.pop("partial_json", None):
                    block["input"] = jiter.from_json(text.encode(), partial_mode=True)
                blocks, block = [*blocks, block], None
        assert block is None
        return start["message"] | last["delta"] | {"content": blocks, "usage": last["usage"]}

    def comparable(self, reply):
        usage = reply["usage"]
        tokens = usage["input_tokens"] + usage["cache_read_input_tokens"], usage["output_tokens"]
        return without_ids(reply) | {"usage": tokens}

    def read(self, reply):
        blocks, reason = reply["content"], reply["stop_reason"]
        calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        assert reason in ("max_tokens", "stop_sequence", "tool_use" if calls else "end_turn")
        texts = ("".join(block.get(key, "") for block in blocks) for key in ("thinking", "text"))
        return Reply(*texts, calls, reason == "max_tokens")

    def follow(self, reply, results):
        calls = [block for block in reply["content"] if block["type"] == "tool_use"]
        blocks = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": text}
            for call, text in zip(calls, results, strict=True)
        ]
        turns = [{"role": "assistant", "content": reply["content"]}]
        return turns + [{"role": "user", "content": blocks}] * bool(blocks)


class Responses(Api):
    name, route, history = "responses", "/v1/responses", "input"
    limit, stop = "max_output_tokens", "stop"
    stream_fields = {"stream": True}
    reply_type = openai.types.responses.Response
    event_type = TypeAdapter(openai.types.responses.ResponseStreamEvent)
    no_call, any_call, one_call = Chat.no_call, Chat.any_call, Chat.one_call

    def tool(self, tool):
        return {"type": "function", **tool}

    def named_call(self, name):
        return {"tool_choice": {"type": "function", "name": name}}

    @staticmethod
    def _text(item):
        if item["type"] == "tool_search_call":
            return ""
        return (
            item["content"][0]["text"]
            if "content" in item
            else item.get("arguments", item.get("input"))
        )

    def join(self, events):
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert events[0]["type"] == "response.created"
        items, item_id, text = [], None, ""
        for event in events:
            self.event_type.validate_python(event)
            assert event.get("output_index", len(items)) == len(items)
            assert event.get("item_id", item_id) == item_id
            text += event.get("delta", "")
            if event["type"] == "response.output_item.added":
                item_id = event["item"]["id"]
            elif event["type"] == "response.output_item.done":
                assert (event["item"]["id"], self._text(event["item"])) == (item_id, text)
                items, text = [*items, event["item"]], ""
        response = events[-1]["response"]
        assert (events[-1]["type"], response["output"]) == (f"response.{response['status']}", items)
        return response

    def read(self, reply):
        def texts(kind):
            return "".join(self._text(item) for item in reply["output"] if item["type"] == kind)

        calls = [item for item in reply["output"] if "call_id" in item]
        calls = [(item["name"], _arguments(self._text(item))) for item in calls]
        return Reply(texts("reasoning"), texts("message"), calls, reply["status"] == "incomplete")

    def follow(self, reply, results):
        calls = [item for item in reply["output"] if "call_id" in item]
        return reply["output"] + [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": text}
            for call, text in zip(calls, results, strict=True)
        ]


CHAT, MESSAGES, RESPONSES = APIS = Chat(), Messages(), Responses()
# These routes count the tokens of each API's body.
COUNTERS = {
    CHAT: "/tokenize",
    MESSAGES: "/v1/messages/count_tokens",
    RESPONSES: "/v1/responses/input_tokens",
}
