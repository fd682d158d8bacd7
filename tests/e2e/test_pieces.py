"""Each piece of a perNode pool has one owner, whatever starts, dies or is edited."""

import ipaddress
import os
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import manifests, pieces, tools
from lab.daemon import Daemon
from lab.pieces import annotate, held, per_node, wait_held, wait_piece
from lab.plugin import Plugin
from lab.proxy import Proxy, cut, forward, status
from lab.util import NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
FROM_POOL = {"interface": {"name": "net1", "pool": "p"}}
OTHER = "node-b"
FIRST, SECOND = "192.0.2.0/28", "192.0.2.16/28"
ONE_PIECE, TWO_PIECES = per_node(FIRST), per_node("192.0.2.0/27")
FULL = "it has no piece left for node"


@pytest.fixture(autouse=True)
def plain_node(kube):
    yield
    annotate(kube, NODE, None)


@pytest.fixture
def start(make_daemon, control_plane, hardware):
    """Start the daemon of a further node."""

    def start(config, node=OTHER, kubeconfig=None):
        control_plane.add_node(node)
        kubeconfig = kubeconfig or control_plane.kubeconfig_of(node)
        made = make_daemon(hardware, kubeconfig, node_name=node)
        made.configure(config)
        return made.start()

    return start


@pytest.fixture
def claim(claims, hardware):
    """Make a claim on the pool, for a VF that no other claim has."""
    vfs = iter(hardware.vfs)
    return lambda node=NODE: claims.allocated(next(vfs).name, config=FROM_POOL, pool=node)


@pytest.fixture
def proxy(control_plane):
    made = Proxy(control_plane)
    yield made
    made.close()


def run(daemon, config):
    daemon.configure(config)
    daemon.start()


def client(daemon):
    return Plugin(daemon.socket, daemon.registration_socket)


def prepare(daemon, claim):
    """Return the network of the address that the claim gets."""
    client(daemon).prepare(claim)
    [record] = (each for each in daemon.claims() if each["name"] == claim.name)
    [address] = record["devices"][0]["config"]["interface"]["addresses"]
    return str(ipaddress.ip_interface(address).network)


def uids(kube):
    return [each["metadata"]["uid"] for each in pieces.objects(kube)]


def wait_owners(kube, *kinds):
    def owners():
        return [each["kind"] for each in pieces.objects(kube)[0]["metadata"]["ownerReferences"]]

    wait_for(lambda: sorted(owners()) == sorted(kinds), f"the owners to be {kinds}")


@pytest.mark.parametrize(
    ("piece", "index", "address", "gateway", "far"),
    [
        ("192.0.2.6/31", 0, "192.0.2.7/31", "192.0.2.6", "198.51.100.0/24"),
        ("192.0.2.0/31", 1, "192.0.2.0/31", "192.0.2.1", "198.51.100.0/24"),
        ("2001:db8:7::/127", 1, "2001:db8:7::/127", "2001:db8:7::1", "2001:db9::/32"),
    ],
)
def test_a_pod_has_the_address_and_gateway_of_its_nodes_piece(
    daemon, plugin, claim, sandbox, kube, piece, index, address, gateway, far
):
    subnet, prefix = ("2001:db8::/32", 127) if ":" in piece else ("192.0.2.0/24", 31)
    config = per_node(subnet, prefix=prefix, gatewayIndex=index, pinned={NODE: piece})
    config["addressPools"][0]["routes"] = [far]
    run(daemon, config)
    pod = sandbox()
    pod.start(plugin.prepare(claim()).cdi_ids)

    assert list(pod.addresses("net1")) == [address]
    routes = pod.run("ip", "-6" if ":" in piece else "-4", "route", "show", far).stdout
    assert f"via {gateway} dev net1" in routes
    assert held(kube) == {NODE: [piece]}
    assert "it is full" in plugin.refusal(claim())


def test_the_documented_command_lists_the_pieces(daemon, kube, control_plane):
    run(daemon, per_node(name="rail0", pinned={NODE: SECOND}))
    wait_piece(kube, NODE, "rail0")
    command = manifests.code_block("docs/pieces.md", "custom-columns").replace("\\\n", "")
    shown = control_plane.kubectl(*shlex.split(command)[1:]).stdout
    assert shown.splitlines()[1].split() == [NODE, "rail0", SECOND, "192.0.2.17"]


def test_a_hundred_daemons_that_start_at_once_share_a_hundred_pieces(
    control_plane, hardware, kube, request
):
    nodes = [f"n{number}" for number in range(100)]
    config = per_node(prefix=31, gatewayIndex=0, pinned={"n0": "192.0.2.2/31"})
    config["addressPools"][0]["exclude"] = "192.0.2.200-192.0.2.255"
    config["publish"] = "groups"
    daemons = []
    for node in nodes:
        control_plane.add_node(node)
        daemons.append(Daemon(hardware, control_plane.plugin_kubeconfig, node_name=node))
        request.addfinalizer(daemons[-1].close)
        daemons[-1].wrapper = ["nice", "-n", "19"]  # They share their cores with the API server.
        daemons[-1].configure(config)
    annotate(kube, "n99", "192.0.2.4/31")
    before = len(control_plane.plugin_requests(resource="ipaddresses"))
    for each in daemons:
        each.start(wait=False)
    for count in range(1, len(nodes) + 1, 9):  # in steps, to give a busy machine time
        wait_for(lambda count=count: len(held(kube)) >= count, f"{count} pieces")
    requests = len(control_plane.plugin_requests(resource="ipaddresses")) - before
    assert all(each.running for each in daemons)

    found = held(kube)
    assert sorted(found.values()) == sorted([f"192.0.2.{2 * number}/31"] for number in range(100))
    assert (found["n0"], found["n99"]) == (["192.0.2.2/31"], ["192.0.2.4/31"])
    assert requests < 25 * len(nodes)


def test_a_node_keeps_its_piece_and_writes_nothing_for_it(daemon, claim, kube, control_plane):
    run(daemon, per_node("2001:db8::/32", prefix=64))
    piece = wait_piece(kube, NODE)
    before = pieces.objects(kube)
    daemon.kill()
    shutil.rmtree(daemon.state_dir)
    run(daemon, per_node("2001:db8::/31", prefix=64))  # in which its first choice is another
    assert prepare(daemon, claim()) == piece
    assert pieces.objects(kube) == before


@pytest.mark.parametrize("daemon_is", ["up", "down"])
def test_a_piece_whose_object_is_deleted_stays_with_its_pods(daemon, start, claim, kube, daemon_is):
    annotate(kube, NODE, FIRST)
    run(daemon, ONE_PIECE)
    prepare(daemon, claim())
    if daemon_is == "down":
        daemon.kill()
    annotate(kube, NODE, None)
    kube.delete("IPAddress", pieces.objects(kube)[0]["metadata"]["name"])
    start(ONE_PIECE).wait_log(FULL)
    if daemon_is == "down":
        run(daemon, per_node("192.0.0.0/16"))
    wait_held(kube, {NODE: [FIRST]})


def test_a_deleted_node_keeps_its_piece_while_in_use_and_gets_it_back(
    daemon, start, claim, kube, control_plane
):
    control_plane.start_scheduling()  # for the garbage collector
    away = start(ONE_PIECE)
    prepare(away, claim(OTHER))
    before = uids(kube)
    away.kill()
    kube.delete("Node", OTHER)
    wait_owners(kube, "Namespace")

    run(daemon, ONE_PIECE)
    said = client(daemon).refusal(claim())
    assert f'pool "p": {FULL} {NODE}: all 1 pieces of /28 in {FIRST} are taken' in said

    control_plane.add_node(OTHER)
    away.start()
    wait_owners(kube, "Namespace", "Node")
    assert (held(kube), uids(kube)) == ({OTHER: [FIRST]}, before)


def test_a_running_daemon_follows_its_node_away_and_back(start, claim, kube, control_plane):
    control_plane.start_scheduling()
    away = start(TWO_PIECES)
    piece, before = wait_piece(kube, OTHER), uids(kube)
    kube.delete("Node", OTHER)
    wait_owners(kube, "Namespace")
    assert prepare(away, claim(OTHER)) == piece
    control_plane.add_node(OTHER)
    wait_owners(kube, "Namespace", "Node")
    assert uids(kube) == before


@pytest.mark.parametrize(
    "heir", [ONE_PIECE, per_node(pinned={NODE: FIRST})], ids=["full", "pinned"]
)
def test_the_piece_of_a_node_that_is_gone_becomes_free_with_its_claims(
    daemon, plugin, start, claim, kube, control_plane, heir
):
    control_plane.start_scheduling()
    gone, last = start(ONE_PIECE), claim(OTHER)
    prepare(gone, last)
    gone.kill()
    kube.delete("Node", OTHER)
    wait_owners(kube, "Namespace")
    run(daemon, heir)
    waiting = claim()
    assert "taken" in plugin.refusal(waiting)

    kube.delete("ResourceClaim", last.name)
    wait_for(lambda: not plugin.prepare_all(waiting)[0].error, "the claim to get the piece")
    assert held(kube) == {NODE: [FIRST]}


def test_a_prepare_fails_if_its_piece_goes_to_another_node_meanwhile(
    daemon, plugin, start, claim, kube, proxy
):
    reached, go_on = threading.Event(), threading.Event()

    def pause(exchange):
        reached.set()
        go_on.wait()
        forward(exchange)

    daemon.flags["kubeconfig"] = proxy.kubeconfig
    run(daemon, ONE_PIECE)
    wait_piece(kube, NODE)
    proxy.fail(pause, "POST .*/ipaddresses")  # the address, and its try to mend the piece
    with ThreadPoolExecutor() as threads:
        said = threads.submit(plugin.refusal, claim())
        try:
            wait_for(reached.is_set, "the address to be drawn")
            kube.delete("IPAddress", pieces.objects(kube)[0]["metadata"]["name"])
            start(ONE_PIECE)
            wait_held(kube, {OTHER: [FIRST]})
        finally:
            go_on.set()
    assert f"does not have the piece {FIRST} now" in said.result()


def test_rivals_of_different_lengths_never_both_win(daemon, start, kube, proxy):
    """Both find the way clear, and both ask before either looks again."""
    both = threading.Barrier(2)

    def together(exchange):
        both.wait()
        with exchange.ask_server() as reply:
            both.wait()
            exchange.answer(reply.status, reply.read())

    proxy.fail(together, "POST .*/ipaddresses", times=2)
    daemon.flags["kubeconfig"] = proxy.kubeconfig
    run(daemon, per_node(pinned={NODE: SECOND}))
    other = start(per_node(prefix=27, pinned={OTHER: "192.0.2.0/27"}), kubeconfig=proxy.kubeconfig)
    wait_for(lambda: held(kube) and len(pieces.objects(kube)) == 1, "one of them to win")
    (other if NODE in held(kube) else daemon).wait_log("is taken: node")
    assert len(held(kube)) == 1


@pytest.mark.parametrize("done", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("write", ["POST", "PUT", "DELETE"])
def test_a_daemon_is_killed_at_each_write_of_a_move(daemon, start, kube, proxy, write, done):
    def kill(exchange):
        if done:
            exchange.ask_server().close()
        os.kill(daemon.process.pid, 9)

    daemon.flags["kubeconfig"] = proxy.kubeconfig
    annotate(kube, NODE, FIRST)
    run(daemon, TWO_PIECES)
    wait_held(kube, {NODE: [FIRST]})
    proxy.fail(kill, f"{write} .*/ipaddresses", times=1)
    annotate(kube, NODE, SECOND)
    wait_for(lambda: not daemon.running, "the daemon to be killed")

    rival = start(TWO_PIECES)
    wait_for(lambda: FULL in rival.log() or OTHER in held(kube), "the rival's try")
    daemon.start()
    wait_held(kube, {NODE: [SECOND], OTHER: [FIRST]})
    assert len(pieces.objects(kube)) == 2


@pytest.mark.parametrize("request_line", ["POST", "PUT", "GET .*labelSelector"])
def test_lost_answers_leave_one_piece(daemon, claim, kube, proxy, request_line):
    proxy.fail(cut, request_line if "GET" in request_line else f"{request_line} .*/ipadd", times=2)
    daemon.flags["kubeconfig"] = proxy.kubeconfig
    run(daemon, per_node())
    assert prepare(daemon, claim()) == wait_piece(kube, NODE)
    assert len(pieces.objects(kube)) == 1


def test_a_list_that_fails_is_not_taken_for_an_empty_one(daemon, plugin, start, claim, kube, proxy):
    start(per_node(prefix=27, pinned={OTHER: "192.0.2.0/27"}))
    wait_piece(kube, OTHER)
    proxy.fail(status(403), "GET .*ipaddresses.*%21")
    daemon.flags["kubeconfig"] = proxy.kubeconfig
    run(daemon, ONE_PIECE)
    assert "list the nodes' pieces" in plugin.refusal(claim())
    assert len(pieces.objects(kube)) == 1


def test_a_bad_annotation_stops_new_pods_and_costs_no_piece(daemon, plugin, start, claim, kube):
    config = per_node(pinned={"node-c": "192.0.2.32/28"})
    run(daemon, config)
    start(config)
    ours, theirs, waiting = wait_piece(kube, NODE), wait_piece(kube, OTHER), claim()
    before = uids(kube)
    for text, cause in [
        ("", '"" is not accepted'),
        ("../%s\n", "is not accepted; use a piece such as 192.0.2.0/28"),
        ("198.51.100.0/28", "lies outside the subnet"),
        ("192.0.2.17/28", "is not the start of a piece"),
        ("192.0.2.16/29", "is not a /28"),
        ("192.0.2.32/28", "is pinned to node node-c"),
        (theirs, f"{theirs} is taken: node {OTHER} has"),
    ]:
        annotate(kube, NODE, text)
        assert cause in plugin.refusal(waiting)
    annotate(kube, NODE, None)
    assert prepare(daemon, waiting) == ours
    assert uids(kube) == before


def test_an_annotation_moves_a_node_once_its_pods_have_gone(daemon, plugin, claim, kube):
    run(daemon, per_node(pinned={NODE: FIRST}))
    old = claim()
    assert prepare(daemon, old) == FIRST
    annotate(kube, NODE, SECOND)
    assert prepare(daemon, claim()) == SECOND
    assert held(kube) == {NODE: [FIRST, SECOND]}
    plugin.unprepare(old)
    wait_held(kube, {NODE: [SECOND]})


def test_two_nodes_trade_their_pieces(daemon, start, kube):
    run(daemon, TWO_PIECES)
    start(TWO_PIECES)
    ours, theirs = wait_piece(kube, NODE), wait_piece(kube, OTHER)
    annotate(kube, NODE, theirs)
    annotate(kube, OTHER, ours)
    wait_held(kube, {NODE: [theirs], OTHER: [ours]})


@pytest.mark.parametrize(
    ("edit", "moved_to", "rival"),
    [
        ({"perNode": {"prefix": 29, "pinned": {NODE: "192.0.2.16/29"}}}, "192.0.2.16/29", None),
        ({"perNode": {"prefix": 28, "pinned": {OTHER: FIRST}}}, SECOND, FIRST),
        ({"exclude": FIRST, "perNode": {"prefix": 28}}, SECOND, None),
        ({"subnet": "198.51.100.0/28", "perNode": {"prefix": 28}}, "198.51.100.0/28", None),
    ],
    ids=["prefix", "pinned", "exclude", "subnet"],
)
def test_an_edit_frees_a_piece_only_once_its_pods_have_gone(
    daemon, plugin, start, claim, kube, edit, moved_to, rival
):
    config = per_node("192.0.2.0/27", pinned={NODE: FIRST})
    run(daemon, config)
    old = claim()
    prepare(daemon, old)
    config["addressPools"][0] |= edit
    daemon.configure(config)
    wait_held(kube, {NODE: sorted([FIRST, moved_to])})
    assert prepare(daemon, claim()) == moved_to

    # It wants all or half of the old piece, whichever half the pod's address is in.
    wanted = rival or "192.0.2.8/29"
    other, waiting = start(per_node(prefix=int(wanted[-2:]), pinned={OTHER: wanted})), claim(OTHER)
    assert f"{wanted} is taken: node {NODE} has {FIRST}" in client(other).refusal(waiting)
    plugin.unprepare(old)
    wait_for(lambda: held(kube)[NODE] == [moved_to], "the old piece to go")
    assert prepare(other, waiting) == wanted


def test_a_piece_follows_its_pools_name_and_goes_with_the_pool(daemon, kube):
    run(daemon, per_node())
    piece, before = wait_piece(kube, NODE), uids(kube)
    daemon.configure(per_node(name="q"))
    wait_held(kube, {NODE: [piece]}, "q")
    assert uids(kube) == before
    daemon.configure({})
    wait_for(lambda: not pieces.objects(kube), "the piece to go")


def test_a_full_pool_holds_up_no_other(daemon, plugin, start, claims, hardware, kube):
    start(per_node(FIRST, "full"))
    wait_piece(kube, OTHER, "full")
    pools = [per_node(FIRST, "full"), per_node(SECOND), per_node("2001:db8::/32", "six", prefix=64)]
    run(daemon, {"addressPools": [each["addressPools"][0] for each in pools]})
    plugin.prepare(
        claims.allocated(hardware.vfs[0].name, config={"interface": {"pool": ["p", "six"]}})
    )

    addresses = daemon.claims()[0]["devices"][0]["config"]["interface"]["addresses"]
    networks = [str(ipaddress.ip_interface(each).network) for each in addresses]
    assert networks == [SECOND, wait_piece(kube, NODE, "six")]
    assert f'address pool "full": {FULL}' in daemon.log()


def test_only_a_selected_node_takes_a_piece_and_keeps_it(daemon, plugin, claim, kube):
    config = per_node()
    config["addressPools"][0]["nodeSelector"] = {"rack": "a"}
    run(daemon, config)
    assert f"its nodeSelector does not select node {NODE}" in plugin.refusal(claim())
    assert pieces.objects(kube) == []
    kube.patch("Node", NODE, {"metadata": {"labels": {"rack": "a"}}})
    piece, before = wait_piece(kube, NODE), uids(kube)

    # A Node that registers again has lost its labels for a while. The restart makes it look.
    kube.patch("Node", NODE, {"metadata": {"labels": {"rack": None}}})
    daemon.restart()
    assert f"its nodeSelector does not select node {NODE}" in plugin.refusal(claim())
    kube.patch("Node", NODE, {"metadata": {"labels": {"rack": "a"}}})
    assert (prepare(daemon, claim()), uids(kube)) == (piece, before)


def test_two_daemons_of_one_node_have_one_piece(daemon, make_daemon, hardware, claim, kube):
    second = make_daemon(hardware, daemon.flags["kubeconfig"])
    for each in (daemon, second):
        each.configure(per_node())
    for each in (daemon, second):
        each.start(wait=False)
    piece = wait_piece(kube, NODE)
    assert [prepare(each, claim()) for each in (daemon, second)] == [piece, piece]
    assert len(pieces.objects(kube)) == 1


def test_purge_gives_back_only_its_nodes_pieces(daemon, start, kube):
    run(daemon, TWO_PIECES)
    start(TWO_PIECES)
    wait_piece(kube, NODE)
    theirs = wait_piece(kube, OTHER)
    daemon.stop()
    assert "gave back the node's pieces" in daemon.command("release", "--purge").stdout
    assert held(kube) == {OTHER: [theirs]}


@pytest.mark.k8s("1.30", tools.MAIN)
def test_without_the_api_the_daemon_says_so(daemon, release):
    run(daemon, per_node())
    daemon.wait_log(
        "perNode needs the IPAddress API" if release < "1.33" else "this node has piece"
    )
