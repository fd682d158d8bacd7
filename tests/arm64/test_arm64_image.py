"""The image for amd64 and arm64: its layers, its arm64 programs, and containerd's view of it."""

import json
import os
import re
from pathlib import Path

import pytest

from lab import oci, tools
from lab.daemon import HOOK, NICDRA
from lab.kind.chart import MAKE
from lab.util import BUILD, ROOT, Service, accepts, run, scratch

NAME = "localhost/nicdra:both"
ARCHIVE = BUILD / "nicdra-image.tar"
MACHINES = {"amd64": 62, "arm64": 183}  # e_machine of ELF
PACKAGES_FROM = {"amd64": Path("/"), "arm64": BUILD / "arm64/sysroot"}
each_architecture = pytest.mark.parametrize("architecture", MACHINES)


def make_image(arches):
    run(*MAKE, os.path.relpath(ARCHIVE, ROOT), f"ARCHES={arches}", f"IMAGE={NAME}")
    return ARCHIVE


@pytest.fixture(scope="module")
def roots(in_lab):
    return oci.unpack(make_image("amd64 arm64"), scratch("image"))


def elf_files(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def emulated(roots, program, *words):
    return run("qemu-aarch64", "-L", roots["arm64"], roots["arm64"] / program, *words)


def test_image_is_reproducible_in_either_order(roots):
    first = ARCHIVE.read_bytes()
    assert make_image("arm64 amd64").read_bytes() == first


@each_architecture
def test_layer_has_only_its_own_architecture(roots, architecture):
    files = elf_files(roots[architecture])
    machines = {int.from_bytes(path.read_bytes()[18:20], "little") for path in files}
    assert machines == {MACHINES[architecture]}
    programs = {path.name for path in roots[architecture].rglob("*bin/*")}
    assert programs == {"nicdra", "nicdra-guard", "nicdra-hook"}


def test_arm64_loader_finds_every_library_in_the_layer(roots):
    root = roots["arm64"]
    drivers = {path.stem for path in root.glob("etc/libibverbs.d/*.driver")}
    assert drivers == {path.stem for path in roots["amd64"].glob("etc/libibverbs.d/*.driver")}
    assert "mlx5" in drivers
    files = [root / "usr/bin/nicdra", root / "usr/bin/nicdra-guard"]
    for driver in drivers:
        (provider,) = root.glob(f"usr/lib/*/libibverbs/lib{driver}-rdmav*.so")
        files.append(provider)
    listed = "".join(
        emulated(roots, "lib/ld-linux-aarch64.so.1", "--list", each).stdout for each in files
    )
    libraries = set(re.findall(r"\tlib\S+ => /(\S+)", listed))
    assert "lib/aarch64-linux-gnu/libibverbs.so.1" in libraries
    # qemu looks on the machine for what the layer lacks.
    assert [each for each in libraries if not (root / each).is_file()] == []


def test_arm64_files_suit_kernels_with_64_kib_pages(roots):
    headers = run("readelf", "--wide", "--program-headers", *elf_files(roots["arm64"])).stdout
    assert set(re.findall(r"^ +LOAD .* (\S+)$", headers, re.M)) == {"0x10000"}


@each_architecture
def test_layer_has_a_licence_and_a_note_for_each_library(roots, architecture):
    root = roots[architecture]
    notes = {path.name: path.read_text() for path in root.glob("var/lib/dpkg/status.d/*")}
    for name, note in notes.items():
        fields = dict(re.findall(r"^(\S+): (.*)$", note, re.M))
        assert (fields["Package"], fields["Architecture"]) == (name, architecture)
        assert fields["Version"]
        assert (root / "usr/share/doc" / name / "copyright").stat().st_size > 0
    database = f"--admindir={PACKAGES_FROM[architecture]}/var/lib/dpkg"
    listed = run("dpkg-query", database, "--listfiles", *notes).stdout.splitlines()
    libraries = {path.name for path in root.rglob("*.so*")}
    assert libraries - {os.path.basename(path) for path in listed} == set()
    for text in ("doc/nicdra/LICENSE", "doc/nicdra/NOTICE", "common-licenses/LGPL-2.1"):
        assert (root / "usr/share" / text).stat().st_size > 0


def test_arm64_hook_runs_without_libraries(roots, tmp_path):
    hook = roots["arm64"] / "usr/bin/nicdra-hook"
    done = run("qemu-aarch64", "-L", tmp_path, hook, "--version")
    assert done.stdout == run(HOOK, "--version").stdout


@pytest.mark.parametrize(
    "command", ["list", "list --all -o json", "list --all -o yaml", "topology"]
)
def test_arm64_daemon_lists_what_the_native_one_does(roots, hardware, command):
    hardware.add_card(rdma="ib")
    hardware.add_card(numa=-1, rdma=None)
    words = [*command.split(), f"--sysfs-root={hardware.sys}", f"--dev-root={hardware.dev}"]
    native, arm64 = run(NICDRA, *words), emulated(roots, "usr/bin/nicdra", *words)
    assert (arm64.stdout, arm64.stderr) == (native.stdout, native.stderr)
    assert [vf.ifname for vf in hardware.vfs if vf.ifname not in arm64.stdout] == []


@pytest.mark.parametrize("release", ["1.33", "1.34"], ids=["containerd-1.7", "containerd-2"])
@pytest.mark.parametrize("flags", ["", "--all-platforms --digests"], ids=["plain", "as-kind-does"])
def test_containerd_lists_both_and_runs_its_own(roots, release, flags):
    folder, programs = scratch("ctr"), tools.containerd(release)
    socket = folder / "sock"
    disabled = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
    (folder / "config").write_text(f"version = 2\ndisabled_plugins = {json.dumps(disabled)}\n")
    settings = [f"--{name}={folder / name}" for name in ("config", "root", "state")]
    containerd = Service(folder / "log")
    path = f"{programs}:{tools.debian()}/usr/sbin:{os.environ['PATH']}"
    containerd.spawn([programs / "containerd", f"--address={socket}", *settings], {"PATH": path})

    def ctr(*words):
        return run(programs / "ctr", f"--address={socket}", *words).stdout

    try:
        containerd.wait_until(lambda: accepts(socket), "its socket was open")
        ctr("images", "import", *flags.split(), ARCHIVE)
        assert "linux/amd64,linux/arm64" in ctr("images", "list", f"name=={NAME}")
        version = ctr("run", "--rm", NAME, "one", "nicdra", "--version")
        assert version == run(NICDRA, "--version").stdout
    finally:
        containerd.stop()
