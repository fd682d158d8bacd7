"""interface.verify. See docs/verify.md."""

import contextlib
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import dhcp, slices, tools
from lab.claims import Request
from lab.dhcp import SERVER, SERVER6
from lab.netns import HOST
from lab.util import PATIENCE, wait_for

pytestmark = pytest.mark.hardware(cards=1, vfs=3)
OWN, OWN6 = "192.0.2.7", "2001:db8:1::7"
POOLS = [
    {"name": "four", "subnet": "192.0.2.0/24", "gateway": SERVER},
    {"name": "six", "subnet": "2001:db8:1::/64", "gateway": SERVER6},
]


@pytest.fixture
def gateway(hardware):
    with contextlib.closing(dhcp.Gateway(hardware.switch)) as made:
        made.ip("link", "set", "lan", "mtu", 9000)
        hardware.switch.ip("link", "set", made.port, "mtu", 9000)
        yield made


@pytest.fixture
def owner(hardware):
    """Another host, which has the addresses OWN and OWN6."""
    with contextlib.closing(dhcp.Gateway(hardware.switch, OWN, OWN6)) as made:
        yield made


@pytest.fixture
def prepare(plugin, claims):
    def prepared(nic, name="net1", **interface):
        config = {"interface": {"name": name, "verify": True} | interface}
        return plugin.prepare(claims.allocated(nic.name, config=config)).cdi_ids

    return prepared


def routed(address, gateway):
    """Return the settings of a link with that address, and a route through that gateway."""
    prefix, far = ("64", "2001:db8:f::/48") if ":" in address else ("24", "203.0.113.0/24")
    return {
        "addresses": [f"{address}/{prefix}"],
        "routes": [{"destination": far, "gateway": gateway}],
    }


def mac(host):
    return host.links()["lan"]["address"]


def echoes(gateway):
    """Return how many echo requests it has got, in IPv4 and in IPv6."""
    lines = gateway.run("nstat", "-asz", "IcmpInEchos", "Icmp6InEchos").stdout.splitlines()
    return [int(line.split()[1]) for line in lines[1:]]


def together(*starts):
    """Start containers side by side, each given as a pod and its IDs. Returns their errors."""
    with ThreadPoolExecutor(len(starts)) as threads:
        return list(threads.map(lambda start: start[0].try_start(start[1]).error, starts))


@contextlib.contextmanager
def as_soon_as(netns, condition, action):
    """Run a command at once when a condition holds, which it must by the end of the block."""
    script = f"echo; until {condition}; do sleep 0.01; done; {action}"
    with subprocess.Popen([*netns.enter, "sh", "-c", script], stdout=subprocess.PIPE) as watcher:
        try:
            watcher.stdout.readline()
            yield
            assert watcher.wait(PATIENCE) == 0
        finally:
            watcher.kill()


def test_good_paths_pass_and_are_described_as_without_it(
    daemon, prepare, hardware, sandbox, gateway
):
    daemon.configure({"addressPools": POOLS})
    daemon.start()
    in_table = {"destination": "::/0", "gateway": gateway.link_local(), "table": 7}
    ids = prepare(hardware.vfs[0], pool=["four", "six"], mtu=9000)
    ids += prepare(hardware.vfs[1], "net2", pool=["four", "six"], routes=[in_table])
    ids += prepare(hardware.vfs[2], "net3", addresses=["198.51.100.7/24"])  # has no gateway
    ids += prepare(hardware.vfs[3], "net4")  # has no address, so it would answer for the others
    pod = sandbox()
    pod.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
    for _ in ("first", "again"):
        before, container = echoes(gateway), pod.start(ids)
        assert all(now > then for now, then in zip(echoes(gateway), before, strict=True))
        described = {x["ifName"]: x.get("addresses", []) for x in container.descriptions().values()}
        assert described == {f"net{n}": pod.addresses(f"net{n}") for n in (1, 2, 3, 4)}
        assert [len(described[f"net{n}"]) for n in (1, 2, 3, 4)] == [2, 2, 1, 0]
        pod.run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter")


def test_gateways_outside_the_links_subnets_are_pinged(daemon, prepare, hardware, sandbox, gateway):
    daemon.start()
    owns = ["10.9.0.7/32", "2001:db8:9::7/128"]
    gateway.batch([f"route add {own} dev lan" for own in owns])
    routes = [routed(via, via)["routes"][0] | {"onlink": True} for via in (SERVER, SERVER6)]
    ids, pod = prepare(hardware.vfs[0], addresses=owns, routes=routes), sandbox()
    pod.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
    for _ in ("first", "again"):
        pod.start(ids)
    assert all(echoes(gateway)) and pod.ip("route", "show", SERVER) == []


def test_an_inherited_point_to_point_link_has_its_gateway_pinged(
    daemon, prepare, hardware, sandbox, gateway
):
    vf = hardware.vfs[0]
    gateway.ip("address", "add", "172.16.0.10/31", "dev", "lan")
    gateway.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
    HOST.batch(
        [
            f"link set {vf.ifname} mtu 9000 up",
            f"address add 172.16.0.11/31 dev {vf.ifname}",
            f"route add 172.16.0.0/12 via 172.16.0.10 dev {vf.ifname}",
            f"address add {OWN6}/64 dev {vf.ifname} nodad",
            f"route add 10.0.0.0/8 via inet6 {gateway.link_local()} dev {vf.ifname}",
        ]
    )
    group = {"name": "rail", "select": {"ifNames": [vf.ifname]}, "takeFromHost": True}
    daemon.configure({"groups": [group]})
    daemon.start()
    sandbox().start(prepare(vf, inherit=True))
    assert all(echoes(gateway))


@pytest.mark.hardware(cards=1, vfs=4)
def test_each_fault_of_a_gateway_is_named_and_a_mended_path_passes(
    daemon, prepare, hardware, sandbox, gateway
):
    daemon.start()
    vfs, switch = hardware.vfs, hardware.switch
    with contextlib.closing(dhcp.Gateway(switch, "192.0.2.2", "2001:db8:1::2")) as deaf:
        deaf.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all")
        for vf in vfs[2:4]:  # A veth may take 4 bytes more, for a VLAN tag.
            switch.ip("link", "set", vf.port.peer, "mtu", 4196)
        # To these the gateway answers in fragments, as one does whose port is wide and MTU small.
        cut = ["192.0.2.15", "2001:db8:1::16"]
        gateway.batch([f"route add {each} dev lan mtu lock 4200" for each in cut])
        narrow = "does not carry the link's MTU of 9000: .* that passed had (4196|4200) bytes"
        cases = [
            ("192.0.2.10", "192.0.2.3", "the gateway 192.0.2.3 of net1 did not answer"),
            ("2001:db8:1::11", "2001:db8:1::3", "the gateway 2001:db8:1::3 of net1 did not answer"),
            ("192.0.2.12", SERVER, f"the path from net1 to its gateway {SERVER} {narrow}"),
            ("2001:db8:1::13", SERVER6, f"the path from net1 to its gateway {SERVER6} {narrow}"),
            ("192.0.2.14", "192.0.2.2", "the gateway 192.0.2.2 of net1 is on the link, but"),
            (cut[0], SERVER, f"the path from net1 to its gateway {SERVER} {narrow}"),
            (cut[1], SERVER6, f"the path from net1 to its gateway {SERVER6} {narrow}"),
        ]
        starts = [
            (sandbox(), prepare(vf, mtu=9000, **routed(address, via)))
            for vf, (address, via, _) in zip(vfs, cases, strict=False)
        ]
        errors = together(*starts)
        for vf, (pod, _), case, error in zip(vfs, starts, cases, errors, strict=False):
            assert re.search(f"device {vf.name}: interface.verify: {case[2]}", error)
            assert vf.ifname in HOST.links() and list(pod.links()) == ["lo"]

    gateway.batch([f"address add {x} dev lan" for x in ("192.0.2.2/24", "192.0.2.3/24")])
    gateway.ip("address", "add", "2001:db8:1::3/64", "dev", "lan")
    gateway.batch([f"route delete {each}" for each in cut])
    for vf in vfs[2:4]:
        switch.ip("link", "set", vf.port.peer, "mtu", 9000)
    assert together(*starts) == [""] * len(starts)


@pytest.mark.parametrize(("address", "via"), [(OWN, SERVER), (OWN6, SERVER6)], ids=["4", "6"])
def test_an_address_in_use_is_refused_and_its_owner_keeps_its_neighbours(
    daemon, prepare, hardware, sandbox, gateway, owner, address, via
):
    def known_at():
        return gateway.ip("neighbour", "show", address)[0]["lladdr"]

    daemon.start()
    good, bad, unchecked = hardware.vfs[:3]
    gateway.ip("neighbour", "replace", address, "lladdr", mac(owner), "dev", "lan", "nud", "stale")
    ids = prepare(good, "net2", **routed("192.0.2.8", SERVER)) + prepare(
        bad, **routed(address, via)
    )
    pod, port = sandbox(), bad.port.peer
    taken = f"the address {address} of net1 is in use by another host, {mac(owner)};"
    assert f"device {bad.name}: interface.verify: {taken}" in pod.try_start(ids).error
    assert {good.ifname, bad.ifname} <= set(HOST.links())

    # A switch that drops what the link sends at first.
    hardware.switch.ip("link", "set", port, "nomaster")
    count = f"awk '/{port}:/ {{print $3}}' /proc/net/dev"
    before = int(hardware.switch.run("sh", "-c", count).stdout)
    lost_some = f"[ $({count}) -gt {before + 14} ]"
    with as_soon_as(hardware.switch, lost_some, f"ip link set {port} master switch"):
        assert taken in pod.try_start(ids).error
    assert known_at() == mac(owner)

    def misleads_the_gateway():
        """Its one announcement may have come before the switch's port was ready."""
        pod.ip("neighbour", "flush", "dev", "net1")
        pod.run(tools.debian() / "usr/bin/busybox", "ping", "-c1", "-w1", via, check=False)
        return known_at() == unchecked.port.mac

    pod.start(prepare(unchecked, verify=False, **routed(address, via)))
    wait_for(misleads_the_gateway, "a pod without verify to take the address")


def test_lost_pings_do_not_fail_a_good_path(daemon, prepare, hardware, sandbox, gateway):
    daemon.start()
    ignore = "/proc/sys/net/ipv4/icmp_echo_ignore_all"
    gateway.run("sh", "-c", f"echo 1 >{ignore}")
    ids = prepare(hardware.vfs[0], **routed(OWN, SERVER))
    with as_soon_as(gateway, "nstat -as IcmpInEchos | grep -q Echos", f"echo 0 >{ignore}"):
        sandbox().start(ids)


def test_it_does_not_wait_for_the_kernel_to_ask_again(daemon, prepare, hardware, sandbox, gateway):
    daemon.configure({"addressPools": POOLS})
    daemon.start()
    ids, pod = prepare(hardware.vfs[0], pool=["four", "six"]), sandbox()
    pod.start(ids)
    hardware.switch.ip("link", "set", gateway.port, "nomaster")
    for family, via in (("ipv4", SERVER), ("ipv6", SERVER6)):
        pod.run("sh", "-c", f"echo 600000 >/proc/sys/net/{family}/neigh/net1/retrans_time_ms")
        pod.ip("neighbour", "flush", via)
        pod.run("bash", "-c", f"echo >/dev/udp/{via}/9")  # The kernel's one question is lost.
    hardware.switch.ip("link", "set", gateway.port, "master", "switch")
    pod.start(ids, "second")


def test_a_later_container_is_blocked_and_the_pod_keeps_its_link(
    daemon, prepare, hardware, sandbox, gateway
):
    daemon.start()
    vf, pod = hardware.vfs[0], sandbox()
    ids = prepare(vf, addresses=[f"{OWN}/24"])
    pod.start(ids)

    def refusal():
        error = pod.try_start(ids, "second").error
        assert pod.addresses("net1") == [f"{OWN}/24"]
        return error

    gateway.ip("address", "add", f"{OWN}/24", "dev", "lan")
    assert f"in use by another host, {mac(gateway)};" in refusal()
    gateway.ip("address", "delete", f"{OWN}/24", "dev", "lan")
    hardware.set_rdma_port(vf, False)
    assert f"interface.verify: port 1 of {vf.rdma} is not active; check the cable" in refusal()
    hardware.switch.set_carrier(vf.port, False)
    assert "interface.verify: net1 has no carrier; check the cable" in refusal()
    hardware.switch.set_carrier(vf.port, True)
    hardware.set_rdma_port(vf, True)
    wait_for(lambda: pod.links()["net1"]["operstate"] == "UP", "the carrier")
    assert refusal() == ""


def test_a_vf_of_a_dead_port_is_refused_and_taken_back(daemon, prepare, hardware, sandbox):
    daemon.start()
    vf = hardware.vfs[0]
    ids = prepare(vf)
    for nic in (vf.pf, vf):
        hardware.switch.set_carrier(nic.port, False)
    assert "net1 has no carrier: its PF has no carrier" in sandbox().try_start(ids).error
    assert vf.ifname in HOST.links()


def test_a_leased_address_in_use_is_declined_and_the_next_one_passes(
    daemon, prepare, hardware, sandbox, gateway, owner
):
    daemon.start()
    vf, pod, dnsmasq = hardware.vfs[0], sandbox(), dhcp.Dnsmasq(gateway)
    pod.run("sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
    ids = prepare(vf, dhcp=True, slaac=True)
    with contextlib.ExitStack() as stack:
        stack.callback(dnsmasq.kill)
        dnsmasq.start(dhcp.RANGE, f"--dhcp-host={vf.port.mac},{OWN}", *dhcp.ADVERTISE)
        assert f"the address {OWN} of net1 is in use by another host" in pod.try_start(ids).error
        wait_for(lambda: dnsmasq.count("DECLINE"), "the server to hear of it")
        assert echoes(gateway) == [0, 0]
        [description] = pod.start(ids).descriptions().values()
        four, six = pod.addresses("net1")
        assert list(dnsmasq.leases()) == [four] and four != f"{OWN}/24"
        assert description["addresses"] == [four, six] and all(echoes(gateway))


def test_a_child_of_a_shared_link_may_not_take_the_nodes_address_or_a_siblings(
    control_plane, daemon, plugin, claims, hardware, sandbox, gateway
):
    pf = hardware.pfs[0]
    HOST.ip("address", "add", "192.0.2.50/24", "dev", pf.ifname)
    group = {
        "name": "shared",
        "select": {"rdmaDevices": [pf.rdma]},
        "share": {"claims": 3, "mode": "macvlan"},
        "allow": {"addresses": True},
        "defaults": {"interface": {"name": "net1", "verify": True}},
    }
    daemon.configure({"publish": "groups", "groups": [group]})
    daemon.start()

    def start(share, address):
        claim = claims.allocated(shares[share], config={"interface": routed(address, SERVER)})
        pod = sandbox()
        return pod, pod.try_start(plugin.prepare(claim).cdi_ids).error

    shares = slices.shares(control_plane, pf.name, 3) * 3
    first, error = start(0, OWN)
    assert error == "" and echoes(gateway)[0]
    assert f"another host, {first.links()['net1']['address']};" in start(1, OWN)[1]
    assert f"another host, {pf.port.mac}, which is this node;" in start(2, "192.0.2.50")[1]


@pytest.mark.hardware(cards=1, vfs=0, rdma="ib")
def test_a_groups_default_is_only_for_pods_that_get_a_link(
    daemon, plugin, claims, hardware, sandbox
):
    """A whole InfiniBand PF stays on the host, unless a claim asks for more."""
    pf, verify = hardware.pfs[0], {"interface": {"verify": True}}
    group = {"name": "all", "select": {"rdmaDevices": [pf.rdma]}, "defaults": verify}
    daemon.configure({"groups": [group]})
    daemon.start()
    for config, moves in (({}, False), ({"attach": "none"}, False), (verify, True)):
        claim = claims.allocated(pf.name, config=config)
        sandbox().start(plugin.prepare(claim).cdi_ids)
        assert (pf.ifname not in HOST.links()) == moves
        plugin.unprepare(claim)
    for attach in ("none", "cni", "vfio"):
        refusal = plugin.refusal(claims.allocated(pf.name, config=verify | {"attach": attach}))
        assert f"interface.verify: has no effect with attach: {attach}" in refusal


def test_a_pod_waits_with_the_cause_in_its_events_until_the_path_is_mended(
    daemon, claims, pods, hardware, gateway, owner
):
    daemon.start()
    vf, interface = hardware.vfs[0], {"name": "net1", "verify": True} | routed(OWN, SERVER)
    claim = claims.create(
        Request(select={"pciAddress": vf.address}), config={"interface": interface}
    )
    pod = pods.create(claim)
    event = pod.wait_event(f"the address {OWN} of net1 is in use by another host, {mac(owner)}")
    assert f"device {vf.name}: interface.verify: " in event
    assert not any(each["started"] for each in pod.status.get("containerStatuses", []))
    owner.ip("address", "flush", "dev", "lan")
    pod.wait_running().sh(f"ping -c 1 -w 30 {dhcp.BEYOND}")
