"""Prepare and unprepare on VFs that behave as mlx5's, Intel's and InfiniBand's do."""

import errno
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.node import CDI_DIR
from lab.util import LabError, wait_for
from lab.vm.hardware import Vf, vfs
from lab.vm.imitation import HELD
from lab.vm.traffic import ping

VF, FAR = Vf("pf0", 1), Vf("pf1", 0)
MAC, OTHER_MAC, ZERO_MAC = "02:11:22:33:44:55", "02:11:22:33:44:66", "00:00:00:00:00:00"
GUID, NO_GUID = "02:00:00:00:00:00:00:07", (0, 2**64 - 1)
IN_POD = {"interface": {"name": "net1", "addresses": ["192.0.2.1/24"]}}


def guid_from(mac):
    digits = mac.replace(":", "")
    return int(f"{digits[:6]}fffe{digits[6:]}", 16)


def link_mac(guest, vf):
    return guest.sh(f"cat /sys/bus/pci/devices/{vf.address}/net/*/address")


def may_change_mac(guest, vf):
    mac = link_mac(guest, vf)
    try:
        guest.sh(f"for mac in {OTHER_MAC} {mac}; do ip link set {vf.link} address $mac; done")
    except LabError:
        return False
    return True


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.mark.quick
@pytest.mark.imitate("mlx5")
def test_a_roce_vf_has_a_node_guid_for_as_long_as_it_is_claimed(
    nics, daemon, guest, hardware, prepared, sandbox, peer
):
    peer(FAR, "192.0.2.2/24")
    guest.ip("link", "set", VF.link, "mtu", 1400)
    own = link_mac(guest, VF)
    daemon.start()
    for settings, mac in (({}, own), ({"vf": {"mac": MAC}}, MAC)):
        with hardware.unchanged(), prepared(VF.device, class_config=IN_POD | settings) as ids:
            assert nics.node_guid(VF) == guid_from(mac)
            pod = sandbox()
            pod.start(ids, ping("192.0.2.2"))
            assert (pod.links()["net1"]["address"], pod.links()["net1"]["mtu"]) == (mac, 1400)
        assert nics.node_guid(VF) == guid_from(ZERO_MAC)  # the nearest to none that mlx5 has


@pytest.mark.imitate("mlx5")
def test_a_driver_starts_again_only_where_that_is_needed_and_harmless(
    nics, daemon, guest, hardware, plugin, claims, prepared
):
    ready, half, used = vfs("pf0", 3)
    nics.give_guids(ready)
    hardware.set_vf(half, f"mac {MAC}")  # Its driver has not seen that.
    guest.sh(f"ip address add 192.0.2.9/24 dev {used.link}; ip link set {used.link} up")
    daemon.start(groups=[{"name": "g", "select": {"pfNames": ["pf0"]}, "takeFromHost": True}])
    nics.clear_counts()
    with hardware.unchanged():
        claim = claims.allocated(ready.device, half.device, used.device, config={"attach": "none"})
        for _ in range(2):
            plugin.prepare(claim)
        assert (link_mac(guest, half), nics.node_guid(half)) == (MAC, guid_from(MAC))
        plugin.unprepare(claim)
    assert [nics.counts(vf)["bind"] for vf in (ready, half, used)] == [0, 1, 0]
    assert nics.counts()["set_vf_mac"] == 0
    assert "would cut off the host" in daemon.log()


@pytest.mark.imitate("mlx5")
def test_the_spec_waits_for_the_rdma_devices_of_all_vfs_and_for_their_names(
    nics, daemon, guest, plugin, claims, background
):
    chosen = vfs("pf0", 3)
    nics.delay(None, rename=0)
    names = [nics.rdma(vf) for vf in chosen]
    daemon.start()
    claim = claims.allocated(*(vf.device for vf in chosen), config={"env": ["nccl"]})
    nics.delay(None, rdma=HELD, rename=HELD)
    nics.clear_counts()
    call = background(plugin.prepare, claim)
    wait_for(lambda: nics.counts()["bind"] == 3, "all to be bound while none is ready")
    nics.delay(None, rename=0.5, rdma=0)
    call.result()
    spec = guest.sh(f"cat {CDI_DIR}/*.json")
    assert all(name in spec for name in names)
    assert "mlx5_" not in spec
    plugin.unprepare(claim)
    assert [nics.rdma(vf) for vf in chosen] == names


@pytest.mark.imitate("mlx5")
def test_spoof_check_lets_a_vf_without_a_mac_send(nics, daemon, hardware, prepared, sandbox, peer):
    peer(FAR, "192.0.2.2/24")
    nics.delay(VF, rdma=HELD)  # With an RDMA device it would get a MAC for its GUID's sake.
    nics.rebind(VF)
    daemon.start()
    for found, settings in (("off", {"vf": {"spoofCheck": True}}), ("on", {})):
        hardware.set_vf(VF, f"spoofchk {found}")
        with hardware.unchanged(), prepared(VF.device, class_config=IN_POD | settings) as ids:
            sandbox().start(ids, ping("192.0.2.2"))
            assert hardware.vf_settings(VF.pf, VF.index)["spoofCheck"]
        assert hardware.vf_settings(VF.pf, VF.index)["mac"] == ZERO_MAC


@pytest.mark.imitate("mlx5")
def test_a_refusal_names_switchdev_mode(nics, daemon, hardware, plugin, claims):
    nics.set_switchdev("pf0")
    daemon.start()
    with hardware.unchanged():
        error = plugin.refusal(claims.allocated(VF.device, class_config={"vf": {"vlan": 5}}))
    assert "vf.vlan 5: its PF is in switchdev mode" in error


@pytest.mark.quick
@pytest.mark.imitate("ice")
def test_a_mac_that_the_vf_chose_comes_back_unpinned_and_a_pinned_one_pinned(
    nics, daemon, guest, hardware, prepared
):
    pinned = Vf("pf0", 2)
    hardware.set_vf(pinned, "mac 02:11:22:33:44:77")
    wait_for(lambda: link_mac(guest, pinned) == "02:11:22:33:44:77", "the reset to end")
    daemon.start()
    for vf, attach in ((VF, "none"), (VF, "vfio"), (pinned, "none")):
        config = {"attach": attach, "vf": {"mac": MAC}}
        with hardware.unchanged(), prepared(vf.device, class_config=config):
            if attach == "none":
                assert link_mac(guest, vf) == MAC
                assert not may_change_mac(guest, vf)
        assert may_change_mac(guest, vf) == (vf == VF)


@pytest.mark.imitate("ice", "i40e")
def test_each_setting_waits_for_the_reset_of_the_one_before(
    nics, daemon, guest, hardware, prepared
):
    settings = {"mac": MAC, "vlan": 100, "trust": True}
    found = hardware.vf_settings(VF.pf, VF.index)
    daemon.start()
    nics.delay(VF, reset=1.2, pf_busy=1.2)
    with hardware.unchanged(), prepared(VF.device, class_config={"vf": settings}):
        assert link_mac(guest, VF) == MAC
        assert nics.counts(VF)["reset"] == 3
        nics.release(VF, "pf_busy")
        assert hardware.vf_settings(VF.pf, VF.index) == found | settings
        nics.delay(VF, pf_busy=1.2)


@pytest.mark.imitate("i40e")
def test_the_resets_of_a_claims_vfs_are_waited_for_together(
    nics, daemon, guest, hardware, plugin, claims, background
):
    chosen = vfs("pf0")
    daemon.start()
    claim = claims.allocated(
        *(vf.device for vf in chosen), class_config={"vf": {"vlan": 100, "spoofCheck": False}}
    )
    with hardware.unchanged():
        for call in (plugin.prepare, plugin.unprepare):
            nics.clear_counts()
            nics.refuse(None, "set_vf_spoofchk", errno.EAGAIN, times=HELD)
            running = background(call, claim)
            wait_for(lambda: nics.counts()["reset"] == 4, "all to reset while none is ready")
            nics.refuse(None, "set_vf_spoofchk", errno.EAGAIN, times=0)
            running.result()
            assert nics.counts()["set_vf_vlan"] == 4


@pytest.mark.imitate("ice")
def test_answers_of_a_vf_in_reset_are_not_taken_for_refusals(
    nics, daemon, guest, hardware, prepared
):
    hardware.set_vf(VF, "vlan 7")
    daemon.start()
    nics.delay(VF, reset=0)
    config = {"vf": {"mac": MAC, "vlan": 100}}
    for call, error in (
        ("set_vf_vlan", errno.EBUSY),
        ("set_vf_mac", errno.EINVAL),
        ("set_mac", errno.EAGAIN),
        ("get_vf_config", errno.EBUSY),
    ):
        with hardware.unchanged():
            nics.refuse(VF, call, error, times=5)
            with prepared(VF.device, class_config=config):
                assert link_mac(guest, VF) == MAC
                assert hardware.vf_settings(VF.pf, VF.index)["vlan"] == 100
                nics.refuse(VF, call, error, times=5)
            nics.refuse(VF, call, error, times=0)
        assert may_change_mac(guest, VF)


@pytest.mark.imitate("ice")
def test_a_vf_that_is_missing_from_its_pfs_list_is_recorded_all_the_same(
    nics, daemon, hardware, prepared, sandbox
):
    daemon.start()
    with hardware.unchanged():
        nics.refuse(VF, "get_vf_config", errno.EBUSY, times=5)
        with prepared(VF.device, config=IN_POD) as ids:
            sandbox().start(ids)
            hardware.set_vf(VF, "max_tx_rate 100")


@pytest.mark.imitate("ice")
def test_a_link_that_was_up_comes_back_up_after_a_reset(nics, daemon, guest, hardware, prepared):
    guest.ip("link", "set", VF.link, "up")
    daemon.start()
    config = {"attach": "vfio", "vf": {"vlan": 100}}
    with hardware.unchanged(), prepared(VF.device, class_config=config):
        nics.refuse(VF, "open", errno.EBUSY, times=4)
    assert nics.counts(VF)["refused_open"] >= 4


@pytest.mark.imitate("ice")
def test_after_vfio_the_pf_is_restored_before_the_driver_and_a_late_link_is_awaited(
    nics, daemon, guest, hardware, plugin, claims, background
):
    daemon.start()
    claim = claims.allocated(VF.device, class_config={"attach": "vfio", "vf": {"vlan": 100}})
    with hardware.unchanged():
        plugin.prepare(claim)
        nics.delay(VF, link=HELD)
        nics.refuse(VF, "set_vf_vlan", errno.EBUSY, times=HELD)
        nics.clear_counts()
        call = background(plugin.unprepare, claim)
        wait_for(lambda: nics.counts(VF)["refused_set_vf_vlan"] > 2, "the VLAN to be tried")
        assert hardware.driver(VF) == "vfio-pci"
        nics.delay(VF, link=5.5)  # as when iavf pauses
        nics.refuse(VF, "set_vf_vlan", errno.EBUSY, times=0)
        call.result()
    assert may_change_mac(guest, VF)


@pytest.mark.imitate("i40e")
def test_a_refusal_is_not_waited_out_and_an_endless_reset_is_named(
    nics, daemon, hardware, plugin, claims
):
    daemon.start()
    claim = claims.allocated(VF.device, class_config={"vf": {"maxTxRateMbps": 100}})
    with hardware.unchanged():
        nics.refuse(VF, "set_vf_rate", errno.EINVAL, times=HELD)
        error = plugin.refusal(claim)
        assert error.endswith("the NIC refuses vf.maxTxRateMbps 100: Invalid argument")
        assert "gave up" not in error
        nics.refuse(VF, "set_vf_rate", errno.EAGAIN, times=HELD)
        error = plugin.refusal(claim)
        assert "gave up waiting" in error
        assert "vf.maxTxRateMbps 100: the VF has not come out of its reset" in error


@pytest.mark.quick
@pytest.mark.imitate("infiniband")
def test_an_infiniband_vf_without_a_guid_is_only_for_a_claim_that_brings_one(
    nics, daemon, hardware, plugin, claims, prepared
):
    daemon.start()
    for _ in range(2):  # The second time, its GUID has been cleared.
        assert "it has no GUID" in plugin.refusal(claims.allocated(VF.device))
        with prepared(VF.device, class_config={"vf": {"guid": GUID}}):
            assert (nics.node_guid(VF), nics.port_guid(VF)) == (0x0200000000000007,) * 2
        assert nics.port_guid(VF) in NO_GUID
    hardware.set_vf(VF, f"node_guid {GUID}")
    hardware.set_vf(VF, f"port_guid {GUID}")  # The driver has not seen these.
    with prepared(VF.device):
        assert nics.port_guid(VF) == 0x0200000000000007


@pytest.mark.imitate("infiniband")
def test_a_guid_that_the_pf_does_not_know_comes_back(nics, daemon, prepared):
    nics.set_foreign_guid(VF, 0x021B0000000000AA)
    daemon.start()
    with prepared(VF.device, class_config={"vf": {"guid": GUID}}):
        assert nics.port_guid(VF) == 0x0200000000000007
    assert (nics.node_guid(VF), nics.port_guid(VF)) == (0x021B0000000000AA,) * 2


@pytest.mark.imitate("infiniband")
def test_ipoib_is_not_treated_as_ethernet(nics, daemon, guest, hardware, prepared, sandbox):
    nics.give_guids(VF)
    hardware.set_rdma_mode("exclusive")  # The move makes the link anew, with another address.
    daemon.start()
    nics.clear_counts()
    config = {"interface": {"name": "net1", "mtu": 4092}}
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        assert pod.links()["net1"]["mtu"] == 4092 > guest.links()["pf0"]["mtu"]
        [path] = (each for each in daemon.leftovers() if each.parent.name == "claims")
        record = json.loads(guest.sh(f"cat {path}"))["record"]
        found = record["devices"][0]["found"]["vf"]
        assert "mac" not in found
        found["mac"] = "00:00:10:49:fe:80"  # as an earlier release noted it
        body = f'"record": {json.dumps(record)}}}'
        guest.write(path, f'{{"version": 1, "crc32": "{zlib.crc32(body.encode()):08x}",\n{body}')
    assert nics.counts(VF)["set_mac"] == 0
    assert nics.rdma(VF)
