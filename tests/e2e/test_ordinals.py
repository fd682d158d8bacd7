"""interface.byOrdinal: a StatefulSet's pod N gets its pools' address N."""

import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.hardware import Hardware
from lab.plugin import Plugin
from lab.pools import for_pods, pools, recorded, reserved
from lab.proxy import forward
from lab.util import NODE, PATIENCE, wait_for

pytestmark = pytest.mark.hardware(cards=1)

# v4 gives out .2, .5, .7, .8 and .9.
CONFIG = pools(
    v4={"subnet": "192.0.2.0/24", "range": "192.0.2.1-192.0.2.9", "gateway": "192.0.2.1"}
    | {"exclude": ["192.0.2.3-192.0.2.4"]},
    neighbour={"subnet": "192.0.2.0/24", "range": "192.0.2.20-192.0.2.29", "gateway": "192.0.2.6"},
    v6={"subnet": "2001:db8::/64"},
    pieces={"subnet": "10.9.0.0/24", "perNode": {"prefix": 30}},
)


@pytest.fixture
def claim_of(daemon, claims, hardware, kube):
    """Start the daemon, and return a maker of pods' claims, each on the next VF."""
    vfs = itertools.cycle(hardware.vfs)

    def make(*pods, count=1, node=NODE, **interface):
        config = {"interface": {"pool": "v4", "byOrdinal": True, **interface}}
        devices = [next(vfs).name for _ in range(count)]
        return for_pods(kube, claims.allocated(*devices, class_config=config, pool=node), *pods)

    daemon.configure(CONFIG)
    daemon.start()
    return make


@pytest.fixture
def other_node(make_daemon, control_plane, request):
    """Return the daemon of node-b, and a client of it."""
    control_plane.add_node("node-b")
    hardware = Hardware(prefix="enb")
    request.addfinalizer(hardware.close)
    hardware.add_card()
    other = make_daemon(hardware, control_plane.kubeconfig_of("node-b"), node_name="node-b")
    other.configure(CONFIG)
    other.start()
    return other, Plugin(other.socket, other.registration_socket)


def test_ordinals_count_past_gateways_and_exclusions(claim_of, daemon, plugin):
    for ordinal, host in {4: 9, 0: 2, 2: 7, 1: 5}.items():
        claim = claim_of(f"db-7-{ordinal}", vlans=[{"id": 5, "pool": ["v6", "neighbour"]}])
        plugin.prepare(claim)
        interface = recorded(daemon, claim)
        assert interface["addresses"] == [f"192.0.2.{host}/24"]
        on_vlan = [f"2001:db8::{ordinal + 1}/64", f"192.0.2.{20 + ordinal}/24"]
        assert interface["vlans"][0]["addresses"] == on_vlan


def test_what_has_no_address_by_ordinal_is_told_why(claim_of, plugin, kube):
    holder = claim_of("db-0")
    plugin.prepare(holder)
    cases = [
        (claim_of("web-5d8f7c-x2k9q"), "the name of pod web-5d8f7c-x2k9q ends in no ordinal"),
        (claim_of("db-01"), "ends in no ordinal"),
        (claim_of("db-99999999999999999999"), "ends in no ordinal"),
        (claim_of("db-1", "db-2"), "needs a claim of one pod's own"),
        (claim_of("db-5"), 'pool "v4": byOrdinal: ordinal 5 is past its end, since it has only 5'),
        (claim_of("db-1", count=2), "would give 192.0.2.5 to two links of this pod"),
        (claim_of("db-1", vlans=[{"id": 5, "pool": "v4"}]), "to two links of this pod"),
        (claim_of("db-1", pool="pieces"), "use a pool without perNode"),
        (claim_of("cache-0"), f"192.0.2.2 is reserved for claim {kube.namespace}/{holder.name}"),
    ]
    for claim, words in cases:
        assert words in plugin.refusal(claim)
    wait_for(lambda: set(reserved(kube)) == {"192.0.2.2"}, "the other addresses to go back")


@pytest.mark.parametrize("overlap", [False, True], ids=["alone", "by another daemon"])
def test_a_refused_claims_address_goes_back_though_a_sweep_listed_before_it_was_reserved(
    proxy, claim_of, daemon, sibling, plugin, kube, overlap
):
    reserving, listed, refused = threading.Event(), threading.Event(), threading.Event()

    def reserve_after_the_list(exchange):
        if b"192.0.2.5" in exchange.body:
            reserving.set()
            listed.wait(PATIENCE)
        forward(exchange)

    def answer_after_the_refusal(exchange):
        with exchange.ask_server() as reply:
            body = reply.read()
        listed.set()
        refused.wait(PATIENCE)
        exchange.answer(reply.status, body)

    refuser = sibling(str(uuid.uuid4())).start() if overlap else daemon
    client = Plugin(refuser.socket, refuser.registration_socket)
    overtaken, other = claim_of("db-1", count=2), claim_of("db-2", count=2)
    for each in (client, plugin):
        each.refusal(other)
        wait_for(lambda: not reserved(kube), "the end of the first sweeps")

    with ThreadPoolExecutor() as threads:
        proxy.fail(reserve_after_the_list, "POST .*/ipaddresses")
        refusal = threads.submit(client.refusal, overtaken)
        assert reserving.wait(PATIENCE)
        proxy.fail(answer_after_the_refusal, f"GET .*/ipaddresses.*node%3D{NODE}&limit")
        assert "to two links" in plugin.refusal(other)  # That starts a sweep.
        assert "to two links" in refusal.result()
        assert listed.is_set() and "192.0.2.5" in reserved(kube)
        if overlap:
            refuser.kill()
        refused.set()
        wait_for(lambda: not reserved(kube), lambda: f"{reserved(kube)} to go back")


def test_other_claims_take_the_first_addresses_last(claim_of, plugin, kube):
    plugin.prepare(claim_of("web", count=3, byOrdinal=False))
    assert set(reserved(kube)) == {"192.0.2.7", "192.0.2.8", "192.0.2.9"}
    plugin.prepare(claim_of("db-1"))


def test_a_successor_on_the_same_node_follows_at_once(claim_of, plugin, sandbox, kube):
    old, new = claim_of("db-1"), claim_of("db-1")
    sandbox().start(plugin.prepare(old).cdi_ids)
    assert old.name in plugin.refusal(new)
    plugin.unprepare(old)
    plugin.prepare(new)
    assert reserved(kube) == {"192.0.2.5": (new.name, "v4")}


def test_a_successor_waits_until_the_other_node_lets_go(
    claim_of, other_node, plugin, kube, control_plane
):
    """As after a forced deletion: the old claim has gone, and its container has yet to end."""
    _, other = other_node
    old, new = claim_of("db-1", node="node-b"), claim_of("db-1")
    other.prepare(old)
    kube.delete("ResourceClaim", old.name)

    def tries():
        return len(control_plane.plugin_requests("create", resource="ipaddresses"))

    before = tries()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(plugin.prepare, new)
        wait_for(lambda: tries() >= before + 3, "the successor to try again")
        assert reserved(kube) == {"192.0.2.5": (old.name, "v4")}
        other.unprepare(old)
        waiting.result()
    assert reserved(kube) == {"192.0.2.5": (new.name, "v4")}


def test_a_dead_nodes_address_passes_on_once_the_node_is_deleted(
    claim_of, other_node, plugin, claims, hardware, kube, control_plane
):
    dead, other = other_node
    old = claim_of("db-1", node="node-b")
    other.prepare(old)
    dead.kill()
    kube.delete("ResourceClaim", old.name)
    control_plane.start_scheduling()  # for the garbage collector
    config = {"interface": {"addresses": ["192.0.2.5/24"]}}  # It waits as an ordinal's does.
    new = claims.allocated(hardware.vfs[1].name, config=config)

    [answer] = plugin.prepare_all(new, timeout=8)
    assert "if that node is down, delete its Node" in answer.error
    kube.delete("Node", "node-b")
    plugin.prepare(new)
    assert reserved(kube) == {"192.0.2.5": (new.name, "v4")}
