"""Codex and Claude Code each make a tool call, end, and resume the conversation in a new process.

The demo model cannot use their tools, so a scripted worker writes the replies.
"""

import contextlib
import itertools
import json

from tests.clients.documented import documented, logged_requests, run_script
from tests.support.reciter import call
from tests.support.scripted import result, scripted_group

CONTEXT = 700_000
# The command prints what its own text does not hold.
COMMAND, PRINTED = "echo made-$((6 * 7))", "made-42"
PATCH = "*** Begin Patch\n*** Add File: note.txt\n+Patched.\n*** End Patch\n"

CODEX_QUIET = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { apps = false, plugins = false }
"""


class Playbook:
    """Gives each sequence the next reply. A sequence is known by its seed, which is random."""

    def __init__(self):
        self.replies, self.read = [], []
        self._sequences = {}

    def script(self, plan):
        self.read += plan["tokens"]
        reply = result(plan)
        segments = [segment for segment in plan["segments"] if segment["output_rows"]]
        reply["result"]["tokens"] = [self._token(segment) for segment in segments]
        return reply

    def _token(self, segment):
        end = segment["position"] + segment["rows"]
        if segment["seed"] not in self._sequences:
            self._sequences[segment["seed"]] = end, self.replies.pop(0)
        start, tokens = self._sequences[segment["seed"]]
        return tokens[min(end - start, len(tokens) - 1)]


@contextlib.contextmanager
def playing(install, *replies):
    """Yields a server that gives these replies, and a function that returns what it has read."""
    playbook = Playbook()
    flags = {"context": CONTEXT, "snapshots": 16}
    with scripted_group(install, playbook.script, **flags) as (server, _):
        for reply in replies:
            stop = "<|observation|>" if reply.endswith("</tool_call>") else "<|user|>"
            playbook.replies.append(server.post_ok("/tokenize", {"prompt": reply + stop})["tokens"])
        yield server, lambda: server.post_ok("/detokenize", {"tokens": playbook.read})["prompt"]
        requests = logged_requests(server)
        print("prompt, cached and generated tokens:", requests)
        assert len(requests) == len(replies)
        for (prompt, _, generated), (_, cached, _) in itertools.pairwise(requests):
            assert cached == prompt + generated - 1  # The stop token was never read.


def thought(text):
    """A client that did not send the reasoning back would miss the cache."""
    return f"Let me think about it.</think>{text}"


def test_claude_code(install, tmp_path):
    replies = [call("Bash", command=COMMAND, timeout=60000), "It ran.", "Welcome back."]
    with playing(install, *map(thought, replies)) as (server, read):
        claude = (
            documented(server, "Claude Code") + "claude --output-format json --allowedTools Bash"
        )
        first = json.loads(run_script(server, tmp_path, f"{claude} --print 'Run it.'"))
        assert first["result"] == "It ran." and PRINTED in read()
        assert first["modelUsage"]["glm"]["contextWindow"] == CONTEXT
        resumed = f"{claude} --resume {first['session_id']} --print 'Hello again.'"
        assert json.loads(run_script(server, tmp_path, resumed))["result"] == "Welcome back."


def test_codex(install, tmp_path):
    calls = [
        call("exec_command", cmd=COMMAND, yield_time_ms=30000),
        call("apply_patch", input=PATCH),
        call("tool_search", query="spawn agent"),
    ]
    with playing(install, *map(thought, [*calls, "It ran.", "Welcome back."])) as (server, read):
        run_script(server, tmp_path, documented(server, "Codex"))
        settings = CODEX_QUIET + documented(server, "Codex", "toml")
        (tmp_path / ".codex/config.toml").write_text(settings)
        codex = "codex exec --skip-git-repo-check --sandbox workspace-write"
        assert run_script(server, tmp_path, f"{codex} 'Run it.'") == "It ran.\n"
        assert PRINTED in read() and (tmp_path / "note.txt").read_text() == "Patched.\n"
        assert '<tool_response><tools>\n{"name": ' in read()
        assert run_script(server, tmp_path, f"{codex} resume --last 'Hi.'") == "Welcome back.\n"
    (session,) = (tmp_path / ".codex/sessions").rglob("*.jsonl")
    assert f'"model_context_window":{CONTEXT}' in session.read_text()
