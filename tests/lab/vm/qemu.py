"""The emulated hardware: an IOMMU, and two igb NICs on one wire."""

import json
import os
import socket
import subprocess
from pathlib import Path

from lab.util import Arg, Json, LabError, Service, run
from lab.vm.image import image

PFS = ("pf0", "pf1")
TAP = "guest"
KVM_PROBE_SECONDS = 10
KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=5 intel_iommu=on iommu=pt"
    " security=selinux"  # It does nothing until a test loads a policy.
    # Under emulation these only cost time. Fixed addresses let QEMU reuse translated code.
    " mitigations=off norandmaps nokaslr init_on_alloc=0 cryptomgr.notests"
    " no_timer_check"  # A host that is busy makes the timer look broken.
)


def _machine(accelerator: str) -> list[Arg]:
    """QEMU is from a newer Debian than the host may be, so it runs on its own libraries."""
    usr = image() / "qemu/usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    return [
        *("env", f"QEMU_MODULE_DIR={libraries}/qemu", libraries / "ld-linux-x86-64.so.2"),
        *("--library-path", libraries, usr / "bin/qemu-system-x86_64"),
        *("-L", usr / "share/qemu", "-L", usr / "share/seabios", "-nodefaults", "-display", "none"),
        *("-accel", accelerator, "-cpu", "max", "-smp", 2, "-m", "3G"),
        *("-machine", "q35,kernel-irqchip=split", "-device", "intel-iommu,intremap=on"),
        *("-kernel", image() / "vmlinuz"),
    ]


def _kvm_works() -> bool:
    """Whether a kernel boots, as far as its missing disk. In some VMs KVM opens and then hangs."""
    if not {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
        return False  # A /dev/kvm that has no processor support behind it is not worth the risk.
    probe = [
        *_machine("kvm"),
        "-no-reboot",
        "-serial",
        "stdio",
        "-append",
        "console=ttyS0 panic=-1",
    ]
    try:
        return "mount root" in run(*probe, check=False, timeout=KVM_PROBE_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return False


def _accelerator() -> str:
    choice = os.environ.get("NICDRA_VM_ACCEL") or ("kvm" if _kvm_works() else "tcg")
    if choice not in ("kvm", "tcg"):
        raise LabError(f"NICDRA_VM_ACCEL is {choice!r}: use kvm or tcg")
    return "kvm" if choice == "kvm" else "tcg,thread=multi"


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


class Qemu(Service):
    """One guest. Its log is the console; writes to its disk last until QEMU ends."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "console.log")
        self.monitor = folder / "qmp"

    def start(self, share: Path, second_disk: Path) -> None:
        """Boot into `share`/init, with the guest's uplink on the tap device TAP."""
        folder = f"local,path={_escaped(share)},security_model=none,readonly=on"
        argv = [
            *_machine(_accelerator()),
            *("-initrd", image() / "initrd", "-append", KERNEL_OPTIONS, "-serial", "stdio"),
            *("-qmp", f"unix:{_escaped(self.monitor)},server=on,wait=off"),
            *("-drive", f"file={_escaped(image())}/root.img,format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={_escaped(second_disk)},format=raw,if=virtio,readonly=on"),
            *("-virtfs", f"{folder},mount_tag=share"),
            *("-netdev", f"tap,id=uplink,ifname={TAP},script=no,downscript=no"),
            *("-device", "virtio-net-pci,netdev=uplink,romfile="),
        ]
        for number, pf in enumerate(PFS):
            argv += ["-device", f"pcie-root-port,id=port{number},chassis={number + 1}"]
            argv += ["-netdev", f"hubport,id=wire{number},hubid=0"]
            argv += ["-device", f"igb,id={pf},bus=port{number},netdev=wire{number},romfile="]
        self.spawn(argv)

    def command(self, name: str, arguments: Json | None = None) -> None:
        """Run a QMP command."""
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
            connection.settimeout(60)
            connection.connect(str(self.monitor))
            for request in ("qmp_capabilities", {}), (name, arguments or {}):
                connection.sendall(
                    json.dumps({"execute": request[0], "arguments": request[1]}).encode()
                )
                while "return" not in (reply := json.loads(replies.readline())):
                    if "error" in reply:
                        raise LabError(f"QEMU refused {name}: {reply['error']['desc']}")

    def set_link(self, pf: str, up: bool) -> None:
        """Plug in or pull a PF's cable."""
        self.command("set_link", {"name": pf, "up": up})
