"""interface.verify where a veth will not do: bonds, VLANs, VRFs, ipvlans, IPoIB and GIDs."""

import uuid

import pytest

from lab import slices
from lab.util import LabError, wait_for
from lab.vm.hardware import Vf

VF, SECOND, FAR = Vf("pf0", 0), Vf("pf1", 0), Vf("pf1", 3)
OWN = ["192.0.2.7/24", "2001:db8::7/64"]
GATEWAYS = "192.0.2.1/24", "2001:db8::1/64 nodad"
ROUTES = [
    {"destination": "203.0.113.0/24", "gateway": "192.0.2.1"},
    {"destination": "2001:db8:f::/48", "gateway": "2001:db8::1"},
]
ROUTED = {"addresses": OWN, "routes": ROUTES}


def verified(**interface):
    return {"interface": {"name": "net1", "verify": True} | interface}


def only_a_good_path_passes(pod, ids, far, far_link, own_link):
    """`far` is the gateway in both families. Returns with the path good."""
    mac = far.links()[far_link]["address"]
    for address in OWN:
        far.sh(f"ip address add {address} dev {far_link} {'nodad' * (':' in address)}")
        taken = f"{address.split('/')[0]} of {own_link} is in use by another host, {mac};"
        with pytest.raises(LabError, match=taken):
            pod.start(ids)
        assert own_link not in pod.links()
        far.ip("address", "delete", address, "dev", far_link)
    far.sh("echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all")
    with pytest.raises(LabError, match=f"192.0.2.1 of {own_link} is on the link, but"):
        pod.start(ids)
    far.sh("echo 0 >/proc/sys/net/ipv4/icmp_echo_ignore_all")
    for _ in ("first", "again"):
        pod.start(ids)
        assert pod.addresses(own_link) == OWN


def test_a_vlan_on_a_bond_in_a_vrf(daemon, hardware, prepared, sandbox, peer):
    """The bond's own address is in use only on the VLAN, which is another network."""
    far = peer(FAR)
    far.ip("link", "add", "link", FAR.link, "name", "v100", "up", "type", "vlan", "id", 100)
    far.batch([f"address add {each} dev v100" for each in (*GATEWAYS, "198.18.0.7/24")])
    far.sh("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
    daemon.start(groups=[{"name": "all", "select": {"types": ["vf"]}, "allow": {"vlans": "100"}}])
    vlan = {"id": 100, "name": "media"} | ROUTED
    config = verified(bond={}, vrf={"name": "blue"}, addresses=["198.18.0.7/24"], vlans=[vlan])
    with hardware.unchanged(), prepared(VF.device, SECOND.device, config=config) as ids:
        pod = sandbox()
        only_a_good_path_passes(pod, ids, far, "v100", "media")
        assert pod.addresses("bond0") == ["198.18.0.7/24"]


def test_an_ipvlan(daemon, hardware, control_plane, kube, prepared, sandbox, peer):
    far, select = peer(FAR, *GATEWAYS), {"rdmaDevices": [hardware.add_soft_roce("pf0")]}
    daemon.start(groups=[{"name": "g", "select": select, "share": {"claims": 2, "mode": "ipvlan"}}])

    def offers():
        devices = slices.devices(kube).items()
        return [name for name, each in devices if each["attributes"].get("group") == "g"]

    share = {"shareID": str(uuid.uuid4())} if control_plane.has("DRAConsumableCapacity") else {}
    options = {"class_config": verified(**ROUTED), "results": [share]}
    with hardware.unchanged(), prepared(wait_for(offers, "the shared NIC")[0], **options) as ids:
        only_a_good_path_passes(sandbox(), ids, far, FAR.link, "net1")


def test_the_first_container_has_its_gid(daemon, hardware, prepared, sandbox, peer):
    peer(FAR, *GATEWAYS)
    hardware.add_soft_roce(VF.link)
    daemon.start()
    with hardware.unchanged(), prepared(VF.device, config=verified(**ROUTED)) as ids:
        pod = sandbox()
        described = pod.description(ids)
        folder = f"/sys/class/infiniband/{described['rdmaDevice']}/ports/1/gids"
        assert pod.start(ids, f"cat {folder}/{described['gidIndex']}").endswith("ffff:c000:0207")


@pytest.mark.imitate("infiniband")
def test_ipoib(nics, daemon, hardware, prepared, sandbox, peer):
    nics.give_guids(VF, FAR)
    far = peer(FAR, *GATEWAYS)
    daemon.start()
    with hardware.unchanged(), prepared(VF.device, config=verified(**ROUTED)) as ids:
        only_a_good_path_passes(sandbox(), ids, far, FAR.link, "net1")
