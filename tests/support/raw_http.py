"""An HTTP client on a bare socket, which a test can leave waiting, unread or cut short."""

import http.client
import json
import socket

from tests.support.server import REQUEST_SECONDS, Server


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


def begin_reply(client: socket.socket) -> http.client.HTTPResponse:
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply


def refusal(client: socket.socket) -> tuple[int, str]:
    with begin_reply(client) as reply:
        return reply.status, json.load(reply)["error"]["message"]
