"""Real pods on igb VFs."""

import pytest

from lab.claims import Request
from lab.util import wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import no_answer, ping

TENANTS = {"name": "tenants", "select": {"types": ["vf"]}, "allow": {"vlans": "100-200"}}
VF = Vf("pf0", 0)


@pytest.mark.quick
def test_a_vlan_joins_pods_on_different_pfs_and_keeps_others_out(
    daemon, hardware, claims, pods, pod_on
):
    daemon.start(groups=[TENANTS])
    outside = Vf("pf1", 1)
    with hardware.unchanged():
        left = pod_on(VF, "192.0.2.1/24", vf={"vlan": 100})
        right = pod_on(Vf("pf1", 0), "192.0.2.2/24", vf={"vlan": 100})
        outsider = pod_on(outside, "192.0.2.3/24", vf={"vlan": 200})
        for pod in (left, right, outsider):
            pod.wait_running()

        left.sh(ping("192.0.2.2"))
        right.sh(ping("192.0.2.1"))
        outsider.sh(f"{no_answer('192.0.2.1')} && {{ {no_answer('192.0.2.2')}; }}")

        # The VLAN alone kept it out.
        assert hardware.vf_settings("pf1", outside.index)["vlan"] == 200
        hardware.set_vf(outside, "vlan 100")
        outsider.sh(f"{ping('192.0.2.1')} && {ping('192.0.2.2')}")

        def ready_status():
            devices = claims.status(left.claim_names()[0]).get("devices", [])
            return [each for each in devices if each["conditions"][0]["status"] == "True"]

        [status] = wait_for(ready_status, "the claim to be Ready")
        assert status["networkData"] == {
            "interfaceName": "net1",
            "ips": ["192.0.2.1/24"],
            "hardwareAddress": hardware.vf_settings("pf0", VF.index)["mac"],
        }
        pods.delete_all()


def test_a_tenant_gets_neither_trust_nor_a_foreign_vlan(daemon, hardware, pod_on):
    daemon.start(groups=[TENANTS])
    with hardware.unchanged():
        trusting = pod_on(VF, "192.0.2.1/24", vf={"trust": True})
        straying = pod_on(Vf("pf0", 1), "192.0.2.2/24", vf={"vlan": 201})
        assert "allow" in trusting.wait_event("vf.trust")
        assert "100-200" in straying.wait_event("vf.vlan")
        assert [pod.status["phase"] for pod in (trusting, straying)] == ["Pending"] * 2


def test_a_vfio_container_opens_its_group(daemon, guest, hardware, claims, pods):
    select = {"pciAddresses": [VF.address]}
    daemon.start(groups=[{"name": "dpdk", "select": select, "defaults": {"attach": "vfio"}}])
    group = guest.sh(f"basename $(readlink /sys/bus/pci/devices/{VF.address}/iommu_group)")
    with hardware.unchanged():
        pod = pods.run(claims.create(Request(select={"group": "dpdk"})))
        assert hardware.driver(VF) == "vfio-pci"
        opened = pod.sh(f"exec 3<>/dev/vfio/vfio 4<>/dev/vfio/{group} && ls /dev/vfio")
        assert opened.split() == [group, "vfio"]
        pod.delete()
        assert hardware.driver(VF) == "igbvf"


def test_policy_routed_rails_work_in_the_pod_and_come_back_whole(
    daemon, guest, hardware, claims, pods, peer
):
    far = "203.0.113.9"
    rails = {
        Vf("pf0", 0): ("192.0.2.2", "192.0.2.0/25", "192.0.2.1", 101),
        Vf("pf0", 1): ("192.0.2.130", "192.0.2.128/25", "192.0.2.129", 102),
    }
    router = peer(Vf("pf1", 0), "192.0.2.1/25", "192.0.2.129/25", f"{far}/32")
    for vf, (address, subnet, gateway, table) in rails.items():
        guest.batch(
            [
                f"link set {vf.link} mtu 1400 up",
                f"address add {address}/25 dev {vf.link}",
                f"address add 2001:db8:{table}::2/64 dev {vf.link} nodad",
                f"route add {subnet} dev {vf.link} table {table}",
                f"route add default via {gateway} dev {vf.link} table {table} metric 7",
                f"route add 2001:db8:ff::/48 via 2001:db8:{table}::1 dev {vf.link} table {table}",
                f"rule add from {address} table {table} priority {table}",
                f"neighbour add {gateway} dev {vf.link} nud permanent"
                f" lladdr {router.links()['pf1v0']['address']}",
            ]
        )
        guest.sh(ping(far, "-I", address))
    group = {"name": "rails", "select": {"ifNames": [vf.link for vf in rails]}}
    daemon.start(
        groups=[group | {"takeFromHost": True, "defaults": {"interface": {"inherit": True}}}]
    )

    with hardware.unchanged():
        pod = pods.run(claims.create(Request(select={"group": "rails"}, count=2)))
        for vf, (address, _, gateway, table) in rails.items():
            assert vf.link not in guest.links()
            seen = pod.sh(
                f"{ping(far, '-I', address)} && ip route get {far} from {address}"
                f" && ip address show {vf.link} && ip -6 route show table {table} && ip neighbour"
            )
            assert f"via {gateway} dev {vf.link} table {table}" in seen
            assert "mtu 1400" in seen
            assert f"inet6 2001:db8:{table}::2/64" in seen
            assert f"2001:db8:ff::/48 via 2001:db8:{table}::1 dev {vf.link}" in seen
            assert any(gateway in line and "PERMANENT" in line for line in seen.splitlines())
        pod.delete()
    for address, *_ in rails.values():
        guest.sh(ping(far, "-I", address))


def test_pods_come_back_from_a_hard_reset_with_their_nics(cluster, daemon, guest, hardware, pod_on):
    mac = "02:00:00:00:00:07"
    pinned = {"name": "pinned", "select": {"pciAddresses": [VF.address]}}
    pinned |= {"defaults": {"vf": {"vlan": 100, "mac": mac, "maxTxRateMbps": 500}}}
    groups = [pinned, TENANTS | {"select": {"pfNames": ["pf0", "pf1"]}, "pf": {"numVfs": 4}}]
    daemon.start(groups=groups)
    left = pod_on(VF, "192.0.2.1/24")
    right = pod_on(Vf("pf1", 0), "192.0.2.2/24", vf={"vlan": 100})
    for pod in (left, right):
        pod.wait_running()
    left.sh(ping("192.0.2.2"))
    settings = hardware.vf_settings("pf0", VF.index)
    assert settings.items() >= pinned["defaults"]["vf"].items()

    cluster.hard_reset()
    daemon.wait()
    assert hardware.vf_count("pf0") == 0
    assert sum(path.parent.name == "claims" for path in daemon.leftovers()) == 2
    cluster.node.start()
    daemon.start(groups=groups)

    # Not by their status, which a kubelet with ResourceHealthStatus now fails to write.
    for pod in (left, right):
        wait_for(lambda pod=pod: pod.exec("true", check=False).returncode == 0, "the pod's return")
    assert left.sh(f"{ping('192.0.2.2')} >/dev/null && cat /sys/class/net/net1/address") == mac
    assert hardware.vf_settings("pf0", VF.index) == settings
    for pod in (left, right):
        pod.delete()
    assert [hardware.vf_settings(pf, 0)["vlan"] for pf in ("pf0", "pf1")] == [0, 0]
