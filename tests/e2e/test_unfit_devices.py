"""A device on which claims would fail is withheld or warned of, and `nicdra check` says why."""

import contextlib
import signal

import pytest

from lab import slices
from lab.commands import checked, listed
from lab.netns import HOST, NewNetns
from lab.tree import write
from lab.util import NODE, run, wait_for

pytestmark = pytest.mark.hardware(cards=1, vfs=0)
INFINIBAND = pytest.mark.hardware(cards=1, vfs=0, rdma="ib")
VPD = b"\x82\x04\x00CX-7\x90\x10\x00VA\x0dSMDL=SW_MNG\x00\x00\x78"


def group(nic, share=None, **fields):
    sharing = {} if share is None else {"share": {"claims": 2} | share}
    return {"name": "g", "select": {"pciAddresses": [nic.address]}} | sharing | fields


def reason(daemon, nic, one, **config):
    """Return "withheld: WHY", "published: WARNING" or "", and see that `check` agrees."""
    why = listed(daemon, groups=[one], **config)[nic.name].get("reason")
    finding = checked(daemon, "group g")
    if not why and finding.startswith("ok: "):
        return ""
    assert finding.startswith("warning: ")
    assert why is None or why in finding
    return f"withheld: {why}" if why else f"published: {finding}"


def says(why, state, words):
    return why.startswith(state) and words in why


def wait_shared(control_plane, nic, shared=True):
    names = slices.shares(control_plane, nic.name, 2) if shared else []
    slices.wait_published(control_plane.kube, names)


def test_a_bridges_port_is_shared_only_through_the_bridge(
    daemon, control_plane, plugin, claims, hardware, sandbox
):
    pf = hardware.pfs[0]
    daemon.configure({"publish": "groups", "groups": [group(pf, {})]})
    daemon.start()
    wait_shared(control_plane, pf)
    HOST.batch(["link add br0 up type bridge", f"link set {pf.ifname} master br0"])
    wait_shared(control_plane, pf, False)
    daemon.wait_log(f"{pf.ifname} is a port of br0; set share.parent to that")
    assert "is a port of br0" in checked(daemon, "group g")

    daemon.configure({"publish": "groups", "groups": [group(pf, {"parent": "br0"})]})
    wait_shared(control_plane, pf)
    pod, claim = (
        sandbox(),
        claims.allocated(f"{pf.name}-share-0", config={"interface": {"name": "net1"}}),
    )
    pod.start(plugin.prepare(claim).cdi_ids)
    assert pod.links()["net1"]["linkinfo"]["info_kind"] == "macvlan"
    plugin.unprepare(claim)


@pytest.mark.parametrize(
    ("master", "words"), [("bond0", "a port of bond0"), ("ovs-system", "a port of Open vSwitch")]
)
def test_only_children_are_kept_from_a_port(daemon, hardware, master, words):
    pf = hardware.pfs[0]
    HOST.batch([f"link add {master} up type bridge", f"link set {pf.ifname} master {master}"])
    assert says(reason(daemon, pf, group(pf, {"mode": "ipvlan"})), "withheld", words)
    assert says(reason(daemon, pf, group(pf, {})), "withheld", "set share.mode: none")
    assert words in reason(daemon, hardware.pfs[1], group(hardware.pfs[1], {"parent": pf.ifname}))
    assert not reason(daemon, pf, group(pf, {"mode": "none"}))
    assert not reason(daemon, pf, group(pf, {}, defaults={"attach": "none"}))


def test_children_of_the_other_kind_count_in_any_namespace(daemon, control_plane, hardware):
    pf = hardware.pfs[0]
    daemon.configure({"publish": "groups", "groups": [group(pf, {"mode": "ipvlan"})]})
    daemon.start()
    wait_shared(control_plane, pf)
    HOST.ip("link", "add", "mv0", "link", pf.ifname, "type", "macvlan")
    wait_shared(control_plane, pf, False)
    daemon.wait_log("has the macvlan link mv0 on top of it")
    HOST.ip("link", "delete", "mv0")
    wait_shared(control_plane, pf)

    with contextlib.closing(NewNetns()) as other:
        HOST.ip("link", "add", "pod0", "type", "veth", "peer", "eth0", "netns", other.pid)
        HOST.ip("link", "add", "mv0", "link", pf.ifname, "netns", other.pid, "type", "macvlan")
        wait_shared(control_plane, pf, False)
        assert "has macvlan links in other namespaces" in checked(daemon, "group g")
    wait_shared(control_plane, pf)


def test_a_new_mode_waits_for_the_old_ones_pods(
    daemon, control_plane, plugin, claims, hardware, sandbox
):
    pf = hardware.pfs[0]
    daemon.configure({"publish": "groups", "groups": [group(pf, {})]})
    daemon.start()
    first = claims.allocated(f"{pf.name}-share-0")
    sandbox().start(plugin.prepare(first).cdi_ids)
    daemon.configure({"publish": "groups", "groups": [group(pf, {"mode": "ipvlan"})]})
    daemon.wait_log(f"{pf.name} admits no more claims")
    assert "has macvlan links" in plugin.refusal(claims.allocated(f"{pf.name}-share-1"))
    assert "has macvlan links" in checked(daemon, "group g")
    plugin.unprepare(first)
    slices.wait_offered(control_plane, slices.shares(control_plane, pf.name, 2))


def test_check_tells_of_a_missing_parent(daemon, hardware):
    pf = hardware.pfs[0]
    found = listed(daemon, groups=[group(pf, {"parent": "bond9"})])
    assert found[pf.name]["unhealthy"] == "link bond9 does not exist"
    assert checked(daemon, "group g").startswith("warning: ")
    assert "link bond9 does not exist" in checked(daemon, "group g")


@pytest.mark.parametrize(
    ("share", "defaults", "state", "words"),
    [
        ({}, {"attach": "cni"}, "withheld", "default attach: cni"),
        ({"mode": "none"}, {"attach": "cni"}, "withheld", "default attach: cni"),
        ({"mode": "none"}, {"interface": {"name": "n"}}, "published", "none gives no link"),
        ({"mode": "ipoib"}, {}, "withheld", "does not suit the link type"),
        ({}, {"interface": {"mtu": 9100}}, "published", "9100 is above the 9000"),
        ({}, {"interface": {"mtu": 9000}}, None, None),
        (None, {"vf": {"vlan": 7}}, "withheld", "it is not a VF"),
        (None, {"interface": {"pkey": 0x8001}}, "published", "not an InfiniBand link"),
        (None, {"attach": "cni"}, None, None),
    ],
)
def test_defaults_that_a_pf_cannot_have(daemon, hardware, share, defaults, state, words):
    pf = hardware.pfs[0]
    why = reason(daemon, pf, group(pf, share, defaults=defaults))
    assert says(why, state, words) if state else not why


@INFINIBAND
def test_defaults_that_infiniband_cannot_have(daemon, hardware):
    pf = hardware.pfs[0]
    assert says(reason(daemon, pf, group(pf, {})), "published", "set share.mode: ipoib")
    assert says(reason(daemon, pf, group(pf, {"mode": "ipvlan"})), "withheld", "share.mode: none")
    assert not reason(daemon, pf, group(pf, {"mode": "ipoib"}))
    hardware.hide_netdev(pf)
    assert says(reason(daemon, pf, group(pf, defaults={"attach": "pod"})), "published", "no link")
    assert not reason(daemon, pf, group(pf))


@pytest.mark.hardware(cards=1)
def test_defaults_that_a_vf_cannot_have(daemon, hardware):
    vf = hardware.vfs[0]

    def why(defaults, **fields):
        return reason(daemon, vf, group(vf, defaults=defaults, **fields))

    assert says(why({"vf": {"guid": "stable"}}), "withheld", "this VF is Ethernet")
    jumbo = {"interface": {"mtu": 9100}}
    assert says(why(jumbo), "published", f"above the 9000 that its PF {vf.pf.ifname} allows")
    rail = {"name": "g", "select": {"pfNames": vf.pf.ifname}, "pf": {"mtu": 9100}}
    assert not reason(daemon, vf, rail | {"defaults": jumbo})
    hardware.bind(vf.path, "vfio-pci")
    assert says(why({"attach": "none"}), "published", "bound to vfio-pci")
    hardware.hide_netdev(vf)
    assert not why({"attach": "vfio"})
    assert not why({"interface": {"mtu": 1400}})
    assert says(why({"attach": "pod"}), "published", "it has no link")
    (vf.path / "iommu_group").unlink()
    assert says(why({"attach": "vfio"}), "published", "needs an IOMMU")
    (vf.path / "physfn").unlink()
    assert says(why({"vf": {"vlan": 7}}), "withheld", "its PF is not on this node")


@pytest.mark.hardware(cards=1)
def test_a_class_may_override_a_default_that_cannot_work(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    daemon.configure({"groups": [group(vf, defaults={"interface": {"mtu": 9100}})]})
    daemon.start()
    daemon.wait_log(f"{vf.name} is only for claims that override its group")
    assert plugin.prepare(
        claims.allocated(vf.name, class_config={"interface": {"mtu": 9000}})
    ).cdi_ids


def test_a_default_pool_must_be_for_this_node(daemon, kube, hardware):
    pf = hardware.pfs[0]
    pool = {"name": "p", "subnet": "192.0.2.0/24", "nodeSelector": {"rack": "a"}}
    rail = group(pf, defaults={"interface": {"pool": "p"}})
    config = {"publish": "groups", "addressPools": [pool]}
    assert says(reason(daemon, pf, rail, **config), "withheld", "leaves this node out")
    daemon.start()
    daemon.wait_log("leaves this node out")
    kube.patch("Node", NODE, {"metadata": {"labels": {"rack": "a"}}})
    slices.wait_published(kube, [pf.name])


def test_check_says_how_many_claims_the_gid_table_holds(daemon, hardware):
    pf = hardware.pfs[0]
    port = pf.path / f"infiniband/{pf.rdma}/ports/1"
    write(port, {f"gids/{index}": ":".join(["0000"] * 8) for index in range(2, 128)})
    write(port, {"gid_attrs/types/2": "RoCE v2", "gid_attrs/ndevs/2": "net1"})  # a pod's
    pools = [{"name": "a", "subnet": "192.0.2.0/24"}, {"name": "b", "subnet": "2001:db8::/64"}]

    def finding(share, **fields):
        daemon.configure({"groups": [group(pf, share, **fields)], "addressPools": pools})
        return checked(daemon, "group g")

    assert finding({"claims": 1000}).startswith("warning: 1 to publish")
    assert "only 31 fit" in finding({"claims": 32})
    assert (
        finding({"claims": 31}) == finding({"claims": 1000, "mode": "none"}) == "ok: 1 to publish"
    )
    assert "only 21 fit" in finding({"claims": 31}, defaults={"interface": {"pool": ["a", "b"]}})
    child = {"interface": {"child": {"type": "macvlan"}}}
    assert "only 31 fit" in finding({"claims": 32, "mode": "none"}, defaults=child)
    assert finding({"claims": 1000}, defaults={"rdma": {"verbs": False}}) == "ok: 1 to publish"


@pytest.mark.hardware(cards=1, rdma="ib")
def test_a_vf_with_a_zero_guid_is_refused_by_name(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    hardware.set_port_guid(vf, 0)
    hardware.set_rdma_port(vf, False)
    assert f"{vf.name}: it has no GUID" in checked(daemon, "devices")
    daemon.start()
    assert f"{vf.name}: it has no GUID" in plugin.refusal(claims.allocated(vf.name))


@INFINIBAND
def test_an_nvswitchs_manager_stays_unless_a_group_selects_it(daemon, kube, hardware):
    manager, plain = hardware.pfs
    (manager.path / "vpd").write_bytes(VPD)
    (plain.path / "vpd").write_bytes(VPD.replace(b"SW_MNG", b"MCX755"))
    assert "manages an NVSwitch" in listed(daemon, groups=[])[manager.name]["reason"]
    assert f"{manager.name}: it manages an NVSwitch" in checked(daemon, "devices")
    daemon.start()
    slices.wait_published(kube, [plain.name])

    (plain.path / "vpd").write_bytes(VPD)  # which is not read again
    daemon.signal(signal.SIGHUP)
    daemon.wait_log("looking at everything again")
    assert not reason(daemon, manager, group(manager))
    slices.wait_published(kube, [manager.name, plain.name])

    (plain.path / "vpd").unlink()
    daemon.configure({"groups": [{"name": "g", "select": {"linkTypes": "infiniband"}}]})
    assert "best left out of select" in checked(daemon, "group g")


@pytest.mark.hardware(cards=1, vfs=1, rdma="ib")
def test_vpd_is_read_only_where_it_matters(daemon, hardware):
    ethernet = hardware.add_card(vfs=0)
    free, grouped = hardware.add_card(vfs=0, rdma="ib")
    daemon.configure({"groups": [group(grouped)]})
    log = daemon.folder / "opened"
    daemon.wrapper = ["strace", "-o", log, "-e", "trace=openat"]
    assert all(listed(daemon)[nic.name]["published"] for nic in (*ethernet, free, grouped))
    [line] = run("grep", "/vpd", log).stdout.splitlines()
    assert free.address in line


@INFINIBAND
def test_a_vpd_that_cannot_be_read_delays_a_device(daemon, kube, hardware):
    for pf in hardware.pfs:
        (pf.path / "vpd").symlink_to("/proc/self/mem")  # EIO
    daemon.start()
    daemon.wait_log(f"{hardware.pfs[0].name} is not published: it cannot be read")
    wait_for(lambda: len(slices.devices(kube)) == 2, "both devices")
    assert daemon.log().count("cannot tell whether") == 2
