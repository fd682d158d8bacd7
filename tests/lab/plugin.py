"""Calls the plugin's sockets as a kubelet does, and the kubelet's PodResources socket."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from lab import wire
from lab.claims import Claim
from lab.util import PATIENCE, Json, LabError

SERVICES = {
    "v1alpha3": "/v1alpha3.Node/",
    "v1alpha4": "/v1alpha3.Node/",
    "v1beta1": "/k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin/",
    "v1": "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/",
}
API_OF_RELEASE = {
    "1.30": "v1alpha3",
    "1.31": "v1alpha4",
    "1.32": "v1beta1",
    "1.33": "v1beta1",
} | dict.fromkeys(("1.34", "1.35", "1.36", "1.37"), "v1")
REGISTRATION = "/pluginregistration.Registration/"
HEALTH = {0: "Unknown", 1: "Healthy", 2: "Unhealthy"}


def _channel(socket: Path) -> Any:
    # A connection of its own each time: a shared one backs off after a daemon's restart.
    return grpc.insecure_channel(f"unix:{socket}", [("grpc.use_local_subchannel_pool", 1)])


def call(socket: Path, method: str, request: bytes = b"", timeout: float = PATIENCE) -> bytes:
    """Make one unary call with any bytes. A status other than OK raises grpc.RpcError."""
    with _channel(socket) as channel:
        return channel.unary_unary(method)(request, timeout=timeout)


def stream(socket: Path, method: str, message: str) -> Generator[Json, None, None]:
    """Yield a server stream's messages, for PATIENCE at most. Closing this ends the call."""
    with _channel(socket) as channel:
        for data in channel.unary_stream(method)(b"", timeout=PATIENCE):
            yield wire.decode(message, data)


def pod_resources(kubelet_dir: Path) -> list[Json]:
    reply = call(kubelet_dir / "pod-resources/kubelet.sock", "/v1.PodResourcesLister/List")
    return wire.decode("PodResourcesResponse", reply)["pod_resources"]


@dataclass
class Prepared:
    """The answer for one claim. `devices` is empty on v1alpha3, which has only CDI IDs."""

    error: str
    cdi_ids: list[str]
    devices: list[Json]


class Plugin:
    """A client of one daemon, in one of SERVICES' versions. Threads may share it."""

    def __init__(self, socket: Path, registration_socket: Path, api: str = "v1") -> None:
        self.socket = socket
        self.registration_socket = registration_socket
        self.api = api
        self.after_call: list[Callable[[], None]] = []

    def get_info(self) -> Json:
        return wire.decode("PluginInfo", call(self.registration_socket, REGISTRATION + "GetInfo"))

    def notify(self, registered: bool, error: str = "") -> None:
        status = wire.encode(
            "RegistrationStatus", {"plugin_registered": registered, "error": error}
        )
        call(self.registration_socket, REGISTRATION + "NotifyRegistrationStatus", status)

    def _ask(
        self, method: str, reply: str, claims: tuple[Claim, ...], timeout: float
    ) -> list[Json]:
        """Return the answers in the claims' order, insisting on exactly one for each."""
        request = wire.encode("ClaimsRequest", {"claims": [claim.on_wire() for claim in claims]})
        data = call(self.socket, SERVICES[self.api] + method, request, timeout)
        for observer in self.after_call:
            observer()
        entries = wire.decode(reply, data)["claims"]
        answered = [entry.get("key", "") for entry in entries]
        if sorted(answered) != sorted({claim.uid for claim in claims}):
            raise LabError(f"{method} for {[claim.uid for claim in claims]} answered {answered}")
        return [entries[answered.index(claim.uid)]["value"] for claim in claims]

    def prepare_all(self, *claims: Claim, timeout: float = PATIENCE) -> list[Prepared]:
        """Prepare several claims in one call, and return each one's answer."""
        reply = "OldPrepareResponse" if self.api == "v1alpha3" else "PrepareResponse"
        results = []
        for answer in self._ask("NodePrepareResources", reply, claims, timeout):
            devices = answer.get("devices", [])
            ids = [each for device in devices for each in device["cdi_device_ids"]]
            results.append(
                Prepared(answer.get("error", ""), answer.get("cdi_devices", ids), devices)
            )
        return results

    def prepare(self, claim: Claim) -> Prepared:
        """Prepare a claim that must succeed."""
        [result] = self.prepare_all(claim)
        if result.error:
            raise LabError(f"prepare of {claim.name} failed: {result.error}")
        return result

    def refusal(self, claim: Claim) -> str:
        """Prepare a claim that must fail, and return the error."""
        [result] = self.prepare_all(claim)
        if not result.error:
            raise LabError(f"prepare of {claim.name} succeeded, with {result.cdi_ids}")
        return result.error

    def unprepare_all(self, *claims: Claim, timeout: float = PATIENCE) -> list[str]:
        """Unprepare several claims in one call, and return each one's error or ""."""
        answers = self._ask("NodeUnprepareResources", "UnprepareResponse", claims, timeout)
        return [answer.get("error", "") for answer in answers]

    def unprepare(self, claim: Claim) -> None:
        """Unprepare a claim, which must succeed."""
        if error := self.unprepare_all(claim)[0]:
            raise LabError(f"unprepare of {claim.name} failed: {error}")

    def watch_resources(self) -> Generator[Json, None, None]:
        """Yield each message of Kubernetes 1.30's inventory stream."""
        method = SERVICES["v1alpha3"] + "NodeListAndWatchResources"
        return stream(self.socket, method, "ResourcesResponse")

    def watch_health(self, version: str = "v1alpha1") -> Generator[Json, None, None]:
        """Yield each message of the health stream, in version "v1alpha1" or "v1"."""
        method = f"/{version}.DRAResourceHealth/NodeWatchResources"
        return stream(self.socket, method, "HealthResponse")

    def health(self, version: str = "v1alpha1") -> dict[str, str]:
        """Return each device's present health, as one of HEALTH's words."""
        devices = next(self.watch_health(version))["devices"]
        return {each["device"]["device_name"]: HEALTH[each.get("health", 0)] for each in devices}
