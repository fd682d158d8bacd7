"""The unit tests, linked from the objects of the arm64 programs and run under qemu-user."""

import functools
import os
import re

import pytest

from lab.util import BUILD, ROOT, run

PROGRAMS = sorted(path.stem for path in ROOT.glob("tests/unit/test_*.c"))
# Cases that need what qemu-user lacks: the reason, and what their output then shows.
BEYOND_EMULATION = {
    ("test_inventory", "unreadable_record_withholds_its_device"): (
        "qemu-user does not pass RTM_GETNSID to the kernel",
        "other namespaces: send a netlink request: Operation not supported",
    ),
    ("test_process", "a_missing_program_does_not_start"): (
        "qemu-user turns vfork into fork, so posix_spawn cannot report a failed exec",
        "!= 0xfffffffffffffffe",  # a PID in place of -ENOENT
    ),
}

pytestmark = pytest.mark.usefixtures("in_lab")


@functools.cache
def emulate(program):
    """Return the exit status, the whole output, and the output of each case that failed."""
    argv = ["qemu-aarch64", "-L", BUILD / "arm64/sysroot", BUILD / "arm64/unit" / program]
    env = os.environ | {"CMOCKA_MESSAGE_OUTPUT": "STDOUT"}
    done = run("sh", "-c", 'exec "$@" 2>&1', "sh", *argv, check=False, cwd=ROOT, env=env)
    cases = [each.split("\n", 1) for each in done.stdout.split("[ RUN      ] ")[1:]]
    failed = {name: text for name, text in cases if f"[       OK ] {name}\n" not in text}
    return done.returncode, done.stdout, failed


@pytest.mark.parametrize("program", PROGRAMS)
def test_unit_program(program):
    status, output, failed = emulate(program)
    assert re.search(r"\[=+\] .*\b[1-9]\d* test\(s\) run", output), output
    assert [case for case in failed if (program, case) not in BEYOND_EMULATION] == [], output
    assert status == len(failed), output


@pytest.mark.parametrize(("program", "case"), BEYOND_EMULATION)
def test_case_that_emulation_may_not_run(program, case):
    _, output, failed = emulate(program)
    reason, sign = BEYOND_EMULATION[program, case]
    if sign in failed.get(case, ""):
        pytest.skip(f"{program}::{case}: {reason}")
    assert f"[       OK ] {case}\n" in output
