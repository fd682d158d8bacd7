"""A failed attach shows in the claim's status and in an Event, whatever the runtime passes on."""

import re

import pytest

from lab import tools
from lab.claims import Request
from lab.proxy import status
from lab.util import DRIVER, NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
NAMED = {"interface": {"name": "net1"}}


def conditions(claims, claim):
    entries = claims.status(claim.name).get("devices") or []
    return {entry["device"]: entry["conditions"][0] for entry in entries}


def wait_reasons(claims, claim, *expected):
    def reasons():
        return tuple(each["reason"] for _, each in sorted(conditions(claims, claim).items()))

    wait_for(lambda: reasons() == expected, lambda: f"{expected}, not {reasons()}")


def events(kube):
    return kube.items("Event", fieldSelector="reason=AttachFailed")


def wait_event(kube, count=1):
    (event,) = wait_for(lambda: [x for x in events(kube) if x["count"] == count], "the Event")
    return event


def cause_of(container):
    assert container.error
    return container.error.removeprefix("nicdra-hook: ").strip()


def take_name(pod):
    pod.ip("link", "add", "net1", "type", "bridge")


def mark_the_end(claims, plugin, vf):
    """Wait for a write that comes after all those that are queued."""
    later = claims.allocated(vf.name)
    plugin.prepare(later)
    wait_reasons(claims, later, "Prepared")


def test_the_cause_stands_until_an_attach_succeeds(daemon, plugin, claims, hardware, sandbox, kube):
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated(vf.name, config=NAMED)
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox(name="web")
    take_name(pod)
    cause = cause_of(pod.try_start(ids))
    wait_reasons(claims, claim, "AttachFailed")
    condition = conditions(claims, claim)[vf.name]
    assert (condition["type"], condition["status"], condition["message"]) == (
        "Ready",
        "False",
        cause,
    )
    first = wait_event(kube)
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": kube.namespace, "name": "web"}
    assert first["involvedObject"] == about | {"uid": pod.uid}
    assert (first["type"], first["message"]) == ("Warning", cause)
    assert first["source"] == {"component": DRIVER, "host": NODE}
    assert cause in daemon.log()

    daemon.kill()  # Neither the news nor the count depends on one daemon.
    pod.try_start(ids)
    daemon.start()
    assert wait_event(kube, count=2)["firstTimestamp"] == first["firstTimestamp"]
    daemon.restart()
    mark_the_end(claims, plugin, hardware.vfs[1])
    wait_reasons(claims, claim, "AttachFailed")

    pod.ip("link", "delete", "net1")
    pod.start(ids)
    wait_reasons(claims, claim, "Attached")
    assert [event["count"] for event in events(kube)] == [2]
    plugin.unprepare(claim)
    assert daemon.traces(claim.uid) == []


def test_all_the_containers_claims_show_it_and_one_event(
    daemon, plugin, claims, hardware, sandbox, kube
):
    daemon.start()
    good, bad = (
        claims.allocated(hardware.vfs[0].name),
        claims.allocated(hardware.vfs[1].name, config=NAMED),
    )
    pod = sandbox()
    take_name(pod)
    cause = cause_of(pod.try_start(plugin.prepare(good).cdi_ids + plugin.prepare(bad).cdi_ids))
    for claim in (good, bad):
        wait_reasons(claims, claim, "AttachFailed")
    mark_the_end(claims, plugin, hardware.vfs[2])
    assert [(event["message"], event["count"]) for event in events(kube)] == [(cause, 1)]


def test_a_device_that_works_stays_ready(daemon, plugin, claims, hardware, sandbox, kube):
    daemon.start()
    requests = [Request("a"), Request("b", config=NAMED)]
    claim = claims.allocated(*(vf.name for vf in hardware.vfs[:2]), requests=requests)
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    pod.start(ids[:1])
    take_name(pod)
    assert pod.try_start(ids, "second").error
    wait_reasons(claims, claim, "Attached", "AttachFailed")

    assert sandbox(name="intruder").try_start(ids[:1]).error
    wait_for(lambda: len(events(kube)) == 2, "an Event on each pod")
    wait_reasons(claims, claim, "Attached", "AttachFailed")


def test_a_restart_that_fails_takes_ready_back(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=NAMED)
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    pod.start(ids)
    wait_reasons(claims, claim, "Attached")
    pod.ip("link", "delete", "net1")
    assert pod.try_start(ids).error
    wait_reasons(claims, claim, "AttachFailed")


@pytest.mark.parametrize("name", ["nic-0.attached", "nic-0.metadata"])
def test_a_file_that_cannot_be_read_is_reported_too(
    daemon, plugin, claims, hardware, sandbox, kube, name
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    ids = plugin.prepare(claim).cdi_ids
    unreadable = daemon.state_dir / "run" / claim.uid / name
    unreadable.unlink(missing_ok=True)
    unreadable.mkdir()
    cause = cause_of(sandbox().try_start(ids))
    wait_reasons(claims, claim, "AttachFailed")
    assert wait_event(kube)["message"] == cause


def test_a_damaged_record_still_gives_an_event(daemon, plugin, claims, hardware, sandbox, kube):
    daemon.start()
    ids = plugin.prepare(claims.allocated(hardware.vfs[0].name)).cdi_ids
    daemon.records()[0].write_text("{")
    cause = cause_of(sandbox().try_start(ids))
    assert wait_event(kube)["message"] == cause


@pytest.mark.parametrize("pod", [{"namespace": "default"}, {"name": "a/../b"}, {"uid": "?x=1"}])
def test_no_event_goes_astray(daemon, plugin, claims, hardware, sandbox, control_plane, kube, pod):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=NAMED)
    odd = sandbox(**pod)
    take_name(odd)
    assert odd.try_start(plugin.prepare(claim).cdi_ids).error
    wait_reasons(claims, claim, "AttachFailed")
    mark_the_end(claims, plugin, hardware.vfs[1])
    (event,) = kube.items("Event", "default", fieldSelector="reason=AttachFailed")
    assert event["involvedObject"]["kind"] == "Node"
    requests = control_plane.plugin_requests(resource="events")
    assert {each["objectRef"]["name"] for each in requests} == {event["metadata"]["name"]}


def test_under_cri_o_a_pod_cannot_pose_as_another(daemon, plugin, claims, hardware, sandbox, kube):
    daemon.start()
    claim, pod = claims.allocated(hardware.vfs[0].name, config=NAMED), sandbox(name="victim")
    real = {"namespace": kube.namespace, "name": "poser", "uid": "1234"}
    pod._annotations |= {f"io.kubernetes.pod.{key}": value for key, value in real.items()}
    take_name(pod)
    assert pod.try_start(plugin.prepare(claim).cdi_ids).error
    assert real.items() < wait_event(kube)["involvedObject"].items()


@pytest.mark.parametrize(("code", "written"), [(503, 1), (403, 0)])
def test_an_event_outlasts_an_outage_but_not_a_refusal(
    daemon, plugin, claims, hardware, sandbox, proxy, kube, code, written
):
    proxy.fail(status(code), f"PATCH .*/{kube.namespace}/events/", times=1)
    daemon.start()
    claim, pod = claims.allocated(hardware.vfs[0].name, config=NAMED), sandbox()
    take_name(pod)
    assert pod.try_start(plugin.prepare(claim).cdi_ids).error
    daemon.wait_log(f"cannot write an Event on pod {kube.namespace}/pod")
    wait_reasons(claims, claim, "AttachFailed")
    mark_the_end(claims, plugin, hardware.vfs[1])
    assert len(events(kube)) == written
    daemon.stop()


@pytest.mark.k8s("1.30", tools.MAIN)
def test_kubectl_shows_it_on_a_real_pod(daemon, claims, pods, control_plane):
    daemon.start()
    pod = pods.create(claims.create(config=NAMED), hostNetwork=True)
    assert "a hostNetwork pod has no network namespace" in pod.wait_event("AttachFailed: ")
    assert "AttachFailed" in control_plane.kubectl("describe", "pod", pod.name).stdout
    line = rf"Warning +AttachFailed .* pod \S+/{pod.name}: claim .* a hostNetwork pod has no"
    wait_for(lambda: re.search(line, control_plane.kubectl("describe", "node").stdout), line)
