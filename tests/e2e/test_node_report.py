"""The annotation in which a node says what its slices' devices cannot."""

import json

import pytest

from lab.slices import slices, wait_published
from lab.util import NODE, wait_for

KEY = "nic.dra/report"
pytestmark = pytest.mark.hardware(cards=1)


def reports(kube):
    texts = [each["metadata"].get("annotations", {}).get(KEY) for each in slices(kube)]
    return [json.loads(text) for text in texts if text]


def wait_reported(kube, part, names):
    def found():
        return [each["name"] for report in reports(kube) for each in report.get(part, [])]

    wait_for(lambda: sorted(found()) == sorted(names), lambda: f"{names}, not {found()}")


@pytest.mark.k8s("1.34")
def test_it_names_the_withdrawn_even_if_none_is_left(hardware, daemon, kube):
    everything = [vf.name for vf in hardware.vfs]
    daemon.start()
    wait_published(kube, everything)
    assert reports(kube) == []

    for pf in hardware.pfs:
        hardware.set_carrier(pf, False)
    wait_published(kube, [])
    wait_reported(kube, "devices", everything)
    [report] = reports(kube)
    assert all("carrier" in device["unhealthy"] for device in report["devices"])

    [first] = slices(kube)
    kube.patch("ResourceSlice", first["metadata"]["name"], {"metadata": {"annotations": None}})
    wait_for(lambda: reports(kube) == [report], "the report to be written again")

    for pf in hardware.pfs:
        hardware.set_carrier(pf, True)
    wait_published(kube, everything)
    assert reports(kube) == []


def test_its_pools_follow_the_labels_and_outlast_a_restart(daemon, kube, request):
    def label(rack):
        kube.patch("Node", NODE, {"metadata": {"labels": {"rack": rack}}})

    pools = [
        {"name": "all", "subnet": "10.0.0.0/24"},
        {"name": "rack-a", "subnet": "10.1.0.0/24", "nodeSelector": {"rack": "a"}},
    ]
    daemon.configure({"addressPools": pools})
    daemon.start()
    wait_reported(kube, "pools", ["all"])
    request.addfinalizer(lambda: label(None))
    label("a")
    wait_reported(kube, "pools", ["all", "rack-a"])

    before = slices(kube)
    daemon.stop()
    daemon.start()
    daemon.wait_log("0 writes")
    assert slices(kube) == before
