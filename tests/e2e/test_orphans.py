"""Claims that a real kubelet forgets, and restarts of the kubelet and the runtime."""

import shutil
import signal

import pytest

from lab import tools
from lab.claims import Request
from lab.netns import HOST
from lab.node import KUBELET_DIR
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
HAS_ADDRESS = "ip address show net1 | grep -F 192.0.2.7/24"


def claim_for(claims, nic, address="192.0.2.7/24"):
    config = {"interface": {"name": "net1", "mtu": 2000, "addresses": [address]}}
    return claims.create(Request(select={"pciAddress": nic.address}), config=config)


def wait_unallocated(claims, claim):
    wait_for(lambda: "allocation" not in claims.status(claim.name), "the claim to be deallocated")


@pytest.fixture
def full_sweep(daemon, plugin, claims, hardware, kube):
    """Returns once a sweep has run from end to end: a second one has then taken its bait."""

    def sweep():
        for _ in range(2):
            bait = claims.allocated(hardware.vfs[-1].name)
            plugin.prepare(bait)
            kube.delete("ResourceClaim", bait.name)
            daemon.signal(signal.SIGHUP)
            record = daemon.state_dir / f"claims/{bait.uid}.json"
            wait_for(lambda record=record: not record.exists(), "the sweep")

    return sweep


def test_a_force_deleted_pod_is_swept_once_its_container_has_ended(
    daemon, node, claims, pods, hardware, kube, full_sweep
):
    vf = hardware.vfs[0]
    before = HOST.links()[vf.ifname]
    daemon.start()
    claim = claim_for(claims, vf)
    pod = pods.run(claim)
    uid = pod.uid
    node.kubelet.stop()  # It would end the pod and unprepare.
    kube.delete("Pod", pod.name, gracePeriodSeconds=0)
    wait_unallocated(claims, claim)

    full_sweep()
    [container] = node.containers(uid)
    node.ctr("tasks", "exec", "--exec-id", "look", container, "sh", "-c", HAS_ADDRESS)
    assert [each["uid"] for each in daemon.claims()] == [claim.uid]

    for kind in ("container", "sandbox"):
        node.kill_containers(uid, kind)
        wait_for(lambda kind=kind: not node.containers(uid, kind), f"the {kind} to end")
    full_sweep()
    assert daemon.traces(claim.uid) == []
    assert HOST.links()[vf.ifname] == before

    node.start_kubelet()  # Its late unprepare must not harm the next owner.
    assert pods.run(claim_for(claims, vf)).sh(HAS_ADDRESS)


def test_a_pod_with_no_namespace_of_its_own_is_swept_once_it_has_ended(
    daemon, node, claims, pods, hardware, kube, full_sweep
):
    def claim_it():
        request = Request(select={"pciAddress": hardware.vfs[0].address})
        return claims.create(request, config={"attach": "none"})

    daemon.start()
    claim = claim_it()
    pod = pods.run(claim, hostNetwork=True, hostIPC=True)
    uid = pod.uid
    node.kubelet.stop()
    kube.delete("Pod", pod.name, gracePeriodSeconds=0)
    wait_unallocated(claims, claim)
    full_sweep()
    assert [each["uid"] for each in daemon.claims()] == [claim.uid]

    for kind in ("container", "sandbox"):
        node.kill_containers(uid, kind)
        wait_for(lambda kind=kind: not node.containers(uid, kind), f"the {kind} to end")
    full_sweep()
    assert daemon.traces(claim.uid) == []
    node.start_kubelet()
    pods.run(claim_it())


def test_a_claim_that_the_kubelet_forgot_is_swept_for_the_next_pod(
    daemon, node, claims, pods, hardware, full_sweep
):
    daemon.start()
    claim = claim_for(claims, hardware.vfs[0])
    pod = pods.run(claim)
    node.kubelet.stop()
    (KUBELET_DIR / "dra_manager_state").unlink()
    node.start_kubelet()
    full_sweep()
    assert pod.sh(HAS_ADDRESS)

    pod.delete()
    wait_unallocated(claims, claim)
    heir = pods.run(claim_for(claims, hardware.vfs[0], "192.0.2.8/24"))
    assert "192.0.2.7" not in heir.sh("ip address show net1 | grep 192.0.2.")
    swept = [line for line in daemon.log().splitlines() if "released an orphan" in line]
    assert any(f"{claim.namespace}/{claim.name}" in line for line in swept)
    assert daemon.traces(claim.uid) == []


@pytest.mark.k8s("1.30", tools.MAIN)
def test_restarts_of_the_kubelet_and_the_runtime_disturb_no_pod(
    daemon, node, claims, pods, hardware
):
    def state():
        """The count of carrier changes would show a link that had been away for a moment."""
        link = pod.sh("ip -4 address show net1; cat /sys/class/net/net1/carrier_changes")
        return link, node.containers(pod.uid), node.containers(pod.uid, "sandbox")

    daemon.start()
    pod = pods.run(claim_for(claims, hardware.vfs[0]))
    before = state()
    for restart in (node.restart_kubelet, node.restart_containerd):
        restart()
        peer = pods.run(claim_for(claims, hardware.vfs[1], "192.0.2.8/24"))
        peer.sh("ping -c 1 -w 30 -I net1 192.0.2.7")
        assert state() == before
        peer.delete()
    pod.delete()
    assert daemon.records() == []


def test_a_claim_without_a_sandbox_outlives_a_restart_and_a_sweep(
    daemon, plugin, claims, hardware, sandbox, full_sweep
):
    daemon.start()
    config = {"interface": {"name": "net1", "addresses": ["192.0.2.7/24"]}}
    ids = plugin.prepare(claims.allocated(hardware.vfs[0].name, config=config)).cdi_ids
    daemon.restart()
    full_sweep()
    pod = sandbox()
    pod.start(ids)
    assert pod.addresses("net1") == ["192.0.2.7/24"]


def test_device_nodes_stay_until_the_last_of_their_pods_has_ended(
    daemon, plugin, claims, hardware, sandbox, kube, full_sweep
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"attach": "none"})
    ids, pods = plugin.prepare(claim).cdi_ids, [sandbox() for _ in "abc"]
    for pod in pods:
        pod.start(ids)
    kube.delete("ResourceClaim", claim.name)
    for pod in (pods[0], pods[2], pods[1]):
        full_sweep()
        assert [each["uid"] for each in daemon.claims()] == [claim.uid]
        pod.close()
    full_sweep()
    assert daemon.traces(claim.uid) == []


def test_a_link_that_a_cni_plugin_has_taken_is_not_swept_before_any_hook(
    daemon, plugin, claims, hardware, sandbox, kube, full_sweep
):
    vf, pod = hardware.vfs[0], sandbox()
    daemon.start()
    claim = claims.allocated(vf.name, config={"attach": "cni"})
    plugin.prepare(claim)
    HOST.ip("link", "set", vf.ifname, "netns", pod.pid)
    shutil.move(vf.path / "net" / vf.ifname, vf.path / "away")
    kube.delete("ResourceClaim", claim.name)
    full_sweep()
    assert len(list(daemon.cdi_dir.glob(f"*{claim.uid}.json"))) == 1

    pod.ip("link", "set", vf.ifname, "netns", daemon.process.pid)
    shutil.move(vf.path / "away", vf.path / "net" / vf.ifname)
    full_sweep()
    assert daemon.traces(claim.uid) == []
