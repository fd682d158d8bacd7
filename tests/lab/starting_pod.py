"""The files that a runtime and a kubelet leave as a pod starts, for a pod with neither."""

import json
import secrets

from lab.claims import Claim
from lab.kube import Kube
from lab.netns import HOST, Netns
from lab.util import Json

RESULTS, LOGS = "/var/lib/cni/results", "/var/log/containers"


class StartingPod:
    """`sandbox` is its network namespace on `machine`, which it pins as a runtime does."""

    def __init__(self, kube: Kube, sandbox: Netns, uid: str, machine: Netns = HOST) -> None:
        self._kube, self._machine, self._id = kube, machine, secrets.token_hex(32)
        self.name, self.uid = f"pod-{self._id[:8]}", uid
        self.pin = f"/var/run/netns/cni-{self._id[:8]}"
        machine.run("mkdir", "-p", RESULTS, LOGS, "/var/run/netns")
        machine.run(
            "sh", "-ec", f": >{self.pin}; mount --bind /proc/{sandbox.pid}/ns/net {self.pin}"
        )

    def reserve(self, claim: Claim, *others: "StartingPod") -> Claim:
        pods = [{"resource": "pods", "name": it.name, "uid": it.uid} for it in (self, *others)]
        self._kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"reservedFor": pods}})
        return claim

    def result(self) -> Json:
        """Return what libcni 1.2 stores."""
        arguments = [["K8S_POD_NAME", self.name], ["K8S_POD_UID", self.uid]]
        links = [{"name": "veth0"}, {"name": "eth0", "sandbox": self.pin}]
        stored = {"kind": "cniCacheV1", "ifName": "eth0", "netns": self.pin, "cniArgs": arguments}
        return stored | {"result": {"interfaces": links}}

    def get_network(self, **changes: object) -> None:
        """Store the result under its name in one step, so that the daemon reads it once."""
        script = f"cat >{RESULTS}.new; mv {RESULTS}.new {RESULTS}/lab-{self._id}-eth0"
        self._machine.run("sh", "-ec", script, input=json.dumps(self.result() | changes))

    def start_container(self) -> None:
        name = f"{self.name}_{self._kube.namespace}_main-{secrets.token_hex(32)}.log"
        self._machine.run("ln", "-s", "/dev/null", f"{LOGS}/{name}")

    def close(self) -> None:
        files = f"{self.pin} {RESULTS}/*{self._id}* {LOGS}/{self.name}_*"
        self._machine.run("sh", "-ec", f"umount --lazy {self.pin}; rm -f {files}")
