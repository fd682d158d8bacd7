"""Where the lab gets its Kubernetes programs, and what it says when it cannot."""

import os
import shutil

import pytest

from lab import tools
from lab.isolation import PYTHON
from lab.util import ROOT, run

ENTER = ROOT / "tests/lab/enter"
NEWEST = max(tools.VERSIONS)


def unpack(folder, version=f"{NEWEST}.9", programs=tools.PROGRAMS):
    """Make programs that say their version as Kubernetes' do."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in programs:
        words = "Client Version:" if name == "kubectl" else "Kubernetes"
        (folder / name).write_text(f"#!/bin/sh\necho '{words} v{version}'\n")
        (folder / name).chmod(0o755)


@pytest.fixture
def env(in_lab, tmp_path):
    """An environment whose cache has Debian's programs and no Kubernetes."""
    cache = tmp_path / "cache"
    for name in ("debian", "containerd-2"):
        (cache / name).mkdir(parents=True)
        (cache / name / ".complete").touch()
    kept = {key: value for key, value in os.environ.items() if not key.startswith("NICDRA_")}
    return kept | {"NICDRA_CACHE": str(cache), "MAKEFLAGS": ""}


def ask(env, expression, **options):
    code = f"from lab import tools; print({expression})"
    return run(PYTHON, "-c", code, env=env, **options).stdout.strip()


def refusal(env, *argv):
    done = run(*argv, env=env, check=False)
    assert (done.returncode != 0, done.stdout) == (True, "")
    [line] = [
        each for each in done.stderr.splitlines() if not each.startswith(("make: ***", "make["))
    ]
    return line


@pytest.mark.parametrize("layout", ["", "bin", "server/bin", "kubernetes/server/bin"])
def test_a_named_folder_may_be_any_level_of_an_unpacked_release(env, tmp_path, layout):
    unpack(tmp_path / "named" / layout)
    env["NICDRA_PROGRAMS"] = str(tmp_path / "named")
    found = ask(env, f"tools.kubernetes('{NEWEST}', 'kubelet')")
    assert found == str(tmp_path / "named" / layout / "kubelet")


def test_each_release_comes_from_the_first_folder_that_has_it(env, tmp_path):
    for name, version in (("a", "1.31.0"), ("b", "1.35.1"), ("c", "1.35.2")):
        unpack(tmp_path / name, version)
    env["NICDRA_PROGRAMS"] = "a::b:c"
    names = "*(tools.kubernetes(each, 'kubectl').parent.name for each in ('1.31', '1.35'))"
    assert ask(env, names, cwd=tmp_path) == "a b"


@pytest.mark.parametrize("name", ["my programs/k8s $HOME", "~/my programs/k8s $HOME", "link"])
@pytest.mark.parametrize("as_user", [False, True], ids=["root", "sudo"])
def test_a_named_folder_reaches_the_lab(env, tmp_path, name, as_user):
    """The folder is below /run, which a lab hides, and the command changes its directory."""
    unpack(tmp_path / "my programs/k8s $HOME")
    (tmp_path / "link").symlink_to("my programs/k8s $HOME")
    sudo = tmp_path / "sudo"  # as forgetful as the real one, which a lab need not have
    sudo.write_text('#!/bin/sh\nexec env -i HOME=/root BECAME_ROOT=1 "$@"\n')
    sudo.chmod(0o755)
    env |= {"NICDRA_PROGRAMS": name, "HOME": str(tmp_path), "PATH": f"{tmp_path}:{env['PATH']}"}
    inner = (
        f"from lab import tools; print(tools.version_of(tools.kubernetes('{NEWEST}', 'kubelet')))"
    )
    outer = f"""import os; from lab import isolation
if {as_user} and "BECAME_ROOT" not in os.environ: os.geteuid = lambda: 1000
isolation.main(["env", "--chdir=/", isolation.PYTHON, "-c", {inner!r}], ["{NEWEST}"])"""
    assert run(PYTHON, "-c", outer, env=env, cwd=tmp_path).stdout == f"{NEWEST}.9\n"


FAULTS = {
    "is not a folder": shutil.rmtree,
    "has no kube-apiserver": lambda folder: (folder / "kube-apiserver").unlink(),
    "lacks kubelet": lambda folder: (folder / "kubelet").unlink(),
    "Permission denied": lambda folder: (folder / "kubectl").chmod(0o644),
    "Exec format error": lambda folder: (folder / "kubelet").write_bytes(b"\x7fELF"),
    "which version": lambda folder: (folder / "kubelet").write_text("#!/bin/sh\n"),
    "but kubelet 1.31": lambda folder: unpack(folder, "1.31.0", ["kubelet"]),
    "has 1.29; the lab runs 1.30 to": lambda folder: unpack(folder, "1.29.3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_folder_is_refused_and_nothing_is_compiled(env, tmp_path, fault):
    unpack(tmp_path / "named")
    FAULTS[fault](tmp_path / "named")
    env["NICDRA_PROGRAMS"] = str(tmp_path / "named")
    line = refusal(env, ENTER, NEWEST, "true")
    assert line.startswith("lab: NICDRA_PROGRAMS: ")
    assert str(tmp_path / "named") in line
    assert fault in line


def test_the_demo_takes_the_newest_release_that_needs_no_compiling(env, tmp_path):
    assert ask(env, "tools.demo_release()") == tools.PACKAGED
    unpack(tmp_path / "named", "1.35.0")
    env["NICDRA_PROGRAMS"] = str(tmp_path / "named")
    assert ask(env, "tools.demo_release()") == "1.35"
    compiled = tmp_path / f"cache/kubernetes-{tools.VERSIONS[NEWEST]}"
    compiled.mkdir()
    assert ask(env, "tools.demo_release()") == "1.35"  # it was left half made
    (compiled / ".complete").touch()
    assert ask(env, "tools.demo_release()") == NEWEST
    assert ask(env | {"NICDRA_K8S": "1.30"}, "tools.demo_release()") == "1.30"


def test_the_demo_says_so_before_it_compiles_anything(env, tmp_path):
    go = tmp_path / "go"
    go.write_text('#!/bin/sh\n[ "$1" = env ] && exec echo go1.99\necho no modules >&2; exit 1\n')
    go.chmod(0o755)
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    build = tmp_path / "build"
    argv = ["make", "-s", "-C", ROOT, "demo", f"K8S={NEWEST}", f"BUILD={build}"]
    done = run(*argv, env=env, check=False)
    assert done.returncode != 0
    assert done.stderr.index("has to be compiled") < done.stderr.index("no modules")
    assert not build.exists()


@pytest.mark.parametrize("target", ["demo", "lab", "test", "test-one", "test-releases", "bench"])
def test_an_unknown_release_gets_one_message(env, tmp_path, target):
    env["HELM"] = shutil.which("true")
    settings = ["K8S=1.3", "T=tests/e2e/test_pods.py", f"BUILD={tmp_path}/build"]
    line = refusal(env, "make", "-s", "--no-print-directory", "-C", ROOT, target, *settings)
    assert line == f"lab: no Kubernetes '1.3' in the lab: use one of {', '.join(tools.VERSIONS)}"
    assert not (tmp_path / "build").exists()


def test_the_bulk_of_the_tests_is_not_run_on_an_old_release(env):
    assert "K8S=1.34 or later" in refusal(env | {"NICDRA_K8S": "1.31"}, ENTER, "all", "true")


def test_a_run_on_a_packaged_release_needs_nothing_compiled(env):
    env["NICDRA_K8S"] = tools.PACKAGED
    assert ask(env, "max(tools.parse_releases('all'))") == tools.PACKAGED
    del env["NICDRA_K8S"]
    compiled = "[each for each in tools.parse_releases('all') if each > tools.PACKAGED]"
    assert ask(env, compiled) == str([NEWEST])
