"""A Docker engine of the lab's own. docker and kind always run on the host, wherever it does."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import yaml

from lab import tools
from lab.isolation import KUBELET_SYSCTLS
from lab.kind.image import HERE, STOCK, engine_programs, node_archive
from lab.netns import HOST, Netns
from lab.node import POD_NETWORK
from lab.util import PATIENCE, Arg, Service, accepts, run, scratch

NODE_IMAGE = "localhost/nicdra-node:lab"
SUBNET = "198.19.0.0/24"
# Left to itself, dockerd starts a containerd that writes to the machine's /opt.
CONTAINERD_CONFIG = """\
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""
RUNTIME_SOCKET = Path("/run/containerd/containerd.sock")
DOCKERD_CONFIG = {
    "bridge": "none",
    "containerd": str(RUNTIME_SOCKET),
    "iptables": False,  # nothing leaves the lab
    "storage-driver": "overlay2",
}
CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
PATCHES = "/kind/patches"


def _additions(folder: Path) -> None:
    """Write what the lab adds to any node image."""
    (folder / "etc/cni/net.d").mkdir(parents=True)
    (folder / "etc/cni/net.d/lab.conflist").write_text(json.dumps(POD_NETWORK))
    (patches := folder / PATCHES.lstrip("/")).mkdir(parents=True)
    for name in CONTROL_PLANE:  # on a busy machine the probes would kill what is only slow
        container = {"name": name, "livenessProbe": None, "startupProbe": None}
        container |= {"readinessProbe": None}
        patient = {"containers": [{**container, "env": [{"name": "GOGC", "value": "400"}]}]}
        (patches / f"{name}.yaml").write_text(yaml.safe_dump({"spec": patient}))
    shutil.copy(HERE / "confine", folder / "kind")


class Engine:
    """Runs on the host, with its data in memory unless `data` names a folder."""

    machine: Netns = HOST  # where the nodes run
    containerd: Service
    dockerd: Service

    def __init__(self, data: Path | None = None) -> None:
        self.folder = scratch("docker")
        self.socket = self.folder / "docker.sock"
        self._data = data or self.folder / "data"

    def _environment(self) -> dict[str, str]:
        roots = (engine_programs(), tools.debian())
        folders = [f"{root}/usr/{name}" for root in roots for name in ("bin", "sbin")]
        return {
            "PATH": ":".join([*folders, os.environ["PATH"]]),
            "DOCKER_CONFIG": str(self.folder),
            "DOCKER_HOST": f"unix://{self.socket}",
            "KIND_EXPERIMENTAL_PROVIDER": "docker",
            "container": "lab",  # keeps dockerd from loading an AppArmor profile into the kernel
        }

    def run(self, *argv: Arg, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run docker or kind against this engine."""
        return run(*argv, env=self._environment(), timeout=5 * PATIENCE, **options)

    def docker(self, *argv: Arg) -> str:
        return self.run("docker", *argv).stdout.strip()

    def start(self) -> None:
        """Start it, with NODE_IMAGE in its store."""
        runtime, settings = self.folder / "containerd.toml", self.folder / "daemon.json"
        runtime.write_text(CONTAINERD_CONFIG.format(folder=self.folder))
        settings.write_text(json.dumps(DOCKERD_CONFIG | {"data-root": str(self._data)}))
        self.containerd = Service(self.folder / "containerd.log")
        self.dockerd = Service(self.folder / "dockerd.log")
        self.containerd.spawn(["containerd", "--config", runtime], self._environment())
        self.containerd.wait_until(lambda: accepts(RUNTIME_SOCKET), "its socket was open")
        argv: list[Arg] = ["dockerd", "--config-file", settings, f"--host=unix://{self.socket}"]
        self.dockerd.spawn(argv, self._environment())
        self.wait_started()
        self._make_node_image()

    def wait_started(self) -> None:
        def answers() -> bool:
            return self.run("docker", "version", check=False).returncode == 0

        self.dockerd.wait_until(answers, "it answered")

    def _load_base(self) -> str:
        if STOCK:
            return self.docker("load", "--quiet", "--input", node_archive()).split()[-1]
        return self.docker(
            *("import", "--change", 'ENTRYPOINT ["/usr/local/bin/entrypoint", "/sbin/init"]'),
            *("--change", "ENV container=docker PATH=/usr/local/bin:/usr/sbin:/usr/bin"),
            *("--change", "STOPSIGNAL SIGRTMIN+3", node_archive()),
        )

    def _make_node_image(self) -> None:
        base = self._load_base()
        entrypoint = json.loads(self.docker("inspect", base))[0]["Config"]["Entrypoint"]
        _additions(self.folder / "additions")
        container = self.docker("create", base)
        self.docker("cp", f"{self.folder}/additions/.", f"{container}:/")
        self.docker(
            *("commit", "--change", f"ENTRYPOINT {json.dumps(['/kind/confine', *entrypoint])}"),
            *("--change", f'ENV COPIED_SYSCTLS="{" ".join(KUBELET_SYSCTLS)}"'),
            *(container, NODE_IMAGE),
        )
        self.docker("rm", "--volumes", container)

    def stop(self) -> None:
        self.dockerd.stop()
        self.containerd.stop()
