"""interface.dhcp and interface.slaac where a veth will not do: GIDs, VRFs, ipvlans and bonds."""

import contextlib
import ipaddress
import json
import uuid

import pytest

from lab import dhcp, slices
from lab.dhcp import BEYOND, BEYOND6
from lab.util import wait_for
from lab.vm.guest import GuestService
from lab.vm.hardware import Vf
from lab.vm.node import PLUGIN_DIR
from lab.vm.traffic import ping

VF, SECOND, FAR = Vf("pf0", 0), Vf("pf1", 0), Vf("pf1", 3)
LEASES = "/run/dnsmasq.leases"
RUN = PLUGIN_DIR / "state/run"
ACCEPT_RA = "for link in pf0 pf1; do echo {} >/proc/sys/net/ipv6/conf/$link/accept_ra; done"
BOTH = {"name": "net1", "dhcp": True, "slaac": True}


class Server(GuestService):
    """A dnsmasq on the wire, whose leases are renewed every five seconds."""

    def __init__(self, host):
        super().__init__("dnsmasq")
        self.host = host
        self.log_path.write_text("")

    def start(self, addresses=dhcp.RANGE):
        self.kill()
        self.host.sh(f": >{LEASES}")
        options = [*dhcp.ALONE, f"--interface={FAR.link}", f"--dhcp-leasefile={LEASES}"]
        options += [addresses, *dhcp.ADVERTISE, "--dhcp-option=option:T1,5"]
        self.launch(*self.host.enter, "dnsmasq", *options)

    def leases(self):
        return {f"{line.split()[2]}/24" for line in self.host.sh(f"cat {LEASES}").splitlines()}

    def wait_renewal(self, address):
        """Wait until the daemon has heard an answer, and so moved the lease's end."""

        def end():
            texts = self.host.sh(f"for file in {RUN}/*/*.lease; do cat $file; printf '\\0'; done")
            leases = (json.loads(text)["dhcp"] for text in texts.split("\0")[:-1])
            return next(each["expiresAt"] for each in leases if each["address"] == address)

        first = end()
        self.wait_until(lambda: end() > first, f"it renewed {address}")


@pytest.fixture
def server(guest, peer):
    """The guest's own links must take no address from it."""
    own = f"{dhcp.SERVER}/24", f"{dhcp.SERVER6}/64 nodad", f"{BEYOND}/32", f"{BEYOND6}/128 nodad"
    made = Server(peer(FAR, *own))
    guest.sh(ACCEPT_RA.format(0))
    made.start()
    yield made
    made.kill()
    guest.sh(ACCEPT_RA.format(1))


def bare(cidr):
    return cidr.split("/")[0]


def gid_address(pod, ids):
    """Return the description's addresses, and the one that its GID stands for."""
    described = pod.description(ids)
    path = f"/sys/class/infiniband/{described['rdmaDevice']}/ports/1/gids/{described['gidIndex']}"
    gid = ipaddress.IPv6Address(pod.start(ids, f"cat {path}"))
    return described["addresses"], str(gid.ipv4_mapped or gid)


@pytest.mark.parametrize("how", [pytest.param("slaac", marks=pytest.mark.quick), "dhcp"])
def test_the_first_container_has_the_gid_of_a_learnt_address(
    daemon, hardware, prepared, sandbox, server, how
):
    hardware.add_soft_roce(VF.link)
    daemon.start()
    config = {"interface": {"name": "net1", how: True}}
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        [address], gid = gid_address(pod, ids)
        assert address in pod.addresses("net1") and gid == bare(address)


def test_the_gid_follows_a_new_lease(daemon, guest, hardware, prepared, sandbox, server):
    device = hardware.add_soft_roce(VF.link)
    daemon.start()
    config = {"interface": {"name": "net1", "dhcp": True, "addresses": ["2001:db8:2::7/64"]}}
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        server.start("--dhcp-range=192.0.2.50,192.0.2.50,255.255.255.0,2m")

        def follows():
            now = json.loads(guest.sh(f"cat {RUN}/*/*/device.json"))
            path = f"/sys/class/infiniband/{device}/ports/1/gids/{now.get('gidIndex', 0)}"
            gid = pod.run("cat", path, check=False).stdout
            return "192.0.2.50/24" in now["addresses"] and gid.endswith("ffff:c000:0232\n")

        wait_for(follows, "the description to have the new address and its GID")


def test_both_in_a_vrf(daemon, hardware, prepared, sandbox, server):
    daemon.start()
    config = {"interface": BOTH | {"vrf": {"name": "blue", "table": 77}}}
    with hardware.unchanged(), prepared(VF.device, config=config) as ids:
        pod = sandbox()
        four, six = pod.description(ids)["addresses"]
        assert pod.addresses("net1") == [four, six] and pod.ip("route") == []
        pod.sh(f"{ping(BEYOND, '-I blue')}; {ping(BEYOND6, '-I blue')}")
        server.wait_renewal(four)
    wait_for(lambda: not server.leases(), "the release")


def test_ipvlans_share_a_mac_and_no_address(
    daemon, hardware, control_plane, kube, prepared, sandbox, server
):
    select = {"rdmaDevices": [hardware.add_soft_roce("pf0")]}
    daemon.start(groups=[{"name": "g", "select": select, "share": {"claims": 2, "mode": "ipvlan"}}])

    def offers():
        devices = slices.devices(kube).items()
        return [name for name, each in devices if each["attributes"].get("group") == "g"]

    whole = control_plane.has("DRAConsumableCapacity")
    with hardware.unchanged(), contextlib.ExitStack() as stack:
        given = []
        for slot in (wait_for(offers, "the shared NIC") * 2)[:2]:
            results = [{"shareID": str(uuid.uuid4())} if whole else {}]
            options = {"class_config": {"interface": BOTH}, "results": results}
            pod = sandbox()
            four, six = pod.description(stack.enter_context(prepared(slot, **options)))["addresses"]
            pod.sh(f"{ping(BEYOND, '-I', bare(four))}; {ping(BEYOND6, '-I', bare(six))}")
            given += [four, six]
        assert len(set(given)) == 4 and server.leases() == set(given[::2])
        server.wait_renewal(four)
    wait_for(lambda: not server.leases(), "the releases")


def test_a_bond_keeps_its_lease_and_gives_it_back_without_its_first_port(
    daemon, guest, hardware, prepared, sandbox, server
):
    daemon.start()
    config = {"interface": BOTH | {"bond": {}}}
    with prepared(VF.device, SECOND.device, config=config) as ids:
        pod = sandbox()
        pod.start(ids)
        four, six = pod.addresses("bond0")
        assert pod.addresses("net1") == pod.addresses("net2") == []
        pod.ip("link", "delete", "bond0")
        pod.start(ids)
        assert pod.addresses("bond0")[0] == four and server.log().count("DHCPOFFER") == 1

        four, six = pod.addresses("bond0")
        guest.qemu.set_link("pf0", False)
        guest.ip("link", "set", "pf0", "down")  # An emulated VF is not told of the cable alone.
        pod.sh(f"{ping(BEYOND, '-I', bare(four))}; {ping(BEYOND6, '-I', bare(six))}")
        pod.start(ids)  # which asks for an advertisement
        server.wait_renewal(four)
        assert pod.addresses("bond0") == [four, six]
    wait_for(lambda: not server.leases(), "the release")
    guest.qemu.set_link("pf0", True)
    guest.ip("link", "set", "pf0", "up")
    hardware.wait_carrier()
