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
    "ip link set net1 down; ip link set net1 name mine up",  # an entrypoint does so at each start
    "ip route replace 2001:db8:1::/48 via 2001:db8::9",
    "ip address del 2001:db8::7/64 dev net1; ip address add 2001:db8::7/128 dev net1 nodad",
    "ip route flush table all dev net1",
    "ip -6 route flush table all dev net1",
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


@pytest.mark.parametrize(
    ("change", "show"),
    [
        ("ip route replace 198.51.100.0/24 via 192.0.2.9", "ip route get 198.51.100.1"),
        ("ip route replace blackhole 198.51.100.0/24", "ip route get 198.51.100.1"),
        ("ip address change 192.0.2.7/24 dev net1 valid_lft 60 preferred_lft 60", "ip -4 address"),
        ("ip route flush table all dev net1", "ip route get 192.0.2.7"),
        ("ip -6 route flush table all dev net1", "ip -6 route show table local type multicast"),
        ("ip link set net1 mtu 1200", "ip -br -6 address show net1 scope global | grep -o 2001.*"),
    ],
)
def test_what_a_container_put_in_the_claims_place_gives_way(running, change, show):
    _, pod, ids = running({key: CLAIMED[key] for key in ("name", "addresses", "routes")})
    before = pod.run("sh", "-ec", show).stdout
    pod.run("sh", "-ec", change)
    pod.start(ids, "next")
    assert pod.run("sh", "-ec", show).stdout == before != ""


def test_a_start_leaves_a_sound_link_up(running):
    _, pod, ids = running(CLAIMED)
    pod.ip("address", "add", "2001:db8:9::1/64", "dev", "net1", "nodad")  # which going down deletes
    pod.start(ids, "next")
    assert "2001:db8:9::1/64" in pod.addresses("net1")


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


def test_two_claimed_links_that_traded_names_are_mended(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    pod, ids = sandbox(), []
    for n, vf in enumerate(hardware.vfs[:2]):
        interface = {"name": f"net{n}", "addresses": [f"192.0.2.{n + 1}/24"]}
        ids += plugin.prepare(claims.allocated(vf.name, config={"interface": interface})).cdi_ids
    pod.start(ids)
    pod.batch(["link set net0 name spare", "link set net1 name net0", "link set spare name net1"])
    pod.start(ids)
    assert pod.addresses("net0") == ["192.0.2.1/24"]


def test_a_shared_link_that_is_back_under_another_index_is_mended(
    daemon, plugin, claims, hardware, sandbox
):
    pf = hardware.pfs[0]
    group = {"name": "s", "select": {"rdmaDevices": [pf.rdma]}, "share": {"claims": 2}}
    daemon.configure({"groups": [group]})
    daemon.start()
    pod, nested = sandbox(), sandbox()
    config = {"interface": {"name": "net1", "addresses": ["192.0.2.7/24"]}}
    ids = plugin.prepare(claims.allocated(f"{pf.name}-share-0", class_config=config)).cdi_ids
    pod.start(ids)
    nested.ip("link", "add", "eth0", "index", pod.links()["net1"]["ifindex"], "type", "bridge")
    pod.ip("link", "set", "net1", "netns", nested.pid)
    nested.ip("link", "set", "net1", "netns", pod.pid)
    pod.start(ids)
    assert pod.addresses("net1") == ["192.0.2.7/24"]


def test_a_link_that_was_away_has_its_arp_settings_again(running, sandbox):
    _, pod, ids = running(CLAIMED)
    nested = sandbox()
    pod.ip("link", "set", "net1", "netns", nested.pid)
    nested.ip("link", "set", "net1", "netns", pod.pid)
    pod.start(ids)
    assert pod.sysctl("ipv4/conf/net1/arp_ignore") == "1"
