"""docs/ai-cluster.md, on two nodes with a router between them."""

import contextlib
import ipaddress
import json
import re
from pathlib import Path

import pytest

from lab.guide import Guide, shell
from lab.hardware import Hardware
from lab.kind.engine import Engine
from lab.neighbours import GPU_DRIVER, gpu_driver
from lab.netns import NewNetns
from lab.node import KUBELET_DIR
from lab.pods import Pods
from lab.util import run, wait_for

ENGINE, WORKERS = Engine, 1
RAILS = range(8)
TREE = "/var/lib/made-up"


@pytest.fixture
def cards():
    """What each node has: eight NICs, each on a PCIe root with one GPU."""
    made = Hardware()
    for rail in RAILS:
        made.add_card(numa=rail // 4, ports=1, vfs=0, links=False)
    yield made
    made.close()


@pytest.fixture
def router(cluster, cards):
    """Has a port NODE-RAIL for each NIC, and drops what comes from another port's addresses."""
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(contextlib.closing(NewNetns()))
        for name in ("ip_forward", "conf/all/rp_filter"):
            made.run("sh", "-c", f"echo 1 >/proc/sys/net/ipv4/{name}")
        # In another order than the rails, so that only the constraints pair them.
        roots = [nic.pcie_root for nic in reversed(cards.pfs)]
        for number, node in enumerate(cluster.nodes):
            root = Path(f"/proc/{node.pid}/root")
            run("cp", "--archive", cards.folder, f"{root}{TREE}")
            for rail, nic in enumerate(cards.pfs):
                port, far = nic.port, f"{number}-{rail}"
                near = ("index", port.index, "address", port.mac, "mtu", port.mtu, "up")
                peer = ("peer", "name", far, "mtu", port.mtu, "netns", made.pid)
                node.ip("link", "add", port.name, *near, "type", "veth", *peer)
                made.ip("link", "set", far, "up")
            kubelet_dir = Path(f"{root}{KUBELET_DIR}")
            gpus = gpu_driver(cluster.kube, *roots, node=node.name, kubelet_dir=kubelet_dir)
            stack.enter_context(gpus)
        yield made


def lab_values(cluster, folder):
    """What the lab's cluster needs beyond the guide's values."""
    host, _, port = cluster.kube.server.removeprefix("https://").rpartition(":")
    values = {
        "env": {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port},
        "paths": {"sysfs": f"{TREE}/sys", "dev": f"{TREE}/dev"},
        "update": {"minReadySeconds": 1},
    }
    (folder / "lab.json").write_text(json.dumps(values))
    return f"--values={folder}/lab.json"


def addresses(pod):
    return dict(re.findall(r"(\S+) +inet (\S+)", pod.sh("ip -4 -o address")))


def roots_of(kube, pod, cards):
    """Returns the PCIe root of what each of the pod's requests was allocated."""
    claim = kube.get("ResourceClaim", pod.claim_names()[0])
    gpus = {f"gpu-{n}": nic.pcie_root for n, nic in enumerate(reversed(cards.pfs))}
    return {
        each["request"]: gpus[each["device"]]
        if each["driver"] == GPU_DRIVER
        else cards[each["device"]].pcie_root
        for each in claim["status"]["allocation"]["devices"]["results"]
    }


def test_the_guide(cluster, kube, cards, router, tmp_path):
    guide, pods = Guide(cluster, "docs/ai-cluster.md"), Pods(cluster)
    names = [node.name for node in cluster.nodes]
    kube.namespace = "default"
    guide.step("kubectl annotate", NODE=names[0], NUMBER="133")  # The other takes free pieces.
    guide.step("helm install", HELM_FLAGS=lab_values(cluster, tmp_path))

    listing = guide.take("kubectl get ipaddresses")

    def all_pieces():
        rows = [line.split() for line in shell(cluster, listing).stdout.splitlines()[1:]]
        return len(rows) == 16 and rows

    pieces = {}
    for node, pool, piece, gateway in wait_for(all_pieces, "eight pieces for each node"):
        pieces[node, pool] = ipaddress.ip_network(piece)
        port = f"{names.index(node)}-{pool.removeprefix('rail')}"
        router.ip("address", "add", f"{gateway}/31", "dev", port)
    assert str(pieces[names[0], "rail7"]) == "172.30.1.10/31"

    hcas = ",".join(f"{nic.rdma}:1" for nic in cards.pfs)
    assert guide.step("trainer.yaml").endswith(f"={hcas}\n")
    assert guide.step("ping").count("1 packets received") == len(RAILS)

    trainers = [pods[f"trainer-{n}"] for n in range(2)]
    for pod, peer in (trainers, reversed(trainers)):
        node, own, far = pod.get()["spec"]["nodeName"], addresses(pod), addresses(peer)
        roots, script = roots_of(kube, pod, cards), ["set -e"]
        for rail in RAILS:
            name = f"rail{rail}"
            assert own[name] == f"{pieces[node, name][1]}/31"
            assert roots[f"gpu{rail}"] == roots[name] == cards.pfs[rail].pcie_root
            source, same = own[name][:-3], far[name][:-3]
            script += [
                f"ip route get {same} | grep 'dev {name} '",
                f"ping -c 1 -w 30 -s 8972 {same}",
                f"ping -c 1 -w 30 -I {source} {far[f'rail{(rail + 3) % 8}'][:-3]}",
            ]
        pod.sh("\n".join(script))
        assert not re.search("^default .* rail", pod.sh("ip route"), re.MULTILINE)

    (rail,) = re.findall(r"^\d+: rail(\d)", guide.step("one-gpu.yaml"), re.MULTILINE)
    root = cards.pfs[int(rail)].pcie_root
    assert roots_of(kube, pods["one-gpu"], cards) == {"gpu": root, "rail": root}
    assert guide.rest == []
    pods.delete_all()
    assert [node.leftovers() for node in cluster.nodes] == [[], []]
