"""What an imported network's class relies on: route options, keepVfio, verbs and allow.attach."""

import json
import os
import stat

import pytest

from lab import tools
from lab.claims import Request, opaque
from lab.netns import HOST
from lab.util import DRIVER, wait_for

pytestmark = pytest.mark.hardware(cards=1)
POOLS = [{"name": "p", "subnet": "192.0.2.0/24", "range": "192.0.2.7-192.0.2.8"}]
INFO = "PCIDEVICE_A_COM_B_INFO"


def resource(daemon, **defaults):
    """Configure a group as `nicdra import` writes it for a resource."""
    group = {
        "name": "b",
        "select": {"types": ["vf"]},
        "resourceName": "a.com/b",
        "reserved": True,
        "allow": {"attach": False},
        "defaults": {"attach": "cni", "env": ["pcidevice"]} | defaults,
    }
    daemon.configure({"groups": [group], "addressPools": POOLS})
    daemon.start()


@pytest.mark.parametrize(
    ("address", "gateway", "far"),
    [
        ("192.0.2.7/24", "192.0.2.1", "203.0.113.0/24"),
        ("2001:db8::7/64", "2001:db8::1", "2001:db8:9::/48"),
        ("2001:db8::7/64", None, "2001:db8:9::/48"),
    ],
)
def test_a_route_has_its_mtu_and_mss_and_gets_them_back(
    daemon, plugin, claims, hardware, sandbox, address, gateway, far
):
    daemon.start()
    route = {"destination": far, "gateway": gateway, "mtu": 1400, "advmss": 1300}
    interface = {"name": "net1", "addresses": [address], "routes": [route]}
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": interface})
    pod, ids = sandbox(), plugin.prepare(claim).cdi_ids
    family = "-6" if ":" in far else "-4"

    def listed():
        return pod.ip(family, "route", "list", "table", "all", far)

    def options():
        """For a packet from the link's address too, which goes by the link's own table."""
        sources = [], ["from", address.partition("/")[0]]
        return [
            pod.ip("route", "get", far.partition("/")[0], *source)[0].get("metrics")
            for source in sources
        ]

    pod.start(ids)
    first = listed()
    assert options() == [[{"mtu": 1400, "advmss": 1300}]] * 2
    pod.start(ids)
    assert listed() == first
    via = ["via", gateway] if gateway else []
    pod.ip("route", "replace", far, *via, "dev", "net1", "mtu", 1280)
    pod.start(ids)
    assert options() == [[{"mtu": 1400, "advmss": 1300}]] * 2


def test_a_route_has_its_scope(daemon, plugin, claims, hardware, sandbox):
    daemon.start()
    scopes = {
        "10.1.0.0/16": (None, "link"),
        "10.2.0.0/16": (0, "global"),
        "10.3.0.0/16": (254, "host"),
    }
    routes = [{"destination": to, "scope": scope} for to, (scope, _) in scopes.items()]
    routes.append({"destination": "10.4.0.0/16", "gateway": "192.0.2.1", "scope": 200})
    interface = {"name": "net1", "addresses": ["192.0.2.7/24"], "routes": routes}
    claim, pod = claims.allocated(hardware.vfs[0].name, config={"interface": interface}), sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    found = {each["dst"]: each["scope"] for each in pod.ip("route", "list", "root", "10.0.0.0/8")}
    assert found == {to: name for to, (_, name) in scopes.items()} | {"10.4.0.0/16": "site"}


def test_one_class_gives_a_link_or_vfio_as_the_function_is_bound(
    daemon, plugin, claims, hardware, sandbox
):
    bound, plain = hardware.vfs[:2]
    nodes = hardware.give_to_vfio(bound)
    resource(daemon)
    interface = {"name": "net%d", "mtu": 4000, "pool": "p"}
    network = {"attach": "pod", "keepVfio": True, "interface": interface}
    own = {"interface": {"sysctls": {"net.ipv4.conf.IFNAME.arp_ignore": 2}}}
    claim = claims.allocated(bound.name, plain.name, class_config=network, config=own, name="c")
    pod = sandbox()
    container = pod.start(plugin.prepare(claim).cdi_ids)

    first, second = (each for _, each in sorted(container.descriptions().items()))
    assert (first["attach"], second["attach"]) == ("vfio", "pod")
    assert "mtu" not in first and "ifName" not in first
    assert set(nodes) < set(container.nodes)
    assert (pod.links()["net2"]["mtu"], sorted(pod.links())) == (4000, ["lo", "net2"])
    addresses = [container.env["NICDRA_C_NIC_0_ADDRESSES"], *pod.addresses("net2")]
    assert sorted(addresses) == ["192.0.2.7/24", "192.0.2.8/24"]
    assert first["addresses"] == addresses[:1]
    plugin.unprepare(claim)
    assert (bound.path / "driver").resolve().name == "vfio-pci"


@pytest.mark.parametrize("network", [{"attach": "vfio"}, {"attach": "pod", "keepVfio": True}])
@pytest.mark.parametrize("defaults", [{}, {"attach": "pod", "interface": {"mtu": 9000}}])
def test_a_vfio_class_over_a_group_for_links(
    daemon, plugin, claims, hardware, sandbox, network, defaults
):
    """The variables are those that the SR-IOV device plugin writes."""
    vf = hardware.vfs[0]
    group_node, mount = hardware.give_to_vfio(vf)
    (hardware.dev / "net").mkdir()
    for name, minor in (("vhost-net", 238), ("net/tun", 200)):
        os.mknod(hardware.dev / name, stat.S_IFCHR, os.makedev(10, minor))
    resource(daemon, vhostNet=True, **defaults)
    claim = claims.allocated(vf.name, class_config=network | {"interface": {"pool": "p"}}, name="c")
    env = sandbox().start(plugin.prepare(claim).cdi_ids).env
    assert env["PCIDEVICE_A_COM_B"] == vf.address
    assert env["NICDRA_C_NIC_0_ADDRESSES"] in ("192.0.2.7/24", "192.0.2.8/24")
    assert json.loads(env[INFO]) == {
        vf.address: {
            "generic": {"deviceID": vf.address},
            "vfio": {"mount": mount, "dev-mount": group_node},
            "vhost": {"net-mount": "/dev/vhost-net", "tun-mount": "/dev/net/tun"},
        }
    }
    plugin.unprepare(claim)
    assert (vf.path / "driver").resolve().name == "vfio-pci"


def test_a_group_that_keeps_vfio_is_not_doubted(daemon, hardware):
    hardware.give_to_vfio(hardware.vfs[0])
    for keeps in (False, True):
        defaults = {"attach": "pod", "keepVfio": keeps}
        daemon.configure(
            {"groups": [{"name": "b", "select": {"types": ["vf"]}, "defaults": defaults}]}
        )
        assert ("it has no link" in daemon.command("check", check=False).stdout) != keeps


def test_without_verbs_there_is_nothing_of_rdma(daemon, plugin, claims, hardware, sandbox):
    vf = hardware.vfs[0]
    resource(daemon, env=["pcidevice", "nccl", "ucx"], rdma={"umad": True, "trafficClass": 106})
    network = {"attach": "pod", "rdma": {"verbs": False}}
    wish = claims.allocated(vf.name, class_config=network, config={"rdma": {"verbs": True}})
    assert "rdma.verbs: the class or the device's group sets it to false" in plugin.refusal(wish)

    claim, pod = claims.allocated(vf.name, class_config=network, name="c"), sandbox()
    ids = plugin.prepare(claim).cdi_ids
    container = pod.start(ids)
    [description] = container.descriptions().values()
    assert container.nodes == []
    assert {"rdmaDevice", "rdmaPort", "gidIndex"} & set(description) == set()
    assert [key for key in container.env if "RDMA" in key or key.startswith(("NCCL", "UCX"))] == []
    assert json.loads(container.env[INFO]) == {vf.address: {"generic": {"deviceID": vf.address}}}

    def reason():
        devices = claims.status("c").get("devices", [])
        return [c["reason"] for each in devices for c in each["conditions"] if c["type"] == "Ready"]

    wait_for(lambda: reason() == ["Attached"], "the claim to be ready")
    hardware.remove_rdma(vf)
    assert pod.try_start(ids).error == ""
    plugin.unprepare(claim)
    assert vf.ifname in HOST.links()


@pytest.mark.parametrize("network", [None, {"attach": "pod", "vf": {"vlan": 100}}])
def test_a_claim_finds_no_way_round_a_networks_vlan(daemon, plugin, claims, hardware, network):
    resource(daemon)
    wishes = {
        "attach: the class or the device's group sets it": [
            {"attach": each} for each in ("cni" if network else "pod", "none", "vfio")
        ],
        "keepVfio: only the class": [{"keepVfio": True}],
        "vf.vlan: ": [{"vf": {"vlan": 0}}],
        "interface.vlans: 7 is not allowed": [{"interface": {"vlans": [{"id": 7}]}}],
        "has no effect with attach: cni": [] if network else [{"interface": {"verify": True}}],
    }
    for refusal, configs in wishes.items():
        for config in configs:
            claim = claims.allocated(hardware.vfs[0].name, class_config=network, config=config)
            assert refusal in plugin.refusal(claim)


def test_the_resources_class_alone_brings_no_link(daemon, plugin, claims, hardware, sandbox):
    resource(daemon)
    vf, pod = hardware.vfs[0], sandbox()
    error = pod.try_start(plugin.prepare(claims.allocated(vf.name)).cdi_ids).error
    assert "no CNI plugin has put" in error
    assert list(pod.links()) == ["lo"]


@pytest.mark.k8s("1.32", tools.MAIN)
def test_one_class_does_not_lend_its_attach_to_anothers_vf(
    daemon, kube, claims, pods, hardware, request
):
    """An older scheduler does not say which request a class's config is for."""
    resource(daemon)
    for name, config in (("resource", []), ("untagged", [opaque({"attach": "pod"})])):
        selectors = [{"cel": {"expression": f'device.attributes["{DRIVER}"].group == "b"'}}]
        kube.create(
            {
                "kind": "DeviceClass",
                "metadata": {"name": name},
                "spec": {"selectors": selectors, "config": config},
            }
        )
        request.addfinalizer(lambda name=name: kube.delete("DeviceClass", name))
    pod = pods.create(claims.create(Request("a", "resource"), Request("b", "untagged")))
    pod.wait_event(
        "write one claim for each class" if kube.release == "1.32" else "no CNI plugin has put"
    )
    assert {vf.ifname for vf in hardware.vfs} <= set(HOST.links())
