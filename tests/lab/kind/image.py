"""The cached programs and node image of a kind cluster. The first calls need the network."""

import functools
import hashlib
import os
import shutil
from pathlib import Path

from lab import cache, tools
from lab.image import write_image
from lab.util import ROOT, LabError, run

HERE = Path(__file__).parent
RECIPE = (
    HERE / "build-node",
    *sorted(path for path in (HERE / "node").rglob("*") if path.is_file()),
    ROOT / "packaging/copy-libraries",
    ROOT / "packaging/oci-archive",
    ROOT / "tests/lab/image.py",
)
STOCK = os.environ.get("NICDRA_NODE_IMAGE", "")  # an image's name, or its `docker save` archive


def cache_key(*parts: Path | str) -> str:
    """Return a short hash of these files' contents and these strings."""
    contents = (each.read_bytes() if isinstance(each, Path) else each.encode() for each in parts)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]


def engine_programs() -> Path:
    """Return a root that holds dockerd, docker and kind."""

    def unpack(folder: Path) -> None:
        cache.unpack_debs(folder, tools.NEWER_SUITE, ("docker.io", "docker-cli", "kind"))

    return cache.cached("kind-engine", unpack)


def _build(folder: Path) -> None:
    programs = [tools.kubernetes(tools.PACKAGED, name) for name in {*tools.PROGRAMS, "kubeadm"}]
    if missing := [path for path in programs if not path.exists()]:
        raise LabError(f"{missing[0]} is missing: install micromamba, or set NICDRA_NODE_IMAGE")
    write_image(folder / "pod.tar")
    # In namespaces of its own, an interrupted build leaves no mount and no process behind.
    private = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    sources = (cache.debian_mirror(), tools.debian(), folder / "pod.tar")
    version = tools.VERSIONS[tools.PACKAGED]
    run(*private, RECIPE[0], folder, *sources, version, *programs, timeout=3600)


def _pull(folder: Path) -> None:
    if not shutil.which("docker"):
        raise LabError(f"{STOCK} is not a file, and there is no Docker to pull it with")
    if run("docker", "image", "inspect", STOCK, check=False).returncode:
        run("docker", "pull", STOCK, timeout=3600)
    run("docker", "save", "--output", folder / "node.tar", STOCK)


@functools.cache
def node_archive() -> Path:
    """Return the node image: with STOCK as `docker save` writes it, otherwise its root folder."""
    if STOCK and Path(STOCK).is_file():
        return Path(STOCK).absolute()
    key = cache_key(STOCK) if STOCK else cache_key(*RECIPE, tools.VERSIONS[tools.PACKAGED])
    return cache.cached(f"kind-node-{key}", _pull if STOCK else _build) / "node.tar"
