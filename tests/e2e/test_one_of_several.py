"""Functions with several ports or RDMA devices, and NICs with several GPUs equally near."""

import shutil

import pytest

from lab import slices
from lab.commands import listed
from lab.hardware import BRIDGE, GPU
from lab.netns import HOST
from lab.tree import write
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1, vfs=0, rdma="ib")
ROCE = pytest.mark.hardware(cards=1, vfs=0)
LIBRARIES = {"env": ["nccl", "ucx"]}
CX6, CX7, INTEL = (("15b3", "101d"), ("15b3", "1021"), ("8086", "1563"))


def set_ports(nic, *active, rdma=None):
    for number, state in enumerate(active, 1):
        folder = nic.path / f"infiniband/{rdma or nic.rdma}/ports/{number}"
        write(folder, {"state": "4: ACTIVE" if state else "1: DOWN"})


def add_port(hardware, nic):
    """Give the function a second port, as mlx4 has, with the link "second"."""
    ports = nic.path / f"infiniband/{nic.rdma}/ports"
    shutil.copytree(ports / "1", ports / "2")
    write(ports / "2", {"gids/0": "fe80:0000:0000:0000:0200:0000:0000:0002", "pkeys/0": "0x8002"})
    write(ports / "2", {"rate": "40 Gb/sec (4X QDR)"})
    files = {"type": 32 if nic.protocol == "ib" else 1, "flags": "0x1003", "carrier": 1}
    files |= {"mtu": 1500, "dev_port": 1, "speed": 40000}
    hardware.add_class_device(nic.path, "net", "second", files)
    HOST.batch(["link add second up type veth peer far", "link set far up"])


def lists(container):
    assert container.env["NCCL_IB_HCA"] == "=" + container.env["UCX_NET_DEVICES"]
    return container.env["UCX_NET_DEVICES"]


@pytest.mark.parametrize(
    ("states", "ports"), [((0, 1), [2]), ((1, 0), [1]), ((1, 1), [1, 2])], ids=str
)
def test_libraries_get_the_ports_that_work(
    daemon, plugin, claims, hardware, sandbox, states, ports
):
    hca = hardware.pfs[0]
    add_port(hardware, hca)
    set_ports(hca, *states)
    daemon.start()
    container = sandbox().start(
        plugin.prepare(claims.allocated(hca.name, config=LIBRARIES)).cdi_ids
    )
    assert lists(container) == ",".join(f"{hca.rdma}:{port}" for port in ports)
    [description] = container.descriptions().values()
    assert (description["rdmaPort"], container.warnings) == (ports[0], "")


def test_a_restarted_container_is_not_given_a_port_that_has_died(
    daemon, plugin, claims, hardware, sandbox
):
    hca = hardware.pfs[0]
    add_port(hardware, hca)
    daemon.start()
    pod, ids = sandbox(), plugin.prepare(claims.allocated(hca.name, config=LIBRARIES)).cdi_ids
    pod.start(ids)
    set_ports(hca, 1, 0)
    assert pod.try_start(ids).error
    assert lists(pod.start(ids)) == f"{hca.rdma}:1"
    set_ports(hca, 1, 1)
    pod.start(ids)
    assert lists(pod.start(ids)) == f"{hca.rdma}:1,{hca.rdma}:2"


def test_the_attributes_are_those_of_the_port_that_works(daemon, kube, hardware):
    hca = hardware.pfs[0]
    add_port(hardware, hca)
    daemon.start()

    def wait_described(link, speed, pkey):
        def now():
            found = slices.devices(kube).get(hca.name, {}).get("attributes", {})
            return [found.get(key) for key in ("ifName", "speedMbps", "pkey")]

        wait_for(lambda: now() == [link, speed, pkey], lambda: f"{link}, and not {now()}")

    wait_described(hca.ifname, 200000, "0xffff")
    set_ports(hca, 0, 1)
    wait_described("second", 40000, "0x8002")
    assert slices.devices(kube)[hca.name]["attributes"]["guid"] == "02:00:00:00:00:00:00:02"
    set_ports(hca, 1, 1)
    wait_described(hca.ifname, 200000, "0xffff")


def test_a_group_that_selects_one_port_gets_that_port(daemon, hardware):
    hca = hardware.pfs[0]
    add_port(hardware, hca)

    def view(select, **config):
        found = listed(daemon, groups=[{"name": "g", "select": select}], **config)[hca.name]
        return (
            found["attributes"].get("group"),
            found["attributes"]["ifName"],
            found.get("unhealthy"),
        )

    assert view({"ifNames": "second"}) == view({"pKeys": "0x8002"}) == ("g", "second", None)
    set_ports(hca, 0, 1)
    dead = ("g", hca.ifname, f"port 1 of {hca.rdma} is down")
    assert view({"ifNames": hca.ifname}) == view({"pKeys": "0xffff"}) == dead
    assert view({"vendors": "15b3"}, exclude=[{"pKeys": "0x8002"}]) == dead
    assert view({"vendors": "15b3"}) == ("g", "second", None)
    assert not listed(daemon, exclude=[{"pKeys": "0xffff"}])[hca.name]["published"]


@ROCE
def test_a_pod_gets_the_link_that_works(daemon, plugin, claims, hardware, sandbox):
    nic = hardware.pfs[0]
    add_port(hardware, nic)
    hardware.set_carrier(nic, False)
    wait_for(lambda: "NO-CARRIER" in HOST.links()[nic.ifname]["flags"], "the loss of carrier")
    mac = HOST.links()["second"]["address"]
    daemon.start()
    pod, claim = (
        sandbox(),
        claims.allocated(nic.name, config=LIBRARIES | {"interface": {"name": "net1"}}),
    )
    assert lists(pod.start(plugin.prepare(claim).cdi_ids)) == f"{nic.rdma}:2"
    assert pod.links()["net1"]["address"] == mac

    (nic.path / "net/second").rename(daemon.folder / "second")  # as the kernel hides it
    assert "unhealthy" not in listed(daemon)[nic.name]
    (daemon.folder / "second").rename(nic.path / "net/second")
    plugin.unprepare(claim)
    assert HOST.links()["second"]["address"] == mac


@ROCE
def test_a_port_whose_link_stays_on_the_host_is_not_listed(
    daemon, plugin, claims, hardware, sandbox
):
    nic = hardware.pfs[0]
    add_port(hardware, nic)
    daemon.start()
    ids = plugin.prepare(claims.allocated(nic.name, config=LIBRARIES)).cdi_ids
    assert lists(sandbox().start(ids)) == f"{nic.rdma}:1"


@ROCE
def test_the_hosts_link_is_not_taken_for_a_dead_one(daemon, hardware):
    nic = hardware.pfs[0]
    add_port(hardware, nic)
    hardware.set_carrier(nic, False)
    HOST.ip("address", "add", "192.0.2.1/24", "dev", "second")
    taken = {"name": "g", "select": {"pciAddresses": nic.address}, "takeFromHost": True}
    assert listed(daemon, groups=[taken])[nic.name]["attributes"]["ifName"] == nic.ifname


def test_of_two_rdma_devices_the_one_that_works_is_named(daemon, plugin, claims, hardware):
    hca = hardware.pfs[0]
    dead = hca.rdma
    hardware.add_rdma(hca)
    set_ports(hca, 0, rdma=dead)
    assert listed(daemon)[hca.name]["attributes"]["rdmaDevice"] == hca.rdma != dead
    daemon.start()
    plugin.prepare(claims.allocated(hca.name, config=LIBRARIES))
    [spec] = daemon.specs()
    assert f"UCX_NET_DEVICES={hca.rdma}:1" in spec["devices"][0]["containerEdits"]["env"]


def behind_a_switch(hardware, gpus, cards, root=0x10):
    """Add GPUs, and cards as (model, ports). Return the GPUs' addresses and the NICs' names."""
    switch = hardware.sys / f"devices/pci0000:{root:02x}"
    for bus in (root, root + 1):
        switch = hardware.add_pci(switch / f"0000:{bus:02x}:00.0", BRIDGE, 1, "pcieport")
    added = []
    kinds = [(GPU, 1)] * gpus + [((*model, "020000"), ports) for model, ports in cards]
    for slot, (identity, ports) in enumerate(kinds):
        port = hardware.add_pci(switch / f"0000:{root + 2:02x}:{slot:02x}.0", BRIDGE, 1, "pcieport")
        for function in range(ports):
            added.append(f"0000:{root + 3 + slot:02x}:00.{function}")
            hardware.add_pci(port / added[-1], identity, 1, None)
    return added[:gpus], [
        "pci-" + each.replace(":", "-").replace(".", "-") for each in added[gpus:]
    ]


@pytest.mark.hardware(cards=0)
@pytest.mark.parametrize(
    ("gpus", "cards", "wanted"),
    [
        (2, [(CX6, 1)] * 2, [0, 1]),
        (2, [(CX6, 1)] * 3, [0, 1, 0]),
        (3, [(CX6, 1)] * 2, [0, 1]),
        (2, [(CX6, 2)] * 2, [0, 0, 1, 1]),
        (2, [(CX6, 2)], [0, 1]),
        (4, [(CX6, 2)] * 2, [0, 1, 2, 3]),
        (2, [(CX7, 1), (CX6, 1)], [0, 1]),
        (2, [(CX6, 1), (INTEL, 1), (CX6, 1)], [0, 0, 1]),
        (2, [(INTEL, 1), (CX6, 1), (CX6, 1)], [0, 0, 1]),
    ],
)
def test_nics_are_spread_over_gpus_that_are_equally_near(daemon, hardware, gpus, cards, wanted):
    addresses, nics = behind_a_switch(hardware, gpus, cards)
    found = listed(daemon)
    assert [addresses.index(found[nic]["attributes"]["nearestGpu"]) for nic in nics] == wanted


@pytest.mark.hardware(cards=0)
def test_a_distant_nic_goes_to_the_gpu_that_has_none(daemon, hardware):
    _, [distant] = behind_a_switch(hardware, 0, [(CX6, 1)], root=0x10)
    behind_a_switch(hardware, 1, [(CX6, 1)], root=0x20)
    [alone], _ = behind_a_switch(hardware, 1, [], root=0x30)
    assert listed(daemon)[distant]["attributes"]["nearestGpu"] == alone


@pytest.mark.hardware(cards=1)
def test_vfs_keep_their_pfs_gpu_whatever_is_claimed_or_withheld(
    daemon, kube, plugin, claims, hardware
):
    first, second = hardware.pfs
    port = hardware.add_pci(first.path.parents[1] / "0000:39:02.0", BRIDGE, 0, "pcieport")
    other = hardware.add_pci(port / "0000:3c:00.0", GPU, 0, "nvidia").name

    def gpus(vfs):
        found = slices.wait_published(kube, [vf.name for vf in vfs])
        return [found[vf.name]["attributes"]["nearestGpu"] for vf in vfs]

    daemon.start()
    assert gpus(hardware.vfs) == [first.gpu] * 2 + [other] * 2
    plugin.prepare(claims.allocated(second.vfs[0].name))
    daemon.kill()
    daemon.configure({"exclude": [{"pfNames": first.ifname}]})
    daemon.start()
    assert gpus(second.vfs) == [other] * 2
