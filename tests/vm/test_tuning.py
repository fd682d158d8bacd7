"""Rings, channels and private flags in real drivers, and a rail that the host has in a VRF."""

import re

from lab import slices
from lab.util import wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import ping

VF, FAR = Vf("pf0", 0), Vf("pf1", 3)


def tuned(**ethtool):
    return {"interface": {"name": "net1", "ethtool": ethtool}}


def now(netns, option, name):
    """What `ethtool -g` or `-l` shows as current."""
    text = netns.sh(f"ethtool {option} {name}").partition("Current")[2]
    return {key: int(value) for key, value in re.findall(r"^(\w+):\s+(\d+)", text, re.M)}


def test_rings_of_a_vf(daemon, guest, hardware, claims, plugin, prepared, sandbox, peer):
    peer(FAR, "192.0.2.2/24")
    daemon.start()
    for config, words in (
        (tuned(rings={"rx": 5000}), "rings: rx is 5000, above the driver's maximum of 4096"),
        (tuned(rings={"rxJumbo": 8}), "rings: rxJumbo is 8, but the driver has no rxJumbo rings"),
        ({"interface": {"gsoMaxSize": 65537}}, "gsoMaxSize: 65537 is above the driver's maximum"),
    ):
        assert words in plugin.refusal(claims.allocated(VF.device, config=config))

    before, config = now(guest, "-g", VF.link), tuned(rings={"rx": 2048, "tx": 509})
    config["interface"]["addresses"] = ["192.0.2.1/24"]
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        for change in ("ethtool -G net1 rx 256", "true"):
            pod.start(ids)
            assert now(pod, "-g", "net1") == {"RX": 2048, "TX": 512} != before  # The driver rounds.
            pod.sh(f"{ping('192.0.2.2')}; {change}")
    assert now(guest, "-g", VF.link) == before


def test_channels_and_private_flags_of_a_pf(
    daemon, guest, hardware, kube, claims, plugin, prepared, sandbox
):
    def shown(netns, name):
        flags = netns.sh(f"ethtool --show-priv-flags {name}")
        return now(netns, "-l", name)["Combined"], now(netns, "-g", name)["RX"], flags.split()[-1]

    def offered():
        devices = slices.devices(kube).items()
        return [name for name, each in devices if each["attributes"].get("group") == "whole"]

    hardware.set_vf_count("pf1", 0)
    daemon.start(groups=[{"name": "whole", "select": {"ifNames": ["pf1"]}}])
    [device], before = wait_for(offered, "the PF"), shown(guest, "pf1")
    unknown = claims.allocated(device, class_config=tuned(privateFlags={"warp": True}))
    assert "privateFlags: the driver has no flag warp; it has legacy-rx" in plugin.refusal(unknown)

    config = tuned(channels={"combined": 3}, rings={"rx": 512}, privateFlags={"legacy-rx": True})
    with prepared(device, class_config=config) as ids:
        pod = sandbox()
        for change in ("--set-priv-flags net1 legacy-rx off", "-L net1 combined 1"):
            pod.start(ids)
            assert shown(pod, "net1") == (3, 512, "on")
            assert pod.links()["net1"]["operstate"] == "UP"
            pod.sh(f"ethtool {change}")
    assert shown(guest, "pf1") == before
    hardware.renew()


def test_a_rail_in_the_hosts_vrf_is_inherited(daemon, guest, prepared, sandbox, peer):
    peer(FAR, "192.0.2.2/24", "203.0.113.9/32")
    guest.batch(
        [
            "link add red up type vrf table 77",
            f"link set {VF.link} master red up",
            f"address add 192.0.2.1/24 dev {VF.link}",
            "route add default via 192.0.2.2 vrf red src 192.0.2.1",
        ]
    )
    daemon.start(groups=[{"name": "rails", "select": {"types": ["vf"]}, "takeFromHost": True}])
    for more, bound in (({}, "192.0.2.1"), ({"vrf": {"name": "blue"}}, "blue")):
        config = {"interface": {"name": "net1", "inherit": True, **more}}
        with prepared(VF.device, config=config) as ids:
            pod = sandbox()
            pod.start(ids)
            pod.sh(ping("203.0.113.9", f"-I {bound}"))
        assert "default via 192.0.2.2" in guest.sh("ip route show vrf red")
    guest.batch(["link delete red", f"address flush dev {VF.link}", f"link set {VF.link} down"])
