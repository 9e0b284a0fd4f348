"""An HTTP client on a bare socket, which a test can leave waiting, unread or cut short."""

import http.client
import json
import socket
from pathlib import Path

from tests.support.server import REQUEST_SECONDS, Server, wait_until


def connect(server: Server) -> socket.socket:
    return socket.create_connection((server.host, server.port), REQUEST_SECONDS)


def post_bytes(route: str, body: object, *headers: str) -> bytes:
    data = json.dumps(body).encode()
    lines = [f"POST {route} HTTP/1.1", f"Content-Length: {len(data)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + data


def send_post(server: Server, route: str, body: object) -> socket.socket:
    client = connect(server)
    client.sendall(post_bytes(route, body))
    return client


def await_arrival(server: Server, client: socket.socket) -> None:
    """Waits until the server has read all that the client sent, and its loop has come round."""
    ours, theirs = (f":{port:04X}" for port in (client.getsockname()[1], server.port))

    def is_on_its_way() -> bool:
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, local, remote, _, queues, *_ = line.split()
            unsent, unread = (int(queue, 16) for queue in queues.split(":"))
            ends = local[-5:], remote[-5:]
            if (ends == (ours, theirs) and unsent) or (ends == (theirs, ours) and unread):
                return True
        return False

    assert wait_until(lambda: not is_on_its_way(), REQUEST_SECONDS)
    server.get("/health")


def begin_reply(client: socket.socket) -> http.client.HTTPResponse:
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply


def refusal(client: socket.socket) -> tuple[int, str]:
    with begin_reply(client) as reply:
        return reply.status, json.load(reply)["error"]["message"]
