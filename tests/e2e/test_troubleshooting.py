"""docs/troubleshooting.md quotes only messages that the programs have."""

import re

from lab.util import ROOT

ROOMS = ("base", "cdi", "netlink", "nic", "plugin", "settings", "state", "sysfs")


def test_every_quoted_message_is_in_the_source():
    source = "".join(path.read_text() for room in ROOMS for path in (ROOT / room).rglob("*.c"))
    source = re.sub(r'"\s*\n\s*"', "", source).replace('\\"', '"')  # literals that span lines
    source = re.sub(r"%[.*\d]*(?:ll|z)?[sdu]", "…", source)
    _, tables = (ROOT / "docs/troubleshooting.md").read_text().split("## Prepare fails")
    quoted = re.findall(r"^\| `(.*?)` \|", tables, re.MULTILINE)
    assert len(quoted) == len(re.findall(r"^\| (?!Message)", tables, re.MULTILINE)) > 0
    assert [message for message in quoted if message not in source] == []
