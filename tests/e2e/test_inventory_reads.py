"""What cannot be read stays as it was last read, and is read again soon."""

import json
import os
import resource

import pytest

from lab import slices
from lab.netns import HOST
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
RESCAN = 300  # seconds; each wait here must end sooner, or a rescan would pass it


def spoil(path):
    """Make every read of the file fail with EIO: nothing is mapped at address 0."""
    path.unlink()
    path.symlink_to("/proc/self/mem")


def mend(path, value):
    new = path.with_name("new")
    new.write_text(f"{value}\n")
    new.replace(path)


@pytest.mark.parametrize("spare", [0, 1, 2])
def test_the_slices_are_right_during_and_after_a_shortage(daemon, hardware, kube, spare):
    daemon.start()
    wanted = slices.wait_published(kube, [vf.name for vf in hardware.vfs])
    used, idle = hardware.vfs[0], hardware.vfs[3]
    del wanted[used.name]

    pid = daemon.process.pid
    taken = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    limit = sorted(set(range(200)) - taken)[spare]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        mend(idle.path / "numa_node", 1)
        HOST.ip("address", "add", "10.1.1.1/24", "dev", used.ifname)
        HOST.ip("link", "set", idle.ifname, "up")
        daemon.wait_log("devices stay as they were last read")
        daemon.wait_log(f"{used.name} is not published: it is used by the host")
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)

    for name in ("numaNode", "resource.kubernetes.io/numaNode", "dra.net/numaNode"):
        wanted[idle.name]["attributes"][name] = 1
    wait_for(lambda: slices.devices(kube) == wanted, "the right slices", timeout=RESCAN / 3)
    assert "has gone" not in daemon.log()


def test_a_file_that_never_reads_hides_no_device_and_freezes_no_health(
    control_plane, daemon, hardware, kube
):
    pf = hardware.pfs[0]
    speed = pf.path / "net" / pf.ifname / "speed"
    for path in (speed, pf.path / "infiniband" / pf.rdma / "fw_ver"):
        spoil(path)
    spoil(pf.vfs[0].path / "infiniband" / pf.vfs[0].rdma / "fw_ver")
    daemon.start()
    devices = slices.wait_published(kube, [vf.name for vf in hardware.vfs])
    assert "firmware" not in devices[pf.vfs[0].name]["attributes"]
    listed = json.loads(daemon.command("list", "-o", "json").stdout)
    assert {each["name"] for each in listed} == set(devices)

    mend(speed, 40000)
    wait_for(
        lambda: slices.devices(kube)[pf.vfs[0].name]["attributes"]["speedMbps"] == 40000,
        "the speed, of which no event tells",
        timeout=RESCAN / 3,
    )
    slices.wait_offered(control_plane, devices)
    hardware.set_carrier(pf, False)
    down, up = ([vf.name for vf in each.vfs] for each in hardware.pfs)
    slices.wait_offered(control_plane, up, closed=down)


def test_list_says_why_a_device_cannot_be_read(daemon, hardware):
    vf = hardware.vfs[0]
    spoil(vf.path / "class")
    listed = json.loads(daemon.command("list", "--all", "-o", "json").stdout)
    [entry] = [each for each in listed if each["name"] == vf.name]
    assert not entry["published"]
    assert entry["reason"] == f"cannot be read: read {vf.path}/class: Input/output error"
