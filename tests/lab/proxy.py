"""Stands between a client and the real API server, and fails in the ways that it is told to."""

import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from lab.control_plane import ControlPlane
from lab.util import Json, free_ports

HOST = "127.0.0.1"
FORWARDED = ("Accept", "Authorization", "Content-Type")


@dataclass
class Seen:
    """One request. Patterns are matched against `line`, such as "GET /api/v1/nodes?..."."""

    line: str
    token: str
    port: int  # the client's, so the same for requests on one connection
    time: float


class Exchange(BaseHTTPRequestHandler):
    """One connection from the client. A fault is a function that answers its request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Listener"

    def log_message(self, *_: Any) -> None:
        pass

    def serve(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        seen = Seen(f"{self.command} {self.path}", token, self.client_address[1], time.monotonic())
        self.server.proxy.fault_for(seen)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def answer(self, code: int, body: bytes, headers: Json | None = None, cut: int = 0) -> None:
        """Send a reply, but for its last `cut` bytes."""
        self.send_response(code)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) - cut])
        self.close_connection = cut > 0

    def ask_server(self) -> http.client.HTTPResponse:
        proxy = self.server.proxy
        upstream = http.client.HTTPSConnection(HOST, proxy.plane.port, context=proxy.client_tls)
        headers = {name: self.headers[name] for name in FORWARDED if name in self.headers}
        upstream.connect()
        proxy.track(upstream.sock)
        upstream.request(self.command, self.path, self.body, headers | {"Connection": "close"})
        return upstream.getresponse()


Fault = Callable[[Exchange], None]


def forward(exchange: Exchange) -> None:
    """No fault."""
    with exchange.ask_server() as reply:
        if "watch=true" not in exchange.path or reply.status != 200:
            exchange.answer(reply.status, reply.read())
            return
        exchange.send_response(200)
        exchange.send_header("Connection", "close")
        exchange.end_headers()
        while data := reply.read1():
            exchange.wfile.write(data)


def hang(exchange: Exchange) -> None:
    """Say nothing until the client gives up."""
    exchange.rfile.read()
    exchange.close_connection = True


def cut(exchange: Exchange) -> None:
    """Let the server do the work, and hang up in the middle of its reply."""
    with exchange.ask_server() as reply:
        body = b"{}" if "watch=true" in exchange.path else reply.read()
        exchange.answer(reply.status, body, cut=len(body) // 2)


def status(code: int, headers: Json | None = None) -> Fault:
    """Answer with an error of our own."""
    body = {"kind": "Status", "code": code, "message": "injected"}
    return lambda exchange: exchange.answer(code, json.dumps(body).encode(), headers)


def expired(exchange: Exchange) -> None:
    """End a watch with the event that says that its version is too old."""
    event = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "injected"}}
    exchange.answer(200, json.dumps(event).encode() + b"\n")


def edit(change: Callable[[Json], None]) -> Fault:
    """Change the object that is sent, as an admission webhook could."""

    def fault(exchange: Exchange) -> None:
        sent = json.loads(exchange.body)
        change(sent)
        exchange.body = json.dumps(sent).encode()
        forward(exchange)

    return fault


@dataclass
class Rule:
    fault: Fault
    pattern: str
    token: str
    times: float


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy: "Proxy") -> None:
        super().__init__((HOST, proxy.port), Exchange)
        self.proxy = proxy

    def finish_request(self, request: Any, client_address: Any) -> None:
        tls = self.proxy.server_tls
        with (
            contextlib.suppress(OSError, http.client.HTTPException),  # either end has hung up
            tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False) as secure,
        ):
            self.proxy.track(secure)
            secure.do_handshake()
            Exchange(secure, client_address, self)


class Proxy:
    """`kubeconfig` leads through it, with the shipped service account's token in `token_file`."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        [self.port] = free_ports(1)
        self.url = f"https://{HOST}:{self.port}"
        self.token_file = plane.folder / "proxy.token"
        self.token_file.write_text(plane.plugin_token())
        user = {"tokenFile": str(self.token_file)}
        self.kubeconfig = plane.write_kubeconfig("proxy", user, self.url)
        self.client_tls = ssl.create_default_context(cafile=plane.ca)
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server_tls.load_cert_chain(plane.folder / "server.crt", plane.folder / "server.key")
        self._lock = threading.Lock()
        self._seen: list[Seen] = []
        self._rules: list[Rule] = []
        self._sockets: list[ssl.SSLSocket] = []
        self._listener: Listener | None = None
        self.heal()

    def fail(
        self, fault: Fault, pattern: str = "", times: float = float("inf"), token: str = ""
    ) -> None:
        """Answer so many of the requests that match, and that have this token, with a fault."""
        with self._lock:
            self._rules.append(Rule(fault, pattern, token, times))

    def heal(self) -> None:
        """Forward everything from now on."""
        with self._lock:
            self._rules.clear()
        if not self._listener:
            self._listener = Listener(self)
            threading.Thread(target=self._listener.serve_forever, args=[0.05], daemon=True).start()

    def refuse(self) -> None:
        """Stop listening, and hang up."""
        if self._listener:
            self._listener.shutdown()
            self._listener.server_close()
            self._listener = None
        self.hang_up()

    close = refuse

    def hang_up(self) -> None:
        """Break every connection, watches included."""
        with self._lock:
            sockets, self._sockets = self._sockets, []
        for each in sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # beneath TLS, which a thread is in

    def requests(self, pattern: str = "") -> list[Seen]:
        with self._lock:
            return [each for each in self._seen if re.search(pattern, each.line)]

    def open_connections(self) -> int:
        """Count the client's, and not the proxy's own to the server."""
        with self._lock:
            return sum(each.server_side and each.fileno() >= 0 for each in self._sockets)

    def track(self, connection: ssl.SSLSocket) -> None:
        with self._lock:
            self._sockets.append(connection)

    def fault_for(self, seen: Seen) -> Fault:
        with self._lock:
            self._seen.append(seen)
            for rule in self._rules:
                applies = rule.token in ("", seen.token) and re.search(rule.pattern, seen.line)
                if applies and rule.times > 0:
                    rule.times -= 1
                    return rule.fault
        return forward
