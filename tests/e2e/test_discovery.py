"""What `nicdra list` and `nicdra topology` make of recorded, real and made-up machines."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from lab.daemon import NICDRA, node_config
from lab.netns import HOST, NewNetns
from lab.tree import link, write
from lab.util import SHARED, run

RECORDED = SHARED / "sysfs"
RECORDINGS = sorted(path.name.split(".")[0] for path in RECORDED.glob("*.expected.json"))
ONE_CARD = pytest.mark.hardware(cards=1)
ETHERNET = {"type": 1, "flags": "0x1003", "carrier": 1, "mtu": 1500}


def nicdra(sys, *words, **config):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(node_config(**config), file)
        file.flush()
        places = [f"--kubelet-dir={sys}/none", f"--sysfs-root={sys}", f"--config={file.name}"]
        return run(NICDRA, *words, *places).stdout


def listed(sys, **config):
    devices = json.loads(nicdra(sys, "list", "--all", "-o", "json", **config))
    names = [each["name"] for each in devices]
    assert names == sorted(set(names))
    assert all(each["published"] != ("reason" in each) for each in devices)
    return dict(zip(names, devices, strict=True))


def published(sys, **config):
    return {name for name, device in listed(sys, **config).items() if device["published"]}


def unpack(name, folder):
    if not RECORDINGS:
        pytest.skip(f"there are no recorded machines in {RECORDED}")
    run("tar", "-xzf", RECORDED / f"{name}.tar.gz", "-C", folder)
    return folder / "sys"


@pytest.mark.parametrize("name", RECORDINGS or ["none"])
def test_recorded_machine(name, tmp_path):
    found = [each["attributes"] for each in listed(unpack(name, tmp_path)).values()]
    expected = json.loads((RECORDED / f"{name}.expected.json").read_text())
    for each in expected:
        each["netdevs"] = each["netdevs"][:1]
    assert [
        {
            "pciAddress": each["pciAddress"],
            "vendor": each["vendor"],
            "device": each["device"],
            "isVF": each["type"] == "vf",
            "pfAddress": each.get("pfPciAddress"),
            "netdevs": [each["ifName"]] if "ifName" in each else [],
            "rdmaDevice": each.get("rdmaDevice"),
            "numaNode": each.get("numaNode"),
            "pcieRoot": each["resource.kubernetes.io/pcieRoot"],
        }
        for each in found
        if "pciAddress" in each
    ] == expected


def test_recorded_vfs_that_interleave(tmp_path):
    vfs = [each for each in listed(unpack("igb-sriov", tmp_path)).values() if each["published"]]
    assert len(vfs) == 8
    for vf in (each["attributes"] for each in vfs):
        assert vf["ifName"] == f"{vf['pfName']}v{vf['vfIndex']}"


def test_recorded_rdma_devices_without_functions(tmp_path):
    devices = listed(unpack("mlx5-bond-h100", tmp_path))
    assert len(devices) == 9
    assert all(each["published"] for each in devices.values())
    bond = devices["rdma-mlx5-bond-0"]["attributes"]
    assert (bond["rdmaProtocol"], bond["speedMbps"]) == ("roce", 200000)


@pytest.mark.parametrize("user", [0, 65534])
def test_real_sysfs(user):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        program = shutil.copy(NICDRA, folder)
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        done = run(*become, program, "list", "--all", "-o", "json")
    found = {each["attributes"].get("pciAddress") for each in json.loads(done.stdout)}
    classes = Path("/sys/bus/pci/devices").glob("*/class")
    assert found >= {each.parent.name for each in classes if each.read_text().startswith("0x02")}
    assert done.stderr == ""


def test_root_that_does_not_exist(tmp_path):
    done = run(NICDRA, "list", f"--sysfs-root={tmp_path}/absent", check=False)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert f"{tmp_path}/absent" in line


@ONE_CARD
def test_every_attribute_of_a_vf(hardware):
    vf, pf = hardware.vfs[1], hardware.pfs[0]
    group = {"name": "old", "select": {"types": ["vf"]}, "resourceName": "intel.com/sriov"}
    assert listed(hardware.sys, groups=[group])[vf.name]["attributes"] == {
        "type": "vf",
        "rdma": True,
        "pciAddress": vf.address,
        "vendor": "15b3",
        "device": "101e",
        "driver": "mlx5_core",
        "ifName": vf.ifname,
        "firmware": "22.39.1002",
        "group": "old",
        "pfName": pf.ifname,
        "pfPciAddress": pf.address,
        "vfIndex": 1,
        "eswitchMode": "legacy",
        "linkType": "ethernet",
        "speedMbps": 100000,
        "maxMtu": 9000,
        "rdmaDevice": vf.rdma,
        "rdmaProtocol": "roce",
        "numaNode": 0,
        "nearestGpu": vf.gpu,
        "resource.kubernetes.io/pcieRoot": vf.pcie_root,
        "resource.kubernetes.io/pciBusID": vf.address,
        "resource.kubernetes.io/numaNode": 0,
        "dra.net/numaNode": 0,
        "k8s.cni.cncf.io/resourceName": "intel.com/sriov",
        "k8s.cni.cncf.io/deviceID": vf.address,
    }


@ONE_CARD
def test_table_and_yaml_say_the_same(hardware):
    devices = listed(hardware.sys)
    as_yaml = yaml.safe_load(nicdra(hardware.sys, "list", "--all", "-o", "yaml"))
    assert as_yaml == list(devices.values())
    rows = [line.split() for line in nicdra(hardware.sys, "list").splitlines()[1:]]
    assert [row[:3] for row in rows] == [[vf.name, "vf", vf.ifname] for vf in hardware.vfs]
    assert nicdra(hardware.sys, "list", "--all").count("has VFs") == 2


@pytest.mark.hardware(vfs=1, rdma=None)
def test_topology(hardware):
    lines = nicdra(hardware.sys, "topology").splitlines()
    assert lines[:9] == [
        "NUMA node 0",
        "└─ PCIe root pci0000:37",
        "   └─ switch 0000:38:00.0",
        "      ├─ GPU 0000:3a:00.0 10de:2330",
        "      ├─ pci-0000-3b-00-0 pf ens1f0 ice 25 Gb/s (not published: has VFs)",
        "      │  └─ pci-0000-3b-00-2 vf ens1f0v0 iavf 25 Gb/s",
        "      └─ pci-0000-3b-00-1 pf ens1f1 ice 25 Gb/s (not published: has VFs)",
        "         └─ pci-0000-3b-01-2 vf ens1f1v0 iavf 25 Gb/s",
        "NUMA node 1",
    ]
    assert len(lines) == 16


@pytest.mark.hardware(cards=1, vfs=5)
def test_gaps_in_sysfs_cost_only_what_is_missing(hardware):
    unbound, no_node, no_file, no_speed, normal = hardware.pfs[0].vfs
    hardware.bind(unbound.path, None)
    write(no_node.path, {"numa_node": -1})
    (no_file.path / "numa_node").unlink()
    for nic in (no_speed, hardware.pfs[1]):
        speed = nic.path / "net" / nic.ifname / "speed"
        speed.unlink()
        speed.mkdir()
    hardware.remove_rdma(hardware.pfs[1])
    (hardware.sys / "bus/pci/devices/0000:99:00.0").symlink_to("nowhere")
    (hardware.sys / "class/net/bonding_masters").write_text("")

    devices = listed(hardware.sys)
    assert devices[unbound.name]["reason"] == "has no driver"
    assert published(hardware.sys) == {vf.name for vf in hardware.vfs if vf is not unbound}
    for vf in (no_node, no_file):
        assert [name for name in devices[vf.name]["attributes"] if "numaNode" in name] == []
    assert devices[normal.name]["attributes"]["numaNode"] == 0
    assert devices[no_speed.name]["attributes"]["speedMbps"] == 100000
    assert "speedMbps" not in devices[hardware.pfs[1].vfs[0].name]["attributes"]


@ONE_CARD
def test_representors_are_neither_the_pf_nor_devices(hardware):
    pf = hardware.pfs[0]
    write(pf.path / "net" / pf.ifname, {"phys_port_name": "p0"})
    ports = {"0a1b2c": "pf0vf0", "en3f0pf0sf0": "pf0sf0", "zz": "c1pf0vf1", "sfc": "p0pf0vf2"}
    for name, port in ports.items():
        hardware.add_class_device(pf.path, "net", name, ETHERNET | {"phys_port_name": port})
    devices = listed(hardware.sys, groups=[{"name": "reps", "select": {"ifNames": list(ports)}}])
    assert set(devices) == {nic.name for nic in hardware.pfs + hardware.vfs}
    for vf in (devices[each.name]["attributes"] for each in pf.vfs):
        assert (vf["pfName"], vf["eswitchMode"]) == (pf.ifname, "switchdev")


@pytest.mark.hardware(cards=1, vfs=0)
@pytest.mark.parametrize("second", ["a-second", "z-second"])
def test_function_with_two_ports_is_one_healthy_device(hardware, second):
    pf = hardware.pfs[0]
    hardware.add_class_device(pf.path, "net", second, ETHERNET | {"dev_port": 1, "carrier": 0})
    port = {"link_layer": "Ethernet", "state": "1: DOWN"}
    write(pf.path / f"infiniband/{pf.rdma}/ports/2", port)
    hardware.add_class_device(pf.path, "infiniband", "mlx5_10", {"node_type": "1: CA"})
    devices = listed(hardware.sys)
    assert set(devices) == {each.name for each in hardware.pfs}
    assert "unhealthy" not in devices[pf.name]
    attributes = devices[pf.name]["attributes"]
    assert (attributes["ifName"], attributes["rdmaDevice"]) == (pf.ifname, pf.rdma)


@ONE_CARD
def test_vf_passed_into_a_vm(hardware):
    vf = hardware.vfs[0]
    (vf.path / "physfn").unlink()
    device = listed(hardware.sys)[vf.name]
    assert device["published"]
    assert device["attributes"]["type"] == "vf"
    assert not {"pfName", "pfPciAddress", "vfIndex", "eswitchMode"} & set(device["attributes"])


@pytest.mark.hardware(cards=1, vfs=0, rdma="ib")
def test_rdma_needs_neither_a_netdev_nor_a_network_class(hardware):
    bare, with_ipoib = hardware.pfs
    hardware.hide_netdev(bare)
    gid = "fe80:0000:0000:0000:0002:c903:00a1:b2c3"
    write(with_ipoib.path / f"infiniband/{with_ipoib.rdma}/ports/1", {"gids/0": gid})
    path = hardware.sys / "devices/pci0000:00/0000:00:07.0"
    hardware.add_pci(path, ("1ded", "107f", "00ff00"), 0, "erdma")
    hardware.add_class_device(path, "infiniband", "erdma_0", {"node_type": "4: RNIC"})

    found = {name: each["attributes"] for name, each in listed(hardware.sys).items()}
    protocols = {name: each["rdmaProtocol"] for name, each in found.items() if each["rdma"]}
    assert protocols == {bare.name: "ib", with_ipoib.name: "ib", "pci-0000-00-07-0": "iwarp"}
    assert published(hardware.sys) == set(protocols)
    assert found[bare.name]["speedMbps"] == 200000
    assert found[with_ipoib.name]["guid"] == "00:02:c9:03:00:a1:b2:c3"
    assert found[with_ipoib.name]["pkey"] == "0xffff"


@pytest.mark.hardware(cards=1, vfs=0, rdma=None)
def test_odd_interface_names(hardware):
    names = ["enP1s0", "enp1s0", "eth0.100", "eth0_100"]
    for name in names:
        hardware.add_class_device(hardware.sys / "devices/virtual", "net", name, ETHERNET)
    group = {"name": "links", "select": {"types": ["virtual"]}}
    devices = listed(hardware.sys, groups=[group])
    # Claims refer to these names, so no release may change them.
    assert {each["attributes"]["ifName"]: name for name, each in devices.items()} == {
        "enP1s0": "net-enp1s0-he29da87b0f",
        "enp1s0": "net-enp1s0",
        "eth0.100": "net-eth0-100-h048354d658",
        "eth0_100": "net-eth0-100-h628080dccd",
    } | {pf.ifname: pf.name for pf in hardware.pfs}


@ONE_CARD
def test_bonded_uplinks_keep_their_free_vfs_on_offer(hardware):
    enslaved, *free = hardware.vfs
    HOST.batch(["link add bond0 up type bridge", "route add default dev bond0 table 7"])
    HOST.batch([f"link set {pf.ifname} master bond0" for pf in hardware.pfs])
    link(enslaved.path / "net" / enslaved.ifname / "master", hardware.sys / "class/net/eth0")
    assert published(hardware.sys) == {vf.name for vf in free}
    assert "has the master eth0" in listed(hardware.sys)[enslaved.name]["reason"]


@ONE_CARD
@pytest.mark.parametrize(
    ("commands", "reason"),
    [
        (["route add default dev {0} table 77"], "has a default route"),
        (["route add ::/0 dev {0} table 77"], "has a default route"),
        (["route add default table 77 nexthop dev {1} nexthop dev {0}"], "has a default route"),
        (["address add 192.0.2.1/24 dev {0}"], "has a global address"),
        (["address add 2001:db8::1/64 dev {0}"], "has a global address"),
        (["address add 2001:db8::1/128 dev {0} valid_lft 900 preferred_lft 900"], "global address"),
        (["link add br7 type bridge", "link set {0} master br7"], "has the master br7"),
        (["link add top7 link {0} type macvlan"], "has the link top7 on top"),
        (["address add 2001:db8::1/64 dev {0} valid_lft 900 preferred_lft 900"], None),
        (["address add 169.254.7.7/16 dev {0} scope link"], None),
        (["route add 198.51.100.0/24 dev {0}"], "has a route"),
    ],
)
def test_what_the_host_uses_is_withheld(hardware, commands, reason):
    vf, other = hardware.vfs[:2]
    HOST.batch([f"link set {nic.ifname} up" for nic in (vf, other)])
    HOST.batch([command.format(vf.ifname, other.ifname) for command in commands])
    group = {"name": "wanted", "select": {"types": ["vf"]}}
    device = listed(hardware.sys, groups=[group])[vf.name]
    assert reason in device["reason"] if reason else device["published"]
    assert vf.name in published(hardware.sys, groups=[group | {"takeFromHost": True}])


@ONE_CARD
def test_link_on_top_of_a_namesake_in_another_namespace(hardware):
    vf, pod = hardware.vfs[0], NewNetns()
    try:
        pod.batch([f"link add twin index {vf.port.index} type bridge"])
        pod.batch([f"link add child link twin netns {os.getpid()} type macvlan"])
        assert "child" in HOST.links()
        assert vf.name in published(hardware.sys)
    finally:
        pod.close()


@ONE_CARD
@pytest.mark.parametrize("driver", ["vfio-pci", "igb_uio", "uio_pci_generic"])
def test_userspace_driver_is_withheld_until_selected(hardware, driver):
    vf = hardware.vfs[0]
    hardware.hide_netdev(vf)
    hardware.remove_rdma(vf)
    hardware.bind(vf.path, driver)
    assert driver in listed(hardware.sys)[vf.name]["reason"]
    group = {"name": "dpdk", "select": {"drivers": [driver]}}
    assert listed(hardware.sys, groups=[group])[vf.name]["attributes"]["linkType"] == "ethernet"
    assert published(hardware.sys, publish="groups", groups=[group]) == {vf.name}


@pytest.mark.hardware(cards=1, rdma=None)
def test_groups_and_exclusions(hardware):
    with_vfs, plain = hardware.pfs
    hardware.set_vfs(plain, 0)
    first, second = with_vfs.vfs
    everything = [{"name": "all", "select": {"vendors": ["8086"]}}]
    exclude = [{"pfNames": [f"{with_vfs.ifname}#0"]}]
    assert published(hardware.sys) == {first.name, second.name}
    assert published(hardware.sys, groups=everything, exclude=exclude) == {second.name, plain.name}
    assert published(hardware.sys, publish="groups") == set()


@ONE_CARD
def test_own_attributes_crowd_out_the_least_useful(hardware):
    own = {f"own{number}": number for number in range(11)} | {"speedMbps": 7}
    rules = [{"select": {"types": ["vf"]}, "set": own}]
    usual = listed(hardware.sys)[hardware.vfs[0].name]["attributes"]
    crowded = listed(hardware.sys, attributes=rules)[hardware.vfs[0].name]["attributes"]
    assert len(crowded) == 32
    assert crowded.items() >= own.items()
    assert set(usual) - set(crowded) == {"firmware", "eswitchMode"}
