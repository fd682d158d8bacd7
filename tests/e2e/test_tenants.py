"""Another team's pods can neither be allocated a team's devices, nor keep them from it."""

import contextlib
import json

import pytest
import yaml

from lab import tools
from lab.claims import RDMA, RDMA_VF, VF, Request
from lab.kind.chart import CHART, HELM, NO_HELM, has_helm
from lab.kube import ApiError
from lab.pods import Pods, container, use_new_namespace
from lab.slices import devices, wait_published
from lab.util import DRIVER, run, wait_for

needs_helm = pytest.mark.skipif(not has_helm(), reason=NO_HELM)
TEAM = Request(device_class=f"team.{DRIVER}")
CLOSED = f"the class team.{DRIVER} is not open to namespace"


def refusal(make):
    """Returns the API server's reason, or "" if it took the object."""
    try:
        make()
    except ApiError as error:
        return str(error)
    return ""


@pytest.fixture
def install_class(kube, claims):
    """Installs what the chart makes for the class "team", until it refuses this namespace."""
    with contextlib.ExitStack() as stack:

        def is_closed():
            return CLOSED in refusal(lambda: claims.create(TEAM))

        def install(**values):
            wait_for(lambda: not is_closed(), "an earlier test's policy to lapse")
            flags = ["--namespace=nicdra", f"--kube-version={kube.release}", "--values=-"]
            text = run(HELM, "template", "nicdra", CHART, *flags, input=json.dumps(values)).stdout
            for each in filter(None, yaml.safe_load_all(text)):
                name, namespace = each["metadata"]["name"], each["metadata"].get("namespace")
                if name.startswith("team"):
                    kube.create(each)
                    stack.callback(kube.delete, each["kind"], name, namespace)
            wait_for(is_closed, "the policy to hold")

        yield install


def reserving(vf, **more):
    return {"groups": [{"name": "b", "select": {"ifNames": [vf.ifname]}, "reserved": True, **more}]}


@needs_helm
@pytest.mark.k8s("1.30", "1.32", tools.MAIN)
def test_a_teams_device_waits_for_it(control_plane, install_class, daemon, pods, claims, hardware):
    kube = control_plane.kube
    own, team = hardware.vfs[0], f"{kube.namespace}-b"
    config = reserving(own, namespaces=[team])
    daemon.configure(config)
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs])
    install_class(nodeConfig=config, classes={"team": {"group": "b"}})
    assert CLOSED in refusal(lambda: claims.create(TEAM, template=True))

    rest = claims.create(Request(count=len(hardware.vfs) - 1))
    pods.run(rest)
    assert own.name not in claims.devices(rest.name)
    for name in (VF, RDMA, RDMA_VF):
        more = claims.create(Request(device_class=name))
        pods.create(more).wait_event("allocate")
        assert claims.devices(more.name) == []

    strangers = kube.namespace
    use_new_namespace(control_plane, team)
    claim = claims.create(TEAM)
    pod = pods.run(claim)
    assert claims.devices(claim.name) == [own.name]
    pod.delete()
    kube.namespace = strangers


@needs_helm
def test_a_closed_class_is_refused_however_it_is_named(install_class, kube):
    fields = {"namespaces": ["team-b"], "extendedResourceName": "example.com/nic"}
    install_class(classes={"team": fields})

    def claim(*requests):
        spec = {"devices": {"requests": list(requests)}}
        obj = {"kind": "ResourceClaim", "metadata": {"generateName": "claim-"}, "spec": spec}
        return refusal(lambda: kube.create(obj))

    def choice(*classes):
        choices = [{"name": f"n{i}", "deviceClassName": name} for i, name in enumerate(classes)]
        return {"name": "either", "firstAvailable": choices}

    def pod(resource, field="containers"):
        asking = [container("nic", resources={"limits": {resource: 1}})]
        spec = {"containers": [container("main")], field: asking}
        obj = {"kind": "Pod", "metadata": {"generateName": "pod-"}, "spec": spec}
        return refusal(lambda: kube.create(obj))

    plain = {"name": "plain", "exactly": {"deviceClassName": VF}}
    assert claim(plain, choice(VF, RDMA)) == ""
    assert CLOSED in claim(plain, choice(VF, TEAM.device_class))
    assert pod("example.com/gpu") == ""
    assert CLOSED in pod("example.com/nic")
    assert CLOSED in pod("example.com/nic", field="initContainers")
    assert CLOSED in pod(f"deviceclass.resource.kubernetes.io/{TEAM.device_class}")


@needs_helm
def test_a_class_of_several_groups_is_for_the_namespaces_that_they_share(
    control_plane, install_class, daemon, kube, claims, hardware
):
    team, first, second = f"{kube.namespace}-b", *hardware.vfs[:2]
    groups = reserving(first, name="one", namespaces=[kube.namespace, team])["groups"]
    config = {"groups": groups + reserving(second, name="two", namespaces=team)["groups"]}
    daemon.configure(config)
    daemon.start()
    install_class(nodeConfig=config, classes={"team": {"group": ["one", "two"]}})
    control_plane.start_scheduling()
    use_new_namespace(control_plane, team)
    claim = claims.create(
        Request(device_class=TEAM.device_class, extra={"allocationMode": "All", "count": None})
    )
    Pods(control_plane).create(claim).wait_scheduled()
    assert sorted(claims.devices(claim.name)) == [first.name, second.name]


def test_no_number_of_attributes_hides_whose_a_device_is(daemon, kube, hardware):
    own, other = hardware.vfs[:2]
    many = {f"a{number}": number for number in range(27)} | {"reserved": "no"}
    daemon.configure(reserving(own) | {"attributes": [{"select": {}, "set": many}]})
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs])
    found = {name: each["attributes"] for name, each in devices(kube).items()}
    assert (found[own.name]["reserved"], found[own.name]["group"]) == (True, "b")
    assert found[other.name]["reserved"] == "no"
