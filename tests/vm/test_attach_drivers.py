"""The hook and the return of RDMA devices, on the imitated NICs."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.util import LabError, wait_for
from lab.vm.hardware import Vf, vfs
from lab.vm.imitation import HELD
from lab.vm.node import PLUGIN_DIR
from lab.vm.sandbox import GuestSandbox

VF = Vf("pf0", 1)


def net(name="net1", **fields):
    return {"interface": {"name": name, **fields}}


@pytest.mark.quick
@pytest.mark.imitate("mlx5", "infiniband")
def test_the_rdma_device_goes_in_and_comes_back(nics, daemon, hardware, prepared, sandbox):
    nics.give_guids(VF)
    hardware.set_rdma_mode("exclusive")
    hardware_name = nics.rdma(VF)
    daemon.start()
    with hardware.unchanged(), prepared(VF.device, config=net()) as ids:
        pod = sandbox()
        seen = pod.start(ids, "ls /sys/class/infiniband /sys/class/net").split()
        assert {hardware_name, "net1"} <= set(seen)
        assert nics.rdma(VF) is None
    assert (nics.rdma(VF), nics.link(VF)) == (hardware_name, VF.link)


@pytest.mark.imitate("infiniband")
def test_a_remade_ipoib_link_keeps_its_mtu(nics, daemon, guest, hardware, prepared, sandbox):
    nics.give_guids(VF)
    guest.ip("link", "set", VF.link, "mtu", 4000, "alias", "kept")
    hardware.set_rdma_mode("exclusive")
    daemon.start()
    with hardware.unchanged(), prepared(VF.device, config=net()) as ids:
        assert sandbox().start(ids, "cat /sys/class/net/net1/mtu") == "4000"


@pytest.mark.imitate("mlx5")
def test_a_device_that_the_pod_renamed_comes_back(nics, daemon, hardware, prepared, sandbox):
    nics.give_guids(VF)
    hardware.set_rdma_mode("exclusive")
    old = nics.rdma(VF)
    daemon.start()
    with prepared(VF.device, config=net()) as ids:
        pod = sandbox()
        pod.start(ids)
        pod.run("rdma", "dev", "set", old, "name", "renamed")
    assert nics.rdma(VF) == "renamed"


@pytest.mark.imitate("mlx5")
def test_a_device_that_is_renamed_after_the_look_still_moves(
    nics, daemon, guest, hardware, prepared, sandbox
):
    """The second VF's device is renamed while the hook waits for the first one's link."""
    slow = Vf("pf0", 0)
    nics.give_guids(slow, VF)
    hardware.set_rdma_mode("exclusive")
    old, pod, elsewhere = nics.rdma(VF), sandbox(), sandbox()
    daemon.start()
    with prepared(slow.device, VF.device) as ids, ThreadPoolExecutor() as threads:
        guest.ip("link", "set", slow.link, "netns", elsewhere.pid)
        start = threads.submit(pod.start, ids, "ls /sys/class/infiniband")
        wait_for(lambda: start.done() or not nics.rdma(slow), "the first move")
        guest.run("rdma", "dev", "set", old, "name", "renamed")
        elsewhere.ip("link", "set", slow.link, "netns", 1)
        with pytest.raises(LabError, match="next start gets the new ones"):
            start.result()
        assert nics.rdma(VF) is None
        assert "renamed" in pod.start(ids, "ls /sys/class/infiniband").split()


@pytest.mark.imitate("mlx5")
def test_a_device_that_cannot_move_says_why(nics, daemon, hardware, prepared, sandbox):
    other = Vf("pf0", 0)
    nics.give_guids(other, VF)
    nics.set_movable(VF, False)
    hardware.set_rdma_mode("exclusive")
    daemon.start()
    with prepared(other.device, VF.device) as ids:
        pod = sandbox()
        with hardware.unchanged(), pytest.raises(LabError, match="rdma system set netns shared"):
            pod.start(ids)
        assert nics.rdma(other) and list(pod.links()) == ["lo"]


@pytest.mark.imitate("mlx5")
def test_a_container_waits_for_its_carrier(nics, daemon, prepared, sandbox):
    nics.give_guids(VF)
    nics.delay(VF, carrier=4)
    daemon.start()
    with prepared(VF.device, config=net()) as ids:
        port = f"/sys/class/infiniband/{nics.rdma(VF)}/ports/1"
        seen = sandbox().start(ids, f"cat /sys/class/net/net1/carrier {port}/state")
        assert seen.split() == ["1", "4:", "ACTIVE"]


@pytest.mark.imitate("infiniband")
def test_a_container_waits_for_the_subnet_manager(nics, daemon, prepared, sandbox):
    nics.give_guids(VF)
    daemon.start()
    with prepared(VF.device, config={"attach": "none"}) as ids, ThreadPoolExecutor() as threads:
        nics.delay(VF, subnet_manager=HELD)
        nics.rebind(VF)
        nics.clear_counts()
        state = f"cat /sys/class/infiniband/{nics.rdma(VF)}/ports/1/state"
        start = threads.submit(sandbox().start, ids, state)
        wait_for(lambda: start.done() or nics.counts(VF)["query_port"] > 30, "the hook's looks")
        nics.release(VF, "subnet_manager")
        assert start.result() == "4: ACTIVE"


@pytest.mark.imitate("mlx5")
def test_a_switchdev_vf_waits_if_its_representor_is_up(nics, daemon, guest, prepared, sandbox):
    nics.give_guids(VF)
    nics.set_switchdev("pf0")
    guest.ip("link", "set", "pf0r1", "up")
    nics.delay(VF, carrier=4)
    daemon.start()
    with prepared(VF.device, config=net()) as ids:
        assert sandbox().start(ids, "cat /sys/class/net/net1/carrier") == "1"


@pytest.mark.imitate("mlx5")
def test_a_disabled_vf_gets_no_wait(nics, daemon, prepared, sandbox):
    nics.give_guids(VF)
    daemon.start()
    with prepared(VF.device, class_config=net() | {"vf": {"linkState": "disable"}}) as ids:
        assert sandbox().start(ids, "cat /sys/class/net/net1/carrier") == "0"
        daemon.wait_log("its linkState is disable")


@pytest.mark.quick
@pytest.mark.imitate("ice")
def test_eight_vfs_in_reset_are_waited_for_together(nics, daemon, guest, prepared, sandbox):
    eight = vfs("pf0") + vfs("pf1")
    # To the daemon, an earlier test's NICs at these addresses would have lost their RDMA devices.
    guest.run("rm", "-f", PLUGIN_DIR / "state/published.json")
    daemon.start()
    with prepared(*(vf.device for vf in eight)) as ids, ThreadPoolExecutor() as threads:
        nics.refuse(None, "open", errno.EBUSY, times=HELD)
        start = threads.submit(sandbox().start, ids, "cat /sys/class/net/pf*/carrier")
        wait_for(lambda: start.done() or nics.counts(eight[-1])["refused_open"], "the last VF")
        nics.refuse(None, "open", errno.EBUSY, times=0)
        assert start.result().split() == ["1"] * 8


@pytest.mark.imitate("i40e")
def test_a_reset_that_does_not_end_is_named(nics, daemon, hardware, prepared, sandbox):
    daemon.start()
    with hardware.unchanged(), prepared(VF.device, config=net()) as ids:
        nics.refuse(VF, "open", errno.EBUSY, times=HELD)
        pod = sandbox()
        with pytest.raises(LabError, match="still busy, as in a reset.*set the link up"):
            pod.start(ids)
        assert list(pod.links()) == ["lo"]


@pytest.mark.imitate("i40e")
def test_a_mac_is_mended_and_a_link_restored_through_refusals(
    nics, daemon, guest, hardware, prepared, sandbox
):
    mac = "02:00:00:00:07:01"
    guest.ip("link", "set", VF.link, "up")
    daemon.start()
    config = net() | {"vf": {"mac": mac, "trust": True}}
    with hardware.unchanged(), prepared(VF.device, class_config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        pod.ip("link", "set", "net1", "down", "address", "02:00:00:00:07:02")
        nics.refuse(VF, "set_mac", errno.EAGAIN, times=3)
        nics.refuse(VF, "open", errno.EBUSY, times=3)
        assert pod.start(ids, "cd /sys/class/net/net1; cat address carrier").split() == [mac, "1"]
        nics.refuse(VF, "open", errno.EBUSY, times=5)


@pytest.mark.imitate("infiniband")
def test_an_ipoib_child_that_outlives_its_pod_is_deleted(
    nics, daemon, guest, hardware, plugin, claims
):
    nics.give_guids(VF)
    daemon.start()
    with hardware.unchanged():
        claim = claims.allocated(VF.device, class_config=net(pkey=5))
        pod = GuestSandbox(guest)
        pod.start(plugin.prepare(claim).cdi_ids)
        guest.sh(f"umount --lazy {PLUGIN_DIR}/state/run/{claim.uid}/*.netns")
        pod.close()
        plugin.unprepare(claim)
        assert "net1" not in guest.links()
