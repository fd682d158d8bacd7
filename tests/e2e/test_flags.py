"""--help says which commands take each flag, and the others ignore it with a warning."""

import re

import pytest

from lab.daemon import NICDRA
from lab.util import ROOT, run

# The files of plugin/cli that read each command's options.
SOURCES = {
    "run": ["command_run.c"],
    "list": ["command_list.c", "survey.c"],
    "topology": ["command_list.c", "survey.c"],
    "claims": ["command_claims.c"],
    "release": ["command_release.c"],
    "check": ["command_check.c", "check_node.c", "survey.c"],
    "qualify": ["command_qualify.c", "survey.c"],
    "import": ["command_import.c"],
    "status": ["command_status.c", "connect.c"],
    "why": ["command_why.c", "connect.c"],
}


@pytest.fixture(scope="module")
def flags():
    """For each flag, the placeholder of its value and the commands that take it."""
    line = r"^  --([a-z-]+) (\S*) +(?:for ([a-z, ]+): )?"
    found = re.findall(line, run(NICDRA, "--help").stdout, re.M)
    assert len(found) > 20
    return {
        name: (value, set(commands.split(", ") if commands else SOURCES))
        for name, value, commands in found
    }


@pytest.mark.parametrize("command", SOURCES)
def test_help_names_the_flags_that_a_command_reads(flags, command):
    source = "".join((ROOT / "plugin/cli" / name).read_text() for name in SOURCES[command])
    read = {name.replace("_", "-") for name in re.findall(r"options->(\w+)", source)} & set(flags)
    read |= {"log-level", "log-format"}
    if read & {"state-dir", "hook-dir"}:  # Their defaults are made from these.
        read |= {"kubelet-dir", "driver-name"}
    if command == "topology":  # It shares a file with list.
        read -= {"all"}
    assert {name for name, (_, commands) in flags.items() if command in commands} == read


def test_a_command_ignores_the_flags_of_others(flags, tmp_path):
    others = [
        f"--{name}={value.split('|')[0]}" if value else f"--{name}"
        for name, (value, commands) in flags.items()
        if "claims" not in commands and name != "all"
    ]
    assert {"--force", "--node-name=NAME", "--resource-api=v1"} < set(others)
    done = run(NICDRA, "claims", "-o", "json", "--state-dir", tmp_path, *others)
    names = ", ".join(each.split("=")[0] for each in others)
    warning = f"nicdra: warning: {names} do not apply to claims, and are ignored\n"
    assert (done.stdout, done.stderr) == ("[]\n", warning)


def test_only_the_command_line_draws_a_warning(tmp_path):
    words = ["env", "NICDRA_POD_UID=a", NICDRA, "claims", "--state-dir", tmp_path]
    assert run(*words).stderr == ""
    assert "--force does not apply to claims, and is ignored" in run(*words, "--force").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["claims", "--all"], "claims does not take --all"),
        (["check", "-a"], "check does not take --all"),
        (["list", "x"], 'list does not take "x"'),
        (["list", "-o"], "-o needs a value"),
        (["list", "--config"], "--config needs a value"),
        (["list", "-z"], "unknown flag -z"),
        (["list", "--all=yes"], "unknown flag --all=yes"),
        (["lsit"], 'unknown command "lsit"'),
    ],
)
def test_wrong_usage_is_named(words, message):
    done = run(NICDRA, *words, check=False)
    assert (done.returncode, done.stderr) == (2, f"nicdra: {message}; see `nicdra --help`\n")
