"""Takes a claim through its life again and again, with a fault at each step in turn.

The steps are what fault.c sees in a run without faults, so a new one needs no change here.
"""

import contextlib
import errno
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grpc

from lab.claims import Claim
from lab.netns import Netns
from lab.plugin import Plugin
from lab.util import Service, run, scratch, wait_for

PHASES = ("prepare", "attach", "unprepare")
THREADS = {"attach": "nicdra-hook", "early": "early-moves"}  # where not named as their phase
WHOLE = os.environ.get("NICDRA_FAULTS") == "all"


@dataclass(frozen=True)
class Fault:
    name: str
    errno: int  # 0 kills
    lasting: bool = False  # later steps fail too, so the rollback does
    times: int = 1  # or else this many steps in a row


KILL = Fault("SIGKILL", 0)
ERRORS = [
    *(Fault(name, getattr(errno, name)) for name in ("ENOSPC", "EIO", "EROFS", "EPERM")),
    Fault("lasting EIO", errno.EIO, lasting=True),
]


def trials(step: int) -> list[tuple[Fault, bool]]:
    """Return a step's faults, each with whether the pod is then started or given up."""
    if WHOLE:
        errors = [(fault, (step + turn) % 2 == 0) for turn, fault in enumerate(ERRORS)]
        return [(KILL, True), (KILL, False), *errors]
    return [(KILL, step % 2 == 0), (ERRORS[step % len(ERRORS)], step % 2 == 1)]


@contextlib.contextmanager
def noting(fault: Fault, number: int, step: str, goes_on: bool) -> Iterator[None]:
    """Add to an error which trial it is from."""
    try:
        yield
    except Exception as error:
        sequel = "started" if goes_on else "given up"
        error.add_note(f"{fault.name} at step {number} ({step}); the pod is {sequel}")
        raise


@functools.cache
def build_tool() -> Path:
    """Static, so that it runs in the VM too."""
    tool, source = scratch("fault") / "fault", Path(__file__).with_name("fault.c")
    run("gcc", "-static", "-pthread", "-D_GNU_SOURCE", source, "-o", tool)
    return tool


class Injector:
    """Steers the programs that were started under `wrapper` on `machine`."""

    def __init__(self, machine: Netns, tool: Path) -> None:
        self._machine = machine
        self._folder = tool.parent
        self.wrapper = [tool, tool.parent]
        self.hook_wrapper = f"{tool} {tool.parent}"
        self.steps: list[str] = []

    def _sh(self, script: str, *argv: str | Path) -> str:
        return self._machine.run("sh", "-ec", f'cd "$0"; {script}', self._folder, *argv).stdout

    @contextlib.contextmanager
    def armed(self, phase: str, step: int, fault: Fault) -> Iterator[None]:
        """Step 0 never comes. Afterwards `steps` has those that did."""
        last = 1_000_000 if fault.lasting else step and step + fault.times - 1
        thread = THREADS.get(phase, phase)
        self._sh(': >steps; echo "$1" >plan', f"{thread} {step} {last} {fault.errno}")
        try:
            yield
        finally:
            self.steps = self._sh("rm plan; cat steps").splitlines()

    def seen(self) -> str:
        """Return the steps so far, while it is armed."""
        return self._sh("cat steps")


@dataclass
class Sweep(ABC):
    """A subclass says how to look at its machine. `rival` wants one of `claim`'s devices."""

    injector: Injector
    daemon: Service
    plugin: Plugin
    claim: Claim
    rival: Claim

    @abstractmethod
    def start_daemon(self) -> None:
        """Start it, and with that its hook, under the injector."""

    @abstractmethod
    def start_container(self, cdi_ids: list[str]) -> str:
        """Return the hook's error, or ""."""

    @abstractmethod
    def host_state(self) -> set[str]:
        """Return all that unprepare must give back, and whatever is left of the claim."""

    @abstractmethod
    def pod_state(self) -> set[str]:
        """Return all that the pod has of the claim."""

    @abstractmethod
    def has_state(self, path: str) -> bool:
        """Tell whether the daemon's state folder has that file."""

    @abstractmethod
    def check_pod(self) -> None:
        """Assert that the pod has what the claim asks for; later runs must equal this one."""

    def renew(self) -> None:  # noqa: B027
        """Undo what a trial may leave where no program can see it, and that changes the steps."""

    def takes(self, step: str) -> bool:
        """Tell whether to try that step, in a sweep that leaves some to another."""
        return True

    def _do(self, phase: str) -> str:
        if phase == "attach":
            return self.start_container(self._ids)
        if phase == "unprepare":
            return self.plugin.unprepare_all(self.claim)[0]
        [answer] = self.plugin.prepare_all(self.claim)
        assert answer.error or answer.cdi_ids == self._ids
        return answer.error

    def _must(self, *phases: str) -> None:
        for phase in phases:
            error = self._do(phase)
            assert not error, f"{phase} failed: {error}"
            if phase == "attach":
                self._expect("pod")
            if phase == "unprepare":
                self._expect("host")

    def _expect(self, side: str) -> None:
        """The kernel takes a moment over carrier and link-local addresses."""
        look, wanted = self._sides[side]

        def difference() -> str:
            now = look()
            lines = [f"- {each}" for each in wanted - now] + [f"+ {each}" for each in now - wanted]
            return "\n".join([f"the {side} to be as in a run without faults:", *sorted(lines)])

        wait_for(lambda: look() == wanted, difference)

    def _lead_up_to(self, phase: str) -> None:
        """Unprepare has a step more until the daemon has taken the hook's marker."""
        self._must(*PHASES[: PHASES.index(phase)])
        if phase == "unprepare":
            marker = f"attached/{self.claim.uid}"
            wait_for(lambda: not self.has_state(marker), "the daemon to notice the attach")

    def _learn(self, phase: str) -> list[str]:
        self._sides = {"host": (self.host_state, self.host_state())}
        self.renew()
        self._ids = self.plugin.prepare(self.claim).cdi_ids
        assert not self._do("attach")
        self.check_pod()
        self._sides["pod"] = (self.pod_state, self.pod_state())
        self._must("unprepare")
        self._lead_up_to(phase)
        with self.injector.armed(phase, 0, KILL):
            assert not self._do(phase)
        self._must("unprepare")
        return self.injector.steps

    def _check_owner(self) -> None:
        """Either the claim still holds its devices, or they are as good as new."""
        if self.has_state(f"claims/{self.claim.uid}.json"):
            assert f"held by claim {self.claim.namespace}/" in self.plugin.refusal(self.rival)
        else:
            self.plugin.prepare(self.rival)
            assert "held by claim" in self.plugin.refusal(self.claim)
            self.plugin.unprepare(self.rival)

    def _trial(self, phase: str, step: int, fault: Fault, goes_on: bool) -> None:
        self.renew()
        self._lead_up_to(phase)
        kills_daemon = fault is KILL and phase != "attach"
        with self.injector.armed(phase, step, fault):
            try:
                error = self._do(phase)
            except grpc.RpcError:
                if not kills_daemon:
                    raise
                error = "killed"
        assert len(self.injector.steps) >= step, "the step never came"
        assert error or fault is not KILL
        if kills_daemon:
            self.daemon.wait()
            self.start_daemon()

        if not error:  # Then it must be true, with no second try.
            if phase != "prepare":
                self._expect("pod" if phase == "attach" else "host")
            self._must(*PHASES[PHASES.index(phase) + 1 :])
            return
        if fault is not KILL:
            assert os.strerror(fault.errno) in error or "busy" in error, f"no cause in: {error}"
            if phase == "prepare" and not fault.lasting:
                self._expect("host")  # A kubelet need not unprepare what failed.
        self._check_owner()
        if goes_on:  # After a failed hook the kubelet starts the container again, and no more.
            self._must(*PHASES[phase == "attach" : 2])
        self._must("unprepare")

    def run(self, phase: str) -> list[str]:
        """Try every step of a phase, print the figures, and return the steps."""
        self.start_daemon()
        steps, kills, errors = self._learn(phase), 0, 0
        for number, step in enumerate(steps, 1):
            for fault, goes_on in trials(number) if self.takes(step) else []:
                with noting(fault, number, step, goes_on):
                    self._trial(phase, number, fault, goes_on)
                kills, errors = kills + (fault is KILL), errors + (fault is not KILL)
        print(f"{phase}: {len(steps)} steps, {kills} kills, {errors} injected errors")
        return steps
