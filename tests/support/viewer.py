"""A server that shows a test the tokens and pixels that its worker is given."""

import contextlib

import numpy as np

from tests.support.chat_apis import CHAT
from tests.support.images import TOKEN_PIXELS, image_part
from tests.support.scripted import OFFER, result, scripted_group


class Viewer:
    def __init__(self, server, worker):
        self.server, self.worker = server, worker

    def look(self, api, history):
        """Returns the tokens and the canvases that the worker is given."""
        self.worker.plans.clear()
        self.worker.canvases.clear()
        self.server.post_ok(api.route, {api.history: history, api.limit: 1})
        plans = self.worker.plans
        works = [plan["tower"] for plan in plans if plan.get("tower", {}).get("pieces")]
        canvases = [
            np.frombuffer(canvas, np.uint8).reshape(work["token_rows"] * TOKEN_PIXELS, -1, 3)
            for canvas, work in zip(self.worker.canvases, works, strict=True)
        ]
        return [token for plan in plans for token in plan["tokens"]], canvases

    def canvas_of(self, file):
        message = {"role": "user", "content": [image_part("chat", file)]}
        (canvas,) = self.look(CHAT, [message])[1]
        return canvas


@contextlib.contextmanager
def viewing(install, model, has_vision=True, **flags):
    offer = OFFER | {"has_vision": has_vision}
    with scripted_group(install, result, offer=offer, model=model, **flags) as (server, (worker,)):
        yield Viewer(server, worker)
