"""docs/moving.md, from top to bottom, with the chart's own daemon."""

import json

import pytest
import yaml

from lab import multus
from lab.guide import Guide, shell
from lab.kind.chart import NO_HELM, has_helm
from lab.neighbours import device_plugin
from lab.netns import HOST
from lab.pods import Pod, container, use_new_namespace
from lab.slices import wait_published
from lab.util import BUILD, ROOT, wait_for

pytestmark = [pytest.mark.hardware(cards=1), pytest.mark.skipif(not has_helm(), reason=NO_HELM)]
RESOURCE = "intel.com/sriov"
# Helm would take "on" and the last two IDs for other things than text, were they not quoted.
SELECTORS = {"pfNames": ["ens1f0", "on"], "devices": ["101e", "1e04", "0710"]}
# nicdra's half is .12 and .13, and an old pod has the first of them.
IPAM = {"type": "whereabouts", "range": "192.0.2.10-192.0.2.13/24"}
LEASED, FREE = "192.0.2.12", "192.0.2.13"


def controller(kind, name, namespace, label, main, annotations=None):
    labels = {"name": label}
    spec = {"containers": [main], "automountServiceAccountToken": False}
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


@pytest.fixture
def old_cluster(on_node, control_plane, kube):
    """The guide's example. The plugin's pod is idle, so the test serves the kubelet for it."""
    control_plane.scheduler.kill()
    control_plane.controllers.kill()
    control_plane.start_scheduling("deployment", "replicaset")
    use_new_namespace(control_plane, "telco")
    multus.define_networks(kube)
    kube.create(multus.definition("n3", RESOURCE, {"type": "host-device", "ipam": IPAM}))
    pools = json.dumps({"resourceList": [{"resourceName": "sriov", "selectors": SELECTORS}]})
    metadata = {"name": "sriovdp-config", "namespace": "kube-system"}
    kube.create({"kind": "ConfigMap", "metadata": metadata, "data": {"config.json": pools}})
    names = ("kube-sriov-device-plugin", "kube-system", "sriov-device-plugin")
    kube.create(controller("DaemonSet", *names, container("kube-sriovdp")))
    main = container("main", resources={"limits": {RESOURCE: 1}})
    kube.create(controller("Deployment", "upf", "telco", "upf", main, {multus.NETWORKS: "n3"}))

    status = json.dumps([{"name": "telco/n3", "interface": "net1", "ips": [LEASED]}])
    metadata = {"name": "elsewhere", "annotations": {f"{multus.NETWORKS[:-1]}-status": status}}
    spec = {"containers": [container("main")], "nodeName": "node-b"}
    kube.create({"kind": "Pod", "metadata": metadata, "spec": spec})


def test_a_node_moves_and_comes_back(old_cluster, on_node, control_plane, kube, hardware, tmp_path):
    guide, vfs = Guide(control_plane, "docs/moving.md"), hardware.pfs[0].vfs
    for name in ("manifests", "packaging"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "lab.yaml").write_text(json.dumps(on_node.values))
    flags = "--values=lab.yaml --set=image.repository=localhost/nicdra"

    def step(part):
        script = f"cd {tmp_path}; PATH={BUILD}:$PATH\n{guide.take(part)}"
        return shell(control_plane, script, HELM_FLAGS=flags)

    def upf(*others):
        def only():
            found = {x["metadata"]["name"] for x in kube.items("Pod", labelSelector="name=upf")}
            return len(found) == 1 and found - {each.name for each in others}

        return Pod(control_plane, wait_for(only, "upf to have one pod").pop()).wait_running()

    def plugins_pods():
        return kube.items("Pod", "kube-system")

    def config():
        return yaml.safe_load(kube.get("ConfigMap", "nicdra", "nicdra")["data"]["config.yaml"])

    with device_plugin(RESOURCE, *(vf.address for vf in vfs)):
        old = upf()
        step("mkdir old")
        assert "range_end" in step("--output-dir trial").stderr
        assert "nicdra: left:" not in step("leases.yaml").stderr
        step("helm upgrade --install")
        assert config()["groups"][0]["select"][0].items() >= SELECTORS.items()
        assert upf().name == old.name
        assert on_node.daemons() == []
        wait_for(lambda: "nodeSelector" in str(plugins_pods()), "the plugin to start again")
        step("kubectl drain")
        assert plugins_pods() == []
    step("nics=nicdra")
    wait_published(kube, [vf.name for vf in vfs])
    (waiting,) = kube.items("Pod", labelSelector="name=upf")
    Pod(control_plane, waiting["metadata"]["name"]).wait_event(f"Insufficient {RESOURCE}")

    step("upf.yaml")
    new = upf(old)
    vf = hardware[new.sh("echo $PCIDEVICE_INTEL_COM_SRIOV")]
    assert f"inet {FREE}/24" in new.sh("ip address show net1")
    assert multus.NETWORKS not in new.get()["metadata"].get("annotations", {})
    assert vf.ifname not in HOST.links()

    step("rollout undo")
    assert vf.ifname in HOST.links()
    assert (on_node.daemons(), kube.items("ResourceSlice")) == ([], [])
    wait_for(plugins_pods, "the plugin to come back")
    with device_plugin(RESOURCE, *(vf.address for vf in vfs)):
        back = upf(old, new)
        assert hardware[back.sh("echo $GIVEN")] in vfs
        assert back.get()["metadata"]["annotations"][multus.NETWORKS] == "n3"
        control_plane.kubectl("delete", "deployment", "upf", "--cascade=foreground")

    shared = config()["addressPools"]
    step("--output-dir final")
    assert guide.rest == []
    wait_published(kube, [vf.name for vf in vfs])
    whole = {"name": "n3-telco", "subnet": "192.0.2.0/24", "range": "192.0.2.10-192.0.2.13"}
    assert shared != config()["addressPools"] == [whole]
