"""The rows about the hook, which puts NICs into a pod."""

import contextlib
import dataclasses
import functools
import json
import random
import resource
import socket
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from bench.calls import Figures
from bench.client import PREPARE, UNPREPARE, now
from bench.contender import Contender
from bench.programs import NICDRA
from bench.rails import check_routes, rails
from bench.stage import Stage
from bench.table import FLOOR, OURS, Line, against, number
from lab.claims import Claim
from lab.dhcp import SERVER, SERVER6, Gateway
from lab.hardware import Hardware, Nic
from lab.netns import Netns, NewNetns
from lab.runtime import Sandbox
from lab.util import Arg, Json, LabError, run, scratch

CONFIG = {"interface": {"name": "net1", "mtu": 9000}}
GAP = 0.05  # seconds, for the kernel to finish with the last namespace


def _check_attached(pod: Netns, count: int, who: str) -> None:
    links = pod.links()
    for link in (links.get(f"net{each + 1}", {}) for each in range(count)):
        if "LOWER_UP" not in link.get("flags", ()):
            raise LabError(f"{who} did not attach the link: {link}")
    if links["net1"]["mtu"] != CONFIG["interface"]["mtu"]:
        check_routes(pod.run("ip", "route").stdout, count, who)


def _children_cpu_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1000


def _run_hooks(
    stage: Stage,
    daemon: Contender,
    claim: Claim,
    *wrapper: Arg,
    around: Callable[[Netns], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> tuple[float, float]:
    """Return how long all the hooks of a container with that claim take, and their CPU time."""
    times, cpu = [], []

    def run_hook(hook: Json, state: str, bundle: Path) -> subprocess.CompletedProcess[str]:
        argv = [*wrapper, hook["path"], *hook["args"][1:]]
        before, start = _children_cpu_time(), now()
        done = run(*argv, input=state, cwd=bundle, timeout=None)  # a timeout would make it poll
        times.append(now() - start)
        cpu.append(_children_cpu_time() - before)
        return done

    daemon.client.call(PREPARE, claim)
    [spec] = (json.loads(path.read_text()) for path in daemon.cdi_dir.glob("*.json"))
    with contextlib.closing(Sandbox(daemon.cdi_dir)) as pod, around(pod):
        pod.run_hook = run_hook
        time.sleep(GAP * stage.sizes.pause)
        pod.start(f"{spec['kind']}={device['name']}" for device in spec["devices"])
        _check_attached(pod, len(spec["devices"]), daemon.name)
    daemon.client.call(UNPREPARE, claim)
    return sum(times), sum(cpu)


def _attach(
    stage: Stage, daemon: Contender, count: int, *wrapper: Arg, config: Json = CONFIG
) -> float:
    return _run_hooks(stage, daemon, daemon.claim(0, config, count), *wrapper)[0]


def _attach_with_ip(stage: Stage, nics: Sequence[Nic], routed: bool) -> tuple[float, float]:
    """Like `_run_hooks`, for `ip` pinning the namespace and moving, renaming and raising links.

    They get a new MTU, or if `routed` their rails' addresses and routes from a second `ip`.
    """
    pairs, mtu = list(zip(nics, rails(len(nics)), strict=True)), "mtu 9000" * (not routed)
    with contextlib.closing(NewNetns()) as pod:
        outside, inside = f"netns attach pin {pod.pid}\n", ""
        for nic, rail in pairs:
            outside += f"link set {nic.ifname} netns pin name {rail.name} {mtu} up\n"
            inside += f"address add {rail.address} dev {rail.name}\n"
            inside += f"route add {rail.destination} via {rail.gateway}\n"
        time.sleep(GAP * stage.sizes.pause)
        before, start = _children_cpu_time(), now()
        run("ip", "-batch", "-", input=outside, timeout=None)
        if routed:
            run("ip", "-netns", "pin", "-batch", "-", input=inside, timeout=None)
        figures = now() - start, _children_cpu_time() - before
        _check_attached(pod, len(nics), "ip")
        pod.batch([f"link set {b.name} netns 1 name {a.ifname} mtu 1500 down" for a, b in pairs])
        run("ip", "netns", "delete", "pin")
    return figures


def _system_calls(stage: Stage, daemon: Contender, count: int) -> float:
    log = scratch("calls") / "log"
    _attach(stage, daemon, count, "strace", "-f", "-qq", "-c", "-A", "-o", log)
    totals = (line.split() for line in log.read_text().splitlines() if line.endswith("total"))
    return sum(int(words[3]) for words in totals)


def _attach_rounds(
    stage: Stage, daemons: Sequence[Contender], nics: Sequence[Nic], routed: bool
) -> list[Line]:
    """`nics` are the floor's."""
    count, times, cpu = len(nics), defaultdict(list), defaultdict(list)
    for _ in range(stage.sizes.attaches if count == 1 else stage.sizes.large_attaches):
        for each in random.sample([*daemons, None], len(daemons) + 1):
            if each:
                claim = each.claim_rails(count, True) if routed else each.claim(0, CONFIG, count)
                took, used = _run_hooks(stage, each, claim)
            else:
                took, used = _attach_with_ip(stage, nics, routed)
            times[each.name if each else FLOOR].append(took)
            cpu[each.name if each else FLOOR].append(used)
    what = _devices(count) + " with addresses and routes" * routed
    lines = [Line(f"The hook, {what}, ms", times, against(times, [FLOOR]))]
    return lines + [Line("Its CPU time, ms", cpu)] * routed


def _devices(count: int) -> str:
    return "1 device" if count == 1 else f"{count} devices"


def hook(stage: Stage) -> list[Line]:
    """The floor is `ip -batch`."""
    sizes = stage.sizes
    hardware = stage.hardware(vfs=2 * max(sizes.claim_sizes))
    daemons = [stage.contender(hardware, each) for each in stage.ours]
    for each in daemons:
        each.start()
    counts, lines = (1, *sizes.claim_sizes), []
    for count, routed in [*((each, False) for each in counts), (counts[1], True)]:
        lines += _attach_rounds(stage, daemons, hardware.vfs[-count:], routed)
    calls = {n: {each.name: [_system_calls(stage, each, n)] for each in daemons} for n in counts}
    for count in counts:
        growth = f"{number(calls[count][OURS][0] / calls[1][OURS][0])} x those of one"
        measure = f"The hook's system calls, {_devices(count)}"
        lines.append(Line(measure, calls[count], growth * (count > 1)))
    return lines


@contextlib.contextmanager
def slow_carriers(hardware: Hardware, seconds: float, pod: Netns) -> Iterator[None]:
    """Give each link its carrier that long after it is set up in the pod, as a port trains."""
    over = threading.Event()
    indexes = {each.ifname: socket.if_nametoindex(each.ifname) for each in hardware.vfs}
    groups = Path(f"/proc/{pod.pid}/net/igmp")  # A link joins 224.0.0.1 when it is set up.

    def plug(nic: Nic) -> None:
        while f"\n{indexes[nic.ifname]}\t" not in groups.read_text():
            if over.wait(0.005):
                return
        time.sleep(seconds)
        hardware.switch.set_carrier(nic.port, True)

    hardware.switch.batch([f"link set {each.port.peer} down" for each in hardware.vfs])
    with ThreadPoolExecutor(len(hardware.vfs)) as threads:
        plugging = threads.map(plug, hardware.vfs)
        try:
            yield
        finally:
            over.set()
        list(plugging)


def carrier(stage: Stage) -> list[Line]:
    sizes = stage.sizes
    counts = (1, min(sizes.claim_sizes))
    hardware = stage.hardware(vfs=counts[1])
    daemon = stage.contender(hardware)
    daemon.start()
    waits: dict[int, list[float]] = defaultdict(list)
    slowly = functools.partial(slow_carriers, hardware, sizes.carrier_seconds)
    for count in counts * sizes.rounds:
        hardware.switch.batch([f"link set {each.port.peer} up" for each in hardware.vfs])
        prompt, _ = _run_hooks(stage, daemon, daemon.claim_rails(count, True))
        slow, _ = _run_hooks(stage, daemon, daemon.claim_rails(count, True), around=slowly)
        waits[count].append(slow - prompt)
    one, many = (median(waits[count]) for count in counts)
    measure = f"What carriers that take {sizes.carrier_seconds:g} s add to the hook"
    lines = [Line(f"{measure}, {_devices(each)}, ms", {OURS: waits[each]}) for each in counts]
    lines[1].remark = f"{number(many / one)} x that of one"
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
        what = _devices(devices)
        lines.append(
            Line(f"The hook with `verify`, and without as the floor, {what}, ms", times, more)
        )
    return lines
