"""The guest's NICs: making them, reading them back from the kernel, and comparing."""

import contextlib
import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from lab.util import Json, wait_for
from lab.vm import modules
from lab.vm.guest import SHARE, Guest
from lab.vm.qemu import PFS

VFS_PER_PF = 4
SIMULATED = "/sys/bus/netdevsim/devices/netdevsim1"
VFIO_MODULES = "vfio_pci vfio_pci_core vfio_iommu_type1 vfio"

# What the kernel changes by itself. A link gets its qdisc when it first goes up.
RESTLESS_KEYS = {"ifindex", "operstate", "qdisc", "permaddr"}
RESTLESS_FLAGS = {"LOWER_UP", "NO-CARRIER", "linkdown", "tentative"}
IPOIB_QP = re.compile(r"^(..:){4}(?=(..:){15}..$)")  # new whenever the link is made
SNAPSHOT = r"""
ip -json -details -batch - <<END
address show
route show table all
rule show
neighbour show nud permanent
END
ip -json -6 rule show
cd /sys
find bus/pci/devices/*/driver -maxdepth 0 -printf '%p %l\n'
find class/infiniband/ -type l -printf '%l\n' | sed -n 's|/infiniband/.*| has an RDMA device|p'
grep -s . bus/pci/devices/*/driver_override class/infiniband/*/parent || true
"""
REMOVE_EXTRAS = f"""
for device in $(ls /sys/class/infiniband); do rdma link delete $device; done
if [ -e {SIMULATED} ]; then echo 1 >/sys/bus/netdevsim/del_device; fi
for link in /sys/devices/virtual/net/*; do
    if [ -d $link ] && [ ${{link##*/}} != lo ]; then ip link delete ${{link##*/}}; fi
done
ip rule flush
ip rule add priority 32766 table main protocol kernel
ip rule add priority 32767 table default protocol kernel
rdma system set netns shared
if [ -e /sys/module/iommufd ]; then
    rmmod {VFIO_MODULES} iommufd
    modprobe -a vfio_pci vfio_iommu_type1
fi
"""


@dataclass(frozen=True)
class Vf:
    """An igb VF."""

    pf: str
    index: int

    @property
    def link(self) -> str:
        return f"{self.pf}v{self.index}"

    @property
    def address(self) -> str:
        return f"0000:{PFS.index(self.pf) + 1:02x}:{0x10 + self.index // 4:x}.{self.index % 4 * 2}"

    @property
    def device(self) -> str:
        """Its name in the slices."""
        return "pci-" + self.address.replace(":", "-").replace(".", "-")


def vfs(pf: str, count: int = VFS_PER_PF) -> list[Vf]:
    return [Vf(pf, index) for index in range(count)]


def _steady(value: object) -> object:
    """Leave out what changes by itself, and IPv6's link-local addresses and routes."""
    if isinstance(value, dict):
        return {key: _steady(each) for key, each in value.items() if key not in RESTLESS_KEYS}
    if isinstance(value, list):
        return [_steady(each) for each in value if not _restless(each)]
    return IPOIB_QP.sub("", value) if isinstance(value, str) else value


def _restless(item: object) -> bool:
    if isinstance(item, dict):
        return str(item.get("local") or item.get("dst")).startswith(("fe80:", "ff00:"))
    return item in RESTLESS_FLAGS


class GuestHardware:
    """Two PFs with VFS_PER_PF VFs each, and what a test adds."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._standard: set[str] = set()

    def snapshot(self) -> set[str]:
        """Return the links, VFs, addresses, routes, rules, RDMA devices and drivers, as lines."""
        lines = self._guest.sh(SNAPSHOT).splitlines()
        tables = (json.loads(line) if line.startswith("[") else [line] for line in lines)
        items = (item for table in tables for item in table if not _restless(item))
        return {json.dumps(_steady(item), sort_keys=True) for item in items}

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Insist that the host is, after the block, as it was before."""
        before = self.snapshot()
        yield

        def difference() -> str:
            after = self.snapshot()
            lines = [f"- {each}" for each in before - after] + [f"+ {x}" for x in after - before]
            return "\n".join(["the host to be as it was:", *lines])

        wait_for(lambda: self.snapshot() == before, difference)

    def remove_extras(self) -> None:
        self._guest.sh(REMOVE_EXTRAS)

    def renew(self) -> None:
        """Bring back the standard hardware. VFs are slow to make, so they stay if they can."""
        self.remove_extras()
        if self.snapshot() == self._standard:
            return
        for pf in PFS:
            self._guest.qemu.set_link(pf, True)
            self.set_vf_count(pf, 0)
            self._guest.sh(f"ip link set {pf} mtu 1500 up; ip address flush {pf} scope global")
            self.set_vf_count(pf, VFS_PER_PF)
            rename = "ip link set $(ls /sys/bus/pci/devices/{0.address}/net) name {0.link}"
            self._guest.sh("\n".join(rename.format(vf) for vf in vfs(pf)))
        self.wait_carrier()
        self._standard = self.snapshot()

    def wait_carrier(self) -> None:
        """A PF loses its carrier for a while when its MTU or its number of VFs changes."""
        probe = "cat " + " ".join(f"/sys/class/net/{pf}/operstate" for pf in PFS)
        wait_for(lambda: set(self._guest.sh(probe).split()) == {"up"}, "carrier on the PFs")

    def set_vf_count(self, pf: str, count: int) -> None:
        self._guest.sh(f"echo {count} >/sys/class/net/{pf}/device/sriov_numvfs")

    def vf_count(self, pf: str) -> int:
        return int(self._guest.sh(f"cat /sys/class/net/{pf}/device/sriov_numvfs"))

    def set_vf(self, vf: Vf, settings: str) -> None:
        """Change a VF through its PF, in the words of `ip link`."""
        self._guest.sh(f"ip link set {vf.pf} vf {vf.index} {settings}")

    def unpin_mac(self, vf: Vf) -> None:
        """Make igb forget that a MAC came through the PF, which it never shows. The MAC stays."""
        mac = self.vf_settings(vf.pf, vf.index)["mac"]
        self.set_vf(vf, "mac 00:00:00:00:00:00")
        for each in ("02:00:00:00:00:ff", mac):  # Only a change reaches the PF.
            self._guest.run("ip", "link", "set", vf.link, "address", each)

    def driver(self, vf: Vf) -> str:
        return self._guest.sh(f"basename $(readlink /sys/bus/pci/devices/{vf.address}/driver)")

    def vf_settings(self, pf: str, index: int) -> Json:
        """Return what a PF says of a VF, under NicConfig's names."""
        found = self._guest.ip("link", "show", pf)[0]["vfinfo_list"][index]
        [vlan] = found["vlan_list"]
        return {
            "vlan": vlan.get("vlan", 0),
            "qos": vlan.get("qos", 0),
            "vlanProto": vlan.get("protocol", "802.1q").lower(),
            "mac": found["address"],
            "spoofCheck": found["spoofchk"],
            "trust": found["trust"],
            "minTxRateMbps": found["rate"]["min_tx"],
            "maxTxRateMbps": found["rate"]["max_tx"],
            "linkState": found["link_state"],
        }

    def add_netdevsim(self, ports: int = 1, vf_count: int = 0) -> None:
        """Add netdevsim1, with the ports sim1, sim2 and so on, which are down."""
        self._guest.sh(f"""
            echo "1 {ports}" >/sys/bus/netdevsim/new_device
            echo {vf_count} >{SIMULATED}/sriov_numvfs
            for link in $(ls {SIMULATED}/net); do
                ip link set $link name sim$(tr -d p </sys/class/net/$link/phys_port_name)
            done""")

    def add_soft_roce(self, link: str) -> str:
        """Put an RDMA device on a link, and return its name."""
        self._guest.run("rdma", "link", "add", f"rxe_{link}", "type", "rxe", "netdev", link)
        return f"rxe_{link}"

    def use_iommufd(self) -> None:
        """Add /dev/iommu, and /dev/vfio/devices beside the groups. Nothing may be on vfio yet."""
        shutil.copytree(modules.iommufd(), SHARE / "iommufd", dirs_exist_ok=True)
        self._guest.sh(f"""
            rmmod {VFIO_MODULES}
            for module in iommufd vfio vfio_iommu_type1 vfio-pci-core vfio-pci; do
                insmod /share/iommufd/$module.ko
            done""")

    def set_rdma_mode(self, mode: str) -> None:
        """The kernel allows "exclusive" only once the last pod's namespace has ended."""
        command = ("rdma", "system", "set", "netns", mode)
        wait_for(
            lambda: self._guest.run(*command, check=False).returncode == 0, f"RDMA {mode} mode"
        )
