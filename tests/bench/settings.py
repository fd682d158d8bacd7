"""The row about VF settings, which runs in the VM because it needs a PF that takes them."""

import contextlib
import functools
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import floor
from bench.calls import WARM_UP, Figures, interleave
from bench.client import PREPARE, UNPREPARE, Client
from bench.stage import Stage
from bench.table import FLOOR, OURS, Line, number, p99
from lab.claims import Claims
from lab.node import CDI_DIR
from lab.util import NODE
from lab.vm.guest import SHARE, Guest, remotely
from lab.vm.hardware import GuestHardware, Vf
from lab.vm.node import PROGRAMS, GuestDaemon, install_programs

CONFIGS = {
    "plain": None,
    "with VF settings": {"vf": {"vlan": 100, "spoofCheck": False, "maxTxRateMbps": 300}},
}
GAP = 0.2  # seconds: background work is slow under emulation


def _floor_in(guest: Guest, stage: Stage) -> floor.Floor:
    state_dir, tool = Path("/var/lib/floor"), "/run/floor"
    shutil.copy(floor.build_tool(), SHARE)
    guest.sh(f"install /share/floor {tool}; mkdir -p {state_dir} {CDI_DIR}")
    command = ["env", f"LD_LIBRARY_PATH={PROGRAMS}/lib", tool]
    return floor.Floor(stage.plane, state_dir, CDI_DIR, lambda argv: remotely([*command, *argv]))


def vf_settings(stage: Stage) -> list[Line]:
    plane, guest = stage.plane, Guest().boot()
    stage.callback(guest.qemu.kill)
    install_programs(guest, plane.release)
    GuestHardware(guest).renew()
    plane.add_node()
    stage.callback(plane.kube.delete, "Node", NODE)
    daemon = GuestDaemon(guest, plane)
    stage.callback(daemon.kill)
    daemon.start()
    client = stage.enter_context(contextlib.closing(Client(OURS, daemon.socket)))
    least = stage.enter_context(contextlib.closing(_floor_in(guest, stage)))

    prepares = {name: functools.partial(client.call, PREPARE) for name in CONFIGS}
    unprepares = {name: functools.partial(client.call, UNPREPARE) for name in CONFIGS}
    times: Figures = defaultdict(list)
    for _ in range(WARM_UP + stage.sizes.vm_calls):
        claims = {
            name: Claims(plane.kube).allocated(Vf("pf0", index).device, class_config=config)
            for index, (name, config) in enumerate((CONFIGS | {FLOOR: None}).items())
        }
        interleave({**prepares, FLOOR: least.prepare}, claims, times, GAP)
        times["empty"].append(client.call(PREPARE))
        interleave({**unprepares, FLOOR: least.unprepare}, claims, defaultdict(list), GAP)
    for samples in times.values():
        del samples[:WARM_UP]

    lines = []
    for name in CONFIGS:
        cells = {FLOOR: times[FLOOR], OURS: times[name]}
        own = median(times[name]) - median(times["empty"])  # the floor is timed without SSH
        remark = f"{number(own / median(times[FLOOR]))} x the floor, less the empty call"
        worst = {column: [p99(samples)] for column, samples in cells.items()}
        lines += [Line(f"VM: prepare {name}, ms", cells, remark)]
        lines += [Line(f"VM: prepare {name}, p99, ms", worst)]
    return [*lines, Line("VM: a call with no claim (also SSH), ms", {OURS: times["empty"]})]
