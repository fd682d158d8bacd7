"""Each start of a container finds the link as claimed, whatever an earlier one did to it."""

import pytest

from lab.netns import HOST

pytestmark = pytest.mark.hardware(cards=1)
CLAIMED = {
    "name": "net1",
    "mtu": 4000,
    "addresses": ["192.0.2.7/24", "2001:db8::7/64"],
    "routes": [
        {"destination": "198.51.100.0/24", "gateway": "192.0.2.1"},
        {"destination": "0.0.0.0/0", "gateway": "192.0.2.1"},
        {"destination": "2001:db8:1::/48", "gateway": "2001:db8::1"},
    ],
    "rules": [{"priority": 100, "destination": "100.64.0.0/10", "table": 50}],
    "neighbors": [{"destination": "192.0.2.1", "hardwareAddr": "02:00:00:00:00:99"}],
    "sysctls": {"net.ipv4.conf.IFNAME.accept_local": 1},
    "ethtool": {"features": {"tcp-segmentation-offload": False}},
}
CHANGES = [
    "true",
    "ip link set net1 down",
    "ip link set net1 mtu 1000",
    "ip address flush dev net1 scope global",
    "ip -4 route flush dev net1 table all; ip -6 route del 2001:db8::/64; ip -4 address flush net1",
    "ip route flush dev net1; ip -6 route del 2001:db8::/64; ip -6 route del 2001:db8:1::/48",
    "ip rule del priority 100; ip rule del priority 32000",
    "ip neigh flush dev net1 nud permanent",
    "echo 1 >/proc/sys/net/ipv6/conf/net1/disable_ipv6",
    "echo 0 >/proc/sys/net/ipv4/conf/net1/accept_local; ethtool -K net1 tso on",
    "ip link set net1 down; ip link set net1 name mine up",
]


def picture(pod):
    link = pod.links()["net1"]
    routes = [each for v in ("-4", "-6") for each in pod.ip(v, "route", "list", "table", "all")]
    return {
        "link": (link["mtu"], "UP" in link["flags"], sorted(pod.addresses("net1"))),
        "routes": sorted(
            str([each.get(key) for key in ("dst", "gateway", "table", "metric", "prefsrc")])
            for each in routes
            if "type" not in each and not each["dst"].startswith("fe80")
        ),
        "rules": pod.ip("-4", "rule") + pod.ip("-6", "rule"),
        "neighbors": pod.ip("neigh", "show", "nud", "permanent"),
        "sysctl": pod.sysctl("ipv4/conf/net1/accept_local"),
        "features": pod.run("ethtool", "-k", "net1").stdout,
    }


@pytest.fixture
def running(daemon, plugin, claims, hardware, sandbox):
    def start(interface):
        daemon.start()
        claim = claims.allocated(hardware.vfs[0].name, config={"interface": interface})
        pod, ids = sandbox(), plugin.prepare(claim).cdi_ids
        pod.start(ids)
        return claim, pod, ids

    return start


def test_what_a_container_took_away_is_back_for_the_next(running, daemon):
    _, pod, ids = running(CLAIMED)
    daemon.stop()
    claimed = picture(pod)
    for change in CHANGES:
        pod.run("sh", "-ec", change)
        pod.start(ids, "next")
        assert picture(pod) == claimed, change
    assert pod.ip("link", "show", "dev", "mine")[0]["ifname"] == "net1"


def test_what_a_container_added_stays(running):
    _, pod, ids = running(CLAIMED)
    pod.batch(
        [
            "address add 203.0.113.5/24 dev net1",
            "route add 10.0.0.0/8 via 203.0.113.1",
            "rule add priority 5 to 10.1.0.0/16 table 7",
            "neigh add 203.0.113.1 lladdr 02:00:00:00:00:98 dev net1",
        ]
    )
    pod.run("sh", "-c", "echo 2 >/proc/sys/net/ipv4/conf/net1/arp_ignore")
    with_additions = picture(pod)
    pod.ip("route", "delete", "198.51.100.0/24")
    [description] = pod.start(ids, "next").descriptions().values()
    assert picture(pod) == with_additions
    assert pod.sysctl("ipv4/conf/net1/arp_ignore") == "2"
    assert description["addresses"] == CLAIMED["addresses"]


def test_a_link_that_the_workload_configures_keeps_its_name_and_answers_to_the_claims(running):
    _, pod, ids = running({"name": "net1"})
    pod.batch(["link set net1 down", "link set net1 name mine up"])
    for _ in range(2):
        pod.start(ids, "next")
        assert pod.ip("link", "show", "dev", "net1")[0]["ifname"] == "mine"


def test_a_name_that_another_link_has_taken_blocks_the_container(running):
    _, pod, ids = running(CLAIMED)
    pod.batch(["link set net1 down", "link set net1 name mine", "link add net1 type bridge"])
    assert "already has a link named net1" in pod.try_start(ids).error
    pod.ip("link", "delete", "net1")
    pod.start(ids)
    assert pod.addresses("net1") == CLAIMED["addresses"]


@pytest.mark.parametrize("index_taken", [False, True])
def test_a_container_starts_once_the_link_is_back_in_the_pod(
    running, plugin, hardware, sandbox, index_taken
):
    vf, nested = hardware.vfs[0], sandbox()
    claim, pod, ids = running(CLAIMED)
    hardware.hide_netdev(vf)
    pod.ip("link", "set", "net1", "netns", nested.pid)
    assert "net1 is neither in the pod nor on the host" in pod.try_start(ids).error

    if index_taken:
        pod.ip("link", "add", "other", "index", vf.port.index, "type", "bridge")
    nested.ip("link", "set", "net1", "netns", pod.pid)
    pod.start(ids)
    assert pod.addresses("net1") == CLAIMED["addresses"]
    plugin.unprepare(claim)
    assert vf.ifname in HOST.links()


def test_a_link_that_is_back_on_the_host_is_brought_again(running, daemon):
    _, pod, ids = running(CLAIMED)
    pod.ip("link", "set", "net1", "netns", daemon.process.pid)
    pod.start(ids)
    assert pod.addresses("net1") == CLAIMED["addresses"]
