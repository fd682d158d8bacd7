"""Each row of settings/setting_table.h is read, documented, has its effect, and is undone."""

import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from lab.netns import HOST
from lab.util import ROOT, run


@dataclass
class Row:
    path: str  # in a NicConfig
    member: str  # in struct nic_settings
    who: str
    apply: str

    @property
    def key(self):
        return self.path.rpartition(".")[2]


def read_table():
    """The preprocessor reads the rows, so that their layout does not matter."""
    table = ROOT / "settings/setting_table.h"
    sections = re.findall(r"#define (\w+)_SETTINGS\(ROW\)", table.read_text())
    source = "#define ROW(member, key, storage, type, who, apply, undo) @key`member`who`apply\n"
    source += "".join(f"{section}_SETTINGS(ROW)\n" for section in sections)
    lines = run("cc", "-E", "-P", "-imacros", table, "-", input=source).stdout.strip().splitlines()
    rows = {}
    for section, line in zip(sections, lines, strict=True):
        prefix = {"GENERAL": "", "ETHTOOL": "interface.ethtool."}.get(
            section, f"{section.lower()}."
        )
        for text in line.split("@")[1:]:
            key, member, who, apply = (column.strip() for column in text.split("`"))
            path = prefix + key.strip('"')
            rows[path] = Row(path, prefix + member, who, apply)
    return rows


ROWS = read_table()
PEER_MAC = "02:00:00:00:00:99"
HOST_ADDRESS = "192.0.2.5/24"


@dataclass
class Sample:
    """`probe(pod, container)` gives `effect` with the setting, and something else without it."""

    value: object
    probe: Callable
    effect: object = True
    arrange: Callable | None = None  # is given the hardware and the VF


@dataclass
class ShownBy:
    """For what a lone veth, or a kernel without VRFs, cannot show."""

    file: str
    test: str
    fixture: str = ""  # of that test, if the setting is named there


def net1(pod):
    return pod.links()["net1"]


def addresses(pod, _):
    return pod.addresses("net1")


def has_node(prefix):
    return lambda _, container: any(node.startswith(prefix) for node in container.nodes)


def add_vhost_nodes(hardware, _):
    (hardware.dev / "net").mkdir()
    for name, minor in (("vhost-net", 238), ("net/tun", 200)):
        os.mknod(hardware.dev / name, stat.S_IFCHR, os.makedev(10, minor))


def address_on_the_host(_, vf):
    HOST.ip("address", "add", HOST_ADDRESS, "dev", vf.ifname)


def leave_the_numa_node_no_cpu(hardware, vf):
    (hardware.sys / f"devices/system/node/node{vf.numa}/cpulist").write_text("1023\n")


ON_IGB = ShownBy(
    "tests/vm/test_vf_settings.py", "test_each_setting_reaches_an_igb_vf_alone_and_is_undone"
)
ON_NETDEVSIM = ShownBy(
    "tests/vm/test_vf_settings.py", "test_each_setting_reaches_a_netdevsim_vf_alone_and_is_undone"
)
SAMPLES = {
    "attach": Sample("none", lambda pod, _: list(pod.links()), ["lo"]),
    "keepVfio": ShownBy(
        "tests/e2e/test_network_classes.py",
        "test_one_class_gives_a_link_or_vfio_as_the_function_is_bound",
    ),
    "vhostNet": Sample(True, has_node("/dev/vhost-net"), arrange=add_vhost_nodes),
    "numa": Sample(
        "warn",
        lambda _, container: "not on the NIC's NUMA node" in str(container.descriptions()),
        arrange=leave_the_numa_node_no_cpu,
    ),
    "env": Sample(["nccl"], lambda _, container: "NCCL_IB_HCA" in container.env),
    "variables": Sample(
        {"NCCL_IB_SL": "3"}, lambda _, container: container.env.get("NCCL_IB_SL"), "3"
    ),
    "additionalInfo": ShownBy(
        "tests/e2e/test_import_devices.py", "test_additional_info_reaches_the_container"
    ),
    "interface.name": Sample("fast0", lambda pod, _: list(pod.links()), ["lo", "fast0"]),
    "interface.child": ShownBy(
        "tests/e2e/test_children.py", "test_one_nic_serves_device_nodes_and_several_networks"
    ),
    "interface.mac": ShownBy(
        "tests/e2e/test_children.py",
        "test_a_device_that_is_not_shared_has_no_child_but_takes_a_mac",
    ),
    "interface.txQueueLength": Sample(5000, lambda pod, _: net1(pod)["txqlen"], 5000),
    "interface.mtu": Sample(4000, lambda pod, _: net1(pod)["mtu"], 4000),
    "interface.bond": ShownBy(
        "tests/vm/test_bonds.py",
        "test_a_bond_of_two_pfs_vfs_keeps_passing_traffic_when_one_pf_goes_down",
    ),
    "interface.vlans": ShownBy(
        "tests/vm/test_bonds.py", "test_vlans_on_a_plain_link_carry_tagged_traffic"
    ),
    "interface.addresses": Sample(["192.0.2.7/24"], addresses, ["192.0.2.7/24"]),
    "interface.pool": Sample("one", addresses, ["198.51.100.9/24"]),
    "interface.byOrdinal": ShownBy(
        "tests/e2e/test_ordinals.py", "test_ordinals_count_past_gateways_and_exclusions", "claim_of"
    ),
    "interface.dhcp": ShownBy(
        "tests/e2e/test_dhcp.py", "test_a_lease_from_dnsmasq_from_start_to_release"
    ),
    "interface.slaac": ShownBy("tests/e2e/test_dhcp.py", "test_slaac_beside_dhcp"),
    "interface.verify": ShownBy(
        "tests/e2e/test_verify.py",
        "test_an_address_in_use_is_refused_and_its_owner_keeps_its_neighbours",
    ),
    "interface.inherit": Sample(True, addresses, [HOST_ADDRESS], address_on_the_host),
    "interface.routes": Sample(
        [{"destination": "203.0.113.0/24"}],
        lambda pod, _: [(each["dst"], each["dev"]) for each in pod.ip("route")],
        [("203.0.113.0/24", "net1")],
    ),
    "interface.mainRoutes": ShownBy(
        "tests/e2e/test_pod_routing.py", "test_routes_that_stay_out_of_the_main_table"
    ),
    "interface.gatewayRoute": ShownBy(
        "tests/e2e/test_pod_routing.py", "test_a_pools_gateway_need_not_be_a_default_route"
    ),
    "interface.rules": Sample(
        [{"priority": 100, "destination": "100.64.0.0/10", "table": 50}],
        lambda pod, _: [
            (each["dst"], each["table"]) for each in pod.ip("rule", "list", "pref", 100)
        ],
        [("100.64.0.0", "50")],
    ),
    "interface.neighbors": Sample(
        [{"destination": "192.0.2.1", "hardwareAddr": PEER_MAC}],
        lambda pod, _: [each["lladdr"] for each in pod.ip("neigh", "show", "nud", "permanent")],
        [PEER_MAC],
    ),
    "interface.vrf": ShownBy("tests/vm/test_links.py", "test_a_vrf_holds_the_link_and_its_routes"),
    "interface.sysctls": Sample(
        {"net.ipv4.conf.IFNAME.arp_ignore": 2},
        lambda pod, _: pod.sysctl("ipv4/conf/net1/arp_ignore"),
        "2",
    ),
    "interface.gsoMaxSize": Sample(9000, lambda pod, _: net1(pod)["gso_max_size"], 9000),
    "interface.groMaxSize": Sample(185000, lambda pod, _: net1(pod)["gro_max_size"], 185000),
    "interface.promiscuous": Sample(True, lambda pod, _: "PROMISC" in net1(pod)["flags"]),
    "interface.allMulticast": Sample(True, lambda pod, _: "ALLMULTI" in net1(pod)["flags"]),
    "interface.ethtool.privateFlags": ShownBy(
        "tests/vm/test_tuning.py", "test_channels_and_private_flags_of_a_pf"
    ),
    "interface.ethtool.rings": ShownBy("tests/vm/test_tuning.py", "test_rings_of_a_vf"),
    "interface.ethtool.channels": Sample(
        {"rx": 2},
        lambda pod, _: re.findall(r"RX:\s+(\d+)", pod.run("ethtool", "-l", "net1").stdout)[1],
        "2",
    ),
    "interface.ethtool.features": Sample(
        {"rx-gro": True},
        lambda pod, _: "generic-receive-offload: on" in pod.run("ethtool", "-k", "net1").stdout,
    ),
    "interface.pkey": ShownBy(
        "tests/unit/test_partition_key.c", "a_child_is_made_in_the_partition_that_was_asked"
    ),
    "vf.vlan": ON_IGB,
    "vf.qos": ON_IGB,
    "vf.vlanProto": ON_NETDEVSIM,
    "vf.mac": ON_IGB,
    "vf.spoofCheck": ON_IGB,
    "vf.trust": ON_IGB,
    "vf.minTxRateMbps": ON_NETDEVSIM,
    "vf.maxTxRateMbps": ON_IGB,
    "vf.linkState": ON_NETDEVSIM,
    "vf.guid": ShownBy("tests/unit/test_netlink_replies.c", "a_setting_is_sent_alone"),
    "rdma.verbs": Sample(False, has_node("/dev/infiniband/"), False),
    "rdma.umad": Sample(True, has_node("/dev/infiniband/umad")),
    "rdma.issm": Sample(True, has_node("/dev/infiniband/issm")),
    "rdma.memlock": ShownBy(
        "tests/vm/test_jobs.py", "test_a_restricted_pod_registers_large_buffers_only_with_memlock"
    ),
    "rdma.trafficClass": ShownBy(
        "tests/vm/test_jobs.py", "test_a_traffic_class_outlasts_the_move_and_the_hosts_comes_back"
    ),
}


def paths(kind):
    return [path for path, sample in SAMPLES.items() if isinstance(sample, kind)]


def state(name):
    """What the host has of a link."""
    files = f"/proc/sys/net/ipv[46]/conf/{name}/* /proc/sys/net/ipv[46]/neigh/{name}/*"
    return {
        "link": HOST.links()[name],
        "routes": HOST.ip("route", "list", "table", "all", "dev", name),
        "rules": HOST.ip("rule"),
        "neighbors": HOST.ip("neigh", "show", "dev", name, "nud", "permanent"),
        "features": HOST.run("ethtool", "-k", name).stdout,
        "channels": HOST.run("ethtool", "-l", name).stdout,
        "sysctls": HOST.run("sh", "-c", f"grep -s . {files}", check=False).stdout.split(),
    }


def test_each_row_has_a_sample():
    assert sorted(SAMPLES) == sorted(ROWS)


@pytest.mark.hardware(cards=1, rdma="ib")
@pytest.mark.parametrize("path", paths(Sample))
def test_the_setting_has_its_effect_and_is_undone(daemon, plugin, claims, hardware, sandbox, path):
    sample, vf = SAMPLES[path], hardware.vfs[0]
    if sample.arrange:
        sample.arrange(hardware, vf)
    group = {"name": "all", "select": {"types": ["vf"]}, "takeFromHost": True}
    pool = {"name": "one", "subnet": "198.51.100.0/24", "range": "198.51.100.9-198.51.100.9"}
    group["defaults"] = {"interface": {"name": "net1"}}
    daemon.configure({"groups": [group], "addressPools": [pool]})
    daemon.start()
    found = state(vf.ifname)

    def observe(config):
        claim, pod = claims.allocated(vf.name, class_config=config), sandbox()
        seen = sample.probe(pod, pod.start(plugin.prepare(claim).cdi_ids))
        plugin.unprepare(claim)
        assert state(vf.ifname) == found
        assert list(pod.links()) == ["lo"]
        assert daemon.traces(claim.uid) == []
        return seen

    config = sample.value
    for key in reversed(path.split(".")):
        config = {key: config}
    assert observe(config) == sample.effect
    assert observe({}) != sample.effect, "the next owner has it too, or the probe cannot fail"


@pytest.mark.parametrize("path", paths(ShownBy))
def test_another_test_shows_the_setting(path):
    shown = SAMPLES[path]
    source = (ROOT / shown.file).read_text()
    body = re.search(rf"^(def|static void) {shown.test}\(.*?^(?=[^\s{{)]|\Z)", source, re.M | re.S)
    assert body, f"{shown.file} has no {shown.test}"
    if shown.fixture:
        assert shown.fixture in body[0]
        body = re.search(rf"^def {shown.fixture}\(.*?^(?=[^\s)])", source, re.M | re.S)
    # A Python test may take its cases from a constant.
    names = set(re.findall(r"\b[A-Z_]{2,}\b", body[0]))
    constants = re.findall(r"^([A-Z_]+) = (.*?)^(?=\w|@)", source, re.M | re.S)
    text = body[0] + "".join(value for name, value in constants if name in names)
    assert re.search(rf"\b{ROWS[path].key}\b", text)


@pytest.mark.parametrize("path", [path for path, row in ROWS.items() if "READ_IN" in row.apply])
def test_the_file_that_a_row_names_reads_it(path):
    row = ROWS[path]
    file = ROOT / re.search(r'"(.*?)"', row.apply)[1]
    code = re.sub(r"/\*.*?\*/", "", file.read_text(), flags=re.S)
    as_json = re.search(rf'link, "{row.key}"\)', code)  # a key that each VLAN has too
    code = re.sub(r'"(\\.|[^"\\\n])*"', "", code)
    assert as_json or re.search(rf"settings(->|\.){re.escape(row.member)}\b", code), (
        f"not in {file}"
    )


def test_the_manual_has_each_key_and_each_key_of_allow():
    quoted = set(re.findall(r"`([\w.]+)", (ROOT / "docs/claims.md").read_text()))
    words = {word for each in quoted for word in each.split(".")}
    allow_keys = re.findall(r'WITH_ALLOW\("(\w+)"', "".join(row.who for row in ROWS.values()))
    assert "vlans" in allow_keys
    assert {*allow_keys, *(row.key for row in ROWS.values())} - words == set()
