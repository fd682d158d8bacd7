"""Links that the daemon moves while the sandbox is made. See docs/attach.md."""

import contextlib
import json
from pathlib import Path

import pytest

from lab import faults, released, rich
from lab.claims import Request
from lab.netns import HOST
from lab.pods import container
from lab.sandbox_sweep import SandboxSweep
from lab.starting_pod import RESULTS, StartingPod
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
MOVED, RETURNED = "done with the early move", "done with the early return"
NET1 = {"interface": {"name": "net1", "addresses": ["192.0.2.7/24"]}}


@pytest.fixture(autouse=True)
def _debug_log(daemon):
    daemon.flags["log-level"] = "debug"


@pytest.fixture
def starting(kube, sandbox):
    """Makes a sandbox, and the pod that it is of."""
    with contextlib.ExitStack() as stack:

        def make():
            inside = sandbox()
            pod = stack.enter_context(contextlib.closing(StartingPod(kube, inside, inside.uid)))
            return inside, pod

        yield make


@pytest.fixture
def vf(hardware):
    return hardware.vfs[0]


@pytest.fixture
def moved(daemon, plugin, claims, starting, vf):
    """A sandbox that has `vf` early, with its claim and CDI IDs. Afterwards all must be back."""
    before = rich.picture(HOST, vf.ifname)
    daemon.start()
    inside, pod = starting()
    claim = pod.reserve(claims.allocated(vf.name, config=NET1))
    ids = plugin.prepare(claim).cdi_ids
    pod.get_network()
    daemon.wait_log(MOVED)
    assert vf.ifname not in HOST.links()
    yield inside, claim, ids
    plugin.unprepare(claim)
    assert own_lines(rich.picture(HOST, vf.ifname), vf) == own_lines(before, vf)
    assert daemon.traces(claim.uid) == []


def own_lines(picture, nic):
    """The PFs get their own addresses meanwhile."""
    return {line for line in picture if nic.ifname in line}


def early_links(inside):
    return [name for name in inside.links() if name.startswith("nic")]


def test_the_link_waits_in_the_sandbox_and_the_hook_does_not_move_it_again(moved):
    inside, _, ids = moved
    [name] = early_links(inside)
    assert "UP" not in inside.links()[name]["flags"]
    assert inside.addresses(name) == []
    # A move would reset this.
    inside.run("sh", "-c", f"echo 7 >/proc/sys/net/ipv4/conf/{name}/tag")
    inside.start(ids)
    assert inside.addresses("net1") == ["192.0.2.7/24"]
    assert inside.sysctl("ipv4/conf/net1/tag") == "7"


def test_a_pod_that_never_starts_gives_the_link_back(moved):
    inside, _, _ = moved
    assert len(early_links(inside)) == 1


def test_a_restarted_kubelet_and_a_killed_daemon_leave_the_link_there(daemon, plugin, moved):
    inside, claim, ids = moved
    daemon.restart()
    assert plugin.prepare(claim).cdi_ids == ids
    assert len(early_links(inside)) == 1
    inside.start(ids)
    assert inside.addresses("net1") == ["192.0.2.7/24"]


@pytest.mark.parametrize("commit", released.COMMITS)
def test_a_daemon_that_stops_takes_the_link_back_for_any_successor(daemon, moved, vf, commit):
    inside, _, ids = moved
    daemon.stop()
    assert vf.ifname in HOST.links()
    daemon.program = released.daemon_or_skip(commit)
    daemon.start()
    inside.start(ids)
    assert inside.addresses("net1") == ["192.0.2.7/24"]


@pytest.mark.parametrize(
    "change", ["name other", "up", "mtu 1300", "address 02:00:00:00:00:99", "netns 1"]
)
def test_the_hook_begins_anew_with_a_link_that_was_changed(moved, vf, change):
    inside, _, ids = moved
    inside.ip("link", "set", *early_links(inside), *change.split())
    inside.start(ids)
    link = inside.links()["net1"]
    assert (link["address"], link["mtu"]) == (vf.port.mac, vf.port.mtu)
    assert inside.addresses("net1") == ["192.0.2.7/24"]


@pytest.mark.parametrize(
    ("sysctl", "value"), [("ipv6/conf/{}/hop_limit", "33"), ("ipv4/conf/{}/forwarding", "1")]
)
def test_the_link_gets_the_defaults_that_the_pod_asks_for(moved, sysctl, value):
    """containerd sets a pod's sysctls after its network is up, and these reach only later links."""
    inside, _, ids = moved
    inside.run("sh", "-c", f"echo {value} >/proc/sys/net/{sysctl.format('default')}")
    inside.start(ids)
    assert inside.sysctl(sysctl.format("net1")) == value


def test_a_later_pod_of_the_claim_gets_a_link_that_no_container_has(moved, sandbox):
    inside, _, ids = moved
    other = sandbox()
    other.start(ids)
    assert other.addresses("net1") == ["192.0.2.7/24"]
    assert early_links(inside) == []


def test_links_that_the_first_container_does_not_name_go_back(
    daemon, plugin, claims, hardware, starting
):
    nics = hardware.vfs[:3]
    daemon.start()
    inside, pod = starting()
    claim = pod.reserve(
        claims.allocated(*(each.name for each in nics), config={"interface": {"name": "net1"}})
    )
    ids = plugin.prepare(claim).cdi_ids
    pod.get_network()
    daemon.wait_log(MOVED)
    inside.start(ids[:1])
    assert len(early_links(inside)) == 2
    pod.start_container()
    daemon.wait_log(RETURNED)
    assert set(inside.links()) == {"lo", "net1"}
    assert [each.ifname in HOST.links() for each in nics] == [False, True, True]
    inside.start(ids)
    assert set(inside.links()) == {"lo", "net1", "net2", "net3"}


def test_a_return_that_was_cut_short_does_not_keep_a_container_from_restarting(
    daemon, plugin, claims, hardware, starting
):
    nics = hardware.vfs[:2]
    daemon.start()
    inside, pod = starting()
    claim = pod.reserve(claims.allocated(*(each.name for each in nics)))
    ids = plugin.prepare(claim).cdi_ids
    pod.get_network()
    daemon.wait_log(MOVED)
    mounts = [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    _, pin = (each for each in mounts if claim.uid in each)
    inside.start(ids[:1])
    [tag] = early_links(inside)
    HOST.ip("link", "add", tag, "type", "bridge")  # The link cannot have its name on the host.
    pod.start_container()
    daemon.wait_log(f"{RETURNED}: ")
    HOST.ip("link", "del", tag)
    daemon.kill()
    HOST.run("umount", pin)  # as it goes with the daemon's container
    inside.start(ids[:1])
    inside.start(ids)
    daemon.start()
    plugin.unprepare(claim)
    assert {each.ifname for each in nics} <= set(HOST.links())


def test_only_a_whole_result_of_the_claims_pod_moves_a_link(
    daemon, plugin, claims, hardware, starting
):
    """Files are read in order, so the last move shows that all the others have been."""
    daemon.start()
    (inside, pod), (last_inside, last), (_, stranger) = starting(), starting(), starting()
    plugin.prepare(pod.reserve(claims.allocated(hardware.vfs[0].name)))
    plugin.prepare(last.reserve(claims.allocated(hardware.vfs[1].name)))
    plugin.prepare(stranger.reserve(claims.allocated(hardware.vfs[2].name), pod))
    stranger.get_network()
    results = [{"ifName": "lo"}, {"kind": "other"}, {"cniArgs": 7}, {"netns": "/etc/hosts"}]
    results += [{"netns": "/var/run/netns/gone"}, {"netns": None, "result": {}}]
    texts = [json.dumps(pod.result() | each) for each in results] + [json.dumps(pod.result())[:-1]]
    for number, text in enumerate(texts):
        Path(RESULTS, f"odd-{number}").write_text(text)
    last.get_network(netns=None)  # as libcni 1.1 has it
    wait_for(lambda: early_links(last_inside), "the last pod's link")
    assert early_links(inside) == []
    assert {hardware.vfs[each].ifname for each in (0, 2)} <= set(HOST.links())


@pytest.mark.parametrize("reason", ["in use", "name taken", "own mounts"])
def test_the_link_is_left_to_the_hook(daemon, plugin, claims, starting, vf, reason):
    """With its own mounts the daemon's pin would end with it, and a veth with the namespace."""
    if reason == "own mounts":
        daemon.wrapper = ["unshare", "--mount", "--propagation=slave"]
    daemon.start()
    inside, pod = starting()
    plugin.prepare(pod.reserve(claims.allocated(vf.name, config=NET1)))
    if reason == "in use":
        HOST.ip("address", "add", "198.51.100.5/24", "dev", vf.ifname)
    if reason == "name taken":
        inside.ip("link", "add", "net1", "type", "bridge")
    pod.get_network()
    daemon.wait_log(MOVED)
    assert vf.ifname in HOST.links()


def test_the_host_keeps_a_link_that_it_may_use(daemon, plugin, claims, hardware, starting):
    kept, free = hardware.vfs[:2]
    group = {"name": "kept", "select": {"pciAddresses": [kept.address]}, "takeFromHost": True}
    daemon.configure({"groups": [group, {"name": "rest", "select": {"types": ["vf"]}}]})
    daemon.start()
    _, pod = starting()
    plugin.prepare(pod.reserve(claims.allocated(kept.name, free.name)))
    pod.get_network()
    daemon.wait_log(MOVED)
    assert [each.ifname in HOST.links() for each in (kept, free)] == [True, False]


@pytest.mark.parametrize("setting", ["on", "off"])
def test_the_flag_decides_whether_the_daemon_follows_pods(
    daemon, plugin, claims, starting, vf, setting
):
    daemon.start(f"--early-move={setting}")
    plugin.prepare(starting()[1].reserve(claims.allocated(vf.name)))
    threads = [each.read_text() for each in Path(f"/proc/{daemon.process.pid}").glob("task/*/comm")]
    assert ("early-moves\n" in threads) == (setting == "on")


def test_a_real_pod_has_only_the_links_that_its_containers_name(daemon, claims, pods, hardware):
    named, unnamed = hardware.vfs[:2]
    daemon.start()
    pods.run()  # The runtime makes its folder with the first sandbox.
    one, two = (
        claims.create(Request(select={"pciAddress": nic.address}), config=config)
        for nic, config in ((named, NET1), (unnamed, None))
    )
    pod = pods.run(one, two, containers=[container("main", [one.name])])
    daemon.wait_log(RETURNED, 2)
    assert f"device {unnamed.name} has been moved early" in daemon.log()
    assert pod.sh("ls /sys/class/net").split() == ["eth0", "lo", "net1"]
    assert unnamed.ifname in HOST.links()


class EarlySweep(SandboxSweep):
    """The step between prepare and attach: the move, or with `returns` its undoing."""

    def check_pod(self):
        assert self.pod.addresses("net1") == ["192.0.2.7/24"]
        rich.wait_link_local(self.pod, "net1")

    def _await(self, action, done):
        count = self.daemon.log().count(done)
        action()
        wait_for(lambda: not self.daemon.running or self.daemon.log().count(done) > count, done)

    def cut_short(self, pod, returns, step, fault):
        self._must("prepare")
        if returns:
            self._await(pod.get_network, MOVED)
        with self.injector.armed("early", step, fault):
            self._await(*((pod.start_container, RETURNED) if returns else (pod.get_network, MOVED)))
        assert len(self.injector.steps) >= step, "the step never came"
        if step and fault is faults.KILL:
            self.daemon.wait()
            self.start_daemon()

    def run_early(self, pod, returns):
        self.start_daemon()
        self._learn("attach")
        self.cut_short(pod, returns, 0, faults.KILL)
        self._must("unprepare")
        steps = self.injector.steps
        for number, step in enumerate(steps, 1):
            for fault, goes_on in faults.trials(number):
                with faults.noting(fault, number, step, goes_on):
                    self.cut_short(pod, returns, number, fault)
                    self._check_owner()
                    self._must(*faults.PHASES[1 if goes_on else 2 :])
        return steps


@pytest.mark.parametrize("returns", [False, True], ids=["move", "return"])
def test_a_fault_at_any_step_of_an_early_move_leaves_the_link_to_the_hook(
    daemon, plugin, claims, hardware, starting, vf, returns
):
    for pf in hardware.pfs:  # or their own addresses would come in the middle of it
        HOST.ip("link", "set", pf.ifname, "down")
    HOST.ip("link", "property", "add", "dev", vf.ifname, "altname", "spare")
    inside, pod = starting()
    claim, rival = pod.reserve(claims.allocated(vf.name, config=NET1)), claims.allocated(vf.name)
    steps = EarlySweep(inside, [vf], daemon, plugin, claim, rival).run_early(pod, returns)
    for call in ("umount", "send") if returns else ("rename", "mount", "send"):
        assert any(step.startswith(call) for step in steps), call
