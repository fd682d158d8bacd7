"""One running plugin. Times are in milliseconds."""

import contextlib
import json
import re
import shlex
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import requests

from bench.client import Client, now
from bench.programs import Program
from lab.claims import Claim, Claims, Request, on_node, opaque
from lab.control_plane import ControlPlane
from lab.hardware import Hardware
from lab.netns import Netns
from lab.plugin import Plugin
from lab.util import PATIENCE, Json, LabError, Service, accepts, scratch

WITH_SYS = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys && exec "$@"']


def timed(action: Callable[[], object]) -> float:
    start = now()
    action()
    return now() - start


class Contender(Service):
    """Its state is in `kubelet_dir`. Its CDI folder and log are on a tmpfs, as /run is."""

    def __init__(
        self,
        program: Program,
        plane: ControlPlane,
        node: str,
        kubeconfig: Path,
        hardware: Hardware,
        kubelet_dir: Path,
        network: Netns,
    ) -> None:
        self.cdi_dir = scratch("cdi")
        super().__init__(self.cdi_dir / f"{node}.log")
        self.program, self.name, self.node = program, program.name, node
        self.devices: list[str] = []
        self._plane, self._count = plane, len(hardware.vfs)
        self._registry = kubelet_dir / "plugins_registry"
        self._registry.mkdir()
        self._client: Client | None = None
        values = {
            "node": node,
            "kubeconfig": kubeconfig,
            "kubelet": kubelet_dir,
            "cdi": self.cdi_dir,
            "sys": hardware.sys,
            "dev": hardware.dev,
            "devices": self._count,
        }
        self._argv = [*network.enter, *([*WITH_SYS, str(hardware.sys)] * program.reads_sys)]
        for word in shlex.split(program.command):
            self._argv.append(re.sub(r"{(\w+)}", lambda it: str(values.get(it[1], it[0])), word))

    @contextlib.contextmanager
    def watch(self) -> Iterator[Iterator[Json]]:
        """Give the events of its node's slices, beginning with those that exist."""
        plane = self._plane
        with requests.get(
            plane.server + plane.kube.path("ResourceSlice"),
            {"watch": "true", "fieldSelector": f"spec.nodeName={self.node}"},
            headers={"Authorization": f"Bearer {plane.admin_token}"},
            verify=str(plane.ca),
            stream=True,
            timeout=PATIENCE,
        ) as reply:
            reply.raise_for_status()
            yield map(json.loads, filter(None, reply.iter_lines(chunk_size=None)))

    def start(self) -> float:
        """Start it, and return the time until it is registered and all its VFs are published."""
        with self.watch() as events:
            start = now()
            self.launch()
            self.register()
            self.await_devices(events)
            return now() - start

    def launch(self) -> None:
        try:
            self.spawn(self._argv)
        except OSError as error:
            raise LabError(f"cannot start {self.name}: {error}") from None

    def register(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (found := [each for each in self._registry.iterdir() if accepts(each)]):
            if not self.running or time.monotonic() > deadline:
                raise LabError(f"{self.name} did not register:\n{self.tail()}")
            time.sleep(0.002)  # wait_for backs off, which would add to the figure
        plugin = Plugin(Path(), found[0])
        self._endpoint = Path(plugin.get_info()["endpoint"])
        self._disconnect()
        plugin.notify(True)

    @property
    def client(self) -> Client:
        self._client = self._client or Client(self.name, self._endpoint)
        return self._client

    def _disconnect(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def await_devices(self, events: Iterator[Json]) -> None:
        slices = {}
        with contextlib.suppress(requests.ConnectionError):
            for event in events:
                slice_ = event["object"]
                listed = slice_["spec"].get("devices") if event["type"] != "DELETED" else None
                slices[slice_["metadata"]["name"]] = [each["name"] for each in listed or []]
                if sum(map(len, slices.values())) >= self._count:
                    self.devices = sorted(name for names in slices.values() for name in names)
                    return
        raise LabError(f"{self.name} did not publish {self._count} devices:\n{self.tail()}")

    def claim(self, index: int, config: Json | None = None, count: int = 1) -> Claim:
        """Make a new claim on some of its devices, as the scheduler leaves it for a pod."""
        kube = self._plane.kube
        claim = Claims(kube).create(Request(count=count))
        names = [self.devices[(index + each) % len(self.devices)] for each in range(count)]
        result = {"request": "nic", "driver": self.program.driver, "pool": self.node}
        devices = {
            "results": [result | {"device": name} for name in names],
            "config": [opaque(config, source="FromClaim")] if config else [],
        }
        pod = {"resource": "pods", "name": claim.name, "uid": str(uuid.uuid4())}
        status = {"allocation": on_node(self.node, devices), "reservedFor": [pod]}
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": status})
        return claim

    def await_status(self, claim: Claim) -> None:
        claims = Claims(self._plane.kube)
        self.wait_until(lambda: claims.status(claim.name).get("devices"), "it wrote a status")

    @property
    def _pid(self) -> int:
        if not self.process or not self.running:
            raise LabError(f"{self.name} has ended:\n{self.tail()}")
        return self.process.pid

    def _figure(self, file: str, key: str) -> int:
        words = Path(f"/proc/{self._pid}/{file}").read_text().split()
        return int(words[words.index(f"{key}:") + 1])

    def memory(self) -> tuple[float, float]:
        """Return its anonymous and its resident memory, in MiB."""
        anonymous, resident = (self._figure("smaps_rollup", key) for key in ("Anonymous", "Rss"))
        return anonymous / 1024, resident / 1024

    def reads(self) -> int:
        """Return how many read calls it has made."""
        return self._figure("io", "syscr")

    def cpu_time(self) -> float:
        return time.clock_gettime(~self._pid << 3 | 2) * 1000  # as clock_getcpuclockid(3) has it

    def close(self) -> None:
        self.kill()
        self._disconnect()
        shutil.rmtree(self.cdi_dir, ignore_errors=True)
