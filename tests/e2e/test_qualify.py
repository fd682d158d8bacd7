"""`nicdra qualify` on veths. VF settings, vfio and RDMA need real drivers: see tests/vm."""

import contextlib
import errno
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import requests

from lab import faults, released, rich, slices
from lab.netns import HOST
from lab.util import PATIENCE, ROOT, free_ports, mounts_below, run, wait_for

pytestmark = pytest.mark.hardware(cards=1, rdma=None)
WITHHELD = "is held by `nicdra qualify`"


@pytest.fixture
def alone(hardware, make_daemon):
    """The flags and folders of a daemon that has no cluster, and never starts."""
    return make_daemon(hardware, Path("/no/kubeconfig"))


def qualify(daemon, device, status=0):
    done = daemon.command("qualify", device, "-o", "json", check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def results(report):
    return {step["name"]: step["result"] for step in report["steps"]}


def details(report):
    return {step["name"]: step["detail"] for step in report["steps"]}


def refusal(daemon, device, status=3):
    done = daemon.command("qualify", device, check=False)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    return done.stderr


def state(daemon, nic):
    left = [*daemon.state_dir.glob("claims/*.json"), *daemon.state_dir.glob("run/*")]
    # Other links' own addresses take a while to come.
    lines = {line for line in rich.picture(HOST, nic.ifname) if '"dst": "fe80:' not in line}
    return {*lines, *map(str, left + mounts_below(daemon.state_dir))}


def wait_state(daemon, nic, wanted):
    wait_for(lambda: state(daemon, nic) == wanted, lambda: f"no {state(daemon, nic) ^ wanted}")


@contextlib.contextmanager
def stalled(daemon, nic):
    """A run whose link is in its namespace, and whose working process has been stopped there."""
    stop = ["strace", "-fqqo/dev/null", "-D", "-etrace=mount", "-einject=mount:signal=STOP:when=1"]
    argv = [*stop, *daemon._argv("qualify", nic.name, "-o", "json")]
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: mounts_below(daemon.state_dir), "the namespace to be pinned")
            yield process
        finally:
            process.kill()


def resume(process):
    """Let it go on, at this and each later stop."""

    def ended():
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        for child in children.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGCONT)
        return process.poll() is not None

    wait_for(ended, "the run to end")


def test_a_device_goes_through_every_step_and_comes_back(alone, hardware):
    vf = hardware.vfs[0]
    HOST.ip("link", "set", vf.ifname, "mtu", 1450, "alias", "spare", "txqueuelen", 77)
    before = state(alone, vf)
    report = qualify(alone, vf.name)
    assert state(alone, vf) == before
    assert (report["asFound"], report["differences"]) == (True, [])
    assert (report["name"], report["driver"], report["pfDriver"]) == (vf.name, "iavf", "ice")
    assert report["kernel"] == os.uname().release

    assert results(report)["attach"] == results(report)["share.macvlan"] == "passed"
    assert "MTU 1350" in details(report)["attach"]
    assert details(report)["rdma.memory"] == "the device has no RDMA device"
    # A veth has no VF settings, and what could not be tried never passes.
    table = (ROOT / "settings/setting_table.h").read_text().split("define VF_SETTINGS")[1]
    rows = re.findall(r'ROW\(\w+, "(\w+)"', table.split("\n\n")[0])
    assert len(rows) >= 10
    assert {results(report)[f"vf.{row}"] for row in rows} == {"not-tried"}
    for step in report["steps"]:
        assert step["detail"]
        assert ("milliseconds" in step) == (step["result"] != "not-tried")


def test_the_table_and_the_manual_have_each_step(alone, hardware):
    table = alone.command("qualify", hardware.vfs[0].ifname).stdout
    assert re.search(r"^attach +passed +\d+ +up with carrier", table, re.M)
    assert re.search(r"^rdma.move +not-tried +- +the device has no RDMA device$", table, re.M)
    assert table.endswith("\nThe device is as it was found.\n")
    manual = (ROOT / "docs/commands.md").read_text()
    for name in results(qualify(alone, hardware.vfs[0].name)):
        assert re.search(rf"^{name} ", table, re.M)
        assert f"`{name}`" in manual or f"`{name.split('.')[0]}.*`" in manual


def test_nothing_is_sent(alone, hardware):
    vf = hardware.vfs[0]
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)) as listener:
        listener.bind((hardware.vfs[1].ifname, 0))
        HOST.ip("link", "set", hardware.vfs[1].ifname, "up")
        listener.setblocking(False)

        def senders():
            found = set()
            with contextlib.suppress(OSError):  # The link was down at first.
                listener.recv(1)
            with contextlib.suppress(BlockingIOError):
                while True:
                    found.add(listener.recv(64)[6:12].hex(":"))
            return found

        qualify(alone, vf.name)
        assert vf.port.mac not in senders()
        HOST.ip("link", "set", vf.ifname, "up")
        wait_for(lambda: vf.port.mac in senders(), "a link that is merely up to be heard")


@pytest.mark.hardware(cards=1)
def test_a_device_has_several_names(alone, hardware):
    vf = hardware.vfs[1]
    HOST.ip("address", "add", "192.0.2.1/24", "dev", vf.ifname)
    for name in (vf.name, vf.ifname, vf.address, vf.address[5:].upper(), vf.rdma):
        assert f"nicdra: {vf.name} is used by the host: " in refusal(alone, name)
    for name in ("nonesuch", "", "../x"):
        assert f'RDMA device "{name}"; see `nicdra list --all`' in refusal(alone, name, 2)
    for words in ([], [vf.name, vf.name]):
        assert alone.command("qualify", *words, check=False).returncode == 2


def test_it_needs_its_capabilities(alone, hardware):
    alone.wrapper = ["setpriv", "--inh-caps=-all", "--bounding-set=-net_admin"]
    assert "needs root" in refusal(alone, hardware.vfs[0].name, 1)
    alone.wrapper[2] = "--bounding-set=-all,+net_admin,+sys_admin,+sys_ptrace"
    assert results(qualify(alone, hardware.vfs[0].name))["attach"] == "passed"


def test_a_virtual_link_is_not_moved_from_a_container(alone):
    HOST.ip("link", "add", "spare", "type", "veth", "peer", "name", "spare-peer")
    alone.wrapper = ["unshare", "--mount"]
    alone.flags["sysfs-root"] = "/sys"
    report = qualify(alone, "spare")
    assert "run qualify on the host" in details(report)["attach"]
    assert results(report)["share.macvlan"] == "passed"


def test_a_device_in_use_is_refused(daemon, plugin, claims, hardware):
    claimed, foreign, excluded, lost = hardware.vfs
    daemon.configure({"exclude": [{"pciAddresses": [excluded.address]}]})
    daemon.start()
    claim = claims.allocated(claimed.name)
    plugin.prepare(claim)
    (daemon.state_dir / "device-plugins.json").write_text(json.dumps({foreign.address: "a.b/c"}))
    hardware.hide_netdev(lost)
    before = state(daemon, claimed)
    assert f"{claimed.name} is held by a claim" in refusal(daemon, claimed.ifname)
    assert f"has a VF that is in use: {claimed.name} is held" in refusal(daemon, claimed.pf.name)
    assert "belongs to a device plugin, as a.b/c" in refusal(daemon, foreign.name)
    assert "is excluded by the node config" in refusal(daemon, excluded.name)
    assert "in another namespace" in refusal(daemon, lost.name)
    assert state(daemon, claimed) == before
    assert [each.stem for each in daemon.records()] == [claim.uid]


@pytest.mark.hardware(cards=1, rdma="ib", vfs=0)
def test_a_use_that_no_link_shows_is_refused(alone, hardware):
    manager, driven = hardware.pfs
    (manager.path / f"infiniband/{manager.rdma}/ports/1/cap_mask").write_text("0xa651e84a\n")
    assert "is used by a subnet manager on port 1" in refusal(alone, manager.name)
    hardware.hide_netdev(driven)
    hardware.remove_rdma(driven)
    hardware.bind(driven.path, "uio_pci_generic")
    assert "does not tell who uses it" in refusal(alone, driven.name)
    assert alone.records() == []


def test_a_function_whose_rdma_device_is_elsewhere_is_refused(alone, hardware):
    vf = hardware.vfs[0]
    (vf.path / "infiniband").mkdir()  # The kernel hides the device, and not its folder.
    assert "has an RDMA device in another network namespace" in refusal(alone, vf.name)


@pytest.mark.hardware(cards=1, rdma=None, vfs=0)
def test_a_pf_goes_to_vfio_only_if_its_group_says_so(alone, hardware):
    pf = hardware.pfs[0]
    found = details(qualify(alone, pf.name))
    for step in ("bind", "open", "iommufd"):
        assert "would lose its DCB" in found[f"vfio.{step}"]
    select = {"pciAddresses": [pf.address]}
    alone.configure({"groups": [{"name": "g", "select": select, "defaults": {"attach": "vfio"}}]})
    assert "run modprobe vfio-pci" in details(qualify(alone, pf.name))["vfio.bind"]


def test_a_link_beneath_a_shared_one_is_refused(alone, hardware):
    pf = hardware.pfs[0]
    HOST.ip("link", "add", "link", pf.ifname, "name", "top", "type", "macvlan")
    share = {"claims": 2, "mode": "macvlan", "parent": "top"}
    select = {"pciAddresses": [hardware.pfs[1].address]}
    alone.configure({"groups": [{"name": "g", "select": select, "share": share}]})
    assert "carries the shared NICs of group g" in refusal(alone, pf.name)


def test_a_link_beneath_a_claimed_one_is_refused(daemon, plugin, claims, hardware, sandbox, kube):
    vf = hardware.vfs[0]
    HOST.ip("link", "set", vf.ifname, "up")
    HOST.ip("link", "add", "upper", "link", vf.ifname, "type", "macvlan")
    hardware.add_class_device(hardware.sys / "devices/virtual", "net", "upper", {"type": 1})
    daemon.configure({"groups": [{"name": "u", "select": {"ifNames": ["upper"]}}]})
    daemon.start()
    wait_for(lambda: "net-upper" in slices.devices(kube), "the upper link to be published")
    sandbox().start(plugin.prepare(claims.allocated("net-upper")).cdi_ids)
    assert "lies beneath the link of net-upper" in refusal(daemon, vf.name)


def test_a_released_daemon_gives_the_device_to_no_claim(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    before, today = state(daemon, vf), daemon.program
    daemon.program = released.daemon_or_skip("3fc3d0e")
    daemon.start()
    daemon.program = today
    with stalled(daemon, vf) as process:
        assert "held by claim nicdra/qualify" in plugin.refusal(claims.allocated(vf.name))
        resume(process)
    assert process.returncode == 0
    assert state(daemon, vf) == before


def test_a_pf_with_idle_vfs_is_only_shared(alone, hardware):
    report = qualify(alone, hardware.pfs[0].name)
    assert results(report)["share.macvlan"] == "passed"
    for step in ("attach", "vfio.bind"):
        assert "qualify one of its VFs" in details(report)[step]


def test_the_daemon_withholds_the_device_and_sees_no_claim(
    daemon, plugin, claims, hardware, kube, control_plane
):
    vf, everything = hardware.vfs[0], {each.name for each in hardware.vfs}
    address = daemon.flags["http-address"] = f"127.0.0.1:{free_ports(1)[0]}"
    daemon.start()
    slices.wait_published(kube, everything)
    threads = Path(f"/proc/{daemon.process.pid}/task")
    assert "qualify\n" not in {each.read_text() for each in threads.glob("*/comm")}
    rival = claims.allocated(vf.name)
    with stalled(daemon, vf) as process:
        slices.wait_published(kube, everything - {vf.name})
        listed = json.loads(daemon.command("list", "--all", "-o", "json").stdout)
        assert {each["name"]: each.get("reason") for each in listed}[vf.name] == WITHHELD
        assert WITHHELD in plugin.refusal(rival)
        assert "`nicdra qualify` is running on" in refusal(daemon, vf.ifname)
        assert WITHHELD in refusal(daemon, vf.pf.name)

        for start_anew in (daemon.restart, lambda: daemon.signal(signal.SIGHUP)):
            start_anew()
            assert WITHHELD in plugin.refusal(rival)
        assert daemon.claims() == []
        metrics = requests.get(f"http://{address}/metrics", timeout=PATIENCE).text
        assert 'state="withheld"} 3' in metrics  # with the two PFs
        assert set(re.findall(r"^nicdra_claims\S* (.*)", metrics, re.M)) == {"0"}
        assert daemon.command("release", "--all").stdout == ""
        released = daemon.command("release", f"qualify-{vf.name}", check=False)
        assert "`nicdra qualify` is running on" in released.stderr
        assert mounts_below(daemon.state_dir)

        resume(process)
        assert process.returncode == 0
    slices.wait_published(kube, everything)
    plugin.prepare(rival)
    assert "qualify" not in json.dumps(control_plane.plugin_requests())
    assert "cut short" not in daemon.log()
    assert daemon.log().count(f"{vf.name} is published now") == 1


def test_two_devices_are_tried_at_once_and_a_purge_waits(alone, hardware):
    with stalled(alone, hardware.vfs[0]) as process:
        assert qualify(alone, hardware.vfs[1].name)["asFound"]
        assert "qualify` is running" in alone.command("release", "--purge", check=False).stderr
        resume(process)
    alone.command("release", "--purge")
    assert not alone.plugin_dir.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_puts_the_device_back_in_the_middle_of_a_step(alone, hardware, number):
    vf = hardware.vfs[0]
    before = state(alone, vf)
    with stalled(alone, vf) as process:
        process.send_signal(number)
        report = json.loads(process.communicate()[0])
    assert process.returncode == 128 + number
    assert state(alone, vf) == before
    assert report["asFound"]
    assert set(results(report).values()) == {"not-tried"}
    assert details(report)["attach"] == details(report)["vfio.open"] == "the run was interrupted"


def test_a_difference_is_reported_whatever_the_restore_says(alone, hardware):
    vf = hardware.vfs[0]
    with stalled(alone, vf) as process:
        (vf.path / "driver_override").write_text("other\n")
        resume(process)
        report = json.loads(process.stdout.read())
    assert process.returncode == 4
    assert report["differences"] == ["driverOverride is other, and was absent"]
    assert results(report)["attach"] == "failed"
    assert results(report)["share.macvlan"] == "passed"


def test_a_value_that_does_not_stay_is_not_passed(alone, hardware, tmp_path):
    """The link gets another MTU behind the run's back, as from a driver that ignores the first."""
    log = tmp_path / "stops"
    log.touch()
    stop = ["strace", f"-fqqo{log}", "-D", "-etrace=setns", "-einject=setns:signal=STOP"]
    argv = [*stop, *alone._argv("qualify", hardware.vfs[0].name, "-o", "json")]
    seen = 0

    def meddle():
        nonlocal seen
        # Each of its threads tells of a stop, and only the first makes that call.
        calls = re.findall(r"^(\d+) +--- SIGSTOP", log.read_text(), re.M)
        stops = log.read_text().split("--- SIGSTOP")[-1]
        if len(calls) > seen and re.search(rf"^{calls[-1]} +--- stopped", stops, re.M):
            for pin in mounts_below(alone.state_dir):
                change = ("ip", "link", "set", "qualify0", "mtu", 1300)
                run("nsenter", f"--net={pin}", *change, check=False)
            seen = len(calls)
            os.kill(int(calls[-1]), signal.SIGCONT)
        return process.poll() is not None

    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(meddle, log.read_text)
        finally:
            process.kill()
        report = json.loads(process.stdout.read())
    assert (process.returncode, results(report)["attach"]) == (1, "ignored")
    assert details(report)["attach"] == "the driver accepted the MTU 1400, but reports 1300"
    assert report["asFound"]


class Killer:
    """Kills a run at one of its steps. The steps after that fail, so its child makes none."""

    def __init__(self, daemon, nic):
        self.daemon, self.nic = daemon, nic
        self.injector = faults.Injector(HOST, faults.build_tool())
        daemon.command("qualify", nic.name)
        self.at(0)
        self.steps = self.injector.steps

    def at(self, step, number=0, lasting=True):
        fault = faults.Fault("qualify", number, lasting=lasting and step > 0)
        with self.injector.armed("qualify", step, fault):
            argv = self.daemon._argv("qualify", self.nic.name, "-o", "json")
            return run(*self.injector.wrapper, *argv, check=False)

    def kill(self, step):
        """The kernel repeats a sysctl's write while it is busy, so a run may have fewer steps."""
        killed = self.at(step).returncode == -signal.SIGKILL
        assert killed == (len(self.injector.steps) >= step), step

    def while_away(self):
        """The step that follows the link's move, at which the link is not on the host."""
        return next(n for n, step in enumerate(self.steps, 1) if step.startswith("mount")) + 3


@pytest.fixture(autouse=True)
def known_thread(monkeypatch):
    monkeypatch.setitem(faults.THREADS, "qualify", "nicdra")


def test_a_kill_at_any_step_is_mended_by_the_daemon_or_the_next_run(daemon, hardware, kube):
    vf = hardware.vfs[0]
    HOST.ip("link", "set", vf.ifname, "mtu", 1450, "alias", "spare")
    before, killer = state(daemon, vf), Killer(daemon, vf)
    for call in ("open", "fsync", "rename", "symlink", "mount", "umount", "send", "unlink"):
        assert any(step.startswith(call) for step in killer.steps), call
    numbers = range(1, len(killer.steps) + 1)

    for number in numbers if faults.WHOLE else numbers[::4]:
        killer.kill(number)
        assert qualify(daemon, vf.ifname)["asFound"], number
        assert state(daemon, vf) == before, number
    daemon.start()
    for number in numbers:
        killer.kill(number)
        wait_state(daemon, vf, before)
    slices.wait_published(kube, {each.name for each in hardware.vfs})
    print(f"qualify: {len(numbers)} steps")


@pytest.mark.parametrize("by", ["daemon", "start", "release", "other run"])
def test_a_link_that_a_killed_run_has_left_away_comes_back(daemon, hardware, by):
    vf = hardware.vfs[0]
    before, killer = state(daemon, vf), Killer(daemon, vf)
    if by == "daemon":
        daemon.start()
    killer.at(killer.while_away())
    if by == "daemon":
        daemon.wait_log(f"{vf.name} has been put back")
    else:
        assert vf.ifname not in HOST.links()
    if by == "start":
        daemon.start()
    if by == "release":
        daemon.command("release", "--all")
    if by == "other run":
        qualify(daemon, hardware.vfs[1].name)
    wait_state(daemon, vf, before)


def test_after_a_reboot_the_old_values_are_not_put_back(alone, hardware, tmp_path):
    vf = hardware.vfs[0]
    killer = Killer(alone, vf)
    killer.at(next(n for n, step in enumerate(killer.steps, 1) if step.startswith("mount")))
    assert alone.records()
    HOST.ip("link", "set", vf.ifname, "mtu", 1460)
    (tmp_path / "id").write_text("another-boot\n")
    script = f'mount --bind {tmp_path}/id /proc/sys/kernel/random/boot_id; exec "$@"'
    alone.wrapper = ["unshare", "--mount", "sh", "-ec", script, "-"]
    assert qualify(alone, vf.name)["asFound"]
    assert HOST.links()[vf.ifname]["mtu"] == 1460
    assert alone.records() == []


def test_a_device_that_cannot_be_restored_stays_held(alone, hardware):
    vf = hardware.vfs[0]
    before, killer = state(alone, vf), Killer(alone, vf)
    done = killer.at(killer.while_away(), errno.EIO)
    report = json.loads(done.stdout)
    assert (done.returncode, report["asFound"]) == (4, False)
    assert "Input/output error" in report["differences"][-1]
    assert details(report)["share.macvlan"] == "the device could not be restored"
    assert alone.records()
    assert qualify(alone, vf.name)["asFound"]
    assert state(alone, vf) == before


def test_an_error_at_any_step_is_told_and_leaves_nothing_for_good(alone, hardware):
    vf = hardware.vfs[0]
    before, killer = state(alone, vf), Killer(alone, vf)
    for number in range(1, len(killer.steps) + 1, 1 if faults.WHOLE else 5):
        done = killer.at(number, errno.EIO, lasting=False)
        assert done.returncode in {0, 1, 4}, number
        assert not done.returncode or re.search("Input/output|busy", done.stdout + done.stderr)
        if done.returncode == 4:
            alone.command("release", "--all")
        assert state(alone, vf) == before, number
