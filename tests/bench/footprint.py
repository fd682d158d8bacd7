"""The rows about what the daemon costs its node and the API server, and how that grows."""

import functools
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import median

from bench.client import PREPARE, now
from bench.contender import Contender
from bench.stage import Stage
from bench.table import OURS, Line, against, number, requests_line
from lab.hardware import Hardware, Nic

READS = ("get", "list", "watch")
START = "Start to published, {} VFs, ms"
MEMORY = "Anonymous memory, {} VFs, MiB"
READ_CALLS = "Read calls for a link event, {} VFs"
LOST_LINK = "A lost link to its slice, {} VFs, ms"


def _until_slice_changes(daemon: Contender, action: Callable[[], object]) -> float:
    with daemon.watch() as events:
        start = now()
        action()
        next(event for event in events if event["type"] != "ADDED")
        return now() - start


def _unplug(daemon: Contender, hardware: Hardware, pf: Nic) -> float:
    return _until_slice_changes(daemon, lambda: hardware.set_carrier(pf, False))


def _at_scale(stage: Stage, vfs: int) -> dict[str, dict[str, list[float]]]:
    hardware = stage.hardware(vfs, cards=4, links=False)
    [pf] = hardware.add_card(ports=1, rdma=None)  # the one with real links
    measures = (START, MEMORY, READ_CALLS, LOST_LINK)
    figures: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in measures}
    for program in stage.ours * min(stage.sizes.rounds, 3):
        daemon = stage.contender(hardware, program)
        figures[START][daemon.name].append(daemon.start())
        time.sleep(stage.sizes.pause)
        figures[MEMORY][daemon.name].append(daemon.memory()[0])
        reads = daemon.reads()
        figures[LOST_LINK][daemon.name].append(_unplug(daemon, hardware, pf))
        figures[READ_CALLS][daemon.name].append(daemon.reads() - reads)
        daemon.kill()
        stage.plane.kube.delete("ResourceSlice")
        hardware.set_carrier(pf, True)
    return figures


def scale(stage: Stage) -> list[Line]:
    results = []
    for vfs in stage.sizes.scale:
        with stage.inner() as inner:
            results.append(_at_scale(inner, vfs))
    few, many = stage.sizes.scale
    lines = []
    for name in results[0]:
        small, large = (each[name] for each in results)
        if name in (START, MEMORY, READ_CALLS):
            times = median(large[OURS]) / median(small[OURS])
            remark = f"{number(times)} x that at {few:,}"
        else:
            remark = f"{number(max(large[OURS]))} ms at worst"
        lines.append(Line(name.format(f"{few:,}"), small))
        lines.append(Line(name.format(f"{many:,}"), large, remark))
    return lines


def change(stage: Stage) -> list[Line]:
    """Each PF is used once, because a link that comes back is held down for a while."""
    hardware = stage.hardware(vfs=16, cards=4)
    daemon = stage.contender(hardware)
    daemon.start()
    added, unplugged = [], []
    for pf in hardware.pfs[: stage.sizes.rounds]:
        time.sleep(stage.sizes.pause)
        added.append(_until_slice_changes(daemon, functools.partial(hardware.set_vfs, pf, 3)))
        time.sleep(stage.sizes.pause)
        unplugged.append(_unplug(daemon, hardware, pf))
    return [
        Line(f"{what} to its slice, ms", {OURS: times}, f"{number(max(times))} ms at worst")
        for what, times in (("A new VF", added), ("A lost link", unplugged))
    ]


def fleet(stage: Stage) -> list[Line]:
    sizes, hardware = stage.sizes, stage.hardware(vfs=16)
    daemons = [stage.contender(hardware) for _ in range(sizes.fleet)]

    def start_all() -> Counter[str]:
        for each in daemons:
            each.launch()
        for each in daemons:
            each.register()
            with each.watch() as events:
                each.await_devices(events)
        return stage.settled_requests()

    stage.forget_requests()
    first = start_all()
    for each in daemons:
        each.kill()
    again = start_all()
    return [
        requests_line(f"Requests of each of {sizes.fleet} daemons, new node", first, sizes.fleet),
        requests_line("Requests of each, restarted", again, sizes.fleet),
    ]


def idle(stage: Stage) -> list[Line]:
    """All run side by side at their default limits, several of each for several first prepares."""
    sizes, hardware = stage.sizes, stage.hardware(stage.sizes.devices)
    programs = [each for each in stage.programs if each.throttled or not each.raise_limits]
    running = [stage.contender(hardware, each) for each in programs * sizes.rounds]
    for each in running:
        each.start()
    time.sleep(sizes.idle_seconds / 20)
    stage.forget_requests()
    before = [each.cpu_time() for each in running]
    time.sleep(sizes.idle_seconds)
    span = f"{sizes.idle_seconds:g} s idle"
    cpu, first = defaultdict(list), defaultdict(list)
    for each, was in zip(running, before, strict=True):
        cpu[each.name].append(each.cpu_time() - was)
    counts = {each.name: stage.requests(each) for each in programs}
    for each in random.sample(running, len(running)):
        claim = each.claim(0)
        time.sleep(0.2 * sizes.pause)
        first[each.name].append(each.client.call(PREPARE, claim))
    writes = {
        name: [sum(n for kind, n in kinds.items() if not kind.startswith(READS)) / sizes.rounds]
        for name, kinds in counts.items()
    }
    requests = requests_line(f"API requests in {span}", counts[OURS], sizes.rounds)
    requests.cells = {name: [each.total() / sizes.rounds] for name, each in counts.items()}
    nic_peers = [each.name for each in stage.peers if each.reads_sys]
    return [
        Line(f"CPU time in {span}, ms", cpu, against(cpu, nic_peers)),
        Line(f"API writes in {span}", writes),
        requests,
        Line(
            "The first prepare after that, ms",
            first,
            against(first, [it.name for it in stage.peers]),
        ),
    ]
