"""Runs a file of manifests/examples/ with the node config that its header gives."""

import re

import yaml

from lab import manifests
from lab.image import IMAGE
from lab.kube import Kube
from lab.util import Json

FOLDER = manifests.FOLDER / "examples"


def node_config(name: str) -> Json:
    """Return the fields under "# Node config:", which are none if it says "none"."""
    text = (FOLDER / f"{name}.yaml").read_text()
    [block] = re.findall(r"^# Node config:.*\n((?:#   .*\n)*)", text, re.MULTILINE)
    return yaml.safe_load(re.sub(r"(?m)^#", "", block)) or {}


def apply(kube: Kube, name: str) -> None:
    """Create its objects as they stand, but for the image: the lab has only one."""
    for obj in manifests.load(f"examples/{name}.yaml", kube.release):
        for container in obj["spec"].get("containers", []):
            container["image"] = IMAGE
        kube.create(obj)
