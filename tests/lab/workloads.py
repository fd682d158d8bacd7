"""A node with a running pod for each way to attach a device, to be carried through an upgrade."""

from collections.abc import Callable

from lab import rich
from lab.claims import RDMA, Claims, Request
from lab.hardware import Hardware
from lab.netns import HOST
from lab.plugin import Plugin
from lab.runtime import Sandbox
from lab.util import Json

HARDWARE: Json = {"cards": 1, "vfs": 4, "first_index": 500}
# Each running pod's claim. The claim "waiting" is prepared, and its pod has yet to start.
PODS = {"trainer": "fabric", "tenant": "child", "reader": "nodes", "writer": "nodes"}
ROUTE = {"destination": "203.0.113.0/24", "gateway": "198.51.100.254"}
WAITING = {"interface": {"name": "net1", "mtu": 1400, "addresses": ["172.16.0.7/24"]}}


class Workloads:
    """Make it inside `rich.routed_rail`, for a daemon with `rich.node_config`.

    `cdi_ids` has each claim's, and `containers` what each pod's first container was given.
    """

    def __init__(self, claims: Claims, hardware: Hardware, sandbox: Callable[..., Sandbox]) -> None:
        self.hardware = hardware
        interface = {"name": "net1", "pool": "storage", "routes": [ROUTE]}
        child = Request("nic", RDMA, config={"interface": interface})
        slot = f"{hardware.pfs[1].name}-share-1"
        self.claims = {
            "fabric": rich.claim(claims, hardware, "fabric"),
            "child": claims.allocated(slot, name="child", requests=[child]),
            "nodes": claims.allocated(
                hardware.vfs[2].name, name="nodes", config={"attach": "none", "env": ["nccl"]}
            ),
            "waiting": claims.allocated(hardware.vfs[3].name, name="waiting", config=WAITING),
        }
        self.pods = {name: sandbox(name=name) for name in PODS}
        self.cdi_ids: dict[str, list[str]] = {}
        self.containers: dict[str, Json] = {}

    def prepare(self, plugin: Plugin) -> dict[str, list[str]]:
        return {name: plugin.prepare(claim).cdi_ids for name, claim in self.claims.items()}

    def start_containers(self) -> dict[str, Json]:
        """Start a container in each pod, and return what each is given."""
        given = {}
        for name, pod in self.pods.items():
            container = pod.start(self.cdi_ids[PODS[name]])
            given[name] = {
                "env": container.env,
                "nodes": container.nodes,
                "descriptions": container.descriptions(),
            }
        return given

    def launch(self, plugin: Plugin) -> None:
        self.cdi_ids = self.prepare(plugin)
        self.containers = self.start_containers()

    def settle(self) -> None:
        """Wait until the kernel has done with the pods' new links."""
        for pod in self.pods.values():
            rich.wait_link_local(pod, *(set(pod.links()) - {"lo"}))
        rich.wait_link_local(HOST, *(pf.ifname for pf in self.hardware.pfs))
