"""Finds, fetches or builds the programs of a cluster.

A lab has no network, so call `fetch` before entering it; inside, `kubernetes` and `debian`
then answer from the cache.
"""

import functools
import hashlib
import os
import platform
import re
import shutil
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from lab import cache, golang
from lab.cache import cached, unpack_debs
from lab.util import LabError, run

VERSIONS = {
    "1.30": "1.30.3",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
    "1.35": "1.35.4",
    "1.36": "1.36.3",
    "1.37": "1.37.2",
}
PACKAGED = "1.34"  # the newest release that conda-forge has; later ones are compiled
MAIN = os.environ.get("NICDRA_K8S") or max(VERSIONS)  # where a test runs that names no release
RELEASES = tuple(each for each in VERSIONS if each <= PACKAGED or each == MAIN)  # those of one run
FIRST_ON_CONTAINERD_2 = "1.34"
PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")
OFFICIAL_DOWNLOADS = "https://dl.k8s.io/release"

# Debian 12's containerd has no CDI. Later suites' programs run on it, unpacked.
NEWER_SUITE = "trixie"
NEWER_PACKAGES = ("busybox-static", "containerd", "containernetworking-plugins", "etcd-server")
CONTAINERD_2_SUITE = "forky"


@functools.cache
def _release_of(program: Path) -> str:
    flags = ["version", "--client"] if program.name == "kubectl" else ["--version"]
    found = re.search(r" v(\d+\.\d+)\.\d", run(program, *flags).stdout)
    return found[1] if found else ""


def _named_folder(release: str) -> Path | None:
    """Return the folder in NICDRA_PROGRAMS that has the release, at whatever patch version."""
    for name in filter(None, os.environ.get("NICDRA_PROGRAMS", "").split(":")):
        places = (Path(name, each) for each in ("", "bin", "server/bin", "kubernetes/server/bin"))
        folder = next((each for each in places if (each / "kube-apiserver").is_file()), None)
        if not folder:
            raise LabError(f"NICDRA_PROGRAMS names {name}, which has no kube-apiserver")
        if _release_of(folder / "kube-apiserver") == release:
            if missing := [each for each in PROGRAMS if not (folder / each).is_file()]:
                raise LabError(f"{folder} in NICDRA_PROGRAMS lacks {', '.join(missing)}")
            return folder.absolute()
    return None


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
                f"cannot download {url}: {error}; name its folder in NICDRA_PROGRAMS or try again"
            ) from None
        if [hashlib.sha256(content).hexdigest()] != expected:
            raise LabError(f"{url} does not match its checksum; try again")
        (folder / "bin" / program).write_bytes(content)
        (folder / "bin" / program).chmod(0o755)


def _make_release(folder: Path, release: str) -> None:
    version = VERSIONS[release]
    if release > PACKAGED:
        golang.build_kubernetes(folder, version, PROGRAMS)
    elif shutil.which("micromamba"):
        parts = ("server", "node", "client")
        cache.from_conda_forge(folder, [f"kubernetes-{part}={version}" for part in parts])
    else:
        download_release(folder, version)


@functools.cache
def kubernetes(release: str, program: str) -> Path:
    """Return one of PROGRAMS at a release such as "1.37"."""
    if release not in VERSIONS:
        raise LabError(f"no Kubernetes {release!r} in the lab: use one of {', '.join(VERSIONS)}")
    name = f"kubernetes-{VERSIONS[release]}"
    folder = _named_folder(release) or cached(name, lambda to: _make_release(to, release)) / "bin"
    return folder / program


def newest_at_hand() -> str:
    """Return the newest release that needs no compiling on this machine."""
    return max(
        release
        for release, version in VERSIONS.items()
        if release <= PACKAGED or cache.has(f"kubernetes-{version}") or _named_folder(release)
    )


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


def containerd(release: str) -> Path:
    """Return the folder of the containerd, its shim and ctr that run under a release."""
    if release < FIRST_ON_CONTAINERD_2:
        return debian() / "usr/bin"
    root = cached("containerd-2", lambda to: unpack_debs(to, CONTAINERD_2_SUITE, ["containerd"]))
    return root / "usr/bin"


def fetch(releases: Iterable[str]) -> None:
    """Make sure that clusters of these releases can start without a network."""
    debian()
    for release in releases:
        kubernetes(release, "kubelet")
        containerd(release)
