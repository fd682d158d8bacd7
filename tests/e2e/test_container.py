"""What a container is told: variables, interface names, the description, NUMA alignment."""

import json
import os
import stat

import pytest

from lab import slices
from lab.claims import Request
from lab.netns import HOST
from lab.tree import link, write

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


def test_variables_and_descriptions_are_named_after_the_pods_claim(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    vfs = hardware.vfs[:2]
    claim = claims.allocated(
        *(vf.name for vf in vfs),
        requests=[Request("my-rail", count=2)],
        annotations={POD_CLAIM_NAME: "fast-net"},
        config={"interface": {"name": "net1"}},
    )
    pod = sandbox()
    container = pod.start(plugin.prepare(claim).cdi_ids)

    for number, vf in enumerate(vfs):
        stem, ifname = f"NICDRA_FAST_NET_MY_RAIL_{number}", f"net{number + 1}"
        assert container.env[f"{stem}_PCI_ADDRESS"] == vf.address
        assert container.env[f"{stem}_RDMA_DEVICE"] == vf.rdma
        assert container.env[f"{stem}_IFNAME"] == ifname
        description = container.descriptions()[f"/run/nicdra/fast-net/my-rail-{number}"]
        assert description["mac"] == pod.links()[ifname]["address"] == vf.port.mac
        assert description["attributes"]["pfName"] == vf.pf.ifname
    assert len(container.env) == 6


@pytest.mark.parametrize("alias", ["../../etc", "a\nPATH=/x", "a=b", "a b", ""])
def test_a_tenants_annotation_becomes_no_path_or_variable(daemon, plugin, claims, hardware, alias):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, annotations={POD_CLAIM_NAME: alias})
    assert "is not a name" in plugin.refusal(claim)
    assert daemon.traces(claim.uid) == []
    assert "\nPATH" not in daemon.log()


def test_one_address_for_two_devices_is_refused(daemon, plugin, claims, hardware):
    daemon.start()
    config = {"interface": {"addresses": ["192.0.2.7/24"]}}
    claim = claims.allocated(hardware.vfs[0].name, hardware.vfs[1].name, config=config)
    assert "interface.addresses is the same for devices" in plugin.refusal(claim)


def test_an_unscoped_class_setting_cannot_spread_to_another_class(daemon, plugin, claims, hardware):
    daemon.start()
    requests = [Request("a"), Request("b", device_class="rdma.nic.dra")]
    names = [vf.name for vf in hardware.vfs[:2]]
    umad = {"rdma": {"umad": True}}
    assert "rdma.umad" in plugin.refusal(
        claims.allocated(*names, requests=requests, class_config=umad)
    )
    assert len(plugin.prepare(claims.allocated(*names, class_config=umad)).cdi_ids) == 2


def test_an_rdma_device_that_was_renamed_is_given_by_its_new_name(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated(vf.name, config={"env": ["nccl"]})
    plugin.prepare(claim)
    old = vf.rdma
    hardware.remove_rdma(vf)
    hardware.add_rdma(vf)
    env = sandbox().start(plugin.prepare(claim).cdi_ids).env
    assert env["NCCL_IB_HCA"] == f"={vf.rdma}:1" != f"={old}:1"


def test_lists_are_in_request_order(daemon, plugin, claims, hardware, sandbox):
    group = {"name": "old", "select": {"types": ["vf"]}, "resourceName": "intel.com/sriov-a"}
    daemon.configure({"groups": [group]})
    daemon.start()
    a, b = hardware.vfs[5], hardware.vfs[0]
    claim = claims.allocated(
        a.name,
        b.name,
        requests=[Request("z"), Request("a")],
        config={"env": ["pcidevice", "nccl", "ucx"]},
    )
    env = sandbox().start(plugin.prepare(claim).cdi_ids).env

    assert env["NCCL_IB_HCA"] == f"={a.rdma}:1,{b.rdma}:1"
    assert env["UCX_NET_DEVICES"] == f"{a.rdma}:1,{b.rdma}:1"
    assert env["PCIDEVICE_INTEL_COM_SRIOV-A"] == f"{a.address},{b.address}"
    info = {
        vf.address: {
            "generic": {"deviceID": vf.address},
            "rdma": {
                "rdma_cm": "/dev/infiniband/rdma_cm",
                "rdma_dev": vf.rdma,
                "uverbs": f"/dev/infiniband/{vf.uverbs}",
            },
        }
        for vf in (a, b)
    }
    compact = json.dumps(info, separators=(",", ":"), sort_keys=True)
    assert env["PCIDEVICE_INTEL_COM_SRIOV-A_INFO"] == compact


def test_a_list_that_would_be_wrong_blocks_the_container(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    vfs, nccl = hardware.vfs, {"env": ["nccl"]}
    one, other = (plugin.prepare(claims.allocated(vf.name, config=nccl)) for vf in vfs[:2])
    error = sandbox().try_start(one.cdi_ids + other.cdi_ids).error
    assert f"NCCL_IB_HCA lacks {vfs[0].rdma}" in error
    assert "in one claim" in error

    both = claims.allocated(
        vfs[2].name, vfs[3].name, requests=[Request("a"), Request("b")], config=nccl
    )
    error = sandbox().try_start(plugin.prepare(both).cdi_ids[:1]).error
    assert f"NCCL_IB_HCA names {vfs[3].rdma}, which this container was not given" in error


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_numa_compares_the_containers_cpus(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    first, second = (vf for vf in hardware.vfs if vf.numa == 1 and vf.ifname.endswith("v0"))
    required = plugin.prepare(claims.allocated(first.name, config={"numa": "require"})).cdi_ids
    warned = plugin.prepare(claims.allocated(second.name, config={"numa": "warn"})).cdi_ids
    mismatch = "1 of the container's 2 CPUs are not on the NIC's NUMA node 1"
    pod = sandbox()

    assert mismatch in pod.try_start(required, cpus="0,1").error
    assert set(pod.links()) == {"lo"}
    [aligned] = pod.start(required, cpus="1").descriptions().values()
    assert "warning" not in aligned

    [description] = pod.start(warned, cpus="0,1").descriptions().values()
    assert mismatch in description["warning"]
    daemon.wait_log(mismatch)


def test_multus_finds_a_device_info_file(daemon, plugin, claims, hardware):
    group = {"name": "old", "select": {"types": ["vf"]}, "resourceName": "intel.com/sriov"}
    daemon.configure({"groups": [group | {"defaults": {"attach": "cni"}}]})
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated(vf.name)
    assert plugin.prepare(claim).cdi_ids == [f"nic.dra/claim-{claim.uid}={vf.address}"]

    path = daemon.devinfo_dir / f"dp/intel.com-sriov-{vf.address}-device.json"
    pci = {"pci-address": vf.address, "pf-pci-address": vf.pf.address, "rdma-device": vf.rdma}
    assert json.loads(path.read_text()) == {"type": "pci", "version": "1.1.0", "pci": pci}
    plugin.unprepare(claim)
    assert not path.exists()


@pytest.mark.parametrize("made", ["dp", "cni"])
def test_device_info_folders_as_the_old_stack_leaves_them(daemon, plugin, claims, hardware, made):
    """It makes them with no permissions, and the chart's daemon cannot override that."""

    def close_folders():
        (daemon.devinfo_dir / made).mkdir(parents=True, exist_ok=True)
        for each in (daemon.devinfo_dir / made, daemon.devinfo_dir):
            each.chmod(0)

    daemon.wrapper = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"attach": "cni"})
    close_folders()
    plugin.prepare(claim)
    assert list(daemon.devinfo_dir.glob("dp/*"))
    close_folders()
    plugin.unprepare(claim)
    assert list(daemon.devinfo_dir.glob("dp/*")) == []


def test_vhost_net_is_given_on_request(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    vf, wish = hardware.vfs[0], {"vhostNet": True}
    assert "vhostNet" in plugin.refusal(claims.allocated(vf.name, config=wish))
    claim = claims.allocated(vf.name, class_config=wish | {"env": ["pcidevice"]})
    assert "needs the modules vhost_net and tun" in plugin.refusal(claim)

    (hardware.dev / "net").mkdir()
    for name, minor in (("vhost-net", 238), ("net/tun", 200)):
        os.mknod(hardware.dev / name, stat.S_IFCHR, os.makedev(10, minor))
    container = sandbox().start(plugin.prepare(claim).cdi_ids)
    assert {"/dev/vhost-net", "/dev/net/tun"} < set(container.nodes)
    info = json.loads(container.env["PCIDEVICE_NIC_DRA_NIC_INFO"])[vf.address]
    assert info["vhost"] == {"net-mount": "/dev/vhost-net", "tun-mount": "/dev/net/tun"}


@pytest.mark.hardware(cards=1, vfs=0)
def test_a_scalable_function_is_published_and_attached(
    daemon, plugin, claims, hardware, sandbox, kube
):
    pf, other = hardware.pfs
    function = pf.path / "mlx5_core.sf.2"
    write(function, {"sfnum": 88})
    link(function / "driver", hardware.sys / "bus/auxiliary/drivers/mlx5_core.sf")
    link(function / "subsystem", hardware.sys / "bus/auxiliary")
    link(hardware.sys / "bus/auxiliary/devices" / function.name, function)
    hardware.add_class_device(function, "net", "sf88", {"type": 1, "mtu": 1500})
    HOST.ip("link", "add", "sf88", "type", "veth", "peer", "name", "sf88-peer")
    HOST.ip("link", "set", "sf88-peer", "up")  # or the hook would wait for a carrier
    daemon.start()

    published = slices.wait_published(kube, ["mlx5-core-sf-2", other.name])["mlx5-core-sf-2"]
    assert published["attributes"].items() >= {"type": "sf", "pfName": pf.ifname}.items()
    claim, pod = claims.allocated("mlx5-core-sf-2"), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    assert "sf88" in pod.links()
    plugin.unprepare(claim)
    assert "sf88" in HOST.links()
