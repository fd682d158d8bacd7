"""Runs `nicdra import`, and makes the objects that it reads."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from lab.daemon import NICDRA
from lab.hardware import Hardware
from lab.util import Json, run

RESOURCE = "k8s.cni.cncf.io/resourceName"
CLASS_KINDS = ("DeviceClass", "ResourceClass", "ResourceClassParameters")


@dataclass
class Imported:
    """The output of an import that has succeeded."""

    config: Json
    classes: list[Json]
    workloads: list[Json]
    report: str

    def notes(self, kind: str) -> list[str]:
        """Return the lines of one kind: left, changed, advice or summary."""
        start = f"nicdra: {kind}: "
        lines = self.report.splitlines()
        return [line.removeprefix(start) for line in lines if line.startswith(start)]

    def nic_config(self, name: str) -> Json:
        """Return the NicConfig of a DeviceClass, without its apiVersion and kind."""
        [found] = [each for each in self.classes if each["metadata"]["name"] == name]
        parameters = found["spec"]["config"][0]["opaque"]["parameters"]
        return {key: each for key, each in parameters.items() if key not in ("apiVersion", "kind")}


def imported(*documents: Json, flags: Sequence[str] = (), text: str = "") -> Imported:
    done = run(NICDRA, "import", *flags, "-", input=text or yaml.safe_dump_all(documents))
    config, *rest = yaml.load_all(done.stdout, yaml.CSafeLoader)
    classes = [each for each in rest if each["kind"] in CLASS_KINDS]
    workloads = [each for each in rest if each["kind"] not in CLASS_KINDS]
    return Imported(config, classes, workloads, done.stderr)


def offered(hardware: Hardware, config: Json) -> dict[str | None, set[str]]:
    """Return the links that a node config offers under each resource name."""
    path: Path = hardware.folder / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    listed = run(NICDRA, "list", "-o", "json", "--config", path, "--sysfs-root", hardware.sys)
    found: dict[str | None, set[str]] = {}
    for attributes in (device["attributes"] for device in json.loads(listed.stdout)):
        found.setdefault(attributes.get(RESOURCE), set()).add(attributes["ifName"])
    return found


def sriov(**selectors_of_pools: object) -> Json:
    """Return a config of the SR-IOV device plugin."""
    pools = [{"resourceName": name, "selectors": each} for name, each in selectors_of_pools.items()]
    return {"resourceList": pools}


def policy(name: str, **spec: object) -> Json:
    return {
        "apiVersion": "sriovnetwork.openshift.io/v1",
        "kind": "SriovNetworkNodePolicy",
        "metadata": {"name": name},
        "spec": {"resourceName": name, "numVfs": 2} | spec,
    }


def attachment(
    config: Json, resource: str | None = "intel.com/a", name: str = "net", namespace: str = "team"
) -> Json:
    annotations = {"k8s.v1.cni.cncf.io/resourceName": resource} if resource else {}
    return {
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {"config": json.dumps(config)},
    }
