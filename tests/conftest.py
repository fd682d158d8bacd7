"""The fixtures of the end-to-end tests. docs/testing.md describes them."""

import contextlib
import itertools
import os

import pytest

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # its handlers can stall subprocess; before import

from lab import cdi, isolation, manifests, tools, turns
from lab.claims import Claims
from lab.cluster import Cluster
from lab.control_plane import not_default
from lab.daemon import Daemon
from lab.hardware import Hardware
from lab.kind.chart import Release, image_archive
from lab.kube import ApiError
from lab.netns import HOST
from lab.plugin import API_OF_RELEASE, Plugin
from lab.pods import Pods
from lab.proxy import Proxy
from lab.runtime import Sandbox

LOGS = pytest.StashKey[list]()  # the services whose logs a failed test shows
FAILED = pytest.StashKey[bool]()
SPECS = pytest.StashKey[list]()  # one entry for each CDI spec seen in the run


def pytest_addoption(parser):
    parser.addoption(
        "--main-only",
        action="store_true",
        help="keep only the tests that run on the release that K8S names",
    )


def pytest_configure(config):
    config.stash[SPECS] = []


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("k8s")
    if marker and marker.args and "release" in metafunc.fixturenames:
        metafunc.parametrize("release", dict.fromkeys(marker.args))


def gates_of(item):
    marker = item.get_closest_marker("k8s")
    return tuple(sorted(marker.kwargs.get("gates", ()))) if marker else ()


def release_of(item):
    """Return the release that a test runs on, or "" if it asks for none."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("release", tools.MAIN) if "release" in item.fixturenames else ""


def cluster_of(item):
    if "control_plane" not in item.fixturenames:
        return ("", (), False)
    release = release_of(item)
    return (release, not_default(release, gates_of(item)), "node" in item.fixturenames)


def skip_if_out_of_reach(item):
    marker, release = item.get_closest_marker("k8s"), release_of(item) or tools.MAIN
    since = marker.kwargs.get("since", "") if marker else ""
    if release < since:
        item.add_marker(pytest.mark.skip(f"needs Kubernetes {since} or later, not {release}"))
    elif "control_plane" in item.fixturenames and release not in tools.RELEASES:
        item.add_marker(pytest.mark.skip(f"needs Kubernetes {release}: run it with K8S={release}"))


def pytest_collection_modifyitems(config, items):
    """Put the tests of one cluster together, with those that need its kubelet last."""
    if config.getoption("main_only"):
        config.hook.pytest_deselected(items=[it for it in items if release_of(it) != tools.MAIN])
        items[:] = [it for it in items if release_of(it) == tools.MAIN]
    for item in items:
        skip_if_out_of_reach(item)
    items.sort(key=cluster_of)


def batch_of(item):
    """Name the tests that stay in one lab: an older release's cluster, or else a file's part."""
    release, gates, with_node = cluster_of(item)
    if release in ("", tools.MAIN):
        return f"{release} {gates} {with_node} {item.path.name}"
    return f"{release} {gates}"


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """In one of several labs, run only what no other has taken."""
    if not turns.wanted() or session.testsfailed or session.config.getoption("collectonly"):
        return None
    mine = itertools.chain(turns.take(session.items, batch_of), [None])
    for item, following in itertools.pairwise(mine):
        session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail or session.shouldstop:
            raise session.Failed(session.shouldfail or session.shouldstop)
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        item.stash[FAILED] = True
        for service, lines in item.stash.get(LOGS, []):
            report.sections.append((service.log_path.name, service.tail(lines)))


def pytest_terminal_summary(terminalreporter, config):
    if count := len(config.stash[SPECS]):
        verdict = "checked against" if cdi.SCHEMA.exists() else "NOT checked, for want of"
        terminalreporter.write_line(f"{count} CDI specs {verdict} {cdi.SCHEMA}")


def show_on_failure(request, service, lines):
    request.node.stash.setdefault(LOGS, []).append((service, lines))


@pytest.fixture(scope="session")
def in_lab():
    """Refuses to go on where links and mounts would be the machine's own."""
    if not isolation.inside():
        pytest.exit("these tests change links and mounts: run them with tests/run", returncode=2)


@pytest.fixture
def release():
    """The Kubernetes release; the k8s marker overrides it."""
    return tools.MAIN


@pytest.fixture(scope="session")
def shared_cluster(in_lab):
    cluster = Cluster()
    yield cluster
    cluster.stop()


@pytest.fixture
def control_plane(request, shared_cluster, release):
    """A running ControlPlane with the Node "node-a", and a new namespace as the default."""
    needs_node = "node" in request.fixturenames
    yield shared_cluster.begin(release, gates_of(request.node), needs_node)
    shared_cluster.end()


@pytest.fixture
def node(request, shared_cluster, control_plane):
    """The running kubelet and containerd, with a scheduler and controllers."""
    show_on_failure(request, shared_cluster.node.kubelet, 15)
    return shared_cluster.node


@pytest.fixture
def kube(control_plane):
    return control_plane.kube


@pytest.fixture
def claims(kube):
    return Claims(kube)


@pytest.fixture
def hardware(request, in_lab):
    """Hardware.standard(), with the arguments of the test's hardware marker."""
    marker = request.node.get_closest_marker("hardware")
    links = set(HOST.links())
    made = Hardware.standard(**(marker.kwargs if marker else {}))
    yield made
    made.close()
    for name in set(HOST.links()) - links:  # bridges and the like that the test added
        HOST.run("ip", "link", "delete", "dev", name, check=False)


@pytest.fixture
def spec_collectors():
    return []


@pytest.fixture
def make_daemon(request, spec_collectors, in_lab):
    """Makes Daemons from the class's arguments, and afterwards checks and removes them."""

    def check_specs(collector):
        specs = collector.finish()
        request.config.stash[SPECS].extend(specs)
        if cdi.SCHEMA.exists() and not request.node.get_closest_marker("damages_specs"):
            assert [error for spec in specs for error in cdi.schema_errors(spec)] == []

    def check_exit(daemon):
        # A test that expects the daemon to end has waited for it, which sets returncode.
        if daemon.process and daemon.process.returncode is None:
            status = daemon.stop()
            assert status in (0, -15), f"the daemon ended with {status}:\n{daemon.tail(60)}"

    with contextlib.ExitStack() as stack:

        def make(*args, **options):
            daemon = Daemon(*args, **options)
            collector = cdi.SpecCollector(daemon.cdi_dir)
            collector.start()
            spec_collectors.append(collector)
            show_on_failure(request, daemon, 200)
            stack.callback(daemon.close)
            stack.callback(check_specs, collector)
            stack.callback(check_exit, daemon)
            return daemon

        yield make


@pytest.fixture
def daemon(request, control_plane, hardware):
    """A Daemon under the shipped service account, not yet started."""
    on_node = "node" in request.fixturenames
    make = request.getfixturevalue("make_daemon")  # late, so that it ends before the hardware
    return make(hardware, control_plane.plugin_kubeconfig, on_node)


@pytest.fixture
def sibling(daemon, make_daemon, hardware, control_plane):
    """Makes another daemon on the same node."""

    def make(pod_uid=None):
        other = make_daemon(hardware, control_plane.plugin_kubeconfig)
        other.flags = daemon.flags | {"pod-uid": pod_uid}
        return other

    return make


@pytest.fixture
def proxy(control_plane, daemon):
    """A Proxy through which the daemon, from its next start, reaches the API server."""
    with contextlib.closing(Proxy(control_plane)) as made:
        daemon.flags["kubeconfig"] = made.kubeconfig
        yield made


@pytest.fixture
def plugin(daemon, release, spec_collectors):
    """A client of the daemon's sockets that speaks as the release's kubelet does."""
    client = Plugin(daemon.socket, daemon.registration_socket, API_OF_RELEASE[release])
    client.after_call = [collector.collect for collector in spec_collectors]
    return client


@pytest.fixture
def sandbox(daemon, kube):
    """Makes Sandboxes, in which a prepared claim's hooks run without a pod."""
    with contextlib.ExitStack() as stack:

        def make(**options):
            made = Sandbox(daemon.cdi_dir, **({"namespace": kube.namespace} | options))
            return stack.enter_context(contextlib.closing(made))

        yield make


@pytest.fixture
def pods(request, control_plane, node, daemon):
    """Makes real pods. They are deleted after the test, while the daemon can still unprepare."""
    made = Pods(control_plane)
    yield made
    # After a failure the next test gets a new cluster, which is quicker than a stuck pod.
    if control_plane.kube.items("Pod") and not request.node.stash.get(FAILED, False):
        if not daemon.running:
            daemon.start()
        made.delete_all()


@pytest.fixture
def chart(control_plane):
    """A Release, not yet installed, on a cluster that no later test gets."""
    for name in ("classes.yaml", "rbac.yaml"):
        for each in manifests.load(name, control_plane.release):
            if each["kind"] != "Namespace":
                metadata = each["metadata"]
                control_plane.kube.delete(each["kind"], metadata["name"], metadata.get("namespace"))
    yield Release(control_plane)
    control_plane.apiserver.kill()


@pytest.fixture
def on_node(chart, node, hardware):
    """The same, with the image on the node and made-up hardware in the values."""
    node.ctr("images", "import", image_archive())
    chart.values["paths"] = {"sysfs": str(hardware.sys), "dev": str(hardware.dev)}
    yield chart
    with contextlib.suppress(ApiError):
        print(chart.report())
