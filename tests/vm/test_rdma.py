"""RDMA over Soft-RoCE devices on igb VFs."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import slices
from lab.util import LabError, wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import ping, rdma

LEFT, RIGHT, SPARE = Vf("pf0", 0), Vf("pf1", 0), Vf("pf0", 3)
ADDRESSED = {"interface": {"addresses": ["192.0.2.1/24"]}}
RESULTS = {"ibv_rc_pingpong": r"20 iters in", "ib_write_bw": r"(?m)^ *4096 +20 +[\d.]+"}


def uverbs_of(guest, device):
    path = guest.sh(f"grep -lx {device} /sys/class/infiniband_verbs/uverbs*/ibdev")
    return path.split("/")[-2]


@pytest.mark.parametrize(
    ("mode", "gap"),
    [pytest.param("shared", False, marks=pytest.mark.quick), ("shared", True), ("exclusive", True)],
    ids=["shared", "shared-with-a-gap", "exclusive-with-a-gap"],
)
def test_two_pods_talk_rdma_and_a_third_cannot(daemon, guest, hardware, pods, pod_on, mode, gap):
    hardware.set_rdma_mode(mode)
    spare, *devices = (hardware.add_soft_roce(vf.link) for vf in (SPARE, LEFT, RIGHT))
    if gap:
        guest.run("rdma", "link", "delete", spare)
    assert [uverbs_of(guest, each) for each in devices] == ["uverbs1", "uverbs2"]
    daemon.start()

    with hardware.unchanged(), ThreadPoolExecutor() as background:
        server, client = pod_on(LEFT, "192.0.2.1/24"), pod_on(RIGHT, "192.0.2.2/24")
        unclaimed = pods.create()
        for pod in (server, client, unclaimed):
            pod.wait_running()
        client.sh(ping("192.0.2.1"))
        for program, result in RESULTS.items():
            serving = background.submit(server.sh, rdma(program))
            assert re.search(result, client.sh(rdma(program, "192.0.2.1")))
            serving.result()

        numbers = []
        for pod, device in zip((server, client), devices, strict=True):
            [node] = pod.rdma_nodes() - {"rdma_cm"}
            assert pod.sh(f"cat /sys/class/infiniband_verbs/{node}/ibdev") == device
            numbers.append(guest.sh(f"stat -c '%Hr %Lr' /dev/infiniband/{node}"))
        on_host = set(guest.sh("ls /sys/class/infiniband").split())
        assert on_host & set(devices) == (set(devices) if mode == "shared" else set())

        # Root in a container may make a node, so its absence is not enough.
        opening = f"mknod /dev/other c {numbers[0]} && : <>/dev/other"
        server.sh(opening)
        for pod in (client, unclaimed):
            assert "Operation not permitted" in pod.exec(opening, check=False).stderr
        assert unclaimed.rdma_nodes() == set()
        pods.delete_all()
    assert f"netns {mode}" in guest.sh("rdma system")


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_a_container_gets_its_nodes_and_a_usable_gid(
    daemon, guest, hardware, prepared, sandbox, mode
):
    hardware.set_rdma_mode(mode)
    hardware.add_soft_roce(SPARE.link)
    device = hardware.add_soft_roce(LEFT.link)
    daemon.start()
    for asked, extra in (({}, []), ({"rdma": {"umad": True}}, ["umad1"])):
        with hardware.unchanged(), prepared(LEFT.device, class_config=ADDRESSED | asked) as ids:
            first = sandbox()
            first.start(ids)
            pod = sandbox(first.uid)  # re-created
            gid = pod.description(ids)["gidIndex"]
            seen = pod.start(
                ids,
                f"until ibv_devinfo -d {device} | grep -q PORT_ACTIVE; do sleep 1; done"
                "; ls /dev/infiniband"
                f"; cd /sys/class/infiniband/{device}/ports/1"
                f"; cat gids/{gid} gid_attrs/types/{gid}",
            )
            mapped = "0000:0000:0000:0000:0000:ffff:c000:0201"
            assert seen.splitlines() == ["rdma_cm", *extra, "uverbs1", mapped, "RoCE v2"]


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_no_container_starts_with_a_renumbered_node(
    daemon, guest, hardware, prepared, sandbox, mode
):
    hardware.set_rdma_mode(mode)
    spare, device = (hardware.add_soft_roce(vf.link) for vf in (SPARE, LEFT))
    daemon.start()
    with prepared(LEFT.device, config=ADDRESSED) as ids:
        guest.run("rdma", "link", "delete", spare)
        pod = sandbox()
        with pytest.raises(LabError, match="renumbered"):
            pod.start(ids)
        seen = pod.start(ids, f"ibv_devinfo -d {device} >/dev/null; ls /dev/infiniband")
        assert seen.split() == ["rdma_cm", "uverbs0"]


def test_an_rdma_device_that_comes_late_is_published(daemon, hardware, kube):
    def attributes():
        return slices.devices(kube).get(LEFT.device, {}).get("attributes", {})

    daemon.start()
    assert wait_for(attributes, "the VF")["rdma"] is False
    device = hardware.add_soft_roce(LEFT.link)
    wait_for(lambda: "odp" in attributes(), lambda: f"what verbs knows, in {attributes()}")
    expected = {"rdma": True, "rdmaDevice": device, "rdmaProtocol": "roce"}
    assert attributes().items() >= expected.items()


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_without_verbs_the_pod_has_no_rdma_device_and_the_host_gets_it_back(
    daemon, guest, hardware, prepared, sandbox, mode
):
    hardware.set_rdma_mode(mode)
    moved, shared = (hardware.add_soft_roce(vf.link) for vf in (LEFT, RIGHT))
    group = {"name": "shared", "select": {"rdmaDevices": [shared]}, "share": {"claims": 2}}
    no_verbs = {"rdma": {"verbs": False}}
    rest = {"name": "rest", "select": {"types": ["vf"]}}
    daemon.start(groups=[group | {"defaults": no_verbs}, rest])
    for device in (LEFT.device, f"{RIGHT.device}-share-0"):
        with hardware.unchanged(), prepared(device, class_config=ADDRESSED | no_verbs) as ids:
            seen = sandbox().start(ids, "ls /dev; echo; ls /sys/class/infiniband; ip address")
            assert "192.0.2.1/24" in seen and "infiniband" not in seen
            assert mode == "shared" or (moved not in seen and shared not in seen)
            assert shared in guest.sh("ls /sys/class/infiniband").split()
        assert {moved, shared} <= set(guest.sh("ls /sys/class/infiniband").split())


def test_rdma_is_not_shared_in_exclusive_mode(daemon, hardware, plugin, claims):
    hardware.set_rdma_mode("exclusive")
    select = {"rdmaDevices": [hardware.add_soft_roce(LEFT.link)]}
    daemon.start(groups=[{"name": "shared", "select": select, "share": {"claims": 2}}])
    refusal = plugin.refusal(claims.allocated(f"{LEFT.device}-share-0"))
    assert "cannot be shared, because RDMA devices are in exclusive namespace mode" in refusal
