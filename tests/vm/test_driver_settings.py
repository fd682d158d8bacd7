"""What a pod sets in a real driver goes back. A veth has none of these settings."""

from concurrent.futures import ThreadPoolExecutor

from lab import slices
from lab.util import wait_for
from lab.vm.hardware import Vf

NET1 = {"interface": {"name": "net1"}}


def goes_back(guest, prepared, sandbox, device, link, changes):
    """`changes` maps a command that shows a setting to one that changes it. Both take the link."""

    def shown(netns, name):
        return {show: netns.sh(show.format(name)) for show in changes}

    before = shown(guest, link)
    with prepared(device, config=NET1) as ids:
        pod = sandbox()
        pod.start(ids)
        for show, change in changes.items():
            untouched = pod.sh(show.format("net1"))
            pod.sh(change.format("net1"))
            assert pod.sh(show.format("net1")) != untouched, change
    assert shown(guest, link) == before


def in_sysfs(script):
    return f"unshare --mount sh -ec 'mount -t sysfs sysfs /sys; cd /sys/class/net/{{0}}; {script}'"


def offered(kube, group):
    def names():
        devices = slices.devices(kube).items()
        return [name for name, each in devices if each["attributes"].get("group") == group]

    return wait_for(names, f"a device of the group {group}")[0]


def test_rss_and_link_modes_of_a_pf(daemon, guest, hardware, kube, prepared, sandbox):
    """The emulated 82576 takes no flow rules; tests/unit/test_ethtool_ioctl.c has those."""
    hardware.set_vf_count("pf1", 0)
    guest.sh("ethtool -L pf1 combined 2; ethtool -X pf1 weight 1 3")
    daemon.start(groups=[{"name": "whole", "select": {"ifNames": ["pf1"]}}])
    changes = {
        "ethtool -l {0}": "ethtool -L {0} combined 4",
        "ethtool -x {0}": "ethtool -X {0} weight 0 0 0 1",
        "ethtool -n {0} rx-flow-hash udp4": "ethtool -N {0} rx-flow-hash udp4 sdfn",
        "ethtool {0} | grep -A3 'Advertised link'": "ethtool -s {0} advertise 0x020",
        "ethtool {0} | grep 'message level'": "ethtool -s {0} msglvl 0",
    }
    goes_back(guest, prepared, sandbox, offered(kube, "whole"), "pf1", changes)
    guest.sh("ethtool -X pf1 default")
    hardware.renew()


def test_pause_is_compared_with_a_carrier(daemon, guest, hardware, kube, plugin, claims, sandbox):
    """Like i40e, igb reports what was negotiated."""
    hardware.set_vf_count("pf1", 0)
    hardware.wait_carrier()
    daemon.start(groups=[{"name": "whole", "select": {"ifNames": ["pf1"]}}])
    before, pod = guest.sh("ethtool -a pf1"), sandbox()
    claim = claims.allocated(offered(kube, "whole"), config=NET1)
    pod.start(plugin.prepare(claim).cdi_ids)
    pod.sh("ethtool -A net1 autoneg off rx off tx off")
    guest.qemu.set_link("pf1", False)
    with ThreadPoolExecutor() as threads:
        release = threads.submit(plugin.unprepare, claim)
        wait_for(lambda: "UP" in guest.links().get("pf1", {}).get("flags", []), "the link")
        for _ in range(5):
            assert guest.sh("ethtool -a pf1") != before and not release.done()
        guest.qemu.set_link("pf1", True)
        release.result()
    wait_for(lambda: guest.sh("ethtool -a pf1") == before, "the old pause state")
    hardware.renew()


def test_queue_settings_of_a_vf(daemon, guest, prepared, sandbox):
    vf, limit = Vf("pf0", 0), "queues/tx-0/byte_queue_limits/limit_max"
    daemon.start()
    changes = {
        in_sysfs(f"cat {limit}"): in_sysfs(f"echo 3000 >{limit}"),
        in_sysfs("cat threaded"): in_sysfs("echo 1 >threaded"),
    }
    goes_back(guest, prepared, sandbox, vf.device, vf.link, changes)


def test_fec_of_a_netdevsim_port(daemon, guest, hardware, kube, prepared, sandbox):
    hardware.add_netdevsim()
    guest.sh("ethtool --set-fec sim1 encoding baser")
    daemon.start(groups=[{"name": "ports", "select": {"drivers": ["netdevsim"]}}])
    changes = {"ethtool --show-fec {0}": "ethtool --set-fec {0} encoding rs"}
    goes_back(guest, prepared, sandbox, offered(kube, "ports"), "sim1", changes)
