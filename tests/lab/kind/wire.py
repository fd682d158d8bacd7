"""Gives kind nodes ports on one Ethernet segment: netdevsim where the kernel has it, else veth."""

import secrets

from lab.kind.cluster import KindNode
from lab.netns import Netns

BUS = "/sys/bus/netdevsim"
BRIDGE = "wire"
NETDEVSIM_PAIR = """
for end in "$1 $2" "$3 $4"; do
    set -- $end
    echo "$1 1" >{bus}/new_device
    ip link set "$(ls {bus}/devices/netdevsim$1/net)" name "$2"
    ends="${{ends:+$ends }}3:$(cat /sys/class/net/$2/ifindex)"
done
echo "$ends" 3</proc/self/ns/net >{bus}/link_device
"""


class Wire:
    """The segment is a bridge on the machine that runs the nodes."""

    def __init__(self, machine: Netns) -> None:
        self._machine = machine
        self.simulated = (
            machine.run("test", "-w", f"{BUS}/link_device", check=False).returncode == 0
        )
        self._devices: list[int] = []
        self._ports = 0
        machine.ip("link", "add", BRIDGE, "up", "type", "bridge")

    def plug(self, node: KindNode, name: str, vfs: int = 0) -> None:
        """Give a node the port `name`, which is down. Only netdevsim has `vfs`."""
        self._ports += 1
        far = f"{BRIDGE}{self._ports}"
        if self.simulated:
            # The numbers are the whole machine's.
            own, other = (1000 + secrets.randbelow(10**6) for _ in range(2))
            self._devices += [own, other]
            script = NETDEVSIM_PAIR.format(bus=BUS)
            script += f"echo {vfs} >{BUS}/devices/netdevsim{own}/sriov_numvfs"
            self._machine.run("sh", "-ec", script, "-", own, name, other, far)
        else:
            self._machine.ip("link", "add", name, "type", "veth", "peer", "name", far)
        self._machine.ip("link", "set", far, "master", BRIDGE, "up")
        self._machine.ip("link", "set", name, "netns", node.pid)

    def close(self) -> None:
        for number in self._devices:
            self._machine.run("sh", "-c", f"echo {number} >{BUS}/del_device", check=False)
