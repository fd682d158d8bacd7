"""Builds programs from Go modules."""

import os
import re
import shutil
from pathlib import Path

from lab.cache import cached, say, unpack_debs
from lab.util import run

GO = (1, 26)  # what the newest Kubernetes release asks for
GO_SUITE = "forky"


def _go() -> Path:
    """Return the machine's Go if it is new enough, or else Debian's, unpacked in the cache."""
    if found := shutil.which("go"):
        seen = re.match(r"go(\d+)\.(\d+)", run(found, "env", "GOVERSION").stdout)
        if seen and (int(seen[1]), int(seen[2])) >= GO:
            return Path(found)
    name = "{}.{}".format(*GO)
    packages = [f"golang-{name}-go", f"golang-{name}-src"]
    root = cached(f"go-{name}", lambda folder: unpack_debs(folder, GO_SUITE, packages))
    return root / f"usr/lib/go-{name}/bin/go"


def gofmt() -> Path:
    return Path(run(_go(), "env", "GOROOT").stdout.strip(), "bin/gofmt")


def go(module: Path, *args: str | Path) -> str:
    """Run a Go command in the folder `module`, and return its output."""
    # The compiler spends a fifth of its time collecting garbage unless it is given room.
    env = {**os.environ, "CGO_ENABLED": "0", "GOGC": "400", "GOWORK": "off"}
    env.pop("GOROOT", None)
    return run(_go(), *args, cwd=module, env=env, timeout=None).stdout


def build(module: Path, into: Path, packages: list[str], stamps: tuple[str, ...] = ()) -> None:
    """Build packages of a module that requires them. A stamp is a linker's `NAME=VALUE`."""
    linker = " ".join(["-s", "-w", *(f"-X {stamp}" for stamp in stamps)])
    flags = ["-mod=mod", "-trimpath", "-gcflags=all=-dwarf=false", f"-ldflags={linker}"]
    go(module, "build", *flags, "-o", f"{into}/", *packages)


def new_module(folder: Path, requirement: str) -> Path:
    """Make a module in `folder` that requires one `PATH@VERSION`."""
    module = folder / "module"
    module.mkdir()
    go(module, "mod", "init", "lab")
    go(module, "mod", "edit", f"-require={requirement}")
    return module


def build_kubernetes(folder: Path, version: str, programs: tuple[str, ...]) -> None:
    """Build programs of a Kubernetes version, such as "1.37.2", into `folder`/bin."""
    say(
        f"Kubernetes {version} has to be compiled, which takes about 17 minutes of CPU time. "
        "To do without, name a folder that has its programs in NICDRA_PROGRAMS."
    )
    _, minor, patch = version.split(".")
    kubernetes = f"k8s.io/kubernetes@v{version}"
    module = new_module(folder, kubernetes)
    # It requires its sibling modules at a version that does not exist, and replaces them itself.
    manifest = Path(go(folder, "list", "-m", "-f", "{{.GoMod}}", kubernetes).strip())
    siblings = re.findall(r"(k8s\.io/\S+) => \./staging/", manifest.read_text())
    go(module, "mod", "edit", *(f"-replace={it}={it}@v0.{minor}.{patch}" for it in siblings))
    stamps = tuple(
        f"k8s.io/component-base/version.{stamp}"
        for stamp in (f"gitVersion=v{version}", "gitMajor=1", f"gitMinor={minor}")
    )
    build(module, folder / "bin", [f"k8s.io/kubernetes/cmd/{it}" for it in programs], stamps)
