"""A pod's primary link as CNI plugins make it, and a router on the NICs' wire."""

import sys

from lab import tools
from lab.netns import Netns, NewNetns
from lab.switch import Switch
from lab.util import Json, wait_for

POD = ("10.244.1.5", "fd00:244:1::5")
OTHER_POD = ("10.244.7.9", "fd00:244:7::9")
OTHER_NODE = ("172.20.0.9", "fd00:20::9")
FAR = ("203.0.113.1", "2001:db8:f::1")  # behind the router
ROUTER_MAC = "02:00:00:00:00:fe"
PRIMARIES = {
    "bridge": [
        "address add 10.244.1.5/24 dev {0}",
        "address add fd00:244:1::5/64 dev {0} nodad",
        "route add default via 10.244.1.1",
        "route add default via fd00:244:1::1",
    ],
    "calico": [
        "address add 10.244.1.5/32 dev {0}",
        "address add fd00:244:1::5/128 dev {0} nodad",
        "route add 169.254.1.1 dev {0}",
        "route add default via 169.254.1.1",
        "route add default via fe80::1 dev {0}",
    ],
    "ptp": [
        "address add 10.244.1.5/24 dev {0} noprefixroute",
        "address add fd00:244:1::5/64 dev {0} nodad noprefixroute",
        "route add 10.244.1.1 dev {0} src 10.244.1.5",
        "route add 10.244.1.0/24 via 10.244.1.1 src 10.244.1.5",
        "route add default via 10.244.1.1 mtu 1400",
        "route add fd00:244:1::1 dev {0}",
        "route add default via fd00:244:1::1",
    ],
    "no default route": [
        "address add 10.244.1.5/24 dev {0}",
        "address add fd00:244:1::5/64 dev {0} nodad",
        "route add 10.244.0.0/16 via 10.244.1.1",
        "route add 172.20.0.0/16 via 10.244.1.1",
        "route add fd00::/16 via fd00:244:1::1",
    ],
    "routed by source": [
        "address add 10.244.1.5/24 dev {0} noprefixroute",
        "address add fd00:244:1::5/64 dev {0} nodad noprefixroute",
        "route add default via 10.244.1.1 dev {0} onlink table 101",
        "route add ::/0 via fe80::1 dev {0} table 101",
        "rule add from 10.244.1.5 table 101",
    ],
    "nexthop objects": [
        "address add 10.244.1.5/24 dev {0}",
        "address add fd00:244:1::5/64 dev {0} nodad",
        "nexthop add id 4 via 10.244.1.1 dev {0}",
        "nexthop add id 6 via fe80::1 dev {0}",
        "route add default nhid 4",
        "route add ::/0 nhid 6",
    ],
}
# A router of high preference, with one prefix that has the flags of the argument.
ADVERTISE = """
import socket, struct, sys
net = lambda text: socket.inet_pton(socket.AF_INET6, text)
message = struct.pack("!BBHBBHII", 134, 0, 0, 64, 0x08, 1800, 0, 0)
message += struct.pack("!BBBBIII", 3, 4, 64, int(sys.argv[1]), 9000, 8000, 0) + net("2001:db8:1::")
out, index = socket.socket(socket.AF_INET6, socket.SOCK_RAW, 58), socket.if_nametoindex("wire")
out.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
out.bind(("fe80::fe", 0, 0, index))
out.sendto(message, ("ff02::1", 0, 0, index))
"""


def set_sysctls(netns: Netns, values: dict[str, int]) -> None:
    """The keys are paths below /proc/sys/net."""
    lines = [f"echo {value} >/proc/sys/net/{path}" for path, value in values.items()]
    netns.run("sh", "-ec", "\n".join(lines))


def ping(netns: Netns, address: str, *options: str) -> None:
    argv = [str(tools.debian() / "usr/bin/busybox"), "ping", "-c1", "-W1", *options, address]
    wait_for(lambda: netns.run(*argv, check=False).returncode == 0, f"a reply from {address}")


def route(netns: Netns, *query: str) -> Json:
    return netns.ip("route", "get", *query)[0]


def routing(netns: Netns) -> list[str]:
    """Return every rule, and every route but those that come with a link-local address."""
    script = "for v in -4 -6; do ip $v rule; ip $v route list table all; done"
    lines = netns.run("sh", "-ec", script).stdout.splitlines()
    own = ("fe80::/64", "local fe80", "anycast fe80", "multicast")
    return [line.split(" expires ")[0] for line in lines if not line.startswith(own)]


def _addresses(link: str, *addresses: str) -> list[str]:
    return [f"address add {each} dev {link} {'nodad' * (':' in each)}" for each in addresses]


class Cluster(NewNetns):
    """All that lies beyond a pod's primary link: its gateway, another pod and another node."""

    def connect(self, pod: Netns, kind: str = "bridge", name: str = "eth0") -> None:
        """The pod is the only one from then on."""
        self.run("ip", "link", "delete", "pod", check=False)
        set_sysctls(self, {"ipv6/conf/default/accept_dad": 0})
        self.batch(
            [
                f"link add pod up type veth peer name {name} netns {pod.pid}",
                *_addresses("pod", "10.244.1.1/24", "fd00:244:1::1/64", "fe80::1/64"),
                *_addresses("pod", "169.254.1.1", *OTHER_POD, *OTHER_NODE),
            ]
        )
        set_sysctls(pod, {f"ipv6/conf/{name}/accept_dad": 0, f"ipv6/conf/{name}/disable_ipv6": 0})
        pod.batch([f"link set {name} up", *(each.format(name) for each in PRIMARIES[kind])])
        if kind == "routed by source":  # A batch takes every rule for one of IPv4.
            pod.ip("-6", "rule", "add", "from", POD[1], "table", 101)

    def reaches_the_pod(self) -> None:
        for source, target in zip((*OTHER_POD, *OTHER_NODE), POD * 2, strict=True):
            ping(self, target, "-I", source)


class Router(NewNetns):
    """It takes every address to be on the wire, so that it needs no route back."""

    def __init__(self, switch: Switch) -> None:
        super().__init__()
        set_sysctls(self, {"ipv6/conf/default/accept_dad": 0, "ipv4/conf/all/arp_ignore": 1})
        self.batch(
            [
                f"link add wire up address {ROUTER_MAC} type veth peer router netns {switch.pid}",
                *_addresses("wire", "192.0.2.254/24", "100.64.0.1", "169.254.0.1"),
                *_addresses("wire", "2001:db8:1::fe/64", "2001:db8:e::1", "fe80::fe/64"),
                *_addresses("lo", *FAR),
            ]
        )
        switch.ip("link", "set", "router", "master", "switch", "up")
        self.batch(["route add default dev wire", "route add ::/0 dev wire"])

    def advertise(self, on_link: bool = True) -> None:
        self.run(sys.executable, "-c", ADVERTISE, str(0xC0 if on_link else 0x40))
