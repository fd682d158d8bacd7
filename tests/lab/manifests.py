"""Loads the shipped manifests, converted for a release as manifests/README.md tells users to."""

import re
from pathlib import Path

import yaml

from lab.kube import RESOURCE_VERSIONS, Kube
from lab.util import ROOT, Json

FOLDER = ROOT / "manifests"
NAMESPACE = "nicdra"
SERVICE_ACCOUNT = "nicdra"
USER = f"system:serviceaccount:{NAMESPACE}:{SERVICE_ACCOUNT}"


def convert(obj: Json, release: str) -> Json:
    """Rewrite a resource.k8s.io/v1 class, claim or template, in place, for 1.31 or later."""
    if obj.get("apiVersion") != "resource.k8s.io/v1":
        return obj
    obj["apiVersion"] = f"resource.k8s.io/{RESOURCE_VERSIONS[release]}"
    if release in ("1.31", "1.32"):
        spec = obj["spec"].get("spec", obj["spec"])
        for request in spec.get("devices", {}).get("requests", []):
            request.update(request.pop("exactly", {}))
    return obj


def path(name: str, release: str) -> Path:
    """Return a file such as "examples/vf.yaml", or the release's own form of it."""
    return FOLDER / release / name if (FOLDER / release / name).exists() else FOLDER / name


def load(name: str, release: str) -> list[Json]:
    objects = yaml.safe_load_all(path(name, release).read_text())
    return [convert(obj, release) for obj in objects if obj]


def code_block(page: str, part: str) -> str:
    """Return the one fenced block that has `part`, on a page such as "docs/moving.md"."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    (block,) = (each for each in blocks if part in each)
    return block


def apply(kube: Kube, name: str) -> list[Json]:
    return [kube.apply(obj) for obj in load(name, kube.release)]
