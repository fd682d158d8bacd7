"""Runs floor.c."""

import functools
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from lab.claims import Claim
from lab.control_plane import ControlPlane
from lab.util import NODE_ADDRESS, Arg, LabError, run, scratch


@functools.cache
def build_tool() -> Path:
    tool, source = scratch("floor") / "floor", Path(__file__).with_name("floor.c")
    run("gcc", "-O2", source, "-lssl", "-lcrypto", "-o", tool)
    return tool


class Floor:
    """`command` turns the tool's arguments into a command, to run it on another machine."""

    def __init__(
        self,
        plane: ControlPlane,
        state_dir: Path,
        cdi_dir: Path,
        command: Callable[[list[Arg]], Sequence[Arg]] = lambda argv: [build_tool(), *argv],
    ) -> None:
        self._kube = plane.kube
        argv = command([f"{NODE_ADDRESS}:{plane.port}", plane.ca, state_dir, cdi_dir])
        self._process = subprocess.Popen(
            list(map(str, argv)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        print(plane.plugin_token(), file=self._process.stdin, flush=True)

    def _time(self, *words: str) -> float:
        print(*words, file=self._process.stdin, flush=True)
        if not self._process.stdout or not (answer := self._process.stdout.readline()):
            raise LabError(f"the floor could not {words[0]}")
        return float(answer)

    def prepare(self, claim: Claim) -> float:
        """Time one GET on a kept-alive connection, one durable record and one CDI file."""
        return self._time("prepare", claim.uid, self._kube.path("ResourceClaim", claim.name))

    def unprepare(self, claim: Claim) -> float:
        """Time the removal of the CDI file, and the durable removal of the record."""
        return self._time("unprepare", claim.uid)

    def close(self) -> None:
        self._process.communicate()
