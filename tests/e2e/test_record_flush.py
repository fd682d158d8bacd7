"""Records that are synced after the answer. tests/vm/test_power_cut.py resets a real disk."""

import errno
import os
import re

import pytest

from lab import faults
from lab.netns import HOST
from lab.util import run, wait_for

pytestmark = pytest.mark.hardware(cards=1)
ADDRESSED = {"interface": {"addresses": ["192.0.2.7/24"]}}
NAMED = {"interface": {"name": "net1", "mtu": 2000}}
FAILING = faults.Fault("EIO", errno.EIO, lasting=True)


@pytest.fixture
def injector(daemon):
    made = faults.Injector(HOST, faults.build_tool())
    daemon.wrapper = made.wrapper
    daemon.start()
    return made


def syncs(injector):
    return [os.path.basename(step) for step in injector.steps if step.startswith("fsync")]


def awaits_sync(record):
    return record.stat().st_mtime == 0


@pytest.mark.parametrize("config", [None, ADDRESSED], ids=["plain", "addressed"])
def test_only_a_record_with_addresses_is_synced_before_the_answer(
    injector, plugin, claims, hardware, config
):
    claim = claims.allocated(hardware.vfs[0].name, config=config)
    with injector.armed("prepare", 0, faults.KILL):
        plugin.prepare(claim)
    assert syncs(injector) == ([f"{claim.uid}.json.tmp", "claims"] if config else [])
    with injector.armed("unprepare", 0, faults.KILL):
        plugin.unprepare(claim)
    assert syncs(injector) == (["claims"] if config else [])


def test_a_record_is_synced_at_once_unless_its_spec_is_on_a_tmpfs(
    injector, daemon, plugin, claims, hardware
):
    run("mount", "-t", "ramfs", "ramfs", daemon.cdi_dir)
    with injector.armed("prepare", 0, faults.KILL):
        plugin.prepare(claims.allocated(hardware.vfs[0].name))
    assert "claims" in syncs(injector)


def test_a_sync_that_fails_is_tried_again(injector, daemon, plugin, claims, hardware):
    claim = claims.allocated(hardware.vfs[0].name)
    with injector.armed("flush", 1, faults.Fault("EIO", errno.EIO)):
        plugin.prepare(claim)
        daemon.wait_log("Input/output error; will try again")
        wait_for(lambda: injector.seen().count("/claims\n") == 2, "the second try")
    assert syncs(injector) == [f"{claim.uid}.json", "claims"] * 2
    assert not awaits_sync(*daemon.records())
    with injector.armed("flush", 0, faults.KILL):
        plugin.unprepare(claim)
        wait_for(injector.seen, "the deletion to be synced")
    assert syncs(injector) == ["claims"]


def test_records_that_are_synced_together_cost_one_sync_of_their_folder(
    injector, daemon, plugin, claims, hardware
):
    made = [claims.allocated(each.name) for each in hardware.vfs[:2]]
    with injector.armed("flush", 1, FAILING):
        for claim in made:
            plugin.prepare(claim)
        wait_for(lambda: re.search(r"(fsync .*\.json\n){2}", injector.seen()), "a try with both")
        daemon.kill()
    with injector.armed("nicdra", 0, faults.KILL):
        daemon.start()
    assert sorted(syncs(injector)[:2]) == sorted(f"{each.uid}.json" for each in made)
    assert syncs(injector)[2:] == ["claims"]


@pytest.fixture
def unsynced(injector, daemon, plugin, claims, hardware):
    """A claim, and the record of it that a killed daemon has left."""
    claim = claims.allocated(hardware.vfs[0].name, config=NAMED)
    with injector.armed("flush", 1, FAILING):
        plugin.prepare(claim)
        daemon.kill()
    [record] = daemon.records()
    assert awaits_sync(record)
    return claim, record


def test_the_next_daemon_syncs_what_the_last_has_left(daemon, unsynced):
    claim, record = unsynced
    daemon.start()
    assert not awaits_sync(record)
    assert [each["uid"] for each in daemon.claims()] == [claim.uid]


def cut_power(daemon, claim, record, content=b""):
    """Leave the names of the claim's files, an attach state among them, but not their content."""
    [spec] = daemon.cdi_dir.glob("*.json")
    spec.unlink()
    folder = daemon.state_dir / "run" / claim.uid
    for file in (record, folder / "nic-0.attached", *folder.rglob("*.json")):
        file.write_bytes(content)
    os.utime(record, (0, 0))


def test_a_record_whose_content_never_reached_the_disk_leaves_nothing(daemon, unsynced):
    claim, record = unsynced
    cut_power(daemon, claim, record, bytes(4096))
    daemon.start()
    assert daemon.traces(claim.uid) == []


def test_its_claim_is_prepared_afresh(daemon, plugin, sandbox, unsynced):
    claim, record = unsynced
    cut_power(daemon, claim, record)
    daemon.start()
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    assert pod.links()["net1"]["mtu"] == 2000
    plugin.unprepare(claim)
    assert daemon.traces(claim.uid) == []


def test_damage_with_no_reboot_keeps_the_device_held(daemon, plugin, claims, hardware, unsynced):
    _, record = unsynced
    record.write_bytes(b"")
    os.utime(record, (0, 0))
    daemon.start()
    assert daemon.records() == [record]
    assert "record cannot be read" in plugin.refusal(claims.allocated(hardware.vfs[0].name))
