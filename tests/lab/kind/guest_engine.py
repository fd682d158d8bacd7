"""The Docker engine in the VM lab's guest."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab import cache
from lab.kind import engine
from lab.kind.image import HERE, STOCK, cache_key, engine_programs, node_archive
from lab.netns import HOST
from lab.util import Arg, run, wait_for
from lab.vm.guest import ADDRESS, FOLDER, Guest, GuestService
from lab.vm.qemu import Qemu

DISK = "/mnt"
SOCKET = Path("/run/docker.sock")


def _disk() -> Path:
    """Return a disk with dockerd and its store, filled on the host to save minutes of emulation."""

    def fill(folder: Path) -> None:
        content = folder / "content"
        here = engine.Engine(content / "data")
        here.start()
        here.stop()
        shutil.rmtree(content / "data/network")
        (content / "bin").mkdir()
        for name in ("dockerd", "docker-proxy"):
            shutil.copy(next(engine_programs().glob(f"usr/*bin/{name}")), content / "bin")
        run("mke2fs", "-q", "-t", "ext4", "-L", "docker", "-d", content, folder / "disk.img", "8G")
        shutil.rmtree(content)

    image = f"{STOCK} {node_archive()} {node_archive().stat().st_mtime}"
    key = cache_key(image, HERE / "confine", HERE / "engine.py", Path(__file__))
    return cache.cached(f"kind-disk-{key}", fill) / "disk.img"


class _LargerQemu(Qemu):
    def spawn(self, argv: Sequence[Arg], env: Mapping[str, str] | None = None) -> None:
        disk = str(_disk()).replace(",", ",,")
        more = ["-m", "6G", "-drive", f"file={disk},format=raw,if=virtio,snapshot=on"]
        super().spawn([*argv, *more], env)


class GuestEngine(engine.Engine):
    machine: Guest
    containerd: GuestService
    dockerd: GuestService

    def start(self) -> None:
        guest = self.machine = Guest()
        guest.qemu = _LargerQemu(FOLDER)
        guest.boot()
        guest.sh(f"modprobe -a bridge veth; mount -o noinit_itable LABEL=docker {DISK}")
        guest.write("/run/containerd.toml", engine.CONTAINERD_CONFIG.format(folder="/run/docker"))
        settings = engine.DOCKERD_CONFIG | {"data-root": f"{DISK}/data"}
        guest.write("/run/daemon.json", json.dumps(settings))
        HOST.ip("route", "add", engine.SUBNET, "via", ADDRESS)

        self.containerd, self.dockerd = GuestService("containerd"), GuestService("dockerd")
        self.containerd.launch("containerd", "--config", "/run/containerd.toml")
        wait_for(lambda: guest.sh(f"ss -Hxl src {engine.RUNTIME_SOCKET}"), "containerd's socket")
        path = f"PATH={DISK}/bin:/usr/sbin:/usr/bin"
        self.dockerd.launch("env", path, "dockerd", "--config-file", "/run/daemon.json")
        self.socket = guest.forward(SOCKET)
        self.wait_started()

    def stop(self) -> None:
        self.machine.qemu.kill()
