"""The shipped RBAC and classes, with a real scheduler and slices that the tests write."""

import pytest
import yaml

from lab import manifests, tools
from lab.claims import RDMA, RDMA_VF, VF, Request
from lab.pods import Pods
from lab.slices import attribute_name
from lab.util import DRIVER, NODE, ROOT, run

# Only one has an optional attribute, and those that do not fit come first.
DEVICES = {
    "a-plain-pf": {"type": "pf", "rdma": False},
    "b-rdma-pf": {"type": "pf", "rdma": True},
    "c-plain-vf": {"type": "vf", "rdma": False},
    "d-rdma-vf": {"type": "vf", "rdma": True, "numaNode": 0},
}


def publish(kube, name, driver, devices):
    def typed(attributes):
        kinds = {str: "string", bool: "bool", int: "int"}
        return {
            attribute_name(key, kube.release): {kinds[type(value)]: value}
            for key, value in attributes.items()
        }

    if kube.release == "1.30":
        instances = [
            {"name": device, "attributes": [{"name": k, **v} for k, v in typed(values).items()]}
            for device, values in devices.items()
        ]
        body = {"nodeName": NODE, "driverName": driver, "namedResources": {"instances": instances}}
    else:
        entries = []
        for device, values in devices.items():
            fields = {"attributes": typed(values)}
            entries.append(
                {"name": device} | (fields if kube.release > "1.32" else {"basic": fields})
            )
        pool = {"name": NODE, "generation": 1, "resourceSliceCount": 1}
        body = {"spec": {"nodeName": NODE, "driver": driver, "pool": pool, "devices": entries}}
    kube.create({"kind": "ResourceSlice", "metadata": {"name": name}, **body})


@pytest.mark.k8s("1.30", tools.MAIN)
@pytest.mark.parametrize(
    ("device_class", "select", "expected"),
    [
        (VF, {}, {"c-plain-vf", "d-rdma-vf"}),
        (RDMA, {}, {"b-rdma-pf", "d-rdma-vf"}),
        (RDMA_VF, {}, {"d-rdma-vf"}),
        (VF, {"numaNode": 0}, {"d-rdma-vf"}),
    ],
    ids=["vf", "rdma", "rdma-vf", "optional-attribute"],
)
def test_classes_select_their_devices(control_plane, kube, claims, device_class, select, expected):
    control_plane.start_scheduling()
    publish(kube, "a-foreign", "gpu.example.org", {"gpu": {"model": "x"}})
    publish(kube, "ours", DRIVER, DEVICES)
    claim = claims.create(Request(device_class=device_class, select=select, count=len(expected)))
    Pods(control_plane).create(claim).wait_scheduled()
    assert set(claims.devices(claim.name)) == expected


@pytest.mark.parametrize("target", ["1.31", "1.32", "1.33"])
def test_the_documented_conversion_is_the_tested_one(target):
    lines = (manifests.FOLDER / "README.md").read_text().splitlines()
    command = lines[lines.index(f"# {target}") + 1].removesuffix(" | kubectl apply -f -")
    for name in ("classes.yaml", "examples/vf.yaml", "examples/rdma.yaml", "examples/rdma-vf.yaml"):
        converted = run("sh", "-c", command.replace("examples/vf.yaml", name), cwd=ROOT).stdout
        assert list(yaml.safe_load_all(converted)) == manifests.load(name, target)


@pytest.mark.parametrize(
    ("verb", "resource", "allowed"),
    [
        ("create", "resource.k8s.io/resourceslices", True),
        ("patch", "resource.k8s.io/resourceclaims/status", True),
        ("create", "networking.k8s.io/ipaddresses", True),
        ("update", "resource.k8s.io/resourceclaims", False),
        ("delete", "resource.k8s.io/resourceclaims", False),
        ("update", "resource.k8s.io/deviceclasses", False),
        ("patch", "/nodes", False),
        ("list", "/pods", False),
        ("get", "/secrets", False),
    ],
)
def test_the_service_account_may_do_only_its_job(kube, verb, resource, allowed):
    attributes = dict(zip(("group", "resource", "subresource"), resource.split("/"), strict=False))
    spec = {"user": manifests.USER, "resourceAttributes": {"verb": verb, **attributes}}
    review = kube.create({"kind": "SubjectAccessReview", "spec": spec})
    assert review["status"]["allowed"] is allowed
