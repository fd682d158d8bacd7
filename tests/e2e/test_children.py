"""interface.child, and a link's own MAC. The VM has the kinds of child that this kernel lacks."""

import json

import pytest

from lab.netns import HOST

pytestmark = pytest.mark.hardware(cards=1, vfs=0)
MAC = "02:00:00:00:00:07"


@pytest.fixture
def nic(hardware):
    return hardware.pfs[0]


def start(daemon, nic, mode="none", **fields):
    select = {"rdmaDevices": [nic.rdma]}
    group = {"name": "shared", "select": select, "share": {"claims": 8, "mode": mode}} | fields
    daemon.configure({"groups": [group]})
    daemon.start()


def network(name="net1", mac=None, **child):
    interface = {"name": name, "child": {"type": "macvlan"} | child}
    return {"interface": interface | ({"mac": mac} if mac else {}), "rdma": {"verbs": False}}


def kind_settings(pod, name="net1"):
    return pod.links()[name]["linkinfo"]["info_data"]


def test_one_nic_serves_device_nodes_and_several_networks(daemon, plugin, claims, nic, sandbox):
    start(daemon, nic)
    before = HOST.links()[nic.ifname]
    configs = [{}, network(), network("net2", MAC, mode="private", broadcastQueueLength=2000)]
    held = [
        claims.allocated(f"{nic.name}-share-{slot}", class_config=config)
        for slot, config in enumerate(configs)
    ]
    nodes, *links = (plugin.prepare(claim).cdi_ids for claim in held)
    pod = sandbox()

    assert pod.start([*links[0], *links[1]]).nodes == []
    assert f"/dev/infiniband/{nic.uverbs}" in pod.start(nodes, "second").nodes
    assert set(pod.links()) == {"lo", "net1", "net2"}
    assert kind_settings(pod)["mode"] == "bridge"
    child = kind_settings(pod, "net2")
    assert (child["mode"], child["bcqueuelen"]) == ("private", 2000)
    assert pod.links()["net2"]["address"] == MAC
    for claim in held:
        plugin.unprepare(claim)
    assert set(pod.links()) == {"lo"}
    assert HOST.links()[nic.ifname] == before


def test_a_restart_mends_the_mode_the_mac_and_the_queue(daemon, plugin, claims, nic, sandbox):
    start(daemon, nic)
    config = network(mac=MAC, mode="private")
    config["interface"]["txQueueLength"] = 77
    ids = plugin.prepare(claims.allocated(f"{nic.name}-share-0", class_config=config)).cdi_ids
    pod = sandbox()
    pod.start(ids)
    pod.run("ip", "link", "set", "net1", "type", "macvlan", "mode", "bridge")
    pod.run("ip", "link", "set", "net1", "address", "02:00:00:00:00:08", "txqueuelen", "5")
    pod.start(ids)
    link = pod.links()["net1"]
    assert (kind_settings(pod)["mode"], link["address"], link["txqlen"]) == ("private", MAC, 77)


def test_a_classs_child_replaces_the_groups_whole(daemon, plugin, claims, nic, sandbox):
    start(daemon, nic, "ipvlan", defaults={"interface": {"child": {"type": "vlan", "id": 7}}})
    claim = claims.allocated(f"{nic.name}-share-0", class_config=network(mode="passthru"))
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    assert kind_settings(pod)["mode"] == "passthru"


def test_passthru_takes_no_traffic_from_the_host(daemon, plugin, claims, nic, sandbox):
    def claim(slot):
        return claims.allocated(f"{nic.name}-share-{slot}", class_config=network(mode="passthru"))

    start(daemon, nic)
    early, pod = claim(0), sandbox()
    ids = plugin.prepare(early).cdi_ids
    HOST.ip("address", "add", "192.0.2.9/24", "dev", nic.ifname)
    assert "the host is using it" in pod.try_start(ids).error
    assert "the host is using it" in plugin.refusal(claim(1))
    plugin.unprepare(early)

    daemon.stop()
    start(daemon, nic, takeFromHost=True)
    pod.start(plugin.prepare(claim(2)).cdi_ids)
    assert kind_settings(pod)["mode"] == "passthru"


def test_what_is_refused(daemon, plugin, claims, nic):
    start(daemon, nic, "macvlan")
    routed = {"interface": {"child": {"type": "ipvlan", "mode": "l3s"}, "dhcp": True}}
    for layer, config, words in [
        ("config", network(), "interface.child: only the class or the device's group"),
        ("config", {"interface": {"mac": MAC}}, "add allow.mac"),
        ("class_config", network(mode="l3"), "mode: that is for the type ipvlan"),
        ("class_config", network(id=5), "id: that is for the type vlan"),
        ("class_config", network(type="vlan"), "id: a child of the type vlan needs one"),
        ("class_config", network(type="ipoib"), "interface.child.type ipoib does not suit"),
        ("class_config", network(mac=MAC, type="ipvlan"), "has its parent's MAC"),
        ("class_config", network(mac=MAC, mode="passthru"), "has its parent's MAC"),
        ("class_config", routed, "only in the mode l2"),
    ]:
        assert words in plugin.refusal(claims.allocated(f"{nic.name}-share-0", **{layer: config}))


def test_a_device_that_is_not_shared_has_no_child_but_takes_a_mac(
    daemon, plugin, claims, nic, sandbox
):
    group = {"name": "whole", "select": {"rdmaDevices": [nic.rdma]}, "allow": {"mac": True}}
    daemon.configure({"groups": [group]})
    daemon.start()
    before = HOST.links()[nic.ifname]["address"]
    refused = claims.allocated(nic.name, class_config=network())
    assert "interface.child needs a shared NIC" in plugin.refusal(refused)

    claim = claims.allocated(nic.name, config={"interface": {"name": "net1", "mac": MAC}})
    pod = sandbox()
    ids = plugin.prepare(claim).cdi_ids
    early = daemon.state_dir / f"run/{claim.uid}/nic-0/device.json"
    assert json.loads(early.read_text())["mac"] == MAC
    [described] = pod.start(ids).descriptions().values()
    assert described["mac"] == pod.links()["net1"]["address"] == MAC
    plugin.unprepare(claim)
    assert HOST.links()[nic.ifname]["address"] == before
