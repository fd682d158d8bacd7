"""Network namespaces, and the state of the links in them."""

import json
import subprocess
from typing import Any

from lab.util import Arg, Json, LabError, run


def hold(*launcher: Arg) -> subprocess.Popen[bytes]:
    """Start an idle process under `launcher`, and return once the launcher has done its work."""
    argv = [*map(str, launcher), "sh", "-c", "echo; exec sleep inf"]
    process = subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
    )
    assert process.stdout
    with process.stdout:
        if not process.stdout.readline():
            raise LabError(f"{argv[0]} exited with {process.wait()}")
    return process


class Netns:
    """The node's own network namespace, or with a `pid` that process's."""

    def __init__(self, pid: int | None = None) -> None:
        self.pid = pid
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []

    def run(self, *argv: Arg, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run one of the machine's programs in the namespace."""
        return run(*self.enter, *argv, **options)

    def ip(self, *argv: Arg) -> list[Json]:
        """Run `ip -json -details ...` and return what it prints, if anything."""
        return json.loads(self.run("ip", "-json", "-details", *argv).stdout or "[]")

    def sysctl(self, path: str) -> str:
        """Read a file below /proc/sys/net."""
        return self.run("cat", f"/proc/sys/net/{path}").stdout.strip()

    def batch(self, commands: list[str]) -> None:
        """Run many `ip` commands in one process."""
        if commands:
            self.run("ip", "-batch", "-", input="\n".join(commands) + "\n")

    def links(self) -> dict[str, Json]:
        """Return each link, with its addresses under "addr_info", by name."""
        return {link["ifname"]: link for link in self.ip("address")}

    def addresses(self, link: str) -> list[str]:
        """Return a link's global addresses, with their prefix lengths."""
        found = self.links()[link]["addr_info"]
        return [
            f"{each['local']}/{each['prefixlen']}" for each in found if each["scope"] == "global"
        ]


HOST = Netns()


class NewNetns(Netns):
    """A fresh namespace, held by a process until `close`."""

    def __init__(self) -> None:
        self._holder = hold("unshare", "--net")
        super().__init__(self._holder.pid)
        self.ip("link", "set", "lo", "up")

    def close(self) -> None:
        self._holder.kill()
        self._holder.wait()
