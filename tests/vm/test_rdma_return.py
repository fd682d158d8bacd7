"""The kernel's own moves of an RDMA device, and its own GID table, on Soft-RoCE."""

import pytest

from lab.util import wait_for
from lab.vm.hardware import Vf
from lab.vm.node import PLUGIN_DIR
from lab.vm.sandbox import GuestSandbox

VF = Vf("pf0", 0)
NONE = {"attach": "none"}
MAPPED = "0000:0000:0000:0000:0000:ffff:c000:0207"


def on_host(guest):
    return guest.sh("ls /sys/class/infiniband").split()


@pytest.fixture
def device(hardware, daemon):
    hardware.set_rdma_mode("exclusive")
    name = hardware.add_soft_roce(VF.link)
    daemon.start()
    return name


@pytest.mark.quick
def test_it_comes_back_from_a_namespace_that_lives_on(device, guest, prepared, sandbox):
    with prepared(VF.device, config=NONE) as ids:
        pod = sandbox()
        assert pod.start(ids, "ls /sys/class/infiniband") == device
        assert on_host(guest) == []
        again = sandbox(pod.uid)  # The hook takes it from the first.
        assert again.start(ids, "ls /sys/class/infiniband") == device
    assert on_host(guest) == [device]


def test_it_comes_back_under_a_name_that_the_pod_gave_it(device, guest, prepared, sandbox):
    with prepared(VF.device, config=NONE) as ids:
        pod = sandbox()
        pod.start(ids)
        pod.run("rdma", "dev", "set", device, "name", "renamed")
    assert on_host(guest) == ["renamed"]


def test_it_comes_back_though_the_host_has_used_its_name(
    device, guest, hardware, prepared, sandbox
):
    with prepared(VF.device, config=NONE) as ids:
        sandbox().start(ids)
        adding = ("rdma", "link", "add", device, "type", "rxe", "netdev", Vf("pf0", 1).link)
        if guest.run(*adding, check=False).returncode:
            pytest.skip("on this kernel, all namespaces share the names of RDMA devices")
    assert guest.sh("cat /sys/class/infiniband/nic*/parent") == VF.link


def test_it_stays_held_until_a_dying_namespace_returns_it(device, guest, plugin, claims):
    claim, pod = claims.allocated(VF.device, config=NONE), GuestSandbox(guest)
    pod.start(plugin.prepare(claim).cdi_ids)
    guest.sh(f"umount --lazy {PLUGIN_DIR}/state/run/{claim.uid}/*.netns")
    [error] = plugin.unprepare_all(claim)
    assert f"RDMA device {device} has not come back" in error
    pod.close()
    plugin.unprepare(claim)
    assert on_host(guest) == [device]


@pytest.mark.parametrize("shared", [False, True], ids=["moved", "macvlan"])
def test_the_gid_index_holds_for_the_link(daemon, guest, hardware, prepared, sandbox, shared):
    device, name = hardware.add_soft_roce(VF.link), VF.device
    group = {"name": "s", "select": {"rdmaDevices": [device]}, "allow": {"addresses": True}}
    daemon.start(groups=[group | {"share": {"claims": 2}}] if shared else [])
    if shared:  # The host has the same address, and so the earlier GID.
        guest.sh(f"ip link set {VF.link} up; ip address add 192.0.2.7/32 dev {VF.link}")
        name += "-share-0"
    config = {"interface": {"name": "net1", "addresses": ["2001:db8::7/64", "192.0.2.7/24"]}}
    with prepared(name, config=config) as ids:
        pod, port = sandbox(), f"/sys/class/infiniband/{device}/ports/1"
        index = pod.description(ids)["gidIndex"]
        # The kernel's work on the table is in one queue, so a later address shows its end.
        pod.ip("address", "add", "203.0.113.9/32", "dev", "net1")
        wait_for(lambda: "cb00:7109" in guest.sh(f"cat {port}/gids/?"), "the later GID")
        entry = guest.sh(f"cd {port}; cat gids/{index} gid_attrs/ndevs/{index}")
        assert entry.split() == [MAPPED, "net1"]
