"""A hard reset between an answer to the kubelet and the sync that follows it."""

import errno

import pytest

from lab import faults, slices
from lab.vm.hardware import Vf
from lab.vm.injection import injector_in
from lab.vm.node import PLUGIN_DIR

RECORDS = PLUGIN_DIR / "state/claims"
OTHERS = [{"pfNames": ["pf1"]}]
GROUPS = [
    {"name": "all", "select": {"pfNames": ["pf0"]}, "pf": {"numVfs": 4}}
    | {"defaults": {"vf": {"vlan": 100}}}
]


@pytest.mark.quick
def test_nothing_is_lost_leaked_or_withheld(cluster, daemon, guest, hardware, plugin, claims, kube):
    """One record is lost, one is emptied, one comes back, and one with an address stays."""
    vfs = [Vf("pf0", index) for index in range(4)]
    names = [vf.device for vf in vfs]
    injector = injector_in(guest)
    daemon.wrapper = injector.wrapper
    daemon.start(groups=GROUPS, exclude=OTHERS)
    slices.wait_published(kube, names)
    lost, emptied, returning = (claims.allocated(name) for name in names[:3])
    addressed = claims.allocated(names[3], config={"interface": {"addresses": ["192.0.2.7/24"]}})
    guest.run("mount", "-o", "remount,commit=600", "/")
    plugin.prepare(returning)
    guest.run("sync")
    with injector.armed("flush", 1, faults.Fault("EIO", errno.EIO, lasting=True)):
        plugin.prepare(emptied)
        plugin.prepare(addressed)  # Its sync commits the other's name, but not its content.
        plugin.unprepare(returning)
        plugin.prepare(lost)
        daemon.kill()
    kube.delete("ResourceClaim", returning.name)

    cluster.hard_reset()
    listing = guest.run("find", RECORDS, "-type", "f", "-printf", "%f %s\n").stdout
    has_content = {name[:-5]: size != "0" for name, size in map(str.split, listing.splitlines())}
    assert has_content == {emptied.uid: False, returning.uid: True, addressed.uid: True}

    kube.delete("ResourceSlice")
    daemon.wrapper = []
    guest.forward(PLUGIN_DIR / "dra.sock")  # That ended with the reset.
    daemon.start(groups=GROUPS, exclude=OTHERS)
    daemon.wait_log("released an orphan")
    slices.wait_published(kube, names)
    made = [lost, emptied, claims.allocated(names[2]), addressed]
    for claim in made:
        plugin.prepare(claim)
    assert [hardware.vf_settings("pf0", vf.index)["vlan"] for vf in vfs] == [100] * 4
    for claim in made:
        plugin.unprepare(claim)
    assert [hardware.vf_settings("pf0", vf.index)["vlan"] for vf in vfs] == [0] * 4
