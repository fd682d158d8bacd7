"""The control plane, guest and node that all VM tests share."""

from lab.control_plane import ControlPlane
from lab.node import KUBELET_DIR
from lab.pods import use_new_namespace
from lab.vm import imitation
from lab.vm.guest import FOLDER, Guest
from lab.vm.hardware import GuestHardware
from lab.vm.node import PLUGIN_DIR, GuestNode, install_programs

GATES = ("ResourceHealthStatus",)  # on by default from 1.36
# A file, so that it also tells a later run against the same guest.
UNTIDY = FOLDER / "untidy"


class GuestCluster:
    """What a failed test leaves stays, to be looked at, until the next one resets the guest."""

    def __init__(self) -> None:
        self.guest = Guest()
        self.control_plane = ControlPlane(gates=GATES)
        self.hardware = GuestHardware(self.guest)
        self.nics: imitation.ImitatedNics | None = None
        self.node = GuestNode(self.guest, self.control_plane)

    def start(self) -> None:
        self.guest.boot()
        install_programs(self.guest, self.control_plane.release)
        self.control_plane.start().add_node()

    def begin(self, personality: str | None = None) -> None:
        """Get ready for one test, on igb or on NICs that imitate `personality`."""
        kube = self.control_plane.kube
        if UNTIDY.exists():
            kube.delete("Pod", gracePeriodSeconds=0)
            self.hard_reset()
            self.guest.run("rm", "-rf", KUBELET_DIR)
        UNTIDY.touch()
        kube.delete("ResourceClaim")
        kube.delete("ResourceSlice")
        # The daemon would miss the RDMA devices of the last test's hardware, and keep its faults.
        for name in ("published.json", "told-health.json", "unsent-events"):
            self.guest.run("rm", "-rf", PLUGIN_DIR / "state" / name)
        kube.delete("Event", namespace="default")
        self._renew_hardware(personality)
        use_new_namespace(self.control_plane)

    def _renew_hardware(self, personality: str | None) -> None:
        imitation.unload(self.guest, for_igb=not personality)
        self.nics = imitation.ImitatedNics(self.guest, personality) if personality else None
        if self.nics:
            self.hardware.remove_extras()
            self.nics.load()
            self.hardware.wait_carrier()
        else:
            self.hardware.renew()

    def hard_reset(self) -> None:
        """Reset the guest, and leave its node stopped."""
        self.guest.hard_reset()
        self.node.kubelet.wait()
        self.node.runtime.wait()

    def end_well(self) -> None:
        UNTIDY.unlink()

    def reset_before_next_test(self) -> None:
        """Undo, once it is needed, what only a reset can."""
        UNTIDY.touch()

    def stop(self) -> None:
        self.node.stop()
        self.control_plane.stop()
