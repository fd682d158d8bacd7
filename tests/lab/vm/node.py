"""The guest as a Kubernetes node: a runtime, the kubelet and the daemon."""

import json
import re
from pathlib import Path

import yaml

from lab import tools
from lab.control_plane import ControlPlane
from lab.daemon import HOOK, NICDRA, node_config
from lab.node import CDI_DIR, KUBELET_CONFIG, KUBELET_DIR, POD_NETWORK
from lab.util import DRIVER, NODE, Arg, LabError, run
from lab.vm.guest import ADDRESS, Guest, GuestService
from lab.vm.runtimes import RUNTIMES, SETTINGS, THRIFTY

PROGRAMS = "/opt/lab"
PLUGIN_DIR = KUBELET_DIR / "plugins" / DRIVER
# The daemon has only the capabilities that the chart gives it by default.
AS_IN_THE_CHART = (
    "setpriv",
    "--inh-caps=-all",
    "--bounding-set=-all,+net_admin,+sys_admin,+sys_ptrace",
)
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
        self._runtimes = {name: kind(name, guest) for name, kind in RUNTIMES.items()}
        self.runtime = self._runtimes["containerd"]
        self.kubelet = GuestService("kubelet")

    def _write_settings(self) -> None:
        guest, plane = self._guest, self._plane
        guest.copy_in(plane.ca, plane.admin_kubeconfig)
        guest.write(f"{SETTINGS}/cni/lab.conflist", json.dumps(POD_NETWORK))
        own = {
            "containerRuntimeEndpoint": f"unix://{self.runtime.socket}",
            "syncFrequency": "5s",  # a sync is costly under emulation
        }
        guest.write(f"{SETTINGS}/kubelet.yaml", yaml.safe_dump(KUBELET_CONFIG | own))
        guest.run("mkdir", "-p", CDI_DIR)

    def run_under(self, runtime: str) -> None:
        """See that the node runs, under one of RUNTIMES. It must have no pods."""
        if self.runtime is not self._runtimes[runtime]:
            self.stop()
            self.runtime = self._runtimes[runtime]
        if not self.kubelet.running:
            self.start()

    def start(self) -> None:
        """Start the runtime and the kubelet, and wait until this kubelet says that it is Ready."""
        plane = self._plane
        plane.start_scheduling()
        self._write_settings()
        self.runtime.start()
        plane.kube.patch("Node", f"{NODE}/status", {"status": {"nodeInfo": {"bootID": ""}}})
        self.kubelet.launch(
            *THRIFTY,
            *(f"{PROGRAMS}/kubelet", "--config", f"{SETTINGS}/kubelet.yaml", "--node-ip", ADDRESS),
            *("--kubeconfig", plane.admin_kubeconfig, "--feature-gates", plane.feature_gates),
            "--housekeeping-interval=50s",
        )
        boot_id = self._guest.sh("cat /proc/sys/kernel/random/boot_id")
        self.kubelet.wait_until(lambda: self._ready(boot_id), "the node was Ready")

    def _ready(self, boot_id: str) -> bool:
        status = (self._plane.kube.find("Node", NODE) or {}).get("status", {})
        conditions = {each["type"]: each["status"] for each in status.get("conditions", [])}
        return conditions.get("Ready") == "True" and status["nodeInfo"]["bootID"] == boot_id

    def stop(self) -> None:
        """Containers stay."""
        self.kubelet.kill()
        self.runtime.stop()


class GuestDaemon(GuestService):
    """`nicdra run` under the shipped service account, with every path at its default."""

    CONFIG = f"{SETTINGS}/nicdra/config.yaml"

    def __init__(self, guest: Guest, control_plane: ControlPlane) -> None:
        super().__init__("nicdra")
        self.log_path.write_text("")
        self._guest = guest
        self._plane = control_plane
        self.program = Path(PROGRAMS, "nicdra")
        self.wrapper: list[Arg] = []  # around the daemon, and not around its other commands
        self._registration = KUBELET_DIR / f"plugins_registry/{DRIVER}-reg.sock"
        self.socket = guest.forward(PLUGIN_DIR / "dra.sock")
        self.registration_socket = guest.forward(self._registration)

    def configure(self, **fields: object) -> None:
        """Set the node config to these fields of a NodeConfig."""
        self._guest.write(self.CONFIG, yaml.safe_dump(node_config(**fields)))

    def _argv(self, *arguments: str) -> list[Arg]:
        libraries = f"LD_LIBRARY_PATH={PROGRAMS}/lib"
        return [*AS_IN_THE_CHART, "env", libraries, self.program, *arguments]

    def command(self, *arguments: str) -> str:
        """Run another of nicdra's commands, and return its output."""
        return self._guest.run(*self._argv(*arguments)).stdout

    def start(self, **fields: object) -> None:
        """Start it with that node config, and wait until it listens."""
        kubeconfig = self._plane.plugin_kubeconfig
        self._guest.copy_in(self._plane.ca, kubeconfig)
        self._guest.run("mkdir", "-p", self._registration.parent)  # the kubelet may not have run
        self.configure(**fields)
        self.launch(
            *self.wrapper,
            *self._argv("run"),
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
