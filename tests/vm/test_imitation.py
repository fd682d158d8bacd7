"""The imitated NICs behave as the drivers that they stand for. nicdra has no part in this."""

import errno

import pytest

from lab.util import LabError, wait_for
from lab.vm.guest import NewGuestNetns
from lab.vm.hardware import Vf
from lab.vm.imitation import HELD
from lab.vm.traffic import bind_iommufd, ping

VF, FAR = Vf("pf0", 1), Vf("pf1", 0)
MAC, OTHER_MAC, ZERO_MAC = "02:11:22:33:44:55", "02:11:22:33:44:66", "00:00:00:00:00:00"
GUID = "02:00:00:00:00:00:00:07"
UP = f"ip link set {VF.link} up"
ADDRESSED = f"ip address add 192.0.2.1/24 dev {VF.link}; {UP}"
ONE_PING = "ping -c 1 -W 0.3 192.0.2.2"


def refused(guest, command, reason):
    with pytest.raises(LabError, match=reason):
        guest.sh(command)


def mac_of(guest, link):
    return guest.sh(f"cat /sys/class/net/{link}/address")


def has_carrier(guest, link):
    return guest.sh(f"cat /sys/class/net/{link}/carrier") == "1"


def listed_vfs(guest):
    return {each["vf"]: each for each in guest.ip("link", "show", "pf0")[0]["vfinfo_list"]}


@pytest.fixture
def pod(hardware, namespaces):
    """A namespace that can be given RDMA devices."""
    hardware.set_rdma_mode("exclusive")
    made = NewGuestNetns()
    namespaces.callback(made.close)
    made.sh(f"ip netns attach pod {made.pid}; ip netns attach host 1")
    namespaces.callback(made.sh, "ip netns delete pod; ip netns delete host")
    return made


@pytest.mark.quick
@pytest.mark.imitate("mlx5")
def test_an_mlx5_vf_sees_its_mac_and_guid_only_when_its_driver_starts(nics, guest, hardware, peer):
    peer(FAR, "192.0.2.2/24")
    assert hardware.driver(VF) == "mlx5_core"
    assert (hardware.vf_settings("pf0", 1)["mac"], nics.node_guid(VF)) == (ZERO_MAC, 0)
    guest.sh(f"{ADDRESSED}; {ping('192.0.2.2')}")

    hardware.set_vf(VF, "spoofchk on")
    refused(guest, ONE_PING, "100% packet loss")
    assert nics.counts(VF)["spoofed"] > 0

    hardware.set_vf(VF, f"mac {MAC}")
    assert mac_of(guest, VF.link) != MAC
    assert nics.node_guid(VF) == 0
    nics.rebind(VF)
    assert (mac_of(guest, VF.link), nics.node_guid(VF)) == (MAC, 0x021122FFFE334455)
    guest.sh(f"{ADDRESSED}; {ping('192.0.2.2')}")


@pytest.mark.imitate("mlx5")
def test_a_roce_device_comes_late_is_renamed_and_follows_its_link(nics, guest):
    nics.delay(VF, rdma=HELD, carrier=HELD)
    nics.rebind(VF)
    assert nics.rdma(VF) is None
    nics.release(VF, "rdma")
    assert nics.rdma(VF).startswith("mlx5_")
    nics.delay(VF, rename=0.2)
    wait_for(lambda: nics.rdma(VF) == "rocep1s16f2", "the new name")

    guest.sh(ADDRESSED)
    assert nics.port_state(VF) == "DOWN"
    nics.release(VF, "carrier")
    assert nics.port_state(VF) == "ACTIVE"
    gids = "cat /sys/class/infiniband/rocep1s16f2/ports/1/gids/*"
    wait_for(lambda: guest.sh(gids).count("ffff:c000:0201") == 2, "a GID of each RoCE version")


@pytest.mark.imitate("mlx5")
def test_a_roce_device_moves_unless_it_is_like_efa(nics, guest, hardware, pod):
    name = nics.rdma(VF)
    traffic_class = f"/sys/class/infiniband/{name}/tc/1/traffic_class"
    guest.sh(f"echo 106 >{traffic_class}; rdma dev set {name} netns pod")
    assert nics.rdma(VF) is None
    pod.run("rdma", "dev", "set", name, "netns", "host")
    assert guest.sh(f"cat {traffic_class}") == "Global tclass=106"
    assert guest.sh(f"grep -lx {name} /sys/class/infiniband_verbs/*/ibdev")

    nics.set_movable(VF, False)
    refused(guest, f"rdma dev set {nics.rdma(VF)} netns pod", "not support")
    assert guest.sh(f"cat {traffic_class}") == ""

    nics.make_efa(VF)
    assert (hardware.driver(VF), nics.link(VF), nics.port_state(VF)) == ("efa", None, "ACTIVE")
    refused(guest, "rdma dev set efa_0 netns pod", "not support")


@pytest.mark.imitate("mlx5")
def test_switchdev_refuses_settings_and_needs_the_representor_up(nics, guest):
    nics.set_switchdev("pf0")
    for setting in ("vlan 5", "spoofchk on", "trust on", "state disable"):
        refused(guest, f"ip link set pf0 vf 1 {setting}", "not supported")
    assert guest.sh("cat /sys/class/net/pf0/device/net/pf0r1/phys_port_name") == "pf0vf1"
    guest.sh(UP)
    assert not has_carrier(guest, VF.link)
    guest.sh("ip link set pf0r1 up")
    assert has_carrier(guest, VF.link)


@pytest.mark.imitate("ice", "i40e")
def test_an_intel_vf_is_reset_by_its_settings(nics, guest, hardware):
    assert hardware.driver(VF) == "iavf"
    guest.sh(f"ip link set {VF.link} address {OTHER_MAC}")
    assert hardware.vf_settings("pf0", 1)["mac"] == OTHER_MAC

    nics.delay(VF, reset=HELD)
    hardware.set_vf(VF, f"mac {MAC} vlan 5 trust on")
    hardware.set_vf(VF, "trust off")
    assert nics.counts(VF)["reset"] == 4
    assert mac_of(guest, VF.link) == OTHER_MAC
    refused(guest, UP, "busy")
    refused(guest, f"ip link set {VF.link} address {MAC}", "temporarily unavailable")

    nics.release(VF, "reset")
    assert mac_of(guest, VF.link) == MAC
    guest.sh(UP)
    refused(guest, f"ip link set {VF.link} address {OTHER_MAC}", "Permission denied")


@pytest.mark.imitate("ice", "i40e")
def test_an_intel_pf_is_busy_during_a_reset_and_the_link_comes_late(nics, guest, hardware):
    is_ice = nics.personality == "ice"
    nics.delay(VF, pf_busy=HELD)
    nics.reset(VF)
    refused(guest, "ip link set pf0 vf 1 vlan 5", "busy" if is_ice else "temporarily unavailable")
    assert list(listed_vfs(guest)) == ([0, 2, 3] if is_ice else [0, 1, 2, 3])
    nics.release(VF, "pf_busy")

    nics.refuse(VF, "set_vf_vlan", errno.EINVAL)
    refused(guest, "ip link set pf0 vf 1 vlan 5", "Invalid argument")
    hardware.set_vf(VF, "vlan 5")
    assert nics.counts(VF)["refused_set_vf_vlan"] == 2

    nics.delay(VF, link=HELD)
    nics.rebind(VF)
    assert (hardware.driver(VF), nics.link(VF)) == ("iavf", None)
    nics.release(VF, "link")
    assert nics.link(VF)


@pytest.mark.imitate("infiniband")
def test_an_infiniband_vf_needs_guids_and_its_subnet_manager(nics, guest, hardware):
    assert (nics.node_guid(VF), nics.port_guid(VF), nics.port_state(VF)) == (0, 0, "DOWN")
    assert listed_vfs(guest)[1]["address"] == mac_of(guest, "pf0")

    hardware.set_vf(VF, f"node_guid {GUID}")
    hardware.set_vf(VF, f"port_guid {GUID}")
    assert nics.port_guid(VF) == 0
    nics.delay(VF, subnet_manager=HELD)
    nics.rebind(VF)
    guest.sh(f"ip link set {VF.link} mtu 4092 up")
    assert mac_of(guest, VF.link).endswith(GUID)
    assert (nics.port_state(VF), has_carrier(guest, VF.link)) == ("INIT", False)
    nics.release(VF, "subnet_manager")
    assert (nics.port_state(VF), has_carrier(guest, VF.link)) == ("ACTIVE", True)

    hardware.set_vf(VF, "port_guid ff:ff:ff:ff:ff:ff:ff:ff")
    nics.rebind(VF)
    assert nics.port_guid(VF) == 0

    other = Vf("pf0", 2)
    nics.set_foreign_guid(other, 0xF200000000000009)
    assert nics.port_guid(other) == 0xF200000000000009
    assert listed_vfs(guest)[2]["port guid"] == "00:00:00:00:00:00:00:00"


@pytest.mark.quick
@pytest.mark.imitate("infiniband")
def test_an_ipoib_link_is_remade_on_the_host_when_its_rdma_device_moves(nics, guest, peer, pod):
    nics.give_guids(VF, FAR)
    peer(FAR, "192.0.2.2/24")
    guest.sh(f"{ADDRESSED}; {ping('192.0.2.2')}")
    guest.sh(f"ip link add link {VF.link} name child type ipoib pkey 5")
    assert "pkey 0x8005" in guest.sh("ip -details link show child")
    before = mac_of(guest, VF.link).split(":")

    guest.sh(f"rdma dev set {nics.rdma(VF)} netns pod")
    assert (nics.link(VF), "child" in guest.links()) == ("ib0", False)
    after = mac_of(guest, "ib0").split(":")
    assert (after[:4] != before[:4], after[4:]) == (True, before[4:])


@pytest.mark.imitate("ice")
def test_vfio_takes_an_imitated_vf_and_can_bind_it_to_iommufd(guest, hardware):
    hardware.use_iommufd()
    guest.sh(f"""
        cd /sys/bus/pci/devices/{VF.address}
        echo vfio-pci >driver_override
        echo {VF.address} >driver/unbind
        echo {VF.address} >/sys/bus/pci/drivers_probe
        {bind_iommufd()}""")
