"""Links whose carrier, RDMA port or GID comes late, and drivers that are busy for a while."""

import errno
import ipaddress
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import faults, slices
from lab.netns import HOST
from lab.tree import link, write
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
MAPPED = "0000:0000:0000:0000:0000:ffff:c000:0207"
OLD_MAC = "02:00:00:00:00:99"
SET_LINK = "netlink protocol 0 type 19"
# strace decodes a request only if it can tell the socket's protocol.
SETS_BROADCAST = r"RTM_SETLINK.*IFLA_BROADCAST|type=0x13.*\\x02\\x00(\\xff){6}"
ANNOUNCES = r"RTM_NEWNEIGH|type=0x1c|ff02::1"


def net(*addresses, name="net1", **fields):
    return {"interface": {"name": name, **({"addresses": addresses} if addresses else {})} | fields}


def shared(nic):
    group = {"name": "s", "select": {"rdmaDevices": [nic.rdma]}, "share": {"claims": 2}}
    return {"groups": [group | {"allow": {"addresses": True}}]}


def add_gid(nic, index, ifname, kind="RoCE v2"):
    files = {"gid_attrs/types": kind, "gid_attrs/ndevs": ifname, "gids": MAPPED}
    write(port_of(nic), {f"{folder}/{index}": text for folder, text in files.items()})


def port_of(nic):
    return nic.path / f"infiniband/{nic.rdma}/ports/1"


def gid_index(container):
    [description] = container.descriptions().values()
    return description.get("gidIndex")


def offer_of(kube, ifname):
    def names():
        found = slices.devices(kube).items()
        return [name for name, each in found if each["attributes"].get("ifName") == ifname]

    return wait_for(names, f"{ifname} to be published")[0]


class Trace:
    """The pauses and the netlink requests of all the daemon's hooks."""

    def __init__(self, daemon):
        self.path = daemon.folder / "trace"
        self.path.touch()
        calls = "trace=clock_nanosleep,fcntl,sendto,sendmsg"
        daemon.wrap_hook(f"{shutil.which('strace')} -A -o {self.path} -e {calls}")

    def paused(self):
        """The seconds that they have asked to sleep, other than for a lock that the daemon had."""
        calls = re.sub(r"fcntl.*= -1 E.*\nclock_nanosleep.*", "", self.path.read_text())
        pauses = re.findall(r"tv_sec=(\d+), tv_nsec=(\d+)", calls)
        return sum(int(whole) + int(part) / 1e9 for whole, part in pauses)

    def start_and_then(self, pod, ids, seconds, action):
        """Start a container, and act once its hook has waited that long."""
        with ThreadPoolExecutor() as threads:
            start = threads.submit(pod.start, ids)
            wait_for(lambda: start.done() or self.paused() >= seconds, "the hook to wait")
            assert not start.done(), "the hook did not wait"
            action()
            return start.result()


@pytest.fixture
def trace(daemon):
    return Trace(daemon)


@pytest.fixture
def vf(hardware):
    return hardware.vfs[0]


@pytest.fixture
def prepare(daemon, plugin, claims):
    def make(name, config=None):
        if not daemon.running:
            daemon.start()
        claim = claims.allocated(name, config=config)
        return claim, plugin.prepare(claim).cdi_ids

    return make


def test_a_link_without_addresses_waits_for_a_slow_carrier(trace, prepare, sandbox, hardware, vf):
    hardware.switch.set_carrier(vf.port, False)
    pod, (_, ids) = sandbox(), prepare(vf.name, net())
    container = trace.start_and_then(
        pod, ids, 3.5, lambda: hardware.switch.set_carrier(vf.port, True)
    )
    assert container.warnings == ""
    assert "LOWER_UP" in pod.links()["net1"]["flags"]


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(net(), id="roce"),
        pytest.param(
            {"attach": "none"}, id="infiniband", marks=pytest.mark.hardware(cards=1, rdma="ib")
        ),
    ],
)
def test_a_container_waits_for_its_rdma_port(trace, prepare, sandbox, hardware, vf, config):
    _, ids = prepare(vf.name, config)
    hardware.set_rdma_port(vf, False)
    container = trace.start_and_then(sandbox(), ids, 0.2, lambda: hardware.set_rdma_port(vf, True))
    assert container.warnings == ""


def test_what_never_comes_is_waited_for_once_and_named(
    trace, prepare, sandbox, hardware, daemon, claims
):
    made = [prepare(vf.name, net(name=f"net{n}")) for n, vf in enumerate(hardware.vfs[:3])]
    for vf in hardware.vfs[:2]:
        hardware.switch.set_carrier(vf.port, False)
    hardware.set_rdma_port(hardware.vfs[2], False)
    pod, ids = sandbox(), [each for _, its in made for each in its]
    warnings = pod.start(ids).warnings
    lacks = [f"net{n} had no carrier" for n in (0, 1)]
    lacks.append(f"port 1 of {hardware.vfs[2].rdma} was not active")
    assert all(f"after a wait of 30 s, {each}" in warnings for each in lacks)
    paused = trace.paused()
    assert 0 < paused <= 30

    def message(claim):
        return claims.status(claim.name)["devices"][0]["conditions"][0]["message"]

    for (claim, _), words in zip(made, lacks, strict=True):
        daemon.wait_log(words)
        wait_for(lambda: words in message(claim), "the claim's status")  # noqa: B023
    pod.start(ids)
    assert trace.paused() == paused


def pull_the_pfs_cable(hardware, vf):
    hardware.set_carrier(vf.pf, False)
    return "its PF has no carrier"


def add_a_representor_that_is_down(hardware, vf):
    hardware.set_switchdev(vf.pf, up=False)
    return "its representor is down"


@pytest.mark.parametrize("obstruct", [pull_the_pfs_cable, add_a_representor_that_is_down])
def test_no_container_waits_for_a_carrier_that_cannot_come(
    trace, prepare, sandbox, hardware, vf, obstruct
):
    _, ids = prepare(vf.name, net("192.0.2.7/24"))
    hardware.switch.set_carrier(vf.port, False)
    reason = obstruct(hardware, vf)
    add_gid(vf, 2, "net1")
    pod = sandbox()
    for _ in range(2):  # The note lasts as long as the lack.
        assert f"net1 had no carrier: {reason}" in pod.start(ids).warnings
    hardware.switch.set_carrier(vf.port, True)
    hardware.set_rdma_port(vf, True)
    assert pod.start(ids).warnings == ""
    assert trace.paused() == 0


def test_a_ready_link_and_a_restart_without_carrier_get_no_wait(
    trace, prepare, sandbox, hardware, vf
):
    pod, (_, ids) = sandbox(), prepare(vf.name, net())
    pod.start(ids)
    hardware.switch.set_carrier(vf.port, False)
    hardware.set_rdma_port(vf, False)
    assert pod.start(ids).warnings == ""
    assert trace.paused() == 0


def test_the_port_of_a_link_that_stays_down_gets_no_wait(trace, prepare, sandbox, hardware, vf):
    _, ids = prepare(vf.name, {"attach": "none"})
    hardware.set_rdma_port(vf, False)
    assert sandbox().start(ids).warnings == ""
    assert trace.paused() == 0


def test_a_virtual_link_gets_no_wait(trace, daemon, prepare, sandbox, hardware, kube):
    HOST.ip("link", "add", "virtual0", "type", "veth", "peer", "name", "virtual0peer")
    files = {"type": 1, "mtu": 1500, "flags": "0x1002"}
    hardware.add_class_device(hardware.sys / "devices/virtual", "net", "virtual0", files)
    daemon.configure({"groups": [{"name": "a", "select": {"ifNames": ["virtual0"]}}]})
    daemon.start()
    _, ids = prepare(offer_of(kube, "virtual0"), net())
    assert "net1 had no carrier: it is a virtual link" in sandbox().start(ids).warnings
    assert trace.paused() == 0


def test_a_switchs_ports_get_no_wait(trace, daemon, prepare, sandbox, hardware):
    """The first port of a PF in switchdev mode is never active."""
    pf = hardware.pfs[0]
    hardware.set_switchdev(pf)
    hardware.set_rdma_port(pf, False)
    daemon.configure(shared(pf))
    assert sandbox().start(prepare(f"{pf.name}-share-0", net())[1]).warnings == ""
    assert trace.paused() == 0


def test_the_gid_is_the_links_own_and_keeps_its_index(daemon, prepare, sandbox, hardware):
    pf = hardware.pfs[0]
    daemon.configure(shared(pf))
    for index, ifname in ((2, "vlan7"), (3, pf.ifname), (4, "net1")):
        add_gid(pf, index, ifname)
    pod, (_, ids) = sandbox(), prepare(f"{pf.name}-share-0", net("2001:db8::7/64", "192.0.2.7/24"))
    assert gid_index(pod.start(ids)) == 4
    add_gid(pf, 2, "net1")  # another pod's
    assert gid_index(pod.start(ids)) == 4


def test_the_gid_table_is_read_from_inside_the_pod(prepare, sandbox, vf):
    """As with MLNX_OFED, the file reads as zeros outside: it is a sysctl of each namespace."""
    pod, secret = sandbox(), "/proc/sys/net/ipv6/conf/gid0/stable_secret"
    for netns, gid in ((HOST, "::"), (pod, MAPPED)):
        netns.ip("link", "add", "gid0", "type", "veth", "peer", "name", "gid0peer")
        netns.run("sh", "-c", f"echo {gid} >{secret}")
    add_gid(vf, 2, "net1")
    (port_of(vf) / "gids/2").unlink()
    (port_of(vf) / "gids/2").symlink_to(secret)
    assert gid_index(pod.start(prepare(vf.name, net("192.0.2.7/24"))[1])) == 2


@pytest.mark.parametrize(
    "roce", [True, pytest.param(False, marks=pytest.mark.hardware(cards=1, rdma=None))]
)
def test_every_address_is_announced_and_no_gid_is_rebuilt(
    trace, prepare, sandbox, hardware, vf, roce
):
    addresses = ["2001:db8::7/64", "192.0.2.7/24", "192.0.2.8/24", "198.51.100.7/24"]
    own = [str(ipaddress.ip_interface(each).ip) for each in addresses]
    far, port, pod = hardware.switch, vf.port.peer, sandbox()
    far.run("sh", "-c", f"echo 0 >/proc/sys/net/ipv6/conf/{port}/disable_ipv6")
    far.batch(
        [
            f"link set {port} nomaster",
            *(f"address add {each} dev {port}" for each in ("2001:db8::1/64", "192.0.2.1/24")),
            *(f"neigh add {each} lladdr {OLD_MAC} dev {port} nud stale" for each in own),
        ]
    )
    assert pod.start(prepare(vf.name, net(*addresses))[1]).warnings == ""

    def heard():
        return {each["dst"] for each in far.ip("neigh") if each.get("lladdr") == vf.port.mac}

    wait_for(lambda: heard() >= set(own), lambda: f"all announcements, after {heard()}")
    assert not {each["dst"] for each in pod.ip("neigh", "show", "nud", "all")} & set(own)
    assert bool(re.search(SETS_BROADCAST, trace.path.read_text())) != roce
    assert bool(re.search(ANNOUNCES, trace.path.read_text())) == roce


def test_a_claim_can_turn_announcements_off(trace, prepare, sandbox, vf):
    keys = ("net.ipv4.conf.IFNAME.arp_notify", "net.ipv6.conf.IFNAME.ndisc_notify")
    config = net("192.0.2.7/24", "2001:db8::7/64", sysctls=dict.fromkeys(keys, 0))
    sandbox().start(prepare(vf.name, config)[1])
    assert not re.search(f"{ANNOUNCES}|{SETS_BROADCAST}", trace.path.read_text())


@pytest.mark.parametrize("refusal", ["EBUSY", "EAGAIN", "ENODEV"])
def test_a_busy_link_is_tried_again_after_the_others(
    daemon, plugin, claims, hardware, sandbox, refusal
):
    """ENODEV is what a link gives that its driver has detached."""
    injector = faults.Injector(HOST, faults.build_tool())
    daemon.wrap_hook(injector.hook_wrapper)
    daemon.start()
    made = [
        claims.allocated(vf.name, config=net(f"192.0.2.{n + 1}/24", name=f"net{n}", mtu=1400))
        for n, vf in enumerate(hardware.vfs[:2])
    ]

    def start(step):
        pod, ids = sandbox(), [plugin.prepare(claim).cdi_ids[0] for claim in made]
        with injector.armed("attach", step, faults.Fault(refusal, getattr(errno, refusal))):
            pod.start(ids)
        for name in ("net0", "net1"):
            assert pod.links()[name]["mtu"] == 1400 and "UP" in pod.links()[name]["flags"]
        assert [each["dev"] for each in pod.ip("route")] == ["net0", "net1"]
        for claim in made:
            plugin.unprepare(claim)
        return [n for n, each in enumerate(injector.steps, 1) if each.endswith(SET_LINK)]

    # Two moves, then the name, the MTU and "up" of each link.
    changes = start(0)
    assert len(changes) == 8
    for step in changes[3:5]:
        assert len(start(step)) > len(changes)


def test_a_detached_link_does_not_keep_the_pods_features(daemon, plugin, claims, sandbox, vf):
    injector = faults.Injector(HOST, faults.build_tool())
    daemon.wrapper = injector.wrapper
    daemon.start()
    before = HOST.run("ethtool", "-k", vf.ifname).stdout
    claim = claims.allocated(vf.name, config=net(ethtool={"features": {"rx-gro": True}}))
    for detached in (False, True):
        sandbox().start(plugin.prepare(claim).cdi_ids)
        steps = enumerate(injector.steps, 1)
        first = next(n for n, step in steps if "protocol 16" in step) if detached else 0
        fault = faults.Fault("ENODEV", errno.ENODEV, times=3)
        with injector.armed("unprepare", first, fault):
            plugin.unprepare(claim)
        assert HOST.run("ethtool", "-k", vf.ifname).stdout == before


def test_a_child_that_has_come_to_the_host_is_deleted_there(
    daemon, prepare, plugin, sandbox, hardware
):
    pf = hardware.pfs[0]
    daemon.configure(shared(pf))
    pod, (claim, ids) = sandbox(), prepare(f"{pf.name}-share-0", net())
    pod.start(ids)
    HOST.ip("link", "add", "net1", "link", pf.ifname, "type", "macvlan")
    pod.ip("link", "set", "net1", "netns", daemon.process.pid, "name", "dev7")
    plugin.unprepare(claim)
    assert {"net1", "dev7"} & set(HOST.links()) == {"net1"}


def test_on_azure_the_netvsc_link_can_be_claimed(daemon, prepare, plugin, sandbox, hardware, kube):
    guid, vf = "000d3a6e-4548-000d-3a6e-4548000d3a6e", hardware.vfs[0]
    path = hardware.sys / "devices/LNXSYSTM:00/VMBUS:01" / guid
    HOST.ip("link", "add", "eth1", "type", "veth", "peer", "name", "eth1peer")
    HOST.ip("link", "set", "eth1peer", "up")
    files = {"type": 1, "mtu": 1500, "flags": "0x1002", "dev_port": 0}
    netvsc = hardware.add_class_device(path, "net", "eth1", files)
    link(path / "subsystem", hardware.sys / "bus/vmbus")
    link(path / "driver", hardware.sys / "bus/vmbus/drivers/hv_netvsc")
    link(hardware.sys / "bus/vmbus/devices" / guid, path)
    for name in ("master", "upper_eth1"):
        link(vf.path / "net" / vf.ifname / name, netvsc)
    link(netvsc / f"lower_{vf.ifname}", vf.path / "net" / vf.ifname)
    daemon.configure({"groups": [{"name": "a", "select": {"drivers": ["hv_netvsc"]}}]})
    daemon.start()
    pod, (claim, ids) = sandbox(), prepare(offer_of(kube, "eth1"), net("192.0.2.7/24"))
    pod.start(ids)
    assert pod.addresses("net1") == ["192.0.2.7/24"]
    plugin.unprepare(claim)
    assert "eth1" in HOST.links()
