"""`nicdra release --purge`. The chart's use of it is in test_chart_cluster.py."""

import json
import uuid

import pytest

from lab.netns import HOST
from lab.util import scratch

pytestmark = pytest.mark.hardware(cards=1)
FOUND, SET_UP = (2, 9000, False), (4, 4200, True)


def state(pf):
    link = HOST.links()[pf.ifname]
    return int((pf.path / "sriov_numvfs").read_text()), link["mtu"], "UP" in link["flags"]


def set_up(daemon, nic, **more):
    """Run a daemon until it has set the PF up."""
    group = {"name": "g", "select": {"pfNames": [nic.ifname]}, "pf": {"numVfs": 4, "mtu": 4200}}
    daemon.configure({"groups": [group | more]})
    daemon.start().wait_log("set up the PF")
    daemon.stop()


def refusal(daemon):
    done = daemon.command("release", "--purge", check=False)
    assert done.returncode == 1
    assert (daemon.plugin_dir / "bin/nicdra-hook").exists()
    return done.stderr


@pytest.fixture
def pf(hardware):
    HOST.ip("link", "set", hardware.pfs[0].ifname, "down")
    return hardware.pfs[0]


def test_pf_is_as_the_first_daemon_found_it(daemon, pf):
    set_up(daemon, pf)
    set_up(daemon, pf, pf={"numVfs": 6, "mtu": 2000})
    assert state(pf) == (6, 2000, True)
    assert "has 2 VFs again" in daemon.command("release", "--purge").stdout
    assert state(pf) == FOUND
    daemon.command("release", "--purge")  # as when the pod starts again
    assert list(daemon.kubelet_dir.glob("plugins*/*")) == []


def test_what_someone_else_has_set_stays(daemon, pf):
    set_up(daemon, pf)
    HOST.ip("link", "set", pf.ifname, "mtu", "3000")
    daemon.command("release", "--purge")
    assert state(pf) == (2, 3000, False)


def test_an_earlier_boots_values_are_void(daemon, pf):
    set_up(daemon, pf)
    path = daemon.state_dir / "pf-originals.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"bootId": str(uuid.uuid4())}))
    daemon.command("release", "--purge")
    assert state(pf) == SET_UP


def test_pf_is_not_changed_unless_that_can_be_noted(daemon, pf):
    (daemon.state_dir / "pf-originals.json.tmp").mkdir(parents=True)
    group = {"name": "g", "select": {"pfNames": [pf.ifname]}, "pf": {"numVfs": 4}}
    daemon.configure({"groups": [group]})
    daemon.start().wait_log("note how the PF was found")
    daemon.stop()
    assert state(pf) == FOUND


def test_pf_in_use_is_left_until_it_is_free(daemon, pf):
    set_up(daemon, pf)
    for nic, cause in ((pf.vfs[0], f"{pf.vfs[0].name} is in use"), (pf, "is used by the host")):
        HOST.ip("link", "set", nic.ifname, "up")
        HOST.ip("address", "add", "192.0.2.1/24", "dev", nic.ifname)
        assert cause in refusal(daemon)
        assert state(pf) == SET_UP
        HOST.ip("address", "del", "192.0.2.1/24", "dev", nic.ifname)
    daemon.command("release", "--purge")
    assert state(pf) == FOUND


@pytest.mark.parametrize(
    ("taken", "flags", "said", "left"),
    [(True, [], "stays up", (2, 9000, True)), (False, ["--force"], "NOT restored", SET_UP)],
    ids=["takeFromHost", "force"],
)
def test_pf_that_the_host_uses_stays_up(daemon, pf, taken, flags, said, left):
    set_up(daemon, pf, takeFromHost=taken)
    HOST.ip("address", "add", "192.0.2.1/24", "dev", pf.ifname)
    assert said in daemon.command("release", "--purge", *flags).stdout
    assert state(pf) == left
    assert not daemon.plugin_dir.exists()


def test_it_waits_for_the_daemon_and_its_claims(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)
    assert "a daemon is running" in refusal(daemon)
    daemon.stop()
    for path in (*daemon.records(), *daemon.cdi_dir.iterdir()):  # Each alone is reason enough.
        aside = path.rename(daemon.folder / "aside")
        assert f"nicdra release {claim.uid}" in refusal(daemon)
        aside.rename(path)
    daemon.command("release", claim.uid)
    daemon.command("release", "--purge")
    assert not daemon.plugin_dir.exists()


def test_it_removes_a_killed_daemons_files_and_no_others(daemon):
    shared = scratch("shared")
    daemon.flags |= {"state-dir": shared, "hook-dir": shared, "pod-uid": str(uuid.uuid4())}
    others = {shared / "other", daemon.kubelet_dir / "plugins_registry/nic.dra-other-reg.sock"}
    for path in others:
        path.touch()
    daemon.start().kill()
    daemon.command("release", "--purge")
    assert {*shared.iterdir(), *daemon.kubelet_dir.glob("plugins*/*")} == others


def test_vfs_that_a_device_plugin_has_stay(daemon, pf):
    set_up(daemon, pf)
    known = daemon.state_dir / "device-plugins.json"
    known.write_text(json.dumps({pf.vfs[0].address: "example.com/vf"}))
    assert f"{pf.vfs[0].name} is in use" in refusal(daemon)
    assert state(pf) == SET_UP


def test_a_wrong_state_folder_loses_nothing(daemon, pf):
    set_up(daemon, pf)
    wrong = daemon.flags["state-dir"] = scratch("wrong")
    (wrong / "run").mkdir()
    assert "holds a daemon's state" in refusal(daemon)
    daemon.flags["state-dir"] = None
    daemon.command("release", "--purge")
    daemon.flags["state-dir"] = wrong
    assert "found no state" in daemon.command("release", "--purge").stdout
    assert list(wrong.iterdir()) == [wrong / "run"]


@pytest.mark.parametrize("more", ["--all", "some-uid"])
def test_it_takes_no_claims(daemon, more):
    done = daemon.command("release", "--purge", more, check=False)
    assert (done.returncode, "takes neither" in done.stderr) == (2, True)
