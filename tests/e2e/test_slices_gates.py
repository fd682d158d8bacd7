"""Taints, shared capacity and counters, with their gates on and off, and across upgrades."""

import pytest

from lab import tools
from lab.claims import Claims, Request
from lab.control_plane import ControlPlane
from lab.plugin import Plugin
from lab.pods import Pods, use_new_namespace
from lab.slices import devices, slices, wait_published
from lab.util import GATES, NODE, wait_for

GATES_1_33 = ("DRADeviceTaints", "DRAPartitionableDevices")


def configure(daemon, hardware):
    """Share the last PF, and limit the first one's VFs to 40 of its 100 Gb/s each."""
    limited, shared = hardware.pfs[0], hardware.pfs[-1]
    hardware.set_vfs(shared, 0)
    groups = [
        {
            "name": "limited",
            "select": {"pfNames": [limited.ifname], "types": ["vf"]},
            "defaults": {"vf": {"maxTxRateMbps": 40000}},
        },
        {
            "name": "shared",
            "select": {"pciAddresses": [shared.address]},
            "share": {"claims": 2, "mode": "macvlan"},
        },
    ]
    daemon.configure({"groups": groups})
    return limited, shared


def cordon(kube, value):
    kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": value}}})


def taints(kube, nic):
    return {each["key"]: each for each in devices(kube).get(nic.name, {}).get("taints", [])}


def dry_runs(plane):
    return [each for each in plane.plugin_writes() if "dryRun" in each["requestURI"]]


@pytest.mark.k8s("1.34")
def test_without_gates_the_plain_forms_come_first_time(control_plane, daemon, kube, hardware):
    limited, shared = configure(daemon, hardware)
    daemon.start()
    names = [vf.name for vf in hardware.vfs] + [f"{shared.name}-share-{n}" for n in range(2)]
    found = wait_published(kube, names)
    assert found[limited.vfs[0].name]["capacity"] == {"bandwidth": {"value": "40G"}}
    assert [each["metadata"]["generation"] for each in slices(kube)] == [1]
    for _ in range(2):
        cordon(kube, "true")
        wait_published(kube, [])
        cordon(kube, None)
        wait_published(kube, names)
    assert len(dry_runs(control_plane)) == len(GATES)
    assert [daemon.log().count(f"lacks {gate}") for gate in GATES] == [1, 1, 1]


@pytest.mark.k8s("1.34", tools.MAIN, gates=GATES)
def test_with_gates_a_restart_finds_the_slices_right(
    control_plane, daemon, kube, hardware, release
):
    limited, shared = configure(daemon, hardware)
    cordon(kube, "true")
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs] + [shared.name])
    wait_for(lambda: all("taints" in each for each in devices(kube).values()), "the taints")
    found = devices(kube)
    assert found[shared.name]["allowMultipleAllocations"] is True
    capacity = found[shared.name]["capacity"]
    assert {name: each["value"] for name, each in capacity.items()} == {
        "claims": "2",
        "bandwidth": "100G",
    }
    [consumed] = found[limited.vfs[0].name]["consumesCounters"]
    assert consumed["counters"] == {"bandwidth": {"value": "40G"}}

    # From 1.35 a slice has devices or counters, and never both.
    [counting] = [each["spec"] for each in slices(kube) if "sharedCounters" in each["spec"]]
    assert [each["name"] for each in counting["sharedCounters"]] == [consumed["counterSet"]]
    assert ("devices" in counting) == (release < "1.35")

    before, probes = slices(kube), len(dry_runs(control_plane))
    daemon.restart()
    daemon.wait_log("0 writes")
    assert slices(kube) == before
    assert len(dry_runs(control_plane)) == probes + ("devices" in counting)  # their form


@pytest.mark.k8s(gates=GATES)
def test_a_taint_keeps_its_time(daemon, kube, hardware):
    vf = hardware.vfs[0]
    daemon.start()
    cordon(kube, "true")
    wait_for(lambda: taints(kube, vf), "the cordon's taint")
    [tainted] = slices(kube)
    then = "2020-01-01T00:00:00Z"
    for device in tainted["spec"]["devices"]:
        device["taints"][0]["timeAdded"] = then
    kube.replace(tainted | {"kind": "ResourceSlice"})

    hardware.set_carrier(vf.pf, False)
    wait_for(lambda: "nic.dra/unhealthy" in taints(kube, vf), "the second taint")
    assert taints(kube, vf)["nic.dra/cordon"]["timeAdded"] == then
    assert {each["effect"] for each in taints(kube, vf).values()} == {"NoSchedule"}


def test_upgrades_and_gates_are_followed(in_lab, hardware, make_daemon):
    with ControlPlane("1.30") as plane:
        kube = plane.kube
        plane.add_node()
        daemon = make_daemon(hardware, plane.plugin_kubeconfig)
        limited, shared = configure(daemon, hardware)
        daemon.start()
        wait_for(lambda: plane.plugin_requests("watch", resource="nodes"), "the Node's watch")
        assert plane.plugin_writes() == []

        slots = [f"{shared.name}-share-{n}" for n in range(2)]
        plane.restart_apiserver("1.31")
        wait_published(kube, [vf.name for vf in hardware.vfs] + slots)

        def counted():
            return "consumesCounters" in devices(kube).get(limited.vfs[0].name, {})

        plane.restart_apiserver("1.33", GATES_1_33)
        wait_for(counted, "the counters")

        plane.restart_apiserver("1.34", GATES)
        wait_published(kube, [vf.name for vf in hardware.vfs] + [shared.name])
        claim = Claims(kube).allocated(hardware.vfs[-1].name)
        Plugin(daemon.socket, daemon.registration_socket).prepare(claim)

        plane.restart_apiserver(gates=())
        wait_published(kube, [vf.name for vf in hardware.vfs] + slots)
        wait_for(lambda: not counted(), "the counters to go")
        assert daemon.stop() == 0


@pytest.mark.k8s(since="1.35")
def test_counters_move_to_their_own_slice_at_an_upgrade(in_lab, hardware, make_daemon, release):
    with ControlPlane("1.34", GATES) as plane:
        kube = plane.kube
        plane.add_node()
        daemon = make_daemon(hardware, plane.plugin_kubeconfig)
        limited, shared = configure(daemon, hardware)
        daemon.start()
        names = [vf.name for vf in hardware.vfs] + [shared.name]
        wait_published(kube, names)

        def contents():
            specs = [each["spec"] for each in slices(kube)]
            whole = all(spec["pool"]["resourceSliceCount"] == len(specs) for spec in specs)
            return whole and sorted(sorted({"devices", "sharedCounters"} & set(x)) for x in specs)

        def apart():
            return set(map(tuple, contents() or ())) == {("devices",), ("sharedCounters",)}

        assert contents() == [["devices"], ["devices", "sharedCounters"]]
        plane.restart_apiserver(release)
        wait_for(apart, "a slice of counters, and none that has both")
        wait_published(kube, names)

        plane.start_scheduling()
        claim = Claims(kube).create(Request(select={"pfName": limited.ifname}))
        use_new_namespace(plane, kube.namespace)
        Pods(plane).create(claim).wait_scheduled()
        assert daemon.stop() == 0
