"""Bad flags, claims and messages get one clear line, and the daemon goes on."""

import dataclasses
import uuid

import grpc
import pytest

from lab import tools
from lab.claims import Claim
from lab.plugin import REGISTRATION, SERVICES, call


def startup_error(daemon, *extra):
    """Return the one error line of a daemon that must refuse to start."""
    daemon.flags["log-level"] = "error"
    assert daemon.start(*extra, wait=False).wait() == 2
    assert not list(daemon.kubelet_dir.glob("plugins_registry/*"))
    [line] = daemon.log().splitlines()
    return line


def test_a_missing_node_name(daemon):
    daemon.flags["node-name"] = None
    daemon.wrapper = ["env", "-u", "NODE_NAME", "-u", "NICDRA_NODE_NAME"]
    assert "--node-name" in startup_error(daemon)


def test_an_unknown_flag(daemon):
    assert "--no-such-flag" in startup_error(daemon, "--no-such-flag")


@pytest.mark.parametrize(
    "content",
    [None, "", "{unclosed: [", "just words", "apiVersion: v1\nkind: Config\n"],
    ids=["absent", "empty", "not-yaml", "not-a-map", "no-context"],
)
def test_an_unreadable_kubeconfig(daemon, tmp_path, content):
    path = daemon.flags["kubeconfig"] = tmp_path / "kubeconfig"
    if content is not None:
        path.write_text(content)
    assert str(path) in startup_error(daemon)


def test_a_kubelet_folder_that_is_too_long_for_any_socket(daemon):
    def use_path_of(length):
        padding = length - len(f"{daemon.folder}/")
        folder = daemon.flags["kubelet-dir"] = daemon.folder / ("k" * padding)
        (folder / "plugins_registry").mkdir(parents=True)

    use_path_of(77)
    line = startup_error(daemon)
    assert "107" in line
    assert "--kubelet-dir" in line
    use_path_of(76)
    daemon.flags["log-level"] = "info"
    daemon.start(wait=False).wait_log("is running")


def refused(daemon, plugin, claim):
    """Return the one line with which prepare refuses a claim, having written nothing."""
    error = plugin.refusal(claim)
    assert "\n" not in error
    assert daemon.records() == daemon.specs() == []
    return error


def test_a_claim_with_another_uid(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    assert "UID" in refused(daemon, plugin, dataclasses.replace(claim, uid=str(uuid.uuid4())))


@pytest.mark.k8s("1.31", tools.MAIN)
def test_a_claim_with_no_allocation(daemon, plugin, claims):
    daemon.start()
    assert "allocat" in refused(daemon, plugin, claims.create())


def test_a_claim_that_does_not_exist(daemon, plugin, kube):
    daemon.start()
    assert "absent" in refused(daemon, plugin, Claim("absent", kube.namespace, str(uuid.uuid4())))


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_claim_for_another_node(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, pool="node-b")
    assert "node-b" in refused(daemon, plugin, claim)


@pytest.mark.k8s("1.30")  # there the call is all that the daemon knows of a claim
@pytest.mark.parametrize(
    "change",
    [{"uid": ""}, {"uid": "../outside"}, {"uid": "u" * 5000}, {"name": "../outside"}],
    ids=["no-uid", "path-as-uid", "long-uid", "path-as-name"],
)
def test_a_claim_whose_name_cannot_be_one(daemon, plugin, claims, hardware, change):
    daemon.start()
    claim = dataclasses.replace(claims.allocated(hardware.vfs[0].name), **change)
    assert refused(daemon, plugin, claim)
    assert list(daemon.folder.rglob("*outside*")) == []


@pytest.mark.parametrize(
    "message",
    [b"\xff\xff\xff", b"\x0a\x7f\x0a", b"\x0a\x02\x12\x7f\x12"],
    ids=["noise", "cut-short", "cut-twice"],
)
def test_a_message_that_does_not_parse(daemon, plugin, claims, hardware, message):
    daemon.start()
    calls = [
        (daemon.socket, f"{service}Node{verb}Resources")
        for service in set(SERVICES.values())
        for verb in ("Prepare", "Unprepare")
    ]
    calls.append((daemon.registration_socket, f"{REGISTRATION}NotifyRegistrationStatus"))
    for socket, method in calls:
        with pytest.raises(grpc.RpcError) as raised:
            call(socket, method, message)
        assert raised.value.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.INTERNAL)
        assert len(raised.value.details().splitlines()) == 1
    plugin.prepare(claims.allocated(hardware.vfs[0].name))
