"""A kill or an error at each step of getting, changing and ending a lease.

`make test-faults` takes every step, and `make test` a few of those that only leases have.
"""

import contextlib
import itertools

import pytest

from lab import dhcp, faults
from lab.dhcp import BEYOND, SERVER, classless, seconds, way
from lab.netns import HOST
from lab.sandbox_sweep import SandboxSweep
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1, rdma=None)
OWN = "192.0.2.100"


@pytest.fixture
def gateway(hardware):
    with contextlib.closing(dhcp.Gateway(hardware.switch)) as made:
        yield made


class LeaseSweep(SandboxSweep):
    def takes(self, step):
        return faults.WHOLE or (".lease" in step and step.startswith(("rename", "unlink")))

    def check_pod(self):
        four, six = self.pod.addresses("net1")
        assert four == f"{OWN}/24" and six.startswith("2001:db8:1:")
        assert way(self.pod, BEYOND, "from", OWN) == ("net1", SERVER)


@pytest.mark.parametrize("phase", ["attach", "unprepare"])
def test_a_fault_at_any_step_leaves_the_link_whole_or_undone(
    daemon, plugin, claims, hardware, sandbox, gateway, phase
):
    vf, dnsmasq = hardware.vfs[0], dhcp.Dnsmasq(gateway)
    for pf in hardware.pfs:  # or their own addresses would come in the middle of it
        HOST.ip("link", "set", pf.ifname, "down")
    config = {"interface": {"name": "net1", "dhcp": True, "slaac": True}}
    claim, rival = claims.allocated(vf.name, config=config), claims.allocated(vf.name)
    try:
        dnsmasq.start(f"--dhcp-range={OWN},{OWN},255.255.255.0,1h", *dhcp.ADVERTISE)
        steps = LeaseSweep(sandbox(), [vf], daemon, plugin, claim, rival).run(phase)
    finally:
        dnsmasq.kill()
    assert any(".lease" in step for step in steps)


def test_a_fault_at_any_step_of_a_change_leaves_only_the_new_lease(
    daemon, plugin, claims, hardware, sandbox, gateway, monkeypatch
):
    monkeypatch.setitem(faults.THREADS, "renew", "leases")
    injector, numbers = faults.Injector(HOST, faults.build_tool()), itertools.cycle(range(101, 200))
    daemon.wrapper = injector.wrapper
    daemon.start()
    config = {"interface": {"name": "net1", "dhcp": True}}
    claim, pod = claims.allocated(hardware.vfs[0].name, config=config), sandbox()

    def state():
        [entry] = claims.status(claim.name).get("devices") or [{}]
        [description] = container.descriptions().values()
        routes = pod.ip("-4", "route", "list", "table", "all")
        return [
            pod.addresses("net1"),
            description.get("addresses"),
            entry.get("networkData", {}).get("ips"),
            sorted({each["src"] for each in pod.ip("rule")}),
            sorted({each["dst"] for each in routes if "gateway" in each}),
        ]

    def change(step, fault):
        number = next(numbers)
        address = f"192.0.2.{number}"
        routes = (f"10.{number}.0.0/16", SERVER), ("0.0.0.0/0", SERVER)
        wanted = [*[[f"{address}/24"]] * 3, [address, "all"], [routes[0][0], "default"]]
        with injector.armed("renew", step, fault):
            server.address, server.options[dhcp.ROUTES] = address, classless(*routes)
            if step and fault is faults.KILL:
                daemon.wait()
                daemon.start()
            wait_for(lambda: state() == wanted, lambda: f"{wanted}, not {state()}, at step {step}")
            wait_for(lambda: "unsettled" not in lease.read_text(), "the lease to be settled")

    with contextlib.closing(dhcp.Scripted(gateway)) as server:
        server.options |= {dhcp.T1: seconds(1), dhcp.T2: seconds(5)}
        container = pod.start(plugin.prepare(claim).cdi_ids)
        [lease] = daemon.state_dir.glob("run/*/*.lease")
        change(0, faults.KILL)
        steps = injector.steps
        assert any("netlink" in step for step in steps)
        for number in range(1, len(steps) + 1, 1 if faults.WHOLE else 9):
            for fault in (faults.KILL, faults.ERRORS[number % 4]):
                change(number, fault)
    print(f"a change: {len(steps)} steps")
