"""The DRA service and the streams, as each kubelet from 1.30 to 1.37 sees them on the wire."""

import contextlib
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

from lab import wire
from lab.claims import Claim, Request
from lab.plugin import REGISTRATION, SERVICES, call
from lab.util import DRIVER, GATES, NODE, wait_for

PREPARE = SERVICES["v1"] + "NodePrepareResources"
PREPARE_THREADS = 16


def unknown_claims(count):
    return [Claim(f"claim-{each}", "default", str(uuid.uuid4())) for each in range(count)]


def cdi_id(claim, nic):
    return f"{DRIVER}/claim-{claim.uid}={nic.address}"


def share(daemon, nic, claims):
    group = {"select": {"pciAddresses": [nic.address]}, "share": {"claims": claims, "mode": "none"}}
    daemon.configure({"groups": [{"name": "shared", **group}]})


def instances(message):
    """Return each instance's typed attributes by name."""
    return {
        instance["name"]: {each["name"]: each["attributeValue"] for each in instance["attributes"]}
        for model in message["resources"]
        for instance in model["namedResources"]["instances"]
    }


def reports(message):
    return {each["device"]["device_name"]: each for each in message["devices"]}


@pytest.mark.parametrize("api", ["v1alpha4", "v1beta1", "v1"])
def test_prepare_answers_with_devices(daemon, plugin, claims, hardware, api):
    daemon.start()
    plugin.api = api
    first, second = hardware.vfs[:2]
    claim = claims.allocated(first.name, second.name, requests=[Request("a"), Request("b")])

    assert plugin.prepare(claim).devices == [
        {
            "request_names": [request],
            "pool_name": NODE,
            "device_name": nic.name,
            "cdi_device_ids": [cdi_id(claim, nic)],
        }
        for request, nic in (("a", first), ("b", second))
    ]
    plugin.unprepare(claim)
    assert daemon.specs() == []


@pytest.mark.k8s("1.30")
def test_prepare_on_1_30_takes_the_allocation_from_the_call(daemon, plugin, claims, hardware):
    daemon.start()
    good, garbled, misspelt = (claims.allocated(vf.name) for vf in hardware.vfs[:3])
    garbled.handle["vendorClaimParameters"] = {"raw": "{"}
    misspelt.handle["results"][0]["vendorRequestParameters"] = {
        "raw": '{"apiVersion": "nic.dra/v1", "kind": "NicConfig", "atach": "none"}'
    }
    bare = claims.create()

    answers = plugin.prepare_all(good, garbled, misspelt, bare)
    assert (answers[0].error, answers[0].cdi_ids) == ("", [cdi_id(good, hardware.vfs[0])])
    assert "vendor parameters are not JSON" in answers[1].error
    assert "atach" in answers[2].error
    assert answers[3].error
    assert plugin.unprepare_all(good, garbled, misspelt, bare) == [""] * 4


@pytest.mark.k8s(gates=GATES)
def test_share_ids_are_echoed_in_v1_only(daemon, plugin, claims, hardware):
    [nic] = hardware.add_card(ports=1, vfs=0)
    share_id = str(uuid.uuid4())
    share(daemon, nic, 4)
    daemon.start()
    claim = claims.allocated(nic.name, results=[{"shareID": share_id}])

    assert plugin.prepare(claim).devices[0]["share_id"] == share_id
    plugin.api = "v1beta1"
    assert "share_id" not in plugin.prepare(claim).devices[0]


def test_each_distinct_claim_gets_its_own_answer(daemon, plugin, claims, hardware):
    daemon.start()
    good = claims.allocated(hardware.vfs[0].name)
    [absent] = unknown_claims(1)

    first, failed, odd, again = plugin.prepare_all(good, absent, replace(good, uid="../é\n"), good)
    assert (first.error, len(first.devices)) == ("", 1)
    assert again == first
    assert failed.error and not failed.devices
    assert "not a claim UID" in odd.error
    assert plugin.prepare_all() == []


def test_bad_calls_get_a_clear_status(daemon, plugin):
    daemon.start()
    crowd = wire.encode("ClaimsRequest", {"claims": [{"uid": str(each)} for each in range(1025)]})
    notify = REGISTRATION + "NotifyRegistrationStatus"
    code = grpc.StatusCode
    for method, request, status, reason in [
        (PREPARE, b"\xff\xff\xff", code.INVALID_ARGUMENT, "does not parse"),
        (PREPARE, b"\x0a\x10\x12", code.INVALID_ARGUMENT, "does not parse"),
        (PREPARE, b"\x08\x01", code.INVALID_ARGUMENT, "does not parse"),
        (PREPARE, b"\x0a\x03\x12\x01\xff", code.INVALID_ARGUMENT, '"uid" is not valid UTF-8'),
        (notify, b"\x12\x02\xc0\x80", code.INVALID_ARGUMENT, "not valid UTF-8"),
        (PREPARE, crowd, code.INVALID_ARGUMENT, "1025 claims, and the limit is 1024"),
        (PREPARE, b"\x0a\x00" * 2**20, code.RESOURCE_EXHAUSTED, "larger than max"),
        ("/v2.DRAPlugin/NodePrepareResources", b"", code.UNIMPLEMENTED, "no such method"),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            call(daemon.socket, method, request)
        assert caught.value.code() == status
        assert reason in caught.value.details()

    assert plugin.unprepare_all(*unknown_claims(1024)) == [""] * 1024


def preparing_threads(daemon):
    count = 0
    for name in Path(f"/proc/{daemon.process.pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            count += name.read_text() == "prepare\n"
    return count


@contextlib.contextmanager
def frozen(service):
    service.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.signal(signal.SIGCONT)


def test_stuck_prepares_hold_up_neither_registration_nor_unprepare(
    control_plane, daemon, plugin, claims, hardware
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)

    with ThreadPoolExecutor() as threads, frozen(control_plane.apiserver):
        stuck = threads.submit(plugin.prepare_all, *unknown_claims(100))
        wait_for(lambda: preparing_threads(daemon) == PREPARE_THREADS, "every worker to be busy")
        assert plugin.get_info()["name"] == DRIVER
        plugin.unprepare(claim)
        assert not stuck.done()
    assert all(answer.error for answer in stuck.result())
    wait_for(lambda: preparing_threads(daemon) == 1, "all workers but one to end")


@pytest.mark.k8s("1.30")
def test_the_1_30_stream_sends_the_inventory_and_then_only_changes(daemon, plugin, hardware):
    vf = hardware.vfs[0]
    rule = {"select": {"pciAddresses": [vf.address]}, "set": {"example.com/railId": 0, "up": False}}
    daemon.configure({"attributes": [rule]})
    daemon.start()

    with contextlib.closing(plugin.watch_resources()) as stream:
        first = next(stream)
        assert set(instances(first)) == {each.name for each in hardware.vfs}
        expected = {
            "pci-address": {"string": vf.address},
            "pci-bus-id": {"string": vf.address},
            "pcie-root": {"string": vf.pcie_root},
            "numa-node": {"int": 0},
            "rdma": {"bool": True},
            "example.com.rail-id": {"int": 0},
            "up": {"bool": False},
        }
        assert expected.items() <= instances(first)[vf.name].items()

        # A second stream makes the daemon build the message again, unchanged.
        assert next(plugin.watch_resources()) == first
        hardware.remove_nic(vf)
        daemon.signal(signal.SIGHUP)
        assert set(instances(next(stream))) == {each.name for each in hardware.vfs}

        # After OK, a kubelet would not ask again.
        assert daemon.stop() == 0
        with pytest.raises(grpc.RpcError) as caught:
            list(stream)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("version", ["v1alpha1", "v1"])
def test_health_follows_the_link_and_covers_slots(daemon, plugin, hardware, version):
    [shared] = hardware.add_card(ports=1, vfs=0)
    its_names = {shared.name, f"{shared.name}-share-0", f"{shared.name}-share-1"}
    share(daemon, shared, 2)
    began = int(time.time())
    daemon.start()

    with contextlib.closing(plugin.watch_health(version)) as stream:
        healthy = reports(next(stream))
        assert set(healthy) == {vf.name for vf in hardware.vfs} | its_names
        for report in healthy.values():
            assert (report["health"], report["device"]["pool_name"]) == (1, NODE)
            assert report["last_updated_time"] >= began
            assert "message" not in report

        hardware.set_carrier(shared, False)
        now = next(each for each in map(reports, stream) if each[shared.name]["health"] == 2)
        sick = {name for name, report in now.items() if report["health"] == 2}
        assert sick == its_names
        assert all(now[name]["message"] for name in sick)


def test_health_is_repeated_and_outlasts_a_held_device(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    daemon.start()
    plugin.prepare(claims.allocated(vf.name))
    hardware.remove_nic(vf)
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: plugin.health()[vf.name] == "Unhealthy", "the vanished VF to be unhealthy")

    with contextlib.closing(plugin.watch_health()) as stream:
        first, second = (reports(next(stream))[vf.name] for _ in range(2))
    assert (first["health"], second["health"]) == (2, 2)
    assert second["last_updated_time"] > first["last_updated_time"]
