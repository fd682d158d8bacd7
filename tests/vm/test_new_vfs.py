"""The MACs and GUIDs of the VFs that pf.numVfs makes."""

import errno

import pytest

from lab import slices
from lab.util import DRIVER, NODE, wait_for
from lab.vm.hardware import Vf, vfs
from lab.vm.imitation import HELD

FIRST = 0x0200000000000100
NEW = vfs("pf0", 2)


def groups(*pfs, **more):
    return [{"name": "g", "select": {"pfNames": list(pfs or ["pf0"])}, "pf": {"numVfs": 2} | more}]


def guid_range(size):
    return "-".join(each.to_bytes(8).hex(":") for each in (FIRST, FIRST + size - 1))


def macs(guest, chosen=NEW):
    return [guest.sh(f"cat /sys/bus/pci/devices/{vf.address}/net/*/address") for vf in chosen]


def released_macs(pf_mac, count):
    """Switches come to know these, so no later release may derive others."""
    value, mask = 0xCBF29CE484222325, 2**64 - 1
    for byte in f"{NODE}/{pf_mac}".encode():
        value = (value ^ byte) * 0x100000001B3 & mask
    for _ in range(2):
        value = (value ^ value >> 32) * 0x9E3779B97F4A7C15 & mask
    numbers = ((value ^ value >> 32) + index for index in range(count))
    return [((n >> 40 & 63) << 42 | 2 << 40 | n % 2**40).to_bytes(6).hex(":") for n in numbers]


def wait_published(kube, *published):
    slices.wait_published(kube, [vf.device for vf in published])


def set_up(daemon, kube, config):
    done = daemon.log().count("set up the PF")
    daemon.start(groups=config)
    wait_for(lambda: daemon.log().count("set up the PF") > done, "the PF to be set up")
    wait_published(kube, *NEW, *vfs("pf1"))


def as_after_a_reboot(daemon, guest, hardware, *pfs):
    assert daemon.stop() == 0
    guest.sh(f"rm /var/lib/kubelet/plugins/{DRIVER}/state/pf-originals.json")
    for pf in pfs:
        hardware.set_vf_count(pf, 0)


@pytest.fixture(autouse=True)
def no_notes(guest):
    """A test's PFs are made anew, as at a reboot, which voids the note."""
    remove = f"rm -f /var/lib/kubelet/plugins/{DRIVER}/state/pf-originals.json"
    guest.sh(remove)
    yield
    guest.sh(remove)


def reserve(kube, guid, **labels):
    digits = guid.to_bytes(8).hex(":", 2).split(":")
    name = f"100::{digits[0].lstrip('0')}:0:0:{digits[3].lstrip('0')}"
    labels = {f"nic.dra/{key.replace('_', '-')}": each for key, each in labels.items()}
    kube.create(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IPAddress",
            "metadata": {
                "name": name,
                "labels": labels | {"ipaddress.kubernetes.io/managed-by": DRIVER},
            },
            "spec": {"parentRef": {"resource": "nodes", "name": "node-b"}},
        }
    )
    return name


@pytest.fixture
def no_reservations(kube):
    yield
    kube.delete("IPAddress", labelSelector=f"ipaddress.kubernetes.io/managed-by={DRIVER}")


def test_new_igb_vfs_have_the_same_macs_each_time_and_may_change_them(
    daemon, guest, hardware, kube
):
    others = macs(guest, vfs("pf1"))
    set_up(daemon, kube, groups())
    first = macs(guest)
    assert first == released_macs(guest.links()["pf0"]["address"], 2)
    assert [hardware.vf_settings("pf0", vf.index)["mac"] for vf in NEW] == first
    as_after_a_reboot(daemon, guest, hardware, "pf0")
    set_up(daemon, kube, groups())
    assert macs(guest) == first
    assert macs(guest, vfs("pf1")) == others
    guest.sh(f"ip link set $(ls /sys/bus/pci/devices/{NEW[0].address}/net) address 02:0:0:0:0:1")


@pytest.mark.quick
@pytest.mark.imitate("mlx5")
def test_new_roce_vfs_have_node_guids_and_a_purge_removes_them(
    nics, daemon, guest, hardware, kube, prepared
):
    everyone = [*NEW, *vfs("pf1", 2)]
    daemon.start(groups=groups("pf0", "pf1"))
    daemon.wait_log("set up the PF pci-0000-02")
    wait_published(kube, *everyone)
    found = macs(guest, everyone)
    assert len(set(found)) == 4
    guids = [nics.node_guid(vf).to_bytes(8).hex(":") for vf in everyone]
    assert guids == [f"{mac[:8]}:ff:fe:{mac[9:]}" for mac in found]
    nics.clear_counts()
    with prepared(NEW[0].device):
        assert nics.counts()["bind"] == 0
    assert daemon.stop() == 0
    daemon.command("release", "--purge")
    assert [hardware.vf_count(pf) for pf in ("pf0", "pf1")] == [4, 4]


@pytest.mark.imitate("mlx5")
def test_vfs_that_exist_already_are_left_alone(nics, daemon, hardware, kube):
    with hardware.unchanged():
        daemon.start(groups=groups(numVfs=4))
        wait_published(kube, *vfs("pf0"), *vfs("pf1"))
    assert nics.counts()["set_vf_mac"] == nics.counts()["bind"] == 0


@pytest.mark.imitate("ice")
def test_a_late_intel_vf_gets_its_mac_without_being_pinned(nics, daemon, guest, hardware, kube):
    nics.delay(None, link=1)
    set_up(daemon, kube, groups())
    first = macs(guest)
    assert [hardware.vf_settings("pf0", vf.index)["mac"] for vf in NEW] == first
    assert int(first[1][-5:].replace(":", ""), 16) == int(first[0][-5:].replace(":", ""), 16) + 1
    assert nics.counts()["set_vf_mac"] == 0


@pytest.mark.imitate("mlx5")
def test_a_killed_daemons_job_is_finished_but_not_on_a_vf_in_use(
    nics, daemon, guest, hardware, kube
):
    untouched, unbound, used = three = vfs("pf0", 3)
    nics.delay(None, link=HELD)
    daemon.start(groups=groups(numVfs=3))
    wait_for(lambda: nics.counts()["bind"] == 3, "the VFs to be made")
    daemon.kill()
    nics.release(None, "link")
    guest.sh(f"""
        cd /sys/bus/pci/devices
        echo {unbound.address} >{unbound.address}/driver/unbind
        ip address add 192.0.2.9/24 dev {nics.link(used)}
        ip link set {nics.link(used)} up""")
    before = macs(guest, [used])

    daemon.start(groups=groups(numVfs=3))
    wait_published(kube, untouched, unbound, *vfs("pf1"))
    assert all(nics.node_guid(vf) for vf in (untouched, unbound))
    assert (macs(guest, [used]), nics.node_guid(used)) == (before, 0)
    guest.sh(f"ip address flush {nics.link(used)}; ip link set {nics.link(used)} down")
    wait_published(kube, *three, *vfs("pf1"))
    assert nics.node_guid(used)


@pytest.mark.imitate("mlx5")
def test_a_vf_is_not_offered_until_it_has_its_mac(nics, daemon, guest, kube):
    nics.refuse(NEW[1], "set_vf_mac", errno.EIO, times=HELD)
    daemon.start(groups=groups())
    daemon.wait_log("has not been given its MAC or GUIDs: VF 1: set its mac")
    wait_published(kube, NEW[0], *vfs("pf1"))
    assert daemon.stop() == 0
    nics.refuse(NEW[1], "set_vf_mac", errno.EIO, times=0)
    nics.clear_counts()
    set_up(daemon, kube, groups())
    assert nics.node_guid(NEW[1])
    assert nics.counts(NEW[0])["bind"] == 0


@pytest.mark.imitate("infiniband")
def test_new_infiniband_vfs_have_the_same_guids_each_time(nics, daemon, guest, hardware, kube):
    set_up(daemon, kube, groups())
    first = [nics.port_guid(vf) for vf in NEW]
    assert first == [nics.node_guid(vf) for vf in NEW]
    assert len({0, *first}) == 3
    assert [nics.port_state(vf) for vf in NEW] == ["ACTIVE"] * 2
    as_after_a_reboot(daemon, guest, hardware, "pf0")
    for vf in (0, 1):  # Whatever the PF remembers is no help.
        nics.refuse(Vf("pf0", vf), "set_vf_guid", errno.EBUSY, times=2)
    set_up(daemon, kube, groups())
    assert [nics.port_guid(vf) for vf in NEW] == first


@pytest.mark.quick
@pytest.mark.imitate("infiniband")
@pytest.mark.usefixtures("no_reservations")
def test_nodes_and_pfs_share_a_range_of_guids(nics, daemon, guest, hardware, kube):
    everyone = [*NEW, *vfs("pf1", 2)]
    config = groups("pf0", "pf1", guids=guid_range(6))
    # The same PF and VF on another node, and one that the daemon's list does not show.
    other = reserve(kube, FIRST, node="node-b", guid_of="pci-0000-01-00-0", vf_index="0")
    reserve(kube, FIRST + 2)

    def run():
        done = daemon.log().count("set up the PF")
        daemon.start(groups=config)
        wait_for(lambda: daemon.log().count("set up the PF") == done + 2, "the PFs to be set up")
        wait_published(kube, *everyone)
        return [nics.port_guid(vf) - FIRST for vf in everyone]

    first = run()
    assert sorted(first) == [1, 3, 4, 5]
    as_after_a_reboot(daemon, guest, hardware, "pf0", "pf1")
    kube.delete("IPAddress", other)
    assert run() == first


@pytest.mark.imitate("infiniband")
@pytest.mark.usefixtures("no_reservations")
def test_a_range_that_is_used_up_keeps_the_vfs_back(nics, daemon, kube):
    reserve(kube, FIRST + 1, node="node-b", guid_of="pci-0000-01-00-0", vf_index="1")
    daemon.start(groups=groups(guids=guid_range(2)))
    daemon.wait_log("has not been given its MAC or GUIDs: reserve GUIDs of pf.guids: the range is")
    wait_published(kube, *vfs("pf1"))
    daemon.configure(groups=groups(guids=guid_range(3)))
    wait_published(kube, *NEW, *vfs("pf1"))
    assert [nics.port_guid(vf) - FIRST for vf in NEW] == [0, 2]


@pytest.mark.imitate("mlx5")
def test_one_failed_read_does_not_cost_the_vfs_their_guids(nics, daemon, kube):
    nics.refuse(NEW[0], "get_vf_config", errno.EIO, times=3)
    set_up(daemon, kube, groups())
    assert all(nics.node_guid(vf) for vf in NEW)
