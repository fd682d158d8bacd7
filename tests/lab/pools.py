"""Address pools: their config, and what is reserved of them."""

import base64
import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator, Sequence

import requests

from lab.claims import Claim
from lab.control_plane import ControlPlane
from lab.daemon import Daemon
from lab.kube import Kube
from lab.util import DRIVER, PATIENCE, Json, wait_for

MANAGER = "ipaddress.kubernetes.io/managed-by"


def pools(**named: Json) -> Json:
    """Return a node config with these pools."""
    return {"addressPools": [{"name": name, **fields} for name, fields in named.items()]}


def reserved(kube: Kube) -> dict[str, tuple[str, str | None]]:
    """Return the claim's name and the pool of each address that is reserved for a claim."""
    return {
        each["metadata"]["name"]: (
            each["spec"]["parentRef"]["name"],
            each["metadata"]["labels"].get(f"{DRIVER}/pool"),
        )
        for each in kube.items("IPAddress", labelSelector=f"{DRIVER}/claim-uid")
    }


def recorded(daemon: Daemon, claim: Claim) -> Json:
    """Return the interface settings of the claim's first device, as prepare has settled them."""
    [record] = [each for each in daemon.claims() if each["uid"] == claim.uid]
    interface: Json = record["devices"][0]["config"]["interface"]
    return interface


def for_pods(kube: Kube, claim: Claim, *names: str) -> Claim:
    """Reserve an allocated claim for pods of these names, as the scheduler would."""
    users = [{"resource": "pods", "name": name, "uid": str(uuid.uuid4())} for name in names]
    kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"reservedFor": users}})
    return claim


def occupy(kube: Kube, addresses: Iterable[object]) -> None:
    """Reserve addresses as another program would."""
    parent = {"group": "example.com", "resource": "things", "name": "x"}
    for address in addresses:
        metadata = {"name": str(address), "labels": {MANAGER: "other.example.com"}}
        kube.create({"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}})


def _of_another_node(address: object, owners: list[Json]) -> Json:
    labels = {MANAGER: DRIVER, f"{DRIVER}/node": "node-z", f"{DRIVER}/claim-uid": str(uuid.uuid4())}
    parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "namespace": "default"}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IPAddress",
        "metadata": {"name": str(address), "uid": str(uuid.uuid4())}
        | {"labels": labels, "ownerReferences": owners},
        "spec": {"parentRef": parent | {"name": "claim"}},
    }


@contextlib.contextmanager
def crowded(plane: ControlPlane, addresses: Sequence[object]) -> Iterator[None]:
    """Have another node hold addresses. They go straight into etcd, to save minutes."""
    plane.add_node("node-z")
    owners = [
        {"apiVersion": "v1", "kind": kind, "name": name}
        | {"uid": plane.kube.get(kind, name)["metadata"]["uid"]}
        for kind, name in (("Node", "node-z"), ("Namespace", "default"))
    ]

    def encoded(text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    def change(operation: str, present: bool) -> None:
        with requests.Session() as session:
            session.trust_env = False
            for start in range(0, len(addresses), 128):  # etcd's limit for one transaction
                steps = [
                    {"key": encoded(f"/registry/ipaddresses/{each}")}
                    | (
                        {"value": encoded(json.dumps(_of_another_node(each, owners)))}
                        if present
                        else {}
                    )
                    for each in addresses[start : start + 128]
                ]
                body = {"success": [{operation: step} for step in steps]}
                url = f"http://127.0.0.1:{plane._etcd_port}/v3/kv/txn"
                session.post(url, json=body, timeout=PATIENCE).raise_for_status()
        last = {"fieldSelector": f"metadata.name={addresses[-1]}", "resourceVersion": "0"}
        wait_for(
            lambda: bool(plane.kube.items("IPAddress", **last)) == present, "the server's cache"
        )

    change("requestPut", present=True)
    try:
        yield
    finally:
        change("requestDeleteRange", present=False)
