"""The chat APIs on real workers, with drafts and the prefix cache at work."""

import os
import re
import signal

import pytest

from tests.support.chat_apis import APIS, CHAT, RESPONSES, WEATHER
from tests.support.server import Server

STORY = "Tell me a story about a whale."


@pytest.fixture(scope="module")
def server(install):
    with Server(install, device="cpu", context=1024) as running:
        yield running


def ask(api, server, question, limit=12, **fields):
    body = api.body(question, reasoning_effort="none", **{api.limit: limit}, **fields)
    return api.read(server.post_ok(api.route, body))


def test_every_api_samples_alike_and_obeys_each_field(server):
    def said(**fields):
        fields = {"temperature": 3, "top_p": 1, "seed": 5} | fields
        (text,) = {ask(api, server, STORY, **fields).text for api in APIS}
        return text

    greedy = said(temperature=0)
    assert said() != greedy
    assert said(top_k=1) == said(min_p=1) == greedy
    (token,) = server.post_ok("/tokenize", {"prompt": " the"})["tokens"]
    assert said(logit_bias={token: 100}) == " the" * 12
    # At this heat a bias leaves other tokens a chance, which each penalty then changes.
    biased = {"logit_bias": {token: 25}}
    plain = said(**biased).count(" the")
    assert said(frequency_penalty=2, **biased).count(" the") < plain
    assert said(repetition_penalty=2, **biased).count(" the") < plain
    assert said(presence_penalty=-2, **biased).count(" the") > plain


def test_alternatives(server):
    fields = {"temperature": 0, "top_logprobs": 2, "reasoning_effort": "none"}
    chat = CHAT.ask(server, CHAT.body(STORY, max_tokens=4, **fields))
    entries = chat["choices"][0]["logprobs"]["content"]
    for entry in entries:
        first, second = entry["top_logprobs"]
        assert first | {"top_logprobs": [first, second]} == entry
        assert second["logprob"] < first["logprob"]
    response = RESPONSES.ask(server, RESPONSES.body(STORY, max_output_tokens=4, **fields))
    assert len(entries) == 4 and response["output"][0]["content"][0]["logprobs"] == entries


def test_a_stop_string_cuts_inside_a_step_of_several_tokens(server):
    def accepted():
        return int(re.search(r'"accepted"} (\d+)', server.get("/metrics").text)[1])

    body = CHAT.body("Who are you?", temperature=0, reasoning_effort="none", logprobs=True)
    before = accepted()
    (whole,) = server.post_ok(CHAT.route, body | {"max_tokens": 16})["choices"]
    assert accepted() > before
    pieces = [entry["token"] for entry in whole["logprobs"]["content"]]
    for count in range(3, 10):
        text, stop = "".join(pieces[:count]), "".join(pieces[count - 3 : count])[1:]
        reply = CHAT.ask(server, body | {"stop": stop})
        assert CHAT.read(reply).text == text.removesuffix(stop)
        assert reply["usage"]["completion_tokens"] == count


def test_the_cache_holds_the_last_turn_and_the_tools(server):
    def usage(body):
        reply = server.post_ok(CHAT.route, body)
        return reply, reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    body = CHAT.body("Weather in Oslo?", [WEATHER], temperature=0)
    first, _ = usage(body)
    body["messages"] += CHAT.follow(first, ["Foggy, 7 C"])
    assert usage(body)[1] >= first["usage"]["total_tokens"] - 32
    assert usage(body | {"cache_prompt": False, "max_tokens": 1})[1] == 0
    other = CHAT.body("Hello", [WEATHER], max_tokens=1)
    assert usage(other)[1] > 100


def test_tool_choice_binds_the_model(server):
    def calls(question, **fields):
        return ask(CHAT, server, question, 40, tools=[WEATHER], temperature=0, **fields).calls

    assert calls("Weather in Oslo?") == [("get_weather", {"city": "Oslo"})]
    assert calls("Who are you?") == []
    assert calls("Who are you?", **CHAT.any_call)[0][0] == "get_weather"
    opening = server.post_ok("/tokenize", {"prompt": "<tool_call>"})["tokens"]
    body = CHAT.body("Weather in Oslo?", [WEATHER], temperature=0, return_token_ids=True)
    body["messages"] += CHAT.follow(server.post_ok(CHAT.route, body), ["Foggy, 7 C"])
    body["messages"].append({"role": "user", "content": "And in Paris?"})
    (reply,) = server.post_ok(CHAT.route, body | CHAT.no_call | {"max_tokens": 60})["choices"]
    assert opening[0] not in reply["token_ids"]


def test_a_chat_outlives_a_rank_and_the_status_says_so(install, server):
    body = CHAT.body(STORY, seed=1, max_tokens=60, ignore_eos=True, reasoning_effort="none")
    with Server(install, device="cpu", tp=2, context=1024) as pair:
        assert pair.get("/status").json()["recoveries"] == []
        victim = pair.worker_pids[1]
        chunks = pair.stream(CHAT.route, body | CHAT.stream_fields)
        first = next(chunks)
        os.kill(victim, signal.SIGKILL)
        reply = CHAT.join([first, *chunks, "[DONE]"])
        pair.post_ok(CHAT.route, body | {"max_tokens": 1})
        (recovery,) = pair.get("/status").json()["recoveries"]
    assert CHAT.read(reply) == CHAT.read(server.post_ok(CHAT.route, body))
    assert str(victim) in recovery["cause"]
    assert recovery["ranks"] == 2 and recovery["took_ms"] >= 0
