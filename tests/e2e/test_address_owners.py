"""No address has two owners, whatever vanishes and whatever a claim writes."""

import contextlib
import ipaddress
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import manifests
from lab.netns import HOST
from lab.plugin import Plugin
from lab.proxy import Proxy
from lab.util import NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
ADDRESS = "192.0.2.7"
FROM_POOL = {"interface": {"name": "net1", "pool": "p"}}
MANAGER = "ipaddress.kubernetes.io/managed-by"


def pool(subnet="192.0.2.0/24", **fields):
    return {"addressPools": [{"name": "p", "subnet": subnet, **fields}]}


def written(*addresses):
    return {"interface": {"name": "net1", "addresses": list(addresses)}}


ONE_ADDRESS = pool(range=f"{ADDRESS}-{ADDRESS}")


def metadata(kube, address=ADDRESS):
    return (kube.find("IPAddress", address) or {}).get("metadata", {})


def holder(kube, address=ADDRESS):
    return metadata(kube, address).get("labels", {}).get("nic.dra/claim-uid")


def wait_owners(kube, *kinds):
    def owners():
        return {each["kind"] for each in metadata(kube).get("ownerReferences", [])}

    wait_for(lambda: owners() == set(kinds), f"the owners to be {kinds}")


def fill(kube, addresses, labels):
    parent = {"group": "example.com", "resource": "things", "namespace": "x", "name": "x"}
    for each in addresses:
        meta = {"name": str(each), "labels": labels}
        kube.create({"kind": "IPAddress", "metadata": meta, "spec": {"parentRef": parent}})


def requests(plane):
    kinds = ("ipaddresses", "nodes", "namespaces")
    return sum(len(plane.plugin_requests(resource=each)) for each in kinds)


def sweep(daemon, plane):
    """Return once a sweep has run from end to end: it ends with a look at other nodes."""

    def looks():
        lists = plane.plugin_requests("list", resource="ipaddresses")
        return sum("%21%3D" in each["requestURI"] for each in lists)

    for _ in range(2):
        before = looks()
        daemon.signal(signal.SIGHUP)
        wait_for(lambda before=before: looks() > before, "a sweep")


@pytest.fixture
def prepared(daemon, plugin, claims, hardware):
    daemon.configure(ONE_ADDRESS)
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    plugin.prepare(claim)
    return claim


def test_a_reservation_outlasts_its_node_while_the_daemon_is_down(
    prepared, daemon, plugin, claims, hardware, kube, control_plane
):
    control_plane.start_scheduling()  # for the garbage collector
    before = metadata(kube)["uid"]
    daemon.kill()
    kube.delete("Node", NODE)
    control_plane.add_node()
    wait_owners(kube, "Namespace")

    daemon.start()
    wait_owners(kube, "Namespace", "Node")
    assert metadata(kube)["uid"] == before
    assert "it is full" in plugin.refusal(claims.allocated(hardware.vfs[1].name, config=FROM_POOL))


def test_a_reservation_that_only_the_node_owns_is_mended_in_place(prepared, daemon, kube):
    daemon.kill()
    before = kube.get("IPAddress", ADDRESS)
    owners = before["metadata"]["ownerReferences"]
    owners[:] = [each for each in owners if each["kind"] == "Node"]
    kube.replace(before)

    daemon.start()
    wait_owners(kube, "Namespace", "Node")
    assert metadata(kube)["uid"] == before["metadata"]["uid"]


@pytest.mark.parametrize("way", ["sweep", "prepare"])
def test_a_lost_nodes_address_goes_back_once_its_claim_has_gone(
    daemon, plugin, make_daemon, control_plane, claims, hardware, kube, way
):
    control_plane.start_scheduling()
    control_plane.add_node("node-b")
    lost = make_daemon(hardware, control_plane.plugin_kubeconfig, node_name="node-b")
    lost.configure(ONE_ADDRESS)
    lost.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL, pool="node-b")
    Plugin(lost.socket, lost.registration_socket).prepare(claim)
    lost.kill()
    kube.delete("Node", "node-b")
    wait_owners(kube, "Namespace")

    daemon.configure(ONE_ADDRESS)
    daemon.start()
    heir = claims.allocated(hardware.vfs[1].name, config=FROM_POOL)
    sweep(daemon, control_plane)
    assert "it is full" in plugin.refusal(heir)
    assert holder(kube) == claim.uid

    kube.delete("ResourceClaim", claim.name)
    if way == "sweep":
        sweep(daemon, control_plane)
        assert holder(kube) is None
    plugin.prepare(heir)
    assert holder(kube) == heir.uid


def test_a_reservation_that_is_deleted_comes_back(prepared, plugin, claims, hardware, kube):
    rival = claims.allocated(hardware.vfs[1].name, config=FROM_POOL)
    for _ in range(3):
        kube.delete("IPAddress", ADDRESS)
        assert "it is full" in plugin.refusal(rival)
        wait_for(lambda: holder(kube) == prepared.uid, "the reservation")
    kube.delete("IPAddress", ADDRESS)
    wait_for(lambda: holder(kube) == prepared.uid, "the reservation, with no call to prompt it")


def test_a_clash_is_reported_and_ends_when_the_other_lets_go(prepared, daemon, kube):
    daemon.kill()
    kube.delete("IPAddress", ADDRESS)
    fill(kube, [ADDRESS], {MANAGER: "other.example.com"})
    daemon.start()
    daemon.wait_log(f"address clash: claim {prepared.namespace}/{prepared.name} uses {ADDRESS}")
    assert "reserved by other.example.com" in daemon.log()

    kube.delete("IPAddress", ADDRESS)
    wait_for(lambda: holder(kube) == prepared.uid, "the reservation")


@pytest.mark.parametrize("loss", ["folder", "record", "damage"])
def test_a_missing_record_frees_no_address(prepared, daemon, kube, control_plane, loss):
    before = metadata(kube)["uid"]
    daemon.kill()
    record = daemon.state_dir / f"claims/{prepared.uid}.json"
    if loss == "folder":
        shutil.rmtree(daemon.state_dir)
    elif loss == "record":
        record.unlink()
    else:
        record.write_text("{")
    daemon.start()
    sweep(daemon, control_plane)
    assert metadata(kube).get("uid") == before

    if loss == "damage":
        daemon.command("release", prepared.uid)
    else:
        kube.delete("ResourceClaim", prepared.name)
    sweep(daemon, control_plane)
    assert holder(kube) is None


def test_a_daemon_with_another_state_folder_frees_no_address(
    prepared, make_daemon, hardware, kube, control_plane
):
    before = metadata(kube)["uid"]
    second = make_daemon(hardware, control_plane.plugin_kubeconfig)
    second.configure(ONE_ADDRESS)
    second.start()
    sweep(second, control_plane)
    assert metadata(kube).get("uid") == before


@pytest.mark.parametrize(
    ("subnet", "address", "spelling"),
    [
        ("192.0.2.0/24", ADDRESS, f"{ADDRESS}/25"),
        ("2001:db8::/64", "2001:db8::a", "2001:DB8:0:0::000A/64"),
    ],
)
def test_a_written_address_in_a_pools_range_is_reserved(
    daemon, plugin, claims, hardware, kube, subnet, address, spelling
):
    daemon.configure(pool(subnet, range=f"{address}-{address}"))
    daemon.start()
    writer = claims.allocated(hardware.vfs[0].name, config=written(spelling))
    drawer = claims.allocated(hardware.vfs[1].name, config=FROM_POOL)
    plugin.prepare(writer)
    assert holder(kube, address) == writer.uid
    assert "it is full" in plugin.refusal(drawer)

    heir = claims.allocated(hardware.vfs[2].name, config=written(spelling))
    plugin.unprepare(writer)
    plugin.prepare(heir)
    assert holder(kube, address) == heir.uid
    plugin.unprepare(heir)
    wait_for(lambda: not holder(kube, address), "the address to go back")
    plugin.prepare(drawer)
    named = f"{address} is reserved for claim {drawer.namespace}/{drawer.name}"
    assert named in plugin.refusal(writer)


def test_an_inherited_address_in_a_pools_range_is_reserved(daemon, plugin, claims, hardware, kube):
    vf = hardware.vfs[0]
    HOST.ip("address", "add", f"{ADDRESS}/24", "dev", vf.ifname)
    group = {"name": "g", "select": {"pciAddresses": [vf.address]}, "takeFromHost": True}
    daemon.configure(ONE_ADDRESS | {"groups": [group]})
    daemon.start()
    claim = claims.allocated(vf.name, class_config={"interface": {"inherit": True}})
    plugin.prepare(claim)
    assert holder(kube) == claim.uid


def test_a_new_pool_leaves_out_what_claims_have_written(daemon, plugin, claims, hardware, kube):
    daemon.configure({})
    daemon.start()
    writer = claims.allocated(hardware.vfs[0].name, config=written(f"{ADDRESS}/24"))
    plugin.prepare(writer)
    assert holder(kube) is None

    daemon.configure(ONE_ADDRESS)
    wait_for(lambda: holder(kube) == writer.uid, "the reservation")
    assert "it is full" in plugin.refusal(claims.allocated(hardware.vfs[1].name, config=FROM_POOL))


@pytest.mark.k8s("1.30", "1.34")
def test_written_addresses_that_no_pool_can_give_out_stay_free(daemon, plugin, claims, hardware):
    daemon.configure(ONE_ADDRESS)
    daemon.start()
    for vf in hardware.vfs[:2]:
        assert plugin.prepare(claims.allocated(vf.name, config=written("192.0.2.8/24"))).cdi_ids


@pytest.mark.k8s("1.30")
def test_a_pools_address_may_be_written_where_none_can_be_reserved(
    daemon, plugin, claims, hardware
):
    daemon.configure(ONE_ADDRESS)
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=written(f"{ADDRESS}/24"))
    assert plugin.prepare(claim).cdi_ids


def test_no_claim_gets_a_pools_gateway(daemon, plugin, claims, hardware, kube):
    config = pool(range="192.0.2.1-192.0.2.2")
    config["addressPools"].append({"name": "a", "subnet": "192.0.2.0/24", "gateway": "192.0.2.1"})
    daemon.configure(config)
    daemon.start()
    first, second = (claims.allocated(vf.name, config=FROM_POOL) for vf in hardware.vfs[:2])
    plugin.prepare(first)
    assert holder(kube, "192.0.2.2") == first.uid
    assert "it is full" in plugin.refusal(second)
    writer = claims.allocated(hardware.vfs[2].name, config=written("192.0.2.1/24"))
    assert '192.0.2.1 is the gateway of address pool "a"' in plugin.refusal(writer)


@pytest.mark.hardware(cards=1, vfs=8)
def test_a_burst_on_a_crowded_pool_shares_one_paged_list(
    daemon, plugin, claims, hardware, kube, control_plane
):
    hosts = list(ipaddress.ip_network("10.64.0.0/22").hosts())
    fill(kube, hosts[:560], {MANAGER: "other.example.com"})
    daemon.configure(pool("10.64.0.0/22", range=f"{hosts[0]}-{hosts[575]}"))
    with contextlib.closing(Proxy(control_plane)) as proxy:
        daemon.flags["kubeconfig"] = proxy.kubeconfig
        daemon.start()
        burst = [claims.allocated(vf.name, config=FROM_POOL) for vf in hardware.vfs]
        before = requests(control_plane)
        with ThreadPoolExecutor(len(burst)) as threads:
            list(threads.map(plugin.prepare, burst))
        assert requests(control_plane) - before <= 12 * len(burst)
        assert 1 <= len(proxy.requests(r"ipaddresses\?limit=500&continue=")) <= len(burst) / 2
        assert {holder(kube, str(each)) for each in hosts[560:576]} == {c.uid for c in burst}

        plugin.unprepare(burst[0])
        wait_for(lambda: len(kube.items("IPAddress", labelSelector="nic.dra/node")) == 15, "15")
        fill(kube, [each for each in hosts[560:576] if not holder(kube, str(each))], {})
        before = requests(control_plane)
        assert "it is full" in plugin.refusal(burst[0])
        assert requests(control_plane) - before <= 20
        daemon.stop()


def test_the_first_releases_cluster_role_is_enough(
    daemon, plugin, claims, hardware, kube, control_plane, request
):
    role = kube.get("ClusterRole", "nicdra")
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["namespaces"]]
    [rule] = [rule for rule in role["rules"] if rule["resources"] == ["ipaddresses"]]
    rule["verbs"] = ["get", "list", "create", "delete"]
    request.addfinalizer(lambda: manifests.apply(kube, "rbac.yaml"))
    kube.replace(role)
    question = ("auth", "can-i", "get", "namespaces", f"--as={manifests.USER}")
    wait_for(lambda: control_plane.kubectl(*question, check=False).returncode, "the role")

    daemon.configure(ONE_ADDRESS)
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    plugin.prepare(claim)
    wait_owners(kube, "Node")
    daemon.wait_log("apply this release's ClusterRole")
    kube.delete("IPAddress", ADDRESS)
    wait_for(lambda: holder(kube) == claim.uid, "the reservation")
    plugin.unprepare(claim)
    wait_for(lambda: not holder(kube), "the address to go back")
