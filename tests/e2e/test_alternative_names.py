"""Wherever a link is named, an alternative name will do."""

import pytest

from lab import slices
from lab.commands import listed
from lab.netns import HOST
from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)
NAMES = pytest.mark.parametrize("name", ["rail0", "enp59s0f0np0-to-leaf-7"])


def call(link, name, verb="add"):
    HOST.ip("link", "property", verb, "dev", link, "altname", name)


@NAMES
def test_every_selector_takes_one(daemon, hardware, name):
    pf, vf = hardware.pfs[0], hardware.vfs[3]
    call(pf.ifname, name)
    call(vf.ifname, f"{name}v")

    def having(key, **config):
        found = listed(daemon, **config)
        return {k for k, v in found.items() if key in v["attributes"] or key in v.get("reason", "")}

    for select, nics in [
        ({"pfNames": name}, pf.vfs),
        ({"pfNames": f"{name}#1"}, pf.vfs[1:]),
        ({"ifNames": f"{name}v"}, [vf]),
    ]:
        wanted = {nic.name for nic in nics}
        assert having("group", groups=[{"name": "g", "select": select}]) == wanted
        assert having("rail", attributes=[{"select": select, "set": {"rail": 1}}]) == wanted
        assert having("excluded", exclude=[select]) - {pf.name} == wanted
    assert listed(daemon)[pf.vfs[0].name]["attributes"]["pfName"] == pf.ifname


def test_the_daemon_follows_them(daemon, kube, hardware):
    pf = hardware.pfs[0]
    rail = {"name": "g", "select": {"pfNames": "rail0"}}
    daemon.configure({"publish": "groups", "groups": [rail]})
    daemon.start()
    daemon.wait_log("published 0 devices")
    call(pf.ifname, "rail0")
    slices.wait_published(kube, [vf.name for vf in pf.vfs])
    call(pf.ifname, "rail0", "del")
    slices.wait_published(kube, [])


def test_a_pf_section_takes_one(daemon, hardware):
    pf = hardware.pfs[0]
    call(pf.ifname, "rail0")
    rail = {"name": "g", "select": {"pfNames": "rail0"}, "pf": {"mtu": 4200}}
    daemon.configure({"groups": [rail]})
    daemon.start()
    wait_for(lambda: HOST.links()[pf.ifname]["mtu"] == 4200, "the PF's new MTU")


def test_a_link_that_comes_back_from_a_pod_is_in_its_group_again(
    daemon, kube, plugin, claims, hardware, sandbox
):
    vf, other = hardware.vfs[:2]
    call(vf.ifname, "mine")
    group = {"name": "g", "select": [{"ifNames": ["mine", other.ifname]}]}
    daemon.configure({"publish": "groups", "groups": [group]})
    daemon.start()
    claim = claims.allocated(vf.name)
    sandbox().start(plugin.prepare(claim).cdi_ids)
    plugin.unprepare(claim)
    HOST.ip("address", "add", "192.0.2.1/24", "dev", other.ifname)  # news that follows the claim's
    slices.wait_published(kube, [vf.name])
    assert f"{vf.name} is not published" not in daemon.log()


@NAMES
@pytest.mark.hardware(cards=1, vfs=0)
def test_a_shares_parent_takes_one(daemon, control_plane, plugin, claims, hardware, sandbox, name):
    shared, parent = hardware.pfs
    group = {"name": "g", "select": {"ifNames": shared.ifname}}
    daemon.configure({"groups": [group | {"share": {"claims": 2, "parent": name}}]})
    daemon.start()
    daemon.wait_log(f"link {name} does not exist")
    call(parent.ifname, name)
    daemon.wait_log(f"{parent.name} is not published: it carries the shared NICs of group g")
    assert "unhealthy" not in listed(daemon)[shared.name]
    pod = sandbox()
    claim = claims.allocated(f"{shared.name}-share-0", config={"interface": {"name": "net1"}})
    pod.start(plugin.prepare(claim).cdi_ids)
    assert pod.links()["net1"]["link_index"] == parent.port.index


def test_qualify_takes_one(daemon, hardware):
    vf = hardware.vfs[0]
    call(vf.ifname, "the-hosts-own-link")
    HOST.ip("address", "add", "192.0.2.1/24", "dev", vf.ifname)
    done = daemon.command("qualify", "the-hosts-own-link", check=False)
    assert (done.returncode, f"{vf.name} is used by the host" in done.stderr) == (3, True)
