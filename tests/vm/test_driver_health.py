"""Discovery and health where the kernel's own events, modes and rebinds matter."""

import pytest

from lab import slices
from lab.util import wait_for
from lab.vm.hardware import SIMULATED, Vf, vfs
from lab.vm.imitation import HELD

VF, OTHER = Vf("pf0", 1), Vf("pf1", 0)
ALL = [vf.device for pf in ("pf0", "pf1") for vf in vfs(pf)]
GUID = "02:00:00:00:00:00:00:07"


def attributes(kube, vf):
    return slices.devices(kube).get(vf.device, {}).get("attributes", {})


def catch_up(daemon, guest, kube):
    """Return once the slices show an event that came after all earlier ones."""
    guest.ip("address", "add", "192.0.2.9/24", "dev", OTHER.link)
    wait_for(lambda: OTHER.device not in slices.devices(kube), "the used VF to be withdrawn")
    guest.ip("address", "flush", "dev", OTHER.link)
    wait_for(lambda: OTHER.device in slices.devices(kube), "the free VF to be published")


@pytest.mark.quick
def test_netdevsim_vfs_follow_their_representors(daemon, guest, hardware, control_plane):
    first, second = "netdevsim1-vf0", "netdevsim1-vf1"
    hardware.add_netdevsim(vf_count=2)
    guest.ip("link", "set", "sim1", "up")
    daemon.start()
    slices.wait_offered(control_plane, [*ALL, first, second])
    guest.sh("devlink dev eswitch set netdevsim/netdevsim1 mode switchdev")
    slices.wait_offered(control_plane, ALL, closed=[first, second])
    representor = guest.sh(f"grep -l pf0vf1 {SIMULATED}/net/*/phys_port_name").split("/")[-2]
    guest.sh(f"ip link set {representor} name rep1; ip link set rep1 up")
    slices.wait_offered(control_plane, [*ALL, second], closed=[first])
    guest.ip("link", "set", "rep1", "down")
    daemon.wait_log(f"{second} is unhealthy: its representor rep1 is down")


@pytest.mark.quick
@pytest.mark.imitate("mlx5")
def test_efa_is_withheld_while_the_mode_is_exclusive(nics, daemon, hardware, kube, claims, plugin):
    nics.make_efa(VF)
    daemon.start()
    slices.wait_published(kube, ALL)
    hardware.set_rdma_mode("exclusive")
    slices.wait_published(kube, set(ALL) - {VF.device})
    reason = "the driver efa cannot move"
    assert reason in daemon.command("list", "--all")
    assert reason in plugin.refusal(claims.allocated(VF.device))

    group = {"name": "efa", "select": {"drivers": ["efa"]}, "defaults": {"attach": "none"}}
    daemon.configure(groups=[group])
    slices.wait_published(kube, ALL)
    assert reason in plugin.refusal(claims.allocated(VF.device, class_config={"attach": "pod"}))
    for_host_network = claims.allocated(VF.device)
    assert plugin.prepare(for_host_network).cdi_ids
    plugin.unprepare(for_host_network)

    hardware.set_rdma_mode("shared")
    daemon.configure()
    wait_for(lambda: set(attributes(kube, VF)) & {"type", "group"} == {"type"}, "no group")


@pytest.mark.imitate("mlx5")
def test_a_vf_in_a_pod_follows_its_representor(nics, daemon, guest, kube, prepared, sandbox):
    nics.give_guids(VF)
    nics.set_switchdev("pf0")
    guest.ip("link", "set", "pf0r1", "up")
    daemon.start()
    daemon.wait_log(f"{Vf('pf0', 0).device} is unhealthy: its representor pf0r0 is down")
    wait_for(lambda: attributes(kube, VF).get("eswitchMode") == "switchdev", "the slices")
    with prepared(VF.device) as ids:
        sandbox().start(ids)
        assert f"{VF.device} is unhealthy" not in daemon.log()
        guest.ip("link", "set", "pf0r1", "down")
        daemon.wait_log(f"{VF.device} is unhealthy: its representor pf0r1 is down")


@pytest.mark.quick
@pytest.mark.imitate("infiniband")
def test_the_rebinds_for_a_guid_are_no_news(nics, daemon, guest, kube, prepared, sandbox):
    nics.give_guids(OTHER)
    nics.delay(VF, rdma=1, rename=0.1, subnet_manager=1)
    daemon.start()
    wait_for(lambda: attributes(kube, VF).get("needsGuid"), "the VF to be marked")
    assert set(slices.offered(kube)) == set(ALL)
    assert "needsGuid" not in attributes(kube, OTHER)
    assert attributes(kube, VF)["maxMtu"] == 4092
    before = attributes(kube, VF)["rdmaDevice"]
    with prepared(VF.device, class_config={"vf": {"guid": GUID}}) as ids:
        sandbox().start(ids)
        assert nics.port_state(VF) == "ACTIVE"
        assert attributes(kube, VF)["rdmaDevice"] == before
    catch_up(daemon, guest, kube)
    assert nics.counts(VF)["rdma_add"] >= 2
    for news in ("is unhealthy", "is not published", "has gone"):
        assert f"{VF.device} {news}" not in daemon.log()


@pytest.mark.imitate("infiniband")
def test_a_port_has_time_for_its_manager_but_not_for_its_cable(
    nics, daemon, guest, kube, control_plane
):
    nics.give_guids(VF, OTHER)
    daemon.start()
    slices.wait_offered(control_plane, ALL)
    nics.delay(VF, subnet_manager=HELD)
    nics.rebind(VF)
    catch_up(daemon, guest, kube)
    assert nics.port_state(VF) == "INIT"
    assert f"{VF.device} is unhealthy" not in daemon.log()
    daemon.wait_log(f"{VF.device} is unhealthy: port 1 of {nics.rdma(VF)} is waiting for a subnet")
    nics.release(VF, "subnet_manager")
    slices.wait_offered(control_plane, ALL)

    nics.delay(VF, subnet_manager=HELD)
    nics.rebind(VF)
    nics.set_cable("pf0", False)
    daemon.wait_log(f"{VF.device} is unhealthy: its PF's port 1")


@pytest.mark.imitate("mlx5")
def test_a_slow_return_from_vfio_is_no_loss(nics, daemon, guest, kube, prepared):
    nics.give_guids(VF)
    nics.delay(VF, rdma=1.5, rename=0.1)
    daemon.start()
    with prepared(VF.device, class_config={"attach": "vfio"}):
        assert nics.rdma(VF) is None
    catch_up(daemon, guest, kube)
    assert attributes(kube, VF)["rdmaDevice"] == nics.rdma(VF)
    assert f"{VF.device} is unhealthy" not in daemon.log()


@pytest.mark.imitate("infiniband")
def test_a_child_that_outlives_its_pod_does_not_keep_its_parent(
    nics, daemon, guest, kube, prepared, sandbox, namespaces
):
    nics.give_guids(VF, OTHER)
    daemon.start()
    with prepared(VF.device, class_config={"interface": {"name": "net1", "pkey": 5}}) as ids:
        pod = sandbox()
        pod.start(ids)
        guest.sh("umount --lazy $(findmnt -rn -t nsfs -o TARGET | grep nic.dra)")
        namespaces.close()
        wait_for(lambda: "net1" in guest.links(), "the child to come back")
    catch_up(daemon, guest, kube)
    assert VF.device in slices.offered(kube)


@pytest.mark.imitate("mlx5")
def test_the_vf_list_is_seldom_read(nics, daemon, kube, prepared, sandbox):
    """Each read asks the driver about every VF, so another VF's count is the number of reads."""

    def reads(config):
        nics.clear_counts()
        with prepared(VF.device, class_config=config) as ids:
            sandbox().start(ids)
        return nics.counts(Vf("pf0", 3))["get_vf_config"]

    nics.give_guids(VF)
    daemon.start()
    slices.wait_published(kube, ALL)
    assert reads({}) == 2  # to note the settings, and to see that they are as they were
    assert reads({"vf": {"vlan": 5}}) == 4  # and to set it, and to see that it still holds
