"""Bonds and VLANs in a pod. Both PFs are on one wire, so a VF of either can be the peer."""

import errno
import json
import re
import uuid

import pytest

from lab import slices
from lab.claims import Request
from lab.util import LabError, wait_for
from lab.vm.hardware import Vf
from lab.vm.node import PLUGIN_DIR
from lab.vm.traffic import no_answer, ping

FIRST, SECOND, FAR = Vf("pf0", 0), Vf("pf1", 0), Vf("pf1", 3)
PORTS = FIRST.device, SECOND.device
ADDRESSES = ["192.0.2.1/24", "2001:db8::1/64"]
VLANS = [
    {
        "id": 100,
        "addresses": ["198.51.100.1/24", "2001:db8:100::1/64"],
        "routes": [{"destination": "203.0.113.0/24", "gateway": "198.51.100.2"}],
    },
    {"id": 200, "name": "media", "addresses": ["198.18.0.1/24"]},
]
FAR_ENDS = "192.0.2.2", "2001:db8::2", "198.51.100.2", "2001:db8:100::2", "198.18.0.2"
MAC = "02:11:22:33:44:55"


def interface(**fields):
    return {"interface": {"name": "net1", "addresses": ADDRESSES, **fields}}


def start(daemon, **more):
    group = {"name": "all", "select": {"types": ["vf"]}, "allow": {"vlans": "100,200"}}
    daemon.start(groups=[group], **more)


@pytest.fixture
def far(peer):
    """A host that has an address in each of the pod's networks."""
    host = peer(FAR, "192.0.2.2/24", "2001:db8::2/64 nodad")
    host.batch(
        [
            *(f"link add link {FAR.link} name v{n} up type vlan id {n}" for n in (100, 200)),
            "address add 198.51.100.2/24 dev v100",
            "address add 2001:db8:100::2/64 dev v100 nodad",
            "address add 203.0.113.9/32 dev v100",
            "address add 198.18.0.2/24 dev v200",
        ]
    )
    yield host


def reach_all(pod):
    pod.sh("\n".join(map(ping, (*FAR_ENDS, "203.0.113.9"))))


def bond_of(pod, name="bond0"):
    return pod.links()[name]["linkinfo"]["info_data"]


def test_a_bonds_ports_and_a_vlans_parent_are_numbered_with_the_pods_other_links(
    daemon, hardware, claims, plugin, sandbox
):
    start(daemon)
    plain = claims.allocated(
        Vf("pf0", 1).device, config={"interface": {"name": "net%d", "vlans": [{"id": 100}]}}
    )
    bonded = claims.allocated(*PORTS, config=interface(name="net%d", bond={"name": "net2"}))
    pod = sandbox()
    with hardware.unchanged():
        results = plugin.prepare_all(plain, bonded)
        pod.start([cdi_id for each in results for cdi_id in each.cdi_ids])
        masters = {name: link.get("master") for name, link in pod.links().items()}
        alone = dict.fromkeys(("lo", "net1", "net1.100", "net2"))
        assert masters == alone | {"net3": "net2", "net4": "net2"}
        assert plugin.unprepare_all(plain, bonded) == ["", ""]


@pytest.mark.quick
def test_a_bond_of_two_pfs_vfs_keeps_passing_traffic_when_one_pf_goes_down(
    daemon, guest, hardware, claims, plugin, sandbox, far
):
    start(daemon)
    claim = claims.allocated(*PORTS, config=interface(bond={}, vlans=VLANS))
    pod = sandbox()
    empty = pod.picture()
    with hardware.unchanged():
        ids = plugin.prepare(claim).cdi_ids
        pod.start(ids)
        for vf in (FIRST, SECOND):
            settings = hardware.vf_settings(vf.pf, vf.index)
            assert (settings["spoofCheck"], settings["trust"]) == (True, False)
        pod.sh("ip link set bond0 type bond active_slave net1")
        reach_all(pod)

        guest.qemu.set_link("pf0", False)
        guest.ip("link", "set", "pf0", "down")  # An emulated VF is not told of the cable alone.
        wait_for(lambda: bond_of(pod).get("active_slave") == "net2", "the failover")
        reach_all(pod)
        far.sh("\n".join(map(ping, ("192.0.2.1", "198.51.100.1", "2001:db8:100::1"))))
        pod.start(ids)
        guest.qemu.set_link("pf0", True)
        guest.ip("link", "set", "pf0", "up")
        hardware.wait_carrier()
        plugin.unprepare(claim)
    assert pod.picture() == empty


@pytest.mark.imitate("mlx5", "ice")
def test_a_bond_fails_over_and_back_with_macs_that_the_pfs_enforce(
    nics, daemon, hardware, prepared, sandbox, far
):
    start(daemon)
    vf = {"vf": {"mac": "stable", "spoofCheck": True}}
    config = interface(bond={}, vlans=VLANS)
    with hardware.unchanged(), prepared(*PORTS, config=config, class_config=vf) as ids:
        hardware.set_vf(FAR, "state enable")  # It outlasts its PF's cable.
        pod = sandbox()
        pod.start(ids)
        for pf, survivor in ("pf0", "net2"), ("pf1", "net1"):
            nics.set_cable(pf, False)
            wait_for(lambda port=survivor: bond_of(pod).get("active_slave") == port, "the failover")
            reach_all(pod)
            nics.set_cable(pf, True)
        assert nics.counts()["spoofed"] == 0
        hardware.set_vf(FAR, "state auto")


def test_vlans_on_a_plain_link_carry_tagged_traffic(daemon, hardware, prepared, sandbox, far):
    start(daemon)
    pod = sandbox()
    empty = pod.picture()
    with (
        hardware.unchanged(),
        prepared(FIRST.device, config=interface(vlans=VLANS, mtu=1400)) as ids,
    ):
        described = pod.description(ids)
        assert described["vlans"] == [
            {"id": 100, "ifName": "net1.100", "addresses": VLANS[0]["addresses"]},
            {"id": 200, "ifName": "media", "addresses": VLANS[1]["addresses"]},
        ]
        links = pod.links()
        assert [links[name]["mtu"] for name in ("net1", "net1.100", "media")] == [1400] * 3
        reach_all(pod)
        [route] = pod.ip("route", "get", "203.0.113.9", "from", "198.51.100.1")
        assert route["table"] == str(1_000_000 + links["net1.100"]["ifindex"])

        # The same address answers no more once it is in another VLAN.
        far.batch(["address flush dev v200", "address add 198.18.0.2/24 dev v100"])
        far.sh("ip link delete v200")
        pod.sh(no_answer("198.18.0.2"))
    assert pod.picture() == empty


PRIMARY = [
    "link add eth0 up type dummy",
    "address add 10.0.0.2/24 dev eth0",
    "route add default via 10.0.0.1",
]
DAMAGE = [
    "ip link delete bond0",
    "ip link set net1 nomaster; ip link set net2 nomaster",
    "ip link set net2 down; ip link set media down",
    "ip link delete bond0.100",
    "ip link set bond0 down; ip link set bond0 name other; ip link set media name renamed",
    "ip link set bond0 mtu 1000 type bond miimon 0",
    "ip route flush table all dev bond0; ip address flush dev media",
    "ip link add br0 type bridge; ip link set net2 master br0; ip link delete br0",
    "ip link delete media; ip link delete bond0.100; ip link set net1 nomaster"
    "; ip link set net2 nomaster; ip link set bond0 down; ip link set bond0 type bond mode 0",
]


@pytest.mark.imitate("mlx5")
def test_a_start_mends_the_bond_and_its_vlans(nics, daemon, hardware, prepared, sandbox, far):
    start(daemon)
    pod = sandbox()
    pod.batch(PRIMARY)
    empty = pod.picture()
    config = interface(bond={"miimon": 50}, vlans=VLANS, mtu=1400)
    stable = {"vf": {"mac": "stable", "spoofCheck": True}}
    with hardware.unchanged(), prepared(*PORTS, config=config, class_config=stable) as ids:
        pod.start(ids)
        whole, index = pod.picture(), pod.links()["bond0"]["ifindex"]
        pod.start(ids)
        assert pod.links()["bond0"]["ifindex"] == index
        for damage in DAMAGE:
            pod.sh(damage)
            assert pod.picture() != whole, damage
            pod.start(ids)
            assert pod.picture() == whole, damage
        reach_all(pod)

        # Through a failover, the bond takes a MAC that the PF does not let out.
        pod.sh(f"ip link set net1 address {MAC}; ip link set net2 address {MAC}")
        pod.sh("for port in net1 net2; do ip link set bond0 type bond active_slave $port; done")
        assert pod.links()["bond0"]["address"] == MAC
        pod.start(ids)
        assert MAC not in [link["address"] for link in pod.links().values()]
        reach_all(pod)

        # A driver's restart takes a port from the pod, and leaves a new link on the host.
        for vf in (SECOND, FIRST):
            nics.rebind(vf)
            try:
                pod.start(ids)
            except LabError as error:
                assert "next start gets the new ones" in str(error)
                pod.start(ids)
            assert pod.picture() == whole
        reach_all(pod)
    assert pod.picture() == empty


@pytest.mark.imitate("mlx5")
def test_a_container_starts_on_one_port_and_is_told_of_the_bond(
    nics, daemon, hardware, claims, plugin, sandbox, far
):
    start(daemon)
    config = interface(bond={"name": "uplink"}, vlans=VLANS[1:])
    requests = [Request("left"), Request("right")]
    claim = claims.allocated(*PORTS, name="net", requests=requests, config=config)
    pod = sandbox()
    nics.set_cable("pf0", False)
    ids = plugin.prepare(claim).cdi_ids
    with pytest.raises(LabError, match="does not name that bond.s request ..?.?right"):
        pod.start(ids[:1])
    pod.start(ids, "grep -q 1 /sys/class/net/media/carrier")
    pod.sh(ping("198.18.0.2"))

    assert (
        pod.start(ids, "echo $NICDRA_NET_LEFT_0_IFNAME $NICDRA_NET_RIGHT_0_IFNAME")
        == "uplink uplink"
    )
    described = json.loads(pod.start(ids, "cat /run/nicdra/net/right-0/device.json"))
    assert (described["ifName"], described["addresses"]) == ("uplink", ADDRESSES)
    assert "gidIndex" not in described
    assert described["bond"] == {
        "name": "uplink",
        "mode": "active-backup",
        "miimon": 100,
        "port": "net2",
        "ports": ["net1", "net2"],
    }

    def ready():
        entries = claims.status(claim.name).get("devices", [])
        found = {
            each["device"]: each for each in entries if each["conditions"][0]["status"] == "True"
        }
        return len(found) == 2 and found

    entries = wait_for(ready, "both ports to be ready")
    for entry in entries.values():
        assert entry["networkData"]["interfaceName"] == "uplink"
        assert entry["networkData"]["ips"] == [*ADDRESSES, "198.18.0.1/24"]
    down, up = (entries[port]["conditions"][0]["message"] for port in PORTS)
    assert re.fullmatch(
        "when the container started, net1 had no carrier.*: its PF has no carrier", down
    )
    assert up == ""
    plugin.unprepare(claim)


@pytest.mark.imitate("mlx5")
def test_the_claim_tells_what_becomes_of_a_bond(nics, daemon, claims, plugin, sandbox):
    def wait_told(ready, *faults):
        def told():
            entries = {x["device"]: x for x in claims.status(claim.name).get("devices", [])}
            found = (entries[port]["conditions"] for port in PORTS if port in entries)
            return [(first["reason"], second["message"]) for first, second in found]

        expected = [(ready, fault) for fault in faults]
        wait_for(lambda: told() == expected, lambda: f"{expected}, not {told()}")

    start(daemon)
    claim, pod = claims.allocated(*PORTS, config=interface(bond={}, vlans=VLANS[1:])), sandbox()
    ids = plugin.prepare(claim).cdi_ids
    pod.start(ids)
    wait_told("Attached", "", "")
    pod.sh("ip link set net2 nomaster")
    wait_told("Attached", "", "link net2 has left its bond")
    for link in ("media", "bond0"):
        pod.sh(f"ip link delete {link}")
        wait_told("LinkLost", *[f"link {link} has gone from the pod"] * 2)
    pod.start(ids)
    wait_told("Attached", "", "")
    nics.set_cable("pf0", False)
    wait_told("Attached", "its PF's link pf0 has no carrier", "")
    plugin.unprepare(claim)


@pytest.mark.imitate("ice")
def test_a_port_that_is_slow_or_busy_does_not_keep_the_bond_down(
    nics, daemon, guest, hardware, prepared, sandbox, far
):
    start(daemon)
    with hardware.unchanged(), prepared(*PORTS, config=interface(bond={})) as ids:
        nics.delay(FIRST, carrier=3600)
        nics.refuse(SECOND, "open", errno.EBUSY, times=3)
        pod = sandbox()
        pod.start(ids, "grep -q 1 /sys/class/net/bond0/carrier")
        assert nics.counts(SECOND)["refused_open"] == 3
        assert "NO-CARRIER" in pod.links()["net1"]["flags"]
        pod.sh(ping("192.0.2.2"))
        markers = PLUGIN_DIR / "state/attached"
        wait_for(lambda: not guest.run("ls", markers).stdout, "the daemon to read the hook's news")
        assert "had no carrier" not in daemon.log()
        nics.release(FIRST, "carrier")


@pytest.mark.imitate("mlx5", "ice")
def test_other_modes_need_one_mac_or_no_spoof_check(
    nics, daemon, hardware, claims, plugin, prepared, sandbox, far
):
    start(daemon)
    checked = {"vf": {"spoofCheck": True}}
    refusal = plugin.refusal(
        claims.allocated(*PORTS, config=interface(bond={"mode": "802.3ad"}), class_config=checked)
    )
    assert "interface.bond.mode 802.3ad makes a VF send from another's MAC" in refusal
    free = {"spoofCheck": False, "trust": True}
    for mode, vf in [
        ("balance-xor", {"spoofCheck": True, "mac": "stable"}),
        ("active-backup", {"spoofCheck": True, "mac": MAC}),
        ("balance-rr", free),
        ("balance-tlb", free),
        ("balance-alb", free),
        ("broadcast", free),
        ("802.3ad", free),  # With no partner for LACP, one port works alone.
    ]:
        config = interface(bond={"mode": mode})
        with hardware.unchanged(), prepared(*PORTS, config=config, class_config={"vf": vf}) as ids:
            pod = sandbox()
            pod.start(ids)
            assert (bond_of(pod)["mode"], bond_of(pod)["fail_over_mac"]) == (mode, "none")
            pod.sh(ping("192.0.2.2"))
    assert nics.counts()["spoofed"] == 0


@pytest.mark.imitate("mlx5")
def test_a_vrf_holds_the_bond_and_names_are_the_pods(
    nics, daemon, hardware, claims, plugin, prepared, sandbox, far
):
    start(daemon)
    config = interface(bond={}, vlans=VLANS, vrf={"name": "blue"})
    with hardware.unchanged(), prepared(*PORTS, config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        pod.start(ids)
        masters = {name: link.get("master") for name, link in pod.links().items()}
        assert masters == {
            **dict.fromkeys(("lo", "blue")),
            **dict.fromkeys(("net1", "net2"), "bond0"),
            **dict.fromkeys(("bond0", "bond0.100", "media"), "blue"),
        }
        pod.sh(ping("203.0.113.9", "-I blue"))

        before, others = pod.picture(), (Vf("pf0", 1).device, Vf("pf1", 1).device)
        for field, more in [
            ("interface.bond.name", {"bond": {}}),
            (
                r"interface.vlans\[\].name",
                {"bond": {"name": "b"}, "vlans": [{"id": 100, "name": "media"}]},
            ),
        ]:
            with (
                prepared(*others, config={"interface": more}) as rival,
                pytest.raises(LabError, match=f"already has a link named .* another {field}"),
            ):
                pod.start(rival)
        assert pod.picture() == before

    tagged = claims.allocated(
        FIRST.device, config=interface(vlans=VLANS), class_config={"vf": {"vlan": 7}}
    )
    assert "interface.vlans: its PF puts all the VF's packets in VLAN 7" in plugin.refusal(tagged)


@pytest.mark.imitate("mlx5")
def test_a_kernel_without_the_modules_is_named_before_anything_moves(
    nics, daemon, guest, hardware, prepared, sandbox
):
    start(daemon)
    helper = guest.sh("cat /proc/sys/kernel/modprobe")
    guest.sh("modprobe -r -a bonding 8021q; echo /bin/false >/proc/sys/kernel/modprobe")
    try:
        for devices, fields, cause in [
            (PORTS, {"bond": {}}, "interface.bond: .* install its module bonding"),
            (PORTS[:1], {"vlans": VLANS}, "interface.vlans: .* install its module 8021q"),
        ]:
            with hardware.unchanged(), prepared(*devices, config=interface(**fields)) as ids:
                pod, known = sandbox(), guest.ip("netns", "list-id")
                with pytest.raises(LabError, match=cause):
                    pod.start(ids)
                # A move would have given the pod one.
                assert [each for each in guest.ip("netns", "list-id") if each not in known] == []
    finally:
        guest.sh(f"echo {helper} >/proc/sys/kernel/modprobe")


@pytest.mark.imitate("mlx5")
def test_pools_and_tuning_reach_the_right_links(nics, daemon, hardware, prepared, sandbox, far):
    pools = [
        {"name": "four", "subnet": "198.51.100.0/24", "gateway": "198.51.100.2"},
        {"name": "six", "subnet": "2001:db8:100::/64", "gateway": "2001:db8:100::2"},
    ]
    start(daemon, addressPools=pools)
    tuning = {"promiscuous": True, "gsoMaxSize": 32000}
    config = {"interface": {"bond": {}, "vlans": [{"id": 100, "pool": ["four", "six"]}], **tuning}}
    with hardware.unchanged(), prepared(*PORTS, class_config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        links = pod.links()
        del links["lo"]
        assert {name: each["gso_max_size"] for name, each in links.items()} == dict.fromkeys(
            (FIRST.link, SECOND.link, "bond0", "bond0.100"), 32000
        )
        assert [name for name, each in links.items() if "PROMISC" not in each["flags"]] == [
            "bond0.100"
        ]
        four, six = (each.split("/")[0] for each in pod.addresses("bond0.100"))
        pod.sh(ping("203.0.113.9", f"-I {four}"))
        [route] = pod.ip("route", "get", "2001:db8:9::9", "from", six)
        assert (route["gateway"], route["dev"]) == ("2001:db8:100::2", "bond0.100")


@pytest.mark.imitate("mlx5")
def test_a_share_of_a_nic_takes_vlans_unless_it_is_an_ipvlan(
    nics, daemon, guest, hardware, control_plane, kube, claims, plugin, prepared, sandbox, far
):
    groups = [
        {"name": mode, "select": {"ifNames": [vf.link]}, "share": {"claims": 2, "mode": mode}}
        for mode, vf in (("macvlan", FIRST), ("ipvlan", SECOND))
    ]
    guest.batch([f"link set {vf.link} up" for vf in (FIRST, SECOND)])
    daemon.start(groups=groups)

    def offer(group):
        devices = slices.devices(kube).items()
        return next((n for n, each in devices if each["attributes"].get("group") == group), None)

    macvlan, ipvlan = (wait_for(lambda g=each: offer(g["name"]), "a share") for each in groups)
    whole = control_plane.has("DRAConsumableCapacity")
    options = {
        "class_config": interface(vlans=VLANS),
        "results": [{"shareID": str(uuid.uuid4())} if whole else {}],
    }
    assert "no VLAN on an ipvlan" in plugin.refusal(claims.allocated(ipvlan, **options))
    pod = sandbox()
    empty = pod.picture()
    with hardware.unchanged(), prepared(macvlan, **options) as ids:
        pod.start(ids)
        reach_all(pod)
    assert pod.picture() == empty
