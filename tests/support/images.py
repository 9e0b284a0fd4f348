"""Image files, the parts that carry them on each API, and checkpoints that can see them.

An `api` is an API's name, so that a machine with a GPU can use these without the SDKs.
"""

import base64
import io
import json
from dataclasses import replace

import numpy as np
from PIL import Image

from tests.support.random_checkpoint import SHAPES, SMALL_TOWER, write_random_checkpoint
from tools.checkpoint.shape import DSA_MOE, KDA_DENSE

TOKEN_PIXELS = 28
# The text model is the least that four ranks can divide, since an image has many rows.
SEEING_SHAPE = replace(
    SHAPES["small"],
    layers=(KDA_DENSE, DSA_MOE),
    hidden=128,
    kda_heads=4,
    dsa_heads=4,
    mtp=True,
    tower=SMALL_TOWER,
)


def write_seeing_checkpoint(folder):
    return write_random_checkpoint(folder, SEEING_SHAPE, "nvfp4")


def with_processor(checkpoint, folder, **settings):
    """The same checkpoint in another folder, with these settings for its image processor."""
    folder.mkdir()
    for path in checkpoint.iterdir():
        (folder / path.name).symlink_to(path)
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    return folder


def noise(height, width, mode="RGB", seed=0):
    """No two neighbours are alike, so any slip in a filter or an offset shows."""
    shape = (height, width, len(mode))
    pixels = np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **({"compress_level": 0} if kind == "PNG" else {}) | options)
    return file.getvalue()


def data_url(file):
    """Every file is declared a PNG, since only its content may count."""
    return "data:image/png;base64," + base64.b64encode(file).decode()


def image_part(api, file):
    if api == "messages":
        data = base64.b64encode(file).decode()
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return {"type": "image", "source": source}
    return url_part(api, data_url(file))


def url_part(api, url):
    if api == "chat":
        return {"type": "image_url", "image_url": {"url": url}}
    if api == "messages":
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def text_part(api, text):
    return {"type": "input_text" if api == "responses" else "text", "text": text}


def tool_turn(api, results):
    """The history of calls with these ids, and of their results, which come in reverse order."""
    answers = reversed(results.items())
    if api == "messages":
        calls = [{"type": "tool_use", "id": key, "name": "look", "input": {}} for key in results]
        blocks = [{"type": "tool_result", "tool_use_id": key, "content": x} for key, x in answers]
        return [{"role": "assistant", "content": calls}, {"role": "user", "content": blocks}]
    function = {"name": "look", "arguments": "{}"}
    if api == "chat":
        calls = [{"id": key, "type": "function", "function": function} for key in results]
        messages = [{"role": "tool", "tool_call_id": key, "content": x} for key, x in answers]
        return [{"role": "assistant", "tool_calls": calls}, *messages]
    calls = [{"type": "function_call", "call_id": key, **function} for key in results]
    return calls + [{"type": "function_call_output", "call_id": k, "output": x} for k, x in answers]
