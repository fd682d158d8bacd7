"""A claim waits for an RDMA device or a link that its device had when it was allocated."""

import json
import signal
import uuid

import pytest

from lab import slices
from lab.claims import RDMA_VF, Request
from lab.netns import HOST
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
WAITS_FOR_RDMA = "waiting for its RDMA device"


def start(daemon, kube, hardware):
    daemon.start()
    slices.wait_published(kube, [each.name for each in hardware.vfs])


def wait_slices_name(kube, text, named):
    def names():
        return json.dumps(text) in json.dumps(kube.items("ResourceSlice"))

    wait_for(lambda: names() == named, f"the slices to {'show' if named else 'drop'} {text}")


@pytest.mark.k8s("1.30", "1.34")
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


def test_after_a_reboot_a_claim_waits_for_a_late_module(daemon, plugin, claims, hardware, request):
    vf, boot_id = hardware.vfs[0], "/proc/sys/kernel/random/boot_id"
    daemon.start()
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)
    daemon.kill()
    for spec in daemon.cdi_dir.iterdir():
        spec.unlink()
    (daemon.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
    HOST.run("mount", "--bind", daemon.folder / "boot_id", boot_id)
    request.addfinalizer(lambda: HOST.run("umount", boot_id))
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
