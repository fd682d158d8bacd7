"""A pod gets from the imported config what it got from the real CNI plugins."""

import contextlib
import os
import shutil

import pytest

from lab import multus
from lab.kind.chart import NO_HELM, has_helm
from lab.moves import ON_VETHS, PREFIX
from lab.neighbours import device_plugin
from lab.netns import HOST
from lab.side_by_side import SideBySide, compare, netns_of
from lab.util import scratch

pytestmark = [pytest.mark.hardware(cards=1), pytest.mark.skipif(not has_helm(), reason=NO_HELM)]


@pytest.fixture
def old_view(node, kube, hardware):
    """Looks at the old pod: under Multus if that is given, else after calling its plugins."""

    def look(both, resources):
        vf, real = hardware.vfs[0], multus.V4_3 in os.environ
        multus.define_networks(kube)
        with contextlib.ExitStack() as stack:
            for name in resources:
                stack.enter_context(device_plugin(f"{PREFIX}/{name}", vf.address))
            if real:
                stack.enter_context(multus.installed(multus.V4_3, node, hardware))
            pod = stack.enter_context(both.old_pod())
            if not real:
                programs, netns = multus.cni_programs(hardware), netns_of(HOST, pod)
                stack.callback(shutil.rmtree, programs)
                stack.enter_context(
                    multus.called_directly(kube, HOST, programs, pod, netns, vf.address)
                )
            return both.look(pod)

    return look


def without_the_plugins_variables(view):
    """The device plugin here is a stand-in. The VM's tests have the real one's."""
    theirs = ("variable GIVEN", "variable PCIDEVICE_")
    return {name: value for name, value in view.items() if not name.startswith(theirs)}


@pytest.mark.parametrize("move", ON_VETHS.values(), ids=ON_VETHS)
def test_the_pod_gets_what_it_got(move, old_view, control_plane, daemon, pods, hardware):
    folder, (left, right) = scratch("move"), hardware.pfs
    links = {"PF0": left, "PF1": right, "VF0": left.vfs[0], "VF1": right.vfs[0]}
    move.write(folder, {word: nic.ifname for word, nic in links.items()})
    both = SideBySide(control_plane, HOST, folder)
    before = old_view(both, move.resources)

    def start(config):
        daemon.configure(config)
        daemon.start()

    with both.new_pod(start) as pod:
        after = both.look(pod)
    compare(*map(without_the_plugins_variables, (before, after)), move.differs)
