"""Puts a real Multus in front of the lab's pod network. docs/multus.md says how to supply one."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from lab import tools
from lab.hardware import Hardware
from lab.kube import ApiError, Kube
from lab.node import POD_NETWORK, RUNTIME_SOCKET, Node
from lab.plugin import call
from lab.pods import Pod
from lab.util import Json, run, scratch, wait_for

V4_1, V4_3, MASTER = (f"NICDRA_MULTUS_{each}" for each in ("V4_1", "V4_3", "MASTER"))
SRIOV_CNI = "NICDRA_SRIOV_CNI"
DEVINFO_DIR = Path("/var/run/k8s.cni.cncf.io/devinfo")  # Multus has no setting for it
CONFIG_NAME = "00-multus.conf"  # the runtime takes the first file
GROUP, KIND = "k8s.cni.cncf.io", "NetworkAttachmentDefinition"
NETWORKS = "k8s.v1.cni.cncf.io/networks"
NO_DEVICE = 'specify either "device"'  # host-device, when Multus has given it none


def needs(*variables: str) -> Any:
    """Return a mark that skips a test unless each variable is set, to a program's path."""
    missing = [each for each in variables if not os.environ.get(each)]
    return pytest.mark.skipif(bool(missing), reason=f"no program in {' or '.join(missing)}")


def config(kubeconfig: Path) -> str:
    fields = {"type": "multus", "kubeconfig": str(kubeconfig), "delegates": [POD_NETWORK]}
    return json.dumps({"cniVersion": "1.0.0", "name": "multus", **fields})


def wait_in_use(runtime_socket: Path, wanted: bool) -> None:
    """Wait until containerd has loaded, or dropped, the config."""

    def settled() -> bool:
        verbose = b"\x08\x01"
        return (
            b"multus" in call(runtime_socket, "/runtime.v1.RuntimeService/Status", verbose)
        ) == wanted

    wait_for(settled, "containerd to reload its CNI config")


def define_networks(kube: Kube) -> None:
    """Teach the cluster the kind NetworkAttachmentDefinition."""
    plural = "network-attachment-definitions"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": KIND, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    kube.apply(head | {"metadata": {"name": f"{plural}.{GROUP}"}, "spec": spec})

    def served() -> bool:
        with contextlib.suppress(ApiError):
            return bool(kube.request("GET", f"/apis/{GROUP}/v1")["resources"])
        return False

    wait_for(served, f"the API server to serve {KIND}")


def network(kube: Kube, name: str, key: str, address: str, **plugin: object) -> dict[str, str]:
    """Define a network whose device Multus finds by `key`; return a pod's annotations for it."""
    ipam = {"type": "static", "addresses": [{"address": address}]}
    content = {"cniVersion": "1.0.0", "name": name, "type": "host-device", "ipam": ipam, **plugin}
    metadata = {"name": name, "annotations": {"k8s.v1.cni.cncf.io/resourceName": key}}
    head = {"apiVersion": f"{GROUP}/v1", "kind": KIND, "metadata": metadata}
    kube.create(head | {"spec": {"config": json.dumps(content)}})
    return {NETWORKS: name}


def status(pod: Pod, interface: str = "net1") -> Json:
    """Return what Multus has reported of one of the pod's interfaces."""
    text = pod.get()["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"]
    return next(each for each in json.loads(text) if each["interface"] == interface)


def _show_pci_to_host_device(programs: Path, hardware: Hardware) -> None:
    """host-device finds a link through /sys/bus/pci, so it alone gets the made-up one there."""
    devices = programs / "bus/pci/devices"
    devices.mkdir(parents=True)
    for nic in hardware.vfs:
        (devices / nic.address).symlink_to(nic.path)
    wrapper = programs / "host-device"
    real = wrapper.rename(programs / "host-device.real")
    inner = f"mount --bind {programs}/bus /sys/bus && exec {real}"
    wrapper.write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{inner}'\n")
    wrapper.chmod(0o755)


@contextlib.contextmanager
def installed(variable: str, node: Node, hardware: Hardware) -> Iterator[None]:
    """Run the node's pods through the Multus that `variable` names. End them within the block."""
    plugins, programs = tools.debian() / "usr/lib/cni", scratch("cni")
    for name in ("host-device", "host-local", "loopback", "ptp", "static"):
        shutil.copy(plugins / name, programs)
    (programs / "multus").symlink_to(Path(os.environ[variable]).resolve(strict=True))
    _show_pci_to_host_device(programs, hardware)
    define_networks(node.control_plane.kube)
    path = node.folder / "cni" / CONFIG_NAME
    run("mount", "--bind", programs, plugins)
    try:
        path.write_text(config(node.control_plane.admin_kubeconfig))
        wait_in_use(RUNTIME_SOCKET, True)
        yield
    finally:
        path.unlink()
        run("umount", "--lazy", plugins)
        shutil.rmtree(programs)
        wait_in_use(RUNTIME_SOCKET, False)
