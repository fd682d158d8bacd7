"""What a link gets of its pools: addresses, gateways and routes."""

import itertools

import grpc
import pytest

from lab import faults, mishaps
from lab.claims import Request
from lab.netns import HOST
from lab.pools import for_pods, pools, recorded, reserved
from lab.util import NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)

V4 = {"subnet": "192.0.2.0/24", "range": "192.0.2.7-192.0.2.7", "gateway": "192.0.2.1"}
V6 = {"subnet": "2001:db8::/64", "range": "2001:db8::7-2001:db8::7", "gateway": "2001:db8::1"}
ROUTED = pools(v4=V4 | {"routes": ["10.4.0.0/16"]}, v6=V6 | {"routes": ["2001:db8:6::/48"]})
PIECES = {
    "subnet": "10.9.0.0/24",
    "perNode": {"prefix": 30, "gatewayIndex": 1, "pinned": {NODE: "10.9.0.8/30"}},
}


@pytest.fixture
def claim_with(claims, hardware):
    """Return a maker of claims with these interface settings, each on the next VF."""
    vfs = itertools.cycle(hardware.vfs)
    return lambda **interface: claims.allocated(
        next(vfs).name, class_config={"interface": {"name": "net1", **interface}}
    )


def gateways(pod):
    routes = pod.ip("-4", "route", "show", "dev", "net1")
    routes += pod.ip("-6", "route", "show", "dev", "net1")
    return {each["dst"]: each["gateway"] for each in routes if "gateway" in each}


def test_a_link_gets_an_address_and_routes_from_each_pool(
    daemon, plugin, claim_with, sandbox, kube
):
    daemon.configure(ROUTED)
    daemon.start()
    own = [{"destination": each, "gateway": "pool"} for each in ("10.5.0.0/16", "2001:db8:5::/48")]
    claim, pod = claim_with(pool=["v6", "v4"], routes=own), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)

    assert recorded(daemon, claim)["addresses"] == ["2001:db8::7/64", "192.0.2.7/24"]
    assert sorted(pod.addresses("net1")) == ["192.0.2.7/24", "2001:db8::7/64"]
    assert gateways(pod) == {
        "10.4.0.0/16": "192.0.2.1",
        "10.5.0.0/16": "192.0.2.1",
        "2001:db8:5::/48": "2001:db8::1",
        "2001:db8:6::/48": "2001:db8::1",
    }
    assert reserved(kube) == {"192.0.2.7": (claim.name, "v4"), "2001:db8::7": (claim.name, "v6")}
    plugin.unprepare(claim)
    wait_for(lambda: not reserved(kube), "the addresses to go back")


def test_a_claims_own_route_replaces_the_pools(daemon, plugin, claim_with, sandbox):
    daemon.configure(ROUTED)
    daemon.start()
    route, pod = {"destination": "10.4.0.0/16", "gateway": "192.0.2.2"}, sandbox()
    pod.start(plugin.prepare(claim_with(pool="v4", routes=[route])).cdi_ids)
    assert gateways(pod) == {"10.4.0.0/16": "192.0.2.2"}


def test_each_device_of_a_request_goes_through_its_own_pool(
    daemon, plugin, claims, hardware, sandbox
):
    rails = {
        f"r{n}": {"subnet": f"10.9.{n}.0/24", "gateway": f"10.9.{n}.1", "routes": ["10.8.0.0/14"]}
        for n in range(2)
    }
    groups = [
        {"name": name, "select": {"pciAddresses": [vf.address]}}
        | {"defaults": {"interface": {"pool": name}}}
        for name, vf in zip(rails, hardware.vfs, strict=False)
    ]
    daemon.configure(pools(**rails) | {"groups": groups})
    daemon.start()
    config = {"interface": {"name": "net1", "routes": [{"destination": "10.5.0.0/16"}]}}
    config["interface"]["routes"][0]["gateway"] = "pool"
    claim, pod = claims.allocated(*(vf.name for vf in hardware.vfs[:2]), config=config), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    for (n, link), far in itertools.product(enumerate(["net1", "net2"]), ["10.5.0.9", "10.11.0.9"]):
        [route] = pod.ip("route", "get", far, "from", pod.addresses(link)[0].split("/")[0])
        assert (route["dev"], route["gateway"]) == (link, f"10.9.{n}.1")


def test_what_a_pool_refuses_is_named_and_keeps_nothing(daemon, plugin, claim_with, kube):
    config = pools(
        v4=V4,
        v6=V6,
        bare={"subnet": "10.1.0.0/24"},
        closed={"subnet": "10.2.0.0/24", "namespaces": ["team-b"], "exclude": ["10.2.0.8/30"]},
        far={"subnet": "10.3.0.0/24", "nodeSelector": {"rack": "z"}},
        pieces=PIECES,
    )
    daemon.configure(config)
    daemon.start()
    via_pool = [{"destination": "10.5.0.0/16", "gateway": "pool"}]
    closed = f'address pool "closed": it is not open to namespace {kube.namespace}'
    cases = [
        ({"pool": "v6", "routes": via_pool}, "routes[0].gateway: the link has no IPv4 pool"),
        ({"pool": "bare", "routes": via_pool}, "no IPv4 pool with a gateway"),
        ({"pool": ["v4", "none"]}, 'no address pool "none"'),
        ({"pool": ["v4", "closed"]}, closed),
        ({"addresses": ["10.2.0.5/16"]}, closed),
        ({"addresses": ["10.2.0.9/24"]}, closed),
        ({"vlans": [{"id": 5, "addresses": ["10.2.0.5/24"]}]}, f"vlans[0].addresses: {closed}"),
        ({"vlans": [{"id": 5, "pool": "closed"}]}, f"vlans[0].pool: {closed}"),
        ({"pool": "far"}, "nodeSelector"),
        ({"pool": "v4", "dhcp": True}, "and so does interface.dhcp"),
        ({"pool": "v6", "mtu": 1000}, "interface.mtu of at least 1280"),
        ({"addresses": ["10.9.0.14/30"]}, "lies outside this node's piece, 10.9.0.8/30"),
        ({"addresses": ["10.9.0.13/30"]}, 'is the gateway of address pool "pieces"'),
    ]
    for interface, words in cases:
        assert words in plugin.refusal(claim_with(**interface))
    wait_for(lambda: not reserved(kube), "the addresses to go back")
    assert daemon.records() == []


def test_allow_pools_binds_the_addresses_that_a_claim_writes(daemon, plugin, claims, hardware):
    vfs = hardware.vfs[:2]
    allow = {"pools": ["mine"], "vlans": True}
    groups = [
        {"name": name, "select": {"pciAddresses": [vf.address]}, "allow": allow | more}
        for vf, name, more in zip(vfs, "ab", [{}, {"addresses": ["10.2.0.0/28"]}], strict=True)
    ]
    config = pools(mine={"subnet": "10.1.0.0/24"}, theirs={"subnet": "10.2.0.0/24"})
    daemon.configure(config | {"groups": groups})
    daemon.start()

    def error(interface, of_class=None, vf=vfs[0]):
        claim = claims.allocated(
            vf.name, config={"interface": interface}, class_config={"interface": of_class or {}}
        )
        [answer] = plugin.prepare_all(claim)
        plugin.unprepare(claim)
        return answer.error

    theirs = {"addresses": ["10.2.0.5/24"]}
    refusal = '"theirs": 10.2.0.5 lies in it, and allow.pools of group a leaves it out'
    assert refusal in error(theirs)
    assert refusal in error({"vlans": [{"id": 5, **theirs}]})
    assert refusal in error(theirs, of_class={"addresses": ["10.2.0.6/24"]})
    assert not error({"addresses": ["10.1.0.5/24", "10.3.0.5/24"]})
    assert not error({}, of_class=theirs)
    assert not error(theirs, of_class={"pool": "theirs"})
    assert not error(theirs, vf=vfs[1])


def test_an_exclusion_opens_neither_a_closed_pool_nor_anothers_piece(daemon, plugin, claim_with):
    team = {"subnet": "10.1.0.0/24", "range": "10.1.0.100-10.1.0.199", "exclude": ["10.1.0.150"]}
    config = pools(
        open={"subnet": "10.1.0.0/24", "exclude": [team["range"]]},
        team=team | {"namespaces": ["team-b"]},
        pieces={"subnet": "10.9.0.0/24", "perNode": {"prefix": 28, "pinned": {NODE: "10.9.0.0/28"}}}
        | {"exclude": ["10.9.0.2", "10.9.0.18", "10.9.0.32/28"]},
    )
    daemon.configure(config)
    daemon.start()
    assert '"team": it is not open' in plugin.refusal(claim_with(addresses=["10.1.0.150/24"]))
    assert "outside this node's piece" in plugin.refusal(claim_with(addresses=["10.9.0.18/28"]))
    plugin.prepare(claim_with(addresses=["10.9.0.2/28", "10.9.0.33/28", "10.1.0.5/24"]))


def test_excluded_addresses_are_only_for_those_who_write_them(daemon, plugin, claim_with, kube):
    low = "2001:db8::-2001:db8::ffff:ffff:ffff:fffd"
    daemon.configure(pools(p={"subnet": "2001:db8::/64", "exclude": [low]}))
    daemon.start()
    plugin.prepare_all(claim_with(pool="p"), claim_with(pool="p"))
    assert set(reserved(kube)) == {f"2001:db8::ffff:ffff:ffff:fff{last}" for last in "ef"}
    assert "which is 2 addresses" in plugin.refusal(claim_with(pool="p"))
    writer = claim_with(addresses=["2001:db8::9/64"])
    plugin.prepare(writer)
    assert reserved(kube)["2001:db8::9"] == (writer.name, "p")


def test_a_piece_gives_its_prefix_and_gateway_to_one_pod_after_another(
    daemon, plugin, claim_with, sandbox
):
    daemon.configure(pools(p=PIECES | {"routes": ["10.9.0.0/24"]}))
    daemon.start()
    first, second, pod = claim_with(pool="p"), claim_with(pool="p"), sandbox()
    plugin.prepare(first)
    assert "which is 1 address in this node's piece" in plugin.refusal(second)
    plugin.unprepare(first)
    pod.start(plugin.prepare(second).cdi_ids)
    assert pod.addresses("net1") == ["10.9.0.10/30"]
    assert gateways(pod) == {"10.9.0.0/24": "10.9.0.9"}
    plugin.unprepare(second)
    plugin.prepare(claim_with(addresses=["10.9.0.10/30"]))


def test_the_addresses_of_vlans_are_kept_like_the_links_own(daemon, plugin, claim_with, kube):
    wide = {"subnet": "10.1.0.0/16", "gateway": "10.1.0.1", "routes": ["10.4.0.0/16"]}
    daemon.configure(pools(v4=V4, v6={"subnet": "2001:db8::/64"}, wide=wide))
    daemon.start()
    vlans = [{"id": 5, "pool": ["wide", "v6"]}, {"id": 6, "addresses": ["192.0.2.7/24"]}]
    claim = claim_with(pool="wide", vlans=vlans)
    plugin.prepare(claim)
    before, settled = reserved(kube), recorded(daemon, claim)
    assert sorted(pool for _, pool in before.values()) == ["v4", "v6", "wide", "wide"]
    assert settled["vlans"][0]["routes"] == [{"destination": "10.4.0.0/16", "gateway": "10.1.0.1"}]
    assert "it is full" in plugin.refusal(claim_with(pool="v4"))

    for address in before:
        kube.delete("IPAddress", address)
    wait_for(lambda: reserved(kube) == before, "the reservations")
    # With another size, the pool would choose other addresses.
    daemon.configure(
        pools(v4=V4, v6={"subnet": "2001:db8::/64"}, wide=wide | {"exclude": ["10.1.0.2"]})
    )
    with mishaps.rebooted(daemon):
        daemon.start()
        plugin.prepare(claim)
        assert (recorded(daemon, claim), reserved(kube)) == (settled, before)
        plugin.unprepare(claim)
        wait_for(lambda: not reserved(kube), "the addresses to go back")
        daemon.stop()


def test_a_full_second_pool_keeps_nothing_of_the_first(daemon, plugin, claim_with, kube):
    daemon.configure(ROUTED)
    daemon.start()
    holder = claim_with(pool="v6")
    plugin.prepare(holder)
    assert (
        'address pool "v6": it is full: all of 2001:db8::7-2001:db8::7 is taken, '
        "which is 1 address " in plugin.refusal(claim_with(pool=["v4", "v6"]))
    )
    wait_for(lambda: reserved(kube) == {"2001:db8::7": (holder.name, "v6")}, "the first to go back")
    plugin.prepare(claim_with(pool="v4"))


def test_an_edit_of_a_pool_takes_no_address_from_its_holder(daemon, plugin, claim_with, kube):
    daemon.configure(pools(v4=V4))
    daemon.start()
    holder, rival = claim_with(pool="v4"), claim_with(pool="renamed")
    plugin.prepare(holder)
    edits = [pools(v4=V4 | {"range": "192.0.2.8-192.0.2.9"}), {}, pools(renamed=V4)]
    for count, config in enumerate(edits, 1):
        daemon.configure(config)
        daemon.wait_log("reloaded the config", count)
        kube.delete("IPAddress", "192.0.2.7")
        wait_for(lambda: reserved(kube) == {"192.0.2.7": (holder.name, "v4")}, "the reservation")
    assert "it is full" in plugin.refusal(rival)
    plugin.unprepare(holder)
    plugin.prepare(rival)
    assert reserved(kube) == {"192.0.2.7": (rival.name, "renamed")}


def test_an_earlier_releases_reservation_gets_the_pools_label(daemon, plugin, claim_with, kube):
    daemon.configure(pools(v4=V4))
    daemon.start()
    claim = claim_with(pool="v4")
    plugin.prepare(claim)
    daemon.stop()
    kube.patch("IPAddress", "192.0.2.7", {"metadata": {"labels": {"nic.dra/pool": None}}})
    daemon.start()
    wait_for(lambda: reserved(kube) == {"192.0.2.7": (claim.name, "v4")}, "the label")


def test_a_daemon_killed_between_two_pools_leaks_and_shares_nothing(
    daemon, plugin, claim_with, kube
):
    injector = faults.Injector(HOST, faults.build_tool())
    daemon.wrapper = injector.wrapper
    daemon.configure(ROUTED)
    daemon.start()
    claim, rival = claim_with(pool=["v4", "v6"]), claim_with(pool=["v6", "v4"])

    def give_back(holder):
        plugin.unprepare(holder)
        wait_for(lambda: not reserved(kube), "the addresses to go back")
        wait_for(lambda: not any((daemon.state_dir / "addresses").iterdir()), "no markers")

    for _ in range(2):  # The first time also makes folders.
        with injector.armed("prepare", 0, faults.KILL):
            plugin.prepare(claim)
        give_back(claim)
    saved = next(n for n, step in enumerate(injector.steps, 1) if step.startswith("rename")) + 1

    for step in range(1, saved + 1):
        with injector.armed("prepare", step, faults.KILL), pytest.raises(grpc.RpcError):
            plugin.prepare(claim)
        daemon.wait()
        daemon.start()
        holder, other = (claim, rival) if step % 2 or step == saved else (rival, claim)
        plugin.prepare(holder)
        assert {name for name, _ in reserved(kube).values()} == {holder.name}
        assert "it is full" in plugin.refusal(other)
        give_back(holder)


def test_a_route_that_leads_nowhere_draws_a_warning(daemon, plugin, claim_with, sandbox, kube):
    daemon.configure(pools(v4=V4))
    daemon.start()
    harmless = [{"destination": each} for each in ("10.1.0.128/25", "239.0.0.0/8", "10.7.0.1/32")]
    harmless.append({"destination": "10.8.0.0/16", "gateway": "10.7.0.1"})
    plugin.prepare(for_pods(kube, claim_with(addresses=["10.1.0.5/24"], routes=harmless), "fine"))
    lost, pod = claim_with(pool="v4", routes=[{"destination": "192.0.2.0/23"}]), sandbox()
    pod.start(plugin.prepare(for_pods(kube, lost, "lost")).cdi_ids)

    assert [each.get("scope") for each in pod.ip("route", "show", "192.0.2.0/23")] == ["link"]
    [event] = wait_for(lambda: kube.items("Event"), "the warning")
    assert (event["involvedObject"]["name"], event["reason"]) == ("lost", "RouteWithoutGateway")
    assert "interface.routes[0]: 192.0.2.0/23 has no gateway" in event["message"]
    assert daemon.log().count("has no gateway") == 1


def test_with_vfio_the_addresses_are_reserved_and_described(
    daemon, plugin, claims, hardware, sandbox, kube
):
    vf = hardware.vfs[0]
    hardware.bind(vf.path, "vfio-pci")
    (hardware.dev / "vfio").mkdir(exist_ok=True)
    for node in ("vfio", (vf.path / "iommu_group").resolve().name):
        (hardware.dev / "vfio" / node).symlink_to("/dev/null")
    group = {"name": "dpdk", "select": {"drivers": ["vfio-pci"]}, "defaults": {"attach": "vfio"}}
    daemon.configure(ROUTED | {"groups": [group]})
    daemon.start()
    request = Request(config={"interface": {"pool": ["v4", "v6"]}})
    claim, pod = claims.allocated(vf.name, name="fast", requests=[request]), sandbox()
    container = pod.start(plugin.prepare(claim).cdi_ids)

    addresses = ["192.0.2.7/24", "2001:db8::7/64"]
    rest = {
        "gateways": ["192.0.2.1", "2001:db8::1"],
        "routes": [
            {"destination": "10.4.0.0/16", "gateway": "192.0.2.1"},
            {"destination": "2001:db8:6::/48", "gateway": "2001:db8::1"},
        ],
    }
    [description] = container.descriptions().values()
    assert description.items() >= (rest | {"addresses": addresses}).items()
    assert container.env["NICDRA_FAST_NIC_0_ADDRESSES"] == ",".join(addresses)
    assert container.env["NICDRA_FAST_NIC_0_GATEWAYS"] == "192.0.2.1,2001:db8::1"
    assert container.env["NICDRA_FAST_NIC_0_ROUTES"] == "10.4.0.0/16,2001:db8:6::/48"
    [status] = wait_for(lambda: claims.status("fast").get("devices"), "the status")
    assert status["networkData"]["ips"] == addresses
    assert status["data"].items() >= rest.items()
    assert set(pod.links()) <= {"lo", "eth0"}
    assert reserved(kube) == {"192.0.2.7": ("fast", "v4"), "2001:db8::7": ("fast", "v6")}
    plugin.unprepare(claim)
    wait_for(lambda: not reserved(kube), "the addresses to go back")

    written = ["192.0.2.7/24", "203.0.113.9/24"]
    request = Request(config={"interface": {"addresses": written}})
    claim = claims.allocated(vf.name, name="own", requests=[request])
    container = sandbox().start(plugin.prepare(claim).cdi_ids)
    assert container.env["NICDRA_OWN_NIC_0_ADDRESSES"] == ",".join(written)
    assert set(reserved(kube)) == {"192.0.2.7"}
