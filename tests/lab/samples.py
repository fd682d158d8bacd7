"""The records and CDI specs in tests/samples, and their paths here and on a real node."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from lab.daemon import Daemon
from lab.util import ROOT, Json

FOLDER = ROOT / "tests/samples"
BOOT_ID = "00000000-0000-4000-8000-000000000000"


def present_version() -> int:
    source = (ROOT / "state/record_file.c").read_text()
    return int(re.findall(r"#define RECORD_VERSION (\d+)", source)[0])


def versions() -> list[int]:
    return sorted(int(path.name.removeprefix("v")) for path in FOLDER.glob("v*"))


def local_values(daemon: Daemon) -> dict[str, str]:
    """Map what a sample says to what holds for this daemon."""
    return {
        "/var/lib/kubelet": str(daemon.kubelet_dir),
        "/var/run/cdi": str(daemon.cdi_dir),
        "/var/run/k8s.cni.cncf.io/devinfo": str(daemon.devinfo_dir),
        "/sys": str(daemon.flags["sysfs-root"]),
        "/dev": str(daemon.flags["dev-root"]),
        BOOT_ID: Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
    }


def translate(path: Path, values: Mapping[str, str]) -> Json:
    """Read a JSON file, with these replaced at the start of any string."""
    start = '(?<=")(' + "|".join(map(re.escape, values)) + ")"
    return json.loads(re.sub(start, lambda found: values[found[1]], path.read_text()))


def record_file(version: int, record: Json) -> str:
    body = json.dumps(record, separators=(",", ":")) + "\n}\n"
    return f'{{"version":{version},"crc32":"{zlib.crc32(body.encode()):08x}","record":\n{body}'
