"""What a workload with NET_ADMIN leaves behind harms neither the host nor the next owner."""

import pytest

from lab.netns import HOST

pytestmark = pytest.mark.hardware(cards=1)


@pytest.fixture
def vf(hardware):
    return hardware.vfs[0]


@pytest.fixture
def attached(daemon, plugin, claims, sandbox, vf):
    """A claim, and the pod that has its link as net1."""
    daemon.start()
    claim = claims.allocated(vf.name, config={"interface": {"name": "net1"}})
    pod = sandbox()
    pod.start(plugin.prepare(claim).cdi_ids)
    return claim, pod


def test_names_that_are_not_text_do_not_keep_the_link(attached, plugin, vf):
    claim, pod = attached
    script = r"""n=$(printf 'a\377\001')
        ip link property add dev net1 altname "${n}b" && ip link set net1 down alias "$n" &&
        ip link set net1 name "$n" """
    pod.run("sh", "-c", script)
    plugin.unprepare(claim)
    assert not {"altnames", "ifalias"} & HOST.links()[vf.ifname].keys()


def test_links_on_top_do_not_outlive_the_claim(attached, plugin):
    """The kernel would leave them on the NIC for as long as anyone holds the pod's namespace."""
    claim, pod = attached
    pod.ip("link", "add", "tap", "link", "net1", "type", "macvlan")
    pod.ip("link", "add", "own", "type", "bridge")
    plugin.unprepare(claim)
    assert {"tap", "own"} & pod.links().keys() == {"own"}


def test_a_link_of_the_pods_making_is_not_taken_for_the_nic(
    attached, plugin, sandbox, hardware, vf
):
    claim, pod = attached
    hardware.hide_netdev(vf)
    index, elsewhere = pod.links()["net1"]["ifindex"], sandbox()
    pod.ip("link", "set", "net1", "netns", elsewhere.pid)
    pod.ip("link", "add", "base", "index", index + 1, "type", "bridge")
    pod.ip("link", "add", "net1", "index", index, "link", "base", "type", "macvlan")
    before = HOST.links().keys()
    assert "has not come back" in plugin.unprepare_all(claim)[0]
    assert HOST.links().keys() == before
    elsewhere.ip("link", "set", "net1", "netns", "1")
    plugin.unprepare(claim)
    assert vf.ifname in HOST.links()
