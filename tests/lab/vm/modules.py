"""Kernel modules that are built apart from the image, with its toolchain, and cached."""

import functools
import hashlib
import shutil
from pathlib import Path

from lab import cache
from lab.util import run
from lab.vm.image import image

IMITATION_SOURCE = Path(__file__).with_name("module")
IOMMUFD_KBUILD = """\
export CONFIG_IOMMUFD := m
export CONFIG_VFIO_DEVICE_CDEV := y
subdir-ccflags-y := -g0 -DCONFIG_IOMMUFD_MODULE=1 -DCONFIG_IOMMUFD_DRIVER_CORE=1
subdir-ccflags-y += -DCONFIG_VFIO_DEVICE_CDEV=1 -DCONFIG_INTERVAL_TREE_SPAN_ITER=1
obj-m := iommu/iommufd/ vfio/
"""
# $0 is the toolchain and $1 the folder to build in.
MAKE = """
mount -t proc proc "$0/proc"
mount --rbind /dev "$0/dev"
mount --bind "$1" "$0/tmp"
exec chroot "$0" env -i PATH=/usr/bin:/usr/sbin sh -ec '
    make -s -j$(nproc) -C /usr/src/linux-headers-*-amd64 M=/tmp CONFIG_DEBUG_INFO_BTF_MODULES=
    find /tmp -name "*.ko" -exec strip --strip-debug {} +'
"""


def _make(source: Path, folder: Path) -> None:
    """Build in `source`, move the modules to `folder`, and delete the rest."""
    run("unshare", "--mount", "sh", "-ec", MAKE, image() / "toolchain", source, timeout=3600)
    for module in source.rglob("*.ko"):
        module.rename(folder / module.name)
    shutil.rmtree(source)


def _name(kind: str, *inputs: bytes) -> str:
    key = hashlib.sha256(b"\0".join([image().name.encode(), MAKE.encode(), *inputs]))
    return f"{kind}-{key.hexdigest()[:12]}"


def _prepare_iommufd(source: Path) -> None:
    [kernel] = image().glob("toolchain/usr/src/linux-source-*")
    for each in ("iommu", "vfio"):
        shutil.copytree(kernel / "drivers" / each, source / each)
    # The kernel has the first half of this file, but not the iterator that follows.
    _, condition, iterator = (kernel / "lib/interval_tree.c").read_text().partition("#ifdef")
    includes = "#include <linux/export.h>\n#include <linux/interval_tree.h>\n"
    (source / "iommu/iommufd/span.c").write_text(includes + condition + iterator)
    with (source / "iommu/iommufd/Makefile").open("a") as makefile:
        makefile.write("iommufd-y += span.o driver.o\n")
    (source / "Kbuild").write_text(IOMMUFD_KBUILD)


@functools.cache
def iommufd() -> Path:
    """Return a folder with iommufd and a vfio that uses it, which Debian leaves out."""

    def build(folder: Path) -> None:
        _prepare_iommufd(folder / "source")
        _make(folder / "source", folder)

    return cache.cached(_name("iommufd", IOMMUFD_KBUILD.encode()), build)


@functools.cache
def imitation() -> Path:
    """Return the module of imitated NICs. The first call for its source builds it, as root."""

    def build(folder: Path) -> None:
        _make(shutil.copytree(IMITATION_SOURCE, folder / "source"), folder)

    sources = (each.read_bytes() for each in sorted(IMITATION_SOURCE.iterdir()))
    return cache.cached(_name("imitation", *sources), build) / "imitation.ko"
