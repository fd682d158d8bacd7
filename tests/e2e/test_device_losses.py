"""A claim waits for an RDMA device, a link or a group that its device had when it was allocated."""

import json
import signal

import pytest

from lab import slices, tools
from lab.claims import RDMA_VF, Request
from lab.mishaps import rebooted
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
WAITS_FOR_RDMA = "waiting for its RDMA device"


def start(daemon, kube, hardware):
    daemon.start()
    slices.wait_published(kube, [each.name for each in hardware.vfs])


def wait_slices_name(kube, text, named):
    def agree():  # On 1.30 the kubelet deletes them while the daemon is away.
        found = kube.items("ResourceSlice")
        return found and (json.dumps(text) in json.dumps(found)) == named

    wait_for(agree, f"the slices to {'show' if named else 'drop'} {text}")


@pytest.mark.k8s("1.30", tools.MAIN)
@pytest.mark.parametrize("daemon_is", ["up", "down"])
def test_only_claims_from_before_the_loss_wait(
    daemon, node, plugin, claims, hardware, kube, daemon_is
):
    start(daemon, kube, hardware)
    early_vf, late_vf = hardware.vfs[:2]
    names = [early_vf.rdma, late_vf.rdma]
    if daemon_is == "up":
        early = claims.allocated(early_vf.name)
    else:
        daemon.kill()
    hardware.remove_rdma(early_vf)
    hardware.remove_rdma(late_vf)
    if daemon_is == "up":
        daemon.signal(signal.SIGHUP)
    else:
        early = claims.allocated(early_vf.name)
        daemon.start()
    for name in names:
        wait_slices_name(kube, name, False)
    late = claims.allocated(late_vf.name)

    assert WAITS_FOR_RDMA in plugin.refusal(early)
    daemon.restart()
    assert WAITS_FOR_RDMA in plugin.refusal(early)
    assert daemon.traces(early.uid) == []
    assert plugin.prepare(late).cdi_ids

    hardware.add_rdma(early_vf)
    daemon.signal(signal.SIGHUP)
    wait_slices_name(kube, early_vf.rdma, True)
    plugin.prepare(early)
    assert f'/{early_vf.uverbs}"' in json.dumps(daemon.specs())


def test_a_real_pod_starts_when_its_rdma_device_is_back(daemon, claims, pods, hardware, kube):
    vf = hardware.vfs[0]
    start(daemon, kube, hardware)
    daemon.kill()
    hardware.remove_rdma(vf)
    claim = claims.create(Request(select={"pciAddress": vf.address, "rdma": True}))
    pod = pods.create(claim).wait_scheduled()
    daemon.start()
    pod.wait_event(WAITS_FOR_RDMA)

    hardware.add_rdma(vf)
    daemon.signal(signal.SIGHUP)
    pod.wait_running()
    assert vf.uverbs in pod.rdma_nodes()


def test_an_rdma_class_waits_although_nothing_was_noted(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    hardware.remove_rdma(vf)
    daemon.start()
    claim = claims.allocated(vf.name, requests=[Request(device_class=RDMA_VF)])
    assert WAITS_FOR_RDMA in plugin.refusal(claim)
    assert plugin.prepare(claims.allocated(vf.name)).cdi_ids


def test_after_a_reboot_a_claim_waits_for_a_late_module(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    daemon.start()
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)
    with rebooted(daemon):
        hardware.remove_rdma(vf)
        for _ in range(2):
            daemon.start()
            assert "RDMA device" in plugin.refusal(claim)
            daemon.kill()

        hardware.add_rdma(vf)
        daemon.start()
        plugin.prepare(claim)
        assert f'/{vf.uverbs}"' in json.dumps(daemon.specs())


def test_a_lost_link_is_waited_for_but_not_with_vfio(daemon, plugin, claims, hardware, kube):
    vf, other = hardware.vfs[:2]
    daemon.configure({"groups": [{"name": "g", "select": {"types": ["vf"]}}]})
    start(daemon, kube, hardware)
    claim = claims.allocated(vf.name)
    for_vfio = claims.allocated(other.name, class_config={"attach": "vfio"})
    daemon.kill()
    driver = (vf.path / "driver").resolve().name
    for each in (vf, other):
        hardware.hide_netdev(each)
        hardware.bind(each.path, "vfio-pci")
    hardware.remove_rdma(other)
    (hardware.dev / "vfio").mkdir(exist_ok=True)
    for name in ("vfio", (other.path / "iommu_group").resolve().name):
        (hardware.dev / "vfio" / name).symlink_to("/dev/null")
    daemon.start()
    assert "waiting for its link" in plugin.refusal(claim)
    assert plugin.prepare(for_vfio).cdi_ids

    hardware.bind(vf.path, driver)
    hardware.show_netdev(vf)
    daemon.signal(signal.SIGHUP)
    wait_slices_name(kube, vf.ifname, True)
    wait_for(lambda: not plugin.prepare_all(claim)[0].error, "the claim to be served")
    [record] = [each for each in daemon.claims() if each["uid"] == claim.uid]
    assert record["devices"][0]["config"]["attach"] == "pod"


def crowding(select, count):
    own = {f"a{n}": n for n in range(count)}
    return {"attributes": [{"select": select, "set": own}]} if count else {}


def wait_dated(daemon, key, times=1):
    notes = daemon.state_dir / "published.json"
    wait_for(lambda: notes.read_text().count(f'"{key}"') >= times, f"{key} to be noted")


@pytest.mark.parametrize("attributes", [0, 26])
def test_the_number_of_attributes_does_not_decide_who_waits_for_a_link(
    daemon, plugin, claims, hardware, kube, attributes
):
    pf = hardware.pfs[0]
    hardware.set_vfs(pf, 0)
    select = {"pciAddresses": [pf.address]}
    daemon.configure({"groups": [{"name": "g", "select": select}]} | crowding(select, attributes))
    daemon.start()
    wait_for(lambda: pf.name in slices.devices(kube), "the PF")
    early = claims.allocated(pf.name)
    hardware.hide_netdev(pf)
    daemon.signal(signal.SIGHUP)
    wait_dated(daemon, "linkLostAt")
    assert "waiting for its link" in plugin.refusal(early)
    plugin.prepare(claims.allocated(pf.name))


def group(name, pf):
    defaults = {"interface": {"name": name}}
    return {"name": name, "select": {"pfNames": [pf.ifname]}, "defaults": defaults}


def interface_of(daemon, claim):
    [record] = [each for each in daemon.claims() if each["uid"] == claim.uid]
    return record["devices"][0]["config"]["interface"]["name"]


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_device_that_has_left_its_group_is_not_given_bare(
    daemon, node, plugin, claims, hardware, kube
):
    pf, name = hardware.pfs[0], hardware.pfs[0].ifname
    daemon.configure({"groups": [group("rail", pf)]})
    start(daemon, kube, hardware)
    early = claims.allocated(pf.vfs[0].name)
    hardware.rename(pf, "renamed")
    wait_dated(daemon, "leftAt", 2)
    late = claims.allocated(pf.vfs[1].name)
    assert 'it has left group "rail"' in plugin.refusal(early)
    daemon.restart()
    assert "delete the pod" in plugin.refusal(early)
    plugin.prepare(late)

    hardware.rename(pf, name)
    wait_for(lambda: not plugin.prepare_all(early)[0].error, "the claim to be served")
    assert interface_of(daemon, early) == "rail"


def test_each_claim_waits_for_the_group_of_its_own_time(daemon, plugin, claims, hardware, kube):
    pf, allocated = hardware.pfs[0], {}
    daemon.configure({})
    start(daemon, kube, hardware)
    allocated[None] = claims.allocated(pf.vfs[0].name)
    for count, name in enumerate(("one", "two", "one"), 1):
        daemon.configure({"groups": [group(name, pf)]})
        wait_dated(daemon, "leftAt", 2 * count)
        if name not in allocated:
            allocated[name] = claims.allocated(pf.vfs[1].name)
    assert 'it has left group "two"' in plugin.refusal(allocated["two"])
    for name in (None, "one"):
        plugin.prepare(allocated[name])
        assert interface_of(daemon, allocated[name]) == "one"


def test_a_renamed_group_that_the_slices_have_no_room_for(
    control_plane, daemon, plugin, claims, hardware, kube
):
    select = {"rdmaDevices": [hardware.pfs[0].rdma]}

    def configure(name):
        shared = {"name": name, "select": select, "share": {"claims": 2}}
        daemon.configure({"groups": [shared]} | crowding(select, 28))

    configure("old")
    daemon.start()
    offers = slices.shares(control_plane, hardware.pfs[0].name, 2)
    wait_for(lambda: offers[0] in slices.devices(kube), "the shares")
    assert "group" not in slices.devices(kube)[offers[0]]["attributes"]
    early = claims.allocated(offers[0])
    configure("new")
    wait_dated(daemon, "leftAt")
    assert 'it has left group "old"' in plugin.refusal(early)
    plugin.prepare(claims.allocated(offers[-1]))
