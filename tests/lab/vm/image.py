"""The cached QEMU, kernel and guest disk that `build-image` makes."""

import functools
import hashlib
import platform
from pathlib import Path

from lab import cache
from lab.image import IMAGE
from lab.util import LabError, run

RECIPE = Path(__file__).with_name("build-image")


@functools.cache
def image() -> Path:
    """Return the image's folder. The first call for a recipe builds it, which needs the network."""
    if platform.machine() != "x86_64":
        raise LabError("the VM lab runs on x86-64 only")

    def build(folder: Path) -> None:
        # In namespaces of its own, an interrupted build leaves no mount and no process behind.
        private = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        run(*private, RECIPE, folder, cache.debian_mirror(), IMAGE, timeout=3600)

    key = hashlib.sha256(RECIPE.read_bytes() + IMAGE.encode()).hexdigest()
    return cache.cached(f"vm-{key[:12]}", build)
