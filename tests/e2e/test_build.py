"""What a contributor relies on: incremental builds, compile_commands.json and `make test-one`."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from lab import one_test, tools
from lab.isolation import PYTHON
from lab.util import BUILD, ROOT, run

ENV = {"PATH": os.environ["PATH"]}  # without the settings of the make that runs the tests
LIBRARY = "build/libshared.a"


def make(folder, *words, check=True):
    return run("make", *words, cwd=folder, env=ENV, check=check)


@pytest.fixture
def tree(tmp_path):
    """The real Makefile, and a library of two small files that it has built."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "base").mkdir()
    for name in ("one", "two"):
        (tmp_path / f"base/{name}.h").write_text(f"extern int {name};\n")
        (tmp_path / f"base/{name}.c").write_text(f'#include "base/{name}.h"\nint {name};\n')
    make(tmp_path, LIBRARY)
    return tmp_path


def members(tree):
    make(tree, LIBRARY)
    assert make(tree, "--question", LIBRARY, check=False).returncode == 0
    return run("ar", "t", tree / LIBRARY).stdout.split()


def test_a_renamed_source_replaces_its_object(tree):
    (tree / "base/two.c").rename(tree / "base/other.c")  # which keeps its time
    assert members(tree) == ["one.o", "other.o"]


def test_a_source_leaves_the_library_and_comes_back(tree):
    (tree / "base/two.c").rename(tree / "aside")
    assert members(tree) == ["one.o"]
    (tree / "aside").rename(tree / "base/two.c")
    assert members(tree) == ["one.o", "two.o"]


def test_a_renamed_header_fails_only_until_its_includes_follow(tree):
    (tree / "base/two.h").rename(tree / "base/other.h")
    assert "base/two.h: No such file" in make(tree, LIBRARY, check=False).stderr
    (tree / "base/two.c").write_text('#include "base/other.h"\nint two;\n')
    assert members(tree) == ["one.o", "two.o"]


def test_a_unit_program_goes_with_its_source(tree):
    for name in ("tests/unit/test_kept.c", "build/unit/test_kept", "build/unit/test_gone"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    make(tree, "unit-programs", "MAKE=true")  # builds none
    assert [path.name for path in tree.glob("build/unit/*")] == ["test_kept"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout") / "nicdra"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build*", BUILD.name))
    return copy


def c_files(checkout, pattern):
    paths = (path.relative_to(checkout) for path in checkout.rglob(pattern))
    return sorted(str(path) for path in paths if path.parts[0] != "build")


def user_space_sources(checkout):
    """The VM lab's kernel module compiles only against its guest's headers."""
    return [each for each in c_files(checkout, "*.c") if "tests/lab/vm/module/" not in each]


def test_compile_commands_cover_every_source(checkout):
    make(checkout, "compile_commands.json", r"CPPFLAGS=-DTEXT=\"a\\\\b\"")
    entries = json.loads((checkout / "compile_commands.json").read_text())
    assert [each["file"] for each in entries] == user_space_sources(checkout)
    assert {each["directory"] for each in entries} == {str(checkout)}
    commands = {each["file"]: shlex.split(each["command"]) for each in entries}
    # These need a generated header, libnl's headers and the quoted version.
    for name in ("plugin/kubelet/dra.c", "netlink/socket.c", "plugin/cli/main.c"):
        assert r'-DTEXT="a\\b"' in commands[name]
        run(*commands[name], "-fsyntax-only", cwd=checkout)
    assert "/compile_commands.json" in (ROOT / ".gitignore").read_text().splitlines()


def test_every_c_file_is_linted(checkout):
    lines = make(checkout, "--dry-run", "lint-c").stdout.splitlines()
    linted = [line.split()[-1] for line in lines if line.startswith("echo LINT ")]
    assert linted == user_space_sources(checkout)
    assert lines[-1].split()[3:] == c_files(checkout, "*.[ch]")


def test_every_source_of_the_programs_is_built(checkout):
    goals = ("all", "example", "build/nicdra-guard")
    lines = make(checkout, "--dry-run", *goals).stdout.splitlines()
    built = {line.split()[-1] for line in lines if line.startswith("echo CC ")}
    assert {each for each in c_files(checkout, "*.c") if not each.startswith("tests/")} <= built


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("test_style_checks.py", ([], False, False)),
        ("test_demo.py", (["1.30", tools.MAIN], False, False)),
        (
            "test_minimal_driver.py::test_a_pod_gets_its_device_and_gives_it_back[1.30]",
            (["1.30"], False, True),
        ),
        (
            "test_minimal_driver.py::test_it_publishes_the_hosts_devices",
            ([tools.MAIN], False, True),
        ),
        ("test_metrics.py::test_alerts_fire_when_they_should", ([], True, False)),
    ],
)
def test_one_test_fetches_what_it_needs(test, expected):
    code = f"""from lab import one_test
needs = one_test.needs_of(["tests/e2e/{test}"])
print(repr((sorted(needs.releases), needs.prometheus, needs.example)))"""
    assert run(PYTHON, "-c", code, cwd=ROOT).stdout == f"{expected}\n"


def test_one_unit_test_builds_the_folders_that_it_reaches():
    unit = ROOT / "tests/unit"
    assert "plugin/kubelet" not in one_test.folders_for(unit / "test_workers.c")
    reached = one_test.folders_for(unit / "test_kubelet_plugin.c")
    assert {"plugin/kubelet", "plugin/model", "base"} <= reached


@pytest.mark.skipif(not (BUILD / "unit/test_workers").exists(), reason="test_workers is not built")
@pytest.mark.parametrize(
    ("cases", "status", "summary"),
    [("the_limit_*", 0, "2 passed, 0 failed"), ("no_such_case", 1, "0 passed, 1 failed")],
)
def test_one_unit_test_runs_the_named_cases(cases, status, summary, capsys, monkeypatch):
    monkeypatch.setenv("CMOCKA_TEST_FILTER", "")  # so that it is put back
    assert one_test.run_cases("test_workers", cases) == status
    assert capsys.readouterr().out.endswith(f"test_workers: {summary}\n")


@pytest.mark.parametrize("test", ["", "test_nothing", "tests/e2e/test_docs.py::test_nothing"])
def test_one_test_that_does_not_exist_is_an_error(test):
    done = run(PYTHON, "-m", "lab.one_test", test, cwd=ROOT, check=False)
    assert done.returncode == 1
    assert done.stderr.count("lab: ") == 1
    assert (Path(test).name or "name a test") in done.stderr
