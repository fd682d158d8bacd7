"""docs/telco.md, on igb."""

import re

import pytest
import yaml

from lab.guide import Guide, shell
from lab.kind.chart import NO_HELM, has_helm
from lab.pods import Pods
from lab.util import wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import ping

FAR = Vf("pf1", 3)
NAMES = {"pf0": "ens1f0", "pf1": "ens2f0"}
GATEWAYS = {
    100: ("192.0.2.1/24", "2001:db8:100::1/64", "203.0.113.9/32", "2001:db8:ffff::9/128"),
    200: ("198.51.100.1/24", "2001:db8:200::1/64"),
    900: ("10.90.0.1/24",),
}


@pytest.fixture
def router(guest, peer, namespaces):
    """Has the pools' gateways, and a host behind them. The PFs get the guide's names too."""
    for pf, name in NAMES.items():
        guest.ip("link", "property", "add", "dev", pf, "altname", name)
        namespaces.callback(guest.ip, "link", "property", "del", "dev", pf, "altname", name)
    host = peer(FAR)
    for vlan, addresses in GATEWAYS.items():
        adding = [f"address add {x} dev v{vlan} {'nodad' * (':' in x)}" for x in addresses]
        host.batch([f"link add link {FAR.link} name v{vlan} up type vlan id {vlan}", *adding])
    return host


def install(control_plane, daemon, command, cleanup):
    """Does what the guide's `helm install` does, but for the daemon's pod."""
    template = command.partition("kubectl")[0].replace("helm install", "helm template")
    flags = f"--no-hooks --kube-version={control_plane.release}"
    text = shell(control_plane, template, HELM_FLAGS=flags).stdout
    for each in filter(None, yaml.safe_load_all(text)):
        kind, name = each["kind"], each["metadata"]["name"]
        if kind == "ConfigMap":
            daemon.start(**yaml.safe_load(each["data"]["config.yaml"]))
        elif name.startswith(("port-", "dpdk.")):
            control_plane.kube.create(each)
            cleanup(control_plane.kube.delete, kind, name)


def shown_addresses(text):
    return re.findall(r"inet6? (\S+) .*scope global", text)


@pytest.mark.quick
@pytest.mark.skipif(not has_helm(), reason=NO_HELM)
def test_the_guide(namespaces, control_plane, kube, node, daemon, guest, hardware, router):
    guide, pods = Guide(control_plane, "docs/telco.md"), Pods(control_plane)
    install(control_plane, daemon, guide.take("helm install"), namespaces.callback)
    own = ["192.0.2.11/24", "2001:db8:100::11/64"]
    with hardware.unchanged():
        assert shown_addresses(guide.step("function.yaml")) == own
        guide.step("ping")
        assert shown_addresses(guide.step("delete pod")) == own

        kube.namespace = "telco"
        function = pods["function-1"]
        reach_all = "\n".join(ping(x.split("/")[0]) for x in GATEWAYS[100] + GATEWAYS[200])
        function.sh(reach_all)
        guest.qemu.set_link("pf0", False)
        guest.ip("link", "set", "pf0", "down")  # QEMU's VFs do not notice the cable alone.
        active = "cat /sys/class/net/bond0/bonding/active_slave /sys/class/net/port0/carrier"
        wait_for(lambda: function.sh(active).split() == ["port1", "0"], "the bond to fail over")
        function.sh(reach_all)
        guest.qemu.set_link("pf0", True)
        guest.ip("link", "set", "pf0", "up")
        hardware.wait_carrier()

        given, vf = guide.step("dpdk.yaml"), Vf("pf0", 2)
        assert f"NICDRA_NET_NIC_0_PCI_ADDRESS={vf.address}\n" in given
        (address,) = re.findall(r"=(10\.30\.0\.\d+)/24$", given, re.MULTILINE)
        assert kube.get("IPAddress", address)["metadata"]["labels"]["nic.dra/pool"] == "user-plane"
        assert hardware.driver(vf) == "vfio-pci"
        assert hardware.vf_settings(vf.pf, vf.index)["vlan"] == 300

        (address,) = shown_addresses(guide.step("neighbour.yaml"))
        assert address.startswith("10.90.0.")
        kube.namespace = "office"
        pods["neighbour"].sh(ping("10.90.0.1"))  # The router has that only on VLAN 900.
        given = pods["neighbour"].env()["NICDRA_NET_NIC_0_PCI_ADDRESS"]
        assert given in (Vf("pf0", 3).address, Vf("pf1", 2).address)
        refused = shell(control_plane, guide.take("--dry-run"), check=False)
        assert ".nic.dra is not open to namespace office" in refused.stderr
        assert guide.rest == []

        pods.delete_all()
        shell(control_plane, "kubectl -n telco delete statefulset function")
        kube.namespace = "telco"
        pods.delete_all()
