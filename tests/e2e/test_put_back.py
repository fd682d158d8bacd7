"""What a move destroys on the host comes back, or the link is not taken. A pod's settings go."""

import re
from pathlib import Path

import pytest

from lab.netns import HOST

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
