"""`lockstep bench` measures a group or a server. No test here judges a speed."""

import contextlib
import html
import http.server
import json
import re
import resource
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.completions import metrics
from tests.support.conversations import answer, await_writes, random_tokens
from tests.support.driven_group import driven_group
from tests.support.scripted import (
    OFFER,
    PROTOCOL,
    ScriptedWorker,
    control_endpoint,
    remote_worker,
    result,
    scripted_group,
)
from tests.support.server import (
    REQUEST_SECONDS,
    Server,
    clean_environment,
    running_command,
    session_pids,
)
from tools.checkpoint.config import model_config
from tools.checkpoint.shape import REAL

QUICK = {"prompts": 24, "streams": 1, "reply_tokens": 4, "runs": 1}
SMALL_GROUP = {"context": 256, "expert_form": "streamed"}
ENDLESS = {"prompts": 24, "streams": 1, "reply_tokens": 150, "runs": 100}
HOSTILE_NAME = '<script>"a&b\x1b[2J'
KEY = "sesame"


def started(install, **flags):
    return running_command(install, "bench", **flags)


def await_log(process, pattern):
    for line in process.stderr:
        if found := re.search(pattern, line):
            return found
    raise AssertionError(f"the log never had {pattern}")


def ended(process, code=0):
    """Gives standard output and the rest of the log."""
    out, log = process.communicate(timeout=REQUEST_SECONDS)
    assert process.returncode == code, f"{out}{log}"
    assert not session_pids(process.pid)
    return out, log


def bench(install, code=0, **flags):
    with started(install, **flags) as process:
        return ended(process, code)


def failure(install, code, **flags):
    """Gives the last line of the log of a run that must fail, and print nothing."""
    out, log = bench(install, code, **flags)
    assert out == ""
    return log.splitlines()[-1]


def assert_measured(report, prompts, streams):
    assert [row["tokens"] for row in report["prefill"]] == prompts
    assert [row["streams"] for row in report["decode"]] == streams
    for row in report["prefill"] + report["decode"]:
        assert 0 < row["least_tokens_per_s"] <= row["tokens_per_s"] <= row["most_tokens_per_s"]


def has_note(report, words):
    return any(words in note for note in report["notes"])


def operations(report, step):
    """Gives each rank's parts of a profiled step, by name."""
    (profile,) = (profile for profile in report["profiles"] if profile["step"] == step)
    return [{part["name"]: part for part in rank["operations"]} for rank in profile["ranks"]]


@pytest.fixture(scope="module")
def demo(install):
    return install / "share/lockstep/demo"


@pytest.fixture(scope="module")
def config_only(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shape")
    shutil.copy(demo / "config.json", folder)
    return folder


@pytest.fixture(scope="module")
def own_group(install, device, demo, tmp_path_factory):
    """The tables, the log, the JSON and the page of one run on two ranks."""
    folder = tmp_path_factory.mktemp("bench")
    files = {"json_file": folder / "bench.json", "html": folder / "bench.html"}
    group = {"tp": 2, "chunk": 192, "sequence_parallel_from": 48, "small_gathers": "shm"}
    tables, log = bench(
        install,
        model=shutil.copytree(demo, folder / HOSTILE_NAME),
        device=device,
        **QUICK | {"prompts": "200,24,24", "streams": "2,1", "reply_tokens": 8},
        **SMALL_GROUP | group | files,
    )
    return tables, log, json.loads(files["json_file"].read_text()), files["html"].read_text()


def test_its_own_group_is_measured(install, own_group):
    tables, log, report, _ = own_group
    assert_measured(report, [24, 200], [1, 2])
    version = subprocess.check_output([install / "bin/lockstep", "--version"], text=True)
    assert report["version"] in version
    assert report["commit"] in version
    assert report["projection"] is None
    assert "projected" not in tables
    for row in report["decode"]:
        assert row["draft_acceptance"] == pytest.approx(
            row["drafts_accepted"] / row["drafts_offered"], rel=1e-5
        )
    for row in report["prefill"]:
        shown = re.search(rf"^  {row['tokens']} +([\d.]+) ", tables, re.MULTILINE)[1]
        assert float(shown) == pytest.approx(row["tokens_per_s"], rel=0.01)
    assert re.search(r"measuring prefill of 200 tokens\n(.*\n)*.* run 1: [\d.]+ tok/s", log)


def test_a_profile_accounts_for_a_step_by_operation_and_link(own_group, device):
    tables, _, report, _ = own_group
    assert report["profiles"][0]["rows"] == 192
    for profile in report["profiles"]:
        assert len(profile["ranks"]) == 2
        for rank in profile["ranks"]:
            parts_ms = sum(part["ms"] for part in rank["operations"])
            assert parts_ms == pytest.approx(rank["ms"], rel=1e-4)
    for parts in operations(report, "prompt"):
        # The demo has three KDA layers, and three of experts with two GEMMs each.
        assert parts["delta"]["launches"] == 3
        assert parts["experts"]["launches"] == 6
        assert {"dense", "attention", "indexer", "mhc", "routing", "all_gather"} < set(parts)
        assert parts["all_to_all"]["transport"] == {"cpu": "zmq", "cuda": "nccl"}[device]
        assert parts["all_to_all"]["received_bytes"] > 0
    for parts in operations(report, "decode"):
        assert parts["oneshot_gather"]["transport"] == "shm"
        assert parts["oneshot_gather"]["launches"] >= 4 * 4
        assert "all_to_all" not in parts
    assert "one-shot gather by shm" in tables
    assert has_note(report, "slower than an ordinary step")


def test_names_stay_text_and_the_page_stands_alone(own_group):
    tables, _, report, page = own_group
    assert report["model"] == HOSTILE_NAME
    assert "\x1b" not in tables
    assert "<script" not in page
    assert HOSTILE_NAME in html.unescape(page)
    assert not re.search(r"src=|href=|url\(|@import", page)
    assert page.count("<figure>") == 4
    assert all(note in page for note in report["notes"])


def test_profiling_changes_no_bit(install, device, demo):
    prompt = {"position": 0, "rows": 150, "new_pages": 1, "output_rows": 1, "last_target": -1}
    window = {"position": -1, "rows": 3, "output_rows": 3, "last_target": -1, "mtp_drafts": 2}
    plans = [{"segments": [prompt], "tokens": random_tokens(0, 150), "pages": [0]}]
    plans[0]["sequence_parallel"] = True
    plans += [{"segments": [window], "tokens": [0] * 3}] * 3
    group = {"drafts": True, "sequence_parallel": True, "overlap_rows": 64, "context": 256}

    def results(is_profiled):
        with driven_group(install, demo, device, 2, max_rows=150, **group) as ranks:
            return [ranks.step(**plan, is_profiled=is_profiled) for plan in plans]

    ordinary, profiled = results(False), results(True)
    for field in ("tokens", "logprobs", "digest", "drafted"):
        assert [step[field] for step in profiled] == [step[field] for step in ordinary]


def test_random_weights_need_only_a_config(install, device, config_only, tmp_path):
    variables = {"LOCKSTEP_MODEL": str(config_only), "LOCKSTEP_CACHE_DIR": str(tmp_path / "cache")}
    flags = QUICK | SMALL_GROUP | {"tp": 2, "device": device, "layers": 3, "json": True}
    report = json.loads(bench(install, env=variables, random_weights=True, **flags)[0])
    assert_measured(report, [24], [1])
    assert report["random_weights"]
    assert [parts["delta"]["launches"] for parts in operations(report, "prompt")] == [2, 2]
    assert report["decode"][0]["drafts_offered"] > 0
    assert report["decode"][0]["draft_acceptance"] is None
    assert has_note(report, "Draft acceptance means nothing")
    assert not (tmp_path / "cache").exists()


def test_random_weights_run_at_the_real_widths(install, device):
    """The test above is this one's twin for a CPU."""
    if device == "cpu":
        pytest.skip("the real widths take a CPU minutes, and 15 GB")
    flags = {"prompts": "512,8192", "streams": "1,8", "reply_tokens": 32, "runs": 1, "json": True}
    group = {"tp": 2, "device": device, "layers": 5, "context": 16384}
    report = json.loads(bench(install, random_weights=True, **flags | group)[0])
    assert_measured(report, [512, 8192], [1, 8])
    assert report["model"] == "GLM-5.3-Flash"
    assert report["projection"] is None
    assert report["profiles"][0]["rows"] == 8192
    for step in ("prompt", "decode"):
        for parts in operations(report, step):
            assert all(parts[name]["ms"] > 0 for name in ("experts", "indexer", "all_gather"))
    assert not has_note(report, "formed again")


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_remote_workers_keep_random_weights_apart_from_real_ones(install, config_only, tmp_path):
    """The random weights have the demo's own shape, so nothing else tells the two apart."""
    prompt, serving = random_tokens(0, 70), {"wait": False, "tp": 1, **SMALL_GROUP}
    with contextlib.ExitStack() as stack:
        with Server(install, listen="tcp://127.0.0.1:0", **serving) as server:
            endpoint = control_endpoint(server)
            stack.enter_context(remote_worker(install, endpoint, cache_dir=tmp_path))
            server.wait_until_healthy()
            reply, _ = answer(server, prompt)
            assert await_writes(server)["disk_cache_entries"] > 0
        stored = files_of(tmp_path)

        flags = QUICK | SMALL_GROUP | {"prompts": 100, "listen": endpoint, "model": config_only}
        tables, log = bench(install, random_weights=True, **flags)
        assert "(meaningless)" in tables
        assert "adopted" not in log
        assert files_of(tmp_path) == stored

        with Server(install, listen=endpoint, **serving) as server:
            server.wait_until_healthy()
            assert "adopted" not in server.log
            assert answer(server, prompt, cache_prompt=False) == (reply, 0)
            assert answer(server, prompt) == (reply, len(prompt) - 1)
            assert metrics(server)["disk_cache_tokens_total"] > 0


def test_a_worker_without_a_checkpoint_runs_random_weights_and_never_serves(install, config_only):
    flags = QUICK | SMALL_GROUP | {"listen": "tcp://127.0.0.1:0", "model": config_only}
    with started(install, random_weights=True, json=True, **flags) as process:
        endpoint = await_log(process, r"waiting for 1 worker on (\S+)")[1]
        command = [install / "bin/lockstep-worker", "--coordinator", endpoint, "--device", "cpu"]
        with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.PIPE) as worker:
            try:
                assert_measured(json.loads(ended(process)[0]), [24], [1])
                with Server(install, listen=endpoint, wait=False) as server:
                    server.wait_for_log("refused a worker .* has no --model")
                    assert worker.wait(REQUEST_SECONDS) == 1
            finally:
                worker.kill()


def documented_projection(ranks, precision):
    """Reads one column of the table of projections by precision."""
    page = (Path(__file__).parent.parent / "docs/performance.md").read_text()

    def figures(row):
        cells = re.search(rf"^\| `{precision}`: {row}[^|]*\|(.*)", page, re.MULTILINE)[1]
        found = re.findall(r"\d+", cells.split("|")[ranks - 2].replace(",", ""))
        return [int(figure) for figure in found]

    names = ("prefill_least", "prefill_most", "stream_without_drafts", "stream_with_drafts")
    values = figures("prefill") + figures("one stream")
    return {"sparks": ranks, **dict(zip(names, values, strict=True))}


def bench_scripted_ranks(install, tp, offer=OFFER, code=0, **flags):
    """Runs the real shape on workers that compute nothing. A failure gives its log."""
    flags = QUICK | {"prompts": "24,8192", "drafts": 0, "listen": "tcp://127.0.0.1:0"} | flags
    with (
        started(install, random_weights=True, tp=tp, **flags) as process,
        contextlib.ExitStack() as workers,
    ):
        endpoint = await_log(process, r"waiting for \d workers? on (\S+)")[1]
        for pid in range(100, 100 + tp):
            hello = {"protocol": PROTOCOL, "host": "scripted", "pid": pid}
            workers.enter_context(ScriptedWorker(endpoint, hello, result, offer))
        out, log = ended(process, code)
    return log if code else out


def test_random_weights_that_do_not_fit_suggest_fewer_layers(install):
    log = bench_scripted_ranks(install, 1, OFFER | {"weight_bytes": 1 << 41}, code=1)
    assert re.search("does not fit in memory.* fewer --layers", log)


@pytest.mark.parametrize("precision", ["stored", "balanced", "fast"])
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_projection_is_the_documented_one(install, ranks, precision):
    report = json.loads(bench_scripted_ranks(install, ranks, precision=precision, json=True))
    assert report["projection"] == documented_projection(ranks, precision)


def test_the_projection_stands_only_beside_what_it_projects(install):
    projection = documented_projection(4, "stored")
    tables = bench_scripted_ranks(install, 4, streams="1,2")
    rows = {line.split()[0]: line for line in tables.splitlines() if line.startswith("  ")}
    assert rows["tokens"].endswith("projected")
    assert rows["8192"].endswith("{prefill_least} to {prefill_most}".format(**projection))
    assert rows["1"].endswith("{stream_with_drafts} with drafts".format(**projection))
    assert rows["24"].endswith(" -")
    assert rows["2"].endswith(" -")
    assert "The projection is no measurement" in tables
    assert "project" not in bench_scripted_ranks(install, 4, layers=44)
    assert "project" not in bench_scripted_ranks(install, 1)


def test_a_server_of_the_real_shape_gets_the_projection(install, demo, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(model_config(REAL, [0], None)))
    shutil.copy(demo / "tokenizer.json", tmp_path)
    with scripted_group(install, result, result, model=tmp_path) as (server, _):
        report = json.loads(bench(install, url=url_of(server), json=True, **QUICK)[0])
    assert report["projection"] == documented_projection(2, "stored")


@pytest.fixture(scope="module")
def server(install):
    with Server(install, api_key=KEY, parallel=2, **SMALL_GROUP) as server:
        yield server


def url_of(server):
    return f"http://{server.host}:{server.port}"


def sample_of(server, name):
    text = server.request("GET", "/metrics", headers={"x-api-key": KEY}).text
    return int(re.search(rf"^lockstep_{name} (\d+)", text, re.MULTILINE)[1])


def test_a_server_is_measured_by_its_url(install, server):
    generated = sample_of(server, "generated_tokens_total")
    flags = QUICK | {"prompts": None, "streams": "1,3", "url": url_of(server) + "/v1/"}
    out, log = bench(install, env={"LOCKSTEP_API_KEY": KEY, "LOCKSTEP_TP": "4"}, json=True, **flags)
    report = json.loads(out)
    assert_measured(report, [128], [1, 3])
    # Each measurement has one warm-up.
    assert sample_of(server, "generated_tokens_total") - generated == 2 * (1 + 4 + 3 * 4)
    assert all(row["drafts_offered"] > 0 for row in report["decode"])
    assert report["server"]["commit"] == report["commit"]
    assert (report["model"], report["profiles"], report["projection"]) == ("demo", [], None)
    assert has_note(report, "512 tokens or more were left out, since the context is 256")
    assert has_note(report, "Of 3 streams, some ended before others began")
    assert not has_note(report, "other requests")
    assert KEY not in out + log


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"api_key": None}, "demands a key; give --api-key"),
        ({"api_key": "wrong"}, "refuses this --api-key"),
        ({"prompts": 256}, "--prompts 256 is too long: the context of 256"),
        ({"reply_tokens": 250}, "the context of 256 tokens cannot hold a question"),
        ({"html": "/no/such/folder/page.html"}, "page.html: No such file or directory"),
    ],
)
def test_what_a_server_cannot_do_is_refused_before_any_work(install, server, flags, complaint):
    prompt_tokens = sample_of(server, "prompt_tokens_total")
    assert complaint in failure(install, 1, url=url_of(server), **QUICK | {"api_key": KEY} | flags)
    assert sample_of(server, "prompt_tokens_total") == prompt_tokens


def test_a_full_disk_loses_no_other_form_of_the_report(install, server, tmp_path):
    flags = QUICK | {"url": url_of(server), "api_key": KEY}
    tables, log = bench(install, 1, json_file="/dev/full", html=tmp_path / "page.html", **flags)
    assert "cannot write /dev/full: No space left on device" in log
    assert "tokens/s" in tables
    assert (tmp_path / "page.html").read_text().endswith("</html>\n")
    with Path("/dev/full").open("w") as full:
        _, log = bench(install, 1, stdout=full, **flags)
    assert "standard output: No space left on device" in log


def test_an_earlier_report_is_replaced_whole_or_not_at_all(install, tmp_path):
    earlier, link = tmp_path / "earlier.json", tmp_path / "link.json"
    earlier.write_text("{}")
    earlier.chmod(0o600)
    link.symlink_to(earlier)
    flags = QUICK | {
        "random_weights": True,
        "listen": "tcp://127.0.0.1:0",
        "json_file": link,
        "drafts": 0,
    }
    with started(install, **flags) as process:
        endpoint = await_log(process, r"waiting for 1 worker on (\S+)")[1]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
        with ScriptedWorker(endpoint, {"protocol": PROTOCOL, "host": "a", "pid": 1}, result):
            assert f"cannot write {link}: File too large" in ended(process, 1)[1]
    assert earlier.read_text() == "{}"

    bench_scripted_ranks(install, 1, json_file=link)
    assert json.loads(earlier.read_text())["random_weights"]
    assert earlier.stat().st_mode & 0o777 == 0o600
    assert set(tmp_path.iterdir()) == {earlier, link}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_and_spares_an_earlier_report(install, server, tmp_path, number):
    earlier = tmp_path / "earlier.json"
    earlier.write_text("{}")
    remote = {"url": url_of(server), "api_key": KEY}
    target = remote if number == signal.SIGTERM else SMALL_GROUP | {"device": "cpu"}
    files = {"json_file": earlier, "html": tmp_path / "page.html"}
    with started(install, **ENDLESS | target | files) as process:
        await_log(process, "measuring prefill")
        process.send_signal(number)
        out, log = ended(process, 128 + number)
    assert (out, log.splitlines()[-1]) == ("", "lockstep: interrupted")
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_text() == "{}"


def test_a_server_that_is_not_ready_or_dies_is_named(install):
    with Server(install, listen="tcp://127.0.0.1:0", wait=False) as server:
        assert "its status is 'waiting'" in failure(install, 1, url=url_of(server))
    plans = threading.Event()
    with (
        scripted_group(install, lambda _: plans.set()) as (server, _),
        started(install, url=url_of(server)) as process,
    ):
        assert plans.wait(REQUEST_SECONDS)
        server.process.kill()
        server.process.wait()
        assert url_of(server) in ended(process, 1)[1].splitlines()[-1]


@pytest.fixture(scope="module")
def unheard():
    """An address of our own, at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_an_address_without_a_lockstep_server_is_named(install, unheard):
    url = f"http://{unheard}"
    assert f"no server answers at {url}" in failure(install, 1, url=url)

    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(200 if self.path == "/status" else 404)

    with http.server.HTTPServer(("127.0.0.1", 0), Stranger) as stranger:
        url = f"http://127.0.0.1:{stranger.server_port}"
        for path, complaint in (("", "server's reply"), ("/elsewhere", "server's address")):
            threading.Thread(target=stranger.handle_request, daemon=True).start()
            assert f"not a Lockstep {complaint}" in failure(install, 1, url=url + path)


@pytest.mark.parametrize(
    ("flags", "code", "complaint"),
    [
        ({"prompts": "512,"}, 2, "--prompts: '' is not a whole number"),
        ({"prompts": "8m"}, 2, "--prompts: '8m' is not a whole number"),
        ({"prompts": "2k, 24", "context": 512}, 1, "--prompts 2048 is too long"),
        ({"json_file": "/no/file", "html": "/no/file"}, 2, "name the same file"),
        ({"prompts": ",".join(map(str, range(1, 18)))}, 2, "at most 16 numbers"),
        ({"streams": "1,129"}, 2, "--streams: '129' is not a whole number from 1 to 128"),
        ({"parallel": 4}, 2, "--parallel 4 cannot run 8 streams"),
        ({"layers": 2}, 2, "--layers needs --random-weights"),
        ({"url": "ADDRESS"}, 2, "is not http://HOST:PORT"),
        ({"url": "https://ADDRESS"}, 2, "https is not supported"),
        ({"url": "http://me:secret@ADDRESS"}, 2, "--url: it may have no user or password"),
        ({"url": "http://ADDRESS", "tp": 2}, 2, "--tp"),
        ({"url": "http://ADDRESS", "random_weights": True}, 2, "--random-weights"),
        ({"url": "http://ADDRESS", "api_key": "a\nb"}, 2, "--api-key must be"),
        ({"random_weights": True, "layers": 46}, 1, "--layers 46 is more than the model's 45"),
        ({"prompts": 512, "context": 512}, 1, "--prompts 512 is too long"),
    ],
)
def test_bad_flags_are_named(install, unheard, flags, code, complaint):
    if "url" in flags:
        flags = flags | {"url": flags["url"].replace("ADDRESS", unheard)}
    assert complaint in failure(install, code, **flags)
