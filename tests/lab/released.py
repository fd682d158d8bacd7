"""The programs of earlier releases, built from the repository's history."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab import cache
from lab.util import CACHE, ROOT, LabError, run

# Every released commit, oldest first. Each needs a sample: see tests/samples/make_sample.py.
COMMITS = ("3fc3d0e",)
PROGRAMS = ("nicdra", "nicdra-hook")


def _git(*argv: str | Path) -> str | None:
    """Return the output, or None if it fails. A lab runs as root, whoever owns the clone."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        return None
    done = run("git", "-c", f"safe.directory={ROOT}", "-C", ROOT, *argv, check=False)
    return None if done.returncode else done.stdout.strip()


def find(revision: str) -> str | None:
    """Return the commit's full name, or None in a shallow clone or an unpacked archive."""
    return _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def _build(commit: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as source:
        if _git("archive", f"--output={source}/source.tar", commit) is None:
            raise LabError(f"git cannot archive commit {commit}")
        run("tar", "-xf", "source.tar", cwd=source)
        # A calling make passes its settings on, such as BUILD and a sanitizer's flags.
        env = {"PATH": os.environ["PATH"]}
        run("make", f"-j{os.cpu_count()}", "all", cwd=source, env=env, timeout=3600)
        for program in PROGRAMS:
            shutil.copy(Path(source, "build", program), folder)
    shutil.chown(folder, CACHE.stat().st_uid)  # so that the cache's owner can delete it


def programs(revision: str) -> Path:
    """Return the folder with that commit's two programs, which are built on the first call."""
    commit = find(revision)
    if not commit:
        raise LabError(f"this clone has no commit {revision}; try `git fetch --unshallow`")
    return cache.cached(f"nicdra-{commit}", lambda folder: _build(commit, folder))


def daemon_or_skip(commit: str) -> Path:
    """Return that commit's daemon, or skip the calling test if the clone lacks the commit."""
    if not find(commit):
        pytest.skip(f"this clone lacks commit {commit}, so its programs cannot be built")
    return programs(commit) / "nicdra"
