"""Images on the three chat APIs: where they go in the prompt, and what becomes of unusable ones."""

import base64
import contextlib
import re
import struct

import numpy as np
import pytest

from tests.support.chat_apis import APIS, CHAT, COUNTERS, MESSAGES, RESPONSES
from tests.support.completions import metrics
from tests.support.images import (
    data_url,
    file_of,
    image_part,
    noise,
    text_part,
    tool_turn,
    url_part,
    with_processor,
)
from tests.support.raw_http import await_arrival, connect, post_bytes, send_post
from tests.support.scripted import OFFER, result, scripted_group
from tests.support.server import REQUEST_SECONDS, wait_until
from tests.support.viewer import viewing

MIB = 1 << 20
FIRST_IMAGE_TOKEN = 1 << 30
SHOTS = [noise(112, 28 * columns, seed=columns) for columns in (4, 5, 6)]
FILES = [file_of(shot) for shot in SHOTS]
NEXT = {"role": "user", "content": "Go on."}
BLIND = "[image omitted: this model reads only text]"


@pytest.fixture(scope="module")
def viewer(install, seeing_checkpoint):
    with viewing(install, seeing_checkpoint) as running:
        yield running


def says(*parts):
    return {"role": "user", "content": list(parts)}


def prompt_of(viewer, api, history):
    """The worker's prompt as text, in which an image's tokens are written as their number."""
    (marker,) = viewer.server.post_ok("/tokenize", {"prompt": "<|image|>"})["tokens"]
    ids = [
        marker if token >= FIRST_IMAGE_TOKEN else token for token in viewer.look(api, history)[0]
    ]
    text = viewer.server.post_ok("/detokenize", {"tokens": ids})["prompt"]
    return re.sub(r"(<\|image\|>)+", lambda run: str(run[0].count("image")), text)


def shown(tokens):
    return f"<|begin_of_image|>{tokens}<|end_of_image|>"


def refusal_of(viewer, api, history):
    response = viewer.server.post(api.route, {api.history: history})
    assert response.status == 400, response.text
    return response.json()["error"]["message"]


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_images_stand_where_the_template_puts_them_and_are_counted(viewer, api):
    first, second, third = (image_part(api.name, file) for file in FILES)
    history = [says(text_part(api.name, "See "), first, text_part(api.name, " <|image|>"))]
    history += tool_turn(api.name, {"a": [second], "b": [text_part(api.name, "Got "), third]})
    prompt = prompt_of(viewer, api, history)
    assert f"<|user|>See {shown(16)} 1<|assistant|>" in prompt
    results = f"{shown(20)}</tool_response><tool_response>Got {shown(24)}</tool_response>"
    assert f"<|observation|><tool_response>{results}<|assistant|>" in prompt

    tokens, canvases = viewer.look(api, history)
    assert sum(token >= FIRST_IMAGE_TOKEN for token in tokens) == 16 + 20 + 24
    assert all(np.array_equal(*pair) for pair in zip(canvases, SHOTS, strict=True))
    counted = viewer.server.post_ok(COUNTERS[api], {api.history: history})
    assert counted["count" if api is CHAT else "input_tokens"] == len(tokens)
    if api is CHAT:
        (marker,) = viewer.server.post_ok("/tokenize", {"prompt": "<|image|>"})["tokens"]
        assert counted["tokens"] == [marker if x >= FIRST_IMAGE_TOKEN else x for x in tokens]


def test_an_image_is_its_pixels_however_they_are_packed(viewer):
    plain = base64.b64encode(FILES[0]).decode()
    parts = [
        {"type": "image_url", "image_url": data_url(FILES[0])},
        url_part("chat", plain),
        url_part("chat", "DATA:;charset=x;base64," + base64.encodebytes(FILES[0]).decode()),
        url_part("chat", base64.urlsafe_b64encode(FILES[0]).decode().rstrip("=")),
        {"type": "image", "data": plain, "mimeType": "image/png"},
        {"type": "computer_screenshot", "image_url": data_url(FILES[0])},
        image_part("chat", file_of(SHOTS[0].convert("RGBA"), "WEBP", lossless=True)),
    ]
    expected = viewer.look(CHAT, [says(image_part("chat", FILES[0]))])[0]
    for part in parts:
        assert viewer.look(CHAT, [says(part)])[0] == expected

    touched = SHOTS[0].copy()
    touched.putpixel((111, 111), tuple(value ^ 1 for value in touched.getpixel((111, 111))))
    other = viewer.look(CHAT, [says(image_part("chat", file_of(touched)))])[0]
    assert sum(a != b for a, b in zip(other, expected, strict=True)) == 16


UNUSABLE = {
    "it is a damaged PNG: the file ends early": lambda api: image_part(api, FILES[0][:999]),
    "it is empty": lambda api: image_part(api, b""),
    "it is SVG; send PNG": lambda api: image_part(api, b"<svg></svg>"),
    "it is an MP4 or QuickTime video": lambda api: image_part(api, b"\0\0\0\x18ftypmp42"),
    "it is not a PNG, JPEG, WebP or GIF file": lambda api: image_part(api, b"Hello"),
    "its data: URL does not hold valid base64": lambda api: url_part(api, "data:image/png,%89"),
    "it is a remote URL": lambda api: url_part(api, "https://images.invalid/cat.png"),
    "it is a path": lambda api: url_part(api, "file:///missing/cat.png"),
    "it is not valid base64, and this server opens no path": lambda api: url_part(api, "cat.png"),
    "it names a file_id": lambda _: {"type": "input_image", "file_id": "file-1"},
    "it holds neither base64 nor": lambda _: {"type": "image_url", "image_url": {}},
    "this server reads only text and still images": lambda _: {"type": "video_url"},
}


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_an_unusable_image_is_refused_only_while_the_user_has_just_sent_it(viewer, api):
    for cause, make in UNUSABLE.items():
        part = make(api.name)
        message = says(image_part(api.name, FILES[0]), part)
        name, kind = ("video 1", "file") if "video" in part["type"] else ("image 2", "image")
        assert f"{api.history}[1]: {name}: {cause}" in refusal_of(viewer, api, [NEXT, message])
        line = f"[{kind} omitted: {cause}"
        assert shown(16) + line in prompt_of(viewer, api, [message, NEXT])
        answered = [message, *tool_turn(api.name, {"a": [part]})]
        assert prompt_of(viewer, api, answered).count(line) == 2


def test_an_image_beside_a_tool_result_or_before_a_prefill_is_the_users_newest(viewer):
    bad = image_part("messages", b"")
    called, answered = tool_turn("messages", {"a": "Done."})
    answered["content"] = [bad, *answered["content"], text_part("messages", "And?")]
    assert "messages[2]: image 1" in refusal_of(viewer, MESSAGES, [NEXT, called, answered])
    prefill = {"role": "assistant", "content": "It shows"}
    assert "messages[0]: image 1" in refusal_of(viewer, MESSAGES, [says(bad), prefill])


def test_the_oldest_images_are_left_out_past_the_limit(viewer):
    dot = image_part("chat", file_of(noise(1, 1)))
    body = {"messages": [says(dot, dot), says(*[dot] * 1023)]}
    tokens = viewer.server.post_ok("/tokenize", body)["tokens"]
    text = viewer.server.post_ok("/detokenize", {"tokens": tokens})["prompt"]
    assert text.count("<|begin_of_image|>") == 1024
    assert "<|user|>[image omitted: a request may have only 1024 images]<|begin_of" in text
    assert "only 1024 images" in refusal_of(viewer, CHAT, [says(*[dot] * 1025)])


def test_images_that_overflow_the_context_get_the_usual_error(install, seeing_checkpoint):
    screen = image_part("responses", file_of(noise(1, 1, "L").resize((1400, 1400)), "GIF"))
    with viewing(install, seeing_checkpoint, context=2000) as viewer:
        for count in (1, 20):
            assert "prompt is too long" in refusal_of(viewer, RESPONSES, [says(*[screen] * count)])


@pytest.mark.parametrize(
    ("settings", "flags", "cause"),
    [
        ({}, {"vision": "off"}, "it runs with --vision off"),
        ({}, {"has_vision": False}, "its checkpoint has no vision tower"),
        ({"patch_size": 16}, {}, "processor_config.json: patch_size must be 14"),
        ({"image_std": [1, 0, 1]}, {}, "processor_config.json: image_std must be 3 numbers"),
        (None, {}, "vision_config"),
    ],
    ids=["off", "no-tensors", "patch-size", "deviation", "demo"],
)
def test_a_model_that_cannot_see_says_why(
    install, seeing_checkpoint, tmp_path, settings, flags, cause
):
    is_demo = settings is None
    model = None if is_demo else with_processor(seeing_checkpoint, tmp_path / "model", **settings)
    message = says(image_part("chat", FILES[0]))
    with viewing(install, model, **flags) as viewer:
        refusal = refusal_of(viewer, CHAT, [message])
        assert "image 1: this model reads only text: " in refusal and cause in refusal
        assert f"<|user|>{BLIND}<|user|>Go on." in prompt_of(viewer, CHAT, [message, NEXT])
        assert ("will take no images" in viewer.server.log) == bool(settings)


def test_decoding_neither_delays_nor_crowds_out_other_clients(viewer):
    server, dot = viewer.server, file_of(noise(1, 1), "GIF")
    vast = dot[:6] + struct.pack("<2H", 8192, 8192) + dot[10:]
    slow = [says(*(image_part("chat", vast + bytes([last])) for last in range(30)))]
    turn = {"messages": [says(image_part("chat", FILES[0]))], "padding": "x" * 2 * MIB}
    expected = server.post_ok("/tokenize", turn)
    unfinished = post_bytes("/tokenize", {"padding": "x" * 30 * MIB})[:-1]
    with contextlib.ExitStack() as stack:
        for _ in range(7):
            upload = stack.enter_context(connect(server))
            upload.sendall(unfinished)
            await_arrival(server, upload)
        client = stack.enter_context(send_post(server, "/tokenize", {"messages": slow}))
        assert wait_until(lambda: metrics(server)["held_bytes"] > 512 * MIB, REQUEST_SECONDS)
        assert server.post_ok("/tokenize", turn) == expected
        client.setblocking(False)
        with pytest.raises(BlockingIOError):
            client.recv(1)
    server.wait_for_log("POST /tokenize 499", REQUEST_SECONDS)


def offer_with_no_room_for_a_tower(assignment):
    if not assignment.get("vision", {}).get("image_tokens"):
        return OFFER
    return OFFER | {"has_vision": True, "weight_bytes": OFFER["available_bytes"]}


def test_a_tower_that_does_not_fit_is_left_out_unless_it_was_asked_for(install, seeing_checkpoint):
    flags = {"offer": offer_with_no_room_for_a_tower, "model": seeing_checkpoint}
    with scripted_group(install, result, result, **flags) as (server, _):
        assert "planned again without that, and will take no images" in server.log
        server.post_ok(CHAT.route, {"messages": [NEXT], "max_tokens": 1})
        refused = server.post(CHAT.route, {"messages": [says(image_part("chat", FILES[0]))]})
        assert refused.status == 400 and "did not fit in memory" in refused.text
    with scripted_group(install, result, **flags, vision="on", wait=False) as (server, _):
        assert server.process.wait(REQUEST_SECONDS) == 1
        assert wait_until(lambda: "--vision off saves" in server.log, REQUEST_SECONDS)
