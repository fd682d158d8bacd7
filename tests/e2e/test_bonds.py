"""What prepare settles and refuses about bonds and VLANs. tests/vm/test_bonds.py makes them."""

import json
import re
from pathlib import Path

import pytest
import yaml

from lab import cdi
from lab.claims import Request
from lab.util import ROOT

GROUPS = [{"name": "all", "select": {"types": ["vf"]}, "allow": {"vlans": True, "mac": True}}]
MAC = "02:11:22:33:44:55"


def of_two_pfs(hardware):
    return hardware.vfs[0].name, hardware.vfs[2].name


def start(daemon, **more):
    daemon.configure({"groups": GROUPS, **more})
    daemon.start()


def descriptions(daemon, prepared):
    mounts = cdi.edits(daemon.cdi_dir, prepared.cdi_ids)["mounts"]
    folders = [each["hostPath"] for each in mounts if "/run/nicdra/" in each["containerPath"]]
    return [json.loads(Path(folder, "device.json").read_text()) for folder in folders]


def test_every_port_tells_of_the_bond_and_its_vlans(daemon, plugin, claims, hardware):
    pools = [{"name": "a", "subnet": "192.0.2.0/24"}, {"name": "b", "subnet": "2001:db8::/64"}]
    start(daemon, addressPools=pools)
    vlans = [{"id": 7, "pool": "b"}, {"id": 8, "name": "media"}]
    config = {"interface": {"name": "net1", "bond": {}, "pool": "a", "vlans": vlans}}
    prepared = plugin.prepare(claims.allocated(*of_two_pfs(hardware), name="net", config=config))

    first, second = descriptions(daemon, prepared)
    [address], [tagged] = first["addresses"], first["vlans"][0]["addresses"]
    assert address.startswith("192.0.2.")
    assert tagged.startswith("2001:db8::")
    assert len(claims.kube.items("IPAddress", labelSelector="nic.dra/pool")) == 2
    for described, port in (first, "net1"), (second, "net2"):
        assert (described["ifName"], described["addresses"]) == ("bond0", [address])
        assert described["bond"] == {
            "name": "bond0",
            "mode": "active-backup",
            "miimon": 100,
            "port": port,
            "ports": ["net1", "net2"],
        }
        assert described["vlans"] == [
            {"id": 7, "ifName": "bond0.7", "addresses": [tagged]},
            {"id": 8, "ifName": "media"},
        ]

    edits = cdi.edits(daemon.cdi_dir, prepared.cdi_ids)
    assert set(edits["env"]) >= {
        "NICDRA_NET_NIC_1_IFNAME=bond0",
        "NICDRA_NET_NIC_1_VLAN_7_IFNAME=bond0.7",
        "NICDRA_NET_NIC_0_VLAN_8_IFNAME=media",
    }
    standard = next(each for each in edits["mounts"] if each["containerPath"].endswith(".json"))
    [request] = json.loads(Path(standard["hostPath"]).read_text().splitlines()[0])["requests"]
    network = [each["networkData"] for each in request["devices"]]
    assert [(each["interfaceName"], each["ips"]) for each in network] == [
        ("bond0", [address, tagged])
    ] * 2


def test_the_manuals_example_is_prepared(daemon, plugin, claims, hardware):
    start(daemon, addressPools=[{"name": "signalling", "subnet": "198.18.0.0/24"}])
    template = yaml.safe_load(
        (ROOT / "docs/bonds.md").read_text().split("```yaml")[1].split("```")[0]
    )
    claims.kube.create(template)
    [config] = template["spec"]["spec"]["devices"]["config"]
    claim = claims.allocated(*of_two_pfs(hardware), config=config["opaque"]["parameters"])
    first, _ = descriptions(daemon, plugin.prepare(claim))
    assert first["bond"]["ports"] == ["net1", "net2"]
    assert [each["ifName"] for each in first["vlans"]] == ["bond0.100", "media"]


def test_a_claim_may_have_two_bonds_and_long_names(daemon, plugin, claims, hardware):
    start(daemon)
    vlans = [{"id": 4094}]
    requests = [
        Request(name, count=2, config={"interface": {"bond": {"name": bond}, "vlans": vlans}})
        for name, bond in (("a", "fronthaul-left"), ("b", "fronthaul-right"))
    ]
    claim = claims.allocated(*(vf.name for vf in hardware.vfs[:4]), requests=requests)
    found = descriptions(daemon, plugin.prepare(claim))
    assert [each["ifName"] for each in found] == ["fronthaul-left"] * 2 + ["fronthaul-right"] * 2
    assert found[3]["bond"]["ports"] == [vf.ifname for vf in hardware.vfs[2:4]]
    names = {each["vlans"][0]["ifName"] for each in found}
    assert len(names) == 2
    assert all(re.fullmatch(r"vlan[0-9a-f]{6}\.4094", name) for name in names)


def test_contradictions_are_refused_with_their_field(daemon, plugin, claims, hardware):
    start(daemon)
    address, bond = ["192.0.2.1/24"], {"bond": {}}
    cases = [
        (bond, {}, "interface.bond bond0: a bond needs two devices or more"),
        (bond, {"bond": {"name": "b"}}, "a bond needs two devices or more"),
        (bond, {"bond": {"miimon": 1}}, "differ in interface.bond"),
        (bond, bond | {"addresses": address}, "differ in interface.addresses"),
        (bond | {"vlans": [{"id": 7}]}, bond, "differ in interface.vlans"),
        (bond | {"mtu": 1400}, bond | {"mtu": 1500}, "differ in interface.mtu"),
        (bond, bond | {"name": "bond0"}, "interface.name: two links of the claim would be called"),
        (
            {"name": "a", "vlans": [{"id": 7}]},
            {"vlans": [{"id": 8, "name": "a.7"}]},
            "interface.vlans[].name: two links of the claim would be called a.7",
        ),
        (
            {"addresses": address},
            {"vlans": [{"id": 7, "addresses": address}]},
            "one of interface.vlans[].addresses is the same for devices",
        ),
        (
            {"addresses": address, "vlans": [{"id": 7, "addresses": ["192.0.2.1/25"]}]},
            {},
            "interface.vlans[].addresses: 192.0.2.1 is on another link of device",
        ),
    ]
    for left, right, cause in cases:
        requests = [Request(n, config={"interface": i}) for n, i in (("a", left), ("b", right))]
        assert cause in plugin.refusal(claims.allocated(*of_two_pfs(hardware), requests=requests))

    one_pf = hardware.vfs[0].name, hardware.vfs[1].name
    claim = claims.allocated(*one_pf, config={"interface": bond, "vf": {"mac": MAC}})
    assert "vf.mac is the same for devices" in plugin.refusal(claim)
    assert daemon.records() == []


@pytest.mark.hardware(rdma="ib")
def test_infiniband_has_neither(daemon, plugin, claims, hardware):
    start(daemon)
    bonded = claims.allocated(*of_two_pfs(hardware), config={"interface": {"bond": {}}})
    assert "interface.bond bond0: its ports must be Ethernet" in plugin.refusal(bonded)
    tagged = claims.allocated(hardware.vfs[0].name, config={"interface": {"vlans": [{"id": 7}]}})
    assert "interface.vlans: InfiniBand has no VLANs" in plugin.refusal(tagged)
