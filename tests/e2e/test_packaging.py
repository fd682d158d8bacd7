"""The image, installing, the source archive, the man page and the completions."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import tarfile

import pytest

from bench.programs import IMAGE_VARIABLE
from lab import oci
from lab.kind.chart import MAKE, image_archive
from lab.util import BUILD, ROOT, run, wait_for


def needs(program):
    reason = f"{program} is missing: `make packaging-tools` installs it, as `make test` does"
    return pytest.mark.skipif(not shutil.which(program), reason=reason)


@pytest.fixture(scope="module")
def usage():
    """The commands and the flags that --help names."""
    text = run(BUILD / "nicdra", "--help").stdout
    commands = re.findall(r"^  ([a-z]\S*)", text.split("Commands:")[1].split("\n\n")[0], re.M)
    flags = set(re.findall(r"--[a-z][a-z-]*", text))
    assert {"run", "list"} <= set(commands)
    assert {"--all", "--node-name", "--version"} <= flags
    return set(commands), flags


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    run(*MAKE, "install-manual", f"DESTDIR={folder}", "PREFIX=/usr")
    return folder / "usr/share"


@pytest.fixture(scope="module")
def image_root(tmp_path_factory):
    (root,) = oci.unpack(image_archive(), tmp_path_factory.mktemp("image")).values()
    return root


def test_image_has_only_the_projects_programs(image_root):
    programs = {path.name for path in image_root.rglob("*bin/*")}
    assert programs == {"nicdra", "nicdra-guard", "nicdra-hook"}
    version = run(BUILD / "nicdra", "--version").stdout
    assert run("chroot", image_root, "/usr/bin/nicdra", "--version").stdout == version


def test_image_can_load_each_verbs_provider(image_root):
    drivers = [path.stem for path in image_root.glob("etc/libibverbs.d/*.driver")]
    assert {"mlx5", "irdma", "rxe"} <= set(drivers)
    assert any(image_root.rglob("libibverbs.so.1"))  # the daemon loads it only when needed
    loader = next(image_root.rglob("ld-linux*")).relative_to(image_root)
    for driver in drivers:
        (provider,) = image_root.glob(f"usr/lib/*/libibverbs/lib{driver}-rdmav*.so")
        argv = [f"/{loader}", "--list", f"/{provider.relative_to(image_root)}"]
        assert "not found" not in run("chroot", image_root, *argv).stdout


def test_image_has_a_licence_for_each_library(image_root):
    packages = {path.name for path in image_root.glob("var/lib/dpkg/status.d/*")}
    listed = run("dpkg-query", "--listfiles", *packages).stdout.splitlines()
    libraries = {path.name for path in image_root.rglob("*.so*")}
    assert libraries - {os.path.basename(path) for path in listed} == set()
    assert {path.parent.name for path in image_root.glob("usr/share/doc/*/copyright")} == packages
    for text in ("doc/nicdra/LICENSE", "doc/nicdra/NOTICE", "common-licenses/LGPL-2.1"):
        assert (image_root / "usr/share" / text).stat().st_size > 0


def test_image_has_the_environment_that_is_benchmarked():
    with tarfile.open(image_archive()) as files:
        (for_docker,) = json.load(files.extractfile("manifest.json"))
        config = json.load(files.extractfile(for_docker["Config"]))
    assert config["config"]["Env"] == ["PATH=/usr/bin", IMAGE_VARIABLE]


def test_image_is_reproducible():
    first = image_archive().read_bytes()
    assert image_archive.__wrapped__().read_bytes() == first


def test_two_architectures_go_under_one_index(tmp_path):
    """With made-up layers. `make test-arm64` tests the real ones."""
    for name in ("amd64", "arm64"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mark").write_text(name)
    argv = [ROOT / "packaging/oci-archive", "--architectures", "amd64 arm64", tmp_path, "a/b:1"]
    (archive := tmp_path / "image.tar").write_bytes(subprocess.check_output(argv))
    roots = oci.unpack(archive, tmp_path / "unpacked")
    marks = {name: (root / "mark").read_text() for name, root in roots.items()}
    assert marks == {"amd64": "amd64", "arm64": "arm64"}
    with tarfile.open(archive) as files:
        (for_docker,) = json.load(files.extractfile("manifest.json"))
        config = json.load(files.extractfile(for_docker["Config"]))
    assert config["architecture"] == run("dpkg", "--print-architecture").stdout.strip()


@pytest.mark.parametrize(
    ("arches", "message"),
    [("", "ARCHES is empty"), ("aarch64", "'aarch64'"), ("amd64,arm64", "'amd64,arm64'")],
)
def test_image_refuses_unknown_architectures(arches, message, tmp_path):
    done = run(*MAKE, "image", f"ARCHES={arches}", f"BUILD={tmp_path}", check=False)
    assert done.returncode == 2
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def contents(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_uninstall_removes_what_install_put_and_nothing_else(tmp_path):
    stage, prefix = tmp_path / "it's  a `stage`; *", "opt/my tools"
    settings = [f"DESTDIR={stage}", f"PREFIX=/{prefix}"]
    theirs = {f"{prefix}/{name}" for name in ("bin/nicdra-old", "share/doc/nicdra/docs/mine.md")}
    for name in theirs:
        (stage / name).parent.mkdir(parents=True)
        (stage / name).touch()
    run(*MAKE, "install", *settings)
    assert list(tmp_path.iterdir()) == [stage]
    assert contents(stage) > theirs | {f"{prefix}/bin/nicdra", f"{prefix}/share/man/man1/nicdra.1"}

    uninstall = [*MAKE, "uninstall", *settings, f"BUILD={tmp_path}/unbuilt", "CC=false"]
    run(*uninstall)
    assert contents(stage) == theirs
    for name in theirs:
        (stage / name).unlink()
    for _ in range(2):  # the second finds nothing to do
        run(*uninstall)
    assert list(stage.rglob("*nicdra*")) == []
    assert (stage / prefix / "bin").is_dir()
    assert list(tmp_path.iterdir()) == [stage]


def test_prefix_may_start_with_a_tilde(tmp_path):
    env = os.environ | {"HOME": str(tmp_path)}
    run(*MAKE, "install", "PREFIX=~/.local", env=env)
    assert ".local/bin/nicdra" in contents(tmp_path)
    run(*MAKE, "uninstall", "PREFIX=~/.local", env=env)
    assert contents(tmp_path) == set()


def test_source_archive_builds_and_installs_without_git(tmp_path):
    def unpack(folder):
        (archive,) = folder.glob("nicdra-*.tar.gz")
        run("tar", "-xf", archive, "-C", folder)
        return folder / archive.name.removesuffix(".tar.gz")

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    run("make", "--directory", ROOT, "dist", f"BUILD={tmp_path}")
    source = unpack(tmp_path)
    shipped = files(source)
    (no_git := tmp_path / "bin").mkdir()
    (no_git / "git").symlink_to("/bin/false")
    env = {"PATH": f"{no_git}:{os.environ['PATH']}"}
    settings = ["CFLAGS=-O0", f"DESTDIR={tmp_path}/root", "PREFIX=/usr"]
    run("make", f"-j{os.cpu_count()}", "install", "dist", *settings, cwd=source, env=env)

    usr = tmp_path / "root/usr"
    assert run(usr / "bin/nicdra", "--version").stdout == source.name.replace("-", " ") + "\n"
    for name in ("bin/nicdra-hook", "share/man/man1/nicdra.1", "share/zsh/site-functions/_nicdra"):
        assert (usr / name).is_file()
    assert files(usr / "share/doc/nicdra/examples") == files(source / "examples")
    assert files(unpack(source / "build")) == shipped


@needs("groff")
def test_man_page_names_every_command_and_flag(share, usage):
    done = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0", share / "man/man1/nicdra.1")
    assert done.stderr == ""
    commands, flags = usage
    section = done.stdout.split("\nCOMMANDS\n")[1].split("\nOPTIONS\n")[0]
    assert set(re.findall(r"^ {5,7}([a-z]+)", section, re.M)) == commands
    assert flags <= set(re.findall(r"--[a-z][a-z-]*", done.stdout))
    assert "@" not in done.stdout


def test_bash_completes_commands_flags_and_values(share, usage):
    def complete(*words):
        script = (
            'source "$0"; COMP_WORDS=(nicdra "$@") COMP_CWORD=$#; _nicdra; echo ${COMPREPLY[@]}'
        )
        completion = share / "bash-completion/completions/nicdra"
        return set(run("bash", "-c", script, completion, *words, cwd=share).stdout.split())

    assert (complete(""), complete("--")) == usage
    assert complete("release", "uid", "--f") == {"--force"}
    assert complete("list", "--f") == set()
    assert complete("import", "--d") == {"--driver-name"}
    assert complete("--log-level", "debug", "to") == {"topology"}
    assert "lo" in complete("qualify", "l")
    assert complete("run", "--log-format", "") == {"text", "json"}
    assert complete("run", "--log-format", "=", "j") == {"json"}
    assert complete("list", "-o", "y") == {"yaml"}
    assert complete("run", "--cdi-dir", "z") == {"zsh"}
    assert complete("run", "--node-name", "") == set()


@needs("zsh")
def test_zsh_completes_commands_flags_and_values(share, usage, tmp_path):
    setup = f"fpath+=({share}/zsh/site-functions); autoload compinit; compinit -uD; LISTMAX=999"
    (tmp_path / ".zshrc").write_text(f"{setup}; unsetopt list_ambiguous; PS1='ready>'")
    env = {"ZDOTDIR": str(tmp_path), "TERM": "dumb", "COLUMNS": "200", "LINES": "200"}
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen(["setsid", "-c", "zsh", "-di"], env=os.environ | env, **streams)

    def expect(keys, words):
        screen = bytearray()

        def shown():
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 4096))
            return words <= set(re.findall(r"[a-z-]+", screen.decode()))

        os.write(ours, keys.encode())
        wait_for(shown, lambda: f"zsh to offer {words}:\n{screen.decode()}")

    try:
        expect("", {"ready"})
        expect("nicdra \t", usage[0])
        expect("\x15nicdra run --\t", usage[1])
        expect("\x15nicdra run --log-level=\t", {"debug", "info", "warn", "error"})
        expect("\x15nicdra qualify \t", {"lo"})
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
