"""The slices follow the hardware, the host and the config, but never leave a claimed device."""

import signal

import pytest

from lab.netns import HOST
from lab.slices import devices, wait_published
from lab.tree import write
from lab.util import NODE, run, wait_for

pytestmark = pytest.mark.hardware(cards=1)


def names(nics):
    return {nic.name for nic in nics}


def rescan(daemon):
    """A made-up tree sends no uevents."""
    daemon.process.send_signal(signal.SIGHUP)


def wait_attribute(kube, nic, name, value):
    def probe():
        return devices(kube).get(nic.name, {}).get("attributes", {}).get(name) == value

    wait_for(probe, f"{name} of {nic.name} to be {value}")


def vf_count(pf):
    return int((pf.path / "sriov_numvfs").read_text() or -1)  # A plain file is empty mid-write.


@pytest.mark.hardware(cards=1, vfs=0, rdma=None)
def test_vfs_come_and_go(hardware, daemon, kube, claims, plugin):
    pf = hardware.pfs[0]
    daemon.start()
    last = hardware.set_vfs(pf, 4)[3]
    wait_published(kube, names(pf.vfs))
    hardware.set_vfs(pf, 0)
    wait_published(kube, [])
    wait_published(kube, names(hardware.set_vfs(pf, 2)))
    assert last.name in plugin.refusal(claims.allocated(last.name))
    assert daemon.records() == []


def test_netdev_and_rdma_device_come_late(hardware, daemon, kube):
    late, *others = hardware.vfs
    hardware.hide_netdev(late)
    hardware.remove_rdma(late)
    daemon.start()
    wait_published(kube, names(others))
    hardware.show_netdev(late)
    HOST.ip("link", "set", late.ifname, "mtu", 1400)
    wait_attribute(kube, late, "rdma", False)
    hardware.add_rdma(late)
    rescan(daemon)
    wait_attribute(kube, late, "rdmaDevice", late.rdma)


def test_rebind_is_followed_and_each_reason_logged_once(hardware, daemon, kube):
    vf, *others = hardware.vfs
    daemon.start()
    for driver, offered in (("vfio-pci", others), ("mlx5_core", hardware.vfs)):
        hardware.bind(vf.path, driver)
        rescan(daemon)
        wait_published(kube, names(offered))
    assert daemon.log().count("is bound to vfio-pci") == 1
    assert daemon.log().count("has VFs") == len(hardware.pfs)


def test_device_keeps_its_name_when_links_swap_theirs(
    hardware, daemon, kube, claims, plugin, sandbox
):
    first, second = hardware.vfs[:2]
    hardware.rename(first, "eth5")
    daemon.start()
    wait_attribute(kube, first, "ifName", "eth5")
    hardware.rename(first, "renamed")
    hardware.rename(second, "eth5")
    wait_attribute(kube, first, "ifName", "renamed")
    wait_attribute(kube, second, "ifName", "eth5")

    claim, pod = claims.allocated(first.name), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    assert first.port.mac in [each["address"] for each in pod.links().values()]
    assert "eth5" in HOST.links()
    plugin.unprepare(claim)


def test_vf_without_a_pf_refuses_only_what_needs_one(hardware, daemon, claims, plugin):
    vf = hardware.vfs[0]
    (vf.path / "physfn").unlink()
    daemon.start()
    refusal = plugin.refusal(claims.allocated(vf.name, class_config={"vf": {"vlan": 100}}))
    assert "vlan" in refusal
    assert "PF" in refusal
    assert plugin.prepare(claims.allocated(vf.name)).cdi_ids


@pytest.mark.parametrize(
    ("take", "leave"),
    [
        (["address add 192.0.2.1/24 dev {}"], "address del 192.0.2.1/24 dev {}"),
        (["route add default dev {} table 77"], "route del default dev {} table 77"),
        (["route add default dev {} table 77"], "link set {} down"),  # no route event
        (["link add br7 type bridge", "link set {} master br7"], "link set {} nomaster"),
        (["link add top7 link {} type macvlan"], "link del top7"),
    ],
)
def test_host_takes_a_link_and_leaves_it(hardware, daemon, kube, take, leave):
    vf, *others = hardware.vfs
    HOST.ip("link", "set", vf.ifname, "up")
    daemon.start()
    wait_published(kube, names(hardware.vfs))
    HOST.batch([each.format(vf.ifname) for each in take])
    wait_published(kube, names(others))
    HOST.batch([leave.format(vf.ifname)])
    wait_published(kube, names(hardware.vfs))


@pytest.mark.parametrize(
    ("take", "reason"),
    [
        (["address add 2001:db8::1/64 dev {}"], "has a global address"),
        (["link set {} up", "route add default dev {} table 77"], "has a default route"),
        (["link add br7 type bridge", "link set {} master br7"], "has the master br7"),
        (["link add top7 link {} type macvlan"], "has the link top7 on top"),
    ],
)
def test_host_takes_a_link_after_prepare(hardware, daemon, claims, plugin, sandbox, take, reason):
    vf = hardware.vfs[0]
    daemon.start()
    prepared = plugin.prepare(claims.allocated(vf.name))
    HOST.batch([each.format(vf.ifname) for each in take])
    assert reason in sandbox().try_start(prepared.cdi_ids).error
    assert vf.ifname in HOST.links()


def test_virtual_link_in_the_kernels_own_sysfs(daemon, kube, claims, plugin, sandbox, tmp_path):
    run("mount", "-t", "sysfs", "-o", "ro", "sysfs", tmp_path)
    try:
        daemon.flags["sysfs-root"] = tmp_path
        group = {"name": "links", "select": {"ifNames": ["late7"]}}
        daemon.configure({"publish": "groups", "groups": [group]})
        daemon.start()
        HOST.ip("link", "add", "early7", "type", "veth", "peer", "name", "far7")
        HOST.ip("link", "set", "far7", "up")  # so that it has a carrier in the pod
        HOST.ip("link", "set", "early7", "name", "late7")
        before = wait_published(kube, ["net-late7"])
        assert before["net-late7"]["attributes"]["maxMtu"] == 65535  # known only to netlink

        claim = claims.allocated("net-late7")
        sandbox().start(plugin.prepare(claim).cdi_ids)
        assert not (tmp_path / "class/net/late7").exists()
        daemon.restart()
        assert plugin.health() == {"net-late7": "Healthy"}
        assert devices(kube) == before

        plugin.unprepare(claim)
        HOST.ip("link", "delete", "late7")
        wait_published(kube, [])
    finally:
        run("umount", "--lazy", tmp_path)


def test_event_reads_only_what_it_concerns(hardware, daemon, kube):
    pf, bystander = hardware.pfs[0], hardware.pfs[1].vfs[0]
    daemon.start()
    wait_published(kube, names(hardware.vfs))
    write(bystander.path, {"numa_node": 1})
    HOST.batch([f"link add pod{n} up type veth peer name peer{n}" for n in range(20)])
    HOST.batch([f"route add 198.51.100.{n} dev {bystander.pf.ifname}" for n in range(20)])
    HOST.ip("link", "set", pf.ifname, "mtu", 4200)
    wait_attribute(kube, pf.vfs[0], "maxMtu", 4200)
    assert devices(kube)[bystander.name]["attributes"]["numaNode"] == 0
    rescan(daemon)
    wait_attribute(kube, bystander, "numaNode", 1)


def test_lost_events_bring_a_rescan(hardware, daemon, kube):
    vf, noisy = hardware.vfs[:2]
    HOST.ip("link", "set", noisy.ifname, "up")
    daemon.start()
    wait_published(kube, names(hardware.vfs))
    write(vf.path, {"numa_node": 1})
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        HOST.batch([f"link set dev {noisy.ifname} alias a{n}" for n in range(20000)])
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    wait_attribute(kube, vf, "numaNode", 1)


def test_device_inside_a_pod_stays_as_it_was(hardware, daemon, kube, claims, plugin, sandbox):
    vf, *others, witness = hardware.vfs
    daemon.start()
    before = wait_published(kube, names(hardware.vfs))[vf.name]
    claim = claims.allocated(vf.name)
    sandbox().start(plugin.prepare(claim).cdi_ids)
    hardware.hide_netdev(vf)
    hardware.remove_rdma(vf)
    daemon.kill()
    hardware.remove_nic(witness)
    daemon.start()
    assert wait_published(kube, names([vf, *others]))[vf.name] == before

    hardware.show_netdev(vf)
    plugin.unprepare(claim)
    wait_attribute(kube, vf, "rdma", False)


def test_reload_never_takes_a_held_device(hardware, daemon, kube, claims, plugin):
    vf = hardware.vfs[0]
    daemon.configure({"groups": [{"name": "old", "select": {"types": ["vf"]}}]})
    daemon.start()
    before = wait_published(kube, names(hardware.vfs))[vf.name]
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)
    daemon.configure({"exclude": [{"types": ["vf"]}]})
    assert wait_published(kube, [vf.name])[vf.name] == before
    plugin.unprepare(claim)
    wait_published(kube, [])


@pytest.mark.k8s("1.34")  # which has no taints; test_scheduling.py has a cordon with them
def test_cordon_closes_all_but_the_held(hardware, daemon, kube, claims, plugin):
    vf = hardware.vfs[0]
    daemon.start()
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)
    try:
        kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": ""}}})
        wait_published(kube, [vf.name])
        plugin.unprepare(claim)
        wait_published(kube, [])
    finally:
        kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": None}}})
    wait_published(kube, names(hardware.vfs))


def setting_up(nic, **more):
    group = {"name": "g", "select": {"pfNames": [nic.ifname]}, "pf": {"numVfs": 4, "mtu": 4200}}
    return {"groups": [group | more]}


def test_only_the_daemon_sets_up_a_pf(hardware, daemon):
    pf, other = hardware.pfs
    HOST.ip("link", "set", pf.ifname, "down")
    daemon.configure(setting_up(pf))
    daemon.command("list")
    assert vf_count(pf) == 2
    daemon.start().wait_log("set up the PF")
    link = HOST.links()[pf.ifname]
    assert (vf_count(pf), link["mtu"], "UP" in link["flags"]) == (4, 4200, True)
    assert (vf_count(other), HOST.links()[other.ifname]["mtu"]) == (2, 9000)


def test_pf_is_set_up_once_its_vfs_are_free(hardware, daemon, claims, plugin):
    pf = hardware.pfs[0]
    daemon.configure({})
    daemon.start()
    claim = claims.allocated(pf.vfs[0].name)
    plugin.prepare(claim)
    daemon.configure(setting_up(pf))
    daemon.wait_log("VFs are in use")
    assert (vf_count(pf), HOST.links()[pf.ifname]["mtu"]) == (2, 9000)
    plugin.unprepare(claim)
    wait_for(lambda: vf_count(pf) == 4, "the new count")
    assert daemon.log().count("VFs are in use") == 1


def test_pf_that_the_host_uses_needs_take_from_host(hardware, daemon):
    pf = hardware.pfs[0]
    HOST.ip("address", "add", "192.0.2.1/24", "dev", pf.ifname)
    daemon.configure(setting_up(pf))
    daemon.start().wait_log("takeFromHost")
    assert (vf_count(pf), HOST.links()[pf.ifname]["mtu"]) == (2, 9000)
    daemon.configure(setting_up(pf, takeFromHost=True))
    wait_for(lambda: vf_count(pf) == 4, "the new count")


def test_failed_setup_is_logged_once(hardware, daemon, kube):
    pf = hardware.pfs[0]
    daemon.configure(setting_up(pf, pf={"numVfs": 99}))
    daemon.start().wait_log("at most 8 VFs")
    for node in (1, 0):
        write(pf.vfs[0].path, {"numa_node": node})
        rescan(daemon)
        wait_attribute(kube, pf.vfs[0], "numaNode", node)
    assert daemon.log().count("at most 8 VFs") == 1
    assert vf_count(pf) == 2
