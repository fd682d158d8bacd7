"""The guest as a Kubernetes node: containerd, the kubelet and the daemon."""

import json
import re
from pathlib import Path

import yaml

from lab import tools
from lab.control_plane import ControlPlane
from lab.daemon import HOOK, NICDRA, node_config
from lab.image import IMAGE
from lab.node import (
    CDI_DIR,
    CONTAINERD_CONFIG,
    KUBELET_CONFIG,
    KUBELET_DIR,
    POD_NETWORK,
    RUNTIME_SOCKET,
)
from lab.util import DRIVER, NODE, LabError, run
from lab.vm.guest import ADDRESS, Guest, GuestService

SETTINGS = "/run/settings"
PROGRAMS = "/opt/lab"
PLUGIN_DIR = KUBELET_DIR / "plugins" / DRIVER
THRIFTY = ("env", "GOGC=400", "GOMAXPROCS=1")  # Go's collector and idle threads are costly here
# The guest's own are used: its C library is newer, and libibverbs must match its providers.
GUEST_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|resolv|ibverbs)\.so")


def install_programs(guest: Guest, release: str) -> None:
    """Copy the kubelet and the programs under test, with their libraries, to the guest's disk."""
    if not (NICDRA.exists() and HOOK.exists()):
        raise LabError(f"{NICDRA} or its hook is missing: run make first")
    files = {each.name: each for each in (tools.kubernetes(release, "kubelet"), NICDRA, HOOK)}
    for name, path in re.findall(r"(\S+) => (/.*) \(", run("ldd", NICDRA).stdout):
        if not GUEST_LIBRARIES.match(name):
            files[f"lib/{name}"] = Path(path)
    guest.install(files, PROGRAMS)


class GuestNode:
    """Joins `control_plane` as NODE. `start` also serves after a reset."""

    def __init__(self, guest: Guest, control_plane: ControlPlane) -> None:
        self._guest = guest
        self._plane = control_plane
        self.containerd = GuestService("containerd")
        self.kubelet = GuestService("kubelet")

    def _write_settings(self) -> None:
        guest, plane = self._guest, self._plane
        guest.copy_in(plane.ca, plane.admin_kubeconfig)
        runtime = CONTAINERD_CONFIG.format(image=IMAGE, cdi=CDI_DIR, debian="", folder=SETTINGS)
        guest.write(f"{SETTINGS}/containerd.toml", runtime)
        guest.write(f"{SETTINGS}/cni/lab.conflist", json.dumps(POD_NETWORK))
        calmer = {"syncFrequency": "5s"}  # a sync is costly under emulation
        guest.write(f"{SETTINGS}/kubelet.yaml", yaml.safe_dump(KUBELET_CONFIG | calmer))
        guest.run("mkdir", "-p", CDI_DIR)

    def start(self) -> None:
        """Start containerd and the kubelet, and wait until the node is Ready in this boot."""
        plane = self._plane
        plane.start_scheduling()
        self._write_settings()
        self.containerd.launch(*THRIFTY, "containerd", "--config", f"{SETTINGS}/containerd.toml")
        self.containerd.wait_until(self._runtime_listens, "its socket was open")
        self.kubelet.launch(
            *THRIFTY,
            *(f"{PROGRAMS}/kubelet", "--config", f"{SETTINGS}/kubelet.yaml", "--node-ip", ADDRESS),
            *("--kubeconfig", plane.admin_kubeconfig, "--feature-gates", plane.feature_gates),
            "--housekeeping-interval=50s",
        )
        boot_id = self._guest.sh("cat /proc/sys/kernel/random/boot_id")
        self.kubelet.wait_until(lambda: self._ready(boot_id), "the node was Ready")

    def _runtime_listens(self) -> bool:
        return self._guest.run("test", "-S", RUNTIME_SOCKET, check=False).returncode == 0

    def _ready(self, boot_id: str) -> bool:
        status = (self._plane.kube.find("Node", NODE) or {}).get("status", {})
        conditions = {each["type"]: each["status"] for each in status.get("conditions", [])}
        return conditions.get("Ready") == "True" and status["nodeInfo"]["bootID"] == boot_id

    def stop(self) -> None:
        """Containers stay."""
        self.kubelet.kill()
        self.containerd.stop()


class GuestDaemon(GuestService):
    """`nicdra run` under the shipped service account, with every path at its default."""

    CONFIG = f"{SETTINGS}/nicdra/config.yaml"

    def __init__(self, guest: Guest, control_plane: ControlPlane) -> None:
        super().__init__("nicdra")
        self.log_path.write_text("")
        self._guest = guest
        self._plane = control_plane
        self.program = Path(PROGRAMS, "nicdra")
        self._registration = KUBELET_DIR / f"plugins_registry/{DRIVER}-reg.sock"
        self.socket = guest.forward(PLUGIN_DIR / "dra.sock")
        self.registration_socket = guest.forward(self._registration)

    def configure(self, **fields: object) -> None:
        """Set the node config to these fields of a NodeConfig."""
        self._guest.write(self.CONFIG, yaml.safe_dump(node_config(**fields)))

    def start(self, **fields: object) -> None:
        """Start it with that node config, and wait until it listens."""
        kubeconfig = self._plane.plugin_kubeconfig
        self._guest.copy_in(self._plane.ca, kubeconfig)
        self._guest.run("mkdir", "-p", self._registration.parent)  # the kubelet may not have run
        self.configure(**fields)
        self.launch(
            *("env", f"LD_LIBRARY_PATH={PROGRAMS}/lib", self.program, "run"),
            *("--node-name", NODE, "--kubeconfig", kubeconfig, "--config", self.CONFIG),
        )
        self.wait_until(self._listens, "it was listening")

    def _listens(self) -> bool:
        return bool(self._guest.run("ss", "-Hxl", "src", self._registration).stdout)

    def wait_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.log(), f"it logged {text!r}")

    def leftovers(self) -> list[Path]:
        """Return the records, specs and pinned namespaces of all claims."""
        folders = (PLUGIN_DIR / "state/claims", PLUGIN_DIR / "state/run", CDI_DIR)
        found = self._guest.run("find", *folders, "-mindepth", 1, check=False).stdout
        return [Path(line) for line in found.splitlines()]
