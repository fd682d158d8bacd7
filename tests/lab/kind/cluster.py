"""A cluster that the real kind makes, with the interface of the lab's own control plane."""

import base64
import json
from pathlib import Path

import yaml

from lab import tools
from lab.control_plane import CONTROLLERS, ControlPlane
from lab.image import write_image
from lab.kind.engine import NODE_IMAGE, PATCHES, SUBNET, Engine
from lab.kind.image import STOCK
from lab.kube import Kube
from lab.util import DRIVER, PATIENCE, Arg, Json, LabError, scratch, wait_for

FURTHER_CONTROLLERS = "bootstrapsigner,csrapproving,csrsigning,nodelifecycle,replicaset"


def _config(workers: int) -> Json:
    """No proxy, DNS or leader election, and few controllers: all of that only costs time here."""
    alone = {"leader-elect": "false"}
    cluster: Json = {
        "kind": "ClusterConfiguration",
        "apiServer": {
            "timeoutForControlPlane": f"{2 * PATIENCE:g}s",
            "extraArgs": {"enable-priority-and-fairness": "false"},
        },
        "controllerManager": {
            "extraArgs": alone | {"controllers": f"{CONTROLLERS},{FURTHER_CONTROLLERS}"}
        },
        "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
        "featureGates": {"PublicKeysECDSA": True},
        "scheduler": {"extraArgs": alone | {"pod-max-in-unschedulable-pods-duration": "10s"}},
    }
    if not STOCK:  # as in build-node
        cluster["imageRepository"] = "localhost/kubernetes"
        cluster["etcd"]["local"]["imageTag"] = "3.5.0-0"
    init = {
        "kind": "InitConfiguration",
        # Pods run on every node. kind untaints a lone one itself, and fails if it finds no taint.
        "nodeRegistration": {"taints": []} if workers else {},
        "patches": {"directory": PATCHES},
        "skipPhases": ["preflight", "addon/coredns", "addon/kube-proxy"],
    }
    kubelet = {"kind": "KubeletConfiguration", "makeIPTablesUtilChains": False, "resolvConf": ""}
    return {
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "networking": {"disableDefaultCNI": True, "kubeProxyMode": "none"},
        "nodes": [{"role": "control-plane"}, *({"role": "worker"} for _ in range(workers))],
        "kubeadmConfigPatches": [json.dumps(each) for each in (cluster, init, kubelet)],
    }


class KindNode:
    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self.name = name
        facts = json.loads(engine.docker("inspect", name))[0]
        self.pid: int = facts["State"]["Pid"]
        self.address: str = facts["NetworkSettings"]["Networks"]["kind"]["IPAddress"]

    def ip(self, *argv: Arg) -> list[Json]:
        """Run `ip -json -details ...` in its network namespace."""
        enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net", "ip", "-json", "-details"]
        return json.loads(self._engine.machine.run(*enter, *argv).stdout or "[]")

    def link(self, name: str) -> Json | None:
        return next((each for each in self.ip("address") if each["ifname"] == name), None)

    def sh(self, script: str) -> str:
        return self._engine.docker("exec", self.name, "sh", "-ec", script)

    def leftovers(self) -> list[str]:
        """Return the records, specs and pinned namespaces of all claims."""
        state = f"/var/lib/kubelet/plugins/{DRIVER}/state"
        files = f"find {state}/claims {state}/run /var/run/cdi -mindepth 1"
        return self.sh(f"{files}; grep {state} /proc/self/mountinfo || true").splitlines()


class KindCluster(ControlPlane):
    """Has what pods and Helm need of a ControlPlane: `kube`, `kubectl`, `admin_kubeconfig`."""

    def __init__(self, engine: Engine, workers: int) -> None:
        self.engine = engine
        self.folder = scratch("kind")
        self.release = tools.PACKAGED
        self.admin_kubeconfig = self.folder / "admin.kubeconfig"
        self._workers = workers

    def start(self) -> "KindCluster":
        engine = self.engine
        engine.docker("network", "create", "--subnet", SUBNET, "kind")
        flags = [f"--image={NODE_IMAGE}", f"--kubeconfig={self.admin_kubeconfig}", "--retain"]
        config = json.dumps(_config(self._workers))
        create = ["kind", "create", "cluster", "--config=-", *flags]
        done = engine.run(*create, input=config, check=False)
        if "could not find a log line" in done.stderr:  # kind gives a node's systemd only 30 s
            self.stop()
            done = engine.run(*create, input=config, check=False)
        if done.returncode:
            raise LabError(f"kind could not make the cluster:\n{self._node_logs()}\n{done.stderr}")
        self.nodes = [KindNode(engine, name) for name in self._node_names()]
        self._connect()
        if STOCK:
            write_image(self.folder / "pod.tar")
            self.load(self.folder / "pod.tar")
        wait_for(self._schedulable, lambda: f"the nodes to be Ready:\n{self._node_logs()}")
        return self

    def _node_names(self) -> list[str]:
        return sorted(self.engine.run("kind", "get", "nodes").stdout.split())

    def _node_logs(self) -> str:
        journal = ("journalctl", "--no-pager", "--lines=30", "-ukubelet", "-ucontainerd")
        return "".join(
            f"\n{name}:\n{self.engine.run('docker', *argv, check=False).stdout}"
            for name in self._node_names()
            for argv in (("logs", "--tail=5", name), ("exec", name, *journal))
        )

    def _connect(self) -> None:
        """Go to the node's own address, since the port that kind publishes may be in the guest."""
        self.server, self.ca = f"https://{self.nodes[0].address}:6443", self.folder / "ca.crt"
        config = yaml.safe_load(self.admin_kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        cluster["server"] = self.server
        self.admin_kubeconfig.write_text(yaml.safe_dump(config))
        self.ca.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))

        self.kube = Kube(self.server, self.ca, "", self.release)  # kubectl wants its namespace
        self.kubectl("create", "serviceaccount", "lab")
        role = ("--clusterrole=cluster-admin", "--serviceaccount=default:lab")
        self.kubectl("create", "clusterrolebinding", "lab", *role)
        token = self.kubectl("create", "token", "lab", "--duration=24h").stdout.strip()
        self.kube = Kube(self.server, self.ca, token, self.release)
        self.kube.forgive_outages()

    def _schedulable(self) -> bool:
        free = [each for each in self.kube.items("Node") if not each["spec"].get("taints")]
        return len(free) == len(self.nodes)

    def load(self, archive: Path) -> None:
        self.engine.run("kind", "load", "image-archive", archive)

    def stop(self) -> None:
        self.engine.run("kind", "delete", "cluster", f"--kubeconfig={self.admin_kubeconfig}")
