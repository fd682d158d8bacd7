"""status.devices of a claim."""

import pytest

from lab import manifests, tools
from lab.util import wait_for

CONFIG = {"interface": {"name": "net1", "addresses": ["192.0.2.7/24", "2001:db8::7/64"]}}


def wait_ready(claims, claim, status):
    def entry():
        found = claims.status(claim.name).get("devices") or []
        return next((each for each in found if each["conditions"][0]["status"] == status), None)

    return wait_for(entry, f"Ready={status}")


@pytest.mark.k8s("1.33", tools.MAIN)
def test_ready_follows_the_hook(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated(vf.name, config=CONFIG)
    ids = plugin.prepare(claim).cdi_ids
    assert wait_ready(claims, claim, "False")["conditions"][0]["reason"] == "Prepared"

    pod = sandbox()
    pod.start(ids)
    entry = wait_ready(claims, claim, "True")
    assert (entry["driver"], entry["pool"], entry["device"]) == ("nic.dra", "node-a", vf.name)
    assert entry["networkData"] == {
        "interfaceName": "net1",
        "ips": CONFIG["interface"]["addresses"],
        "hardwareAddress": pod.links()["net1"]["address"],
    }
    assert entry["data"]["rdmaDevice"] == vf.rdma

    plugin.unprepare(claim)
    wait_for(lambda: not claims.status(claim.name).get("devices"), "the status to be cleared")


def test_an_attach_while_the_daemon_is_down_is_reported_later(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    ids = plugin.prepare(claim).cdi_ids
    daemon.kill()
    sandbox().start(ids)
    daemon.start()
    assert wait_ready(claims, claim, "True")["conditions"][0]["reason"] == "Attached"


def test_a_restart_reads_a_correct_status_and_leaves_it(
    daemon, plugin, claims, hardware, sandbox, control_plane
):
    daemon.start()
    claim, later = (claims.allocated(vf.name) for vf in hardware.vfs[:2])
    sandbox().start(plugin.prepare(claim).cdi_ids)
    wait_ready(claims, claim, "True")

    def about_the_claim(*verbs):
        found = control_plane.plugin_requests(*verbs, resource="resourceclaims")
        return sum(each["objectRef"]["name"] == claim.name for each in found)

    daemon.stop()
    reads, writes = about_the_claim("get"), about_the_claim("patch")
    daemon.start()
    wait_for(lambda: about_the_claim("get") > reads, "the status to be compared")
    plugin.prepare(later)  # statuses are written in order, so this one marks the end
    wait_ready(claims, later, "False")
    assert about_the_claim("patch") == writes


def test_a_status_that_cannot_be_written_fails_no_pod(
    daemon, plugin, claims, hardware, sandbox, kube, request
):
    role = kube.get("ClusterRole", "nicdra")
    role["rules"] = [
        rule for rule in role["rules"] if "resourceclaims/status" not in rule["resources"]
    ]
    request.addfinalizer(lambda: manifests.apply(kube, "rbac.yaml"))
    kube.replace(role)
    daemon.start()

    claim = claims.allocated(hardware.vfs[0].name, config=CONFIG)
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    daemon.wait_log("cannot write the status")
    assert pod.addresses("net1") == CONFIG["interface"]["addresses"]
    plugin.unprepare(claim)


def test_a_claim_whose_parameters_are_not_canonical_json_gets_its_status(daemon, claims, pods):
    daemon.start()
    claim = claims.create(config=CONFIG)  # with spaces, and "name" before "addresses"
    pod = pods.run(claim)
    entry = wait_ready(claims, claim, "True")
    assert entry["networkData"]["ips"] == CONFIG["interface"]["addresses"]
    assert "cannot write the status" not in daemon.log()

    pod.delete()
    wait_for(lambda: not claims.status(claim.name).get("devices"), "the status to be cleared")
