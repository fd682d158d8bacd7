"""The chart on the lab's clusters: the daemon runs from its image, as the pod that users get."""

import contextlib
import json
import re
from functools import partial
from pathlib import Path

import pytest
import requests
import yaml

from lab import lldp, manifests, pieces, slices, tools
from lab.claims import Request
from lab.kind.chart import NO_HELM, has_helm
from lab.kube import ApiError, Kube
from lab.netns import HOST
from lab.node import CDI_DIR, KUBELET_DIR
from lab.pods import Pods
from lab.util import (
    DRIVER,
    NODE,
    NODE_ADDRESS,
    ROOT,
    LabError,
    mounts_below,
    run,
    scratch,
    wait_for,
)

pytestmark = pytest.mark.skipif(not has_helm(), reason=NO_HELM)
PLUGIN_DIR = KUBELET_DIR / "plugins" / DRIVER
ONLY = "nicdra on node-b may write only"
NET_ADMIN, SYS_PTRACE, SYS_ADMIN = (1 << bit for bit in (12, 19, 21))


def wait_unreserved(kube):
    """The guard goes by a field that a controller clears some time after the pod has gone."""
    wait_for(
        lambda: not any(each["status"].get("reservedFor") for each in kube.items("ResourceClaim")),
        "the claims to be free",
    )


@pytest.mark.k8s("1.30", tools.MAIN)
def test_install_serve_upgrade_uninstall(on_node, control_plane, kube, claims, hardware, release):
    chart, pods, vf = on_node, Pods(control_plane), hardware.vfs[0]
    jumbo = {"interface": {"name": "net1", "mtu": 9000}}
    chart.values["classes"] = {"jumbo": {"group": "first", "config": jumbo}}
    chart.values["nodeConfig"] = {"groups": [{"name": "first", "select": {"ifNames": [vf.ifname]}}]}
    chart.install(privileged=True)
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

    # The new daemon is unprivileged: it gets the pin with its mounts, and a read-only /proc/sys.
    old = chart.daemon(NODE)["metadata"]["uid"]
    chart.install()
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
    def plain(*flags):
        argv = [ROOT / "packaging/plain-yaml", "--values=-", *flags]
        return list(yaml.safe_load_all(run(*argv, input=json.dumps(chart.values)).stdout))

    def apply(objects):
        (control_plane.folder / "plain.yaml").write_text(yaml.safe_dump_all(objects))
        namespace, kube.namespace = kube.namespace, chart.namespace
        control_plane.kubectl("apply", "--filename", control_plane.folder / "plain.yaml")
        kube.namespace = namespace
        chart.wait_ready()

    chart = on_node
    objects = plain()
    # libibverbs looks only in /dev, so the made-up nodes go there too.
    (spec,) = (each["spec"]["template"]["spec"] for each in objects if each["kind"] == "DaemonSet")
    nodes = {"name": "dev", "subPath": "infiniband", "mountPath": "/dev/infiniband"}
    spec["containers"][0]["volumeMounts"].append(nodes)
    apply(objects)

    status = run("sh", "-c", "cat /proc/$(pidof nicdra)/status").stdout
    assert f"CapEff:\t{NET_ADMIN | SYS_PTRACE | SYS_ADMIN:016x}\n" in status
    assert "Seccomp:\t2\n" in status
    request = chart.daemon(NODE)["spec"]["containers"][0]["resources"]["requests"]["memory"]
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 1024 * int(request.removesuffix("Mi"))
    print(status)
    assert chart.report().count("devices lack the attribute odp") == 1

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
    config |= pieces.per_node()
    kube.patch("ConfigMap", "nicdra", {"data": {"config.yaml": json.dumps(config)}}, "nicdra")
    slices.wait_published(kube, [])
    pieces.wait_piece(kube, NODE)
    assert chart.daemon(NODE)["status"]["containerStatuses"][0]["restartCount"] == 0

    apply(plain("--set=purge=true"))
    assert not PLUGIN_DIR.exists()
    assert pieces.objects(kube) == []


@pytest.mark.hardware(cards=1)
def test_the_pod_asks_the_nodes_lldpd_and_listens_where_that_does_not(on_node, kube, hardware):
    def switches():
        return {each["attributes"].get("switch") for each in slices.devices(kube).values()}

    asked, heard = hardware.pfs
    group = {"name": "all", "select": {"types": ["vf"]}, "lldp": True}
    leaf = lldp.Lldpd(hardware.switch, [asked.port.peer, heard.port.peer])
    agent = lldp.Lldpd(HOST, [asked.ifname], own_root=False)
    with contextlib.closing(leaf), contextlib.closing(agent):
        agent.start("node-a")
        leaf.start("leaf0")
        on_node.install(nodeConfig={"groups": [group]})
        wait_for(lambda: switches() == {"leaf0"}, "both ports' switch")
        wait_for(lambda: lldp.listeners() == {heard.port.index}, "lldpd to be relied on")


def test_looking_at_a_node_and_cleaning_up_as_documented(on_node, control_plane, claims, hardware):
    def pf_state():
        link = HOST.links()[pf.ifname]
        return (pf.path / "sriov_numvfs").read_text().strip(), link["mtu"], "UP" in link["flags"]

    chart, vf, pf, hook = on_node, hardware.vfs[0], hardware.pfs[-1], scratch("hook")
    HOST.ip("link", "set", pf.ifname, "down")
    group = {"name": "g", "select": {"pfNames": [pf.ifname]}, "pf": {"numVfs": 4, "mtu": 4200}}
    chart.values["nodeConfig"] = {"groups": [group]}
    chart.values["paths"]["hook"] = str(hook)
    chart.install()
    request, jumbo = Request(select={"pciAddress": vf.address}), {"interface": {"mtu": 9000}}
    claim = claims.create(request, config=jumbo)
    pod = Pods(control_plane).run(claim)

    done = chart.follow("docs/troubleshooting.md", "nicdra claims")
    assert done.returncode == 0, done.stderr
    shown = done.stdout
    assert "has VFs" in shown
    assert any({claim.name, vf.name} <= set(re.split(r"[ /]", line)) for line in shown.splitlines())

    chart.uninstall("--no-hooks")
    wait_for(lambda: not chart.objects(), lambda: f"{chart.objects()} to go")
    control_plane.kubectl("delete", "pod", pod.name, "--wait=false")
    assert len(mounts_below(PLUGIN_DIR)) == 1
    chart.install()
    pod.delete()
    assert HOST.links()[vf.ifname]["mtu"] == 1500
    assert mounts_below(PLUGIN_DIR) == list(CDI_DIR.iterdir()) == []

    # What a node that has gone down leaves, and a daemon's Event.
    kube = control_plane.kube
    kube.delete("ResourceClaim", claim.name)
    kube.create(resource_slice("node-b"))
    lost = address("192.0.2.1", "node-b")
    del lost["metadata"]["ownerReferences"]
    kube.create(lost)
    daemon_on(control_plane, NODE).create(event(kube.namespace, "failed", NODE))
    wait_for(lambda: not kube.items("ResourceClaim"), "the claim to go")
    assert {"ResourceSlice", "IPAddress", "Event"} < {each.split("/")[0] for each in chart.traces()}
    assert pf_state() == ("4", 4200, True)

    done = chart.follow("docs/install.md", "purge=true")
    assert done.returncode == 0, done.stdout + done.stderr
    assert chart.traces() == []
    assert pf_state() == ("2", 9000, False)
    assert [*KUBELET_DIR.glob("plugins*/*"), *hook.iterdir()] == []


@pytest.mark.k8s("1.30", tools.MAIN)
def test_upgrade_does_not_take_odp_from_those_who_select_on_it(chart, claims):
    chart.install(wait=False, privileged=True)
    claims.create(Request(device_class="mine.odp"))
    chart.install(wait=False)
    chart.install(wait=False, privileged=True)
    claim = claims.create(Request(select={"odp": True}))
    with pytest.raises(LabError, match=f"/{claim.name} selects on the attribute odp"):
        chart.install(wait=False)
    chart.install(wait=False, privileged=True)
    rule = {"select": {"drivers": ["mlx5_core"]}, "set": {"odp": True}}
    chart.install(wait=False, nodeConfig={"attributes": [rule]})
    chart.install(wait=False)  # There is no privilege left to lose.


def daemon_on(control_plane, node):
    """Return a client with the token that a daemon's pod on that node would have, or with one
    that is bound to no pod."""
    kube = control_plane.kube
    if node:
        control_plane.add_node(node)
    client = Kube(kube.server, control_plane.ca, control_plane.plugin_token(node), kube.release)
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


def event(namespace, name, node, **fields):
    return {
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": namespace,
            "name": "pod",
        },
        "source": {"component": DRIVER, "host": node},
        "reportingComponent": DRIVER,
        "reportingInstance": node,
        "type": "Warning",
    } | fields


def check_slices(own, other):
    mine, theirs = own.create(resource_slice("node-b")), other.create(resource_slice("node-c"))
    their_pool = theirs["spec"]["pool"]
    assert ONLY in refusal(own.create, resource_slice("node-b", driver="gpu.example.com"))
    assert ONLY in refusal(own.create, resource_slice("node-b", pool=their_pool))
    assert ONLY in refusal(own.create, resource_slice("node-b", nodeName=None, allNodes=True))
    assert ONLY in refusal(own.replace, theirs)
    assert ONLY in refusal(own.delete, "ResourceSlice", theirs["metadata"]["name"])
    own.delete("ResourceSlice", own.replace(mine)["metadata"]["name"])


def check_events(own, other):
    own.create(event(own.namespace, "mine", "node-b"))
    other.create(event(own.namespace, "theirs", "node-c"))
    own.patch("Event", "mine", {"count": 2})
    assert ONLY in refusal(own.patch, "Event", "theirs", {"count": 2})
    for name, node in (("theirs", "node-b"), ("mine", "node-c")):  # to take one, or give one away
        signature = {"source": {"host": node}, "reportingInstance": node}
        assert ONLY in refusal(own.patch, "Event", name, signature)
    for wrong in (
        {"source": {"component": "kubelet", "host": "node-b"}},
        {"source": {"component": DRIVER, "host": "node-c"}},
        {"source": None},
        {"reportingComponent": "kubelet"},
        {"reportingInstance": "node-c"},
        {"involvedObject": {"kind": "Secret", "namespace": own.namespace, "name": "pod"}},
        {"type": "Normal"},
        {"reason": "DeviceHealthy"},
    ):
        assert ONLY in refusal(own.create, event(own.namespace, "new", "node-b", **wrong)), wrong
    own.create(event(own.namespace, "well", "node-b", type="Normal", reason="DeviceHealthy"))

    def on_node(reason="DeviceUnhealthy", name="node-b", uid="node-b"):
        about = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
        metadata = {"namespace": "default", "generateName": "node-b."}
        return event("", "", "node-b", metadata=metadata, involvedObject=about, reason=reason)

    for reason in ("DeviceUnhealthy", "DevicesMissing", "AttachFailed"):
        own.create(on_node(reason))
    for wrong in ({"reason": "NodeNotReady"}, {"name": "node-c"}, {"uid": "node-c"}):
        assert ONLY in refusal(own.create, on_node(**wrong)), wrong


def check_status(own, other, claims):
    def write(client, claim, **status):
        return refusal(client.patch, "ResourceClaim", f"{claim.name}/status", {"status": status})

    def entry(pool, device, driver=DRIVER, **fields):
        return {"driver": driver, "pool": pool, "device": device, **fields}

    user = {"resource": "pods", "name": "pod", "uid": "1"}
    theirs = claims.allocated("nic", pool="node-c")
    assert ONLY in write(own, theirs, allocation=None)
    assert ONLY in write(own, theirs, reservedFor=[user])
    if own.release < "1.33":
        return
    for devices in ([entry("node-c", "nic")], None):
        assert ONLY in write(own, theirs, devices=devices)
        assert write(other, theirs, devices=devices) == ""

    # Entries are a list with four keys, and others' must stay whole beside the daemon's own.
    mixed = claims.allocated("nic", "gpu", pool="node-b", results=[{}, {"driver": "gpu.example"}])
    nic = entry("node-b", "nic", networkData={"ips": ["192.0.2.1/24"]})
    gpu = entry("node-b", "gpu", "gpu.example", networkData={"ips": ["192.0.2.2/24"]})
    gpu["data"] = {"a": 1}
    assert write(claims.kube, mixed, devices=[gpu], reservedFor=[user]) == ""
    for devices in ([gpu, nic], [nic | {"data": {"a": 2}}, gpu], [gpu]):
        assert write(own, mixed, devices=devices) == ""
    for change in ({"data": {"a": 2}}, {"networkData": {"ips": ["192.0.2.3/24"]}}):
        assert ONLY in write(own, mixed, devices=[gpu | change, nic])
    assert ONLY in write(own, mixed, devices=[nic])
    assert ONLY in write(own, mixed, reservedFor=[user | {"name": "another"}])


def check_addresses(own, other, kube):
    own.create(address("192.0.2.1", "node-b"))
    other.create(address("192.0.2.2", "node-c"))
    assert ONLY in refusal(own.create, address("192.0.2.3", "node-c"))
    assert ONLY in refusal(own.create, address("192.0.2.3", "node-b", "ipallocator.k8s.io"))
    assert ONLY in refusal(own.delete, "IPAddress", "192.0.2.2")
    assert ONLY in refusal(own.delete, "IPAddress", "10.96.0.1")  # the API server's Service
    own.delete("IPAddress", "192.0.2.1")

    namespace = {"apiVersion": "v1", "kind": "Namespace", "name": kube.namespace}
    namespace["uid"] = kube.get("Namespace", kube.namespace)["metadata"]["uid"]
    left_behind = address("192.0.2.4", "node-c")
    left_behind["metadata"]["ownerReferences"] = [namespace]  # as when node-c has been deleted
    assert ONLY in refusal(own.create, left_behind)
    assert ONLY in refusal(own.replace, other.create(left_behind))
    own.delete("IPAddress", "192.0.2.4")

    guid = address("100::200:0:0:100", "node-b")  # of pf.guids
    del guid["metadata"]["ownerReferences"]
    guid["spec"]["parentRef"] = {"resource": "nodes", "name": "node-c"}
    assert ONLY in refusal(own.create, guid)
    guid["spec"]["parentRef"]["name"] = "node-b"
    name = own.create(guid)["metadata"]["name"]
    assert "node-c may write only" in refusal(other.delete, "IPAddress", name)
    own.delete("IPAddress", name)


def allow_every_status(kube):
    """From 1.36 the API server refuses some writes to a status before the policy sees them."""
    subresources = ["resourceclaims/binding", "resourceclaims/driver"]
    role = kube.get("ClusterRole", "nicdra")
    role["rules"] += [{"apiGroups": ["resource.k8s.io"], "resources": subresources, "verbs": ["*"]}]
    kube.replace(role)
    asked = {"group": "resource.k8s.io", "resource": "resourceclaims", "subresource": "binding"}
    spec = {"user": manifests.USER, "resourceAttributes": asked | {"verb": "patch"}}
    review = {"kind": "SubjectAccessReview", "spec": spec}
    wait_for(lambda: kube.create(review)["status"]["allowed"], "the role to apply")


@pytest.fixture
def confined(chart, control_plane):
    """A client of node-b's daemon, once the policy applies."""
    chart.install(wait=False)
    own = daemon_on(control_plane, "node-b")
    wait_for(lambda: ONLY in refusal(own.create, resource_slice("node-c")), "the policy to apply")
    control_plane.kube.delete("ResourceSlice")
    return own


@pytest.mark.k8s("1.31", tools.MAIN)
def test_policy_confines_a_daemon_to_its_node(confined, control_plane, kube, claims, release):
    other, unbound = daemon_on(control_plane, "node-c"), daemon_on(control_plane, None)
    allow_every_status(kube)
    assert "bound to a pod" in refusal(unbound.create, resource_slice("node-b"))
    check_slices(confined, other)
    check_events(confined, other)
    check_status(confined, other, claims)
    if release >= "1.33":
        check_addresses(confined, other, kube)


def test_policy_allows_all_that_a_daemon_writes(
    confined, control_plane, kube, claims, daemon, plugin, hardware, sandbox
):
    def ready():
        return [each["conditions"][0]["status"] for each in claims.status(claim.name)["devices"]]

    control_plane.audit_log.write_text("")
    daemon.flags["kubeconfig"] = control_plane.write_kubeconfig(
        "chart", {"token": control_plane.plugin_token()}
    )
    daemon.configure({"addressPools": [{"name": "a", "subnet": "192.0.2.0/24"}]})
    daemon.start()
    vfs = [each.name for each in hardware.vfs]
    slices.wait_published(kube, vfs)
    claim = claims.allocated(vfs[0], config={"interface": {"name": "net1", "pool": "a"}})
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    pod.ip("link", "add", "net1", "type", "bridge")  # The name is taken, so the attach fails.
    for count in (1, 2):
        pod.try_start(ids)
        wait_for(
            lambda n=count: [each["count"] for each in kube.items("Event")] == [n], "the Event"
        )
    pod.ip("link", "delete", "net1")
    pod.start(ids)
    wait_for(lambda: claims.status(claim.name).get("devices") and ready() == ["True"], "Ready")

    def wait_told(reason):
        for namespace in (kube.namespace, "default"):  # on the pod, and on the Node
            found = partial(kube.items, "Event", namespace, fieldSelector=f"reason={reason}")
            wait_for(found, f"{reason} in {namespace}")

    wait_told("AttachFailed")
    for carrier, reason in ((False, "DeviceUnhealthy"), (True, "DeviceHealthy")):
        hardware.set_carrier(hardware.pfs[0], carrier)
        wait_told(reason)
    plugin.unprepare(claim)
    wait_for(lambda: not claims.status(claim.name).get("devices"), "the status to be cleared")
    wait_for(lambda: not kube.items("IPAddress", labelSelector="nic.dra/node"), "free addresses")
    daemon.configure({"publish": "groups"})
    slices.wait_published(kube, [])

    writes = [each for each in control_plane.plugin_writes() if "responseStatus" in each]
    assert [each for each in writes if each["responseStatus"]["code"] in (403, 422)] == []
    written = {each["objectRef"]["resource"] for each in writes}
    assert written == {"resourceslices", "resourceclaims", "ipaddresses", "events"}


def test_policy_leaves_a_piece_to_its_node_until_that_is_deleted(
    confined, control_plane, kube, make_daemon, hardware
):
    def start(node):
        control_plane.add_node(node)
        made = make_daemon(hardware, control_plane.kubeconfig_of(node), node_name=node)
        made.configure(pieces.per_node("192.0.2.0/28"))
        return made.start()

    control_plane.start_scheduling()  # for the garbage collector
    first = start("node-c")
    piece = pieces.wait_piece(kube, "node-c")
    [theirs] = pieces.objects(kube)
    assert ONLY in refusal(confined.delete, "IPAddress", theirs["metadata"]["name"])
    assert ONLY in refusal(confined.replace, theirs)
    forged = address("100:0:0:1::1", "node-b")
    forged["metadata"]["annotations"] = theirs["metadata"]["annotations"]
    forged["spec"] = theirs["spec"]
    assert ONLY in refusal(confined.create, forged)

    first.stop()
    kube.delete("Node", "node-c")
    heir = start("node-b")
    pieces.wait_held(kube, {"node-b": [piece]})
    heir.stop()
    heir.command("release", "--purge")
    assert pieces.objects(kube) == []
