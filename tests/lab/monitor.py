"""Notices what is taken from a network namespace, even if it is put back at once."""

import contextlib
import subprocess
from collections.abc import Iterator

from lab.netns import Netns
from lab.util import scratch, wait_for


@contextlib.contextmanager
def removals(netns: Netns) -> Iterator[list[str]]:
    """Give a list that afterwards has each link, address, route and rule that was removed.

    A link that goes down for a moment shows too, since it loses its link-local address.
    """
    log = scratch("monitor") / "log"
    found: list[str] = []
    argv = [*netns.enter, "ip", "-oneline", "monitor", "link", "address", "route", "rule"]

    def has_heard(marker: str) -> bool:
        netns.batch([f"route {verb} blackhole {marker} table 250" for verb in ("add", "delete")])
        return marker in log.read_text()

    with log.open("w") as output, subprocess.Popen(argv, stdout=output) as monitor:
        try:
            wait_for(lambda: has_heard("203.0.113.1"), "ip monitor to listen")
            yield found
            wait_for(lambda: has_heard("203.0.113.2"), "ip monitor to catch up")
        finally:
            monitor.kill()
    lines = log.read_text().splitlines()
    found += [line for line in lines if "Deleted" in line and "table 250" not in line]
