"""`--allow-origin`, as a browser sees it."""

import subprocess

import pytest

from tests.support.server import REQUEST_SECONDS, Server, clean_environment

ROUTE = "/tokenize"
ALLOWED = "Access-Control-Allow-Origin"


def serving(install, **flags):
    return Server(install, wait=False, listen="tcp://127.0.0.1:0", **flags)


def preflight(server, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    return server.request("OPTIONS", ROUTE, headers={"Origin": origin, **asked})


def post(server, origin, key):
    return server.request("POST", ROUTE, {"prompt": "a"}, {"Origin": origin, "x-api-key": key})


def test_only_listed_pages_can_read_replies(install):
    listed = "http://localhost:3000, HTTPS://App.example:443/"
    with serving(install, allow_origin=listed, api_key="key") as server:
        for origin in ("http://localhost:3000", "https://app.example"):
            answer = preflight(server, origin)
            assert (answer.status, answer.headers[ALLOWED]) == (204, origin)
            assert answer.headers["Access-Control-Allow-Headers"] == "x-api-key"
            assert "POST" in answer.headers["Access-Control-Allow-Methods"]
            for key, status in (("key", 200), ("wrong", 401)):
                reply = post(server, origin, key)
                assert (reply.status, reply.headers[ALLOWED]) == (status, origin)
                assert reply.headers["Vary"] == "Origin"
        for origin in ("http://localhost:300", "https://app.example.org", "null"):
            answer = preflight(server, origin)
            assert (answer.status, answer.headers[ALLOWED]) == (403, None)
            assert post(server, origin, "key").headers[ALLOWED] is None


@pytest.mark.parametrize(("listed", "status"), [(None, 403), ("*", 204)])
def test_no_page_or_every_page(install, listed, status):
    with serving(install, allow_origin=listed) as server:
        answer = preflight(server, "https://app.example")
        assert answer.status == status
        assert ("--allow-origin" in answer.text) == (listed is None)


@pytest.mark.parametrize("entry", ["localhost:3000", "https://app.example/chat", "https://*.a.b"])
def test_what_no_browser_would_send_is_refused(install, entry):
    command = [install / "bin/lockstep", "serve", "--allow-origin", f"http://localhost,{entry}"]
    run = subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=REQUEST_SECONDS
    )
    assert run.returncode == 2 and f"--allow-origin: '{entry}'" in run.stderr


def test_without_a_key_only_the_servers_own_pages_and_listed_ones_are_served(install):
    with serving(install, allow_origin="https://app.example") as server:
        own = f"127.0.0.1:{server.port}"
        for origin, host, status in [
            (None, own, 200),
            (f"http://{own}", own, 200),
            ("http://localhost:9000", "localhost:9000", 200),  # through a tunnel
            ("http://[::1]:9000", "[::1]:9000", 200),
            ("https://app.example", own, 200),
            ("vscode-webview://editor", own, 200),
            ("https://other.example", own, 403),
            ("null", own, 403),
            ("http://127.0.0.1:1", own, 403),
            ("http://rebound.example:8000", "rebound.example:8000", 403),
            ("http://127.0.0.1.example", "127.0.0.1.example", 403),
        ]:
            headers = {"Host": host} | ({"Origin": origin} if origin else {})
            reply = server.request("POST", ROUTE, {"prompt": "a"}, headers)
            assert (reply.status, "--allow-origin" in reply.text) == (status, status == 403), origin
            assert server.request("GET", "/status", None, headers).status == status, origin


def test_off_loopback_the_servers_own_page_may_have_any_name(install):
    with serving(install, host="0.0.0.0") as server:
        server.host = "127.0.0.1"
        for origin, status in [("http://spark:8000", 200), ("http://other:8000", 403)]:
            headers = {"Host": "spark:8000", "Origin": origin}
            assert server.request("POST", ROUTE, {"prompt": "a"}, headers).status == status
