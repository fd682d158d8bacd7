"""Each verdict of `nicdra why`, about pods that a real scheduler, kubelet and daemon have had."""

import random
import re

import pytest

from lab import fleet, slices, tools
from lab.claims import VF, Claim, Request
from lab.kube import ignoring
from lab.pods import Pods, container, use_new_namespace
from lab.pools import pools
from lab.util import DRIVER, NODE, ROOT, wait_for
from lab.why import Why, documented

pytestmark = pytest.mark.hardware(cards=1)
RAILS = [{"name": f"rail{n}", "select": {"pfNames": [f"ens1f{n}"]}} for n in range(2)]
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
GPU = "gpu.example.com"


@pytest.fixture
def why(control_plane, kube):
    """Asks as a user who has only the shipped role."""
    role = {"kind": "ClusterRole", "name": "nicdra-reader"}
    name = f"reader-{kube.namespace}"
    kube.create({"kind": "ServiceAccount", "metadata": {"name": name}})
    subject = {"kind": "ServiceAccount", "name": name, "namespace": kube.namespace}
    binding = {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]}
    kube.create(binding | {"kind": "ClusterRoleBinding"})
    yield Why(control_plane, name)
    kube.delete("ClusterRoleBinding", name)


def tenant_with(plane, *resources):
    """Asks as a user who may read only these, in the present namespace."""
    rule = {"apiGroups": ["", "resource.k8s.io"], "resources": resources, "verbs": ["get", "list"]}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant"}}
    plane.kube.create(rbac | {"kind": "Role", "rules": [rule]})
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": plane.kube.namespace}]
    role = {"kind": "Role", "name": "tenant"}
    plane.kube.create(rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    return Why(plane, "default")


def rail(number, **more):
    return Request(f"rail{number}", select={"group": f"rail{number}"}, **more)


def selecting(expression):
    return Request(extra={"selectors": [{"cel": {"expression": expression}}]})


def claim_of(kube, name, requests, constraints=()):
    spec = {"devices": {"requests": requests, "constraints": list(constraints)}}
    made = kube.create({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec})
    return Claim(name, kube.namespace, made["metadata"]["uid"])


def start(daemon, kube, hardware, groups=RAILS, **config):
    daemon.configure({"groups": groups, **config})
    daemon.start()
    wait_for(lambda: {vf.name for vf in hardware.vfs} <= slices.offered(kube), "the slices")


def publish(kube, driver, node, devices):
    """Write the slice of a node, or a driver, that runs no daemon here."""
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    kube.create({"kind": "ResourceSlice", "metadata": {"generateName": f"{node}-"}, "spec": spec})


def device(name, **attributes):
    kinds = {str: "string", int: "int", bool: "bool"}
    typed = {key: {kinds[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed}


def test_the_manual_lists_the_verdicts_that_there_are():
    rows = re.findall(r'ROW\(\w+, +"(\w+)"', (ROOT / "plugin/fleet/verdict.h").read_text())
    assert sorted(documented()) == sorted(rows)


def test_selectors_that_match_nothing(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    asked = {
        "value": Request(select={"rdma": True, "group": "rail9"}),
        "misspelt": selecting(f'{ATTRIBUTES}.pfname == "ens1f0"'),
        "partly": selecting(f'{ATTRIBUTES}.group == "rail1" || {ATTRIBUTES}.leaf == 1'),
        "hostile": selecting(f'{ATTRIBUTES}.group ==\n"\x1b[2J\x9b\u202e"'),
    }
    asked["partly"].count = 3
    made = {name: pods.create(claims.create(request)) for name, request in asked.items()}

    answer = why.refused(made["value"], "NoMatch")
    assert answer.summary.endswith(f'none passes {ATTRIBUTES}["group"] == "rail9"')
    assert f'Their values of {DRIVER}/group: "rail0", "rail1".' in answer.evidence
    answer = why.refused(made["misspelt"], "NoMatch")
    assert f"attribute {DRIVER}/pfname (did you mean {DRIVER}/pfName?)" in answer.summary
    assert "leaf" in why.refused(made["partly"], "SelectorFails").summary

    why.refused(made["hostile"], "NoMatch")
    text = why.run(made["hostile"]).stdout
    assert text.startswith("NoMatch: ")
    assert text.splitlines()[0].endswith('.group == "?[2J?????"')
    assert all(line.isprintable() for line in text.split("\n"))


def test_too_few_and_constraints(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    many = pods.create(claims.create(Request(count=5)))
    rivals = pods.create(claims.create(Request(count=3)), claims.create(rail(0, count=2)))
    matched = pods.create(claims.create(Request(count=3), match=f"{DRIVER}/pfName"))
    lacking = pods.create(claims.create(match=f"{DRIVER}/leaf"))
    assert why.refused(many, "TooFew").summary.endswith(f"needs 5, and {NODE} has 4")
    assert why.refused(rivals, "TooFew").summary.endswith("all of the pod's requests together")
    answer = why.refused(matched, "ConstraintUnmet")
    assert f"matchAttribute {DRIVER}/pfName" in answer.summary
    assert '2 with "ens1f0", 2 with "ens1f1"' in answer.evidence
    assert "4 with no value" in why.refused(lacking, "ConstraintUnmet").evidence


def test_taken_devices_and_what_a_tenant_learns(
    daemon, control_plane, kube, hardware, claims, pods, why
):
    start(daemon, kube, hardware)
    home = kube.namespace
    other = use_new_namespace(control_plane)
    holder = pods.create(claims.create(rail(0, count=2), name="both"), name="first")
    holder.wait_scheduled()
    kube.namespace = home
    waiting = pods.create(claims.create(rail(0), rail(1)))
    everything = pods.create(
        claims.create(Request(count=0, extra={"allocationMode": "All", "count": None}))
    )
    refused = pods.create(claims.create(rail(1), config={"vf": {"trust": True}}))
    for pod in (waiting, everything):
        answer = why.refused(pod, "AllTaken")
        assert f"pod {other}/first (claim both)" in answer.evidence
        assert answer.document["unread"] == []
    assert why(waiting, "AllTaken").summary.startswith('request "rail0" of claim')

    tenant = tenant_with(control_plane, "pods", "events", "resourceclaims")
    answer = tenant(waiting, "CannotTell")
    assert "list deviceclasses in the group resource.k8s.io" in answer.document["lackedRights"]
    assert "cannot allocate all claims" in answer.evidence
    assert "you lack the right to list deviceclasses" in tenant.run(waiting).stdout
    refused.wait_event("FailedPrepareDynamicResources")
    assert "vf.trust" in tenant(refused, "SettingRefused").summary
    denied = tenant.run(holder)
    assert (denied.returncode, denied.stdout) == (1, "")
    assert f'get pods in the core group, in the namespace "{other}"' in denied.stderr
    requests = [line for line in control_plane.audit_log.read_text().splitlines() if home in line]
    verbs = {re.search(r'"verb":"(\w+)"', it)[1] for it in requests if f"{home}:default" in it}
    assert verbs == {"get", "list"}
    holder.delete()


@pytest.mark.k8s("1.31", tools.MAIN)
def test_a_dead_rail_is_named(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    running = pods.run(claims.create(rail(1)))
    assert "has its 1 NIC" in why.wait(running, "AllWell").summary
    hardware.set_carrier(hardware.pfs[1], False)
    wait_for(lambda: hardware.vfs[3].name not in slices.offered(kube), "the rail to close")
    pod = pods.create(claims.create(rail(0), rail(1), name="net"))
    answer = why.refused(pod, "DeadRail")
    reason = "its PF's link ens1f1 has no carrier"
    assert answer.summary == (
        f'request "rail1" of claim "net" needs a dead rail: {hardware.vfs[3].name} '
        f"(group rail1, PF ens1f1) on {NODE} is unhealthy: {reason}"
    )
    assert reason in why.wait(running, "Unhealthy").summary

    hardware.set_carrier(hardware.pfs[1], True)
    why.wait(running, "AllWell")
    pod.wait_running()
    why.wait(pod, "AllWell")


def test_a_card_that_has_vanished(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware, [each | {"expect": {"devices": 2}} for each in RAILS])
    hardware.remove_nic(hardware.pfs[1])
    daemon.restart()
    wait_for(lambda: len(slices.offered(kube)) == 2, "the VFs to go")
    answer = why.refused(pods.create(claims.create(rail(0), rail(1))), "DeadRail")
    assert answer.summary.endswith(f"on {NODE}, group rail1 has 0 of 2 devices")


def test_reserved_and_cordoned_devices(daemon, kube, hardware, claims, pods, why):
    private = {"namespaces": ["team-b"]}
    start(daemon, kube, hardware, [RAILS[0] | private, RAILS[1] | private | {"reserved": True}])
    unmarked = pods.create(claims.create(rail(0)))
    answer = why.refused(pods.create(claims.create(rail(1))), "ReservedRail")
    assert "(group rail1, PF ens1f1)" in answer.summary
    unmarked.wait_event("FailedPrepareDynamicResources")
    assert "is not open to namespace" in why(unmarked, "ReservedRail").summary

    kube.patch("Node", NODE, {"metadata": {"labels": {f"{DRIVER}/cordon": "true"}}})
    wait_for(lambda: not slices.offered(kube), "the cordon")
    answer = why.refused(pods.create(claims.create(rail(0))), "DevicesClosed")
    assert f"{DRIVER}/cordon" in answer.summary


def test_shares_of_a_nic(daemon, control_plane, kube, hardware, claims, pods, why):
    pf = hardware.pfs[0]
    hardware.set_vfs(pf, 0)
    shared = {"name": "rail0", "select": {"ifNames": [pf.ifname]}}
    start(daemon, kube, hardware, [shared | {"share": {"claims": 2, "mode": "none"}}, RAILS[1]])
    share = Request(device_class=f"rdma.{DRIVER}", select={"group": "rail0"})
    pods.create(claims.create(share), name="one").wait_scheduled()
    pods.create(claims.create(share), name="two").wait_scheduled()
    answer = why.refused(pods.create(claims.create(share)), "AllTaken")
    assert all(f"pod {kube.namespace}/{name} " in answer.evidence for name in ("one", "two"))


def test_what_is_missing(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    absent = Claim("absent", kube.namespace, "")
    no_template = pods.create(templates={"net": absent})
    no_class = pods.create(claims.create(Request(device_class="fv.nic.dra")))
    assert '"absent" does not exist' in why(pods.create(absent), "ClaimMissing").summary
    assert '"absent" does not exist' in why(no_template, "TemplateMissing").summary
    assert f"classes, {VF} has" in why.refused(no_class, "ClassMissing").evidence
    assert NODE in why(pods.create(claims.create(), nodeName=NODE), "SchedulerBypassed").summary
    why(pods.create(), "NoNicClaims")
    done = why.run(pods["nobody"])
    assert (done.returncode, done.stdout) == (1, "")
    assert 'has no pod "nobody"' in done.stderr

    no_template.wait_event("FailedResourceClaimCreation")
    claims.create(name="absent", template=True)
    assert why.ask(no_template).verdict not in ("TemplateMissing", "ClaimMissing")

    none = {"count/resourceclaims.resource.k8s.io": "0"}
    kube.create({"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": none}})
    kube.patch("ResourceQuota", "none/status", {"status": {"hard": none, "used": none}})

    def in_force():
        with ignoring(403):
            return not claims.create()
        return True

    wait_for(in_force, "the quota to take effect")
    pod = pods.create(templates={"net": absent})
    pod.wait_event("exceeded quota")
    assert "exceeded quota" in why(pod, "ClaimMissing").evidence


def test_causes_other_than_the_nics(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)

    def make(main=None, **spec):
        claim = claims.create()
        own = container("main", [claim.name]) | (main or {})
        own["resources"]["claims"] = [{"name": claim.name}]
        return pods.create(claim, containers=[own], **spec)

    greedy = make({"resources": {"requests": {"cpu": "4000"}}})
    no_image = make({"image": "absent", "imagePullPolicy": "Never"})
    no_command = make({"command": ["/absent"]})
    finished = make({"command": ["true"]}, restartPolicy="Never")
    assert "Insufficient cpu" in why.refused(greedy, "OtherCause").evidence
    answer = why.refused(make(nodeSelector={"rack": "none"}), "OtherCause")
    assert "nodeSelector" in answer.summary
    assert "quota" in why(make(schedulingGates=[{"name": "quota"}]), "OtherCause").summary
    why.wait(no_image, "OtherCause", "ErrImageNeverPull")
    why.wait(no_command, "OtherCause", "/absent")
    why.wait(finished, "Ended")


def test_prepare_fails(daemon, kube, hardware, claims, pods, why):
    small = pools(small={"subnet": "192.0.2.0/24", "range": "192.0.2.7-192.0.2.7"})
    start(daemon, kube, hardware, **small)
    pooled = {"interface": {"pool": "small"}}
    first = pods.run(claims.create(config=pooled, name="first"))
    second = pods.create(claims.create(config=pooled))
    clashing = pods.create(claims.create(config={"interface": {"addresses": ["192.0.2.7/24"]}}))
    sly = pods.create(claims.create(config={"interface": {"mtu": "it is full: all of"}}))
    for pod in (second, clashing, sly):
        pod.wait_event("FailedPrepareDynamicResources")
    answer = why(second, "PoolFull")
    assert 'address pool "small"' in answer.summary
    assert f"192.0.2.7 (claim {kube.namespace}/first)" in answer.evidence
    assert "is reserved for claim" in why(clashing, "PrepareFailed").summary
    assert "interface.mtu" in why(sly, "SettingRefused").summary

    clashing.delete()
    first.delete()
    second.wait_running()
    assert any("it is full" in event for event in second.events())
    assert "192.0.2.7/24" in why.wait(second, "AllWell", "192.0.2.7/24").evidence


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_failed_attach_and_an_unused_claim(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    clash = {"interface": {"name": "eth0"}}
    retrying = pods.create(claims.create(), hostNetwork=True)
    given_up = pods.create(claims.create(config=clash), restartPolicy="Never")
    unused = pods.run(claims.create(name="net"), containers=[container("main")])
    assert 'no container names the claim "net"' in why(unused, "ClaimUnused").summary
    why.wait(retrying, "AttachFailed", "a hostNetwork pod has no network namespace")
    wait_for(lambda: given_up.status["phase"] == "Failed", "the pod to fail")
    assert "already has a link named eth0" in why(given_up, "AttachFailed").summary


def test_a_request_that_no_container_names(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    claim = claims.create(rail(0), rail(1), name="net")
    pod = pods.run(claim, containers=[container("main", ["net/rail0"])])
    assert 'no container names request "rail1"' in why(pod, "ClaimUnused").summary


def test_a_node_that_is_silent_or_gone(control_plane, kube, claims, why):
    control_plane.add_node("far")
    pod = Pods(control_plane).create(claims.allocated("x", pool="far"), nodeName="far")
    silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    kube.patch("Node", "far/status", {"status": silent})
    assert "has not reported" in why(pod, "CannotTell").summary
    kube.delete("Node", "far")
    assert "far does not exist" in why(pod, "OtherCause").summary


def test_a_lost_link(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    claim = claims.create(config={"interface": {"name": "net1"}})
    capable = {"capabilities": {"add": ["NET_ADMIN"]}}
    pod = pods.run(claim, containers=[container("main", [claim.name], securityContext=capable)])
    why.wait(pod, "AllWell", "as net1")
    pod.sh("ip link delete net1")
    assert "net1" in why.wait(pod, "LinkLost").summary


@pytest.mark.k8s("1.30", tools.MAIN)
def test_no_daemon(daemon, control_plane, kube, hardware, claims, pods, why):
    pod = pods.create(claims.create())
    assert why.refused(pod, "NoDaemon").summary == f"no daemon publishes NICs on {NODE}"
    start(daemon, kube, hardware)
    pod.wait_running()
    why.wait(pod, "AllWell")
    if kube.release == "1.30":
        too_many = pods.create(claims.create(Request(count=5)))
        assert "on Kubernetes 1.30" in why.refused(too_many, "CannotTell").summary

    late = claims.allocated(hardware.vfs[3].name)
    daemon.stop()
    if kube.release != "1.30":
        answer = why.wait(pods.create(late).wait_scheduled(), "NoDaemon", "the kubelet")
        assert answer.summary == f"the kubelet of {NODE} cannot reach the daemon"
    kube.delete("ResourceSlice")  # as the kubelet does after half a minute
    assert "the pod keeps its NICs" in why.wait(pod, "NoDaemon").summary


def test_the_nodes_that_a_pod_may_use(daemon, control_plane, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    for name in ("tainted", "bare"):
        control_plane.add_node(name)
    taint = {"key": "team", "value": "b", "effect": "NoSchedule"}
    kube.patch("Node", "tainted", {"spec": {"taints": [taint]}})
    publish(kube, DRIVER, "tainted", [device("x", type="vf", rdma=True, group="rail7")])

    def among(operator, *names):
        rule = {"key": "kubernetes.io/hostname", "operator": operator, "values": names}
        required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}

    def make(**spec):
        return pods.create(claims.create(rail(7)), **spec)

    answer = why.refused(make(), "OtherCause")
    assert "free on tainted, which has the taint team" in answer.summary
    answer = why.refused(make(affinity=among("NotIn", "tainted"), tolerations=[taint]), "NoMatch")
    assert "free on tainted, which the pod's node affinity leaves out" in answer.evidence
    assert "1 node where no daemon publishes devices: bare." in answer.evidence
    pinned = make(nodeSelector={"kubernetes.io/hostname": "bare"})
    assert why.refused(pinned, "NoDaemon").summary.endswith(" on bare")
    tolerant = make(tolerations=[taint], schedulerName="absent")
    assert "free on tainted" in why(tolerant, "Starting").summary


def test_another_drivers_devices(daemon, kube, hardware, pods, why):
    start(daemon, kube, hardware)
    root = "resource.kubernetes.io/pcieRoot"
    selectors = [{"cel": {"expression": f'device.driver == "{GPU}"'}}]
    kube.apply({"kind": "DeviceClass", "metadata": {"name": GPU}, "spec": {"selectors": selectors}})
    publish(kube, GPU, NODE, [device("gpu0", **{root: "pci0000:ff"})])
    nic = {"name": "nic", "exactly": {"deviceClassName": VF}}

    def gpus(count):
        return {"name": "gpu", "exactly": {"deviceClassName": GPU, "count": count}}

    aligned = pods.create(claim_of(kube, "aligned", [gpus(1), nic], [{"matchAttribute": root}]))
    two = pods.create(claim_of(kube, "two", [nic, gpus(2)]))
    only = pods.create(claim_of(kube, "only", [gpus(2)]))
    assert '1 with "pci0000:ff"' in why.refused(aligned, "ConstraintUnmet").evidence
    assert 'request "gpu" of claim "two"' in why.refused(two, "OtherCause").summary
    why.refused(only, "NoNicClaims")
    kube.delete("DeviceClass", GPU)


def test_a_selector_that_it_cannot_follow(daemon, kube, hardware, claims, pods, why):
    start(daemon, kube, hardware)
    odd = selecting(f'ip("192.0.2.1").family() == 6 || {ATTRIBUTES}.group == "rail9"')
    assert "family()" in why.refused(pods.create(claims.create(odd)), "CannotTell").summary


def test_what_the_daemons_pod_tells(control_plane, kube, claims, why):
    pod = Pods(control_plane).create(claims.create())
    fleet.daemon_pod(control_plane, "nicdra-x", NODE)
    fleet.daemon_pod(control_plane, "another", NODE, driver="other.example.com")
    running = [{"name": "nicdra", "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}]
    kube.patch("Pod", "another/status", {"status": {"containerStatuses": running}})
    assert "nicdra-x is not running (Pending)" in why(pod, "NoDaemon").evidence

    # The lab's kubelet tries again at once, so this is what a real one leaves for a minute.
    placed = Pods(control_plane).create(claims.allocated("x"), nodeName=NODE)
    about = {"kind": "Pod", "namespace": kube.namespace, "name": placed.name, "uid": placed.uid}
    event = {
        "kind": "Event",
        "metadata": {"name": "failure"},
        "involvedObject": about,
        "reason": "FailedPrepareDynamicResources",
        "message": f"DRA driver {DRIVER} is not registered",
        "lastTimestamp": "2020-01-01T00:00:05Z",
    }
    kube.create(event)
    for second, verdict in ((4, "NoDaemon"), (6, "Starting")):
        state = {"running": {"startedAt": f"2020-01-01T00:00:0{second}Z"}}
        status = {"containerStatuses": [{"name": "nicdra", "state": state}]}
        kube.patch("Pod", "nicdra-x/status", {"status": status})
        why(placed, verdict)
    assert why(pod, "NoMatch").summary == f"the daemon runs on {NODE}, but publishes no device"

    # That is usual on a node with no NICs, so another node's daemon is the likelier cause.
    control_plane.add_node("rich")
    fleet.daemon_pod(control_plane, "nicdra-y", "rich")
    assert "On rich, the daemon's pod" in why(pod, "NoDaemon").evidence
    kube.create(fleet.slice_of(NODE, [fleet.vf(0, type="pf")]))
    assert "nicdra-y is not running" in why(pod, "NoMatch").evidence


@pytest.mark.k8s(since="1.37")
def test_taint_rules_counters_and_extended_resources(control_plane, kube, claims, why):
    pods = Pods(control_plane)
    bandwidth = [{"counterSet": "pf", "counters": {"bandwidth": {"value": "40G"}}}]
    limited = [
        device(f"vf{n}", type="vf", group="rail0") | {"consumesCounters": bandwidth}
        for n in range(3)
    ]
    uplink = [{"name": "pf", "counters": {"bandwidth": {"value": "100G"}}}]
    two = {"resourceSliceCount": 2}
    kube.create(fleet.slice_of(NODE, [*limited, device("x", type="vf", group="rail1")], pool=two))
    counters = fleet.slice_of(NODE, [], pool=two, suffix="b")
    counters["spec"] |= {"devices": None, "sharedCounters": uplink}
    kube.create(counters)
    spec = {"deviceSelector": {"device": "x"}, "taint": {"key": "worn", "effect": "NoSchedule"}}
    kube.create({"kind": "DeviceTaintRule", "metadata": {"name": "repair"}, "spec": spec})
    try:
        control_plane.start_scheduling()
        pods.create(claims.create(rail(0, count=2))).wait_scheduled()
        answer = why.refused(pods.create(claims.create(rail(0))), "AllTaken")
        assert 'needs more than is left of the counter "bandwidth" of pf' in answer.summary
        answer = why.refused(pods.create(claims.create(rail(1))), "DevicesClosed")
        assert answer.summary.endswith("the taint worn from the DeviceTaintRule repair")
        fast = Request(extra={"capacity": {"requests": {"bandwidth": "1T"}}})
        assert "1T" in why.refused(pods.create(claims.create(fast)), "NoMatch").summary
        limits = {"limits": {f"deviceclass.resource.kubernetes.io/{VF}": "5"}}
        extended = pods.create(containers=[container("main", resources=limits)])
        assert "needs 5" in why.refused(extended, "TooFew").summary
    finally:
        kube.delete("DeviceTaintRule", "repair")


def test_the_nearest_of_several_nodes_gives_the_verdict(control_plane, kube, claims, why):
    rails = [fleet.vf(number, index) for number in range(8) for index in range(8)]
    for name in ("busy", "broken"):
        control_plane.add_node(name)
    kube.create(fleet.slice_of("busy", rails))
    claims.allocated(*(each["name"] for each in rails[:8]), pool="busy")
    attributes = {"type": "vf", "group": "rail7", "pfName": "ens7f0"}
    dead = {"name": rails[-1]["name"], "unhealthy": "\x1b]0;gone", "attributes": attributes}
    kube.create(fleet.slice_of("broken", rails[:-8], {"devices": [dead]}))
    kube.create(fleet.slice_of("broken", rails, pool={"generation": 0}, suffix="0"))
    pods = Pods(control_plane)
    answer = why(pods.create(claims.create(*(rail(number) for number in range(8)))), "DeadRail")
    assert answer.summary.endswith("(group rail7, PF ens7f0) on broken is unhealthy: ?]0;gone")
    assert "1 node where devices are taken: busy." in answer.evidence

    # Trying these devices in every order would never end.
    thirds = [claims.create(*(Request(f"r{n}", count=3) for n in range(8))) for _ in range(3)]
    why(pods.create(*thirds), "TooFew")


def test_the_cause_is_on_a_node_that_seems_to_have_nothing(control_plane, kube, claims, why):
    pods = Pods(control_plane)
    for name in ("short", "slow", "tainted"):
        control_plane.add_node(name)
    kube.patch("Node", "tainted", {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    kube.create(fleet.slice_of("tainted", [fleet.vf(0)]))
    claims.allocated(fleet.vf(0)["name"], pool="tainted")
    busy = why(pods.create(claims.create(rail(0))), "OtherCause")
    assert "are on tainted, which has the taint gpu" in busy.summary

    shortfall = {"group": "rail1", "found": 0, "expected": 2}
    kube.create(fleet.slice_of("short", [], {"shortfalls": [shortfall]}))
    assert "on short, group rail1" in why(pods.create(claims.create(rail(1))), "DeadRail").summary

    attributes = {"type": "vf", "group": "rail2", "speedMbps": 25000}
    absent = {"name": "x", "unhealthy": "too slow", "attributes": attributes}
    taints = [{"key": f"{DRIVER}/unhealthy", "effect": "NoSchedule"}]
    tainted = device("y", **attributes | {"group": "rail3"}) | {"taints": taints}
    report = {"devices": [absent, {"name": "y", "unhealthy": "too slow"}]}
    kube.create(fleet.slice_of("slow", [tainted], report))
    has_taints = "taints" in str(kube.get("ResourceSlice", f"slow-{DRIVER}-a")["spec"])
    for group, named in (("rail2", True), ("rail3", has_taints), ("rail4", False)):
        fast = claims.create(Request(select={"speedMbps": 100000, "group": group}))
        evidence = why(pods.create(fast), "NoMatch").evidence
        assert (f"(group {group}) matches but for its link's speed" in evidence) == named
        assert ("is unhealthy: too slow" in evidence) == named


@pytest.mark.k8s(since="1.37")
def test_dead_devices_that_claims_hold(control_plane, kube, claims, why):
    """Without taints, only the held slots of a dead NIC stay. With them, a claim may not mind."""
    pods, taint = Pods(control_plane), {"key": f"{DRIVER}/unhealthy", "effect": "NoSchedule"}
    devices = [fleet.vf(0) | {"name": "x-share-0"}, fleet.vf(1) | {"name": "y", "taints": [taint]}]
    report = {"devices": [{"name": name, "unhealthy": "no carrier"} for name in "xy"]}
    kube.create(fleet.slice_of(NODE, devices, report))
    claims.allocated("x-share-0", "y")
    why(pods.create(claims.create(rail(0)), claims.create(rail(0))), "DeadRail")
    why(pods.create(claims.create(rail(1))), "DeadRail")
    why(pods.create(claims.create(rail(1, extra={"tolerations": [taint]}))), "AllTaken")


def test_a_pod_that_takes_its_part_of_a_shared_claim(control_plane, kube, claims, why):
    pods = Pods(control_plane)
    kube.create(fleet.slice_of(NODE, [fleet.vf(0), fleet.vf(1)]))
    names = [fleet.vf(number)["name"] for number in range(2)]
    claim = claims.allocated(*names, requests=[rail(0), rail(1)], name="net")
    pod = pods.create(claim, nodeName=NODE, containers=[container("main", ["net/rail0"])])
    running = [{"name": "main", "state": {"running": {}}}]
    kube.patch("Pod", f"{pod.name}/status", {"status": {"containerStatuses": running}})
    assert 'request "rail1"' in why(pod, "ClaimUnused").summary
    users = [{"resource": "pods", "name": name, "uid": name} for name in (pod.name, "other")]
    kube.patch("ResourceClaim", "net/status", {"status": {"reservedFor": users}})
    assert "has its 1 NIC" in why(pod, "AllWell").summary

    # With no health in the claim, only Events could tell of a fault.
    blind = tenant_with(control_plane, "pods", "resourceclaims")
    assert "its Events could not be read" in blind(pod, "CannotTell").summary


def test_a_claim_with_a_number_that_no_integer_holds(control_plane, kube, claims, why):
    kube.create(fleet.slice_of(NODE, [fleet.vf(0)]))
    claim = claims.create(rail(1), config={"interface": {"mtu": 10**19}})
    why(Pods(control_plane).create(claim), "NoMatch")


def random_device(dice, name):
    made = device(name, type="vf", rdma=True, a=dice.randrange(2), b=dice.randrange(3))
    if dice.random() < 0.15:
        made["taints"] = [{"key": "worn", "effect": "NoSchedule"}]
    if dice.random() < 0.2:
        policy = {"default": "1", "validRange": {"min": "1"}}
        capacity = {"claims": {"value": "3", "requestPolicy": policy}}
        made |= {"allowMultipleAllocations": True, "capacity": capacity}
    return made


def random_request(dice, name):
    def body():
        made = {"deviceClassName": VF, "count": dice.choice([1, 1, 2])}
        if dice.random() < 0.15:
            made = {"deviceClassName": VF, "allocationMode": "All"}
        if dice.random() < 0.7:
            test = f"{ATTRIBUTES}.{dice.choice('ab')} == {dice.randrange(2)}"
            made["selectors"] = [{"cel": {"expression": test}}]
        if dice.random() < 0.3:
            made["tolerations"] = [{"key": "worn", "operator": "Exists"}]
        return made

    if dice.random() < 0.3:
        return {"name": name, "firstAvailable": [body() | {"name": each} for each in "xy"]}
    return {"name": name, "exactly": body()}


@pytest.mark.k8s(since="1.37")  # 1.34's scheduler miscounts shared devices
def test_it_agrees_with_the_scheduler_on_what_fits(control_plane, kube, why):
    """Each pod has a node of its own. Its twin, which no scheduler takes, is asked about first."""
    dice, pods, cases = random.Random(1), Pods(control_plane), {}
    for number in range(40):
        node = control_plane.add_node(f"node-{number}")["metadata"]["name"]
        publish(kube, DRIVER, node, [random_device(dice, f"d{n}") for n in range(6)])
        own = []
        for name in "pq"[: dice.choice([1, 2])]:
            requests = [random_request(dice, f"r{n}") for n in range(dice.choice([1, 2]))]
            constraints = [{"matchAttribute": f"{DRIVER}/a"}] * (dice.random() < 0.3)
            own.append(claim_of(kube, f"{name}{number}", requests, constraints))
        pin = {"kubernetes.io/hostname": node}
        twin = pods.create(*own, nodeSelector=pin, schedulerName="absent")
        cases[pods.create(*own, nodeSelector=pin).name] = why.ask(twin).verdict
    control_plane.start_scheduling()

    def outcomes():
        found = {it["metadata"]["name"]: it for it in kube.items("Pod")}
        tried = all(found[name]["status"].get("conditions") for name in cases)
        return tried and {name: "nodeName" in found[name]["spec"] for name in cases}

    fits = {name: verdict == "Starting" for name, verdict in cases.items()}
    assert wait_for(outcomes, "the scheduler to try them all") == fits
    assert {"Starting", "TooFew", "DevicesClosed", "ConstraintUnmet"} <= set(cases.values())
