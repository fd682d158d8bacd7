"""Other plugins on the node, which speak to the real kubelet: a device plugin and a GPU driver."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from lab import wire
from lab.kube import Kube
from lab.node import KUBELET_DIR
from lab.plugin import REGISTRATION, SERVICES, call
from lab.util import NODE, wait_for

GPU_DRIVER = "gpu.example.com"


def _message(*fields: str | bytes) -> bytes:
    """Encode strings and messages of under 128 bytes as the fields 1, 2, 3 and so on."""
    parts = [each.encode() if isinstance(each, str) else each for each in fields]
    return b"".join(bytes([n << 3 | 2, len(part)]) + part for n, part in enumerate(parts, 1))


def _unary(answer: Callable[[bytes], bytes]) -> Any:
    return grpc.unary_unary_rpc_method_handler(lambda request, _: answer(request))


@contextlib.contextmanager
def _serving(socket: Path, services: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    handlers = [
        grpc.method_handlers_generic_handler(name.strip("/"), methods)
        for name, methods in services.items()
    ]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()
        socket.unlink(missing_ok=True)


@contextlib.contextmanager
def device_plugin(resource: str, *addresses: str) -> Iterator[None]:
    """Offer PCI functions as `resource`. A container finds its own in the variable GIVEN."""
    folder, ended = KUBELET_DIR / "device-plugins", threading.Event()

    def list_and_watch(*_: object) -> Iterator[bytes]:
        yield b"".join(_message(_message(each, "Healthy")) for each in addresses)
        ended.wait()

    def allocate(request: bytes) -> bytes:
        given = b",".join(re.findall(rb"\w{4}:\w\w:\w\w\.\d", request))
        return _message(_message(_message("GIVEN", given)))

    methods = {
        "GetDevicePluginOptions": _unary(lambda _: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": _unary(allocate),
    }
    with _serving(folder / "test.sock", {"v1beta1.DevicePlugin": methods}):
        try:
            request = _message("v1beta1", "test.sock", resource)
            call(folder / "kubelet.sock", "/v1beta1.Registration/Register", request)
            yield
        finally:
            ended.set()


def wait_allocatable(kube: Kube, resource: str, count: int) -> None:
    wait_for(
        lambda: kube.get("Node", NODE)["status"]["allocatable"].get(resource) == str(count),
        f"the node to have {count} of {resource}",
    )


@contextlib.contextmanager
def gpu_driver(
    kube: Kube, *pcie_roots: str, node: str = NODE, kubelet_dir: Path = KUBELET_DIR
) -> Iterator[None]:
    """Be the DRA driver GPU_DRIVER, with a class of that name and a GPU on each PCIe root."""

    def succeeding(reply: str) -> Any:
        def answer(request: bytes) -> bytes:
            claims = wire.decode("ClaimsRequest", request)["claims"]
            return wire.encode(reply, {"claims": [{"key": c["uid"], "value": {}} for c in claims]})

        return _unary(answer)

    info = {"type": "DRAPlugin", "name": GPU_DRIVER, "supported_versions": ["v1.DRAPlugin"]}
    services = {
        REGISTRATION: {
            "GetInfo": _unary(lambda _: wire.encode("PluginInfo", info)),
            "NotifyRegistrationStatus": _unary(lambda _: b""),
        },
        SERVICES["v1"]: {
            "NodePrepareResources": succeeding("PrepareResponse"),
            "NodeUnprepareResources": succeeding("UnprepareResponse"),
        },
    }
    gpus = [
        {"name": f"gpu-{n}", "attributes": {"resource.kubernetes.io/pcieRoot": {"string": root}}}
        for n, root in enumerate(pcie_roots)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    of_class = {"selectors": [{"cel": {"expression": f'device.driver == "{GPU_DRIVER}"'}}]}
    of_slice = {"nodeName": node, "driver": GPU_DRIVER, "pool": pool, "devices": gpus}
    objects = ("DeviceClass", GPU_DRIVER, of_class), ("ResourceSlice", f"gpus-{node}", of_slice)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_serving(kubelet_dir / "plugins_registry/gpu.sock", services))
        for kind, name, spec in objects:
            kube.apply({"kind": kind, "metadata": {"name": name}, "spec": spec})
            stack.callback(kube.delete, kind, name)
        yield
