"""The sweep of tests/e2e/test_crash.py, on two real VFs with settings made through their PFs."""

import os
import shutil
from pathlib import Path

import pytest

from lab import faults
from lab.claims import Request, opaque
from lab.daemon import with_wrapped_hook
from lab.util import LabError
from lab.vm.guest import SHARE
from lab.vm.hardware import Vf
from lab.vm.node import PLUGIN_DIR, PROGRAMS

pytestmark = pytest.mark.skipif(
    "NICDRA_FAULTS" not in os.environ, reason="long: use make test-faults-vm"
)
SETTINGS = {
    Vf("pf0", 1): {"vlan": 100, "qos": 2, "mac": "02:00:00:00:00:07", "spoofCheck": False},
    Vf("pf1", 0): {"vlan": 101, "trust": True, "maxTxRateMbps": 300},
}
VFIO_VF = Vf("pf0", 2)
TOOL = Path("/run/fault/fault")


class GuestSweep(faults.Sweep):
    def __init__(self, guest, pod, hardware, *common):
        shutil.copy(faults.build_tool(), SHARE)
        guest.run("install", "-D", "/share/fault", TOOL)
        super().__init__(faults.Injector(guest, TOOL), *common)
        self.pod, self.hardware = pod, hardware
        wrapper = self.injector.hook_wrapper
        self.daemon.program = with_wrapped_hook(guest, Path(PROGRAMS), wrapper, TOOL.parent)
        launch = self.daemon.launch
        self.daemon.launch = lambda *argv: launch(*self.injector.wrapper, *argv)

    def start_daemon(self):
        self.daemon.start()

    def start_container(self, cdi_ids):
        try:
            self.pod.start(cdi_ids)
        except LabError as error:
            return str(error)
        return ""

    def has_record(self):
        return PLUGIN_DIR / f"state/claims/{self.claim.uid}.json" in self.daemon.leftovers()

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
    steps = GuestSweep(guest, sandbox(), hardware, daemon, plugin, claim, rival).run(phase)
    assert any("netlink" in step for step in steps)


@pytest.mark.parametrize("phase", ["prepare", "unprepare"])
def test_a_fault_at_any_step_leaves_a_vf_on_one_driver_or_the_other(
    daemon, guest, plugin, claims, hardware, sandbox, phase
):
    claim = claims.allocated(VFIO_VF.device, class_config={"attach": "vfio", "vf": {"vlan": 100}})
    rival = claims.allocated(VFIO_VF.device)
    steps = VfioSweep(guest, sandbox(), hardware, daemon, plugin, claim, rival).run(phase)
    assert any("unbind" in step for step in steps)
