"""Nobody is offered a link that the holders of a shared NIC send through."""

import json

import pytest

from lab import slices
from lab.netns import HOST

pytestmark = pytest.mark.hardware(cards=1)
TAKE_VFS = {"name": "vfs", "select": {"types": ["vf"]}, "takeFromHost": True}


def sharing(nic, **share):
    return {"name": "s", "select": {"rdmaDevices": [nic.rdma]}, "share": {"claims": 1, **share}}


def reasons(daemon):
    listed = json.loads(daemon.command("list", "--all", "-o", "json").stdout)
    return {each["name"]: each.get("reason") for each in listed}


def test_a_share_parent_is_withheld_and_refused(
    control_plane, daemon, plugin, claims, hardware, kube
):
    pf, (parent, *others) = hardware.pfs[0], hardware.vfs
    HOST.ip("link", "set", parent.ifname, "up")
    daemon.configure({"groups": [sharing(pf, parent=parent.ifname), TAKE_VFS]})
    daemon.start()
    slices.wait_published(
        kube, [*slices.shares(control_plane, pf.name, 1), *(vf.name for vf in others)]
    )
    reason = f"carries the shared NICs of group s: {parent.ifname} is their parent"
    assert reason in plugin.refusal(claims.allocated(parent.name))

    daemon.configure({"groups": [TAKE_VFS]})
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])


def test_what_lies_beneath_a_parent_is_withheld_at_any_depth(control_plane, daemon, hardware, kube):
    """top is a macvlan on a bridge, whose ports are one VF and a macvlan on another."""
    pf, (port, lower, *others) = hardware.pfs[0], hardware.vfs
    rest = [*slices.shares(control_plane, pf.name, 1), *(vf.name for vf in others)]
    HOST.ip("link", "add", "middle", "up", "type", "bridge")
    HOST.ip("link", "set", port.ifname, "master", "middle", "up")
    HOST.ip("link", "add", "top", "up", "link", "middle", "type", "macvlan")
    HOST.ip("link", "add", "side", "link", lower.ifname, "type", "macvlan")
    daemon.configure({"groups": [sharing(pf, parent="top"), TAKE_VFS]})
    daemon.start()
    slices.wait_published(kube, [*rest, lower.name])

    HOST.ip("link", "set", "side", "master", "middle")
    slices.wait_published(kube, rest)
    reason = f"carries the shared NICs of group s: {lower.ifname} lies beneath top"
    assert reasons(daemon)[lower.name] == reason

    HOST.ip("link", "set", "side", "nomaster")
    slices.wait_published(kube, [*rest, lower.name])
    HOST.ip("link", "delete", "top")
    shares = slices.shares(control_plane, pf.name, 1)
    slices.wait_offered(control_plane, [vf.name for vf in hardware.vfs], closed=shares)


def test_what_lies_beneath_a_shared_link_can_only_be_shared(daemon, hardware):
    vf = hardware.vfs[0]
    HOST.ip("link", "add", "top", "link", vf.ifname, "type", "macvlan")
    hardware.add_class_device(hardware.sys / "devices/virtual", "net", "top", {"type": 1})
    top = {"name": "t", "select": {"ifNames": ["top"]}, "share": {"claims": 2, "mode": "macvlan"}}

    daemon.configure({"groups": [top, TAKE_VFS]})
    found = reasons(daemon)
    assert found["net-top"] is None
    assert found[vf.name] == f"carries the shared NICs of group t: {vf.ifname} lies beneath top"

    daemon.configure({"groups": [top, sharing(vf)]})
    assert reasons(daemon)[vf.name] is None


def test_a_group_for_other_nodes_withholds_nothing(daemon, hardware, kube):
    elsewhere = sharing(hardware.pfs[0], parent=hardware.vfs[0].ifname)
    daemon.configure({"groups": [elsewhere | {"nodeSelector": {"rack": "far"}}]})
    daemon.start()
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])
