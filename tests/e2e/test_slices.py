"""What the publisher writes to real API servers, and what it does not."""

import json
import signal
from collections import Counter

import pytest
import requests

from lab import tools
from lab.slices import slices
from lab.util import DRIVER, NODE, PATIENCE, wait_for

KIND = {"kind": "ResourceSlice"}  # which the items of a list lack


def settled(kube, hardware, node=NODE, without=None):
    """Wait for one complete generation of exactly the VFs, and return its slices."""
    wanted = sorted(vf.name for vf in hardware.vfs if vf is not without)

    def probe():
        found = slices(kube, node)
        pools = [each["spec"]["pool"] for each in found]
        names = [device["name"] for each in found for device in each["spec"].get("devices", [])]
        whole = all(pool == pools[0] | {"resourceSliceCount": len(found)} for pool in pools)
        return whole and sorted(names) == wanted and [found]

    return wait_for(probe, f"a complete pool of {len(wanted)} devices")[0]


def slice_writes(control_plane, count):
    """Return the verbs of the writes so far, once the audit log has at least that many."""
    wait_for(lambda: len(control_plane.plugin_writes()) >= count, f"{count} writes")
    return [each["verb"] for each in control_plane.plugin_writes()]


class History:
    """Replays every state that the slices have been in since it was made."""

    def __init__(self, plane):
        self.plane = plane
        self.path = plane.kube.path("ResourceSlice")
        self.version = plane.kube.request("GET", self.path)["metadata"]["resourceVersion"]
        self.state = {}

    def newest_generations(self):
        """Yield the highest generation's specs after each event, up to the present."""
        present = {each["metadata"]["uid"]: each["spec"] for each in slices(self.plane.kube)}
        with requests.Session() as session:
            session.trust_env = False
            stream = session.get(
                self.plane.server + self.path,
                params={"watch": "true", "resourceVersion": self.version},
                headers={"Authorization": f"Bearer {self.plane.admin_token}"},
                verify=str(self.plane.ca),
                stream=True,
                timeout=PATIENCE,
            )
            lines = stream.iter_lines(chunk_size=None)
            while self.state != present:
                event = json.loads(next(lines))
                metadata = event["object"]["metadata"]
                self.version = metadata["resourceVersion"]
                self.state[metadata["uid"]] = event["object"]["spec"]
                if event["type"] == "DELETED":
                    del self.state[metadata["uid"]]
                specs = list(self.state.values())
                newest = max((spec["pool"]["generation"] for spec in specs), default=0)
                yield [spec for spec in specs if spec["pool"]["generation"] == newest]

    def check(self):
        """Assert that no device was there twice; return whether each state was complete."""
        complete = []
        for specs in self.newest_generations():
            counts = Counter(device["name"] for spec in specs for device in spec["devices"])
            assert max(counts.values(), default=1) == 1
            sizes = {spec["pool"]["resourceSliceCount"] for spec in specs}
            assert len(sizes) <= 1
            complete.append(sizes <= {len(specs)})
        return complete


@pytest.mark.k8s(*tools.RELEASES[1:])
def test_idle_and_restarted_daemons_write_nothing(release, control_plane, daemon, kube, hardware):
    daemon.configure({})
    daemon.start()
    [first] = settled(kube, hardware)
    daemon.wait_log(f"({kube.resource_api}, 1 write")
    [owner] = first["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["uid"]) == ("Node", kube.get("Node", NODE)["metadata"]["uid"])
    daemon.restart()
    daemon.wait_log("0 writes")

    daemon.signal(signal.SIGHUP)
    daemon.wait_log("looking at everything again")
    kube.patch("Node", NODE, {"metadata": {"labels": {"rack": "b"}}})
    first["spec"]["devices"].reverse()
    kube.replace(first | KIND)
    # Its one write shows that all the above has been seen. A config changes at once, whereas the
    # rescan could find a VF half removed.
    daemon.configure({"exclude": [{"pciAddresses": [hardware.vfs[0].address]}]})
    [second] = settled(kube, hardware, without=hardware.vfs[0])
    assert second["spec"]["pool"] == first["spec"]["pool"]
    others = [each for each in control_plane.plugin_writes() if each["verb"] != "update"]
    assert [each["verb"] for each in others] == ["create"]
    assert second["metadata"]["generation"] == first["metadata"]["generation"] + 2


@pytest.mark.hardware(cards=1, vfs=252, rdma=None, links=False)
def test_the_pool_is_split_and_shrinks_without_leftovers(control_plane, daemon, kube, hardware):
    history = History(control_plane)
    daemon.start()
    assert len(settled(kube, hardware)) == 8
    for counts in ((129, 0), (128, 0), (8, 0), (65, 64), (0, 0)):
        for pf, count in zip(hardware.pfs, counts, strict=True):
            hardware.set_vfs(pf, count)
        daemon.signal(signal.SIGHUP)
        assert all(0 < len(each["spec"]["devices"]) <= 64 for each in settled(kube, hardware))
        history.check()
    assert slices(kube) == []


@pytest.mark.hardware(cards=2, vfs=256, rdma=None, links=False)
def test_1024_vfs(control_plane, daemon, kube, hardware):
    history = History(control_plane)
    daemon.start()
    found = settled(kube, hardware)
    assert history.check() == [False] * 15 + [True]

    hardware.remove_nic(hardware.vfs[5])
    daemon.signal(signal.SIGHUP)
    settled(kube, hardware)
    assert history.check() == [True]

    kube.delete("ResourceSlice", found[7]["metadata"]["name"])
    assert {each["spec"]["pool"]["generation"] for each in settled(kube, hardware)} == {1}
    assert history.check() == [False, True]

    daemon.restart()
    daemon.wait_log("0 writes")
    assert slice_writes(control_plane, 18) == ["create"] * 16 + ["update", "create"]


@pytest.mark.k8s("1.31", tools.MAIN)
def test_deleted_slices_return(release, daemon, kube, hardware):
    daemon.start()
    for _ in range(3):  # each time right after a create
        settled(kube, hardware)
        kube.delete("ResourceSlice")
    settled(kube, hardware)
    hardware.remove_nic(hardware.vfs[0])
    daemon.signal(signal.SIGHUP)
    settled(kube, hardware)
    kube.delete("ResourceSlice")  # and right after an update
    settled(kube, hardware)


EDITS = {
    "device removed": lambda it: it["spec"]["devices"].pop(),
    "device added": lambda it: it["spec"]["devices"].append({"name": "stranger"}),
    "attribute changed": lambda it: it["spec"]["devices"][0]["attributes"]["rdma"].update(
        bool=False
    ),
    "count changed": lambda it: it["spec"]["pool"].update(resourceSliceCount=5),
    "last generation": lambda it: it["spec"]["pool"].update(generation=2**63 - 1),
    "owner removed": lambda it: it["metadata"].pop("ownerReferences"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_are_undone(edit, daemon, kube, hardware):
    daemon.start()
    [right] = settled(kube, hardware)
    wrong = json.loads(json.dumps(right))
    EDITS[edit](wrong)
    version = kube.replace(wrong | KIND)["metadata"]["resourceVersion"]
    wait_for(
        lambda: version not in [each["metadata"]["resourceVersion"] for each in slices(kube)],
        "a repair",
    )
    [repaired] = settled(kube, hardware)
    assert sorted(repaired["spec"]["devices"], key=str) == sorted(right["spec"]["devices"], key=str)
    assert repaired["metadata"]["ownerReferences"] == right["metadata"]["ownerReferences"]


def test_stray_slices_go_and_other_drivers_and_nodes_keep_theirs(daemon, kube, hardware):
    strays = {
        "copy": (DRIVER, NODE, NODE),
        "other-pool": (DRIVER, NODE, "old"),
        "other-driver": ("gpu.test", NODE, NODE),
        "other-node": (DRIVER, "node-b", "node-b"),
    }
    daemon.start()
    settled(kube, hardware)
    for name, (driver, node, pool) in strays.items():
        spec = {"driver": driver, "nodeName": node, "devices": [{"name": hardware.vfs[0].name}]}
        spec["pool"] = {"name": pool, "generation": 1, "resourceSliceCount": 1}
        kube.create({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})
    [ours] = settled(kube, hardware)
    left = {each["metadata"]["name"] for each in kube.items("ResourceSlice")}
    assert left == {ours["metadata"]["name"], "other-driver", "other-node"}


def test_a_node_that_comes_late_or_again_owns_the_slices(control_plane, daemon, kube, hardware):
    name = ".".join(["n" * 62] * 4)
    daemon.flags["node-name"] = name
    daemon.start()
    daemon.wait_log("check --node-name")
    for _ in range(2):
        kube.delete("Node", name)
        uid = kube.create({"kind": "Node", "metadata": {"name": name}})["metadata"]["uid"]
        wait_for(lambda uid=uid: uid in json.dumps(slices(kube, name)), "the new owner")
    settled(kube, hardware, name)


def test_of_two_daemons_one_writes_and_then_the_other(
    control_plane, daemon, make_daemon, kube, hardware
):
    successor = make_daemon(hardware, control_plane.plugin_kubeconfig)
    daemon.flags["pod-uid"] = "old"
    successor.flags |= {"pod-uid": "new", "kubelet-dir": daemon.kubelet_dir}
    daemon.start()
    settled(kube, hardware)
    successor.start()
    hardware.remove_nic(hardware.vfs[0])
    for each in (daemon, successor):
        each.signal(signal.SIGHUP)
    before = settled(kube, hardware)
    assert "ResourceSlices" not in successor.log()

    assert daemon.stop() == 0
    successor.wait_log("0 writes")
    assert slices(kube) == before
    kube.delete("ResourceSlice")
    settled(kube, hardware)
    assert slice_writes(control_plane, 3) == ["create", "update", "create"]


def test_slices_return_after_a_kubelet_restart(node, daemon, kube, hardware):
    daemon.start()
    [before] = settled(kube, hardware)
    node.restart_kubelet()
    wait_for(lambda: before not in slices(kube), "the kubelet's wipe")
    settled(kube, hardware)
