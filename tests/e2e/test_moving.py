"""Moving over from a device plugin, with real pods: side by side, and unchanged."""

import contextlib
import json
import signal

import pytest
import yaml

from lab import multus, tools
from lab.daemon import NICDRA
from lab.multus import MASTER, V4_3, needs
from lab.neighbours import device_plugin, wait_allocatable
from lab.node import KUBELET_DIR
from lab.pods import container
from lab.slices import wait_published
from lab.util import NODE, run

pytestmark = pytest.mark.hardware(cards=1, vfs=4)
extended = pytest.mark.k8s(gates=["DRAExtendedResource", "ResourceHealthStatus"])
RESOURCE, VARIABLE = "intel.com/sriov", "PCIDEVICE_INTEL_COM_SRIOV"


def asking(resource, name="main", count=1):
    return container(name, resources={"limits": {resource: count}})


def test_beside_a_device_plugin_no_vf_is_handed_out_twice(daemon, kube, claims, pods, hardware):
    resource, pf = "intel.com/beside", hardware.pfs[0]
    theirs, ours = pf.vfs[1:3], pf.vfs[::3]
    group = {"name": "all", "select": {"pfNames": [pf.ifname]}}
    daemon.configure({"publish": "groups", "groups": [group]})

    def address_in(pod):
        return pod.wait_running().sh("env | sed -n 's/^\\(GIVEN\\|NICDRA_.*_PCI_ADDRESS\\)=//p'")

    with device_plugin(resource, *(vf.address for vf in theirs)):
        wait_allocatable(kube, resource, 2)
        daemon.start()
        wait_published(kube, [vf.name for vf in ours])
        old = [pods.create(containers=[asking(resource)]) for _ in theirs]
        new = [pods.create(claims.create()) for _ in ours]
        assert {address_in(pod) for pod in old} == {vf.address for vf in theirs}
        assert {address_in(pod) for pod in new} == {vf.address for vf in ours}

        waiting = pods.create(claims.create())
        waiting.wait_event("cannot allocate all claims")
        # Nor does a claim that was allocated from a stale slice get one.
        stale = claims.allocated(theirs[0].name)
        refused = pods.create(stale)
        refused.wait_event("belongs to a device plugin")
        refused.delete()
        kube.delete("ResourceClaim", stale.name)

    # The plugin has gone, for good as SIGHUP says. Each VF passes over only when its pod has ended.
    wait_allocatable(kube, resource, 0)
    freed = hardware[address_in(old[1])]
    old[1].delete()
    daemon.signal(signal.SIGHUP)
    assert address_in(waiting) == freed.address
    wait_published(kube, [vf.name for vf in (*ours, freed)])


def test_a_device_plugin_that_is_restarting_keeps_its_vfs(
    daemon, node, kube, claims, plugin, hardware
):
    resource, theirs = "intel.com/away", hardware.vfs[0]
    with device_plugin(resource, theirs.address):
        wait_allocatable(kube, resource, 1)
        daemon.start()
    wait_allocatable(kube, resource, 0)
    daemon.restart()  # It asks the kubelet at once, which now lists nothing.
    wait_published(kube, [vf.name for vf in hardware.vfs[1:]])
    assert "belongs to a device plugin" in plugin.refusal(claims.allocated(theirs.name))


@pytest.fixture
def take_over(daemon, kube, hardware):
    """Starts the daemon with what `nicdra import` makes of a pool that has the first PF's VFs."""
    with contextlib.ExitStack() as stack:

        def start(resource, **defaults):
            selectors = {"pfNames": ["ens1f0"], "isRdma": True}
            pool = {"resourceName": resource.split("/")[1], "selectors": selectors}
            output = run(NICDRA, "import", "-", input=json.dumps({"resourceList": [pool]})).stdout
            config, device_class = yaml.safe_load_all(output)
            config["groups"][0]["defaults"] |= defaults
            kube.create(device_class)
            stack.callback(kube.delete, "DeviceClass", device_class["metadata"]["name"])
            daemon.configure(yaml.safe_dump(config))
            daemon.start()
            wait_published(kube, [vf.name for vf in hardware.pfs[0].vfs])

        yield start


@extended
def test_an_unchanged_pod_gets_vfs_and_each_container_its_own_list(take_over, pods, hardware):
    take_over(RESOURCE, attach="pod")
    counts = {"one": 1, "two": 2}
    pod = pods.run(containers=[asking(RESOURCE, name, count) for name, count in counts.items()])
    given = []
    for name, count in counts.items():
        env = pod.env(name, "PCIDEVICE_")
        vfs = [hardware[address] for address in env[VARIABLE].split(",")]
        assert len(vfs) == count
        assert set(json.loads(env[f"{VARIABLE}_INFO"])) == {vf.address for vf in vfs}
        nodes = pod.rdma_nodes(name)
        umad = {each for each in nodes if each.startswith("umad")}  # as isRdma gave them
        assert (nodes - umad, len(umad)) == ({"rdma_cm", *(vf.uverbs for vf in vfs)}, count)
        given += vfs
    assert len(set(given)) == 3
    assert set(pod.sh("ls /sys/class/net").split()) == {"lo", "eth0", *(x.ifname for x in given)}


@pytest.fixture
def annotated_pod(take_over, node, daemon, kube, pods, hardware):
    """Gives a block the pod, network and config of a device plugin's user, under a Multus."""

    @contextlib.contextmanager
    def under(version):
        daemon.flags["devinfo-dir"] = multus.DEVINFO_DIR
        with multus.installed(version, node, hardware):
            take_over(RESOURCE)
            annotations = multus.network(kube, "net", RESOURCE, "192.0.2.1/24")
            yield pods.create(containers=[asking(RESOURCE)], annotations=annotations)
            pods.delete_all()

    return under


@extended
@needs(MASTER)
def test_an_unchanged_pod_keeps_its_multus_annotation(annotated_pod, hardware):
    with annotated_pod(MASTER) as pod:
        vf = hardware[pod.wait_running().env(prefix=VARIABLE)[VARIABLE]]
        assert pod.sh("cat /sys/class/net/net1/address") == vf.port.mac
        assert multus.status(pod)["device-info"]["pci"]["pci-address"] == vf.address


@extended
@needs(V4_3)
def test_a_released_multus_does_not_see_an_extended_resource(annotated_pod):
    with annotated_pod(V4_3) as pod:
        pod.wait_event(multus.NO_DEVICE)
        assert pod.status["phase"] == "Pending"


@pytest.mark.k8s("1.34", tools.MAIN, **extended.kwargs)
def test_a_node_that_has_just_lost_its_device_plugin(
    take_over, node, kube, pods, hardware, release
):
    resource = "intel.com/lost"
    with device_plugin(resource, *(vf.address for vf in hardware.pfs[0].vfs)):
        wait_allocatable(kube, resource, 4)
    wait_allocatable(kube, resource, 0)
    take_over(resource, attach="pod")
    pod = pods.create(containers=[asking(resource)])
    if release == "1.34":
        pod.wait_event(f"Insufficient {resource}")  # the Node still lists it, with none to give

        # The remedy in docs/multus.md.
        node.kubelet.stop()
        (KUBELET_DIR / "device-plugins/kubelet_internal_checkpoint").unlink()
        gone = {resource: None}
        kube.patch("Node", f"{NODE}/status", {"status": {"capacity": gone, "allocatable": gone}})
        node.start_kubelet()
    address = pod.wait_running().sh("echo $PCIDEVICE_INTEL_COM_LOST")
    assert hardware[address].pf is hardware.pfs[0]
