"""What the side-by-side tests start twice: the old way, and from `nicdra import`.

Each range has room for one address and each resource has just the VFs that the pod asks for, so
the two pods must agree to the letter. PF0, PF1, VF0 and VF1 stand for the lab's names of links.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from lab import multus
from lab.pods import container
from lab.util import Json

POD = "moved"
PREFIX = "intel.com"


@dataclass(frozen=True)
class Move:
    networks: Mapping[str, Json]  # CNI configs by name; "resource" in one is its annotation
    asks: str | Sequence[Json]  # the pod's networks annotation
    differs: str  # the keys of side_by_side.REMAINING that it shows
    resources: Mapping[str, Json] = field(default_factory=dict)  # the device plugin's selectors

    @property
    def plugins(self) -> set[str]:
        return {each["type"] for config in self.networks.values() for each in config["plugins"]}

    def _objects(self) -> dict[str, list[Json]]:
        networks = []
        for name, network in self.networks.items():
            resource = network.get("resource") and f"{PREFIX}/{network['resource']}"
            config = {"cniVersion": "1.0.0", "name": name, "plugins": network["plugins"]}
            networks.append(multus.definition(name, resource, config))
        asks = self.asks if isinstance(self.asks, str) else json.dumps(self.asks)
        limits = {f"{PREFIX}/{name}": 1 for name in self.resources}
        spec = {
            "containers": [container("main", resources={"limits": limits})],
            "terminationGracePeriodSeconds": 2,
        }
        metadata = {"name": POD, "annotations": {multus.NETWORKS: asks}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        return {"networks.yaml": networks, "pod.yaml": [pod]}

    def write(self, folder: Path, names: Mapping[str, str]) -> None:
        """Write networks.yaml, pod.yaml and, if it has resources, config.json."""
        files = {name: yaml.safe_dump_all(objects) for name, objects in self._objects().items()}
        pools = [{"resourceName": name, "selectors": x} for name, x in self.resources.items()]
        if pools:
            files["config.json"] = json.dumps({"resourceList": pools})
        for name, text in files.items():
            for word, link in names.items():
                text = text.replace(word, link)
            (folder / name).write_text(text)


def network(kind: str, *chained: Json, resource: str = "", **fields: object) -> Json:
    return {"resource": resource, "plugins": [{"type": kind, **fields}, *chained]}


def one_of(subnet: str, address: str, **fields: object) -> Json:
    return {"subnet": subnet, "rangeStart": address, "rangeEnd": address, **fields}


def host_local(*ranges: Json, routes: Sequence[Json] = ()) -> Json:
    return {"type": "host-local", "ranges": [[each] for each in ranges], "routes": list(routes)}


V4 = one_of("192.0.2.0/24", "192.0.2.20", gateway="192.0.2.254")
V6 = one_of("2001:db8:1::/64", "2001:db8:1::20")  # whose gateway is by default the first address
OTHER = one_of("100.64.0.0/26", "100.64.0.20")
ROUTES = [
    {"dst": "172.16.0.0/16"},
    {"dst": "172.17.0.0/24", "gw": "192.0.2.253"},
    {"dst": "2001:db8:5::/48"},
]
ROUTED = host_local(V4, V6, routes=ROUTES)
STATIC = {
    "type": "static",
    "addresses": [{"address": "192.0.2.5/25", "gateway": "192.0.2.1"}],
    "routes": [{"dst": "172.16.0.0/16"}],
}
FROM_THE_POD: Json = {"capabilities": {"ips": True, "mac": True}, "ipam": {"type": "static"}}
OWN = {"ips": ["192.0.2.9/24", "2001:db8:1::9/64"], "mac": "02:00:00:00:77:01"}
TUNING = {
    "type": "tuning",
    "mtu": 1400,
    "mac": "02:00:00:00:77:02",
    "promisc": True,
    "sysctl": {"net.ipv4.conf.net1.rp_filter": "2", "net.ipv6.conf.net1.accept_ra": "0"},
}
LEFT, RIGHT = {"pfNames": ["PF0#0"]}, {"pfNames": ["PF1#0"]}
ON_THE_PF: Json = {"vlan": 100, "vlanQoS": 3, "spoofchk": "off", "trust": "on", "max_tx_rate": 100}

# These need only what the lab's own kernel and Debian's plugins have.
ON_VETHS = {
    "host-device": Move(
        {"data": network("host-device", resource="left", ipam=ROUTED)},
        "data",
        "variables arp",
        {"left": LEFT},
    ),
    "host-device-by-name": Move(
        {
            "a": network("host-device", device="VF0", ipam=STATIC),
            "b": network("host-device", device="VF1", ipam=host_local(OTHER)),
        },
        "b@storage, a",
        "variables arp",
    ),
    "macvlan": Move(
        {
            "a": network("macvlan", master="PF0", ipam=ROUTED),
            "b": network("macvlan", master="PF1", mode="private", mtu=1400, ipam=host_local(OTHER)),
        },
        "a, b",
        "variables arp queue",
    ),
    "macvlan-addressed-by-the-pod": Move(
        {"a": network("macvlan", master="PF0", **FROM_THE_POD)},
        [{"name": "a", "interface": "media", **OWN}],
        "variables arp queue",
    ),
    "chain-tuning-sbr": Move(
        {"a": network("host-device", TUNING, {"type": "sbr"}, device="VF0", ipam=ROUTED)},
        "a",
        "variables arp sbr",
    ),
}
IN_THE_VM = {
    "chain-tuning-vrf": Move(
        {
            "a": network(
                "macvlan", TUNING, {"type": "vrf", "vrfname": "red"}, master="PF0", ipam=ROUTED
            )
        },
        "a",
        "variables arp queue vrf",
    ),
    "ipvlan-and-vlan": Move(
        {
            "a": network("ipvlan", master="PF0", mode="l3", ipam=host_local(V4)),
            "b": network("vlan", master="PF1", vlanId=200, ipam=host_local(OTHER)),
        },
        "a, b",
        "variables arp queue",
    ),
    "sriov": Move(
        {
            "n3": network("sriov", resource="left", ipam=ROUTED, mac=OWN["mac"], **ON_THE_PF),
            "n6": network("sriov", resource="right", **FROM_THE_POD),
        },
        [{"name": "n3"}, {"name": "n6", "ips": ["100.64.0.9/26"]}],
        "variables arp sriov",
        {"left": LEFT, "right": RIGHT},
    ),
    "sriov-dpdk": Move(
        {"fast": network("sriov", resource="left", mac=OWN["mac"], **ON_THE_PF)},
        "fast",
        "variables vfio",
        {"left": LEFT | {"drivers": ["vfio-pci"]}},
    ),
    "sriov-rdma": Move(
        {
            "a": network("sriov", resource="left", **FROM_THE_POD),
            "b": network("host-device", resource="right", ipam=host_local(OTHER)),
        },
        [{"name": "a", **OWN}, {"name": "b"}],
        "variables arp sriov",
        {"left": LEFT | {"isRdma": True}, "right": RIGHT},
    ),
    "bond": Move(
        {
            "a": network("sriov", resource="left", vlan=100, spoofchk="off"),
            "b": network("sriov", resource="right", vlan=100, spoofchk="off"),
            "both": network(
                "bond",
                mode="active-backup",
                failOverMac=1,
                linksInContainer=True,
                miimon="200",
                mtu=1400,
                links=[{"name": "net1"}, {"name": "net2"}],
                ipam=ROUTED,
            ),
        },
        "a, b, both@bond0",
        "variables arp sriov failover down",
        {"left": LEFT, "right": RIGHT},
    ),
}
