"""One running plugin. Times are in milliseconds."""

import contextlib
import json
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import requests

from bench.client import Client, now
from bench.programs import Program, fill
from bench.rails import rails
from lab.claims import Claim, Claims, Request, on_node, opaque
from lab.control_plane import ControlPlane
from lab.hardware import Hardware
from lab.netns import Netns
from lab.plugin import Plugin
from lab.util import PATIENCE, Json, LabError, Service, accepts, scratch

OWN_MOUNTS = ["unshare", "--mount", "--propagation=slave"]  # It sees the runtime's later ones.
WITH_SYS = [*OWN_MOUNTS, "sh", "-c", 'mount --bind "$0" /sys && exec "$@"']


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
        cdi_dir: Path,
        network: Netns,
    ) -> None:
        super().__init__(scratch("log") / f"{node}.log")
        self.cdi_dir = cdi_dir
        self.program, self.name, self.node = program, program.name, node
        self.devices: list[str] = []
        self._plane, self._count = plane, len(hardware.vfs)
        self._registry = kubelet_dir / "plugins_registry"
        self._registry.mkdir(exist_ok=True)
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
        self._argv += [fill(word, values) for word in shlex.split(program.command)]

    @contextlib.contextmanager
    def watch(self) -> Iterator[Iterator[Json]]:
        """Give the events of its slices, beginning with those that exist."""
        plane, own = self._plane, f"spec.nodeName={self.node},spec.driver={self.program.driver}"
        with requests.get(
            plane.server + plane.kube.path("ResourceSlice"),
            {"watch": "true", "fieldSelector": own},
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
        claim = Claims(self._plane.kube).create(Request(count=count))
        return self._allocate(claim, index, ["nic"] * count, [opaque(config)] if config else [])

    def claim_rails(self, count: int, allocated: bool = False) -> Claim:
        """Make a claim with a request for each rail, and leave it to the scheduler by default."""
        kube, driver, class_name = self._plane.kube, self.program.driver, self.program.device_class
        chosen = {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}
        kube.apply({"kind": "DeviceClass", "metadata": {"name": class_name}, "spec": chosen})
        requests, configs = [], []
        for rail in rails(count):
            parameters = json.loads(fill(self.program.config, rail.words()))
            requests.append({"name": rail.name, "exactly": {"deviceClassName": class_name}})
            configs.append(
                {"requests": [rail.name], "opaque": {"driver": driver, "parameters": parameters}}
            )
        spec = {"devices": {"requests": requests, "config": configs}}
        obj = {"kind": "ResourceClaim", "metadata": {"generateName": "rails-"}, "spec": spec}
        made = kube.create(obj)["metadata"]
        claim = Claim(made["name"], made["namespace"], made["uid"])
        names = [rail.name for rail in rails(count)]
        return self._allocate(claim, 0, names, configs) if allocated else claim

    def _allocate(self, claim: Claim, index: int, names: list[str], configs: list[Json]) -> Claim:
        """Give each of the named requests a device, from that index on."""
        result = {"driver": self.program.driver, "pool": self.node}
        devices = {
            "results": [
                result | {"request": name, "device": self.devices[number % len(self.devices)]}
                for number, name in enumerate(names, index)
            ],
            "config": [each | {"source": "FromClaim"} for each in configs],
        }
        pod = {"resource": "pods", "name": claim.name, "uid": str(uuid.uuid4())}
        status = {"allocation": on_node(self.node, devices), "reservedFor": [pod]}
        self._plane.kube.patch("ResourceClaim", f"{claim.name}/status", {"status": status})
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
        """Return its own, and that of the programs that it has run."""
        own = time.clock_gettime(~self._pid << 3 | 2)  # as clock_getcpuclockid(3) has it
        ticks = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()[13:15]
        return (own + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")) * 1000

    def close(self) -> None:
        self.kill()
        self._disconnect()
