"""A link that a claim's pod sends through gets no second owner, whatever the record says of it."""

import pytest

from lab import released, slices
from lab.daemon import NICDRA
from lab.mishaps import rebooted
from lab.netns import HOST
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
TAKE_VFS = {"name": "v", "select": {"types": ["vf"]}, "takeFromHost": True}
UPPER = {"name": "u", "select": {"ifNames": ["upper", "other"]}}


def show(hardware, name):
    return hardware.add_class_device(hardware.sys / "devices/virtual", "net", name, {"type": 1})


def add_upper(hardware, lower):
    HOST.ip("link", "add", "upper", "link", lower, "type", "macvlan")
    return show(hardware, "upper")


def wait_offered(kube, name, offered=True):
    wait_for(lambda: (name in slices.devices(kube)) == offered, f"{name} offered: {offered}")


def assert_kept(plugin, claims, kube, name, reason="beneath"):
    wait_offered(kube, name, False)
    assert reason in plugin.refusal(claims.allocated(name))


@pytest.mark.parametrize("attached", [True, False])
@pytest.mark.parametrize("events", ["upgrade", "lost state", "upgrade, lost state"])
def test_the_lower_link_stays_held(
    daemon, plugin, claims, hardware, sandbox, kube, events, attached
):
    vf, free = hardware.vfs[:2]
    add_upper(hardware, vf.ifname)
    daemon.configure({"groups": [UPPER, TAKE_VFS]})
    if "upgrade" in events:
        daemon.program = released.daemon_or_skip("3fc3d0e")
    daemon.start()
    wait_offered(kube, "net-upper")
    claim = claims.allocated("net-upper")
    ids = plugin.prepare(claim).cdi_ids
    if attached:
        sandbox().start(ids)
    daemon.stop()
    if "lost state" in events:
        daemon.state_dir.rename(daemon.folder / "lost")
    daemon.program = NICDRA
    daemon.start()
    assert_kept(plugin, claims, kube, vf.name)
    plugin.prepare(claims.allocated(free.name))
    plugin.unprepare(claim)
    wait_offered(kube, vf.name)


@pytest.mark.parametrize("kind", ["bridge", "bond"])
def test_ports_beneath_a_claimed_link_are_held_also_if_they_join_later(
    daemon, plugin, claims, hardware, sandbox, kube, kind
):
    first, late = hardware.vfs[:2]
    if HOST.run("ip", "link", "add", "middle", "type", kind, check=False).returncode:
        pytest.skip(f"this kernel has no {kind}")
    HOST.ip("link", "set", first.ifname, "master", "middle")
    add_upper(hardware, "middle")
    daemon.configure({"groups": [UPPER, TAKE_VFS]})
    daemon.start()
    wait_offered(kube, "net-upper")
    sandbox().start(plugin.prepare(claims.allocated("net-upper")).cdi_ids)
    assert "beneath" in plugin.refusal(claims.allocated(first.name))
    HOST.ip("link", "set", late.ifname, "master", "middle")
    assert_kept(plugin, claims, kube, late.name)
    HOST.ip("link", "set", late.ifname, "nomaster")
    wait_offered(kube, late.name)


def test_a_shares_parent_stays_held_without_its_record_and_group(
    daemon, plugin, claims, hardware, sandbox, kube
):
    pf, parent = hardware.pfs[0], hardware.vfs[0]
    HOST.ip("link", "set", parent.ifname, "up")
    share = {"claims": 1, "parent": parent.ifname}
    daemon.configure(
        {"groups": [{"name": "s", "select": {"rdmaDevices": [pf.rdma]}, "share": share}]}
    )
    daemon.start()
    sandbox().start(plugin.prepare(claims.allocated(f"{pf.name}-share-0")).cdi_ids)
    daemon.stop()
    daemon.state_dir.rename(daemon.folder / "lost")
    daemon.configure({"groups": [TAKE_VFS]})
    daemon.start()
    assert_kept(plugin, claims, kube, parent.name)


def test_a_claimed_virtual_link_that_is_renamed_gets_no_second_owner(
    daemon, plugin, claims, hardware, kube
):
    folder = add_upper(hardware, hardware.pfs[0].ifname)
    daemon.configure({"groups": [UPPER]})
    daemon.start()
    wait_offered(kube, "net-upper")
    claim = claims.allocated("net-upper", config={"attach": "none"})
    plugin.prepare(claim)
    hardware.remove(folder)
    show(hardware, "other")
    HOST.ip("link", "set", "upper", "name", "other")
    daemon.wait_log("net-other is not published")
    assert_kept(plugin, claims, kube, "net-other", "under its earlier name")


def test_after_a_reboot_a_holder_gets_only_what_has_no_other_owner(
    daemon, plugin, claims, hardware
):
    pf, gains_vfs = hardware.pfs
    hardware.set_vfs(gains_vfs, 0)
    parent, excluded = pf.vfs
    daemon.configure({})
    daemon.start()
    held = [claims.allocated(nic.name) for nic in (parent, gains_vfs, excluded)]
    for claim in held:
        plugin.prepare(claim)

    with rebooted(daemon):
        hardware.set_vfs(gains_vfs, 1)
        share = {"claims": 2, "parent": parent.ifname}
        group = {"name": "s", "select": {"rdmaDevices": [pf.rdma]}, "share": share}
        daemon.configure({"groups": [group], "exclude": [{"pciAddresses": [excluded.address]}]})
        daemon.start()
        assert "is their parent" in plugin.refusal(held[0])
        assert "has VFs" in plugin.refusal(held[1])
        plugin.prepare(held[2])
