"""Starts a pod the old way and from what `nicdra import` makes of its files, and compares them."""

import contextlib
import ipaddress
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import yaml

from lab.control_plane import ControlPlane
from lab.daemon import NICDRA
from lab.kind.chart import CHART, HELM
from lab.moves import POD
from lab.netns import Netns
from lab.pods import Pod
from lab.util import Json, run, wait_for

View = dict[str, object]  # each thing that a pod sees, under a name such as "link net1 mtu"

# The differences that remain, as patterns of "NAME: BEFORE -> AFTER". docs/moving.md lists them.
REMAINING = {
    "variables": r"variable NICDRA_\w+: None -> .*",
    "arp": r"sysctl ipv./conf/\w+/(arp_ignore|arp_announce|arp_notify|ndisc_notify): 0 -> [12]",
    "sriov": r"sysctl ipv./conf/\w+/(optimistic_dad|arp_notify|ndisc_notify): 1 -> 0",
    "vfio": r"node /dev/vfio/\d+: (\S+) 600 -> \1 666",
    "failover": r"link bond0 num_peer_notif: 1 -> 3",
    "down": r"sysctl ipv6/conf/bond0/keep_addr_on_down: 1 -> 0",
    "queue": r"link \w+ txqlen: None -> 1000",
    # sbr has no rule for a socket that is bound to the link and to no address.
    "sbr": r"route to \S+ oif net1: (dev net1 .*|unreachable) -> .*dev net1 .*"
    r"|main route fe80::/64 dev net1: None -> .*",
    "vrf": r"route to (172\.1[67]\.|2001:db8:5:).*: unreachable -> gateway \S+ dev net1.*",
}

FAR = ("203.0.113.1", "2001:db8:f::1", "10.244.0.200")  # the last is another pod
LINK_KEYS = ("mtu", "txqlen", "master", "link_type", "parentdev", "gso_max_size", "gro_max_size")
LINK_FLAGS = {"UP", "PROMISC", "ALLMULTI", "NOARP"}
# Numbers that are the kernel's or a plugin's free choice. The lookups show a table's effect.
ARBITRARY = re.compile(r"table|perm_hwaddr|tcp_fastopen_key|netdev_rss_key|.*_count")


def _links(links: list[Json], known_macs: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    for link in links:
        name, info = link["ifname"], link.get("linkinfo", {})
        fields = {key: link.get(key) for key in LINK_KEYS}
        fields |= info.get("info_data", {}) | info.get("info_slave_data", {})
        fields |= {
            "kind": info.get("info_kind"),
            "flags": sorted(LINK_FLAGS.intersection(link["flags"])),
            "mac": known_macs.get(link["address"], "random"),
            "addresses": [f"{x['local']}/{x['prefixlen']}" for x in _addresses(link)],
            "broadcast": [each.get("broadcast") for each in _addresses(link)],
        }
        for key, value in fields.items():
            if not ARBITRARY.fullmatch(key):
                yield f"link {name} {key}", value


def _addresses(link: Json) -> list[Json]:
    found = (each for each in link["addr_info"] if each["scope"] == "global")
    return sorted(found, key=lambda each: each["local"])


def _queries(links: list[Json], text: str) -> Iterator[str]:
    """Ask for a host in each network that the files name, from each address and each link."""
    networks = re.findall(r"(?:\d+\.[\d.]+|2001:[\da-f:]+)/\d+", text)
    targets = {str(ipaddress.ip_network(each, strict=False)[50]) for each in networks}
    for target in sorted(targets.union(FAR)):
        yield target
        for link in links:
            master = next((x for x in links if x["ifname"] == link.get("master")), {})
            kind = master.get("linkinfo", {}).get("info_kind")
            within = f" vrf {link['master']}" if kind == "vrf" else ""
            for source in (each["local"] for each in _addresses(link)):
                if (":" in source) == (":" in target):
                    yield f"{target} from {source}{within}"
                    yield f"{target} oif {link['ifname']}"


def _way(route: Json) -> str:
    words = [f"{key} {route[key]}" for key in ("gateway", "dev", "prefsrc") if key in route]
    return " ".join(words + [f"{key} {x[key]}" for x in route.get("metrics", []) for key in x])


def _main_table(enter: Callable[..., str]) -> Iterator[tuple[str, object]]:
    for line in enter("ip -json -4 route; ip -json -6 route").splitlines():
        for route in json.loads(line):
            yield f"main route {route['dst']} {_way(route)}", f"metric {route.get('metric', 0)}"


def _lookups(enter: Callable[..., str], queries: list[str]) -> Iterator[tuple[str, object]]:
    # One process for all. A lookup that fails prints nothing, so lo's line ends each answer.
    batch = "".join(f"route get {each}\nlink show lo\n" for each in queries)
    answers = re.split(r'.*"ifname":"lo".*\n', enter("ip -json -force -batch - || :", input=batch))
    for query, answer in zip(queries, answers[:-1], strict=True):
        way = _way(json.loads(answer)[0]) if answer.strip() else "unreachable"
        yield f"route to {query}", way


def _sysctls(lines: str) -> Iterator[tuple[str, object]]:
    for path, _, value in (line.partition(":") for line in lines.splitlines()):
        if not ARBITRARY.fullmatch(Path(path).name):
            yield f"sysctl {path}", value


def _variables(pod: Pod) -> Iterator[tuple[str, object]]:
    for name, value in pod.env(prefix="").items():
        if not name.endswith("_INFO"):
            yield f"variable {name}", value
            continue
        for device, kinds in json.loads(value).items():
            for kind, fields in kinds.items():
                yield from ((f"variable {name} {device} {kind} {x}", fields[x]) for x in fields)


def netns_of(machine: Netns, pod: Pod) -> str:
    inode = pod.sh("stat -L -c %i /proc/self/ns/net")
    listed = machine.run("sh", "-c", "stat -c '%i %n' /run/netns/*").stdout
    return dict(map(str.split, listed.splitlines()))[inode]


class SideBySide:
    """The two pods of the files in `folder`, one after the other, on `machine`.

    `outside` gives what a pod depends on and cannot see, such as its VFs' settings.
    """

    def __init__(
        self, plane: ControlPlane, machine: Netns, folder: Path, outside: Callable[[], View] = dict
    ) -> None:
        self._plane, self._machine, self._outside = plane, machine, outside
        self.folder = folder
        self._files = sorted(folder.iterdir())
        self._text = "".join(each.read_text() for each in self._files)
        self._macs = {link["address"]: f"{name}'s" for name, link in machine.links().items()}
        self._macs |= {mac: mac for mac in re.findall(r"(?:\w\w:){5}\w\w", self._text)}

    def look(self, pod: Pod) -> View:
        path = netns_of(self._machine, pod)

        def enter(script: str, **options: str) -> str:
            return self._machine.run(
                "nsenter", f"--net={path}", "sh", "-c", script, **options
            ).stdout

        unsettled = "ip -oneline address show tentative -dadfailed scope global"
        wait_for(lambda: not enter(unsettled), lambda: f"IPv6 addresses:\n{enter('ip address')}")
        every = json.loads(enter("ip -json -details address"))
        links = [each for each in every if each["ifname"] not in ("lo", "eth0")]
        (primary,) = (each for each in every if each["ifname"] == "eth0")
        queries = list(dict.fromkeys(_queries([primary, *links], self._text)))
        own = re.compile(re.escape(_addresses(primary)[0]["local"]) + r"\b")
        routes = [*_main_table(enter), *_lookups(enter, queries)]
        nodes = pod.sh("find /dev -type c ! -path '/dev/pts/*' -exec stat -c '%n %t:%T %a' {} +")
        return {
            "links": sorted(each["ifname"] for each in links),
            **dict(_links(links, self._macs)),
            **{own.sub("POD", k): own.sub("POD", str(v)) for k, v in routes},
            **dict(_sysctls(enter("cd /proc/sys/net; grep -rs . core ipv4 ipv6 || :"))),
            **{f"node {x}": f"{y} {z}" for x, y, z in map(str.split, nodes.splitlines())},
            **dict(_variables(pod)),
            **self._outside(),
        }

    @contextlib.contextmanager
    def _applied(self, *files: Path) -> Iterator[Pod]:
        flags = [f"--filename={each}" for each in files]
        self._plane.kubectl("apply", *flags)
        pod = Pod(self._plane, POD)
        yield pod.wait_running()
        pod.delete()
        self._plane.kubectl("delete", "--ignore-not-found", *flags)

    def old_pod(self) -> contextlib.AbstractContextManager[Pod]:
        return self._applied(self.folder / "networks.yaml", self.folder / "pod.yaml")

    def new_pod(self, start: Callable[[Json], object]) -> contextlib.AbstractContextManager[Pod]:
        """Import with no loss, and `start` the daemon with the config that Helm makes of that."""
        made, namespace = self.folder / "imported", self._plane.kube.namespace
        flags = ("--strict", f"--namespace={namespace}", f"--output-dir={made}")
        print(run(NICDRA, "import", *flags, *self._files).stderr)
        flags = (f"--kube-version={self._plane.release}", "--no-hooks", f"-f{made}/values.yaml")
        chart = filter(None, yaml.safe_load_all(run(HELM, "template", CHART, *flags).stdout))
        (config,) = (each["data"]["config.yaml"] for each in chart if each["kind"] == "ConfigMap")
        start(yaml.safe_load(config))
        return self._applied(made / "classes.yaml", made / "workloads.yaml")


def compare(before: View, after: View, expected: str) -> None:
    """Insist that the views differ in each of these keys of REMAINING, and in nothing else."""
    keys, found = expected.split(), set()
    for name in before.keys() | after.keys():
        if before.get(name) != after.get(name):
            line = f"{name}: {before.get(name)} -> {after.get(name)}"
            found.add(next((x for x in keys if re.fullmatch(REMAINING[x], line)), line))
    wrong = sorted(found.symmetric_difference(keys))
    assert not wrong, "\n".join(["these differ, or are expected to and do not:", *wrong])
