"""The chart on two kind nodes, on this machine's kernel."""

import json
import os
import re
from pathlib import Path

import pytest

from lab import slices
from lab.claims import Request
from lab.kind.engine import Engine
from lab.pods import container
from lab.util import DRIVER, run, wait_for

ENGINE, WORKERS = Engine, 1
FIRST, SECOND = "kind-control-plane", "kind-worker"
PORTS = {FIRST: ["port0"], SECOND: ["port1", "port2"]}
POOL = {"name": "wire", "subnet": "192.0.2.0/24", "range": "192.0.2.10-192.0.2.99"}
VALUES = {
    "nodeConfig": {
        "publish": "groups",  # never the machine's real NICs, which a node sees too
        "groups": [{"name": "ports", "select": {"ifNames": ["port0", "port1", "port2"]}}],
        "addressPools": [POOL],
    },
    "classes": {
        "port": {"group": "ports", "config": {"interface": {"name": "net1", "pool": "wire"}}}
    },
}
NET_ADMIN, SYS_PTRACE, SYS_ADMIN = (1 << bit for bit in (12, 19, 21))
PORT = Request(device_class=f"port.{DRIVER}")


def machine_sysctls():
    """The settings that no namespace contains, read past the lab's own masks."""
    script = "cd /proc/sys; find fs kernel vm -type f -perm -0600 -exec grep -sH '' {} +"
    lines = run("unshare", "--mount-proc", "sh", "-c", script, check=False).stdout.splitlines()
    return {line for line in lines if "ns_last_pid" not in line}


@pytest.fixture(scope="module", autouse=True)
def sysctls_before(in_lab):
    return machine_sysctls()


def port_states(cluster):
    def state(link):
        return link and (link["address"], link["mtu"], link["flags"], link["addr_info"])

    return {name: state(node.link(name)) for node in cluster.nodes for name in PORTS[node.name]}


@pytest.fixture(scope="module")
def ports(cluster, wire):
    """Each port's state before any pod has had it."""
    for node in cluster.nodes:
        for name in PORTS[node.name]:
            wire.plug(node, name)
    return port_states(cluster)


@pytest.fixture
def template(claims):
    return {"net": claims.create(PORT, template=True)}


def published(kube, node):
    return sorted(each["attributes"]["ifName"] for each in slices.devices(kube, node).values())


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def node_of(pod):
    return pod.get()["spec"].get("nodeName")


def address_of(pod):
    return re.search(r"inet (\S+)/", pod.sh("ip address show net1"))[1]


def ping(source, target):
    command = f"ping -c 1 -W 1 -I net1 {address_of(target)}"
    wait_for(lambda: source.exec(command, check=False).returncode == 0, command)


def reserved(kube):
    ours = f"ipaddress.kubernetes.io/managed-by={DRIVER}"
    return {each["metadata"]["name"] for each in kube.items("IPAddress", labelSelector=ours)}


def test_each_node_publishes_only_its_own_ports(chart, kube):
    wait_for(lambda: all(published(kube, node) for node in PORTS), "slices from both nodes")
    assert {node: published(kube, node) for node in PORTS} == PORTS


def test_pod_goes_to_the_node_that_has_a_free_port(pods, template):
    first = pods.run(templates=template, **on(FIRST))
    others = [pods.run(templates=template) for _ in range(2)]
    assert [node_of(pod) for pod in others] == [SECOND, SECOND]

    last = pods.create(templates=template)
    last.wait_event("cannot allocate all claims")
    first.delete()
    assert node_of(last.wait_running()) == FIRST


def test_pods_on_two_nodes_talk_over_their_ports(pods, template, kube, claims):
    one, other = (pods.run(templates=template, **on(node)) for node in PORTS)
    ping(one, other)
    ping(other, one)
    assert {address_of(one), address_of(other)} <= reserved(kube)

    # The admission policy lets a daemon's own status through.
    (entry,) = wait_for(lambda: claims.status(one.claim_names()[0]).get("devices"), "its status")
    assert entry["pool"] == FIRST


def test_daemon_restores_sysctls_with_three_capabilities(pods, claims, cluster):
    node = cluster.nodes[0]
    (pid,) = node.sh("grep -lx nicdra /proc/[0-9]*/comm | cut -d/ -f3").split()
    assert f"CapEff:\t{NET_ADMIN | SYS_PTRACE | SYS_ADMIN:016x}" in node.sh(
        f"cat /proc/{pid}/status"
    )
    assert " /proc/sys ro," in node.sh(f"cat /proc/{pid}/mountinfo")

    def settings():
        sysctls = "grep -sr '' /proc/sys/net/ipv[46]/*/port0 || true"
        return node.sh(f"{sysctls}; cat /sys/class/net/port0/gro_flush_timeout").splitlines()

    node.sh("echo 2 >/proc/sys/net/ipv4/conf/port0/arp_ignore")
    node.sh("echo 7 >/proc/sys/net/ipv6/neigh/port0/ucast_solicit")
    before = settings()
    claim = claims.create(PORT)
    main = container("main", [claim.name], securityContext={"privileged": True})
    pod = pods.run(claim, containers=[main], **on(FIRST))
    state = Path(f"/proc/{node.pid}/root/var/lib/kubelet/plugins/{DRIVER}/state")
    (description,) = state.glob(f"run/{claim.uid}/*/device.json")
    assert b":container_file_t:" in os.getxattr(description.parent, "security.selinux")
    pod.sh(
        """set -e
        echo 1 >/proc/sys/net/ipv4/conf/net1/arp_ignore
        echo 1 >/proc/sys/net/ipv4/conf/net1/proxy_arp
        echo 9 >/proc/sys/net/ipv6/conf/net1/hop_limit
        mount -o remount,rw /sys
        echo 500 >/sys/class/net/net1/gro_flush_timeout"""
    )
    pod.delete()
    assert "/proc/sys/net/ipv4/conf/port0/arp_ignore:2" in before
    assert settings() == before


def test_drain_moves_the_pod_and_leaves_nothing(pods, template, cluster, kube, ports):
    spec = {
        "containers": [container("main", ["net"])],
        "resourceClaims": [{"name": "net", "resourceClaimTemplateName": template["net"].name}],
    }
    labels = {"app": "drained"}
    pod = {"metadata": {"labels": labels}, "spec": spec}
    replicas = {"selector": {"matchLabels": labels}, "template": pod}
    cluster.kubectl("cordon", FIRST)
    kube.create(
        {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": "app"},
            "spec": replicas,
        }
    )

    def running():
        (only,) = wait_for(lambda: kube.items("Pod"), "the ReplicaSet's pod")
        return pods[only["metadata"]["name"]].wait_running()

    assert node_of(running()) == SECOND
    cluster.kubectl("uncordon", FIRST)
    cluster.kubectl("drain", SECOND, "--ignore-daemonsets")
    assert node_of(running()) == FIRST
    assert cluster.nodes[1].leftovers() == []
    assert port_states(cluster) == ports | {"port0": None}
    cluster.kubectl("uncordon", SECOND)
    cluster.kubectl("delete", "replicaset", "app")


def test_upgrade_keeps_pods_and_slices(pods, template, chart, kube, cluster):
    def uids(objects):
        return {each["metadata"]["uid"] for each in objects}

    one, other = (pods.run(templates=template, **on(node)) for node in PORTS)
    daemons, published_slices = uids(chart.daemons()), uids(kube.items("ResourceSlice"))
    chart.install(wait=False, logLevel="debug")
    meanwhile = pods.create(templates=template)
    chart.wait_ready()

    assert not daemons & uids(chart.daemons())
    assert uids(kube.items("ResourceSlice")) == published_slices
    ping(meanwhile.wait_running(), one)
    ping(one, other)
    assert len(json.loads(chart.nicdra(SECOND, "claims", "-o", "json"))) == 2

    pods.delete_all()  # the new daemons undo what the old ones did
    assert [node.leftovers() for node in cluster.nodes] == [[], []]


def test_uninstall_waits_for_pods_and_leaves_nothing(pods, template, chart, kube, cluster, ports):
    pod = pods.run(templates=template)
    refusal = chart.follow("docs/install.md", "purge=true")
    assert refusal.returncode != 0
    assert f"in use by pod {pod.name}" in refusal.stdout + refusal.stderr
    chart.wait_ready()

    pod.delete()
    for kind in ("ResourceClaimTemplate", "ResourceClaim"):
        kube.delete(kind)
    wait_for(lambda: not kube.items("ResourceClaim"), "the claims to go")
    done = chart.follow("docs/install.md", "purge=true")
    assert done.returncode == 0, done.stdout + done.stderr
    assert chart.traces() == []
    assert port_states(cluster) == ports
    for node in cluster.nodes:
        folders = "/var/lib/kubelet/plugins /var/lib/kubelet/plugins_registry /var/run/cdi"
        assert node.sh(f"find {folders} -mindepth 1; find /var/run/k8s.cni* -type f") == ""


def test_the_machine_is_as_it_was(cluster, sysctls_before):
    # The lab removes its own cgroups, and one outside them would show as "/.." here.
    lines = run("sh", "-c", "cat /proc/[0-9]*/cgroup", check=False).stdout.splitlines()
    assert any("kubepods" in line for line in lines)
    assert [line for line in lines if ":/.." in line and "kubepods" in line] == []

    cluster.stop()
    assert "kernel/panic:" + Path("/proc/sys/kernel/panic").read_text().strip() in sysctls_before
    assert machine_sysctls() == sysctls_before
