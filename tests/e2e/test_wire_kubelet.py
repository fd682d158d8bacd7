"""The daemon beside a real kubelet: registering with it, and asking it about device plugins."""

import signal

import pytest

from lab import tools
from lab.neighbours import device_plugin, wait_allocatable
from lab.pods import container
from lab.slices import wait_published

REGISTERED = "registered with the kubelet"
RESOURCE = "example.com/vf"


@pytest.mark.k8s("1.30", tools.MAIN)
def test_registers_again_after_a_kubelet_restart_or_a_lost_socket(
    node, daemon, kube, hardware, pods, claims
):
    daemon.start()
    daemon.wait_log(REGISTERED)
    node.restart_kubelet()
    daemon.wait_log(REGISTERED, 2)
    daemon.socket.unlink()
    daemon.registration_socket.unlink()
    daemon.wait_log(REGISTERED, 3)

    wait_published(kube, [vf.name for vf in hardware.vfs])
    assert pods.run(claims.create()).rdma_nodes()


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_device_plugins_device_is_withheld(node, daemon, kube, hardware, pods):
    theirs, *ours = hardware.vfs
    every_name, our_names = ([vf.name for vf in group] for group in (hardware.vfs, ours))
    daemon.start()
    wait_published(kube, every_name)

    with device_plugin(RESOURCE, theirs.address):
        wait_published(kube, our_names)
        assert RESOURCE in daemon.log()
        user = pods.run(containers=[container("main", resources={"limits": {RESOURCE: 1}})])

    # Its plugin has gone, so only the list of pods still tells of the device.
    wait_allocatable(kube, RESOURCE, 0)
    daemon.stop()
    kube.delete("ResourceSlice")
    daemon.start()
    wait_published(kube, our_names)

    user.delete()
    daemon.signal(signal.SIGHUP)
    wait_published(kube, every_name)
