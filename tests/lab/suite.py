"""Runs the unit and end-to-end tests inside a lab, and adds up their results."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from lab.isolation import PYTHON, exit_with
from lab.util import BUILD, ROOT, run


def run_unit_program(program: Path) -> Counter[str]:
    """Count a cmocka program's tests. A crash, a leak or an empty program is a failure."""
    env = {**os.environ, "CMOCKA_MESSAGE_OUTPUT": "STDOUT"}
    try:
        done = run(program, check=False, cwd=ROOT, env=env)
        status, output = done.returncode, done.stdout + done.stderr
    except subprocess.TimeoutExpired as error:
        status, output = 1, f"{error}\n"
    started = len(re.findall(r"\[ RUN      \] ", output))
    passed = len(re.findall(r"\[       OK \] ", output))
    skipped = sum(map(int, re.findall(r"\[  SKIPPED \] (?:\S+: )?(\d+) test\(s\)", output)))
    failed = max(started - passed - skipped, int(status != 0 or not started))
    counts = Counter(passed=passed, failed=failed, skipped=skipped)
    if failed:
        print(f"{output}{program.name} exited with {status}")
    print(f"{program.name}: {summary(counts)}", flush=True)
    return counts


def run_pytest(arguments: list[str]) -> Counter[str]:
    """Count pytest's tests. A run that breaks off is a failure."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        argv = [PYTHON, "-m", "pytest", f"--junitxml={report}", *arguments]
        with subprocess.Popen(argv, cwd=ROOT) as process:
            try:
                process.wait()
            except KeyboardInterrupt:
                process.wait()  # it got the Ctrl-C too, and is summing up
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = {}  # a test whose teardown fails as well is listed twice
    for case in (case for case in cases if case.get("name")):
        tags = {child.tag for child in case}
        outcome = "skipped" if "skipped" in tags else "passed"
        key = case.get("classname"), case.get("name")
        outcomes[key] = "failed" if tags & {"failure", "error"} else outcome
    counts = Counter(outcomes.values())
    if process.returncode and not counts["failed"]:
        counts["failed"] = 1
    return counts


def summary(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def main(arguments: list[str]) -> int:
    """Run everything, or only the pytest tests if the arguments select among them."""
    counts: Counter[str] = Counter()
    selects = any(each.startswith(("-k", "-m")) or "tests/" in each for each in arguments)
    for program in [] if selects else sorted((BUILD / "unit").rglob("test_*")):
        if program.is_file() and os.access(program, os.X_OK):
            counts += run_unit_program(program)
    counts += run_pytest(arguments)
    print(summary(counts))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    exit_with(lambda: main(sys.argv[1:]))
