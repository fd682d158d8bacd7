"""What is sent from a link's address leaves by that link: the pod's primary one, or a rail."""

import contextlib
import shutil

import pytest

from lab import pod_network
from lab.claims import Request
from lab.pod_network import FAR, OTHER_NODE, POD, PRIMARIES, ping, route, routing, set_sysctls
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
ADDRESSES = ["192.0.2.7/24", "2001:db8:1::7/64"]


def routes(*destinations, **more):
    return [
        {"destination": each, "gateway": "2001:db8:1::fe" if ":" in each else "192.0.2.254", **more}
        for each in destinations
    ]


def everything_by_rule(priority, **selector):
    rules = [{"destination": each} for each in ("0.0.0.0/0", "::/0")]
    rules = [selector] if selector else rules
    return {
        "routes": routes("0.0.0.0/0", "::/0", table=50),
        "rules": [each | {"table": 50, "priority": priority} for each in rules],
    }


DEFAULT = {"routes": routes("0.0.0.0/0", "::/0")}
GREEDY = {
    "a default route": DEFAULT,
    "a default route of the pod's metric": {"routes": routes("::/0", metric=1024)},
    "halves": {"routes": routes("0.0.0.0/1", "128.0.0.0/1", "::/1", "8000::/1")},
    "the cluster's ranges": {"routes": routes("10.0.0.0/8", "172.20.0.0/24", "fd00:244::/32")},
    "the pod's own subnet": {"routes": routes("10.244.1.0/25", "fd00:244:1::/65")},
    "many routes": {"routes": routes(*(f"10.244.{n}.0/24" for n in range(2, 40)))},
    "subnets": {"addresses": ["10.9.0.7/8", "172.20.0.7/24", "fd00:20::7/16"]},
    "the first rules": everything_by_rule(0),
    "the last rules": everything_by_rule(32765),
    "a rule for the pod's address": everything_by_rule(9, source=POD[0] + "/32"),
}


@pytest.fixture
def cluster():
    with contextlib.closing(pod_network.Cluster()) as made:
        yield made


@pytest.fixture
def router(hardware):
    with contextlib.closing(pod_network.Router(hardware.switch)) as made:
        yield made


@pytest.fixture
def pod_in(sandbox, cluster):
    def make(*primary):
        pod = sandbox()
        set_sysctls(pod, {"ipv4/conf/all/rp_filter": 1})
        cluster.connect(pod, *primary)
        return pod

    return make


@pytest.fixture
def prepare(daemon, plugin, claims, hardware):
    def make(interface, number=0):
        if not daemon.running:
            daemon.start()
        interface = {"name": f"net{number + 1}", "addresses": ADDRESSES} | interface
        claim = claims.allocated(hardware.vfs[number].name, config={"interface": interface})
        return claim, plugin.prepare(claim).cdi_ids

    return make


@pytest.mark.parametrize(
    "primary", [*((kind, "eth0") for kind in PRIMARIES), ("calico", "ens5")], ids=" on ".join
)
def test_the_cluster_reaches_the_pod_whatever_the_nic_brings(
    prepare, plugin, pod_in, cluster, primary
):
    pod = pod_in(*primary)
    before = routing(pod)
    for name in (
        GREEDY if primary == ("bridge", "eth0") else ("halves", "subnets", "the first rules")
    ):
        print(name)
        claim, ids = prepare(GREEDY[name])
        pod.start(ids)
        first = routing(pod)
        cluster.reaches_the_pod()
        pod.start(ids, "next")
        assert routing(pod) == first
        plugin.unprepare(claim)
        assert routing(pod) == before


def test_all_else_takes_the_nics_default_route(prepare, pod_in, router):
    pod = pod_in()
    pod.start(prepare({"routes": routes("0.0.0.0/0") + routes("::/0", metric=1024)})[1])
    for far in FAR:
        ping(pod, far)
    assert {route(pod, f"2001:db8:f::{n}")["dev"] for n in range(1, 17)} == {"net1"}


def test_a_routers_advertisement_takes_nothing_from_the_cluster(prepare, pod_in, router, cluster):
    pod = pod_in()
    pod.start(prepare({"addresses": ADDRESSES[:1]})[1])
    wait_for(
        lambda: router.advertise() or route(pod, FAR[1])["dev"] == "net1", "the router's route"
    )
    cluster.reaches_the_pod()


@pytest.mark.parametrize("name", ["eth0", "ens5"])
def test_each_claim_keeps_the_way_open_for_as_long_as_it_stays(
    prepare, plugin, pod_in, cluster, name
):
    pod, held = pod_in("no default route", name), []
    before = routing(pod)
    for n in range(3):
        interface = GREEDY["the cluster's ranges"] if n else DEFAULT
        addresses = [f"192.0.2.{n + 1}/24", f"2001:db8:1::{n + 1}/64"]
        claim, ids = prepare(interface | {"addresses": addresses}, n)
        pod.start(ids, f"container-{n}")
        held.append(claim)
    for claim in (held[0], held[2], held[1]):
        cluster.reaches_the_pod()
        plugin.unprepare(claim)
    assert routing(pod) == before


def test_a_later_start_follows_the_primary_link(prepare, plugin, pod_in, cluster):
    pod, (claim, ids) = pod_in(), prepare(DEFAULT)
    pod.start(ids)
    pod.batch(
        [
            "rule delete priority 32765",
            "address add 10.244.1.6/24 dev eth0",
            "route delete default via 10.244.1.1",
            "route append default via 169.254.1.1 dev eth0 onlink",
            "route replace ::/0 via fe80::1 dev eth0",
        ]
    )
    pod.start(ids, "next")
    assert route(pod, OTHER_NODE[0], "from", "10.244.1.6")["gateway"] == "169.254.1.1"
    gateways = {route(pod, f"fd00:20::{n}", "from", POD[1])["gateway"] for n in range(1, 17)}
    assert gateways == {"fe80::1"}
    cluster.reaches_the_pod()
    plugin.unprepare(claim)
    assert not [line for line in routing(pod) if " 200" in line]


def test_a_subnet_changes_nothing_for_other_destinations(prepare, pod_in):
    pod = pod_in()
    pod.start(prepare({})[1])
    pod.batch(["link add inner up type bridge", "address add 172.17.0.1/16 dev inner"])
    assert route(pod, "172.17.0.2", "from", POD[0])["dev"] == "inner"
    assert route(pod, "192.0.2.9", "from", POD[0])["dev"] == "eth0"
    assert route(pod, "192.0.2.9")["dev"] == "net1"


@pytest.mark.parametrize(("choice", "subnets_by"), [("none", "eth0"), ("subnets", "net1")])
def test_routes_that_stay_out_of_the_main_table(
    prepare, plugin, pod_in, router, cluster, choice, subnets_by
):
    wanted = [*DEFAULT["routes"], {"destination": "172.31.0.0/24", "scope": 0}]
    wanted += routes("172.30.0.0/24", "2001:db8:30::/48", table=50)
    pod, (claim, ids) = pod_in(), prepare({"routes": wanted, "mainRoutes": choice})
    before = routing(pod)
    for name in ("first", "next"):
        pod.start(ids, name)
        for address, far, near in zip(ADDRESSES, FAR, ("192.0.2.9", "2001:db8:1::9"), strict=True):
            own = address.partition("/")[0]
            assert (route(pod, far)["dev"], route(pod, near)["dev"]) == ("eth0", subnets_by)
            assert "gateway" not in route(pod, near, "from", own)
            ping(pod, far, "-I", own)
        assert route(pod, "172.31.0.1")["dev"] == subnets_by
        cluster.reaches_the_pod()
        pod.ip("address", "flush", "dev", "net1", "scope", "global")
    plugin.unprepare(claim)
    assert routing(pod) == before


@pytest.mark.parametrize(("wanted", "way"), [(True, "192.0.2.254"), (False, "10.244.1.1")])
def test_a_pools_gateway_need_not_be_a_default_route(
    daemon, plugin, claims, hardware, pod_in, wanted, way
):
    pool = {"name": "p", "subnet": "192.0.2.0/24", "gateway": "192.0.2.254"}
    daemon.configure({"addressPools": [pool]})
    daemon.start()
    interface = {"name": "net1", "pool": "p", "gatewayRoute": wanted}
    claim, pod = claims.allocated(hardware.vfs[0].name, config={"interface": interface}), pod_in()
    pod.start(plugin.prepare(claim).cdi_ids)
    [address] = pod.addresses("net1")
    assert route(pod, FAR[0], "from", address.partition("/")[0])["gateway"] == way


def test_a_mended_route_stays_behind_the_pods_own(prepare, pod_in):
    pod, (_, ids) = pod_in(), prepare({"routes": routes("10.96.0.0/12")})
    pod.ip("route", "add", "10.96.0.0/12", "via", "10.244.1.1")
    for name in ("first", "next"):
        pod.start(ids, name)
        assert route(pod, "10.96.0.10")["dev"] == "eth0"
        pod.ip("link", "set", "net1", "down")


@pytest.mark.parametrize("choice", ["all", "none"])
def test_a_link_with_no_address_sends_from_the_pods(prepare, pod_in, choice):
    pod, wanted = pod_in(), [{"destination": "198.51.100.0/24"}]
    pod.start(prepare({"addresses": [], "routes": wanted, "mainRoutes": choice})[1])
    assert route(pod, "198.51.100.1", "from", POD[0])["dev"] == "net1"


def test_a_link_with_no_routes_costs_nothing(prepare, daemon, pod_in):
    trace = daemon.folder / "trace"
    daemon.wrap_hook(f"{shutil.which('strace')} -A -xx -s 99 -o {trace} -e trace=sendto,sendmsg")
    pod = pod_in()
    before = routing(pod)
    pod.start(prepare({"addresses": []})[1])
    assert routing(pod) == before
    asks_for_eth0 = r"\x65\x74\x68\x30\x00"
    assert asks_for_eth0 not in trace.read_text()
    pod.start(prepare({}, 1)[1])
    assert asks_for_eth0 in trace.read_text()


@pytest.mark.hardware(cards=1, vfs=4)
@pytest.mark.parametrize("from_pools", [False, True])
def test_routed_rails_with_one_destination(
    daemon, plugin, claims, hardware, pod_in, cluster, router, from_pools
):
    """Each rail has a wire of its own to the router, as a /31 does."""
    pools, requests, far = [], [], ("172.31.0.1", "2001:db8:ff::1")
    router.batch([f"address add {each} dev lo" for each in far])
    for n, vf in enumerate(hardware.vfs):
        hardware.switch.ip("link", "set", vf.port.peer, "netns", router.pid)
        stems = (
            (f"172.16.{n}.", 31, "172.16.0.0/12"),
            (f"2001:db8:{n + 16}::", 127, "2001:db8::/32"),
        )
        router.batch([f"link set {vf.port.peer} up"])
        interface = {"name": f"rail{n}", "routes": []}
        for stem, prefix, destination in stems:
            router.ip("address", "add", f"{stem}2/{prefix}", "dev", vf.port.peer)
            pool = f"rail{n}-{prefix}"
            pools.append({"name": pool, "subnet": f"{stem}2/{prefix}", "gateway": f"{stem}2"})
            key, value = ("pool", pool) if from_pools else ("addresses", f"{stem}3/{prefix}")
            interface.setdefault(key, []).append(value)
            interface["routes"].append({"destination": destination, "gateway": f"{stem}2"})
        requests.append(Request(f"rail{n}", config={"interface": interface}))
    daemon.configure({"addressPools": pools} if from_pools else {})
    daemon.start()
    pod = pod_in()
    before = routing(pod)
    claim = claims.allocated(*(vf.name for vf in hardware.vfs), requests=requests)
    ids = plugin.prepare(claim).cdi_ids
    pod.start(ids)
    first = routing(pod)
    pod.start(ids, "next")
    assert routing(pod) == first

    assert len(requests) == 8
    for n in range(8):
        for stem, target in zip((f"172.16.{n}.", f"2001:db8:{n + 16}::"), far, strict=True):
            for how in (("from", f"{stem}3"), ("oif", f"rail{n}")):
                found = route(pod, target, *how)
                assert (found["dev"], found["gateway"]) == (f"rail{n}", f"{stem}2")
                ping(pod, target, "-I", how[1])
            ping(router, f"{stem}3", "-I", target)
    cluster.reaches_the_pod()
    plugin.unprepare(claim)
    assert routing(pod) == before
