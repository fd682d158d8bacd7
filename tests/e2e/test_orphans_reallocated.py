"""Orphans whose claim has another allocation, and claims about which the server is silent."""

import json
import signal

import pytest

from lab import tools
from lab.proxy import hang
from lab.util import DRIVER, NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)


def prepared_uids(daemon):
    return [path.stem for path in daemon.records()]


@pytest.mark.k8s("1.30", tools.MAIN)
@pytest.mark.parametrize(("old", "new"), [(DRIVER, "gpu.example.com"), (NODE, "node-b")])
def test_a_claim_that_is_allocated_elsewhere_is_swept(
    daemon, plugin, claims, hardware, kube, old, new
):
    daemon.start()
    moved, kept = (claims.allocated(vf.name) for vf in hardware.vfs[:2])
    plugin.prepare_all(moved, kept)
    status = json.loads(json.dumps(claims.status(moved.name)).replace(f'"{old}"', f'"{new}"'))
    daemon.stop()
    for each in (dict.fromkeys(status), status):
        kube.patch("ResourceClaim", f"{moved.name}/status", {"status": each})

    daemon.start()
    wait_for(lambda: prepared_uids(daemon) == [kept.uid], "the sweep")


def test_claims_that_hang_stop_no_other_from_being_swept(
    daemon, plugin, claims, hardware, kube, proxy
):
    daemon.start()
    made = [claims.allocated(vf.name) for vf in hardware.vfs[:3]]
    plugin.prepare_all(*made)
    gone = made[0]
    daemon.stop()
    kube.delete("ResourceClaim", gone.name)
    for each in made[1:]:
        proxy.fail(hang, f"GET .*/resourceclaims/{each.name}$")
    daemon.start()
    wait_for(lambda: gone.uid not in prepared_uids(daemon), "the sweep")

    proxy.heal()
    kube.delete("ResourceClaim", made[1].name)
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: prepared_uids(daemon) == [made[2].uid], "the next sweep")
    daemon.stop()
