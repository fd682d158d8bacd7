"""A daemon that runs on its node with a client certificate, under manifests/host-daemon.yaml."""

import pytest

from lab import manifests
from lab.slices import wait_published
from lab.util import NODE, wait_for


@pytest.fixture
def roles(kube):
    objects = manifests.load("host-daemon.yaml", kube.release)
    yield objects
    for each in objects:
        kube.delete(each["kind"], each["metadata"]["name"])


def test_it_writes_a_status(roles, control_plane, kube, daemon, plugin, claims, hardware):
    cert, key = control_plane.certificate("host", f"/O=nicdra:hosts/CN=nicdra:{NODE}")
    user = {"client-certificate": str(cert), "client-key": str(key)}
    daemon.flags["kubeconfig"] = control_plane.write_kubeconfig("host", user)
    daemon.flags["log-level"] = "debug"
    common, *for_status = roles
    kube.create(common)
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs])

    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)
    if kube.release >= "1.36":
        daemon.wait_log("arbitrary-node:")
        assert "devices" not in claims.status(claim.name)
    for each in for_status:
        kube.create(each)
    daemon.restart()
    (entry,) = wait_for(lambda: claims.status(claim.name).get("devices"), "its status")
    assert entry["pool"] == NODE
