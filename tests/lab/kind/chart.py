"""Installs the Helm chart on any of the lab's clusters."""

import fcntl
import functools
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from lab import guide, manifests
from lab.control_plane import ControlPlane
from lab.pods import Pod
from lab.util import BUILD, CACHE, DRIVER, PATIENCE, ROOT, Arg, Json, run, scratch, wait_for

HELM = ROOT / "packaging/helm"
CHART = manifests.FOLDER / "chart"
# The lab's name for its build folder is absolute, and make's records use the one that it was given.
MAKE = ("make", "--silent", "--directory", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}")
NO_HELM = "Helm is neither on PATH nor in the cache: `make packaging-tools` fetches it"


def has_helm() -> bool:
    return bool(os.environ.get("HELM") or any(CACHE.glob("helm-*/.complete")))


@functools.cache
def image_archive() -> Path:
    """Return the product's image, made from the present build.

    It is a copy, because another lab may make the image anew at any time.
    """
    archive = BUILD / "nicdra-image.tar"
    with (BUILD / "nicdra-image.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(*MAKE, os.path.relpath(archive, ROOT), timeout=3600)
        return Path(shutil.copy(archive, scratch("image")))


class Release:
    """One installation, not yet made. `values` apply to every `install`."""

    def __init__(self, control_plane: ControlPlane, name: str = "nicdra", **values: object) -> None:
        self._plane = control_plane
        self._kube = control_plane.kube
        self.name = self.namespace = name
        host, _, port = self._kube.server.removeprefix("https://").rpartition(":")
        no_proxy = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        self.values: Json = {"env": no_proxy, "update": {"minReadySeconds": 1}, **values}

    def helm(
        self, *argv: Arg, check: bool = True, input: str = ""
    ) -> subprocess.CompletedProcess[str]:
        flags = [f"--kubeconfig={self._plane.admin_kubeconfig}", f"--namespace={self.namespace}"]
        flags += [f"--timeout={PATIENCE:g}s"]
        return run(HELM, *argv, *flags, check=check, input=input, timeout=5 * PATIENCE)

    def install(self, wait: bool = True, **values: object) -> "Release":
        """Install or upgrade, with these values for this once."""
        argv = ["upgrade", "--install", "--create-namespace", "--values=-", self.name]
        self.helm(*argv, CHART, input=json.dumps(self.values | values))
        if wait:
            self.wait_ready()
        return self

    def uninstall(self, *flags: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.helm("uninstall", self.name, *flags, check=check)

    def follow(self, page: str, part: str) -> subprocess.CompletedProcess[str]:
        """Run a page's block of commands, from the project's root, until one fails."""
        return guide.shell(self._plane, manifests.code_block(page, part), check=False)

    def traces(self) -> list[str]:
        """Return the objects, of any kind, that name nicdra or its driver.

        That leaves out what Kubernetes itself reported about them.
        """
        kinds = self._plane.kubectl("api-resources", "--verbs=list", "--output=name").stdout.split()
        listing = self._plane.kubectl("get", ",".join(kinds), "--all-namespaces", "--output=json")

        def is_ours(each: Json) -> bool:
            if each["kind"] == "Event":
                return each.get("reportingComponent") == DRIVER
            text = json.dumps(each["metadata"] if each["kind"] == "Node" else each)
            return self.name in text or DRIVER in text

        found = filter(is_ours, json.loads(listing.stdout)["items"])
        return [f"{each['kind']}/{each['metadata']['name']}" for each in found]

    def pods(self) -> list[Json]:
        return self._kube.items("Pod", self.namespace)

    def daemons(self) -> list[Json]:
        return [each for each in self.pods() if "ownerReferences" in each["metadata"]]

    def is_ready(self) -> bool:
        """Tell whether each node has one daemon, of the newest version, and that is ready."""
        daemon_set = self._kube.get("DaemonSet", self.name, self.namespace)
        status = daemon_set["status"]
        names = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
        counts = {len(self.daemons()), *(status.get(name, 0) for name in names)}
        seen = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
        return seen and counts == {len(self._kube.items("Node"))}

    def wait_ready(self) -> None:
        def ready_or_reminded() -> bool:
            """The controller has one timer for minReadySeconds, and two pods can need it."""
            if self.is_ready():
                return True
            reminder = {"annotations": {"lab/reminded": str(int(time.monotonic()) // 10)}}
            self._kube.patch("DaemonSet", self.name, {"metadata": reminder}, self.namespace)
            return False

        wait_for(ready_or_reminded, lambda: f"the daemons to be ready:\n{self.report()}")

    def daemon(self, node: str) -> Json:
        (pod,) = (each for each in self.daemons() if each["spec"]["nodeName"] == node)
        return pod

    def nicdra(self, node: str, *words: str, check: bool = True) -> str:
        """Run a command in a node's daemon pod, and return its output."""
        where = [f"--namespace={self.namespace}", self.daemon(node)["metadata"]["name"]]
        return self._plane.kubectl("exec", *where, "--", "nicdra", *words, check=check).stdout

    def report(self) -> str:
        """Return its pods' events and the ends of their logs."""
        lines = []
        for each in self.pods():
            pod = Pod(self._plane, each["metadata"]["name"])
            pod.namespace = self.namespace
            logs = ["logs", "--tail=40", f"--namespace={self.namespace}", pod.name]
            lines += [f"{pod.name}:", *pod.events(), self._plane.kubectl(*logs, check=False).stdout]
        return "\n".join(lines)

    def objects(self) -> list[str]:
        """Return the objects of the chart's kinds that are named after it."""
        kinds = ["ClusterRole", "ClusterRoleBinding", "ConfigMap", "DaemonSet", "Pod"]
        kinds += ["ServiceAccount", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]
        query = ["get", ",".join(kinds), "--output=name", f"--namespace={self.namespace}"]
        found = self._plane.kubectl(*query).stdout.split()
        return [each for each in found if f"/{self.name}" in each]
