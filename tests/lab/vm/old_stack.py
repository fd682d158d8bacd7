"""A real Multus, CNI plugins and SR-IOV device plugin in the guest. See docs/multus.md."""

import contextlib
import lzma
import os
from collections.abc import Iterator
from pathlib import Path

from lab import multus
from lab.control_plane import ControlPlane
from lab.node import RUNTIME_SOCKET
from lab.vm.guest import SHARE, Guest, GuestService
from lab.vm.image import image
from lab.vm.runtimes import SETTINGS, THRIFTY

CNI_PROGRAMS = Path("/usr/lib/cni")
VARIABLES = {"multus": multus.V4_3, "sriov": multus.SRIOV_CNI, "bond": multus.BOND_CNI}


def _load_xfrm(guest: Guest) -> None:
    """bond-cni opens a netlink socket of that family, for which the guest's disk has no module."""
    for name in ("xfrm_algo", "xfrm_user"):
        (packed,) = image().glob(f"toolchain/usr/lib/modules/*/kernel/net/xfrm/{name}.ko.xz")
        (SHARE / f"{name}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
        guest.sh(f"[ -e /sys/module/{name} ] || insmod /share/{name}.ko")


@contextlib.contextmanager
def multus_in(guest: Guest, plane: ControlPlane, *plugins: str) -> Iterator[None]:
    """Run the guest's pods through Multus, with those of `plugins` that Debian lacks."""
    names = VARIABLES.keys() & {"multus", *plugins}
    guest.install({name: Path(os.environ[VARIABLES[name]]) for name in names}, "/opt/cni")
    guest.sh(f"ln -sf /opt/cni/* {CNI_PROGRAMS}")
    if "bond" in names:
        _load_xfrm(guest)
    multus.define_networks(plane.kube)
    path, socket = f"{SETTINGS}/cni/{multus.CONFIG_NAME}", guest.forward(RUNTIME_SOCKET)
    guest.write(path, multus.config(plane.admin_kubeconfig))
    multus.wait_in_use(socket, True)
    try:
        yield
    finally:
        guest.run("rm", path)
        multus.wait_in_use(socket, False)


@contextlib.contextmanager
def device_plugin_in(guest: Guest, config: Path) -> Iterator[None]:
    guest.install({"sriovdp": Path(os.environ[multus.DEVICE_PLUGIN])}, "/opt/sriovdp")
    guest.copy_in(config)
    guest.write("/usr/share/misc/pci.ids", "8086  Intel\n")  # it wants names, for its log
    service = GuestService("sriovdp")
    service.launch(*THRIFTY, "/opt/sriovdp/sriovdp", "-logtostderr", f"-config-file={config}")
    try:
        service.wait_until(lambda: "All servers started" in service.log(), "it served")
        yield
    finally:
        service.stop()
        service.log_path.unlink()
