"""Records that are damaged, newer, or of another boot; orphans; `nicdra claims` and `release`."""

import json
import signal

import pytest
import yaml

from lab import slices, tools
from lab.mishaps import rebooted
from lab.netns import HOST
from lab.util import wait_for

DAMAGE = {
    "empty": lambda data: b"",
    "cut in half": lambda data: data[: len(data) // 2],
    "one byte changed": lambda data: data.replace(b'"index":0', b'"index":1'),
}


def record_of(daemon, claim):
    return daemon.state_dir / f"claims/{claim.uid}.json"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_kept_and_its_device_held_back(
    daemon, plugin, claims, hardware, kube, damage
):
    daemon.start()
    vf, other = hardware.vfs[:2]
    claim, rival, unrelated = (claims.allocated(each.name) for each in (vf, vf, other))
    plugin.prepare(claim)
    daemon.kill()
    record = record_of(daemon, claim)
    damaged = DAMAGE[damage](record.read_bytes())
    record.write_bytes(damaged)

    daemon.start()
    daemon.wait_log(f"{record} is damaged")
    slices.wait_published(kube, [each.name for each in hardware.vfs[1:]])
    assert "record" in plugin.refusal(rival)
    assert f"nicdra release {claim.uid}" in plugin.unprepare_all(claim)[0]
    plugin.prepare(unrelated)
    assert daemon.command("release", "--all", check=False).returncode == 1
    assert record.read_bytes() == damaged

    assert "NOT restored" in daemon.command("release", claim.uid).stdout
    assert record.with_suffix(".json.damaged").read_bytes() == damaged
    slices.wait_published(kube, [each.name for each in hardware.vfs])
    plugin.unprepare(claim)
    plugin.prepare(rival)


def test_a_newer_record_is_kept_and_reported(daemon, plugin, claims, hardware):
    daemon.start()
    claim, rival = (claims.allocated(hardware.vfs[0].name) for _ in range(2))
    plugin.prepare(claim)
    daemon.kill()
    record = record_of(daemon, claim)
    newer = record.read_bytes().replace(b'"version":1', b'"version":99', 1)
    record.write_bytes(newer)

    daemon.start()
    daemon.wait_log("format version 99")
    plugin.refusal(rival)
    assert "needs the newer nicdra" in plugin.unprepare_all(claim)[0]
    assert "needs the newer nicdra" in daemon.command("release", claim.uid, check=False).stderr
    assert record.read_bytes() == newer


def test_a_record_with_a_damaged_version_is_given_up_only_by_force(
    daemon, plugin, claims, hardware
):
    daemon.start()
    claim, rival = (claims.allocated(hardware.vfs[0].name) for _ in range(2))
    sound = claims.allocated(hardware.vfs[1].name)
    plugin.prepare_all(claim, sound)
    record = record_of(daemon, claim)
    damaged = record.read_bytes().replace(b'"version":1', b'"version":3', 1)
    record.write_bytes(damaged)

    assert (
        f"nicdra release --force {claim.uid}"
        in daemon.command("release", claim.uid, check=False).stderr
    )
    assert daemon.command("release", "--force", "--all", check=False).returncode == 2
    assert daemon.command("release", "--force", sound.uid).stdout.startswith("released")
    assert daemon.command("release", "--all", check=False).returncode == 1
    assert record.read_bytes() == damaged

    assert "NOT restored" in daemon.command("release", "--force", claim.uid).stdout
    assert record.with_suffix(".json.damaged").read_bytes() == damaged
    plugin.unprepare(claim)
    daemon.restart()
    plugin.prepare(rival)


def test_a_lost_index_of_owners_is_rebuilt(daemon, plugin, claims, hardware):
    daemon.start()
    claim, rival = (claims.allocated(hardware.vfs[0].name) for _ in range(2))
    plugin.prepare(claim)
    daemon.kill()
    HOST.run("rm", "-r", daemon.state_dir / "owners")
    daemon.start()
    assert f"held by claim {claim.namespace}/{claim.name}" in plugin.refusal(rival)


def test_after_a_reboot_prepare_starts_from_the_host_as_it_is(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.configure({"addressPools": [{"name": "p", "subnet": "192.0.2.0/24"}]})
    daemon.start()
    vf = hardware.vfs[0]
    config = {"interface": {"name": "net1", "mtu": 2000, "pool": "p"}}
    claim, rival = claims.allocated(vf.name, config=config), claims.allocated(vf.name)
    plugin.prepare(claim)
    addresses = daemon.claims()[0]["devices"][0]["config"]["interface"]["addresses"]
    hook = daemon.specs()[0]["devices"][0]["containerEdits"]["hooks"][0]
    hardware.remove_rdma(vf)
    hardware.add_rdma(vf, uverbs=25)
    HOST.ip("link", "set", vf.ifname, "mtu", 1300)

    with rebooted(daemon):
        daemon.start()
        refused = HOST.run(hook["path"], *hook["args"][1:], input='{"pid": 1}', check=False)
        assert "before the node's last boot" in refused.stderr
        assert "held by claim" in plugin.refusal(rival)

        pod = sandbox()
        assert "/dev/infiniband/uverbs25" in pod.start(plugin.prepare(claim).cdi_ids).nodes
        assert pod.addresses("net1") == addresses
        plugin.unprepare(claim)
        assert HOST.links()[vf.ifname]["mtu"] == 1300


def test_a_record_of_an_earlier_boot_does_not_keep_the_pf_from_being_set_up(
    daemon, plugin, claims, hardware
):
    pf = hardware.pfs[0]
    group = {"name": "g", "select": {"pfNames": [pf.ifname]}, "pf": {"mtu": 9000}}
    daemon.configure({"groups": [group]})
    daemon.start()
    plugin.prepare(claims.allocated(pf.vfs[0].name))
    daemon.kill()
    HOST.ip("link", "set", pf.ifname, "mtu", 1500)

    with rebooted(daemon):
        daemon.start()
        wait_for(lambda: HOST.links()[pf.ifname]["mtu"] == 9000, "the PF's MTU")


def test_a_claim_that_is_allocated_anew_gets_its_new_device(daemon, plugin, claims, hardware, kube):
    daemon.start()
    old, new = hardware.vfs[:2]
    claim = claims.allocated(old.name)
    plugin.prepare(claim)
    allocation = claims.status(claim.name)["allocation"]
    allocation["devices"]["results"][0]["device"] = new.name
    for value in (None, allocation):
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"allocation": value}})

    assert plugin.prepare(claim).cdi_ids == [f"nic.dra/claim-{claim.uid}={new.address}"]
    plugin.prepare(claims.allocated(old.name))


def test_a_prepared_claim_is_answered_during_an_outage(
    daemon, plugin, claims, hardware, control_plane
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    first = plugin.prepare(claim)
    control_plane.apiserver.signal(signal.SIGSTOP)
    try:
        assert plugin.prepare(claim) == first
    finally:
        control_plane.apiserver.signal(signal.SIGCONT)


@pytest.mark.k8s("1.30", tools.MAIN)
@pytest.mark.parametrize("fate", ["not found", "was replaced", "has no allocation"])
def test_a_record_does_not_answer_for_a_claim_that_has_ended(
    daemon, plugin, claims, hardware, sandbox, kube, fate
):
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated(vf.name)
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    before = daemon.specs(), record_of(daemon, claim).read_bytes()
    if fate == "has no allocation":
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": None})
    else:
        kube.delete("ResourceClaim", claim.name)
    if fate == "was replaced":
        if kube.release == "1.30":
            kube.delete("ResourceClaimParameters", claim.name)
        claims.allocated(hardware.vfs[1].name, name=claim.name)

    assert fate in plugin.refusal(claim)
    assert (daemon.specs(), record_of(daemon, claim).read_bytes()) == before
    assert vf.ifname in pod.links()
    plugin.unprepare(claim)
    assert vf.ifname in HOST.links()


def test_an_orphan_is_swept_only_when_no_container_has_it(
    daemon, plugin, claims, hardware, sandbox, kube
):
    daemon.start()
    busy, idle, alive = (claims.allocated(vf.name) for vf in hardware.vfs[:3])
    pod = sandbox()
    pod.start(plugin.prepare(busy).cdi_ids)
    plugin.prepare_all(idle, alive)
    for claim in (busy, idle):
        kube.delete("ResourceClaim", claim.name)

    daemon.signal(signal.SIGHUP)
    daemon.wait_log("released an orphan")
    daemon.stop()  # waits for the sweep to end
    assert {each["uid"] for each in daemon.claims()} == {busy.uid, alive.uid}
    assert hardware.vfs[0].ifname in pod.links()

    pod.close()
    daemon.start()
    wait_for(lambda: daemon.traces(busy.uid) == [], "the second orphan to go")
    assert hardware.vfs[0].ifname in HOST.links()
    assert [each["uid"] for each in daemon.claims()] == [alive.uid]


def test_no_orphan_is_swept_on_a_doubtful_answer(
    daemon, plugin, claims, hardware, kube, control_plane
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    plugin.prepare(claim)
    daemon.stop()
    kube.delete("ResourceClaim", claim.name)

    cert, key = control_plane.certificate("nobody", "/CN=nobody")
    user = {"client-certificate": str(cert), "client-key": str(key)}
    daemon.flags["kubeconfig"] = control_plane.write_kubeconfig("nobody", user)
    daemon.start()
    daemon.wait_log("look for orphaned claims")
    assert record_of(daemon, claim).exists()


def test_claims_and_release_need_no_daemon(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    vf = hardware.vfs[0]
    before = HOST.links()[vf.ifname]
    config = {"interface": {"name": "net1", "mtu": 2000, "addresses": ["192.0.2.7/24"]}}
    claim, waiting = (
        claims.allocated(vf.name, config=config),
        claims.allocated(hardware.vfs[1].name),
    )
    sandbox().start(plugin.prepare(claim).cdi_ids)
    plugin.prepare(waiting)
    daemon.stop()
    daemon.flags["kubeconfig"] = None

    rows = [line.split() for line in daemon.command("claims").stdout.splitlines()]
    row = [vf.name, "pod", "net1", "192.0.2.7/24", "attached", claim.uid]
    assert [claim.namespace, claim.name, "-", *row] in rows
    listed = json.loads(daemon.command("claims", "-o", "json").stdout)
    assert yaml.safe_load(daemon.command("claims", "-o", "yaml").stdout) == listed
    assert {each["devices"][0]["state"] for each in listed} == {"attached", "prepared"}

    assert daemon.command("release", check=False).returncode == 2
    assert "no record" in daemon.command("release", "../x", check=False).stderr
    assert daemon.command("release", "--all").stdout.count("released") == 2
    assert daemon.traces(claim.uid) == daemon.traces(waiting.uid) == []
    after = HOST.links()[vf.ifname]
    assert (after["mtu"], after["addr_info"]) == (before["mtu"], before["addr_info"])
