"""Registering with the kubelet, and the life of the two sockets."""

import signal

import grpc
import pytest

from lab import slices, tools
from lab.plugin import call
from lab.util import DRIVER, accepts, wait_for

VERSIONS = [
    "v1.DRAPlugin",
    "v1beta1.DRAPlugin",
    "v1.DRAResourceHealth",
    "v1alpha1.DRAResourceHealth",
    "1.0.0",
]


def test_get_info_names_the_driver_and_its_socket(daemon, plugin):
    daemon.start()
    assert plugin.get_info() == {
        "type": "DRAPlugin",
        "name": DRIVER,
        "endpoint": str(daemon.kubelet_dir / "plugins/nic.dra/dra.sock"),
        "supported_versions": VERSIONS,
    }
    assert accepts(daemon.socket)


def test_a_nodes_first_slices_follow_the_registration(daemon, plugin, kube, hardware):
    daemon.flags |= {"registration-wait": 3600, "log-level": "debug"}
    daemon.start()
    daemon.wait_log("first slices wait for the kubelet")
    assert slices.slices(kube) == []
    plugin.notify(True)
    slices.wait_published(kube, (vf.name for vf in hardware.vfs))

    daemon.kill()  # A restart has slices, and does not wait.
    hardware.remove_nic(hardware.vfs[-1])
    daemon.start()
    slices.wait_published(kube, (vf.name for vf in hardware.vfs))


def test_the_first_slices_come_without_a_kubelet_too(daemon, kube, hardware):
    daemon.env.clear()
    daemon.start()
    slices.wait_published(kube, (vf.name for vf in hardware.vfs))
    refusal = daemon.command("run", "--registration-wait=soon", check=False)
    assert (refusal.returncode, "must be 0 to 3600 seconds" in refusal.stderr) == (2, True)


def test_the_kubelet_registers_a_new_node_before_its_slices_appear(daemon, node, kube, hardware):
    daemon.flags["registration-wait"] = 3600
    daemon.start()
    daemon.wait_log("published ")
    assert daemon.log().index("registered with the kubelet") < daemon.log().index("published ")


def test_a_refused_registration_is_logged(daemon, plugin):
    daemon.start()
    plugin.notify(False, "no such plugin type")
    daemon.wait_log("no such plugin type")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_stopped_daemon_unregisters(daemon, plugin, number):
    daemon.start()
    stream = plugin.watch_health()  # an open stream must not hold up the end
    next(stream)
    daemon.signal(number)
    assert daemon.wait() == 0
    assert not daemon.registration_socket.exists()


def test_sockets_left_by_a_crash_are_taken_over(daemon, plugin):
    daemon.start().kill()
    assert daemon.registration_socket.exists()
    daemon.start()
    assert plugin.get_info()["name"] == DRIVER


def test_an_unknown_method_is_unimplemented(daemon):
    daemon.start()
    for socket in (daemon.socket, daemon.registration_socket):
        with pytest.raises(grpc.RpcError) as raised:
            call(socket, "/v1alpha3.Node/NoSuchMethod")
        assert raised.value.code() == grpc.StatusCode.UNIMPLEMENTED


@pytest.mark.k8s("1.30", tools.MAIN)
def test_registers_again_after_a_kubelet_restart(daemon, node, kube, claims, pods, hardware):
    daemon.start()
    first = pods.run(claims.create())
    before = first.env()
    node.restart_kubelet()
    wait_for(lambda: node.plugins() == [str(daemon.registration_socket)], "a new registration")
    second = pods.run(claims.create())
    slices.wait_published(kube, (vf.name for vf in hardware.vfs))
    assert second.rdma_nodes() != first.rdma_nodes()
    assert first.env() == before
    assert first.status["containerStatuses"][0]["restartCount"] == 0
    pods.delete_all()
    assert daemon.records() == []
