"""The rows about one prepare or unprepare at a time."""

import contextlib
import functools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import median

from bench.client import PREPARE, UNPREPARE
from bench.contender import Contender
from bench.floor import Floor
from bench.stage import Stage
from bench.table import FLOOR, OURS, Line, against, join, number, p99
from lab.claims import Claim
from lab.util import scratch

GAP = 0.02  # seconds between calls, in which a plugin's background work ends
ROUND = 0.4  # seconds: two requests a round stay within client-go's default of five a second
WARM_UP = 3
Figures = dict[str, list[float]]


def interleave(
    steps: Mapping[str, Callable[[Claim], float]],
    claims: Mapping[str, Claim],
    figures: Figures,
    gap: float,
) -> None:
    """Take one figure of each, in an order that favours none."""
    for name in random.sample(list(steps), len(steps)):
        time.sleep(gap)
        figures[name].append(steps[name](claims[name]))


def _steps(contenders: Mapping[str, Contender], method: str) -> dict[str, Callable[[Claim], float]]:
    return {name: functools.partial(each.client.call, method) for name, each in contenders.items()}


def one_at_a_time(stage: Stage) -> list[Line]:
    hardware, gap = stage.hardware(stage.sizes.devices), GAP * stage.sizes.pause
    running = {each.name: stage.contender(hardware, each) for each in stage.programs}
    for each in running.values():
        each.start()
    floor = Floor(stage.plane, stage.folder(), scratch("cdi"))
    stage.enter_context(contextlib.closing(floor))
    prepares = _steps(running, PREPARE) | {FLOOR: floor.prepare}
    unprepares = _steps(running, UNPREPARE) | {FLOOR: floor.unprepare}
    period = ROUND * any(each.throttled for each in stage.peers)
    prepare: Figures = defaultdict(list)
    unprepare: Figures = defaultdict(list)
    empty: Figures = defaultdict(list)
    own_cost: list[float] = []
    for index in range(-WARM_UP, stage.sizes.calls):
        end = time.monotonic() + period * stage.sizes.pause
        claims = {name: running.get(name, running[OURS]).claim(index) for name in prepares}
        interleave(prepares, claims, prepare, gap)
        interleave(unprepares, claims, unprepare, gap)
        time.sleep(gap)
        empty[OURS].append(running[OURS].client.call(PREPARE))
        own_cost.append(running[OURS].client.cpu_time)
        time.sleep(max(0, end - time.monotonic()))
    for samples in (*prepare.values(), *unprepare.values(), *empty.values()):
        del samples[:WARM_UP]

    rivals = [each.name for each in stage.peers]
    remark = join(against(prepare, [FLOOR]), against(prepare, rivals))
    return [
        Line("Prepare, ms", prepare, remark),
        Line("Prepare p99, ms", {name: [p99(samples)] for name, samples in prepare.items()}),
        Line("Unprepare, ms", unprepare, against(unprepare, rivals)),
        Line("A call with no claim, ms", empty),
        Line("Of that, the client's CPU time, ms", {OURS: own_cost}),
    ]


def with_many_prepared(stage: Stage) -> list[Line]:
    sizes, spare = stage.sizes, 8
    hardware = stage.hardware(sizes.prepared + spare)
    running = {"none": stage.contender(hardware), f"{sizes.prepared:,}": stage.contender(hardware)}
    for each in running.values():
        each.start()
    _, full = running.values()
    for index in range(sizes.prepared):
        full.client.call(PREPARE, claim := full.claim(spare + index))
    full.await_status(claim)
    prepare: Figures = defaultdict(list)
    for index in range(sizes.calls):
        claims = {name: each.claim(index % spare) for name, each in running.items()}
        interleave(_steps(running, PREPARE), claims, prepare, GAP * sizes.pause)
        interleave(_steps(running, UNPREPARE), claims, defaultdict(list), GAP * sizes.pause)
    lines = [Line(f"Prepare with {name} prepared, ms", {OURS: prepare[name]}) for name in running]
    without, loaded = (median(prepare[name]) for name in running)
    lines[1].remark = f"{number(loaded / without)} x the time with none"
    return lines
