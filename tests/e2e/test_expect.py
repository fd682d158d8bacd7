"""A device that falls short of its group's `expect` is closed, and one that flaps is damped."""

import json
import threading
import time

import pytest

from lab.claims import Request
from lab.slices import offered, slices, wait_offered
from lab.tree import write
from lab.util import wait_for

EXPECT = {"devices": 2, "minSpeedMbps": 100000, "fullPcieWidth": True, "maxErrorsPerMinute": 10}


def names(*pfs):
    return {vf.name for pf in pfs for vf in pf.vfs}


def link(pf):
    return pf.path / "net" / pf.ifname


def counters(pf):
    return pf.path / f"infiniband/{pf.rdma}/ports/1/counters"


@pytest.fixture
def rails(hardware, daemon):
    """Four sound PFs, whose VFs are in the groups rail0 to rail3."""
    groups = []
    for number, pf in enumerate(hardware.pfs):
        write(pf.path, {f"{which}_link_width": 16 for which in ("current", "max")})
        write(pf.path, {f"{which}_link_speed": "16.0 GT/s PCIe" for which in ("current", "max")})
        write(counters(pf), {"symbol_error": 500})
        select = {"pfNames": [pf.ifname]}
        groups.append({"name": f"rail{number}", "select": select, "expect": dict(EXPECT)})
    daemon.configure({"groups": groups})
    return list(hardware.pfs)


def report(kube):
    texts = [each["metadata"].get("annotations", {}).get("nic.dra/report") for each in slices(kube)]
    return "".join(filter(None, texts))


def problems(daemon):
    done = daemon.command("check", "-o", "json", check=False)
    found = {
        each["subject"]: each["text"]
        for each in json.loads(done.stdout)
        if each["verdict"] == "problem" and each["subject"].startswith("group")
    }
    assert done.returncode == 1 or not found
    return found


def test_bad_rails_close_without_an_event_and_open_again(
    rails, daemon, control_plane, kube, claims, pods
):
    slow, narrow, stuck, good = rails
    write(counters(stuck), {"symbol_error": 65535})
    daemon.start()
    wait_offered(control_plane, names(slow, narrow, good), closed=names(stuck))
    write(link(slow), {"speed": 25000})
    write(narrow.path, {"current_link_width": 4})
    wait_offered(control_plane, names(good), closed=names(slow, narrow, stuck))
    for figure in ("25000 Mb/s", "x4 of x16", "65535"):
        assert figure in report(kube)

    pod = pods.create(claims.create(Request(select={"group": "rail0"})))
    pod.wait_event("cannot allocate all claims")
    write(link(slow), {"speed": 100000})
    write(narrow.path, {"current_link_width": 16})
    write(counters(stuck), {"symbol_error": 0})
    pod.wait_running()
    wait_offered(control_plane, names(*rails))


def test_a_claimed_device_is_judged_too_and_a_restart_opens_nothing(
    rails, hardware, daemon, control_plane, kube, claims, plugin
):
    vf = rails[0].vfs[0]
    daemon.start()
    plugin.prepare(claims.allocated(vf.name))
    hardware.hide_netdev(vf)
    write(counters(vf.pf), {"symbol_error": 537})
    daemon.wait_log(f"{vf.name} is unhealthy: its PF's link {vf.pf.ifname} had 37 errors in a")
    wait_for(lambda: plugin.health()[vf.name] == "Unhealthy", "the kubelet to be told")
    wait_for(lambda: "37 errors" in report(kube), "the report")
    wait_for((daemon.state_dir / "told-health.json").exists, "the Node to be told")
    wait_for(lambda: not offered(kube) & (names(vf.pf) - {vf.name}), "the PF's other VFs to close")

    daemon.stop()
    before = len(control_plane.plugin_writes_but_probes("resourceslices"))
    daemon.start()
    assert plugin.health()[vf.name] == "Unhealthy"
    write(link(rails[1]), {"speed": 25000})
    wait_for(lambda: "25000 Mb/s" in report(kube), "later news")
    assert "37 errors" in report(kube)
    assert len(control_plane.plugin_writes_but_probes("resourceslices")) - before <= 1


def test_missing_devices_are_reported_and_close_nothing(
    rails, hardware, daemon, control_plane, kube
):
    halved, gone, *others = rails
    daemon.start()
    wait_offered(control_plane, names(*rails))
    hardware.set_vfs(halved, 1)
    hardware.remove_nic(gone)
    daemon.wait_log("group rail0 has 1 of the 2 devices that it expects")
    daemon.wait_log("group rail1 has 0 of the 2 devices that it expects")
    wait_offered(control_plane, names(halved, *others))
    wait_for(lambda: "rail0" in report(kube) and "rail1" in report(kube), "the report")
    hardware.set_vfs(halved, 2)
    daemon.wait_log("group rail0 has its 2 devices again")
    daemon.configure({})
    wait_for(lambda: not report(kube), "the report to go with the expectation")


def test_check_fails_for_each_bad_rail(rails, hardware, daemon):
    slow, narrow, stuck, gone = rails
    assert problems(daemon) == {}
    write(link(slow), {"speed": 25000})
    write(narrow.path, {"current_link_width": 4})
    write(counters(stuck), {"symbol_error": 65535})
    hardware.remove_nic(gone)
    found = problems(daemon)
    assert "runs at 25000 Mb/s, not the expected 100000" in found["group rail0"]
    assert "PCIe link runs at x4 of x16" in found["group rail1"]
    assert "symbol_error stuck at its maximum of 65535" in found["group rail2"]
    assert "0 of the 2 devices" in found["group rail3"]
    assert daemon.command("list").stdout.count("unhealthy: its PF's") == 6


def test_check_sees_errors_that_are_rising_and_a_narrow_switch(rails, daemon):
    noisy, done = rails[0], threading.Event()
    switch = rails[2].path.parents[1]
    write(switch, {"current_link_width": 4, "max_link_width": 16})
    write(switch.parent, {"max_link_width": 8})

    def count():
        value = 0
        while not done.wait(0.05):
            value += 50
            write(link(noisy), {"statistics/rx_errors": value})

    thread = threading.Thread(target=count)
    thread.start()
    try:
        found = problems(daemon)
    finally:
        done.set()
        thread.join()
    assert set(found) == {"group rail0", "group rail2", "group rail3"}
    assert "errors in a minute, mostly rx_errors" in found["group rail0"]
    assert f"the PCIe switch {switch.name} runs at x4 of x8" in found["group rail2"]


def test_flapping_links_cause_no_stream_of_writes(rails, hardware, daemon, control_plane):
    """One has an `expect` and one has none. They come up at another speed each time."""
    flapping, steady = rails[:2], rails[2:]
    select = {"pfNames": [flapping[0].ifname]}
    daemon.configure({"groups": [{"name": "rail0", "select": select, "expect": EXPECT}]})
    daemon.start("--log-level=debug")
    wait_offered(control_plane, names(*rails))

    def flap_until(seen):
        for speed in (25000, 100000):
            for carrier in (False, True):
                for pf in flapping:
                    write(link(pf), {"speed": speed if carrier else -1})
                    hardware.set_carrier(pf, carrier)
                time.sleep(0.06)  # Any faster, and the daemon would see only the last state.
        lines = [f"{pf.vfs[0].name} will count as healthy after 96 s" for pf in flapping]
        return all(daemon.log().count(line) >= seen for line in lines)

    wait_for(lambda: flap_until(1), "the longest hold-down")
    wait_offered(control_plane, names(*steady), closed=names(*flapping))
    before = len(control_plane.plugin_writes("resourceslices"))
    wait_for(lambda: flap_until(9), "eight more flaps")
    # Bad news of another link is not held up, and shows that all earlier writes are done.
    hardware.set_carrier(steady[0], False)
    wait_offered(control_plane, names(steady[1]), closed=names(*flapping, steady[0]))
    assert len(control_plane.plugin_writes("resourceslices")) - before <= 3
