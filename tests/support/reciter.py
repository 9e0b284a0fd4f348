"""A server whose one worker recites what a test gives it."""

import contextlib
import itertools

from tests.support.scripted import result, scripted_group


def call(name, /, **arguments):
    """A tool call as the model writes it."""
    pairs = (f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in arguments.items())
    return f"<tool_call>{name}{''.join(pairs)}</tool_call>"


class Reciter:
    """A request's seed picks its script, so requests may overlap."""

    def __init__(self):
        self._scripts = {}
        self._starts = {}
        self._seeds = itertools.count(1)

    def script(self, plan):
        outputs = [self._output(segment) for segment in plan["segments"] if segment["output_rows"]]
        reply = result(plan)
        reply["result"]["tokens"] = [token for token, _ in outputs]
        reply["result"]["logprobs"] = [logprob for _, logprob in outputs]
        return reply

    def _output(self, segment):
        seed, end = segment["seed"], segment["position"] + segment["rows"]
        scripts = self._scripts[seed]
        outputs = scripts[segment["choice"] % len(scripts)]
        return outputs[min(end - self._starts.setdefault(seed, end), len(outputs) - 1)]

    def tokens(self, text):
        return self.server.post_ok("/tokenize", {"prompt": text})["tokens"]

    def say_outputs(self, *scripts):
        """The fields that make each choice give these (token, logprob), the last again and again.

        They are good for one prompt."""
        seed = next(self._seeds)
        self._scripts[seed] = scripts
        return {"seed": seed}

    def say(self, *texts):
        """The same from text, which ends the turn unless a limit comes first."""
        scripts = ([(token, -0.5) for token in self.tokens(f"{text}<|user|>")] for text in texts)
        return self.say_outputs(*scripts)

    def prompt_of(self, route, body):
        """The text that the worker is given for this request."""
        first, fields = len(self.worker.plans), self.say("") | {"cache_prompt": False}
        response = self.server.post(route, body | fields)
        # The empty script fails a reply that is constrained to say more, but only after its prompt.
        assert response.status == 200 or "allows no token" in response.text, response.text
        tokens = []
        for plan in self.worker.plans[first:]:
            (segment,) = plan["segments"]
            if segment["seed"] != fields["seed"]:
                continue
            assert segment["position"] == len(tokens)
            tokens += plan["tokens"]
            if segment["output_rows"]:
                return self.server.post_ok("/detokenize", {"tokens": tokens})["prompt"]
        raise AssertionError("the worker was given no whole prompt")


@contextlib.contextmanager
def reciting(install, **flags):
    reciter = Reciter()
    with scripted_group(install, reciter.script, **flags) as (server, (worker,)):
        reciter.server, reciter.worker = server, worker
        yield reciter
