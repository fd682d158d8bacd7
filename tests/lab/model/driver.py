"""Plays the kubelet and the runtime for rival claims, and asks the model about each answer."""

import json
import os
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import grpc

from lab import wire
from lab.claims import RDMA, RDMA_VF, Claim, Claims, Request
from lab.control_plane import ControlPlane
from lab.daemon import Daemon
from lab.hardware import Hardware, Nic
from lab.model.owners import ABSENT, ATTACH, BUSY, OK, PREPARE, UNPREPARE, Held, Owners, Result
from lab.netns import HOST
from lab.plugin import SERVICES
from lab.runtime import Sandbox
from lab.util import PATIENCE, Arg, Json, wait_for

AT_ONCE = 4
MTU = 1400
# Hardly more addresses than claims, so that a free one is soon taken.
POOL = {"name": "p", "subnet": "192.0.2.0/24", "range": "192.0.2.1-192.0.2.5"}
ROUTE = {"destination": "203.0.113.0/24", "gateway": "192.0.2.254"}


def classify(error: str | None) -> str:
    if not error:
        return OK
    if "is held by claim" in error:
        return BUSY
    return ABSENT if re.search("has gone|no longer offered|is not prepared", error) else error


class Driver:
    """Claims go by their numbers. The first have a pod each, and those in `pooled` an address."""

    def __init__(
        self,
        daemon: Daemon,
        plane: ControlPlane,
        hardware: Hardware,
        sandbox: Callable[[], Sandbox],
        threads: Executor,
        seed: int,
    ) -> None:
        self.daemon, self.plane, self.hardware, self.threads = daemon, plane, hardware, threads
        self.random = random.Random(seed)
        self.steady = hardware.pfs[0].vfs
        self.excluded, self.pluggable = (vf.name for vf in hardware.pfs[1].vfs[:2])
        hardware.set_vfs(hardware.pfs[1], 2)
        for pf in hardware.pfs[2:]:
            hardware.set_vfs(pf, 0)
        self.shared = hardware.pfs[2]

        names = [vf.name for vf in self.steady]
        slots = [f"{self.shared.name}-share-{slot}" for slot in (0, 0, 1)]
        wants = [[name] for name in names] + [names[:2], names[2::-1], [names[3], names[0]]]
        self.pooled = (1, 2, len(wants), len(wants) + 2)
        wants += [[slot] for slot in slots]
        self.pods = [sandbox() for _ in wants]
        wants += [[self.pluggable], [names[1], self.pluggable], [self.excluded], [self.excluded]]
        self.devices = wants
        self.claims = [self._allocate(claim) for claim in range(len(wants))]
        self.model = Owners([set(devices) for devices in wants])
        self.model.unsteady = {self.excluded, self.pluggable}
        # Claims whose spec may name device nodes of the past. Their hook may fail once.
        self.renumbered: set[int] = set()
        self.counts: Counter[str] = Counter()
        self.channel: Any = None
        self.reload()
        self.connect()

    def _allocate(self, claim: int) -> Claim:
        devices = self.devices[claim]
        interface: Json = {"name": "net1", "mtu": MTU}
        if claim in self.pooled:
            interface |= {"pool": POOL["name"], "routes": [ROUTE]}
        request = Request("nic", RDMA if "share" in devices[0] else RDMA_VF, count=len(devices))
        claims = Claims(self.plane.kube)
        return claims.allocated(*devices, requests=[request], config={"interface": interface})

    def nics(self, claim: int) -> list[Nic]:
        return [self.hardware[name.partition("-share")[0]] for name in self.devices[claim]]

    def names_of(self, nic: Nic) -> set[str]:
        """Return its name, or those of its slots."""
        return {name for each in self.devices for name in each if name.startswith(nic.name)}

    def wanting(self, nic: Nic) -> list[int]:
        """Return the claims with a pod that want it."""
        return [claim for claim in range(len(self.pods)) if nic in self.nics(claim)]

    def connect(self) -> None:
        if self.channel:
            self.channel.close()
        self.daemon.start()
        options = [("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(f"unix:{self.daemon.socket}", options)
        grpc.channel_ready_future(self.channel).result(PATIENCE)

    def reload(self, exclude: bool = False) -> None:
        shared = {"pciAddresses": [self.shared.address]}
        self.counts["reload"] += 1
        self.daemon.configure(
            {
                "exclude": [{"pciAddresses": [self.hardware[self.excluded].address]}] * exclude,
                "groups": [
                    {"name": "s", "select": shared, "share": {"claims": 2, "mode": "macvlan"}}
                ],
                "attributes": [{"select": {"types": ["vf"]}, "set": {"n": self.counts["reload"]}}],
                "addressPools": [POOL],
            }
        )

    def hotplug(self) -> None:
        pf = self.hardware.pfs[1]
        self.counts["hotplug"] += 1
        self.hardware.set_vfs(pf, 3 - len(pf.vfs))

    def call(self, verb: str, claim: int) -> str | None:
        """Return the outcome, or None if the daemon died first."""

        def answered() -> list[str | None] | None:
            outcome = self._ask(verb, claim)
            # Addresses go back in the background, and a kubelet tries again.
            return None if "it is full" in (outcome or "") else [outcome]

        if verb != ATTACH:
            return wait_for(answered, "the pool to have room")[0]
        outcome = self.run_hooks(claim)
        again = outcome not in (OK, ABSENT) and claim in self.renumbered
        return self.run_hooks(claim) if again else outcome

    def _ask(self, verb: str, claim: int) -> str | None:
        request = wire.encode("ClaimsRequest", {"claims": [self.claims[claim].on_wire()]})
        method = self.channel.unary_unary(f"{SERVICES['v1']}Node{verb.title()}Resources")
        try:
            reply = wire.decode(f"{verb.title()}Response", method(request, timeout=PATIENCE))
        except grpc.RpcError:
            return None
        return classify(reply["claims"][0]["value"].get("error"))

    def run_hooks(self, claim: int, *wrapper: Arg) -> str:
        """Run each device's hook as a spec would, which may be gone by now."""
        argv = [*wrapper, self.daemon.plugin_dir / "bin/nicdra-hook"]
        argv += ["--state-dir", self.daemon.state_dir, "--claim", self.claims[claim].uid]
        state = json.dumps({"pid": self.pods[claim].pid})
        for index in range(len(self.devices[claim])):
            done = HOST.run(*argv, "--device", f"nic-{index}", input=state, check=False)
            assert done.returncode >= 0, f"signal {-done.returncode} ended the hook: {done.stderr}"
            if done.returncode:
                return classify(done.stderr or f"status {done.returncode}")
        return OK

    def on_disk(self) -> Held:
        found = set(os.listdir(self.daemon.state_dir / "claims"))
        return frozenset(n for n, each in enumerate(self.claims) if f"{each.uid}.json" in found)

    def choose(self) -> tuple[str, int]:
        verb = self.random.choices((PREPARE, UNPREPARE, ATTACH), (45, 50, 5))[0]
        return verb, self.random.randrange(len(self.pods if verb == ATTACH else self.claims))

    def round(self, may_kill: bool) -> None:
        """Make some random calls at once, perhaps with a kill, a hotplug or a reload among them."""
        calls = [self.choose() for _ in range(AT_ONCE)]
        if self.random.random() < 0.2:
            calls[1] = calls[0]  # doubled
        dice, coin = self.random.random(), self.random.random() < 0.5
        kill = may_kill and dice < 0.1
        futures = [self.threads.submit(self.call, *call) for call in calls]
        if kill:
            futures[0].result()  # The others are then most likely under way.
            self.daemon.kill()
        elif dice > 0.98:
            self.hotplug()
        elif dice > 0.96:
            self.reload(exclude=coin)
        results = [(*call, future.result()) for call, future in zip(calls, futures, strict=True)]
        for verb, _, outcome in results:
            if outcome in (OK, BUSY, ABSENT):
                self.counts[ATTACH if (verb, outcome) == (ATTACH, OK) else outcome] += 1
        if kill:
            self.counts["kill"] += 1
            self.connect()
            self.recover(results)
        else:
            self.model.accept(results, self.on_disk())

    def recover(self, results: Sequence[Result]) -> None:
        """Repeat the calls that have no outcome."""
        self.model.accept_interrupted(results, self.on_disk())
        for verb, claim, outcome in results:
            if outcome is None:  # A kubelet that retries a prepare may also give the pod up.
                doubtful = self.model.wants[claim] & (self.model.unsteady | self.model.barred)
                self.alone(UNPREPARE if doubtful else verb, claim)

    def alone(self, verb: str, claim: int) -> str | None:
        outcome = self.call(verb, claim)
        self.model.accept([(verb, claim, outcome)], self.on_disk())
        return outcome

    def free(self, devices: set[str], but: int | None = None) -> None:
        """Unprepare the claims that hold any of these."""
        for claim in sorted(self.model.held):
            if claim != but and self.model.wants[claim] & devices:
                self.alone(UNPREPARE, claim)

    def prepare(self, claim: int) -> None:
        """Prepare it, at the cost of its rivals."""
        self.free(self.model.wants[claim], but=claim)
        self.alone(PREPARE, claim)
