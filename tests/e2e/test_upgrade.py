"""Two daemons that overlap, and today's programs on what earlier ones wrote."""

import contextlib
import json
import shutil
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import rich, samples, slices, tools
from lab.daemon import HOOK, NICDRA
from lab.netns import HOST
from lab.plugin import Plugin
from lab.runtime import Sandbox
from lab.util import run, wait_for

pytestmark = pytest.mark.hardware(cards=1)
FROM_POOL = {"interface": {"name": "net1", "pool": "storage"}}
POOLS = {"addressPools": [{"name": "storage", "subnet": "192.0.2.0/24"}]}
PUBLISHED = "ResourceSlices ("  # in the log of a daemon that has the publisher's lock
ADDRESS = "ip -4 -o address show net1 | awk '{print $4}' | cut -d/ -f1"


@pytest.fixture
def successor(request, daemon, make_daemon, control_plane, hardware):
    """The daemon's next version: the same folders, another pod UID, and a hook that differs."""
    made = make_daemon(hardware, control_plane.plugin_kubeconfig, "node" in request.fixturenames)
    daemon.configure(POOLS)
    daemon.flags["pod-uid"] = str(uuid.uuid4())
    made.flags = daemon.flags | {"pod-uid": str(uuid.uuid4())}
    for program in (NICDRA, HOOK):
        shutil.copy(program, made.folder)
    with (made.folder / HOOK.name).open("ab") as hook:
        hook.write(b"newer")
    made.program = made.folder / NICDRA.name
    return made


def slice_versions(kube):
    return [
        (each["metadata"]["uid"], each["metadata"]["resourceVersion"])
        for each in slices.slices(kube)
    ]


@pytest.mark.k8s("1.33", tools.MAIN)
@pytest.mark.hardware(cards=1, vfs=4)
def test_pods_come_and_go_through_an_upgrade(daemon, successor, node, claims, pods, hardware, kube):
    def registered(*daemons):
        wanted = {str(each.registration_socket) for each in daemons}
        wait_for(lambda: set(node.plugins()) == wanted, f"the kubelet to have {wanted}")

    daemon.start()
    registered(daemon)
    slices.wait_published(kube, [vf.name for vf in hardware.vfs])
    before = slice_versions(kube)
    template = {"net": claims.create(config=FROM_POOL, template=True)}
    steady, passing = (pods.create(templates=template) for _ in range(2))
    address = steady.wait_running().sh(ADDRESS)
    passing.wait_running()

    for change in (successor.start, lambda: registered(daemon, successor), daemon.stop):
        leaving, passing = passing, pods.create(templates=template).wait_scheduled()
        leaving.delete(wait=False)
        change()
        passing.wait_running().sh(f"ping -c 1 -w 30 -I net1 {address}")
        leaving.wait_gone()
    assert daemon.wait() == 0
    registered(successor)

    # The older daemon wrote this pod's spec, which now runs the newer hook.
    assert steady.status["containerStatuses"][0]["restartCount"] == 0
    node.kill_containers(steady.uid)
    assert steady.wait_running(restarts=1).sh(ADDRESS) == address
    events = [(each["reason"], each.get("message")) for each in kube.items("Event")]
    failures = [each for each in events if each[0].startswith("Failed")]
    not_the_nodes = ("FailedScheduling", "FailedResourceClaimCreation")  # Both are tried again.
    assert [each for each in failures if each[0] not in not_the_nodes] == []
    assert slice_versions(kube) == before

    pods.delete_all()
    assert successor.records() == []
    assert {vf.ifname for vf in hardware.vfs} <= set(HOST.links())


def test_the_hook_can_be_run_all_through_its_replacement(daemon, successor):
    installed, done = daemon.plugin_dir / "bin/nicdra-hook", threading.Event()

    def keep_running():
        while not done.is_set():
            assert run(installed, "--version").stdout.startswith("nicdra-hook")

    daemon.start()
    daemon.wait_log(PUBLISHED)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        runner = pool.submit(keep_running)
        stack.callback(done.set)
        for old, new in [(daemon, successor), (successor, daemon)] * 3:
            with installed.open("rb") as running:
                earlier = installed.read_bytes()
                new.start()
                assert running.read() == earlier != installed.read_bytes()
            rounds = new.log().count(PUBLISHED)
            assert old.stop() == 0
            new.wait_log(PUBLISHED, rounds + 1)  # A later takeover would undo the next start.
    runner.result()


@pytest.mark.parametrize("occasion", ["takeover", "recheck"])
def test_the_successor_puts_its_hook_back(daemon, successor, occasion):
    installed = daemon.plugin_dir / "bin/nicdra-hook"
    newer = (successor.folder / HOOK.name).read_bytes()
    daemon.start()
    daemon.wait_log(PUBLISHED)
    successor.start()
    if occasion == "takeover":
        shutil.copy(HOOK, installed)  # as if it had restarted, and won the lock again
        daemon.kill()
    else:
        daemon.kill()
        successor.wait_log(PUBLISHED)
        daemon.start()
        daemon.stop()
        successor.signal(signal.SIGHUP)  # or five minutes
    wait_for(lambda: installed.read_bytes() == newer, "the successor's hook")


def test_the_successor_gives_back_an_address_that_its_forerunner_left(
    daemon, successor, claims, hardware, kube, control_plane
):
    def reserved():
        return kube.items("IPAddress", labelSelector="ipaddress.kubernetes.io/managed-by=nic.dra")

    successor.start()
    wait_for(lambda: control_plane.plugin_requests("list", resource="ipaddresses"), "its sweep")
    daemon.start()
    client = Plugin(daemon.socket, daemon.registration_socket)
    client.prepare(claims.allocated(hardware.vfs[0].name, config=FROM_POOL))
    daemon.stop()
    assert reserved()
    daemon.command("release", "--all")
    successor.signal(signal.SIGHUP)  # or five minutes
    wait_for(lambda: not reserved(), "the address to go back")


def test_the_present_format_has_a_sample():
    assert samples.versions() == list(range(1, samples.present_version() + 1))


@pytest.fixture
def offline(make_daemon, hardware):
    """For the commands that need no cluster."""
    made = make_daemon(hardware, None)
    (made.state_dir / "claims").mkdir(parents=True)
    return made


@pytest.mark.parametrize("version", samples.versions())
def test_a_sample_record_is_read_whole(offline, version):
    sample = samples.FOLDER / f"v{version}/record.json"
    record = json.loads(sample.read_text())["record"]
    shutil.copy(sample, offline.state_dir / f"claims/{record['claim']['uid']}.json")

    [listed] = offline.claims()
    assert (listed["uid"], listed["name"]) == (record["claim"]["uid"], "fabric")
    assert [each["config"] for each in listed["devices"]] == [
        each["config"] for each in record["devices"]
    ]


def install_sample(daemon, hardware, version):
    """Make it a claim of this machine and this boot, and return its UID and CDI IDs."""
    folder, values = samples.FOLDER / f"v{version}", samples.local_values(daemon)
    record = samples.translate(folder / "record.json", values)["record"]
    dev_root = values.pop("/dev")  # A spec has the container's /dev too.
    spec = samples.translate(folder / "spec.json", values)
    for node in (each for x in spec["devices"] for each in x["containerEdits"]["deviceNodes"]):
        node["hostPath"] = dev_root + node["hostPath"].removeprefix("/dev")
    for device in record["devices"]:
        if link := device["found"].get("link"):
            port = hardware[link["name"]].port
            link |= {"index": port.index, "mac": port.mac}
    uid = record["claim"]["uid"]
    (daemon.state_dir / f"claims/{uid}.json").write_text(samples.record_file(version, record))
    daemon.cdi_dir.mkdir()
    (daemon.cdi_dir / f"nic.dra-claim-{uid}.json").write_text(json.dumps(spec))
    for device in spec["devices"]:
        Path(device["containerEdits"]["mounts"][0]["hostPath"]).mkdir(parents=True)
    (daemon.plugin_dir / "bin").mkdir()
    shutil.copy(HOOK, daemon.plugin_dir / "bin")
    return uid, [f"{spec['kind']}={device['name']}" for device in spec["devices"]]


@pytest.mark.parametrize("version", samples.versions())
def test_a_sample_claim_is_attached_and_undone(offline, hardware, version):
    rail, storage = (vf.ifname for vf in hardware.vfs[:2])
    recorded = {
        f"ipv4/conf/{rail}/arp_announce": "2",
        f"ipv6/conf/{rail}/accept_dad": "0",
        f"ipv4/conf/{storage}/arp_ignore": "0",
    }
    with rich.routed_rail(hardware), contextlib.closing(Sandbox(offline.cdi_dir)) as pod:
        # Without offloads and sysctls, whose defaults in the sample are another machine's.
        before = rich.picture(HOST)
        uid, ids = install_sample(offline, hardware, version)
        pod.start(ids)
        rich.check_pod(pod)
        offline.command("release", uid)
        wait_for(
            lambda: rich.picture(HOST) == before,
            lambda: f"the host, but for {rich.picture(HOST) ^ before}",
        )
        assert {path: HOST.sysctl(path) for path in recorded} == recorded
    assert offline.traces(uid) == []
