"""LLDP in the lab: Debian's lldpd, as a leaf or as the node's agent, and single frames."""

import contextlib
import os
import signal
import struct
from collections.abc import Iterable
from pathlib import Path

from lab import tools
from lab.hardware import Hardware, Nic
from lab.netns import Netns, hold
from lab.util import Arg, Service, run, scratch

NEAREST_BRIDGE = "01:80:c2:00:00:0e"
# The machine as it would be with the package installed, owners and modes included.
_INSTALL = r"""
exec 3<"$1"
[ "$2" = lab ] || mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/package /run/lldpd
mount --no-canonicalize --bind /proc/self/fd/3 /run/package
printf 'root:x:0:0::/:\n_lldpd:x:499:499::/run/lldpd:\n' >/run/passwd
printf 'root:x:0:\n_lldpd:x:499:\n' >/run/group
mount --bind /run/passwd /etc/passwd
mount --bind /run/group /etc/group
mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
libraries=$(printf '%s:' /run/package/lib/*-linux-gnu /run/package/usr/lib/*-linux-gnu)
for name in lldpd lldpcli; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec /run/package/usr/sbin/%s "$@"\n' \
        "${libraries%:}" $name >/usr/local/sbin/$name
done
chown 499:4 /usr/local/sbin/lldp*
chmod 750 /usr/local/sbin/lldp*
"""
_REMOVE = """
umount --lazy /usr/local/sbin /etc/group /etc/passwd /run/package
rmdir /run/package
rm -r /run/group /run/passwd /run/lldpd*
"""
_SEND = """
import socket, sys
out = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
out.bind((sys.argv[1], 0))
for line in sys.stdin:
    out.send(bytes.fromhex(line))
"""


class Lldpd(Service):
    """An lldpd, not yet started, in a network namespace. Its root folder may be the lab's."""

    def __init__(self, netns: Netns, links: Iterable[str], own_root: bool = True) -> None:
        super().__init__(scratch("lldpd") / "lldpd.log")
        self.links = ",".join(links)
        self._own_root = own_root
        self._holder = hold(*netns.enter, "unshare", *(["--mount"] if own_root else []))
        self._enter: list[Arg] = ["nsenter", "--mount", "--net", "--target", self._holder.pid]
        self.root = Path(f"/proc/{self._holder.pid}/root")
        run(*self._enter, "sh", "-ec", _INSTALL, "-", tools.lldpd(), "own" if own_root else "lab")

    def cli(self, *words: Arg, check: bool = True) -> str:
        return run(*self._enter, "/usr/local/sbin/lldpcli", *words, check=check).stdout

    def start(self, name: str, ttl: int = 120) -> "Lldpd":
        """Start it under that system name. It speaks every second."""
        settings = [f"system hostname {name}", "lldp tx-interval 1", f"lldp tx-hold {ttl}"]
        (self.root / "run/lldpd.conf").write_text("".join(f"configure {s}\n" for s in settings))
        starts = self.log().count("should resume operations")
        flags = ["-d", "-I", self.links, "-O", "/run/lldpd.conf", "-L", "/usr/local/sbin/lldpcli"]
        self.spawn([*self._enter, "/usr/local/sbin/lldpd", *flags])
        self.wait_until(lambda: self.log().count("should resume operations") > starts, "it spoke")
        return self

    def kill(self) -> None:
        """End both of its processes, so that it sends no shutdown frame."""
        if self.process and self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        super().kill()

    def close(self) -> None:
        self.kill()
        self._holder.kill()
        self._holder.wait()
        if not self._own_root:
            run("sh", "-ec", _REMOVE)


def listeners() -> set[int]:
    """Return the indexes of the links on which something listens for LLDP alone."""
    rows = (line.split() for line in Path("/proc/net/packet").read_text().splitlines())
    return {int(row[4]) for row in rows if row[3] == "88cc"}


def frame(
    name: bytes,
    port: bytes = b"swp1",
    chassis: bytes = b"",
    ttl: int = 120,
    source: str = "02:5e:00:00:00:01",
    to: str = NEAREST_BRIDGE,
) -> bytes:
    """Return a frame from that port of a system, whose chassis ID is its name by default."""
    fields = {
        1: b"\x07" + (chassis or name)[:255],
        2: b"\x05" + port,
        3: struct.pack("!H", ttl),
        5: name,
        0: b"",
    }
    body = (struct.pack("!H", kind << 9 | len(value)) + value for kind, value in fields.items())
    return bytes.fromhex(f"{to}{source}88cc".replace(":", "")) + b"".join(body)


def send(netns: Netns, link: str, *frames: bytes) -> None:
    lines = "".join(f"{each.hex()}\n" for each in frames)
    netns.run("/usr/bin/python3", "-c", _SEND, link, input=lines)


def deliver(hardware: Hardware, nic: Nic, *frames: bytes) -> None:
    """Let frames arrive on a NIC's link, as from its cable or from the NIC's own switch."""
    send(hardware.switch, nic.port.peer, *frames)
