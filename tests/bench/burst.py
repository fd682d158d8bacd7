"""The row about a new process that gets a node's worth of claims at once."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bench.calls import Figures
from bench.client import PREPARE
from bench.contender import Contender
from bench.programs import Program
from bench.stage import Stage
from bench.table import Line, against, join
from lab.claims import Claim


def _rounds(stage: Stage, programs: Sequence[Program], devices: int) -> dict[str, Figures]:
    sizes, hardware = stage.sizes, stage.hardware(devices)
    figures: dict[str, Figures] = defaultdict(lambda: defaultdict(list))

    def ready(contender: Contender) -> list[list[Claim]]:
        figures["start"][contender.name].append(contender.start())
        return [[contender.claim(index)] for index in range(sizes.burst)]

    def measure(contender: Contender, calls: list[list[Claim]]) -> None:
        name, client = contender.name, contender.client
        time.sleep(sizes.pause * (2 if contender.program.throttled else 0.2))  # a full bucket
        if ours := contender.program in stage.ours:
            figures["empty"][name].append(client.call_together(PREPARE, [[]] * sizes.burst))
        before = contender.cpu_time()
        figures["last"][name].append(client.call_together(PREPARE, calls))
        for [claim] in calls if ours else []:  # it writes these after answering
            contender.await_status(claim)
        time.sleep(2 * sizes.pause)
        figures["cpu"][name].append((contender.cpu_time() - before) / sizes.burst)
        for kind, value in zip(("Anonymous", "Resident"), contender.memory(), strict=True):
            figures[kind][name].append(value)
        contender.kill()

    free = [each for each in programs if not each.throttled]
    for _ in range(sizes.rounds):
        for program in random.sample(free, len(free)):
            contender = stage.contender(hardware, program)
            measure(contender, ready(contender))
    # These only wait for their limiters, for up to a minute: so once, and side by side.
    slow = [stage.contender(hardware, each) for each in programs if each.throttled]
    with ThreadPoolExecutor() as pool:
        list(pool.map(measure, slow, [ready(each) for each in slow]))
    return figures


def burst(stage: Stage) -> list[Line]:
    sizes = stage.sizes
    with stage.inner() as inner:
        figures = _rounds(inner, stage.programs, sizes.devices)
    with stage.inner() as inner:  # ours alone: a plugin that writes one slice cannot have so many
        large = _rounds(inner, stage.ours, sizes.many_devices)

    peers = [each.name for each in stage.peers]
    throttled = [each.name for each in stage.peers if each.throttled]
    raised = [name for name in peers if name not in throttled]
    last, start = figures["last"], figures["start"]
    remark = join(against(last, raised), against(last, throttled))
    lines = [
        Line(f"{sizes.burst} claims at once, ms", last, remark),
        Line(f"{sizes.burst} calls with no claim at once, ms", figures["empty"]),
        Line("CPU time for each of those claims, ms", figures["cpu"]),
        Line("Start to registered and published, ms", start, against(start, peers)),
    ]
    for kind in ("Anonymous", "Resident"):
        remark = against(figures[kind] | large[kind], peers)
        lines.append(Line(f"{kind} memory, {sizes.devices} devices, MiB", figures[kind]))
        lines.append(Line(f"{kind} memory, {sizes.many_devices} devices, MiB", large[kind], remark))
    return lines
