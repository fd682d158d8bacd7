"""Random calls at once, with kills, hotplug and reloads, against a model of who owns what."""

import itertools
import json
import os
import random
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from lab import rich, slices, wire
from lab.claims import RDMA, Request
from lab.netns import HOST
from lab.plugin import SERVICES
from lab.util import PATIENCE, ROOT, mounts_below, wait_for

SEED = int(os.environ.get("NICDRA_SEED", "1"))
OPERATIONS = int(os.environ.get("NICDRA_OPERATIONS", "1500"))
AT_ONCE = 4
# A process that is killed shows no leak, so the kills end after this share of the run.
KILLS_UNTIL = 0.25
# Memory is compared only in a run that is long enough for the allocator to settle.
SOAK_FROM = 20_000
GROWTH_LIMIT_KIB = 512
PREPARE, UNPREPARE, ATTACH = "prepare", "unprepare", "attach"
OK, BUSY, ABSENT = "ok", "busy", "absent"


class Model:
    """`held` is a set of claims' numbers; `wants` gives each claim's devices."""

    def __init__(self, wants):
        self.wants = wants
        self.held = frozenset()
        # The daemon hears of hotplug and reloads a little later, so these may go either way.
        self.unsteady = set()

    def step(self, held, verb, claim, outcome):
        """Return the state after that outcome, or None if it cannot be."""
        if verb == UNPREPARE:
            return held - {claim} if outcome == OK else None
        if verb == ATTACH:
            return held if outcome == (OK if claim in held else ABSENT) else None
        if outcome not in (OK, BUSY):  # A device that is half gone fails in many ways.
            return held if outcome and self.wants[claim] & self.unsteady else None
        taken = any(self.wants[claim] & self.wants[other] for other in held - {claim})
        if outcome != (BUSY if taken else OK):
            return None
        return held if taken else held | {claim}

    def explanations(self, results):
        """Yield the state after each order of the calls in which all their outcomes are right."""
        for order in itertools.permutations(results):
            held = self.held
            for result in order:
                held = None if held is None else self.step(held, *result)
            if held is not None:
                yield held

    def accept(self, results, on_disk):
        story = f"from {sorted(self.held)}, {results} gave {sorted(on_disk)}"
        assert on_disk in self.explanations(results), story
        self.held = on_disk

    def accept_crash(self, results, on_disk):
        """A call without an answer may or may not have counted. All else must stand."""
        for claim in range(len(self.wants)):
            own = [(verb, outcome) for verb, each, outcome in results if each == claim]
            own = [each for each in own if each[0] != ATTACH]
            if not own:
                assert (claim in on_disk) == (claim in self.held), (claim, results)
            elif len(own) == 1 and own[0][1] == OK:
                assert (claim in on_disk) == (own[0][0] == PREPARE), (claim, results)
        owned = [device for claim in on_disk for device in self.wants[claim]]
        assert len(owned) == len(set(owned)), f"a device has two owners: {sorted(on_disk)}"
        self.held = on_disk


def classify(error):
    if not error:
        return OK
    if "is held by claim" in error:
        return BUSY
    return ABSENT if re.search("has gone|no longer offered|is not prepared", error) else error


class Run:
    def __init__(self, daemon, claims, hardware, sandbox):
        self.daemon, self.hardware = daemon, hardware
        self.random = random.Random(SEED)
        self.steady = hardware.pfs[0].vfs
        self.excluded, self.pluggable = (vf.name for vf in hardware.pfs[1].vfs[:2])
        hardware.set_vfs(hardware.pfs[1], 2)
        for pf in hardware.pfs[2:]:
            hardware.set_vfs(pf, 0)
        self.shared = hardware.pfs[2]

        names = [vf.name for vf in self.steady]
        slots = [f"{self.shared.name}-share-{slot}" for slot in (0, 0, 1)]
        wants = [[name] for name in names] + [names[:2], names[2::-1], [names[3], names[0]]]
        self.attachable = len(wants) + len(slots)
        wants += [[slot] for slot in slots]
        wants += [[self.pluggable], [names[1], self.pluggable], [self.excluded], [self.excluded]]
        self.claims = [self.allocate(claims, devices) for devices in wants]
        self.pods = [sandbox() for _ in range(self.attachable)]
        self.model = Model([set(devices) for devices in wants])
        self.model.unsteady = {self.excluded, self.pluggable}
        self.counts = dict.fromkeys(("kill", "hotplug", "reload", OK, BUSY, ABSENT, ATTACH), 0)
        self.channel = None
        self.reload()
        self.connect()

    @staticmethod
    def allocate(claims, devices):
        kind = {"device_class": RDMA} if "share" in devices[0] else {}
        config = {"interface": {"name": "net1", "mtu": 1400}}
        requests = [Request(count=len(devices), **kind)]
        return claims.allocated(*devices, requests=requests, config=config)

    def connect(self):
        if self.channel:
            self.channel.close()
        self.daemon.start()
        options = [("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(f"unix:{self.daemon.socket}", options)

    def reload(self, exclude=False):
        share = {"claims": 2, "mode": "macvlan"}
        self.counts["reload"] += 1
        self.daemon.configure(
            {
                "exclude": [{"pciAddresses": [self.hardware[self.excluded].address]}] * exclude,
                "groups": [
                    {"name": "s", "select": {"ifNames": self.shared.ifname}, "share": share}
                ],
                "attributes": [{"select": {"types": ["vf"]}, "set": {"n": self.counts["reload"]}}],
            }
        )

    def hotplug(self):
        pf = self.hardware.pfs[1]
        self.counts["hotplug"] += 1
        self.hardware.set_vfs(pf, 3 - len(pf.vfs))

    def call(self, verb, claim):
        """Return the outcome, or None if the daemon died first."""
        if verb == ATTACH:
            return self.attach(claim)
        request = wire.encode("ClaimsRequest", {"claims": [self.claims[claim].on_wire()]})
        method = self.channel.unary_unary(f"{SERVICES['v1']}Node{verb.title()}Resources")
        try:
            reply = wire.decode(f"{verb.title()}Response", method(request, timeout=PATIENCE))
        except grpc.RpcError:
            return None
        return classify(reply["claims"][0]["value"].get("error"))

    def attach(self, claim):
        """Run the first device's hook as a spec would, which may be gone by now."""
        words = ("--state-dir", self.daemon.state_dir, "--claim", self.claims[claim].uid)
        hook, state = self.daemon.plugin_dir / "bin/nicdra-hook", {"pid": self.pods[claim].pid}
        done = HOST.run(hook, *words, "--device", "nic-0", input=json.dumps(state), check=False)
        return classify(done.stderr) if done.returncode else OK

    def on_disk(self):
        found = set(os.listdir(self.daemon.state_dir / "claims"))
        return frozenset(n for n, each in enumerate(self.claims) if f"{each.uid}.json" in found)

    def choose(self):
        verb = self.random.choices((PREPARE, UNPREPARE, ATTACH), (45, 50, 5))[0]
        return verb, self.random.randrange(self.attachable if verb == ATTACH else len(self.claims))

    def round(self, pool, may_kill):
        calls = [self.choose() for _ in range(AT_ONCE)]
        if self.random.random() < 0.2:
            calls[1] = calls[0]  # doubled
        dice, coin = self.random.random(), self.random.random() < 0.5
        kill = may_kill and dice < 0.1
        futures = [pool.submit(self.call, *call) for call in calls]
        if kill:
            futures[0].result()  # The others are then most likely under way.
            self.daemon.kill()
        elif dice > 0.98:
            self.hotplug()
        elif dice > 0.96:
            self.reload(exclude=coin)
        results = [(*call, future.result()) for call, future in zip(calls, futures, strict=True)]
        for verb, _, outcome in results:
            if (key := ATTACH if (verb, outcome) == (ATTACH, OK) else outcome) in self.counts:
                self.counts[key] += 1
        if not kill:
            self.model.accept(results, self.on_disk())
            return
        self.counts["kill"] += 1
        self.connect()
        self.model.accept_crash(results, self.on_disk())
        for verb, claim, outcome in results:
            if outcome is None:  # A kubelet that retries a prepare may also give the pod up.
                unsteady = self.model.wants[claim] & self.model.unsteady
                self.alone(UNPREPARE if unsteady else verb, claim)

    def alone(self, verb, claim):
        outcome = self.call(verb, claim)
        self.model.accept([(verb, claim, outcome)], self.on_disk())
        return outcome

    def release_all(self):
        for claim in range(len(self.claims)):
            self.alone(UNPREPARE, claim)

    def usage(self):
        """Return the daemon's own memory in KiB, and how many descriptors it has."""
        process = Path(f"/proc/{self.daemon.process.pid}")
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


@pytest.mark.hardware(vfs=4)
def test_random_calls_agree_with_the_model(daemon, claims, hardware, sandbox, control_plane, kube):
    daemon.env["TSAN_OPTIONS"] = f"suppressions={ROOT}/tests/tsan.supp"
    run, samples, rounds = Run(daemon, claims, hardware, sandbox), [], OPERATIONS // AT_ONCE
    links = [vf.ifname for vf in run.steady]

    def host():
        return {line for line in rich.picture(HOST, *links) if any(x in line for x in links)}

    before = host()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for number in range(rounds):
            run.round(pool, may_kill=number < rounds * KILLS_UNTIL)
            if number > rounds * KILLS_UNTIL and number % 5 == 0:
                samples.append(run.usage())
                control_plane.audit_log.write_text("")
    print(f"seed {SEED}, {rounds * AT_ONCE} operations: {run.counts}")
    assert all(run.counts.values())
    check_flat(samples)

    # With everything back, the daemon has caught up and every claim can be had.
    run.release_all()
    hardware.set_vfs(hardware.pfs[1], 2)
    run.reload()
    slices.wait_published(kube, set().union(*run.model.wants, [hardware.pfs[3].name]))
    for claim in range(len(run.claims)):
        wait_for(lambda claim=claim: run.alone(PREPARE, claim) == OK, f"claim {claim}")
        run.alone(UNPREPARE, claim)
    assert [path for claim in run.claims for path in daemon.traces(claim.uid)] == []
    assert mounts_below(daemon.state_dir) == []
    assert host() == before
    assert [set(pod.links()) & {"net1"} for pod in run.pods] == [set()] * len(run.pods)

    run.channel.close()
    assert daemon.stop() == 0
    assert not re.search("Sanitizer|runtime error", daemon.log())
