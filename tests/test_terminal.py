"""`lockstep chat`."""

import contextlib
import os
import pty
import re
import signal
import subprocess

from tokenizers import Tokenizer

from tests.support.scripted import ScriptedWorker, fitting_hello, result
from tests.support.server import REQUEST_SECONDS, Server, clean_environment

FLAGS = ["--device", "cpu", "--temperature", "0", "--context", "512", "--system", "Be brief."]


@contextlib.contextmanager
def chat(install, stdin, *flags):
    command = [install / "bin/lockstep", "chat", *FLAGS, *flags]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment(), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_lines_are_turns_of_one_conversation(install, tmp_path):
    questions = ["What is the capital of France?", "Who are\nyou?"]
    script = tmp_path / "script.txt"
    script.write_text("Hello\n/clear\nWhat is the capital of France?\r\n\nWho are\\\nyou?")
    with script.open() as lines, chat(install, lines) as process:
        answers, log = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == 0, log

    history = [{"role": "system", "content": "Be brief."}]
    body = {"messages": history, "temperature": 0, "reasoning_effort": "low"}
    with Server(install, device="cpu", context=512) as server:
        for question in questions:
            history.append({"role": "user", "content": question})
            reply = server.post_ok("/v1/chat/completions", body)
            history.append(reply["choices"][0]["message"])
    assert answers.splitlines()[1:] == [history[2]["content"], history[4]["content"]]
    assert "Paris" in answers and f"\n{history[4]['reasoning_content']}\n" in log
    cached, read = re.findall(r"(?:(\d+) were cached, )?read (\d+) tokens", log)[-1]
    assert int(cached or 0) + int(read) == reply["usage"]["prompt_tokens"]


def test_a_terminal_survives_a_refusal_and_an_interruption(install):
    tokens = Tokenizer.from_file(str(install / "share/lockstep/demo/tokenizer.json")).token_to_id
    said = [tokens("a")]
    keyboard, terminal = pty.openpty()
    flags = ["--effort", "none", "--listen", "tcp://127.0.0.1:0", "--context", "100000"]
    with chat(install, terminal, *flags) as process:
        os.close(terminal)
        endpoint = next(line for line in process.stderr if "tcp://" in line).split()[-1]
        with ScriptedWorker(endpoint, fitting_hello(endpoint), lambda plan: result(plan, *said)):
            os.write(keyboard, b"\xff\nGo on for ever.\n")
            assert any("not valid UTF-8" in line for line in process.stderr)
            assert process.stdout.read(1) == "a"
            process.send_signal(signal.SIGINT)
            assert set(process.stdout.readline()) <= set("a\n")
            said[:] = [tokens("<|user|>")]
            os.write(keyboard, b"Stop.\n/exit\n")
            assert process.wait(REQUEST_SECONDS) == 0
        assert re.findall(r"wrote (\d+)", process.stderr.read()) == ["1"]
    os.close(keyboard)
