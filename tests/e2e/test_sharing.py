"""One NIC for many pods, and admin access."""

import pytest

from lab import slices
from lab.claims import RDMA, Request
from lab.netns import HOST
from lab.util import GATES, wait_for

one_nic = pytest.mark.hardware(cards=1, vfs=0)


def share(nic, claims=8, **fields):
    group = {
        "name": "shared",
        "select": {"rdmaDevices": [nic.rdma]},
        "share": {"claims": claims, "mode": "macvlan", **fields},
    }
    return {"publish": "groups", "groups": [group]}


def eight_pods_share_and_the_ninth_waits(daemon, claims, pods, nic, offers):
    pool = {"name": "shared", "subnet": "192.0.2.0/24"}
    daemon.configure(share(nic) | {"addressPools": [pool]})
    daemon.start()
    slices.wait_published(claims.kube, offers)
    before = HOST.links()[nic.ifname]
    config = {"interface": {"name": "net1", "pool": "shared"}}
    template = claims.create(Request(device_class=RDMA), config=config, template=True)

    eight = [pods.create(templates={"net": template}) for _ in range(8)]
    show = "ip -4 -o address show net1 | awk '{print $4}' | cut -d/ -f1"
    addresses = [pod.wait_running().sh(show) for pod in eight]
    assert len(set(addresses)) == 8
    for pod in eight:
        pod.sh(" && ".join(f"ping -c 1 -w 30 -I net1 {each}" for each in addresses))
    assert eight[7].rdma_nodes() == {nic.uverbs, "rdma_cm"}

    ninth = pods.create(templates={"net": template})
    ninth.wait_event("cannot allocate all claims")
    eight[0].delete()
    ninth.wait_running().sh(f"ping -c 1 -w 30 -I net1 {addresses[1]}")
    after = HOST.links()[nic.ifname]
    assert [after[key] for key in ("address", "mtu", "flags")] == [
        before[key] for key in ("address", "mtu", "flags")
    ]


@one_nic
@pytest.mark.k8s("1.34")  # where the gate is off
def test_sharing_as_numbered_slots(daemon, claims, pods, hardware):
    nic = hardware.pfs[0]
    slots = [f"{nic.name}-share-{slot}" for slot in range(8)]
    eight_pods_share_and_the_ninth_waits(daemon, claims, pods, nic, slots)


@one_nic
@pytest.mark.k8s(gates=GATES)
def test_sharing_through_consumable_capacity(daemon, claims, pods, hardware):
    nic = hardware.pfs[0]
    eight_pods_share_and_the_ninth_waits(daemon, claims, pods, nic, [nic.name])


@one_nic
@pytest.mark.k8s(gates=GATES)
def test_the_scheduler_does_not_oversubscribe_a_shared_nic(daemon, claims, pods, hardware):
    daemon.configure(share(hardware.pfs[0]))
    daemon.start()
    most = Request(device_class=RDMA, extra={"capacity": {"requests": {"bandwidth": "60G"}}})
    first = pods.run(claims.create(most))
    second = pods.create(claims.create(most))
    second.wait_event("cannot allocate all claims")
    first.delete()
    second.wait_running()


@one_nic
def test_prepare_enforces_slots_and_their_number(daemon, plugin, claims, hardware):
    nic = hardware.pfs[0]
    daemon.configure(share(nic, claims=2))
    daemon.start()
    first, same_slot, second, third = (
        claims.allocated(nic.name + suffix) for suffix in ("-share-0", "-share-0", "-share-1", "")
    )
    plugin.prepare(first)
    assert f"held by claim {first.namespace}/{first.name}" in plugin.refusal(same_slot)
    plugin.prepare(second)
    assert "its limit of 2 claims" in plugin.refusal(third)
    plugin.unprepare(first)
    plugin.prepare(third)


@one_nic
def test_two_shares_in_one_claim_are_two_links(daemon, plugin, claims, hardware, sandbox):
    nic = hardware.pfs[0]
    daemon.configure(share(nic))
    daemon.start()
    requests = [Request("a"), Request("b")]
    claim = claims.allocated(nic.name, nic.name, name="net", requests=requests)
    ids = plugin.prepare(claim).cdi_ids
    pod = sandbox()

    env = pod.start(ids[:1]).env
    assert set(pod.links()) == {"lo", env["NICDRA_NET_A_0_IFNAME"]}
    assert "NICDRA_NET_B_0_IFNAME" not in env
    pod.start(ids[1:], "second")
    assert len(pod.links()) == 3
    plugin.unprepare(claim)
    assert set(pod.links()) == {"lo"}


@one_nic
def test_sharing_only_the_nodes(daemon, plugin, claims, hardware, sandbox):
    nic = hardware.pfs[0]
    daemon.configure(share(nic, mode="none"))
    daemon.start()
    pod = sandbox()
    container = pod.start(plugin.prepare(claims.allocated(f"{nic.name}-share-3")).cdi_ids)
    assert container.nodes == ["/dev/infiniband/rdma_cm", f"/dev/infiniband/{nic.uverbs}"]
    assert set(pod.links()) == {"lo"}


def test_admin_access_gets_the_nodes_and_changes_nothing(daemon, claims, pods, hardware, kube):
    label = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    kube.patch("Namespace", kube.namespace, label)
    daemon.start()
    vf = hardware.vfs[0]
    select = {"pciAddress": vf.address}
    config = {"interface": {"name": "net1", "mtu": 1400}}
    owner = pods.run(claims.create(Request(select=select), config=config))

    watching = Request(select=select, extra={"adminAccess": True})
    monitor = pods.run(claims.create(watching, config={"interface": {"mtu": 9000}}))
    assert monitor.rdma_nodes() == {vf.uverbs, "rdma_cm"}
    assert set(monitor.sh("ls /sys/class/net").split()) == {"lo", "eth0"}
    monitor.delete()

    assert owner.sh("cat /sys/class/net/net1/mtu") == "1400"
    wait_for(lambda: len(daemon.records()) == 1, "only the owner's record")


@one_nic
def test_a_link_cannot_be_had_where_only_nodes_are_shared(daemon, plugin, claims, hardware):
    nic = hardware.pfs[0]
    daemon.configure(share(nic, mode="none"))
    daemon.start()
    for config in ({"attach": "pod"}, {"interface": {"name": "net1"}}, {"attach": "cni"}):
        assert "attach: " in plugin.refusal(claims.allocated(f"{nic.name}-share-0", config=config))


@one_nic
def test_admin_access_to_a_shared_nic_ignores_the_attach_mode(
    daemon, plugin, claims, hardware, kube
):
    label = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    kube.patch("Namespace", kube.namespace, label)
    nic, admin = hardware.pfs[0], {"adminAccess": True}
    daemon.configure(share(nic))
    daemon.start()
    claim = claims.allocated(
        f"{nic.name}-share-0",
        requests=[Request(extra=admin)],
        results=[admin],
        class_config={"attach": "cni"},
    )
    assert plugin.prepare(claim).cdi_ids


@one_nic
def test_a_tenant_cannot_speak_for_the_other_users(daemon, plugin, claims, hardware):
    nic = hardware.pfs[0]
    config = share(nic)
    config["groups"][0]["defaults"] = {"interface": {"pool": "a"}}
    pools = [{"name": "a", "subnet": "192.0.2.0/24"}, {"name": "b", "subnet": "198.51.100.0/24"}]
    daemon.configure(config | {"addressPools": pools})
    daemon.start()
    for field, value in (("pool", "b"), ("sysctls", {"net.ipv4.conf.IFNAME.proxy_arp": 1})):
        claim = claims.allocated(f"{nic.name}-share-0", config={"interface": {field: value}})
        assert f"interface.{field}: " in plugin.refusal(claim)


@one_nic
@pytest.mark.k8s("1.34")  # where each share is a device
def test_a_nic_that_is_no_longer_shared_stays_only_for_its_holders(
    daemon, plugin, claims, hardware, kube
):
    nic = hardware.pfs[0]
    daemon.configure(share(nic))
    daemon.start()
    holder = claims.allocated(f"{nic.name}-share-0")
    plugin.prepare(holder)
    daemon.configure(share(nic) | {"exclude": [{"rdmaDevices": [nic.rdma]}]})
    slices.wait_published(kube, [f"{nic.name}-share-0"])
    assert "no longer shares it" in plugin.refusal(claims.allocated(f"{nic.name}-share-1"))
    plugin.prepare(holder)
