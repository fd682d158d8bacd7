"""Running pods go undisturbed from a release's programs to today's, and back.

Where a test's ID says "programs", the release's own are built from the history and run. Where it
says "sample", what they once wrote stands in for them, which also works in a shallow clone.
"""

import contextlib
import json
from pathlib import Path

import pytest

from lab import monitor, node_sample, released, rich, slices
from lab.claims import Request
from lab.daemon import HOOK, NICDRA
from lab.netns import HOST
from lab.util import mounts_below, wait_for
from lab.workloads import HARDWARE, WAITING, Workloads

pytestmark = [pytest.mark.hardware(**HARDWARE), pytest.mark.parametrize("commit", released.COMMITS)]


def switch_to(daemon, program):
    daemon.stop()
    daemon.program = program
    daemon.start()
    installed = daemon.plugin_dir / "bin" / HOOK.name
    assert installed.read_bytes() == program.with_name(HOOK.name).read_bytes()


def reservations(kube):
    found = kube.items("IPAddress", labelSelector=node_sample.RESERVATIONS)
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in found}


def wait_same(look, wanted, what):
    wait_for(lambda: look() == wanted, lambda: f"{what}, but for {sorted(look() ^ wanted)}")


@pytest.fixture
def workloads(daemon, claims, hardware, sandbox):
    with rich.routed_rail(hardware):
        daemon.configure(rich.node_config(hardware))
        yield Workloads(claims, hardware, sandbox)
        daemon.command("release", "--all")  # After a failure, this brings the host's rule back.


@pytest.mark.parametrize("way", ["from its programs", "from its sample", "back to its programs"])
def test_nothing_is_disturbed_and_all_goes_back_as_found(
    daemon, plugin, claims, hardware, sandbox, kube, workloads, commit, way
):
    def picture(netns, links):
        # A sample's offloads and sysctls are the defaults of another machine.
        return rich.picture(netns, *(() if way == "from its sample" else links))

    def host():
        return picture(HOST, [vf.ifname for vf in hardware.vfs])

    def pods():
        return {name: picture(pod, pod.links()) for name, pod in workloads.pods.items()}

    found, second = host(), NICDRA
    if way == "from its sample":
        node_sample.install(commit, workloads, daemon, kube)
    else:
        first = released.daemon_or_skip(commit)
        if way == "back to its programs":
            first, second = second, first
        switch_to(daemon, first)
        workloads.launch(plugin)
    workloads.settle()
    rich.check_pod(workloads.pods["trainer"])
    before = pods(), host(), reservations(kube)
    assert len(before[2]) == 2

    with contextlib.ExitStack() as stack:
        everywhere = [HOST, *workloads.pods.values()]
        removed = [stack.enter_context(monitor.removals(each)) for each in everywhere]
        switch_to(daemon, second)
        assert workloads.start_containers() == workloads.containers  # on the other's specs
        assert workloads.prepare(plugin) == workloads.cdi_ids  # as a restarted kubelet does
        assert workloads.start_containers() == workloads.containers
    assert removed == [[]] * len(everywhere)
    assert (pods(), host(), reservations(kube)) == before

    # It knows who has what, and goes on where the other stopped.
    assert "held by claim" in plugin.refusal(claims.allocated(hardware.vfs[2].name))
    refused = sandbox().try_start(workloads.cdi_ids["fabric"])
    assert f"pod {kube.namespace}/trainer has it" in refused.error
    assert (
        sandbox().start(workloads.cdi_ids["nodes"]).nodes == workloads.containers["reader"]["nodes"]
    )
    late = sandbox()
    late.start(workloads.cdi_ids["waiting"])
    assert late.addresses("net1") == WAITING["interface"]["addresses"]
    assert pods() == before[0]

    for claim in workloads.claims.values():
        plugin.unprepare(claim)
        wait_for(lambda claim=claim: daemon.traces(claim.uid) == [], f"{claim.name}'s files to go")
    wait_same(host, found, "the host as it was found")
    wait_for(lambda: not reservations(kube), "the addresses to go back")
    assert mounts_below(daemon.state_dir) == []
    assert {name for pod in [late, *workloads.pods.values()] for name in pod.links()} == {"lo"}


def key_paths(value, path=""):
    """Leave out what lies in a link's snapshots, since that depends on the kernel."""
    if value is False or (path.endswith(".slot") and value == -1):
        return set()  # what every release reads where the key is missing
    if isinstance(value, dict) and not path.endswith((".ethtool", ".devconf", ".link")):
        parts = value.items()
    elif isinstance(value, list) and not path.endswith((".routes", ".rules")):
        parts = enumerate(value)
    else:
        return {(path, type(value).__name__)}
    return {each for key, part in parts for each in key_paths(part, f"{path}.{key}")}


def test_todays_files_keep_the_format_and_every_key_of_the_sample(
    daemon, plugin, kube, workloads, commit
):
    daemon.start()
    workloads.launch(plugin)
    files = node_sample.load(commit, workloads, daemon, kube)["files"]
    records = {str(each) for each in daemon.records()}
    attach_states = {name for name in files if name.endswith(".attached")}
    assert (len(records), len(attach_states)) == (4, 5)
    for name in records | attach_states:
        theirs, ours = json.loads(files[name]), json.loads(Path(name).read_text())
        assert key_paths(theirs) - key_paths(ours) == set(), name
        assert ours.get("version") == theirs.get("version")


def test_a_real_pod_goes_from_its_programs_to_todays(
    control_plane, daemon, node, claims, pods, hardware, kube, commit
):
    def view():
        script = "ip -o link; ip -o -4 address; ip route list table all | grep -v :; ip rule"
        flaps = pod.sh("cat /sys/class/net/net[12]/carrier_changes")
        return pod.sh(script), flaps, pod.env(), pod.rdma_nodes(), reservations(kube)

    def host():
        return {each for each in rich.picture(HOST, *links) if any(x in each for x in links)}

    program, vfs = released.daemon_or_skip(commit), hardware.vfs[:2]
    links = [vf.ifname for vf in vfs]
    with rich.routed_rail(hardware):
        daemon.configure(rich.node_config(hardware))
        found = host()
        switch_to(daemon, program)
        slices.wait_published(
            kube,
            [vf.name for vf in hardware.vfs]
            + slices.shares(control_plane, hardware.pfs[1].name, 2),
        )
        settings = [{"name": "net1", "inherit": True}, {"name": "net2", "pool": "storage"}]
        requests = [
            Request(each["name"], select={"pciAddress": vf.address}, config={"interface": each})
            for vf, each in zip(vfs, settings, strict=True)
        ]
        pod = pods.run(claims.create(*requests))
        before = view()
        assert "192.0.2.1/24" in before[0] and "198.51.100." in before[0]
        assert before[3] == {"rdma_cm", *(vf.uverbs for vf in vfs)}

        switch_to(daemon, NICDRA)
        assert pod.status["containerStatuses"][0]["restartCount"] == 0
        node.kill_containers(pod.uid)
        pod.wait_running(restarts=1)
        assert view() == before
        assert [each for each in pod.events() if "nicdra-hook" in each] == []

        pod.delete()
        wait_same(host, found, "the links as they were found")
        assert daemon.records() == []
