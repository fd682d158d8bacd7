"""No address has two owners, whatever vanishes and whatever a claim writes."""

import contextlib
import ipaddress
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import manifests, tools
from lab.claims import on_node
from lab.netns import HOST
from lab.plugin import Plugin
from lab.proxy import Proxy, status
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
    lost = make_daemon(hardware, control_plane.kubeconfig_of("node-b"), node_name="node-b")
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


@pytest.mark.k8s("1.30", tools.MAIN)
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
def test_a_burst_on_a_crowded_pool_shares_one_count(
    daemon, plugin, claims, hardware, kube, control_plane, proxy
):
    hosts = list(ipaddress.ip_network("10.64.0.0/22").hosts())
    fill(kube, hosts[:560], {MANAGER: "other.example.com"})
    daemon.configure(pool("10.64.0.0/22", range=f"{hosts[0]}-{hosts[575]}"))
    daemon.start()
    burst = [claims.allocated(vf.name, config=FROM_POOL) for vf in hardware.vfs]
    before = requests(control_plane)
    with ThreadPoolExecutor(len(burst)) as threads:
        list(threads.map(plugin.prepare, burst))
    assert requests(control_plane) - before <= 4 * len(burst)
    assert len(proxy.requests("sendInitialEvents")) == 1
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


@pytest.mark.parametrize(
    ("subnet", "address", "words"),
    [
        ("192.0.2.0/24", ADDRESS, f"{ADDRESS}/24"),
        ("192.0.2.0/24", ADDRESS, f"{ADDRESS} peer 198.51.100.1"),
        ("2001:db8::/64", "2001:db8::a", "2001:db8::a/64 valid_lft 900 preferred_lft 900"),
    ],
)
def test_a_pool_does_not_give_out_the_hosts_own_address(
    daemon, plugin, claims, hardware, subnet, address, words
):
    daemon.configure(pool(subnet, range=f"{address}-{address}"))
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=FROM_POOL)
    HOST.ip("address", "add", *words.split(), "dev", hardware.pfs[0].ifname)
    refusal = plugin.refusal(claim)
    assert "it is full" in refusal and "the host itself has 1 of them" in refusal
    HOST.ip("address", "flush", "dev", hardware.pfs[0].ifname)
    plugin.prepare(claim)


@pytest.mark.parametrize("inherit", [True, False])
def test_the_address_of_a_link_that_is_taken_from_the_host_is_never_given_out(
    daemon, plugin, claims, hardware, sandbox, kube, inherit
):
    vf = hardware.vfs[0]
    HOST.ip("address", "add", f"{ADDRESS}/24", "dev", vf.ifname)
    group = {"name": "g", "select": {"pciAddresses": [vf.address]}, "takeFromHost": True}
    daemon.configure(ONE_ADDRESS | {"groups": [group]})
    daemon.start()
    claim = claims.allocated(vf.name, class_config={"interface": {"inherit": inherit}})
    rival = claims.allocated(hardware.vfs[1].name, config=FROM_POOL)
    sandbox().start(plugin.prepare(claim).cdi_ids)
    assert "it is full" in plugin.refusal(rival)
    plugin.unprepare(claim)
    assert HOST.addresses(vf.ifname) == [f"{ADDRESS}/24"]
    wait_for(lambda: not holder(kube), "the reservation to end")
    assert "it is full" in plugin.refusal(rival)


def harm(daemon, how):
    [record], [spec] = daemon.records(), daemon.cdi_dir.glob("*.json")
    if how == "damage":
        record.write_text("{")
    elif how == "folder":
        shutil.rmtree(daemon.state_dir)
    else:
        record.unlink()
    if how == "record and spec":
        spec.unlink()


@pytest.mark.parametrize("how", ["damage", "record", "record and spec", "folder"])
def test_a_reservation_comes_back_without_its_record(
    prepared, daemon, plugin, claims, hardware, kube, control_plane, how
):
    daemon.kill()
    harm(daemon, how)
    daemon.start()
    sweep(daemon, control_plane)
    rival = claims.allocated(hardware.vfs[1].name, config=FROM_POOL)
    kube.delete("IPAddress", ADDRESS)
    assert "it is full" in plugin.refusal(rival)
    wait_for(lambda: holder(kube) == prepared.uid, "the reservation")
    assert kube.get("IPAddress", ADDRESS)["spec"]["parentRef"]["name"] == prepared.name

    assert "stay reserved" in daemon.command("release", prepared.uid).stdout
    sweep(daemon, control_plane)
    plugin.prepare(rival)


def test_no_reservation_comes_back_for_a_lost_record_whose_claim_has_gone(
    prepared, daemon, kube, control_plane
):
    daemon.kill()
    harm(daemon, "record")
    kube.delete("IPAddress", ADDRESS)
    kube.delete("ResourceClaim", prepared.name)
    daemon.start()
    sweep(daemon, control_plane)
    assert holder(kube) is None
    assert not list((daemon.state_dir / "addresses").iterdir())


@pytest.mark.parametrize("way_out", ["unprepare", "deletion"])
def test_a_lost_record_frees_no_address_between_two_containers(
    daemon, plugin, claims, hardware, sandbox, kube, control_plane, way_out
):
    """As in CrashLoopBackOff: the sandbox has the link and its address, and no container runs."""
    daemon.configure(ONE_ADDRESS)
    daemon.start()
    claim, rival = (claims.allocated(vf.name, config=FROM_POOL) for vf in hardware.vfs[:2])
    sandbox().start(plugin.prepare(claim).cdi_ids)
    [spec] = daemon.cdi_dir.glob("*.json")
    harm(daemon, "record")
    os.utime(spec, (0, 0))
    sweep(daemon, control_plane)
    assert "it is full" in plugin.refusal(rival)
    assert spec.exists()

    if way_out == "unprepare":
        plugin.unprepare(claim)
    else:
        kube.delete("ResourceClaim", claim.name)
    sweep(daemon, control_plane)
    wait_for(lambda: not daemon.traces(claim.uid), "the claim's files to go")
    plugin.prepare(rival)


@pytest.mark.parametrize(("address", "reserved"), [(ADDRESS, True), ("192.0.2.8", False)])
def test_release_says_whether_a_written_address_stays_reserved(
    daemon, plugin, claims, hardware, address, reserved
):
    daemon.configure(ONE_ADDRESS)
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config=written(f"{address}/24"))
    plugin.prepare(claim)
    assert ("stay reserved" in daemon.command("release", claim.uid).stdout) == reserved


@pytest.fixture
def move(daemon, make_daemon, control_plane, claims, hardware, kube):
    """Return a maker of a claim that was prepared on a node that has died, and is now here."""

    def moved(config):
        control_plane.add_node("node-b")
        dead = make_daemon(hardware, control_plane.kubeconfig_of("node-b"), node_name="node-b")
        dead.configure(ONE_ADDRESS)
        dead.start()
        claim = claims.allocated(hardware.vfs[0].name, config=config, pool="node-b")
        Plugin(dead.socket, dead.registration_socket).prepare(claim)
        dead.kill()
        allocation = on_node(NODE, claims.status(claim.name)["allocation"]["devices"])
        allocation["devices"]["results"][0] |= {"pool": NODE, "device": hardware.vfs[1].name}
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": None})
        kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"allocation": allocation}})
        return claim

    daemon.configure(ONE_ADDRESS)
    return moved


@pytest.mark.parametrize("config", [written(f"{ADDRESS}/24"), FROM_POOL], ids=["written", "pool"])
def test_an_address_follows_its_claim_from_a_dead_node(
    move, daemon, plugin, claims, hardware, kube, config
):
    claim = move(config)
    daemon.start()
    assert plugin.refusal(claims.allocated(hardware.vfs[2].name, config=config))
    plugin.prepare(claim)
    assert metadata(kube)["labels"]["nic.dra/node"] == NODE


def test_a_claim_that_may_not_take_its_address_along_names_the_way_out(
    move, daemon, plugin, kube, control_plane
):
    claim = move(written(f"{ADDRESS}/24"))
    with contextlib.closing(Proxy(control_plane)) as proxy:
        proxy.fail(status(403), "DELETE .*/ipaddresses/")  # as the admission policy answers
        daemon.flags["kubeconfig"] = proxy.kubeconfig
        daemon.start()
        assert f"kubectl delete ipaddress {ADDRESS}" in plugin.refusal(claim)
        kube.delete("IPAddress", ADDRESS)
        plugin.prepare(claim)
        daemon.stop()


def test_a_pool_that_a_deleted_node_fills_costs_few_requests(
    daemon, plugin, claims, hardware, kube, control_plane
):
    hosts = list(ipaddress.ip_network("192.0.2.0/24").hosts())[:60]
    stays, goes = (claims.allocated(name, pool="node-b") for name in ("one", "other"))
    daemon.configure(pool(range=f"{hosts[0]}-{hosts[-1]}"))
    daemon.start()
    sweep(daemon, control_plane)
    for each in hosts:
        away = goes if each == hosts[30] else stays
        labels = {MANAGER: "nic.dra", "nic.dra/node": "node-b", "nic.dra/claim-uid": away.uid}
        parent = {"group": "resource.k8s.io", "resource": "resourceclaims"}
        parent |= {"namespace": away.namespace, "name": away.name}
        meta = {"name": str(each), "labels": labels}
        kube.create({"kind": "IPAddress", "metadata": meta, "spec": {"parentRef": parent}})

    def asked():
        kinds = ("ipaddresses", "resourceclaims")
        return sum(len(control_plane.plugin_requests(resource=each)) for each in kinds)

    claim, before = claims.allocated(hardware.vfs[0].name, config=FROM_POOL), asked()
    assert "it is full" in plugin.refusal(claim)
    assert asked() - before <= 30

    kube.delete("ResourceClaim", goes.name)
    wait_for(lambda: not plugin.prepare_all(claim)[0].error, "a retry to find the free address")
    assert holder(kube, str(hosts[30])) == claim.uid
