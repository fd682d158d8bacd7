"""A kill or an error at each step of prepare, attach and unprepare. See docs/reliability.md."""

import contextlib
import errno
import itertools
import json

import grpc
import pytest

from lab import dhcp, faults, rich
from lab.configfs import default_class
from lab.netns import HOST
from lab.sandbox_sweep import SandboxSweep
from lab.util import run

pytestmark = pytest.mark.hardware(cards=1)
# If the sweep saw none of one of these, it would have gone blind to a kind of step.
EXPECTED_CALLS = {
    "prepare": ("open", "write", "fsync", "rename", "mkdir", "symlink"),
    "attach": ("open", "write", "rename", "mount", "send"),
    "unprepare": ("write", "fsync", "unlink", "umount", "send"),
}
PRIMARY_LINK = """
    ip link add eth0 type veth peer name far; ip link set eth0 addrgenmode none up
    ip address add 10.244.1.5/32 dev eth0; ip route add default dev eth0"""
TUNING = {
    "mac": "02:00:00:00:00:42",
    "txQueueLength": 5000,
    "gsoMaxSize": 185000,
    "groMaxSize": 185000,
    "promiscuous": True,
    "allMulticast": True,
    "ethtool": {"channels": {"rx": 2}},
}
CHILD = {"child": {"type": "macvlan", "mode": "vepa"}, "mac": "02:00:00:00:00:43"}
NARROW_ROUTE = {"destination": "198.51.100.128/25", "mtu": 1400, "advmss": 1300, "scope": 0}
FAR_ROUTE = {"destination": "172.31.0.0/24", "gateway": "198.51.100.1"}
ROUTING = {"routes": [NARROW_ROUTE, FAR_ROUTE], "mainRoutes": "subnets", "gatewayRoute": False}


class VethSweep(SandboxSweep):
    def __init__(self, pod, hardware, kube, *common):
        super().__init__(pod, hardware.vfs, *common)
        self.kube = kube
        self.traffic_class = default_class(hardware, hardware.vfs[1], 32)
        pod.run("sh", "-c", PRIMARY_LINK)

    def renew(self):
        """A kill can leave a device's folder in configfs, which holds nothing of its own."""
        for folder in self.traffic_class.parents[3].iterdir():
            if not any(folder.iterdir()):
                folder.rmdir()

    def check_pod(self):
        rich.check_pod(self.pod)
        tuned = self.pod.links()["net2"]
        assert (tuned["gro_max_size"], tuned["promiscuity"]) == (185000, 1)
        assert (tuned["address"], tuned["txqlen"]) == (TUNING["mac"], 5000)
        child = self.pod.links()["net3"]
        assert (child["address"], child["linkinfo"]["info_data"]["mode"]) == (CHILD["mac"], "vepa")
        assert self.pod.ip("route", "get", "198.51.100.9", "from", "10.244.1.5")[0]["dev"] == "eth0"
        assert self.traffic_class.read_text() == "106"
        assert not [each for each in self.pod.ip("rule") if "oif" in each]
        assert self.pod.ip("route", "list", FAR_ROUTE["destination"]) == []
        assert self.pod.ip("route", "list", "table", "all", FAR_ROUTE["destination"])
        [route] = self.pod.ip("route", "list", NARROW_ROUTE["destination"])
        assert route["metrics"] == [{"mtu": 1400, "advmss": 1300}]
        rich.wait_link_local(self.pod, "net1", "net2", "net3")

    def host_state(self):
        ours = "ipaddress.kubernetes.io/managed-by=nic.dra"
        addresses = self.kube.items("IPAddress", labelSelector=ours)
        return {
            *super().host_state(),
            f"traffic class {self.traffic_class.read_text()}",
            *(each["metadata"]["name"] for each in addresses),
        }

    def pod_state(self):
        """The child is new each time, with another index and MAC."""
        child = self.pod.links().get("net3", {})
        lines = {line for line in rich.picture(self.pod, "net1", "net2") if '"net3"' not in line}
        given = json.dumps([self.container.env, self.container.nodes, child.get("flags")])
        described = json.dumps(self.container.descriptions())
        return {*lines, given, described.replace(child.get("address", "no child"), "")}


@pytest.mark.parametrize("phase", faults.PHASES)
def test_a_fault_at_any_step_leaves_the_claim_whole_or_undone(
    daemon, plugin, claims, hardware, sandbox, kube, phase
):
    with rich.routed_rail(hardware):
        config = rich.node_config(hardware)
        job = {"rdma": {"trafficClass": 106, "memlock": "32Ki"}, "variables": {"NCCL_IB_SL": "0"}}
        config["groups"][1]["defaults"] = job | {"interface": TUNING | ROUTING}
        config["groups"][2]["defaults"] = {"rdma": {"verbs": False}, "interface": CHILD}
        config["addressPools"][0]["gateway"] = "198.51.100.1"
        daemon.configure(config)
        claim = rich.claim(claims, hardware, storage_link="net%d")
        rival = claims.allocated(hardware.vfs[1].name)
        steps = VethSweep(sandbox(), hardware, kube, daemon, plugin, claim, rival).run(phase)
    for call in EXPECTED_CALLS[phase]:
        assert any(step.startswith(call) for step in steps), call


class VerifiedSweep(SandboxSweep):
    def takes(self, step):
        """Those that save the attach state, and that add an address (RTM_NEWADDR)."""
        return faults.WHOLE or step.endswith((".attached", "protocol 0 type 20"))

    def check_pod(self):
        [description] = self.container.descriptions().values()
        assert description["addresses"] == self.pod.addresses("net1") == ["192.0.2.7/24"]
        rich.wait_link_local(self.pod, "net1")


def test_a_fault_at_any_step_of_a_verified_attach_leaves_the_link_whole_or_undone(
    daemon, plugin, claims, hardware, sandbox
):
    vf, route = hardware.vfs[0], {"destination": "203.0.113.0/24", "gateway": dhcp.SERVER}
    interface = {"name": "net1", "addresses": ["192.0.2.7/24"], "routes": [route], "verify": True}
    claim, rival = (
        claims.allocated(vf.name, config={"interface": interface}),
        claims.allocated(vf.name),
    )
    for pf in hardware.pfs:  # or their own addresses would come in the middle of it
        HOST.ip("link", "set", pf.ifname, "down")
    with contextlib.closing(dhcp.Gateway(hardware.switch)):
        steps = VerifiedSweep(sandbox(), [vf], daemon, plugin, claim, rival).run("attach")
    assert any(step.endswith(".attached") for step in steps)


class BundleSweep(SandboxSweep):
    def pod_state(self):
        held = self.daemon.state_dir.glob("owners/*/*")
        return {*self.container.nodes, *(f"{each.parent.name} {each.readlink()}" for each in held)}

    def check_pod(self):
        own, other = self.nics
        nodes = {f"/dev/infiniband/{nic.uverbs}" for nic in self.nics}
        assert self.pod_state() >= {*nodes, f"{own.name} shared", f"{other.name} bundled"}


@pytest.mark.hardware(cards=1, vfs=0)
@pytest.mark.parametrize("phase", ["prepare", "unprepare"])
def test_a_fault_at_any_step_leaves_a_bundle_whole_or_undone(
    daemon, plugin, claims, hardware, sandbox, phase
):
    share = {"claims": 2, "mode": "none"}
    group = {"name": "hca", "select": {"types": ["pf"]}, "share": share, "bundled": True}
    daemon.configure({"groups": [group]})
    own, other = hardware.pfs
    rivals = [claims.allocated(f"{own.name}-share-0") for _ in range(2)]
    rich.wait_link_local(HOST, own.ifname, other.ifname)
    steps = BundleSweep(sandbox(), hardware.pfs, daemon, plugin, *rivals).run(phase)
    assert any(f"/owners/{other.name}" in step for step in steps)


def test_a_container_restarts_on_a_full_disk(daemon, plugin, claims, hardware, sandbox):
    daemon.state_dir.mkdir(parents=True)
    run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", daemon.state_dir)
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": {"name": "net1"}})
    pod, ids = sandbox(), plugin.prepare(claim).cdi_ids
    first = pod.start(ids).descriptions()
    with pytest.raises(OSError, match="No space"):
        (daemon.state_dir / "filler").write_bytes(bytes(256 << 10))
    assert pod.start(ids).descriptions() == first
    plugin.unprepare(claim)
    assert hardware.vfs[0].ifname in HOST.links()


def test_an_unprepare_that_fails_on_a_full_disk_leaves_no_finished_attachment(
    daemon, plugin, claims, hardware, sandbox
):
    """Or else the next prepare would not make the VF's settings again."""
    daemon.state_dir.mkdir(parents=True)
    run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", daemon.state_dir)
    injector = faults.Injector(HOST, faults.build_tool())
    daemon.wrapper = injector.wrapper
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": {"name": "net1"}})
    for fails in (False, True):
        sandbox().start(plugin.prepare(claim).cdi_ids)
        with pytest.raises(OSError, match="No space"):
            (daemon.state_dir / "filler").write_bytes(bytes(256 << 10))
        steps = enumerate(injector.steps, 1)
        moving = next(n for n, step in steps if "netlink" in step) if fails else 0
        with injector.armed("unprepare", moving, faults.Fault("EIO", errno.EIO)):
            assert bool(plugin.unprepare_all(claim)[0]) == fails
        (daemon.state_dir / "filler").unlink()
    note = json.loads((daemon.state_dir / f"run/{claim.uid}/nic-0.attached").read_text())
    assert "index" in note and "finished" not in note


def test_a_refused_ethtool_setting_keeps_the_device_held(daemon, plugin, claims, hardware, sandbox):
    injector, vf = faults.Injector(HOST, faults.build_tool()), hardware.vfs[0]
    daemon.wrapper = injector.wrapper
    daemon.start()
    before = HOST.run("ethtool", "-k", vf.ifname).stdout
    config = {"interface": {"name": "net1", "ethtool": {"features": {"rx-gro": True}}}}
    claim = claims.allocated(vf.name, config=config)
    for fails in (False, True):
        sandbox().start(plugin.prepare(claim).cdi_ids)
        steps = enumerate(injector.steps, 1)
        setting = next(n for n, step in steps if "protocol 16" in step) if fails else 0
        with injector.armed("unprepare", setting, faults.Fault("EINVAL", errno.EINVAL, fails)):
            [error] = plugin.unprepare_all(claim)
    assert "stays held" in error and "restore ethtool features" in error
    plugin.unprepare(claim)
    assert HOST.run("ethtool", "-k", vf.ifname).stdout == before


def test_what_a_killed_prepare_left_goes_at_the_next_start(daemon, plugin, claims, hardware):
    """The kubelet may never come back for that claim."""
    injector = faults.Injector(HOST, faults.build_tool())
    daemon.wrapper = injector.wrapper
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    for _ in range(2):  # The first time also makes folders.
        with injector.armed("prepare", 0, faults.KILL):
            plugin.prepare(claim)
        plugin.unprepare(claim)
    saving = next(n for n, step in enumerate(injector.steps, 1) if step.startswith("rename"))

    with injector.armed("prepare", saving, faults.KILL), pytest.raises(grpc.RpcError):
        plugin.prepare(claim)
    daemon.wait()
    assert daemon.traces(claim.uid)
    daemon.start()
    assert daemon.traces(claim.uid) == []


def test_a_half_attached_device_is_undone_by_the_hook_of_another(
    daemon, plugin, claims, hardware, sandbox
):
    """Only undoing the attach brings a Soft-RoCE device back, so that must come first."""
    injector = faults.Injector(HOST, faults.build_tool())
    daemon.wrap_hook(injector.hook_wrapper)
    daemon.start()
    first, second = hardware.vfs[:2]
    claim = claims.allocated(first.name, second.name, config={"interface": {"name": "net1"}})
    pod, ids = sandbox(), plugin.prepare(claim).cdi_ids
    for step in itertools.count(1):
        with injector.armed("attach", step, faults.KILL):
            assert pod.try_start(ids[1:]).error
        if second.ifname not in HOST.links():
            break
    pod.start(ids[:1])
    assert second.ifname in HOST.links()
