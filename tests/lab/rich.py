"""A claim with much to undo, and a full picture of a network namespace to compare."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab.claims import RDMA, Claim, Claims, Request
from lab.hardware import Hardware
from lab.netns import HOST, Netns
from lab.util import Json, wait_for

NEIGHBOUR = "02:00:00:00:00:99"
LISTS = ("address", "route list table all", "rule", "neigh show nud permanent")
# These follow from the clock, or from the order in which links and namespaces were made.
RESTLESS = {"valid_life_time", "preferred_life_time", "link_netnsid", "expires", "tentative"}


def node_config(hardware: Hardware) -> Json:
    rail, shared = hardware.vfs[0], hardware.pfs[1]
    return {
        "groups": [
            {"name": "rail", "select": {"pciAddresses": [rail.address]}, "takeFromHost": True},
            {"name": "vfs", "select": {"types": ["vf"]}, "resourceName": "example.com/vf"},
            {
                "name": "shared",
                "select": {"pciAddresses": [shared.address]},
                "share": {"claims": 2, "mode": "macvlan"},
            },
        ],
        "addressPools": [{"name": "storage", "subnet": "198.51.100.0/24"}],
    }


@contextlib.contextmanager
def routed_rail(hardware: Hardware) -> Iterator[None]:
    """Have the host route its first VF by policy, and free the second PF for sharing."""
    hardware.set_vfs(hardware.pfs[1], 0)
    name, rule = hardware.vfs[0].ifname, "from 192.0.2.1 table 101 priority 90"
    Path(f"/proc/sys/net/ipv4/conf/{name}/arp_announce").write_text("2")
    Path(f"/proc/sys/net/ipv6/conf/{name}/accept_dad").write_text("0")  # saves a second a run
    HOST.batch(
        [
            f"link set {name} mtu 4200 up alias rail",
            f"link property add dev {name} altname gpu-rail-one",
            f"address add 192.0.2.1/24 dev {name}",
            f"address add 2001:db8:1::1/64 dev {name}",
            f"route add default via 192.0.2.254 dev {name} table 101 proto static",
            f"route add 2001:db8:f::/48 via 2001:db8:1::fe dev {name}",
            f"neigh add 192.0.2.254 lladdr {NEIGHBOUR} dev {name}",
            f"rule add {rule}",
        ]
    )
    wait_link_local(HOST, name, hardware.pfs[0].ifname, hardware.pfs[1].ifname)
    try:
        yield
    finally:
        HOST.batch([f"rule delete {rule}"])


def wait_link_local(netns: Netns, *names: str) -> None:
    def usable() -> bool:
        found = netns.ip("-6", "route", "list", "table", "local", "type", "local")
        return {each["dev"] for each in found if each["dst"].startswith("fe80")} >= set(names)

    wait_for(usable, f"the link-local addresses of {names}")


def claim(claims: Claims, hardware: Hardware, name: str = "", storage_link: str = "net2") -> Claim:
    """The rail as the host has it, a VF with an address from a pool, and a child of a shared PF."""
    storage = {
        "name": storage_link,
        "mtu": 4000,
        "pool": "storage",
        "sysctls": {"net.ipv4.conf.IFNAME.arp_ignore": 2},
        "ethtool": {"features": {"tcp-segmentation-offload": False}},
    }
    requests = [
        Request("rail", config={"interface": {"name": "net1", "inherit": True}}),
        Request("storage", config={"interface": storage}),
        Request("child", RDMA, config={"interface": {"name": "net3"}}),
    ]
    devices = (hardware.vfs[0].name, hardware.vfs[1].name, f"{hardware.pfs[1].name}-share-0")
    return claims.allocated(*devices, requests=requests, name=name)


def check_pod(pod: Netns) -> None:
    links = pod.links()
    assert [links[name]["mtu"] for name in ("net1", "net2")] == [4200, 4000]
    assert links["net3"]["linkinfo"]["info_kind"] == "macvlan"
    assert pod.addresses("net1") == ["192.0.2.1/24", "2001:db8:1::1/64"]
    assert pod.addresses("net2")[0].startswith("198.51.100.")
    assert pod.ip("route", "get", "203.0.113.1", "from", "192.0.2.1")[0]["table"] == "101"
    assert pod.ip("neigh", "show", "nud", "permanent")[0]["lladdr"] == NEIGHBOUR


def _steady(value: Any) -> Any:
    if isinstance(value, list):
        return [_steady(each) for each in value]
    if isinstance(value, dict):
        # A veth's own qdisc shows only once it has been up, as it is for a MAC that was refused.
        if value.get("qdisc") == "noop":
            value = value | {"qdisc": "noqueue"}
        return {key: _steady(each) for key, each in value.items() if key not in RESTLESS}
    return value


def picture(netns: Netns, *links: str) -> set[str]:
    """Return every link, address, route, rule and neighbour, and these links' settings."""
    script = """
        printf '%s\\n' "$0" | ip -json -details -batch -
        ip -json -details -6 route list table all; ip -json -6 rule
        for link; do
            { ethtool -k $link; ethtool -l $link; } | sed "s/^/$link /"
            grep -s . /proc/sys/net/ipv[46]/conf/$link/* /proc/sys/net/ipv[46]/neigh/$link/*
        done"""
    output = netns.run("sh", "-c", script, "\n".join(LISTS), *links, check=False).stdout
    found = set()
    for line in output.splitlines():
        items = _steady(json.loads(line)) if line.startswith("[") else [line]
        found |= {json.dumps(item, sort_keys=True) for item in items}
    return found
