"""The worked examples that need real VF settings, RDMA or vfio, each from its file."""

from lab import examples
from lab.util import wait_for
from lab.vm.hardware import Vf, vfs
from lab.vm.traffic import no_answer, ping

ALL = {vf.address: vf for vf in vfs("pf0") + vfs("pf1")}


def vf_of(pod):
    return ALL[pod.wait_running().env()["NICDRA_NET_NIC_0_PCI_ADDRESS"]]


def test_vlan(daemon, kube, hardware, pods, peer):
    far = Vf("pf1", 3)
    hardware.set_vf(far, "vlan 100")
    peer(far, "192.0.2.2/24")
    daemon.start(**examples.node_config("vlan"))
    with hardware.unchanged():
        examples.apply(kube, "vlan")
        pod = pods["vlan"]
        vf = vf_of(pod)
        assert hardware.vf_settings(vf.pf, vf.index)["vlan"] == 100
        pod.sh(ping("192.0.2.2"))
        hardware.set_vf(far, "vlan 200")
        pod.sh(no_answer("192.0.2.2"))
        hardware.set_vf(far, "vlan 100")
        pod.delete()
    hardware.set_vf(far, "vlan 0")


def test_rdma_pair(daemon, kube, hardware, pods):
    for pf in ("pf0", "pf1"):
        hardware.add_soft_roce(Vf(pf, 0).link)
    daemon.start(**examples.node_config("rdma-pair"))
    with hardware.unchanged():
        examples.apply(kube, "rdma-pair")
        pair = [pods[name].wait_scheduled() for name in ("rdma-server", "rdma-client")]
        wait_for(
            lambda: all(pod.status["phase"] == "Succeeded" for pod in pair),
            lambda: f"both pods to succeed: {[(pod.events(), pod.logs()) for pod in pair]}",
        )
        assert all("100 iters in" in pod.logs() for pod in pair)
        pods.delete_all()


def test_dpdk_intel(daemon, kube, hardware, pods):
    daemon.start(**examples.node_config("dpdk-intel"))
    with hardware.unchanged():
        examples.apply(kube, "dpdk-intel")
        pod = pods["dpdk-intel"]
        vf = vf_of(pod)
        assert hardware.driver(vf) == "vfio-pci"
        group = f"$(basename $(readlink /sys/bus/pci/devices/{vf.address}/iommu_group))"
        pod.sh(f"exec 3<>/dev/vfio/vfio 4<>/dev/vfio/{group}")
        pod.delete()
