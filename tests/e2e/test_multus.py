"""`attach: cni` under a real Multus and host-device: the table in docs/multus.md."""

import contextlib
import json

import pytest

from lab import examples, multus, tools
from lab.claims import VF, Request
from lab.multus import MASTER, V4_1, V4_3, needs
from lab.netns import HOST
from lab.pods import container

pytestmark = pytest.mark.hardware(cards=1)
RESOURCE = "intel.com/sriov"
GROUP = {"name": "old", "select": {"types": ["vf"]}, "resourceName": RESOURCE}
CNI = {"attach": "cni"}


@pytest.fixture
def start(node, daemon, hardware, pods):
    """Starts a Multus and the daemon. Afterwards the host must have its links as they were."""
    with contextlib.ExitStack() as stack:

        def begin(version, **config):
            stack.enter_context(multus.installed(version, node, hardware))
            daemon.flags["devinfo-dir"] = multus.DEVINFO_DIR
            daemon.configure(config)
            daemon.start()

        before = HOST.links()
        yield begin
        pods.delete_all()
    after = HOST.links()
    assert [after[vf.ifname] for vf in hardware.vfs] == [before[vf.ifname] for vf in hardware.vfs]
    assert list(multus.DEVINFO_DIR.glob("dp/*")) == []


def assert_has(pod, vf):
    assert pod.sh("cat /sys/class/net/net1/address") == vf.port.mac
    assert pod.rdma_nodes() == {vf.uverbs, "rdma_cm"}
    pci = {"pci-address": vf.address, "pf-pci-address": vf.pf.address, "rdma-device": vf.rdma}
    assert multus.status(pod)["device-info"] == {"type": "pci", "version": "1.1.0", "pci": pci}
    assert json.loads(pod.sh("cat /run/nicdra/*/*/device.json"))["ifName"] == "net1"


@pytest.fixture
def pod_with(kube, claims, pods):
    """Makes a pod, with a claim and a network of its own name, for which Multus looks up `key`."""

    def make(name, vf, address, key, template):
        request = Request(select={"pciAddress": vf.address})
        claim = claims.create(request, name=name, config=CNI, template=template)
        annotations = multus.network(kube, name, key.format(claim=name), address)
        if template:
            return pods.create(templates={name: claim}, annotations=annotations)
        return pods.create(claim, annotations=annotations)

    return make


def cell(release, version, key, template):
    name = (
        f"{release}-{version.removeprefix('NICDRA_MULTUS_')}-{'template' if template else 'named'}"
    )
    return pytest.param(release, version, key, template, id=name, marks=needs(version))


@pytest.mark.parametrize(
    ("release", "version", "key", "template"),
    [
        cell("1.30", V4_1, VF, template=True),
        cell("1.30", V4_1, VF, template=False),
        cell("1.30", V4_3, "{claim}", template=False),
        cell(tools.MAIN, V4_3, "{claim}", template=False),
        cell(tools.MAIN, MASTER, RESOURCE, template=True),
    ],
)
def test_each_pod_has_the_nic_of_its_claim(start, pod_with, hardware, version, key, template):
    start(version, groups=[GROUP] if key == RESOURCE else [])
    left_vf, right_vf = hardware.vfs[3], hardware.vfs[1]
    left = pod_with("left", left_vf, "192.0.2.1/24", key, template)
    right = pod_with("right", right_vf, "192.0.2.2/24", key, template)
    assert_has(left.wait_running(), left_vf)
    assert_has(right.wait_running(), right_vf)
    left.sh("ping -c 1 -w 30 -I net1 192.0.2.2")


@pytest.mark.parametrize(
    ("release", "version", "key", "template"),
    [
        cell(tools.MAIN, V4_1, VF, template=False),
        cell(tools.MAIN, V4_3, "{claim}", template=True),
        cell(tools.MAIN, MASTER, RESOURCE, template=False),
    ],
)
def test_where_multus_finds_no_device_no_pod_starts(
    start, pod_with, hardware, version, key, template
):
    start(version, groups=[GROUP])
    pod = pod_with("lost", hardware.vfs[0], "192.0.2.1/24", key, template)
    pod.wait_event(multus.NO_DEVICE)
    assert pod.status["phase"] == "Pending"


@pytest.mark.parametrize(
    ("release", "version"),
    [
        pytest.param("1.30", V4_1, marks=needs(V4_1)),
        pytest.param(tools.MAIN, V4_3, marks=needs(V4_3)),
    ],
)
def test_the_hook_blocks_a_container_that_got_another_nic_or_none(
    start, kube, claims, pods, hardware, version
):
    start(version)
    *claimed, other = hardware.vfs[:3]
    astray = multus.network(kube, "astray", "unknown", "192.0.2.1/24", device=other.ifname)
    blocked = []
    for vf, annotations in zip(claimed, (astray, None), strict=True):
        claim = claims.create(Request(select={"pciAddress": vf.address}), config=CNI)
        main = container("main", [claim.name], command=["true"])
        options = {"containers": [main], "restartPolicy": "OnFailure", "annotations": annotations}
        blocked.append(pods.create(claim, **options))
    for pod, vf in zip(blocked, claimed, strict=True):
        pod.wait_event(f"no CNI plugin has put {vf.ifname} in the pod")
        assert pod.status["phase"] != "Succeeded"
    assert multus.status(blocked[0])["mac"] == other.port.mac
    blocked[0].delete()
    HOST.ip("link", "set", other.ifname, "alias", "")  # host-device's; no claim restores this one


@needs(V4_3)
def test_the_example(start, kube, claims, pods, hardware):
    start(V4_3, **examples.node_config("multus"))
    examples.apply(kube, "multus")
    pod = pods["multus"].wait_running()
    [name] = claims.devices("multus-nic")
    assert_has(pod, hardware[name])
    assert multus.status(pod)["ips"] == ["192.0.2.1"]


@pytest.mark.k8s("1.30", tools.MAIN)
def test_device_info_is_there_for_every_multus(daemon, plugin, claims, hardware, release):
    daemon.configure({"groups": [GROUP]})
    daemon.start()
    vf = hardware.vfs[0]
    always = {"intel.com-sriov", VF} if release == "1.30" else {"intel.com-sriov"}
    for name, keys in (("net", always | {"net"}), ("n" * 253, always)):  # too long for a file
        claim = claims.allocated(vf.name, name=name, config=CNI)
        plugin.prepare(claim)
        files = {path.name for path in daemon.devinfo_dir.glob("dp/*")}
        assert files == {f"{key}-{vf.address}-device.json" for key in keys}
        plugin.unprepare(claim)
        assert list(daemon.devinfo_dir.glob("dp/*")) == []
