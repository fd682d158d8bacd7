"""Saves what a release's programs made of the `Workloads`, and sets that up again without them.

A sample has their files as they wrote them, their IPAddress objects, and what they did in the
kernel as `ip` commands. What differs from run to run stands as a word such as @BOOT_ID@.
"""

import json
import os
import re
from pathlib import Path

from lab import samples
from lab.daemon import Daemon
from lab.kube import Kube
from lab.netns import HOST, Netns
from lab.util import DRIVER, NODE, Json, run
from lab.workloads import Workloads

RESERVATIONS = f"ipaddress.kubernetes.io/managed-by={DRIVER}"
ROUTE_WORDS = {"gateway": "via", "dev": "dev", "table": "table", "protocol": "protocol"}
ROUTE_WORDS |= {"scope": "scope", "prefsrc": "src", "metric": "metric"}


def path(commit: str) -> Path:
    return samples.FOLDER / f"{commit}.json"


def _inode(pid: int | None, kind: str = "net") -> int:
    return os.stat(f"/proc/{pid or 'self'}/ns/{kind}").st_ino


def _local_values(workloads: Workloads, daemon: Daemon, kube: Kube) -> dict[str, str]:
    values: dict[str, object] = {
        "DAEMON": daemon.folder,
        "HARDWARE": workloads.hardware.folder,
        "BOOT_ID": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "PID_NAMESPACE": _inode(None, "pid"),
        "NAMESPACE": kube.namespace,
        "NODE_UID": kube.get("Node", NODE)["metadata"]["uid"],
    }
    for name, claim in workloads.claims.items():
        values[f"CLAIM_UID.{name}"] = claim.uid
    for name, pod in workloads.pods.items():
        values |= {f"POD_UID.{name}": pod.uid, f"NETNS.{name}": _inode(pod.pid)}
    return {f"@{word}@": str(value) for word, value in values.items()}


def _replace(text: str, values: dict[str, str]) -> str:
    return re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], text)


def _rules(netns: Netns) -> set[str]:
    """The IPv4 and IPv6 rules that the kernel did not make, as arguments of `ip`."""
    lines = (
        (family, *line.split(":", 1))
        for family in ("-4", "-6")
        for line in netns.run("ip", family, "rule").stdout.splitlines()
    )
    return {
        f"{family} rule add priority {priority} {rest.strip()}"
        for family, priority, rest in lines
        if 0 < int(priority) < 32766
    }


def _pod_commands(pod: Netns) -> list[str]:
    commands = []
    for name, link in pod.links().items():
        if name == "lo":
            continue
        commands.append(f"link set {name} mtu {link['mtu']} up")
        for each in (each for each in link["addr_info"] if each["scope"] == "global"):
            flags = "".join(f" {flag}" for flag in ("nodad", "noprefixroute") if flag in each)
            commands.append(f"address add {each['local']}/{each['prefixlen']} dev {name}{flags}")
    for family in ("-4", "-6"):
        routes = pod.ip(family, "route", "list", "table", "all", "type", "unicast")
        for route in sorted(routes, key=lambda each: ("gateway" in each, json.dumps(each))):
            words = " ".join(
                f"{ROUTE_WORDS[key]} {route[key]}" for key in ROUTE_WORDS if key in route
            )
            if route["protocol"] != "kernel" or route["table"] != "main":
                commands.append(f"{family} route append {route['dst']} {words}")
    for each in pod.ip("neigh", "show", "nud", "permanent"):
        commands.append(f"neigh add {each['dst']} lladdr {each['lladdr']} dev {each['dev']}")
    return commands + sorted(_rules(pod))


def _host_commands(workloads: Workloads, pod: Netns) -> list[str]:
    """Those that bring a pod its links. "{pid}" stands for a process in it."""
    hardware, commands = workloads.hardware, []
    names = {nic.port.index: nic.ifname for nic in hardware.pfs + hardware.vfs}
    for name, link in pod.links().items():
        target = f"netns {{pid}} name {name}"
        if link["ifindex"] in names:
            commands.append(f"link set {names[link['ifindex']]} {target}")
        elif name != "lo":
            kind = f"type macvlan mode {link['linkinfo']['info_data']['mode']}"
            identity = f"index {link['ifindex']} address {link['address']}"
            commands.append(f"link add link {names[link['link_index']]} {target} {identity} {kind}")
    return commands


def save(commit: str, workloads: Workloads, daemon: Daemon, kube: Kube) -> None:
    """Call this when the pods run and the daemon has stopped."""
    folders = (daemon.state_dir, daemon.cdi_dir, daemon.devinfo_dir)
    paths = sorted(each for folder in folders for each in folder.rglob("*"))
    pods = {_inode(pod.pid): name for name, pod in workloads.pods.items()}
    pins = {str(each): pods[each.stat().st_ino] for each in paths if each.suffix == ".netns"}
    reservations = kube.items("IPAddress", labelSelector=RESERVATIONS)
    for each in reservations:
        for key in ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"):
            each["metadata"].pop(key, None)
    sample = {
        "folders": [str(each) for each in paths if each.is_dir()],
        "files": {
            str(each): each.read_text()
            for each in paths
            if each.is_file() and str(each) not in pins
        },
        "pins": pins,
        "reservations": reservations,
        "hostRules": sorted(_rules(HOST)),
        "pods": {
            name: {"onHost": _host_commands(workloads, pod), "inPod": _pod_commands(pod)}
            for name, pod in workloads.pods.items()
        },
        "cdiIds": workloads.cdi_ids,
        "containers": workloads.containers,
    }
    words = {value: word for word, value in _local_values(workloads, daemon, kube).items()}
    path(commit).write_text(_replace(json.dumps(sample, indent=1), words) + "\n")


def load(commit: str, workloads: Workloads, daemon: Daemon, kube: Kube) -> Json:
    """Return the sample, with this run's paths, UIDs and namespaces."""
    return json.loads(_replace(path(commit).read_text(), _local_values(workloads, daemon, kube)))


def install(commit: str, workloads: Workloads, daemon: Daemon, kube: Kube) -> None:
    """Leave the node as that release's programs did. This takes the place of `launch`."""
    sample = load(commit, workloads, daemon, kube)
    for folder in sample["folders"]:
        Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in sample["files"].items():
        if Path(name).parent == daemon.state_dir / "claims":  # Its checksum covers the paths.
            stored = json.loads(text)
            text = samples.record_file(stored["version"], stored["record"])
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    for name, owner in sample["pins"].items():
        Path(name).touch()
        run("mount", "--bind", f"/proc/{workloads.pods[owner].pid}/ns/net", name)
    for reservation in sample["reservations"]:
        kube.create(reservation)
    for rule in _rules(HOST) - set(sample["hostRules"]):
        HOST.ip(*rule.replace(" add ", " delete ").split())
    for name, pod in workloads.pods.items():
        commands = sample["pods"][name]
        HOST.batch([each.format(pid=pod.pid) for each in commands["onHost"]])
        for command in commands["inPod"]:
            pod.ip(*command.split())
        assert _pod_commands(pod) == commands["inPod"], f"pod {name} has {_pod_commands(pod)}"
    workloads.cdi_ids, workloads.containers = sample["cdiIds"], sample["containers"]
