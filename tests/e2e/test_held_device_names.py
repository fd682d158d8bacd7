"""The slices tell the truth about a claimed device whose RDMA device goes or registers again."""

import signal

import pytest

from lab import slices
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)


def test_a_held_device_that_loses_its_rdma_device_is_unhealthy(
    daemon, plugin, claims, hardware, kube
):
    vf = hardware.vfs[0]
    daemon.start()
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)

    hardware.remove_rdma(vf)
    daemon.signal(signal.SIGHUP)  # The made-up tree sends no uevents.
    daemon.wait_log(f"{vf.name} is unhealthy: its RDMA device has gone")

    hardware.add_rdma(vf)
    daemon.signal(signal.SIGHUP)
    daemon.wait_log(f"{vf.name} is healthy again")
    wait_for(
        lambda: slices.devices(kube)[vf.name]["attributes"]["rdmaDevice"] == vf.rdma,
        "the RDMA device's new name",
    )
    plugin.unprepare(claim)
