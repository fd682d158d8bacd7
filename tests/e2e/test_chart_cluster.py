"""The chart on the lab's clusters: the daemon runs from its image, as the pod that users get."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest
import requests

from lab import manifests, slices, tools
from lab.claims import Request
from lab.kind.chart import NO_HELM, Release, has_helm, image_archive
from lab.kube import ApiError, Kube
from lab.netns import HOST
from lab.node import CDI_DIR, KUBELET_DIR
from lab.pods import Pods, container
from lab.util import DRIVER, NODE, NODE_ADDRESS, ROOT, mounts_below, run, wait_for

pytestmark = pytest.mark.skipif(not has_helm(), reason=NO_HELM)
PLUGIN_DIR = KUBELET_DIR / "plugins" / DRIVER
NET_ADMIN, SYS_PTRACE, SYS_ADMIN = (1 << bit for bit in (12, 19, 21))


def wait_unreserved(kube):
    """The guard goes by a field that a controller clears some time after the pod has gone."""
    wait_for(
        lambda: not any(each["status"].get("reservedFor") for each in kube.items("ResourceClaim")),
        "the claims to be free",
    )


@pytest.fixture
def chart(control_plane):
    """A Release, not yet installed, on a cluster that no later test gets."""
    for name in ("classes.yaml", "rbac.yaml"):
        for each in manifests.load(name, control_plane.release):
            if each["kind"] != "Namespace":
                metadata = each["metadata"]
                control_plane.kube.delete(each["kind"], metadata["name"], metadata.get("namespace"))
    yield Release(control_plane)
    control_plane.apiserver.kill()


@pytest.fixture
def on_node(chart, node, hardware):
    """The same, with the image on the node and made-up hardware in the values."""
    node.ctr("images", "import", image_archive())
    chart.values["paths"] = {"sysfs": str(hardware.sys), "dev": str(hardware.dev)}
    yield chart
    with contextlib.suppress(ApiError):
        print(chart.report())


@pytest.mark.k8s("1.30", "1.34")
def test_install_serve_upgrade_uninstall(on_node, control_plane, kube, claims, hardware, release):
    chart, pods, vf = on_node, Pods(control_plane), hardware.vfs[0]
    jumbo = {"interface": {"name": "net1", "mtu": 9000}}
    chart.values["classes"] = {"jumbo": {"group": "first", "config": jumbo}}
    chart.values["nodeConfig"] = {"groups": [{"name": "first", "select": {"ifNames": [vf.ifname]}}]}
    chart.install()
    slices.wait_published(kube, [each.name for each in hardware.vfs])
    assert "nicdra_" in requests.get(f"http://{NODE_ADDRESS}:9177/metrics", timeout=60).text

    before = HOST.links()[vf.ifname]
    sysctl = Path("/proc/sys/net/ipv4/conf", vf.ifname, "arp_ignore")
    sysctl.write_text("2\n")  # the kernel resets it when the link moves
    pod = pods.run(claims.create(Request(device_class=f"jumbo.{DRIVER}")))
    assert "mtu 9000" in pod.sh("ip link show net1")
    assert pod.rdma_nodes() == {vf.uverbs, "rdma_cm"}
    assert vf.ifname not in HOST.links()
    assert len(mounts_below(PLUGIN_DIR)) == 1
    assert vf.name in chart.nicdra(NODE, "claims", "-o", "json")

    refusal = chart.uninstall(check=False)
    assert refusal.returncode != 0
    assert f"in use by pod {pod.name}" in refusal.stdout + refusal.stderr
    chart.helm(*re.search(r"run `helm (.*)`", refusal.stdout + refusal.stderr)[1].split())

    # A new daemon gets the pin with its mounts, and has no right to unmount on the node.
    old = chart.daemon(NODE)["metadata"]["uid"]
    chart.install(logLevel="debug")
    assert chart.daemon(NODE)["metadata"]["uid"] != old
    pod.delete()
    assert HOST.links()[vf.ifname]["mtu"] == before["mtu"]
    assert sysctl.read_text() == "2\n"
    assert mounts_below(PLUGIN_DIR) == []
    assert list(CDI_DIR.iterdir()) == []

    wait_unreserved(kube)
    chart.uninstall()
    wait_for(lambda: not chart.objects(), lambda: f"{chart.objects()} to go")
    assert kube.items("ResourceClass" if release == "1.30" else "DeviceClass") == []


def test_plain_yaml_runs_with_three_capabilities(on_node, control_plane, kube, claims, hardware):
    chart, values = on_node, json.dumps(on_node.values | {"privileged": False})
    plain = run(ROOT / "packaging/plain-yaml", "--values=-", input=values).stdout
    (control_plane.folder / "plain.yaml").write_text(plain)
    namespace, kube.namespace = kube.namespace, chart.namespace
    control_plane.kubectl("apply", "--filename", control_plane.folder / "plain.yaml")
    kube.namespace = namespace
    chart.wait_ready()

    status = run("sh", "-c", "cat /proc/$(pidof nicdra)/status").stdout
    assert f"CapEff:\t{NET_ADMIN | SYS_PTRACE | SYS_ADMIN:016x}\n" in status
    assert "Seccomp:\t2\n" in status
    request = chart.daemon(NODE)["spec"]["containers"][0]["resources"]["requests"]["memory"]
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 1024 * int(request.removesuffix("Mi"))
    print(status)

    unprivileged = {"securityContext": {"runAsUser": 1000}}
    pod = Pods(control_plane).run(
        claims.create(config={"interface": {"name": "net1"}}), **unprivileged
    )
    assert "net1" in pod.sh("ip link")
    pod.delete()
    assert {each.ifname for each in hardware.vfs} <= set(HOST.links())
    assert mounts_below(PLUGIN_DIR) == []

    # A change of the ConfigMap reaches the running daemon.
    config = {"apiVersion": "nic.dra/v1", "kind": "NodeConfig", "publish": "groups"}
    kube.patch("ConfigMap", "nicdra", {"data": {"config.yaml": json.dumps(config)}}, "nicdra")
    slices.wait_published(kube, [])
    assert chart.daemon(NODE)["status"]["containerStatuses"][0]["restartCount"] == 0


def test_looking_at_a_node_and_cleaning_up_as_documented(on_node, control_plane, claims, hardware):
    chart, vf = on_node.install(), hardware.vfs[0]
    request, jumbo = Request(select={"pciAddress": vf.address}), {"interface": {"mtu": 9000}}
    claim = claims.create(request, config=jumbo)
    pod = Pods(control_plane).run(claim)

    kubectl = f'kubectl() {{ "$0" --cache-dir={control_plane.folder}/kubectl "$@"; }}\n'
    steps = kubectl + manifests.code_block("docs/troubleshooting.md", "nicdra claims")
    env = os.environ | {"KUBECONFIG": str(control_plane.admin_kubeconfig)}
    shown = run("bash", "-ec", steps, tools.kubernetes(tools.MAIN, "kubectl"), env=env).stdout
    assert "has VFs" in shown
    assert any({claim.name, vf.name} <= set(re.split(r"[ /]", line)) for line in shown.splitlines())

    chart.uninstall("--no-hooks")
    wait_for(lambda: not chart.objects(), lambda: f"{chart.objects()} to go")
    control_plane.kubectl("delete", "pod", pod.name, "--wait=false")
    assert len(mounts_below(PLUGIN_DIR)) == 1
    chart.install()
    pod.delete()
    wait_unreserved(control_plane.kube)
    chart.uninstall()
    assert HOST.links()[vf.ifname]["mtu"] == 1500
    assert mounts_below(PLUGIN_DIR) == list(CDI_DIR.iterdir()) == []


def daemon_on(control_plane, node):
    """Return a client with the token that a daemon's pod on that node would have."""
    kube = control_plane.kube
    control_plane.add_node(node)
    spec = {"nodeName": node, "serviceAccountName": "nicdra", "containers": [container("main")]}
    kube.create({"kind": "Pod", "metadata": {"name": node, "namespace": "nicdra"}, "spec": spec})
    bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": node}}}
    reply = kube.request("POST", kube.path("ServiceAccount", "nicdra/token", "nicdra"), bound)
    client = Kube(kube.server, control_plane.ca, reply["status"]["token"], kube.release)
    client.namespace = kube.namespace
    return client


def refusal(action, *arguments):
    try:
        action(*arguments)
    except ApiError as error:
        return str(error)
    return ""


def resource_slice(node, **fields):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool} | fields
    return {"kind": "ResourceSlice", "metadata": {"generateName": "slice-"}, "spec": spec}


def address(name, node, driver=DRIVER):
    labels = {"ipaddress.kubernetes.io/managed-by": driver, "nic.dra/node": node}
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": "1"}
    parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": "claim"}
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
    return {"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}}


@pytest.mark.k8s("1.31", "1.34")
def test_policy_confines_a_daemon_to_its_node(chart, control_plane, kube, claims, release):
    chart.install(wait=False)
    own, other = daemon_on(control_plane, "node-b"), daemon_on(control_plane, "node-c")
    only = "nicdra on node-b may write only"
    wait_for(lambda: only in refusal(own.create, resource_slice("node-c")), "the policy to apply")

    mine, theirs = own.create(resource_slice("node-b")), other.create(resource_slice("node-c"))
    their_pool = theirs["spec"]["pool"]
    assert only in refusal(own.create, resource_slice("node-b", driver="gpu.example.com"))
    assert only in refusal(own.create, resource_slice("node-b", pool=their_pool))
    assert only in refusal(own.create, resource_slice("node-b", nodeName=None, allNodes=True))
    assert only in refusal(own.replace, theirs)
    assert only in refusal(own.delete, "ResourceSlice", theirs["metadata"]["name"])
    own.delete("ResourceSlice", own.replace(mine)["metadata"]["name"])
    unbound = Kube(kube.server, control_plane.ca, control_plane.plugin_token(), release)
    assert "bound to a pod" in refusal(unbound.create, resource_slice("node-b"))

    claim = claims.allocated("nic", pool="node-c")
    status = f"{claim.name}/status"
    assert only in refusal(own.patch, "ResourceClaim", status, {"status": {"allocation": None}})
    if release < "1.33":
        return
    ready = {"status": {"devices": [{"driver": DRIVER, "pool": "node-c", "device": "nic"}]}}
    cleared = {"status": {"devices": None}}
    for change in (ready, cleared):
        assert only in refusal(own.patch, "ResourceClaim", status, change)
        other.patch("ResourceClaim", status, change)

    own.create(address("192.0.2.1", "node-b"))
    other.create(address("192.0.2.2", "node-c"))
    assert only in refusal(own.create, address("192.0.2.3", "node-c"))
    assert only in refusal(own.create, address("192.0.2.3", "node-b", "ipallocator.k8s.io"))
    assert only in refusal(own.delete, "IPAddress", "192.0.2.2")
    assert only in refusal(own.delete, "IPAddress", "10.96.0.1")  # the API server's Service
    own.delete("IPAddress", "192.0.2.1")

    namespace = {"apiVersion": "v1", "kind": "Namespace", "name": kube.namespace}
    namespace["uid"] = kube.get("Namespace", kube.namespace)["metadata"]["uid"]
    left_behind = address("192.0.2.4", "node-c")
    left_behind["metadata"]["ownerReferences"] = [namespace]  # as when node-c has been deleted
    assert only in refusal(own.create, left_behind)
    assert only in refusal(own.replace, other.create(left_behind))
    own.delete("IPAddress", "192.0.2.4")
