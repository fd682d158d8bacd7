"""What can befall a node under a daemon."""

import contextlib
import os
import resource
import signal
import uuid
from collections.abc import Iterator

from .daemon import Daemon
from .netns import HOST

BOOT_ID = "/proc/sys/kernel/random/boot_id"


@contextlib.contextmanager
def shortage(daemon: Daemon, spare: int) -> Iterator[None]:
    """Leave the daemon only so many free file descriptors."""
    assert daemon.process
    pid = daemon.process.pid
    taken = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    limit = sorted(set(range(200)) - taken)[spare]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)


@contextlib.contextmanager
def frozen(daemon: Daemon) -> Iterator[None]:
    """Stop the daemon, for a change that the test can make only file by file."""
    assert daemon.process
    daemon.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED | os.WNOWAIT)
    try:
        yield
    finally:
        daemon.signal(signal.SIGCONT)


@contextlib.contextmanager
def rebooted(daemon: Daemon) -> Iterator[None]:
    """End the daemon, and leave the lab with no CDI specs and another boot ID."""
    daemon.kill()
    for spec in daemon.cdi_dir.iterdir():
        spec.unlink()
    (daemon.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
    HOST.run("mount", "--bind", daemon.folder / "boot_id", BOOT_ID)
    try:
        yield
    finally:
        HOST.run("umount", "--lazy", BOOT_ID)
