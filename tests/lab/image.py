"""Makes the lab's one container image from Debian's static busybox; there is no registry."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from lab import tools
from lab.util import run

IMAGE = "docker.io/library/busybox:stable"  # the name that the examples use


def _tar(files: dict[str, bytes], links: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def write_image(path: Path) -> None:
    """Write IMAGE as an archive for `ctr images import`. It also serves as the sandbox image."""
    busybox = tools.debian() / "usr/bin/busybox"
    applets = set(run(busybox, "--list").stdout.split()) - {"busybox"}
    links = {f"bin/{applet}": "busybox" for applet in sorted(applets)}
    layer = _tar({"bin/busybox": busybox.read_bytes(), "tmp/.keep": b""}, links)
    config = {
        "architecture": run("dpkg", "--print-architecture").stdout.strip(),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    files = {
        "manifest.json": json.dumps(manifest).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer,
    }
    path.write_bytes(_tar(files, {}))
