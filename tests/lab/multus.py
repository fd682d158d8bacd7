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
from lab.netns import Netns
from lab.node import POD_NETWORK, RUNTIME_SOCKET, Node
from lab.plugin import call
from lab.pods import Pod
from lab.util import Json, run, scratch, wait_for

V4_1, V4_3, MASTER = (f"NICDRA_MULTUS_{each}" for each in ("V4_1", "V4_3", "MASTER"))
SRIOV_CNI, BOND_CNI = "NICDRA_SRIOV_CNI", "NICDRA_BOND_CNI"
DEVICE_PLUGIN = "NICDRA_SRIOV_DEVICE_PLUGIN"
PLUGINS = ("host-device", "host-local", "loopback", "macvlan", "ptp", "sbr", "static", "tuning")
DEVINFO_DIR = Path("/var/run/k8s.cni.cncf.io/devinfo")  # Multus has no setting for it
CONFIG_NAME = "00-multus.conf"  # the runtime takes the first file
GROUP, KIND = "k8s.cni.cncf.io", "NetworkAttachmentDefinition"
NETWORKS = "k8s.v1.cni.cncf.io/networks"
RESOURCE_NAME = "k8s.v1.cni.cncf.io/resourceName"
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


def define_kind(kube: Kube, api_version: str, kind: str, plural: str) -> None:
    """Teach the cluster a namespaced kind, with any fields."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    kube.apply(head | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})

    def served() -> bool:
        with contextlib.suppress(ApiError):
            return bool(kube.request("GET", f"/apis/{api_version}")["resources"])
        return False

    wait_for(served, f"the API server to serve {kind}")


def define_networks(kube: Kube) -> None:
    define_kind(kube, f"{GROUP}/v1", KIND, "network-attachment-definitions")


def definition(name: str, key: str | None, content: Json) -> Json:
    metadata = {"name": name, "annotations": {RESOURCE_NAME: key} if key else {}}
    head = {"apiVersion": f"{GROUP}/v1", "kind": KIND, "metadata": metadata}
    return head | {"spec": {"config": json.dumps(content)}}


def network(kube: Kube, name: str, key: str, address: str, **plugin: object) -> dict[str, str]:
    """Define a network whose device Multus finds by `key`; return a pod's annotations for it."""
    ipam = {"type": "static", "addresses": [{"address": address}]}
    content = {"cniVersion": "1.0.0", "name": name, "type": "host-device", "ipam": ipam, **plugin}
    kube.create(definition(name, key, content))
    return {NETWORKS: name}


def status(pod: Pod, interface: str = "net1") -> Json:
    """Return what Multus has reported of one of the pod's interfaces."""
    text = pod.get()["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"]
    return next(each for each in json.loads(text) if each["interface"] == interface)


def cni_programs(hardware: Hardware) -> Path:
    """Return a new folder with Debian's plugins.

    host-device finds a link through /sys/bus/pci, so it alone gets the made-up one there.
    """
    programs = scratch("cni")
    for name in PLUGINS:
        shutil.copy(tools.debian() / "usr/lib/cni" / name, programs)
    devices = programs / "bus/pci/devices"
    devices.mkdir(parents=True)
    for nic in hardware.vfs:
        (devices / nic.address).symlink_to(nic.path)
    wrapper = programs / "host-device"
    real = wrapper.rename(programs / "host-device.real")
    inner = f"mount --bind {programs}/bus /sys/bus && exec {real}"
    wrapper.write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{inner}'\n")
    wrapper.chmod(0o755)
    return programs


@contextlib.contextmanager
def installed(variable: str, node: Node, hardware: Hardware) -> Iterator[None]:
    """Run the node's pods through the Multus that `variable` names. End them within the block."""
    plugins, programs = tools.debian() / "usr/lib/cni", cni_programs(hardware)
    (programs / "multus").symlink_to(Path(os.environ[variable]).resolve(strict=True))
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


def _asked_for(pod: Pod) -> Iterator[Json]:
    """Yield each entry of the pod's annotation, with its link's name."""
    text = pod.get()["metadata"]["annotations"][NETWORKS]
    if text.startswith("["):
        entries = json.loads(text)
    else:
        words = (each.strip().split("@") for each in text.split(","))
        entries = [dict(zip(("name", "interface"), each, strict=False)) for each in words]
    for number, entry in enumerate(entries, 1):
        yield {"interface": f"net{number}"} | entry


@contextlib.contextmanager
def called_directly(
    kube: Kube, machine: Netns, programs: Path, pod: Pod, netns: str, device: str = ""
) -> Iterator[None]:
    """Where there is no Multus, call the plugins of a running pod's networks as it would."""

    def call_plugin(command: str, link: str, plugin: Json) -> str:
        values = {"COMMAND": command, "CONTAINERID": pod.name, "NETNS": netns, "IFNAME": link}
        env = [f"CNI_{key}={value}" for key, value in (values | {"PATH": programs}).items()]
        return machine.run("env", *env, programs / plugin["type"], input=json.dumps(plugin)).stdout

    with contextlib.ExitStack() as stack:
        for entry in _asked_for(pod):
            found = kube.request("GET", kube.path(KIND, entry["name"], api_version=f"{GROUP}/v1"))
            chain = json.loads(found["spec"]["config"])
            common = {key: chain[key] for key in ("cniVersion", "name")}
            for each in chain["plugins"]:
                given = {key: entry[key] for key in each.get("capabilities", {}) if key in entry}
                if RESOURCE_NAME in found["metadata"].get("annotations", {}):
                    given["deviceID"] = device
                plugin = each | common | {"runtimeConfig": given}
                common["prevResult"] = json.loads(call_plugin("ADD", entry["interface"], plugin))
                stack.callback(call_plugin, "DEL", entry["interface"], plugin)
        yield
