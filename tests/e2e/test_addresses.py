"""Addresses from pools, reserved as IPAddress objects on a real API server."""

import ipaddress
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.hardware import Hardware
from lab.kube import ApiError
from lab.plugin import Plugin
from lab.proxy import cut, status
from lab.util import wait_for

FROM_POOL = {"interface": {"name": "net1", "pool": "storage"}}


def pool(subnet="192.0.2.0/24", **fields):
    return {"addressPools": [{"name": "storage", "subnet": subnet, **fields}]}


def reservations(kube):
    """Return the name of the claim that each reserved address belongs to."""
    found = kube.items("IPAddress", labelSelector="ipaddress.kubernetes.io/managed-by=nic.dra")
    return {each["metadata"]["name"]: each["spec"]["parentRef"]["name"] for each in found}


def wait_reserved_for(kube, *claims):
    names = sorted(claim.name for claim in claims)
    wait_for(lambda: sorted(reservations(kube).values()) == names, f"reservations of {names}")


@pytest.mark.parametrize("subnet", ["192.0.2.0/24", "2001:db8:7::/64"])
def test_the_pod_has_the_reserved_address_until_unprepare(
    daemon, plugin, claims, hardware, sandbox, kube, subnet
):
    daemon.configure(pool(subnet))
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    plugin.prepare(claim)
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)

    [address] = map(ipaddress.ip_interface, pod.addresses("net1"))
    assert address.network == ipaddress.ip_network(subnet)
    assert reservations(kube) == {str(address.ip): claim.name}
    plugin.unprepare(claim)
    wait_reserved_for(kube)


@pytest.mark.hardware(cards=1, vfs=13)
def test_two_daemons_give_fifty_claims_fifty_addresses(
    daemon, plugin, make_daemon, control_plane, claims, hardware, kube, request
):
    control_plane.add_node("node-b")
    other_hardware = Hardware(prefix="enb")
    request.addfinalizer(other_hardware.close)
    other_hardware.add_card(vfs=13)
    other = make_daemon(other_hardware, control_plane.kubeconfig_of("node-b"), node_name="node-b")
    for each in (daemon, other):
        each.configure(pool(range="192.0.2.10-192.0.2.59"))  # not one to spare
        each.start()
    nodes = [
        (plugin, hardware, "node-a"),
        (Plugin(other.socket, other.registration_socket), other_hardware, "node-b"),
    ]
    calls = [
        (client, claims.allocated(machine.vfs[number].name, config=FROM_POOL, pool=node))
        for number in range(25)
        for client, machine, node in nodes
    ]

    with ThreadPoolExecutor(len(calls)) as threads:
        list(threads.map(lambda call: call[0].prepare(call[1]), calls))

    recorded = {
        device["config"]["interface"]["addresses"][0].removesuffix("/24"): claim["name"]
        for each in (daemon, other)
        for claim in each.claims()
        for device in claim["devices"]
    }
    assert set(recorded) == {f"192.0.2.{host}" for host in range(10, 60)}
    assert reservations(kube) == recorded


def test_a_full_pool_says_so_and_keeps_nothing(daemon, plugin, claims, hardware, kube):
    daemon.configure(pool(range="192.0.2.1-192.0.2.3", gateway="192.0.2.1"))
    daemon.start()
    first = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    pair = claims.allocated(hardware.vfs[1].name, hardware.vfs[2].name, config=FROM_POOL)
    plugin.prepare(first)

    assert 'address pool "storage": it is full' in plugin.refusal(pair)
    wait_reserved_for(kube, first)
    assert daemon.traces(pair.uid) == []

    plugin.unprepare(first)
    wait_reserved_for(kube)
    plugin.prepare(pair)
    assert reservations(kube) == {"192.0.2.2": pair.name, "192.0.2.3": pair.name}


def test_an_unknown_pool_is_named(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    assert 'no address pool "storage"' in plugin.refusal(claim)


@pytest.mark.k8s("1.30")
def test_a_cluster_without_the_api_says_so(daemon, plugin, claims, hardware):
    daemon.configure(pool())
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    assert "need the IPAddress API" in plugin.refusal(claim)


def test_an_address_without_a_record_goes_back_at_the_next_start(
    daemon, plugin, claims, hardware, kube
):
    daemon.configure(pool())
    daemon.start()
    kept, lost = (claims.allocated(vf.name, config=FROM_POOL) for vf in hardware.vfs[:2])
    plugin.prepare_all(kept, lost)
    daemon.kill()
    daemon.command("release", lost.uid)
    wait_reserved_for(kube, kept, lost)

    daemon.start()
    wait_reserved_for(kube, kept)


def test_an_address_goes_back_after_an_outage(
    daemon, plugin, claims, hardware, kube, control_plane
):
    daemon.configure(pool())
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    plugin.prepare(claim)

    control_plane.apiserver.kill()
    plugin.unprepare(claim)
    daemon.wait_log("give back unused addresses")
    control_plane.start_apiserver()
    wait_reserved_for(kube)


def test_a_delete_that_lands_late_frees_no_address_in_use(
    proxy, daemon, plugin, claims, hardware, kube
):
    delayed = []

    def delay(exchange):
        delayed.append((exchange.path, json.loads(exchange.body)))
        status(504)(exchange)

    daemon.configure(pool())
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    plugin.prepare(claim)
    before = reservations(kube)
    proxy.fail(delay, "DELETE .*/ipaddresses/")
    daemon.stop()
    daemon.command("release", claim.uid)
    daemon.start()
    wait_for(lambda: delayed, "the sweep to delete the address")
    daemon.stop()

    proxy.heal()
    proxy.fail(status(503), r"GET .*/ipaddresses\?")  # so that no further sweep comes first
    daemon.start()
    plugin.prepare(claim)
    with pytest.raises(ApiError, match="409"):
        kube.request("DELETE", *delayed[0])
    assert reservations(kube) == before


def test_a_marker_that_is_left_over_goes_at_a_later_look_though_no_pool_is_left(proxy, daemon):
    marker, uid = daemon.state_dir / "addresses/192.0.2.9", str(uuid.uuid4())
    marker.parent.mkdir(parents=True)
    marker.symlink_to(uid)
    proxy.fail(status(403), f"GET .*/ipaddresses.*{uid}", times=2)
    daemon.start()
    wait_for(lambda: not marker.is_symlink(), "the marker to go")
    assert len(proxy.requests(uid)) >= 3
    assert "answered 403" in daemon.log()


def test_a_reservation_whose_reply_is_lost_takes_one_address(
    proxy, daemon, plugin, claims, hardware, kube
):
    daemon.configure(pool(range="192.0.2.7-192.0.2.7"))
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    proxy.fail(cut, "POST .*/ipaddresses", times=3)
    plugin.prepare(claim)
    assert reservations(kube) == {"192.0.2.7": claim.name}
