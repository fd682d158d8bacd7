"""The cache of fetched and built programs, and the two package sources that fill it."""

import fcntl
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from lab.util import CACHE, LabError, run

STAMP = ".complete"


def say(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # in one piece, as several threads fetch


def has(name: str) -> bool:
    return (CACHE / name / STAMP).exists()


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, first calling `make` to fill it if need be.

    One process makes it while others wait. The stamp is written last, so a folder that was
    left half made is made again.
    """
    folder = CACHE / name
    if has(name):
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for {name}, which is being put into {CACHE} already")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not has(name):
            say(f"Fetching {name} into {CACHE} (once)")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / STAMP).touch()
    return folder


def from_conda_forge(folder: Path, packages: Iterable[str]) -> None:
    """Install packages so that their programs are in `folder`/bin."""
    downloads = folder / "downloads"
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    env = {**os.environ, "MAMBA_ROOT_PREFIX": str(downloads), "CONDA_PKGS_DIRS": str(downloads)}
    run(*create, "--prefix", folder / "env", *packages, env=env, timeout=3600)
    shutil.rmtree(downloads, ignore_errors=True)
    (folder / "bin").symlink_to("env/bin")


def debian_mirror() -> str:
    """Return the Debian archive that this machine's apt uses."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    suites = {platform.freedesktop_os_release().get("VERSION_CODENAME"), "stable", "oldstable"}
    for line in run(*listing, "Component: main").stdout.splitlines():
        suite, uri = line.split(maxsplit=1)
        if suite in suites and "debian" in uri:
            return uri
    raise LabError("apt's sources name no Debian archive; the lab needs Debian 12 or 13")


def unpack_debs(folder: Path, suite: str, packages: Iterable[str], needs: bool = False) -> None:
    """Unpack a suite's packages into `folder`, leaving the machine's apt state alone.

    With `needs`, all the libraries that they depend on come too, but for the C library.
    """
    apt = folder / "apt"
    for part in ("lists/partial", "archives/partial", "debs", "empty"):
        (apt / part).mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keyring}] {debian_mirror()} {suite} main\n")
    settings = {
        "Dir::Etc::SourceList": apt / "sources.list",
        "Dir::Etc::SourceParts": apt / "empty",
        "Dir::State::Lists": apt / "lists",
        "Dir::State::Status": os.devnull,
        "Dir::Cache": apt,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "APT::Sandbox::User": "root",
    }
    apt_get = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    run(*apt_get, "update", "--error-on=any", timeout=3600)
    if needs:
        plan = run(*apt_get, "install", "--print-uris", "--no-install-recommends", *packages).stdout
        names = [line.split()[1].partition("_")[0] for line in plan.splitlines()]
        packages = {*packages, *(each for each in names if each.startswith("lib"))} - {"libc6"}
    run(*apt_get, "download", *packages, cwd=apt / "debs", timeout=3600)
    for deb in (apt / "debs").iterdir():
        run("dpkg-deb", "--extract", deb, folder)
    shutil.rmtree(apt)
