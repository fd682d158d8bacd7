"""Measures nicdra, and any other DRA plugins, in a lab and prints one table."""

import argparse
import os
import sys
import time
from pathlib import Path

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # its handlers can stall subprocess; before import

from bench import attach, burst, calls, dumps, footprint, overview, real_pods, settings, table
from bench.programs import NICDRA, at_commit, read_peers
from bench.stage import Stage, disk_folder
from lab import isolation
from lab.control_plane import ControlPlane
from lab.pods import use_new_namespace
from lab.util import BUILD, LabError

ROWS = {
    "prepare": calls.one_at_a_time,
    "settings": settings.vf_settings,
    "burst": burst.burst,
    "loaded": calls.with_many_prepared,
    "scale": footprint.scale,
    "change": footprint.change,
    "hook": attach.hook,
    "verify": attach.verify,
    "carrier": attach.carrier,
    "pod": real_pods.start,
    "deletion": real_pods.end,
    "fleet": footprint.fleet,
    "idle": footprint.idle,
    "status": overview.status,
    "import": dumps.import_dumps,
}
SLOW_ROWS = ("settings", "idle", "status")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--baseline", help="a commit whose programs are measured beside today's")
    parser.add_argument("--peers", type=Path, help="a TOML file that describes other plugins")
    choices = f"any of {', '.join(ROWS)}; default: all but {', '.join(SLOW_ROWS)}"
    parser.add_argument("rows", nargs="*", help=choices)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if not isolation.inside():
        parser.error("this changes links and mounts: run it with make bench")
    baseline = at_commit(options.baseline) if options.baseline else None
    programs = [NICDRA, *([baseline] if baseline else [])]
    programs += read_peers(options.peers) if options.peers else []
    lines: list[table.Line] = []
    with disk_folder(BUILD / "bench") as disk, ControlPlane() as plane:
        use_new_namespace(plane)
        try:
            for name in options.rows or [each for each in ROWS if each not in SLOW_ROWS]:
                start, load = time.monotonic(), os.getloadavg()[0]
                with Stage(plane, disk, programs, baseline=baseline) as stage:
                    lines += ROWS[name](stage)
                took = time.monotonic() - start
                print(f"{name}: {took:.0f} s, from a load of {load:.1f}", file=sys.stderr)
        except KeyboardInterrupt:
            raise LabError("interrupted") from None
        finally:  # a row that fails does not cost the finished ones
            names = [each.name for each in programs]
            print(table.render(lines, names, baseline.name if baseline else ""))
    return 0


if __name__ == "__main__":
    isolation.exit_with(main)
