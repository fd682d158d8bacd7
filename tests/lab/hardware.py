"""Made-up NICs: a sysfs and /dev tree for the daemon, with a real veth behind each netdev.

The tree is plain files. It does not follow what happens to a veth, so a netdev that has moved
into a pod stays listed until a test calls `hide_netdev`.
"""

import itertools
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from lab.netns import HOST
from lab.switch import Port, Switch
from lab.tree import MISC_MAJOR, VERBS_MAJOR, Tree, link, write
from lab.util import scratch

BUSES = (0x3B, 0xD8, 0x5E, 0xAF, 0x1A, 0x86, 0x4C, 0x9B)  # of each card in turn
BRIDGE = ("10b5", "8747", "060400")
GPU = ("10de", "2330", "030200")
_indexes = itertools.count(1000, 2)  # high, so that a link keeps its index in a pod


@dataclass(frozen=True)
class Model:
    vendor: str
    devices: tuple[str, str]  # of the PF and of its VFs
    drivers: tuple[str, str]
    pci_class: str
    gbps: int


MODELS = {  # by RDMA protocol
    "roce": Model("15b3", ("101d", "101e"), ("mlx5_core", "mlx5_core"), "020000", 100),
    "ib": Model("15b3", ("101b", "101c"), ("mlx5_core", "mlx5_core"), "020700", 200),
    None: Model("8086", ("159b", "1889"), ("ice", "iavf"), "020000", 25),
}


@dataclass(eq=False)
class Nic:
    """One PCI function."""

    path: Path  # its folder in the tree
    protocol: str | None  # a key of MODELS
    numa: int
    port: Port
    linked: bool  # whether a veth stands behind it
    pf: "Nic | None" = field(default=None, repr=False)
    vfs: "list[Nic]" = field(default_factory=list, repr=False)
    gpu: str | None = None  # the address of the GPU on its PCIe switch
    rdma: str | None = None  # such as "mlx5_2"
    uverbs: str | None = None  # such as "uverbs3"; on purpose not the same number

    @property
    def address(self) -> str:
        return self.path.name

    @property
    def name(self) -> str:
        """Its name in the slices."""
        return "pci-" + self.address.replace(":", "-").replace(".", "-")

    @property
    def ifname(self) -> str:
        return self.port.name

    @property
    def pcie_root(self) -> str:
        return next(part for part in self.path.parts if part.startswith("pci0000:"))


class Hardware(Tree):
    """A machine with two NUMA nodes and no cards yet. Give `sys` and `dev` to the daemon.

    Two that exist at once need different interface name prefixes, or different cards. With a
    `first_index` below 1000, its links have the same indexes and MACs in every run.
    """

    def __init__(self, prefix: str = "ens", first_index: int = 0, first_card: int = 0) -> None:
        self.folder = scratch("hw")
        super().__init__(self.folder)
        self.prefix = prefix
        self.pfs: list[Nic] = []
        self.switch = Switch()
        self._cards = first_card
        self._indexes = itertools.count(first_index, 2) if first_index else _indexes
        self._rdma_numbers = itertools.count()
        nodes = self.sys / "devices/system/node"
        write(nodes, {"online": "0-1", "possible": "0-1"})
        for node, distance in enumerate(("10 21", "21 10")):  # a CPU each, to fit any machine
            write(nodes / f"node{node}", {"cpulist": node, "distance": distance})

    @classmethod
    def standard(
        cls,
        cards: int = 2,
        vfs: int = 2,
        rdma: str | None = "roce",
        links: bool = True,
        first_index: int = 0,
        first_card: int = 0,
    ) -> "Hardware":
        """Dual-port cards on alternate NUMA nodes, each with its own PCIe root and a GPU."""
        hardware = cls(first_index=first_index, first_card=first_card)
        for card in range(cards):
            hardware.add_card(numa=card % 2, vfs=vfs, rdma=rdma, links=links)
        return hardware

    @property
    def vfs(self) -> list[Nic]:
        return [vf for pf in self.pfs for vf in pf.vfs]

    def __getitem__(self, key: str) -> Nic:
        """Find a function by its name in the slices, its PCI address or its interface name."""
        nics = self.pfs + self.vfs
        return {each: nic for nic in nics for each in (nic.name, nic.address, nic.ifname)}[key]

    def add_card(
        self,
        numa: int = 0,
        ports: int = 2,
        vfs: int = 2,
        rdma: str | None = "roce",
        gpu: bool = True,
        links: bool = True,
    ) -> list[Nic]:
        """Add a card behind a PCIe switch on a new root, and return its PFs.

        `vfs` is per port, `rdma` is "roce", "ib" or None, and `links=False` saves the veths.
        """
        bus = BUSES[self._cards]
        self._cards += 1
        upstream = self.sys / f"devices/pci0000:{bus - 4:02x}"
        for hop in (bus - 4, bus - 3):
            upstream = self.add_pci(upstream / f"0000:{hop:02x}:00.0", BRIDGE, numa, "pcieport")
        slot, gpu_slot = (
            self.add_pci(upstream / f"0000:{bus - 2:02x}:{each:02x}.0", BRIDGE, numa, "pcieport")
            for each in (0, 1)
        )
        gpu_address = f"0000:{bus - 1:02x}:00.0" if gpu else None
        if gpu_address:
            self.add_pci(gpu_slot / gpu_address, GPU, numa, "nvidia")
        pfs, total = [], max(vfs, 8)
        for number in range(ports):
            port = self._port(f"{self.prefix}{self._cards}f{number}", mtu=9000, up=True)
            pf = Nic(slot / f"0000:{bus:02x}:00.{number}", rdma, numa, port, links, gpu=gpu_address)
            offset = ports + number * total - number
            write(pf.path, {"sriov_totalvfs": total, "sriov_offset": offset, "sriov_stride": 1})
            write(pf.path, {"sriov_numvfs": 0, "sriov_vf_device": MODELS[rdma].devices[1]})
            self._add_functions([pf])
            self.pfs.append(pf)
            self.set_vfs(pf, vfs)
            pfs.append(pf)
        return pfs

    def set_vfs(self, pf: Nic, count: int) -> list[Nic]:
        """Add VFs or remove the last ones, up to 8 or the card's first count; return them all."""
        if count > int((pf.path / "sriov_totalvfs").read_text()):
            raise ValueError(f"{pf.ifname} cannot have {count} VFs")
        for vf in pf.vfs[count:]:
            self.remove_nic(vf)
        first = int(pf.address[5:7], 16) << 8 | int(pf.address[-1])
        first += int((pf.path / "sriov_offset").read_text())
        added = []
        for index in range(len(pf.vfs), count):
            bus, function = divmod(first + index, 256)
            path = pf.path.with_name(f"0000:{bus:02x}:{function >> 3:02x}.{function & 7}")
            port = self._port(f"{pf.ifname}v{index}", mtu=1500, up=False)
            added.append(Nic(path, pf.protocol, pf.numa, port, pf.linked, pf, gpu=pf.gpu))
            link(path / "physfn", pf.path)
            link(pf.path / f"virtfn{index}", path)
        pf.vfs += added
        write(pf.path, {"sriov_numvfs": count})
        self._add_functions(added)
        return pf.vfs

    def _port(self, name: str, mtu: int, up: bool) -> Port:
        index = next(self._indexes)
        return Port(name, index, "02:6e:" + index.to_bytes(4, "big").hex(":"), mtu, up)

    def _add_functions(self, nics: list[Nic]) -> None:
        for nic in nics:
            model, role = MODELS[nic.protocol], int(nic.pf is not None)
            identity = (model.vendor, model.devices[role], model.pci_class)
            self.add_pci(nic.path, identity, nic.numa, model.drivers[role])
            write(nic.path, {"local_cpulist": nic.numa if nic.numa >= 0 else "0-1"})
            self.show_netdev(nic)
            if nic.protocol:
                self.add_rdma(nic)
        # Last, so that the link events find the tree complete.
        self.switch.plug(nic.port for nic in nics if nic.linked)

    def remove_nic(self, nic: Nic) -> None:
        """Take a function away, with its VFs, netdev and RDMA device."""
        for vf in list(nic.vfs):
            self.remove_nic(vf)
        for entry in nic.pf.path.glob("virtfn*") if nic.pf else []:
            if entry.readlink().name == nic.address:
                entry.unlink()
        (nic.pf.vfs if nic.pf else self.pfs).remove(nic)
        self.remove(nic.path)
        if nic.linked:
            self.switch.unplug(nic.port)

    def show_netdev(self, nic: Nic) -> None:
        """List the netdev in the tree, as `nic.port` describes it."""
        port, is_ib = nic.port, nic.protocol == "ib"
        files = {
            "address": "00:00:10:49:fe:80" + ":00" * 8 + f":{port.mac}" if is_ib else port.mac,
            "addr_len": 20 if is_ib else 6,
            "carrier": int(port.up),
            "dev_port": 0,
            "flags": "0x1003" if port.up else "0x1002",
            "ifindex": port.index,
            "iflink": port.index,
            "mtu": port.mtu,
            "operstate": "up" if port.up else "down",
            "speed": MODELS[nic.protocol].gbps * 1000,
            "type": 32 if is_ib else 1,
            "uevent": f"INTERFACE={port.name}\nIFINDEX={port.index}",
        }
        if is_ib:
            files |= {"pkey": "0xffff", "mode": "datagram"}
        self.add_class_device(nic.path, "net", port.name, files)

    def hide_netdev(self, nic: Nic) -> None:
        """Drop the netdev from the tree, as the kernel does when it moves into a pod."""
        self.remove(nic.path / "net" / nic.ifname)

    def rename(self, nic: Nic, name: str) -> None:
        """Rename the netdev: in the tree first, so that the link's event finds that complete."""
        old = nic.ifname
        self.hide_netdev(nic)
        nic.port.name = name
        self.show_netdev(nic)
        HOST.ip("link", "set", "dev", old, "name", name)

    def set_carrier(self, nic: Nic, carrier: bool) -> None:
        """Pull or plug the cable of a link that is up: in the tree, then on the veth."""
        state = {"carrier": int(carrier), "operstate": "up" if carrier else "down"}
        write(nic.path / "net" / nic.ifname, state)
        if nic.rdma:
            self.set_rdma_port(nic, carrier)
        if nic.linked:
            self.switch.set_carrier(nic.port, carrier)

    def set_rdma_port(self, nic: Nic, active: bool) -> None:
        state, physical = ("4: ACTIVE", "5: LinkUp") if active else ("1: DOWN", "3: Disabled")
        write(nic.path / f"infiniband/{nic.rdma}/ports/1", {"state": state, "phys_state": physical})

    def set_port_guid(self, nic: Nic, guid: int) -> None:
        gid = (0xFE80 << 112 | guid).to_bytes(16, "big").hex(":", 2)
        write(nic.path / f"infiniband/{nic.rdma}/ports/1", {"gids/0": gid})

    def set_switchdev(self, pf: Nic, up: bool = True) -> list[str]:
        """Give each VF a representor, and the RDMA device a port for each possible function.

        Returns the representors' names.
        """
        write(pf.path / "net" / pf.ifname, {"phys_port_name": "p0"})
        ports = [self._port(f"{pf.ifname}r{index}", 1500, up) for index in range(len(pf.vfs))]
        for index, port in enumerate(ports):
            files = {"type": 1, "flags": "0x1003" if up else "0x1002", "mtu": port.mtu}
            self.add_class_device(
                pf.path, "net", port.name, files | {"phys_port_name": f"pf0vf{index}"}
            )
        vport = {"link_layer": "Ethernet", "state": "1: DOWN", "rate": "100 Gb/sec (4X EDR)"}
        for index in range(int((pf.path / "sriov_totalvfs").read_text()) if pf.rdma else 0):
            write(pf.path / f"infiniband/{pf.rdma}/ports/{index + 2}", vport)
        if pf.linked:
            self.switch.plug(ports)
        return [port.name for port in ports]

    def add_rdma(self, nic: Nic, uverbs: int | None = None, number: int | None = None) -> None:
        """Give a function an RDMA device with its uverbs, umad and (InfiniBand) issm nodes."""
        number = next(self._rdma_numbers) if number is None else number
        uverbs = number + 1 if uverbs is None else uverbs
        nic.rdma, nic.uverbs = f"mlx5_{number}", f"uverbs{uverbs}"
        self.add_class_device(nic.path, "infiniband", nic.rdma, _rdma_files(nic))
        self.set_rdma_port(nic, True)
        verbs = (VERBS_MAJOR, 192 + uverbs)
        self.add_char_device(
            nic.path, "infiniband_verbs", nic.uverbs, verbs, ibdev=nic.rdma, abi_version=1
        )
        for offset, kind in enumerate(("umad", "issm") if nic.protocol == "ib" else ("umad",)):
            mad = (MISC_MAJOR, 256 + 2 * number + offset)
            name = f"{kind}{number}"
            self.add_char_device(nic.path, "infiniband_mad", name, mad, ibdev=nic.rdma, port=1)
        if not (self.sys / "class/misc/rdma_cm").exists():
            virtual = self.sys / "devices/virtual"
            self.add_char_device(virtual, "misc", "rdma_cm", (MISC_MAJOR, 58), abi_version=4)

    def remove_rdma(self, nic: Nic) -> None:
        for kind in ("infiniband", "infiniband_mad", "infiniband_verbs"):
            self.remove(nic.path / kind)
        nic.rdma = nic.uverbs = None

    def give_to_vfio(self, nic: Nic) -> list[str]:
        """Bind it as an administrator would. Return the group's node and the container's."""
        self.bind(nic.path, "vfio-pci")
        self.hide_netdev(nic)
        self.remove_rdma(nic)
        names = [(nic.path / "iommu_group").resolve().name, "vfio"]
        (self.dev / "vfio").mkdir(exist_ok=True)
        for name in names:
            if not (self.dev / "vfio" / name).exists():
                (self.dev / "vfio" / name).symlink_to("/dev/null")
        return [f"/dev/vfio/{name}" for name in names]

    def close(self) -> None:
        self.switch.close()
        shutil.rmtree(self.folder)


def _rdma_files(nic: Nic) -> dict[str, object]:
    guid = bytes.fromhex(f"026e0300{nic.port.index:08x}").hex(":", 2)
    is_ib = nic.protocol == "ib"
    files: dict[str, object] = {
        "fw_ver": "22.39.1002",
        "node_guid": guid,
        "node_type": "1: CA",
        "sys_image_guid": guid,
        "ports/1/link_layer": "InfiniBand" if is_ib else "Ethernet",
        "ports/1/pkeys/0": "0xffff",
        "ports/1/rate": "200 Gb/sec (4X HDR)" if is_ib else "100 Gb/sec (4X EDR)",
    }
    for index, kind in enumerate(("IB/RoCE v1",) if is_ib else ("IB/RoCE v1", "RoCE v2")):
        files[f"ports/1/gids/{index}"] = f"fe80:0000:0000:0000:{guid}"
        files[f"ports/1/gid_attrs/types/{index}"] = kind
        if not is_ib:
            files[f"ports/1/gid_attrs/ndevs/{index}"] = nic.ifname
    return files
