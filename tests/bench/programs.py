"""What the benchmark must be told about a plugin in order to run it."""

import json
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.table import FLOOR, OURS
from lab import daemon, released
from lab.claims import nic_config
from lab.util import DRIVER, ROOT, LabError


@dataclass(frozen=True)
class Program:
    """A [[peer]] of the peers' file. docs/performance.md explains the keys."""

    name: str
    driver: str
    command: str
    raise_limits: str = ""
    config: str = ""
    objects: list[str] = field(default_factory=list)
    reads_sys: bool = False
    needs_nri: bool = False
    own_network: bool = False
    throttled: bool = False  # its client's rate limit is in force

    @property
    def device_class(self) -> str:
        """Name the DeviceClass that the benchmark makes for all of its devices."""
        return f"any.{self.driver}"


def fill(template: str, values: Mapping[str, object]) -> str:
    """Replace each {word} that has a value, and leave other braces alone."""
    return re.sub(r"{(\w+)}", lambda it: str(values.get(it[1], it[0])), template)


def nicdra(name: str, *program: str | Path) -> Program:
    flags = "--node-name={node} --kubeconfig={kubeconfig} --kubelet-dir={kubelet} --cdi-dir={cdi}"
    flags += " --sysfs-root={sys} --dev-root={dev}"
    route = {"destination": "{destination}", "gateway": "{gateway}"}
    interface = {"name": "{name}", "addresses": ["{address}"], "routes": [route]}
    config = json.dumps(nic_config({"interface": interface}))
    return Program(name, DRIVER, f"{shlex.join(map(str, program))} run {flags}", config=config)


IMAGE_VARIABLE = (ROOT / "packaging/environment").read_text().strip()
NICDRA = nicdra(OURS, "env", IMAGE_VARIABLE, daemon.NICDRA)


def at_commit(revision: str) -> Program:
    """Return nicdra as it was at that commit, built with the default flags."""
    return nicdra(f"at {revision}", released.programs(revision) / daemon.NICDRA.name)


def _peer(entry: object) -> Program:
    if not isinstance(entry, dict):
        raise ValueError("each peer must be a [[peer]] table")
    example = vars(NICDRA)
    for key, value in entry.items():
        if key not in example:
            raise ValueError(f"a peer has no key {key!r}; choose from {', '.join(example)}")
        if type(value) is not type(example[key]):
            raise ValueError(f"{key} must be a {type(example[key]).__name__}")
    for key in ("name", "driver", "command"):
        if not entry.get(key):
            raise ValueError(f"each peer needs a {key}")
    shlex.split(f"{entry['command']} {entry.get('raise_limits', '')}")
    try:
        json.loads(entry.get("config") or "{}")
    except ValueError as error:
        raise ValueError(f"config is not JSON: {error}") from None
    return Program(**entry)


def read_peers(path: Path) -> list[Program]:
    """Return the file's peers; one with `raise_limits` comes twice, without them and with."""
    programs = []
    try:
        peers = [_peer(each) for each in tomllib.loads(path.read_text("utf-8-sig")).get("peer", [])]
    except (OSError, TypeError, ValueError) as error:
        raise LabError(f"{path}: {error}") from None
    for peer in peers:
        programs.append(replace(peer, throttled=peer.throttled or bool(peer.raise_limits)))
        if peer.raise_limits:
            name, command = f"{peer.name}, raised", f"{peer.command} {peer.raise_limits}"
            programs.append(replace(peer, name=name, command=command, throttled=False))
    names = [FLOOR, OURS, *(each.name for each in programs)]
    if not programs or len(set(names)) < len(names):
        raise LabError(f"{path}: give at least one [[peer]], each with a name of its own")
    return programs
