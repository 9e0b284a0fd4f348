"""The control channel from Python: libzmq through ctypes, and a codec for the protobuf schema.

A message is a dict such as {"epoch": 1, "offer": {"page_bytes": 4096}}.
"""

import ctypes
import re
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

Message = dict[str, Any]

# The schema is generated here as it is in the build, so that these tests need no Bazel.
_SOURCE = Path(__file__).resolve().parents[2] / "proto"
_HEADERS = [_SOURCE / "message.h", *_SOURCE.glob("messages/*.h")]
_SCRIPTS = [f"{_SOURCE}/generator/{name}.awk" for name in ("read_tags", "write_schema")]
_PROTO = subprocess.check_output(
    ["awk", "-f", _SCRIPTS[0], "-f", _SCRIPTS[1], *_HEADERS], text=True
)
_FIELD = re.compile(r"(repeated )?(\w+) (\w+) = (\d+);")
# Each message's fields by name, as (number, type, repeated).
SCHEMA = {
    block.split()[0]: {
        name: (int(number), kind, bool(repeated))
        for repeated, kind, name, number in _FIELD.findall(block)
    }
    for block in _PROTO.split("\nmessage ")[1:]
}

_VARINT, _DELIMITED = 0, 2
_FIXED = {
    "fixed64": (1, struct.Struct("<Q")),
    "fixed32": (5, struct.Struct("<I")),
    "float": (5, struct.Struct("<f")),
}
_INTEGERS = ("int32", "sint32", "uint64", "bool")


def _varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _encode_value(kind: str, value: Any) -> tuple[int, bytes]:
    if kind in _FIXED:
        return _FIXED[kind][0], _FIXED[kind][1].pack(value)
    if kind in _INTEGERS:
        return _VARINT, _varint((value << 1) ^ (value >> 31) if kind == "sint32" else value)
    data = encode(value, kind) if kind in SCHEMA else value.encode() if kind == "string" else value
    return _DELIMITED, _varint(len(data)) + data


def encode(message: Message, name: str = "Envelope") -> bytes:
    pieces = []
    for field, given in message.items():
        number, kind, repeated = SCHEMA[name][field]
        for value in given if repeated else [given]:
            wire_type, data = _encode_value(kind, value)
            pieces += [_varint(number << 3 | wire_type), data]
    return b"".join(pieces)


class _Reader:
    def __init__(self, data: bytes):
        self.data, self.at = data, 0

    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def varint(self) -> int:
        (byte,) = self.take(1)
        return byte if byte < 128 else byte & 127 | self.varint() << 7

    def value(self, kind: str) -> Any:
        if kind in _FIXED:
            layout = _FIXED[kind][1]
            return layout.unpack(self.take(layout.size))[0]
        number = self.varint()
        if kind == "sint32":
            return (number >> 1) ^ -(number & 1)
        if kind in _INTEGERS:
            return ctypes.c_int32(number).value if kind == "int32" else number
        data = self.take(number)
        return decode(data, kind) if kind in SCHEMA else data.decode() if kind == "string" else data

    def values(self, kind: str, wire_type: int) -> Iterator[Any]:
        if wire_type == _DELIMITED and (kind in _FIXED or kind in _INTEGERS):
            packed = _Reader(self.take(self.varint()))
            while packed.has_more():
                yield packed.value(kind)
        else:
            yield self.value(kind)


def decode(data: bytes, name: str = "Envelope") -> Message:
    fields = {number: (field, *rest) for field, (number, *rest) in SCHEMA[name].items()}
    message: Message = {
        field: [] if repeated else {"string": "", "bytes": b""}.get(kind, 0)
        for field, kind, repeated in fields.values()
        if repeated or kind not in SCHEMA
    }
    reader = _Reader(data)
    while reader.has_more():
        number, wire_type = divmod(reader.varint(), 8)
        field, kind, repeated = fields[number]
        values = list(reader.values(kind, wire_type))
        message[field] = message[field] + values if repeated else values[0]
    return message


_zmq = ctypes.CDLL("libzmq.so.5")
_zmq.zmq_ctx_new.restype = _zmq.zmq_socket.restype = ctypes.c_void_p
_context = ctypes.c_void_p(_zmq.zmq_ctx_new())

DEALER, ROUTER = 5, 6
_LINGER, _RCVTIMEO, _LAST_ENDPOINT = 17, 27, 32
_CURVE_PUBLICKEY, _CURVE_SECRETKEY, _CURVE_SERVERKEY = 48, 49, 50
_DONTWAIT, _SNDMORE = 1, 2
_POLL_MS = 50


def public_key(secret: str) -> str:
    public = ctypes.create_string_buffer(41)
    assert _zmq.zmq_curve_public(public, secret.encode()) == 0
    return public.value.decode()


class Socket:
    """For one thread at a time."""

    def __init__(self, kind: int):
        self._handle = ctypes.c_void_p(_zmq.zmq_socket(_context, kind))
        self._frame = ctypes.create_string_buffer(4 << 20)
        for option, value in ((_LINGER, 200), (_RCVTIMEO, _POLL_MS)):
            setting = ctypes.byref(ctypes.c_int(value))
            assert _zmq.zmq_setsockopt(self._handle, option, setting, ctypes.c_size_t(4)) == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._handle:
            _zmq.zmq_close(self._handle)
            self._handle = ctypes.c_void_p()

    def use_curve(self, server: str, secret: str) -> None:
        keys = {_CURVE_SERVERKEY: server, _CURVE_SECRETKEY: secret}
        for option, key in (keys | {_CURVE_PUBLICKEY: public_key(secret)}).items():
            assert _zmq.zmq_setsockopt(self._handle, option, key.encode(), ctypes.c_size_t(41)) == 0

    def connect(self, endpoint: str) -> None:
        assert _zmq.zmq_connect(self._handle, endpoint.encode()) == 0

    def bind_loopback(self) -> str:
        assert _zmq.zmq_bind(self._handle, b"tcp://127.0.0.1:*") == 0
        size = ctypes.byref(ctypes.c_size_t(len(self._frame)))
        assert _zmq.zmq_getsockopt(self._handle, _LAST_ENDPOINT, self._frame, size) == 0
        return self._frame.value.decode()

    def send(self, *frames: bytes) -> None:
        for index, frame in enumerate(frames, 1):
            flags = _DONTWAIT | (_SNDMORE if index < len(frames) else 0)
            _zmq.zmq_send(self._handle, frame, ctypes.c_size_t(len(frame)), flags)

    def receive(self) -> bytes | None:
        """One frame, or None after a moment without any."""
        length = _zmq.zmq_recv(self._handle, self._frame, ctypes.c_size_t(len(self._frame)), 0)
        return None if length < 0 else ctypes.string_at(self._frame, length)
