"""VF settings, read back from the kernel: on igb, and on netdevsim for what igb refuses."""

import pytest

from lab.vm.hardware import Vf
from lab.vm.traffic import ping

VF = Vf("pf0", 1)
MAC = "02:00:00:00:00:07"
ADDRESSED = {"interface": {"name": "net1", "addresses": ["192.0.2.1/24"]}}

IGB_SETTINGS = [
    {"vlan": 100},
    {"vlan": 4094, "qos": 5, "vlanProto": "802.1q"},
    {"mac": MAC},
    {"spoofCheck": False},
    {"trust": True},
    {"maxTxRateMbps": 300},
    {"vlan": 7, "qos": 1, "mac": MAC, "spoofCheck": False, "trust": True, "maxTxRateMbps": 1000},
]
NETDEVSIM_SETTINGS = [
    {"vlan": 100, "qos": 2, "vlanProto": "802.1ad"},
    {"minTxRateMbps": 10},
    {"minTxRateMbps": 100, "maxTxRateMbps": 25000},
    {"linkState": "disable"},
    {"linkState": "enable"},
    {"mac": MAC, "spoofCheck": True, "trust": True},
]
IGB_REFUSALS = {
    "vf.vlanProto": {"vlanProto": "802.1ad"},
    "vf.minTxRateMbps": {"minTxRateMbps": 10},
    "vf.maxTxRateMbps": {"maxTxRateMbps": 2000},
    "vf.linkState": {"linkState": "disable"},
    "vf.guid": {"guid": "02:00:00:00:00:00:00:07"},
}


def test_each_setting_reaches_an_igb_vf_alone_and_is_undone(daemon, hardware, prepared, sandbox):
    daemon.start()
    found = hardware.vf_settings(VF.pf, VF.index)
    pod = sandbox()
    for settings in IGB_SETTINGS:
        with hardware.unchanged(), prepared(VF.device, class_config={"vf": settings}) as ids:
            address = pod.start(ids, f"cat /sys/class/net/{VF.link}/address")
            assert hardware.vf_settings(VF.pf, VF.index) == found | settings
            assert address == (found | settings)["mac"]


def test_each_start_sets_again_what_the_pf_has_lost(daemon, guest, hardware, prepared, sandbox):
    daemon.start()
    settings, pod = {"vlan": 100, "spoofCheck": False}, sandbox()
    wanted = hardware.vf_settings(VF.pf, VF.index) | settings
    with hardware.unchanged(), prepared(VF.device, class_config={"vf": settings}) as ids:
        for _ in range(2):
            guest.ip("link", "set", VF.pf, "vf", VF.index, "vlan", 0, "spoofchk", "on")
            pod.start(ids, "true")
            assert hardware.vf_settings(VF.pf, VF.index) == wanted


def test_each_setting_reaches_a_netdevsim_vf_alone_and_is_undone(daemon, guest, hardware, prepared):
    hardware.add_netdevsim(vf_count=2)
    guest.ip("link", "set", "sim1", "up")
    daemon.start()
    found = hardware.vf_settings("sim1", 1)
    for settings in NETDEVSIM_SETTINGS:
        with hardware.unchanged(), prepared("netdevsim1-vf1", class_config={"vf": settings}):
            assert hardware.vf_settings("sim1", 1) == found | settings
            assert hardware.vf_settings("sim1", 0) == found


def test_what_igb_refuses_fails_by_name_and_is_rolled_back(daemon, hardware, claims, plugin):
    daemon.start()
    for field, settings in IGB_REFUSALS.items():
        accepted = {"vlan": 100, "mac": MAC, "spoofCheck": False, "trust": True}
        claim = claims.allocated(VF.device, class_config={"vf": accepted | settings})
        with hardware.unchanged():
            assert field in plugin.refusal(claim)
        assert daemon.leftovers() == []


def test_a_vf_with_a_new_mac_passes_traffic(daemon, hardware, prepared, sandbox, peer):
    other = peer(Vf("pf1", 0), "192.0.2.2/24")
    daemon.start()
    for mac in (MAC, "02:00:00:00:00:08"):  # by the second, igb has locked the address
        config = ADDRESSED | {"vf": {"mac": mac}}
        with hardware.unchanged(), prepared(VF.device, class_config=config) as ids:
            pod = sandbox()
            pod.start(ids)
            pod.sh(ping("192.0.2.2"))
            assert other.ip("neighbour", "show", "192.0.2.1")[0]["lladdr"] == mac


@pytest.mark.parametrize(
    "settings", [{}, {"vlan": 100, "mac": MAC, "trust": True}], ids=["plain", "set"]
)
def test_what_was_found_comes_back_whatever_the_workload_did(
    daemon, guest, hardware, prepared, sandbox, settings
):
    # The zero MAC lifts the lock that an earlier test's MAC leaves.
    hardware.set_vf(VF, "vlan 7 qos 2 spoofchk off max_tx_rate 200 mac 00:00:00:00:00:00")
    guest.ip("link", "set", VF.link, "mtu", 1400, "address", "02:00:00:00:00:01")
    features = guest.sh(f"ethtool -k {VF.link}")
    daemon.start()
    with (
        hardware.unchanged(),
        prepared(VF.device, class_config=ADDRESSED | {"vf": settings}) as ids,
    ):
        pod = sandbox()
        pod.start(ids)
        pod.sh("""
            ip link set net1 down
            ip link set net1 address 02:00:00:00:00:99 mtu 1300 txqueuelen 5 promisc on name mine up
            ethtool -K mine tso off""")
    assert guest.sh(f"ethtool -k {VF.link}") == features


def test_a_vfio_vf_keeps_its_settings_and_comes_back_as_it_was(daemon, guest, hardware, prepared):
    guest.ip("link", "set", VF.link, "mtu", 1400)
    daemon.start()
    for settings in ({}, {"vlan": 100, "mac": MAC}):
        config = {"attach": "vfio", "vf": settings}
        with hardware.unchanged(), prepared(VF.device, class_config=config):
            assert hardware.driver(VF) == "vfio-pci"
            assert hardware.vf_settings(VF.pf, VF.index).items() >= settings.items()


def test_a_vf_that_was_bound_to_vfio_gets_a_networks_settings_and_stays_bound(
    daemon, guest, hardware, prepared, sandbox
):
    def bind(old, new, override):
        guest.sh(f"""
            cd /sys/bus/pci
            echo {override} >devices/{VF.address}/driver_override
            echo {VF.address} >drivers/{old}/unbind
            echo {VF.address} >drivers/{new}/bind""")

    bind("igbvf", "vfio-pci", "vfio-pci")
    try:
        group = {"name": "b", "select": {"types": ["vf"]}, "allow": {"attach": False}}
        daemon.start(groups=[group | {"defaults": {"attach": "cni", "env": ["pcidevice"]}}])
        found = hardware.vf_settings(VF.pf, VF.index)
        settings = {"vlan": 100, "mac": MAC}
        kept = {"attach": "pod", "keepVfio": True, "interface": {"name": "net%d", "mtu": 1400}}
        for network in ({"attach": "vfio"}, kept):
            with prepared(VF.device, class_config=network | {"vf": settings}) as ids:
                assert "vfio" in sandbox().start(ids, "ls /dev/vfio").split()
                assert hardware.vf_settings(VF.pf, VF.index).items() >= settings.items()
            assert hardware.driver(VF) == "vfio-pci"
            assert hardware.vf_settings(VF.pf, VF.index) == found
    finally:
        bind("vfio-pci", "igbvf", "")


@pytest.mark.parametrize("has_link", [True, False])
def test_a_vfio_vf_has_its_mac_again_after_a_spell_on_the_hosts_driver(
    daemon, guest, plugin, claims, hardware, has_link
):
    """As when an unprepare is cut short, and the claim is prepared again."""
    hardware.unpin_mac(VF)
    daemon.start()
    claim = claims.allocated(VF.device, class_config={"attach": "vfio"})
    found = hardware.vf_settings(VF.pf, VF.index)["mac"]
    with hardware.unchanged():
        plugin.prepare(claim)
        guest.sh(f"""
            cd /sys/bus/pci
            echo igbvf >devices/{VF.address}/driver_override
            echo {VF.address} >drivers/vfio-pci/unbind
            echo {VF.address} >drivers/igbvf/bind""")
        if not has_link:
            guest.sh(f"echo {VF.address} >/sys/bus/pci/drivers/igbvf/unbind")
        assert hardware.vf_settings(VF.pf, VF.index)["mac"] != found
        plugin.prepare(claim)
        assert hardware.driver(VF) == "vfio-pci"
        assert hardware.vf_settings(VF.pf, VF.index)["mac"] == found
        plugin.unprepare(claim)
    if has_link:  # The MAC went back through the link, so igb has not pinned it.
        for mac in (MAC, found):
            guest.ip("link", "set", VF.link, "address", mac)
