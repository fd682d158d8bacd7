"""Kinds of link that a veth cannot stand in for."""

import contextlib
import uuid

import pytest

from lab import slices
from lab.util import wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import ping

VF, FAR = Vf("pf0", 0), Vf("pf1", 3)


def addressed(address, **more):
    return {"interface": {"name": "net1", "addresses": [address], **more}}


def offers(kube, group, count):
    def published():
        devices = slices.devices(kube).items()
        names = [name for name, each in devices if each["attributes"].get("group") == group]
        return len(names) == count and names

    return wait_for(published, f"{count} devices of the group {group}")


def test_a_vrf_holds_the_link_and_its_routes(daemon, hardware, prepared, sandbox, peer):
    peer(FAR, "192.0.2.2/24", "203.0.113.9/32")
    daemon.start()
    routes = [{"destination": "203.0.113.0/24", "gateway": "192.0.2.2"}]
    config = addressed("192.0.2.1/24", vrf={"name": "blue", "table": 77}, routes=routes)
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        pod.start(ids)
        links = pod.links()
        assert links["net1"]["master"] == "blue"
        assert links["blue"]["linkinfo"]["info_data"]["table"] == 77
        assert "203.0.113.0/24" in [route["dst"] for route in pod.ip("route", "show", "table", 77)]
        assert pod.ip("route") == []
        pod.sh(ping("203.0.113.9", "-I blue"))


def test_mtu_and_offloads_reach_a_real_driver(daemon, guest, hardware, prepared, sandbox):
    features = guest.sh(f"ethtool -k {VF.link}")
    assert "tx-tcp-segmentation: on" in features
    daemon.start()
    ethtool = {"features": {"tx-tcp-segmentation": False}}
    config = addressed("2001:db8::1/64", mtu=1300, ethtool=ethtool)
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        assert pod.links()["net1"]["mtu"] == 1300
        assert pod.addresses("net1") == ["2001:db8::1/64"]
        assert "tx-tcp-segmentation: off" in pod.sh("ethtool -k net1")
    assert guest.sh(f"ethtool -k {VF.link}") == features


def test_a_netdevsim_port_is_claimed_returned_and_claimed_again(
    daemon, guest, hardware, kube, prepared, sandbox
):
    hardware.add_netdevsim(ports=3)
    # A port that has been down finds its carrier again only if it has a peer.
    guest.sh("""
        ip link set sim3 up; cd /sys/class/net; exec 9</proc/self/ns/net
        echo "9:$(cat sim1/ifindex) 9:$(cat sim3/ifindex)" >/sys/bus/netdevsim/link_device""")
    select = {"drivers": ["netdevsim"], "ifNames": ["sim1", "sim2"]}
    daemon.start(groups=[{"name": "ports", "select": select}])
    assert offers(kube, "ports", 2) == ["netdevsim1-p1", "netdevsim1-p2"]
    for address in ("192.0.2.1/24", "192.0.2.2/24"):
        with hardware.unchanged(), prepared("netdevsim1-p1", config=addressed(address)) as ids:
            pod = sandbox()
            pod.start(ids)
            assert pod.links()["net1"]["phys_port_name"] == "p1"
            assert pod.addresses("net1") == [address]
            assert {"sim1", "sim2"} & set(guest.links()) == {"sim2"}
    assert offers(kube, "ports", 2) == ["netdevsim1-p1", "netdevsim1-p2"]


@pytest.mark.parametrize(
    ("parent", "mode"), [("pf0", "ipvlan"), ("bond0", "ipvlan"), ("bond0", "macvlan")]
)
def test_children_of_a_shared_nic_reach_each_other_and_the_wire(
    daemon, guest, hardware, control_plane, kube, prepared, sandbox, peer, parent, mode
):
    peer(FAR, "192.0.2.9/24")
    if parent == "bond0":
        guest.batch(
            [
                "link add bond0 type bond mode active-backup miimon 100",
                "link set pf0 down",
                "link set pf0 master bond0",
                "link set bond0 up",
            ]
        )
    device = hardware.add_soft_roce(parent)
    share = {"claims": 2, "mode": mode}
    daemon.start(groups=[{"name": "shared", "select": {"rdmaDevices": [device]}, "share": share}])
    whole = control_plane.has("DRAConsumableCapacity")
    slots = offers(kube, "shared", 1) * 2 if whole else offers(kube, "shared", 2)
    assert slices.devices(kube)[slots[0]]["attributes"]["speedMbps"] == 1000

    with hardware.unchanged(), contextlib.ExitStack() as stack:
        for number, slot in enumerate(slots, 1):
            config = addressed(f"192.0.2.{number}/24")
            results = [{"shareID": str(uuid.uuid4())} if whole else {}]
            ids = stack.enter_context(prepared(slot, class_config=config, results=results))
            pod = sandbox()
            assert pod.start(ids, "ls /dev/infiniband").split() == ["rdma_cm", "uverbs0"]
            assert pod.links()["net1"]["linkinfo"]["info_kind"] == mode
        pod.sh(f"{ping('192.0.2.1')}; {ping('192.0.2.9')}")
        assert parent in guest.links()
