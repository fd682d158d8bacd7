"""The worked examples that need no real driver, each from its file and its header's node config.

tests/vm/test_examples.py, test_metadata.py, test_multus.py and test_pods.py run the others.
"""

import re

import pytest

from lab import examples, manifests
from lab.neighbours import gpu_driver
from lab.netns import HOST
from lab.slices import shares, wait_published
from lab.util import ROOT, wait_for


@pytest.fixture
def start(daemon, kube):
    """Starts the daemon as an example says, and applies it once these devices are published."""

    def run(name, published):
        daemon.configure(examples.node_config(name))
        daemon.start()
        wait_published(kube, published)
        examples.apply(kube, name)

    return run


def names(nics):
    return [nic.name for nic in nics]


def nic_of(pod, hardware):
    return hardware[pod.wait_running().env()["NICDRA_NET_NIC_0_PCI_ADDRESS"]]


@pytest.mark.parametrize("card", [0, 1])
def test_gpu_aligned(start, kube, pods, hardware, card):
    root = hardware.pfs[2 * card].pcie_root
    with gpu_driver(kube, root):
        start("gpu-aligned", names(hardware.vfs))
        assert nic_of(pods["gpu-aligned"], hardware).pcie_root == root
        pods.delete_all()


@pytest.mark.hardware(cards=4)
def test_rails_wait_for_all_eight_and_come_in_order(start, pods, hardware):
    last = hardware.pfs[7]
    hardware.set_vfs(last, 0)
    start("rails", names([*hardware.vfs, last]))
    pod = pods["rails"]
    pod.wait_event("cannot allocate all claims")

    hardware.set_vfs(last, 1)
    env = pod.wait_running().env(prefix="N")
    vfs = [hardware[env[f"NICDRA_NET_RAIL{rail}_0_PCI_ADDRESS"]] for rail in range(8)]
    assert [vf.pf for vf in vfs] == hardware.pfs
    assert env["NCCL_IB_HCA"] == "=" + ",".join(f"{vf.rdma}:1" for vf in vfs)
    assert pod.sh("cat /sys/class/net/rail?/address").split() == [vf.port.mac for vf in vfs]


@pytest.fixture
def two_makes(hardware):
    """Adds an Intel VF, which comes first in the slices, and an mlx5 one."""
    return [hardware.add_card(ports=1, vfs=1, rdma=rdma)[0].vfs[0] for rdma in (None, "roce")]


@pytest.mark.hardware(cards=0)
def test_fallback(start, kube, pods, hardware, two_makes):
    plain, capable = two_makes
    start("fallback", names(two_makes))
    assert nic_of(pods["fallback"], hardware) is capable
    _, again = manifests.load("examples/fallback.yaml", kube.release)
    kube.create(again | {"metadata": {"name": "again"}})
    assert nic_of(pods["again"], hardware) is plain
    assert pods["fallback"].logs() == f"RDMA device: {capable.rdma}\n"
    wait_for(lambda: pods["again"].logs() == "RDMA device: none\n", "the second pod's log")


@pytest.mark.hardware(cards=0)
def test_dpdk_mlx5(start, pods, hardware, two_makes):
    _, vf = two_makes
    start("dpdk-mlx5", names(two_makes))
    pod = pods["dpdk-mlx5"]
    assert nic_of(pod, hardware) is vf
    assert pod.rdma_nodes() == {vf.uverbs, "rdma_cm"}
    assert pod.sh(f"cat /sys/class/net/{vf.ifname}/address") == vf.port.mac


@pytest.mark.hardware(cards=1, vfs=0)
def test_shared(start, pods, hardware, control_plane):
    nic, other = hardware.pfs
    start("shared", [other.name, *shares(control_plane, nic.name, 16)])
    left, right = pods["shared-a"].wait_running(), pods["shared-b"].wait_running()
    addresses = [re.findall(r"inet (\S+)/24", x.sh("ip address show net1")) for x in (left, right)]
    assert addresses[0] != addresses[1]
    left.sh(f"ping -c 1 -w 30 -I net1 {addresses[1][0]}")
    assert left.rdma_nodes() == right.rdma_nodes() == {nic.uverbs, "rdma_cm"}
    assert nic.ifname in HOST.links()


def test_every_example_is_listed_and_named_by_a_test():
    readme = (manifests.FOLDER / "README.md").read_text()
    sources = [path.read_text() for path in ROOT.glob("tests/*/test_*.py")]
    tests = "".join(text for text in sources if "examples" in text)
    for path in examples.FOLDER.glob("*.yaml"):
        assert f"(examples/{path.name})" in readme
        assert f'"{path.stem}"' in tests
