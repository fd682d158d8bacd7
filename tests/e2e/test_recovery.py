"""States that the daemon leaves by itself, once their cause has gone."""

import os
import shutil
import signal

import pytest

from lab import slices
from lab.mishaps import frozen
from lab.netns import HOST
from lab.plugin import Plugin
from lab.util import NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
NODES_ONLY = {"attach": "none"}
HELD = "is held by a claim whose record cannot be read"


def wait_prepared(plugin, claim):
    answers = []

    def prepared():
        answers[:] = plugin.prepare_all(claim)
        return not answers[0].error

    wait_for(prepared, lambda: f"a prepare to work: {answers}")
    return answers[0]


def test_a_renamed_driver_gives_a_held_device_only_once_it_is_released(
    daemon, plugin, claims, hardware, sandbox, kube
):
    vf = hardware.vfs[0]
    daemon.start()
    claim = claims.allocated(vf.name, config=NODES_ONLY)
    sandbox().start(plugin.prepare(claim).cdi_ids)
    daemon.stop()
    daemon.flags["driver-name"] = "nic.example.com"
    daemon.start()

    rival, renamed = claims.create(), Plugin(daemon.socket, daemon.registration_socket)
    result = {"request": "nic", "driver": "nic.example.com", "pool": NODE, "device": vf.name}
    status = {"allocation": {"devices": {"results": [result]}}}
    kube.patch("ResourceClaim", f"{rival.name}/status", {"status": status})
    assert HELD in renamed.refusal(rival)
    daemon.command("release", "--driver-name", "nic.dra", claim.uid)
    wait_prepared(renamed, rival)


@pytest.mark.parametrize("part", ["", "claims", "owners", "run", "attached"])
def test_a_daemon_outlives_the_loss_of_its_state_folder(
    daemon, plugin, claims, hardware, sandbox, part
):
    daemon.start()
    with frozen(daemon):
        shutil.rmtree(daemon.state_dir / part)
    claim = claims.allocated(hardware.vfs[0].name)
    sandbox().start(wait_prepared(plugin, claim).cdi_ids)
    wait_for(lambda: "Attached" in str(claims.status(claim.name)), "the claim's status")


def test_a_lost_index_of_owners_admits_no_rival(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    daemon.start()
    plugin.prepare(claims.allocated(vf.name, config=NODES_ONLY))
    with frozen(daemon):
        shutil.rmtree(daemon.state_dir / "owners")
    rival = claims.allocated(vf.name, config=NODES_ONLY)
    wait_for(lambda: "is held by claim" in plugin.refusal(rival), "the index to be made again")


@pytest.mark.parametrize("way_out", ["unprepare", "release", "time"])
def test_a_device_whose_record_is_lost_is_held_by_its_spec(
    daemon, plugin, claims, hardware, kube, way_out
):
    vf, others = hardware.vfs[0], [each.name for each in hardware.vfs[1:]]
    daemon.start()
    claim, rival = (claims.allocated(vf.name, config=NODES_ONLY) for _ in range(2))
    plugin.prepare(claim)
    shutil.rmtree(daemon.state_dir)
    slices.wait_published(kube, others)
    assert HELD in plugin.refusal(rival)

    if way_out == "unprepare":
        plugin.unprepare(claim)
    elif way_out == "release":
        assert "NOT restored" in daemon.command("release", claim.uid).stdout
    else:
        [spec] = daemon.cdi_dir.glob("*.json")
        os.utime(spec, (0, 0))
        daemon.signal(signal.SIGHUP)
    wait_prepared(plugin, rival)


def test_the_link_beneath_one_that_is_in_a_pod_is_given_only_afterwards(
    daemon, plugin, claims, hardware, sandbox, kube
):
    """The host shows nothing on the lower link once the upper has left."""
    vf = hardware.vfs[0]
    HOST.ip("link", "add", "upper", "link", vf.ifname, "type", "macvlan")
    hardware.add_class_device(hardware.sys / "devices/virtual", "net", "upper", {"type": 1})
    groups = [
        {"name": "u", "select": {"ifNames": ["upper"]}},
        {"name": "v", "select": {"types": ["vf"]}, "takeFromHost": True},
    ]
    daemon.configure({"groups": groups})
    daemon.start()
    [name] = wait_for(lambda: [n for n in slices.devices(kube) if "upper" in n], "the upper link")
    claim, rival = claims.allocated(name), claims.allocated(vf.name)
    ids = plugin.prepare(claim).cdi_ids
    assert "beneath" in plugin.refusal(rival)
    sandbox().start(ids)
    daemon.restart()
    wait_for(lambda: vf.name not in slices.devices(kube), "the lower link to be withdrawn")
    assert "beneath" in plugin.refusal(rival)
    plugin.unprepare(claim)
    HOST.ip("link", "delete", "upper")  # back on the host, it is a link on top
    wait_prepared(plugin, rival)
