"""Finds or fetches the programs of a cluster.

A lab has no network, so call `fetch` before entering it; inside, `kubernetes` and `debian`
then answer from the cache.
"""

import fcntl
import functools
import hashlib
import os
import platform
import shutil
import sys
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path

from lab.util import CACHE, LabError, run

VERSIONS = {
    "1.30": "1.30.3",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
}
RELEASES = tuple(VERSIONS)
LATEST = RELEASES[-1]
PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")
OFFICIAL_DOWNLOADS = "https://dl.k8s.io/release"

# Debian 12's containerd has no CDI. Debian 13's programs run on both, unpacked.
NEWER_SUITE = "trixie"
NEWER_PACKAGES = ("busybox-static", "containerd", "containernetworking-plugins", "etcd-server")


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, first calling `make` to fill it if need be.

    One process makes it while others wait. The stamp is written last, so a folder that was
    left half made is made again.
    """
    folder, stamp = CACHE / name, CACHE / name / ".complete"
    if stamp.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            print(f"Fetching {name} into {CACHE} (once)", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            stamp.touch()
    return folder


def _on_path(program: str, version: str) -> Path | None:
    found = shutil.which(program)
    if not found:
        return None
    flags = ["version", "--client"] if program == "kubectl" else ["--version"]
    return Path(found) if f"v{version}" in run(found, *flags, check=False).stdout.split() else None


def _from_conda_forge(folder: Path, version: str) -> None:
    packages = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    downloads = folder / "downloads"
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    env = {**os.environ, "MAMBA_ROOT_PREFIX": str(downloads), "CONDA_PKGS_DIRS": str(downloads)}
    run(*create, "--prefix", folder / "env", *packages, env=env, timeout=3600)
    shutil.rmtree(downloads, ignore_errors=True)
    (folder / "bin").symlink_to("env/bin")


def download_release(folder: Path, version: str, base: str = OFFICIAL_DOWNLOADS) -> None:
    """Download the release's programs into `folder`/bin, checking each against its SHA-256."""
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    (folder / "bin").mkdir()
    for program in (*PROGRAMS, "kubeadm"):  # for kind
        url = f"{base}/v{version}/bin/linux/{machine}/{program}"
        try:
            with urllib.request.urlopen(f"{url}.sha256", timeout=60) as reply:
                expected = reply.read().decode().split()[:1]
            with urllib.request.urlopen(url, timeout=60) as reply:
                content = reply.read()
        except OSError as error:
            raise LabError(
                f"cannot download {url}: {error}; put Kubernetes {version} on PATH or try again"
            ) from None
        if [hashlib.sha256(content).hexdigest()] != expected:
            raise LabError(f"{url} does not match its checksum; try again")
        (folder / "bin" / program).write_bytes(content)
        (folder / "bin" / program).chmod(0o755)


@functools.cache
def kubernetes(release: str, program: str) -> Path:
    """Return one of PROGRAMS at a release such as "1.34"."""
    if release not in VERSIONS:
        raise LabError(f"no Kubernetes {release!r} in the lab: use one of {', '.join(RELEASES)}")
    version = VERSIONS[release]
    source = _from_conda_forge if shutil.which("micromamba") else download_release
    return _on_path(program, version) or (
        cached(f"kubernetes-{version}", lambda folder: source(folder, version)) / "bin" / program
    )


def debian_mirror() -> str:
    """Return the Debian archive that this machine's apt uses."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    suites = {platform.freedesktop_os_release().get("VERSION_CODENAME"), "stable", "oldstable"}
    for line in run(*listing, "Component: main").stdout.splitlines():
        suite, uri = line.split(maxsplit=1)
        if suite in suites and "debian" in uri:
            return uri
    raise LabError("apt's sources name no Debian archive; the lab needs Debian 12 or 13")


def unpack_debs(folder: Path, suite: str, packages: Iterable[str]) -> None:
    """Unpack a suite's packages into `folder`, leaving the machine's apt state alone."""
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
    run(*apt_get, "download", *packages, cwd=apt / "debs", timeout=3600)
    for deb in (apt / "debs").iterdir():
        run("dpkg-deb", "--extract", deb, folder)
    shutil.rmtree(apt)


def debian() -> Path:
    """Return a root that holds containerd, etcd, runc, busybox and the CNI plugins."""

    def unpack(folder: Path) -> None:
        unpack_debs(folder, NEWER_SUITE, NEWER_PACKAGES)
        # runc is linked against the C library of its own suite.
        unpack_debs(folder, platform.freedesktop_os_release()["VERSION_CODENAME"], ["runc"])

    return cached("debian", unpack)


def prometheus(program: str) -> Path:
    """Return "prometheus" or "promtool". They are unpacked, since installing starts a service."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    packages = ["prometheus"] if suite == "bookworm" else ["prometheus", "promtool"]
    return cached("prometheus", lambda to: unpack_debs(to, suite, packages)) / "usr/bin" / program


def fetch(releases: Iterable[str]) -> None:
    """Make sure that clusters of these releases can start without a network."""
    for release in releases:
        for program in PROGRAMS:
            kubernetes(release, program)
    debian()
