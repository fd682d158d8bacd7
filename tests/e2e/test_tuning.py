"""Channels, offload sizes and flags. tests/vm/test_tuning.py has what needs a real driver."""

import re
import shutil

import pytest

from lab.netns import HOST

pytestmark = pytest.mark.hardware(cards=1)
BIG = 185000
TUNED = {
    "name": "net1",
    "gsoMaxSize": BIG,
    "groMaxSize": BIG,
    "promiscuous": True,
    "allMulticast": True,
    "ethtool": {"channels": {"rx": 2, "tx": 2, "combined": 0}},
}
# Prints the link's GSO and GRO sizes for IPv4, or sets them. Debian 12's ip knows neither.
IPV4_SIZES = """
import socket, struct, sys
index, sizes = socket.if_nametoindex(sys.argv[1]), [int(each) for each in sys.argv[2:]]
body = struct.pack("xxHiII", 0, index, 0, 0)
body += b"".join(struct.pack("HHI", 8, 63 + n, size) for n, size in enumerate(sizes))
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
link.send(struct.pack("IHHII", 16 + len(body), 19 if sizes else 18, 5, 0, 0) + body)
rest = link.recv(65536)[32:]
while rest and not sizes:
    size, kind = struct.unpack_from("HH", rest)
    if kind in (63, 64):
        print(struct.unpack_from("I", rest, 4)[0])
    rest = rest[(size + 3) & ~3 :]
"""


def ipv4_sizes(netns, name, *sizes):
    return [
        int(each) for each in netns.run("python3", "-c", IPV4_SIZES, name, *sizes).stdout.split()
    ]


def tuning(netns, name):
    link = netns.links()[name]
    now = netns.run("ethtool", "-l", name, check=False).stdout.partition("Current")[2]
    return {
        "sizes": [link["gso_max_size"], link["gro_max_size"], *ipv4_sizes(netns, name)],
        "listens": [link["promiscuity"], link["allmulti"]],
        "channels": [int(each) for each in re.findall(r"\d+", now)],
    }


@pytest.fixture
def vf(hardware):
    return hardware.vfs[0]


@pytest.fixture
def claim_on(daemon, claims):
    def make(name, interface):
        if not daemon.running:
            daemon.start()
        return claims.allocated(name, class_config={"interface": interface})

    return make


def test_a_link_is_tuned_mended_and_put_back(claim_on, plugin, sandbox, vf):
    ipv4_sizes(HOST, vf.ifname, BIG, BIG)  # which the kernel resets along with the other two
    before, pod, claim = tuning(HOST, vf.ifname), sandbox(), claim_on(vf.name, TUNED)
    assert before["sizes"] == [65536, 65536, BIG, BIG]
    ids = plugin.prepare(claim).cdi_ids
    for change in (
        "ip link set net1 gso_max_size 9000 gro_max_size 9000",
        "ip link set net1 promisc off allmulticast off; ethtool -L net1 rx 1",
        "true",
    ):
        pod.start(ids)
        assert tuning(pod, "net1") == {"sizes": [BIG] * 4, "listens": [1, 1], "channels": [2, 2]}
        pod.run("sh", "-ec", change)
    plugin.unprepare(claim)
    assert tuning(HOST, vf.ifname) == before


def test_false_turns_off_what_the_host_had_on(claim_on, plugin, sandbox, vf):
    HOST.ip("link", "set", vf.ifname, "promisc", "on", "allmulticast", "on")
    claim = claim_on(vf.name, {"name": "net1", "promiscuous": False, "allMulticast": False})
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    assert tuning(pod, "net1")["listens"] == [0, 0]
    plugin.unprepare(claim)
    assert tuning(HOST, vf.ifname)["listens"] == [1, 1]


def test_only_what_differs_is_set(claim_on, daemon, plugin, sandbox, vf):
    trace = daemon.folder / "trace"
    daemon.wrap_hook(f"{shutil.which('strace')} -o {trace} -e trace=sendto,sendmsg")
    pod, changes = sandbox(), []
    for interface in (TUNED, {"name": "net1"}):
        claim = claim_on(vf.name, interface)
        ids = plugin.prepare(claim).cdi_ids
        for _ in range(2):
            pod.start(ids)
            changes.append(trace.read_text().count("NLM_F_ACK"))
        plugin.unprepare(claim)
    assert [changes[0] - changes[2], changes[1] - changes[3]] == [5, 0]


def test_prepare_refuses_what_the_driver_cannot_do(claim_on, daemon, plugin, vf):
    most = int(re.search(r"\d+", HOST.run("ethtool", "-l", vf.ifname).stdout.split("\n", 1)[1])[0])
    for ethtool, words in (
        ({"channels": {"tx": most + 1}}, f"tx is {most + 1}, above the driver's maximum of {most}"),
        ({"channels": {"combined": 1}}, "combined is 1, but the driver has no combined channels"),
        ({"channels": {"rx": 0}}, "the link would have no channel to receive or to send on"),
        ({"rings": {"rx": 512}}, "rx is 512, but the driver has no rx rings"),
        ({"privateFlags": {"legacy-rx": False}}, "the driver has no flag legacy-rx; it has none"),
    ):
        error = plugin.refusal(claim_on(vf.name, {"ethtool": ethtool}))
        assert f"interface.ethtool.{next(iter(ethtool))}: {words}" in error
    assert "gsoMaxSize" in plugin.refusal(claim_on(vf.name, {"gsoMaxSize": 100}))
    assert daemon.records() == []


@pytest.mark.hardware(cards=1, vfs=0)
@pytest.mark.parametrize("pod_dies", [False, True])
def test_a_shared_nic_is_left_as_it_was(claim_on, daemon, plugin, hardware, sandbox, pod_dies):
    nic = hardware.pfs[0]
    share = {"claims": 4, "mode": "macvlan"}
    daemon.configure({"groups": [{"name": "s", "select": {"ifNames": nic.ifname}, "share": share}]})
    before, held = tuning(HOST, nic.ifname), []
    for n in range(2):
        claim = claim_on(
            f"{nic.name}-share-{n}", {k: v for k, v in TUNED.items() if k != "ethtool"}
        )
        pod, ids = sandbox(), plugin.prepare(claim).cdi_ids
        for _ in range(2):
            pod.start(ids)
        assert tuning(pod, "net1") == {"sizes": [BIG] * 4, "listens": [1, 1], "channels": []}
        held.append(claim)
        if pod_dies:
            pod.close()
    for claim in held:
        assert tuning(HOST, nic.ifname)["listens"][1] > 0
        assert tuning(HOST, nic.ifname)["sizes"] == before["sizes"]
        plugin.unprepare(claim)
    assert tuning(HOST, nic.ifname) == before
