"""A container's devices are attached in one pass, and no wait holds up anything else."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.claims import Request
from lab.netns import HOST
from lab.util import scratch, wait_for

pytestmark = pytest.mark.hardware(cards=1)
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
UNPREPARE_THREADS = 8


def addressed(number):
    return {"interface": {"name": f"net{number}", "addresses": [f"192.0.2.{number + 1}/24"]}}


@pytest.mark.hardware(cards=1, vfs=32)
@pytest.mark.parametrize("in_one_claim", [True, False])
def test_the_hooks_calls_grow_in_step_with_the_devices(
    daemon, plugin, claims, hardware, sandbox, in_one_claim
):
    counts, vfs = scratch("counts"), iter(hardware.vfs)
    daemon.wrap_hook(f"{shutil.which('strace')} -qq -c -o {counts}/$$")
    daemon.start()

    def calls(devices):
        names = [next(vfs).name for _ in range(devices)]
        groups = [names] if in_one_claim else [[name] for name in names]
        ids = [i for group in groups for i in plugin.prepare(claims.allocated(*group)).cdi_ids]
        pod, total = sandbox(), 0
        pod.start(ids)
        assert len(pod.links()) == devices + 1
        for each in list(counts.iterdir()):
            total += int(each.read_text().splitlines()[-1].split()[3])
            each.unlink()
        return total

    one, sixteen = calls(1), calls(16)
    print(f"{one} system calls for one device, {sixteen} for 16")
    assert sixteen <= 20 * one


def test_the_devices_of_several_claims_wait_together_with_no_lock(
    daemon, plugin, claims, hardware, sandbox
):
    """The hook is stopped at its first sleep, so nothing here depends on time."""
    daemon.wrap_hook(
        f"{shutil.which('strace')} -f -o {daemon.folder}/trace -e trace=clock_nanosleep"
        " -e inject=clock_nanosleep:signal=STOP:when=1"
    )
    daemon.start()
    pod, made = sandbox(), []
    for number, vf in enumerate(hardware.vfs):
        hardware.switch.set_carrier(vf.port, False)
        made.append(claims.allocated(vf.name, config=addressed(number)))
    ids = [each for claim in made for each in plugin.prepare(claim).cdi_ids]

    with ThreadPoolExecutor() as threads:
        start = threads.submit(pod.try_start, ids)
        trace = daemon.folder / "trace"
        wait_for(lambda: trace.exists() and "stopped by" in trace.read_text(), "the hook to wait")
        try:
            assert [pod.addresses(f"net{n}") for n in range(4)] == [
                addressed(n)["interface"]["addresses"] for n in range(4)
            ]
            plugin.prepare(made[0])
            plugin.unprepare(made[1])
        finally:
            os.kill(int(trace.read_text().split()[0]), signal.SIGCONT)
        assert "is being released" in start.result().error
    for claim in made:
        plugin.unprepare(claim)
    assert list(pod.links()) == ["lo"]


@pytest.mark.hardware(cards=1, vfs=1)
def test_a_shared_nic_without_carrier_keeps_no_container_from_starting(
    daemon, plugin, claims, hardware, sandbox
):
    """One after the other, their waits would pass the time that a hook waits for a lock."""
    pf, count = hardware.pfs[0], 32
    group = {"name": "s", "select": {"rdmaDevices": [pf.rdma]}, "share": {"claims": count}}
    daemon.configure({"groups": [group | {"allow": {"addresses": True}}]})
    daemon.start()
    shares = [claims.allocated(f"{pf.name}-share-{n}", config=addressed(n)) for n in range(count)]
    starts = [(sandbox(), plugin.prepare(each).cdi_ids) for each in shares]
    hardware.set_carrier(pf, False)
    with ThreadPoolExecutor(count) as threads:
        errors = threads.map(lambda start: start[0].try_start(start[1]).error, starts)
    assert set(errors) == {""}


@pytest.mark.hardware(cards=1, vfs=6)
def test_unprepares_that_wait_for_their_links_hold_up_no_other(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    *lost, unrelated = (claims.allocated(vf.name) for vf in hardware.vfs)
    assert len(lost) > UNPREPARE_THREADS
    pod, nested = sandbox(), sandbox()
    pod.start([each for claim in lost for each in plugin.prepare(claim).cdi_ids])
    plugin.prepare(unrelated)
    for vf in hardware.vfs[:-1]:
        hardware.hide_netdev(vf)
        pod.ip("link", "set", vf.ifname, "netns", nested.pid)

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(plugin.unprepare_all, *lost)
        most = len(lost) + 1 - UNPREPARE_THREADS
        wait_for(lambda: len(list(daemon.cdi_dir.glob("*.json"))) <= most, "the waits")
        plugin.unprepare(unrelated)
        assert "has not come back" not in daemon.log()
        for vf in hardware.vfs[:-1]:
            nested.ip("link", "set", vf.ifname, "netns", daemon.process.pid)
        waiting.result()


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ({"name": "net0"}, "already has a link named net0"),
        ({"routes": [{"destination": "10.0.0.0/8", "gateway": "203.0.113.1"}]}, "add route"),
    ],
)
def test_if_one_device_fails_none_stays_in_the_pod(
    daemon, plugin, claims, hardware, sandbox, last, words
):
    daemon.start()
    pod, (first, second) = sandbox(), hardware.vfs[:2]
    ids = plugin.prepare(claims.allocated(first.name, config=addressed(0))).cdi_ids
    ids += plugin.prepare(claims.allocated(second.name, config={"interface": last})).cdi_ids
    error = pod.try_start(ids).error
    assert words in error and f"device {second.name}" in error
    assert list(pod.links()) == ["lo"]
    assert {first.ifname, second.ifname} <= set(HOST.links())


@pytest.mark.parametrize(
    "names",
    [
        (("net-a", "nic"), ("net.a", "nic")),
        (("a", "b-c"), ("a-b", "c")),
        (("same", "nic"), ("same", "nic")),
    ],
)
def test_claims_whose_variables_clash_are_refused(daemon, plugin, claims, hardware, sandbox, names):
    daemon.start()
    made = [
        claims.allocated(vf.name, requests=[Request(request)], annotations={POD_CLAIM_NAME: alias})
        for vf, (alias, request) in zip(hardware.vfs, names, strict=False)
    ]
    pod, ids = sandbox(), [plugin.prepare(claim).cdi_ids[0] for claim in made]
    error = pod.try_start(ids).error
    assert "would replace those of claim" in error
    assert all(claim.name in error for claim in made)
    for each in ids:  # In containers of their own they do not meet.
        pod.start([each])


def test_a_late_hook_takes_nothing_from_the_next_sandbox(daemon, plugin, claims, hardware, sandbox):
    trace = daemon.folder / "trace"
    daemon.start()
    old, ids = sandbox(), []
    for n, vf in enumerate(hardware.vfs[:2]):
        hardware.switch.set_carrier(vf.port, False)
        ids += plugin.prepare(claims.allocated(vf.name, config=addressed(n))).cdi_ids
    new, plain = sandbox(uid=old.uid), old.run_hook
    stop = ["-e", "trace=clock_nanosleep", "-e", "inject=clock_nanosleep:signal=STOP:when=1"]

    def stopped_at_its_first_sleep(hook, state, bundle):
        args = ["strace", "-f", "-o", str(trace), *stop, hook["path"], *hook["args"][1:]]
        return plain(hook | {"path": shutil.which("strace"), "args": args}, state, bundle)

    old.run_hook = stopped_at_its_first_sleep
    with ThreadPoolExecutor() as threads:
        late = threads.submit(old.try_start, ids)
        wait_for(lambda: trace.exists() and "stopped by" in trace.read_text(), "the hook to wait")
        try:
            for vf in hardware.vfs[:2]:
                hardware.switch.set_carrier(vf.port, True)
            new.start(ids)
        finally:
            os.kill(int(trace.read_text().split()[0]), signal.SIGCONT)
        assert "taken from the pod" in late.result().error
    assert sorted(new.links()) == ["lo", "net0", "net1"]


@pytest.mark.parametrize(
    "process",
    [
        {"rlimits": [{"type": "RLIMIT_MEMLOCK", "hard": 2**64 - 1, "soft": 2**64 - 1}]},
        {"args": ["a\0b", "\N{SNOWMAN}"]},
    ],
    ids=["memlock-unlimited", "any-character"],
)
def test_any_runtime_config_can_be_read(daemon, plugin, claims, hardware, sandbox, process):
    daemon.start()
    pod = sandbox()
    pod.process = process
    pod.start(plugin.prepare(claims.allocated(hardware.vfs[0].name, config=addressed(1))).cdi_ids)
    assert "net1" in pod.links()
