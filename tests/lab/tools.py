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
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
OLDEST_MAIN = "1.34"  # most tests are written for resource.k8s.io/v1
FIRST_ON_CONTAINERD_2 = "1.34"
PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")
LAYOUTS = ("", "bin", "server/bin", "kubernetes/server/bin")  # their place in a named folder
OFFICIAL_DOWNLOADS = "https://dl.k8s.io/release"

# Debian 12's containerd has no CDI. Later suites' programs run on it, unpacked.
NEWER_SUITE = "trixie"
NEWER_PACKAGES = ("busybox-static", "containerd", "containernetworking-plugins", "etcd-server")
CONTAINERD_2_SUITE = "forky"


def _known(release: str) -> str:
    if release not in VERSIONS:
        raise LabError(f"no Kubernetes {release!r} in the lab: use one of {', '.join(VERSIONS)}")
    return release


def parse_releases(word: str) -> tuple[str, ...]:
    """Read "all" (those of a test run), "main", "none", or releases with commas between them."""
    if word in ("all", "main"):
        if _known(MAIN) < OLDEST_MAIN:
            raise LabError(
                f"the tests are written for K8S={OLDEST_MAIN} or later; "
                f"those about {MAIN} start it themselves"
            )
        return RELEASES if word == "all" else (MAIN,)
    return () if word == "none" else tuple(map(_known, word.split(",")))


def named_folders() -> list[Path]:
    """Return the folders in NICDRA_PROGRAMS, by paths that hold anywhere and for any user."""
    names = filter(None, os.environ.get("NICDRA_PROGRAMS", "").split(":"))
    return [Path(os.path.realpath(os.path.expanduser(name))) for name in names]


def version_of(program: Path) -> str:
    """Ask a Kubernetes program for its version, such as "1.37.2"."""
    flags = ["version", "--client"] if program.name == "kubectl" else ["--version"]
    try:
        found = re.search(r" v(\d+\.\d+\.\d+)", run(program, *flags).stdout)
    except OSError as error:
        raise LabError(f"cannot run {program} on this machine: {error.strerror}") from None
    if not found:
        raise LabError(f"{program} does not say which version of Kubernetes it is")
    return found[1]


def _inspect(named: Path) -> tuple[str, Path]:
    """Return the release in a named folder, and the place of its programs."""
    places = (named / each for each in LAYOUTS)
    folder = next((each for each in places if (each / "kube-apiserver").is_file()), None)
    if not folder:
        fault = "has no kube-apiserver" if named.is_dir() else "is not a folder"
        raise LabError(f"{named} {fault}; name an unpacked kubernetes-server archive")
    if missing := [each for each in PROGRAMS if not (folder / each).is_file()]:
        raise LabError(f"{folder} lacks {', '.join(missing)}")
    releases = {each: version_of(folder / each).rpartition(".")[0] for each in PROGRAMS}
    release = releases["kube-apiserver"]
    if others := [f"{name} {seen}" for name, seen in releases.items() if seen != release]:
        raise LabError(f"{folder} has kube-apiserver {release}, but {', '.join(others)}")
    if release not in VERSIONS:
        raise LabError(f"{folder} has {release}; the lab runs {min(VERSIONS)} to {max(VERSIONS)}")
    return release, folder


@functools.cache
def _named() -> dict[str, Path]:
    """Return the first named folder of each release, at whatever patch version."""
    try:
        return dict(map(_inspect, reversed(named_folders())))
    except LabError as error:
        raise LabError(f"NICDRA_PROGRAMS: {error}") from None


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
    if folder := _named().get(_known(release)):
        if not (folder / program).is_file():  # kind needs kubeadm as well
            raise LabError(f"NICDRA_PROGRAMS: {folder} lacks {program}")
        return folder / program
    root = cached(f"kubernetes-{VERSIONS[release]}", lambda to: _make_release(to, release))
    return root / "bin" / program


def newest_at_hand() -> str:
    """Return the newest release that needs no compiling on this machine."""
    return max(
        release
        for release, version in VERSIONS.items()
        if release <= PACKAGED or cache.has(f"kubernetes-{version}") or release in _named()
    )


def demo_release() -> str:
    """Return the release of the demo and the lab's shell, when their command names none."""
    return _known(os.environ.get("NICDRA_K8S") or newest_at_hand())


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


def lldpd() -> Path:
    """Return a root that holds lldpd and its libraries, unpacked for the same reason."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    return cached("lldpd", lambda to: unpack_debs(to, suite, ["lldpd"], needs=True))


def containerd(release: str) -> Path:
    """Return the folder of the containerd, its shim and ctr that run under a release."""
    if release < FIRST_ON_CONTAINERD_2:
        return debian() / "usr/bin"
    root = cached("containerd-2", lambda to: unpack_debs(to, CONTAINERD_2_SUITE, ["containerd"]))
    return root / "usr/bin"


def fetch(releases: Sequence[str]) -> None:
    """Make sure that clusters of these releases can start without a network."""
    _named()  # a wrong folder is refused before anything is fetched
    newer = [each for each in releases if each >= FIRST_ON_CONTAINERD_2][:1]
    with ThreadPoolExecutor() as pool:  # Debian's archive and conda-forge need not take turns
        packages = [pool.submit(debian), *(pool.submit(containerd, each) for each in newer)]
        for release in releases:
            kubernetes(release, "kubelet")
        for each in packages:
            each.result()
