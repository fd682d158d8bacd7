"""The slices keep up with the node while a driver is slow, a read fails or a module is missing."""

import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import slices
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)


def test_a_config_that_could_not_be_read_is_read_again_soon(daemon, hardware, kube):
    gone, *others = hardware.vfs
    daemon.configure({})
    daemon.start()
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])
    pid = daemon.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    # The daemon keeps its first descriptors. Among the later ones its threads leave gaps.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (12, usual[1]))
    try:
        daemon.configure({"exclude": [{"pciAddresses": [gone.address]}]})
        daemon.wait_log("keeping the last good config")
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    slices.wait_published(kube, [vf.name for vf in others])


def test_only_its_own_vfs_wait_for_a_slow_pf(daemon, plugin, claims, hardware, kube):
    """A real NIC takes from seconds to a minute to make its VFs."""
    slow, other = hardware.pfs
    count, done = slow.path / "sriov_numvfs", f"set up the PF {slow.name}"
    daemon.configure({})
    daemon.wrapper = ["strace", "-D", "-f", "-o", daemon.folder / "trace", "-P", count]
    daemon.wrapper += ["-e", "trace=write", "-e", "inject=write:delay_exit=12s:when=1"]
    daemon.start()
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])
    own, elsewhere = (claims.allocated(pf.vfs[0].name) for pf in hardware.pfs)
    group = {"name": "g", "select": {"pfNames": [slow.ifname]}, "pf": {"numVfs": 4}}
    daemon.configure({"groups": [group]})
    wait_for(lambda: count.read_text().strip() == "0", "the write to begin")

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(plugin.prepare, own)
        plugin.prepare(elsewhere)
        hardware.set_carrier(other, False)
        wait_for(lambda: other.vfs[1].name not in slices.offered(kube), "the bad news")
        assert (count.read_text().strip(), waiting.done()) == ("0", False)
        daemon.wait_log(done)
        waiting.result()


def test_an_rdma_device_counts_only_with_its_uverbs_node(
    daemon, plugin, claims, hardware, sandbox, kube
):
    def rdma(vf):
        attributes = slices.devices(kube).get(vf.name, {}).get("attributes", {})
        return attributes.get("rdma"), attributes.get("rdmaDevice")

    bare, late = hardware.vfs[:2]
    for vf in (bare, late):
        hardware.remove(vf.path / "infiniband_verbs")
    daemon.start()
    wait_for(lambda: rdma(bare) == rdma(late) == (False, None), "the VFs without RDMA")
    pod = sandbox()
    pod.start(
        plugin.prepare(claims.allocated(bare.name, config={"interface": {"name": "n"}})).cdi_ids
    )
    assert "n" in pod.links()

    hardware.add_char_device(late.path, "infiniband_verbs", "uverbs40", (231, 232), ibdev=late.rdma)
    wait_for(lambda: rdma(late) == (True, late.rdma), "the node to be noticed")
    plugin.prepare(claims.allocated(late.name))
    hardware.remove(late.path / "infiniband_verbs")
    daemon.signal(signal.SIGHUP)
    daemon.wait_log(f"{late.name} is unhealthy: its RDMA device has gone")
