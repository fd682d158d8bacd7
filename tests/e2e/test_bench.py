"""The benchmark still runs, and compares rightly. No time is asserted."""

import contextlib
import json
import re
import time
from dataclasses import fields, replace

import pytest

from bench import attach, burst, calls, dumps, footprint, overview, real_pods, table
from bench.client import PREPARE
from bench.programs import NICDRA, nicdra, read_peers
from bench.rails import check_routes
from bench.stage import Sizes, Stage, disk_folder
from lab.daemon import NICDRA as PROGRAM
from lab.netns import HOST, NewNetns
from lab.util import LabError, scratch, wait_for

TINY = Sizes(
    **{each.name: 2 for each in fields(Sizes)}
    | {"rounds": 1, "scale": (8, 16), "claim_sizes": (2,), "dumps": (2,)}
    | {"idle_seconds": 0.1, "carrier_seconds": 0.1, "pause": 0}
)


@pytest.fixture
def stage(control_plane, tmp_path):
    """The peer is nicdra under another driver name, started as any peer is."""
    command = f"{NICDRA.command} --driver-name=other.dra".replace("{sys}", "/sys")
    peers = tmp_path / "peers.toml"
    peers.write_text(
        f'[[peer]]\nname = "other"\ndriver = "other.dra"\ncommand = {json.dumps(command)}\n'
        'raise_limits = "--log-level=warn"\nreads_sys = true\n'
    )
    with Stage(control_plane, scratch("disk"), [NICDRA, *read_peers(peers)], TINY) as made:
        yield made


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        (calls.one_at_a_time, {"Floor", "nicdra", "other", "other, raised"}),
        (burst.burst, {"nicdra", "other", "other, raised"}),
        (calls.with_many_prepared, {"nicdra"}),
        (footprint.scale, {"nicdra"}),
        (footprint.change, {"nicdra"}),
        (footprint.fleet, {"nicdra"}),
        (footprint.idle, {"nicdra", "other"}),
        (attach.hook, {"Floor", "nicdra"}),
        (attach.verify, {"Floor", "nicdra"}),
        (attach.carrier, {"nicdra"}),
        (overview.status, {"Floor", "nicdra"}),
        (dumps.import_dumps, {"nicdra"}),
    ],
)
def test_a_row_has_a_figure_for_each_contender(stage, row, columns):
    lines = row(stage)
    assert {name for name, samples in lines[0].cells.items() if samples} == columns
    rendered = table.render(lines, [each.name for each in stage.programs]).splitlines()
    assert len(rendered) == len(lines) + 2


@pytest.mark.parametrize("row", [calls.one_at_a_time, burst.burst, footprint.scale, attach.hook])
def test_a_baseline_is_measured_too_and_is_no_rival(control_plane, row):
    baseline = nicdra("earlier", PROGRAM)
    with Stage(control_plane, scratch("disk"), [NICDRA, baseline], TINY, baseline) as stage:
        lines = row(stage)
    lacking = [each.measure for each in lines if not each.cells.get("earlier")]
    assert set(lacking) <= {"A call with no claim, ms", "Of that, the client's CPU time, ms"}
    assert [each.remark for each in lines if "earlier" in each.remark] == []


@pytest.mark.parametrize("row", [real_pods.start, real_pods.end])
def test_real_pods_get_their_nics_from_each_plugin(control_plane, row):
    command = f"{NICDRA.command} --driver-name=other.dra"
    other = replace(NICDRA, name="other", driver="other.dra", command=command)
    programs = [NICDRA, other, replace(other, name="no NICs", config="")]
    with Stage(control_plane, scratch("disk"), programs, TINY) as stage:
        lines = row(stage)
    assert {name: len(each) for name, each in lines[1].cells.items()} == {"nicdra": 2, "other": 2}
    assert "more than other" in lines[1].remark
    assert control_plane.kube.find("DeviceClass", "any.other.dra") is None


def test_a_pod_that_lacks_a_route_is_not_timed():
    listing = "172.31.1.0/24 via 198.18.1.1 dev net1\n198.18.1.0/24 dev net1  src 198.18.1.2"
    check_routes(listing, 1, "it")
    with pytest.raises(LabError, match="it gave the pod no 'src 198.18.2.2'"):
        check_routes(listing, 2, "it")


def test_a_slow_carrier_waits_for_its_link_to_be_set_up(stage):
    """Otherwise the row would pass a hook that raises each link only after the last one's wait."""
    hardware = stage.hardware(vfs=2)
    nic = hardware.vfs[0]
    with contextlib.closing(NewNetns()) as pod, attach.slow_carriers(hardware, 0, pod):
        HOST.ip("link", "set", nic.ifname, "netns", pod.pid)
        time.sleep(0.2)
        assert "UP" not in hardware.switch.links()[nic.port.peer]["flags"]
        pod.ip("link", "set", nic.ifname, "up")
        wait_for(lambda: "LOWER_UP" in pod.links()[nic.ifname]["flags"], "the carrier")


def test_no_ratio_is_taken_to_a_negative_difference():
    assert table.against({"nicdra": [30], "peer": [-2]}, ["peer"]) == "peer is at -2"


def test_a_difference_is_taken_round_by_round():
    cells = {"nicdra": [12, 112, 212], "slow": [500] * 3, "fast": [10, 110, 210]}
    assert table.difference(cells, ["slow", "fast"]) == "2 more than fast (95% interval 2 to 2)"


def test_the_table_gives_the_ratio_to_a_baseline():
    lines = [table.Line("a", {"nicdra": [1, 3, 9], "old": [4]}), table.Line("b", {"nicdra": [1]})]
    rows = table.render(lines, ["nicdra", "old"], "old").splitlines()
    assert [row.split("|")[5].strip() for row in rows[:1] + rows[2:]] == [
        "nicdra / old",
        "0.75",
        "",
    ]


def test_a_refusal_is_not_timed(stage):
    daemon = stage.contender(stage.hardware(vfs=2))
    daemon.start()
    daemon.client.call(PREPARE, daemon.claim(0))
    with pytest.raises(LabError, match=r"nicdra failed to prepare.*is held by"):
        daemon.client.call(PREPARE, daemon.claim(0))


def test_state_on_a_tmpfs_is_refused(in_lab):
    with pytest.raises(LabError, match="where a sync is free"), disk_folder(scratch("disk")):
        pass


def test_the_comparison_is_with_the_best_rival():
    cells = {"nicdra": [3, 4, 50], "slow": [20], "fast": [7]}
    assert table.against(cells, ["slow", "fast"]) == "0.571 x fast"
    assert table.against(cells | {"idle": [0]}, ["fast", "idle"]) == "idle is at zero"
    assert table.p99(range(1, 201)) == 198


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "give at least one [[peer]]"),
        ("[[peer]", "line 1"),
        ('[peer]\nname = "a"', "must be a [[peer]] table"),
        ('[[peer]]\nname = "a"\ndriver = "b"', "needs a command"),
        ('[[peer]]\nname = "a"\ndriver = "b"\ncommand = "c"\nconfig = "{"', "config is not JSON"),
        ("[[peer]]\nnri = true", "no key 'nri'"),
        ('[[peer]]\nobjects = "a"', "objects must be a list"),
        ('[[peer]]\nname = "nicdra"\ndriver = "b"\ncommand = "c"', "a name of its own"),
    ],
)
def test_a_bad_peers_file_is_explained(tmp_path, text, message):
    (tmp_path / "peers.toml").write_text(text)
    with pytest.raises(LabError, match=re.escape(message)):
        read_peers(tmp_path / "peers.toml")


def test_a_peer_whose_limit_cannot_be_raised_counts_as_throttled(tmp_path):
    peer = '[[peer]]\nname = "a"\ndriver = "b"\ncommand = "c"\nthrottled = true\n'
    (tmp_path / "peers.toml").write_text(peer)
    assert [each.throttled for each in read_peers(tmp_path / "peers.toml")] == [True]
