"""What /status and /metrics say of a server. tests/on_browser tries the page that shows it."""

import re
import time

import pytest

from tests.support.completions import metrics
from tests.support.raw_http import send_post
from tests.support.scripted import (
    ScriptedWorker,
    control_endpoint,
    fitting_hello,
    result,
    scripted_group,
)
from tests.support.server import REQUEST_SECONDS, Server, wait_until

ROUTE = "/v1/completions"
MIB, GIB = 1 << 20, 1 << 30
SIZES = {"weight_bytes": 8 * GIB, "scratch_bytes": 2 * GIB, "available_bytes": 30 * GIB}
SIZES |= {"slot_bytes": 64 * MIB, "point_bytes": 128 * MIB, "page_bytes": MIB}


def status_when(server, condition):
    assert wait_until(lambda: condition(server.get("/status").json()), REQUEST_SECONDS)
    return server.get("/status").json()


def test_the_page_is_one_file_that_writes_no_markup(install):
    with Server(install, wait=False, listen="tcp://127.0.0.1:0") as server:
        page = server.get("/")
    assert page.headers.get_content_type() == "text/html"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "<style>" in page.text and "function showPanels(" in page.text
    assert not re.search(r"https?://|<script src|stylesheet", page.text)
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", page.text)


def test_a_prompt_has_its_progress_and_its_time_left(install):
    def two_chunks_of_3_s(plan):
        if plan["step"] > 2:
            return None
        return {"result": result(plan)["result"] | {"elapsed_us": 3_000_000}}

    flags = {"parallel": 1, "chunk": 200, "step_deadline": 600}
    with (
        scripted_group(install, two_chunks_of_3_s, **flags) as (server, (worker,)),
        send_post(server, ROUTE, {"prompt": [5] * 2000}),
    ):
        assert wait_until(lambda: len(worker.plans) > 2, REQUEST_SECONDS)
        with send_post(server, ROUTE, {"prompt": "xyzzy"}):
            status = status_when(server, lambda status: len(status["streams"]) == 2)
            assert "xyzzy" not in server.get("/status").text
    reading, queued = status["streams"]
    # Eight chunks remain, and each costs a little more than the one before.
    assert 8 * 3 < reading.pop("prefill_left_s") < 16 * 3
    assert reading == {
        "request": 1,
        "state": "reading",
        "prompt_tokens": 2000,
        "read_tokens": 400,
        "cached_tokens": 0,
        "generated_tokens": 0,
        "hold_left_s": None,
    }
    assert (queued["request"], queued["state"], queued["prefill_left_s"]) == (2, "queued", None)
    assert (status["status"], status["ranks"][0]["host"]) == ("ok", "scripted")
    assert 0 < status["cache"]["pages_used"] < status["cache"]["pages"]


def test_the_history_and_the_caches_account_for_two_turns(install, device, tmp_path):
    flags = {"device": device, "context": 256, "cache_dir": tmp_path, "cache_disk": 0.5}
    with Server(install, **flags) as server:
        request = {"prompt": [5] * 80, "max_tokens": 4, "ignore_eos": True}
        usages = [server.post_ok(ROUTE, request)["usage"] for _ in range(2)]
        status = status_when(
            server,
            lambda status: (
                sum(filter(None, status["tokens_per_s"]["decode"])) > 7.7
                and status["disk_cache"]["entries"] > 0
                and status["disk_cache"]["pending"] == 0
            ),
        )
        samples = metrics(server)
    cached = usages[1]["prompt_tokens_details"]["cached_tokens"]
    history, cache, disk = status["tokens_per_s"], status["cache"], status["disk_cache"]
    assert cached > 0 and samples["prefill_tokens_total"] == 160 - cached
    assert sum(filter(None, history["prefill"])) == pytest.approx(160 - cached, abs=0.5)
    assert sum(filter(None, history["decode"])) == pytest.approx(8, abs=0.5)
    assert len(history["prefill"]) == len(history["decode"]) <= history["window_s"]
    assert (cache["prompt_tokens"], cache["cached_tokens"]) == (160, cached)
    assert cache["entries"] == samples["cache_snapshots_used"] > 0
    assert (disk["disks"], disk["limit_bytes"], disk["failed_writes"]) == (1, GIB // 2, 0)
    assert disk["bytes"] == samples["disk_cache_bytes"] > 0


@pytest.mark.parametrize("sharers", [1, 2])
def test_each_rank_has_its_memory(install, sharers):
    flags = {"parallel": 2, "snapshots": 3, "context": 1024, "expert_form": "streamed"}
    with scripted_group(install, result, result, offer=SIZES, gpus=sharers == 1, **flags) as (
        server,
        _,
    ):
        status = server.get("/status").json()
        points = int(server.wait_for_log(r"(\d+) recovery points")[1])
    taken = {
        "weight_bytes": 8 * GIB,
        "kv_cache_bytes": status["cache"]["pages"] * MIB,
        "state_bytes": (2 + 3) * 64 * MIB + points * 128 * MIB,
        "scratch_bytes": 2 * GIB,
    }
    rest = {"device": "", "loaded_percent": 100}
    rest["spare_bytes"] = 30 * GIB - sharers * sum(taken.values())
    assert points > 0 and status["memory"] == [{"rank": rank} | taken | rest for rank in (0, 1)]


def test_a_request_is_held_until_the_group_is_ready(install):
    began = time.time()
    flags = {"listen": "tcp://127.0.0.1:0", "hold": 600, "step_deadline": 600}
    with Server(install, wait=False, **flags) as server, send_post(server, ROUTE, {"prompt": [5]}):
        status = status_when(server, lambda status: status["streams"])
        assert 300 < status["streams"][0]["hold_left_s"] <= 600
        assert (status["status"], status["memory"]) == ("waiting", [])
        samples = metrics(server)
        assert (samples["ready"], samples["requests_held"]) == (0, 1)
        assert int(began) <= samples["start_time_seconds"] <= time.time()

        endpoint = control_endpoint(server)
        worker = ScriptedWorker(endpoint, fitting_hello(endpoint), lambda plan: None)
        worker.ready = {"fell_back": True}
        with worker:
            status = status_when(server, lambda status: status["status"] == "ok")
            samples = metrics(server)
        assert status["streams"][0]["hold_left_s"] is None
        assert [samples[name] for name in ("ready", "requests_held", "ranks_on_tcp")] == [1, 0, 1]


def test_a_rank_that_loads_says_how_far_it_is(install):
    with Server(install, wait=False, listen="tcp://127.0.0.1:0") as server:
        endpoint = control_endpoint(server)
        worker = ScriptedWorker(endpoint, fitting_hello(endpoint) | {"device_name": "GB10"}, result)
        worker.loads, worker.progress = False, {"done_bytes": 3 * GIB, "total_bytes": 8 * GIB}
        with worker:
            status = status_when(
                server, lambda status: any(rank["loaded_percent"] for rank in status["memory"])
            )
    (memory,) = status["memory"]
    assert (status["status"], memory["device"], memory["loaded_percent"]) == ("loading", "GB10", 37)


def test_a_disagreement_and_a_failed_request_are_counted(install):
    def dissent_once(plan):
        return result(plan, digest=1 if has_dissented() else 2)

    def has_dissented():
        return len(workers[1].plans) > 1

    def counts():
        samples = metrics(server)
        return samples["disagreements_total"], samples["requests_failed_total"]

    with scripted_group(install, result, dissent_once) as (server, workers):
        assert counts() == (0, 0)
        server.post_ok(ROUTE, {"prompt": [5], "max_tokens": 1})
        assert counts() == (1, 0)
    with scripted_group(install, lambda plan: result(plan, logprob=float("nan"))) as (server, _):
        assert server.post(ROUTE, {"prompt": [5]}).status == 500
        assert counts() == (0, 1)
