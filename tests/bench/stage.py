"""What one row of the benchmark runs on. All that it makes ends with it."""

import contextlib
import itertools
import json
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.contender import Contender
from bench.programs import NICDRA, Program
from lab import manifests, node
from lab.control_plane import ControlPlane
from lab.hardware import Hardware
from lab.netns import HOST, Netns, NewNetns
from lab.tree import write
from lab.util import NODE, NODE_ADDRESS, LabError, run, scratch, unmount_below, wait_for

NRI_SOCKET = Path("/var/run/nri/nri.sock")
_numbers = itertools.count()


@dataclass(frozen=True)
class Sizes:
    calls: int = 200
    vm_calls: int = 100
    rounds: int = 5
    burst: int = 110  # a kubelet's most pods
    devices: int = 112  # a plugin that writes one slice can publish 128
    many_devices: int = 256
    prepared: int = 1000
    scale: tuple[int, int] = (1024, 10240)
    attaches: int = 200
    claim_sizes: tuple[int, ...] = (8, 16)  # for the hook, besides one device
    large_attaches: int = 20
    pods: int = 60
    deletions: int = 20
    carrier_seconds: float = 1
    fleet: int = 100
    status_nodes: int = 5000
    dumps: tuple[int, ...] = (625, 1250, 2500, 5000)  # networks to import
    idle_seconds: float = 600
    pause: float = 1  # scales the pauses that let background work end


@contextlib.contextmanager
def disk_folder(parent: Path) -> Iterator[Path]:
    """Give a new folder below `parent`, by a path that is short enough to hold sockets."""
    parent.mkdir(parents=True, exist_ok=True)
    if (kind := run("stat", "-f", "-c", "%T", parent).stdout.strip()) in ("tmpfs", "ramfs"):
        raise LabError(f"{parent} is on a {kind}, where a sync is free: set BUILD to a disk")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        short = scratch("disk")
        run("mount", "--bind", folder, short)
        try:
            yield short
        finally:
            unmount_below(short)


class Stage(contextlib.ExitStack):
    """`baseline` is the one of `programs` that is an earlier nicdra. `ours` has it and today's."""

    def __init__(
        self,
        plane: ControlPlane,
        disk: Path,
        programs: Sequence[Program],
        sizes: Sizes | None = None,
        baseline: Program | None = None,
    ) -> None:
        super().__init__()
        self.plane = plane
        self.disk = disk
        self.programs = programs
        self.sizes = sizes or Sizes()
        self.baseline = baseline
        self.ours = [NICDRA, baseline] if baseline else [NICDRA]
        self.peers = [each for each in programs if each not in self.ours]
        self._accounts = {NICDRA.name: (manifests.USER, plane.plugin_kubeconfig)}
        self._runtime: node.Node | None = None
        self.callback(self._tidy)

    def _tidy(self) -> None:
        self.plane.kube.delete("ResourceSlice")
        for each in self.programs:
            self.plane.kube.delete("DeviceClass", each.device_class)
        self.forget_requests()

    def inner(self) -> "Stage":
        """Return a stage like this one, for a part of a row that needs other hardware."""
        return Stage(self.plane, self.disk, self.programs, self.sizes, self.baseline)

    def folder(self) -> Path:
        """Make a folder on the disk."""
        folder = Path(tempfile.mkdtemp(prefix="", dir=self.disk))
        self.callback(shutil.rmtree, folder)
        self.callback(unmount_below, folder)
        return folder

    def hardware(
        self, vfs: int, cards: int = 1, links: bool = True, first_card: int = 0
    ) -> Hardware:
        """Make dual-port Ethernet cards that have so many VFs between them."""
        made = Hardware.standard(cards, vfs // cards // 2, None, links, first_card=first_card)
        self.callback(made.close)
        for path in made.sys.glob("bus/pci/devices/*") if links else []:  # Go's PCI scan needs it
            vendor, device, kind = (
                (path / name).read_text()[2:-1].upper() for name in ("vendor", "device", "class")
            )
            ids = f"v0000{vendor}d0000{device}sv0000{vendor}sd00000001"
            write(path, {"modalias": f"pci:{ids}bc{kind[:2]}sc{kind[2:4]}i{kind[4:]}"})
        return made

    def contender(
        self, hardware: Hardware, program: Program = NICDRA, on_node: bool = False
    ) -> Contender:
        """Set a plugin up on a Node of its own, or on the real node, but do not start it."""
        if program.name not in self._accounts:
            self._admit(program)
        if on_node:
            name, folders = NODE, (node.KUBELET_DIR, node.CDI_DIR)
        else:
            name, folders = f"bench-{next(_numbers)}", (self.folder(), scratch("cdi"))
            self.plane.add_node(name)
            self.callback(self.plane.kube.delete, "Node", name)
            self.callback(shutil.rmtree, folders[1])
            if program.needs_nri and not self._runtime:
                self._start_nri()
        network = self._own_network() if program.own_network else HOST
        user, kubeconfig = self._accounts[program.name]
        if user == manifests.USER:
            kubeconfig = self.plane.kubeconfig_of(name)
        made = Contender(program, self.plane, name, kubeconfig, hardware, *folders, network)
        self.callback(made.close)
        return made

    def _admit(self, program: Program) -> None:
        """Give a peer its objects and a service account, which is audited as ours is."""
        kube, name = self.plane.kube, f"peer-{next(_numbers)}"
        kube.create({"kind": "ServiceAccount", "metadata": {"name": name}})
        subject = {"kind": "ServiceAccount", "name": name, "namespace": kube.namespace}
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        binding = {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]}
        kube.create({"kind": "ClusterRoleBinding", **binding})
        self.callback(kube.delete, "ClusterRoleBinding", name)
        reply = kube.request("POST", kube.path("ServiceAccount", f"{name}/token"), {"spec": {}})
        kubeconfig = self.plane.write_kubeconfig(name, {"token": reply["status"]["token"]})
        self._accounts[program.name] = f"system:serviceaccount:{kube.namespace}:{name}", kubeconfig
        for path in program.objects:
            self._apply(path)

    def _apply(self, path: str) -> None:
        def applied() -> bool:
            done = self.plane.kubectl("apply", "--namespace=", "-f", path, check=False)
            # A custom resource is refused until its definition has been taken up.
            if done.returncode and "no matches for kind" not in done.stderr:
                raise LabError(f"cannot apply {path}: {done.stderr.strip()}")
            return not done.returncode

        wait_for(applied, f"the definitions that {path} needs")

    def _start_nri(self) -> None:
        runtime = self._runtime = node.Node(self.plane, nri=True)
        self.callback(NRI_SOCKET.unlink, missing_ok=True)
        self.callback(runtime.stop)
        runtime.configure_containerd()
        runtime.start_containerd()
        runtime.containerd.wait_until(NRI_SOCKET.exists, "its NRI socket was open")

    def _own_network(self) -> Netns:
        """Make a namespace that reaches the API server and nothing else."""
        network = self.enter_context(contextlib.closing(NewNetns()))
        number = next(_numbers)
        link, address = f"own{number}", f"198.19.{number // 256}.{number % 256}"
        HOST.ip(
            "link", "add", link, "up", "type", "veth", "peer", "eth0", "netns", str(network.pid)
        )
        self.callback(HOST.ip, "link", "delete", link)
        HOST.ip("route", "add", address, "dev", link)
        steps = ["link set eth0 up", f"address add {address} peer {NODE_ADDRESS} dev eth0"]
        network.batch(steps)
        return network

    def forget_requests(self) -> None:
        self.plane.audit_log.write_text("")

    def requests(self, program: Program = NICDRA) -> Counter[str]:
        """Count the requests that a program has begun since `forget_requests`, by their kind."""
        counts: Counter[str] = Counter()
        for event in map(json.loads, self.plane.audit_log.read_text().split("\n")[:-1]):
            user = event["user"]["username"]
            if event["stage"] == "RequestReceived" and user == self._accounts[program.name][0]:
                about = event.get("objectRef", {}).get("resource", "discovery")
                counts[f"{event['verb']} {about}"] += 1
        return counts

    def settled_requests(self) -> Counter[str]:
        """Wait until our requests have ended, count them, and begin a new count."""

        def unchanged() -> bool:
            before = self.requests()
            time.sleep(2 * self.sizes.pause)
            return self.requests() == before

        wait_for(unchanged, "the daemon's requests to end")
        counts = self.requests()
        self.forget_requests()
        return counts
