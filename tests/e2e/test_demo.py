"""The demo and the lab's shell, each in a lab of its own inside the tests' lab."""

import re

import pytest

from lab import tools
from lab.util import ROOT, run


@pytest.mark.parametrize("target", ["1.30", tools.MAIN])
def test_the_demo_runs_to_its_end(in_lab, target):
    output = run(ROOT / "tests/lab/demo", target).stdout
    assert re.findall(r"^\[(\d+)/10\]", output, re.MULTILINE) == [str(n) for n in range(1, 11)]
    assert f"Kubernetes {target}." in output
    assert len(re.findall(r"[12] packets received", output)) == 2
    held = re.findall(r" holds (\S+)", output)
    assert len(set(held)) == 3
    assert re.findall(r"(\S+) is free again", output) == held
    fault = "its PF's link ens1f0 has no carrier"
    assert len(re.findall(f"Warning +DeviceUnhealthy .*: {fault}", output)) == 2
    assert re.search(f"why trainer-0\n +Unhealthy: .*{fault}", output)
    if target != "1.30":
        assert f"Healthy=False Unhealthy {fault}" in output
        assert re.search(f"why trainer-1\n +DeadRail: .*{fault}", output)


def test_the_shell_has_kubectl_and_nicdra(in_lab):
    script = "kubectl get nodes -o name; nicdra list | grep -c ^pci-; exit 7"
    done = run(ROOT / "tests/lab/shell", tools.MAIN, input=script, check=False)
    assert (done.stdout.split()[-2:], done.returncode) == (["node/node-a", "8"], 7), done.stderr


def test_an_unknown_release_is_refused(in_lab):
    done = run(ROOT / "tests/lab/demo", "1.29", check=False)
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert "1.29" in line
    assert "1.30, 1.31" in line
