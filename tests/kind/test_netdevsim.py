"""The chart on one kind node in the VM, whose kernel has netdevsim."""

import pytest

from lab import slices
from lab.claims import Request
from lab.kind.guest_engine import GuestEngine
from lab.util import DRIVER, wait_for

ENGINE, WORKERS = GuestEngine, 0
VF_SETTINGS = {
    "vlan": 100,
    "qos": 3,
    "mac": "02:00:00:00:00:07",
    "spoofCheck": True,
    "trust": True,
    "minTxRateMbps": 10,
    "maxTxRateMbps": 100,
    "linkState": "enable",
}
VALUES = {
    "nodeConfig": {
        "publish": "groups",
        "groups": [
            {"name": "ports", "select": {"ifNames": ["port0"]}},
            {"name": "vfs", "select": {"types": ["vf"], "pfNames": ["sriov0"]}},
        ],
    },
    "classes": {
        "port": {"group": "ports"},
        "vlan": {"group": "vfs", "config": {"vf": VF_SETTINGS}},
    },
}
FAR_END = "192.0.2.1"


@pytest.fixture(scope="module")
def node(cluster):
    return cluster.nodes[0]


@pytest.fixture(scope="module")
def ports(engine, node, wire):
    """The port as it was before any pod had it."""
    assert wire.simulated
    wire.plug(node, "port0")
    wire.plug(node, "sriov0", vfs=2)
    node.ip("link", "set", "sriov0", "up")
    engine.machine.ip("address", "add", f"{FAR_END}/24", "dev", "wire")
    return node.link("port0")


def vfs(node):
    return node.ip("link", "show", "sriov0")[0]["vfinfo_list"]


def test_port_and_vfs_are_published(chart, kube, node):
    def drivers():
        found = [each["attributes"] for each in slices.devices(kube, node.name).values()]
        return sorted((each["group"], each["driver"]) for each in found)

    expected = [("ports", "netdevsim"), ("vfs", "netdevsim"), ("vfs", "netdevsim")]
    wait_for(lambda: drivers() == expected, lambda: f"{expected}, not {drivers()}")


@pytest.mark.parametrize("address", ["192.0.2.11", "192.0.2.12"], ids=["first", "second"])
def test_pod_gets_the_port_and_the_node_gets_it_back(pods, claims, node, ports, address):
    config = {"interface": {"name": "net1", "mtu": 1400, "addresses": [f"{address}/24"]}}
    pod = pods.run(claims.create(Request(device_class=f"port.{DRIVER}"), config=config))
    assert node.link("port0") is None
    ping = f"ping -c 1 -I net1 {FAR_END}"
    wait_for(lambda: pod.exec(ping, check=False).returncode == 0, ping)
    shown = pod.sh("ip address show net1")
    assert ports["address"] in shown
    assert "mtu 1400" in shown
    assert [line.split()[1] for line in shown.splitlines() if " inet " in line] == [f"{address}/24"]

    pod.delete()
    back, kept = node.link("port0"), ("address", "mtu", "flags", "addr_info", "parentdev")
    assert {key: back[key] for key in kept} == {key: ports[key] for key in kept}
    assert node.leftovers() == []


def test_vf_settings_are_applied_and_restored(pods, claims, node):
    before = vfs(node)
    pod = pods.run(claims.create(Request(device_class=f"vlan.{DRIVER}", select={"vfIndex": 1})))
    untouched, vf = vfs(node)
    assert untouched == before[0]
    assert vf["vlan_list"] == [{"vlan": 100, "qos": 3}]
    assert vf["address"] == VF_SETTINGS["mac"]
    assert (vf["spoofchk"], vf["trust"], vf["link_state"]) == (True, True, "enable")
    assert vf["rate"] == {"min_tx": 10, "max_tx": 100}

    pod.delete()
    assert vfs(node) == before
    assert node.leftovers() == []
