"""What the real scheduler makes of taints, counters, extended resources and classes' configs.

From 1.36 these run with default gates. test_sharing.py has consumable capacity.
"""

import contextlib

import pytest

from lab import tools
from lab.claims import VF, Request, opaque
from lab.netns import HOST
from lab.pods import Pods, container
from lab.slices import devices, wait_published
from lab.util import DRIVER, GATES, NODE, wait_for

GPU_DRIVER = "gpu.example.com"
NO_ROOM = "cannot allocate all claims"
# 1.33 and 1.34 have the counters beside the devices, and later releases in slices of their own.
with_counters = pytest.mark.k8s("1.33", "1.34", tools.MAIN, gates=["DRAPartitionableDevices"])


@pytest.fixture
def make_class(kube):
    """Makes a DeviceClass of a driver's devices, which lasts as long as the test."""
    with contextlib.ExitStack() as stack:

        def make(name, driver=DRIVER, **spec):
            spec["selectors"] = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
            kube.create({"kind": "DeviceClass", "metadata": {"name": name}, "spec": spec})
            stack.callback(kube.delete, "DeviceClass", name)
            return name

        yield make


@pytest.fixture
def scheduled(control_plane):
    """Makes pods that the real scheduler places, and that no kubelet runs."""
    control_plane.start_scheduling()
    return Pods(control_plane)


def start_limited(daemon, kube, hardware):
    """Offer the first PF's VFs at 40 of its 100 Gb/s each, and return a request for one."""
    pf = hardware.pfs[0]
    group = {
        "name": "limited",
        "select": {"pfNames": [pf.ifname], "types": ["vf"]},
        "defaults": {"vf": {"maxTxRateMbps": 40000}},
    }
    daemon.configure({"groups": [group]})
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs])
    return Request(select={"pfName": pf.ifname})


@pytest.mark.hardware(vfs=3)
@with_counters
def test_the_scheduler_cannot_oversubscribe_a_pf(scheduled, daemon, claims, kube, hardware):
    request = start_limited(daemon, kube, hardware)
    made = [claims.create(request) for _ in range(3)]
    placed = [scheduled.create(claim).wait_scheduled() for claim in made[:2]]
    scheduled.create(made[2]).wait_event(NO_ROOM)
    assert claims.devices(made[2].name) == []

    kube.delete("Pod", placed[1].name, gracePeriodSeconds=0)
    wait_for(lambda: claims.devices(made[2].name), "the bandwidth that has come free")


def publish_partitioned_gpu(kube):
    """Publish three parts of a GPU that has room for all three, in a pool named after the node."""
    consumes = [{"counterSet": "gpu-0", "counters": {"memory": {"value": "10Gi"}}}]
    parts = {"devices": [{"name": f"part-{n}", "consumesCounters": consumes} for n in range(3)]}
    whole = {"sharedCounters": [{"name": "gpu-0", "counters": {"memory": {"value": "30Gi"}}}]}
    contents = [parts, whole] if kube.release >= "1.35" else [parts | whole]
    pool = {"name": NODE, "generation": 1, "resourceSliceCount": len(contents)}
    for number, content in enumerate(contents):
        spec = {"driver": GPU_DRIVER, "nodeName": NODE, "pool": pool, **content}
        kube.create({"kind": "ResourceSlice", "metadata": {"name": f"gpu-{number}"}, "spec": spec})


@pytest.mark.hardware(vfs=3)
@with_counters
@pytest.mark.parametrize("first", ["nic", "gpu"])
def test_counters_beside_another_drivers_pool_of_the_same_name(
    scheduled, make_class, daemon, claims, kube, hardware, release, first
):
    """The schedulers of 1.35 and 1.36 check only the counters of the first request's driver."""
    publish_partitioned_gpu(kube)
    requests = [
        start_limited(daemon, kube, hardware),
        Request("gpu", make_class("gpu", GPU_DRIVER)),
    ]
    requests.sort(key=lambda request: request.name != first)
    for _ in range(2):
        scheduled.create(claims.create(*requests)).wait_scheduled()

    third = scheduled.create(claims.create(*requests, name="third"))
    if first == "gpu" and release in ("1.35", "1.36"):
        third.wait_scheduled()
        assert {vf.name for vf in hardware.pfs[0].vfs} & set(claims.devices("third"))
    else:
        third.wait_event(NO_ROOM)
        assert claims.devices("third") == []


@pytest.mark.k8s(gates=GATES)
def test_a_taint_keeps_out_all_but_those_who_tolerate_it(daemon, kube, claims, pods, hardware):
    def cordon(value):
        kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": value}}})

    def link_in(pod):
        return pod.wait_running().sh("cat /sys/class/net/net1/address")

    config = {"interface": {"name": "net1"}}
    daemon.start()
    earlier = pods.run(claims.create(config=config))
    held = link_in(earlier)
    cordon("true")
    wait_for(lambda: all("taints" in each for each in devices(kube).values()), "the taints")
    toleration = {"key": "nic.dra/cordon", "operator": "Exists"}
    tolerant = claims.create(Request(extra={"tolerations": [toleration]}), config=config)
    given = link_in(pods.create(tolerant))
    plain = pods.create(claims.create(name="plain", config=config))
    plain.wait_event(NO_ROOM)
    assert claims.devices("plain") == []

    cordon(None)
    assert link_in(earlier) == held
    assert len({held, given, link_in(plain)} & {vf.port.mac for vf in hardware.vfs}) == 3


@pytest.mark.k8s(gates=["DRAExtendedResource", "ResourceHealthStatus"])
def test_a_pod_with_only_a_limit_gets_a_nic_and_gives_it_back(
    make_class, daemon, kube, pods, hardware
):
    config = [opaque({"interface": {"name": "net1"}})]
    make_class("extended", extendedResourceName="example.com/nic", config=config)
    before = set(HOST.links())
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs])
    pod = pods.run(containers=[container("main", resources={"limits": {"example.com/nic": 1}})])
    assert "resourceClaims" not in pod.get()["spec"]
    mac = pod.sh("cat /sys/class/net/net1/address")
    [vf] = [each for each in hardware.vfs if each.port.mac == mac]
    assert pod.rdma_nodes() == {vf.uverbs, "rdma_cm"}

    pod.delete()
    assert vf.ifname in before & set(HOST.links())
    assert daemon.records() == []
    wait_for(lambda: not kube.items("ResourceClaim"), "the scheduler's claim to go")


def test_a_class_config_that_covers_every_request_is_applied(
    make_class, daemon, claims, pods, release
):
    """Only an administrator may give `umad`, so it must not reach another class's device."""
    name = make_class("managers", config=[opaque({"rdma": {"umad": True}})])
    daemon.start()

    def run(second_class):
        claim = claims.create(Request("a", name), Request("b", second_class))
        pod = pods.run(claim)
        [config, *_] = claims.status(claim.name)["allocation"]["devices"]["config"]
        return config.get("requests", []), sum(x.startswith("umad") for x in pod.rdma_nodes())

    requests, given = run(name)
    assert given == 2
    assert requests == [] or release < "1.37"
    assert run(VF) == (["a"], 1)
