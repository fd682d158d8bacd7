"""Runs `nicdra status`, and publishes made-up nodes for it, more than daemons could be run for."""

import json
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

import yaml

from lab import manifests
from lab.control_plane import ControlPlane
from lab.daemon import NICDRA
from lab.util import DRIVER, Arg, Json, run


def status(
    plane: ControlPlane, *words: Arg, kubeconfig: Path | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    credentials = f"--kubeconfig={kubeconfig or plane.admin_kubeconfig}"
    return run(NICDRA, "status", *words, credentials, check=check)


def document(plane: ControlPlane, *words: Arg) -> Json:
    """Return the output of `status -o json`, whatever the exit status."""
    done = status(plane, "-o", "json", *words, check=False)
    assert done.stdout, done.stderr
    found: Json = json.loads(done.stdout)
    return found


def vf(rail: int, index: int = 0, **changes: str | int | None) -> Json:
    """Return a VF with the attributes that a daemon gives it. None leaves one out."""
    bus, number = 0x18 + rail * 0x10, index + 2
    address = f"0000:{bus:02x}:{number >> 3:02x}.{number & 7}"
    values: dict[str, str | int | None] = {
        "type": "vf",
        "rdma": True,
        "group": f"rail{rail}",
        "pciAddress": address,
        "resource.kubernetes.io/pcieRoot": f"pci0000:{bus - 4:02x}",
        "resource.kubernetes.io/numaNode": rail // 4,
        "resource.kubernetes.io/pciBusID": address,
        "numaNode": rail // 4,
        "pfName": f"ens{rail}f0",
        "ifName": f"ens{rail}f0v{index}",
        "rdmaDevice": f"mlx5_{rail * 8 + index}",
        "linkType": "ethernet",
        "rdmaProtocol": "roce",
        "speedMbps": 400000,
        "vendor": "15b3",
        "device": "101e",
        "driver": "mlx5_core",
        "pfPciAddress": f"0000:{bus:02x}:00.0",
        "vfIndex": index,
        "maxMtu": 9000,
        "nearestGpu": f"0000:{bus - 1:02x}:00.0",
        "dra.net/numaNode": rail // 4,
        "eswitchMode": "legacy",
        "firmware": "28.39.1002",
        "pcieWidth": 16,
    }
    types = {str: "string", int: "int", bool: "bool"}
    return {
        "name": "pci-" + address.replace(":", "-").replace(".", "-"),
        "attributes": {
            name: {types[type(value)]: value}
            for name, value in (values | changes).items()
            if value is not None
        },
    }


def slice_of(
    node: str,
    devices: Iterable[Json],
    report: Json | str | None = None,
    pool: Mapping[str, int] | None = None,
    suffix: str = "a",
) -> Json:
    """Return a node's ResourceSlice in the form of v1. `pool` changes its generation or count."""
    text = report if isinstance(report, str) else json.dumps(report)
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {
            "name": f"{node}-{DRIVER}-{suffix}",
            "annotations": {f"{DRIVER}/report": text} if report else {},
        },
        "spec": {
            "driver": DRIVER,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1, **(pool or {})},
            "devices": list(devices),
        },
    }


def publish(
    plane: ControlPlane,
    node: str,
    devices: Iterable[Json],
    report: Json | str | None = None,
    labels: Mapping[str, str] | None = None,
    cpus: int = 8,
) -> None:
    """Make a Node, with one slice unless it has neither devices nor a report."""
    metadata = {"name": node, "labels": labels}
    plane.kube.create({"kind": "Node", "metadata": metadata, "status": {"capacity": {"cpu": cpus}}})
    if (devices := list(devices)) or report:
        plane.kube.create(slice_of(node, devices, report))


def daemon_pod(plane: ControlPlane, name: str, node: str, driver: str = DRIVER) -> None:
    """Make a pod as the chart's DaemonSet would, on a node that has no kubelet."""
    chart = yaml.safe_load_all((manifests.FOLDER / "install/nicdra.yaml").read_text())
    [template] = [each["spec"]["template"] for each in chart if each["kind"] == "DaemonSet"]
    template["metadata"]["name"] = name
    template["spec"] |= {"nodeName": node, "serviceAccountName": "default"}
    for variable in template["spec"]["containers"][0]["env"]:
        if variable["name"] == "NICDRA_DRIVER_NAME":
            variable["value"] = driver
    plane.kube.create({"kind": "Pod"} | template)
