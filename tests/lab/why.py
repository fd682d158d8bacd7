"""Runs `nicdra why`, and holds every answer to the exit status that its manual gives."""

import json
import re
import subprocess
from dataclasses import dataclass

from lab.control_plane import ControlPlane
from lab.daemon import NICDRA
from lab.pods import Pod
from lab.util import ROOT, Json, LabError, run, wait_for


def documented() -> dict[str, int]:
    """Return the exit status of each verdict in docs/why.md."""
    page = (ROOT / "docs/why.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (\d) \|", page, re.MULTILINE)
    return {name: int(status) for name, status in rows}


@dataclass
class Answer:
    document: Json

    @property
    def verdict(self) -> str:
        return self.document["verdict"]

    @property
    def summary(self) -> str:
        return self.document["summary"]

    @property
    def evidence(self) -> str:
        return "\n".join(self.document["evidence"])


class Why:
    """Asks as a service account of the present namespace, once that may read its pods."""

    def __init__(self, plane: ControlPlane, account: str) -> None:
        kube = plane.kube
        path = kube.path("ServiceAccount", f"{account}/token")
        token = kube.request("POST", path, {"spec": {}})["status"]["token"]
        self._kubeconfig = plane.write_kubeconfig(f"why-{account}", {"token": token})
        nobody = Pod(plane, "nobody")
        wait_for(lambda: "has no pod" in self.run(nobody).stderr, "the role to take effect")

    def run(self, pod: Pod, *flags: str) -> subprocess.CompletedProcess[str]:
        where = ["--kubeconfig", str(self._kubeconfig), "-n", pod.namespace]
        return run(NICDRA, "why", *where, pod.name, *flags, check=False)

    def ask(self, pod: Pod) -> Answer:
        done = self.run(pod, "-o", "json")
        answer = Answer(json.loads(done.stdout or "{}"))
        if not done.stdout or done.returncode != documented()[answer.verdict]:
            raise LabError(f"why exited with {done.returncode}: {done.stdout}{done.stderr}")
        return answer

    def __call__(self, pod: Pod, verdict: str) -> Answer:
        """Ask once, and expect that verdict."""
        answer = self.ask(pod)
        if answer.verdict != verdict:
            raise LabError(f"expected {verdict}: {json.dumps(answer.document, indent=2)}")
        return answer

    def refused(self, pod: Pod, verdict: str) -> Answer:
        """Wait until the scheduler has turned the pod away, and then expect that verdict."""

        def tried() -> bool:
            return any(each["type"] == "PodScheduled" for each in pod.status.get("conditions", []))

        wait_for(tried, f"the scheduler to try {pod.name}")
        if node := pod.get()["spec"].get("nodeName"):
            raise LabError(f"the scheduler gave {pod.name} the node {node}")
        return self(pod, verdict)

    def wait(self, pod: Pod, verdict: str, text: str = "") -> Answer:
        """Ask until the answer has that verdict, and that text somewhere."""

        def given() -> Answer | None:
            answer = self.ask(pod)
            found = answer.verdict == verdict and text in answer.summary + answer.evidence
            return answer if found else None

        return wait_for(given, lambda: f"{verdict} with {text!r}, and not:\n{self.run(pod).stdout}")
