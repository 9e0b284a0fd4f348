"""Files as other tools save them load or explain themselves, and lost output is a failure."""

import json
import resource
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.reciter import reciting
from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words
from tools.checkpoint.packs import PACKS
from tools.checkpoint.shape import REAL
from tools.checkpoint.stand_in import write_stand_in

SMALL = flag_words(device="cpu", context=256, chunk=16, parallel=1, port=0)
MARK = "\ufeff"
TEXT = "It's 12345 o'clock,\r\n  naïve <|user|>中文 and then a good many more words than eight."


def run(install, *words, program="lockstep", env=None, **options):
    return subprocess.run(
        [install / "bin" / program, *words],
        env=clean_environment(**env or {}),
        text=True,
        timeout=REQUEST_SECONDS,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "input": ""} | options,
    )


@pytest.fixture
def model(install, tmp_path):
    return shutil.copytree(install / "share/lockstep/demo", tmp_path / "model")


def edit(path, *changes):
    content = json.loads(path.read_text())
    for change in changes:
        change(content)
    path.write_text(json.dumps(content))


def setting(**fields):
    return lambda content: content.update(fields)


def rename_sparse_layers(config):
    kinds = config["text_config"]["layer_types"]
    kinds[kinds.index("deepseek_sparse_attention")] = "indexed_attention"


def to_format_2(tokenizer):
    """These are the changes that tokenizers 1.0.1 makes when it saves the file again."""
    split, _ = tokenizer["pre_tokenizer"]["pretokenizers"]
    split["pattern"]["Regex"] = {"pattern": split["pattern"]["Regex"], "syntax": "oniguruma"}
    tokenizer["pre_tokenizer"]["pretokenizers"] = [split]
    tokenizer["model"]["byte_level"] = True
    tokenizer.update(version="2.0", piece_normalizer=None, role_to_token=None)
    for token in tokenizer["added_tokens"]:
        token["control"] = False


def test_a_checkpoint_that_other_tools_saved_gives_the_same_bits(install, model):
    def scores():
        with Server(install, model=model, device="cpu", context=256) as server:
            body = {"prompt": TEXT, "max_tokens": 1, "temperature": 0, "echo": True, "logprobs": 1}
            return server.post_ok("/v1/completions", body)["choices"]

    expected = scores()
    edit(model / "config.json", rename_sparse_layers)
    calibrated = setting(truncation={"max_length": 8}, padding={"strategy": {"Fixed": 200}})
    edit(model / "tokenizer.json", calibrated)
    assert scores() == expected
    plain = {"type": "TemplateProcessing", "single": [{"seq": "A", "type_id": 0}]}
    edit(model / "tokenizer.json", to_format_2, setting(post_processor=plain))
    assert scores() == expected


def test_role_tokens_end_a_chat_whatever_the_checkpoint_lists(install, model):
    words = ["generate", "Hello", "--temperature", "0", "--max-tokens", "80", *SMALL]
    expected = run(install, *words)
    assert expected.stdout and "cut off" not in expected.stderr
    edit(model / "generation_config.json", lambda c: c.update(eos_token_id=c["eos_token_id"][0]))
    assert run(install, *words, "--model", model).stdout == expected.stdout

    with reciting(install, model=model) as reciter:
        chat = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none"}
        for role in ("<|user|>", "<|observation|>"):
            for more in ({}, {"response_format": {"type": "json_object"}}):
                body = chat | more | reciter.say(f"{{}}{role}more") | {"max_tokens": 9}
                (choice,) = reciter.server.post_ok("/v1/chat/completions", body)["choices"]
                assert (choice["message"]["content"], choice["finish_reason"]) == ("{}", "stop")
        body = {"prompt": "a", "max_tokens": 3} | reciter.say("a<|user|>b")
        (choice,) = reciter.server.post_ok("/v1/completions", body)["choices"]
        assert (choice["text"], choice["finish_reason"]) == ("ab", "length")


def test_keys_and_variables_from_a_windows_editor_read_like_clean_ones(install, tmp_path):
    clean, saved = tmp_path / "clean.key", tmp_path / "saved.key"
    run(install, "keygen", clean, check=True)
    saved.write_bytes(f"{MARK}{clean.read_text().strip()}  \r\n\r\n".encode())
    variables = {
        f"{MARK}LOCKSTEP_TP": "2\r",
        "LOCKSTEP_LISTEN": "tcp://127.0.0.1:0 \r",
        "LOCKSTEP_KEY": f"{saved}\r",
        "LOCKSTEP_MODEL": "\r",
    }
    with Server(install, wait=False, env=variables, api_key=f"{MARK}abc \r", context=256) as server:
        endpoint = control_endpoint(server)
        with (
            remote_worker(install, endpoint, key=clean),
            remote_worker(install, endpoint, key=saved),
        ):
            server.wait_until_healthy()
            assert len(server.worker_pids) == 2
            assert server.request("GET", "/status", headers={"x-api-key": "abc"}).status == 200
            assert server.get("/status").status == 401


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\r\n", "empty"),
        (b"a" * 39, "too short"),
        (b"a" * 40 + b"\n" + b"a" * 40, "too long"),
        (b"a" * 20 + b" " + b"a" * 19, "changed"),
        (("a" * 40).encode("utf-16"), "UTF-16"),
    ],
)
def test_a_damaged_key_says_how(install, tmp_path, content, cause):
    (tmp_path / "key").write_bytes(content)
    words = flag_words(listen="tcp://127.0.0.1:0", key=tmp_path / "key")
    refused = run(install, "serve", *SMALL, *words)
    assert refused.returncode == 2 and cause in refused.stderr.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "words",
    [
        ["lockstep", "--version"],
        ["lockstep", "serve", "--help"],
        ["lockstep", "plan", *SMALL],
        ["lockstep", "plan", "--json", *SMALL],
        ["lockstep", "doctor", "--kernels", "none", *SMALL],
        ["lockstep", "generate", "--raw", "One", "--max-tokens", "2", *SMALL],
        ["lockstep", "cache", "list", "--cache-dir", "."],
        ["lockstep-worker", "--version"],
    ],
    ids=lambda words: " ".join(words[:3]),
)
def test_a_full_standard_output_is_a_failure(install, tmp_path, words):
    with Path("/dev/full").open("w") as full:
        outcome = run(install, *words[1:], program=words[0], stdout=full, cwd=tmp_path)
    assert outcome.returncode == 1 and "No space left on device" in outcome.stderr


@pytest.mark.parametrize("words", [["keygen"], ["chaos", "--device", "cpu", "--json"]])
def test_a_file_that_cannot_be_written_is_not_left_behind(install, tmp_path, words):
    def allow_ten_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    outcome = run(install, *words, tmp_path / "file", preexec_fn=allow_ten_bytes)
    assert outcome.returncode == 1 and "File too large" in outcome.stderr
    assert not (tmp_path / "file").exists()


def test_a_campaign_that_cannot_start_reports_no_trials(install, model, tmp_path):
    earlier = tmp_path / "earlier.json"
    earlier.write_text("{}")
    (model / "model.safetensors").unlink()
    assert run(install, "chaos", "--model", model, "--json", earlier).returncode == 1
    assert json.loads(earlier.read_text())["trials"] == []


@pytest.mark.parametrize(
    ("name", "changes", "flags", "cause"),
    [
        ("tokenizer.json", None, {}, "tokenizer.json: No such file"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
        ("tokenizer.json", [setting(normalizer={"type": "NFC"})], {}, "normalizer"),
        ("tokenizer.json", [setting(version="3.0")], {}, "format version 3.0"),
        ("tokenizer.json", [to_format_2, setting(piece_normalizer={})], {}, "piece_normalizer"),
        ("generation_config.json", [setting(eos_token_id=[99999])], {}, "eos_token_id"),
        ("generation_config.json", [setting(top_p=2)], {}, "top_p"),
        ("config.json", [], {"api_key": "two words"}, "--api-key"),
        ("config.json", [], {"allow_origin": "example"}, "--allow-origin"),
        ("config.json", [], {"cache_tokens": 1}, "--cache-tokens"),
    ],
)
def test_plan_refuses_what_serve_would(install, model, name, changes, flags, cause):
    if changes is None:
        (model / name).unlink()
    elif isinstance(changes, str):
        (model / name).write_text(changes)
    else:
        edit(model / name, *changes)
    words = [*SMALL, *flag_words(model=model, **flags)]
    plan, serve = run(install, "plan", *words), run(install, "serve", *words)
    assert plan.returncode == serve.returncode > 0 and plan.stdout == ""
    assert cause in plan.stderr and serve.stderr.endswith(plan.stderr)


def test_plan_warns_as_serve_would_and_takes_a_stand_in_without_a_tokenizer(install, tmp_path):
    shape = replace(REAL, experts=2, experts_per_token=2, layers=REAL.layers[:1], mtp=False)
    write_stand_in(tmp_path, PACKS["nvfp4"], shape)
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    (tmp_path / "processor_config.json").write_text('{"image_processor": {"patch_size": 16}}')
    words = ["plan", *SMALL, *flag_words(model=tmp_path, memory=116)]
    planned = run(install, *words)
    assert planned.returncode == 0
    assert "is not a known one" in planned.stderr and "patch_size must be 14" in planned.stderr

    (tmp_path / "tokenizer.json").unlink()
    planned = run(install, *words)
    assert planned.returncode == 0 and "planned but not served" in planned.stderr
    edit(tmp_path / "generation_config.json", setting(top_p=2))
    assert "top_p" in run(install, *words).stderr
