"""`nicdra check`, with the lab's real containerd wherever that can show the case."""

import json
import os
import re
import shutil
import stat

import pytest
import yaml

from lab import tools
from lab.daemon import NICDRA, node_config
from lab.util import BUILD, CACHE, run
from lab.vm.runtimes import CRIO_VARIABLE, crio_programs

pytestmark = pytest.mark.hardware(cards=1, links=False)
CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'
CDI_ON = f"version = 2\n{CRI}enable_cdi = true\n"
CRI_2 = 'version = 3\n[plugins."io.containerd.cri.v1.runtime"]\n'
IMPORTS = "imports = ['conf.d/*.toml']\n"
K3S, RKE2 = "/var/lib/rancher/k3s", "/var/lib/rancher/rke2"
# Runs a command on a root that has the files of the folder $0 on top of the machine's.
OVERLAID = """
mount -t overlay -o "lowerdir=$0/files:/" overlay "$0/root"
for kept in /dev /proc /run /sys "$1" "$2"; do mount --rbind "$kept" "$0/root$kept"; done
shift 2
exec chroot "$0/root" "$@"
"""


class Machine:
    """A node whose PATH and containerd config are the test's."""

    def __init__(self, folder, hardware):
        self.folder, self.hardware = folder, hardware
        self.bin, self.toml = folder / "bin", folder / "containerd.toml"
        self.bin.mkdir()
        (folder / "kubelet/plugins_registry").mkdir(parents=True)
        self.install("containerd", tools.debian() / "usr/bin/containerd")
        self.toml.write_text(CDI_ON)
        self.env = {"PATH": self.bin, "NICDRA_CONTAINERD_CONFIG": self.toml}
        self.status = None

    def install(self, program, path):
        (self.bin / program).unlink(missing_ok=True)
        (self.bin / program).symlink_to(path)

    def configure(self, toml, imported=""):
        self.toml.write_text(toml.replace("conf.d", str(self.folder / "conf.d")))
        (self.folder / "conf.d").mkdir()
        (self.folder / "conf.d/extra.toml").write_text(imported)

    def add_file(self, path):
        """Return where to make a file that `check` is to see at an absolute path."""
        (self.folder / "root").mkdir(exist_ok=True)
        place = self.folder / "files" / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def stand_in(self, program, script):
        """Put a script in place of a runtime that the lab does not have."""
        (self.bin / program).unlink(missing_ok=True)
        (self.bin / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / program).chmod(0o755)

    def check(self, *flags, groups=()):
        """Return each subject's finding, as "verdict: text"."""
        config = self.folder / "config.yaml"
        config.write_text(yaml.safe_dump(node_config(groups=list(groups))))
        env = ["env", "-i", *(f"{key}={value}" for key, value in self.env.items())]
        if (self.folder / "root").exists():
            programs = (BUILD.resolve(), CACHE.resolve())
            env = ["unshare", "--mount", "sh", "-ec", OVERLAID, self.folder, *programs, *env]
        places = ["--sysfs-root", self.hardware.sys, "--kubelet-dir", self.folder / "kubelet"]
        argv = [NICDRA, "check", "-o", "json", "--config", config, *places, *flags]
        done = run(*env, *argv, check=False)
        assert done.stdout, done.stderr
        self.status = done.returncode
        return {
            each["subject"]: f"{each['verdict']}: {each['text']}"
            for each in json.loads(done.stdout)
        }

    def expect_cdi(self, pattern, *flags):
        """Check the last finding about the runtime, and the exit status."""
        found = self.check(*flags)["cdi"]
        assert re.match(pattern, found), found
        assert self.status == int(pattern.startswith("problem"))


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
        ("version = 2\n", "", "problem: .* has CDI off.*set enable_cdi = true under"),
        (CDI_ON.replace("enable", "# enable"), "", "problem: .* has CDI off"),
        ("version = 2\n" + IMPORTS, CDI_ON, r"ok: containerd 1\.7"),
        # An import that has the section replaces all of it.
        (IMPORTS + CDI_ON, f"version = 2\n{CRI}sandbox_image = 'x'\n", "problem: .* has CDI off"),
        (CDI_ON + "cdi_spec_dirs = ['/etc/cdi']\n", "", "problem: .* does not read"),
        (CDI_ON + "cdi_spec_dirs = [\n'/etc/cdi',\n'/run/cdi/',\n]\n", "", "ok: "),
        ("disabled_plugins = ['cri']\n", "", "problem: .* has its CRI plugin turned off"),
        ("version = [", "", "unknown: cannot tell"),
    ],
)
def test_cdi_in_containerd_1(machine, toml, imported, expected):
    machine.configure(toml, imported)
    machine.expect_cdi(expected)


def test_containerd_1_without_a_config_has_cdi_off(machine):
    machine.toml.unlink()
    machine.expect_cdi("unknown: .*NICDRA_CONTAINERD_CONFIG names .* which is not there")
    del machine.env["NICDRA_CONTAINERD_CONFIG"]
    os.mknod(machine.add_file("/etc/containerd/config.toml"), stat.S_IFCHR)  # hides the machine's
    machine.expect_cdi("problem: .* has CDI off.* /etc/containerd/config.toml")


@pytest.mark.parametrize(
    ("toml", "imported", "expected"),
    [
        ("version = 3\n", "", r"ok: containerd 2\."),
        ("version = 2\n", "", "ok: "),
        # What `containerd config default` wrote under 1.7 lasts through an upgrade.
        (CDI_ON.replace("true", "false"), "", "problem: .* has CDI off.*remove enable_cdi = false"),
        (CDI_ON + "cdi_spec_dirs = ['/etc/cdi']\n", "", "problem: .* does not read"),
        (f"{CRI_2}cdi_spec_dirs = ['/etc/cdi']\n", "", "problem: .* does not read"),
        ("version = 3\n" + IMPORTS, f"{CRI_2}enable_cdi = false\n", "problem: .* has CDI off"),
        # A section of version 2 means nothing in a file of version 3.
        (f"version = 3\n{CRI}enable_cdi = false\n", "", "ok: "),
        ("disabled_plugins = ['cri']\n", "", "problem: .* has its CRI plugin turned off"),
        (
            "version = 3\ndisabled_plugins = ['io.containerd.cri.v1.runtime']\n",
            "",
            "problem: .* has its CRI plugin turned off",
        ),
    ],
)
def test_cdi_in_containerd_2(machine, toml, imported, expected):
    machine.install("containerd", tools.containerd(tools.FIRST_ON_CONTAINERD_2) / "containerd")
    machine.configure(toml, imported)
    before = machine.toml.read_text()
    machine.expect_cdi(expected)
    assert machine.toml.read_text() == before


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.6.20~ds1", r"problem: containerd 1\.6\.20 takes no CDI.*upgrade it to 1\.7\.2"),
        ("v1.7.1", r"problem: containerd 1\.7\.1 takes no CDI"),
        ("v1.7.2-k3s1", r"ok: containerd 1\.7\.2 "),
        ("v2.0.0", r"problem: containerd 2\.0\.0 has CDI off"),
        ("devel", "unknown: .*containerd gave no version"),
    ],
)
def test_other_releases_of_containerd_by_stand_in(machine, version, expected):
    """As in 2.0, only `config migrate` shows that an old config has turned CDI off."""
    machine.stand_in(
        "containerd",
        f"""case $* in
        --version) echo containerd example.org/containerd/v2 {version} 0a1b ;;
        *dump) echo '  enable_cdi = true' ;;
        *migrate) echo '  enable_cdi = false' ;;
        esac""",
    )
    machine.expect_cdi(expected)


@pytest.mark.parametrize(
    ("program", "config", "editable"),
    [
        (f"{K3S}/data/current/bin", f"{K3S}/agent/etc/containerd/config.toml", "k3s's template"),
        (f"{RKE2}/bin", f"{RKE2}/agent/etc/containerd/config.toml", "RKE2's template"),
        ("/var/lib/k0s/bin", "/etc/k0s/containerd.toml", "/etc/k0s/containerd.d"),
        (
            "/snap/microk8s/current/bin",
            "/var/snap/microk8s/current/args/containerd.toml",
            "containerd-template.toml",
        ),
    ],
    ids=["k3s", "rke2", "k0s", "microk8s"],
)
def test_a_distributions_containerd_comes_before_the_one_on_the_path(
    machine, program, config, editable
):
    machine.add_file(config).write_text("version = 2\n")
    machine.expect_cdi(r"ok: containerd 1\.7")  # the user's choice holds
    del machine.env["NICDRA_CONTAINERD_CONFIG"]
    machine.expect_cdi(f"unknown: .*{program}/containerd cannot be run")
    machine.add_file(f"{program}/containerd").symlink_to((machine.bin / "containerd").readlink())
    machine.expect_cdi(f"problem: .* has CDI off.*{editable}")
    machine.add_file(config).write_text(CDI_ON)
    machine.expect_cdi("ok: ")


def test_crio_and_its_drop_ins(machine):
    if not crio_programs():
        pytest.skip(f"Debian has no CRI-O: name the folder of crio and pinns in {CRIO_VARIABLE}")
    (machine.bin / "containerd").unlink()
    machine.install("crio", crio_programs()["crio"])
    machine.expect_cdi(r"ok: CRI-O 1\.")
    drop_in = machine.add_file("/etc/crio/crio.conf.d/20-cdi.conf")
    drop_in.write_text("[crio.runtime]\ncdi_spec_dirs = ['/opt/cdi']\n")
    machine.expect_cdi("problem: CRI-O .* does not read /var/run/cdi")
    machine.expect_cdi("ok: CRI-O", "--cdi-dir", "/opt/cdi")


def test_crio_by_stand_in_and_no_runtime(machine):
    def stand_in(version, config):
        script = f"[ $1 = config ] && printf '{config}' || echo crio version {version}"
        machine.stand_in("crio", script)

    (machine.bin / "containerd").unlink()
    (machine.bin / "crio").touch()  # not executable, which must count as absent
    machine.expect_cdi("unknown: .*neither containerd nor crio is on the PATH")
    stand_in("1.27.8", "")
    machine.expect_cdi(r"problem: CRI-O 1\.27\.8 takes no CDI.*upgrade it")
    stand_in("1.28.0", r'# cdi_spec_dirs = [\n# \t"/etc/cdi",\n# ]\n')
    machine.expect_cdi("ok: CRI-O")
    stand_in("1.28.0", r'cdi_spec_dirs = [\n\t"/opt/cdi",\n]\n')
    machine.expect_cdi("problem: CRI-O .* does not read /var/run/cdi")


def test_cri_dockerd_by_stand_in_is_a_problem_unless_another_runtime_would_do(machine):
    machine.stand_in("cri-dockerd", "echo 'cri-dockerd 0.4.3 (0a1b)'")
    machine.expect_cdi(r"warning: cri-dockerd 0\.4\.3 passes no CDI")
    machine.configure("disabled_plugins = ['cri']\n")  # as Docker's package has it
    machine.expect_cdi("problem: cri-dockerd .*give the kubelet containerd 2 or CRI-O")
    machine.stand_in("cri-dockerd", "echo 'cri-dockerd 0.5.0 (0a1b)'")
    machine.expect_cdi(r"unknown: nicdra has not run under cri-dockerd 0\.5\.0")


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
