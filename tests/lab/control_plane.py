"""etcd and an API server, with a scheduler and controllers on request."""

import contextlib
import json
import secrets
import shutil
import subprocess
import zlib
from collections.abc import Iterable
from pathlib import Path

import requests
import yaml

from lab import manifests, tools
from lab.kube import GROUPS, RESOURCE_VERSIONS, ApiError, Kube
from lab.util import NODE, NODE_ADDRESS, Arg, Json, Service, free_ports, run, scratch

CONTROLLERS = "resource-claim-controller,garbagecollector,serviceaccount,root-ca-cert-publisher"
CONTROLLERS += ",namespace,daemonset,statefulset"
GATED_CONTROLLERS = {
    "DRADeviceTaints": "device-taint-eviction-controller",
    "GenericWorkload": "podgroup-protection-controller",
}
STAND_IN = "lab/stand-in"  # the label of the pods to which daemons' tokens are bound
# The first release on which each gate is on by default.
DEFAULT_FROM = {
    "DRAConsumableCapacity": "1.36",
    "DRADeviceTaints": "1.36",
    "DRAExtendedResource": "1.36",
    "DRAPartitionableDevices": "1.36",
    "DRAResourceClaimDeviceStatus": "1.33",
    "DynamicResourceAllocation": "1.34",
    "KubeletPodResourcesDynamicResources": "1.34",
    "ResourceHealthStatus": "1.36",
}
KEY_TYPE = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def not_default(release: str, gates: Iterable[str]) -> tuple[str, ...]:
    """Return those of the gates that a release must be told about."""
    return tuple(gate for gate in gates if gate not in DEFAULT_FROM or release < DEFAULT_FROM[gate])


class ControlPlane:
    """A control plane on free ports of the lab's network; several can run at once.

    `gates` are names, or "Name=false". `addresses` are further IP addresses for which the
    server's certificate is good.
    """

    def __init__(
        self, release: str = tools.MAIN, gates: Iterable[str] = (), addresses: Iterable[str] = ()
    ) -> None:
        self.release = release
        self.gates = tuple(gates)
        self.folder = scratch("control")
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.server = f"https://{NODE_ADDRESS}:{self.port}"
        self.ca = self.folder / "ca.crt"
        self.admin_token = secrets.token_hex(16)
        self.kube = Kube(self.server, self.ca, self.admin_token, release)
        self.etcd = Service(self.folder / "etcd.log")
        self.apiserver = Service(self.folder / "kube-apiserver.log")
        self.scheduler = Service(self.folder / "kube-scheduler.log")
        self.controllers = Service(self.folder / "kube-controller-manager.log")
        self.audit_log = self.folder / "audit.log"
        self._write_credentials(["127.0.0.1", NODE_ADDRESS, "10.96.0.1", *addresses])
        self.admin_kubeconfig = self.write_kubeconfig("admin", {"token": self.admin_token})

    def __enter__(self) -> "ControlPlane":
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def feature_gates(self) -> str:
        """The value of every component's --feature-gates."""
        gates = ["DynamicResourceAllocation", "KubeletPodResourcesDynamicResources", *self.gates]
        needed = not_default(self.release, gates)
        return ",".join(gate if "=" in gate else f"{gate}=true" for gate in needed)

    def certificate(self, name: str, subject: str, *extensions: str) -> tuple[Path, Path]:
        """Issue a certificate and key from the cluster's CA; clients can log in with them."""
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        argv: list[Arg] = ["-CA", self.ca, "-CAkey", self.folder / "ca.key", "-subj", subject]
        for extension in ("basicConstraints=CA:FALSE", *extensions):
            argv += ["-addext", extension]
        run("openssl", "req", "-x509", *KEY_TYPE, *argv, "-out", cert, "-keyout", key)
        return cert, key

    def _write_credentials(self, addresses: list[str]) -> None:
        files = ("-out", self.ca, "-keyout", self.folder / "ca.key")
        run("openssl", "req", "-x509", *KEY_TYPE, "-subj", "/CN=lab", *files)
        names = ",".join(["DNS:localhost", *(f"IP:{each}" for each in addresses)])
        self.certificate("server", "/CN=kube-apiserver", f"subjectAltName={names}")
        run("openssl", "ecparam", "-name", "P-256", "-genkey", "-noout", "-out", self._signing_key)
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,1,system:masters\n")

    @property
    def _signing_key(self) -> Path:
        return self.folder / "tokens.key"

    def _write(self, name: str, content: Json) -> Path:
        (self.folder / name).write_text(yaml.safe_dump(content))
        return self.folder / name

    def write_kubeconfig(self, name: str, user: Json, server: str = "") -> Path:
        """Write a kubeconfig with this `user` entry, for the API server or another `server`."""
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "current-context": "lab",
        }
        return self._write(f"{name}.kubeconfig", config)

    def _stand_in(self, node: str) -> Json:
        """Return a pod that stands for a node's daemon. It has ended, so no kubelet runs it."""
        name, namespace = f"stand-in-{zlib.crc32(node.encode()):08x}", manifests.NAMESPACE
        if found := self.kube.find("Pod", name, namespace):
            return found
        spec = {
            "automountServiceAccountToken": False,
            "containers": [{"name": "nicdra", "image": "none", "imagePullPolicy": "Never"}],
            "nodeName": node,
            "restartPolicy": "Never",
            "serviceAccountName": manifests.SERVICE_ACCOUNT,
        }
        metadata = {"name": name, "namespace": namespace, "labels": {STAND_IN: ""}}
        self.kube.create({"kind": "Pod", "metadata": metadata, "spec": spec})
        ended = {"status": {"phase": "Succeeded"}}
        return self.kube.patch("Pod", f"{name}/status", ended, namespace)

    def plugin_token(self, node: str | None = NODE) -> str:
        """Return a token of the shipped service account, bound to a pod on `node`, or to none."""
        spec: Json = {"expirationSeconds": 86400}
        if node:
            pod = self._stand_in(node)["metadata"]
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"]}
        name = f"{manifests.SERVICE_ACCOUNT}/token"
        path = self.kube.path("ServiceAccount", name, manifests.NAMESPACE)
        return self.kube.request("POST", path, {"spec": spec})["status"]["token"]

    def kubeconfig_of(self, node: str) -> Path:
        """Return the kubeconfig of the daemon on another node than NODE."""
        name = f"nicdra-{zlib.crc32(node.encode()):08x}"
        return self.write_kubeconfig(name, {"token": self.plugin_token(node)})

    def start(self) -> "ControlPlane":
        """Start etcd and the API server, and apply the shipped RBAC and classes."""
        url, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        argv: list[Arg] = [tools.debian() / "usr/bin/etcd", "--data-dir", self.folder / "etcd"]
        argv += ["--listen-client-urls", url, "--advertise-client-urls", url]
        self.etcd.spawn([*argv, "--listen-peer-urls", peer, "--unsafe-no-fsync"])
        self.start_apiserver()
        manifests.apply(self.kube, "rbac.yaml")
        manifests.apply(self.kube, "classes.yaml")
        self.plugin_kubeconfig = self.write_kubeconfig("nicdra", {"token": self.plugin_token()})
        return self

    def start_apiserver(self, release: str = "", gates: Iterable[str] | None = None) -> None:
        """Start the API server, after `apiserver.kill()` perhaps as another release."""
        self.release = self.kube.release = release or self.release
        self.gates = self.gates if gates is None else tuple(gates)
        versions = {RESOURCE_VERSIONS[self.release]}
        if self.release == "1.33":
            versions.add("v1beta1")  # its own components use that
        if self.has("DRADeviceTaints") and self.release < "1.35":
            versions.add("v1alpha3")  # the scheduler waits for its DeviceTaintRules
        apis = [f"resource.k8s.io/{each}" for each in versions]
        if self.has("GenericWorkload"):
            apis.append(GROUPS["PodGroup"])
        rules = [
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
            {"level": "None"},
        ]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        flags = {
            "advertise-address": NODE_ADDRESS,
            "allow-privileged": "true",
            "audit-log-path": self.audit_log,
            "audit-policy-file": self._write("audit.yaml", policy),
            "authorization-mode": "Node,RBAC",
            "client-ca-file": self.ca,
            # No controller here would take the not-ready taint off a new node.
            "disable-admission-plugins": "TaintNodesByCondition",
            "enable-priority-and-fairness": "false",
            "endpoint-reconciler-type": "none",
            "etcd-servers": f"http://127.0.0.1:{self._etcd_port}",
            "feature-gates": self.feature_gates,
            "kubelet-preferred-address-types": "InternalIP",
            "runtime-config": ",".join(f"{each}=true" for each in apis),
            "secure-port": self.port,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
            "service-cluster-ip-range": "10.96.0.0/24",
            "tls-cert-file": self.folder / "server.crt",
            "tls-private-key-file": self.folder / "server.key",
            "token-auth-file": self.folder / "tokens.csv",
        }
        self._spawn(self.apiserver, flags)
        self.apiserver.wait_until(self._ready, "the API server was ready")

    def restart_apiserver(self, release: str = "", gates: Iterable[str] | None = None) -> None:
        """Replace the API server, on the same port and etcd."""
        self.apiserver.kill()
        self.start_apiserver(release, gates)

    def _ready(self) -> bool:
        with contextlib.suppress(ApiError, requests.ConnectionError):
            return bool(self.kube.request("GET", "/readyz"))
        return False

    def _spawn(self, service: Service, flags: Json) -> None:
        program = tools.kubernetes(self.release, service.log_path.stem)
        argv: list[Arg] = [program, *(f"--{key}={value}" for key, value in flags.items())]
        service.spawn(argv, {"GOGC": "400"})  # memory for start-up time

    def has(self, gate: str) -> bool:
        """Tell whether a gate is on, by request or as DEFAULT_FROM says."""
        by_default = not not_default(self.release, [gate])
        return gate in self.gates or (by_default and f"{gate}=false" not in self.gates)

    def start_scheduling(self, *others: str) -> None:
        """Start the scheduler, the controllers that claims need and `others`, unless they run."""
        if self.scheduler.running:
            return
        common = {"feature-gates": self.feature_gates, "secure-port": 0}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.admin_kubeconfig)},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
        }
        # An event that the scheduler misses would otherwise park a pod for five minutes.
        retry = {"pod-max-in-unschedulable-pods-duration": "1s"}
        self._spawn(self.scheduler, common | retry | {"config": self._write("sched.yaml", config)})
        further = [name for gate, name in GATED_CONTROLLERS.items() if self.has(gate)]
        flags = {
            "controllers": ",".join([CONTROLLERS, *further, *others]),
            "kubeconfig": self.admin_kubeconfig,
            "leader-elect": "false",
            "root-ca-file": self.ca,
        }
        self._spawn(self.controllers, common | flags)

    def add_node(self, name: str = NODE) -> Json:
        """Make sure that a Node exists. Pods can be scheduled to it even with no kubelet."""
        room = {"cpu": "8", "memory": "8Gi", "pods": "110"}
        node = {
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"capacity": room, "allocatable": room},
        }
        return self.kube.find("Node", name) or self.kube.create(node)

    def plugin_requests(self, *verbs: str, resource: str = "") -> list[Json]:
        """Return the audit event of each request so far by the shipped service account.

        `verbs` (get, list, watch, create, update, patch, delete) and `resource` (such as
        "resourceslices") narrow it. Finished requests have a `responseStatus`.
        """
        lines = self.audit_log.read_text().split("\n")[:-1] if self.audit_log.exists() else []
        latest = {event["auditID"]: event for event in map(json.loads, lines)}
        return [
            event
            for event in latest.values()
            if event["user"]["username"] == manifests.USER
            and (not verbs or event["verb"] in verbs)
            and resource in ("", event.get("objectRef", {}).get("resource"))
        ]

    def plugin_writes(self, resource: str = "") -> list[Json]:
        verbs = ("create", "update", "patch", "delete", "deletecollection")
        return self.plugin_requests(*verbs, resource=resource)

    def plugin_writes_but_probes(self, resource: str = "") -> list[Json]:
        """Where taints are missing, leave out the dry run by which each new daemon learns that."""
        writes = self.plugin_writes(resource)
        if self.has("DRADeviceTaints"):
            return writes
        return [each for each in writes if "dryRun" not in each["requestURI"]]

    def kubectl(self, *argv: Arg, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator, in `kube.namespace`."""
        flags = [f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.folder}/kubectl"]
        program = tools.kubernetes(self.release, "kubectl")
        return run(program, *flags, f"--namespace={self.kube.namespace}", *argv, check=check)

    def stop(self) -> None:
        for service in (self.controllers, self.scheduler, self.apiserver, self.etcd):
            service.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
