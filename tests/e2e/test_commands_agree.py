"""`list`, `topology`, `check` and `qualify` see the node as the daemon does."""

import json

import pytest
import yaml

from lab import slices
from lab.commands import checked, listed
from lab.util import NODE

pytestmark = pytest.mark.hardware(cards=1)
UNKNOWN = "the node's labels are unknown here"


def by_rack(hardware):
    groups = [
        {"name": rack, "select": {"pfNames": pf.ifname}, "nodeSelector": {"rack": rack}}
        for rack, pf in zip("ab", hardware.pfs, strict=True)
    ]
    return {"publish": "groups", "groups": groups}


def label(kube, labels):
    kube.patch("Node", NODE, {"metadata": {"labels": labels}})


def test_they_use_the_nodes_labels(daemon, kube, hardware):
    label(kube, {"rack": "a"})
    daemon.configure(by_rack(hardware))
    daemon.start()
    published = [name for name, each in listed(daemon).items() if each["published"]]
    assert published == [vf.name for vf in hardware.pfs[0].vfs]
    slices.wait_published(kube, published)
    done = daemon.command("topology")
    assert (done.stdout.count("is in no group"), UNKNOWN in done.stderr) == (2, False)
    assert checked(daemon, "group a") == "ok: 2 to publish"
    assert checked(daemon, "group b") == "ok: its nodeSelector leaves this node out"

    label(kube, {"nic.dra/cordon": "true"})
    assert listed(daemon)[published[0]]["cordoned"]
    assert daemon.command("list").stdout.count("cordoned") == 2
    assert "nic.dra/cordon" in checked(daemon, "devices")


def test_qualify_respects_an_exclusion_for_this_node(daemon, kube, hardware):
    label(kube, {"rack": "a"})
    daemon.configure({"exclude": [{"types": "vf", "nodeSelector": {"rack": "a"}}]})
    done = daemon.command("qualify", hardware.vfs[0].name, check=False)
    assert (done.returncode, "is excluded" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"node-name": None}, "give --node-name"),
        ({"node-name": "node-z"}, "read node node-z"),
        ({"node-name": "../a"}, "is not a node's name"),
        ({"kubeconfig": "/nowhere"}, "kubeconfig /nowhere"),
    ],
)
def test_they_say_why_they_lack_the_labels(daemon, hardware, flags, cause):
    daemon.flags |= flags
    assert UNKNOWN not in daemon.command("list").stderr  # No rule needs them.
    daemon.configure(by_rack(hardware))
    for command in ("list", "topology"):
        [line] = [each for each in daemon.command(command).stderr.splitlines() if UNKNOWN in each]
        assert cause in line
    assert checked(daemon, "group a").startswith("unknown: ")
    assert cause in checked(daemon, "group a")


def test_check_counts_a_device_that_is_in_a_pod(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    daemon.configure({"groups": [{"name": "g", "select": {"pciAddresses": vf.address}}]})
    daemon.start()
    plugin.prepare(claims.allocated(vf.name))
    hardware.hide_netdev(vf)
    assert checked(daemon, "group g") == "ok: 1 to publish"


def test_topology_as_a_document(daemon, hardware):
    tree = json.loads(daemon.command("topology", "-o", "json").stdout)
    assert yaml.safe_load(daemon.command("topology", "-o", "yaml").stdout) == tree
    for kind, name in ("numaNode", "0"), ("pcieRoot", "pci0000:37"), ("switch", "0000:38:00.0"):
        [branch] = tree
        assert (branch["kind"], branch["name"]) == (kind, name)
        tree = branch["children"]
    gpu, first, _ = tree
    pf, devices = hardware.pfs[0], listed(daemon)
    assert gpu == {
        "kind": "gpu",
        "name": pf.gpu,
        "vendor": "10de",
        "device": "2330",
        "children": [],
    }
    vfs = [devices[vf.name] | {"kind": "device", "children": []} for vf in pf.vfs]
    assert first == devices[pf.name] | {"kind": "device", "children": vfs}


def test_namespaces_without_reserved_draw_a_warning(daemon):
    warning = "group g: it has namespaces but is not reserved"
    group = {"name": "g", "select": {"types": "vf"}, "namespaces": ["red"]}
    daemon.configure({"groups": [group]})
    assert "warning: it has namespaces but is not reserved" in checked(daemon, "group g")
    daemon.start()
    daemon.wait_log(warning)
    for count, change in enumerate(({"namespaces": ["blue"]}, {"reserved": True}), 1):
        daemon.configure({"groups": [group | change]})
        daemon.wait_log("reloaded the config", count)
    assert checked(daemon, "group g") == "ok: 4 to publish"
    daemon.stop()
    assert daemon.log().count(warning) == 2
