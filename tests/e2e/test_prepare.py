"""NodePrepareResources and NodeUnprepareResources, called as a kubelet calls them."""

import dataclasses
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import cdi, metadata, tools
from lab.claims import Request
from lab.netns import HOST
from lab.util import DRIVER, NODE, run

both_ends = pytest.mark.k8s("1.30", tools.MAIN)


def assert_nothing_left(daemon, claim):
    assert daemon.traces(claim.uid) == []


@pytest.mark.k8s(*tools.RELEASES)
def test_a_claim_gets_its_nodes_variables_and_folder(daemon, plugin, claims, hardware):
    daemon.start()
    vf = hardware.vfs[5]
    claim = claims.allocated(vf.name, name="my-net.a", config={"interface": {"name": "fast0"}})
    prepared = plugin.prepare(claim)
    assert prepared.cdi_ids == [f"{DRIVER}/claim-{claim.uid}={vf.address}"]
    assert len(daemon.specs()) == len(daemon.records()) == 1

    edits = cdi.edits(daemon.cdi_dir, prepared.cdi_ids)
    nodes = {node["path"] for node in edits["deviceNodes"]}
    assert nodes == {f"/dev/infiniband/{vf.uverbs}", "/dev/infiniband/rdma_cm"}
    assert set(edits["env"]) == {
        f"NICDRA_MY_NET_A_NIC_0_PCI_ADDRESS={vf.address}",
        "NICDRA_MY_NET_A_NIC_0_IFNAME=fast0",
        f"NICDRA_MY_NET_A_NIC_0_RDMA_DEVICE={vf.rdma}",
    }
    mount, standard = edits["mounts"]
    assert standard["containerPath"].startswith(f"{metadata.FOLDER}/resourceclaims/my-net.a/")
    assert mount["containerPath"].rstrip("/") == "/run/nicdra/my-net.a/nic-0"
    assert "ro" in mount["options"]
    assert "device.json" in os.listdir(mount["hostPath"])

    plugin.unprepare(claim)
    assert_nothing_left(daemon, claim)


@pytest.mark.parametrize("api", ["v1alpha4", "v1beta1", "v1"])
def test_the_reply_names_each_request_pool_and_device(daemon, plugin, claims, hardware, api):
    daemon.start()
    plugin.api = api
    vfs = hardware.vfs[:3]
    requests = [Request("front"), Request("back", count=2)]
    claim = claims.allocated(*(vf.name for vf in vfs), requests=requests)
    assert plugin.prepare(claim).devices == [
        {
            "request_names": [request],
            "pool_name": NODE,
            "device_name": vf.name,
            "cdi_device_ids": [f"{DRIVER}/claim-{claim.uid}={vf.address}"],
        }
        for request, vf in zip(("front", "back", "back"), vfs, strict=True)
    ]


def test_another_drivers_device_is_left_to_it(daemon, plugin, claims, hardware):
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated("gpu-0", vf.name, results=[{"driver": "gpu.example.org"}, {}])
    assert [device["device_name"] for device in plugin.prepare(claim).devices] == [vf.name]


@pytest.mark.hardware(cards=1, rdma=None)
def test_a_vf_without_rdma_gets_no_nodes(daemon, plugin, claims, hardware):
    daemon.start()
    prepared = plugin.prepare(claims.allocated(hardware.vfs[0].name))
    edits = cdi.edits(daemon.cdi_dir, prepared.cdi_ids)
    assert edits["deviceNodes"] == []
    assert [entry for entry in edits["env"] if "RDMA_DEVICE" in entry] == []


def test_rdma_cm_is_optional_and_uverbs_is_not(daemon, plugin, claims, hardware):
    good, bad = hardware.vfs[:2]
    hardware.remove(hardware.sys / "devices/virtual/misc")
    daemon.start()
    prepared = plugin.prepare(claims.allocated(good.name))
    nodes = cdi.edits(daemon.cdi_dir, prepared.cdi_ids)["deviceNodes"]
    assert [node["path"] for node in nodes] == [f"/dev/infiniband/{good.uverbs}"]
    (hardware.dev / "infiniband" / bad.uverbs).unlink()
    assert bad.uverbs in plugin.refusal(claims.allocated(bad.name))


@both_ends
def test_prepare_and_unprepare_can_be_repeated(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, hardware.vfs[1].name)
    first, specs = plugin.prepare(claim), daemon.specs()
    assert (plugin.prepare(claim), daemon.specs()) == (first, specs)
    plugin.unprepare(claim)
    plugin.unprepare(claim)
    assert_nothing_left(daemon, claim)
    assert plugin.prepare(claim) == first


@both_ends
def test_a_repeated_prepare_restores_a_lost_spec(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    first, specs = plugin.prepare(claim), daemon.specs()
    daemon.kill()
    for path in daemon.cdi_dir.iterdir():
        path.unlink()
    daemon.start()
    assert (plugin.prepare(claim), daemon.specs()) == (first, specs)


@both_ends
def test_each_claim_gets_its_own_answer(daemon, plugin, claims, hardware):
    daemon.start()
    names = (hardware.vfs[0].name, "pci-0000-99-00-0", hardware.vfs[1].name)
    batch = [claims.allocated(name) for name in names]
    first, bad, last = plugin.prepare_all(*batch)
    assert (first.error, last.error) == ("", "")
    assert len(first.cdi_ids) == len(last.cdi_ids) == 1
    assert "pci-0000-99-00-0" in bad.error
    assert bad.cdi_ids == []
    assert plugin.unprepare_all(*batch) == ["", "", ""]
    assert daemon.records() == daemon.specs() == []


def test_a_call_with_no_claims_is_answered(daemon, plugin):
    daemon.start()
    assert plugin.prepare_all() == plugin.unprepare_all() == []


@both_ends
@pytest.mark.parametrize("restart", [False, True], ids=["same-daemon", "after-a-crash"])
def test_a_held_device_is_refused_until_it_is_free(daemon, plugin, claims, hardware, restart):
    daemon.start()
    vf = hardware.vfs[0]
    owner, rival = claims.allocated(vf.name, name="owner"), claims.allocated(vf.name)
    plugin.prepare(owner)
    if restart:
        daemon.restart()
    error = plugin.refusal(rival)
    assert vf.name in error
    assert "owner" in error or owner.uid in error
    plugin.unprepare(rival)  # the kubelet does this, and it must not free the owner's device
    assert vf.name in plugin.refusal(rival)
    plugin.unprepare(owner)
    assert plugin.prepare(rival).cdi_ids == [f"{DRIVER}/claim-{rival.uid}={vf.address}"]


def test_one_of_many_claims_at_once_wins_a_device(daemon, plugin, claims, hardware):
    daemon.start()
    rivals = [claims.allocated(hardware.vfs[0].name) for _ in range(8)]
    others = [claims.allocated(vf.name) for vf in hardware.vfs[1:]]
    with ThreadPoolExecutor(len(rivals + others)) as pool:
        errors = [result.error for [result] in pool.map(plugin.prepare_all, rivals + others)]
    assert errors[: len(rivals)].count("") == 1
    assert errors[len(rivals) :] == [""] * len(others)
    assert len(daemon.specs()) == len(daemon.records()) == len(hardware.vfs)


@both_ends
def test_a_device_that_has_gone_fails_the_whole_claim(daemon, plugin, claims, hardware):
    daemon.start()
    kept, gone = hardware.pfs[0].vfs
    claim = claims.allocated(kept.name, gone.name)
    hardware.set_vfs(hardware.pfs[0], 1)
    assert gone.name in plugin.refusal(claim)
    assert_nothing_left(daemon, claim)
    plugin.prepare(claims.allocated(kept.name))


def test_a_claim_is_released_after_its_device_has_gone(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)
    hardware.set_vfs(hardware.pfs[0], 0)
    plugin.unprepare(claim)
    assert_nothing_left(daemon, claim)


@pytest.mark.parametrize("folder", ["cdi_dir", "state_dir"])
def test_nothing_is_left_when_a_write_fails(daemon, plugin, claims, hardware, folder):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": {"mtu": 4000}})
    links, path = HOST.ip("link"), getattr(daemon, folder)
    path = path / "claims" if folder == "state_dir" else path
    path.mkdir(parents=True, exist_ok=True)
    run("mount", "--bind", "-o", "ro", path, path)
    error = plugin.refusal(claim)
    run("umount", "--lazy", path)
    assert "Read-only file system" in error
    assert_nothing_left(daemon, claim)
    assert [(link["ifname"], link["mtu"]) for link in HOST.ip("link")] == [
        (link["ifname"], link["mtu"]) for link in links
    ]
    plugin.prepare(claims.allocated(hardware.vfs[0].name))


@both_ends
def test_unprepare_needs_only_local_state(daemon, plugin, claims, hardware, control_plane):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)
    daemon.kill()
    control_plane.kube.delete("ResourceClaim", claim.name)
    nobody = "https://127.0.0.1:1"  # the lab's own loopback
    daemon.flags["kubeconfig"] = control_plane.write_kubeconfig("down", {"token": "x"}, nobody)
    daemon.start()
    plugin.unprepare(claim)
    assert_nothing_left(daemon, claim)


def test_unprepare_of_an_unknown_claim_changes_nothing(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)
    before = daemon.records(), daemon.specs()
    plugin.unprepare(dataclasses.replace(claim, uid=str(uuid.uuid4())))
    assert (daemon.records(), daemon.specs()) == before
