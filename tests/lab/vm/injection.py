"""The fault injector of lab/faults.py, in the guest."""

import shutil
from pathlib import Path

from lab import faults
from lab.vm.guest import SHARE, Guest

TOOL = Path("/run/fault/fault")


def injector_in(guest: Guest) -> faults.Injector:
    shutil.copy(faults.build_tool(), SHARE)
    guest.run("install", "-D", "/share/fault", TOOL)
    return faults.Injector(guest, TOOL)
