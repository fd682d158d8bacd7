"""A release's programs and today's exclude each other while they overlap.

Each lock is one byte of a file. The tests of locks hold the byte that the releases use, and see
that the programs wait for it. They run on each release too, which shows that it is the right one.
"""

import contextlib
import fcntl
import signal
import struct
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import released, slices
from lab.daemon import HOOK, NICDRA
from lab.netns import HOST
from lab.plugin import Plugin
from lab.util import scratch, wait_for

pytestmark = pytest.mark.hardware(cards=1)
VF_COUNT = "the set of VFs"
PUBLISHED = "ResourceSlices ("  # in the log of a daemon that has the publisher's lock


def byte_of(key):
    """FNV-1a, cut to fit a file offset."""
    value = 0xCBF29CE484222325
    for each in key.encode():
        value = (value ^ each) * 0x100000001B3 % 2**64
    return value >> 2


@pytest.fixture(params=[*released.COMMITS, "today"])
def holding(request, daemon):
    """Gives a context that holds a lock, with a function that waits until a program meets it."""
    traces = scratch("locks")
    strace = f"/usr/bin/strace -D -f -qq --seccomp-bpf -e trace=fcntl -Z -A -o {traces}/failed"
    if request.param != "today":
        daemon.program = released.daemon_or_skip(request.param)
    daemon.wrap_hook(strace)
    daemon.wrapper = strace.split()
    daemon.state_dir.mkdir(parents=True)

    @contextlib.contextmanager
    def hold(key, kind=fcntl.F_WRLCK):
        def met():
            return f"l_start={byte_of(key)}," in (traces / "failed").read_text()

        (traces / "failed").write_text("")
        with (daemon.state_dir / "lock").open("a+") as file:
            fcntl.fcntl(
                file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, 0, byte_of(key), 1, 0)
            )
            yield lambda: wait_for(met, f"a program to wait for the lock of {key}")

    return hold


def test_prepare_attach_and_unprepare_wait_for_their_locks(
    daemon, plugin, claims, hardware, sandbox, holding
):
    def state():
        return len(daemon.records()), sorted(pod.links()), vf.ifname in HOST.links()

    vf, pod, ids = hardware.vfs[0], sandbox(), []
    claim = claims.allocated(vf.name, config={"interface": {"name": "net1"}})
    steps = {
        "prepare": (lambda: ids.extend(plugin.prepare(claim).cdi_ids), (1, ["lo"], True)),
        "attach": (lambda: pod.start(ids[:1]), (1, ["lo", "net1"], False)),
        "unprepare": (lambda: plugin.unprepare(claim), (0, ["lo"], True)),
    }
    daemon.start()
    with ThreadPoolExecutor() as pool:
        for key in (f"claim {claim.uid}", f"device {vf.name}", VF_COUNT):
            for name, (step, outcome) in steps.items():
                # Once its record is saved, that is what keeps other claims from a device.
                if name != "prepare" and not key.startswith("claim"):
                    step()
                    continue
                before = state()
                with holding(key) as wait_until_met:
                    call = pool.submit(step)
                    wait_until_met()
                    assert (call.done(), state()) == (False, before), (name, key)
                call.result()
                assert state() == outcome


def test_the_vf_count_stays_while_another_daemon_prepares(daemon, hardware, holding):
    def count():
        return (pf.path / "sriov_numvfs").read_text().strip()

    pf = hardware.pfs[0]
    hardware.set_vfs(pf, 0)
    group = {"name": "g", "select": {"pfNames": [pf.ifname]}, "pf": {"numVfs": 4}}
    daemon.configure({"groups": [group]})
    with holding(VF_COUNT, fcntl.F_RDLCK) as wait_until_met:
        daemon.start(wait=False)
        wait_until_met()
        assert count() == "0"
    daemon.wait_log(PUBLISHED)
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: count() == "4", "the VFs")


def test_the_hook_is_installed_by_one_daemon_at_a_time(daemon, holding):
    installed = daemon.plugin_dir / "bin" / HOOK.name
    with holding("the hook's file") as wait_until_met:
        daemon.start(wait=False)
        wait_until_met()
        assert not installed.exists()
    daemon.wait_until(installed.exists, "the hook was installed")


def test_the_slices_are_written_by_one_daemon_at_a_time(daemon, hardware, kube, holding):
    with holding("publisher") as wait_until_met:
        daemon.start()
        wait_until_met()
        assert slices.slices(kube) == []
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])


@pytest.mark.parametrize("order", ["upgrade", "rollback"])
@pytest.mark.parametrize("commit", released.COMMITS)
def test_two_daemons_share_the_node(
    daemon, make_daemon, control_plane, claims, hardware, sandbox, kube, commit, order
):
    def versions():
        return [each["metadata"]["resourceVersion"] for each in slices.slices(kube)]

    programs = [released.daemon_or_skip(commit), NICDRA][:: 1 if order == "upgrade" else -1]
    successor = make_daemon(hardware, control_plane.plugin_kubeconfig)
    successor.flags = daemon.flags | {"pod-uid": str(uuid.uuid4())}
    daemon.flags["pod-uid"] = str(uuid.uuid4())
    daemon.program, successor.program = programs
    daemon.start().wait_log(PUBLISHED)
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])
    published = versions()
    successor.start()
    clients = [Plugin(each.socket, each.registration_socket) for each in (daemon, successor)]

    vf, pod = hardware.vfs[0], sandbox()
    rivals = [claims.allocated(vf.name, config={"interface": {"mtu": 1400}}) for _ in clients]
    with ThreadPoolExecutor() as pool:
        for _ in range(10):  # Each is asked for the device, and the loser unprepares the winner's.
            answers = [each for [each] in pool.map(Plugin.prepare_all, clients, rivals)]
            [winner] = [number for number, each in enumerate(answers) if not each.error]
            assert "held by claim" in answers[1 - winner].error
            clients[1 - winner].unprepare(rivals[winner])
    for one, other in (clients, clients[::-1]):
        pod.start(one.prepare(rivals[0]).cdi_ids)
        assert "held by claim" in other.refusal(rivals[1])
        other.unprepare(rivals[0])
        assert (HOST.links()[vf.ifname]["mtu"], list(pod.links())) == (1500, ["lo"])

    assert PUBLISHED not in successor.log()
    assert daemon.stop() == 0
    successor.wait_log(PUBLISHED)
    assert versions() == published
