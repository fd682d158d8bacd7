"""The row about `nicdra status` and `why`, on an API server of its own that has a large fleet."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from unittest import mock

from bench.stage import Stage
from bench.table import FLOOR, OURS, Line, number
from lab import fleet, tools
from lab.claims import Claims, Request
from lab.control_plane import ControlPlane
from lab.daemon import NICDRA
from lab.pods import Pods, use_new_namespace
from lab.util import Arg, LabError, run

RAILS = VFS = 8
SLOW_NODES = 100  # One in so many has a slow rail, which the command must find.
# A process starts with its parent's peak memory, so each is the child of a small one. If memory
# runs out, this is what the kernel ends.
METER = """
import os, sys, time
with open("/proc/self/oom_score_adj", "w") as file: file.write("1000")
start, quiet = time.monotonic(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status) not in (0, 3))  # 3 is a verdict of why
"""
MEASURES = ("s", "its own CPU time, s", "peak memory, MiB")


def _add_node(plane: ControlPlane, index: int) -> None:
    name = f"node-{index}"
    devices = [
        fleet.vf(rail, each, speedMbps=400000 if rail or index % SLOW_NODES else 100000)
        for rail in range(RAILS)
        for each in range(VFS)
    ]
    fleet.publish(plane, name, devices)
    Claims(plane.kube).allocated(*(each["name"] for each in devices[::VFS]), pool=name)


def _ask_why(plane: ControlPlane) -> list[Arg]:
    """Make a pod for which each node is one free VF short, and return the command that says so."""
    namespace = use_new_namespace(plane)
    counts = {f"rail{rail}": 1 if rail else VFS for rail in range(RAILS)}
    requests = [Request(name, select={"group": name}, count=n) for name, n in counts.items()]
    pod = Pods(plane).create(Claims(plane.kube).create(*requests))
    argv: list[Arg] = [NICDRA, "why", "-n", namespace, pod.name]
    said = run(*argv, f"--kubeconfig={plane.admin_kubeconfig}", check=False)
    if not said.stdout.startswith("AllTaken: "):
        raise LabError(f"why says {said.stdout or said.stderr}")
    return argv


def measure(argv: Sequence[Arg]) -> list[float]:
    """Run a command, and return its MEASURES."""
    done = run(sys.executable, "-S", "-c", METER, *argv, timeout=None)
    return [float(word) for word in done.stdout.split()]


def status(stage: Stage) -> list[Line]:
    nodes = stage.sizes.status_nodes
    # The lab lets a server's heap grow to five times its data, but kubectl needs that memory.
    with mock.patch.dict(os.environ, GOMEMLIMIT="5GiB"):
        plane = stage.enter_context(ControlPlane(stage.plane.release))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda index: _add_node(plane, index), range(nodes)))

    summary = json.loads(fleet.status(plane, "-o", "json").stdout)["summary"]
    expected = [nodes * RAILS * VFS, nodes * RAILS, len(range(0, nodes, SLOW_NODES))]
    if [summary[key] for key in ("devices", "held", "warnings")] != expected:
        raise LabError(f"status says {summary}, and not {expected}")

    credentials = f"--kubeconfig={plane.admin_kubeconfig}"
    kubectl, cache = tools.kubernetes(plane.release, "kubectl"), f"--cache-dir={plane.folder}/cache"
    commands: dict[str, list[Arg]] = {
        "status": [NICDRA, "status"],
        "status -o json": [NICDRA, "status", "-o", "json"],
        "why": _ask_why(plane),
    }
    ours = defaultdict(list)
    for _ in range(stage.sizes.rounds):
        for name, argv in commands.items():
            ours[name].append(measure([*argv, credentials]))
    theirs = measure([kubectl, cache, "get", "resourceslices", "-o", "json", credentials])

    lines = []
    for name, runs in ours.items():
        for index, unit in enumerate(MEASURES):
            samples = [each[index] for each in runs]
            remark = f"{number(median(samples) / theirs[index])} x kubectl, which is under {FLOOR}"
            cells = {OURS: samples, FLOOR: [theirs[index]]}
            lines.append(Line(f"`{name}`, {nodes:,} nodes, {unit}", cells, remark))
    return lines
