"""The running guest, and commands in it over one shared SSH connection.

It lives at fixed paths in the lab, so a later process can use a guest that an earlier one booted.
"""

import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lab.netns import HOST, Netns
from lab.util import PATIENCE, WORK, Arg, LabError, Service, accepts, run, wait_for
from lab.vm.image import image
from lab.vm.qemu import TAP, Qemu

FOLDER = WORK / "vm"
SHARE = FOLDER / "share"  # the guest's /share
TRANSFER = FOLDER / "transfer"  # its /dev/vdb, for large files: the shared folder is slow
GATEWAY, ADDRESS = "198.51.100.1", "198.51.100.2"  # as in `init`
SSH = ("ssh", "-F", str(FOLDER / "ssh_config"))
BOOT_SECONDS = PATIENCE * 0.75
SSH_CONFIG = f"""\
HostName {ADDRESS}
User root
IdentityFile {FOLDER}/id
BatchMode yes
ConnectTimeout 10
ControlMaster auto
ControlPath {FOLDER}/ssh
ControlPersist yes
LogLevel error
StreamLocalBindUnlink yes
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
"""


def remotely(argv: Sequence[Arg]) -> list[str]:
    """Return the command that runs `argv` in the guest."""
    return [*SSH, "guest", shlex.join(map(str, argv))]


class GuestNetns(Netns):
    """The guest's first network namespace, or with a `pid` that process's."""

    def run(self, *argv: Arg, **options: Any) -> subprocess.CompletedProcess[str]:
        return run(*remotely([*self.enter, *argv]), **{"timeout": PATIENCE, **options})

    def sh(self, script: str) -> str:
        """Return the output of a shell script, every line of which must succeed."""
        return self.run("sh", "-ec", script).stdout.strip()


class NewGuestNetns(GuestNetns):
    """A fresh namespace in the guest, held by a process until `close`."""

    def __init__(self) -> None:
        script = "ip link set lo up; sleep inf >/dev/null 2>&1 & echo $!"
        super().__init__(int(GuestNetns().run("unshare", "--net", "sh", "-ec", script).stdout))
        self._closed = False

    def close(self) -> None:
        if not self._closed:
            GuestNetns().run("kill", str(self.pid))
        self._closed = True


class GuestService(Service):
    """A background program in the guest. Its log is on the host, so it outlasts a reset."""

    def __init__(self, name: str) -> None:
        super().__init__(FOLDER / f"{name}.log")
        self._pid_file = f"/run/{name}.pid"

    def launch(self, *argv: Arg) -> None:
        self.spawn(remotely(["sh", "-c", 'echo $$ >"$0"; exec "$@"', self._pid_file, *argv]))

    def signal(self, number: int) -> None:
        if self.running:
            GuestNetns().run("sh", "-c", f"kill -{number:d} $(cat {self._pid_file})", check=False)

    def kill(self) -> None:
        self.signal(9)
        if self.process:
            self.process.wait(PATIENCE)


class Guest(GuestNetns):
    """The lab's one guest, which may be running already."""

    def __init__(self) -> None:
        super().__init__()
        self.qemu = Qemu(FOLDER)

    def boot(self) -> "Guest":
        """Boot it, unless it runs. It ends with the lab."""
        if accepts(self.qemu.monitor):
            self._wait_for_answer()  # an interrupted run may have just reset it
            return self
        SHARE.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("init"), SHARE)
        shutil.copy(image() / "id", FOLDER)  # SSH wants a key that only its user owns
        (FOLDER / "ssh_config").write_text(SSH_CONFIG)
        tap = [f"tuntap add {TAP} mode tap", f"address add {GATEWAY}/24 dev {TAP}"]
        HOST.batch([*tap, f"link set {TAP} up"])
        run("truncate", "--size=1G", TRANSFER)
        self.qemu.start(SHARE, TRANSFER)
        self._wait_for_answer()
        return self

    def _answers(self) -> bool:
        return self.run("true", check=False).returncode == 0

    def hard_reset(self) -> None:
        """Press the reset button: the disk stays, and what the guest has not synced is lost."""
        self.qemu.command("stop")
        run(*SSH, "-O", "exit", "guest", check=False)
        self.qemu.command("system_reset")
        self.qemu.command("cont")
        self._wait_for_answer()

    def _wait_for_answer(self) -> None:
        """Under emulation on a busy host a boot now and then hangs, so it is begun again."""
        for tries_left in (2, 1, 0):
            try:
                wait_for(self._answers, lambda: f"the guest:\n{self.qemu.tail()}", BOOT_SECONDS)
                return
            except LabError:
                if not tries_left or not self.qemu.running:
                    raise
                self.qemu.command("system_reset")

    def write(self, path: Arg, content: str) -> None:
        """Replace a file in one step."""
        script = 'mkdir -p "${0%/*}"; cat >"$0.new"; mv "$0.new" "$0"'
        self.run("sh", "-ec", script, path, input=content)

    def copy_in(self, *paths: Path) -> None:
        """Give the guest text files of the host's, at the same paths."""
        for path in paths:
            self.write(path, path.read_text())

    def install(self, files: Mapping[str, Path], folder: str) -> None:
        """Make a folder on the guest's disk hold the host's files, under these names."""
        with (
            TRANSFER.open("r+b") as disk,
            tarfile.open(fileobj=disk, mode="w", dereference=True) as archive,
        ):
            for name, path in files.items():
                archive.add(path, name)
        self.sh(f"rm -rf {folder}; mkdir {folder}; tar -xm -b 1000 -f /dev/vdb -C {folder}; sync")

    def forward(self, socket: Path) -> Path:
        """Return a socket on the host that leads to one in the guest, until the next reset."""
        local = FOLDER / socket.name
        run(*SSH, "-O", "forward", "-L", f"{local}:{socket}", "guest")
        return local
