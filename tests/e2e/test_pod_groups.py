"""A claim that is reserved for a PodGroup stays allocated after its last pod."""

import contextlib
import signal

import pytest

from lab.claims import Claim
from lab.pods import container
from lab.proxy import Proxy, status
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
GROUP = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "ring", "uid": "u"}
POOL = {"addressPools": [{"name": "p", "subnet": "192.0.2.0/24"}]}


def entries(claims, claim):
    return claims.status(claim.name).get("devices") or []


def wait_cleared(claims, claim):
    wait_for(lambda: not entries(claims, claim), "the status to be cleared")
    assert claims.devices(claim.name)


def reserve(kube, claim, consumer):
    kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"reservedFor": [consumer]}})


def prepared(plugin, claims, hardware, consumer=GROUP, **options):
    claim = claims.allocated(hardware.vfs[0].name, **options)
    reserve(claims.kube, claim, consumer)
    plugin.prepare(claim)
    wait_for(lambda: entries(claims, claim), "its status")
    return claim


@pytest.mark.parametrize("consumer", [GROUP, {"resource": "pods", "name": "p", "uid": "u"}])
def test_unprepare_clears_the_status_and_frees_the_address(
    daemon, plugin, claims, hardware, kube, consumer
):
    daemon.configure(POOL)
    daemon.start()
    claim = prepared(plugin, claims, hardware, consumer, config={"interface": {"pool": "p"}})
    (address,) = entries(claims, claim)[0]["networkData"]["ips"]
    plugin.unprepare(claim)
    wait_cleared(claims, claim)
    wait_for(lambda: not kube.find("IPAddress", address.split("/")[0]), "the address to go back")
    wait_for(lambda: not daemon.traces(claim.uid), "its files to go")


def test_entries_that_an_update_wrote_are_cleared_too(daemon, plugin, claims, hardware, kube):
    daemon.start()
    claim = prepared(plugin, claims, hardware)
    for devices in (None, entries(claims, claim)):
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"devices": devices}})
    plugin.unprepare(claim)
    wait_cleared(claims, claim)


def test_the_next_daemon_clears_what_this_one_could_not(
    daemon, plugin, claims, hardware, control_plane
):
    with contextlib.closing(Proxy(control_plane)) as proxy:
        daemon.flags["kubeconfig"] = proxy.kubeconfig
        daemon.start()
        claim = prepared(plugin, claims, hardware)
        proxy.fail(status(503), "PATCH .*/status")
        plugin.unprepare(claim)
        daemon.wait_log("cannot write the status")
        daemon.stop()
    assert entries(claims, claim)
    daemon.flags["kubeconfig"] = control_plane.plugin_kubeconfig
    daemon.start()
    wait_cleared(claims, claim)
    wait_for(lambda: not daemon.traces(claim.uid), "its files to go")


def test_the_status_is_cleared_after_nicdra_release(daemon, plugin, claims, hardware):
    daemon.start()
    claim = prepared(plugin, claims, hardware)
    assert "prepared (PodGroup ring)" in daemon.log()
    listing = daemon.command("claims")
    assert "the pods of PodGroups are left out" in listing.stderr
    daemon.command("release", claim.uid)
    daemon.signal(signal.SIGHUP)
    wait_cleared(claims, claim)


def test_the_entries_of_its_next_node_stay(daemon, plugin, claims, hardware, kube, control_plane):
    daemon.start()
    claim = prepared(plugin, claims, hardware)
    moved = claims.status(claim.name)
    for entry in (*moved["allocation"]["devices"]["results"], *moved["devices"]):
        entry["pool"] = "node-b"
    for change in (dict.fromkeys(moved), moved):
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": change})
    writes = len(control_plane.plugin_writes("resourceclaims"))
    plugin.unprepare(claim)
    wait_for(lambda: not daemon.traces(claim.uid), "the daemon to be done with it")
    assert len(control_plane.plugin_writes("resourceclaims")) == writes


@pytest.mark.k8s(since="1.37", gates=["DRAWorkloadResourceClaims", "GenericWorkload"])
def test_a_real_group_shares_a_device(daemon, claims, kube, pods):
    daemon.start()
    kube.like_kubectl = True  # or else the claim's finalizer cannot be patched away afterwards
    template = claims.create(template=True, config={"attach": "none"})
    uses = [{"name": "net", "resourceClaimTemplateName": template.name}]
    spec = {"schedulingPolicy": {"basic": {}}, "resourceClaims": uses}
    kube.create({"kind": "PodGroup", "metadata": {"name": "ring"}, "spec": spec})
    member = {
        "schedulingGroup": {"podGroupName": "ring"},
        "resourceClaims": uses,
        "containers": [container("main", ["net"])],
    }
    first, second = pods.run(name="first", **member), pods.run(name="second", **member)
    assert first.rdma_nodes() == second.rdma_nodes() != set()
    second.sh("ls /var/run/kubernetes.io/*/resourceclaimtemplates/net/nic/*-metadata.json")
    (listed,) = daemon.claims()
    assert (listed["podGroup"], sorted(listed["pods"])) == ("ring", ["first", "second"])
    claim = Claim(listed["name"], kube.namespace, listed["uid"])
    wait_for(lambda: entries(claims, claim), "its status")

    pods.delete_all()
    wait_cleared(claims, claim)
    assert [each["resource"] for each in claims.status(claim.name)["reservedFor"]] == ["podgroups"]
    assert pods.run(name="third", **member).rdma_nodes()
