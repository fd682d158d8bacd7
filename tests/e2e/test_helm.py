"""Which Helm the tests get, and what `make test` does where there is none."""

import shutil

import pytest

from lab.isolation import PYTHON
from lab.kind.chart import HELM, MAKE
from lab.util import ROOT, run

BASICS = "bash comm env find flock make mkdir realpath rm sed sort touch"


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def env(tmp_path):
    """An empty cache, and a PATH with no Helm, micromamba or Go on which no package is missing."""
    for name in BASICS.split():
        (tmp_path / name).symlink_to(shutil.which(name))
    script(tmp_path / "dpkg-query", 'shift 3; printf "installed %s\\n" "$@"')
    return {"PATH": str(tmp_path), "NICDRA_CACHE": str(tmp_path / "cache")}


@pytest.mark.parametrize(
    ("version", "used"), [("v3.17.4", False), ("v3.18.0", True), ("v3.20", True), ("v4.0.1", True)]
)
def test_a_helm_on_the_path_is_used_unless_too_old(env, tmp_path, version, used):
    script(tmp_path / "helm", f"echo {version}")
    done = run(HELM, "version", env=env, check=False)
    assert (done.returncode, done.stdout) == ((0, f"{version}\n") if used else (1, ""))


@pytest.mark.parametrize("fetcher", [None, "micromamba", "go"])
@pytest.mark.parametrize(
    ("settings", "goes_on"), [({}, True), ({"CI": "true"}, False), ({"HELM": "/no/helm"}, False)]
)
def test_make_goes_on_without_helm_unless_it_is_required(env, tmp_path, fetcher, settings, goes_on):
    if fetcher:
        script(tmp_path / fetcher, "exit 1")
    done = run(*MAKE, "packaging-tools", env=env | settings, check=False)
    assert (done.returncode == 0, "will be skipped" in done.stderr) == (goes_on, goes_on)
    assert run(HELM, "--which", env=env).stdout == ""


@pytest.mark.parametrize("name", ["helm", "my-helm"])
def test_the_choice_is_handed_to_sudo(env, tmp_path, name):
    helm = script(tmp_path / name, "echo v3.19.0")
    script(tmp_path / "sudo", 'printf "%s\\n" "$@"')
    env |= {"PYTHONPATH": str(ROOT / "tests")} | ({} if name == "helm" else {"HELM": name})
    code = "import os; from lab import isolation; os.geteuid = lambda: 1000; isolation.main([])"
    assert f"HELM={helm}" in run(PYTHON, "-B", "-c", code, env=env).stdout.splitlines()
