"""Follows a guide of the manual from top to bottom."""

import os
import re
import subprocess

from lab import tools
from lab.control_plane import ControlPlane
from lab.util import PATIENCE, ROOT, LabError, run

PROGRAMS = """
    set -o pipefail
    helm() { packaging/helm "$@" ${HELM_FLAGS-}; }
    kubectl() { "$KUBECTL" "$@"; }
"""


def blocks(page: str, language: str) -> list[str]:
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shell(
    plane: ControlPlane, script: str, check: bool = True, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Run commands from the project's root, as the administrator, until one fails.

    The variable HELM_FLAGS is added to each call of helm.
    """
    env = (
        os.environ
        | variables
        | {
            "KUBECACHEDIR": str(plane.folder / "kubectl"),
            "KUBECONFIG": str(plane.admin_kubeconfig),
            "KUBECTL": str(tools.kubernetes(plane.release, "kubectl")),
        }
    )
    argv = ["bash", "-ec", PROGRAMS + script]
    return run(*argv, env=env, cwd=ROOT, check=check, timeout=2 * PATIENCE)


class Guide:
    """`rest` has the blocks of commands that have not been taken yet."""

    def __init__(self, plane: ControlPlane, page: str) -> None:
        self._plane = plane
        self.rest = blocks(page, "sh")

    def take(self, part: str) -> str:
        """Return the next block, which must have `part`."""
        block = self.rest.pop(0)
        if part not in block:
            raise LabError(f"the guide's next step lacks {part!r}:\n{block}")
        return block

    def step(self, part: str, **variables: str) -> str:
        """Run the next block, and return its output."""
        try:
            return shell(self._plane, self.take(part), True, **variables).stdout
        except (LabError, subprocess.TimeoutExpired) as error:
            query = "get", "events", "--all-namespaces", "--field-selector=type=Warning"
            raise LabError(f"{error}\n{self._plane.kubectl(*query).stdout}") from None
