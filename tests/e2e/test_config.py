"""The node config as a file, and NicConfig as a pod's author meets it."""

import json

import pytest
import yaml

from lab import slices, tools
from lab.claims import Request
from lab.daemon import NICDRA, node_config
from lab.pods import use_new_namespace
from lab.util import run

HEADER = "apiVersion: nic.dra/v1\nkind: NodeConfig\n"
CLEAN = (
    HEADER
    + """\
publish: groups
groups:
  - name: storage
    select:
      - vendors: ["15b3"]
        devices: ["101e"]
        pfNames: ["ens1f0#1"]
attributes:
  - select:
      - vendors: ["15b3"]
    set:
      rail: 0
"""
)
ANCHORED = (
    HEADER
    + """\
attributes:
  - {select: &card {vendors: 15b3}, set: {rail: 0}}
groups:
  - {name: storage, select: {<<: *card, devices: 101e, pfNames: "ens1f0#1"}}
publish: groups
"""
)
SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "comments": ("# rack a\n\n" + CLEAN.replace("\n", "  # café\n")).encode(),
    "markers": f"---\n{CLEAN}---\n".encode(),
    "json": json.dumps(yaml.safe_load(CLEAN), separators=(",", ":")).encode(),
    "json-tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "hex": CLEAN.replace('"15b3"', "0x15B3").replace('"101e"', "0x101E").encode(),
    "bare": CLEAN.replace('["', "").replace('"]', "").encode(),
    "anchors": ANCHORED.encode(),
}
BAD = {
    "groups:\n- name: a\n  select:\n    pfName: [ens1f0]\n": (
        ":6: groups[0].select.pfName: unknown key; did you mean pfNames?"
    ),
    "groups:\n- {name: a, select: {}, defaults: {vf: {vlan: 4096}}}\n": (
        ":4: groups[0].defaults.vf.vlan: 4096 is not accepted; use an integer from 0 to 4094"
    ),
    "publish: all\npublish: groups\n": ":4: duplicate key",
    "groups:\n\t- name: a\n": ":4: YAML cannot be indented with tabs",
}


def only(pf, **fields):
    """A config that publishes one PF's VFs, as the group "storage"."""
    group = {"name": "storage", "select": {"pfNames": [pf.ifname]}, **fields}
    return {"publish": "groups", "groups": [group]}


def names(pf):
    return [vf.name for vf in pf.vfs]


def listing(hardware, path, content):
    path.write_bytes(content)
    flags = ["--config", path, "--sysfs-root", hardware.sys, "--kubelet-dir", path.parent]
    return json.loads(run(NICDRA, "list", "-o", "json", *flags).stdout)


def test_a_file_means_the_same_however_it_was_saved(hardware, tmp_path):
    clean = listing(hardware, tmp_path / "clean.yaml", CLEAN.encode())
    [device] = clean
    assert device["name"] == hardware["ens1f0v1"].name
    assert (device["attributes"]["group"], device["attributes"]["rail"]) == ("storage", 0)
    for form, content in SAVED_AS.items():
        assert listing(hardware, tmp_path / f"{form}.yaml", content) == clean, form


def test_a_bad_file_at_start_is_exit_2_with_file_line_and_cause(daemon, kube):
    for body, cause in BAD.items():
        daemon.configure(HEADER + body)
        for command in ("run", "list", "check"):
            done = daemon.command(command, check=False)
            assert done.returncode == 2, done.stderr
            assert f"{daemon.config_path}{cause}" in done.stderr
    assert not daemon.socket.exists()
    assert slices.slices(kube) == []


def test_a_swapped_config_is_followed_and_a_bad_one_is_not(daemon, kube, hardware, claims, plugin):
    first, second, third = hardware.pfs[:3]
    daemon.configure(only(first))
    daemon.start()
    slices.wait_published(kube, names(first))

    daemon.configure(only(second))
    slices.wait_published(kube, names(second))

    misspelt = yaml.safe_dump(node_config(**only(third))).replace("pfNames", "pfName")
    for content, cause in ((misspelt, "did you mean pfNames?"), ("", "the file is empty")):
        daemon.configure(content)
        daemon.wait_log(cause)
        [line] = [each for each in daemon.log().splitlines() if cause in each]
        assert f"keeping the last good config: {daemon.config_path}:" in line
    claim = claims.allocated(second.vfs[0].name)
    plugin.prepare(claim)
    plugin.unprepare(claim)
    assert set(slices.devices(kube)) == set(names(second))

    daemon.configure(only(third))
    slices.wait_published(kube, names(third))


@pytest.mark.k8s("1.30", tools.MAIN)
def test_bad_parameters_are_refused_before_anything_is_touched(daemon, hardware, claims, plugin):
    pf = hardware.pfs[0]
    daemon.configure(only(pf, allow={"vlans": True, "qos": True}))
    daemon.start()
    cases = [
        ({"maxTxRate": 100}, "vf.maxTxRate: unknown key; did you mean maxTxRateMbps?"),
        ({"vlan": 4096}, "vf.vlan: 4096 is not accepted; use an integer from 0 to 4094"),
        ({"qos": 3}, "vf.qos: needs vf.vlan"),
    ]
    for vf, cause in cases:
        for layer in ("config", "class_config"):
            claim = claims.allocated(pf.vfs[0].name, **{layer: {"vf": vf}})
            assert cause in plugin.refusal(claim)
    assert (daemon.records(), daemon.specs()) == ([], [])


@pytest.mark.hardware(cards=1, rdma="ib", links=False)
def test_an_empty_config_asks_nothing_of_an_infiniband_vf(daemon, hardware, claims, plugin):
    """No kernel device stands behind this VF, so sending it any setting would fail."""
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"attach": "none", "vf": {}})
    plugin.prepare(claim)
    [record] = daemon.records()
    assert json.loads(record.read_text())["record"]["devices"][0]["config"] == {"attach": "none"}
    plugin.unprepare(claim)


def test_a_group_admits_only_its_namespaces(daemon, control_plane, hardware, claims, plugin):
    pf = hardware.pfs[0]
    daemon.configure(only(pf, namespaces=[claims.kube.namespace]))
    daemon.start()
    admitted = claims.allocated(pf.vfs[0].name)
    other = use_new_namespace(control_plane)
    refusal = plugin.refusal(claims.allocated(pf.vfs[1].name))
    assert f'"storage" is not open to namespace {other}' in refusal
    plugin.prepare(admitted)
    plugin.unprepare(admitted)


@pytest.mark.k8s("1.30", tools.MAIN)
@pytest.mark.hardware(cards=1, vfs=4)
def test_refusals_reach_the_pods_events(daemon, hardware, claims, pods):
    pf = hardware.pfs[0]
    daemon.configure(only(pf, allow={"vlans": "100-199"}))
    daemon.start()
    slices.wait_published(claims.kube, names(pf))
    cases = [
        ({"interface": {"mut": 9000}}, "interface.mut: unknown key; did you mean mtu?"),
        ({"vf": {"trust": True}}, "vf.trust: true is not allowed"),
        ({"vf": {"vlan": 200}}, "200 is not allowed; allow.vlans of group storage is 100-199"),
    ]

    def claim_for(vf, config):
        return claims.create(Request(select={"pciAddress": vf.address}), config=config)

    refused = [
        (pods.create(claim_for(vf, config)), cause)
        for vf, (config, cause) in zip(pf.vfs, cases, strict=False)
    ]
    good = pods.run(claim_for(pf.vfs[3], {"interface": {"name": "data0", "mtu": 1400}}))
    assert "mtu 1400" in good.sh("ip link show data0")
    for pod, cause in refused:
        pod.wait_event(cause)
        assert pod.status["phase"] == "Pending"
    assert len(daemon.records()) == 1
