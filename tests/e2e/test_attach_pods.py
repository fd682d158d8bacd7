"""The hook under a real kubelet and containerd."""

import pytest

from lab.claims import Request
from lab.netns import HOST
from lab.pods import container
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
HAS_ADDRESS = "ip address show net1 | grep -F 192.0.2.7/24"


def claim_for(claims, nic, address="192.0.2.7/24", name="net1"):
    config = {"interface": {"name": name, "addresses": [address]}}
    return claims.create(Request(select={"pciAddress": nic.address}), config=config)


def test_every_container_has_the_nics_and_the_host_gets_them_back(daemon, claims, pods, hardware):
    before = HOST.links()
    daemon.start()
    one = claim_for(claims, hardware.vfs[0])
    two = claim_for(claims, hardware.vfs[1], "192.0.2.8/24", "net2")
    pod = pods.create(
        one,
        two,
        initContainers=[container("init", [one.name], command=["sh", "-c", HAS_ADDRESS])],
        containers=[container("a", [one.name, two.name]), container("b", [two.name, one.name])],
    )
    peer = pods.run(claim_for(claims, hardware.vfs[2], "192.0.2.9/24"))
    pod.wait_running()
    assert "192.0.2.7/24" in pod.logs("init")
    peer.sh("ping -c 1 -w 30 192.0.2.7 && ping -c 1 -w 30 192.0.2.8")
    pod.sh("ping -c 1 -w 30 -I net2 192.0.2.9", "b")

    pods.delete_all()
    after = HOST.links()
    assert all(after[nic.ifname] == before[nic.ifname] for nic in hardware.vfs)


def test_a_container_waits_until_the_hook_can_attach(daemon, claims, pods, hardware):
    nic = hardware.vfs[0]
    daemon.start()
    claim = claim_for(claims, nic)
    # The init container does not name the claim, so it holds the pod between prepare and the hook.
    gate = container("gate", command=["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done"])
    pod = pods.create(claim, initContainers=[gate]).wait_scheduled()
    wait_for(lambda: pod.exec("true", "gate", check=False).returncode == 0, "the init container")
    wait_for(lambda: nic.ifname in HOST.links(), "the link to be back from an early move")
    HOST.ip("address", "add", "198.51.100.5/24", "dev", nic.ifname)
    pod.exec("touch /tmp/go", "gate", check=False)

    pod.wait_event(f"the host is using it: {nic.ifname}")
    assert not any(each["started"] for each in pod.status["containerStatuses"])
    HOST.ip("address", "flush", "dev", nic.ifname)
    assert pod.wait_running().sh(HAS_ADDRESS)


def test_a_container_restarts_while_the_daemon_is_dead(daemon, node, claims, pods, hardware):
    daemon.start()
    pod = pods.run(claim_for(claims, hardware.vfs[0]))
    daemon.kill()
    node.kill_containers(pod.uid)
    assert pod.wait_running(restarts=1).sh(HAS_ADDRESS)


def test_a_recreated_sandbox_gets_the_nic(daemon, node, claims, pods, hardware):
    daemon.start()
    pod = pods.run(claim_for(claims, hardware.vfs[0]))
    old = pod.sh("readlink /proc/self/ns/net")
    node.kill_containers(pod.uid, "sandbox")
    assert pod.wait_running(restarts=1).sh(HAS_ADDRESS)
    assert pod.sh("readlink /proc/self/ns/net") != old


def test_a_host_network_pod_gets_nodes_but_no_link(daemon, claims, pods, hardware):
    wanted, other = hardware.vfs[:2]
    daemon.start()
    refused = pods.create(claim_for(claims, wanted), hostNetwork=True)
    request = Request(select={"pciAddress": other.address})
    served = pods.run(claims.create(request, config={"attach": "none"}), hostNetwork=True)
    assert served.rdma_nodes() == {other.uverbs, "rdma_cm"}
    refused.wait_event("a hostNetwork pod has no network namespace of its own")
    assert HOST.addresses(wanted.ifname) == []


def test_a_second_pod_is_told_who_has_the_nic(daemon, claims, pods, hardware):
    daemon.start()
    claim = claim_for(claims, hardware.vfs[0])
    first = pods.run(claim)
    second = pods.create(claim)
    second.wait_event(f"pod {first.namespace}/{first.name} has it")
    assert first.sh(HAS_ADDRESS)
    first.delete()
    assert second.wait_running().sh(HAS_ADDRESS)
