"""GLM's chat format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

EFFORTS = ("Low", "High", "Max")

_TOOLS_BLOCK = """
# Tools

You may call one or more functions to assist with the user query.

You are provided with function signatures within <tools></tools> XML tags:
<tools>
%s</tools>

For each function call, output the function name and arguments within the following XML format:
%s"""


@dataclass(frozen=True)
class Call:
    """A tool call, and what the tool answers."""

    name: str
    arguments: Mapping[str, str]
    result: str


@dataclass(frozen=True)
class Exchange:
    """A user's message and all that follows until the next one.

    `thoughts` are sentences of reasoning; a higher effort shows more of them.
    """

    question: str
    thoughts: Sequence[str]
    answer: str
    calls: Sequence[Call] = ()


def _arguments(arguments: Mapping[str, str]) -> str:
    return "".join(
        f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"
        for key, value in arguments.items()
    )


def opening(effort: str, tools: Sequence[Mapping[str, object]] = (), system: str = "") -> str:
    text = f"[gMASK]<sop><|system|>Reasoning Effort: {effort}"
    if tools:
        listing = "".join(json.dumps(tool, ensure_ascii=False) + "\n" for tool in tools)
        example = _arguments({f"{{arg-key-{n}}}": f"{{arg-value-{n}}}" for n in (1, 2)})
        call = f"<tool_call>{{function-name}}{example}...</tool_call>"
        text += "<|system|>" + _TOOLS_BLOCK % (listing, call)
    return f"{text}<|system|>{system}" if system else text


def render(exchange: Exchange, sentences: int) -> str:
    """The exchange with the first `sentences` of its reasoning."""
    reasoning = " ".join(exchange.thoughts[:sentences])
    text = f"<|user|>{exchange.question}<|assistant|><think>{reasoning}</think>"
    if exchange.calls:
        for call in exchange.calls:
            text += f"<tool_call>{call.name}{_arguments(call.arguments)}</tool_call>"
        text += "<|observation|>"
        for call in exchange.calls:
            text += f"<tool_response>{call.result}</tool_response>"
        reasoning = "The tool has answered." if sentences else ""
        text += f"<|assistant|><think>{reasoning}</think>"
    return text + exchange.answer
