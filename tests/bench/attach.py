"""The rows about putting a NIC into a pod."""

import contextlib
import json
import re
import time
from datetime import datetime
from statistics import median

import requests

from bench.client import PREPARE, UNPREPARE
from bench.contender import timed
from bench.stage import Stage
from bench.table import FLOOR, OURS, Line, judge, requests_line
from lab.claims import Claim, Claims
from lab.daemon import Daemon
from lab.hardware import Hardware
from lab.netns import NewNetns
from lab.node import Node
from lab.pods import IDLE, Pods, container
from lab.slices import wait_published
from lab.util import NODE, PATIENCE, LabError, free_ports, run, wait_for

# No address, which one `ip` cannot add in another namespace.
CONFIG = {"interface": {"name": "net1", "mtu": 9000}}
GAP = 0.05  # seconds, for the kernel to finish with the last namespace


def _time_attach(stage: Stage, pod: NewNetns, argv: list[str], text: str) -> float:
    time.sleep(GAP * stage.sizes.pause)
    took = timed(lambda: run(*argv, input=text, timeout=None))  # a timeout would make it poll
    link = pod.links().get("net1", {})
    if link.get("mtu") != 9000 or "UP" not in link["flags"]:
        raise LabError(f"{argv[0]} did not attach the link: {link}")
    return took


def _hook_times(stage: Stage, hardware: Hardware, rounds: int) -> dict[str, list[float]]:
    """Time the hook, and `ip` doing its steps: pin the namespace, move, rename, MTU and up."""
    daemon = stage.contender(hardware)
    daemon.start()
    name = hardware.vfs[-1].ifname
    times: dict[str, list[float]] = {OURS: [], FLOOR: []}
    for _ in range(rounds):
        claim = daemon.claim(0, CONFIG)
        daemon.client.call(PREPARE, claim)
        [spec] = daemon.cdi_dir.glob("*.json")
        [entry] = json.loads(spec.read_text())["devices"][0]["containerEdits"]["hooks"]
        with contextlib.closing(NewNetns()) as pod:
            argv = [entry["path"], *entry["args"][1:]]
            times[OURS].append(_time_attach(stage, pod, argv, json.dumps({"pid": pod.pid})))
        daemon.client.call(UNPREPARE, claim)
        with contextlib.closing(NewNetns()) as pod:
            steps = f"netns attach pin {pod.pid}\nlink set {name} netns pin name net1 mtu 9000 up\n"
            times[FLOOR].append(_time_attach(stage, pod, ["ip", "-batch", "-"], steps))
            pod.ip("link", "set", "net1", "netns", 1, "name", name, "mtu", 1500, "down")
            run("ip", "netns", "delete", "pin")
    daemon.kill()
    return times


def hook(stage: Stage) -> list[Line]:
    times = _hook_times(stage, stage.hardware(vfs=4), stage.sizes.attaches)
    verdict = judge(median(times[OURS]) / median(times[FLOOR]), 1, "x ip")
    return [Line("The hook, with `ip -batch` as the floor, ms", times, verdict)]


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
    hooks = _hook_times(stage, hardware, rounds)[OURS]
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
