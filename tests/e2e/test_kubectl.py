"""`status` and `why` log in as kubectl does, against the real API server, and run as its plugin."""

import base64
import contextlib
import json
import os
import pty
import select
import shutil
import socket
import socketserver
import subprocess
import threading

import pytest
import yaml

from lab import tools
from lab.daemon import NICDRA
from lab.util import NODE_ADDRESS, ROOT, run, scratch, wait_for

GROUP = "client.authentication.k8s.io"
# It notes how it was called, and prints the next of the answers, or else the last.
PLUGIN = """#!/usr/bin/python3
import json, os, pathlib, sys
here = pathlib.Path(__file__).parent
with (here / "calls").open("a+") as calls:
    call = {"args": sys.argv[1:], "env": dict(os.environ), "terminal": os.isatty(0)}
    print(json.dumps(call | {"umask": os.umask(0)}), file=calls)
answers = json.loads((here / "answers").read_text())
print(answers[min(len((here / "calls").read_text().splitlines()), len(answers)) - 1])
"""


def credential(version="v1", **status):
    return json.dumps(
        {"kind": "ExecCredential", "apiVersion": f"{GROUP}/{version}", "status": status}
    )


class Laptop:
    """A home folder with a kubeconfig and a credential plugin."""

    def __init__(self, plane):
        self.plane, self.home = plane, scratch("home")
        self.path, self.bin = self.home / ".kube/config", self.home / ".kube/bin"
        self.bin.mkdir(parents=True)
        (self.bin / "login").write_text(PLUGIN)
        (self.bin / "login").chmod(0o755)
        self.token = plane.admin_token
        self.cluster = {"server": plane.server, "certificate-authority": str(plane.ca)}
        self.write({"token": self.token})

    def write(self, user, **more):
        config = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": self.cluster}],
            "users": [{"name": "me", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "me"}}],
        }
        self.path.write_text(yaml.safe_dump(config | more))

    def plug_in(self, *answers, **fields):
        (self.bin / "answers").write_text(json.dumps(answers))
        (self.bin / "calls").write_text("")
        entry = {"apiVersion": f"{GROUP}/v1", "command": "bin/login", "interactiveMode": "Never"}
        self.write({"exec": {key: it for key, it in (entry | fields).items() if it is not None}})

    def calls(self):
        return [json.loads(line) for line in (self.bin / "calls").read_text().splitlines()]

    def run(self, *argv, stdin=subprocess.DEVNULL, **env):
        env = {"HOME": str(self.home), "PATH": f"{self.bin}:/usr/bin:/bin", **env}
        return run(*argv, env=env, cwd="/", stdin=stdin, umask=0o077, check=False)

    def status(self, *flags, **options):
        done = self.run(NICDRA, "status", "-o", "json", *flags, **options)
        assert done.stdout and done.stderr == ""

    def refusal(self, *flags, **options):
        done = self.run(NICDRA, "status", *flags, **options)
        assert done.returncode > 0 and done.stdout == ""
        return done.stderr


@pytest.fixture
def laptop(control_plane):
    made = Laptop(control_plane)
    yield made
    shutil.rmtree(made.home)


def test_a_plugin_is_told_what_kubectl_tells_it(laptop):
    laptop.cluster["extensions"] = [{"name": f"{GROUP}/exec", "extension": {"audience": "lab"}}]
    laptop.cluster["tls-server-name"] = "localhost"
    laptop.plug_in(
        credential(token=laptop.token),
        args=["$(id) ; *", "", "--x=a b"],
        env=[{"name": "REGION", "value": "first"}, {"name": "REGION", "value": "`id`"}],
        provideClusterInfo=True,
    )
    laptop.status(REGION="outer", KEPT="yes")
    [ours] = laptop.calls()
    kubectl = tools.kubernetes(laptop.plane.release, "kubectl")
    assert laptop.run(kubectl, "get", "--raw", "/api", REGION="outer", KEPT="yes").returncode == 0
    theirs = laptop.calls()[-1]
    for call in (ours, theirs):
        call["info"] = json.loads(call["env"].pop("KUBERNETES_EXEC_INFO"))
    assert ours == theirs
    assert ours["env"]["REGION"] == "`id`" and ours["args"][0] == "$(id) ; *"
    authority = base64.b64decode(ours["info"]["spec"]["cluster"]["certificate-authority-data"])
    assert authority == laptop.plane.ca.read_bytes()


def test_v1beta1_from_the_path_with_a_client_certificate(laptop):
    cert, key = laptop.plane.certificate("person", "/CN=person/O=system:masters")
    pair = {"clientCertificateData": cert.read_text(), "clientKeyData": key.read_text()}
    answer = credential("v1beta1", **pair, expirationTimestamp="2999-01-01T00:00:00.5+02:00")
    laptop.plug_in(answer, apiVersion=f"{GROUP}/v1beta1", command="login", interactiveMode=None)
    laptop.status()
    [call] = laptop.calls()
    assert json.loads(call["env"]["KUBERNETES_EXEC_INFO"])["spec"] == {"interactive": False}


def test_what_has_expired_or_is_refused_is_fetched_again(laptop):
    good, (cert, key) = credential(token=laptop.token), laptop.plane.certificate("x", "/CN=nobody")
    pair = {"clientCertificateData": cert.read_text(), "clientKeyData": key.read_text()}
    old = credential(**pair, expirationTimestamp="2001-01-01T00:00:00Z")
    for answers in ([credential(token="revoked"), good], [old, old, good]):
        laptop.plug_in(*answers)
        laptop.status()
        assert len(laptop.calls()) == len(answers)
    laptop.plug_in(credential(token="revoked"))
    assert "answered 401: Unauthorized (log in to the cluster again)" in laptop.refusal()


@pytest.mark.parametrize("mode", ["Never", "IfAvailable", "Always"])
def test_only_an_interactive_plugin_gets_the_terminal(laptop, mode):
    laptop.plug_in(credential(token=laptop.token), interactiveMode=mode)
    ends = pty.openpty()
    laptop.status(stdin=ends[1])
    for end in ends:
        os.close(end)
    [call] = laptop.calls()
    told = json.loads(call["env"]["KUBERNETES_EXEC_INFO"])["spec"]["interactive"]
    assert call["terminal"] == told == (mode != "Never")


def test_a_plugin_that_does_not_work_is_named_and_its_output_is_not(laptop):
    good = credential(token="s3cret")
    cases = [
        ("s3cret", {}, "bin/login: what it printed is not an ExecCredential"),
        ("s3cret" * 200000, {}, "its output"),
        (credential("v1beta1", token="s3cret"), {}, f"its answer is not in {GROUP}/v1,"),
        (credential(), {}, "neither a token nor a client certificate"),
        (credential(token="s3cret\nX: y"), {}, "token must be one word"),
        (credential(clientKeyData="s3cret"), {}, "give both"),
        (credential(token="s3cret", expirationTimestamp="soon"), {}, "is not a time"),
        (good, {"command": "false"}, "plugin false: it failed with exit status 1"),
        (good, {"command": "ls", "args": ["/absent"]}, "ls: cannot access '/absent'"),
        (good, {"command": "absent", "installHint": "Ask\nBob."}, "not installed: Ask Bob."),
        (good, {"command": "bin/login; true"}, "No such file"),
        (good, {"command": "bin/answers"}, "Permission denied"),
        (good, {"interactiveMode": "Always"}, "standard input is no terminal"),
        (good, {"interactiveMode": None}, "exec.interactiveMode must be"),
        (good, {"apiVersion": f"{GROUP}/v1alpha1"}, "exec.apiVersion must be"),
        (good, {"args": [1]}, "exec.args[0] is not a string"),
        (good, {"env": [{"value": "s3cret"}]}, "exec.env[0] needs a name"),
    ]
    for answer, fields, message in cases:
        laptop.plug_in(answer, **fields)
        said = laptop.refusal()
        assert message in said and "s3cret" not in said


def test_the_token_that_kubectls_oidc_provider_keeps(laptop):
    config = {"client-id": "lab", "refresh-token": "s3cret"}
    laptop.write({"auth-provider": {"name": "oidc", "config": config}})
    assert "has no id-token yet" in laptop.refusal()
    laptop.write({"auth-provider": {"name": "oidc", "config": config | {"id-token": laptop.token}}})
    laptop.status()


def test_the_daemon_runs_no_plugin_and_looks_in_no_home(laptop):
    laptop.plug_in(credential(token=laptop.token))
    daemon = [NICDRA, "run", "--node-name=node-a", f"--kubelet-dir={laptop.home}"]
    assert "no API server is known" in laptop.run(*daemon).stderr
    assert '"exec" is not supported' in laptop.run(*daemon, KUBECONFIG=str(laptop.path)).stderr
    assert laptop.calls() == []


def test_lists_contexts_and_their_namespaces(laptop):
    context = {"cluster": "lab", "user": "me", "namespace": "team-b"}
    first = laptop.home / "first"
    contexts = [{"name": "b", "context": context}]
    first.write_text(yaml.safe_dump({"current-context": "b", "contexts": contexts}))

    paths = f"{laptop.home}/absent:{first}:{laptop.path}"
    laptop.write({"token": laptop.plane.plugin_token()})  # The audit log has its requests.

    def looks_in(pod, *flags):
        def asked():
            requests = laptop.plane.plugin_requests("get", resource="pods")
            return [each["objectRef"] for each in requests if each["objectRef"]["name"] == pod]

        laptop.run(NICDRA, "why", *flags, pod, KUBECONFIG=paths)
        return wait_for(asked, "the request for the pod")[0]["namespace"]

    assert looks_in("trainer-0") == "team-b"
    assert looks_in("trainer-1", "--context=lab") == "default"
    assert looks_in("trainer-2", "-n", "team-c") == "team-c"
    assert 'contexts has no entry named "c"' in laptop.refusal("--context=c", KUBECONFIG=paths)
    assert "there is no ~/.kube/config" in laptop.refusal(HOME=str(laptop.bin))


@contextlib.contextmanager
def tunnel(port):
    """Be an HTTP proxy that notes what is asked for, and leads only to the lab's API server."""
    asked = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(4096).split()[1].decode())
            with socket.create_connection(("127.0.0.1", port)) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {server: self.request, self.request: server}
                with contextlib.suppress(ConnectionError):
                    while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                        other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", asked
        finally:
            proxy.shutdown()


def test_a_proxy_from_the_environment_or_the_kubeconfig(laptop):
    port = laptop.plane.port
    with tunnel(port) as (url, asked):
        for host, env in (("127.0.0.1", {}), (NODE_ADDRESS, {"NO_PROXY": NODE_ADDRESS})):
            laptop.cluster["server"] = f"https://{host}:{port}"
            laptop.write({"token": laptop.token})
            laptop.status(HTTPS_PROXY=url, **env)
        assert asked == []
        laptop.status(HTTPS_PROXY=url)
        assert set(asked) == {f"{NODE_ADDRESS}:{port}"}
        said = laptop.refusal(HTTPS_PROXY=url.replace("//", "//me:s3cret#@"))
        assert "HTTPS_PROXY" in said and "s3cret" not in said

        laptop.cluster |= {"server": "https://api.test", "tls-server-name": "localhost"}
        laptop.cluster["proxy-url"] = url
        laptop.write({"token": laptop.token})
        laptop.status(NO_PROXY="*")
        assert asked[-1] == "api.test:443"


def test_kubectl_runs_it_for_a_user_with_no_rights_on_the_machine(laptop):
    run("make", "-C", ROOT, "install-kubectl-plugin", f"PREFIX={laptop.home}")
    programs = laptop.home / "bin"
    shutil.copy(NICDRA, programs)
    kubectl = programs / "kubectl"
    kubectl.touch()
    laptop.cluster["certificate-authority"] = str(shutil.copy(laptop.plane.ca, laptop.home))
    laptop.write({"token": laptop.token})
    run("chown", "-R", "nobody", laptop.home)
    hide = 'mount --bind "$1" "$0"; mount -t tmpfs none /sys; mount -t tmpfs none /var/lib; shift'
    alone = ["unshare", "--mount", "sh", "-ec", f'{hide}; exec "$@"', kubectl]
    alone += [tools.kubernetes(laptop.plane.release, "kubectl")]
    alone += ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", kubectl, "nicdra"]

    def plugin(*words):
        done = laptop.run(*alone, *words, PATH=f"{programs}:/usr/bin:/bin")
        return done.stdout + done.stderr

    before = set(laptop.home.rglob("*"))
    assert plugin("status") == laptop.run(NICDRA, "status").stdout != ""
    direct = laptop.run(NICDRA, "why", "trainer")
    assert "trainer" in plugin("why", "trainer") == direct.stdout + direct.stderr
    assert "has only status and why; run `nicdra list` itself" in plugin("list")
    assert set(laptop.home.rglob("*")) == before
