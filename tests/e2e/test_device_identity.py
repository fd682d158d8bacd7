"""A device is its place on its bus: no name that the kernel gives out again decides anything."""

import itertools

import pytest

from lab import cdi
from lab.claims import Request

pytestmark = pytest.mark.hardware(cards=1)
OUTDATED = "the container's next start gets the new ones"


def trade_rdma_devices(hardware, one, other):
    """As reloading the RDMA module can: the links stay, and each gets the other's names."""
    numbers = [int(nic.rdma.rpartition("_")[2]) for nic in (other, one)]
    for nic in (one, other):
        hardware.remove_rdma(nic)
    hardware._rdma_numbers = itertools.chain(numbers, itertools.count(100))
    for nic in (one, other):
        hardware.add_rdma(nic)


def verbs_of(container):
    return [node.rpartition("/")[2] for node in container.nodes if "uverbs" in node]


@pytest.mark.parametrize("started", [False, True], ids=["first-start", "restart"])
@pytest.mark.parametrize("config", [{}, {"attach": "none"}, {"env": ["nccl"]}], ids=str)
def test_a_container_never_gets_another_claims_node(
    daemon, plugin, claims, hardware, sandbox, config, started
):
    mine, theirs = hardware.vfs[:2]
    daemon.start()
    pod, ids = sandbox(), plugin.prepare(claims.allocated(mine.name, config=config)).cdi_ids
    if started:
        pod.start(ids)
    daemon.stop()

    trade_rdma_devices(hardware, mine, theirs)
    assert OUTDATED in pod.try_start(ids).error
    container = pod.start(ids)
    assert verbs_of(container) == [mine.uverbs]
    assert [each["rdmaDevice"] for each in container.descriptions().values()] == [mine.rdma]
    assert not any(theirs.rdma in value for value in container.env.values())


def test_the_same_with_real_pods(daemon, node, claims, pods, hardware):
    mine, theirs = hardware.vfs[:2]
    daemon.start()
    pod = pods.run(claims.create(Request(select={"pciAddress": mine.address})))
    trade_rdma_devices(hardware, mine, theirs)
    node.kill_containers(pod.uid)
    assert pod.wait_running(restarts=1).rdma_nodes() == {mine.uverbs, "rdma_cm"}


def test_a_container_made_from_an_older_spec_does_not_start(
    daemon, plugin, claims, hardware, sandbox, monkeypatch
):
    """The runtime read the spec just before another container's hook rewrote it."""
    mine, theirs = hardware.vfs[:2]
    daemon.start()
    pod, ids = sandbox(), plugin.prepare(claims.allocated(mine.name)).cdi_ids
    old = cdi.edits(daemon.cdi_dir, ids)
    trade_rdma_devices(hardware, mine, theirs)
    pod.try_start(ids)
    pod.start(ids)
    monkeypatch.setattr(cdi, "edits", lambda *_: old)
    assert OUTDATED in pod.try_start(ids).error


def test_a_link_that_stays_on_the_host_is_told_by_its_present_name(
    daemon, plugin, claims, hardware, sandbox
):
    vf, other = hardware.vfs[:2]
    daemon.start()
    ids = plugin.prepare(claims.allocated(vf.name, config={"attach": "none"})).cdi_ids
    for nic, name in ((vf, "renamed"), (other, vf.ifname)):
        hardware.rename(nic, name)
    pod = sandbox()
    assert OUTDATED in pod.try_start(ids).error
    assert [v for k, v in pod.start(ids).env.items() if k.endswith("_IFNAME")] == ["renamed"]


@pytest.mark.parametrize("started", [False, True], ids=["first-start", "restart"])
def test_a_container_waits_for_an_rdma_device_that_has_gone(
    daemon, plugin, claims, hardware, sandbox, started
):
    vf, other = hardware.vfs[:2]
    daemon.start()
    pod, ids = sandbox(), plugin.prepare(claims.allocated(vf.name)).cdi_ids
    if started:
        pod.start(ids)
    name = vf.rdma
    trade_rdma_devices(hardware, vf, other)
    hardware.remove_rdma(vf)

    assert f"its RDMA device, which was {name}, is missing" in pod.try_start(ids).error
    assert (vf.ifname in pod.links()) == started
    hardware.add_rdma(vf)
    assert OUTDATED in pod.try_start(ids).error
    assert verbs_of(pod.start(ids)) == [vf.uverbs]


def crowded(select):
    """The administrator's attributes leave no room in the slices for most of the device's own."""
    attributes = {f"example.com/a{n}": n for n in range(28)}
    return {
        "groups": [{"name": "g", "select": select}],
        "attributes": [{"select": select, "set": attributes}],
    }


def test_many_attributes_do_not_keep_the_link_from_the_pod(
    daemon, plugin, claims, hardware, sandbox
):
    vf, pod = hardware.vfs[0], sandbox()
    daemon.configure(crowded({"types": ["vf"]}))
    daemon.start()
    container = pod.start(plugin.prepare(claims.allocated(vf.name)).cdi_ids)
    [description] = container.descriptions().values()
    assert "ifName" not in description["attributes"]
    assert vf.ifname in pod.links()
    assert {vf.address, vf.ifname, vf.rdma} == set(container.env.values())


def test_many_attributes_do_not_open_vfio_to_a_tenant(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    hardware.bind(vf.path, "vfio-pci")
    daemon.configure(crowded({"drivers": ["vfio-pci"]}))
    daemon.start()
    assert "allow.vfio" in plugin.refusal(claims.allocated(vf.name, config={"attach": "cni"}))


@pytest.mark.parametrize("gone", ["uverbs", "rdma_cm"])
def test_a_container_waits_for_each_node_that_its_claim_had(
    daemon, plugin, claims, hardware, sandbox, gone
):
    vf, pod = hardware.vfs[0], sandbox()
    daemon.start()
    ids = plugin.prepare(claims.allocated(vf.name)).cdi_ids
    pod.start(ids)
    manager = hardware.sys / "devices/virtual/misc/rdma_cm"
    hardware.remove(vf.path / "infiniband_verbs" if gone == "uverbs" else manager)
    for _ in range(2):
        assert f"{gone} node" in pod.try_start(ids).error
