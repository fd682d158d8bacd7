"""The sweep of tests/e2e/test_crash.py, on real and imitated VFs, and on making new ones."""

import contextlib
import itertools
import os
from pathlib import Path

import pytest

from lab import faults, slices
from lab.claims import Request, opaque
from lab.daemon import with_wrapped_hook
from lab.util import DRIVER, LabError, wait_for
from lab.vm.hardware import Vf, vfs
from lab.vm.injection import TOOL, injector_in
from lab.vm.node import PLUGIN_DIR, PROGRAMS

pytestmark = pytest.mark.skipif(
    "NICDRA_FAULTS" not in os.environ, reason="long: use make test-faults-vm"
)
SETTINGS = {
    Vf("pf0", 1): {"vlan": 100, "qos": 2, "mac": "02:00:00:00:00:07", "spoofCheck": False},
    Vf("pf1", 0): {"vlan": 101, "trust": True, "maxTxRateMbps": 300},
}
VFIO_VF = Vf("pf0", 2)
VF, MAC = Vf("pf0", 1), "02:11:22:33:44:55"
GUID_OF_ZERO_MAC = 0xFFFE000000


class GuestSweep(faults.Sweep):
    def __init__(self, guest, pod, hardware, *common):
        super().__init__(injector_in(guest), *common)
        self.guest, self.pod, self.hardware = guest, pod, hardware
        wrapper = self.injector.hook_wrapper
        self.daemon.program = with_wrapped_hook(guest, Path(PROGRAMS), wrapper, TOOL.parent)
        self.daemon.wrapper = self.injector.wrapper

    def start_daemon(self):
        self.daemon.start()

    def start_container(self, cdi_ids):
        try:
            self.pod.start(cdi_ids)
        except LabError as error:
            return str(error)
        return ""

    def has_state(self, path):
        return not self.guest.run("test", "-e", PLUGIN_DIR / "state" / path, check=False).returncode

    def check_pod(self):
        for number, (vf, settings) in enumerate(SETTINGS.items(), 1):
            assert self.hardware.vf_settings(vf.pf, vf.index).items() >= settings.items()
            assert self.pod.addresses(f"net{number}") == [f"192.0.2.{number}/24"]

    def host_state(self):
        return {*self.hardware.snapshot(), *map(str, self.daemon.leftovers())}

    def pod_state(self):
        links = [
            (name, link["address"], link["mtu"], "UP" in link["flags"], self.pod.addresses(name))
            for name, link in self.pod.links().items()
        ]
        settings = [(vf, self.hardware.vf_settings(vf.pf, vf.index)) for vf in SETTINGS]
        return set(map(str, links + settings))


class TwoVfSweep(GuestSweep):
    def renew(self):
        self.hardware.unpin_mac(VF)  # Prepare has fewer steps for a MAC that the VF did not choose.
        self._expect("host")


class VfioSweep(GuestSweep):
    def renew(self):
        self.hardware.unpin_mac(VFIO_VF)  # A pinned one needs no restoring, which hides steps.
        self._expect("host")

    def check_pod(self):
        assert self.hardware.driver(VFIO_VF) == "vfio-pci"
        assert self.hardware.vf_settings(VFIO_VF.pf, VFIO_VF.index)["vlan"] == 100

    def pod_state(self):
        settings = self.hardware.vf_settings(VFIO_VF.pf, VFIO_VF.index)
        return {self.hardware.driver(VFIO_VF), str(settings)}


@pytest.mark.parametrize("phase", faults.PHASES)
def test_a_fault_at_any_step_leaves_two_vfs_whole_or_undone(
    daemon, guest, plugin, claims, hardware, sandbox, phase
):
    first, second = SETTINGS
    hardware.set_vf(first, "vlan 7 max_tx_rate 200")  # These come back, not the defaults.
    requests = [
        Request(
            f"vf{n}", config={"interface": {"name": f"net{n}", "addresses": [f"192.0.2.{n}/24"]}}
        )
        for n in (1, 2)
    ]
    claim = claims.allocated(first.device, second.device, requests=requests)
    allocation = claims.status(claim.name)["allocation"]
    allocation["devices"]["config"][:0] = [
        opaque({"vf": settings}, source="FromClass", requests=[request.name])
        for request, settings in zip(requests, SETTINGS.values(), strict=True)
    ]
    for value in (None, allocation):  # An allocation can be replaced, but not changed.
        claims.kube.patch(
            "ResourceClaim", f"{claim.name}/status", {"status": {"allocation": value}}
        )

    rival = claims.allocated(second.device)
    steps = TwoVfSweep(guest, sandbox(), hardware, daemon, plugin, claim, rival).run(phase)
    assert any("netlink" in step for step in steps)


@pytest.mark.parametrize("phase", ["prepare", "unprepare"])
def test_a_fault_at_any_step_leaves_a_vf_on_one_driver_or_the_other(
    daemon, guest, plugin, claims, hardware, sandbox, phase
):
    claim = claims.allocated(VFIO_VF.device, class_config={"attach": "vfio", "vf": {"vlan": 100}})
    rival = claims.allocated(VFIO_VF.device)
    steps = VfioSweep(guest, sandbox(), hardware, daemon, plugin, claim, rival).run(phase)
    assert any("unbind" in step for step in steps)


class BondSweep(GuestSweep):
    def check_pod(self):
        links = self.pod.links()
        assert links["net1"]["master"] == links["net2"]["master"] == "bond0"
        assert self.pod.addresses("bond0") == ["192.0.2.1/24"]
        assert self.pod.addresses("bond0.100") == ["198.51.100.1/24"]

    def host_state(self):
        return super().host_state() | self.pod_state()  # The pod outlasts the claim.

    def pod_state(self):
        return self.pod.picture()

    def kill_while_mending(self):
        self.start_daemon()
        self._learn("attach")
        self._must("prepare", "attach")
        for number in itertools.count(1):
            self.pod.ip("link", "delete", "bond0")
            with self.injector.armed("attach", number, faults.KILL):
                error = self._do("attach")
            if not error:
                break
            self._must("attach")
        self._must("unprepare")
        print(f"mending: {number - 1} kills")
        return self.injector.steps


@pytest.mark.imitate("mlx5")
@pytest.mark.parametrize("phase", ["attach", "mend", "unprepare"])
def test_a_fault_at_any_step_leaves_a_bond_whole_or_undone(
    nics, daemon, guest, plugin, claims, hardware, sandbox, phase
):
    ports = Vf("pf0", 1), Vf("pf1", 0)
    nics.give_guids(*ports)  # Without one, each prepare would bind the driver anew.
    vlans = [{"id": 100, "addresses": ["198.51.100.1/24"]}]
    interface = {"name": "net1", "bond": {}, "addresses": ["192.0.2.1/24"], "vlans": vlans}
    claim = claims.allocated(*(vf.device for vf in ports), class_config={"interface": interface})
    rival = claims.allocated(ports[1].device)
    sweep = BondSweep(guest, sandbox(), hardware, daemon, plugin, claim, rival)
    steps = sweep.kill_while_mending() if phase == "mend" else sweep.run(phase)
    assert any("netlink" in step for step in steps)


class VfSweep(GuestSweep):
    """Of a claim that leaves the VF's link on the host."""

    nics = None

    def start_container(self, cdi_ids):
        return ""  # The hook has no part in these steps.

    def check_pod(self):
        assert self.nics.link(VF) == VF.link
        assert self.nics.personality != "mlx5" or self._guids()

    def _guids(self):
        guid = self.nics.rdma(VF) and self.nics.node_guid(VF)
        return {f"GUID {guid}"} if guid and guid != GUID_OF_ZERO_MAC else set()

    def host_state(self):
        return super().host_state() | self._guids()

    def pod_state(self):
        return {str(self.hardware.vf_settings(VF.pf, VF.index))} | self._guids()

    def kill_at_changes_to_the_vf(self, phase):
        self.start_daemon()
        steps = self._learn(phase)
        # A kill comes before its step, so the one after the last change counts too.
        changes = [n for n, step in enumerate(steps, 1) if "netlink" in step or "bind" in step]
        for number in sorted({*changes, *(n + 1 for n in changes if n < len(steps))}):
            try:
                self._trial(phase, number, faults.KILL, number % 2 == 0)
            except Exception as error:
                error.add_note(f"killed at step {number} ({steps[number - 1]})")
                raise
        print(f"{phase}: killed around {[steps[n - 1] for n in changes]}")
        return steps


@pytest.mark.imitate("mlx5", "ice")
@pytest.mark.parametrize("phase", ["prepare", "unprepare"])
def test_a_kill_leaves_a_claimed_vf_whole_or_undone(
    nics, daemon, guest, plugin, claims, hardware, phase
):
    nics.delay(None, reset=0)
    config = {"vf": {"mac": MAC}} if nics.personality == "ice" else {}
    claim = claims.allocated(VF.device, class_config=config | {"attach": "none"})
    sweep = VfSweep(
        guest,
        None,
        hardware,
        daemon,
        plugin,
        claim,
        claims.allocated(VF.device, config={"attach": "none"}),
    )
    sweep.nics = nics
    steps = sweep.kill_at_changes_to_the_vf(phase)
    assert any("unbind" in step for step in steps) == (nics.personality == "mlx5")


@pytest.mark.imitate("mlx5", "infiniband")
def test_a_kill_does_not_keep_a_new_vf_from_its_guid(
    nics, daemon, guest, hardware, kube, monkeypatch
):
    injector = injector_in(guest)
    daemon.wrapper = injector.wrapper
    monkeypatch.setitem(faults.THREADS, "set-up", "pf-setup")
    vf = Vf("pf0", 0)
    groups = [{"name": "g", "select": {"pfNames": ["pf0"]}, "pf": {"numVfs": 1}}]

    def begin():
        guest.sh(f"rm -f /var/lib/kubelet/plugins/{DRIVER}/state/pf-originals.json")
        if nics.personality == "infiniband":  # New VFs would get the old ones' GUIDs.
            for kind in ("node_guid", "port_guid"):
                hardware.set_vf(vf, f"{kind} {':'.join(['ff'] * 8)}")
        hardware.set_vf_count("pf0", 0)

    def finish():
        kube.delete("ResourceSlice")  # The last daemon's would pass for this one's.
        daemon.start(groups=groups)
        slices.wait_published(kube, [each.device for each in (vf, *vfs("pf1"))])
        guid = nics.node_guid(vf)
        assert daemon.stop() == 0
        return guid

    def is_killed_at(number):
        done = daemon.log().count("set up the PF")
        with injector.armed("set-up", number, faults.KILL):
            with contextlib.suppress(LabError):  # The kill may come before it listens.
                daemon.start(groups=groups)
            wait_for(
                lambda: not daemon.running or daemon.log().count("set up the PF") > done,
                "the kill or the end",
            )
        return not daemon.running

    guids, steps = set(), []
    begin()
    while is_killed_at(len(steps) + 1):
        steps.append(injector.steps[-1])
        guids.add(finish())
        begin()
    assert guids == {nics.node_guid(vf)} != {0}
    assert any("drivers_probe" in step for step in steps)
    print(f"killed at {steps}")
