"""The sweep of faults.py for a daemon on the made-up machine, and a sandbox as its pod."""

import json
from collections.abc import Iterable
from typing import Any

from lab import faults, rich
from lab.daemon import Daemon
from lab.hardware import Nic
from lab.netns import HOST
from lab.runtime import Sandbox
from lab.util import mounts_below


class SandboxSweep(faults.Sweep):
    """`nics` are those to compare on the host. In the pod it compares net1."""

    daemon: Daemon

    def __init__(self, pod: Sandbox, nics: Iterable[Nic], *common: Any) -> None:
        super().__init__(faults.Injector(HOST, faults.build_tool()), *common)
        self.pod, self.nics = pod, list(nics)
        self.daemon.wrapper = [*self.injector.wrapper]
        self.daemon.wrap_hook(self.injector.hook_wrapper)
        pod.run("sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")

    def start_daemon(self) -> None:
        self.daemon.start()

    def start_container(self, cdi_ids: list[str]) -> str:
        self.container = self.pod.try_start(cdi_ids)
        return self.container.error

    def has_state(self, path: str) -> bool:
        return (self.daemon.state_dir / path).exists()

    def host_state(self) -> set[str]:
        daemon = self.daemon
        files = [*daemon.traces(self.claim.uid), *daemon.devinfo_dir.glob("*/*")]
        return {
            *rich.picture(HOST, *(nic.ifname for nic in self.nics)),
            *(f"in the pod: {line}" for line in rich.picture(self.pod)),
            *map(str, [*files, *mounts_below(daemon.state_dir)]),
        }

    def pod_state(self) -> set[str]:
        return {*rich.picture(self.pod, "net1"), json.dumps(self.container.descriptions())}
