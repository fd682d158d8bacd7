"""What a move destroys on the host comes back, or the link is not taken. A pod's settings go."""

import json
import re
from itertools import permutations
from pathlib import Path

import pytest

from lab import slices
from lab.netns import HOST
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
TAKE = {"groups": [{"name": "r", "select": {"types": ["vf"]}, "takeFromHost": True}]}
COMPAT = Path("/proc/sys/net/ipv4/nexthop_compat_mode")  # of the lab's namespace
IN_SYSFS = "mount -t sysfs sysfs /mnt && cd /mnt/class/net/{} && "  # as a privileged pod has it
NET1 = {"interface": {"name": "net1"}}


@pytest.fixture
def shell(daemon, hardware):
    """Runs a script on the host. $a and $b are VFs with addresses; $other is not claimed."""
    a, b = (vf.ifname for vf in hardware.vfs[:2])

    def run(script):
        return HOST.run("sh", "-ec", f"a={a} b={b} other={hardware.vfs[2].ifname}; {script}").stdout

    run("""for link in $a $b $other; do ip link set $link up; done
        ip address add 172.30.0.2/24 dev $a; ip address add 2001:db8:a::2/64 dev $a nodad
        ip address add 172.31.0.2/24 dev $b""")
    daemon.configure(TAKE)
    yield run
    run("ip nexthop flush; ip -6 route flush 2001:db8:1::/48; ip link del made7 || true")
    COMPAT.write_text("1")


def routing(shell):
    text = shell("""ip -d route show table all; ip nexthop; ip neigh show proxy""")
    lines = re.sub(r"(expires|unbalanced_time) \S+", r"\1", text).splitlines()
    return sorted(line for line in lines if not re.search("fe80::.*proto kernel", line))


@pytest.mark.parametrize("compat", [1, 0])
def test_every_route_returns(daemon, plugin, claims, hardware, sandbox, shell, compat):
    COMPAT.write_text(str(compat))
    shell("""
        ip route add 10.1.0.0/16 dev $other src 172.30.0.2
        ip route add 10.2.0.0/16 dev $other src 172.30.0.2 table 9
        ip route add 2001:db8:1::/48 dev $other src 2001:db8:a::2 mtu 1400
        ip route append 2001:db8:1::/48 dev lo
        ip route add 10.3.0.0/16 via 172.30.0.1 realms 3/4 mtu lock 1300 initcwnd 20 congctl reno
        ip route add 10.4.0.0/16 encap ip id 5 dst 192.0.2.9 ttl 9 dev $a
        ip route add 2001:db8:2::/48 via 2001:db8:a::1 expires 900 pref high
        ip route add 10.5.0.0/16 nexthop via inet6 fe80::1 dev $a realms 5 \\
            nexthop encap ip id 6 dst 192.0.2.9 via 172.31.0.1 dev $b weight 3
        ip nexthop add id 1 via 172.30.0.1 dev $a proto bgp
        ip nexthop add id 2 via 172.31.0.1 dev $b
        ip nexthop add id 3 via fe80::1 dev $a
        ip nexthop add id 4 group 1,5/2
        ip nexthop add id 5 group 1/2 type resilient buckets 8 idle_timer 7
        ip route add 10.6.0.0/16 nhid 1 src 172.30.0.2
        ip route add 10.7.0.0/16 nhid 4 metric 20 proto bgp
        ip route add 2001:db8:3::/48 nhid 3 table 9
        ip neigh add proxy 172.30.0.9 dev $a; ip neigh add proxy 2001:db8:a::9 dev $a""")
    before = routing(shell)
    daemon.start()
    claim = claims.allocated(*(vf.name for vf in hardware.vfs[:2]))
    sandbox().start(plugin.prepare(claim).cdi_ids)
    assert shell("ip nexthop; ip route show 10.1.0.0/16") == ""
    plugin.unprepare(claim)
    assert routing(shell) == before


@pytest.fixture
def take(daemon, plugin, claims, hardware, sandbox):
    """Puts the VF with that number in a pod of its own, and returns the claim."""

    def go(number):
        claim = claims.allocated(hardware.vfs[number].name, config=NET1)
        sandbox().start(plugin.prepare(claim).cdi_ids)
        return claim

    daemon.start()
    return go


def routes_in_order(shell):
    text = shell("ip -d -4 route show table all; ip -d -6 route show table all")
    lines = re.sub(r"\d+sec", "", text).splitlines()
    return [line for line in lines if not re.search("fe80::.*proto kernel|table local", line)]


@pytest.mark.parametrize("links", [2, 3])
def test_links_that_share_routes_leave_and_return_in_any_order(daemon, plugin, shell, take, links):
    shell("""ip route add 10.1.0.0/16 dev $b src 172.30.0.2
        ip route add 10.2.0.0/16 via 172.31.0.1 src 172.30.0.2 table 9
        ip route add 10.3.0.0/16 dev $a src 172.31.0.2
        ip route add 2001:db8:1::/48 dev $b src 2001:db8:a::2
        ip route append 2001:db8:1::/48 dev $a
        ip address add 172.30.0.3/24 dev $b; ip address add 2001:db8:a::3/64 dev $b nodad
        ip route add 10.4.0.0/16 via 172.30.0.1 dev $b
        ip route append 10.4.0.0/16 via 172.30.0.1 dev $a""")
    if links == 3:
        shell("""ip address add 172.30.0.4/24 dev $other
            ip address add 2001:db8:a::4/64 dev $other nodad
            ip route prepend 10.4.0.0/16 via 172.30.0.1 dev $other
            ip route append 2001:db8:1::/48 dev $other src 2001:db8:a::3
            ip route append 10.1.0.0/16 dev $other""")
    before = routes_in_order(shell)
    for leaving in permutations(range(links)):
        for returning in permutations(range(links)):
            held = {number: take(number) for number in leaving}
            for number in returning:
                plugin.unprepare(held[number])
            assert routes_in_order(shell) == before, (leaving, returning)
            assert not (daemon.state_dir / "waiting-routes.json").exists()


def test_a_route_returns_to_its_place_among_equals(plugin, shell, take):
    shell("""ip address add 172.30.0.3/24 dev $other
        ip address add 2001:db8:a::3/64 dev $other nodad
        ip nexthop add id 1 dev $other
        ip route add 10.5.0.0/16 dev $b
        ip route append 10.5.0.0/16 via 172.30.0.1 dev $a
        ip route append 10.5.0.0/16 nhid 1
        ip route append 10.5.0.0/16 dev $other mtu 1400
        ip route append 10.5.0.0/16 dev $other
        ip route add 10.6.0.0/16 dev $b src 172.30.0.2
        ip route append 10.6.0.0/16 dev $other
        ip route add default dev $a table 9; ip route append default dev $other table 9""")
    before = routes_in_order(shell)
    plugin.unprepare(take(0))
    assert routes_in_order(shell) == before


@pytest.mark.parametrize("same_boot", [True, False])
def test_a_route_that_a_crash_deleted_returns(daemon, plugin, hardware, shell, take, same_boot):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip() if same_boot else "another"
    index = HOST.links()[hardware.vfs[2].ifname]["ifindex"]
    steps = [{"destination": "10.5.0.0/16", "index": index}]
    claim, waiting = take(0), daemon.state_dir / "waiting-routes.json"
    waiting.write_text(json.dumps({"bootId": boot, "steps": steps}))
    plugin.unprepare(claim)
    assert bool(shell("ip route show 10.5.0.0/16")) == same_boot
    assert not waiting.exists()


LEASE = "nodad valid_lft 9000 preferred_lft 9000"
HOST_STATES = {
    "deprecated": """ip address add 2001:db8:b::2/64 dev $a nodad preferred_lft 0
        ip address add 2001:db8:c::2/64 dev $a nodad preferred_lft 900
        ip address add 172.29.0.2/24 dev $a preferred_lft 0""",
    "lease6": f"""ip address add 2001:db8:c::2/112 dev $a {LEASE}
        ip route add 2001:db8:5::/48 via 2001:db8:c::1""",
    "slaac": f"""ip address add 2001:db8:c::2/64 dev $a {LEASE}
        ip route add 2001:db8:5::/48 via 2001:db8:c::1 src 2001:db8:c::2
        ip route add 2001:db8:1::/48 dev $other src 2001:db8:c::2""",
    "gateway-by-ra": """ip route add 2001:db8:c::/64 dev $a proto ra
        ip route add 2001:db8:5::/48 via 2001:db8:c::1 proto static
        ip route add 10.5.0.0/16 via inet6 2001:db8:c::1
        ip nexthop add id 1 via 2001:db8:c::1 dev $a""",
    "gateway-unrouted": """ip route add 10.9.9.0/24 dev $a; ip route add 10.5.0.0/16 via 10.9.9.1
        ip route add 10.6.0.0/16 table 9 nexthop via 10.9.9.1 nexthop via 10.9.9.2
        ip nexthop add id 1 via 10.9.9.1 dev $a; ip route add 10.7.0.0/16 nhid 1
        ip route del 10.9.9.0/24""",
    "gateway-by-object": """ip nexthop add id 1 dev $a; ip route add 10.9.9.0/24 nhid 1 scope link
        ip route add 10.5.0.0/16 via 10.9.9.1""",
    "subnet-routes-changed": """ip route add 10.5.0.0/16 via 172.30.0.1; ip route del 172.30.0.0/24
        ip route replace 2001:db8:a::/64 dev $a proto kernel metric 256 mtu 1400""",
    "ipv6-mtu": "echo 1400 >/proc/sys/net/ipv6/conf/$a/mtu",
}


@pytest.mark.parametrize("state", HOST_STATES)
def test_addresses_and_routes_return(plugin, shell, take, state):
    def kept():
        text = shell("ip -o address show dev $a scope global; cat /proc/sys/net/ipv6/conf/$a/mtu")
        addresses = sorted(re.sub(r"[1-9]\d*sec", "", text).splitlines())
        return addresses + [line for line in routing(shell) if "proto ra" not in line]

    shell(HOST_STATES[state])
    before = kept()
    plugin.unprepare(take(0))
    assert kept() == before


def test_a_bridge_ports_multicast_entries_return(plugin, shell, take):
    shell("""ip link add made7 up type bridge mcast_igmp_version 3; ip link set $a master made7
        for group in 239.1.1.1 "239.1.1.2 src 192.0.2.1" ff0e::7 01:02:03:04:05:06; do
            bridge mdb add dev made7 port $a grp $group permanent
        done""")
    show = "bridge -d mdb show | grep permanent | sort"
    before = shell(show)
    plugin.unprepare(take(0))
    assert shell(show) == before


@pytest.mark.parametrize(
    ("made", "changed"),
    [
        ("macvlan", "macvlan mode private bcqueuelen 7"),
        ("macvlan mode bridge", "macvlan mode source macaddr add 02:00:00:00:07:02"),
        ("macvlan mode source macaddr add 02:00:00:00:07:01", "macvlan mode bridge"),
        ("macvlan mode source", "macvlan macaddr add 02:00:00:00:07:02"),
        ("vxlan id 7 dstport 4789 ttl 9", "vxlan ttl 3 tos 4 remote 192.0.2.9 nolearning"),
    ],
)
def test_a_virtual_link_returns_with_the_settings_of_its_kind(
    daemon, plugin, claims, hardware, sandbox, kube, made, changed
):
    lower = [] if "vxlan" in made else ["link", hardware.vfs[0].ifname]
    HOST.ip("link", "add", "upper", *lower, "type", *made.split())
    hardware.add_class_device(hardware.sys / "devices/virtual", "net", "upper", {"type": 1})
    before = HOST.links()["upper"]["linkinfo"]
    daemon.configure({"groups": [{"name": "u", "select": {"ifNames": ["upper"]}}]})
    daemon.start()
    [name] = wait_for(lambda: [n for n in slices.devices(kube) if "upper" in n], "the link")
    claim, pod = claims.allocated(name, config=NET1), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    pod.ip("link", "set", "net1", "type", *changed.split())
    plugin.unprepare(claim)
    assert HOST.links()["upper"]["linkinfo"] == before


def test_an_inherited_route_keeps_all_of_its_hop(daemon, plugin, claims, hardware, sandbox, shell):
    shell("""ip route add 10.5.0.0/16 nexthop via 172.31.0.1 dev $b \\
        nexthop encap ip id 6 dst 192.0.2.9 via inet6 fe80::1 dev $a realms 5""")
    daemon.start()
    config = {"interface": {"name": "net1", "inherit": True}}
    claim = claims.allocated(*(vf.name for vf in hardware.vfs[:2]), class_config=config)
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    route = pod.run("ip", "route", "show", "10.5.0.0/16").stdout
    assert re.search("encap ip id 6 .* via inet6 fe80::1 dev net1 .*realm 5", route)


def test_a_bridge_port_returns_with_its_state(daemon, plugin, claims, hardware, sandbox, shell):
    shell("""ip link add made7 up type bridge; ip link set $b master made7
        bridge link set dev $b cost 7 priority 9 hairpin on learning off isolated on
        bridge fdb add 02:00:00:00:07:07 dev $b master static""")
    show = """bridge -d link show dev $b
        bridge fdb show brport $b | grep -E 'master made7 (static|permanent)' | sort"""
    before = shell(show)
    assert "02:00:00:00:07:07" in before
    daemon.start()
    claim = claims.allocated(hardware.vfs[1].name)
    sandbox().start(plugin.prepare(claim).cdi_ids)
    plugin.unprepare(claim)
    assert shell(show).split("master", 1)[1] == before.split("master", 1)[1]


@pytest.mark.parametrize(
    ("script", "refusal"),
    [
        ("tc qdisc add dev $a root tbf rate 1mbit burst 9k limit 9k", "tbf qdisc"),
        ("tc qdisc add dev $a clsact", "clsact qdisc"),
        ("ip link add made7 link $a type macvlan", "link made7 is on top of"),
        (
            "ip nexthop add id 1 dev $a; ip nexthop add id 2 dev $b; ip nexthop add id 3 group 1/2",
            "nexthop group 3 also runs over a link outside this claim",
        ),
    ],
)
def test_what_cannot_be_put_back_is_not_taken(
    daemon, plugin, claims, hardware, shell, script, refusal
):
    shell(script)
    daemon.start()
    assert refusal in plugin.refusal(claims.allocated(hardware.vfs[0].name))


@pytest.fixture(params=["writable", "read-only", "of another namespace"])
def any_sys(request):
    """The daemon's /sys, in each state that a node may give it."""
    mount = {
        "read-only": ("--bind", "-o", "ro", "/sys/devices", "/sys/devices"),
        "of another namespace": ("-t", "tmpfs", "tmpfs", "/sys/class/net"),
    }.get(request.param)
    if mount:
        HOST.run("mount", *mount)
    yield
    if mount:
        HOST.run("umount", "--lazy", mount[-1])


def test_the_next_owner_gets_a_clean_link(any_sys, daemon, plugin, claims, hardware, sandbox):
    vf = hardware.vfs[0]
    files = "gro_flush_timeout napi_defer_hard_irqs queues/rx-0/rps_cpus queues/rx-0/rps_flow_cnt"
    show = f"grep . {files}; bridge fdb show brport $link | cut -d' ' -f1 | grep :07: | sort"

    def in_sysfs(netns, link, script):
        script = f"link={link}; {IN_SYSFS.format(link)}{script}"
        return netns.run("unshare", "--mount", "sh", "-ec", script).stdout

    in_sysfs(
        HOST,
        vf.ifname,
        """echo 5 >napi_defer_hard_irqs
        bridge fdb add 02:00:00:07:00:01 dev $link; ip maddress add 01:00:5e:07:00:01 dev $link""",
    )
    before = in_sysfs(HOST, vf.ifname, show)
    daemon.start()
    claim, pod = claims.allocated(vf.name, config=NET1), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    in_sysfs(
        pod,
        "net1",
        """echo 1000000000 >gro_flush_timeout; echo 100 >napi_defer_hard_irqs
        echo 1 >queues/rx-0/rps_cpus; echo 64 >queues/rx-0/rps_flow_cnt
        bridge fdb add 02:00:00:07:00:02 dev net1; ip maddress add 01:00:5e:07:00:02 dev net1""",
    )
    plugin.unprepare(claim)
    assert in_sysfs(HOST, vf.ifname, show) == before
