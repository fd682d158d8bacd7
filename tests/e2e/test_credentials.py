"""Each way of logging in, against the real API server."""

import base64
import shutil

import pytest
import yaml

from lab import manifests
from lab.control_plane import ControlPlane
from lab.slices import slices, wait_published
from lab.util import NODE_ADDRESS

ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"


@pytest.fixture
def publishes(daemon, kube, hardware):
    """Starts the daemon unless it runs, and waits for its slices."""

    def check():
        if not daemon.running:
            daemon.start()
        wait_published(kube, [vf.name for vf in hardware.vfs])

    return check


@pytest.fixture
def log_in(control_plane, daemon):
    """Gives the daemon a kubeconfig with this user and these changes to the cluster's entry."""

    def write(user=None, **changes):
        path = control_plane.write_kubeconfig(
            "own", user or {"token": control_plane.plugin_token()}
        )
        config = yaml.safe_load(path.read_text())
        config["clusters"][0]["cluster"] |= {k.replace("_", "-"): v for k, v in changes.items()}
        path.write_text(yaml.safe_dump(config))
        daemon.flags["kubeconfig"] = path

    return write


@pytest.fixture
def other_ca(in_lab):
    plane = ControlPlane()  # never started
    yield plane.ca
    plane.stop()


def encoded(path):
    return base64.encodebytes(path.read_bytes()).decode()


def test_in_cluster(control_plane, daemon, publishes):
    account = daemon.folder / "account"
    account.mkdir()
    shutil.copy(control_plane.ca, account / "ca.crt")
    (account / "token").write_text("expired")
    script = f'mkdir -p {ACCOUNT} && mount --bind "$0" {ACCOUNT} && exec "$@"'
    daemon.wrapper = ["unshare", "--mount", "sh", "-c", script, account]
    daemon.flags["kubeconfig"] = None
    daemon.env = {
        "KUBECONFIG": "",
        "KUBERNETES_SERVICE_HOST": NODE_ADDRESS,
        "KUBERNETES_SERVICE_PORT": str(control_plane.port),
    }
    daemon.start()
    daemon.wait_log("answered 401")
    (account / "token.new").write_text(control_plane.plugin_token())
    (account / "token.new").replace(account / "token")
    publishes()


@pytest.mark.parametrize("embedded", [False, True], ids=["files", "data"])
def test_client_certificate(embedded, control_plane, log_in, publishes):
    cert, key = control_plane.certificate("client", f"/CN={manifests.USER}")
    if embedded:
        user = {"client-certificate-data": encoded(cert), "client-key-data": encoded(key)}
        ca = encoded(control_plane.ca)
        log_in(user, certificate_authority="", certificate_authority_data=ca)
    else:
        log_in({"client-certificate": cert.name, "client-key": key.name})
    publishes()


def test_a_key_of_another_certificate_is_refused_at_the_start(control_plane, daemon, log_in):
    cert, _ = control_plane.certificate("client", f"/CN={manifests.USER}")
    log_in({"client-certificate": cert.name, "client-key": "server.key"})
    done = daemon.command("run", check=False)
    assert done.returncode == 2
    assert "client-key does not belong to client-certificate" in done.stderr


def test_a_list_of_files_in_the_environment(control_plane, daemon, publishes):
    config = yaml.safe_load(control_plane.plugin_kubeconfig.read_text())
    users, rest = daemon.folder / "users", daemon.folder / "rest"
    users.write_text(yaml.safe_dump({"users": config.pop("users")}))
    rest.write_text(yaml.safe_dump(config))
    daemon.flags["kubeconfig"] = None
    daemon.env = {"KUBECONFIG": f"{daemon.folder}/absent:{users}:{rest}"}
    publishes()


@pytest.mark.parametrize("flaw", ["other authority", "system's authorities", "other name"])
def test_an_unproven_server_gets_no_request(flaw, control_plane, other_ca, daemon, log_in, kube):
    changes = {
        "other authority": {"certificate_authority": str(other_ca)},
        "system's authorities": {"certificate_authority": ""},
        "other name": {"tls_server_name": "wrong.test"},
    }
    log_in(**changes[flaw])
    daemon.start()
    daemon.wait_log("cannot keep the node's devices published")
    assert "certificate" in daemon.log()
    assert control_plane.plugin_requests("list") == slices(kube) == []


def test_tls_server_name(control_plane, log_in, publishes):
    log_in(server=f"https://127.0.0.2:{control_plane.port}", tls_server_name="localhost")
    publishes()


def test_verification_is_skipped_only_on_request_and_with_a_warning(daemon, log_in, publishes):
    log_in(certificate_authority="", insecure_skip_tls_verify=True)
    publishes()
    assert "certificate is not checked" in daemon.log()


def test_missing_rights_are_named(control_plane, daemon, log_in):
    cert, key = control_plane.certificate("nobody", "/CN=nobody")
    log_in({"client-certificate": str(cert), "client-key": str(key)})
    daemon.start()
    daemon.wait_log('User "nobody" cannot list resource "nodes"')
    assert "ClusterRole" in daemon.log()
