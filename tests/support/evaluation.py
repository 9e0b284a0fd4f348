"""Runs `lockstep eval`, and reads the runs that it saves."""

import contextlib
import json
import re
import subprocess

import numpy as np

from tests.support.scripted import ScriptedWorker, fitting_hello, result
from tests.support.server import REQUEST_SECONDS, clean_environment, flag_words

# This is version 1 of the saved run, as docs/eval.md gives it.
HEADER_BYTES, VERSION_OFFSET, CHECKSUM_BYTES, TOP_TOKENS = 592, 12, 8, 20
SCORE = np.dtype([("logprob", "<f4"), ("top", [("token", "<i4"), ("logprob", "<f4")], TOP_TOKENS)])


def read_scores(path):
    return np.frombuffer(path.read_bytes()[HEADER_BYTES:-CHECKSUM_BYTES], SCORE)


class Eval(subprocess.Popen):
    """`with Eval(install, text=path) as run:`. Keywords but for `stdout` become flags."""

    def __init__(self, install, stdout=subprocess.PIPE, under=(), **flags):
        if flags.get("device") == "cuda":  # A race takes seconds for each new shape.
            flags.setdefault("expert_form", "streamed")
        super().__init__(
            [*under, install / "bin/lockstep", "eval", *flag_words(**{"context": 1024} | flags)],
            env=clean_environment(),
            stdout=stdout,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.log = self.output = ""

    def __exit__(self, *failure):
        self.kill()
        super().__exit__(*failure)

    def wait_for_log(self, pattern):
        while not (found := re.search(pattern, self.log)):
            line = self.stderr.readline()
            assert line, f"eval ended without logging {pattern}:\n{self.log}"
            self.log += line.decode()
        return found

    def finish(self, code=0):
        output, log = self.communicate(timeout=REQUEST_SECONDS)
        self.output, self.log = (output or b"").decode(), self.log + log.decode()
        assert self.returncode == code, self.log
        return self

    @property
    def report(self):
        return json.loads(self.output)


def run_eval(install, code=0, **flags):
    with Eval(install, **flags) as run:
        return run.finish(code)


def scores_by_position(plan, overlap_from=None):
    """A scripted rank's result, in which a row's log-probability follows from its position."""
    reply = result(plan)
    for segment in plan["segments"]:
        end, rows = segment["position"] + segment["rows"], segment["output_rows"]
        top = list(range(segment["alternatives"])) * rows
        reply["result"] |= {
            "logprobs": [-1 - position / 64 for position in range(end - rows, end)],
            "alternatives": {"tokens": top, "values": [-4.0] * len(top)},
            "overlapped": overlap_from is not None and segment["rows"] >= overlap_from,
        }
    return reply


@contextlib.contextmanager
def scripted_eval(install, script, tp=1, **flags):
    """An eval whose ranks all follow `script`, and the first of them."""
    flags = {"listen": "tcp://127.0.0.1:0", "tp": tp, "drafts": 0, **flags}
    with contextlib.ExitStack() as stack, Eval(install, **flags) as run:
        endpoint = run.wait_for_log(r"waiting for \d workers? on (\S+)")[1]
        hello = fitting_hello(endpoint)
        workers = [ScriptedWorker(endpoint, hello | {"pid": 100 + r}, script) for r in range(tp)]
        for worker in workers:
            stack.enter_context(worker)
        yield run, workers[0]
