"""Reads Kubernetes' standard metadata files, also with Kubernetes' own library."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from lab import cache, golang, tools
from lab.util import CACHE, DRIVER, Json

FOLDER = "/var/run/kubernetes.io/dra-device-attributes"
SOURCE = Path(__file__).with_name("metadata_reader") / "main.go"
LIBRARY = "k8s.io/dynamic-resource-allocation@v0" + max(tools.VERSIONS.values())[1:]
CACHED = (
    "metadata-reader-" + hashlib.sha256(SOURCE.read_bytes() + LIBRARY.encode()).hexdigest()[:12]
)


def path(claim: str, request: str = "nic", template: bool = False) -> str:
    """Return where a container has the file."""
    kind = "resourceclaimtemplates" if template else "resourceclaims"
    return f"{FOLDER}/{kind}/{claim}/{request}/{DRIVER}-metadata.json"


def versions(text: str) -> dict[str, Json]:
    """Return the file's objects by version, in its order."""
    found = {}
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        found[value.pop("apiVersion").removeprefix("metadata.resource.k8s.io/")] = value
        text = text[end:]
    return found


def reader() -> Path | None:
    """Return the program of metadata_reader/, if the user names one or `fetch` has built it."""
    if named := os.environ.get("NICDRA_METADATA_READER"):
        return Path(named).absolute()
    return CACHE / CACHED / "lab" if cache.has(CACHED) else None


def fetch() -> None:
    """Build the reader, unless this run is on a release that promises to compile nothing."""

    def build(folder: Path) -> None:
        module = golang.new_module(folder, LIBRARY)
        shutil.copy(SOURCE, module)
        golang.build(module, folder, ["."])

    if not reader() and tools.MAIN > tools.PACKAGED:
        cache.cached(CACHED, build)
