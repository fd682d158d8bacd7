"""The demo and the lab's shell: one cluster with the daemon running, shown or handed over."""

import itertools
import os
import shlex
import sys
import textwrap
from collections.abc import Iterable, Sequence

import yaml

from lab import manifests, slices, tools
from lab.claims import RDMA_VF, Claims, Request, nic_config
from lab.control_plane import ControlPlane
from lab.daemon import NICDRA, Daemon
from lab.hardware import Hardware, Nic
from lab.isolation import exit_with
from lab.netns import HOST
from lab.node import Node
from lab.pods import Pod, Pods, use_new_namespace
from lab.util import NODE, ROOT, WORK, LabError, run, wait_for

EXAMPLE = "examples/rdma-vf.yaml"
COLUMNS = ("type", "ifName", "rdmaDevice", "numaNode", "resource.kubernetes.io/pcieRoot")
ADDRESSES = ("192.0.2.1", "192.0.2.2")
CONDITIONS = (
    "jsonpath={range .status.devices[*].conditions[*]}"
    r'{.type}={.status} {.reason} {.message}{"\n"}{end}'
)


def show(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "    "), flush=True)


def show_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def show_command(pod: Pod, script: str) -> None:
    show(f"{pod.name}$ {script}\n{pod.sh(script)}")


class Tour:
    """Starts the cluster. Nothing needs stopping: it all ends with the lab."""

    def __init__(self, release: str, steps: int) -> None:
        self._steps, self._step_numbers = steps, itertools.count(1)
        if not NICDRA.exists():
            raise LabError(f"{NICDRA} is missing: run make first")
        version = tools.version_of(tools.kubernetes(release, "kube-apiserver"))
        self.step(f"Starting Kubernetes {version} in private namespaces")
        self.plane = ControlPlane(release).start()
        show("etcd and the API server are up")
        Node(self.plane).start()
        use_new_namespace(self.plane, "default")
        show("the scheduler, containerd and the kubelet are up")
        self.kube, self.pods = self.plane.kube, Pods(self.plane)
        self.claims = Claims(self.kube)

        self.step("Making up two dual-port RoCE cards, with two VFs on each port")
        self.hardware = Hardware.standard()
        self.daemon = Daemon(self.hardware, self.plane.plugin_kubeconfig, on_node=True)
        show(f"$ nicdra topology\n{self.daemon.command('topology').stdout}")

        self.step("Starting nicdra, which publishes the VFs in a ResourceSlice")
        self.daemon.start()
        devices = slices.wait_published(self.kube, (vf.name for vf in self.hardware.vfs))
        keys = [slices.attribute_name(column, release) for column in COLUMNS]
        rows = [[name, *map(devices[name]["attributes"].get, keys)] for name in sorted(devices)]
        show_table([["name", *keys], *rows])

    def step(self, title: str) -> None:
        print(f"\n[{next(self._step_numbers)}/{self._steps}] {title}", flush=True)

    def device_of(self, pod: Pod) -> Nic:
        [claim] = pod.claim_names()
        [name] = self.claims.devices(claim)
        show(f"pod {pod.name} runs; its claim {claim} holds {name}")
        return self.hardware[name]

    def run_example(self) -> tuple[Pod, Nic]:
        path = manifests.path(EXAMPLE, self.plane.release).relative_to(ROOT)
        self.step(f"Applying {path}: a pod that claims an RDMA VF")
        pod = self.pods[manifests.apply(self.kube, EXAMPLE)[-1]["metadata"]["name"]]
        nic = self.device_of(pod.wait_running())

        self.step("Looking around inside the pod")
        show_command(pod, "env | grep ^NICDRA_ | sort")
        show_command(pod, "ls -l /dev/infiniband")
        show_command(pod, 'ip link show "$NICDRA_NET_NIC_0_IFNAME"')
        show_command(pod, "cat /run/nicdra/net/nic-0/device.json")
        address = pod.env().get("NICDRA_NET_NIC_0_PCI_ADDRESS")
        if (address, pod.rdma_nodes()) != (nic.address, {nic.uverbs, "rdma_cm"}):
            raise LabError(f"the pod should have {nic.address}, {nic.uverbs} and rdma_cm only")
        return pod, nic

    def run_ping(self) -> list[tuple[Pod, Nic]]:
        self.step("Starting two pods on different cards, each with a NicConfig in its claim")
        configs = [{"interface": {"name": "net1", "addresses": [f"{ip}/24"]}} for ip in ADDRESSES]
        show(yaml.safe_dump(nic_config(configs[0]), sort_keys=False))
        pods = []
        for numa, (name, config) in enumerate(zip(("left", "right"), configs, strict=True)):
            request = Request(device_class=RDMA_VF, select={"numaNode": numa})
            template = self.claims.create(request, name=name, config=config, template=True)
            pods.append(self.pods.create(name=name, templates={"net": template}))
        held = [(pod, self.device_of(pod.wait_running())) for pod in pods]

        self.step("Pinging over the claimed NICs")
        for pod, other in zip(pods, reversed(ADDRESSES), strict=True):
            show_command(pod, "ip -4 address show net1")
            show_command(pod, f"ping -I net1 -c 2 -i 0.2 {other}")
        return held

    def release(self, held: Sequence[tuple[Pod, Nic]]) -> None:
        self.step("Deleting the pods, which frees their devices")
        self.pods.delete_all()
        wait_for(lambda: not self.kube.items("ResourceClaim"), "the claims to go")
        links = HOST.links()
        for pod, nic in held:
            if nic.ifname not in links:
                raise LabError(f"{nic.ifname} has not come back from pod {pod.name}")
            show(f"{nic.name} is free again, and back on the node as {nic.ifname}")
        if left := [*self.daemon.records(), *self.daemon.cdi_dir.iterdir()]:
            raise LabError(f"the daemon has left {', '.join(map(str, left))}")
        show("no claim, record or CDI spec is left")

    def start_trainer(self, name: str, select: dict[str, str]) -> Pod:
        request = Request(device_class=RDMA_VF, select=select)
        template = self.claims.create(request, name=name, template=True)
        return self.pods.create(name=name, templates={"net": template})

    def show_kubectl(self, *argv: str, once: str, only: str = "") -> None:
        """Show the output as soon as it has `once`; with `only`, just the lines that have that."""

        def output() -> str | None:
            text = self.plane.kubectl(*argv).stdout
            return text if once in text else None

        lines = wait_for(output, f"kubectl to show {once}").splitlines()
        command = shlex.join(["kubectl", *argv]) + (f" | grep {only}" if only else "")
        show("\n".join([f"$ {command}", *(line for line in lines if only in line)]))

    def ask(self, *argv: str) -> None:
        done = run(NICDRA, *argv, f"--kubeconfig={self.plane.admin_kubeconfig}", check=False)
        if not done.stdout:
            raise LabError(f"nicdra {argv[0]} has failed: {done.stderr}")
        show(f"$ nicdra {' '.join(argv)}\n{done.stdout}")

    def pull_cable(self) -> None:
        pf = self.hardware.pfs[0]
        self.step(f"Starting a pod on a VF of {pf.ifname}, and pulling that port's cable")
        rail = {"pfName": pf.ifname}
        pod = self.start_trainer("trainer-0", rail).wait_running()
        [claim] = pod.claim_names()
        show(f"pod {pod.name} runs; out comes the cable")
        self.hardware.set_carrier(pf, False)
        if self.plane.release >= "1.33":
            self.show_kubectl("get", "resourceclaim", claim, "-o", CONDITIONS, once="Unhealthy")
        else:
            show("(a claim's devices have conditions from Kubernetes 1.33 on)")
        for kind, name in (("pod", pod.name), ("node", NODE)):
            self.show_kubectl(
                "describe", kind, name, once="DeviceUnhealthy", only="DeviceUnhealthy"
            )

        self.step("Starting a second pod that needs that rail, and asking what is wrong")
        free = {vf.name for vf in pf.vfs} - {*self.claims.devices(claim)}
        wait_for(lambda: not free & slices.offered(self.kube), "the rail to be closed")
        waiting = self.start_trainer("trainer-1", rail)
        waiting.wait_event("FailedScheduling")
        self.ask("status")
        self.ask("why", pod.name)
        self.ask("why", waiting.name)


def demo(release: str) -> int:
    tour = Tour(release, steps=10)
    try:
        tour.release([tour.run_example(), *tour.run_ping()])
        tour.pull_cable()
    except LabError as error:
        raise LabError(f"{error}\nThe daemon's log ends:\n{tour.daemon.tail()}") from None
    print("\nDone. Nothing is left running; `make lab` opens a shell in such a cluster.")
    return 0


def shell(release: str) -> int:
    tour = Tour(release, steps=3)
    programs = WORK / "bin"
    programs.mkdir()
    (programs / "kubectl").symlink_to(tools.kubernetes(release, "kubectl"))
    (programs / "nicdra").symlink_to(NICDRA)
    flags = tour.daemon.flags.items()
    env = os.environ | {f"NICDRA_{key.upper().replace('-', '_')}": str(to) for key, to in flags}
    env |= {
        "HISTFILE": str(WORK / "history"),
        "KUBECACHEDIR": str(WORK / "kubectl"),
        "KUBECONFIG": str(tour.plane.admin_kubeconfig),
        "PATH": f"{programs}:{env['PATH']}",
        "PS1": f"lab {release} \\W\\$ ",
    }
    examples = WORK / "examples"  # in this release's form
    examples.mkdir()
    for example in manifests.path("examples", release).glob("*.yaml"):
        objects = manifests.load(f"examples/{example.name}", release)
        (examples / example.name).write_text(yaml.safe_dump_all(objects, sort_keys=False))
    print("\nLeaving this shell ends the cluster. Some things to try:")
    show("kubectl get resourceslices -o yaml")
    show(f"kubectl apply -f {WORK / EXAMPLE}\nkubectl logs rdma-vf")
    show(f"nicdra list --all\nnicdra claims\ntail {tour.daemon.log_path}")
    os.execvpe("bash", ["bash", "--norc"], env)


if __name__ == "__main__":
    exit_with(lambda: {"demo": demo, "shell": shell}[sys.argv[1]](sys.argv[2]))
