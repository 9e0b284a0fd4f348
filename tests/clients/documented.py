"""Runs a client as docs/clients.md says, in a home of its own and with no other traffic."""

import os
import re
import subprocess
import sys
from pathlib import Path

import claude_agent_sdk
import codex_cli_bin

from tests.support.server import REQUEST_SECONDS

PAGE = Path(__file__).resolve().parents[2] / "docs/clients.md"
PROGRAMS = [
    Path(sys.executable).parent,
    Path(codex_cli_bin.__file__).parent / "bin",
    Path(claude_agent_sdk.__file__).parent / "_bundled",
]
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
}


def url_of(server):
    return f"http://{server.host}:{server.port}"


def documented(server, heading, language="sh"):
    """The first block of that language after the heading, pointed at `server`."""
    pattern = rf"^#+ {heading}$.*?^```{language}\n(.*?)^```"
    block = re.search(pattern, PAGE.read_text(), re.MULTILINE | re.DOTALL)[1]
    return block.replace("http://spark:8000", url_of(server))


def run_script(server, home, script):
    """Returns what the script prints. It runs in `home`, and knows the server's $CONTEXT."""
    path = os.pathsep.join([*map(str, PROGRAMS), os.environ["PATH"]])
    run = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", documented(server, "Clients") + script],
        env={"HOME": str(home), "PATH": path, "LOCKSTEP_API_KEY": "none", **QUIET},
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def logged_requests(server, since=0):
    """The prompt, cached and generated tokens of each reply in the log. Nothing was refused."""
    log = server.log[since:]
    assert not re.findall(r"POST \S+ [45]\d\d .*", log)
    counts = re.findall(r"(\d+) prompt tokens \((\d+) cached\), (\d+) generated", log)
    return [tuple(map(int, row)) for row in counts]
