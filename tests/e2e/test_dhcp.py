"""interface.dhcp and interface.slaac. See docs/dhcp.md."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import dhcp, tools
from lab.claims import RDMA, Request
from lab.dhcp import BEYOND, BEYOND6, SERVER, classless, packed, seconds, way
from lab.netns import HOST
from lab.util import PATIENCE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
PRIMARY, PRIMARY6 = ("eth0", "10.244.0.1"), ("eth0", "fd00::1")
QUICK = ("--dhcp-option=option:T1,3", "--dhcp-option=option:T2,100")
LEASED = "192.0.2.100/24"
# The chart's daemon has no packet socket, and may not bind port 68.
CHARTS = "--bounding-set=-all,+net_admin,+sys_admin,+sys_ptrace"
either_socket = pytest.mark.parametrize("net_raw", [False, True], ids=["chart", "net_raw"])


@pytest.fixture
def gateway(hardware):
    with contextlib.closing(dhcp.Gateway(hardware.switch)) as made:
        yield made


@pytest.fixture
def dnsmasq(gateway):
    made = dhcp.Dnsmasq(gateway)
    yield made
    made.kill()
    print(made.tail())


@pytest.fixture
def scripted(gateway):
    with contextlib.closing(dhcp.Scripted(gateway)) as made:
        yield made


class Scene:
    """A daemon, and claims that are prepared and have pods with a network of their own."""

    def __init__(self, daemon, plugin, claims, hardware, sandbox):
        self.daemon, self.plugin, self.claims = daemon, plugin, claims
        self.hardware, self.sandbox = hardware, sandbox

    def start(self, net_raw=False):
        wanted = CHARTS + (",+net_raw" if net_raw else "")
        self.daemon.wrapper = ["setpriv", "--no-new-privs", "--inh-caps=-all", wanted]
        self.daemon.start()

    def new_pod(self, *sysctls):
        pod = self.sandbox()
        pod.batch(
            [
                "link add eth0 up type veth peer name cni0",
                "link set cni0 up",
                "address add 10.244.0.2/24 dev eth0",
                "address add fd00::2/64 dev eth0 nodad",
                "route add default via 10.244.0.1",
                "route add default via fd00::1",
            ]
        )
        for setting in ("ipv4/conf/all/rp_filter=1", *sysctls):
            path, value = setting.split("=")
            pod.run("sh", "-c", f"echo {value} >/proc/sys/net/{path}")
        return pod

    def prepare(self, vf=0, **interface):
        config = {"interface": {"name": "net1"} | interface}
        self.claim = self.claims.allocated(self.hardware.vfs[vf].name, config=config)
        self.ids = self.plugin.prepare(self.claim).cdi_ids
        return self.claim, self.ids

    def run(self, *sysctls, **interface):
        self.prepare(**interface)
        self.pod = self.new_pod(*sysctls)
        self.container = self.pod.start(self.ids)
        return self.pod

    def described(self):
        [description] = self.container.descriptions().values()
        return description.get("addresses", [])

    def status(self, claim=None):
        [entry] = self.claims.status((claim or self.claim).name).get("devices") or [{}]
        [ready] = [x for x in entry.get("conditions", []) if x["type"] == "Ready"] or [{}]
        return ready | {"ips": entry.get("networkData", {}).get("ips", [])}

    def wait_status(self, reason, ips=None, claim=None):
        def found():
            now = self.status(claim)
            return now.get("reason") == reason and ips in (None, now["ips"]) and now

        return wait_for(found, lambda: f"{reason} with {ips}, not {self.status(claim)}")

    def wait_event(self, reason, text):
        def found():
            events = self.claims.kube.items("Event", fieldSelector=f"reason={reason}")
            return [each for each in events if text in each["message"]]

        return wait_for(found, f"an Event with {text!r}")[0]

    def lease(self):
        [path] = (self.daemon.state_dir / "run" / self.claim.uid).glob("*.lease")
        return path

    def age_lease(self):
        """As if the daemon had been away for longer than the lease."""
        lease = json.loads(self.lease().read_text())
        lease["dhcp"] |= {"renewAt": 1, "rebindAt": 2, "expiresAt": 3}
        self.lease().write_text(json.dumps(lease))


@pytest.fixture
def scene(daemon, plugin, claims, hardware, sandbox):
    return Scene(daemon, plugin, claims, hardware, sandbox)


def bare(cidr):
    return cidr.split("/")[0]


def ping(pod, source, destination):
    busybox = tools.debian() / "usr/bin/busybox"
    pod.run(busybox, "ping", "-c1", f"-w{PATIENCE:.0f}", "-I", bare(source), destination)


def lifetimes(pod, link="net1"):
    found = pod.links()[link]["addr_info"]
    return [each["valid_life_time"] for each in found if each["scope"] == "global"]


@either_socket
def test_a_lease_from_dnsmasq_from_start_to_release(scene, dnsmasq, daemon, plugin, net_raw):
    dnsmasq.start(dhcp.RANGE, *QUICK)
    scene.start(net_raw)
    written = {"destination": "198.51.100.0/24", "gateway": "192.0.2.9"}
    pod = scene.run(dhcp=True, routes=[written])
    [address] = pod.addresses("net1")
    assert dnsmasq.leases() == {address: f"01:{scene.hardware.vfs[0].port.mac}"}
    assert scene.described() == [address] and lifetimes(pod) == [0xFFFFFFFF]
    scene.wait_status("Attached", [address])
    assert way(pod, BEYOND) == PRIMARY
    assert way(pod, BEYOND, "from", bare(address)) == ("net1", SERVER)
    assert way(pod, "198.51.100.1") == ("net1", "192.0.2.9")
    assert pod.sysctl("ipv4/conf/net1/arp_ignore") == "1"

    first = json.loads(scene.lease().read_text())["dhcp"]["expiresAt"]
    daemon.restart()
    wait_for(lambda: json.loads(scene.lease().read_text())["dhcp"]["expiresAt"] > first, "renewal")
    assert dnsmasq.count("DISCOVER") == 1 and pod.addresses("net1") == [address]
    assert pod.sysctl("ipv4/ip_unprivileged_port_start") == "1024"

    pod.close()  # The sandbox goes first.
    plugin.unprepare(scene.claim)
    wait_for(lambda: not dnsmasq.leases(), "the release")
    assert HOST.addresses(scene.hardware.vfs[0].ifname) == []
    wait_for(lambda: daemon.traces(scene.claim.uid) == [], "the claim's files to go")


def test_classless_routes_override_the_router(scene, dnsmasq):
    routes = (
        "198.51.100.0/25,192.0.2.7,10.9.0.0/16,0.0.0.0,0.0.0.0/0,192.0.2.8,128.0.0.0/1,192.0.2.6"
    )
    dnsmasq.start(dhcp.RANGE, f"--dhcp-option=121,{routes}")
    scene.start()
    pod = scene.run(dhcp=True)
    own = ("from", bare(pod.addresses("net1")[0]))
    assert way(pod, "198.51.100.1") == way(pod, "198.51.100.1", *own) == ("net1", "192.0.2.7")
    assert way(pod, "10.9.1.1") == ("net1", None)
    assert way(pod, "100.64.0.1", *own) == ("net1", "192.0.2.8")
    assert way(pod, BEYOND, *own) == ("net1", "192.0.2.6")
    assert way(pod, "100.64.0.1") == way(pod, BEYOND) == PRIMARY


def test_a_long_option_in_parts_and_a_lease_of_one_address(scene, scripted):
    wanted = [(f"10.{number}.0.0/16", SERVER) for number in range(50)]
    value = classless(*wanted, ("0.0.0.0/0", SERVER))
    scripted.options[dhcp.MASK] = packed("255.255.255.255")
    scripted.extra = [(dhcp.ROUTES, value[:255]), (dhcp.OVERLOAD, b"\1")]
    scripted.extra += [(dhcp.ROUTES, value[255:300])]
    scripted.file = dhcp.encode([(dhcp.ROUTES, value[300:])])
    scene.start()
    pod = scene.run(dhcp=True)
    assert pod.addresses("net1") == ["192.0.2.100/32"]
    routes = {(each["dst"], each.get("gateway")) for each in pod.ip("route", "show", "dev", "net1")}
    assert routes == {*wanted, (SERVER, None)}
    ping(pod, "192.0.2.100", BEYOND)


def test_a_restart_keeps_the_lease_and_mends_the_link_with_no_server_or_daemon(
    scene, dnsmasq, daemon
):
    dnsmasq.start(dhcp.RANGE, "--dhcp-option=121,10.9.0.0/16,192.0.2.7,0.0.0.0/0,192.0.2.1")
    scene.start()
    pod = scene.run("ipv6/conf/default/disable_ipv6=1", dhcp=True)

    def picture():
        return [pod.ip("-4", *words.split()) for words in ("address", "route list table all")]

    before = picture()
    dnsmasq.kill()
    daemon.kill()
    for harm in ("address flush dev net1", "link set net1 down", "route flush dev net1"):
        pod.ip(*harm.split())
        pod.start(scene.ids)
        wait_for(lambda: picture() == before, lambda: f"{before}, not {picture()}")


def test_a_new_sandbox_and_a_failed_attach_give_the_lease_back(scene, dnsmasq):
    dnsmasq.start(dhcp.RANGE)
    scene.start()
    old = scene.run(dhcp=True)
    new = scene.sandbox(uid=old.uid)
    new.start(scene.ids)
    assert dnsmasq.count("RELEASE") == 1 and list(dnsmasq.leases()) == new.addresses("net1")

    stray = {"destination": "10.9.0.0/16", "gateway": "198.51.100.1"}
    _, ids = scene.prepare(vf=1, dhcp=True, routes=[stray])
    pod = scene.new_pod()
    rules = pod.ip("rule")
    assert "add route 10.9.0.0/16 gateway 198.51.100.1" in pod.try_start(ids).error
    wait_for(lambda: list(dnsmasq.leases()) == new.addresses("net1"), "the release")
    assert dnsmasq.count("RELEASE") == 2 and pod.ip("rule") == rules


def test_children_of_one_nic_get_leases_of_their_own(scene, dnsmasq, hardware, daemon, claims):
    nic = hardware.pfs[1]
    hardware.set_vfs(nic, 0)
    share = {"claims": 2, "mode": "macvlan"}
    daemon.configure(
        {"groups": [{"name": "g", "select": {"ifNames": [nic.ifname]}, "share": share}]}
    )
    dnsmasq.start(dhcp.RANGE, *QUICK)
    scene.start()
    request = Request(device_class=RDMA, config={"interface": {"name": "net1", "dhcp": True}})
    held = [claims.allocated(f"{nic.name}-share-{slot}", requests=[request]) for slot in range(2)]
    pods = [scene.new_pod() for _ in held]
    for pod, claim in zip(pods, held, strict=True):
        pod.start(scene.plugin.prepare(claim).cdi_ids)
    first, second = (pod.addresses("net1")[0] for pod in pods)
    assert set(dnsmasq.leases()) == {first, second}
    ping(pods[0], first, bare(second))
    scene.plugin.unprepare(held[0])
    wait_for(lambda: list(dnsmasq.leases()) == [second], "the release")


def test_without_a_server_or_router_containers_are_blocked_until_there_is_one(
    scene, dnsmasq, scripted, plugin
):
    """They all wait side by side, which takes the hook's whole patience once."""
    scripted.options[dhcp.MASK] = packed("128.0.0.0")
    scene.start()
    scene.hardware.switch.ip("link", "set", scene.hardware.vfs[0].port.peer, "nomaster")
    scene.hardware.set_carrier(scene.hardware.vfs[3], False)
    causes = {
        "interface.dhcp: net1 got no lease in 30 s: no DHCP server answered": {"dhcp": True},
        "interface.slaac: net1 got no address in 30 s: no router advertised": {"slaac": True},
        f"the DHCP server {SERVER} has no subnet mask between /8 and /32": {"dhcp": True},
        "got no lease in 30 s: it had no carrier": {"dhcp": True, "slaac": True},
    }
    cases = [
        (*scene.prepare(vf, **each), scene.new_pod()) for vf, each in enumerate(causes.values())
    ]
    with ThreadPoolExecutor(len(cases)) as threads:
        starts = [threads.submit(pod.try_start, ids) for _, ids, pod in cases]
        wait_for(lambda: "net1" in cases[0][2].links(), "the link")
        plugin.prepare(cases[0][0])  # It takes the claim's lock.
        assert not starts[0].done()
    for (claim, _, pod), start, cause in zip(cases, starts, causes, strict=True):
        assert cause in start.result().error and "net1" not in pod.links()
        assert cause in scene.wait_status("AttachFailed", claim=claim)["message"]
        scene.wait_event("AttachFailed", cause)

    scripted.close()
    dnsmasq.start(dhcp.RANGE, *dhcp.ADVERTISE)
    for claim, ids, pod in cases[1:3]:
        pod.start(ids)
        [address] = pod.addresses("net1")
        scene.wait_status("Attached", [address], claim)


def test_a_containers_links_ask_together(scene, scripted, hardware, claims):
    scripted.answers = {}
    scene.start()
    claim = claims.allocated(
        *(vf.name for vf in hardware.vfs), config={"interface": {"dhcp": True}}
    )
    ids, pod = scene.plugin.prepare(claim).cdi_ids, scene.new_pod()
    with ThreadPoolExecutor(1) as thread:
        start = thread.submit(pod.try_start, ids)
        wait_for(lambda: len({x.options[dhcp.CLIENT_ID] for x in scripted.heard}) == 4, "4 clients")
        assert not start.done()
        scene.plugin.unprepare(claim)
    assert start.result().error
    assert {vf.ifname for vf in hardware.vfs} <= set(HOST.links())


@either_socket
def test_rebinding_finds_another_server_and_changed_options_are_followed(scene, scripted, net_raw):
    old = classless(("10.8.0.0/16", SERVER), ("0.0.0.0/0", SERVER))
    scripted.options |= {dhcp.T1: seconds(1), dhcp.T2: seconds(2), dhcp.ROUTES: old}
    scripted.hears_unicast = False
    scene.start(net_raw)
    pod = scene.run(dhcp=True)
    wait_for(lambda: any(not each.broadcast for each in scripted.renewals()), "a renewal")
    scripted.name = "192.0.2.2"
    scripted.options[dhcp.ROUTES] = classless(("10.9.0.0/16", SERVER), ("0.0.0.0/0", "192.0.2.9"))
    wait_for(lambda: way(pod, BEYOND, "from", "192.0.2.100") == ("net1", "192.0.2.9"), "the router")
    assert {each.port for each in scripted.heard} == {68}
    assert way(pod, "10.9.0.1") == ("net1", SERVER) and way(pod, "10.8.0.1") == PRIMARY
    assert json.loads(scene.lease().read_text())["dhcp"]["server"] == "192.0.2.2"


@pytest.mark.parametrize(
    ("net_raw", "end", "main"),
    [(False, "refused", "none"), (False, "expired", "all"), (True, "refused", "all")],
)
def test_an_address_that_is_lost_goes_and_a_new_one_comes(scene, scripted, net_raw, end, main):
    scripted.options[dhcp.ROUTER] = packed(SERVER)
    scripted.options[dhcp.T1 if end == "refused" else dhcp.LEASE_TIME] = seconds(2)
    scene.start(net_raw)
    routes = [{"destination": "10.9.0.0/16", "gateway": SERVER}]
    pod = scene.run(dhcp=True, routes=routes, mainRoutes=main)
    scripted.extra = [(dhcp.MESSAGE, b"go\naway\xff")]
    scripted.answers = {dhcp.REQUEST: dhcp.NAK} if end == "refused" else {}
    cause = f'refused {LEASED} ("go?away?")' if end == "refused" else f"lease of {LEASED} ran out"
    status = scene.wait_status("AddressLost", [])
    assert status["status"] == "False" and cause in status["message"]
    assert scene.wait_event("AddressLost", cause)["involvedObject"]["uid"] == pod.uid
    assert pod.addresses("net1") == scene.described() == []

    scripted.address = "192.0.2.101"
    scripted.options[dhcp.LEASE_TIME] = seconds(3600)
    scripted.answers = {dhcp.DISCOVER: dhcp.OFFER, dhcp.REQUEST: dhcp.ACK}
    scene.wait_status("Attached", ["192.0.2.101/24"])
    assert pod.addresses("net1") == scene.described() == ["192.0.2.101/24"]
    assert "192.0.2.100" not in json.dumps(pod.ip("rule"))
    assert way(pod, "10.9.0.1") == (("net1", SERVER) if main == "all" else PRIMARY)
    ping(pod, "192.0.2.101", BEYOND)
    scene.plugin.unprepare(scene.claim)
    assert "192.0.2" not in json.dumps(pod.ip("rule"))


def test_a_route_through_the_leases_router_follows_it(scene, scripted, plugin):
    routes = [{"destination": "0.0.0.0/0", "gateway": "dhcp"}]
    scripted.options |= {dhcp.T1: seconds(1), dhcp.ROUTER: packed(SERVER)}
    scene.start()
    pod = scene.run(dhcp=True, routes=routes)
    assert way(pod, BEYOND) == ("net1", SERVER)
    pod.start(scene.ids)
    scripted.options[dhcp.ROUTER] = packed("192.0.2.9")
    wait_for(lambda: way(pod, BEYOND) == ("net1", "192.0.2.9"), "the new router")
    del scripted.options[dhcp.ROUTER]
    wait_for(lambda: way(pod, BEYOND) == PRIMARY, "the route to go")

    scripted.options[dhcp.ROUTER], scripted.address = packed(SERVER), "192.0.2.101"
    apart = scene.run(vf=2, dhcp=True, routes=routes, mainRoutes="none")
    assert way(apart, BEYOND) == PRIMARY
    assert way(apart, BEYOND, "from", scripted.address) == ("net1", SERVER)

    unleased = scene.claims.allocated(
        scene.hardware.vfs[1].name, config={"interface": {"routes": routes}}
    )
    assert "routes[0].gateway: dhcp is for an IPv4 route" in plugin.refusal(unleased)


def test_a_route_that_does_not_fit_a_new_lease_is_told_of(scene, scripted):
    scripted.options[dhcp.T1] = seconds(1)
    scene.start(net_raw=True)
    pod = scene.run(dhcp=True, routes=[{"destination": "10.9.0.0/16", "gateway": SERVER}])
    scripted.options[dhcp.MASK] = packed("255.255.255.192")
    scene.wait_status("Attached", ["192.0.2.100/26"])
    wait_for(lambda: f"add route 10.9.0.0/16 gateway {SERVER}" in scene.status()["message"], "why")
    scripted.options[dhcp.MASK] = packed("255.255.255.0")
    scene.wait_status("Attached", [LEASED])
    wait_for(lambda: scene.status()["message"] == "", "the warning to go")
    assert pod.addresses("net1") == [LEASED] and way(pod, "10.9.0.1") == ("net1", SERVER)


def test_an_address_that_the_pod_has_already_is_declined(scene, scripted):
    scripted.address, scripted.options[dhcp.T1] = "10.244.0.2", seconds(1)
    scene.start()
    scene.prepare(dhcp=True)
    pod = scene.new_pod()

    def declined():
        return [x.options[dhcp.WANTED] for x in scripted.heard if x.kind == dhcp.DECLINE]

    with ThreadPoolExecutor(1) as thread:
        start = thread.submit(pod.start, scene.ids)
        wait_for(lambda: declined() or start.done(), "the answer to the lease")
        scripted.address = bare(LEASED)
        start.result()
    assert declined()[:1] == [packed("10.244.0.2")] and pod.addresses("net1") == [LEASED]

    scripted.address = "10.244.0.2"  # A renewal brings it.
    assert "10.244.0.2/24, which eth0 has" in scene.wait_status("AddressLost", [])["message"]
    assert way(pod, BEYOND, "from", "10.244.0.2") == PRIMARY


def test_the_hosts_own_lease_is_not_released(scene, scripted, daemon, hardware):
    taken, other = hardware.vfs[:2]
    HOST.batch([f"link set {taken.ifname} up", f"address add {LEASED} dev {taken.ifname}"])
    daemon.configure({"groups": [{"name": "g", "select": {"types": ["vf"]}, "takeFromHost": True}]})
    scene.start(net_raw=True)
    for vf in range(2):
        assert scene.run(vf=vf, dhcp=True).addresses("net1") == [LEASED]
        scene.plugin.unprepare(scene.claim)
    releases = wait_for(lambda: [x for x in scripted.heard if x.kind == dhcp.RELEASE], "a release")
    assert [x.options[dhcp.CLIENT_ID][1:].hex(":") for x in releases] == [other.port.mac]
    assert HOST.addresses(taken.ifname) == [LEASED]


@pytest.mark.parametrize("who", ["daemon", "hook"])
def test_a_lease_that_ran_out_unwatched_is_asked_for_again(scene, dnsmasq, daemon, who):
    dnsmasq.start(dhcp.RANGE)
    scene.start()
    pod = scene.run(dhcp=True)
    [address] = pod.addresses("net1")
    daemon.kill()
    scene.age_lease()
    dnsmasq.kill()
    dnsmasq.lease_file.unlink()
    dnsmasq.start(dhcp.RANGE)
    daemon.start() if who == "daemon" else pod.start(scene.ids)
    wait_for(lambda: json.loads(scene.lease().read_text())["dhcp"]["expiresAt"] > 3, "a new lease")
    assert list(dnsmasq.leases()) == pod.addresses("net1") == [address]
    assert dnsmasq.count("DISCOVER") == 1 and "ran out" not in daemon.log()


@pytest.mark.parametrize(("net_raw", "shares"), [(False, True), (False, False), (True, False)])
def test_a_process_of_the_pod_listens_on_the_clients_port(scene, scripted, net_raw, shares):
    deaf = not net_raw and not shares  # Its lease must outlast the end that the daemon knows of.
    scripted.options[dhcp.LEASE_TIME if deaf else dhcp.T1] = seconds(2 if deaf else 1)
    scene.start(net_raw)
    scene.prepare(dhcp=True)
    pod = scene.new_pod()
    listen = f"""from socket import *
s = socket(AF_INET, SOCK_DGRAM); s.setsockopt(SOL_SOCKET, SO_REUSEADDR, {int(shares)})
s.bind(("", 68)); print(flush=True); open(0).read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*pod.enter, sys.executable, "-c", listen], **pipes) as listener:
        listener.stdout.readline()
        pod.start(scene.ids)
        wait_for(lambda: len(scripted.renewals()) >= 3, "three renewals")
        scene.wait_status("Attached", [LEASED])
        wait_for(lambda: ("port 68 to itself" in scene.status()["message"]) == deaf, "the message")
        scripted.options[dhcp.LEASE_TIME] = seconds(3600)
    wait_for(lambda: scene.status()["message"] == "", "the warning to go")
    assert pod.addresses("net1") == [LEASED] and "ran out" not in scene.daemon.log()


HOSTILE = [
    f"ipv6/conf/{each}"
    for each in (
        "all/forwarding=1",
        "default/accept_ra=0",
        "default/accept_ra_pinfo=0",
        "default/autoconf=0",
        "default/use_tempaddr=2",
        "default/addr_gen_mode=1",
        "default/router_solicitations=0",
        "default/disable_ipv6=1",
    )
]


@pytest.mark.parametrize("defaults", [[], HOSTILE], ids=["usual", "hostile"])
def test_slaac_beside_dhcp(scene, dnsmasq, gateway, defaults):
    dnsmasq.start(dhcp.RANGE, *dhcp.ADVERTISE)
    scene.start()
    written = {"destination": "2001:db8:9::/48", "gateway": "2001:db8:1::9"}
    pod = scene.run(*defaults, dhcp=True, slaac=True, routes=[written])
    assert not any(each.get("tentative") for each in pod.links()["net1"]["addr_info"])
    four, six = pod.addresses("net1")
    assert six.startswith("2001:db8:1:") and lifetimes(pod)[1] <= 3600
    assert scene.described() == [four, six]
    scene.wait_status("Attached", [four, six])

    def check():
        assert [each["dev"] for each in pod.ip("-6", "route", "show", "default")] == ["eth0"]
        assert way(pod, BEYOND6) == PRIMARY6
        assert way(pod, BEYOND6, "from", bare(six)) == ("net1", gateway.link_local())
        assert way(pod, "2001:db8:9::1") == ("net1", "2001:db8:1::9")
        ping(pod, six, BEYOND6)

    check()
    scene.daemon.kill()
    pod.ip("link", "set", "net1", *(["mtu", 1000] if defaults else ["down"]))
    pod.start(scene.ids)
    check()
    dnsmasq.kill()
    pod.start(scene.ids)
    assert pod.addresses("net1") == scene.described() == [four, six]


def test_an_advertised_router_is_no_default_route_on_a_link_with_only_dhcp(scene, dnsmasq):
    dnsmasq.start(dhcp.RANGE, *dhcp.ADVERTISE)
    scene.start()
    pod = scene.run(dhcp=True)
    wait_for(lambda: len(pod.addresses("net1")) == 2, "an advertisement")
    assert [each["dev"] for each in pod.ip("-6", "route", "show", "default")] == ["eth0"]
    pod.ip("link", "set", "net1", "mtu", 1000)  # which takes its IPv6 sysctls away
    pod.start(scene.ids)
    assert len(scene.run(vf=1, dhcp=True, mtu=600).addresses("net1")) == 1


def test_an_advertised_prefix_takes_no_reply_from_a_pod_with_only_ipv6(scene, dnsmasq):
    dnsmasq.start(dhcp.RANGE, *dhcp.ADVERTISE)
    scene.start()
    scene.prepare(dhcp=True)
    pod = scene.new_pod()
    pod.ip("-4", "address", "flush", "dev", "eth0")
    pod.start(scene.ids)
    wait_for(lambda: len(pod.addresses("net1")) == 2, "an advertisement")
    assert way(pod, dhcp.SERVER6, "from", "fd00::2") == PRIMARY6


def test_the_daemon_follows_what_routers_advertise(scene, dnsmasq, gateway):
    dnsmasq.start(*dhcp.ADVERTISE)
    scene.start()
    pod = scene.run(slaac=True)
    [old] = pod.addresses("net1")
    scene.wait_status("Attached", [old])
    dnsmasq.kill()
    pod.ip(
        "address", "change", old, "dev", "net1", "valid_lft", 1, "preferred_lft", 1, "mngtmpaddr"
    )
    assert "lost its IPv6 address" in scene.wait_status("AddressLost", [])["message"]

    gateway.ip("-6", "address", "flush", "dev", "lan")
    gateway.batch(["address add fe80::2/64 dev lan", "address add 2001:db8:2::1/64 dev lan"])
    pod.ip("link", "set", "net1", "address", "02:00:00:00:00:77")  # as a bond's failover does
    pod.ip("neigh", "flush", "dev", "net1")
    dnsmasq.start("--enable-ra", "--dhcp-range=2001:db8:2::,ra-only,64,1h")
    new = old.replace("2001:db8:1:", "2001:db8:2:")
    scene.wait_status("Attached", [new])
    assert scene.described() == [new]
    assert way(pod, BEYOND6, "from", bare(new)) == ("net1", "fe80::2")
    assert bare(old) not in json.dumps(pod.ip("-6", "rule"))


def test_slaac_goes_by_the_claimed_mac(scene, dnsmasq, daemon):
    dnsmasq.start(*dhcp.ADVERTISE)
    daemon.configure({"groups": [{"name": "g", "select": {}, "allow": {"mac": True}}]})
    scene.start()
    pod = scene.run(slaac=True, mac="02:00:00:00:00:77")
    assert pod.addresses("net1") == ["2001:db8:1::ff:fe00:77/64"]


@pytest.mark.hardware(cards=1, rdma="ib")
def test_dhcp_on_infiniband_is_refused(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": {"dhcp": True}})
    assert "interface.dhcp does not work on InfiniBand" in plugin.refusal(claim)


def test_the_thread_exists_only_for_leases(scene, scripted, daemon):
    def threads():
        tasks = HOST.run("sh", "-c", f"cat /proc/{daemon.process.pid}/task/*/comm", check=False)
        return tasks.stdout.split()

    scene.start()
    scene.run(addresses=["192.0.2.7/24"])
    scene.wait_status("Attached")
    assert "leases" not in threads() and scripted.heard == []
    scene.run(vf=1, dhcp=True)
    wait_for(lambda: "leases" in threads(), "the thread")


def test_a_real_pod_starts_with_both_addresses(daemon, claims, pods, dnsmasq):
    dnsmasq.start(dhcp.RANGE, *dhcp.ADVERTISE)
    daemon.start()
    config = {"interface": {"name": "net1", "dhcp": True, "slaac": True}}
    pod = pods.run(claims.create(config=config))
    four, six = json.loads(pod.sh("cat /run/nicdra/*/*/device.json"))["addresses"]
    assert list(dnsmasq.leases()) == [four]
    pod.sh(f"ping -c1 -w30 -I {bare(four)} {BEYOND} && ping -c1 -w30 -I {bare(six)} {BEYOND6}")
    pod.delete()
    wait_for(lambda: not dnsmasq.leases(), "the release")
