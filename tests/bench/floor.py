"""The least that a plugin which survives a power cut must do for one claim."""

import os
import socket
import ssl
from pathlib import Path

from bench.contender import timed
from lab.claims import Claim
from lab.control_plane import ControlPlane
from lab.util import NODE_ADDRESS, PATIENCE, LabError

RECORD, SPEC = b"x" * 2000, b"x" * 1000


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _write(path: str, content: bytes, durable: bool) -> None:
    descriptor = os.open(f"{path}.tmp", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, content)
    if durable:
        os.fsync(descriptor)
    os.close(descriptor)
    os.rename(f"{path}.tmp", path)


class Floor:
    """Speaks HTTP by hand and parses no JSON, because Python's libraries would raise the floor."""

    def __init__(self, plane: ControlPlane, state_dir: Path, cdi_dir: Path) -> None:
        self._kube, self._state_dir, self._cdi_dir = plane.kube, state_dir, cdi_dir
        self._headers = f"Host: {NODE_ADDRESS}\r\nAuthorization: Bearer {plane.plugin_token()}\r\n"
        plain = socket.create_connection((NODE_ADDRESS, plane.port), PATIENCE)
        context = ssl.create_default_context(cafile=plane.ca)
        self._socket = context.wrap_socket(plain, server_hostname=NODE_ADDRESS)

    def _get(self, request: bytes) -> None:
        self._socket.sendall(request)
        reply = b""
        while not reply.endswith(b"\r\n0\r\n\r\n" if b"chunked" in reply else b"}\n"):
            if not (more := self._socket.recv(65536)):
                raise LabError("the API server hung up")
            reply += more
        if not reply.startswith(b"HTTP/1.1 200"):
            raise LabError(f"the API server answered {reply!r}")

    def prepare(self, claim: Claim) -> float:
        """Time one GET on a kept-alive connection, one durable record and one CDI file."""
        path = self._kube.path("ResourceClaim", claim.name)
        request = f"GET {path} HTTP/1.1\r\n{self._headers}\r\n".encode()

        def steps() -> None:
            self._get(request)
            _write(f"{self._state_dir}/{claim.uid}", RECORD, durable=True)
            _sync(self._state_dir)
            _write(f"{self._cdi_dir}/{claim.uid}", SPEC, durable=False)

        return timed(steps)

    def unprepare(self, claim: Claim) -> float:
        """Time the removal of the CDI file, and the durable removal of the record."""

        def steps() -> None:
            os.unlink(f"{self._cdi_dir}/{claim.uid}")
            os.unlink(f"{self._state_dir}/{claim.uid}")
            _sync(self._state_dir)

        return timed(steps)

    def close(self) -> None:
        self._socket.close()
