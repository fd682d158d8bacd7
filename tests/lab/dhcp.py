"""DHCP servers and routers, each in a namespace of its own on the made-up machine's switch."""

import ctypes
import itertools
import socket
import struct
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from lab.netns import Netns, NewNetns
from lab.util import Json, Service, scratch

SERVER, SERVER6 = "192.0.2.1", "2001:db8:1::1"
BEYOND, BEYOND6 = "203.0.113.1", "2001:db8:f::1"  # reached only through a gateway
# It reads and writes nothing of the machine's, and offers an address without a pause.
ALONE = (
    "--no-daemon",
    "--conf-file=/dev/null",
    "--log-facility=/dev/null",
    "--port=0",
    "--no-ping",
)
RANGE = "--dhcp-range=192.0.2.100,192.0.2.199,255.255.255.0,2m"
ADVERTISE = ("--enable-ra", "--dhcp-range=2001:db8:1::,ra-only,64,1h")
DISCOVER, OFFER, REQUEST, DECLINE, ACK, NAK, RELEASE = range(1, 8)
MASK, ROUTER, WANTED, LEASE_TIME, OVERLOAD, TYPE, SERVER_ID = 1, 3, 50, 51, 52, 53, 54
MESSAGE, T1, T2, CLIENT_ID, ROUTES = 56, 58, 59, 61, 121
_CLONE_NEWNET = 0x40000000
_IP_PKTINFO = 8
_OPTIONS_AT = 240
_ports = itertools.count()


class Gateway(NewNetns):
    """A host whose link "lan" is on the switch."""

    def __init__(self, switch: Netns, address: str = SERVER, address6: str = SERVER6) -> None:
        super().__init__()
        port = f"gateway{next(_ports)}"
        self.address, self.port = address, port
        self.run("sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
        self.run("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        self.ip(
            "link", "add", "lan", "type", "veth", "peer", "name", port, "netns", switch.pid or 0
        )
        switch.ip("link", "set", port, "master", "switch", "up")
        self.batch(
            [
                "link set lan up",
                f"address add {address}/24 dev lan",
                f"address add {address6}/64 dev lan",
                f"address add {BEYOND}/32 dev lo",
                f"address add {BEYOND6}/128 dev lo",
            ]
        )

    def link_local(self) -> str:
        found = self.links()["lan"]["addr_info"]
        return next(each["local"] for each in found if each["scope"] == "link")

    def udp_socket(self) -> socket.socket:
        def make() -> socket.socket:
            with open(f"/proc/{self.pid}/ns/net") as netns:
                assert ctypes.CDLL(None).setns(netns.fileno(), _CLONE_NEWNET) == 0
            return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

        with ThreadPoolExecutor(1) as passing_thread:
            return passing_thread.submit(make).result()


class Dnsmasq(Service):
    """Debian's dnsmasq on a gateway, with no DNS. Its leases outlast a restart."""

    def __init__(self, gateway: Gateway) -> None:
        folder = scratch("dnsmasq")
        super().__init__(folder / "dnsmasq.log")
        self.gateway, self.lease_file = gateway, folder / "leases"

    def start(self, *options: str) -> "Dnsmasq":
        self.kill()
        starts = self.log().count("started, version")
        own = ["--interface=lan", f"--dhcp-leasefile={self.lease_file}"]
        self.spawn([*self.gateway.enter, "dnsmasq", *ALONE, *own, *options])
        self.wait_until(lambda: self.log().count("started, version") > starts, "it had started")
        return self

    def leases(self) -> dict[str, str]:
        """Return each leased address, as the pod has it, with its client's identifier."""
        rows = [line.split() for line in self.lease_file.read_text().splitlines()]
        return {f"{row[2]}/24": row[4] for row in rows if len(row) == 5}

    def count(self, message: str) -> int:
        return self.log().count(f"DHCP{message}(lan)")


def seconds(count: int) -> bytes:
    return struct.pack("!I", count)


def packed(address: str) -> bytes:
    return IPv4Address(address).packed


def classless(*routes: tuple[str, str]) -> bytes:
    """Return the value of option 121 for these destinations and gateways."""
    value = b""
    for destination, gateway in routes:
        network = IPv4Network(destination)
        significant = network.network_address.packed[: (network.prefixlen + 7) // 8]
        value += bytes([network.prefixlen]) + significant + packed(gateway)
    return value


def encode(options: Sequence[tuple[int, bytes]]) -> bytes:
    return b"".join(bytes([code, len(value)]) + value for code, value in options) + b"\xff"


@dataclass
class Query:
    kind: int
    own: str  # ciaddr
    broadcast: bool  # whether it was sent to all
    port: int  # that it came from
    options: dict[int, bytes]


class Scripted:
    """A server for what dnsmasq will not do: leases of seconds, split options, and nonsense.

    Tests change its members while it runs.
    """

    def __init__(self, gateway: Gateway) -> None:
        self.name = gateway.address
        self.address = "192.0.2.100"
        self.options = {MASK: packed("255.255.255.0"), LEASE_TIME: seconds(3600)}
        self.extra: list[tuple[int, bytes]] = []  # after those, and they may repeat a code
        self.file = b""  # the header's field, which can hold options too
        self.answers = {DISCOVER: OFFER, REQUEST: ACK}
        self.hears_unicast = True
        self.heard: list[Query] = []
        self._socket = gateway.udp_socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lan")
        self._socket.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        self._socket.settimeout(0.1)
        self._socket.bind(("", 67))
        self._closing = False
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self) -> None:
        while not self._closing:
            try:
                data, [(_, _, info)], _, sender = self._socket.recvmsg(2048, 64)
            except TimeoutError:
                continue
            options = _decode(data[_OPTIONS_AT:])
            own, to_all = str(IPv4Address(data[12:16])), info[8:12] == b"\xff" * 4
            query = Query(options[TYPE][0], own, to_all, sender[1], options)
            self.heard.append(query)
            answer = self.answers.get(query.kind)
            if answer and (to_all or self.hears_unicast):
                to = "255.255.255.255" if answer == NAK or own == "0.0.0.0" else own
                self._socket.sendto(self._reply(data, answer), (to, 68))

    def _reply(self, query: bytes, kind: int) -> bytes:
        header = b"\2" + query[1:16] + packed(self.address) + query[20:108]
        options = [(TYPE, bytes([kind])), (SERVER_ID, packed(self.name))]
        options += [*self.options.items(), *self.extra]
        return header + self.file.ljust(128, b"\0") + query[236:_OPTIONS_AT] + encode(options)

    def renewals(self) -> list[Query]:
        return [each for each in self.heard if each.kind == REQUEST and each.own != "0.0.0.0"]

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        self._socket.close()


def _decode(data: bytes) -> dict[int, bytes]:
    options = {}
    while data[0] != 0xFF:
        options[data[0]] = data[2 : 2 + data[1]]
        data = data[2 + data[1] :]
    return options


def way(pod: Netns, destination: str, *selectors: str) -> tuple[str, str | None]:
    """Return the link and the gateway by which the pod would send there."""
    route: Json = pod.ip("route", "get", destination, *selectors)[0]
    return route["dev"], route.get("gateway")
