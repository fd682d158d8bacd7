"""`nicdra check`, with the lab's real containerd wherever that can show the case."""

import json
import shutil

import pytest
import yaml

from lab import tools
from lab.daemon import NICDRA, node_config
from lab.util import run

pytestmark = pytest.mark.hardware(cards=1, links=False)
CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'
CDI_ON = f"version = 2\n{CRI}enable_cdi = true\n"


class Machine:
    """A node whose PATH and containerd config are the test's."""

    def __init__(self, folder, hardware):
        self.folder, self.hardware = folder, hardware
        self.bin, self.toml = folder / "bin", folder / "containerd.toml"
        self.bin.mkdir()
        (folder / "kubelet/plugins_registry").mkdir(parents=True)
        (self.bin / "containerd").symlink_to(tools.debian() / "usr/bin/containerd")
        self.toml.write_text(CDI_ON)
        self.status = None

    def stand_in(self, program, script):
        """Put a script in place of a runtime that the lab does not have."""
        (self.bin / program).unlink(missing_ok=True)
        (self.bin / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / program).chmod(0o755)

    def check(self, *flags, groups=()):
        """Return each subject's finding, as "verdict: text"."""
        config = self.folder / "config.yaml"
        config.write_text(yaml.safe_dump(node_config(groups=list(groups))))
        env = {"PATH": str(self.bin), "NICDRA_CONTAINERD_CONFIG": str(self.toml)}
        places = ["--sysfs-root", self.hardware.sys, "--kubelet-dir", self.folder / "kubelet"]
        argv = [NICDRA, "check", "-o", "json", "--config", config, *places, *flags]
        done = run(*argv, env=env, check=False)
        self.status = done.returncode
        return {
            each["subject"]: f"{each['verdict']}: {each['text']}"
            for each in json.loads(done.stdout)
        }


@pytest.fixture
def machine(hardware):
    folder = hardware.folder / "m"  # short, for the socket paths
    folder.mkdir()
    return Machine(folder, hardware)


def test_a_sound_node_passes(machine):
    found = machine.check()
    assert machine.status == 0
    assert set(found) == {"config", "cdi", "sockets", "hook", "iommu", "rdma", "devices"}
    assert found["devices"] == "ok: 4 of 6 to publish"
    del found["rdma"]  # depends on this machine's kernel
    assert all(text.startswith("ok: ") for text in found.values()), found


@pytest.mark.parametrize(
    ("toml", "imported", "expected"),
    [
        ("version = 2\n", "", "problem: containerd 1.7 has CDI off"),
        (CDI_ON.replace("enable", "# enable"), "", "problem: containerd 1.7 has CDI off"),
        ("version = 2\nimports = ['conf.d/*.toml']\n", CDI_ON, "ok: "),
        # In 1.7 an import that has the section replaces all of it.
        (
            f"imports = ['conf.d/*.toml']\n{CDI_ON}",
            f"version = 2\n{CRI}sandbox_image = 'x'\n",
            "problem: containerd 1.7 has CDI off",
        ),
        (CDI_ON + "cdi_spec_dirs = ['/etc/cdi']\n", "", "problem: containerd 1.7 does not read"),
        (CDI_ON + "cdi_spec_dirs = [\n'/etc/cdi',\n'/run/cdi/',\n]\n", "", "ok: "),
        ("disabled_plugins = ['cri']\n", "", "problem: containerd 1.7 has its CRI plugin turned"),
        ("version = [", "", "unknown: cannot tell"),
    ],
)
def test_cdi_in_containerd(machine, toml, imported, expected):
    machine.toml.write_text(toml.replace("conf.d", str(machine.folder / "conf.d")))
    (machine.folder / "conf.d").mkdir()
    (machine.folder / "conf.d/extra.toml").write_text(imported or "version = 2\n")
    assert machine.check()["cdi"].startswith(expected)
    assert machine.status == int(expected.startswith("problem"))


@pytest.mark.parametrize(
    ("version", "dump", "expected"),
    [
        ("1.6.20~ds1", "", "problem: containerd 1.6 has no CDI"),
        ("v2.1.4", "", "ok: containerd 2.1"),
        ("v2.0.0", "    enable_cdi = false", "problem: containerd 2.0 has CDI off"),
        ("devel", "", "unknown: "),
    ],
)
def test_other_releases_of_containerd_by_stand_in(machine, version, dump, expected):
    banner = f"containerd example.org/containerd {version} 0a1b"
    machine.stand_in("containerd", f'[ "$1" = --version ] && echo "{banner}" || echo "{dump}"')
    assert machine.check()["cdi"].startswith(expected)


def test_crio_by_stand_in_and_no_runtime(machine):
    (machine.bin / "containerd").unlink()
    (machine.bin / "crio").touch()  # not executable, which must count as absent
    assert "neither containerd nor crio is on the PATH" in machine.check()["cdi"]
    assert machine.status == 0
    machine.stand_in("crio", r"""printf '# cdi_spec_dirs = [\n# \t"/etc/cdi",\n# ]\n'""")
    assert machine.check()["cdi"].startswith("ok: CRI-O")
    machine.stand_in("crio", r"""printf 'cdi_spec_dirs = [\n\t"/opt/cdi",\n]\n'""")
    assert machine.check()["cdi"].startswith("problem: CRI-O does not read /var/run/cdi")
    assert machine.check("--cdi-dir", "/opt/cdi")["cdi"].startswith("ok: CRI-O")


def test_socket_paths(machine):
    assert machine.check("--kubelet-dir", machine.folder)["sockets"].startswith("warning: ")
    too_long = machine.folder / ("k" * 90)
    assert machine.check("--kubelet-dir", too_long)["sockets"].startswith("problem: ")
    assert machine.status == 1


def test_a_noexec_hook_folder(machine):
    mount = machine.folder / "noexec"
    mount.mkdir()
    run("mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", mount)
    try:
        found = machine.check("--hook-dir", mount / "not/yet")
    finally:
        run("umount", mount)
    assert found["hook"].startswith("problem: ")
    assert "--hook-dir" in found["hook"]


def test_a_missing_iommu_matters_only_for_vfio(machine):
    dpdk = {"name": "dpdk", "select": {"types": "vf"}, "defaults": {"attach": "vfio"}}
    assert machine.check(groups=[dpdk])["iommu"] == "ok: on"
    shutil.rmtree(machine.hardware.sys / "kernel/iommu_groups")
    assert machine.check()["iommu"].startswith("ok: off")
    assert machine.check(groups=[dpdk])["iommu"].startswith("problem: off, but group dpdk")


def test_groups_with_nothing_to_publish(machine):
    first, second = machine.hardware.pfs
    machine.hardware.set_vfs(second, 0)
    found = machine.check(
        groups=[
            {"name": "good", "select": {"pfNames": first.ifname}},
            {"name": "typo", "select": {"pfNames": "ens9f9"}},
            {"name": "parent", "select": {"ifNames": first.ifname}},
            {"name": "later", "select": {"pfNames": second.ifname}, "pf": {"numVfs": 2}},
            {"name": "rack", "select": {}, "nodeSelector": {"rack": "a"}},
        ]
    )
    assert found["group good"] == "ok: 2 to publish"
    assert found["group typo"].startswith("warning: selects nothing")
    assert f"({first.name}: has VFs" in found["group parent"]
    assert found["group later"].startswith("unknown: nothing to publish until")
    assert found["group rack"].startswith("unknown: it has a nodeSelector")
    assert machine.status == 0
    assert (second.path / "sriov_numvfs").read_text().strip() == "0"
