"""The kubelet's calls to a plugin's DRA socket. Times are in milliseconds.

gRPC's own client takes about as long as a plugin's server, which would hide differences. So the
HTTP/2 frames are made here before the clock starts, and the answers decoded after it has stopped.
"""

import itertools
import socket
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from lab import wire
from lab.claims import Claim
from lab.plugin import SERVICES
from lab.util import PATIENCE, LabError

PREPARE, UNPREPARE = "Prepare", "Unprepare"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
FRAME = struct.Struct(">IBI")  # length and type, flags, stream


def now() -> float:
    return time.perf_counter() * 1000


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def _call(stream: int, method: str, claims: Sequence[Claim]) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"{SERVICES['v1']}Node{method}Resources",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
        "grpc-timeout": f"{PATIENCE:.0f}S",
    }
    literals = (f"\0{len(key):c}{key}{len(text):c}{text}" for key, text in headers.items())
    message = wire.encode("ClaimsRequest", {"claims": [claim.on_wire() for claim in claims]})
    body = struct.pack(">BI", 0, len(message)) + message
    opening = _frame(HEADERS, END_HEADERS, stream, "".join(literals).encode())
    return opening + _frame(DATA, END_STREAM, stream, body)


class Client:
    """Keeps one connection. `cpu_time` is what its last call cost the client itself."""

    def __init__(self, name: str, path: Path) -> None:
        self._name, self._streams, self._unread = name, itertools.count(1, 2), b""
        self.cpu_time = 0.0
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(str(path))
        room = _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(SETTINGS, 0, 0) + room)
        self.call(UNPREPARE)  # The server's settings arrive, and are acknowledged.

    def call(self, method: str, *claims: Claim) -> float:
        return self.call_together(method, [claims])

    def call_together(self, method: str, calls: Sequence[Sequence[Claim]]) -> float:
        """Time calls that start at once, to the last answer."""
        sent = {next(self._streams): claims for claims in calls}
        frames = b"".join(_call(stream, method, claims) for stream, claims in sent.items())
        replies, waiting = dict.fromkeys(sent, b""), set(sent)
        cpu_start, start = time.thread_time(), now()
        self._socket.sendall(frames)
        while waiting:
            self._take_frame(replies, waiting)
        took, self.cpu_time = now() - start, (time.thread_time() - cpu_start) * 1000
        for stream, claims in sent.items():
            self._check(method, claims, replies[stream])
        return took

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            if not (more := self._socket.recv(65536)):
                raise LabError(f"{self._name} hung up")
            self._unread += more
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _take_frame(self, replies: dict[int, bytes], waiting: set[int]) -> None:
        head, flags, stream = FRAME.unpack(self._read(FRAME.size))
        kind, payload = head & 0xFF, self._read(head >> 8)
        if kind == DATA:
            replies[stream] += payload
        elif kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
            waiting.discard(stream)
        elif kind in (SETTINGS, PING) and not flags & ACK:
            self._socket.sendall(_frame(kind, ACK, 0, payload if kind == PING else b""))
        elif kind == GOAWAY:
            raise LabError(f"{self._name} ended the connection: {payload!r}")

    def _check(self, method: str, claims: Sequence[Claim], reply: bytes) -> None:
        entries = wire.decode(f"{method}Response", reply[5:])["claims"]
        good = {each["key"] for each in entries if not each.get("value", {}).get("error")}
        if not reply or good != {claim.uid for claim in claims}:
            raise LabError(f"{self._name} failed to {method.lower()}: {entries or 'no answer'}")

    def close(self) -> None:
        self._socket.close()
