"""One kind cluster for a test file, with the chart installed. docs/kind.md describes the tests.

A file sets ENGINE, WORKERS and VALUES (the chart's), and has a fixture `ports` that plugs its
nodes in. Its tests run in order, and each starts from what the one before left.
"""

import pytest

from lab.claims import Claims
from lab.kind.chart import Release, image_archive
from lab.kind.cluster import KindCluster
from lab.kind.wire import Wire
from lab.pods import Pods, use_new_namespace


@pytest.fixture(scope="module")
def engine(request, in_lab):
    made = request.module.ENGINE()
    made.start()
    yield made
    made.stop()


@pytest.fixture(scope="module")
def wire(engine):
    made = Wire(engine.machine)
    yield made
    made.close()


@pytest.fixture(scope="module")
def cluster(request, engine):
    made = KindCluster(engine, request.module.WORKERS).start()
    made.load(image_archive())
    use_new_namespace(made)
    yield made
    made.stop()
    engine.docker("network", "rm", "kind")  # Its bridge would keep the subnet from the next file.


@pytest.fixture(scope="module")
def installed(request, cluster, ports):
    return Release(cluster, **request.module.VALUES).install()


@pytest.fixture
def chart(request, installed):
    """The installed chart; a failed test shows the daemons' logs."""
    failures = request.session.testsfailed
    yield installed
    if request.session.testsfailed > failures:
        print(installed.report())


@pytest.fixture
def kube(cluster):
    return cluster.kube


@pytest.fixture
def claims(kube):
    return Claims(kube)


@pytest.fixture
def pods(cluster, chart):
    made = Pods(cluster)
    yield made
    made.delete_all()
