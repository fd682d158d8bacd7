"""What tests/run-vm runs, first outside the lab and then inside it."""

import os
import subprocess
import sys
from typing import NoReturn

from lab import isolation, released, suite, tools
from lab.util import ROOT
from lab.vm import modules, selinux
from lab.vm.guest import FOLDER, SSH, Guest
from lab.vm.image import image

WELCOME = f"""\
The guest runs until you leave this shell. Logs are in {FOLDER}.
  guest [COMMAND]          a shell, or one command, in the guest
  tests/run-vm -x -k NAME  run tests against it; after a failure it stays as it is"""


def shell() -> int:
    Guest().boot()
    command = FOLDER / "bin/guest"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec {" ".join(SSH)} guest "$@"\n')
    command.chmod(0o755)
    print(WELCOME, flush=True)
    path = f"{command.parent}:{os.environ['PATH']}"
    return subprocess.call(["bash"], cwd=ROOT, env={**os.environ, "PATH": path})


def test(arguments: list[str]) -> int:
    options = ["-o", "testpaths=tests/vm", "--verbose"]
    for each in arguments:
        options += ["-m", "quick"] if each == "--quick" else [each]
    counts = suite.run_pytest(options)
    print(suite.summary(counts))
    return int(counts["failed"] > 0)


def with_released(revision: str, arguments: list[str]) -> NoReturn:
    """Start over with that commit's programs. BUILD is read when the lab's modules are imported."""
    env = {**os.environ, "BUILD": str(released.programs(revision))}
    os.execve(sys.executable, [sys.executable, "-B", "-m", "lab.vm", *arguments], env)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--released"] and arguments[1:]:
        with_released(arguments[1], arguments[2:])
    if isolation.inside():
        return shell() if arguments == ["--shell"] else test(arguments)
    if os.geteuid() == 0:  # building takes root, which `isolation.main` gets by starting over
        image()
        modules.imitation()
        if "--quick" not in arguments:
            selinux.policy()
            modules.iommufd()
        if "--fetch" in arguments:
            return 0
    isolation.main([isolation.PYTHON, "-m", "lab.vm", *arguments], [tools.MAIN])


isolation.exit_with(lambda: main(sys.argv[1:]))
