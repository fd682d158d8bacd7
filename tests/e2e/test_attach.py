"""The hook and unprepare on real links, driven through the daemon's socket with no kubelet."""

import ipaddress
import itertools
import shutil

import pytest

from lab import tools
from lab.claims import Request
from lab.netns import HOST
from lab.tree import link, write
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
TAKE = {"groups": [{"name": "rails", "select": {"types": ["vf"]}, "takeFromHost": True}]}
PEER_MAC = "02:00:00:00:00:99"
FULL = {
    "name": "net1",
    "mtu": 4000,
    "addresses": ["192.0.2.7/24", "2001:db8::7/64"],
    "routes": [
        {"destination": "198.51.100.0/24", "gateway": "203.0.113.1", "metric": 5},
        {"destination": "203.0.113.1/32"},
        {"destination": "0.0.0.0/0", "gateway": "192.0.2.1", "table": 50},
        {"destination": "2001:db8:1::/48", "gateway": "2001:db8::1", "source": "2001:db8::7"},
    ],
    "rules": [{"priority": 100, "destination": "100.64.0.0/10", "table": 50}],
    "neighbors": [{"destination": "192.0.2.1", "hardwareAddr": PEER_MAC}],
    "sysctls": {
        "net.ipv4.conf.IFNAME.arp_ignore": 2,
        "net.ipv6.neigh.IFNAME.retrans_time_ms": 2000,
    },
    "ethtool": {"features": {"rx-gro": True, "tcp-segmentation-offload": False}},
}


def net(name="net1", *addresses, **fields):
    return {"interface": {"name": name, **({"addresses": addresses} if addresses else {})} | fields}


def rules(netns):
    return netns.ip("-4", "rule") + netns.ip("-6", "rule")


def route(netns, *query):
    return netns.ip("route", "get", *query)[0]


def ping(netns, address, *options):
    argv = [tools.debian() / "usr/bin/busybox", "ping", "-c1", "-W1", *options, address]
    wait_for(lambda: netns.run(*argv, check=False).returncode == 0, f"a reply from {address}")


def state(name):
    """All that unprepare must give back of a link on the host."""
    found = HOST.links()[name]
    for address in found["addr_info"]:
        for key in ("valid_life_time", "preferred_life_time"):
            address[key] = address[key] == 0xFFFFFFFF
    routes = [each for v in ("-4", "-6") for each in HOST.ip(v, "route", "list", "table", "all")]
    files = f"/proc/sys/net/ipv[46]/conf/{name}/* /proc/sys/net/ipv[46]/neigh/{name}/*"
    return {
        "link": found,
        "routes": sorted(str(each) for each in routes if name in str(each)),
        "rules": rules(HOST),
        "neighbors": HOST.ip("neigh", "show", "dev", name, "nud", "permanent"),
        "features": HOST.run("ethtool", "-k", name).stdout,
        "sysctls": HOST.run("sh", "-c", f"grep -s . {files}", check=False).stdout.split(),
    }


def settled(name):
    """The state once IPv6 has finished with a link that is up."""

    def probe():
        now = state(name)
        addresses = now["link"]["addr_info"]
        local = any(each["scope"] == "link" for each in addresses)
        waiting = any(each.get("tentative") for each in addresses) or not local
        return now if "UP" not in now["link"]["flags"] or not waiting else None

    return wait_for(probe, f"the addresses of {name} to settle")


@pytest.fixture
def vf(hardware):
    return hardware.vfs[0]


@pytest.fixture
def prepare(daemon, plugin, claims):
    """Starts the daemon if need be, and returns a prepared claim and its CDI IDs."""

    def make(*nics, **options):
        if not daemon.running:
            daemon.start()
        claim = claims.allocated(*(nic.name for nic in nics), **options)
        return claim, plugin.prepare(claim).cdi_ids

    return make


@pytest.fixture
def rails(daemon, hardware):
    """Two VFs on one subnet that the host has routed by policy, as on a GPU node."""
    daemon.configure(TAKE)
    nics, undo = hardware.vfs[:2], []
    for number, nic in enumerate(nics, 1):
        dev, table = f"dev {nic.ifname}", f"table {100 + number}"
        own = [f"from 192.0.2.{number} {table}", f"oif {nic.ifname} {table}"]
        HOST.run("sh", "-c", f"echo 2 >/proc/sys/net/ipv4/conf/{nic.ifname}/arp_announce")
        HOST.batch(
            [
                f"link set {dev} mtu 4200 up alias rail{number}",
                f"link property add {dev} altname gpu-rail-number-{number}",
                f"address add 192.0.2.{number}/24 {dev}",
                f"address add 192.0.2.1{number}/24 {dev} label {nic.ifname}:a valid_lft 9000"
                " preferred_lft 9000",
                f"address add 2001:db8:{number}::1/64 {dev}",
                f"address add 2001:db8:{number}::2/64 {dev} nodad",
                f"route add 192.0.2.0/24 {dev} {table} src 192.0.2.{number}",
                f"route add default via 192.0.2.254 {dev} {table} proto static mtu 1400",
                f"route add 10.{number}.0.0/16 via 203.0.113.9 {dev} onlink metric 7",
                f"route add 2001:db8:f{number}::/48 via 2001:db8:{number}::fe {dev}",
                f"neigh add 192.0.2.254 lladdr {PEER_MAC} {dev}",
                *(f"rule add {rule}" for rule in own),
            ]
        )
        undo += [f"rule delete {rule}" for rule in own]
    hops = " ".join(f"nexthop via 192.0.2.254 dev {nic.ifname}" for nic in nics)
    HOST.batch([f"route add 10.9.0.0/16 {hops}", f"route delete 192.0.2.0/24 dev {nics[1].ifname}"])
    yield nics
    HOST.batch(undo)


def test_the_link_arrives_with_all_that_was_asked(prepare, sandbox, plugin, vf):
    before, pod = state(vf.ifname), sandbox()
    claim, ids = prepare(vf, config={"interface": FULL})
    assert state(vf.ifname) == before
    [description] = pod.start(ids).descriptions().values()

    arrived = pod.links()["net1"]
    assert vf.ifname not in HOST.links()
    assert (arrived["address"], arrived["mtu"], arrived["operstate"]) == (vf.port.mac, 4000, "UP")
    assert pod.addresses("net1") == description["addresses"] == FULL["addresses"]
    assert not any(a.get("tentative") for a in arrived["addr_info"] if a["scope"] == "global")
    assert route(pod, "198.51.100.1")["gateway"] == "203.0.113.1"
    assert route(pod, "100.64.0.1")["table"] == "50"
    assert route(pod, "2001:db8:1::1")["prefsrc"] == "2001:db8::7"
    assert [each["lladdr"] for each in pod.ip("neigh", "show", "nud", "permanent")] == [PEER_MAC]
    assert pod.sysctl("ipv4/conf/net1/arp_ignore") == "2"
    assert pod.sysctl("ipv6/neigh/net1/retrans_time_ms") == "2000"
    features = pod.run("ethtool", "-k", "net1").stdout
    assert "generic-receive-offload: on" in features
    assert "tcp-segmentation-offload: off" in features

    plugin.unprepare(claim)
    assert state(vf.ifname) == before
    assert list(pod.links()) == ["lo"]
    assert rules(pod) == rules(sandbox())


def test_what_the_workload_changed_is_put_back(prepare, sandbox, plugin, daemon, vf):
    before, pod = state(vf.ifname), sandbox()
    claim, ids = prepare(vf, config=net())
    pod.start(ids)
    pod.batch(
        [
            "link set net1 down",
            f"link set net1 name mine address {PEER_MAC} broadcast 02:ff:ff:ff:ff:ff mtu 1300",
            "link set mine promisc on allmulticast on arp off multicast off txqueuelen 7 up",
            "link set mine alias secret group 9 gso_max_size 2000 gso_max_segs 9",
            f"link property add dev mine altname {vf.pf.ifname}",
            "address add 192.0.2.9/24 dev mine",
        ]
    )
    pod.run("ethtool", "-K", "mine", "gro", "on", "tx", "off")
    pod.start(ids, "later")
    assert pod.addresses("mine") == ["192.0.2.9/24"]
    pod.close()

    plugin.unprepare(claim)
    assert state(vf.ifname) == before
    assert daemon.traces(claim.uid) == []


@pytest.mark.parametrize("bit", range(7))
def test_every_sysctl_of_the_link_comes_back(prepare, sandbox, plugin, vf, bit):
    """Each run changes those whose number has the bit, so that no two can be mistaken unseen."""
    script = """
        n=0
        for file in /proc/sys/net/ipv[46]/conf/$0/*; do
            n=$((n + 1))
            case $file in */mtu | */disable_ipv6 | */addr_gen_mode) continue ;; esac
            [ $((n >> $1 & 1)) = 1 ] && old=$(cat $file) || continue
            echo $((old == 1 ? 0 : old + 1)) >$file || true
        done"""
    usual = state(vf.ifname)
    HOST.run("bash", "-c", script, vf.ifname, str(bit))
    before, (claim, ids) = state(vf.ifname), prepare(vf, config=net())
    assert len(set(before["sysctls"]) - set(usual["sysctls"])) > 20
    sandbox().start(ids)
    plugin.unprepare(claim)
    assert state(vf.ifname)["sysctls"] == before["sysctls"]


def test_a_link_that_was_never_attached_is_not_touched(prepare, plugin, vf):
    claim, _ = prepare(vf)
    HOST.ip("link", "set", vf.ifname, "mtu", 1400)
    plugin.unprepare(claim)
    assert HOST.links()[vf.ifname]["mtu"] == 1400


@pytest.mark.parametrize("address", ["192.0.2.7/24", "2001:db8::7/64"])
def test_neighbours_hear_of_the_address(prepare, sandbox, hardware, vf, address):
    # The listener is the cable's other end, since a bridge drops what comes right after carrier.
    own, far, port = ipaddress.ip_interface(address), hardware.switch, vf.port.peer
    far.run("sh", "-c", f"echo 0 >/proc/sys/net/ipv6/conf/{port}/disable_ipv6")
    far.batch(
        [
            f"link set {port} nomaster",
            f"address add {own.ip + 1}/{own.network.prefixlen} dev {port}",
            f"neigh add {own.ip} lladdr {PEER_MAC} dev {port} nud stale",
        ]
    )
    sandbox().start(prepare(vf, config=net("net1", address))[1])
    wait_for(
        lambda: [each["lladdr"] for each in far.ip("neigh", "show", own.ip)] == [vf.port.mac],
        "the announcement",
    )


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_nics_on_one_subnet_each_answer_for_themselves(prepare, sandbox, hardware, order):
    pod, peer = sandbox(), sandbox()
    pod.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
    for n in order:
        config = net(f"net{n}", f"192.0.2.{n + 1}/24", f"2001:db8::{n + 1}/64")
        pod.start(prepare(hardware.vfs[n], config=config)[1])
    peer.start(prepare(hardware.vfs[2], config=net("net1", "192.0.2.9/24", "2001:db8::9/64"))[1])

    for n, prefix in itertools.product(order, ("192.0.2.", "2001:db8::")):
        ping(peer, f"{prefix}{n + 1}")
        assert peer.ip("neigh", "show", f"{prefix}{n + 1}")[0]["lladdr"] == hardware.vfs[n].port.mac
        assert route(pod, f"{prefix}9", "from", f"{prefix}{n + 1}")["dev"] == f"net{n}"


def with_default_route(pod):
    pod.batch(
        [
            "link add eth0 up type veth peer name far",
            "link set far up",
            "address add 10.244.0.5/24 dev eth0",
            "route add default via 10.244.0.1",
        ]
    )
    return pod


def test_a_pools_gateway_serves_only_its_address(prepare, sandbox, daemon, vf):
    pool = {"name": "fast", "subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}
    daemon.configure({"addressPools": [pool]})
    pod = with_default_route(sandbox())
    pod.start(prepare(vf, config=net(pool="fast"))[1])
    own = pod.addresses("net1")[0].split("/")[0]
    assert route(pod, "203.0.113.1")["dev"] == "eth0"
    assert route(pod, "203.0.113.1", "from", own)["gateway"] == "192.0.2.1"
    assert route(pod, "203.0.113.1", "oif", "net1")["gateway"] == "192.0.2.1"


def test_a_default_route_that_is_asked_for_wins(prepare, sandbox, vf):
    pod = with_default_route(sandbox())
    routes = [{"destination": "0.0.0.0/0", "gateway": "192.0.2.1"}]
    pod.start(prepare(vf, config=net("net1", "192.0.2.7/24", routes=routes))[1])
    assert route(pod, "203.0.113.1")["dev"] == "net1"


def test_two_rails_are_inherited_and_whole_afterwards(prepare, sandbox, plugin, hardware, rails):
    before = [settled(nic.ifname) for nic in rails]
    pod, peer = with_default_route(sandbox()), sandbox()
    claim, ids = prepare(*rails, config=net(inherit=True))
    pod.start(ids)
    peer.start(prepare(hardware.vfs[2], config=net("net1", "192.0.2.99/24"))[1])

    for number, nic in enumerate(rails, 1):
        name, own = f"net{number}", f"192.0.2.{number}"
        assert pod.links()[name]["mtu"] == 4200
        assert {f"{own}/24", f"192.0.2.1{number}/24", f"2001:db8:{number}::1/64"} < set(
            pod.addresses(name)
        )
        far = route(pod, "203.0.113.1", "from", own)
        assert (far["dev"], far["table"], far["metrics"]) == (
            name,
            f"10{number}",
            [{"mtu": 1400}],
        )
        assert route(pod, "203.0.113.1", "oif", name)["gateway"] == "192.0.2.254"
        assert route(pod, f"10.{number}.0.1")["gateway"] == "203.0.113.9"
        assert route(pod, f"2001:db8:f{number}::1")["dev"] == name
        assert pod.ip("neigh", "show", "dev", name, "nud", "permanent")[0]["lladdr"] == PEER_MAC
        ping(peer, own)
        assert peer.ip("neigh", "show", own)[0]["lladdr"] == nic.port.mac
    assert route(pod, "203.0.113.1")["dev"] == "eth0"

    plugin.unprepare(claim)
    assert [settled(nic.ifname) for nic in rails] == before


def test_a_link_that_the_host_has_begun_to_use_stays(prepare, sandbox, vf):
    pod, (_, ids) = sandbox(), prepare(vf, config=net())
    HOST.ip("address", "add", "192.0.2.5/24", "dev", vf.ifname)
    assert f"the host is using it: {vf.ifname} " in pod.try_start(ids).error
    assert HOST.addresses(vf.ifname) == ["192.0.2.5/24"]
    HOST.ip("address", "flush", "dev", vf.ifname)
    pod.start(ids)
    assert "net1" in pod.links()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"routes": [{"destination": "10.0.0.0/8", "gateway": "203.0.113.1"}]},
            "add route 10.0.0.0/8 gateway 203.0.113.1: ",
        ),
        ({"sysctls": {"net.ipv4.conf.IFNAME.nothing": 1}}, "net.ipv4.conf.IFNAME.nothing"),
        ({"ethtool": {"features": {"warp-drive": True}}}, "warp-drive"),
        ({"ethtool": {"features": {"rx-lro": True}}}, "rx-lro"),
    ],
)
def test_a_failed_attach_says_why_and_is_undone(prepare, sandbox, vf, fields, words):
    before, pod = state(vf.ifname), sandbox()
    _, ids = prepare(vf, config=net("net1", "192.0.2.7/24", mtu=2000, **fields))
    for _ in range(2):
        assert words in pod.try_start(ids).error
        assert state(vf.ifname) == before
        assert list(pod.links()) == ["lo"]


@pytest.mark.parametrize("call", ["sendto", "rename", "renameat2", "unlink", "mount"])
def test_a_hook_killed_at_any_point_is_made_good(prepare, sandbox, plugin, daemon, vf, call):
    before = state(vf.ifname)
    words = daemon.folder / "wrapper"
    run_hook_under = words.write_text
    daemon.wrap_hook(f"$({shutil.which('cat')} {words})")
    daemon.start()

    for nth in itertools.count(1):
        pod, (claim, ids) = sandbox(), prepare(vf, config={"interface": FULL})
        inject = f"-e trace={call} -e inject={call}:signal=KILL:when={nth}"
        run_hook_under(f"{shutil.which('strace')} -o /dev/null {inject}")
        killed = pod.try_start(ids).error
        if nth % 2:  # The others go straight to unprepare.
            run_hook_under("")
            pod.start(ids)
            assert pod.addresses("net1") == FULL["addresses"]
            assert route(pod, "100.64.0.1")["table"] == "50"
            assert pod.ip("neigh", "show", "nud", "permanent")
        plugin.unprepare(claim)
        assert state(vf.ifname) == before, nth
        if not killed:
            break
    assert nth > 1


def test_a_new_sandbox_takes_the_link_from_the_old(prepare, sandbox, vf):
    old, (_, ids) = sandbox(), prepare(vf, config=net("net1", "192.0.2.7/24"))
    old.start(ids)
    new = sandbox(uid=old.uid)
    new.start(ids)
    assert new.addresses("net1") == ["192.0.2.7/24"]
    assert "net1" not in old.links()


def test_a_second_pod_waits_for_the_first_to_end(prepare, sandbox, kube, vf):
    first, second, (_, ids) = sandbox(name="first"), sandbox(), prepare(vf, config=net())
    first.start(ids)
    assert f"pod {kube.namespace}/first has it" in second.try_start(ids).error
    assert "net1" in first.links()
    first.close()
    second.start(ids)
    assert "net1" in second.links()


def test_nodes_alone_serve_any_pod_and_leave_the_link(prepare, sandbox, plugin, vf):
    before, (claim, ids) = state(vf.ifname), prepare(vf, config={"attach": "none"})
    for pod in (sandbox(), sandbox(), sandbox(host_network=True)):
        assert f"/dev/infiniband/{vf.uverbs}" in pod.start(ids).nodes
        assert state(vf.ifname) == before
    plugin.unprepare(claim)
    assert state(vf.ifname) == before


def test_names_may_clash_on_the_way_in(prepare, sandbox, plugin, hardware, vf):
    other = hardware.vfs[1]
    HOST.ip("link", "property", "add", "dev", vf.ifname, "altname", "net1", "altname", "net2")
    HOST.ip("link", "property", "add", "dev", other.ifname, "altname", "far")
    before, pod = [state(nic.ifname) for nic in (vf, other)], sandbox()
    pod.ip("link", "add", vf.ifname, "index", vf.port.index, "type", "veth", "peer", "name", "far")
    claim, ids = prepare(vf, other, config=net())
    pod.start(ids)
    assert [pod.links()[name]["address"] for name in ("net1", "net2")] == [
        vf.port.mac,
        other.port.mac,
    ]
    plugin.unprepare(claim)
    assert [state(nic.ifname) for nic in (vf, other)] == before
    assert set(pod.links()) == {"lo", vf.ifname, "far"}


def test_a_taken_name_in_the_pod_is_refused(prepare, sandbox, vf):
    error = with_default_route(sandbox()).try_start(prepare(vf, config=net("eth0"))[1]).error
    assert "already has a link named eth0" in error
    assert vf.ifname in HOST.links()


def test_the_host_name_may_be_taken_before_the_return(prepare, sandbox, plugin, daemon, vf):
    claim, ids = prepare(vf, config=net(mtu=3000))
    sandbox().start(ids)
    HOST.ip("link", "add", vf.ifname, "mtu", 1234, "type", "bridge")
    plugin.unprepare(claim)
    [back] = [each for each in HOST.links().values() if each["address"] == vf.port.mac]
    assert (back["mtu"], HOST.links()[vf.ifname]["mtu"]) == (1500, 1234)
    assert f"not restored: rename {back['ifname']} to {vf.ifname}" in daemon.log()
    HOST.ip("link", "delete", vf.ifname)


@pytest.mark.parametrize("pin_becomes", ["nothing", "a plain file"])
def test_a_link_that_came_back_by_itself(prepare, sandbox, plugin, daemon, vf, pin_becomes):
    before, pod = state(vf.ifname), sandbox()
    claim, ids = prepare(vf, config=net(mtu=3000))
    pod.start(ids)
    pod.ip("link", "set", "net1", "address", PEER_MAC)
    pod.ip("link", "set", "net1", "netns", daemon.process.pid)  # as the kernel does with a NIC
    [pin] = daemon.state_dir.glob("run/*/*.netns")
    HOST.run("umount", "--lazy", pin)  # The daemon may have it open for a moment.
    if pin_becomes == "nothing":
        pin.unlink()
    pod.close()
    plugin.unprepare(claim)
    assert state(vf.ifname) == before


def test_a_lost_pin_is_made_again(prepare, sandbox, plugin, daemon, vf):
    pod, (claim, ids) = sandbox(), prepare(vf, config=net())
    pod.start(ids)
    HOST.run("umount", "--lazy", *daemon.state_dir.glob("run/*/*.netns"))
    pod.start(ids)
    pod.close()
    plugin.unprepare(claim)
    assert vf.ifname in HOST.links()


def test_a_link_that_is_still_away_keeps_its_claim(prepare, sandbox, plugin, hardware, vf):
    pod, inner, (claim, ids) = sandbox(), sandbox(), prepare(vf, config=net())
    pod.start(ids)
    hardware.hide_netdev(vf)
    pod.ip("link", "set", "net1", "netns", inner.pid)
    assert f"{vf.ifname} has not come back" in plugin.unprepare_all(claim)[0]
    inner.ip("link", "set", "net1", "netns", 1)
    plugin.unprepare(claim)
    assert vf.ifname in HOST.links()


def test_a_device_is_known_by_its_address_not_its_name(prepare, sandbox, daemon, hardware, vf):
    other = hardware.vfs[1]
    daemon.start()
    for nic, name in ((vf, "renamed"), (other, vf.ifname)):
        hardware.rename(nic, name)
    pod = sandbox()
    pod.start(prepare(vf, config=net())[1])
    assert pod.links()["net1"]["address"] == vf.port.mac


def test_of_two_ports_the_first_moves(prepare, sandbox, plugin, hardware, vf):
    HOST.ip("link", "add", "a-second", "type", "veth", "peer", "name", "its-peer")
    hardware.add_class_device(vf.path, "net", "a-second", {"dev_port": 1, "type": 1})
    before = state(vf.ifname), state("a-second")
    pod, (claim, ids) = sandbox(), prepare(vf, config=net())
    pod.start(ids)
    assert pod.links()["net1"]["address"] == vf.port.mac
    plugin.unprepare(claim)
    assert (state(vf.ifname), state("a-second")) == before


def test_cni_must_have_brought_the_link(prepare, sandbox, plugin, daemon, vf):
    before, pod, (claim, ids) = state(vf.ifname), sandbox(), prepare(vf, config={"attach": "cni"})
    assert f"no CNI plugin has put {vf.ifname} in the pod" in pod.try_start(ids).error
    assert state(vf.ifname) == before
    HOST.ip("link", "set", vf.ifname, "netns", pod.pid, "name", "net7", "mtu", 2000)
    pod.ip("address", "add", "192.0.2.7/24", "dev", "net7")
    [description] = pod.start(ids).descriptions().values()
    assert description["addresses"] == ["192.0.2.7/24"]
    pod.ip("link", "set", "net7", "netns", daemon.process.pid, "name", vf.ifname)
    plugin.unprepare(claim)
    assert state(vf.ifname) == before


def test_the_description_has_the_pods_gid_index(prepare, sandbox, vf):
    port = vf.path / f"infiniband/{vf.rdma}/ports/1"
    for index, kind in ((2, "IB/RoCE v1"), (3, "RoCE v2")):
        gid = "0000:0000:0000:0000:0000:ffff:c000:0207"
        write(port, {f"gids/{index}": gid, f"gid_attrs/types/{index}": kind})
    _, ids = prepare(vf, config=net("net1", "2001:db8::7/64", "192.0.2.7/24"))
    [description] = sandbox().start(ids).descriptions().values()
    assert description["gidIndex"] == 3


@pytest.mark.hardware(cards=1, rdma="ib")
def test_management_nodes_come_only_on_request(prepare, sandbox, hardware):
    kinds = []
    for nic, rdma in zip(hardware.vfs, ({}, {"umad": True}, {"issm": True}), strict=False):
        _, ids = prepare(nic, class_config={"attach": "none", "rdma": rdma})
        names = (node.rpartition("/")[2] for node in sandbox().start(ids).nodes)
        kinds.append({name.rstrip("0123456789") for name in names} - {"uverbs", "rdma_cm"})
    assert kinds == [set(), {"umad"}, {"issm"}]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (net(mtu=9001), "interface.mtu 9001 is above the 9000 of its PF"),
        (net(pkey=5), "interface.pkey needs an InfiniBand link"),
        ({"vf": {"vlan": 100}}, "cannot set vf.vlan 100: read VF 0 of PF"),
        ({"vf": {"guid": "02:00:00:00:00:00:00:07"}}, "vf.guid is for InfiniBand"),
        ({"attach": "vfio"}, "modprobe vfio-pci"),
    ],
)
def test_prepare_refuses_what_cannot_work(daemon, plugin, claims, vf, config, words):
    daemon.start()
    assert words in plugin.refusal(claims.allocated(vf.name, class_config=config))
    assert daemon.records() == []


def test_a_vf_without_its_pf_refuses_only_vf_settings(prepare, plugin, claims, hardware, vf):
    for nic in hardware.vfs[:2]:
        (nic.path / "physfn").unlink()
    prepare(hardware.vfs[1])
    error = plugin.refusal(claims.allocated(vf.name, class_config={"vf": {"trust": True}}))
    assert "cannot set vf.trust true: the VF's PF is not on this node" in error


def test_only_a_mode_that_needs_the_link_misses_it(prepare, plugin, claims, hardware, vf):
    hardware.switch.unplug(vf.port)
    prepare(hardware.vfs[1])
    assert "attach: pod needs a link" in plugin.refusal(claims.allocated(vf.name))
    plugin.unprepare(prepare(vf, config={"attach": "none"})[0])


def test_vfio_needs_the_whole_iommu_group(prepare, sandbox, daemon, plugin, claims, hardware, vf):
    nics, group = hardware.vfs[:2], (vf.path / "iommu_group").resolve()
    for member in (nics[1].path, vf.path.parent):  # the second is a bridge
        link(group / "devices" / member.name, member)
    (nics[1].path / "iommu_group").unlink()
    link(nics[1].path / "iommu_group", group)
    for nic in nics:
        hardware.bind(nic.path, "vfio-pci")
    (hardware.dev / "vfio").mkdir(exist_ok=True)
    for name in ("vfio", group.name):
        (hardware.dev / "vfio" / name).symlink_to("/dev/null")
    daemon.configure({"groups": [{"name": "dpdk", "select": {"drivers": ["vfio-pci"]}}]})
    daemon.start()

    vfio = {"attach": "vfio"}
    error = plugin.refusal(claims.allocated(vf.name, class_config=vfio))
    assert f"IOMMU group {group.name} also holds {nics[1].address}" in error
    _, ids = prepare(*nics, class_config=vfio, requests=[Request(count=2)])
    assert sandbox().start(ids).nodes == [f"/dev/vfio/{group.name}", "/dev/vfio/vfio"]


@pytest.mark.hardware(cards=1, vfs=0)
def test_a_shared_nic_gets_a_child_and_no_change(
    prepare, sandbox, daemon, plugin, claims, hardware
):
    nic = hardware.pfs[0]
    share = {"claims": 4, "mode": "macvlan"}
    daemon.configure({"groups": [{"name": "s", "select": {"ifNames": nic.ifname}, "share": share}]})
    HOST.ip("address", "add", "192.0.2.1/24", "dev", nic.ifname)
    before, pod = settled(nic.ifname), sandbox()
    daemon.start()

    def slot(config):
        return claims.allocated(f"{nic.name}-share-0", class_config=config)

    assert "shared" in plugin.refusal(slot({"vf": {"vlan": 5}}))
    assert "inherit" in plugin.refusal(slot(net(inherit=True)))
    assert "above the 9000" in plugin.refusal(slot(net(mtu=9100)))
    claim = slot(net("net1", "192.0.2.7/24"))
    pod.start(plugin.prepare(claim).cdi_ids)
    assert pod.links()["net1"]["linkinfo"]["info_kind"] == "macvlan"
    assert pod.addresses("net1") == ["192.0.2.7/24"]
    plugin.unprepare(claim)
    assert list(pod.links()) == ["lo"]
    assert state(nic.ifname) == before
