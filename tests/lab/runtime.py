"""Runs a CDI spec's createRuntime hooks as containerd and runc do, with no pod."""

import json
import os
import secrets
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from lab import cdi
from lab.netns import HOST, Netns, NewNetns, hold
from lab.util import PATIENCE, Json, LabError, run, scratch

# Takes a hook of the container's config, the container's state and its bundle.
HookRunner = Callable[[Json, str, Path], subprocess.CompletedProcess[str]]


@dataclass
class Container:
    """What a container would have got. `error` is the failed hook's output, or ""."""

    error: str
    env: dict[str, str]
    nodes: list[str]  # paths in the container
    mounts: dict[str, Path]  # the host's path for each path in the container
    warnings: str = ""  # the output of hooks that succeeded

    def descriptions(self) -> dict[str, Json]:
        """Return the content of each device.json, by its folder in the container."""
        files = {folder: source / "device.json" for folder, source in self.mounts.items()}
        return {key: json.loads(path.read_text()) for key, path in files.items() if path.exists()}


class Sandbox(Netns):
    """A pod's network namespace. Give a second one the same `uid` for a re-created sandbox."""

    def __init__(
        self,
        cdi_dir: Path,
        name: str = "pod",
        namespace: str = "default",
        uid: str = "",
        host_network: bool = False,
    ) -> None:
        self._netns = None if host_network else NewNetns()
        super().__init__((self._netns or HOST).pid)
        self.cdi_dir = cdi_dir
        self.run_hook: HookRunner = _run_hook
        self.process: Json = {}  # further fields of its containers' "process" in config.json
        self.uid = uid or str(uuid.uuid4())
        self.folder = scratch("pod")
        self._annotations = {
            "io.kubernetes.cri.container-type": "container",
            "io.kubernetes.cri.sandbox-id": secrets.token_hex(32),
            "io.kubernetes.cri.sandbox-name": name,
            "io.kubernetes.cri.sandbox-namespace": namespace,
            "io.kubernetes.cri.sandbox-uid": self.uid,
        }

    def try_start(self, cdi_ids: Iterable[str], name: str = "main", cpus: str = "") -> Container:
        """Run the hooks for a container with these devices, which is held to `cpus` if given."""
        edits = cdi.edits(self.cdi_dir, cdi_ids)
        container = Container(
            error="",
            env=dict(entry.split("=", 1) for entry in edits["env"]),
            nodes=sorted({node["path"] for node in edits["deviceNodes"]}),
            mounts={each["containerPath"]: Path(each["hostPath"]) for each in edits["mounts"]},
        )
        annotations = self._annotations | {"io.kubernetes.cri.container-name": name}
        bundle = self.folder / secrets.token_hex(32)
        (bundle / "rootfs").mkdir(parents=True)
        config = self._config(edits, container.env, cpus) | {"annotations": annotations}
        (bundle / "config.json").write_text(json.dumps(config))
        process = hold(*self.enter, *(["taskset", "--cpu-list", cpus] if cpus else []))
        state = {"ociVersion": "1.1.0", "id": bundle.name, "status": "creating"}
        state_json = json.dumps(
            state | {"pid": process.pid, "bundle": str(bundle), "annotations": annotations}
        )
        try:
            for hook in config["hooks"]["createRuntime"]:
                done = self.run_hook(hook, state_json, bundle)
                if done.returncode:
                    container.error = done.stdout + done.stderr or f"status {done.returncode}"
                    break
                container.warnings += done.stdout + done.stderr
        finally:
            process.kill()
            process.wait()
        return container

    def start(self, cdi_ids: Iterable[str], name: str = "main", cpus: str = "") -> Container:
        """Like `try_start`, for hooks that must succeed."""
        container = self.try_start(cdi_ids, name, cpus)
        if container.error:
            raise LabError(f"the hook failed: {container.error}")
        return container

    def _config(self, edits: Json, env: dict[str, str], cpus: str) -> Json:
        network = {"type": "network", "path": f"/proc/{self.pid or os.getpid()}/ns/net"}
        devices = {node["path"]: _oci_device(node) for node in edits["deviceNodes"]}
        mounts = [
            {"destination": each["containerPath"], "source": each["hostPath"]}
            | {key: each[key] for key in ("type", "options") if key in each}
            for each in edits["mounts"]
        ]
        for mount in mounts:
            if not Path(mount["source"]).exists():
                raise LabError(f"the spec mounts {mount['source']}, which does not exist")
        hooks = [each for each in edits["hooks"] if each["hookName"] == "createRuntime"]
        return {
            "ociVersion": "1.1.0",
            "root": {"path": "rootfs"},
            "process": {"args": ["sleep"], "cwd": "/", "env": [f"{k}={v}" for k, v in env.items()]}
            | self.process,
            "mounts": mounts,
            "hooks": {"createRuntime": hooks},
            "linux": {
                "devices": list(devices.values()),
                "namespaces": [{"type": "pid"}, {"type": "mount"}, network],
                "resources": {"cpu": {"cpus": cpus} if cpus else {}},
            },
        }

    def close(self) -> None:
        """End the sandbox. Its namespace lives on only if the hook has pinned it."""
        if self._netns:
            self._netns.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _oci_device(node: Json) -> Json:
    if "major" not in node:
        number = os.stat(node.get("hostPath") or node["path"]).st_rdev
        node = node | {"major": os.major(number), "minor": os.minor(number)}
    return {
        "path": node["path"],
        "type": "c",
        "major": node["major"],
        "minor": node.get("minor", 0),
    }


def _run_hook(hook: Json, state: str, bundle: Path) -> subprocess.CompletedProcess[str]:
    return run(
        *hook.get("args", [hook["path"]]),
        executable=hook["path"],
        env=dict(entry.split("=", 1) for entry in hook.get("env", [])),
        input=state,
        cwd=bundle,
        timeout=hook.get("timeout", PATIENCE),
        check=False,
    )
