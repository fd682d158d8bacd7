"""The fixtures of the VM tests, in place of those of the same names one folder up."""

import contextlib

import pytest

from lab.claims import Request
from lab.pods import Pods
from lab.vm.cluster import GuestCluster
from lab.vm.guest import FOLDER, NewGuestNetns
from lab.vm.node import GuestDaemon
from lab.vm.sandbox import GuestSandbox

FAILED = pytest.StashKey[bool]()
LOG_LINES = {"nicdra.log": 100, "kubelet.log": 15, "crio.log": 15, "console.log": 15}


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: the short part that CI runs")
    config.addinivalue_line("markers", "imitate(*personalities): run on each of these NICs")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("imitate"):
        metafunc.parametrize("personality", marker.args)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Even an idle kubelet slows the guest, so the tests that need one run last.

    Changing between igb and the imitation is slow too, so each keeps its tests together.
    """

    def place(item):
        has_node = "node" in item.fixturenames
        return has_node, has_node != bool(item.get_closest_marker("imitate"))

    items.sort(key=place)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        item.stash[FAILED] = True
        for name, count in LOG_LINES.items():
            if (FOLDER / name).exists():
                lines = (FOLDER / name).read_text(errors="replace").splitlines()
                report.sections.append((name, "\n".join(lines[-count:])))


@pytest.fixture(scope="session")
def guest_cluster(in_lab):
    cluster = GuestCluster()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def personality():
    """The `imitate` marker makes this a parameter."""
    return


@pytest.fixture
def cluster(request, guest_cluster, personality):
    guest_cluster.begin(personality)
    yield guest_cluster
    if "daemon" not in request.fixturenames and not request.node.stash.get(FAILED, False):
        guest_cluster.end_well()


@pytest.fixture
def nics(cluster):
    """The ImitatedNics of a test that has the `imitate` marker."""
    assert cluster.nics, "mark the test with imitate"
    return cluster.nics


@pytest.fixture
def control_plane(cluster):
    return cluster.control_plane


@pytest.fixture
def guest(cluster):
    return cluster.guest


@pytest.fixture
def hardware(cluster):
    return cluster.hardware


@pytest.fixture
def runtime():
    """A test that is about the runtime has this as a parameter."""
    return "containerd"


@pytest.fixture
def node(cluster, runtime):
    cluster.node.run_under(runtime)
    return cluster.node


@pytest.fixture
def pods(control_plane, node):
    return Pods(control_plane)


@pytest.fixture
def namespaces(request, cluster):
    """Closes what it is given once the test has passed."""
    stack = contextlib.ExitStack()
    yield stack
    if not request.node.stash.get(FAILED, False):
        stack.close()


@pytest.fixture
def daemon(request, cluster, control_plane, namespaces):
    """The daemon, not yet started. A test must leave no claim prepared but by its pods."""
    made = GuestDaemon(cluster.guest, control_plane)
    with contextlib.ExitStack() as stack:
        stack.callback(made.kill)
        yield made
        if not request.node.stash.get(FAILED, False):
            Pods(control_plane).delete_all()
            namespaces.close()
            assert made.leftovers() == []
            assert made.stop() == 0, made.tail()
            cluster.end_well()


@pytest.fixture
def sandbox(guest, namespaces):
    """Makes GuestSandboxes."""
    return lambda uid="": namespaces.enter_context(contextlib.closing(GuestSandbox(guest, uid)))


@pytest.fixture
def peer(guest, namespaces):
    """Makes another host on the wire: a namespace that has a VF with the given addresses."""

    def make(vf, *addresses):
        host = namespaces.enter_context(contextlib.closing(NewGuestNetns()))
        guest.ip("link", "set", vf.link, "netns", host.pid)
        namespaces.callback(host.ip, "link", "set", vf.link, "netns", 1)
        adding = [f"address add {each} dev {vf.link}" for each in addresses]
        host.batch([*adding, f"link set {vf.link} up"])
        return host

    return make


@pytest.fixture
def prepared(claims, plugin):
    """Keeps a claim on the named devices prepared for a block, and gives that its CDI IDs."""

    @contextlib.contextmanager
    def hold(*devices, **options):
        claim = claims.allocated(*devices, **options)
        yield plugin.prepare(claim).cdi_ids
        plugin.unprepare(claim)

    return hold


@pytest.fixture
def pod_on(claims, pods):
    """Makes a pod whose claim the scheduler must meet with this VF, as net1. Does not wait."""

    def make(vf, address, /, **config):
        interface = {"name": "net1", "addresses": [address]}
        request = Request(select={"pciAddress": vf.address})
        return pods.create(claims.create(request, config={"interface": interface, **config}))

    return make
