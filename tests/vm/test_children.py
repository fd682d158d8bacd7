"""The kinds of interface.child, and the options of a bond, that only the VM's kernel has."""

import uuid

import pytest

from lab import slices
from lab.util import LabError, wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import ping

FIRST, SECOND, FAR = Vf("pf0", 0), Vf("pf1", 0), Vf("pf1", 3)
MAC = "02:11:22:33:44:55"


def interface(**fields):
    return {"interface": {"name": "net1", "addresses": ["192.0.2.1/24"], **fields}}


def kind_settings(pod, name="net1"):
    return pod.links()[name]["linkinfo"]["info_data"]


@pytest.fixture
def child(daemon, guest, kube, control_plane, prepared):
    """Shares FIRST's link for nothing but its nodes, and prepares claims for children of it."""

    def offers():
        devices = slices.devices(kube).items()
        return sorted(name for name, each in devices if each["attributes"].get("group") == "g")

    def prepare(slot=0, **fields):
        whole = control_plane.has("DRAConsumableCapacity")
        offer = wait_for(offers, "the shared NIC")[0 if whole else slot]
        share = {"shareID": str(uuid.uuid4())} if whole else {}
        return prepared(offer, class_config=interface(**fields), results=[share])

    def start():
        guest.ip("link", "set", FIRST.link, "up")
        share = {"claims": 2, "mode": "none"}
        daemon.start(groups=[{"name": "g", "select": {"ifNames": [FIRST.link]}, "share": share}])
        return prepare

    yield start
    guest.ip("link", "set", FIRST.link, "down")


@pytest.mark.imitate("mlx5")
def test_a_vlan_and_an_ipvlan_on_the_hosts_link(nics, child, hardware, sandbox, peer):
    far = peer(FAR)
    far.batch(
        [
            f"link add link {FAR.link} name v up type vlan id 100",
            "address add 192.0.2.2/24 dev v",
        ]
    )
    prepare, vlan = child(), {"type": "vlan", "id": 100}
    pod = sandbox()
    empty = pod.picture()
    with hardware.unchanged():
        with prepare(child=vlan, mtu=1400) as ids, prepare(1, child=vlan) as second:
            pod.start(ids)
            assert (kind_settings(pod)["id"], pod.links()["net1"]["mtu"]) == (100, 1400)
            pod.sh(ping("192.0.2.2"))
            with pytest.raises(LabError, match="has a link in VLAN 100 already"):
                sandbox().start(second)
        with prepare(child={"type": "ipvlan", "mode": "l3s"}) as ids:
            pod.start(ids)
            assert kind_settings(pod)["mode"] == "l3s"
            pod.sh("ip link set net1 type ipvlan mode l2")
            pod.start(ids)
            assert kind_settings(pod)["mode"] == "l3s"
    assert pod.picture() == empty


@pytest.mark.imitate("infiniband")
def test_an_ipoib_child_has_its_parents_mode(nics, child, guest, sandbox):
    nics.give_guids(FIRST)
    guest.ip("link", "set", FIRST.link, "type", "ipoib", "mode", "connected")
    with child()(child={"type": "ipoib", "umcast": True}) as ids:
        pod = sandbox()
        pod.start(ids)
        assert (kind_settings(pod)["mode"], int(kind_settings(pod)["umcast"])) == ("connected", 1)


@pytest.mark.imitate("mlx5")
def test_a_bonds_options_and_macs_are_set_and_mended(
    nics, daemon, hardware, claims, plugin, prepared, sandbox, peer
):
    peer(FAR, "192.0.2.2/24")
    daemon.start()
    ports, vf = (FIRST.device, SECOND.device), {"vf": {"spoofCheck": False, "trust": True}}
    refused = interface(bond={"failOverMac": "active"}, mac=MAC)
    assert "no effect" in plugin.refusal(claims.allocated(*ports, class_config=refused))

    vlan = {"id": 7, "name": "v", "mac": "02:11:22:33:44:66", "mtu": 1300}
    bond = {"xmitHashPolicy": "layer3+4", "allPortsActive": True}
    config = interface(bond=bond, mac=MAC, mtu=1400, txQueueLength=77, vlans=[vlan]) | vf
    pod = sandbox()
    with hardware.unchanged():
        with prepared(*ports, class_config=config) as ids:
            for _ in range(2):
                pod.start(ids)
                links, options = pod.links(), kind_settings(pod, "bond0")
                assert {links[name]["address"] for name in ("bond0", "net1", "net2")} == {MAC}
                assert (links["v"]["address"], links["v"]["mtu"]) == (vlan["mac"], 1300)
                assert (links["bond0"]["txqlen"], options["fail_over_mac"]) == (77, "none")
                assert (options["xmit_hash_policy"], options["all_slaves_active"]) == (
                    "layer3+4",
                    1,
                )
                pod.sh(ping("192.0.2.2"))
                pod.sh(
                    "ip link set bond0 address 02:00:00:00:00:09 txqueuelen 5\n"
                    "ip link set bond0 type bond xmit_hash_policy layer2 all_slaves_active 0"
                )
        bond = {"mode": "balance-tlb", "tlbDynamicLb": False, "failOverMac": "follow"}
        with prepared(*ports, class_config=interface(bond=bond) | vf) as ids:
            pod.start(ids)
            options = kind_settings(pod, "bond0")
            assert (options["tlb_dynamic_lb"], options["fail_over_mac"]) == (0, "follow")
