"""Reads what the commands that show a node's devices print, with a daemon's flags."""

import json

from lab.daemon import Daemon
from lab.util import Json


def listed(daemon: Daemon, **config: object) -> dict[str, Json]:
    """Return what `nicdra list --all` says of each device, after setting the config if given."""
    if config:
        daemon.configure(config)
    found = json.loads(daemon.command("list", "--all", "-o", "json").stdout)
    return {each["name"]: each for each in found}


def checked(daemon: Daemon, subject: str) -> str:
    """Return the findings of `nicdra check` about a subject, a line of "verdict: text" each."""
    found = json.loads(daemon.command("check", "-o", "json", check=False).stdout)
    lines = [f"{each['verdict']}: {each['text']}" for each in found if each["subject"] == subject]
    return "\n".join(lines)
