"""The kubelet's calls to a plugin's DRA socket. Times are in milliseconds."""

import time
from collections.abc import Sequence
from pathlib import Path

import grpc

from lab import wire
from lab.claims import Claim
from lab.plugin import SERVICES
from lab.util import PATIENCE, LabError

PREPARE, UNPREPARE = "Prepare", "Unprepare"


def now() -> float:
    return time.perf_counter() * 1000


def _request(claims: Sequence[Claim]) -> bytes:
    return wire.encode("ClaimsRequest", {"claims": [claim.on_wire() for claim in claims]})


class Client:
    """Keeps one connection. Encoding a call and checking its answer are not timed."""

    def __init__(self, name: str, socket: Path) -> None:
        self._name = name
        self._channel = grpc.insecure_channel(f"unix:{socket}")

    def call(self, method: str, *claims: Claim) -> float:
        stub, request = self._stub(method), _request(claims)
        start = now()
        reply = stub(request, timeout=PATIENCE)
        took = now() - start
        self._check(method, claims, reply)
        return took

    def call_together(self, method: str, calls: Sequence[Sequence[Claim]]) -> float:
        """Time calls that start at once, to the last answer."""
        stub, encoded = self._stub(method), [_request(claims) for claims in calls]
        start = now()
        pending = [stub.future(request, timeout=PATIENCE) for request in encoded]
        replies = [each.result() for each in pending]
        took = now() - start
        for claims, reply in zip(calls, replies, strict=True):
            self._check(method, claims, reply)
        return took

    def _stub(self, method: str) -> grpc.UnaryUnaryMultiCallable:
        return self._channel.unary_unary(f"{SERVICES['v1']}Node{method}Resources")

    def _check(self, method: str, claims: Sequence[Claim], reply: bytes) -> None:
        entries = wire.decode(f"{method}Response", reply)["claims"]
        good = {each["key"] for each in entries if not each.get("value", {}).get("error")}
        if good != {claim.uid for claim in claims}:
            raise LabError(f"{self._name} failed to {method.lower()}: {entries}")

    def close(self) -> None:
        self._channel.close()
