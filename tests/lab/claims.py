"""Makes ResourceClaims from one description, on every release."""

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lab import manifests
from lab.kube import Kube
from lab.slices import attribute_name
from lab.util import DRIVER, NODE, Json, LabError

VF, RDMA, RDMA_VF = (f"{name}.{DRIVER}" for name in ("vf", "rdma", "rdma-vf"))
_numbers = itertools.count()


@dataclass
class Request:
    """One request of a claim. Kubernetes 1.30 knows neither `name` nor `extra`."""

    name: str = "nic"
    device_class: str = VF
    select: Mapping[str, str | int | bool] = field(default_factory=dict)  # equal attributes
    count: int = 1
    config: Json | None = None  # NicConfig fields for this request alone
    extra: Json = field(default_factory=dict)  # such as adminAccess, capacity or tolerations


@dataclass
class Claim:
    """What a kubelet knows of a claim. `dataclasses.replace` makes a wrong one."""

    name: str
    namespace: str
    uid: str
    handle: Json | None = None  # on 1.30, the allocation that travels in the call

    def on_wire(self) -> Json:
        fields: Json = {"name": self.name, "namespace": self.namespace, "uid": self.uid}
        return fields | ({"structured_resource_handle": [self.handle]} if self.handle else {})


def nic_config(fields: Json) -> Json:
    return {"apiVersion": f"{DRIVER}/v1", "kind": "NicConfig", **fields}


def opaque(fields: Json, **more: object) -> Json:
    """Return an entry for the `config` of a class, claim or allocation."""
    return {"opaque": {"driver": DRIVER, "parameters": nic_config(fields)}, **more}


def selector(select: Mapping[str, str | int | bool], release: str) -> str:
    """Return CEL that wants these attribute values, and is false where one is missing."""
    terms = []
    for name, value in select.items():
        domain, _, key = attribute_name(name, release).rpartition("/")
        if release == "1.30":
            table = "attributes." + {str: "string", int: "int", bool: "bool"}[type(value)]
        else:
            table = f'device.attributes["{domain or DRIVER}"]'
        terms.append(f'"{key}" in {table} && {table}["{key}"] == {json.dumps(value)}')
    return " && ".join(terms) or "true"


def _configs(requests: Sequence[Request], config: Json | None) -> list[Json]:
    scoped = [opaque(each.config, requests=[each.name]) for each in requests if each.config]
    return scoped if config is None else [opaque(config), *scoped]


def _spec(requests: Sequence[Request], config: Json | None, match: str, release: str) -> Json:
    entries = []
    for each in requests:
        body = {"deviceClassName": each.device_class, "count": each.count, **each.extra}
        if each.select:
            body["selectors"] = [{"cel": {"expression": selector(each.select, release)}}]
        entries.append({"name": each.name, "exactly": {"allocationMode": "ExactCount", **body}})
    configs = _configs(requests, config)
    constraints = [{"matchAttribute": match}] if match else []
    return {"devices": {"requests": entries, "config": configs, "constraints": constraints}}


def _old_spec(kube: Kube, metadata: Json, requests: Sequence[Request], config: Json | None) -> Json:
    entries = []
    for each in requests:
        entry: Json = {"namedResources": {"selector": selector(each.select, kube.release)}}
        if each.config:
            entry["vendorParameters"] = nic_config(each.config)
        entries += [entry] * each.count
    driver: Json = {"driverName": DRIVER, "requests": entries}
    if config is not None:
        driver["vendorParameters"] = nic_config(config)
    kind = "ResourceClaimParameters"
    kube.create({"kind": kind, "metadata": metadata, "shareable": True, "driverRequests": [driver]})
    reference = {"apiGroup": "resource.k8s.io", "kind": kind, "name": metadata["name"]}
    return {"resourceClassName": requests[0].device_class, "parametersRef": reference}


class Claims:
    """Makes claims in `kube.namespace`. A `config` holds the fields of a NicConfig."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube

    def create(
        self,
        *requests: Request,
        name: str = "",
        config: Json | None = None,
        match: str = "",
        template: bool = False,
        annotations: Mapping[str, str] | None = None,
    ) -> Claim:
        """Make a claim, or a template, for the scheduler; with no requests, for any one VF.

        `match` names an attribute that all its devices must share (1.31 and later).
        """
        release, requests = self.kube.release, requests or (Request(),)
        metadata = {"name": name or f"claim-{next(_numbers)}", "annotations": annotations}
        if release != "1.30":
            api, spec = "resource.k8s.io/v1", _spec(requests, config, match, release)
        elif match or any(each.extra for each in requests):
            raise LabError("Kubernetes 1.30 has no constraints and no further request fields")
        else:
            api, spec = self.kube.resource_api, _old_spec(self.kube, metadata, requests, config)
        kind = "ResourceClaimTemplate" if template else "ResourceClaim"
        spec = {"spec": spec} if template else spec
        obj = {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}
        made = self.kube.create(manifests.convert(obj, release))["metadata"]
        return Claim(made["name"], made["namespace"], made["uid"])

    def allocated(
        self,
        *devices: str,
        name: str = "",
        config: Json | None = None,
        class_config: Json | None = None,
        requests: Sequence[Request] = (),
        results: Sequence[Json] = (),
        pool: str = NODE,
        annotations: Mapping[str, str] | None = None,
    ) -> Claim:
        """Make a claim that holds the named devices already, with no scheduler.

        By default all belong to the request "nic"; `requests` take them in order, `count` each.
        `results` adds fields, such as shareID, to each device's result (1.31 and later).
        """
        requests = requests or [Request(count=len(devices))]
        claim = self.create(*requests, name=name, config=config, annotations=annotations)
        owners = [each for each in requests for _ in range(each.count)]
        held = list(zip(devices, owners, strict=True))
        if self.kube.release == "1.30":
            status, claim.handle = _old_allocation(held, config, class_config, pool)
        else:
            configs = [] if class_config is None else [opaque(class_config, source="FromClass")]
            configs += [entry | {"source": "FromClaim"} for entry in _configs(requests, config)]
            status = _allocation(held, configs, results, pool)
        self.kube.patch("ResourceClaim", f"{claim.name}/status", {"status": status})
        return claim

    def status(self, name: str) -> Json:
        return self.kube.get("ResourceClaim", name).get("status", {})

    def devices(self, name: str) -> list[str]:
        """Return the names of the devices that a claim holds now, in the allocation's order."""
        allocation = self.status(name).get("allocation", {})
        names = [each["device"] for each in allocation.get("devices", {}).get("results", [])]
        for handle in allocation.get("resourceHandles", []):
            names += [
                each["namedResources"]["name"] for each in handle["structuredData"]["results"]
            ]
        return names


def on_node(node: str, devices: Json) -> Json:
    """Return an allocation of a node's devices, as the scheduler writes it (1.31 and later).

    From 1.36 only that node's daemon may write the devices' status, and the scheduler cannot
    reserve a claim whose allocation has no time.
    """
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "devices": devices,
        "nodeSelector": {"nodeSelectorTerms": [term]},
        "allocationTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }


def _old_allocation(
    held: Sequence[tuple[str, Request]], config: Json | None, class_config: Json | None, node: str
) -> tuple[Json, Json]:
    """Return a 1.30 claim's status, and the same as the kubelet sends it."""

    def handle(on_wire: bool) -> Json:
        def parameters(key: str, fields: Json | None) -> Json:
            if fields is None:
                return {}
            return {key: {"raw": json.dumps(nic_config(fields))} if on_wire else nic_config(fields)}

        results = []
        for device, owner in held:
            model = {"namedResources": {"name": device}}
            result = {"allocationResultModel": model} if on_wire else model
            results.append(result | parameters("vendorRequestParameters", owner.config))
        return (
            {"nodeName": node, "results": results}
            | parameters("vendorClassParameters", class_config)
            | parameters("vendorClaimParameters", config)
        )

    handles = [{"driverName": DRIVER, "structuredData": handle(on_wire=False)}]
    allocation = {"resourceHandles": handles, "shareable": True}
    return {"driverName": DRIVER, "allocation": allocation}, handle(on_wire=True)


def _allocation(
    held: Sequence[tuple[str, Request]], configs: list[Json], results: Sequence[Json], pool: str
) -> Json:
    entries = [
        {"request": owner.name, "driver": DRIVER, "pool": pool, "device": device, **more}
        for (device, owner), more in zip(held, results or [{}] * len(held), strict=True)
    ]
    return {"allocation": on_node(pool, {"results": entries, "config": configs})}
