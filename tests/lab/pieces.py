"""Reads which node has which piece of a perNode pool."""

import ipaddress
import itertools

from lab.kube import Kube
from lab.util import Json, wait_for

ANNOTATION = "pool.nic.dra/"


def per_node(subnet: str = "192.0.2.0/24", name: str = "p", **keys: object) -> Json:
    """Return a node config with one pool, which has these keys in perNode."""
    keys = {"prefix": 28, "gatewayIndex": 1} | keys
    return {"addressPools": [{"name": name, "subnet": subnet, "perNode": keys}]}


def objects(kube: Kube) -> list[Json]:
    """Return the pieces' objects, with those that are only asked for."""
    found = kube.items("IPAddress", labelSelector="nic.dra/node")
    return [each for each in found if "nic.dra/piece" in each["metadata"].get("annotations", {})]


def held(kube: Kube, pool: str = "p") -> dict[str, list[str]]:
    """Return each node's pieces, having checked that no two nodes share an address."""
    found = [
        (each["spec"]["parentRef"]["name"], each["metadata"]["annotations"]["nic.dra/piece"])
        for each in kube.items("IPAddress", labelSelector=f"nic.dra/piece-of={pool}")
    ]
    networks = [(node, ipaddress.ip_network(piece)) for node, piece in found]
    for (one, ours), (other, theirs) in itertools.combinations(networks, 2):
        assert one == other or not ours.overlaps(theirs), found
    return {node: sorted(piece for owner, piece in found if owner == node) for node, _ in found}


def wait_held(kube: Kube, expected: dict[str, list[str]], pool: str = "p") -> None:
    wait_for(lambda: held(kube, pool) == expected, lambda: f"{expected}, not {held(kube, pool)}")


def wait_piece(kube: Kube, node: str, pool: str = "p") -> str:
    """Wait until the node has exactly one piece, and return it."""
    wait_for(lambda: len(held(kube, pool).get(node, [])) == 1, f"a piece for {node}")
    return held(kube, pool)[node][0]


def annotate(kube: Kube, node: str, piece: str | None, pool: str = "p") -> None:
    kube.patch("Node", node, {"metadata": {"annotations": {ANNOTATION + pool: piece}}})
