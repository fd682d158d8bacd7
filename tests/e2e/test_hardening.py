"""The build's defences, who may read what, and the capabilities that each job needs."""

import base64
import signal
import stat

import pytest
import yaml

from lab import manifests
from lab.daemon import HOOK, NICDRA
from lab.netns import HOST
from lab.slices import wait_published
from lab.util import ROOT, run, wait_for

pytestmark = pytest.mark.hardware(cards=1)


@pytest.mark.parametrize("program", [NICDRA, HOOK], ids=["nicdra", "hook"])
def test_programs_are_position_independent_with_full_relro(program):
    headers = run("readelf", "--wide", "--segments", "--dynamic", program).stdout
    assert "Flags: NOW PIE" in headers
    assert "GNU_RELRO" in headers
    [stack] = [line.split() for line in headers.splitlines() if "GNU_STACK" in line]
    assert stack[6] == "RW"


@pytest.mark.parametrize("flags", ["", "CFLAGS=-g", "CPPFLAGS=-D_FORTIFY_SOURCE=3"])
def test_a_builders_flags_do_not_drop_the_checks(tmp_path, flags):
    """It looks at an object, since the static hook has these symbols from libc in any case."""
    target = tmp_path / "obj/base/log.o"
    make = ["env", "-u", "MAKEFLAGS", "make", "-C", ROOT, f"BUILD={tmp_path}"]
    assert "warning" not in run(*make, *flags.split(), target).stderr
    assert {"__stack_chk_fail", "__fprintf_chk"} <= set(run("nm", target).stdout.split())


def test_state_is_for_root_only_whatever_the_umask(daemon, plugin, claims, hardware, sandbox):
    daemon.wrapper = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
    daemon.start()
    sandbox().start(plugin.prepare(claims.allocated(hardware.vfs[0].name)).cdi_ids)
    wait_for(lambda: not any((daemon.state_dir / "attached").iterdir()), "the hook's note to go")
    private = [daemon.socket, daemon.registration_socket, daemon.state_dir, *daemon.records()]
    for path in [*private, *daemon.state_dir.iterdir()]:
        assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (0, 0), path
    for path in [*daemon.plugin_dir.rglob("*"), daemon.cdi_dir, *daemon.cdi_dir.iterdir()]:
        assert path.is_symlink() or not path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH), path


def test_no_credential_is_logged_or_stored(control_plane, daemon, plugin, claims, hardware):
    cert, key = control_plane.certificate("client", f"/CN={manifests.USER}")
    token, key_data = control_plane.plugin_token(), base64.b64encode(key.read_bytes()).decode()
    users = [
        {"token": token},
        {"client-certificate": str(cert), "client-key-data": key_data},
        {"token": token + "expired"},
    ]
    daemon.flags["log-level"] = "debug"
    output = ""
    for user, vf in zip(users, hardware.vfs, strict=False):
        daemon.flags["kubeconfig"] = control_plane.write_kubeconfig("own", user)
        daemon.start()
        if user is users[-1]:
            daemon.wait_log("answered 401")
        else:
            plugin.prepare(claims.allocated(vf.name))
        daemon.stop()
        output += daemon.log()

    broken = [{"token": f"{token}\n{token}"}, {"client-key-data": key_data}, {"password": token}]
    texts = [control_plane.write_kubeconfig("own", user).read_text() for user in broken]
    for text in [*texts, f"users: [{{token: {token}", yaml.safe_dump(token), f"a: *{token}"]:
        daemon.flags["kubeconfig"].write_text(text)
        done = daemon.command("run", check=False)
        assert done.returncode == 2
        output += done.stdout + done.stderr
    output += "".join(path.read_text() for path in daemon.records())
    for secret in (token[:40], token[-40:], key_data[60:100], key.read_text().splitlines()[2]):
        assert secret not in output


def only(daemon, *capabilities):
    """Restart the daemon with no capabilities but these."""
    if daemon.running:
        daemon.stop()
    kept = "".join(f",+{name}" for name in capabilities)
    daemon.wrapper = ["setpriv", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{kept}"]
    daemon.start()


def test_publishing_needs_none_and_unpinning_one(daemon, plugin, claims, hardware, kube, sandbox):
    only(daemon)
    wait_published(kube, [vf.name for vf in hardware.vfs])
    claim = claims.allocated(hardware.vfs[0].name, config={"attach": "none"})
    assert sandbox().start(plugin.prepare(claim).cdi_ids).nodes
    assert "not permitted" in plugin.unprepare_all(claim)[0]
    only(daemon, "sys_admin")
    plugin.unprepare(claim)


@pytest.mark.parametrize("lacking", ["sys_admin", "net_admin"])
def test_taking_a_link_back_needs_two(daemon, plugin, claims, hardware, sandbox, lacking):
    vf, needed = hardware.vfs[0], {"sys_admin", "net_admin"}
    only(daemon, *needed - {lacking})
    claim = claims.allocated(vf.name, config={"interface": {"mtu": 4000}})
    sandbox().start(plugin.prepare(claim).cdi_ids)
    assert "not permitted" in plugin.unprepare_all(claim)[0]
    only(daemon, *needed)
    plugin.unprepare(claim)
    assert HOST.links()[vf.ifname]["mtu"] == 1500


def test_sweeping_an_attached_orphan_needs_ptrace(daemon, plugin, claims, hardware, sandbox, kube):
    only(daemon, "sys_admin", "net_admin")
    attached, idle = (claims.allocated(vf.name) for vf in hardware.vfs[:2])
    pod = sandbox()
    pod.start(plugin.prepare(attached).cdi_ids)
    plugin.prepare(idle)
    pod.close()
    for claim in (attached, idle):
        kube.delete("ResourceClaim", claim.name)
    daemon.signal(signal.SIGHUP)
    daemon.wait_log("released an orphan")
    daemon.stop()  # waits for the sweep to end
    assert daemon.traces(attached.uid)

    only(daemon, "sys_admin", "net_admin", "sys_ptrace")
    wait_for(lambda: daemon.records() == [], "the orphan to go")
