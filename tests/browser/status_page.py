"""The status page in each state of a real coordinator, and the benchmark's page, in Chromium.

tests/on_browser runs this.
"""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.images import file_of, noise
from tests.support.raw_http import send_post
from tests.support.reciter import reciting
from tests.support.scripted import (
    ScriptedWorker,
    control_endpoint,
    fitting_hello,
    remote_worker,
    result,
)
from tests.support.server import Server, clean_environment, flag_words

SCREENSHOTS = Path(__file__).parents[2] / "build/screenshots"
ROUTE = "/v1/completions"
ANY_PORT = "tcp://127.0.0.1:0"
ENDLESS = {"prompt": "Once", "max_tokens": 8000, "ignore_eos": True}
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
LOOKS = {"light": (1000, "light"), "dark": (1000, "dark"), "phone": (340, "light")}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A tab whose script must throw nothing, and which may ask only a local server for anything."""
    with browser.new_context() as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert errors == []
    assert all(url.startswith("http://127.0.0.1:") for url in urls)


def visit(page, server, state):
    page.goto(f"http://{server.host}:{server.port}/")
    expect(page.get_by_role("status")).to_have_text(state)


def photograph(page, name):
    """Saves each look of the page, none of which may scroll sideways or show a missing field."""
    for look, (width, scheme) in LOOKS.items():
        page.set_viewport_size({"width": width, "height": 500})
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=SCREENSHOTS / f"{name}-{look}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not re.search(r"undefined|NaN|null", page.inner_text("body"))


def rows(page, table):
    return page.locator(f"#{table} tbody tr")


def worker_on(host, install, server):
    """A real worker, which has a host name of its own."""
    rename = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    return remote_worker(install, control_endpoint(server), under=rename)


def test_an_idle_server_is_shown_and_its_loss_and_return_too(install, page):
    with Server(install, device="cpu") as server:
        visit(page, server, "ok")
        status = server.get("/status").json()
        expect(page.locator("#summary")).to_contain_text(f"commit {status['commit']}")
        weights = f"{status['memory'][0]['weight_bytes'] / 2**20:.1f} MiB"
        expect(page.locator("#memory [data-column=Weights]")).to_have_text(weights)
        expect(page.locator("#disk")).to_contain_text("--cache-dir")
        photograph(page, "idle")

        page.locator("#ranks [data-column=Host]").select_text()
        expect(page.locator("#summary")).not_to_have_text(page.inner_text("#summary"))
        assert page.evaluate("getSelection().toString()") == status["ranks"][0]["host"]
    expect(page).to_have_title("Lockstep: unreachable")
    expect(page.get_by_role("alert")).to_contain_text("The figures below are from")
    photograph(page, "unreachable")
    with Server(install, device="cpu", port=server.port):
        expect(page).to_have_title("Lockstep: ok")
        expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()


def test_a_busy_server_has_charts_that_outlast_a_reload(install, page, tmp_path):
    flags = {"context": 32768, "chunk": 256, "parallel": 3, "cache_dir": tmp_path}
    with Server(install, device="cpu", tp=2, **flags) as server, contextlib.ExitStack() as clients:
        server.post_ok(ROUTE, {"prompt": [6] * 300, "max_tokens": 1})
        visit(page, server, "ok")
        for body in [ENDLESS, {"prompt": [5] * 30000}]:
            clients.enter_context(send_post(server, ROUTE, body))
        reading = rows(page, "requests").filter(has_text="of 30,000")
        expect(reading).to_contain_text(re.compile(r"about \d+ (s|min|h)"))
        clients.enter_context(send_post(server, ROUTE, ENDLESS | {"n": 24}))
        expect(page.locator("#load")).to_have_text("1 reading, 2 generating, 23 queued")
        expect(page.locator("#more-requests")).to_have_text("and 18 more waiting")
        expect(page.locator("#disk")).to_contain_text("of 64.0 GiB")
        for chart in ("prefill", "decode"):
            expect(page.locator(f"#{chart} strong")).not_to_have_text("0")
        photograph(page, "busy")

        clients.close()
        expect(page.locator("#requests tbody")).to_have_text("None is open.")
        expect(page.locator("#decode strong")).to_have_text("0")
        label = page.locator("#decode svg").get_attribute("aria-label")
        drawn = re.fullmatch(r"([1-9][\d,]* tokens) in the last \d min", label)[1]
        page.reload()
        expect(page.get_by_role("img", name=drawn)).to_be_visible()
        chart = page.locator("#decode svg")
        chart.hover(position={"x": chart.bounding_box()["width"] - 2, "y": 20})
        expect(page.locator("#decode .when")).to_have_text(re.compile(r"\d s ago"))


def test_a_degraded_group_names_its_missing_host(install, page):
    flags = {"listen": ANY_PORT, "tp": 3, "rejoin_wait": 0, "context": 512}
    with Server(install, wait=False, **flags) as server, contextlib.ExitStack() as stack:
        hosts = ("node1", "node2", "node3")
        workers = [stack.enter_context(worker_on(host, install, server)) for host in hosts]
        visit(page, server, "ok")
        workers[1].kill()
        expect(page.get_by_role("status")).to_have_text("degraded")
        expect(page.get_by_role("alert")).to_contain_text("2 of 3 ranks. Missing: node2.")
        expect(rows(page, "ranks").last).to_have_text("node2missing")
        expect(rows(page, "recoveries")).to_contain_text("node2")
        photograph(page, "degraded")
        stack.enter_context(worker_on("node2", install, server))
        expect(page.get_by_role("status")).to_have_text("ok")
        expect(rows(page, "memory")).to_have_count(3)


def test_a_server_that_waits_and_loads_shows_its_held_requests(install, page):
    with (
        Server(install, wait=False, listen=ANY_PORT) as server,
        send_post(server, ROUTE, {"prompt": [5] * 1200}),
    ):
        visit(page, server, "waiting")
        expect(rows(page, "requests")).to_contain_text(re.compile(r"held.*gives up in 1\d min"))
        photograph(page, "waiting")
        endpoint = control_endpoint(server)
        hello = fitting_hello(endpoint) | {"host": MARKUP, "device_name": MARKUP}
        worker = ScriptedWorker(endpoint, hello, result)
        worker.loads, worker.progress = False, {"done_bytes": 43, "total_bytes": 100}
        with worker:
            expect(rows(page, "ranks")).to_have_text(f"0{MARKUP}{MARKUP}0loading, 43%")
            expect(page.get_by_role("status")).to_have_text("loading")
            photograph(page, "loading")
            server.process.terminate()
            server.process.wait()


def test_the_keyboard_alone_unlocks_the_page_and_asks_the_model(install, page):
    with Server(install, device="cpu", env={"LOCKSTEP_API_KEY": "sk-test"}) as server:
        visit(page, server, "locked")
        expect(page.get_by_role("main")).to_be_hidden()
        photograph(page, "locked")
        page.keyboard.type("wröng\n")
        expect(page.get_by_role("alert")).to_have_text("That is not the key.")
        page.keyboard.type(" sk-test \n")
        expect(page.get_by_role("status")).to_have_text("ok")
        page.keyboard.press("Tab")
        expect(page.get_by_role("textbox", name="Prompt")).to_be_focused()
        page.keyboard.type("What is Lockstep?")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#answer")).to_contain_text("Lockstep")
        page.reload()
        expect(page.get_by_role("status")).to_have_text("ok")
    assert "sk-test" not in server.log


def test_a_reply_stays_text(install, page):
    with reciting(install) as reciter:
        seed = reciter.say(f"{MARKUP}</think>{MARKUP}")

        def add_seed(route):
            route.continue_(post_data=route.request.post_data_json | seed)

        page.route("**/chat/completions", add_seed)
        visit(page, reciter.server, "ok")
        page.fill("#prompt", MARKUP)
        page.click("#send")
        expect(page.locator("#reasoning")).to_have_text(MARKUP)
        expect(page.locator("#answer")).to_have_text(MARKUP)


def test_an_image_reaches_the_tower_and_a_damaged_one_is_explained(
    install, page, seeing_checkpoint
):
    def send(file):
        upload = {"name": "shot.png", "mimeType": "image/png", "buffer": file}
        page.set_input_files("#images", upload)
        page.get_by_role("button", name="Send").click()

    file = file_of(noise(112, 112))
    with Server(install, model=seeing_checkpoint, device="cpu", context=256) as server:
        visit(page, server, "ok")
        page.fill("#prompt", "What is this?")
        send(file[:200])
        expect(page.locator("#failure")).to_contain_text("damaged PNG")
        send(file)
        expect(page.locator("#reasoning")).not_to_be_empty()
        expect(page.get_by_role("button", name="Send")).to_be_visible()
        photograph(page, "image")
        assert "\nlockstep_vision_images_total 1\n" in server.get("/metrics").text
        page.get_by_role("button", name="Remove images").click()
        assert page.input_value("#images") == ""


def test_stop_cancels_a_request(install, page):
    with Server(install, wait=False, listen=ANY_PORT) as server:
        visit(page, server, "waiting")
        page.fill("#prompt", "Hello")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#load")).to_have_text("1 held")
        page.fill("#prompt", "")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#requests tbody")).to_have_text("None is open.")
        expect(page.locator("#failure")).to_be_empty()


def test_the_page_of_a_benchmark_fits_each_screen(install, page, tmp_path):
    model = shutil.copytree(install / "share/lockstep/demo", tmp_path / MARKUP)
    work = {"prompts": "24,100", "streams": "1,2", "reply_tokens": 8, "runs": 1}
    words = flag_words(model=model, device="cpu", tp=2, context=256, html=tmp_path / "page", **work)
    subprocess.run([install / "bin/lockstep", "bench", *words], env=clean_environment(), check=True)
    page.set_content((tmp_path / "page").read_text())
    expect(page.locator("dd").first).to_contain_text(MARKUP)
    photograph(page, "bench")
