"""A claim's status stays true after the hook has run."""

import signal

import pytest

from lab.mishaps import rebooted, shortage
from lab.proxy import status
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)


def entry(claims, claim):
    return (claims.status(claim.name).get("devices") or [{}])[0]


def wait_reason(claims, claim, reason):
    def condition():
        return entry(claims, claim).get("conditions", [{}])[0]

    wait_for(lambda: condition().get("reason") == reason, lambda: f"{reason}, not {condition()}")
    assert condition()["status"] == str(reason == "Attached")


@pytest.fixture
def attached(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    pod.start(ids)
    wait_reason(claims, claim, "Attached")
    return claim, ids, pod


def test_the_status_follows_a_renamed_rdma_device(attached, daemon, claims, hardware):
    (claim, _, _), (vf, other, *_) = attached, hardware.vfs
    numbers = [int(each.rdma.removeprefix("mlx5_")) for each in (other, vf)]
    hardware.remove_rdma(vf)
    hardware.remove_rdma(other)
    for each, number in zip((vf, other), numbers, strict=True):
        hardware.add_rdma(each, number=number)
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: entry(claims, claim)["data"].get("rdmaDevice") == vf.rdma, "the new name")


def test_a_claim_is_not_ready_after_a_reboot(attached, daemon, claims):
    claim, _, _ = attached
    with rebooted(daemon):
        daemon.start()
        wait_reason(claims, claim, "NodeRebooted")
        assert "networkData" not in entry(claims, claim)


@pytest.mark.parametrize("seen_by", ["hook", "inventory"])
def test_a_claim_is_not_ready_while_its_rdma_device_is_missing(
    attached, daemon, claims, hardware, seen_by
):
    claim, ids, pod = attached
    hardware.remove_rdma(hardware.vfs[0])
    if seen_by == "hook":
        assert "is missing" in pod.try_start(ids).error
    else:
        daemon.signal(signal.SIGHUP)
    wait_reason(claims, claim, "RdmaDeviceMissing")
    hardware.add_rdma(hardware.vfs[0])
    wait_reason(claims, claim, "Attached")


@pytest.mark.parametrize("spare", [0, 1])
def test_the_hooks_news_outlasts_a_shortage(daemon, plugin, claims, hardware, sandbox, spare):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    ids = plugin.prepare(claim).cdi_ids
    wait_reason(claims, claim, "Prepared")
    daemon.signal(signal.SIGSTOP)  # so that the news and the shortage come together
    sandbox().start(ids)
    with shortage(daemon, spare):
        daemon.signal(signal.SIGCONT)
        daemon.wait_log("status: ")
    wait_reason(claims, claim, "Attached")


@pytest.mark.parametrize("code", [503, 403, 422])
def test_a_status_is_written_once_the_server_allows_it(
    daemon, plugin, claims, hardware, sandbox, proxy, kube, code
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    pod = {"resource": "pods", "name": "p", "uid": "u"}
    kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"reservedFor": [pod]}})
    ids = plugin.prepare(claim).cdi_ids
    wait_reason(claims, claim, "Prepared")
    proxy.fail(status(code), "PATCH .*/status", times=4)
    sandbox().start(ids)
    wait_reason(claims, claim, "Attached")
    daemon.stop()


def test_looking_at_an_unchanged_claim_costs_no_request(
    attached, daemon, plugin, claims, hardware, control_plane
):
    def requests():
        found = control_plane.plugin_requests(resource="resourceclaims")
        return sum(each["objectRef"]["name"] == attached[0].name for each in found)

    def mark_the_end(vf):  # Statuses are written in order.
        later = claims.allocated(vf.name)
        plugin.prepare(later)
        wait_reason(claims, later, "Prepared")

    mark_the_end(hardware.vfs[1])
    before = requests()
    daemon.signal(signal.SIGHUP)
    hardware.set_carrier(hardware.pfs[1], False)
    daemon.wait_log("is unhealthy")
    hardware.set_carrier(hardware.pfs[1], True)
    daemon.wait_log("is healthy again")
    mark_the_end(hardware.vfs[2])
    assert requests() == before
