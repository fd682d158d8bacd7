"""The user is told of a device's health: in the claim's conditions, and by Events."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import pytest

from lab import tools
from lab.netns import HOST, NewNetns
from lab.proxy import status
from lab.slices import shares, slices, wait_offered
from lab.util import DRIVER, NODE, mounts_below, run, wait_for

pytestmark = pytest.mark.hardware(cards=1)
NAMED = {"interface": {"name": "net1"}}
WELL = ("Attached", "")


def conditions(claims, claim):
    """Return the conditions of the claim's first device, by type."""
    entry = (claims.status(claim.name).get("devices") or [{}])[0]
    return {each["type"]: each for each in entry.get("conditions", [])}


def wait_told(claims, claim, ready, fault):
    """Wait for that reason of Ready and that message of Healthy, and return both conditions."""

    def probe():
        found = conditions(claims, claim)
        now = found and (found["Ready"]["reason"], found["Healthy"]["message"])
        return now == (ready, fault) and found

    found = wait_for(probe, lambda: f"{ready} and {fault!r}, not {conditions(claims, claim)}")
    assert found["Ready"]["status"] == str(ready == "Attached")
    expected = ("False", "Unhealthy") if fault else ("True", "Healthy")
    assert (found["Healthy"]["status"], found["Healthy"]["reason"]) == expected
    return found


def events(kube, kind):
    selector = f"reportingComponent={DRIVER},involvedObject.kind={kind}"
    return kube.items("Event", "default" if kind == "Node" else None, fieldSelector=selector)


def wait_events(kube, kind, *expected):
    """Wait until the Events on that kind of object are exactly these: (reason, message, count)."""

    def found():
        return sorted((x["reason"], x["message"], x["count"]) for x in events(kube, kind))

    wait_for(lambda: found() == sorted(expected), lambda: f"{expected}, not {found()}")


def mark_the_end(claims, plugin, nic):
    """Wait for a write that comes after all those that are queued."""
    later = claims.allocated(nic.name)
    plugin.prepare(later)
    wait_told(claims, later, "Prepared", "")
    return later


def writes(control_plane, but=None):
    names = (each["objectRef"].get("name") for each in control_plane.plugin_writes_but_probes())
    return sum(not but or name != but.name for name in names)


@pytest.fixture
def attach(plugin, claims, sandbox):
    def attach(name, config=NAMED, **options):
        claim, pod = claims.allocated(name, config=config, **options), sandbox()
        pod.ids = plugin.prepare(claim).cdi_ids
        pod.start(pod.ids)
        wait_told(claims, claim, *WELL)
        return claim, pod

    return attach


@pytest.mark.k8s("1.30", "1.33", tools.MAIN)
def test_kubectl_shows_a_cable_pulled_under_a_real_pod(
    daemon, claims, pods, hardware, control_plane, release
):
    def wait_described(kind, name, line):
        wait_for(
            lambda: re.search(line, control_plane.kubectl("describe", kind, name).stdout), line
        )

    daemon.start()
    claim = claims.create(config=NAMED)
    pod = pods.run(claim)
    vf = hardware[claims.devices(claim.name)[0]]
    fault = f"its PF's link {vf.pf.ifname} has no carrier"
    hardware.set_carrier(vf.pf, False)
    wait_described("pod", pod.name, rf"Warning +DeviceUnhealthy .* device {vf.name}: {fault}\n")
    wait_described("node", NODE, rf"Warning +DeviceUnhealthy .* devices .*{vf.name}.*: {fault}\n")
    if release != "1.30":
        wait_told(claims, claim, "Attached", fault)
        hardware.switch.unplug(vf.port)  # which deletes the link in the pod
        lost = wait_told(claims, claim, "LinkLost", fault)["Ready"]
        assert lost["message"] == "link net1 has gone from the pod"
        hardware.remove_nic(vf)


@pytest.mark.hardware(cards=1, vfs=64)
def test_one_cable_is_one_event_and_a_restart_repeats_nothing(
    daemon, plugin, claims, hardware, kube, control_plane, attach
):
    pf, other = hardware.pfs
    daemon.start()
    claim, pod = attach(pf.vfs[0].name)
    before = conditions(claims, claim)
    names = sorted(vf.name for vf in pf.vfs)
    fault = f"its PF's link {pf.ifname} has no carrier"
    on_node = f"devices {', '.join(names[:3])} and 61 more: "
    on_pod = f"claim {kube.namespace}/{claim.name}, device {pf.vfs[0].name}: "

    def wait_counts(unhealthy, healthy):
        for kind, prefix in (("Node", on_node), ("Pod", on_pod)):
            bad = ("DeviceUnhealthy", prefix + fault, unhealthy)
            good = ("DeviceHealthy", f"{prefix}healthy again (was: {fault})", healthy)
            wait_events(kube, kind, *(each for each in (bad, good) if each[2]))

    hardware.set_carrier(pf, False)
    wait_counts(1, 0)
    pulled = wait_told(claims, claim, "Attached", fault)
    assert events(kube, "Pod")[0]["involvedObject"]["uid"] == pod.uid
    assert events(kube, "Node")[0]["metadata"]["annotations"]["nic.dra/devices"] == ",".join(names)
    stays = [] if control_plane.has("DRADeviceTaints") else pf.vfs[:1]  # since it is claimed
    wait_offered(control_plane, [vf.name for vf in (*other.vfs, *stays)], closed=names)
    wait_for(
        lambda: len({each["spec"]["pool"]["generation"] for each in slices(kube)}) == 1,
        "every slice to be written",
    )

    daemon.stop()
    written = writes(control_plane)
    daemon.start()
    later = mark_the_end(claims, plugin, other.vfs[0])  # It takes a second, so the times differ.
    assert writes(control_plane, but=later) == written
    assert conditions(claims, claim) == pulled

    daemon.kill()
    hardware.set_carrier(pf, True)
    daemon.start()
    wait_counts(1, 1)
    after = wait_told(claims, claim, *WELL)
    assert after["Ready"] == before["Ready"]
    assert after["Healthy"]["lastTransitionTime"] > pulled["Healthy"]["lastTransitionTime"]
    assert {x["reason"]: x["type"] for x in events(kube, "Pod")}["DeviceHealthy"] == "Normal"

    hardware.set_carrier(pf, False)
    wait_counts(2, 1)


@pytest.mark.hardware(cards=1, vfs=0, rdma=None)
def test_a_whole_pf_loses_its_carrier_inside_the_pod(
    daemon, plugin, claims, hardware, kube, control_plane, attach
):
    pf, other = hardware.pfs
    daemon.configure({"groups": [{"name": "whole", "select": {"types": ["pf"]}}]})
    daemon.start()
    claim, _ = attach(pf.name)
    hardware.hide_netdev(pf)
    fault = f"link {pf.ifname} has no carrier"
    hardware.switch.set_carrier(pf.port, False)
    wait_told(claims, claim, "Attached", fault)
    bad = ("DeviceUnhealthy", f"device {pf.name}: {fault}", 1)
    wait_events(kube, "Node", bad)
    assert plugin.health()[pf.name] == "Unhealthy"
    assert fault in daemon.command("list", "-o", "json").stdout

    daemon.restart()
    mark_the_end(claims, plugin, other)
    assert "healthy again" not in daemon.log()
    wait_events(kube, "Node", bad)

    hardware.switch.set_carrier(pf.port, True)
    wait_told(claims, claim, *WELL)
    good = ("DeviceHealthy", f"device {pf.name}: healthy again (was: {fault})", 1)
    wait_events(kube, "Node", bad, good)
    wait_for(lambda: [x["count"] for x in events(kube, "Pod")] == [1, 1], "two Events on the pod")
    hardware.show_netdev(pf)


def test_a_virtual_link_loses_its_carrier_inside_the_pod(daemon, plugin, claims, hardware, attach):
    HOST.batch(["link add near up type veth peer name far", "link set far up"])
    folder = hardware.add_class_device(hardware.sys / "devices/virtual", "net", "near", {"type": 1})
    daemon.configure({"groups": [{"name": "veth", "select": {"ifNames": ["near"]}}]})
    daemon.start()
    claim, _ = attach("net-near")
    hardware.remove(folder)
    daemon.signal(signal.SIGHUP)
    HOST.ip("link", "set", "far", "down")
    wait_told(claims, claim, "Attached", "link near has no carrier")
    wait_for(lambda: plugin.health()["net-near"] == "Unhealthy", "the kubelet to hear of it")


@pytest.mark.hardware(cards=1, vfs=0)
def test_a_shared_link(daemon, claims, hardware, kube, control_plane, attach):
    pf = hardware.pfs[0]
    share = {"claims": 2, "mode": "macvlan"}
    daemon.configure(
        {"groups": [{"name": "s", "select": {"ifNames": [pf.ifname]}, "share": share}]}
    )
    daemon.start()
    offers = shares(control_plane, pf.name, 2)
    shared = control_plane.has("DRAConsumableCapacity")
    (one, pod), (two, _) = (
        attach(offers[i % len(offers)], results=[{"shareID": f"{i:08}-0000-0000-0000-{i:012}"}])
        if shared
        else attach(offers[i])
        for i in range(2)
    )
    pod.ip("link", "delete", "net1")
    wait_told(claims, one, "LinkLost", "link net1 has gone from the pod")
    wait_told(claims, two, *WELL)
    pod.start(pod.ids)  # A container that starts again gets a new one.
    wait_told(claims, one, *WELL)
    assert events(kube, "Node") == []

    hardware.set_carrier(pf, False)
    for claim in (one, two):
        wait_told(claims, claim, "Attached", f"link {pf.ifname} has no carrier")
    wait_events(
        kube, "Node", ("DeviceUnhealthy", f"device {pf.name}: link {pf.ifname} has no carrier", 1)
    )


def test_a_link_that_leaves_the_pod_and_comes_back(daemon, claims, hardware, kube, attach):
    daemon.start()
    claim, pod = attach(hardware.vfs[0].name)
    with contextlib.closing(NewNetns()) as elsewhere:
        daemon.kill()
        pod.ip("link", "set", "net1", "netns", elsewhere.pid)
        daemon.start()
        wait_told(claims, claim, "LinkLost", "link net1 has gone from the pod")
        elsewhere.ip("link", "set", "net1", "netns", pod.pid, "name", "mine")
        wait_told(claims, claim, "Attached", "link net1 is down in the pod")
    assert events(kube, "Node") == []


def test_a_container_that_plays_with_its_link_costs_a_few_writes(
    daemon, plugin, claims, hardware, control_plane, attach
):
    daemon.start()
    claim, pod = attach(hardware.vfs[0].name)
    pod.ip("link", "set", "net1", "down")
    wait_told(claims, claim, "Attached", "link net1 is down in the pod")
    later = mark_the_end(claims, plugin, hardware.vfs[1])
    written = writes(control_plane, but=later)
    for turn in range(12):  # The pauses are longer than the daemon's own, so it sees each state.
        pod.ip("link", "set", "net1", "down" if turn % 2 else "up")
        time.sleep(0.2)
    assert writes(control_plane, but=later) == written


def test_a_pod_that_joins_a_claim_later_is_told_too(daemon, hardware, kube, sandbox, attach):
    def told():
        return sorted((x["involvedObject"]["uid"], x["count"]) for x in events(kube, "Pod"))

    daemon.start()
    _, first = attach(hardware.vfs[0].name, config={"attach": "none"})
    hardware.set_carrier(hardware.vfs[0].pf, False)
    wait_for(told, "the first pod's Event")
    second = sandbox(name="second")
    second.start(first.ids)
    wait_for(lambda: told() == sorted([(first.uid, 1), (second.uid, 1)]), "an Event on each pod")


def test_a_card_that_vanishes_under_vfio(daemon, plugin, claims, hardware, kube, attach):
    vf = hardware.vfs[0]
    hardware.bind(vf.path, "vfio-pci")
    (hardware.dev / "vfio").mkdir(exist_ok=True)
    for name in ("vfio", (vf.path / "iommu_group").resolve().name):
        (hardware.dev / "vfio" / name).symlink_to("/dev/null")
    daemon.configure({"groups": [{"name": "dpdk", "select": {"drivers": ["vfio-pci"]}}]})
    daemon.start()
    claim, _ = attach(vf.name, config=None, class_config={"attach": "vfio"})
    hardware.set_carrier(vf.pf, False)
    wait_told(claims, claim, "Attached", f"its PF's link {vf.pf.ifname} has no carrier")
    hardware.remove_nic(vf.pf)
    lost = wait_told(claims, claim, "LinkLost", "the device has vanished")["Ready"]
    assert lost["message"] == "the device has vanished"


def test_a_cni_plugin_may_take_its_link_back_from_a_pod_that_has_ended(
    daemon, plugin, claims, hardware, sandbox, kube
):
    daemon.start()
    held = []
    for vf in hardware.vfs[:2]:
        claim, pod = claims.allocated(vf.name, config={"attach": "cni"}), sandbox()
        ids = plugin.prepare(claim).cdi_ids
        HOST.ip("link", "set", vf.ifname, "netns", pod.pid)
        pod.start(ids)
        wait_told(claims, claim, *WELL)
        held.append((claim, pod, vf, *mounts_below(daemon.state_dir / "run" / claim.uid)))
    held[0][1].close()
    for _, _, vf, pin in held:
        run("nsenter", f"--net={pin}", "ip", "link", "set", vf.ifname, "netns", os.getpid())
    wait_told(claims, held[1][0], "LinkLost", f"link {held[1][2].ifname} has gone from the pod")
    mark_the_end(claims, plugin, hardware.vfs[2])
    assert [x["involvedObject"]["uid"] for x in events(kube, "Pod")] == [held[1][1].uid]


@pytest.mark.parametrize("by", ["unprepare", "release", "umount"])
def test_the_daemon_does_not_keep_a_dead_pods_namespace(
    daemon, plugin, claims, hardware, attach, by
):
    daemon.start()
    claim, pod = attach(hardware.vfs[0].name)
    pod.ip("link", "add", "inner", "type", "veth", "peer", "name", "witness", "netns", os.getpid())
    hardware.switch.unplug(hardware.vfs[0].port)  # Nothing more will be heard from in there.
    hardware.remove_nic(hardware.vfs[0])
    pod.close()
    if by == "unprepare":
        plugin.unprepare(claim)
    elif by == "release":
        daemon.command("release", claim.uid)
    else:
        run("umount", "--lazy", *mounts_below(daemon.state_dir / "run" / claim.uid))
    wait_for(lambda: "witness" not in HOST.links(), "the namespace to end")
    mark_the_end(claims, plugin, hardware.vfs[1])  # The look at what is left must start no watch.

    def open_files():
        with contextlib.suppress(FileNotFoundError):
            return [
                each.readlink().name for each in Path(f"/proc/{daemon.process.pid}/fd").iterdir()
            ]

    wait_for(lambda: "mountinfo" not in (open_files() or ["mountinfo"]), "the last watch to end")


def test_missing_devices_are_told_once(daemon, plugin, claims, hardware, kube):
    group = {"name": "rail0", "select": {"types": ["vf"]}, "expect": {"devices": 4}}
    daemon.configure({"groups": [group]})
    daemon.start()
    hardware.remove_nic(hardware.vfs[3])
    wait_events(kube, "Node", ("DevicesMissing", "group rail0 has 3 of 4 devices", 1))
    hardware.remove_nic(hardware.vfs[2])
    missing = ("DevicesMissing", "group rail0 has 2 of 4 devices", 2)
    wait_events(kube, "Node", missing)
    daemon.restart()
    mark_the_end(claims, plugin, hardware.vfs[0])
    wait_events(kube, "Node", missing)


def test_an_event_outlasts_an_outage_and_the_daemon(daemon, hardware, kube, proxy):
    pf = hardware.pfs[0]
    proxy.fail(status(503), ".*/events/")
    daemon.start()
    hardware.set_carrier(pf, False)
    daemon.wait_log(f"cannot write an Event on node {NODE}")
    daemon.kill()
    proxy.heal()
    daemon.start()
    message = f"devices {pf.vfs[0].name}, {pf.vfs[1].name}: its PF's link {pf.ifname}"
    wait_events(kube, "Node", ("DeviceUnhealthy", f"{message} has no carrier", 1))
    wait_for(lambda: not any((daemon.state_dir / "unsent-events").iterdir()), "its file to go")
    daemon.stop()
