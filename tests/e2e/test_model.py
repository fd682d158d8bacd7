"""Random calls at once, against a model of who owns what, on a node where much else happens.

The daemon is killed, VFs come and go, the config is reloaded, and the events of
lab/model/events.py take turns. NICDRA_EVENTS=node,container chooses among those; "none" has none.
"""

import contextlib
import os
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import rich, slices
from lab.model import invariants
from lab.model.driver import AT_ONCE, Driver
from lab.model.events import EVENTS
from lab.model.owners import ABSENT, ATTACH, BUSY, OK, PREPARE, UNPREPARE
from lab.netns import HOST
from lab.util import ROOT, mounts_below, wait_for

SEED = int(os.environ.get("NICDRA_SEED", "1"))
OPERATIONS = int(os.environ.get("NICDRA_OPERATIONS", "1000"))
KINDS = os.environ.get("NICDRA_EVENTS", ",".join(EVENTS)).split(",")
ROUNDS = OPERATIONS // AT_ONCE
# An event begins once in so many rounds, and lasts for the first few of them.
EVENT_PERIOD, EVENT_ROUNDS = 25, 8
# A process that is killed shows no leak, so the kills end after this share of the run.
KILLS_UNTIL = 0.25
# Memory is compared only in a run that is long enough for the allocator to settle.
SOAK_FROM = 20_000
GROWTH_LIMIT_KIB = 512


def usage(daemon):
    """Return the daemon's own memory in KiB, and how many descriptors it has."""
    process = Path(f"/proc/{daemon.process.pid}")
    memory = re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1]
    return int(memory), len(os.listdir(process / "fd"))


def check_flat(samples):
    """Compare the first quarter with the last. A call in the background adds descriptors."""
    quarter = len(samples) // 4
    (memory, descriptors), (last_memory, last_descriptors) = (
        (statistics.median_low(kib for kib, _ in part), min(count for _, count in part))
        for part in (samples[:quarter], samples[-quarter:])
    )
    print(f"memory {memory} -> {last_memory} KiB, descriptors {descriptors} -> {last_descriptors}")
    assert last_descriptors <= descriptors + 2 * AT_ONCE  # connections that are kept open
    assert OPERATIONS < SOAK_FROM or last_memory <= memory + GROWTH_LIMIT_KIB


def turns(driver):
    """Yield the chosen kinds of event in random order, again and again."""
    unknown = set(KINDS) - {*EVENTS, "none"}
    assert not unknown, f"NICDRA_EVENTS has {unknown}; choose from {', '.join(EVENTS)} and none"
    while True:
        yield from driver.random.sample(KINDS, len(KINDS))


def play(driver):
    """Run all the rounds, and return samples of the daemon's `usage`."""
    samples, kinds = [], turns(driver)

    def rounds(numbers):
        for number in numbers:
            driver.round(may_kill=number < ROUNDS * KILLS_UNTIL)
            invariants.check_addresses(driver)
            if number > ROUNDS * KILLS_UNTIL and number % 5 == 0:
                samples.append(usage(driver.daemon))
                driver.plane.audit_log.write_text("")

    for first in range(0, ROUNDS, EVENT_PERIOD):
        numbers, kind = range(first, min(first + EVENT_PERIOD, ROUNDS)), next(kinds)
        driver.counts[kind] += 1
        try:
            with EVENTS.get(kind, contextlib.nullcontext)(driver):
                rounds(numbers[:EVENT_ROUNDS])
            rounds(numbers[EVENT_ROUNDS:])
        except Exception as error:
            error.add_note(f"NICDRA_SEED={SEED}, in or after the event {kind} of round {first}")
            raise
    return samples


@pytest.mark.hardware(vfs=4)
def test_random_calls_agree_with_the_model(daemon, hardware, sandbox, control_plane):
    def host():
        # The kernel gives a link its qdisc when it is raised, as some events do.
        lines = (line.replace('"noqueue"', '"noop"') for line in rich.picture(HOST, *links))
        return {line for line in lines if any(name in line for name in links)}

    daemon.env["TSAN_OPTIONS"] = f"suppressions={ROOT}/tests/tsan.supp"
    links = [vf.ifname for vf in hardware.pfs[0].vfs]
    before = host()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        driver = Driver(daemon, control_plane, hardware, sandbox, threads, SEED)
        samples = play(driver)
    print(f"seed {SEED}, {ROUNDS * AT_ONCE} operations: {dict(driver.counts)}")
    assert set(driver.counts) == {"kill", "hotplug", "reload", OK, BUSY, ABSENT, ATTACH, *KINDS}
    check_flat(samples)

    # With everything back, the daemon has caught up and every claim can be had.
    everything = set().union(*driver.model.wants)
    driver.free(everything)
    hardware.set_vfs(hardware.pfs[1], 2)
    driver.reload()
    whole = {name for name in everything if "-share-" not in name} | {hardware.pfs[3].name}
    slices.wait_offered(
        control_plane, [*whole, *slices.shares(control_plane, driver.shared.name, 2)]
    )
    for claim in range(len(driver.claims)):
        wait_for(lambda claim=claim: driver.alone(PREPARE, claim) == OK, f"claim {claim}")
        driver.alone(UNPREPARE, claim)
    assert [path for claim in driver.claims for path in daemon.traces(claim.uid)] == []
    assert mounts_below(daemon.state_dir) == []
    assert sorted(host() ^ before) == []
    assert {name for pod in driver.pods for name in pod.links()} == {"lo"}

    driver.channel.close()
    assert daemon.stop() == 0
    assert not re.search("Sanitizer|runtime error", daemon.log())
