"""Any route that the host did not get for free counts as use, and the slice follows each change."""

from pathlib import Path

import pytest

from lab import slices
from lab.netns import HOST
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
COMPAT = Path("/proc/sys/net/ipv4/nexthop_compat_mode")  # of the lab's namespace
NEXTHOP = "nexthop add id 7 via fe80::1 dev {0}"
ROUTE = "route add 10.5.0.0/16 dev {0}"
ROUTE6 = "route add 2001:db8:5::/48 dev {0}"
BORROWED, BORROWED6 = "address add 10.5.0.1/32 dev lo", "address add 2001:db8::1/128 dev lo nodad"
LEASE = "nodad valid_lft 9000 preferred_lft 9000"
SLAAC = "address add 2001:db8:c::2/64 dev {0} " + LEASE


@pytest.fixture
def run(hardware):
    """Runs `ip` commands, in which {0}, {1} and {2} are VFs that are up and have no address."""
    names = [vf.ifname for vf in hardware.vfs[:3]]
    HOST.batch([f"link set {name} up" for name in names])
    yield lambda *commands: HOST.batch([command.format(*names) for command in commands])
    HOST.run("ip", "nexthop", "flush")
    HOST.run("ip", "address", "flush", "dev", "lo", "scope", "global")
    COMPAT.write_text("1")


def wait_withheld(kube, hardware, *numbers):
    rest = {vf.name for number, vf in enumerate(hardware.vfs) if number not in numbers}
    vfs = {vf.name for vf in hardware.vfs}
    wait_for(lambda: vfs & set(slices.devices(kube)) == rest, f"all VFs but {numbers}")


@pytest.mark.parametrize(
    ("compat", "commands", "reason"),
    [
        (1, [NEXTHOP, "route add default nhid 7 table 9"], "has a default route"),
        (0, [NEXTHOP, "route add default nhid 7 table 9"], "has a nexthop object"),
        (1, ["route add 10.5.0.0/16 via inet6 fe80::1 dev {0} proto bgp"], "has a route"),
        (1, ["route add 2001:db8:5::/64 dev {0} table 1000 proto kernel"], "has a route"),
        (1, [BORROWED, ROUTE + " proto kernel scope link src 10.5.0.1"], "has a route"),
        (1, [BORROWED6, ROUTE6 + " proto kernel metric 256 src 2001:db8::1"], "has a route"),
        (1, ["address add 2001:db8:c::2/112 dev {0} " + LEASE], "has a global address"),
        (1, [SLAAC, ROUTE6 + " via 2001:db8:c::1"], "has a route"),
        (1, ["route add local 10.5.0.0/16 dev {0}"], "has a route"),
        (1, ["route add 10.5.0.0/16 nexthop dev {1} nexthop dev {0}"], "has a route"),
    ],
)
def test_a_routed_link_is_withheld_and_refused(
    daemon, kube, plugin, claims, hardware, run, compat, commands, reason
):
    vf = hardware.vfs[0]
    COMPAT.write_text(str(compat))
    run(*commands)
    assert f"{vf.ifname} {reason}" in daemon.command("list", "--all").stdout
    daemon.start()
    wait_withheld(kube, hardware, 0, *([1] if "{1}" in commands[-1] else []))
    plugin.refusal(claims.allocated(vf.name))


def test_what_comes_by_itself_is_no_use(daemon, kube, hardware, run):
    run(SLAAC, "address add 169.254.7.7/16 dev {0} scope link", "route add 10.5.0.0/16 dev {1}")
    daemon.start()
    wait_withheld(kube, hardware, 1)


def test_the_slice_follows_routes(daemon, kube, hardware, run):
    """Each step leaves other links withheld than the one before, so none can pass unheard."""
    from_router = "route add 2001:db8:5::/48 via fe80::1 dev {0} proto ra"
    multipath = "route add 10.5.0.0/16 nexthop dev hop7 nexthop dev {0}"
    steps = [
        ([from_router, "route add 10.5.0.0/16 dev {1}"], [1]),
        (["route replace 10.5.0.0/16 dev {0}"], [0]),
        (["route add 10.6.0.0/16 dev {0}", "route add 10.7.0.0/16 dev {2}"], [0, 2]),
        (["route del 10.5.0.0/16", "route del 10.7.0.0/16"], [0]),
        # The kernel deletes these in silence: with the link, the last address, the source, a hop.
        (["link set {0} down", "link set {0} up"], []),
        (["address add 169.254.7.7/16 dev {0} scope link", ROUTE], [0]),
        (["address del 169.254.7.7/16 dev {0}"], []),
        (["address add 10.9.0.1/32 dev {1}", ROUTE + " src 10.9.0.1"], [0, 1]),
        (["address del 10.9.0.1/32 dev {1}"], []),
        (["link add hop7 up type bridge", multipath], [0]),
        (["link del hop7"], []),
        ([NEXTHOP, "route add 10.5.0.0/16 nhid 7"], [0]),
        (["nexthop replace id 7 via fe80::1 dev {1}"], [1]),
        (["route add 10.8.0.0/16 dev {2}"], [1, 2]),
        (["route replace 10.8.0.0/16 nhid 7"], [1]),
        (["nexthop del id 7"], []),
    ]
    daemon.start()
    for commands, withheld in steps:
        run(*commands)
        wait_withheld(kube, hardware, *withheld)
