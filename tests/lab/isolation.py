"""Runs a command in private mount, network, PID, IPC, UTS and cgroup namespaces.

Inside, the host name is NODE, /run, /var/lib and /var/log are empty, and there is no way out
to a network. When the command ends, so does everything that it started.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from lab import cgroups, metadata, tools
from lab.util import (
    BUILD,
    CACHE,
    COMMON,
    NODE,
    NODE_ADDRESS,
    ROOT,
    SHARED,
    WORK,
    Arg,
    LabError,
    run,
)

PYTHON = "/usr/bin/python3"
CLONE_NEWCGROUP = 0x02000000
GRACE_SECONDS = 10
KUBELET_SYSCTLS = (
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
)


def inside() -> bool:
    return os.environ.get("NICDRA_LAB") == "1"


def _environment() -> dict[str, str]:
    return {
        "BUILD": str(BUILD),
        "HELM": run(ROOT / "packaging/helm", "--which").stdout.strip(),
        "NICDRA_CACHE": str(CACHE),
        "NICDRA_PROGRAMS": ":".join(map(str, tools.named_folders())),
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": str(ROOT / "tests"),
    }


def main(argv: Sequence[Arg], releases: Sequence[str] = ()) -> NoReturn:
    """Be a script's whole body: fetch `releases`, become root, and run `argv` in a new lab."""

    def body() -> int:
        if releases:
            tools.fetch(releases)
        if os.geteuid() != 0:
            kept = {key: value for key, value in os.environ.items() if key.startswith("NICDRA_")}
            settings = [f"{key}={value}" for key, value in (kept | _environment()).items()]
            os.execvp("sudo", ["sudo", "env", *settings, *sys.orig_argv])
        return run_isolated(argv)

    exit_with(body)


def cli() -> NoReturn:
    """Be tests/lab/enter."""
    if len(sys.argv) < 3:
        print("usage: tests/lab/enter all|main|none|RELEASE[,...] COMMAND...", file=sys.stderr)
        sys.exit(2)
    exit_with(lambda: main(sys.argv[2:], tools.parse_releases(sys.argv[1])))


def fetch_cli() -> NoReturn:
    """Be tests/lab/fetch."""

    def body() -> int:
        releases = tools.parse_releases(",".join(sys.argv[1:]) or tools.demo_release())
        tools.fetch(releases)
        if sys.argv[1:] == ["all"]:
            tools.prometheus("")
            tools.lldpd()
            metadata.fetch()  # after Kubernetes, whose compiled packages it shares
        print(",".join(releases))
        return 0

    exit_with(body)


def run_isolated(argv: Sequence[Arg]) -> int:
    """Run `argv` in a new lab, as root, and return its exit status."""
    # The lab has no network, and a proxy would only hide its own servers.
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    env |= _environment()
    unshare = ["setpriv", "--pdeathsig", "KILL", "unshare", "--mount", "--net", "--pid", "--ipc"]
    unshare += ["--uts", "--fork", "--kill-child", "--mount-proc"]
    interrupted: list[int] = []
    lab: subprocess.Popen[bytes] | None = None

    def on_signal(number: int, _: object) -> None:
        # The terminal sends Ctrl-C to the command too, which gets a moment to sum up.
        if number == signal.SIGINT and not interrupted:
            signal.alarm(GRACE_SECONDS)
        elif lab:
            lab.kill()
        interrupted.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, on_signal)
    with cgroups.private() as own:
        env["NICDRA_CGROUPS"] = ":".join(map(str, own))
        if not interrupted:
            lab = subprocess.Popen([*unshare, PYTHON, "-m", __name__, *map(str, argv)], env=env)
        status = lab.wait() if lab else 1
    return 128 + interrupted[0] if interrupted else status


def _private_cgroups_and_sysfs() -> None:
    mounted = cgroups.hierarchies()
    for cgroup in filter(None, os.environ.pop("NICDRA_CGROUPS").split(":")):
        Path(cgroup, "cgroup.procs").write_text("0")
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWCGROUP):
        raise LabError(f"cannot make a cgroup namespace: {os.strerror(ctypes.get_errno())}")
    run("umount", "--lazy", "/sys")
    run("mount", "-t", "sysfs", "sysfs", "/sys")  # this one shows the lab's own links
    cgroups.mount_again(mounted)


def _private_folders() -> None:
    hidden = ("/run", "/var/lib", "/var/log")
    needed = (ROOT, BUILD, CACHE, COMMON, SHARED, Path("/var/lib/dpkg"), *tools.named_folders())
    kept = {
        path: os.open(path, os.O_PATH)
        for path in (each.resolve() for each in needed if each.exists())
        if any(path.is_relative_to(folder) for folder in hidden)
    }
    for folder in hidden:
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for path, descriptor in kept.items():
        path.mkdir(parents=True, exist_ok=True)
        run("mount", "--no-canonicalize", "--rbind", f"/proc/1/fd/{descriptor}", path)
        os.close(descriptor)
    (WORK / "tmp").mkdir(parents=True, exist_ok=True)  # a kept folder may be in an outer lab's
    (WORK / "masks").mkdir()
    run("mount", "--make-rshared", "/")


def _mask(path: Path, content: str) -> None:
    copy = WORK / "masks" / path.name
    copy.write_text(content)
    if not path.exists() and path.resolve().is_relative_to("/run"):  # systemd's resolv.conf
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        path.resolve().touch()
    if path.exists():
        run("mount", "--bind", copy, path)


def _private_network() -> None:
    Path("/proc/sys/kernel/hostname").write_text(NODE)
    _mask(Path("/etc/hosts"), f"127.0.0.1 localhost\n{NODE_ADDRESS} {NODE}\n")
    _mask(Path("/etc/resolv.conf"), "nameserver 127.0.0.1\n")  # refused at once, not timed out
    commands = [
        "link set lo up",
        "link add uplink up type veth peer name uplink-peer",
        "link set uplink-peer up",
        f"address add {NODE_ADDRESS}/24 dev uplink",
        "route add default dev uplink",
    ]
    run("ip", "-batch", "-", input="\n".join(commands) + "\n")


def _be_init(argv: list[str]) -> int:
    """Set the namespaces up, start the command, and reap orphans until it ends."""
    if os.getpid() != 1:
        raise LabError("this changes mounts and links, so it runs only as a new lab's init")
    _private_cgroups_and_sysfs()
    _private_folders()
    for key in KUBELET_SYSCTLS:  # the kubelet would set these for the whole machine
        if (path := Path("/proc/sys", key)).exists():
            _mask(path, path.read_text())
    _private_network()
    signal.signal(signal.SIGINT, lambda *_: None)
    env = {**os.environ, "NICDRA_LAB": "1", "TMPDIR": str(WORK / "tmp")}
    command = subprocess.Popen(argv, env=env)
    while (ended := os.wait())[0] != command.pid:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def exit_with(body: Callable[[], int]) -> NoReturn:
    """Exit with `body`'s status, turning a LabError or Ctrl-C into a message and a status."""
    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.exit(body())
        except LabError as error:
            sys.exit(f"lab: {error}")
    sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    exit_with(lambda: _be_init(sys.argv[1:]))
