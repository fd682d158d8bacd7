"""Runs `nicdra import`, and makes the objects that it reads."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from lab.daemon import NICDRA
from lab.hardware import Hardware
from lab.kube import Kube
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

    def _spec(self, name: str) -> Json:
        [found] = [each for each in self.classes if each["metadata"]["name"] == name]
        spec: Json = found["spec"]
        return spec

    def expression(self, name: str = "net.team") -> str:
        """Return the CEL by which a DeviceClass selects."""
        return str(self._spec(name)["selectors"][0]["cel"]["expression"])

    def create_classes(self, kube: Kube, at_end: Callable[[Callable[[], object]], None]) -> None:
        """Create them in the cluster, and give `at_end` what deletes each."""
        for each in self.classes:
            metadata = kube.create(each)["metadata"]
            at_end(partial(kube.delete, each["kind"], metadata["name"], metadata.get("namespace")))

    def nic_config(self, name: str) -> Json:
        """Return the NicConfig of a DeviceClass, without its apiVersion and kind."""
        parameters = self._spec(name)["config"][0]["opaque"]["parameters"]
        return {key: each for key, each in parameters.items() if key not in ("apiVersion", "kind")}


def imported(*documents: Json, flags: Sequence[str] = (), text: str = "") -> Imported:
    done = run(NICDRA, "import", *flags, "-", input=text or yaml.safe_dump_all(documents))
    config, *rest = yaml.load_all(done.stdout, yaml.CSafeLoader)
    classes = [each for each in rest if each["kind"] in CLASS_KINDS]
    workloads = [each for each in rest if each["kind"] not in CLASS_KINDS]
    return Imported(config, classes, workloads, done.stderr)


def api_flag(kube: Kube) -> str:
    """Return the flag for output that this cluster takes."""
    return f"--resource-api={kube.resource_api.split('/')[1]}"


def listing(hardware: Hardware, config: Json) -> list[Json]:
    """Return what `nicdra list` shows with a node config."""
    path: Path = hardware.folder / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    listed = run(NICDRA, "list", "-o", "json", "--config", path, "--sysfs-root", hardware.sys)
    return list(json.loads(listed.stdout))


def by_resource(devices: list[Json]) -> dict[str | None, set[str]]:
    """Return the links of such a listing under each resource name."""
    found: dict[str | None, set[str]] = {}
    for attributes in (device["attributes"] for device in devices):
        found.setdefault(attributes.get(RESOURCE), set()).add(attributes["ifName"])
    return found


def offered(hardware: Hardware, config: Json) -> dict[str | None, set[str]]:
    return by_resource(listing(hardware, config))


def sriov(**selectors_of_pools: object) -> Json:
    """Return a config of the SR-IOV device plugin."""
    pools = [{"resourceName": name, "selectors": each} for name, each in selectors_of_pools.items()]
    return {"resourceList": pools}


def shared_pool(name: str = "hca", claims: int = 8, **selectors: object) -> Json:
    """Return a config of the shared RDMA plugin."""
    return {"configList": [{"resourceName": name, "rdmaHcaMax": claims, "selectors": selectors}]}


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
