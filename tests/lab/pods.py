"""Makes pods and looks into them, on every release."""

import itertools
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

from lab.claims import Claim
from lab.control_plane import ControlPlane
from lab.image import IMAGE
from lab.util import Json, LabError, wait_for

IDLE = ["sh", "-c", "trap exit TERM; sleep inf & wait"]  # ends at once when the pod is deleted
# What kubectl says while a kubelet that has just started has yet to learn of its pods.
NOT_REACHED = r"pod does not exist|error dialing backend"
_numbers = itertools.count()


class Pod:
    """A pod in the client's present namespace, which need not exist yet."""

    def __init__(self, control_plane: ControlPlane, name: str) -> None:
        self._plane = control_plane
        self._kube = control_plane.kube
        self.name = name
        self.namespace = self._kube.namespace

    def get(self) -> Json:
        return self._kube.get("Pod", self.name, self.namespace)

    @property
    def uid(self) -> str:
        return self.get()["metadata"]["uid"]

    @property
    def status(self) -> Json:
        return self.get()["status"]

    def events(self) -> list[str]:
        """Return its events, each as "Reason: message"."""
        about = f"involvedObject.name={self.name}"
        found = self._kube.items("Event", self.namespace, fieldSelector=about)
        return [f"{event['reason']}: {event.get('message', '')}" for event in found]

    def _expecting(self, what: str) -> str:
        return "\n  ".join([f"pod {self.name} {what}; its events:", *self.events()])

    def _is_scheduled(self) -> bool:
        """Tell whether it has a node, and if not have the scheduler look at it again.

        Older schedulers miss new slices and freed claims, and retry a waiting pod only after a
        long pause or when it changes. So this touches an annotation, once a second at most.
        """
        pod = self.get()
        if "nodeName" not in pod["spec"] and pod["status"].get("conditions"):
            touch = {"metadata": {"annotations": {"lab/retry": str(int(time.time()))}}}
            self._kube.patch("Pod", self.name, touch, self.namespace)
        return "nodeName" in pod["spec"]

    def wait_scheduled(self) -> "Pod":
        wait_for(self._is_scheduled, lambda: self._expecting("to be scheduled"))
        return self

    def wait_running(self, restarts: int = 0) -> "Pod":
        """Wait until all its containers run, each after at least that many restarts."""
        self.wait_scheduled()

        def running() -> bool:
            found = self.status.get("containerStatuses", [])
            good = [
                "running" in each["state"] and each["restartCount"] >= restarts for each in found
            ]
            return bool(good) and all(good)

        wait_for(running, lambda: self._expecting("to run"))
        return self

    def wait_event(self, text: str) -> str:
        """Wait for an event that holds `text`, and return it."""

        def reported() -> str | None:
            self._is_scheduled()
            return next((event for event in self.events() if text in event), None)

        return wait_for(reported, lambda: self._expecting(f"to report {text!r}"))

    def claim_names(self) -> list[str]:
        """Return the names of its ResourceClaims, those made from templates included."""
        pod = self.get()
        entries = [each.get("source", each) for each in pod["spec"].get("resourceClaims", [])]
        entries += pod["status"].get("resourceClaimStatuses", [])
        return [each["resourceClaimName"] for each in entries if "resourceClaimName" in each]

    def exec(
        self, script: str, container: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell script in a container, by default the first."""
        where = [f"--namespace={self.namespace}", f"--container={container}", self.name]
        argv = ["exec", *where, "--", "sh", "-c", script]

        def reached() -> subprocess.CompletedProcess[str] | None:
            done = self._plane.kubectl(*argv, check=False)
            return None if done.returncode and re.search(NOT_REACHED, done.stderr) else done

        done = wait_for(reached, lambda: self._expecting("to be known to the kubelet"))
        if check and done.returncode:
            output = (done.stderr or done.stdout).strip()
            raise LabError(f"{script!r} in {self.name} exited with {done.returncode}: {output}")
        return done

    def sh(self, script: str, container: str = "") -> str:
        """Return the output of a script that must succeed."""
        return self.exec(script, container).stdout.strip()

    def env(self, container: str = "", prefix: str = "NICDRA_") -> dict[str, str]:
        pairs = (line.partition("=") for line in self.sh("env", container).splitlines())
        return {key: value for key, _, value in pairs if key.startswith(prefix)}

    def rdma_nodes(self, container: str = "") -> set[str]:
        """Return the names in its /dev/infiniband."""
        return set(self.sh("[ ! -d /dev/infiniband ] || ls /dev/infiniband", container).split())

    def logs(self, container: str = "") -> str:
        path = self._kube.path("Pod", f"{self.name}/log", self.namespace)
        return self._kube.request("GET", path, container=container)

    def delete(self, wait: bool = True) -> None:
        """Delete it. It is gone only once the kubelet has unprepared its claims."""
        self._kube.delete("Pod", self.name, self.namespace)
        if wait:
            self.wait_gone()

    def wait_gone(self) -> None:
        wait_for(
            lambda: not self._kube.find("Pod", self.name, self.namespace),
            lambda: self._expecting("to go"),
        )


def container(name: str, uses: Sequence[str] = (), **fields: Any) -> Json:
    """Return an idle container. It `uses` each "claim", or only one "claim/request" of it."""
    claims = [dict(zip(("name", "request"), each.split("/"), strict=False)) for each in uses]
    return {"name": name, "image": IMAGE, "command": IDLE, "resources": {"claims": claims}} | fields


class Pods:
    """Makes pods in `kube.namespace`."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self._plane = control_plane

    def __getitem__(self, name: str) -> Pod:
        return Pod(self._plane, name)

    def create(
        self,
        *claims: Claim,
        name: str = "",
        templates: Mapping[str, Claim] | None = None,
        annotations: Mapping[str, str] | None = None,
        **spec: Any,
    ) -> Pod:
        """Make a pod without waiting for it; its one container, "main", uses all the claims.

        In the pod a claim goes by its own name, and a template by its key in `templates`.
        `spec` overrides fields of the pod's spec, such as containers or hostNetwork.
        """
        sources = {claim.name: {"resourceClaimName": claim.name} for claim in claims}
        for key, template in (templates or {}).items():
            sources[key] = {"resourceClaimTemplateName": template.name}
        nested = self._plane.release == "1.30"
        defaults = {
            "containers": [container("main", list(sources))],
            "resourceClaims": [
                {"name": key} | ({"source": source} if nested else source)
                for key, source in sources.items()
            ],
            "terminationGracePeriodSeconds": 2,
        }
        name = name or f"pod-{next(_numbers)}"
        metadata = {"name": name, "annotations": annotations}
        self._plane.kube.create({"kind": "Pod", "metadata": metadata, "spec": defaults | spec})
        return self[name]

    def run(self, *claims: Claim, **options: Any) -> Pod:
        """Like `create`, and wait until it runs."""
        return self.create(*claims, **options).wait_running()

    def delete_all(self) -> None:
        """Delete the namespace's pods and wait until they are gone."""
        kube = self._plane.kube
        kube.delete("Pod")
        for pod in kube.items("Pod"):
            self[pod["metadata"]["name"]].wait_gone()


def use_new_namespace(control_plane: ControlPlane, name: str = "", **labels: str) -> str:
    """Make a namespace in which pods can be created at once, and make it the client's default."""
    kube, name = control_plane.kube, name or f"test-{next(_numbers)}"
    kube.apply({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    kube.namespace = name
    account = {"kind": "ServiceAccount", "metadata": {"name": "default"}}
    kube.apply(account | {"automountServiceAccountToken": False})
    return name
