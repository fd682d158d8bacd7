"""What happens to a node besides the kubelet's calls.

An event is a context: it changes the node, random calls go on within it, and it then puts the
node back. It checks at once what its change is most likely to break.
"""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from lab import slices
from lab.hardware import Nic
from lab.kube import ignoring
from lab.model import invariants
from lab.model.driver import POOL, ROUTE, Driver
from lab.model.invariants import start, try_start, wait_true_slices
from lab.model.owners import OK, PREPARE, UNPREPARE
from lab.netns import HOST, Netns
from lab.util import NODE, Json

Event = Callable[[Driver], contextlib.AbstractContextManager[None]]
EVENTS: dict[str, Event] = {}

SHORTAGE_SECONDS = 0.4  # longer than the daemon gathers kernel events
NEXTHOP_COMPAT_MODE = Path("/proc/sys/net/ipv4/nexthop_compat_mode")  # of the lab's namespace
HOST_ROUTES = (
    ["route add 10.9.0.0/16 dev {link}"],
    ["route add 10.9.0.0/16 via inet6 fe80::1 dev {link} protocol bgp"],
    ["route add default dev {link} table 77"],
    ["route add 2001:db8:9::/48 via fe80::1 dev {link} table 77"],
    ["route add 10.9.0.0/16 nexthop dev uplink nexthop dev {link}"],
    ["nexthop add id 7 via fe80::1 dev {link}", "route add 10.9.0.0/16 nhid 7"],
)
LINK_CHANGES = (
    ["link set net1 down"],
    ["link set net1 mtu 1300"],
    ["link set net1 down", "link set net1 name mine", "link set mine up"],
    [f"address flush dev net1 to {POOL['subnet']}"],
    [f"route flush {ROUTE['destination']}"],
    ["route flush dev net1 table all type unicast"],
)
ADDITIONS = ["address replace 172.31.0.1/24 dev net1", "route replace 172.31.9.0/24 dev net1"]


def event(function: Callable[[Driver], Iterator[None]]) -> Event:
    """Register it under the name that NICDRA_EVENTS takes."""
    made = EVENTS[function.__name__.replace("_", "-")] = contextlib.contextmanager(function)
    return made


def _coin(driver: Driver) -> bool:
    return driver.random.random() < 0.5


def _prepared_claim(driver: Driver, nic: Nic) -> int:
    claim = driver.random.choice(driver.wanting(nic))
    driver.prepare(claim)
    return claim


def _rescan(driver: Driver) -> None:
    driver.daemon.signal(signal.SIGHUP)  # A made-up tree sends no uevents.
    wait_true_slices(driver)


def _unregister(driver: Driver, nic: Nic) -> Json:
    """Remove its RDMA device, and return the numbers that this frees."""
    assert nic.rdma and nic.uverbs
    numbers = {"number": int(nic.rdma.split("_")[1]), "uverbs": int(nic.uverbs.split("verbs")[1])}
    driver.hardware.remove_rdma(nic)
    driver.renumbered |= set(driver.wanting(nic))
    return numbers


@event
def rdma_names(driver: Driver) -> Iterator[None]:
    """Two RDMA devices register again, and each gets the other's name, uverbs number or both."""
    nics = driver.random.sample([*driver.steady, driver.shared], 2)
    claim = _prepared_claim(driver, nics[0])
    if _coin(driver):
        start(driver, claim)
    wait_true_slices(driver)
    freed = [_unregister(driver, nic) for nic in nics]
    swapped = driver.random.choice((["number"], ["uverbs"], ["number", "uverbs"]))
    for nic, own, others in zip(nics, freed, freed[::-1], strict=True):
        driver.hardware.add_rdma(nic, **own | {key: others[key] for key in swapped})
    start(driver, claim)
    start(driver, _prepared_claim(driver, nics[1]))  # before the daemon has heard
    _rescan(driver)
    yield


@event
def rdma_missing(driver: Driver) -> Iterator[None]:
    """An RDMA device is away for a while, and the claims that were scheduled for it wait."""
    nic = driver.random.choice([*driver.steady, driver.shared])
    claim = _prepared_claim(driver, nic)
    if _coin(driver):
        start(driver, claim)
    numbers = _unregister(driver, nic)
    driver.model.barred = driver.names_of(nic)
    assert try_start(driver, claim).error, f"claim {claim} started without its RDMA device"
    if _coin(driver):
        driver.alone(UNPREPARE, claim)
    _rescan(driver)
    other = driver.random.choice([each for each in driver.wanting(nic) if each != claim])
    driver.alone(PREPARE, other)
    yield
    if _coin(driver):  # It returns with numbers that nothing had before.
        numbers = {}
    driver.hardware.add_rdma(nic, **numbers)
    driver.model.barred = set()
    _rescan(driver)
    driver.prepare(claim)
    start(driver, claim)


def _swap_link_names(driver: Driver, one: Nic, other: Nic) -> None:
    first, second = one.ifname, other.ifname
    for nic, name in ((one, "between"), (other, first), (one, second)):
        driver.hardware.rename(nic, name)


@event
def link_names(driver: Driver) -> Iterator[None]:
    """Two links on the host swap names, just before a prepare or just after it."""
    claim = driver.random.choice(driver.wanting(mine := driver.random.choice(driver.steady[:3])))
    other = driver.random.choice([vf for vf in driver.steady if vf not in driver.nics(claim)])
    driver.free(driver.model.wants[claim] | {other.name})
    wait_true_slices(driver)
    if prepared_first := _coin(driver):
        driver.prepare(claim)
    _swap_link_names(driver, mine, other)
    driver.prepare(claim)
    start(driver, claim)
    driver.alone(UNPREPARE, claim)

    names = {link["ifindex"]: name for name, link in HOST.links().items()}
    assert names[other.port.index] == other.ifname, f"a free link was renamed: {names}"
    assert prepared_first or names[mine.port.index] == mine.ifname, f"not as found: {names}"
    # The name that it had at prepare is taken, so it may have come back under any.
    HOST.ip("link", "set", names[mine.port.index], "name", mine.ifname)
    wait_true_slices(driver)
    yield
    driver.free({mine.name, other.name})
    _swap_link_names(driver, mine, other)
    wait_true_slices(driver)


def _collect_garbage(driver: Driver, owner: str) -> None:
    """Do what the garbage collector does once that owner has gone, and at a known moment."""
    kube = driver.plane.kube
    for kind in ("IPAddress", "ResourceSlice"):
        for metadata in (each["metadata"] for each in kube.items(kind)):
            owners = metadata.get("ownerReferences", [])
            others = [each for each in owners if each["uid"] != owner]
            unchanged = {key: metadata[key] for key in ("uid", "resourceVersion")}
            with ignoring(404), ignoring(409):
                if others and others != owners:
                    change = unchanged | {"ownerReferences": others}
                    kube.patch(kind, metadata["name"], {"metadata": change})
                elif others != owners:
                    path = kube.path(kind, metadata["name"])
                    kube.request("DELETE", path, {"preconditions": unchanged})


@event
def node(driver: Driver) -> Iterator[None]:
    """The Node is deleted and registers again, before or after its objects are collected."""
    kube = driver.plane.kube
    *running, late = driver.random.sample(driver.pooled, len(driver.pooled))
    driver.alone(UNPREPARE, late)
    for claim in running:
        driver.prepare(claim)
    uid = kube.get("Node", NODE)["metadata"]["uid"]
    kube.delete("Node", NODE)
    if _coin(driver):
        _collect_garbage(driver, uid)
    driver.plane.add_node()
    _collect_garbage(driver, uid)
    driver.prepare(late)
    invariants.check_addresses(driver)
    _collect_garbage(driver, uid)  # That prepare may still have named the old Node as an owner.
    invariants.wait_reserved(driver)
    yield
    _collect_garbage(driver, uid)
    invariants.wait_reserved(driver)
    wait_true_slices(driver)


@contextlib.contextmanager
def _few_descriptors(pid: int, spare: int) -> Iterator[None]:
    free = sorted(set(range(1000)) - set(map(int, os.listdir(f"/proc/{pid}/fd"))))
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[spare], limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@event
def daemon_reads(driver: Driver) -> Iterator[None]:
    """The daemon runs out of descriptors, while the host uses one link and raises another."""

    def published(nic: Nic) -> set[tuple[str, object]]:
        return set(
            slices.devices(driver.plane.kube).get(nic.name, {}).get("attributes", {}).items()
        )

    used, idle, third = driver.random.sample(driver.steady, 3)
    driver.free({used.name, idle.name})
    claim = driver.wanting(third)[0]  # the one that wants nothing else
    calls = [
        (PREPARE, driver.wanting(used)[0]),
        (driver.random.choice((PREPARE, UNPREPARE)), claim),
    ]
    wait_true_slices(driver)
    before = published(idle)
    assert driver.daemon.process
    with _few_descriptors(driver.daemon.process.pid, driver.random.choice((0, 1, 2, 3, 5, 8))):
        HOST.batch([f"address add 10.1.1.1/24 dev {used.ifname}", f"link set {idle.ifname} up"])
        driver.model.barred = {used.name}
        futures = [driver.threads.submit(driver.call, *call) for call in calls]
        time.sleep(SHORTAGE_SECONDS)
        during = published(idle)
    assert during == before, f"a failed read changed {idle.name}: {during ^ before}"
    outcomes = [OK if future.result() == OK else None for future in futures]
    driver.recover([(*call, outcome) for call, outcome in zip(calls, outcomes, strict=True)])
    wait_true_slices(driver)
    HOST.ip("link", "set", idle.ifname, "down")
    yield
    HOST.ip("address", "flush", "dev", used.ifname)
    driver.model.barred = set()
    wait_true_slices(driver)


@event
def hook_reads(driver: Driver) -> Iterator[None]:
    """The hook runs out of descriptors. It fails or does all its work, and takes nothing away."""
    claim = driver.random.randrange(len(driver.pods))
    driver.prepare(claim)
    if running := _coin(driver):
        start(driver, claim)
    for limit in sorted(driver.random.sample(range(4, 20), 6)):
        running |= driver.run_hooks(claim, "prlimit", f"--nofile={limit}") == OK
        if running:
            invariants.check_links(driver, claim)
    start(driver, claim)
    yield


def _ipv4_setup(pod: Netns) -> set[str]:
    """Return its addresses and routes, with indexes in place of link names."""
    links, found = pod.links(), set()
    for link in links.values():
        own = (each for each in link["addr_info"] if each["family"] == "inet")
        found |= {f"{each['local']}/{each['prefixlen']} on {link['ifindex']}" for each in own}
    for route in pod.ip("-4", "route", "list", "table", "all", "type", "unicast"):
        words = (route["dst"], "via", route.get("gateway"), "table", route["table"])
        found.add(f"{' '.join(map(str, words))} on {links[route['dev']]['ifindex']}")
    return found


@event
def container(driver: Driver) -> Iterator[None]:
    """Containers change their link and exit. The next finds it as claimed, with what they added."""
    claim = driver.random.choice([*driver.pooled, driver.random.randrange(len(driver.pods))])
    pod = driver.pods[claim]
    driver.alone(UNPREPARE, claim)
    driver.prepare(claim)
    start(driver, claim)
    claimed = _ipv4_setup(pod)
    *changes, last = driver.random.sample(LINK_CHANGES, 4)
    for change in changes:
        pod.batch(ADDITIONS + change)
        wanted = claimed | _ipv4_setup(pod)
        start(driver, claim)
        assert not (lost := wanted - _ipv4_setup(pod)), f"after {change}, a start lacks {lost}"
    pod.batch(last)  # for a later start to mend, or unprepare to undo
    yield


@event
def host_routes(driver: Driver) -> Iterator[None]:
    """The host routes through a link that has no address, and that may be prepared already."""

    def routes() -> list[Json]:
        found = HOST.ip("route", "list", "table", "all")
        return [each | {"flags": []} for each in found if each["dst"] == destination]

    vf = driver.random.choice(driver.steady)
    commands = [each.format(link=vf.ifname) for each in driver.random.choice(HOST_ROUTES)]
    destination = commands[-1].split()[2]
    driver.free({vf.name})
    claim = _prepared_claim(driver, vf) if _coin(driver) else None
    HOST.ip("link", "set", vf.ifname, "up")
    wait_true_slices(driver)
    NEXTHOP_COMPAT_MODE.write_text(driver.random.choice("01"))
    try:
        HOST.batch(commands)
        driver.model.barred, added = {vf.name}, routes()
        if claim is not None:
            assert try_start(driver, claim).error, f"a container took the link of {commands}"
        driver.alone(PREPARE, driver.random.choice(driver.wanting(vf)))
        wait_true_slices(driver)
        yield
        driver.free({vf.name})
        wait_true_slices(driver)
        assert routes() == added, f"the host had {added}, and has {routes()}"
    finally:
        NEXTHOP_COMPAT_MODE.write_text("1")
    HOST.batch([commands[-1].replace(" add ", " delete "), "nexthop flush"])
    driver.model.barred = set()
    wait_true_slices(driver)
    HOST.ip("link", "set", vf.ifname, "down")
