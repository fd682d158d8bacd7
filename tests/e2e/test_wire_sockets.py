"""Registration, and the life of the two sockets."""

import os
import stat
import uuid
from pathlib import Path

import pytest

from lab.plugin import Plugin
from lab.util import DRIVER, accepts, wait_for


def client(daemon):
    return Plugin(daemon.socket, daemon.registration_socket)


def serves(daemon):
    return accepts(daemon.socket) and accepts(daemon.registration_socket)


def test_get_info_suits_every_kubelet(daemon, plugin):
    daemon.start()
    assert plugin.get_info() == {
        "type": "DRAPlugin",
        "name": DRIVER,
        "endpoint": str(daemon.socket),
        "supported_versions": [
            "v1.DRAPlugin",
            "v1beta1.DRAPlugin",
            "v1.DRAResourceHealth",
            "v1alpha1.DRAResourceHealth",
            "1.0.0",
        ],
    }


def test_sockets_are_for_root_only_and_go_with_the_daemon(daemon):
    daemon.wrapper = ["sh", "-c", 'umask 0; exec "$@"', "sh"]
    daemon.start()
    sockets = (daemon.socket, daemon.registration_socket)
    assert [stat.S_IMODE(each.stat().st_mode) for each in sockets] == [0o600, 0o600]
    assert daemon.stop() == 0
    assert not any(each.exists() for each in sockets)


def test_what_is_deleted_comes_back(daemon, plugin):
    daemon.start()
    registry = daemon.registration_socket.parent

    def remove_registry():
        daemon.registration_socket.unlink()
        registry.rename(daemon.folder / "old-registry")

    for damage in (
        daemon.registration_socket.unlink,
        daemon.socket.unlink,
        remove_registry,
        lambda: daemon.plugin_dir.rename(daemon.folder / "old-plugin"),
        daemon.socket.unlink,  # the new folder is watched too
    ):
        damage()
        daemon.wait_until(lambda: serves(daemon), "both sockets were back")
        assert plugin.get_info()["endpoint"] == str(daemon.socket)
        assert plugin.prepare_all() == []


def test_a_refusal_is_logged_and_the_plugin_offered_again(daemon, plugin):
    daemon.start()
    kept = daemon.folder / "kept.sock"
    os.link(daemon.registration_socket, kept)  # so that its inode number is not used again
    service = daemon.socket.stat()

    plugin.notify(False, "the name is taken")
    daemon.wait_log("the name is taken")
    wait_for(lambda: not accepts(kept) and serves(daemon), "a new registration socket")
    assert not daemon.registration_socket.samefile(kept)
    assert os.path.samestat(daemon.socket.stat(), service)
    plugin.notify(True)
    daemon.wait_log("registered with the kubelet")


def test_a_second_daemon_on_the_same_paths_is_refused(daemon, plugin, sibling):
    daemon.start()
    second = sibling().start(wait=False)
    assert second.wait() == 1
    assert "another daemon" in second.log()
    assert "--pod-uid" in second.log()
    assert plugin.get_info()["name"] == DRIVER
    assert plugin.prepare_all() == []


def test_daemons_with_different_pod_uids_overlap(sibling, claims, hardware):
    old, new = (sibling(str(uuid.uuid4())).start() for _ in range(2))
    claim = claims.allocated(hardware.vfs[0].name)
    for each in (old, new):
        assert client(each).get_info()["endpoint"] == str(each.socket)

    prepared = client(old).prepare(claim)
    assert old.stop() == 0
    assert serves(new)
    assert client(new).prepare(claim) == prepared
    client(new).unprepare(claim)


def test_a_crashed_daemons_sockets_are_replaced_or_cleared(daemon, plugin, sibling):
    dead = sibling(str(uuid.uuid4())).start()
    daemon.start()
    daemon.wait_log("is running")  # It has looked for dead daemons, and found none.
    dead.kill()
    daemon.kill()
    assert dead.registration_socket.exists()

    daemon.start()
    assert plugin.get_info()["name"] == DRIVER
    assert list(daemon.registration_socket.parent.iterdir()) == [daemon.registration_socket]
    assert not dead.socket.exists()


@pytest.mark.parametrize(
    ("length", "whole"), [(36, "both"), (41, "service"), (60, "neither"), (73, "neither")]
)
def test_a_long_kubelet_folder_gets_shorter_names(daemon, sibling, claims, hardware, length, whole):
    folder = Path(f"{daemon.folder}/".ljust(length, "k"))
    assert len(str(folder)) == length
    daemon.flags["kubelet-dir"] = folder

    def registrations():
        return set(folder.glob("plugins_registry/*"))

    def start():
        before, uid = registrations(), str(uuid.uuid4())
        started = sibling(uid).start(wait=False)
        started.wait_log("is running")
        [registration] = registrations() - before
        service = Path(Plugin(registration, registration).get_info()["endpoint"])
        named = (uid in service.name, uid in registration.name)
        assert named == (whole != "neither", whole == "both")
        return started, Plugin(service, registration)

    (old, first), (new, second) = start(), start()
    claim = claims.allocated(hardware.vfs[0].name)
    assert first.prepare(claim) == second.prepare(claim)
    second.unprepare(claim)

    old.kill()
    last, third = start()
    assert registrations() == {second.registration_socket, third.registration_socket}
    assert not first.socket.exists()
    new.stop()
    last.kill()
    daemon.command("release", "--purge")
    assert registrations() == set()


@pytest.mark.parametrize(
    ("flag", "value", "advice"),
    [
        ("driver-name", "a" * 27, "26 bytes"),
        ("kubelet-dir", "/run/lab/" + "k" * 80, "shorten --kubelet-dir"),
    ],
)
def test_names_that_cannot_work_are_refused_with_advice(daemon, flag, value, advice):
    daemon.flags[flag] = value
    result = daemon.command("run", check=False)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert advice in line
    assert not daemon.plugin_dir.exists()
