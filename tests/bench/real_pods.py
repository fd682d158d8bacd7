"""The rows with real pods: one kubelet and one containerd serve all the plugins."""

import contextlib
import dataclasses
import random
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from bench.calls import Figures
from bench.client import now
from bench.contender import Contender
from bench.rails import check_routes
from bench.stage import Stage
from bench.table import FLOOR, Line, against, difference, join, requests_line
from lab import node
from lab.claims import Claim
from lab.hardware import Hardware
from lab.pods import IDLE, Pod, Pods, container
from lab.util import PATIENCE, LabError, run, wait_for

LOGS = Path("/var/log/pods")
DONE = "listed"
COMMAND = [*IDLE[:-1], f"ip route; echo {DONE}; {IDLE[-1]}"]
GAP = 0.2  # seconds, for what follows the last pod's start
RELIST = 1  # seconds between the kubelet's looks at its containers


def _poll(condition: Callable[[], object], what: str, pause: float) -> None:
    """`wait_for` backs off, which would add to a figure."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"waited in vain for {what}")
        time.sleep(pause)


def _output(pod: Pod) -> list[list[str]]:
    """Return the time and the text of each line, from the runtime's own file."""
    files = LOGS.glob(f"{pod.namespace}_{pod.name}_*/main/0.log")
    lines = [line for file in files for line in file.read_text().split("\n")[:-1]]
    return [line.split(" ", 3)[::3] for line in lines]


def _start(pods: Pods, claims: Sequence[Claim], count: int, who: str) -> tuple[Pod, float]:
    """Time from creating a pod to its first output; its status would lag by up to a second."""
    main = container("main", [claim.name for claim in claims], command=COMMAND)
    start = time.time()
    pod = pods.create(*claims, containers=[main])
    try:
        _poll(lambda: DONE in (text for _, text in _output(pod)), "its output", 0.05)
    except LabError:
        raise LabError("\n  ".join([f"the pod of {who} did not start:", *pod.events()])) from None
    times, texts = zip(*_output(pod), strict=True)
    check_routes("\n".join(texts), count, who)
    return pod, (datetime.fromisoformat(times[0]).timestamp() - start) * 1000


def _start_node(stage: Stage) -> node.Node:
    """Its kubelet's folder is on the disk, as on a real node."""
    plane = stage.plane
    for kind in ("ResourceSlice", "ResourceClaim", "Node"):  # those of other rows
        plane.kube.delete(kind)
    node.KUBELET_DIR.mkdir(exist_ok=True)
    run("mount", "--bind", stage.folder(), node.KUBELET_DIR)
    made = node.Node(plane, nri=any(each.needs_nri for each in stage.programs))
    for end in (plane.scheduler.kill, plane.controllers.kill, made.stop):
        stage.callback(end)
    return made.start()


def _start_plugins(stage: Stage, vfs: int) -> dict[Contender, Hardware]:
    """Each plugin that can configure a NIC gets a card of its own, and runs once."""
    real = _start_node(stage)
    running: dict[Contender, Hardware] = {}
    for program in stage.programs:
        if not program.config or (program.throttled and program.raise_limits):
            continue
        if program == stage.baseline:
            command = f"{program.command} --driver-name=baseline.dra"
            program = dataclasses.replace(program, driver="baseline.dra", command=command)
        hardware = stage.hardware(vfs + vfs % 2, first_card=len(running))
        contender = stage.contender(hardware, program, on_node=True)
        with contender.watch() as events:
            contender.launch()
            contender.await_devices(events)
        running[contender] = hardware
    wait_for(lambda: len(real.plugins()) == len(running), "the kubelet to register the plugins")
    stage.plane.kube.like_kubectl = True
    stage.callback(setattr, stage.plane.kube, "like_kubectl", False)
    return running


def _is_free(stage: Stage, contender: Contender) -> bool:
    """Tell whether the scheduler could give out all its devices."""
    kube, driver = stage.plane.kube, contender.program.driver
    allocated = [each.get("status", {}).get("allocation") for each in kube.items("ResourceClaim")]
    if any(each and each["devices"]["results"][0]["driver"] == driver for each in allocated):
        return False
    slices = kube.items("ResourceSlice", fieldSelector=f"spec.driver={driver}")
    offered = [each for it in slices for each in it["spec"].get("devices") or []]
    return sorted(each["name"] for each in offered if "taints" not in each) == contender.devices


def _clear(stage: Stage, pods: Pods, running: Mapping[Contender, Hardware]) -> None:
    pods.delete_all()
    wait_for(lambda: all(_is_free(stage, each) for each in running), "the devices to be free")
    stage.plane.kube.delete("ResourceClaim")


def start(stage: Stage) -> list[Line]:
    sizes = stage.sizes
    counts = (1, min(sizes.claim_sizes))
    running, pods = _start_plugins(stage, sum(counts)), Pods(stage.plane)
    stage.callback(pods.delete_all)
    kinds = [(None, 0), *((each, count) for each in running for count in counts)]
    times: dict[int, Figures] = {count: defaultdict(list) for count in (0, *counts)}
    cpu: Figures = defaultdict(list)
    for index in range(-1, sizes.pods):  # The first round unpacks the image.
        before = {each: each.cpu_time() for each in running}
        for contender, count in random.sample(kinds, len(kinds)):
            name = contender.name if contender else FLOOR
            claims = [contender.claim_rails(count)] if contender else []
            time.sleep(GAP * sizes.pause)
            _, took = _start(pods, claims, count, name)
            times[count][name] += [took] * (index >= 0)
        _clear(stage, pods, running)
        for each in running:
            cpu[each.name] += [each.cpu_time() - before[each]] * (index >= 0)
        if index < 0:
            stage.settled_requests()
    requests = stage.settled_requests()

    bare, peers = times[0][FLOOR], [each.name for each in stage.peers]
    lines = []
    for count in counts:
        what = "1 NIC" if count == 1 else f"{count} NICs"
        # Less the same round's pod, so that a slow minute of the machine's cancels out.
        added = {
            name: [took - floor for took, floor in zip(samples, bare, strict=True)]
            for name, samples in times[count].items()
        }
        remark = join(against(added, peers), difference(added, peers))
        lines.append(Line(f"Pod start with {what}, ms", {FLOOR: bare} | times[count]))
        lines.append(Line("Of that, more than with no claim, ms", added, remark))
    return [
        *lines,
        # No ratio: the runtime runs the hook, whose work a peer does in its daemon.
        Line("The daemon's CPU time for those two pods, without any hook's, ms", cpu),
        requests_line("The daemon's requests in a pod's life", requests, len(counts) * sizes.pods),
    ]


def _are_on_host(hardware: Hardware) -> bool:
    with contextlib.suppress(OSError):
        return all(socket.if_nametoindex(each.ifname) for each in hardware.vfs)
    return False


def end(stage: Stage) -> list[Line]:
    sizes = stage.sizes
    count = min(sizes.claim_sizes)
    running, pods = _start_plugins(stage, count), Pods(stage.plane)
    stage.callback(pods.delete_all)
    back: Figures = defaultdict(list)
    free: Figures = defaultdict(list)

    def delete(contender: Contender, pause: float) -> None:
        pod, _ = _start(pods, [contender.claim_rails(count)], count, contender.name)
        pod.wait_running()
        time.sleep(pause)
        begin = now()
        pod.delete(wait=False)
        _poll(lambda: _are_on_host(running[contender]), "the links to come back", 0.002)
        back[contender.name].append(now() - begin)
        _poll(lambda: _is_free(stage, contender), "the devices to be free", 0.02)
        free[contender.name].append(now() - begin)
        _clear(stage, pods, running)

    for index in range(sizes.deletions):
        # The kubelet ends a pod at one of its looks, so all meet the same points between two.
        pause = RELIST * sizes.pause * index / sizes.deletions
        for each in random.sample(list(running), len(running)):
            delete(each, pause)
    peers = [each.name for each in stage.peers]
    return [
        Line(f"From a pod's deletion until its {count} {what}, ms", it, difference(it, peers))
        for what, it in (("NICs can be claimed again", free), ("links are on the host", back))
    ]
