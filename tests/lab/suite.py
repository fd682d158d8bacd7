"""Runs the unit and end-to-end tests inside a lab, and adds up their results."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from xml.etree import ElementTree

from lab import turns
from lab.isolation import PYTHON, exit_with
from lab.util import BUILD, COMMON, ROOT, LabError, run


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


def _count(report: Path, status: int) -> Counter[str]:
    """Count the tests in pytest's report. A run that breaks off is a failure."""
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = {}  # a test whose teardown fails as well is listed twice
    for case in (case for case in cases if case.get("name")):
        tags = {child.tag for child in case}
        outcome = "skipped" if "skipped" in tags else "passed"
        key = case.get("classname"), case.get("name")
        outcomes[key] = "failed" if tags & {"failure", "error"} else outcome
    counts = Counter(outcomes.values())
    if status and not counts["failed"]:
        counts["failed"] = 1
    return counts


def run_pytest(arguments: list[str]) -> Counter[str]:
    """Run pytest in this lab, and count its tests."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        argv = [PYTHON, "-m", "pytest", f"--junitxml={report}", *arguments]
        with subprocess.Popen(argv, cwd=ROOT) as process:
            try:
                process.wait()
            except KeyboardInterrupt:
                process.wait()  # it got the Ctrl-C too, and is summing up
        return _count(report, process.returncode)


def run_pytest_in_labs(arguments: list[str], labs: int) -> Counter[str]:
    """Share pytest's tests out among new labs, which run side by side, and count them."""
    COMMON.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=COMMON) as folder, ThreadPoolExecutor(labs) as pool:

        def one(number: int) -> Counter[str]:
            report = Path(folder, f"report-{number}.xml")
            argv = [str(ROOT / "tests/lab/enter"), "none", PYTHON, "-m", "pytest"]
            argv += [f"--junitxml={report}", "-o", "console_output_style=classic", *arguments]
            env = {**os.environ, turns.VARIABLE: folder}
            with subprocess.Popen(
                argv, cwd=ROOT, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
            ) as process:
                for line in process.stdout or ():
                    os.write(sys.stdout.fileno(), b"[%d] %b" % (number, line))
            return _count(report, process.returncode)

        runs = [pool.submit(one, number + 1) for number in range(labs)]
        with contextlib.suppress(KeyboardInterrupt):  # they get the Ctrl-C too, and sum up
            wait(runs)
        return sum((each.result() for each in runs), Counter())


def summary(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def main(arguments: list[str]) -> int:
    """Run everything, or only the pytest tests if the arguments select among them."""
    counts: Counter[str] = Counter()
    selects = any(each.startswith(("-k", "-m")) or "tests/" in each for each in arguments)
    labs = os.environ.get("NICDRA_LABS") or ("1" if selects else "2")
    if not re.fullmatch(r"[1-9]\d?", labs):
        raise LabError(f"NICDRA_LABS is {labs!r}, and must be a number from 1 to 99")
    for program in [] if selects else sorted((BUILD / "unit").rglob("test_*")):
        if program.is_file() and os.access(program, os.X_OK):
            counts += run_unit_program(program)
    counts += run_pytest(arguments) if labs == "1" else run_pytest_in_labs(arguments, int(labs))
    print(summary(counts))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    exit_with(lambda: main(sys.argv[1:]))
