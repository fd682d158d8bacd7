"""docs/troubleshooting.md, and `nicdra why`, quote only messages that the programs have."""

import re

from lab.util import ROOT
from lab.why import documented

ROOMS = ("base", "cdi", "netlink", "nic", "plugin", "settings", "state", "sysfs")
PAGE = ROOT / "docs/troubleshooting.md"
SORTER = ROOT / "plugin/fleet/why_prepare.c"


def messages():
    paths = [path for room in ROOMS for path in (ROOT / room).rglob("*.c") if path != SORTER]
    source = "".join(path.read_text() for path in paths)
    source = re.sub(r'"\s*\n\s*"', "", source).replace('\\"', '"')  # literals that span lines
    return re.sub(r"%[.*\d]*(?:ll|z)?[sdu]", "…", source)


def test_every_quoted_message_is_in_the_source():
    source = messages()
    _, tables = PAGE.read_text().split("## Prepare fails")
    quoted = re.findall(r"^\| `(.*?)` \|", tables, re.MULTILINE)
    assert len(quoted) == len(re.findall(r"^\| (?!Message)", tables, re.MULTILINE)) > 0
    assert [message for message in quoted if message not in source] == []


def test_why_sorts_failures_by_words_that_the_daemon_has():
    source = messages()
    words = re.findall(
        r'^\t\{ "(.*)", VERDICT_', SORTER.read_text().replace('\\"', '"'), re.MULTILINE
    )
    assert words
    assert [each for each in words if each not in source] == []


def test_every_verdict_has_a_remedy():
    rows = re.findall(r"^\| (`[A-Z].*?) \|", PAGE.read_text().split("\n## ")[0], re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(rows))) == sorted(documented())
