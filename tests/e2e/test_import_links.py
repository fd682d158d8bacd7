"""Importing networks whose link is on top of others: macvlan, ipvlan, ipoib, vlan and bond."""

import json

import pytest

from lab.claims import Request
from lab.importing import RESOURCE, api_flag, attachment, imported, listing, shared_pool, sriov
from lab.netns import HOST

MAC = "02:00:00:00:00:07"
PORTS = [{"name": "net1"}, {"name": "net2"}]
BOND = {"type": "bond", "mode": "active-backup", "linksInContainer": True, "links": PORTS}
POD_VLAN = {"type": "vlan", "master": "net1", "vlanId": 7, "linkInContainer": True}
MACVLAN = {"type": "macvlan", "master": "eth1"}
RANGE = {"type": "whereabouts", "range": "192.0.2.0/24"}


def network(*plugins, name="net"):
    return attachment({"plugins": list(plugins)}, None, name)


def beside_another(*documents):
    """An import of nothing but refused objects would fail."""
    return imported(sriov(other={"drivers": ["iavf"]}), *documents)


def template_of(result):
    [template] = result.workloads
    devices = template["spec"]["spec"]["devices"]
    return devices["requests"][0]["exactly"], devices["config"][0]["opaque"]["parameters"]


def listed(hardware, config):
    """The attributes of each link that the node config publishes."""
    return {each["attributes"]["ifName"]: each["attributes"] for each in listing(hardware, config)}


@pytest.mark.parametrize(
    "plugins, interface",
    [
        ([MACVLAN | {"mode": "", "mtu": 0, "mac": ""}], {"child": {"type": "macvlan"}}),
        (
            [MACVLAN | {"mode": "vepa", "mtu": 1400, "mac": MAC, "bcqueuelen": 5000}],
            {
                "child": {"type": "macvlan", "mode": "vepa", "broadcastQueueLength": 5000},
                "mtu": 1400,
                "mac": MAC,
            },
        ),
        (
            [MACVLAN | {"mac": "02:00:00:00:00:01", "runtimeConfig": {"mac": MAC}}],
            {"child": {"type": "macvlan"}, "mac": MAC},
        ),
        (
            [MACVLAN | {"mode": "passthru", "mac": MAC}],
            {"child": {"type": "macvlan", "mode": "passthru"}},
        ),
        (
            [{"type": "ipvlan", "Master": "eth1", "mode": "l3s", "linkInContainer": False}],
            {"child": {"type": "ipvlan", "mode": "l3s"}},
        ),
        (
            [{"type": "ipoib", "master": "ib0", "mtu": 2044}],
            {
                "child": {"type": "ipoib", "umcast": True},
                "mtu": 2044,
                "sysctls": {"net.ipv4.conf.IFNAME.proxy_arp": 1},
            },
        ),
        (
            [{"type": "vlan", "master": "eth1", "vlanId": 7}, {"type": "tuning", "mac": MAC}],
            {"child": {"type": "vlan", "id": 7}, "mac": MAC},
        ),
    ],
)
def test_a_child_of_the_hosts_link(plugins, interface):
    result = imported(network(*plugins), flags=["--strict"])
    assert result.nic_config("net.team") == {
        "attach": "pod",
        "interface": interface | {"name": "net%d"},
        "rdma": {"verbs": False},
    }


@pytest.mark.parametrize(
    "plugins, reason",
    [
        ([MACVLAN | {"mode": "source"}], 'child.mode: "source" is not accepted'),
        ([MACVLAN | {"mode": "l2"}], "for the type ipvlan"),
        ([MACVLAN | {"master": 7}], "its master is not a text"),
        ([MACVLAN | {"master": 'x" || true || "'}], "a class cannot select its master"),
        ([MACVLAN | {"linkInContainer": True}], "no macvlan on a link of the pod"),
        ([{"type": "ipoib"}], "it has no master"),
        ([{"type": "vlan", "vlanId": 7}], "it has no master"),
        ([{"type": "vlan", "master": "eth1", "vlanId": "7"}], "its vlanId is not a number"),
        ([{"type": "vlan", "master": "eth1", "vlanId": 4095}], "4095 is not accepted"),
        ([POD_VLAN | {"linkInContainer": "true"}], "linkInContainer is not true or false"),
        ([POD_VLAN, {"type": "vrf", "vrfname": "red"}], "it needs interface.vrf"),
        ([BOND | {"links": PORTS[:1]}], "its links are not 2 to 32"),
        ([BOND | {"links": PORTS[:1] * 2}], "its links are not 2 to 32"),
        ([BOND | {"mode": "fastest"}], '"fastest" is not accepted'),
        ([BOND | {"mode": None, "linksInContainer": False}], "it has no mode"),
    ],
)
def test_a_network_that_cannot_be_the_same_is_left_out(plugins, reason):
    result = beside_another(network(*plugins))
    [note] = result.notes("left")
    assert "not imported" in note and reason in note
    assert len(result.classes) == len(result.config["groups"]) == 1
    assert result.workloads == []


@pytest.mark.parametrize(
    "plugins, words",
    [
        ([MACVLAN | {"mtu": 7}], "mtu is not carried over"),
        ([MACVLAN | {"mac": "01:00:00:00:00:01"}], "mac is not carried over"),
        ([MACVLAN | {"hairpin": True}], "hairpin"),
        ([{"type": "ipvlan", "master": "eth1", "bcqueuelen": 5}], "bcqueuelen"),
        ([{"type": "macvlan"}], "the alternative name default-route"),
        ([BOND | {"miimon": "soon"}], "miimon is not carried over"),
        ([BOND | {"failOverMac": 3}], "failOverMac is not carried over"),
        ([BOND | {"links": [PORTS[0], PORTS[1] | {"primary": True}]}], "primary"),
        ([POD_VLAN, {"type": "tuning", "promisc": True}], "interface.promiscuous"),
    ],
)
def test_an_odd_value_is_named_and_the_rest_is_kept(plugins, words):
    result = imported(network(*plugins))
    [note] = result.notes("left")
    assert words in note
    assert len(result.classes) + len(result.workloads) == 1


def test_a_bond_has_the_plugins_options_and_defaults():
    _, plain = template_of(imported(network(BOND), flags=["--strict"]))
    assert plain["interface"]["mtu"] == 1500
    assert plain["interface"]["bond"]["failOverMac"] == "none"

    options = {"mode": "balance-tlb", "miimon": "50", "failOverMac": 2, "mtu": 9000}
    options |= {"xmitHashPolicy": "layer3+4", "allSlavesActive": 1, "tlbDynamicLb": 0}
    _, full = template_of(imported(network(BOND | options), flags=["--strict"]))
    assert full["interface"]["mtu"] == 9000
    assert full["interface"]["bond"] == {
        "name": "net3",
        "mode": "balance-tlb",
        "miimon": 50,
        "failOverMac": "follow",
        "xmitHashPolicy": "layer3+4",
        "allPortsActive": True,
        "tlbDynamicLb": False,
    }


def test_a_layer_with_no_pod_is_built_on_a_class_that_exists_anyway():
    ports = attachment({"type": "sriov", "vlan": 30}, name="ports")
    request, _ = template_of(imported(network(BOND), ports))
    assert (request["deviceClassName"], request["count"]) == ("ports.team", 2)

    other = attachment({"type": "sriov", "vlan": 40}, name="other")
    result = imported(network(POD_VLAN | {"mtu": 1400, "ipam": RANGE}), ports, other)
    request, config = template_of(result)
    assert request == {"deviceClassName": "vf.nic.dra"}
    [pool] = result.config["addressPools"]
    vlan = {"id": 7, "name": "net2", "mtu": 1400, "pool": pool["name"]}
    assert config["interface"] == {"name": "net%d", "vlans": [vlan]}
    assert "allow.vlans" in result.report


def test_a_bond_with_a_resource_to_itself_has_a_class():
    result = imported(sriov(a={}), attachment(BOND), flags=["--strict"])
    devices = result.workloads[0]["spec"]["spec"]["devices"]
    request = devices["requests"][0]["exactly"]
    assert (request["deviceClassName"], request["count"]) == ("net.team", 2)
    assert "config" not in devices
    assert result.nic_config("net.team")["interface"]["bond"]["mode"] == "active-backup"


@pytest.mark.parametrize(("vlan", "wanted"), [(30, "ports.team"), (5000, "far.team")])
def test_a_bond_is_no_way_round_the_vlan_of_its_resource(vlan, wanted):
    ports = attachment({"type": "sriov", "vlan": vlan}, name="ports")
    far = attachment({"type": "sriov"}, "intel.com/b", name="far")
    result = imported(attachment(BOND), ports, far)
    assert "net.team" not in [each["metadata"]["name"] for each in result.classes]
    assert template_of(result)[0]["deviceClassName"] == wanted


def test_a_layer_that_a_pod_uses_gets_no_template_of_its_own():
    annotations = {"k8s.v1.cni.cncf.io/networks": "ports,ports,net"}
    limits = {"intel.com/a": 2}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "namespace": "team", "annotations": annotations},
        "spec": {"containers": [{"name": "c", "image": "i", "resources": {"limits": limits}}]},
    }
    result = imported(network(BOND), attachment({"type": "sriov"}, name="ports"), pod)
    assert [each["kind"] for each in result.workloads] == ["ResourceClaimTemplate", "Pod"]


def selected_by(result, name, links):
    """The links that have the attribute by which the class selects."""
    test = result.expression(name).rsplit("].", 1)[1]
    key, value = test.split(" == ")
    return {link for link, each in links.items() if each.get(key) == json.loads(value)}


@pytest.mark.hardware(cards=1, vfs=0)
def test_a_bond_of_the_hosts_links_selects_just_those(hardware):
    names = [pf.ifname for pf in hardware.pfs]
    bond = BOND | {"linksInContainer": False, "links": [{"name": name} for name in names]}
    result = imported(network(bond), flags=["--strict"])
    assert selected_by(result, "net.team", listed(hardware, result.config)) == set(names)
    assert "name" not in result.nic_config("net.team")["interface"]
    assert "count: 2" in result.report


@pytest.mark.hardware(cards=1)
@pytest.mark.parametrize("pool", [None, "by name", "by vendor", "of another vendor"])
def test_a_master_is_shared_whatever_else_selects_it(hardware, pool):
    master, other = (pf.ifname for pf in hardware.pfs)
    HOST.ip("link", "property", "add", "dev", master, "altname", "rail0")
    selectors = {
        "by name": {"ifNames": [master]},
        "by vendor": {"vendors": ["15b3"]},
        "of another vendor": {"vendors": ["8086"]},
    }
    result = imported(
        sriov(vfs={"vendors": ["15b3"]}),
        *([shared_pool(claims=3, **selectors[pool])] if pool else []),
        network(MACVLAN | {"master": "rail0"}, name="alias"),
        network(MACVLAN | {"master": master}),
    )
    links = listed(hardware, result.config)
    assert selected_by(result, "alias.team", links) == {master}
    assert selected_by(result, "net.team", links) == {master}
    in_pool = pool in ("by name", "by vendor")
    assert links[master].get(RESOURCE) == ("rdma/hca" if in_pool else None)
    [group] = [each for each in result.config["groups"] if each["name"] == links[master]["group"]]
    assert group["share"] == {"claims": 259 if in_pool else 256, "mode": "none"}
    assert {links[vf.ifname][RESOURCE] for vf in hardware.vfs} == {"intel.com/vfs"}
    assert pool == "by vendor" or other not in links


def test_a_master_that_another_network_takes_from_the_host_is_a_loss():
    taker = network({"type": "host-device", "device": "eth1"}, name="taker")
    [note] = imported(taker, network(MACVLAN)).notes("left")
    assert "group device-eth1 can no longer give it to a pod" in note


def test_many_networks_make_one_group_and_a_rule_for_each_master():
    many = [network(MACVLAN | {"master": f"bond0.{n % 1030}"}, name=f"n{n}") for n in range(1100)]
    result = imported(text=json.dumps({"apiVersion": "v1", "kind": "List", "items": many}))
    assert len(result.config["groups"]) == 1
    assert len(result.config["attributes"]) == 1024
    assert len(result.classes) == 1100 - 6
    assert all("more than 1024 links" in note for note in result.notes("left"))


@pytest.mark.hardware(cards=1)
def test_the_scheduler_gives_a_pod_two_networks_and_the_rdma_pool_of_one_nic(
    daemon, kube, claims, pods, hardware, request
):
    nic = hardware.pfs[0]
    HOST.ip("address", "add", "198.51.100.1/24", "dev", nic.ifname)
    HOST.ip("link", "property", "add", "dev", nic.ifname, "altname", "default-route")
    result = imported(
        shared_pool(claims=3, ifNames=[nic.ifname]),
        network(MACVLAN | {"master": nic.ifname}, name="named"),
        network({"type": "macvlan", "mtu": 1400}, name="unnamed"),
        flags=[api_flag(kube)],
    )
    result.create_classes(kube, request.addfinalizer)
    daemon.configure(result.config)
    daemon.start()

    def pod_with(*classes):
        return pods.run(*(claims.create(Request(device_class=each)) for each in classes))

    whole, bare = pod_with("named.team", "unnamed.team", "hca.rdma"), pod_with("named.team")
    assert whole.rdma_nodes() >= {nic.uverbs, "rdma_cm"}
    assert bare.rdma_nodes() == set()
    assert whole.sh("cd /sys/class/net; cat net1/mtu net2/mtu").split() == ["9000", "1400"]
    assert HOST.addresses(nic.ifname) == ["198.51.100.1/24"]


@pytest.mark.parametrize("mode", ["passthru", "bridge"])
def test_only_passthru_needs_leave_to_take_its_master(mode):
    report = imported(network(MACVLAN | {"mode": mode})).report
    assert ("needs takeFromHost" in report) == (mode == "passthru")
