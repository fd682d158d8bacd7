"""interface.name: net%d, which numbers the links of all of a pod's claims as Multus does."""

import dataclasses
import json
import uuid

import pytest

from lab import metadata, mishaps, tools
from lab.claims import Request
from lab.util import wait_for

NUMBERED = {"interface": {"name": "net%d"}}
pytestmark = pytest.mark.hardware(cards=1, vfs=4)


def named(name):
    return {"interface": {"name": name}}


def reserve(claims, claim, *pod_uids):
    pods = [{"resource": "pods", "name": f"pod-{uid}", "uid": uid} for uid in pod_uids]
    claims.kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"reservedFor": pods}})


@pytest.fixture
def claim_of(claims, hardware):
    """Makes a claim with a request for each config, on VFs that no earlier claim has."""
    free = iter(hardware.vfs)

    def make(*configs, pod=None, count=1, class_config=NUMBERED):
        requests = [Request(f"r{n}", count=count, config=each) for n, each in enumerate(configs)]
        devices = [next(free).name for _ in range(len(configs) * count)]
        claim = claims.allocated(*devices, requests=requests, class_config=class_config)
        if pod:
            reserve(claims, claim, pod)
        return claim

    return make


def names(daemon, *wanted):
    """Return the names in each claim's record."""
    found = []
    for claim in wanted:
        record = json.loads((daemon.state_dir / f"claims/{claim.uid}.json").read_text())["record"]
        found.append([each["config"]["interface"]["name"] for each in record["devices"]])
    return found


def prepare(plugin, *wanted):
    results = plugin.prepare_all(*wanted)
    assert [each.error for each in results] == [""] * len(wanted)
    return [cdi_id for each in results for cdi_id in each.cdi_ids]


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_real_pods_links_are_numbered_in_the_order_of_its_claims(daemon, claims, pods, hardware):
    daemon.configure(
        {"groups": [{"name": "vfs", "select": {"types": ["vf"]}, "defaults": NUMBERED}]}
    )
    daemon.start()
    # Neither the order of their names nor that of their devices is the pod's.
    vfs = {"z": hardware.vfs[2], "a": hardware.vfs[3], "m": hardware.vfs[0]}
    made = [
        claims.create(Request(select={"pciAddress": vf.address}), name=name)
        for name, vf in vfs.items()
    ]
    pod = pods.run(*made)
    env = pod.env()
    for number, name in enumerate(vfs, 1):
        link = f"net{number}"
        described = json.loads(pod.sh(f"cat /run/nicdra/{name}/nic-0/device.json"))
        assert described["ifName"] == env[f"NICDRA_{name.upper()}_NIC_0_IFNAME"] == link
        assert described["mac"] in pod.sh(f"ip link show {link}")
        [request] = metadata.versions(pod.sh(f"cat {metadata.path(name)}"))["v1beta1"]["requests"]
        assert request["devices"][0]["networkData"]["interfaceName"] == link
        if claims.kube.release != "1.30":
            [status] = wait_for(lambda name=name: claims.status(name).get("devices"), "the status")
            assert status["networkData"]["interfaceName"] == link


def test_requests_and_counts_are_numbered_past_exact_names(daemon, plugin, claim_of, sandbox):
    daemon.start()
    wanted = [
        claim_of(None, count=2),
        claim_of(None, named("net1"), named("rail%d")),
        claim_of(named("net3"), count=2, class_config=None),
    ]
    pod = sandbox()
    pod.start(prepare(plugin, *wanted))
    expected = [["net2", "net5"], ["net6", "net1", "rail1"], ["net3", "net4"]]
    assert names(daemon, *wanted) == expected
    assert set(pod.links()) == {"lo", *(name for each in expected for name in each)}


@pytest.mark.parametrize(
    ("of_class", "of_claim", "expected"),
    [
        ({"attach": "vfio"} | NUMBERED, None, ["net1", "net3"]),
        ({"attach": "pod", "keepVfio": True} | NUMBERED, None, ["net1", "net3"]),
        ({"attach": "vfio"} | NUMBERED, named("net1"), ["net2", "net3"]),
    ],
)
def test_a_vfio_device_takes_its_number(
    daemon, plugin, claim_of, hardware, sandbox, of_class, of_claim, expected
):
    hardware.give_to_vfio(hardware.vfs[1])
    daemon.configure({"groups": [{"name": "vfs", "select": {"types": ["vf"]}}]})
    daemon.start()
    wanted = [claim_of(None), claim_of(of_claim, class_config=of_class), claim_of(None)]
    pod = sandbox()
    env = pod.start(prepare(plugin, *wanted)).env
    assert sorted(value for key, value in env.items() if key.endswith("_IFNAME")) == expected
    assert sorted(pod.links()) == ["lo", *expected]


def test_the_names_outlast_a_retry_a_restart_and_a_reboot(
    daemon, plugin, claims, claim_of, hardware
):
    daemon.start()
    pod = str(uuid.uuid4())
    rival = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(rival)
    wanted = [claim_of(None, count=2, pod=pod), claim_of(None, pod=pod), claim_of(None, pod=pod)]
    expected = [["net1", "net2"], ["net3"], ["net4"]]
    assert [bool(each.error) for each in plugin.prepare_all(*wanted)] == [True, False, False]
    plugin.unprepare(rival)
    prepare(plugin, wanted[0])  # An older kubelet leaves out what has succeeded.
    assert names(daemon, *wanted) == expected

    daemon.restart()
    plugin.unprepare(wanted[1])
    prepare(plugin, *wanted)
    assert names(daemon, *wanted) == expected
    with mishaps.rebooted(daemon):
        daemon.start()
        prepare(plugin, *wanted)
        assert names(daemon, *wanted) == expected


def test_no_number_is_given_while_an_earlier_claim_is_unknown(daemon, plugin, claim_of):
    daemon.start()
    first, second, exact = claim_of(None), claim_of(None), claim_of(named("net7"))
    unknown = dataclasses.replace(first, name="missing")
    errors = [each.error for each in plugin.prepare_all(unknown, second, exact)]
    assert "cannot tell which numbers are free: the pod's claim missing" in errors[1]
    assert errors[2] == ""
    prepare(plugin, first, second, exact)
    assert names(daemon, first, second) == [["net1"], ["net2"]]


def test_other_pods_numbers_do_not_count(daemon, plugin, claims, claim_of):
    """Not even where the pods have a claim in common."""
    daemon.start()
    one, other = str(uuid.uuid4()), str(uuid.uuid4())
    common = claim_of(None, class_config={"attach": "none"})
    reserve(claims, common, one, other)
    first, second = claim_of(None, pod=one), claim_of(None, pod=other)
    prepare(plugin, common, first)
    prepare(plugin, common, second)
    assert names(daemon, first, second) == [["net1"], ["net1"]]


def test_a_claim_that_two_pods_use_in_turn(daemon, plugin, claims, claim_of, sandbox):
    daemon.start()
    one, other = str(uuid.uuid4()), str(uuid.uuid4())
    passed_on, own = claim_of(None, pod=one), claim_of(None, pod=other)
    prepare(plugin, passed_on)

    # The next pod comes before the first has gone, so the kubelet leaves that claim out.
    reserve(claims, passed_on, other)
    prepare(plugin, own)
    assert names(daemon, own, passed_on) == [["net2"], ["net1"]]
    with mishaps.rebooted(daemon):
        daemon.start()
        prepare(plugin, own, passed_on)
        assert names(daemon, own, passed_on) == [["net2"], ["net1"]]

        # After a pause, the pod's own order counts.
        plugin.unprepare_all(own, passed_on)
        prepare(plugin, own, passed_on)
        assert names(daemon, own, passed_on) == [["net1"], ["net2"]]
