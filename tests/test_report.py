"""`lockstep report` says what it can when things are broken, disturbs nothing and leaks nothing."""

import http.server
import json
import re
import resource
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.scripted import control_endpoint, remote_worker
from tests.support.server import REQUEST_SECONDS, Server, clean_environment, flag_words

SMALL = {"device": "cpu", "context": 256, "chunk": 16, "parallel": 1}
SECTIONS = ["Build", "System", "Settings", "Server", "Log", "Doctor", "Plan"]
# Every planted secret and prompt holds this word.
PRIVATE = "zanzibar"
API_KEY = f"sk-{PRIVATE}-1"
JOURNAL = """\
2026-01-02T03:04:05+0000 spark1 lockstep-worker[7]: lockstep-worker: cannot open the GPU
2026-01-02T03:04:06+0000 spark1 systemd[1]: lockstep-worker.service: Failed with result 'exit-code'.
2026-01-02T03:04:07+0000 spark1 lockstep-worker[8]: spark1:8:9 [0] ib.cc:1 NCCL WARN no port is up
2026-01-02T03:04:08+0000 spark1 lockstep-worker[8]: worker/main.c:1: broken invariant: x > 0
2026-01-02T03:04:09+00:00 spark1 lockstep-worker[9]: /opt/bin/lockstep-worker: error while loading
"""


class Node:
    """A made-up machine: a system tree, the system's tools, and a port where nothing listens."""

    def __init__(self, install, root, port):
        self.install, self.root, self.port = install, root, port
        self.write("proc/meminfo", "MemTotal: 4194304 kB\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, errors="surrogateescape")
        return path

    def add_tool(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def run(self, env=None, stdout=subprocess.PIPE, preexec_fn=None, **flags):
        flags = SMALL | {"system_root": self.root, "host": "127.0.0.1", "port": self.port} | flags
        variables = {"PATH": str(self.root / "bin"), "LOCKSTEP_KERNELS": "none"} | (env or {})
        return subprocess.run(
            [self.install / "bin/lockstep", "report", *flag_words(**flags)],
            env=clean_environment(**variables),
            cwd=self.root,
            stdout=stdout,
            stderr=subprocess.PIPE,
            preexec_fn=preexec_fn,
            text=True,
            timeout=REQUEST_SECONDS,
        )

    def report(self, **flags):
        outcome = self.run(output="-", **flags)
        assert outcome.returncode == 0, outcome.stderr
        return sections_of(outcome.stdout)


def sections_of(text):
    assert PRIVATE not in text.lower()
    heading, *parts = re.split(r"^== (\w+) ==$", text, flags=re.MULTILINE)
    assert heading.startswith("Lockstep report, format 1,") and parts[::2] == SECTIONS
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.fixture
def node(install, tmp_path_factory):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield Node(install, tmp_path_factory.mktemp("node"), reserved.getsockname()[1])


def test_one_file_describes_an_idle_machine(install, node, device):
    node.write("etc/dgx-release", f'DGX_NAME="DGX Spark"\nDGX_SERIAL_NUMBER="{PRIVATE}"\n')
    node.write("proc/driver/nvidia/version", "NVRM version: 580.95\n")
    node.write("etc/systemd/system/lockstep-worker.service", "")
    node.add_tool("nvidia-smi", "echo NVIDIA GB10")
    node.add_tool("systemctl", "echo NRestarts=12")
    node.add_tool(
        "journalctl",
        f'case "$*" in *worker*) echo "{JOURNAL}";; *dmesg*) echo NVRM: Xid 79; echo usb;; esac',
    )
    outcome = node.run(tp=2, device=device, env={"NCCL_DEBUG": "WARN", "LOCKSTEP_DRAFTS": "3"})
    (path,) = node.root.glob("lockstep-report-*.txt")
    assert outcome.returncode == 0 and path.name in outcome.stderr
    report = sections_of(path.read_text())

    assert subprocess.getoutput(f"'{install}/bin/lockstep-worker' --version") in report["Build"]
    for fact in ("DGX Spark", "580.95", "NVIDIA GB10", "NRestarts=12", "4194304 kB"):
        assert fact in report["System"]
    flags, environment = report["Settings"].split("The environment:")
    assert "LOCKSTEP_TP=2" in flags and "LOCKSTEP_DRAFTS" not in flags
    assert "NCCL_DEBUG=WARN" in environment and "LOCKSTEP_DRAFTS=3" in environment
    assert "Not available: no server answers at that address" in report["Server"]
    assert JOURNAL in report["Log"] and "Xid 79" in report["Log"] and "usb" not in report["Log"]
    assert "it shows no entries" in report["Log"]
    assert report["Doctor"].count("The worker on") == 2 and "failure" not in report["Doctor"]
    assert re.search(r"ok +memory +a context of 256 tokens fits", report["Doctor"])
    assert "A context of 256 tokens survives losing a rank" in report["Plan"]


def send_private_requests(server):
    """They put the private word wherever a reply, an error or a log line might repeat it."""
    chat = {"messages": [{"role": "user", "content": PRIVATE}], "max_tokens": 2, "model": PRIVATE}
    schema = {"name": PRIVATE, "schema": {"type": "string", "pattern": f"({PRIVATE}"}}
    image = {"type": "image_url", "image_url": {"url": f"data:{PRIVATE}"}}
    changes = [
        {},
        {"user": PRIVATE, "stop": [PRIVATE], PRIVATE: PRIVATE},
        {"messages": [{"role": PRIVATE, "content": PRIVATE}]},
        {"messages": [{"role": "user", "content": [image]}]},
        {"messages": [{"role": "user", "content": f"{PRIVATE} " * 300}]},
        {"logit_bias": {PRIVATE: 1}},
        {"tools": [{"type": PRIVATE, "name": PRIVATE}], "tool_choice": PRIVATE},
        {"response_format": {"type": "json_schema", "json_schema": schema}},
    ]
    headers = {"x-api-key": API_KEY, "User-Agent": PRIVATE}
    for route in ("/v1/chat/completions", "/v1/messages"):
        for body in [*(chat | change for change in changes), f'{{"{PRIVATE}'.encode()]:
            server.request("POST", f"{route}?q={PRIVATE}", body, headers)
    for path in (f"/{PRIVATE}", f"/v1/models/{PRIVATE}"):
        server.request("GET", path, headers=headers)
        server.request("GET", path, headers={"x-api-key": f"wrong-{PRIVATE}"})


def test_a_running_group_is_described_and_left_alone(install, node):
    key = node.root / "cluster.key"
    subprocess.run([install / "bin/lockstep", "keygen", key], check=True)
    secret = key.read_text().strip()
    flags = SMALL | {"listen": "tcp://127.0.0.1:0", "key": key, "api_key": API_KEY}
    with Server(install, wait=False, **flags) as server:
        endpoint = control_endpoint(server)
        with remote_worker(install, endpoint, key=key):
            server.wait_until_healthy()
            send_private_requests(server)
            server.wait_for_log(rf"/v1/models/{PRIVATE} 401")
            assert all("GET /" in line for line in server.log.splitlines() if PRIVATE in line)
            node.write(
                "etc/lockstep/lockstep.conf",
                f"\ufeffLOCKSTEP_PORT={server.port}\r\n# LOCKSTEP_API_KEY=old-{PRIVATE}\r\n"
                f'LOCKSTEP_LISTEN={endpoint}\nLOCKSTEP_KEY={key}\nLOCKSTEP_API_KEY="{API_KEY}"\n'
                f"LOCKSTEP_APIKEY=typo-{PRIVATE}\nexport HF_TOKEN={PRIVATE}\nPROXY={PRIVATE}\n",
            )
            strangers = f"The user asks about {PRIVATE}.lockstep: read 3 tokens\n{PRIVATE}\n"
            leaks = f"lockstep: {API_KEY} {secret} hf_{PRIVATE} \x1b[2J\udcff\n"
            log = node.write("server.log", server.log + strangers + leaks)
            before = server.log, server.get("/health").json()
            variables = {"HF_TOKEN": f"hf_{PRIVATE}", "LOCKSTEP_SYSTEM": f"Be {PRIVATE}."}
            report = node.report(port=None, log=log, env=variables)
            assert (server.log, server.get("/health").json()) == before
            locked_out = node.report(port=server.port, settings="/dev/null", api_key=PRIVATE)

    status, listed = report["Server"].split("GET /status:")[1].split("GET /metrics:")
    assert json.loads(status)["status"] == "ok" and "lockstep_ranks 1" in listed
    assert "GET /health" in locked_out["Server"] and "--api-key" in locked_out["Server"]
    assert secret not in "".join(report.values())
    for line in (f"LOCKSTEP_KEY={key}", "LOCKSTEP_API_KEY=[withheld]", "line 7 is not NAME=VALUE"):
        assert line in report["Settings"]
    for line in (
        "POST /v1/messages 200",
        "GET [withheld] 404",
        "GET /v1/models/[withheld] 401",
        "lockstep: [withheld] [withheld] [withheld] ?[2J\ufffd",
        "or systemd's: 2",
    ):
        assert line in report["Log"]
    assert "Only this node's files" in report["Doctor"] and "failure" not in report["Doctor"]
    assert re.search(r"ok +weights", report["Doctor"])
    assert "assumes all 4.0 GiB" in report["Plan"] and "The context is 256" in report["Plan"]


def test_workers_without_a_coordinator_are_examined(install, node):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    node.write("proc/77/stat", "77 (lockstep-worker) S 1")
    node.write("proc/78/stat", "78 (lockstep) Z 1")
    with remote_worker(install, endpoint):
        report = node.report(listen=endpoint, wait=REQUEST_SECONDS)
    assert "has come" in report["Doctor"] and "failure" not in report["Doctor"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("proc/77/stat", "77 (lockstep) S 1", "a server may be using"),
        ("proc/77/stat", "77 (lockstep-worker) S 1", "a worker is running here"),
        (
            "etc/systemd/system/multi-user.target.wants/lockstep-worker.service",
            "",
            "no coordinator",
        ),
    ],
)
def test_a_gpu_that_may_be_in_use_is_not_opened(node, name, content, reason):
    node.write(name, content)
    report = node.report(device="cuda", tp=2)
    assert reason in report["Doctor"] and "failure" not in report["Doctor"]


def test_each_missing_part_says_why(node):
    node.add_tool("nvidia-smi", "kill -SEGV $$")
    report = node.report(model=node.root / "absent", log=node.root / "absent.log", port="80x")
    assert "nvidia-smi was killed by signal 11" in report["System"]
    assert "No settings file is used" in report["Settings"]
    assert "--port 80x names no port" in report["Server"]
    assert "absent.log: No such file" in report["Log"]
    assert "'80x' is not a whole number" in report["Doctor"] and "'80x'" in report["Plan"]

    pasted = f"{PRIVATE}{'a' * 32}"
    report = node.report(listen="tcp://127.0.0.1:0", key=pasted)
    assert "cannot read [withheld]" in report["Doctor"]
    assert "cannot run journalctl" in report["Log"]

    report = node.report(model=node.root / "absent")
    assert re.search(r"failure +model .*absent", report["Doctor"]) and "absent" in report["Plan"]


def test_a_stuck_server_and_another_program_are_told_apart(node):
    with socket.create_server(("127.0.0.1", 0)) as stuck:
        report = node.report(port=stuck.getsockname()[1], wait=0.05)
    assert "may be stuck" in report["Server"] and "Only this node" in report["Doctor"]

    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"last_prompt": PRIVATE}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Stranger) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        assert "another program" in node.report(port=other.server_port)["Server"]


@pytest.mark.parametrize(
    "settings",
    [
        f"LOCKSTEP_DRAFTS=2\rLOCKSTEP_PROXY={PRIVATE}\r",
        f"LOCKSTEP_DRAFTS=2 LOCKSTEP_API_KEY={API_KEY} HF_TOKEN='hf_{PRIVATE}'\n",
        f"LOCKSTEP_DRAFTS=2  # was --api-key {API_KEY}\n",
    ],
    ids=["returns", "one line", "comment"],
)
def test_a_secret_stays_out_however_its_line_was_written(node, settings):
    node.write("etc/lockstep/lockstep.conf", settings)
    log = node.write("serve.log", f"lockstep: ready\r{PRIVATE}\r")
    report = node.report(log=log, tp=0)
    assert "LOCKSTEP_DRAFTS=2" in report["Settings"] and "lockstep: ready\n" in report["Log"]


def test_only_the_end_of_a_long_log_is_kept(node):
    log = node.write("long.log", "".join(f"lockstep: line {n}\r\n" for n in range(300_000)))
    kept = node.report(log=log, lines=2, tp=0)["Log"]
    assert kept.endswith("long.log:\nlockstep: line 299998\nlockstep: line 299999\n\n")


def test_a_report_that_cannot_be_saved_is_a_failure(node):
    for path, cause in (("/dev/full", "No space left"), (node.root / "no/file", "No such file")):
        outcome = node.run(output=path, tp=0)
        assert outcome.returncode == 1 and cause in outcome.stderr

    log = node.write("long.log", "lockstep: a line that makes the report outgrow a buffer\n" * 300)
    with Path("/dev/full").open("w") as full:
        outcome = node.run(output="-", stdout=full, log=log, tp=0)
    assert outcome.returncode == 1 and "No space left" in outcome.stderr

    def allow_a_short_report():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    earlier = node.write("earlier.txt", "earlier")
    outcome = node.run(output=earlier, preexec_fn=allow_a_short_report, log=log, tp=0)
    assert outcome.returncode == 1 and "File too large" in outcome.stderr
    assert earlier.read_text() == "earlier"
