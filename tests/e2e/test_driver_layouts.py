"""Discovery and health on trees that are laid out as real drivers lay them out."""

import json
import re
import shutil

import pytest

from lab.netns import HOST
from lab.slices import devices, wait_offered, wait_published
from lab.tree import link, write
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
INFINIBAND = pytest.mark.hardware(cards=1, rdma="ib")
ETHERNET = {"type": 1, "flags": "0x1003", "carrier": 1, "mtu": 1500, "dev_port": 0}
VFS = {"name": "g", "select": {"types": ["vf"]}}


def listed(daemon, **config):
    daemon.configure(config)
    found = json.loads(daemon.command("list", "--all", "-o", "json").stdout)
    return {each["name"]: each for each in found}


def faults(daemon, **config):
    return {k: v["unhealthy"] for k, v in listed(daemon, **config).items() if "unhealthy" in v}


def names(nics):
    return [nic.name for nic in nics]


def test_a_vf_follows_its_representor(hardware, daemon, control_plane):
    pf = hardware.pfs[0]
    first, second = hardware.set_switchdev(pf)
    daemon.start()
    wait_offered(control_plane, names(hardware.vfs))
    HOST.ip("link", "set", second, "down")
    others = [vf for vf in hardware.vfs if vf is not pf.vfs[1]]
    wait_offered(control_plane, names(others), closed=[pf.vfs[1].name])
    assert f"its representor {second} is down" in daemon.log()
    assert first not in daemon.log()
    HOST.ip("link", "set", second, "up")
    wait_offered(control_plane, names(hardware.vfs))


def test_a_representor_may_wait_for_its_pod_where_something_manages_it(
    hardware, daemon, control_plane
):
    pf, other = hardware.pfs
    hardware.set_switchdev(pf, up=False)
    assert faults(daemon, groups=[VFS | {"resourceName": "example.com/ovs"}]) == {}
    assert set(faults(daemon, groups=[VFS])) == set(names(pf.vfs))
    daemon.start()
    wait_offered(control_plane, names(other.vfs), closed=names(pf.vfs))
    HOST.ip("link", "add", "ovs-system", "type", "bridge")
    wait_offered(control_plane, names(hardware.vfs))


def test_only_a_functions_own_representor_counts(hardware, daemon):
    pf = hardware.pfs[0]
    hardware.set_switchdev(pf)
    for name, port in {"far": "c1pf0vf0", "host": "pf0", "sub": "pf0sf1"}.items():
        files = ETHERNET | {"phys_port_name": port, "flags": "0x1002"}
        hardware.add_class_device(pf.path, "net", name, files)
    function = pf.path / "mlx5_core.sf.4"
    write(function, {"sfnum": 1})
    link(function / "driver", hardware.sys / "bus/auxiliary/drivers/mlx5_core.sf")
    link(hardware.sys / "bus/auxiliary/devices" / function.name, function)
    hardware.add_class_device(function, "net", "sflink", ETHERNET)
    assert faults(daemon) == {"mlx5-core-sf-4": "its representor sub is down"}


@pytest.mark.hardware(cards=1, vfs=0)
def test_vports_say_nothing_of_the_uplink(hardware, daemon):
    """The first port is not the uplink's, and a PF in switchdev mode has them without any VF."""
    pf = hardware.pfs[0]
    hardware.set_switchdev(pf)
    hardware.set_rdma_port(pf, False)
    assert faults(daemon) == {}
    assert listed(daemon)[pf.name]["attributes"]["rdmaProtocol"] == "roce"
    hardware.set_carrier(pf, False)
    assert faults(daemon) == {pf.name: f"link {pf.ifname} has no carrier"}


@pytest.mark.hardware(cards=0)
def test_a_claim_asks_nothing_of_127_vports(hardware, daemon, claims, plugin, sandbox):
    [pf] = hardware.add_card(ports=1, vfs=127, links=False)
    hardware.set_switchdev(pf)
    vf = pf.vfs[5]
    hardware.switch.plug([pf.port, vf.port])
    trace = daemon.folder / "trace"
    daemon.wrapper = [shutil.which("strace"), "-Dfy", "--seccomp-bpf", "-eopenat", "-o", trace]
    daemon.start()
    claim = claims.allocated(vf.name, config={"interface": {"name": "net1", "mtu": 4000}})
    sandbox().start(plugin.prepare(claim).cdi_ids)
    plugin.unprepare(claim)
    assert daemon.stop() == 0
    opened = re.findall(rf"= \d+<\S*/infiniband/{pf.rdma}/ports/(\S+)>", trace.read_text())
    assert set(opened) == {"1", "1/link_layer"}


@pytest.mark.hardware(cards=1, vfs=0, rdma=None)
def test_an_ice_scalable_function_is_no_port_of_its_pf(hardware, daemon):
    pf = hardware.pfs[0]
    hardware.set_switchdev(pf)
    hardware.add_class_device(pf.path, "net", "rep", ETHERNET | {"phys_port_name": "pf0sf7"})
    hardware.add_class_device(pf.path, "net", "aaa0", ETHERNET)
    function = pf.path / "ice.sf.1"
    link(function / "driver", hardware.sys / "bus/auxiliary/drivers/ice.sf")
    link(hardware.sys / "bus/auxiliary/devices" / function.name, function)
    hardware.set_carrier(pf, False)
    found = listed(daemon, groups=[{"name": "all", "select": {"vendors": ["8086"]}}])
    assert found[pf.name]["attributes"]["ifName"] == pf.ifname
    assert found[pf.name]["reason"] == "has scalable functions"
    assert found[pf.name]["unhealthy"] == f"link {pf.ifname} has no carrier"
    assert "has its link listed under its PF" in found["ice-sf-1"]["reason"]


@INFINIBAND
@pytest.mark.parametrize("guid", [0, 2**64 - 1])
def test_a_vf_without_a_guid_is_marked_and_stays_on_offer(hardware, daemon, control_plane, guid):
    vf = hardware.vfs[0]
    hardware.set_port_guid(vf, guid)
    hardware.set_rdma_port(vf, False)

    def marked(**config):
        return [k for k, v in listed(daemon, **config).items() if v["attributes"].get("needsGuid")]

    default = {"defaults": {"vf": {"guid": "02:00:00:00:00:00:00:07"}}}
    assert marked(groups=[{"name": "g", "select": {"pciAddresses": [vf.address]}} | default]) == []
    shared = VFS | {"share": {"claims": 2, "mode": "ipoib"}}
    assert faults(daemon, groups=[shared]) == {vf.name: f"port 1 of {vf.rdma} has no GUID"}
    assert marked() == [vf.name]
    assert "guid" not in listed(daemon)[vf.name]["attributes"]
    daemon.start()
    wait_offered(control_plane, names(hardware.vfs))
    daemon.wait_log(f"{vf.name} has no GUID")


@INFINIBAND
def test_a_held_vfs_own_port_is_noticed_without_an_event(hardware, daemon, claims, plugin):
    vf = hardware.vfs[0]
    daemon.start()
    plugin.prepare(claims.allocated(vf.name, config={"attach": "none"}))
    # The inventory takes in the hold no later than the event that follows it.
    HOST.ip("address", "add", "192.0.2.1/24", "dev", hardware.vfs[1].ifname)
    daemon.wait_log(f"{hardware.vfs[1].name} is not published")
    hardware.set_rdma_port(vf, False)
    daemon.wait_log(f"{vf.name} is unhealthy: port 1 of {vf.rdma} is down")


@INFINIBAND
def test_an_ipoib_links_mtu_goes_by_its_own_mode(hardware, daemon):
    pf = hardware.pfs[0]
    datagram, connected = pf.vfs
    HOST.ip("link", "set", pf.ifname, "mtu", 2044)
    write(connected.path / "net" / connected.ifname, {"mode": "connected"})
    found = listed(daemon)
    assert found[datagram.name]["attributes"]["maxMtu"] == 4092
    assert found[connected.name]["attributes"]["maxMtu"] == 65520


@pytest.mark.hardware(cards=0)
def test_vf_models_in_a_vm(hardware, daemon):
    """With no driver bound, only the model tells."""
    bnxt = "1606 1607 1608 1609 16bd 16c2 16c3 16c4 16c5 16e6 1808 1809 181b d800"
    models = {
        "vf": {"14e4": f"{bnxt} 16af", "8086": "145c 1571 152e 57ad", "1dd8": "1003"},
        "pf": {"14e4": "1750 1604", "8086": "1452 1003", "1d0f": "ec20 efa1", "1414": "00ba"},
    }
    expected = {}
    for kind, vendors in models.items():
        for vendor, ids in vendors.items():
            for device in ids.split():
                path = hardware.sys / f"devices/pci0000:00/0000:{len(expected) + 1:02x}:00.0"
                hardware.add_pci(path, (vendor, device, "020000"), 0, None)
                expected[vendor, device] = kind
    found = [each["attributes"] for each in listed(daemon).values()]
    assert {(each["vendor"], each["device"]): each["type"] for each in found} == expected


@pytest.mark.hardware(cards=0)
def test_efa_is_an_rdma_device_and_nothing_else(hardware, daemon):
    path = hardware.sys / "devices/pci0000:00/0000:00:06.0"
    hardware.add_pci(path, ("1d0f", "efa1", "020000"), 0, "efa")
    port = {"link_layer": "Unknown", "state": "4: ACTIVE", "rate": "100 Gb/sec (4X EDR)"}
    files = {f"ports/1/{key}": value for key, value in port.items()}
    hardware.add_class_device(path, "infiniband", "efa_0", files | {"node_type": "7: unspecified"})
    hardware.add_char_device(path, "infiniband_verbs", "uverbs0", (120, 192), ibdev="efa_0")
    [device] = listed(daemon).values()
    assert device["published"] and "unhealthy" not in device
    assert device["attributes"]["rdmaDevice"] == "efa_0"
    assert not {"ifName", "linkType", "rdmaProtocol", "maxMtu"} & set(device["attributes"])


@pytest.mark.parametrize("model", [("15b3", "101a", "mlx5_core"), ("1414", "00ba", "mana")])
@pytest.mark.hardware(cards=0)
def test_a_function_under_netvsc_says_what_to_select(hardware, daemon, model):
    path = hardware.sys / "devices/vmbus/slot/pci7870:00/7870:00:00.0"
    hardware.add_pci(path, (*model[:2], "020000"), 0, model[2])
    for port in range(6 if model[2] == "mana" else 1):
        synthetic = hardware.sys / f"devices/vmbus/nic{port}"
        link(synthetic / "driver", hardware.sys / "bus/vmbus/drivers/hv_netvsc")
        master = hardware.add_class_device(synthetic, "net", f"syn{port}", ETHERNET)
        own = hardware.add_class_device(path, "net", f"enP{port}", ETHERNET | {"dev_port": port})
        link(own / "master", master)
    reason = listed(daemon)["pci-7870-00-00-0"]["reason"]
    assert "enP0 has the master syn0, a netvsc link" in reason
    assert "select syn0 in a group" in reason


def test_a_renamed_rdma_device_stays_the_same_device(hardware, daemon, kube, claims, plugin):
    held, free = hardware.pfs[0].vfs
    daemon.start()
    before = wait_published(kube, names(hardware.vfs))
    plugin.prepare(claims.allocated(held.name, config={"attach": "none"}))
    for number, vf in enumerate((held, free), 40):
        hardware.remove_rdma(vf)
        hardware.add_rdma(vf, number=number)
        HOST.ip("link", "set", vf.ifname, "up")  # The tree sends no uevents.
        before[vf.name]["attributes"]["rdmaDevice"] = vf.rdma
    wait_for(lambda: devices(kube) == before, "only the attribute to change")
