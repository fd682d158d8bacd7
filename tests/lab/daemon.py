"""Runs `nicdra` against made-up hardware."""

import contextlib
import itertools
import json
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from lab import node
from lab.netns import HOST, Netns
from lab.tree import Tree
from lab.util import BUILD, DRIVER, NODE, Arg, Json, Service, accepts, run, scratch, unmount_below

NICDRA = BUILD / "nicdra"
HOOK = BUILD / "nicdra-hook"


def node_config(**fields: object) -> Json:
    return {"apiVersion": f"{DRIVER}/v1", "kind": "NodeConfig", **fields}


def with_wrapped_hook(machine: Netns, programs: Path, wrapper: str, folder: Path) -> Path:
    """Return a copy of the daemon, in `folder`, whose hook runs under these words of a shell.

    Replacing the installed hook would not do: the daemon puts its own back.
    """
    real = programs / HOOK.name
    script = f'#!/bin/sh\n[ "$1" = --version ] && exec {real} "$@"\nexec {wrapper} {real} "$@"'
    steps = 'cp "$0/nicdra" "$1"; printf "%s\\n" "$2" >"$1/nicdra-hook"'
    machine.run("sh", "-ec", steps, programs, folder, script)
    return folder / NICDRA.name


class Daemon(Service):
    """One `nicdra run`, not yet started.

    With `on_node` it uses the real kubelet's and runtime's folders, and otherwise private ones.
    Before `start`, change `flags` (None drops one), `env`, `program` or `wrapper` (such as strace).
    """

    def __init__(
        self, hardware: Tree, kubeconfig: Path, on_node: bool = False, node_name: str = NODE
    ) -> None:
        self.folder = scratch("nicdra")
        super().__init__(self.folder / "nicdra.log")
        self.kubelet_dir = node.KUBELET_DIR if on_node else self.folder / "kubelet"
        self.cdi_dir = node.CDI_DIR if on_node else self.folder / "cdi"
        self.devinfo_dir = self.folder / "devinfo"
        self.config_path = self.folder / "config/config.yaml"
        self.flags: dict[str, Arg | None] = {
            "node-name": node_name,
            "kubeconfig": kubeconfig,
            "sysfs-root": hardware.sys,
            "dev-root": hardware.dev,
            "kubelet-dir": self.kubelet_dir,
            "cdi-dir": self.cdi_dir,
            "devinfo-dir": self.devinfo_dir,
        }
        # Where no kubelet will register it, its first slices need not wait for one.
        self.env: dict[str, str] = {} if on_node else {"NICDRA_REGISTRATION_WAIT": "0"}
        self.wrapper: Sequence[Arg] = ()
        self.program = NICDRA
        self._config_versions = itertools.count()
        (self.kubelet_dir / "plugins_registry").mkdir(parents=True, exist_ok=True)

    @property
    def driver(self) -> str:
        return str(self.flags.get("driver-name") or DRIVER)

    @property
    def plugin_dir(self) -> Path:
        return Path(str(self.flags["kubelet-dir"]), "plugins", self.driver)

    @property
    def state_dir(self) -> Path:
        return Path(str(self.flags.get("state-dir") or self.plugin_dir / "state"))

    @property
    def _suffix(self) -> str:
        return f"-{self.flags['pod-uid']}" if self.flags.get("pod-uid") else ""

    @property
    def socket(self) -> Path:
        return self.plugin_dir / f"dra{self._suffix}.sock"

    @property
    def registration_socket(self) -> Path:
        registry = self.plugin_dir.parents[1] / "plugins_registry"
        return registry / f"{self.driver}{self._suffix}-reg.sock"

    def _argv(self, *words: Arg) -> list[Arg]:
        flags = [f"--{key}={value}" for key, value in self.flags.items() if value is not None]
        return [*self.wrapper, self.program, words[0], *flags, *words[1:]]

    def wrap_hook(self, wrapper: str) -> None:
        """Call this before `start`."""
        self.program = with_wrapped_hook(HOST, self.program.parent, wrapper, scratch("programs"))

    def start(self, *extra: Arg, wait: bool = True) -> "Daemon":
        """Start it with `extra` arguments, and wait until its registration socket answers."""
        self.spawn(self._argv("run", *extra), self.env)
        if wait:
            self.wait_until(lambda: accepts(self.registration_socket), "it was listening")
        return self

    def restart(self) -> None:
        """Kill it and start it again."""
        self.kill()
        self.start()

    def command(self, *words: Arg, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run a command such as ("claims", "-o", "json") to its end, with the same flags."""
        settings = [f"{key}={value}" for key, value in self.env.items()]
        return run("env", *settings, *self._argv(*words), check=check)

    def wait_log(self, text: str, count: int = 1) -> None:
        """Wait until the log holds `text` that many times."""
        self.wait_until(lambda: self.log().count(text) >= count, f"it logged {text!r}")

    def configure(self, config: Mapping[str, object] | str | bytes) -> None:
        """Set the node config: the fields of a NodeConfig, or the file's exact content.

        The file is swapped as the kubelet swaps a ConfigMap's, behind a "..data" link. The
        first call must come before `start`.
        """
        if isinstance(config, str | bytes):
            content = config.encode() if isinstance(config, str) else config
        else:
            content = yaml.safe_dump(node_config(**config), sort_keys=False).encode()
        mount = self.config_path.parent
        older = list(mount.glob("..version*"))
        version = mount / f"..version{next(self._config_versions)}"
        version.mkdir(parents=True)
        (version / self.config_path.name).write_bytes(content)
        (mount / "..data_tmp").symlink_to(version.name)
        (mount / "..data_tmp").replace(mount / "..data")
        if not self.config_path.is_symlink():
            self.config_path.symlink_to(f"..data/{self.config_path.name}")
        for folder in older:
            shutil.rmtree(folder)
        self.flags["config"] = self.config_path

    def specs(self) -> list[Json]:
        """Return the CDI specs that exist now."""
        return [json.loads(path.read_text()) for path in sorted(self.cdi_dir.glob("*.json"))]

    def claims(self) -> list[Json]:
        """Return what `nicdra claims` says."""
        return json.loads(self.command("claims", "-o", "json").stdout)

    def records(self) -> list[Path]:
        """Return the files of the claims' records."""
        return sorted(path for path in self.state_dir.glob("claims/*") if path.is_file())

    def traces(self, uid: str) -> list[Path]:
        """Return every file, folder or mount of the daemon's whose path or content names a UID."""
        while True:
            with contextlib.suppress(FileNotFoundError):  # The daemon is removing files.
                return self._traces(uid)

    def _traces(self, uid: str) -> list[Path]:
        paths = [*self.state_dir.rglob("*"), *self.cdi_dir.rglob("*"), *self.devinfo_dir.rglob("*")]
        return [
            path
            for path in paths
            if uid in path.name
            or (path.is_file() and path.stat().st_size and uid.encode() in path.read_bytes())
        ]

    def close(self) -> None:
        """Kill it and remove all that it wrote."""
        self.kill()
        for registration in self.kubelet_dir.glob("plugins_registry/*"):
            registration.unlink()
        for spec in self.cdi_dir.glob("*.json"):
            spec.unlink()
        for folder in (self.kubelet_dir / "plugins" / self.driver, self.folder):
            unmount_below(folder)
            shutil.rmtree(folder, ignore_errors=True)
