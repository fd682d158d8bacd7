"""The main job: real pods get the devices that they claim, and give them back."""

import json

import pytest

from lab import manifests, tools
from lab.claims import Request
from lab.netns import HOST
from lab.plugin import pod_resources
from lab.pods import container
from lab.util import DRIVER, NODE, wait_for

both_ends = pytest.mark.k8s("1.30", tools.MAIN)
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def assert_holds_only(pod, nic, prefix, name=""):
    env = pod.env(name)
    assert set(env) == {
        f"NICDRA_{prefix}_{each}" for each in ("PCI_ADDRESS", "IFNAME", "RDMA_DEVICE")
    }
    assert env[f"NICDRA_{prefix}_PCI_ADDRESS"] == nic.address
    assert env[f"NICDRA_{prefix}_RDMA_DEVICE"] == nic.rdma
    assert pod.rdma_nodes(name) == {nic.uverbs, "rdma_cm"}
    link = env[f"NICDRA_{prefix}_IFNAME"]
    assert pod.sh(f"cat /sys/class/net/{link}/address", name) == nic.port.mac


def assert_all_free(daemon, hardware):
    assert daemon.records() == daemon.specs() == []
    assert {vf.ifname for vf in hardware.vfs} <= set(HOST.links())


def start_example(kube, pods, name):
    manifests.apply(kube, f"examples/{name}.yaml")
    return pods[name]


@pytest.mark.k8s(*tools.VERSIONS)
def test_the_example_runs_on_every_release(daemon, kube, claims, pods, hardware, release):
    node = kube.get("Node", NODE)["status"]["nodeInfo"]
    assert node["kubeletVersion"].startswith(f"v{release}.")
    runtime = "1.7." if release < tools.FIRST_ON_CONTAINERD_2 else "2."
    assert node["containerRuntimeVersion"].startswith(f"containerd://{runtime}")
    before = HOST.links()
    daemon.start()
    pod = start_example(kube, pods, "rdma-vf").wait_running()
    [claim] = pod.claim_names()
    [nic] = map(hardware.__getitem__, claims.devices(claim))
    assert_holds_only(pod, nic, "NET_NIC_0")
    assert nic.ifname not in HOST.links()
    assert nic.address in json.dumps(json.loads(pod.sh("cat /run/nicdra/net/nic-0/device.json")))
    assert pod.exec("touch /run/nicdra/net/nic-0/new", check=False).returncode != 0
    major, minor = pod.sh(f"stat -c '%t %T' /dev/infiniband/{nic.uverbs}").split()
    number = (hardware.sys / f"class/infiniband_verbs/{nic.uverbs}/dev").read_text()
    assert f"{int(major, 16)}:{int(minor, 16)}\n" == number
    wait_for(lambda: nic.uverbs in pod.logs(), "the example to print its nodes")
    pod.delete()
    assert_all_free(daemon, hardware)
    assert HOST.links()[nic.ifname] == before[nic.ifname]
    wait_for(lambda: not kube.items("ResourceClaim"), "the claim to go")


@both_ends
def test_pods_get_different_vfs_and_others_none(daemon, kube, claims, pods, hardware):
    daemon.start()
    claimants = [start_example(kube, pods, name) for name in ("vf", "rdma")]
    bystander = pods.run()
    held = [claims.devices(*pod.wait_running().claim_names()) for pod in claimants]
    assert held[0] != held[1]
    for pod, [name] in zip(claimants, held, strict=True):
        assert_holds_only(pod, hardware[name], "NET_NIC_0")
    assert (bystander.env(), bystander.rdma_nodes()) == ({}, set())


@both_ends
@pytest.mark.hardware(cards=0)
def test_a_pod_waits_until_a_device_is_free(daemon, claims, pods, hardware):
    hardware.add_card(ports=1, vfs=1)
    daemon.start()
    first = pods.run(claims.create())
    second = pods.create(claims.create(name="next"))
    second.wait_event("FailedScheduling")
    assert claims.devices("next") == []
    first.delete()
    assert_holds_only(second.wait_running(), hardware.vfs[0], "NEXT_NIC_0")


@both_ends
def test_a_pod_made_before_the_daemon_starts_once_it_is_up(daemon, claims, pods, hardware):
    pod = pods.create(claims.create(name="early"))
    pod.wait_event("FailedScheduling")
    daemon.start()
    pod.wait_running()
    assert_holds_only(pod, hardware[claims.devices("early")[0]], "EARLY_NIC_0")


@both_ends
def test_a_scheduled_pod_waits_for_a_daemon_that_is_down(daemon, claims, pods, hardware):
    pod = pods.create(claims.allocated(hardware.vfs[0].name, name="held"))
    pod.wait_event("FailedPrepareDynamicResources")
    assert pod.status["phase"] == "Pending"
    daemon.start()
    assert_holds_only(pod.wait_running(), hardware.vfs[0], "HELD_NIC_0")


@both_ends
def test_a_pod_deleted_after_a_crash_frees_its_device(daemon, claims, pods, hardware):
    daemon.start()
    vf = hardware.vfs[2]
    that_one = Request(select={"pciAddress": vf.address})
    pod = pods.run(claims.create(that_one, name="old"))
    daemon.kill()
    assert_holds_only(pod, vf, "OLD_NIC_0")
    daemon.start()
    pod.delete()
    assert_all_free(daemon, hardware)
    assert_holds_only(pods.run(claims.create(that_one, name="new")), vf, "NEW_NIC_0")


@both_ends
def test_a_refusal_reaches_the_pods_events(daemon, claims, pods):
    daemon.start()
    pod = pods.create(claims.create(config={"noSuchKey": 1}))
    assert pod.wait_event("noSuchKey").startswith("FailedPrepareDynamicResources")
    assert pod.status["phase"] == "Pending"
    assert daemon.records() == []


@both_ends
def test_pod_resources_reports_the_claim(daemon, claims, pods, hardware):
    daemon.start()
    claim = claims.create()
    pod = pods.run(claim)
    nic = hardware[claims.devices(claim.name)[0]]
    [entry] = [each for each in pod_resources(daemon.kubelet_dir) if each["name"] == pod.name]
    [reported] = entry["containers"][0]["dynamic_resources"]
    assert (reported["claim_namespace"], reported["claim_name"]) == (claim.namespace, claim.name)
    ids = {each["name"] for part in reported["claim_resources"] for each in part["cdi_devices"]}
    assert ids == {f"{DRIVER}/claim-{claim.uid}={nic.address}"}


def test_each_container_gets_only_its_own_request(daemon, claims, pods, hardware):
    daemon.start()
    claim = claims.create(Request("front"), Request("back"), name="two")
    containers = [container(name, [f"two/{name}"]) for name in ("front", "back")]
    pod = pods.run(claim, containers=containers)
    for name, device in zip(("front", "back"), claims.devices("two"), strict=True):
        assert_holds_only(pod, hardware[device], f"TWO_{name.upper()}_0", name)
        assert pod.sh("ls /run/nicdra/two", name) == f"{name}-0"


def test_nics_matched_on_pcie_root_come_from_one_root(daemon, claims, pods, hardware):
    daemon.start()
    # Left to itself the scheduler would take the first free VF, which is on the other card.
    last = hardware.vfs[-1]
    requests = Request("a", select={"pciAddress": last.address}), Request("b")
    pod = pods.run(claims.create(*requests, name="pair", match=PCIE_ROOT))
    nics = [hardware[pod.env()[f"NICDRA_PAIR_{name}_0_PCI_ADDRESS"]] for name in "AB"]
    assert nics[0] is last is not nics[1]
    assert nics[1].pcie_root == last.pcie_root != hardware.vfs[0].pcie_root
