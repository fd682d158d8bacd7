"""Devices and settings that must be refused, because granting them would quietly do harm."""

import json

import pytest

from lab.netns import HOST
from lab.tree import link

pytestmark = pytest.mark.hardware(cards=1)


def test_cni_on_a_vfio_function_follows_the_rules_of_vfio(
    daemon, plugin, claims, hardware, sandbox
):
    nics = hardware.vfs[:2]
    group = (nics[0].path / "iommu_group").resolve()
    link(group / "devices" / nics[1].address, nics[1].path)
    (nics[1].path / "iommu_group").unlink()
    link(nics[1].path / "iommu_group", group)
    for nic in nics:
        hardware.bind(nic.path, "vfio-pci")
        hardware.hide_netdev(nic)
        hardware.remove_rdma(nic)
    (hardware.dev / "vfio").mkdir(exist_ok=True)
    for name in ("vfio", group.name):
        (hardware.dev / "vfio" / name).symlink_to("/dev/null")
    daemon.configure({"groups": [{"name": "dpdk", "select": {"drivers": ["vfio-pci"]}}]})
    daemon.start()
    names, cni = [nic.name for nic in nics], {"attach": "cni"}

    assert "would give the pod nothing" in plugin.refusal(claims.allocated(*names))
    assert "allow.vfio" in plugin.refusal(claims.allocated(*names, config=cni))
    assert "IOMMU group" in plugin.refusal(claims.allocated(names[0], class_config=cni))
    whole = plugin.prepare(claims.allocated(*names, class_config=cni))
    assert set(sandbox().start(whole.cdi_ids).nodes) == {
        "/dev/vfio/vfio",
        f"/dev/vfio/{group.name}",
    }


def test_one_link_of_a_multipath_route_is_not_taken_alone(daemon, plugin, claims, hardware):
    rails, hops = hardware.vfs[:2], []
    for number, nic in enumerate(rails):
        HOST.ip("link", "set", nic.ifname, "up")
        HOST.ip("address", "add", f"10.9.{number}.2/24", "dev", nic.ifname)
        hops += ["nexthop", "via", f"10.9.{number}.1", "dev", nic.ifname]
    HOST.ip("route", "add", "10.99.0.0/16", *hops)
    daemon.configure({"groups": [{"name": "r", "select": {"types": ["vf"]}, "takeFromHost": True}]})
    daemon.start()
    assert "multipath route to 10.99.0.0/16" in plugin.refusal(claims.allocated(rails[0].name))
    plugin.prepare(claims.allocated(*(nic.name for nic in rails)))


@pytest.mark.hardware(cards=1, rdma="ib")
def test_an_idle_infiniband_vf_is_healthy_with_its_port_down(daemon, plugin, hardware):
    hardware.set_rdma_port(hardware.vfs[0], False)
    daemon.start()
    assert plugin.health()[hardware.vfs[0].name] == "Healthy"


@pytest.mark.parametrize(
    ("select", "offered"),
    [({}, False), ({"linkTypes": "ether"}, False), ({"ifNames": "cali0"}, True)],
)
def test_a_wide_selector_does_not_offer_other_pods_veths(daemon, hardware, select, offered):
    HOST.ip("link", "add", "cali0", "type", "veth", "peer", "name", "cali1")
    daemon.flags["sysfs-root"] = "/sys"
    daemon.configure({"groups": [{"name": "all", "select": select}]})
    try:
        listed = json.loads(daemon.command("list", "-o", "json").stdout)
    finally:
        HOST.ip("link", "delete", "cali0")
    assert any(each["attributes"].get("ifName") == "cali0" for each in listed) == offered
