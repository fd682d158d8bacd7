"""The switch at the other end of each cable, from the real lldpd and from single frames."""

import contextlib
import json
from pathlib import Path

import pytest

from lab.claims import Request
from lab.lldp import Lldpd, deliver, frame, listeners, send
from lab.netns import HOST
from lab.slices import devices, offered, slices
from lab.util import wait_for

CHARTS = "--bounding-set=-all,+net_admin,+sys_admin,+sys_ptrace"
VFS = {"types": ["vf"]}
one_card = pytest.mark.hardware(cards=1)


class Fabric:
    """A daemon, and what it has learnt."""

    def __init__(self, daemon, kube, hardware, stack):
        self.daemon, self.kube, self.hardware, self.stack = daemon, kube, hardware, stack
        self.marks = 0

    def lldpd(self, netns, links):
        return self.stack.enter_context(contextlib.closing(Lldpd(netns, links)))

    def leaf(self, name, *pfs, **options):
        return self.lldpd(self.hardware.switch, (pf.port.peer for pf in pfs)).start(name, **options)

    def start(self, *groups, more=",+net_raw", root=None, **config):
        """Start the daemon with the chart's capabilities. Its node has no lldpd but for `root`."""
        self.daemon.configure({"groups": list(groups), **config})
        self.daemon.wrapper = ["setpriv", "--no-new-privs", "--inh-caps=-all", CHARTS + more]
        self.daemon.flags |= {"lldpd-root": root, "log-level": "debug"}
        self.daemon.start()
        wait_for(lambda: slices(self.kube), "the slices")

    def deliver(self, pf, *frames):
        wait_for(lambda: pf.port.index in listeners(), "the daemon's socket")
        deliver(self.hardware, pf, *frames)

    def settle(self):
        """Wait until the daemon has published what it has heard, by a change on the last PF."""
        self.marks += 1
        last, name = self.hardware.pfs[-1], f"leaf-mark{self.marks}"
        self.deliver(last, frame(name.encode(), chassis=b"mark"))
        self.wait(last.vfs[0], name)

    def seen(self, nic):
        attributes = devices(self.kube).get(nic.name, {}).get("attributes", {})
        return attributes.get("switch"), attributes.get("switchPort")

    def wait(self, nic, switch):
        def there():
            return nic.name in offered(self.kube) and self.seen(nic)[0] == switch

        wait_for(there, lambda: f"{nic.ifname} on {switch}, and not {self.seen(nic)}")

    def replug(self, pf):
        self.hardware.set_carrier(pf, False)
        wait_for(lambda: pf.vfs[-1].name not in offered(self.kube), "the VF to close")
        self.hardware.set_carrier(pf, True)


@pytest.fixture
def fabric(daemon, kube, hardware):
    with contextlib.ExitStack() as stack:
        yield Fabric(daemon, kube, hardware, stack)


def group(name="all", select=VFS, **fields):
    return {"name": name, "select": select, **(fields or {"lldp": True})}


def test_a_claim_gets_nics_on_one_leaf(fabric, hardware, claims, pods):
    a, b, c, d = hardware.pfs
    fabric.leaf("leaf0", a)
    fabric.leaf("leaf1", b, d)
    fabric.leaf("leaf2", c)
    fabric.start(group())
    for pf, name in ((a, "leaf0"), (b, "leaf1"), (c, "leaf2"), (d, "leaf1")):
        fabric.wait(pf.vfs[1], name)
        assert fabric.seen(pf.vfs[0]) == (name, pf.port.peer)

    claim = claims.create(Request(count=4), match="nic.dra/switch")
    pods.run(claim)
    assert set(claims.devices(claim.name)) == {vf.name for vf in b.vfs + d.vfs}


@one_card
def test_a_miscabled_rail_is_named_across_a_restart_and_recovers(
    fabric, hardware, daemon, kube, control_plane
):
    def watches():
        return len(control_plane.plugin_requests("watch", resource="resourceslices"))

    def writes():
        return len(control_plane.plugin_writes_but_probes("resourceslices"))

    right, wrong = hardware.pfs
    fabric.leaf("leaf0-a", right)
    leaf = fabric.leaf("leaf1-a", wrong)
    fabric.start(group(expect={"switch": "leaf0-*"}))
    reason = (
        f"its cable leads to port {wrong.port.peer} of the switch leaf1-a, but leaf0-* is expected"
    )
    fabric.wait(right.vfs[0], "leaf0-a")
    wait_for(lambda: offered(kube) == {vf.name for vf in right.vfs}, "the rail to close")
    assert reason in json.dumps(slices(kube))
    assert reason in daemon.command("list").stdout
    check = daemon.command("check", check=False)
    assert check.returncode == 1 and reason in check.stdout

    leaf.kill()  # The next daemon hears nothing on that port.
    note, written, watched = (daemon.state_dir / "switches.json").stat(), writes(), watches()
    daemon.restart()
    wait_for(lambda: watches() > watched, "the next daemon to see the slices")
    HOST.ip("link", "set", right.ifname, "mtu", 8000)
    wait_for(lambda: devices(kube)[right.vfs[0].name]["attributes"]["maxMtu"] == 8000, "a write")
    assert wait_for(lambda: writes() - written, "its audit") == 1
    assert reason in json.dumps(slices(kube)) and fabric.seen(right.vfs[0])[0] == "leaf0-a"
    assert (daemon.state_dir / "switches.json").stat().st_mtime_ns == note.st_mtime_ns

    fabric.replug(wrong)
    leaf.start("leaf0-b")
    fabric.wait(wrong.vfs[0], "leaf0-b")


@one_card
def test_a_switch_is_forgotten_when_it_says_so_or_falls_silent(fabric, hardware):
    first, second = hardware.pfs
    polite, silent = fabric.leaf("polite", first, ttl=60000), fabric.leaf("silent", second, ttl=2)
    fabric.start(group(expect={"switch": "*"}))
    fabric.wait(first.vfs[0], "polite")
    fabric.wait(second.vfs[0], "silent")
    polite.stop()
    silent.kill()
    fabric.wait(first.vfs[0], None)
    fabric.wait(second.vfs[0], None)


@one_card
def test_the_nodes_lldpd_is_asked_from_a_container(fabric, hardware, daemon):
    """The daemon has no NET_RAW, and neither lldpcli nor the socket is in its own root."""
    pf = hardware.pfs[0]
    leaf, agent = fabric.leaf("leaf0", pf), fabric.lldpd(HOST, ["ens*", "rail*"])
    fabric.start(group(), more=",+sys_chroot,+dac_override", root=agent.root)
    daemon.wait_log("no lldpd answers, and listening needs CAP_NET_RAW")
    agent.start("node-a")
    fabric.wait(pf.vfs[0], "leaf0")
    assert fabric.seen(pf.vfs[0]) == ("leaf0", pf.port.peer)

    agent.kill()
    daemon.wait_log("cannot ask lldpd: /usr/local/sbin/lldpcli got no answer")
    leaf.kill()
    agent.start("node-a")  # It has forgotten the first port's switch.
    other = hardware.pfs[1]
    wait_for(
        lambda: deliver(hardware, other, frame(b'a"\\\xff\x1b')) or fabric.seen(other.vfs[0])[0],
        "lldpd's neighbour",
    )
    assert fabric.seen(other.vfs[0]) == ('a"\\??', "swp1")
    assert fabric.seen(pf.vfs[0])[0] == "leaf0"

    deliver(hardware, other, frame(b'a"\\\xff\x1b', ttl=0))
    fabric.wait(other.vfs[0], None)


@one_card
def test_a_switch_outlasts_the_carrier_that_lldpd_forgets_it_with(fabric, hardware, daemon):
    pf, other = hardware.pfs
    fabric.leaf("leaf0", pf)
    agent = fabric.lldpd(HOST, ["ens*", "rail*"]).start("node-a")
    fabric.start(group(), more=",+sys_chroot,+dac_override", root=agent.root)
    fabric.wait(pf.vfs[0], "leaf0")
    hardware.set_carrier(pf, False)
    HOST.ip("link", "set", other.ifname, "down")
    hardware.rename(other, "rail1")  # The daemon asks at once, before lldpd has noticed.
    HOST.ip("link", "set", other.ifname, "up")
    wait_for(lambda: "leaf0" not in agent.cli("show", "neighbors"), "lldpd to forget")
    wait_for(
        lambda: deliver(hardware, other, frame(b"leaf1")) or "leaf1" in daemon.log(), "an answer"
    )
    assert "no longer heard" not in daemon.log()


@one_card
def test_it_listens_where_lldpd_has_no_neighbour_or_pods_could_fool_it(
    fabric, hardware, plugin, claims
):
    first, second = hardware.pfs
    fabric.leaf("leaf0", first, second)
    agent = fabric.lldpd(HOST, [first.ifname]).start("node-a")
    fabric.start(group(), more=",+net_raw,+sys_chroot,+dac_override", root=agent.root)
    fabric.wait(second.vfs[0], "leaf0")
    wait_for(lambda: listeners() == {second.port.index}, "lldpd to be relied on")
    assert fabric.seen(first.vfs[0])[0] == "leaf0"
    plugin.prepare(claims.allocated(first.vfs[0].name))
    wait_for(lambda: len(listeners()) == 2, "the daemon to listen again")


@one_card
def test_whatever_a_switch_sends_stays_text(fabric, hardware, daemon):
    first, second = hardware.pfs
    fabric.start(group())
    fabric.deliver(first, frame(b"\x1b[2J\xff\xc2\x9b%s\n$(x)\0hidden", port=b"\t1/1\r\n"))
    fabric.wait(first.vfs[0], "?[2J???%s?$(x)")
    assert fabric.seen(first.vfs[0])[1] == "1/1"
    assert "\x1b" not in daemon.log()

    names = set()
    for end in (b"a", b"b"):
        fabric.deliver(second, frame("é".encode() * 120 + end, chassis=b"long"))
        name = wait_for(lambda: {fabric.seen(second.vfs[0])[0]} - names - {None}, "a name").pop()
        assert name.startswith("é" * 27) and len(name.encode()) <= 64
        names.add(name)


@one_card
def test_the_attributes_fit_the_limit_and_yield_to_a_rule(fabric, hardware, kube):
    first, second = hardware.pfs
    many = {"select": {"pfNames": [first.ifname]}, "set": {f"a{n}": n for n in range(15)}}
    own = {"select": {"pfNames": [second.ifname]}, "set": {"switchPort": 12}}
    fabric.start(group(), attributes=[many, own])
    for pf in hardware.pfs:
        fabric.deliver(pf, frame(b"leaf0"))
        fabric.wait(pf.vfs[0], "leaf0")
    assert len(devices(kube)[first.vfs[0].name]["attributes"]) == 32
    assert [fabric.seen(pf.vfs[0])[1] for pf in hardware.pfs] == ["swp1", 12]


@one_card
def test_only_the_cables_other_end_counts(fabric, hardware):
    pf = hardware.pfs[0]
    fabric.start(group(expect={"switch": "leaf*"}))
    tagged = frame(b"tagged")
    fabric.deliver(
        pf,
        frame(b"own-vf", source=pf.vfs[0].port.mac),
        frame(b"firmware", source=pf.port.mac),
        frame(b"far", to="01:80:c2:00:00:00"),
        frame(b"unicast", to=pf.port.mac),
        tagged[:12] + bytes.fromhex("81000005") + tagged[12:],
        frame(b"cut")[:-4],
    )
    send(HOST, pf.ifname, frame(b"outgoing"))
    fabric.settle()
    fabric.wait(pf.vfs[0], None)

    fabric.deliver(pf, frame(b"phone"), frame(b"leaf0"), frame(b"leaf1"))
    fabric.wait(pf.vfs[0], "leaf0")
    changes = fabric.daemon.log().count(f"{pf.ifname} leads to")
    fabric.deliver(pf, frame(b"leaf1"), frame(b"phone"), frame(b"leaf0"))
    fabric.settle()
    assert fabric.daemon.log().count(f"{pf.ifname} leads to") == changes
    fabric.deliver(pf, frame(b"leaf0", ttl=0))
    fabric.wait(pf.vfs[0], "leaf1")


@one_card
def test_a_pod_cannot_close_its_neighbours_but_a_moved_cable_does(
    fabric, hardware, daemon, plugin, claims, kube
):
    pf = hardware.pfs[0]
    fabric.start(group(expect={"switch": "leaf*"}))
    fabric.deliver(pf, frame(b"leaf0"))
    fabric.wait(pf.vfs[1], "leaf0")
    plugin.prepare(claims.allocated(pf.vfs[0].name))
    fabric.settle()

    crowd = (frame(b"crowd%d" % number) for number in range(1000))
    forged = [frame(b"leaf0", ttl=0), frame(b"wrong", chassis=b"leaf0"), frame(b"leaf9")]
    fabric.deliver(pf, *forged, *crowd)
    fabric.settle()
    assert fabric.seen(pf.vfs[1])[0] == "leaf0" and "unhealthy" not in daemon.log()

    fabric.replug(pf)
    wait_for(lambda: fabric.deliver(pf, frame(b"spine")) or "spine" in daemon.log(), "the spine")
    daemon.wait_log(
        f"{pf.vfs[0].name} is unhealthy: its cable leads to port swp1 of the switch spine"
    )
    assert pf.vfs[1].name not in offered(kube)


@pytest.mark.hardware(cards=1, vfs=0)
def test_a_port_keeps_its_switch_in_a_pod_and_under_another_name(
    fabric, hardware, plugin, claims, sandbox
):
    pf, other = hardware.pfs
    fabric.start(group(select={"types": ["pf"]}))
    fabric.deliver(pf, frame(b"leaf0"))
    fabric.wait(pf, "leaf0")
    claim, pod = claims.allocated(pf.name, config={"interface": {"name": "net1"}}), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    hardware.hide_netdev(pf)
    assert "net1" in pod.links()
    fabric.deliver(other, frame(b"leaf1"))
    fabric.wait(other, "leaf1")
    assert fabric.seen(pf)[0] == "leaf0"

    hardware.show_netdev(pf)
    plugin.unprepare(claim)
    fabric.deliver(pf, frame(b"leaf2"))
    fabric.wait(pf, "leaf2")
    HOST.ip("link", "set", pf.ifname, "down")
    hardware.rename(pf, "rail0")
    HOST.ip("link", "set", pf.ifname, "up")
    wait_for(lambda: devices(fabric.kube)[pf.name]["attributes"]["ifName"] == "rail0", "the name")
    assert fabric.seen(pf)[0] == "leaf2"
    fabric.deliver(pf, frame(b"leaf3"))
    fabric.wait(pf, "leaf3")


@one_card
def test_nothing_runs_for_ports_whose_groups_do_not_ask(fabric, hardware, daemon):
    def threads():
        return {
            task.read_text().strip()
            for task in Path(f"/proc/{daemon.process.pid}/task").glob("*/comm")
        }

    pf = hardware.pfs[0]
    fabric.start(group(lldp=False))
    assert listeners() == set() and "lldpd" not in threads()
    daemon.configure({"groups": [group(select={"pfNames": [pf.ifname]})]})
    fabric.deliver(pf, frame(b"leaf0"))
    fabric.wait(pf.vfs[0], "leaf0")
    assert listeners() == {pf.port.index} and "lldpd" in threads()
    daemon.configure({})
    fabric.wait(pf.vfs[0], None)
    assert listeners() == set() and "lldpd" not in threads()
