"""The slices and the pods' status follow the real hardware, with no restart."""

import pytest

from lab import slices
from lab.claims import Request
from lab.util import wait_for
from lab.vm.hardware import Vf, vfs


def wait_published(kube, *published):
    return slices.wait_published(kube, [vf.device for vf in published])


def test_the_slices_follow_sriov_numvfs(daemon, hardware, kube):
    daemon.start()
    vf = Vf("pf1", 2)
    found = wait_published(kube, *vfs("pf0"), *vfs("pf1"))[vf.device]["attributes"]
    expected = {
        "type": "vf",
        "vendor": "8086",
        "device": "10ca",
        "driver": "igbvf",
        "pciAddress": vf.address,
        "ifName": vf.link,
        "pfName": "pf1",
        "pfPciAddress": "0000:02:00.0",
        "vfIndex": 2,
        "linkType": "ethernet",
        "speedMbps": 1000,
        "maxMtu": 1500,
        "resource.kubernetes.io/pcieRoot": "pci0000:00",
    }
    assert {name: found.get(name) for name in expected} == expected
    assert "numaNode" not in found  # the firmware does not say

    hardware.set_vf_count("pf1", 0)
    wait_published(kube, *vfs("pf0"))
    hardware.set_vf_count("pf1", 7)
    wait_published(kube, *vfs("pf0"), *vfs("pf1", 7))


def test_a_cut_link_shows_in_the_pod_and_keeps_new_pods_away(
    daemon, guest, control_plane, claims, pods
):
    def wait_health(pod, wanted):
        def health():
            [status] = pod.status["containerStatuses"]
            found = status.get("allocatedResourcesStatus", [])
            return [each["health"] for claim in found for each in claim.get("resources", [])]

        wait_for(lambda: health() == [wanted], lambda: f"{wanted}, not {health()}")

    daemon.start()
    held = Vf("pf0", 3)
    running = pods.run(claims.create(Request(select={"pciAddress": held.address})))
    wait_health(running, "Healthy")

    guest.qemu.set_link("pf0", up=False)
    wait_health(running, "Unhealthy")
    alive, dead = ([vf.device for vf in vfs(pf)] for pf in ("pf1", "pf0"))
    stays = [] if control_plane.has("DRADeviceTaints") else [held.device]
    slices.wait_offered(control_plane, alive + stays, closed=dead)
    anywhere, waiting = claims.create(), claims.create(Request(select={"pfName": "pf0"}))
    late = pods.create(waiting)
    pods.run(anywhere)
    assert claims.devices(anywhere.name)[0] in alive
    late.wait_event("cannot allocate")

    guest.qemu.set_link("pf0", up=True)
    wait_health(running, "Healthy")
    late.wait_running()
    assert running.status["containerStatuses"][0]["restartCount"] == 0


def test_a_group_sets_its_pf_up_but_spares_vfs_in_use(
    daemon, guest, hardware, kube, prepared, sandbox
):
    def groups(**pf):
        return [{"name": "storage", "select": {"pfNames": ["pf0"]}, "pf": pf}]

    hardware.set_vf_count("pf0", 0)
    daemon.start(groups=groups(numVfs=2, mtu=9000))
    published = wait_published(kube, *vfs("pf0", 2), *vfs("pf1"))
    held = Vf("pf0", 1)
    assert published[held.device]["attributes"]["maxMtu"] == 9000
    assert [guest.links()[pf]["mtu"] for pf in ("pf0", "pf1")] == [9000, 1500]

    with prepared(held.device, config={"interface": {"name": "net1"}}) as ids:
        pod = sandbox()
        pod.start(ids)
        daemon.configure(groups=groups(numVfs=3, mtu=9000))
        daemon.wait_log("in use")
        assert hardware.vf_count("pf0") == 2
        assert "net1" in pod.links()
    wait_published(kube, *vfs("pf0", 3), *vfs("pf1"))


def test_a_purge_puts_the_pf_back(daemon, guest, hardware, kube):
    hardware.set_vf_count("pf0", 0)
    guest.ip("link", "set", "pf0", "down")
    group = {"name": "storage", "select": {"pfNames": ["pf0"]}, "pf": {"numVfs": 2, "mtu": 9000}}

    def state():
        link = guest.links()["pf0"]
        return hardware.vf_count("pf0"), link["mtu"], "UP" in link["flags"]

    daemon.start(groups=[group])
    wait_published(kube, *vfs("pf0", 2), *vfs("pf1"))
    assert daemon.stop() == 0
    assert state() == (2, 9000, True)
    daemon.command("release", "--purge")
    assert state() == (0, 1500, False)


@pytest.mark.k8s(since="1.36")
def test_vfs_rates_add_up_to_no_more_than_the_pfs_speed(daemon, hardware, claims, pods):
    rated = {"name": "rated", "select": {"pfNames": ["pf0"]}}
    daemon.start(groups=[rated | {"defaults": {"vf": {"maxTxRateMbps": 600}}}])
    first, second = (claims.create(Request(select={"group": "rated"})) for _ in range(2))
    running = pods.run(first)
    rates = [hardware.vf_settings("pf0", vf.index)["maxTxRateMbps"] for vf in vfs("pf0")]
    assert sorted(rates) == [0, 0, 0, 600]
    waiting = pods.create(second)  # three VFs are free, but only 400 of the 1000 Mb/s
    waiting.wait_event("cannot allocate")
    running.delete()
    waiting.wait_running()


def test_a_claim_is_released_while_its_pf_has_no_link(daemon, guest, hardware, prepared, sandbox):
    daemon.start()
    vf = Vf("pf0", 0)
    with hardware.unchanged():
        with prepared(vf.device, class_config={"vf": {"vlan": 100, "trust": True}}) as ids:
            sandbox().start(ids)
            guest.qemu.set_link("pf0", up=False)
            wait_for(lambda: guest.links()["pf0"]["operstate"] == "DOWN", "the carrier to go")
        guest.qemu.set_link("pf0", up=True)
        hardware.wait_carrier()
