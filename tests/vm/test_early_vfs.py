"""Early moves of real VFs, by a daemon whose mounts do not reach the node, as in the chart."""

import pytest

from lab.starting_pod import StartingPod
from lab.util import wait_for
from lab.vm.hardware import Vf

VF = Vf("pf0", 1)
GROUPS = [{"name": "all", "select": {"types": ["vf"]}, "defaults": {"vf": {"vlan": 100}}}]
NET1 = {"interface": {"name": "net1", "addresses": ["192.0.2.7/24"]}}
SHOW = "ip -brief address show net1"


@pytest.mark.parametrize(
    "sequel",
    [
        pytest.param("start", marks=pytest.mark.quick),
        "start without the daemon",
        "another pod",
        "another sandbox",
        "unnamed",
        "deletion",
        pytest.param("deletion without the daemon", marks=pytest.mark.quick),
    ],
)
def test_a_vf_that_was_moved_early_serves_and_comes_back(
    daemon, guest, hardware, plugin, claims, kube, sandbox, sequel
):
    daemon.wrapper = ["unshare", "--mount", "--propagation=slave"]
    daemon.start(groups=GROUPS)
    with hardware.unchanged():
        inside = sandbox()
        pod = StartingPod(kube, inside, inside.uid, guest)
        claim = pod.reserve(claims.allocated(VF.device, config=NET1))
        ids = plugin.prepare(claim).cdi_ids
        pod.get_network()
        wait_for(lambda: len(inside.links()) == 2, "the link to be in the sandbox")
        assert claim.uid not in guest.sh("cat /proc/1/mountinfo")
        if sequel.endswith("without the daemon"):
            daemon.kill()
        if sequel.startswith("start"):
            assert "192.0.2.7/24" in inside.start(ids, SHOW)
        if sequel == "another pod":
            assert "192.0.2.7/24" in sandbox().start(ids, SHOW)
        if sequel == "unnamed":
            pod.start_container()
            wait_for(lambda: len(inside.links()) == 1, "the link to leave the sandbox")
        pod.close()
        inside.close()
        if sequel == "another sandbox":
            assert "192.0.2.7/24" in sandbox(uid=inside.uid).start(ids, SHOW)
        if not daemon.running:
            daemon.start(groups=GROUPS)
        plugin.unprepare(claim)
