"""The lab's node: containerd and a kubelet, on their usual paths. One runs at a time."""

import json
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import yaml

from lab import tools
from lab.control_plane import ControlPlane
from lab.image import IMAGE, write_image
from lab.util import NODE, NODE_ADDRESS, Arg, Service, accepts, run, scratch, unmount_below

KUBELET_DIR = Path("/var/lib/kubelet")
KUBELET_PORT = 10250
CDI_DIR = Path("/var/run/cdi")
RUNTIME_SOCKET = Path("/run/containerd/containerd.sock")
STATE = ("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/cni", "/var/log/pods")
STATE_IN_RUN = ("/run/containerd", "/run/netns", "/run/cdi")

CONTAINERD_CONFIG = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
enable_cdi = true
cdi_spec_dirs = ["{cdi}"]
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{debian}/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""
NRI_CONFIG = '[plugins."io.containerd.nri.v1.nri"]\ndisable = false\n'
POD_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "lab",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}],
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "10Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    # A failed prepare is tried again at the pod's next sync, by default a minute or more later.
    "syncFrequency": "1s",
    "volumePluginDir": str(KUBELET_DIR / "volume-plugins"),
}


class Node:
    """Joins `control_plane` as NODE, and starts its scheduler and controllers."""

    def __init__(self, control_plane: ControlPlane, nri: bool = False) -> None:
        self.control_plane = control_plane
        self._nri = nri
        self.folder = scratch("node")
        self.containerd = Service(self.folder / "containerd.log")
        self.kubelet = Service(self.folder / "kubelet.log")

    def start(self) -> "Node":
        """Start everything and wait until the node is Ready."""
        (self.folder / "cni").mkdir()
        (self.folder / "cni/lab.conflist").write_text(json.dumps(POD_NETWORK))
        old_hosts = {"failCgroupV1": False} if self.control_plane.release >= "1.35" else {}
        (self.folder / "kubelet.yaml").write_text(yaml.safe_dump(KUBELET_CONFIG | old_hosts))
        self.configure_containerd()
        CDI_DIR.mkdir(exist_ok=True)
        self.control_plane.start_scheduling()
        self.start_containerd()
        write_image(self.folder / "image.tar")
        self.ctr("images", "import", self.folder / "image.tar")
        self.start_kubelet()
        return self

    def configure_containerd(self) -> None:
        paths = {"cdi": CDI_DIR, "debian": tools.debian(), "folder": self.folder}
        config = CONTAINERD_CONFIG.format(image=IMAGE, **paths) + NRI_CONFIG * self._nri
        (self.folder / "containerd.toml").write_text(config)

    def start_containerd(self) -> None:
        programs = tools.containerd(self.control_plane.release)
        argv: list[Arg] = [programs / "containerd", "--config", self.folder / "containerd.toml"]
        path = f"{programs}:{tools.debian()}/usr/sbin:{os.environ['PATH']}"
        self.containerd.spawn(argv, {"PATH": path})
        self.containerd.wait_until(lambda: accepts(RUNTIME_SOCKET), "its socket was open")

    def start_kubelet(self) -> None:
        plane = self.control_plane
        argv: list[Arg] = [tools.kubernetes(plane.release, "kubelet"), "--node-ip", NODE_ADDRESS]
        argv += ["--kubeconfig", plane.admin_kubeconfig, "--config", self.folder / "kubelet.yaml"]
        self.kubelet.spawn([*argv, "--feature-gates", plane.feature_gates])
        self.kubelet.wait_until(self._ready, "the node was Ready")

    def _ready(self) -> bool:
        node = self.control_plane.kube.find("Node", NODE) or {}
        conditions = node.get("status", {}).get("conditions", [])
        ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
        # After a restart the Node is Ready from before, and the port may open after the socket.
        with socket.socket() as client:
            serving = client.connect_ex((NODE_ADDRESS, KUBELET_PORT)) == 0
        return ready and serving and accepts(KUBELET_DIR / "pod-resources/kubelet.sock")

    def plugins(self) -> list[str]:
        """Return the registration sockets of the plugins that the kubelet has registered."""
        metrics = self.control_plane.kube.request("GET", f"/api/v1/nodes/{NODE}/proxy/metrics")
        series = r'plugin_manager_total_plugins\{socket_path="(.*)",state="actual_state_of_world"'
        return re.findall(series, metrics)

    def restart_kubelet(self) -> None:
        self.kubelet.stop()
        self.start_kubelet()

    def restart_containerd(self) -> None:
        self.containerd.stop()
        self.start_containerd()

    def ctr(self, *argv: Arg, check: bool = True) -> str:
        """Run containerd's client on the kubelet's containers, and return its output."""
        ctr = tools.containerd(self.control_plane.release) / "ctr"
        return run(ctr, "-n", "k8s.io", *argv, check=check).stdout

    def containers(self, pod_uid: str, kind: str = "container") -> list[str]:
        """Return the IDs of a pod's running containers, or with kind "sandbox" its sandbox."""
        labels = (
            f'labels."io.kubernetes.pod.uid"=={pod_uid},labels."io.cri-containerd.kind"=={kind}'
        )
        running = self.ctr("tasks", "list", "--quiet").split()
        return [
            each for each in self.ctr("containers", "ls", "-q", labels).split() if each in running
        ]

    def kill_containers(self, pod_uid: str, kind: str = "container") -> None:
        """Kill them, so that the kubelet restarts the containers or makes a new sandbox."""
        for container in self.containers(pod_uid, kind):
            self.ctr("tasks", "kill", "--signal", signal.SIGKILL.name, container)

    def stop(self) -> None:
        """Stop everything and clear the node's folders for the next one."""
        self.kubelet.kill()
        if self.containerd.running:
            for task in self.ctr("tasks", "list", "--quiet", check=False).split():
                self.ctr("tasks", "delete", "--force", task, check=False)
        self.containerd.kill()
        for folder in (*STATE, *STATE_IN_RUN, self.folder):
            unmount_below(Path(folder))
            shutil.rmtree(folder, ignore_errors=True)
