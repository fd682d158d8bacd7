"""Until a link moves it is the host's, and an image may take minutes to pull."""

import re

import pytest

from lab.netns import HOST

pytestmark = pytest.mark.hardware(cards=1)
TAKE = {"groups": [{"name": "r", "select": {"types": ["vf"]}, "takeFromHost": True}]}


@pytest.fixture
def shell(daemon, hardware):
    """Runs a script on the host. $a and $b are VFs that are up, and $a has an address."""
    a, b = (vf.ifname for vf in hardware.vfs[:2])

    def run(script):
        return HOST.run("sh", "-ec", f"a={a} b={b}; {script}").stdout

    run("ip link set $a up; ip link set $b up; ip address add 172.30.0.2/24 dev $a")
    daemon.configure(TAKE)
    daemon.start()
    yield run
    run("ip link del made7 || true")


def picture(shell):
    text = shell("""ip -o address show dev $a scope global; ip -4 -d route show table all
        ip link show $a | grep -o 'mtu [0-9]*'""")
    return sorted(re.sub(r"\d+sec", "", text).splitlines())


@pytest.mark.parametrize(
    "change",
    [
        "ip route add 10.5.0.0/16 via 172.30.0.1",
        "ip route del 10.4.0.0/16",
        "ip route replace 10.4.0.0/16 via 172.30.0.9",
        "ip route add 10.5.0.0/16 dev $b src 172.30.0.2",
        "ip address del 172.30.0.2/24 dev $a; ip address add 172.30.0.3/24 dev $a",
        "ip link set $a mtu 1400",
    ],
)
def test_the_link_returns_as_it_was_when_it_left(plugin, claims, hardware, sandbox, shell, change):
    shell("ip route add 10.4.0.0/16 via 172.30.0.1")
    claim = claims.allocated(hardware.vfs[0].name)
    ids = plugin.prepare(claim).cdi_ids
    shell(change)
    before = picture(shell)
    for _ in range(2):  # The second takes it from a pod, where the host's things are not.
        pod = sandbox()
        pod.start(ids)
        pod.close()
    plugin.unprepare(claim)
    assert picture(shell) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("ip link add made7 link $a up type macvlan", "made7 is on top"),
        ("ip route add 10.5.0.0/16 nexthop dev $a nexthop dev $b", "multipath route"),
    ],
)
def test_what_could_not_be_put_back_blocks_the_move(
    plugin, claims, hardware, sandbox, shell, change, cause
):
    ids = plugin.prepare(claims.allocated(hardware.vfs[0].name)).cdi_ids
    shell(change)
    before = picture(shell)
    assert cause in sandbox().try_start(ids).error
    assert picture(shell) == before


@pytest.mark.parametrize("order", [1, -1])
def test_a_route_that_went_with_another_link_is_not_forgotten(
    plugin, claims, hardware, sandbox, shell, order
):
    shell("ip route add 10.1.0.0/16 dev $b src 172.30.0.2")
    before = picture(shell)
    made = [claims.allocated(vf.name) for vf in hardware.vfs[:2]]
    for ids in [plugin.prepare(claim).cdi_ids for claim in made]:
        sandbox().start(ids)
    for claim in made[::order]:
        plugin.unprepare(claim)
    assert picture(shell) == before


def test_an_inherited_route_does_not_expire(plugin, claims, hardware, sandbox, shell):
    shell("ip route add 2001:db8:5::/48 dev $a expires 900")
    config, pod = {"interface": {"name": "net1", "inherit": True}}, sandbox()
    pod.start(plugin.prepare(claims.allocated(hardware.vfs[0].name, config=config)).cdi_ids)
    [route] = pod.ip("-6", "route", "show", "2001:db8:5::/48")
    assert "expires" not in route


def test_unprepare_leaves_a_link_that_the_host_has_begun_to_use(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    daemon.start()
    claim = claims.allocated(vf.name, config={"attach": "cni"})
    plugin.prepare(claim)
    HOST.batch([f"link set {vf.ifname} up", f"route add 10.5.0.0/16 dev {vf.ifname}"])
    plugin.unprepare(claim)
    assert HOST.ip("route", "show", "10.5.0.0/16")
