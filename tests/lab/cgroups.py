"""Gives a lab cgroups of its own, so that all that its runtime creates can be removed."""

import contextlib
import errno
import fcntl
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.util import run, wait_for

TOP = Path("/sys/fs/cgroup")
PREFIX = "nicdra-lab-"


@dataclass
class Hierarchy:
    mount: Path
    kind: str  # "cgroup" or "cgroup2"
    options: str
    parent: Path  # where a lab's cgroup goes


def hierarchies() -> list[Hierarchy]:
    """List the mounted hierarchies of either version."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {name: path for _, names, path in lines for name in names.split(",")}
    found = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        root, mount, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        if kind not in ("cgroup", "cgroup2") or not mount.is_relative_to(TOP):
            continue
        names = [name for name in options.split(",") if name in own]
        # Version 2 gives no controllers to the children of a cgroup that holds processes.
        parent = mount / os.path.relpath(own[names[0]], root) if names else mount
        found[mount] = Hierarchy(mount, kind, ",".join(names), parent)
    return list(found.values())


def _remove(cgroup: Path) -> bool:
    try:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.ENOENT):
            raise
    return not cgroup.exists()


@contextlib.contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def private() -> Iterator[list[Path]]:
    """Make one cgroup in each hierarchy, and remove it with its children afterwards.

    A lab holds a lock on its cgroups, so one that is not locked was left by a killed lab.
    """
    name = PREFIX + secrets.token_hex(4)
    made = []
    with contextlib.ExitStack() as stack:
        for parent in (each.parent for each in hierarchies()):
            cgroup = parent / name
            with _locked(parent / "cgroup.procs"):  # the parent may be an outer lab's
                for other in parent.glob(f"{PREFIX}*"):
                    with contextlib.suppress(OSError), _locked(other, fcntl.LOCK_NB):
                        _remove(other)
                cgroup.mkdir()
                stack.enter_context(_locked(cgroup))
            stack.callback(_remove_when_empty, cgroup)
            if (parent / "cgroup.clone_children").exists():  # a version 1 cpuset starts empty
                for setting in parent.glob("cpuset.[cm][pe][um]s"):
                    (cgroup / setting.name).write_text(setting.read_text())
            made.append(cgroup)
        yield made


def _remove_when_empty(cgroup: Path) -> None:
    wait_for(lambda: _remove(cgroup), f"the processes in {cgroup} to end")


def mount_again(mounted: list[Hierarchy]) -> None:
    """On a fresh /sys in a cgroup namespace, mount the hierarchies from the namespace's root."""
    unified = any(each.mount == TOP for each in mounted)
    if not unified:
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", TOP)
    for each in mounted:
        each.mount.mkdir(exist_ok=True)
        run("mount", "-t", each.kind, "-o", each.options or "rw", each.kind, each.mount)
        for name in each.options.split(",") if "," in each.options else []:
            (TOP / name).symlink_to(each.mount.name)
    if unified:
        (TOP / "lab").mkdir()
        (TOP / "lab/cgroup.procs").write_text("0")
        controllers = (TOP / "cgroup.controllers").read_text().split()
        (TOP / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
