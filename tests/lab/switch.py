"""The wire between made-up NICs: a bridge, in a namespace that the daemon does not see."""

from collections.abc import Iterable
from dataclasses import dataclass

from lab.netns import HOST, NewNetns

JUMBO = 9216
PORT_GROUP = 7


@dataclass
class Port:
    """The node's end of a veth. The index stays the same wherever the link is moved."""

    name: str
    index: int
    mac: str
    mtu: int
    up: bool

    @property
    def peer(self) -> str:
        return f"port{self.index}"


class Switch(NewNetns):
    """One Ethernet segment with up to 1,023 ports, on the bridge "switch"."""

    def __init__(self) -> None:
        super().__init__()
        self.run("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6", check=False)
        self.ip("link", "add", "switch", "up", "type", "bridge", "mcast_snooping", 0)

    def plug(self, ports: Iterable[Port]) -> None:
        here, there = [], []
        for port in ports:
            here.append(
                f"link add {port.name} index {port.index} address {port.mac} mtu {port.mtu} "
                f"{'up' if port.up else 'down'} type veth "
                f"peer name {port.peer} index {port.index + 1} mtu {JUMBO} netns {self.pid}"
            )
            there.append(f"link set {port.peer} group {PORT_GROUP} master switch up")
        HOST.batch(here)
        self.batch(there)

    def unplug(self, port: Port) -> None:
        """Delete the veth, wherever its other end is now."""
        self.run("ip", "link", "delete", port.peer, check=False)

    def set_carrier(self, port: Port, carrier: bool) -> None:
        self.ip("link", "set", port.peer, "up" if carrier else "down")

    def close(self) -> None:
        # The kernel empties a dead namespace later, but the next test needs the names now.
        self.run("ip", "link", "delete", "group", PORT_GROUP, check=False)
        super().close()
