"""The rows about putting a NIC into a pod."""

import contextlib
import dataclasses
import json
import random
import re
import subprocess
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from statistics import median

import requests

from bench.calls import Figures
from bench.client import PREPARE, UNPREPARE, now
from bench.contender import Contender, timed
from bench.programs import NICDRA
from bench.stage import Stage
from bench.table import FLOOR, OURS, Line, against, number, requests_line
from lab.claims import Claim, Claims
from lab.daemon import Daemon
from lab.dhcp import SERVER, SERVER6, Gateway
from lab.netns import Netns, NewNetns
from lab.node import Node
from lab.pods import IDLE, Pods, container
from lab.runtime import Sandbox
from lab.slices import wait_published
from lab.util import NODE, PATIENCE, Arg, Json, LabError, free_ports, run, scratch, wait_for

# No address, which one `ip` cannot add in another namespace.
CONFIG = {"interface": {"name": "net1", "mtu": 9000}}
GAP = 0.05  # seconds, for the kernel to finish with the last namespace


def _check_attached(pod: Netns, count: int, who: str) -> None:
    links = pod.links()
    for link in (links.get(f"net{each + 1}", {}) for each in range(count)):
        if link.get("mtu") != 9000 or "UP" not in link["flags"]:
            raise LabError(f"{who} did not attach the link: {link}")


def _attach(
    stage: Stage, daemon: Contender, count: int, *wrapper: Arg, config: Json = CONFIG
) -> float:
    """Return how long all the hooks of a container with so many devices take."""
    times = []

    def run_hook(hook: Json, state: str, bundle: Path) -> subprocess.CompletedProcess[str]:
        argv, start = [*wrapper, hook["path"], *hook["args"][1:]], now()
        done = run(*argv, input=state, cwd=bundle, timeout=None)  # a timeout would make it poll
        times.append(now() - start)
        return done

    claim = daemon.claim(0, config, count)
    daemon.client.call(PREPARE, claim)
    [spec] = (json.loads(path.read_text()) for path in daemon.cdi_dir.glob("*.json"))
    with contextlib.closing(Sandbox(daemon.cdi_dir)) as pod:
        pod.run_hook = run_hook
        time.sleep(GAP * stage.sizes.pause)
        pod.start(f"{spec['kind']}={device['name']}" for device in spec["devices"])
        _check_attached(pod, count, daemon.name)
    daemon.client.call(UNPREPARE, claim)
    return sum(times)


def _attach_with_ip(stage: Stage, name: str) -> float:
    """Time `ip` doing the hook's steps: pin the namespace, move, rename, MTU and up."""
    with contextlib.closing(NewNetns()) as pod:
        steps = f"netns attach pin {pod.pid}\nlink set {name} netns pin name net1 mtu 9000 up\n"
        time.sleep(GAP * stage.sizes.pause)
        took = timed(lambda: run("ip", "-batch", "-", input=steps, timeout=None))
        _check_attached(pod, 1, "ip")
        pod.ip("link", "set", "net1", "netns", 1, "name", name, "mtu", 1500, "down")
        run("ip", "netns", "delete", "pin")
    return took


def _system_calls(stage: Stage, daemon: Contender, count: int) -> float:
    log = scratch("calls") / "log"
    _attach(stage, daemon, count, "strace", "-f", "-qq", "-c", "-A", "-o", log)
    totals = (line.split() for line in log.read_text().splitlines() if line.endswith("total"))
    return sum(int(words[3]) for words in totals)


def hook(stage: Stage) -> list[Line]:
    sizes = stage.sizes
    hardware = stage.hardware(vfs=max(sizes.claim_sizes) + 2)
    daemons = [stage.contender(hardware, each) for each in stage.ours]
    for each in daemons:
        each.start()
    times: dict[int, Figures] = {count: defaultdict(list) for count in (1, *sizes.claim_sizes)}
    for count, figures in times.items():
        for _ in range(sizes.attaches if count == 1 else sizes.large_attaches):
            for each in random.sample(daemons, len(daemons)):
                figures[each.name].append(_attach(stage, each, count))
            if count == 1:
                figures[FLOOR].append(_attach_with_ip(stage, hardware.vfs[-1].ifname))
    calls = {n: {each.name: [_system_calls(stage, each, n)] for each in daemons} for n in times}

    remark = against(times[1], [FLOOR])
    lines = [Line("The hook, with `ip -batch` as the floor, ms", times[1], remark)]
    lines += [Line(f"The hooks of {n} devices, ms", times[n]) for n in sizes.claim_sizes]
    lines.append(Line("The hook's system calls", calls[1]))
    for count in sizes.claim_sizes:
        growth = f"{number(calls[count][OURS][0] / calls[1][OURS][0])} x those of one"
        lines.append(Line(f"The hooks' system calls, {count} devices", calls[count], growth))
    return lines


def verify(stage: Stage) -> list[Line]:
    """The floor is the same claim without interface.verify."""
    sizes = stage.sizes
    count = min(sizes.claim_sizes)
    hardware = stage.hardware(vfs=count)
    gateway = stage.enter_context(contextlib.closing(Gateway(hardware.switch)))
    gateway.ip("link", "set", "lan", "mtu", 9000)
    hardware.switch.ip("link", "set", gateway.port, "mtu", 9000)
    pools = [
        {"name": "four", "subnet": "192.0.2.0/24", "gateway": SERVER},
        {"name": "six", "subnet": "2001:db8:1::/64", "gateway": SERVER6},
    ]
    file = scratch("config") / "config.yaml"
    file.write_text(
        json.dumps({"apiVersion": "nic.dra/v1", "kind": "NodeConfig", "addressPools": pools})
    )
    command = f"{NICDRA.command} --config={file}"
    daemon = stage.contender(hardware, dataclasses.replace(NICDRA, command=command))
    daemon.start()
    lines = []
    for devices in (1, count):
        times: Figures = defaultdict(list)
        for _ in range(sizes.large_attaches):
            for column in random.sample([FLOOR, OURS], 2):
                interface = CONFIG["interface"] | {
                    "pool": ["four", "six"],
                    "verify": column == OURS,
                }
                times[column].append(
                    _attach(stage, daemon, devices, config={"interface": interface})
                )
        more = f"{number(median(times[OURS]) - median(times[FLOOR]))} ms more"
        what = "1 device" if devices == 1 else f"{devices} devices"
        lines.append(
            Line(f"The hook with `verify`, and without as the floor, {what}, ms", times, more)
        )
    return lines


def _time_pod(pods: Pods, stage: Stage, *claims: Claim) -> float:
    """Time from creating a pod to its first output; its status would lag by up to a second."""
    command = [*IDLE[:-1], f"echo; {IDLE[-1]}"]
    main = container("main", [claim.name for claim in claims], command=command)
    start = time.time()
    pod = pods.run(*claims, containers=[main])
    path = stage.plane.kube.path("Pod", f"{pod.name}/log")
    log = wait_for(lambda: stage.plane.kube.request("GET", path, timestamps="true"), "its output")
    return (datetime.fromisoformat(log.split()[0]).timestamp() - start) * 1000


def _preparing_time(port: int) -> float:
    metrics = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE).text
    total = re.search(r'nicdra_call_duration_seconds_sum{call="prepare"} (.*)', metrics)
    return float(total[1]) * 1000 if total else 0


def pod_start(stage: Stage) -> list[Line]:
    plane, rounds = stage.plane, stage.sizes.pods
    hardware = stage.hardware(vfs=2 * rounds + 2)
    alone = stage.contender(hardware)
    alone.start()
    hooks = [_attach(stage, alone, 1) for _ in range(rounds)]
    alone.kill()
    plane.kube.delete("ResourceSlice")
    plane.kube.delete("ResourceClaim")  # the scheduler would wade through the other rows'
    plane.kube.delete("Node")
    node, daemon = Node(plane), Daemon(hardware, plane.plugin_kubeconfig, on_node=True)
    for end in (plane.scheduler.kill, plane.controllers.kill, node.stop, daemon.close):
        stage.callback(end)
    node.start()
    [port] = free_ports(1)
    daemon.start(f"--state-dir={stage.folder()}", f"--http-address=127.0.0.1:{port}")
    wait_published(plane.kube, [vf.name for vf in hardware.vfs], NODE)
    wait_for(node.plugins, "the kubelet to register the daemon")

    plane.kube.like_kubectl = True
    stage.callback(setattr, plane.kube, "like_kubectl", False)
    pods = Pods(plane)
    stage.callback(pods.delete_all)
    bare, attached, prepares = [], [], []
    _time_pod(pods, stage)  # the first one unpacks the image
    stage.settled_requests()
    for _ in range(rounds):
        bare.append(_time_pod(pods, stage))
        before = _preparing_time(port)
        attached.append(_time_pod(pods, stage, Claims(plane.kube).create(config=CONFIG)))
        prepares.append(_preparing_time(port) - before)
    starting = stage.settled_requests()
    pods.delete_all()
    ending = stage.settled_requests()
    rest = median(attached) - median(bare) - median(prepares) - median(hooks)
    return [
        Line("Pod start, with no claim as the floor, ms", {FLOOR: bare, OURS: attached}),
        Line("Of the difference: the daemon, ms", {OURS: prepares}),
        Line("Of the difference: the hook, ms", {OURS: hooks}),
        Line("Of the difference: Kubernetes, ms", {OURS: [rest]}),
        requests_line("The daemon's requests as such a pod starts", starting, rounds),
        requests_line("The daemon's requests as it ends", ending, rounds),
    ]
