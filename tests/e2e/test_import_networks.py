"""What `nicdra import` makes of networks. See docs/import-networks.md."""

import json

import pytest

from lab import slices, tools
from lab.claims import Request
from lab.importing import api_flag, attachment, imported, policy, sriov
from lab.netns import HOST
from lab.pod_network import route

KERNEL = sriov(a={"drivers": ["mlx5_core"]})
VFIO = sriov(a={"drivers": ["vfio-pci"]})
MAC, GUID = "02:00:00:00:00:07", "02:00:00:00:00:00:00:07"
RANGE = {"type": "host-local", "subnet": "192.0.2.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
STATIC = {"type": "static", "addresses": [{"address": "192.0.2.7/24", "gateway": "192.0.2.1"}]}
WIDE = {"type": "whereabouts", "range": "10.0.0.0/8"}
ARP = "net.ipv4.conf.IFNAME.arp_filter"
SECTIONS = ("interface", "vf")
SRIOV_OPERATOR, NVIDIA_OPERATOR = "sriovnetwork.openshift.io/v1", "mellanox.com/v1alpha1"


def cni(kind, **keys):
    return {"type": kind} | keys


def chain(*chained, **keys):
    return {"cniVersion": "1.0.0", "name": "n", "plugins": [cni("sriov", **keys), *chained]}


def settings(result, name="net.team"):
    """Return the class's own fields by their paths, less those that every network has."""
    config = result.nic_config(name)
    assert (config.pop("attach"), config["interface"].pop("name")) == ("pod", "net%d")
    found = {}
    for key, value in config.items():
        found |= {f"{key}.{k}": v for k, v in value.items()} if key in SECTIONS else {key: value}
    return found


def names(result):
    return [each["metadata"]["name"] for each in result.classes]


def operators(kind, name="net", **spec):
    ours = kind.startswith(("Sriov", "OVS"))
    return {
        "apiVersion": SRIOV_OPERATOR if ours else NVIDIA_OPERATOR,
        "kind": kind,
        "metadata": {"name": name} | ({"namespace": "operator"} if ours else {}),
        "spec": {"networkNamespace": "team"} | spec,
    }


WHOLE = {
    "all of sriov": (
        cni("sriov", vlan=5, vlanQoS=3, vlanProto="802.1AD", mac=MAC, spoofchk="on", trust="off")
        | {"min_tx_rate": 10, "max_tx_rate": 20, "link_state": "enable", "logLevel": "debug"},
        {"vf.vlan": 5, "vf.qos": 3, "vf.vlanProto": "802.1ad", "vf.mac": MAC, "vf.trust": False}
        | {"vf.spoofCheck": True, "vf.minTxRateMbps": 10, "vf.maxTxRateMbps": 20}
        | {"vf.linkState": "enable"},
    ),
    "no VLAN": (cni("sriov", vlan=0, vlanQoS=0, vlanProto="802.1Q"), {"vf.vlan": 0}),
    "keys in any case": ({"Type": "sriov", "VLAN": 5, "spoofChk": ""}, {"vf.vlan": 5}),
    "only on is on": (cni("sriov", trust="true"), {"vf.trust": False}),
    "sriov sets no MTU": (cni("sriov", mtu=9000, dns={"nameservers": ["192.0.2.1"]}), {}),
    "Multus chooses the VF": (cni("sriov", deviceID="0000:03:02.0", ipam={}), {}),
    "a later MAC": (
        cni("sriov", mac="02:00:00:00:00:01", runtimeConfig={"mac": MAC}),
        {"vf.mac": MAC},
    ),
    "host-device": (cni("host-device", pciBusID="0000:03:02.0"), {}),
    "a partition": (
        cni("ib-sriov", pkey="0X6", guid=GUID, link_state="auto", rdmaIsolation=True),
        {"vf.linkState": "auto", "interface.pkey": "0x6"},
    ),
    "the default partition": (cni("ib-sriov", pkey="0x7FFF"), {}),
    "keys where they never counted": (
        chain(cni("tuning", ipam={}), cni("rdma", ipam=RANGE)) | {"capabilities": {"ips": True}},
        {},
    ),
    "OpenShift's static": (cni("sriov", ipam={"type": "static", "capabilities": ["ips"]}), {}),
    "a GUID": (cni("ib-sriov", args={"cni": {"guid": GUID}}), {"vf.guid": GUID}),
    "all of tuning": (
        chain(cni("tuning", mac=MAC, mtu=4000, promisc=True, allmulti=False, txQLen=50)),
        {"interface.mac": MAC, "interface.mtu": 4000, "interface.promiscuous": True}
        | {"interface.allMulticast": False, "interface.txQueueLength": 50},
    ),
    "tuning that asks for nothing": (chain(cni("tuning", mac="", mtu=0, promisc=False)), {}),
    "tuning's args win": (
        chain(
            cni("tuning", mtu=4000, sysctl={ARP: "0"})
            | {"args": {"cni": {"mtu": 2000, "sysctl": {ARP.replace(".", "/"): "1"}}}}
        ),
        {"interface.mtu": 2000, "interface.sysctls": {ARP: "1"}},
    ),
    "a sysctl for all links, which the link's own can stand for": (
        chain(cni("tuning", sysctl={ARP.replace("IFNAME", "all"): "1"})),
        {"interface.sysctls": {ARP: "1"}},
    ),
    "a sysctl with Multus's name for the link": (
        chain(cni("tuning", sysctl={ARP.replace("IFNAME", "net2"): "1"})),
        {"interface.sysctls": {ARP: "1"}},
    ),
    "rdma": (chain(cni("rdma", args={"cni": {"debug": True}})), {}),
    "vrf": (
        chain(cni("vrf", vrfname="red", table=7)),
        {"interface.vrf": {"name": "red", "table": 7}},
    ),
    "sbr, then vrf": (
        chain(cni("sbr"), cni("vrf", vrfname="red", table=0)),
        {"interface.vrf": {"name": "red"}},
    ),
    "vrf, then sbr": (
        chain(cni("vrf", vrfname="red"), cni("sbr")),
        {"interface.vrf": {"name": "red"}},
    ),
    "sbr with hints": (
        chain(cni("sbr", addSourceHints=True)),
        {"interface.mainRoutes": "subnets"},
    ),
    "sbr with a written gateway": (
        chain(cni("sbr"), ipam=STATIC),
        {"interface.mainRoutes": "none", "interface.addresses": ["192.0.2.7/24"]}
        | {"interface.routes": [{"destination": "0.0.0.0/0", "gateway": "192.0.2.1"}]},
    ),
    "sbr with its own gateway": (
        chain(cni("sbr", gateways=["192.0.2.9"]), ipam=STATIC),
        {"interface.mainRoutes": "none", "interface.addresses": ["192.0.2.7/24"]}
        | {"interface.routes": [{"destination": "0.0.0.0/0", "gateway": "192.0.2.9"}]},
    ),
    "sbr with a table": (
        chain(cni("sbr", table=50), ipam=STATIC),
        {"interface.addresses": ["192.0.2.7/24"]}
        | {"interface.rules": [{"source": "192.0.2.0/24", "table": 50}]},
    ),
}


@pytest.mark.parametrize("case", WHOLE)
def test_a_config_that_is_carried_over_whole(case):
    config, expected = WHOLE[case]
    assert settings(imported(KERNEL, attachment(config), flags=["--strict"])) == expected


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (cni("sriov", mtu=9000), "mtu"),
        (cni("sriov", trust="true"), "trust"),
        (cni("sriov", dns={"domain": "example.org"}), "dns"),
        (cni("sriov", ipam=STATIC), "the gateway 192.0.2.1"),
        (cni("sriov", ipam=WIDE | {"range_end": "192.0.2.9"}), "the bound 192.0.2.9"),
        (chain() | {"capabilities": {"ips": True}}, "capabilities"),
        (cni("ib-sriov", guid=GUID), "guid"),
    ],
)
def test_a_key_that_never_did_what_it_says_is_pointed_out(config, key):
    advice = imported(KERNEL, attachment(config)).notes("advice")
    assert [each for each in advice if f"spec.config: {key} " in each]


@pytest.mark.parametrize(
    ("config", "kept", "named"),
    [
        (cni("sriov", vlan=5, mac="01:00:00:00:00:07"), {"vf.vlan": 5}, "mac is not"),
        (cni("sriov", link_state="up"), {}, "link_state is not"),
        (cni("sriov", capabilities=["ips"]), {}, "capabilities is not"),
        (cni("sriov", vlanQoS=3), {}, "vlanQoS is not carried over: it needs a vlan"),
        (cni("sriov", plugins=[cni("sbr")]), {}, "plugins is not"),
        (chain(cni("bandwidth", ingressRate=1), vlan=5), {"vf.vlan": 5}, "bandwidth plugin"),
        (chain(7), {}, "plugins[1]: the unnamed plugin"),
        (chain(cni("tuning", mtu=7, promisc=True)), {"interface.promiscuous": True}, "mtu is"),
        (
            chain(cni("tuning", sysctl={"net.core.somaxconn": "500", ARP: "1"})),
            {"interface.sysctls": {ARP: "1"}},
            "net.core.somaxconn is not",
        ),
        (chain(cni("tuning", sysctl={ARP.replace("IFNAME", "net1x"): "1"})), {}, "net1x"),
        (
            chain(cni("tuning", sysctl={ARP: "0", ARP.replace("IFNAME", "all"): "1"})),
            {"interface.sysctls": {ARP: "0"}},
            "all.arp_filter is not",
        ),
        (chain(cni("sbr", table=50)), {}, "table is not"),
        (chain(cni("sbr", gateways=["x"])), {"interface.mainRoutes": "none"}, "gateway x"),
        (
            cni("ib-sriov", pkey="0x6", ibKubernetesEnabled=True),
            {"interface.pkey": "0x6"},
            "ib-kubernetes does not see claims",
        ),
    ],
)
def test_an_odd_value_is_left_by_itself(config, kept, named):
    result = imported(KERNEL, attachment(config))
    [note] = result.notes("left")
    assert named in note
    assert settings(result) == kept


def test_what_a_function_for_dpdk_has_no_link_for_is_named():
    result = imported(VFIO, attachment(cni("ib-sriov", pkey="0x6", ipam=RANGE)))
    [note] = result.notes("left")
    assert "pkey is not carried over" in note
    assert "ipam.routes is dropped" in result.report
    assert result.nic_config("net.team")["attach"] == "vfio"


def test_a_link_that_is_named_by_its_mac_is_selected_by_the_name_made_from_that():
    result = imported(attachment(cni("host-device", hwaddr="02:00:5E:00:AB:07"), None))
    [group], [note] = result.config["groups"], result.notes("left")
    assert group["select"] == {"ifNames": ["enx02005e00ab07"]}
    assert result.expression().endswith(f'.group == "{group["name"]}"')
    assert "enx02005e00ab07; give the link that alternative name" in note


@pytest.mark.parametrize(
    ("namespace", "used", "prefix", "advised"),
    [
        ("nvidia-network-operator", [], "openshift.io", True),
        ("network-operator", [], "openshift.io", True),
        ("sriov-network-operator", [], "openshift.io", False),
        ("network-operator", [attachment(cni("sriov"), "x.io/a", "other")], "x.io", False),
    ],
)
def test_the_operators_namespace_only_hints_at_its_prefix(namespace, used, prefix, advised):
    network = operators("SriovNetwork", resourceName="a")
    network["metadata"]["namespace"] = namespace
    result = imported(network, *used)
    assert f'"{prefix}/a"' in result.expression()
    assert ("give --operator-prefix nvidia.com" in result.report) == advised


def test_no_cluster_is_said_to_outgrow_an_ipv6_subnet():
    ipam = {"type": "host-local", "subnet": "2001:db8::/64"}
    assert "whole cluster" not in imported(attachment(cni("sriov", ipam=ipam))).report


def with_spec(spec):
    return attachment({}) | {"spec": spec}


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (attachment(cni("sriov", vlan=4095)), "its vlan cannot be kept"),
        (attachment(cni("sriov", vlan=5, vlanProto="qinq")), "its vlanProto"),
        (attachment(cni("sriov", spoofchk=1)), "its spoofchk"),
        (attachment(cni("sriov", max_tx_rate=-1)), "its max_tx_rate"),
        (attachment(chain(cni("vrf"))), "its VRF"),
        (attachment(cni("ib-sriov", pkey="x")), "its pkey"),
        (attachment(cni("sriov"), None), "it names no device"),
        (attachment(cni("sriov"), "rdma/s"), "shared RDMA plugin's"),
        (attachment(cni("host-device", hwaddr=GUID)), "no Ethernet address"),
        (operators("SriovNetwork", vlan=5), "it has no resourceName"),
        (attachment(cni("host-device", kernelpath="/sys/devices/platform/x")), "kernelpath"),
        (attachment(cni("bridge", bridge="br0")), "bridge; the network stays with Multus"),
        (attachment({"plugins": []}), "names no CNI plugin"),
        (attachment([]), "names no CNI plugin"),
        (with_spec({}), "CNI config file"),
        (with_spec({"config": cni("sriov")}), "not a text"),
        (operators("OVSNetwork", resourceName="a", bridge="br0"), "Open vSwitch"),
        (operators("SriovNetwork", resourceName="a", ipam='{"type" 1'), "its ipam"),
        (operators("SriovNetwork", resourceName="a", metaPlugins='{"type"'), "its metaPlugins"),
    ],
)
def test_a_network_that_cannot_be_kept_is_left_out_alone(network, cause):
    shared = {"configList": [{"resourceName": "s", "rdmaHcaMax": 8, "devices": ["ib0"]}]}
    result = imported(KERNEL, shared, network, attachment(cni("sriov"), name="other"))
    [note] = [each for each in result.notes("left") if "not imported" in each]
    assert cause in note
    assert names(result) == ["a.intel.com", "s.rdma", "other.team"]


@pytest.mark.parametrize(
    ("devices", "resource", "expected"),
    [
        (VFIO, "intel.com/a", {"attach": "vfio"}),
        (KERNEL, "intel.com/a", {"attach": "pod"}),
        (sriov(a={"vendors": ["8086"]}), "intel.com/a", {"attach": "pod", "keepVfio": True}),
        (KERNEL, "intel.com/absent", {"attach": "pod", "keepVfio": True}),
        (
            policy("a", deviceType="vfio-pci", mtu=9000, nicSelector={"pfNames": ["ens1f0"]}),
            "openshift.io/a",
            {"attach": "vfio"},
        ),
    ],
)
def test_the_resource_decides_between_a_link_and_vfio(devices, resource, expected):
    config = cni("sriov", vlan=5, ipam=RANGE)
    result = imported(devices, attachment(config, resource), flags=["--strict"])
    found = result.nic_config("net.team")
    interface = found.pop("interface")
    assert found == expected | {"vf": {"vlan": 5}}
    assert "pool" in interface and "mtu" not in interface
    assert ("routes" in interface) == (expected["attach"] == "pod")
    assert ("no group has the resourceName" in result.report) == ("absent" in resource)


@pytest.mark.parametrize(
    ("chained", "has_route"),
    [
        ([], False),
        ([cni("sbr")], True),
        ([cni("sbr", table=50)], False),
        ([cni("sbr"), cni("vrf", vrfname="red")], False),
    ],
)
def test_only_sbr_makes_a_default_route_of_the_gateway(chained, has_route):
    found = settings(imported(KERNEL, attachment(chain(*chained, ipam=RANGE))))
    assert found.get("interface.gatewayRoute", True) == has_route


def test_chained_plugins_have_no_link_to_work_on_with_vfio():
    chained = cni("tuning", mtu=9000), cni("sbr"), cni("vrf", vrfname="red")
    result = imported(VFIO, attachment(chain(*chained)))
    assert result.nic_config("net.team") == {"attach": "vfio", "interface": {"name": "net%d"}}
    assert ["has no link" in each for each in result.notes("left")] == [True] * 3


@pytest.mark.parametrize(("chained", "mtu"), [([], 9000), ([cni("tuning", mtu=1400)], 1400)])
def test_a_link_has_its_policys_mtu_unless_it_is_tuned(chained, mtu):
    jumbo = policy("a", mtu=9000, nicSelector={"pfNames": ["ens1f0"]})
    result = imported(jumbo, attachment(chain(*chained), "openshift.io/a"))
    assert settings(result) == {"interface.mtu": mtu}


@pytest.mark.parametrize("vlan", [30, 5000], ids=["imported", "left"])
def test_only_a_networks_resource_is_closed(vlan):
    pools = sriov(a={"vendors": ["8086"]}, b={"vendors": ["15b3"]})
    used, other = imported(pools, attachment(cni("sriov", vlan=vlan))).config["groups"]
    assert (used["reserved"], used["allow"]["attach"]) == (True, False)
    assert "reserved" not in other


@pytest.mark.parametrize(
    ("config", "select"),
    [
        (cni("host-device", device="eth1", hwaddr=MAC), {"ifNames": ["eth1"]}),
        (cni("host-device", pciBusID="0000:3b:00.2"), {"pciAddresses": ["0000:3b:00.2"]}),
        (
            cni("host-device", kernelpath="/sys/devices/pci0000:00/0000:00:03.0/virtio0/"),
            {"pciAddresses": ["0000:00:03.0"]},
        ),
        (
            cni("host-device", pciBusID="0000:3b:00.2")
            | {"runtimeConfig": {"deviceID": "0000:3b:00.3"}},
            {"pciAddresses": ["0000:3b:00.3"]},
        ),
        (cni("sriov", deviceID="0000:3b:00.2"), {"pciAddresses": ["0000:3b:00.2"]}),
    ],
)
def test_a_named_device_gets_one_group_ahead_of_the_pools(config, select):
    networks = attachment(config, None), attachment(config, None, "other")
    result = imported(KERNEL, *networks, flags=["--strict"])
    own, _ = result.config["groups"]
    assert (own["select"], own["reserved"]) == (select, True)
    assert result.expression().endswith(f'.group == "{own["name"]}"')
    assert result.expression() == result.expression("other.team")
    assert ("keepVfio" in settings(result)) == ("pciAddresses" in select)


def test_a_config_file_is_a_network_or_fills_in_an_empty_definition():
    alone = {"name": "My_Net", "type": "sriov", "deviceID": "0000:3b:00.2", "vlan": 7}
    wanted = chain(vlan=5) | {"name": "net"}
    result = imported(
        KERNEL, alone, wanted, with_spec({"config": ""}), flags=["--strict", "-n", "x"]
    )
    _, filled, own = names(result)
    assert settings(result, filled) == {"vf.vlan": 5}
    assert own.startswith("my-net-") and own.endswith(".x") and f"class is {own}" in result.report
    assert settings(result, own)["vf.vlan"] == 7


OPERATORS = {
    "SriovNetwork": (
        {"resourceName": "a", "vlan": 5, "vlanProto": "802.1Q", "spoofChk": "off", "trust": "on"}
        | {"linkState": "auto", "minTxRate": 1, "maxTxRate": 2, "logLevel": "info"}
        | {"capabilities": '{"mac": true}', "ipam": json.dumps(RANGE)}
        | {"metaPlugins": '{"type": "tuning", "mtu": 4000},\n{"type": "sbr"}'},
        "openshift.io/a",
        chain(
            cni("tuning", mtu=4000),
            cni("sbr"),
            vlan=5,
            vlanQoS=0,
            vlanProto="802.1Q",
            spoofchk="off",
            trust="on",
            link_state="auto",
            min_tx_rate=1,
            max_tx_rate=2,
            ipam=RANGE,
        ),
    ),
    "SriovIBNetwork": (
        {"resourceName": "a", "linkState": "enable", "metaPlugins": '{"type": "rdma"}', "ipam": ""},
        "openshift.io/a",
        cni("ib-sriov", link_state="enable"),
    ),
    "HostDeviceNetwork": (
        {"resourceName": "a", "ipam": json.dumps(RANGE)},
        "nvidia.com/a",
        cni("host-device", ipam=RANGE),
    ),
    "MacvlanNetwork": (
        {"master": "eth1", "mode": "vepa", "mtu": 1400, "ipam": json.dumps(RANGE)},
        None,
        cni("macvlan", master="eth1", mode="vepa", mtu=1400, ipam=RANGE),
    ),
    "IPoIBNetwork": ({"master": "ib0"}, None, cni("ipoib", master="ib0")),
}


@pytest.mark.parametrize("kind", OPERATORS)
def test_an_operators_network_is_the_definition_that_it_makes(kind):
    spec, resource, config = OPERATORS[kind]
    own, made = operators(kind, **spec), attachment(config, resource)
    expected = imported(made)
    assert names(expected) == ["net.team"]
    for documents in ([own], [own, made]):
        result = imported(*documents, flags=["--strict"])
        assert (result.config, result.classes) == (expected.config, expected.classes)


@pytest.mark.parametrize(
    ("kind", "resource", "name", "selected"),
    [
        ("SriovNetwork", "a", "net.operator", "example.org/a"),
        ("HostDeviceNetwork", "a", "net.default", "nvidia.com/a"),
        ("HostDeviceNetwork", "nvidia.com/a", "net.default", "nvidia.com/a"),
    ],
)
def test_an_operators_own_namespace_and_prefix(kind, resource, name, selected):
    network = operators(kind, resourceName=resource, networkNamespace="")
    result = imported(network, flags=["--resource-prefix", "example.org"])
    assert result.expression(name).endswith(f'== "{selected}"')


def test_an_operators_strange_keys_are_named():
    spec = {"vlanId": 5, "spoofChk": "ON", "ipam": json.dumps(RANGE | {"colour": 1})}
    spec["metaPlugins"] = '{"type": "sbr", "shape": 1}'
    result = imported(operators("SriovNetwork", resourceName="a", **spec))
    left = sorted(each.rpartition(": ")[2].split()[0] for each in result.notes("left"))
    assert left == ["ipam.colour", "shape", "spec.spoofChk", "spec.vlanId"]
    assert "vf.spoofCheck" not in settings(result)


def test_openshifts_additional_networks():
    written = {"addresses": [{"address": "192.0.2.7/24"}]}
    written["routes"] = [{"destination": "10.0.0.0/8", "gateway": "192.0.2.1"}]
    written["dns"] = {"nameservers": ["192.0.2.1"]}
    simple = {"master": "eth1", "mode": "Bridge"}
    static = simple | {"ipamConfig": {"type": "Static", "staticIPAMConfig": written}}
    entries = [
        {"name": "a", "type": "Raw", "rawCNIConfig": json.dumps(cni("bridge"))},
        {"name": "b", "namespace": "x", "type": "Raw"}
        | {"rawCNIConfig": json.dumps(cni("host-device", device="eth2"))},
        {"name": "c", "namespace": "", "type": "SimpleMacvlan", "simpleMacvlanConfig": simple},
        {"name": "d", "type": "SimpleMacvlan", "simpleMacvlanConfig": static},
    ]
    cluster = {"apiVersion": "operator.openshift.io/v1", "kind": "Network"}
    result = imported(cluster | {"spec": {"additionalNetworks": entries, "clusterNetwork": []}})
    assert names(result) == ["b.x", "c.default", "d.default"]
    [note] = result.notes("left")
    assert "additionalNetwork default/a: not imported" in note
    assert settings(result, "c.default")["interface.dhcp"]
    assert settings(result, "d.default")["interface.routes"] == written["routes"]


def test_a_resource_with_no_prefix_gets_one():
    result = imported(attachment(cni("sriov"), "a"), flags=["--resource-prefix", "example.org"])
    assert result.expression().endswith('== "example.org/a"')
    assert "has no prefix" in result.report


def test_the_first_of_two_definitions_of_one_name_counts():
    result = imported(KERNEL, *(attachment(cni("sriov", vlan=n)) for n in (5, 6)))
    assert settings(result) == {"vf.vlan": 5}
    assert "team/net is at" in result.notes("left")[0]


def test_advice_does_not_grow_with_the_networks():
    many = [attachment(cni("sriov", vlan=n), name=f"n{n}") for n in range(1, 50)]
    assert imported(*many).notes("advice") == imported(many[0]).notes("advice")


@pytest.mark.k8s("1.30", tools.MAIN)
def test_any_name_gives_a_class_of_its_own_that_selects_its_device(
    daemon, claims, pods, kube, hardware, request
):
    long = ".".join(["n" * 62] * 4)
    places = [(long + "a", "team"), (long + "b", "team"), ("a.intel", "com"), ("vf.nic", "dra")]
    networks = [attachment(cni("sriov"), "intel.com/a", *each) for each in places]
    networks.append(attachment(cni("host-device", device="ens2f0v1"), None, "a.b"))
    flags = ["--strict", api_flag(kube)]
    result = imported(sriov(a={"pfNames": ["ens2f0"]}), *networks, flags=flags)
    assert len(set(names(result)) - {"vf.nic.dra"}) == 1 + len(networks)
    result.create_classes(kube, request.addfinalizer)
    daemon.configure(result.config)
    daemon.start()
    slices.wait_published(kube, [hardware[f"ens2f0v{n}"].name for n in (0, 1)])

    mac = HOST.links()["ens2f0v1"]["address"]
    pod = pods.run(claims.create(Request(device_class="a.b.team")))
    assert pod.sh("cat /sys/class/net/net1/address").strip() == mac


@pytest.mark.hardware(cards=1)
def test_one_class_gives_a_tuned_link_or_a_function_for_dpdk(
    daemon, plugin, claims, hardware, sandbox
):
    plain, bound = hardware.vfs[:2]
    nodes = hardware.give_to_vfio(bound)
    tuning = cni("tuning", mtu=4000, mac=MAC, txQLen=50, sysctl={ARP: "1"})
    network = attachment(chain(tuning, cni("sbr"), ipam=RANGE))
    result = imported(sriov(a={"vendors": ["15b3"]}), network, flags=["--strict"])
    daemon.configure(result.config)
    daemon.start()

    def start(vf):
        pod, claim = (
            sandbox(),
            claims.allocated(vf.name, class_config=result.nic_config("net.team")),
        )
        return pod, pod.start(plugin.prepare(claim).cdi_ids)

    pod, _ = start(plain)
    link, [address] = pod.links()["net1"], pod.addresses("net1")
    assert (link["mtu"], link["address"], link["txqlen"]) == (4000, MAC, 50)
    assert pod.sysctl("ipv4/conf/net1/arp_filter") == "1"
    assert pod.ip("route") == []
    assert route(pod, "203.0.113.1", "from", address.partition("/")[0])["gateway"] == "192.0.2.1"

    pod, container = start(bound)
    assert list(pod.links()) == ["lo"]
    assert set(nodes) <= set(container.nodes)
    assert container.env["PCIDEVICE_INTEL_COM_A"] == bound.address
