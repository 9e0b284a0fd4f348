"""Two workers in network namespaces of their own, on a bridge with their coordinator.

It changes the network that it is started in, so tests/test_network.py starts it in an empty one.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.completions import generate, metrics, streamed_through
from tests.support.scripted import remote_worker
from tests.support.server import Server

ENDPOINT = "tcp://10.77.0.1:7000"
PROMPT = list(range(100, 180))
NEW_TOKENS = 40


def run(command, under=()):
    subprocess.run([*under, *command.split()], check=True)


@contextlib.contextmanager
def node(number):
    """Yields the words that run a command on it. Its cable is called port<number>."""
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        holder.stdout.readline()
        inside = ["nsenter", "--target", str(holder.pid), "--net"]
        run(f"ip link add name port{number} type veth peer name eth0 netns {holder.pid}")
        run(f"ip link set dev port{number} master switch up")
        run(f"ip address add 10.77.0.{number}/24 dev eth0", inside)
        run("ip link set dev eth0 up", inside)
        yield inside


def partition(server):
    run("ip link set dev port3 nomaster")
    server.wait_for_log("recovering.*has been silent")
    assert server.get("/health").status == 503
    run("ip link set dev port3 master switch")


def lost_packets(under):
    listing = subprocess.check_output([*under, "cat", "/proc/net/snmp"], text=True).splitlines()
    names, values = (line.split() for line in listing if line.startswith("Tcp:"))
    return int(values[names.index("RetransSegs")])


def survive(install, key, nodes):
    def serve():
        flags = {"context": 256, "chunk": 32, "recovery_interval": 32}
        return Server(install, listen=ENDPOINT, key=key, tp=2, **flags)

    with serve() as server:
        expected = generate(server, PROMPT, NEW_TOKENS)
        faults = {3: lambda: partition(server)}
        assert streamed_through(server, faults, PROMPT, NEW_TOKENS) == expected
        assert metrics(server)["recoveries_total"] == 1
        server.process.kill()
        server.process.wait()

    with serve() as server:
        before = lost_packets(nodes[0])
        # So short a queue drops part of every burst.
        run("tc qdisc add dev port3 root tbf rate 100mbit burst 8k limit 8k")
        assert generate(server, PROMPT, NEW_TOKENS) == expected
        assert lost_packets(nodes[0]) > before


def main():
    addresses = subprocess.check_output(["ip", "-oneline", "address"], text=True)
    assert not addresses, "this network is in use"
    install = Path(sys.argv[1])
    run("ip link set dev lo up")
    run("ip link add name switch up type bridge")
    run("ip address add 10.77.0.1/24 dev switch")
    with contextlib.ExitStack() as stack:
        key = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "key"
        subprocess.run([install / "bin/lockstep", "keygen", key], check=True)
        nodes = [stack.enter_context(node(number)) for number in (2, 3)]
        for under in nodes:
            stack.enter_context(remote_worker(install, ENDPOINT, under=under, key=key))
        survive(install, key, nodes)


if __name__ == "__main__":
    main()
