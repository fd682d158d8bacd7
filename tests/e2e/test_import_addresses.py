"""What `nicdra import` makes of the IPAM plugins' configs, pools and leases."""

import ipaddress
import json

import pytest
import yaml

from lab import pieces, slices
from lab.daemon import NICDRA
from lab.importing import attachment, imported, sriov
from lab.kind.chart import CHART, HELM, NO_HELM, has_helm
from lab.pools import recorded
from lab.util import NODE, run, wait_for

V4, V6 = "192.0.2.0/24", "2001:db8::/64"
FAR, GATEWAY = "198.51.100.0/24", "192.0.2.1"
WORKERS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "worker", "operator": "Exists"}]}]}


def network(ipam, name="net", namespace="team", **keys):
    return attachment({"type": "sriov", "ipam": ipam} | keys, name=name, namespace=namespace)


def host_local(**keys):
    return {"type": "host-local"} | keys


def whereabouts(**keys):
    return {"type": "whereabouts"} | keys


def static(*addresses, **keys):
    return {"type": "static", "addresses": list(addresses)} | keys


def nv(**keys):
    return {"type": "nv-ipam"} | keys


def custom(group, kind, name, spec, allocations=None):
    status = {"status": {"allocations": allocations}} if allocations else {}
    head = {"apiVersion": f"{group}/v1alpha1", "kind": kind, "metadata": {"name": name}}
    return head | {"spec": spec} | status


def ip_pool(name="p", blocks=None, **spec):
    spec = {"subnet": V4, "perNodeBlockSize": 100} | spec
    return custom("nv-ipam.nvidia.com", "IPPool", name, spec, blocks)


def cidr_pool(name="p", prefixes=None, **spec):
    spec = {"cidr": V4, "perNodeNetworkPrefix": 28} | spec
    return custom("nv-ipam.nvidia.com", "CIDRPool", name, spec, prefixes)


def leases(kind, name="x", allocations=None, **spec):
    return custom("whereabouts.cni.cncf.io", kind, name, spec, allocations)


def offsets(subnet, numbers):
    taken = {str(each): {"id": "c", "podref": "team/p"} for each in numbers}
    return custom("whereabouts.cni.cncf.io", "IPPool", "x", {"range": subnet, "allocations": taken})


def pod(annotations, name="old"):
    metadata = {"name": name, "namespace": "team", "annotations": annotations}
    spec = {"containers": [{"name": "c", "image": "i"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def running(*ips):
    status = [{"name": "eth", "ips": ["10.244.0.9"], "default": True}, {"name": "n", "ips": ips}]
    return pod({"k8s.v1.cni.cncf.io/network-status": json.dumps(status)})


def pools_of(result):
    listed = result.config.get("addressPools", [])
    return {each["name"]: {key: each[key] for key in each if key != "name"} for each in listed}


def link_of(result, name="net.team"):
    link = result.nic_config(name)["interface"]
    return {key: link[key] for key in ("pool", "addresses", "dhcp", "routes") if key in link}


def route(destination=FAR, **keys):
    return {"destination": destination} | keys


def assert_left(result, *texts):
    left = result.notes("left")
    assert len(left) == len(texts), result.report
    assert all(any(text in note for note in left) for text in texts), result.report


def excluded(pool):
    """Return the addresses that a pool's exclude covers."""
    found = set()
    for each in pool.get("exclude", []):
        ends = [ipaddress.ip_network(end) for end in each.split("-")]
        found |= set(range(int(ends[0][0]), int(ends[-1][-1]) + 1))
    return {str(ipaddress.ip_address(each)) for each in found}


@pytest.mark.parametrize(
    ("ipam", "wanted", "left"),
    [
        (host_local(subnet=V4, dataDir="/run/x"), [{"subnet": V4, "gateway": GATEWAY}], []),
        (
            host_local(
                subnet=V4, rangeStart="192.0.2.0", rangeEnd="192.0.2.9", gateway="192.0.2.5"
            ),
            [{"subnet": V4, "range": "192.0.2.1-192.0.2.9", "gateway": "192.0.2.5"}],
            [],
        ),
        (
            host_local(subnet=V4, ranges=[[{"subnet": V6}]], resolvConf="/etc/resolv.conf"),
            [{"subnet": V4, "gateway": GATEWAY}, {"subnet": V6, "gateway": "2001:db8::1"}],
            [],
        ),
        (
            host_local(
                ranges=[
                    [
                        {"subnet": V4, "rangeStart": "192.0.2.200"},
                        {"subnet": V4, "rangeEnd": "192.0.2.9"},
                    ]
                ]
            ),
            [{"subnet": V4, "gateway": GATEWAY, "exclude": ["192.0.2.10-192.0.2.199"]}],
            [],
        ),
        (
            host_local(ranges=[[{"subnet": V4}, {"subnet": FAR}]]),
            [{"subnet": V4, "gateway": GATEWAY}],
            ["198.51.100.1-198.51.100.254 is left out"],
        ),
        (
            host_local(ranges=[[{"subnet": V4}]], gateway="192.0.2.9"),
            [{"subnet": V4, "gateway": GATEWAY}],
            ["ipam.gateway is not carried over"],
        ),
        (host_local(subnet="usePodCidr"), [], ['"usePodCidr" is left out']),
        (host_local(subnet="192.0.2.0/31"), [], ["host-local would refuse"]),
        (host_local(subnet=V4, rangeEnd="198.51.100.9"), [], ["host-local would refuse"]),
        (host_local(subnet="224.0.0.0/24"), [], ["cannot be a pool"]),
        (whereabouts(range="::/0"), [], ["cannot be a pool"]),
        (host_local(), [], ["names no subnet"]),
        (
            whereabouts(range="192.0.2.77/24", log_level="debug", kubernetes={"kubeconfig": "/k"}),
            [{"subnet": V4}],
            [],
        ),
        (
            whereabouts(range="192.0.2.5-192.000.002.010/24"),
            [{"subnet": V4, "range": "192.0.2.5-192.0.2.10"}],
            [],
        ),
        (
            whereabouts(range=V4, range_start="192.0.2.50", range_end="192.0.2.9"),
            [{"subnet": V4, "range": "192.0.2.50-192.0.2.254"}],
            [],
        ),
        (
            whereabouts(range=V4, exclude=["192.0.2.229/30", "192.0.2.7", "192.0.2.8/32", FAR, V6]),
            [{"subnet": V4, "exclude": ["192.0.2.7-192.0.2.8", "192.0.2.228/30"]}],
            [],
        ),
        (
            whereabouts(
                range=V4, gateway=GATEWAY, ipRanges=[{"range": V6, "exclude": ["2001:db8::/120"]}]
            ),
            [{"subnet": V4, "gateway": GATEWAY}, {"subnet": V6, "exclude": ["2001:db8::/120"]}],
            [],
        ),
        (
            whereabouts(range="2001:db8::/120", gateway="fe80::1"),
            [
                {
                    "subnet": "2001:db8::/120",
                    "range": "2001:db8::1-2001:db8::fe",
                    "gateway": "fe80::1",
                }
            ],
            [],
        ),
        (
            whereabouts(
                range=V4, node_slice_size="/28", network_name="n", enable_overlapping_ranges=False
            ),
            [{"subnet": V4}],
            [],
        ),
        (whereabouts(range=V4, gateway="198.51.100.1"), [{"subnet": V4}], ["gateway 198.51.100.1"]),
        (
            whereabouts(range=V4, addresses=[{"address": "10.0.0.1/8"}]),
            [{"subnet": V4}],
            ["ipam.addresses"],
        ),
        (whereabouts(range=V4, exclude=["some"]), [], ["its exclude cannot be read"]),
        (whereabouts(range=V4, exclude=["192.0.0.0/16"]), [], ["no address for a pod"]),
        (
            whereabouts(range=V4, rangeStart="192.0.2.9"),
            [{"subnet": V4}],
            ["ipam.rangeStart is not"],
        ),
        (whereabouts(configuration_path="/w.conf"), [], ["names no range"]),
        ({"type": "spiderpool", "default_ipv4_ippool": ["a"]}, [], ["its spiderpool IPAM"]),
    ],
)
def test_ranges_become_pools(ipam, wanted, left):
    result = imported(sriov(a={}), network(ipam))
    names = ["net-team", "net-team-2"][: len(wanted)]
    assert pools_of(result) == dict(zip(names, wanted, strict=True))
    assert link_of(result) == ({"pool": names if names[1:] else names[0]} if names else {})
    assert_left(result, *left)


@pytest.mark.parametrize(
    ("ipam", "routes", "wanted", "left"),
    [
        (host_local(subnet=V4), [{"dst": FAR}] * 2, [route(gateway=GATEWAY)], []),
        (host_local(subnet=V4), [{"dst": FAR, "gw": "0.0.0.0"}], [route()], []),
        (host_local(subnet=V4), [{"dst": FAR, "scope": 253}], [route(scope=253)], []),
        (host_local(subnet=V4), [{"dst": "::/0"}], [route("::/0")], []),
        (
            whereabouts(range=V4),
            [{"dst": "198.51.100.7/24", "table": 254, "mtu": 0}],
            [route()],
            [],
        ),
        (whereabouts(range=V4, gateway=GATEWAY), [{"dst": FAR}], [route(gateway=GATEWAY)], []),
        (
            whereabouts(range=V4, gateway="10.0.0.1"),
            [{"dst": FAR}],
            [route(gateway="10.0.0.1", onlink=True)],
            [],
        ),
        (
            whereabouts(range=V4),
            [{"dst": "10.0.0.1/32"}, {"dst": FAR, "gw": "10.0.0.1"}],
            [route("10.0.0.1/32"), route(gateway="10.0.0.1")],
            [],
        ),
        (
            whereabouts(range=V4),
            [
                {
                    "dst": FAR,
                    "gw": GATEWAY,
                    "table": 100,
                    "priority": 500,
                    "mtu": 1400,
                    "advmss": 1300,
                }
            ],
            [route(gateway=GATEWAY, table=100, metric=500, mtu=1400, advmss=1300)],
            [],
        ),
        (
            static({"address": "192.0.2.5/24"}, {"address": "192.0.2.6/24", "gateway": GATEWAY}),
            [{"dst": FAR}],
            [route(gateway=GATEWAY)],
            [],
        ),
        (static(), [{"dst": FAR, "gw": GATEWAY}], [route(gateway=GATEWAY)], []),
        (
            host_local(subnet=V4),
            [
                {"dst": "x"},
                {"dst": FAR, "table": "red"},
                {"dst": FAR, "gw": "2001:db8::1"},
                {"dst": FAR, "mtu": 9, "metric": 5},
            ],
            [route(gateway=GATEWAY)],
            ["[0] is left", "[1] is left", "[2] is left", "[3].mtu is left", "[3].metric is not"],
        ),
    ],
)
def test_routes_lead_where_they_led(ipam, routes, wanted, left):
    result = imported(sriov(a={}), network(ipam | {"routes": routes}))
    assert link_of(result)["routes"] == wanted
    assert_left(result, *left)


def test_static_addresses_are_written_and_an_odd_one_is_named():
    ipam = static(
        {"address": "192.0.2.5/24"}, {"address": "192.0.2.6"}, {"address": "2001:db8::5/64"}
    )
    result = imported(sriov(a={}), network(ipam | {"dns": {"nameservers": [GATEWAY]}}))
    assert link_of(result) == {"addresses": ["192.0.2.5/24", "2001:db8::5/64"]}
    assert_left(result, '"192.0.2.6" is left out')
    assert "ipam.dns" in result.report

    result = imported(sriov(a={}), network(ipam, args={"cni": {"ips": ["10.0.0.7/8"]}}))
    assert link_of(result) == {"addresses": ["10.0.0.7/8"]}


def test_a_vfio_function_is_told_its_static_address_through_a_pool():
    ipam = static({"address": "192.0.2.5/24", "gateway": GATEWAY}, routes=[{"dst": FAR}])
    result = imported(sriov(a={"drivers": ["vfio-pci"]}), network(ipam), running("192.0.2.5"))
    assert link_of(result) == {"pool": "net-team"}
    assert pools_of(result) == {
        "net-team": {"subnet": V4, "range": "192.0.2.5-192.0.2.5", "gateway": GATEWAY}
    }


def test_a_static_address_that_is_a_pools_gateway_is_named():
    router = network(static({"address": f"{GATEWAY}/24"}), name="router")
    result = imported(sriov(a={}), network(host_local(subnet=V4)), router)
    assert_left(result, "the gateway of pool net-team")


def test_dhcp_gives_the_default_route_and_names_the_options_that_are_not_sent():
    ipam = {
        "type": "dhcp",
        "priority": 50,
        "daemonSocketPath": "/s",
        "request": [{"option": "subnet-mask"}],
    }
    result = imported(
        sriov(a={}), network(ipam | {"provide": [{"option": "host-name", "fromArg": "X"}]})
    )
    assert link_of(result) == {
        "dhcp": True,
        "routes": [route("0.0.0.0/0", gateway="dhcp", metric=50)],
    }
    assert_left(result, "option host-name is not sent")


def test_host_local_is_said_to_serve_the_whole_cluster_now():
    result = imported(sriov(a={}), network(host_local(subnet="192.0.2.0/28")), flags=["--strict"])
    assert "the 13 addresses of pool net-team must now serve the whole cluster" in result.report


def test_names_are_distinct_whatever_the_order():
    ipam = whereabouts(range=V4)
    named = [("a-b", "c"), ("a", "b-c"), ("x" * 60, "one"), ("x" * 60, "two"), ("net", "team")]
    given = [network(ipam, *each) for each in named] + [ip_pool("net-team")]
    found = []
    for order in given, given[::-1]:
        result = imported(sriov(a={}), *order)
        found.append([link_of(result, ".".join(each))["pool"] for each in named])
        assert len(pools_of(result)) == len(given)
    assert found[0] == found[1]
    assert {"a-b-c", "x" * 48} < set(found[0])
    assert found[0][-1] == "net-team"


def test_a_network_that_is_left_out_has_no_pool():
    result = imported(sriov(a={}), network(host_local(subnet=V4), vlan=5000))
    assert "addressPools" not in result.config


@pytest.mark.parametrize(
    ("pool", "wanted", "left"),
    [
        (
            ip_pool(
                gateway=GATEWAY, defaultGateway=True, routes=[{"dst": FAR}], nodeSelector=WORKERS
            ),
            {"gateway": GATEWAY, "routes": ["0.0.0.0/0", FAR], "nodeSelector": WORKERS},
            [],
        ),
        (
            ip_pool(
                exclusions=[{"startIP": "192.0.2.10", "endIP": "192.0.2.20"}],
                perNodeExclusions=[{"startIndex": 98, "endIndex": 120}],
            ),
            {
                "exclude": [
                    "192.0.2.10-192.0.2.20",
                    "192.0.2.99-192.0.2.100",
                    "192.0.2.199-192.0.2.200",
                ]
            },
            [],
        ),
        (ip_pool(routes=[{"dst": FAR}]), {}, ["no gateway for them"]),
        (
            cidr_pool(
                gatewayIndex=1,
                routes=[{"dst": FAR}],
                perNodeExclusions=[{"startIndex": 9, "endIndex": 99}],
            ),
            {
                "perNode": {"prefix": 28, "gatewayIndex": 1, "excludeIndexes": ["9-15"]},
                "routes": [FAR],
            },
            [],
        ),
        (
            cidr_pool(
                gatewayIndex=1,
                staticAllocations=[
                    {"nodeName": "a", "prefix": "192.0.2.32/28", "gateway": "192.0.2.40"},
                    {"prefix": "192.0.2.48/28"},
                ],
                prefixes=[
                    {"nodeName": "a", "prefix": "192.0.2.32/28", "gateway": "192.0.2.40"},
                    {"nodeName": "b", "prefix": "192.0.2.0/28", "gateway": GATEWAY},
                    {"nodeName": "c", "prefix": "192.0.2.0/28"},
                    {"nodeName": "d", "prefix": "192.0.2.64/27"},
                ],
            ),
            {
                "perNode": {
                    "prefix": 28,
                    "gatewayIndex": 1,
                    "pinned": {"a": "192.0.2.32/28", "b": "192.0.2.0/28"},
                    "gateways": ["192.0.2.40"],
                },
                "exclude": ["192.0.2.48/28"],
            },
            ["node c does not keep", "node d does not keep"],
        ),
    ],
)
def test_nv_ipams_pools_are_imported_alone(pool, wanted, left):
    result = imported(pool)
    assert pools_of(result) == {"p": {"subnet": V4} | wanted}
    assert_left(result, *left)


@pytest.mark.parametrize(
    ("pool", "why"),
    [
        (ip_pool(subnet="soon"), "its subnet is not a network"),
        (cidr_pool(cidr="255.255.255.0/24"), "no host can have"),
        (ip_pool(perNodeBlockSize="8"), "perNodeBlockSize"),
        (ip_pool(exclusions=[{"startIP": "192.0.2.9"}]), "needs a startIP and an endIP"),
        (ip_pool(nodeSelector={"nodeSelectorTerms": []}), "nodeSelector"),
        (cidr_pool(perNodeNetworkPrefix=20), "perNodeNetworkPrefix"),
        (cidr_pool(gatewayIndex=16), "gatewayIndex"),
        (cidr_pool(cidr=FAR), "pool other has 198.51.100.1 too"),
    ],
)
def test_an_odd_pool_is_left_and_the_rest_imported(pool, why):
    result = imported(pool, ip_pool("other", subnet=FAR))
    assert list(pools_of(result)) == ["other"]
    assert_left(result, why)


def test_exclusions_in_every_block_of_a_huge_pool_end_the_pool_early():
    result = imported(ip_pool(subnet=V6, perNodeExclusions=[{"startIndex": 0, "endIndex": 1}]))
    assert pools_of(result)["p"]["exclude"][-1].endswith("-2001:db8::ffff:ffff:ffff:ffff")
    assert_left(result, "pool p ends before")


def test_nv_ipams_config_map_gives_pools():
    pools = {"one": {"subnet": V4, "perNodeBlockSize": 9, "gateway": GATEWAY}, "odd": {"subnet": 1}}
    data = {"config": json.dumps({"pools": pools, "nodeSelector": {"os": "linux"}})}
    result = imported(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}
    )
    assert pools_of(result) == {
        "one": {"subnet": V4, "gateway": GATEWAY, "nodeSelector": {"os": "linux"}}
    }
    assert_left(result, "pool odd is left out")


@pytest.mark.parametrize(
    ("ipam", "keys", "subnets"),
    [
        (nv(poolName="p", logLevel="debug"), {}, [V4]),
        (nv(poolName="p,Six"), {}, None),
        (nv(poolName="p,v6.rail"), {}, [V4, V6]),
        (nv(poolName="p", poolType="CIDRPool"), {}, [FAR]),
        (nv(poolName="x"), {"args": {"cni": {"poolNames": ["p"], "poolType": "cidrpool"}}}, [FAR]),
        (nv(), {}, None),
    ],
)
def test_a_network_names_its_nv_ipam_pools(ipam, keys, subnets):
    given = [cidr_pool(cidr=FAR), ip_pool(), ip_pool("v6.rail", subnet=V6)]
    result = imported(sriov(a={}), network(ipam, **keys), *given, flags=["--strict"])
    names = link_of(result)["pool"]
    names = names if isinstance(names, list) else [names]
    if subnets:
        assert [pools_of(result)[name]["subnet"] for name in names] == subnets
    else:
        assert names in (["p", "six"], ["net"])
        assert f"wait until addressPools has a pool {names[-1]}" in result.report


def test_a_pod_cannot_be_its_pools_gateway():
    router = network(nv(poolName="p"), args={"cni": {"allocateDefaultGateway": True}})
    result = imported(sriov(a={}), router, ip_pool())
    assert "net.team" not in [each["metadata"]["name"] for each in result.classes]
    assert_left(result, "allocateDefaultGateway")


DUAL = network(whereabouts(range=V4, ipRanges=[{"range": V6}]))
SLICES = [
    {"nodeName": "a", "sliceRange": "192.0.2.16/28"},
    {"nodeName": "", "sliceRange": "192.0.2.32/28"},
]


@pytest.mark.parametrize(
    ("given", "v4", "v6"),
    [
        (offsets(V4, [1, 2, 3, 9]), ["192.0.2.1-192.0.2.3", "192.0.2.9"], None),
        (offsets(V6, [256]), None, ["2001:db8::100"]),
        (offsets(FAR, [1]), None, None),
        (leases("OverlappingRangeIPReservation", "my-net-192.0.2.7"), ["192.0.2.7"], None),
        (leases("OverlappingRangeIPReservation", "a-2001-db8--1-0"), None, ["2001:db8::1:0"]),
        (
            leases("NodeSlicePool", allocations=SLICES, range=V4, sliceSize="/28"),
            ["192.0.2.16/28"],
            None,
        ),
        (running("192.0.2.7", "2001:db8::7"), ["192.0.2.7"], ["2001:db8::7"]),
        (
            "/n/a/lock\n/n/a/192.0.2.7\n/n/a/last_reserved_ip.0\n/n/b/2001:db8::7",
            ["192.0.2.7"],
            ["2001:db8::7"],
        ),
    ],
)
def test_leases_are_excluded(given, v4, v6):
    text = yaml.safe_dump_all([sriov(a={}), DUAL]) + "---\n"
    text += given if isinstance(given, str) else yaml.safe_dump(given)
    result = imported(text=text, flags=["--strict"])
    assert [each.get("exclude") for each in pools_of(result).values()] == [v4, v6]
    assert "has no leases" not in result.report


def test_host_locals_own_lease_files_are_read(tmp_path):
    (tmp_path / "192.0.2.7").write_text("3f9c1e\r\nnet1")
    (tmp_path / "lock").write_text("")
    text = yaml.safe_dump_all([sriov(a={}), DUAL])
    result = imported(text=text, flags=["--strict", *map(str, tmp_path.iterdir())])
    assert pools_of(result)["net-team"]["exclude"] == ["192.0.2.7"]


def test_the_blocks_of_nv_ipams_nodes_are_excluded_and_a_full_pool_is_left():
    block = {"nodeName": "a", "startIP": GATEWAY, "endIP": "192.0.2.100"}
    assert pools_of(imported(ip_pool(blocks=[block])))["p"]["exclude"] == ["192.0.2.1-192.0.2.100"]

    full = ip_pool(blocks=[block | {"endIP": "192.0.2.254"}])
    result = imported(sriov(a={}), network(nv(poolName="p")), full)
    assert (pools_of(result), link_of(result)) == ({}, {"pool": "p"})
    assert_left(result, "take its status out")


def listed(items):
    return json.dumps({"kind": "List", "items": items})


@pytest.mark.skipif(not has_helm(), reason=NO_HELM)
@pytest.mark.hardware(cards=1)
def test_pools_past_a_config_maps_size_are_left_and_the_rest_loads(tmp_path, hardware):
    def dual(n):
        v4, v6 = f"10.{n // 250}.{n % 250}.", f"2001:db8:ffff:{n:x}::"
        ranges = [{"range": f"{v4}0/24", "exclude": [f"{v4}{at}" for at in range(100, 140, 2)]}]
        return whereabouts(ipRanges=[*ranges, {"range": f"{v6}/64"}])

    given = [network(dual(n), name=f"n{n}") for n in range(2400)]
    done = run(NICDRA, "import", "--emit", "values", "-", input=listed(given))
    assert "import only the networks that pods use" in done.stderr
    flags = ["--namespace=nicdra", "--kube-version=1.34", "--show-only=templates/config.yaml"]
    chart = run(HELM, "template", "nicdra", CHART, *flags, "--values=-", input=done.stdout)
    text = yaml.load(chart.stdout, yaml.CSafeLoader)["data"]["config.yaml"]
    assert 0.85 * 2**20 < len(text) < 2**20
    (path := tmp_path / "config.yaml").write_text(text)
    run(NICDRA, "list", "--config", path, "--sysfs-root", hardware.sys)


def test_many_small_pools_stay_within_the_limit_on_values():
    def sets(n):
        return [[{"subnet": f"1.{n // 250}.{n % 250}.{at * 8}/29"}] for at in range(16)]

    given = [network(host_local(ranges=sets(n)), name=f"{n}", namespace="a") for n in range(950)]
    done = run(NICDRA, "import", "--emit", "values", "-", input=listed(given))
    assert "the node config is full" in done.stderr


def test_past_1024_pools_networks_with_one_range_have_one_pool():
    refused = [{"type": "sriov", "ipam": whereabouts(range=V4)}, {"type": "vrf"}]
    first = attachment({"plugins": refused}, name="left")
    given = [network(whereabouts(range=V4), name=f"n{n}") for n in range(1100)]
    result = imported(text=listed([first, *given, offsets(V4, [7])]))
    pools = pools_of(result)
    assert len(pools) == 1024
    assert link_of(result, "n5.team")["pool"] == "n5-team"
    assert pools[link_of(result, "n1099.team")["pool"]]["exclude"] == ["192.0.2.7"]


def test_of_two_pools_that_clash_the_one_in_use_stays():
    result = imported(ip_pool(), cidr_pool(), network(nv(poolName="p", poolType="cidrpool")))
    [(name, pool)] = pools_of(result).items()
    assert (link_of(result)["pool"], pool["perNode"]) == (name, {"prefix": 28})


@pytest.mark.parametrize(
    ("given", "key"),
    [
        (network({"type": "dhcp", "provide": {"option": "host-name"}}), "ipam.provide"),
        (network(whereabouts(range=V4, addresses="192.0.2.7/24")), "ipam.addresses"),
        (custom("whereabouts.cni.cncf.io", "IPPool", "x", {"allocations": [7]}), "allocations"),
    ],
)
def test_a_list_or_mapping_of_the_wrong_type_is_named(given, key):
    assert_left(imported(sriov(a={}), given), key)


def test_a_gateway_of_zero_is_none():
    result = imported(network(host_local(subnet=V4, gateway="0.0.0.0")), flags=["--strict"])
    assert pools_of(result) == {"net-team": {"subnet": V4}}


def test_more_leases_than_a_pool_can_list_stay_excluded():
    numbers = [*range(2, 20_000, 2), 60_000]
    result = imported(
        sriov(a={}), network(whereabouts(range="10.0.0.0/16")), offsets("10.0.0.0/16", numbers)
    )
    covered = excluded(pools_of(result)["net-team"])
    assert covered >= {str(ipaddress.ip_address("10.0.0.0") + each) for each in numbers}
    assert len(covered) == 2 * len(numbers) - 4096
    assert "between the nearest" in result.report


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (network(whereabouts(range=V4)), "end its range at 192.0.2.191"),
        (network(host_local(subnet=V4)), "set its rangeEnd to 192.0.2.191"),
        (ip_pool(), "{startIP: 192.0.2.192, endIP: 192.0.2.254}"),
    ],
)
def test_a_share_of_each_range_is_left_to_the_old_ipam(given, advice):
    result = imported(
        sriov(a={}), given, running("192.0.2.5", "192.0.2.200"), flags=["--pool-share", "25"]
    )
    [pool] = pools_of(result).values()
    assert pool["exclude"] == ["192.0.2.1-192.0.2.191", "192.0.2.200"]
    assert advice in result.report
    assert "--pool-share 50" in imported(sriov(a={}), given).report


@pytest.mark.parametrize("share", ["0", "101", "half"])
def test_a_share_is_a_percentage(share):
    done = run(NICDRA, "import", "--pool-share", share, "-", input="{}", check=False)
    assert (done.returncode, "from 1 to 100" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("ipam", "keys", "ips", "wanted"),
    [
        (
            static({"address": "10.0.0.1/8"}),
            {},
            ["192.0.2.7/24"],
            {"addresses": ["10.0.0.1/8", "192.0.2.7/24"]},
        ),
        (
            static({"address": "10.0.0.1/8"}),
            {"capabilities": {"ips": True}},
            ["192.0.2.7/24"],
            {"addresses": ["192.0.2.7/24"]},
        ),
        (host_local(subnet=V4), {}, ["192.0.2.7"], {"addresses": ["192.0.2.7/24"]}),
        (
            nv(poolName="p"),
            {},
            ["192.0.2.20"],
            {"addresses": ["192.0.2.20/28"], "routes": [route(gateway="192.0.2.17")]},
        ),
        (whereabouts(range=V4), {}, ["192.0.2.7/24"], None),
        (host_local(subnet=V4), {}, ["10.0.0.1"], None),
    ],
)
def test_a_pods_own_addresses_count_as_its_ipam_counted_them(ipam, keys, ips, wanted):
    asking = pod({"k8s.v1.cni.cncf.io/networks": json.dumps([{"name": "net", "ips": ips}])})
    asking["spec"]["containers"][0]["resources"] = {"limits": {"intel.com/a": 1}}
    pool = [cidr_pool(gatewayIndex=1, routes=[{"dst": FAR}])] if ipam["type"] == "nv-ipam" else []
    result = imported(sriov(a={}), network(ipam, **keys), asking, *pool)
    [template] = (each for each in result.workloads if each["kind"] == "ResourceClaimTemplate")
    link = template["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"]["interface"]
    assert link == {"name": "net1"} | (wanted or {})
    assert_left(result, *([] if wanted else ["ips"]))


def claim_of(claims, vf, result, name="net.team"):
    return claims.allocated(vf.name, config={"interface": link_of(result, name) | {"name": "net1"}})


def start(daemon, result):
    daemon.configure({"addressPools": result.config["addressPools"]})
    daemon.start()


@pytest.mark.hardware(cards=1)
def test_the_daemon_gives_out_no_leased_address_and_none_twice(daemon, plugin, claims, hardware):
    subnet = "192.0.2.0/29"
    result = imported(
        network(host_local(subnet=subnet)),
        network(whereabouts(range=subnet), name="same"),
        offsets(subnet, [2, 6]),
        running("192.0.2.4"),
    )
    start(daemon, result)
    vfs = iter(hardware.vfs)
    given = [claim_of(claims, next(vfs), result, name) for name in ("net.team", "same.team")]
    for each in given:
        plugin.prepare(each)
    assert sorted(recorded(daemon, each)["addresses"][0] for each in given) == [
        "192.0.2.3/29",
        "192.0.2.5/29",
    ]
    assert 'address pool "net-team"' in plugin.refusal(claim_of(claims, next(vfs), result))


@pytest.mark.hardware(cards=1)
def test_the_daemon_draws_on_its_share_of_a_large_ipv6_range(daemon, plugin, claims, hardware):
    result = imported(network(whereabouts(range=V6)), flags=["--pool-share", "50"])
    start(daemon, result)
    claim = claim_of(claims, hardware.vfs[0], result)
    plugin.prepare(claim)
    [address] = recorded(daemon, claim)["addresses"]
    assert ipaddress.ip_interface(address).ip in ipaddress.ip_network("2001:db8:0:0:8000::/65")


@pytest.mark.hardware(cards=1)
def test_a_node_keeps_its_prefix_gateway_and_routes(
    daemon, plugin, claims, hardware, sandbox, kube
):
    mine = {"nodeName": NODE, "prefix": "192.0.2.40/29", "gateway": "192.0.2.46"}
    named = [{"key": "metadata.name", "operator": "In", "values": [NODE]}]
    pool = cidr_pool(
        prefixes=[mine],
        perNodeNetworkPrefix=29,
        gatewayIndex=1,
        perNodeExclusions=[{"startIndex": 1, "endIndex": 3}],
        routes=[{"dst": FAR}],
        nodeSelector={"nodeSelectorTerms": [{"matchFields": named}]},
    )
    result = imported(network(nv(poolName="p", poolType="cidrpool")), pool, running("192.0.2.44"))
    start(daemon, result)
    new = sandbox()
    new.start(plugin.prepare(claim_of(claims, hardware.vfs[0], result)).cdi_ids)

    assert new.addresses("net1") == ["192.0.2.45/29"]
    routes = {each["dst"]: each.get("gateway") for each in new.ip("route", "show", "dev", "net1")}
    assert routes == {"192.0.2.40/29": None, FAR: "192.0.2.46"}
    assert pieces.held(kube) == {NODE: ["192.0.2.40/29"]}


@pytest.mark.hardware(cards=1)
def test_a_pod_gets_its_routes_and_no_others(daemon, plugin, claims, hardware, sandbox):
    routes = [{"dst": FAR}, {"dst": "10.9.0.0/16", "gw": GATEWAY, "table": 100, "priority": 500}]
    result = imported(network(whereabouts(range=V4, gateway="203.0.113.1", routes=routes)))
    start(daemon, result)
    new = sandbox()
    new.start(plugin.prepare(claim_of(claims, hardware.vfs[0], result)).cdi_ids)

    main = {each["dst"]: each.get("gateway") for each in new.ip("route", "show", "dev", "net1")}
    assert main == {V4: None, FAR: "203.0.113.1"}
    [other] = new.ip("route", "show", "table", "100")
    assert (other["dst"], other["gateway"], other["metric"]) == ("10.9.0.0/16", GATEWAY, 500)


@pytest.mark.hardware(cards=1)
def test_a_node_whose_prefix_is_all_leased_takes_no_other(daemon, plugin, claims, hardware, kube):
    mine = {"nodeName": NODE, "prefix": "192.0.2.6/31"}
    pool = cidr_pool(prefixes=[mine], perNodeNetworkPrefix=31, gatewayIndex=0)
    result = imported(network(nv(poolName="p")), pool, running("192.0.2.7"))
    assert f"not for node {NODE} yet" in result.report
    start(daemon, result)
    assert "does not select node" in plugin.refusal(claim_of(claims, hardware.vfs[0], result))
    assert not pieces.held(kube)


@pytest.mark.hardware(cards=1)
def test_the_daemon_serves_the_pools_of_5000_networks(daemon, plugin, claims, hardware, kube):
    given = [
        network(host_local(subnet=f"10.{n // 250}.{n % 250}.0/24"), name=f"n{n}")
        for n in range(5000)
    ]
    result = imported(text=listed(given))
    assert len(pools_of(result)) == len(given)
    start(daemon, result)
    wait_for(lambda: hardware.vfs[0].name in slices.devices(kube), "the slices")
    claim = claim_of(claims, hardware.vfs[0], result, "n4999.team")
    plugin.prepare(claim)
    assert recorded(daemon, claim)["addresses"][0].startswith("10.19.249.")
