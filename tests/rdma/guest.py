"""An emulated machine with Soft-RoCE, whose nodes are sets of its RDMA devices."""

import contextlib
import lzma
import re
import shutil
import socket
import subprocess
import threading
from pathlib import Path

from tests.support.server import START_SECONDS, Server, flag_words, wait_until

MODULES = [
    *("crc32_generic", "ib_core", "ib_uverbs", "udp_tunnel", "ip6_udp_tunnel", "rdma_rxe"),
    *("veth", "sch_netem", "llc", "stp", "bridge", "e1000"),
]
# Busybox's shell prefers its own ip and tc, so the real ones go by their paths.
IP, TC, RDMA = "/tools/ip", "/tools/tc", "/tools/rdma"
BIN = "/lockstep/bin"
GUEST_PORT = 8000
ENDPOINT = "tcp://127.0.0.1:7000"


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def make_initramfs(files, install, model, folder):
    """`files` is where the packages of the kernel and busybox are unpacked."""
    root = folder / "root"
    shutil.copytree(install, root / "lockstep", ignore=shutil.ignore_patterns("share"))
    shutil.copytree(model, root / "model")
    for name in ("proc", "sys", "dev", "tmp", "modules"):
        (root / name).mkdir()
    _copy(next(files.glob("**/bin/busybox")), root / "bin/busybox")
    _copy(Path(__file__).with_name("init"), root / "init")
    for number, name in enumerate(MODULES):
        packed = next(files.glob(f"**/{name}.ko.xz")).read_bytes()
        (root / f"modules/{number:02}-{name}.ko").write_bytes(lzma.decompress(packed))
    tools = [shutil.which(name, path="/usr/bin:/usr/sbin:/sbin") for name in ("ip", "tc", "rdma")]
    for tool in tools:
        _copy(tool, root / "tools" / Path(tool).name)
    # ldd does not see what is loaded at run time.
    provider = next(Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so"))
    listing = subprocess.run(
        ["ldd", provider, *tools, *install.glob("bin/*"), *install.glob("lib/*")],
        capture_output=True,
        text=True,
    ).stdout
    libraries = set(re.findall(r"\s(/(?:usr/)?lib\S+) \(0x", listing))
    for path in {*libraries, str(provider), "/etc/libibverbs.d/rxe.driver"}:
        _copy(path, root / path.lstrip("/"))
    subprocess.run(
        "find . | cpio --quiet --create --format=newc --file=../initramfs",
        shell=True,
        cwd=root,
        check=True,
    )
    return folder / "initramfs"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Guest:
    """Its only way out is one port of this machine's loopback, which leads to its server."""

    def __init__(self, files, initramfs):
        self.port = _free_port()
        forward = f"hostfwd=tcp:127.0.0.1:{self.port}-:{GUEST_PORT}"
        self._process = subprocess.Popen(
            [
                *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "2048"),
                # The guest's clock follows its instructions, so a busy host trips no deadline.
                *("-icount", "shift=0"),
                *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
                *("-netdev", f"user,id=host,restrict=on,{forward}"),
                *("-device", "e1000,netdev=host,romfile="),
                *("-kernel", next(files.glob("boot/vmlinuz-*")), "-initrd", initramfs),
                *("-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._links = []
        self._subnets = 0

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _read_until(self, pattern):
        limit = threading.Timer(START_SECONDS, self._process.kill)
        limit.start()
        try:
            lines = []
            for line in self._process.stdout:
                if found := re.search(pattern, line):
                    return "".join(lines) + line[: found.start()], found
                lines.append(line)
            raise AssertionError(f"the guest has ended:\n{''.join(lines)}")
        finally:
            limit.cancel()

    def await_boot(self):
        self._read_until("the guest is up")

    def attempt(self, command):
        """Returns the exit code and the output of a line of shell."""
        print(f"{{ {command}; }} 2>&1 </dev/null; echo exit=$?", file=self._process.stdin)
        self._process.stdin.flush()
        output, found = self._read_until(r"exit=(\d+)$")
        return int(found[1]), output

    def run(self, command):
        code, output = self.attempt(command)
        assert code == 0, f"{command}: {output}"
        return output

    def start(self, command, log):
        """Returns the id of the process."""
        return int(self.run(f"{command} >>{log} 2>&1 & echo $!"))

    def _add_link(self, near, far):
        self.run(f"{IP} link add name {near} mtu 9000 type veth peer name {far} mtu 9000")
        self.run(f"{IP} link set dev {near} up && {IP} link set dev {far} up")
        self._links.append(near)

    def _add_port(self, node, interface, subnet):
        devices = f"/nodes/{node}/sys/class/infiniband"
        self.run(f"{IP} address add 10.1.{subnet}.{node + 1}/24 dev {interface}")
        self.run(f"{RDMA} link add x{interface} type rxe netdev {interface}")
        self.run(f"mkdir -p {devices} && ln -s /sys/class/infiniband/x{interface} {devices}")

    def add_cable(self, a, b):
        """As on a Spark, it has two devices at each end. Returns the four interfaces."""
        interfaces = []
        for device in range(2):
            ends = [f"n{a}to{b}d{device}", f"n{b}to{a}d{device}"]
            self._add_link(*ends)
            self._subnets += 1
            self._add_port(a, ends[0], self._subnets)
            self._add_port(b, ends[1], self._subnets)
            interfaces += ends
        return interfaces

    def add_switch(self, nodes):
        """Each node's first devices share one subnet, and the second ones another."""
        self.run(f"{IP} link add name switch type bridge && {IP} link set dev switch up")
        self._links.append("switch")
        interfaces = []
        for device in range(2):
            self._subnets += 1
            for node in range(nodes):
                interfaces.append(f"n{node}d{device}")
                self._add_link(interfaces[-1], f"s{node}d{device}")
                self.run(f"{IP} link set dev s{node}d{device} master switch")
                self._add_port(node, interfaces[-1], self._subnets)
        return interfaces

    def remove_links(self):
        for link in self._links:
            self.run(f"{IP} link delete dev {link}")
        self._links.clear()
        self.run("rm -rf /nodes")
        assert wait_until(lambda: not self.run("ls /sys/class/infiniband"), START_SECONDS)

    def impair(self, interfaces, netem):
        """`netem` is such as "loss 2%". An empty one mends the links."""
        self.run(
            " && ".join(f"{TC} qdisc replace dev {name} root netem {netem}" for name in interfaces)
        )

    def sent_bytes(self, interface):
        return int(self.run(f"cat /sys/class/net/{interface}/statistics/tx_bytes"))

    def dropped_packets(self, interface):
        return int(re.search(r"dropped (\d+)", self.run(f"{TC} -s qdisc show dev {interface}"))[1])


class GuestGroup(Server):
    """`lockstep serve` or `doctor` in the guest, with a worker on each of its first `tp` nodes."""

    def __init__(self, guest, command="serve", **flags):
        self.guest, self.host, self.port = guest, "127.0.0.1", guest.port
        flags |= {"model": "/model", "listen": ENDPOINT, "host": "0.0.0.0", "port": GUEST_PORT}
        self._command = " ".join([f"{BIN}/lockstep", command, *flag_words(**flags)])
        self._nodes, self._serves = flags["tp"], command == "serve"
        self._started = []

    def __enter__(self):
        self.guest.run("rm -f /tmp/log")
        self._start(self._command)
        self.pids = [self.start_worker(node) for node in range(self._nodes)]
        try:
            if self._serves:
                self.wait_until_healthy()
        except BaseException:
            self.__exit__(None)
            raise
        return self

    def __exit__(self, failure, *_):
        pids = " ".join(map(str, self._started))
        self.guest.attempt(f"kill -KILL {pids}; wait {pids}")
        print(f"The guest's log:\n{self.log}")

    def _start(self, command):
        self._started.append(self.guest.start(command, "/tmp/log"))
        return self._started[-1]

    def start_worker(self, node):
        words = flag_words(coordinator=ENDPOINT, model="/model", system_root=f"/nodes/{node}")
        return self._start(" ".join([f"{BIN}/lockstep-worker", *words]))

    @property
    def log(self):
        return self.guest.run("cat /tmp/log")

    def _await(self, condition, goal, seconds):
        def has_ended():
            return self.guest.attempt(f"sleep 0.5; kill -0 {self._started[0]}")[0] != 0

        wait_until(lambda: has_ended() or condition(), seconds)
        assert condition(), f"the group did not {goal}:\n{self.log}"


@contextlib.contextmanager
def booted_guest(files, install, model, folder):
    initramfs = make_initramfs(files, install, model, folder)
    with contextlib.closing(Guest(files, initramfs)) as guest:
        guest.await_boot()
        yield guest
