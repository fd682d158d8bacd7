"""LLDP on igb, whose own switch hands the PF what its VFs send."""

from lab.lldp import frame
from lab.slices import devices
from lab.util import wait_for
from lab.vm import node
from lab.vm.hardware import Vf

SEND = """socket(S, 17, 3, 0) and bind(S, pack("S n i x12", 17, 0, $ARGV[0]))
    and send(S, pack("H*", $ARGV[1]), 0) or die $!"""


def speak(host, vf, name):
    link = host.links()[vf.link]
    host.run("perl", "-e", SEND, link["ifindex"], frame(name, source=link["address"]).hex())


def test_a_pf_hears_the_wire_and_not_its_own_vfs(daemon, guest, kube, peer, monkeypatch):
    own, free, beyond = Vf("pf0", 1), Vf("pf0", 2), Vf("pf1", 1)
    monkeypatch.setattr(node, "AS_IN_THE_CHART", ())  # which lacks NET_RAW unless a group has lldp
    daemon.start(groups=[{"name": "rail", "select": {"pfNames": ["pf0"]}, "lldp": True}])
    tenant, leaf = peer(own), peer(beyond)
    wait_for(lambda: "88cc" in guest.sh("cat /proc/net/packet"), "the daemon's socket")

    def arrives():
        speak(tenant, own, b"tenant")
        return "LLDP" in guest.sh("cat /run/heard")

    def switch():
        speak(leaf, beyond, b"leaf0")
        return devices(kube).get(free.device, {}).get("attributes", {}).get("switch")

    guest.sh("tcpdump -p -c 1 -Q in -ni pf0 ether proto 0x88cc >/run/heard 2>&1 &")
    wait_for(arrives, "the VF's frame on the PF")
    assert wait_for(switch, "the attribute") == "leaf0"
