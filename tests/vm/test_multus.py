"""`attach: cni` under a real Multus and sriov-cni, on igb VFs."""

import pytest

from lab import multus
from lab.claims import Request
from lab.multus import SRIOV_CNI, V4_3, needs
from lab.vm import old_stack
from lab.vm.hardware import Vf
from lab.vm.traffic import ping

pytestmark = needs(V4_3, SRIOV_CNI)


@pytest.fixture
def with_multus(guest, control_plane, daemon, pods):
    with old_stack.multus_in(guest, control_plane, "sriov"):
        yield


def test_sriov_cni_gets_the_claimed_vfs(with_multus, daemon, guest, kube, hardware, claims, pods):
    def pod_on(vf, address=None):
        request = Request(select={"pciAddress": vf.address})
        claim = claims.create(request, config={"attach": "cni"})
        plugin = {"type": "sriov", "vlan": 100}
        wanted = address and multus.network(kube, vf.link, claim.name, address, **plugin)
        return pods.create(claim, annotations=wanted)

    daemon.start()
    with hardware.unchanged():
        ends = {Vf("pf0", 2): "192.0.2.1/24", Vf("pf1", 1): "192.0.2.2/24"}
        running = {vf: pod_on(vf, address) for vf, address in ends.items()}
        forgetful = pod_on(Vf("pf0", 0))
        for vf, pod in running.items():
            device = pod.wait_running().sh("readlink /sys/class/net/net1/device")
            assert device.endswith(f"/{vf.address}")
            assert multus.status(pod)["device-info"]["pci"]["pci-address"] == vf.address
            assert hardware.vf_settings(vf.pf, vf.index)["vlan"] == 100
        running[Vf("pf0", 2)].sh(ping("192.0.2.2", "-I net1"))

        forgetful.wait_event("no CNI plugin has put pf0v0 in the pod")
        assert not any(each["started"] for each in forgetful.status["containerStatuses"])
        pods.delete_all()
    assert guest.sh(f"ls {multus.DEVINFO_DIR}/dp") == ""
