"""The container runtimes under which the guest's kubelet can run. Each has CDI at its defaults."""

import os
from pathlib import Path

from lab.image import IMAGE
from lab.util import LabError
from lab.vm.guest import Guest, GuestService

SETTINGS = "/run/settings"
THRIFTY = ("env", "GOGC=400", "GOMAXPROCS=1")  # Go's collector and idle threads are costly here
CRIO_VARIABLE = "NICDRA_CRIO"
CRIO_PROGRAMS = "/opt/crio"
CONTAINERD_CONFIG = f"""\
version = 3
[plugins."io.containerd.cri.v1.images"]
pinned_images = {{sandbox = "{IMAGE}"}}
[plugins."io.containerd.cri.v1.runtime"]
enable_selinux = true  # has no effect until a policy is loaded
cni = {{bin_dirs = ["/usr/lib/cni"], conf_dir = "{SETTINGS}/cni"}}
"""
CRIO_CONFIG = f"""\
[crio]
storage_driver = "overlay"
[crio.image]
pause_image = "{IMAGE}"
pause_command = ""
[crio.network]
network_dir = "{SETTINGS}/cni"
plugin_dirs = ["/usr/lib/cni"]
[crio.runtime]
cgroup_manager = "cgroupfs"
default_runtime = "crun"
disable_hostport_mapping = true
pinns_path = "{CRIO_PROGRAMS}/pinns"
[crio.runtime.runtimes.crun]
monitor_cgroup = "pod"
runtime_root = "/run/crun"
"""


class Runtime(GuestService):
    """A server of the kubelet's runtime interface. `start` also serves after a reset."""

    socket: str

    def __init__(self, name: str, guest: Guest) -> None:
        super().__init__(name)
        self._guest = guest

    def _launch(self) -> None:
        raise NotImplementedError

    def _listens(self) -> bool:
        return bool(self._guest.run("ss", "-Hxl", "src", self.socket).stdout)

    def start(self) -> None:
        self._launch()
        self.wait_until(self._listens, "its socket was open")


class Containerd(Runtime):
    """containerd 2 with runc."""

    socket = "/run/containerd/containerd.sock"

    def _launch(self) -> None:
        self._guest.write(f"{SETTINGS}/containerd.toml", CONTAINERD_CONFIG)
        self.launch(*THRIFTY, "containerd", "--config", f"{SETTINGS}/containerd.toml")


def crio_programs() -> dict[str, Path]:
    """Return crio and pinns from the folder that the user named, or nothing if there is none."""
    if not (name := os.environ.get(CRIO_VARIABLE)):
        return {}
    for folder in (Path(name), Path(name, "bin")):
        programs = {each: folder.absolute() / each for each in ("crio", "pinns")}
        if all(each.is_file() for each in programs.values()):
            return programs
    raise LabError(f"{CRIO_VARIABLE} names {name}, which does not have both crio and pinns")


class Crio(Runtime):
    """The user's CRI-O, with Debian's crun and conmon."""

    socket = "/var/run/crio/crio.sock"

    def _launch(self) -> None:
        guest = self._guest
        guest.install(crio_programs(), CRIO_PROGRAMS)
        guest.write("/etc/crio/crio.conf.d/lab.conf", CRIO_CONFIG)
        stored = f"containers-storage:[overlay@/var/lib/containers/storage]{IMAGE}"
        guest.run(*THRIFTY, "skopeo", "copy", "--quiet", "docker-archive:/pod.tar", stored)
        self.launch(*THRIFTY, f"{CRIO_PROGRAMS}/crio")


RUNTIMES = {"containerd": Containerd, "crio": Crio}
