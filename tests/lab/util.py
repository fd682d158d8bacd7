"""Paths, commands, background services and polling, for the whole lab."""

import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
CACHE = Path(os.environ.get("NICDRA_CACHE") or Path.home() / ".cache/nicdra").absolute()
SHARED = ROOT.parent / "shared"  # optional test data that is not part of the project
WORK = Path("/run/lab")  # a tmpfs that ends with the lab
COMMON = Path("/run/lab-common")  # if a lab makes this, the labs inside it see it too

DRIVER = "nic.dra"
NODE = "node-a"
NODE_ADDRESS = "198.18.0.2"
# One set for all the tests that need any of them, since each set costs a cluster start.
GATES = ("DRAConsumableCapacity", "DRADeviceTaints", "DRAPartitionableDevices")
PATIENCE = float(os.environ.get("NICDRA_PATIENCE", "120"))

Json = dict[str, Any]
Arg = str | int | Path
T = TypeVar("T")


class LabError(Exception):
    """Something that the lab did has failed; the message says what."""


def run(
    *argv: Arg, check: bool = True, timeout: float | None = 600, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run a command and capture its output. With `check`, a failure raises and quotes it."""
    words = [str(word) for word in argv]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    if check and done.returncode:
        output = (done.stderr or done.stdout).strip()
        raise LabError(f"{shlex.join(words)} exited with {done.returncode}: {output}")
    return done


def wait_for(
    probe: Callable[[], T | None], what: str | Callable[[], str], timeout: float = PATIENCE
) -> T:
    """Poll until `probe` returns something true, and return that.

    `what` names the condition in the error; a function can add the state at that moment.
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return result


def scratch(prefix: str) -> Path:
    """Make a new folder whose path is short enough to hold sockets."""
    return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=WORK))


def free_ports(count: int) -> list[int]:
    """Return different TCP ports on which nothing listens."""
    sockets = [socket.create_server(("", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def accepts(path: Path) -> bool:
    """Tell whether something listens on a Unix socket."""
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def mounts_below(folder: Path) -> list[Path]:
    lines = Path("/proc/self/mountinfo").read_text().splitlines()
    points = (Path(line.split()[4]) for line in lines)
    return [point for point in points if point.is_relative_to(folder.resolve())]


def unmount_below(folder: Path) -> None:
    for point in reversed(mounts_below(folder)):
        run("umount", "--lazy", point, check=False)


class Service:
    """A background program that can be started again; all its runs append to one log."""

    def __init__(self, log_path: Path) -> None:
        self.log_path = log_path
        self.process: subprocess.Popen[bytes] | None = None

    def spawn(self, argv: Sequence[Arg], env: Mapping[str, str] | None = None) -> None:
        """Start the program, with `env` added to the environment."""
        if self.running:
            raise LabError(f"{self.log_path.stem} is running already")
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
                start_new_session=True,  # Ctrl-C in the lab's shell must not reach it
            )

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def wait_until(self, probe: Callable[[], T | None], what: str) -> T:
        """Like `wait_for`, but fail at once, with the log, if the program ends."""

        def alive_and_true() -> T | None:
            result = probe()
            if not result and not self.running:
                raise LabError(f"{self.log_path.stem} ended before {what}:\n{self.tail()}")
            return result

        return wait_for(alive_and_true, lambda: f"{what}:\n{self.tail()}")

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def wait(self) -> int | None:
        """Wait for the end and return the exit status, or None if it never started."""
        try:
            return self.process.wait(PATIENCE) if self.process else None
        except subprocess.TimeoutExpired:
            self.kill()
            raise LabError(f"{self.log_path.stem} did not end:\n{self.tail()}") from None

    def stop(self) -> int | None:
        """End it with SIGTERM and return the exit status."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        return self.wait()

    def kill(self) -> None:
        """End it with SIGKILL."""
        if self.process:
            self.process.kill()
            self.process.wait()
