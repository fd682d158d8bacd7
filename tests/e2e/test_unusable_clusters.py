"""A release, runtime or identity that nicdra cannot work with gets one message, with the remedy."""

import contextlib
import json
import signal

import pytest

from lab.proxy import Proxy, status
from lab.util import NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)


@pytest.mark.parametrize(
    ("version", "remedy"),
    [
        ("v1.29.15-eks-1", "needs Kubernetes 1.30 or later, so upgrade the cluster"),
        ("v1.30.3", "--runtime-config=resource.k8s.io/v1alpha2=true"),
        ("v1.32.0+k3s1", "--runtime-config=resource.k8s.io/v1beta1=true"),
        ("v1.33.4", "--runtime-config=resource.k8s.io/v1beta1=true"),
        ("v1.37.2", "remove what turns resource.k8s.io/v1 off"),
    ],
)
def test_a_release_without_dra_is_named_once(daemon, control_plane, version, remedy):
    answer = json.dumps({"gitVersion": version}).encode()
    with contextlib.closing(Proxy(control_plane)) as proxy:
        proxy.fail(status(404), "GET /apis/resource.k8s.io")
        proxy.fail(lambda exchange: exchange.answer(200, answer), "GET /version")
        daemon.flags["kubeconfig"] = proxy.kubeconfig
        daemon.start()
        wait_for(lambda: len(proxy.requests("GET /version")) >= 3, "two further tries")
        daemon.stop()
    (line,) = (each for each in daemon.log().splitlines() if "does not serve" in each)
    assert f"Kubernetes {version} " in line
    assert remedy in line


@pytest.fixture
def set_runtime(kube):
    def set_to(version, kubelet=""):
        info = {"nodeInfo": {"containerRuntimeVersion": version, "kubeletVersion": kubelet}}
        kube.patch("Node", f"{NODE}/status", {"status": info})

    yield set_to
    set_to("")


@pytest.mark.parametrize(
    ("kubelet", "old", "new"),
    [
        ("v1.30.3", "1.6.20~ds1", "1.7.0"),
        ("v1.31.4", "1.7.1", "1.7.13"),
        ("", "1.6.38-k3s1", "2.1.9"),
    ],
)
def test_a_runtime_without_cdi_blocks_pods_until_it_is_upgraded(
    daemon, plugin, claims, hardware, set_runtime, kubelet, old, new
):
    set_runtime(f"containerd://{old}", kubelet)
    daemon.start()
    message = f"the node's runtime is containerd://{old}, which takes no CDI devices"
    daemon.wait_log(message)
    daemon.signal(signal.SIGHUP)
    claim = claims.allocated(hardware.vfs[0].name)
    refusal = plugin.refusal(claim)
    assert message in refusal
    assert "upgrade to containerd 2" in refusal
    assert daemon.records() == []
    set_runtime(f"containerd://{new}", kubelet)
    plugin.prepare(claim)
    assert sum(message in x and "cannot prepare" not in x for x in daemon.log().splitlines()) == 1


@pytest.mark.k8s(since="1.36")
def test_a_token_that_is_bound_to_no_pod_gets_advice(
    daemon, plugin, claims, hardware, control_plane
):
    user = {"token": control_plane.plugin_token(None)}
    daemon.flags["kubeconfig"] = control_plane.write_kubeconfig("unbound", user)
    daemon.start()
    plugin.prepare(claims.allocated(hardware.vfs[0].name))  # It is reserved for nobody.
    daemon.wait_log("cannot write the status")
    assert "a token bound to the pod, or else the verbs arbitrary-node:patch" in daemon.log()
    assert "answered 422" in daemon.log()
