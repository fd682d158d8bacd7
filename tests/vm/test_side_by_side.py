"""A pod gets from the imported config what it got from the old stack, on real drivers."""

import contextlib
import os

import pytest

from lab import multus
from lab.kind.chart import NO_HELM, has_helm
from lab.moves import IN_THE_VM
from lab.side_by_side import SideBySide, compare, netns_of
from lab.util import scratch
from lab.vm import old_stack
from lab.vm.hardware import Vf

pytestmark = pytest.mark.skipif(not has_helm(), reason=NO_HELM)
VFS = Vf("pf0", 0), Vf("pf1", 0)


def case(name):
    move = IN_THE_VM[name]
    needed = [old_stack.VARIABLES[each] for each in move.plugins & old_stack.VARIABLES.keys()]
    needed += [multus.V4_3, multus.DEVICE_PLUGIN] if move.resources else []
    quick = [pytest.mark.quick] if name == "chain-tuning-vrf" else []
    return pytest.param(move, id=name, marks=[multus.needs(*needed), *quick])


@pytest.fixture
def run_both(control_plane, kube, node, daemon, guest, hardware):
    # The first pod's ptp would turn this on, and only later pods inherit it.
    guest.sh("echo 1 >/proc/sys/net/ipv4/ip_forward")

    def outside():
        return {
            f"vf {vf.link} {key}": value
            for vf in VFS
            for key, value in (
                hardware.vf_settings(vf.pf, vf.index) | {"driver": hardware.driver(vf)}
            ).items()
        }

    def run(move):
        folder, real = scratch("move"), multus.V4_3 in os.environ
        move.write(folder, {"PF0": "pf0", "PF1": "pf1"})
        both = SideBySide(control_plane, guest, folder, outside)
        multus.define_networks(kube)
        with contextlib.ExitStack() as stack:
            if move.resources:
                stack.enter_context(old_stack.device_plugin_in(guest, folder / "config.json"))
            if real:
                stack.enter_context(old_stack.multus_in(guest, control_plane, *move.plugins))
            pod = stack.enter_context(both.old_pod())
            if not real:
                where = (old_stack.CNI_PROGRAMS, pod, netns_of(guest, pod))
                stack.enter_context(multus.called_directly(kube, guest, *where))
            before = both.look(pod)
        with both.new_pod(lambda config: daemon.start(**config)) as pod:
            after = both.look(pod)
        compare(before, after, move.differs)

    return run


@pytest.mark.parametrize(
    "move", map(case, ["chain-tuning-vrf", "ipvlan-and-vlan", "sriov", "bond"])
)
def test_the_pod_gets_what_it_got(move, run_both):
    run_both(move)


@pytest.mark.parametrize("move", [case("sriov-dpdk")])
def test_a_dpdk_pod_gets_what_it_got(move, run_both, guest):
    guest.sh(f"""
        cd /sys/bus/pci/devices/{VFS[0].address}
        echo vfio-pci >driver_override
        echo {VFS[0].address} >driver/unbind
        echo {VFS[0].address} >/sys/bus/pci/drivers_probe""")
    run_both(move)


@pytest.mark.imitate("mlx5")
@pytest.mark.parametrize("move", [case("sriov-rdma")])
def test_an_rdma_pod_gets_what_it_got(move, run_both):
    run_both(move)
