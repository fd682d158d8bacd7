"""What a prepare costs the API server, however full its pool is.

NICDRA_POOL_PREFIX=16 runs the first test with 65,000 addresses in use, and -s shows its figures.
NICDRA_POOL_NODES=100 runs the last with that many daemons.
"""

import ipaddress
import os
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab.plugin import Plugin
from lab.pools import crowded, occupy, pools, recorded, reserved
from lab.proxy import forward, status
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1, vfs=8)
SUBNET = ipaddress.ip_network(f"10.64.0.0/{os.environ.get('NICDRA_POOL_PREFIX', '19')}")
CONFIG = pools(
    empty={"subnet": "10.65.0.0/22"},
    crowded={"subnet": str(SUBNET)},
    small={"subnet": "10.66.0.0/26"},
    huge={"subnet": "2001:db8::/64"},
)
COUNT = "sendInitialEvents"


@pytest.fixture
def proxy(proxy, daemon):
    daemon.configure(CONFIG)
    yield proxy
    daemon.stop()


@pytest.fixture
def draw(proxy, plugin, claims, hardware):
    """Return a function that prepares a claim on the next VF, and counts the requests for that."""
    vfs = iter(hardware.vfs)

    def searching():
        """The lists by driver are the sweep's, and no prepare's."""
        return sum("managed-by" not in each.line for each in proxy.requests("/ipaddresses"))

    def prepare(pool):
        claim = claims.allocated(next(vfs).name, config={"interface": {"pool": pool}})
        before = searching()
        plugin.prepare(claim)
        return claim, searching() - before

    return prepare


@pytest.fixture
def free(control_plane):
    """Fill the pool "crowded", and return the addresses that are left."""
    hosts = list(SUBNET.hosts())
    random.Random(1).shuffle(hosts)
    left = len(hosts) * 534 // 65534
    with crowded(control_plane, hosts[left:]):
        yield {str(each) for each in hosts[:left]}


def test_a_pool_that_is_nearly_full_costs_no_more_than_an_empty_one(
    free, draw, proxy, daemon, plugin, claims, hardware, kube
):
    def address(claim):
        return recorded(daemon, claim)["addresses"][0].split("/")[0]

    began = time.monotonic()
    daemon.start()
    first, _ = draw("crowded")
    took = time.monotonic() - began
    asked = [each.line for each in proxy.requests("/ipaddresses") if "node%3D" not in each.line]
    assert [COUNT in line for line in asked] == [True, False], "one count, and one reservation"
    assert [draw(pool)[1] for pool in ("empty", "huge")] == [1, 1]
    drawn = [draw("crowded") for _ in range(8)]
    assert [cost for _, cost in drawn] == [1] * 8

    # Others take all that is left, and then give one back.
    own = {address(first), *(address(claim) for claim, _ in drawn)}
    assert len(own & free) == 9
    occupy(kube, free - own)
    late = claims.allocated(hardware.vfs[-1].name, config={"interface": {"pool": "crowded"}})
    size = SUBNET.num_addresses - 2
    assert re.search(f'"crowded": it is full: .* {size} addresses', plugin.refusal(late))
    freed = min(free - own)
    kube.delete("IPAddress", freed)
    wait_for(lambda: not plugin.prepare_all(late)[0].error, "the watch to tell")
    assert address(late) == freed
    assert len(proxy.requests(COUNT)) == 1
    assert not proxy.requests(r"ipaddresses\?.*continue=")

    process = Path(f"/proc/{daemon.process.pid}")
    peak = re.search(r"VmHWM:\s*(.*)", (process / "status").read_text())[1]
    cpu = sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")
    print(f"{size - len(free)} in use: first prepare after {took:.1f} s, {cpu} s of CPU, {peak}")


def test_a_pool_that_fills_later_costs_one_count(draw, proxy, daemon, kube):
    """A node follows other nodes' addresses only once a pool is crowded."""
    daemon.start()
    draw("empty")
    occupy(kube, list(ipaddress.ip_network("10.66.0.0/26").hosts())[4:])
    assert [draw("small")[1] for _ in range(4)] == [4, 1, 1, 1]
    assert len(proxy.requests(COUNT)) == 2


@pytest.mark.k8s("1.33")
def test_a_server_that_cannot_stream_is_asked_for_a_list(draw, proxy, daemon, kube):
    occupy(kube, list(ipaddress.ip_network("10.66.0.0/26").hosts())[4:])
    daemon.start()
    draw("small")
    wait_for(lambda: proxy.requests(r"ipaddresses\?watch=true.*Version=\d"), "the watch")
    wait_for(lambda: proxy.requests("node%21%3D"), "the sweep's look at other nodes")
    assert [draw("small")[1] for _ in range(3)] == [1, 1, 1]


def test_a_watch_that_was_lost_costs_one_count(draw, proxy, daemon, kube):
    hosts = list(ipaddress.ip_network("10.66.0.0/26").hosts())
    occupy(kube, hosts[2:4])
    daemon.start()
    draw("empty")
    proxy.hang_up()
    occupy(kube, hosts[4:])
    drawn = [draw("small")[0] for _ in range(2)]
    given = {recorded(daemon, claim)["addresses"][0] for claim in drawn}
    assert given == {"10.66.0.1/26", "10.66.0.2/26"}
    assert len(proxy.requests(COUNT)) == 2


def test_a_prepare_that_outwaits_the_first_count_asks_for_no_second(
    draw, proxy, daemon, plugin, claims, hardware, kube
):
    occupy(kube, list(ipaddress.ip_network("10.66.0.0/26").hosts())[1:])
    go_on = threading.Event()

    def slow(exchange):
        go_on.wait()
        forward(exchange)

    proxy.fail(slow, COUNT)
    claim = claims.allocated(hardware.vfs[-1].name, config={"interface": {"pool": "small"}})
    try:
        daemon.start()
        [answer] = plugin.prepare_all(claim, timeout=6)
    finally:
        go_on.set()
    assert "has yet to list the reserved addresses" in answer.error
    assert len(proxy.requests("POST .*/ipaddresses")) == 1
    assert draw("small")[1] == 1
    assert len(proxy.requests(COUNT)) == 1


def test_a_pool_serves_while_it_cannot_be_counted(draw, proxy, daemon, kube):
    occupy(kube, list(ipaddress.ip_network("10.66.0.0/26").hosts())[::2])
    proxy.fail(status(403), r"GET .*/ipaddresses\?(watch|limit)")
    daemon.start()
    assert all(draw("small") for _ in range(4))


@pytest.mark.hardware(cards=1)
def test_daemons_that_prepare_together_share_a_pool_out_to_the_last_address(
    control_plane, hardware, make_daemon, claims, kube
):
    nodes = [f"node-{number}" for number in range(int(os.environ.get("NICDRA_POOL_NODES", "8")))]
    last = ipaddress.ip_address("10.66.0.0") + 2 * len(nodes)
    config = pools(v4={"subnet": "10.66.0.0/16", "range": f"10.66.0.1-{last}"})
    devices, calls = [vf.name for vf in hardware.vfs[:2]], []
    for node in nodes:
        control_plane.add_node(node)
        daemon = make_daemon(hardware, control_plane.kubeconfig_of(node), node_name=node)
        daemon.wrapper = ["nice", "-n", "19"]  # They share their cores with the API server.
        daemon.configure(config)
        claim = claims.allocated(*devices, config={"interface": {"pool": "v4"}}, pool=node)
        calls.append((daemon, claim))

    def run(daemon, claim):
        client = Plugin(daemon.socket, daemon.registration_socket)
        for _ in range(5):  # As a kubelet would, if the API server is short of CPU.
            [answer] = client.prepare_all(claim)
            if "does not answer" not in answer.error:
                break
        assert not answer.error
        [record] = daemon.claims()
        texts = [each["config"]["interface"]["addresses"][0] for each in record["devices"]]
        return [(text.removesuffix("/16"), (claim.name, "v4")) for text in texts]

    for daemon, _ in calls:
        daemon.start(wait=False)
    for daemon, _ in calls:
        daemon.wait_log("is running")
    with ThreadPoolExecutor(len(calls)) as threads:
        held = [pair for pairs in threads.map(run, *zip(*calls, strict=True)) for pair in pairs]
    assert sorted(held) == sorted(reserved(kube).items())
    assert len(held) == 2 * len(nodes)
