"""Which nodes vfio comes with, on kernels that have groups, iommufd or both."""

import json

import pytest

from lab import released
from lab.daemon import NICDRA

pytestmark = pytest.mark.hardware(cards=1)
IOMMUFD = ["/dev/iommu", "/dev/vfio/devices/vfio7"]


@pytest.fixture
def vf(daemon, hardware):
    """As on Linux 6.1 and later, it has the folder vfio-dev whether or not there is iommufd."""
    vf = hardware.vfs[0]
    hardware.bind(vf.path, "vfio-pci")
    (vf.path / "vfio-dev/vfio7").mkdir(parents=True)
    group = {"name": "dpdk", "select": {"drivers": ["vfio-pci"]}, "resourceName": "a.com/b"}
    daemon.configure({"groups": [group | {"defaults": {"attach": "vfio", "env": ["pcidevice"]}}]})
    return vf


def group_nodes(vf, prefix=""):
    return [f"/dev/vfio/{prefix}{(vf.path / 'iommu_group').resolve().name}", "/dev/vfio/vfio"]


def make_nodes(hardware, vf, paths):
    for path in paths:
        node = hardware.dev / path.removeprefix("/dev/")
        node.parent.mkdir(parents=True, exist_ok=True)
        node.symlink_to("/dev/null")
    if IOMMUFD[1] in paths:
        (vf.path / "vfio-dev/vfio7/dev").write_text("1:3\n")


@pytest.mark.parametrize("kernel", ["groups", "iommufd", "groups and iommufd"])
def test_the_container_gets_what_the_kernel_has(
    daemon, plugin, claims, hardware, sandbox, vf, kernel
):
    nodes = IOMMUFD * ("iommufd" in kernel) + group_nodes(vf) * ("groups" in kernel)
    make_nodes(hardware, vf, nodes)
    daemon.start()
    container = sandbox().start(plugin.prepare(claims.allocated(vf.name)).cdi_ids)
    assert container.nodes == sorted(nodes)
    info = json.loads(container.env["PCIDEVICE_A_COM_B_INFO"])[vf.address]
    expected = dict(zip(("dev-mount", "mount"), group_nodes(vf), strict=True))
    assert info.get("vfio") == (expected if "groups" in kernel else None)


@pytest.mark.parametrize("missing", IOMMUFD)
def test_without_one_of_iommufds_nodes_the_groups_are_enough(
    daemon, plugin, claims, hardware, sandbox, vf, missing
):
    make_nodes(hardware, vf, IOMMUFD + group_nodes(vf))
    (hardware.dev / missing.removeprefix("/dev/")).unlink()
    daemon.start()
    container = sandbox().start(plugin.prepare(claims.allocated(vf.name)).cdi_ids)
    assert container.nodes == group_nodes(vf)


def test_no_iommu_mode_is_refused(daemon, plugin, claims, hardware, vf):
    make_nodes(hardware, vf, group_nodes(vf, "noiommu-"))
    daemon.start()
    assert "no-IOMMU mode" in plugin.refusal(claims.allocated(vf.name))


@pytest.mark.parametrize("commit", released.COMMITS[:1])
def test_a_claim_from_before_iommufd_starts_with_the_nodes_that_it_had(
    daemon, plugin, claims, hardware, sandbox, vf, commit
):
    make_nodes(hardware, vf, IOMMUFD + group_nodes(vf))
    daemon.program = released.daemon_or_skip(commit)
    daemon.start()
    ids = plugin.prepare(claims.allocated(vf.name)).cdi_ids
    daemon.stop()
    daemon.program = NICDRA
    daemon.start()
    assert sandbox().start(ids).nodes == group_nodes(vf)
