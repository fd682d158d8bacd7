"""Faults reach the slices and the kubelet, and recovery follows after a hold-down."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.claims import Request
from lab.netns import HOST
from lab.proxy import status
from lab.slices import devices, shares, wait_offered, wait_published
from lab.util import GATES, NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
TAINTS = pytest.mark.k8s(gates=GATES)


def names(nics):
    return {nic.name for nic in nics}


def wait_unhealthy(plugin, expected):
    def found():
        return {name for name, health in plugin.health().items() if health != "Healthy"}

    wait_for(lambda: found() == expected, lambda: f"{expected} to be unhealthy, not {found()}")


def wait_tainted(kube, key, expected):
    def found():
        return {
            name
            for name, device in devices(kube).items()
            for taint in device.get("taints", [])
            if (taint["key"], taint["effect"]) == (key, "NoSchedule")
        }

    wait_for(lambda: found() == expected, lambda: f"taints on {expected}, not on {found()}")


@TAINTS
def test_carrier_loss_taints_and_changes_no_attribute(hardware, daemon, kube):
    pf = hardware.pfs[0]
    daemon.start()
    before = wait_published(kube, names(hardware.vfs))
    (pf.path / "net" / pf.ifname / "speed").write_text("-1\n")
    hardware.set_carrier(pf, False)
    wait_tainted(kube, "nic.dra/unhealthy", names(pf.vfs))
    for name, device in wait_published(kube, before).items():
        assert device["attributes"] == before[name]["attributes"]
    hardware.set_carrier(pf, True)
    wait_for(lambda: devices(kube) == before, "the slices to be as they were")


@TAINTS
def test_cordon_taints(hardware, daemon, kube):
    daemon.start()
    try:
        kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": "true"}}})
        wait_tainted(kube, "nic.dra/cordon", names(hardware.vfs))
    finally:
        kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": None}}})
    wait_tainted(kube, "nic.dra/cordon", set())


@pytest.mark.k8s("1.34")
def test_without_taints_all_but_the_held_are_withdrawn(hardware, daemon, kube, claims, plugin):
    dead, alive = hardware.pfs
    daemon.start()
    plugin.prepare(claims.allocated(dead.vfs[0].name))
    hardware.set_carrier(dead, False)
    wait_published(kube, names([dead.vfs[0], *alive.vfs]))
    assert plugin.health()[dead.vfs[0].name] == "Unhealthy"
    hardware.set_carrier(dead, True)
    wait_published(kube, names(hardware.vfs))


@pytest.mark.k8s("1.34")
def test_a_dead_device_is_withdrawn_before_its_holder_can_end(
    hardware, daemon, kube, claims, plugin
):
    """The scheduler may give it to a waiting pod as soon as unprepare has answered."""
    dead, shared = hardware.pfs
    hardware.set_vfs(shared, 0)
    group = {"name": "s", "select": {"ifNames": [shared.ifname]}, "share": {"claims": 3}}
    daemon.configure({"groups": [group]})
    daemon.start()
    offers = [*names(dead.vfs), *(f"{shared.name}-share-{slot}" for slot in range(2))]
    held = {name: claims.allocated(name) for name in offers}
    for claim in held.values():
        plugin.prepare(claim)
    for pf in hardware.pfs:
        hardware.set_carrier(pf, False)

    def reported():
        return str(kube.items("ResourceSlice")).count("has no carrier")

    wait_for(lambda: reported() == 3, "the slices to tell of both faults")
    for name in offers:
        plugin.unprepare(held.pop(name))
        assert set(devices(kube)) == set(held)


@pytest.mark.k8s("1.34")
def test_a_claim_is_not_locked_while_its_device_awaits_withdrawal(
    hardware, daemon, proxy, kube, claims, plugin
):
    dead, alive = hardware.pfs
    claim = claims.allocated(dead.vfs[0].name)
    with ThreadPoolExecutor() as threads:
        daemon.start()
        plugin.prepare(claim)
        hardware.set_carrier(dead, False)
        wait_published(kube, names([dead.vfs[0], *alive.vfs]))
        wait_for(lambda: "has no carrier" in str(kube.items("ResourceSlice")), "the node's report")
        proxy.fail(status(500), "(PUT|POST|PATCH|DELETE) .*/resourceslices", times=1000)
        waiting = threads.submit(plugin.unprepare, claim)
        wait_for(lambda: not daemon.records(), "the record to go")
        plugin.unprepare(claim)  # This needs the lock, and has nothing to withdraw.
        assert not waiting.done()
        daemon.kill()


def test_idle_vf_is_healthy_but_a_pf_that_is_down_is_not(hardware, daemon, plugin):
    pf = hardware.pfs[0]
    for vf in hardware.vfs:
        hardware.set_rdma_port(vf, False)
    daemon.start()
    assert plugin.health() == dict.fromkeys(names(hardware.vfs), "Healthy")
    HOST.ip("link", "set", pf.ifname, "down")
    wait_unhealthy(plugin, names(pf.vfs))
    assert f"link {pf.ifname} is down" in daemon.log()


@pytest.mark.hardware(cards=1, vfs=0)
def test_unused_link_that_is_down_is_healthy(hardware, daemon, plugin):
    idle, broken = hardware.pfs
    HOST.ip("link", "set", idle.ifname, "down")
    for pf in hardware.pfs:
        hardware.set_rdma_port(pf, False)
    daemon.start()
    assert plugin.health() == {idle.name: "Healthy", broken.name: "Unhealthy"}


@pytest.mark.hardware(cards=1, rdma="ib")
def test_infiniband_port_is_noticed_without_an_event(hardware, daemon, plugin):
    pf, other = hardware.pfs
    HOST.ip("link", "set", other.ifname, "down")  # IPoIB, which the port does not need
    daemon.start()
    hardware.set_rdma_port(pf, False)
    wait_unhealthy(plugin, names(pf.vfs))
    hardware.set_rdma_port(pf, True)
    wait_unhealthy(plugin, set())


def test_held_device_that_vanishes(hardware, daemon, kube, claims, plugin):
    vf, everything = hardware.vfs[0], names(hardware.vfs)
    daemon.start()
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)
    hardware.remove_nic(vf)
    wait_unhealthy(plugin, {vf.name})
    wait_published(kube, everything)
    plugin.unprepare(claim)
    wait_published(kube, everything - {vf.name})


def test_shared_nic_has_its_parents_health(hardware, daemon, control_plane):
    pf = hardware.pfs[0]
    HOST.batch(["link add parent7 up type veth peer name far7", "link set far7 up"])
    share = {"claims": 2, "mode": "macvlan", "parent": "parent7"}
    group = {"name": "shared", "select": {"ifNames": [pf.ifname]}, "share": share}
    daemon.configure({"publish": "groups", "groups": [group]})
    daemon.start()
    offers = shares(control_plane, pf.name, 2)
    wait_offered(control_plane, offers)
    HOST.ip("link", "set", "far7", "down")
    wait_offered(control_plane, [], closed=offers)
    assert "link parent7 has no carrier" in daemon.log()


def test_recovery_is_held_down_longer_after_a_relapse(hardware, daemon, plugin):
    pf = hardware.pfs[0]
    vf = pf.vfs[0].name
    daemon.flags["log-level"] = "debug"
    daemon.start()
    for seconds in (3, 6):
        hardware.set_carrier(pf, False)
        wait_unhealthy(plugin, names(pf.vfs))
        hardware.set_carrier(pf, True)
        daemon.wait_log(f"{vf} will count as healthy after {seconds} s")
        wait_unhealthy(plugin, set())
    log = daemon.log()
    assert log.rindex(f"{vf} will count as healthy") < log.rindex(f"{vf} is healthy again")


def run_watched(claims, pods, request):
    """Run a pod whose status shows health. On 1.35 that takes a claim from a template."""
    if claims.kube.release == "1.35":
        return pods.run(templates={"net": claims.create(request, template=True)})
    return pods.run(claims.create(request))


@pytest.mark.k8s(gates=(*GATES, "DRAExtendedResource", "ResourceHealthStatus"))
def test_pod_shows_health_and_a_new_pod_avoids_the_fault(hardware, daemon, kube, claims, pods):
    dead, alive = hardware.pfs

    def wait_status(health):
        def probe():
            entries = pod.status["containerStatuses"][0].get("allocatedResourcesStatus", [])
            return [each["health"] for entry in entries for each in entry["resources"]] == [health]

        wait_for(probe, lambda: f"{health} in {pod.status}")

    daemon.start()
    pod = run_watched(claims, pods, Request(select={"pfName": dead.ifname}))
    hardware.set_carrier(dead, False)
    wait_status("Unhealthy")
    wait_tainted(kube, "nic.dra/unhealthy", names(dead.vfs))
    second = claims.create()
    pods.run(second)
    assert set(claims.devices(second.name)) < names(alive.vfs)
    hardware.set_carrier(dead, True)
    wait_status("Healthy")


def effects(kube, nic):
    return {(each["key"], each["effect"]) for each in devices(kube)[nic.name].get("taints", [])}


def evicting(pf, effect="NoExecute"):
    return {"groups": [{"name": "g", "select": {"pfNames": [pf.ifname]}, "taintEffect": effect}]}


@TAINTS
def test_only_a_fault_in_a_group_that_opts_in_is_no_execute(hardware, daemon, kube, claims, plugin):
    opted, other = hardware.pfs
    mild, harsh = ("nic.dra/unhealthy", "NoSchedule"), ("nic.dra/unhealthy", "NoExecute")
    daemon.configure(evicting(opted, "NoSchedule"))
    daemon.start()
    plugin.prepare(claims.allocated(opted.vfs[0].name))
    for pf in hardware.pfs:
        hardware.set_carrier(pf, False)
    wait_tainted(kube, "nic.dra/unhealthy", names(hardware.vfs))
    assert effects(kube, opted.vfs[0]) == {mild}

    daemon.configure(evicting(opted))
    for vf in opted.vfs:
        wait_for(lambda vf=vf: effects(kube, vf) == {mild, harsh}, "both effects")
    assert effects(kube, other.vfs[0]) == {mild}

    kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": "true"}}})
    hardware.set_carrier(opted, True)
    cordon = {("nic.dra/cordon", "NoSchedule")}
    wait_for(lambda: effects(kube, opted.vfs[0]) == cordon, "only the cordon to be left")


@pytest.mark.k8s(gates=(*GATES, "DRAExtendedResource", "ResourceHealthStatus"))
def test_a_dead_nic_shows_in_its_pods_and_evicts_those_that_opt_in(hardware, daemon, claims, pods):
    opted, other = hardware.pfs
    daemon.configure(evicting(opted))
    daemon.start()

    def run_on(vf, **extra):
        return run_watched(claims, pods, Request(select={"pciAddress": vf.address}, extra=extra))

    def health(pod):
        found = pod.status["containerStatuses"][0].get("allocatedResourcesStatus", [])
        return [each["health"] for claim in found for each in claim.get("resources", [])]

    tolerant = [{"key": "nic.dra/unhealthy", "operator": "Exists", "effect": "NoExecute"}]
    evicted = run_on(opted.vfs[0])
    staying = [run_on(opted.vfs[1], tolerations=tolerant), run_on(other.vfs[0])]
    for pf in hardware.pfs:
        hardware.set_carrier(pf, False)
    evicted.wait_gone()
    assert opted.vfs[0].ifname in HOST.links()
    if claims.kube.release == "1.34":  # Its scheduler leaves tolerations out of the allocation.
        staying.pop(0).wait_gone()
    for pod in staying:
        wait_for(lambda pod=pod: health(pod) == ["Unhealthy"], "the pod's status to say so")
        assert "deletionTimestamp" not in pod.get()["metadata"]
