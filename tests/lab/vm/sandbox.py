"""Starts containers for a prepared claim with runc alone, which is much quicker than a pod."""

import itertools
import json
import uuid
from collections.abc import Iterable

from lab import cdi
from lab.node import CDI_DIR
from lab.util import Json, LabError, scratch
from lab.vm.guest import Guest, NewGuestNetns

# The guest's own programs, on an empty root.
SYSTEM_MOUNTS = [
    {"destination": "/proc", "type": "proc", "source": "proc"},
    {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
    {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
    *(
        {"destination": path, "type": "bind", "source": path, "options": ["bind", "ro"]}
        for path in ("/usr", "/lib", "/lib64", "/etc")
    ),
]
PICTURE = "address show\nroute show table all\nrule show\n"
TABLE_BASES = 1_000_000, 2_000_000  # plus a link's index
_numbers = itertools.count()


class GuestSandbox(NewGuestNetns):
    """A pod's network namespace. Give a second one the same `uid` for a re-created sandbox."""

    def __init__(self, guest: Guest, uid: str = "") -> None:
        super().__init__()
        self._guest = guest
        self.uid = uid or str(uuid.uuid4())

    def _edits(self, cdi_ids: Iterable[str]) -> Json:
        folder = scratch("cdi")
        specs = self._guest.sh(f"for spec in {CDI_DIR}/*.json; do cat $spec; printf '\\0'; done")
        for number, spec in enumerate(specs.split("\0")[:-1]):
            (folder / f"{number}.json").write_text(spec)
        return cdi.edits(folder, cdi_ids)

    def _config(self, edits: Json, script: str) -> Json:
        numbers = ("path", "major", "minor")
        devices = [
            {"type": "c", "minor": 0} | {key: node[key] for key in numbers if key in node}
            for node in edits["deviceNodes"]
        ]
        mounts = [
            {"destination": each["containerPath"], "source": each["hostPath"]} | each
            for each in edits["mounts"]
        ]
        network = {"type": "network", "path": f"/proc/{self.pid}/ns/net"}
        allowed = [device | {"allow": True, "access": "rw"} for device in devices]
        environment = ["PATH=/usr/bin:/usr/sbin", *edits["env"]]
        return {
            "ociVersion": "1.1.0",
            "annotations": {"io.kubernetes.cri.sandbox-uid": self.uid},
            "root": {"path": "rootfs"},
            "process": {"args": ["sh", "-ec", script], "cwd": "/", "env": environment},
            "mounts": SYSTEM_MOUNTS + mounts,
            "hooks": {"createRuntime": edits["hooks"]},
            "linux": {
                "devices": list({device["path"]: device for device in devices}.values()),
                "namespaces": [{"type": "pid"}, {"type": "mount"}, network],
                "resources": {"devices": [{"allow": False, "access": "rwm"}, *allowed]},
            },
        }

    def start(self, cdi_ids: Iterable[str], script: str = "true") -> str:
        """Run `script` in a container with these devices, and return its output.

        If a hook or the script fails, the LabError quotes it.
        """
        name = f"{self.uid}-{next(_numbers)}"
        config = json.dumps(self._config(self._edits(cdi_ids), script))
        steps = 'mkdir -p "/run/bundles/$0/rootfs"; cd "/run/bundles/$0"; cat >config.json'
        done = self._guest.run(
            "sh", "-ec", f'{steps}; runc run "$0"', name, input=config, check=False
        )
        if done.returncode:
            raise LabError(f"the container failed: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def description(self, cdi_ids: Iterable[str]) -> Json:
        """Start a container with one device, and return the device.json that it sees."""
        return json.loads(self.start(cdi_ids, "cat /run/nicdra/*/*/device.json"))

    def picture(self) -> set[str]:
        """Return the links, routes and rules as lines that do not depend on the links' indexes."""
        text = self.sh("ip -json -details -batch - <<END\n" + PICTURE + "END\nip -json -6 rule")
        links, *tables = map(json.loads, text.splitlines())
        names = {
            str(base + link["ifindex"]): f"{base}+{link['ifname']}"
            for link in links
            for base in TABLE_BASES
        }
        lines = set()
        for link in links:
            data = link.get("linkinfo", {}).get("info_data", {})
            options = [data.get(key) for key in ("id", "mode", "miimon", "fail_over_mac")]
            stack = [link.get(key) for key in ("ifname", "mtu", "master", "link")]
            own = sorted(each["local"] for each in link["addr_info"] if each["scope"] == "global")
            lines.add(str((stack, "UP" in link["flags"], options, own)))
        for entry in itertools.chain(*tables):
            if entry.get("type", "unicast") == "unicast" and entry.get("dst") != "fe80::/64":
                table = names.get(entry.get("table"), entry.get("table"))
                lines.add(json.dumps(entry | {"table": table, "flags": []}, sort_keys=True))
        return lines
