"""Is `make test-one`: builds and fetches what one test needs, and runs it in a lab."""

import contextlib
import io
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from lab import metadata, suite, tools
from lab.isolation import PYTHON, exit_with
from lab.util import BUILD, ROOT, LabError

USAGE = "name a test, as in T=test_base, T=test_base::CASE or T=tests/e2e/test_pods.py::NAME"


def make(*words: str) -> None:
    jobs = [] if " -j" in f" {os.environ.get('MAKEFLAGS')}" else [f"-j{os.cpu_count()}"]
    if subprocess.call(["make", "--silent", *jobs, *words], cwd=ROOT, close_fds=False):
        raise LabError("the build failed")


def enter(releases: set[str], *argv: str) -> NoReturn:
    program = str(ROOT / "tests/lab/enter")
    os.execv(program, [program, ",".join(sorted(releases)) or "none", *argv])


def folders_for(source: Path) -> set[str]:
    """Return the folders whose code a unit test can reach: what it includes, and so on."""
    aids = [each for each in source.parent.glob("*.[ch]") if not each.name.startswith("test_")]
    folders, unread = {"tests/unit"}, [source, *aids]
    while unread:
        included = re.findall(r'^#include "(.+)/', unread.pop().read_text(), re.MULTILINE)
        for folder in set(included) - folders:
            folders.add(folder)
            unread += (ROOT / folder).glob("*.[ch]")
    return folders


@dataclass(eq=False)  # pytest hashes its plugins
class Needs:
    """A pytest plugin that notes what the selected tests need from outside the lab."""

    releases: set[str] = field(default_factory=set)
    debian: bool = False  # A release brings these programs along.
    containerd_2: bool = False
    prometheus: bool = False
    lldpd: bool = False
    metadata_reader: bool = False
    example: bool = False

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            source = item.path.read_text()
            if item.get_closest_marker("skip"):
                continue
            if "control_plane" in item.fixturenames:
                params = item.callspec.params if hasattr(item, "callspec") else {}
                self.releases.add(params.get("release", tools.MAIN))
            # A file that starts clusters itself may start any release that it names.
            if re.search(r"ControlPlane\(|start_apiserver\([^)]|lab/demo|lab/shell", source):
                named = {each for each in tools.RELEASES if f'"{each}"' in source}
                self.releases |= {tools.MAIN, *named}
            self.debian |= "tools.debian(" in source
            self.containerd_2 |= "tools.containerd(" in source
            self.prometheus |= "tools.prometheus(" in source
            self.lldpd |= "lab.lldp import" in source
            self.metadata_reader |= "metadata.reader(" in source
            self.example |= 'BUILD / "minimal-driver"' in source


def needs_of(arguments: list[str]) -> Needs:
    import pytest  # slow to load, and of no use to a unit test

    needs, output = Needs(), io.StringIO()
    with contextlib.redirect_stdout(output):
        status = pytest.main(["--collect-only", "--quiet", *arguments], plugins=[needs])
    if status:
        raise LabError(f"cannot select {' '.join(arguments)}:\n{output.getvalue().strip()}")
    return needs


def run_cases(name: str, cases: str) -> int:
    """Run inside the lab. A pattern that matches no case is a failure."""
    os.environ["CMOCKA_TEST_FILTER"] = cases
    return int(suite.run_unit_program(BUILD / "unit" / name)["failed"] > 0)


def main(test: str, *options: str) -> int:
    path, _, cases = test.partition("::")
    source = ROOT / "tests/unit" / f"{Path(path).stem}.c"
    if path.endswith(".py"):
        if not (ROOT / path).resolve().is_relative_to(ROOT / "tests/e2e"):
            raise LabError(f"{path} is not in tests/e2e/; {USAGE}")
        tools.parse_releases("main")  # a wrong K8S is refused before anything is built
        needs = needs_of([test, *options])
        make("all", *(["example"] if needs.example else []))
        if needs.debian:
            tools.debian()
        if needs.containerd_2:
            tools.containerd(tools.FIRST_ON_CONTAINERD_2)
        if needs.prometheus:
            tools.prometheus("")
        if needs.lldpd:
            tools.lldpd()
        if needs.metadata_reader:
            metadata.fetch()
        enter(needs.releases, PYTHON, "-m", "pytest", test, *options)
    if not source.name.startswith("test_") or not source.exists():
        raise LabError(f"there is no {source.relative_to(ROOT)}; {USAGE}" if test else USAGE)
    make("unit-programs", f"UNIT={source.stem}", f"FOLDERS={' '.join(folders_for(source))}")
    call = f"one_test.run_cases({source.stem!r}, {cases or '*'!r})"
    enter(set(), PYTHON, "-c", f"from lab import one_test; raise SystemExit({call})")


if __name__ == "__main__":
    exit_with(lambda: main(*sys.argv[1:]))
