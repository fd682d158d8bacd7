"""Writes the pieces of a sysfs and /dev tree as the kernel lays them out."""

import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

# Majors that Linux keeps for local use: a container can hold the nodes, and they reach nothing.
VERBS_MAJOR = 120
MISC_MAJOR = 121
CLASSES = ("infiniband", "infiniband_mad", "infiniband_verbs", "misc", "net")


def write(folder: Path, files: Mapping[str, object]) -> None:
    """Write one-line attribute files; a reader never sees one half written."""
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_text(f"{value}\n")
        draft.replace(path)


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


class Tree:
    """`sys` and `dev` below one folder."""

    def __init__(self, folder: Path) -> None:
        self.sys, self.dev = folder / "sys", folder / "dev"
        self._groups = 0
        self._outside: dict[Path, list[Path]] = {}  # what to delete with a device's folder
        for name in CLASSES:
            (self.sys / "class" / name).mkdir(parents=True)
        (self.sys / "bus/pci/devices").mkdir(parents=True)
        (self.dev / "infiniband").mkdir(parents=True)
        write(self.sys, {"class/infiniband_verbs/abi_version": 6})

    def _point_at(self, device: Path, path: Path) -> None:
        link(path, device)
        self._outside.setdefault(device, []).append(path)

    def add_pci(
        self, path: Path, identity: tuple[str, str, str], numa: int, driver: str | None
    ) -> Path:
        """Add a PCI function; `identity` is its vendor, device and class, in hexadecimal."""
        vendor, device, pci_class = identity
        files = {
            "vendor": f"0x{vendor}",
            "device": f"0x{device}",
            "class": f"0x{pci_class}",
            "subsystem_vendor": f"0x{vendor}",
            "subsystem_device": "0x0001",
            "revision": "0x00",
            "numa_node": numa,
            "driver_override": "(null)",
            "uevent": f"PCI_ID={vendor.upper()}:{device.upper()}\nPCI_SLOT_NAME={path.name}",
        }
        write(path, files)
        link(path / "subsystem", self.sys / "bus/pci")
        group = self.sys / f"kernel/iommu_groups/{self._groups}"
        self._groups += 1
        link(path / "iommu_group", group)
        self._point_at(path, group / "devices" / path.name)
        self.bind(path, driver)
        self._point_at(path, self.sys / "bus/pci/devices" / path.name)
        return path

    def bind(self, path: Path, driver: str | None) -> None:
        """Bind a PCI function to another driver, or to none."""
        if (path / "driver").is_symlink():
            (path / "driver" / path.name).unlink()
            (path / "driver").unlink()
        if driver:
            self._point_at(path, self.sys / "bus/pci/drivers" / driver / path.name)
            link(path / "driver", self.sys / "bus/pci/drivers" / driver)

    def add_class_device(
        self, parent: Path, kind: str, name: str, files: Mapping[str, object]
    ) -> Path:
        """Add a device of a class such as "net" below `parent`."""
        path = parent / kind / name
        write(path, files)
        link(path / "subsystem", self.sys / "class" / kind)
        if parent.name != "virtual":
            link(path / "device", parent)
        self._point_at(path, self.sys / "class" / kind / name)
        return path

    def add_char_device(
        self, parent: Path, kind: str, name: str, number: tuple[int, int], **files: object
    ) -> Path:
        """Add a class device together with its node in /dev/infiniband."""
        major, minor = number
        node = self.dev / "infiniband" / name
        os.mknod(node, stat.S_IFCHR, os.makedev(major, minor))
        node.chmod(0o600 if kind == "infiniband_mad" else 0o666)
        files["dev"] = f"{major}:{minor}"
        files["uevent"] = f"MAJOR={major}\nMINOR={minor}\nDEVNAME=infiniband/{name}"
        path = self.add_class_device(parent, kind, name, files)
        self._outside[path].append(node)
        self._point_at(path, self.sys / f"dev/char/{major}:{minor}")
        return path

    def remove(self, path: Path) -> None:
        """Remove a folder, and the links and nodes of every device in it."""
        for device in [each for each in self._outside if each.is_relative_to(path)]:
            for entry in self._outside.pop(device):
                entry.unlink(missing_ok=True)
        shutil.rmtree(path, ignore_errors=True)
