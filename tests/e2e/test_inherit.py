"""`inherit` gives a working link, however the host came by it and whatever the pod's defaults."""

import contextlib

import pytest

from lab import pod_network
from lab.netns import HOST
from lab.pod_network import FAR, POD, ROUTER_MAC, ping, route, routing, set_sysctls
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
V4, V6 = "address add 192.0.2.1/24 dev @", "address add 2001:db8:1::1/64 dev @ nodad"
ALONE4, ALONE6 = "address add 192.0.2.1/32 dev @", "address add 2001:db8:1::1/128 dev @ nodad"
TO4, TO6 = "route add 203.0.113.0/24", "route add 2001:db8:f::/48"
VIA4, VIA6 = "via 192.0.2.254 dev @", "via 2001:db8:1::fe dev @"
# In each, @ is the rail, and 192.0.2.1 and 2001:db8:1::1 reach what lies behind the router.
HOSTS = {
    "sources on lo": [
        *(V4, V6, "address add 10.0.0.1 dev lo", "address add 2001:db8:a::1 dev lo nodad"),
        *(f"{TO4} {VIA4} src 10.0.0.1", f"{TO6} {VIA6} src 2001:db8:a::1"),
    ],
    "sources on another link": [
        *(V4, V6, "address add 10.0.0.1/24 dev other", "address add 2001:db8:a::1 dev other nodad"),
        *(f"{TO4} {VIA4} src 10.0.0.1", f"{TO6} {VIA6} src 2001:db8:a::1"),
    ],
    "leases, as NetworkManager adds them": [
        f"{V4} noprefixroute valid_lft 600 preferred_lft 600",
        f"{ALONE6} noprefixroute valid_lft 600 preferred_lft 500",
        "route add 192.0.2.0/24 dev @ proto kernel src 192.0.2.1 metric 100",
        f"route add default {VIA4} proto dhcp src 192.0.2.1 metric 100",
        "route add 2001:db8:1::/64 dev @ proto ra metric 100",
        "route add ::/0 via fe80::fe dev @ proto ra metric 100 expires 600",
    ],
    "peers": [
        "address add 192.0.2.1 peer 100.64.0.1 dev @",
        "address add 2001:db8:1::1 peer 2001:db8:e::1 dev @ nodad",
        *(f"{TO4} via 100.64.0.1", f"{TO6} via 2001:db8:e::1"),
    ],
    "gateways behind a route": [
        *(ALONE4, ALONE6, "route add 100.64.0.1 dev @", "route add 2001:db8:e::1 dev @"),
        *(f"{TO4} via 100.64.0.1", f"{TO6} via 2001:db8:e::1"),
    ],
    "gateways whose route has gone": [
        *(ALONE4, ALONE6, "route add 100.64.0.1 dev @", "route add 2001:db8:e::1 dev @"),
        *(f"{TO4} via 100.64.0.1", f"{TO6} via 2001:db8:e::1"),
        *("route delete 100.64.0.1", "route delete 2001:db8:e::1"),
    ],
    "onlink": [
        *(ALONE4, ALONE6, f"neigh add 169.254.0.1 lladdr {ROUTER_MAC} dev @"),
        *(f"{TO4} via 169.254.0.1 dev @ onlink", f"{TO6} via 2001:db8:e::1 dev @ onlink"),
    ],
    "BGP unnumbered": [
        *(ALONE4, "address add 10.0.0.1 dev lo"),
        f"{TO4} via inet6 fe80::fe dev @ proto bgp metric 20 src 10.0.0.1",
    ],
    "nexthop objects": [
        *(V4, V6, "nexthop add id 1 via fe80::fe dev @", f"nexthop add id 2 {VIA4}"),
        *("nexthop add id 3 group 1/2", f"{TO4} nhid 3", f"{TO6} nhid 1"),
    ],
    "nexthop objects that the kernel does not spell out": [
        *(V4, V6, "nexthop add id 1 via fe80::fe dev @", f"nexthop add id 2 {VIA4}"),
        *("nexthop add id 3 group 1/2", f"{TO4} nhid 3", f"{TO6} nhid 1"),
    ],
    "a gateway behind a nexthop object": [
        *(ALONE4, "nexthop add id 1 dev @", "route add 100.64.0.0/24 nhid 1 scope link"),
        f"{TO4} via 100.64.0.1",
    ],
    "two gateways": [
        *(V4, V6, f"{TO4} nexthop {VIA4} nexthop via 100.64.0.1 dev @ onlink weight 3"),
        f"{TO6} nexthop {VIA6} nexthop via fe80::fe dev @",
    ],
    "a table with rules by source": [
        *(V4, V6, f"route add default {VIA4} table 101", f"route add ::/0 {VIA6} table 101"),
        *("rule add from 192.0.2.0/24 table 101", "-6 rule add from 2001:db8:1::/64 table 101"),
    ],
    "a table that takes everything": [
        *(V4, V6, f"route add default {VIA4} table 101", f"route add ::/0 {VIA6} table 101"),
        *("rule add not fwmark 7 table 101 priority 5", "-6 rule add table 101 priority 5"),
    ],
    "rules that lead elsewhere": [
        *(V4, V6, f"route add default {VIA4} metric 9", f"route add ::/0 {VIA6}"),
        "rule add from 192.0.2.1 table 102",
        "-6 rule add from 2001:db8:1::1 to 2001:db8:9::/48 table 102",
    ],
    "halves of the default route": [
        *(V4, V6, f"route add 0.0.0.0/1 {VIA4}", f"route add 128.0.0.0/1 {VIA4}"),
        *(f"route add ::/1 {VIA6}", f"route add 8000::/1 {VIA6}"),
    ],
    "the last metrics": [
        *(V4, V6, f"route add default {VIA4} metric 4294967295"),
        f"route add ::/0 {VIA6} metric 4294967000",
    ],
    "a subnet that is behind the gateway": [
        "address add 192.0.2.1/2 dev @ noprefixroute",
        "address add 2001:db8:1::1/32 dev @ noprefixroute nodad",
        "route add 192.0.0.0/2 via 100.64.0.1 dev @ onlink",
        "route add 2001:db8::/32 via fe80::fe dev @",
    ],
    "secondary, link-local and deprecated addresses": [
        *("address add 192.0.2.9/24 dev @ preferred_lft 0", f"{V4} label @:a"),
        *(
            f"{V6} preferred_lft 0",
            "address add fe80::7/64 dev @",
            "address add 169.254.9.9/16 dev @",
        ),
        *(f"{TO4} {VIA4} src 192.0.2.1 mtu lock 1300 advmss 1200", f"{TO6} {VIA6} pref high"),
    ],
}
KERNELS_TABLES = {"local", "main", "default"}
STRICT = {
    "ipv4/conf/all/rp_filter": 1,
    "ipv4/conf/default/rp_filter": 1,
    "ipv4/conf/all/forwarding": 1,
    "ipv6/conf/all/forwarding": 1,
    "ipv6/conf/default/accept_ra": 0,
    "ipv6/conf/all/disable_ipv6": 1,
}


@pytest.fixture
def router(hardware):
    with contextlib.closing(pod_network.Router(hardware.switch)) as made:
        yield made


@pytest.fixture
def cluster():
    with contextlib.closing(pod_network.Cluster()) as made:
        yield made


@pytest.fixture
def rail(daemon, hardware):
    """The name of a link that is up. What a test adds beside it is taken away."""
    name = hardware.vfs[0].ifname
    daemon.configure({"groups": [{"name": "r", "select": {"types": ["vf"]}, "takeFromHost": True}]})
    set_sysctls(HOST, {f"ipv6/conf/{name}/accept_dad": 0})
    HOST.batch([f"link set {name} up", "link add other up type bridge"])
    wait_for(lambda: HOST.links()[name]["operstate"] == "UP", "the carrier")
    yield name
    set_sysctls(HOST, {"ipv4/nexthop_compat_mode": 1})
    HOST.ip("address", "flush", "dev", "lo", "scope", "global")
    for family in ("-4", "-6"):
        for table in (101, 102):
            HOST.run("ip", family, "rule", "flush", "table", table)


def on_host(name, commands):
    HOST.run("sh", "-ec", "\n".join(f"ip {each}".replace("@", name) for each in commands))


@pytest.fixture
def inherit(daemon, plugin, claims, hardware, sandbox, cluster):
    def start(defaults=STRICT, count=1, pod_routes=(), primary="bridge", **more):
        daemon.start()
        pod, names = sandbox(), [vf.name for vf in hardware.vfs[:count]]
        set_sysctls(pod, defaults)
        cluster.connect(pod, primary)
        pod.batch(pod_routes)
        interface = {"name": "net1", "inherit": True, **more}
        claim = claims.allocated(*names, config={"interface": interface})
        ids = plugin.prepare(claim).cdi_ids
        pod.start(ids)
        first = routing(pod)
        pod.start(ids, "next")
        assert routing(pod) == first
        return claim, pod

    return start


@pytest.mark.parametrize("host", HOSTS)
def test_the_pod_reaches_what_the_host_did(inherit, plugin, rail, router, cluster, host):
    on_host(rail, HOSTS[host])
    set_sysctls(HOST, {"ipv4/nexthop_compat_mode": int("spell out" not in host)})
    before = {line for line in routing(HOST) if " proto ra " not in line}
    claim, pod = inherit()

    for own, far in zip(("192.0.2.1", "2001:db8:1::1"), FAR, strict=True):
        if own in " ".join(HOSTS[host]):
            assert route(pod, far, "from", own)["dev"] == "net1"
            ping(pod, far, "-I", own)
    cluster.reaches_the_pod()
    plugin.unprepare(claim)
    assert before <= set(routing(HOST))
    assert {line.split()[-1] for line in routing(pod) if "lookup" in line} <= KERNELS_TABLES
    assert not [line for line in routing(pod) if " table " in line and "table local" not in line]


def global_ipv6(netns, name):
    found = netns.links()[name]["addr_info"]
    return [each for each in found if (each["family"], each["scope"]) == ("inet6", "global")]


@pytest.mark.parametrize(("on_link", "defaults"), [(True, STRICT), (False, {})])
def test_what_a_router_gave_is_there_at_once(inherit, rail, router, cluster, on_link, defaults):
    set_sysctls(HOST, {f"ipv6/conf/{rail}/accept_ra": 2, f"ipv6/conf/{rail}/use_tempaddr": 2})
    wait_for(lambda: router.advertise(on_link) or len(global_ipv6(HOST, rail)) == 2, "addresses")
    [own] = [each["local"] for each in global_ipv6(HOST, rail) if not each.get("temporary")]
    _, pod = inherit(defaults)

    [address] = global_ipv6(pod, "net1")
    assert address["local"] == own and not address.get("dynamic")
    router.advertise(on_link)
    ping(pod, FAR[1], "-I", own)
    assert ("gateway" in route(pod, "2001:db8:1::9", "from", own)) != on_link
    assert route(pod, FAR[1])["dev"] == "eth0"
    cluster.reaches_the_pod()


@pytest.mark.parametrize(
    "more", [{"mtu": 1200}, {"sysctls": {"net.ipv6.conf.IFNAME.disable_ipv6": 1}}], ids=str
)
def test_a_claim_that_leaves_no_room_for_ipv6_inherits_the_rest(inherit, rail, more):
    on_host(rail, [V4, V6, f"{TO4} {VIA4}", f"{TO6} {VIA6}"])
    _, pod = inherit(**more)
    assert pod.addresses("net1") == ["192.0.2.1/24"]
    assert route(pod, FAR[0])["dev"] == "net1"


def test_the_pod_chooses_the_source_that_the_host_chose(inherit, rail):
    adding = [f"address add 2001:db8:1::{n}/64 dev @ nodad" for n in (4, 5, 1)]
    on_host(rail, [*adding[:2], f"{adding[2]} preferred_lft 0"])
    chosen = [route(HOST, f"2001:db8:1::{n}")["prefsrc"] for n in (2, 9)]
    _, pod = inherit()
    assert [route(pod, f"2001:db8:1::{n}")["prefsrc"] for n in (2, 9)] == chosen


def test_a_tentative_address_is_inherited_and_a_duplicate_is_not(inherit, rail, router):
    set_sysctls(HOST, {f"ipv6/conf/{rail}/accept_dad": 1, f"ipv6/conf/{rail}/dad_transmits": 99})
    on_host(rail, [f"address add 2001:db8:1::{n}/64 dev @" for n in ("1", "fe")])
    wait_for(lambda: any(each.get("dadfailed") for each in global_ipv6(HOST, rail)), "the clash")
    _, pod = inherit()
    assert pod.addresses("net1") == ["2001:db8:1::1/64"]
    ping(pod, "2001:db8:1::fe")


def test_the_pods_own_routes_stay_ahead_of_their_equals(inherit, rail, cluster):
    on_host(rail, [V4, V6, f"{TO4} {VIA4}", f"{TO6} {VIA6}", f"route append default {VIA4}"])
    own = [f"{TO4} via 10.244.1.1 metric 50", f"{TO6} via fd00:244:1::1"]
    own += ["route delete default", "route add default via 10.244.1.1 metric 5000"]
    _, pod = inherit(pod_routes=own)
    targets = ["198.51.100.1", FAR[0], *(f"2001:db8:f::{n}" for n in range(1, 17))]
    assert {route(pod, each)["dev"] for each in targets} == {"eth0"}
    assert route(pod, FAR[1], "from", "2001:db8:1::1")["dev"] == "net1"
    assert route(pod, FAR[1], "from", POD[1])["dev"] == "eth0"


def test_a_table_that_the_pod_uses_too_gets_another_number(inherit, rail, router, cluster):
    on_host(
        rail, [*HOSTS["a table with rules by source"], f"route add 10.0.0.0/8 {VIA4} table 101"]
    )
    _, pod = inherit(primary="routed by source")
    for own, far in zip(("192.0.2.1", "2001:db8:1::1"), FAR, strict=True):
        assert route(pod, far, "from", own)["table"] == "3000101"
        ping(pod, far, "-I", own)
    cluster.reaches_the_pod()


def test_rails_that_share_one_address_each_take_replies(inherit, hardware, rail, router):
    names = [vf.ifname for vf in hardware.vfs[:2]]
    for name in names:
        on_host(name, ["link set @ up", ALONE4])
    on_host("", [f"{TO4} {' '.join(f'nexthop via 100.64.0.1 dev {n} onlink' for n in names)}"])
    _, pod = inherit(count=2)
    for vf in hardware.vfs[:2]:
        router.ip("neigh", "replace", "192.0.2.1", "lladdr", vf.port.mac, "dev", "wire")
        ping(pod, FAR[0], "-I", "192.0.2.1")


def test_a_source_on_another_claimed_rail_stays(inherit, hardware, rail):
    on_host(rail, [V4])
    second = ["link set @ up", "address add 198.51.100.1/24 dev @"]
    on_host(hardware.vfs[1].ifname, [*second, f"{TO4} via 198.51.100.254 src 192.0.2.1"])
    _, pod = inherit(count=2)
    assert [route(pod, FAR[0])[key] for key in ("dev", "prefsrc")] == ["net2", "192.0.2.1"]
