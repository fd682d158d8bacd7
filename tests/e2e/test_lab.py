"""The lab itself: were it wrong, other tests could pass or fail for no reason of nicdra's."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from lab import cdi, cgroups, cluster, tools
from lab.control_plane import ControlPlane
from lab.netns import HOST
from lab.pods import Pods
from lab.runtime import Sandbox
from lab.suite import run_pytest_in_labs, run_unit_program
from lab.util import COMMON, ROOT, LabError, wait_for


def test_made_up_links_reach_each_other(hardware, tmp_path):
    ends = [Sandbox(tmp_path), Sandbox(tmp_path)]
    for number, (end, vf) in enumerate(zip(ends, hardware.vfs[::4], strict=True), 1):
        assert HOST.links()[vf.ifname]["ifindex"] == vf.port.index
        HOST.ip("link", "set", vf.ifname, "netns", end.pid)
        end.batch([f"addr add 192.0.2.{number}/24 dev {vf.ifname}", f"link set {vf.ifname} up"])
    ping = [tools.debian() / "usr/bin/busybox", "ping", "-c1", "-W1", "192.0.2.2"]
    wait_for(lambda: ends[0].run(*ping, check=False).returncode == 0, "a reply")
    for end in ends:
        end.close()


@pytest.mark.hardware(vfs=8, rdma="ib")
def test_tree_has_no_dangling_links_after_changes(hardware):
    assert len({vf.address for vf in hardware.vfs}) == 32
    gone = hardware.pfs[0].vfs[-1]
    hardware.set_vfs(hardware.pfs[0], 3)
    hardware.remove_nic(hardware.pfs[1])
    hardware.remove_rdma(hardware.vfs[0])
    hardware.hide_netdev(hardware.vfs[1])
    assert [path for path in hardware.sys.rglob("*") if not path.exists()] == []
    assert gone.ifname not in HOST.links()
    assert not (hardware.dev / "infiniband" / gone.uverbs).exists()


def test_hooks_get_the_state_and_the_bundle(in_lab, tmp_path):
    script = f"cat >{tmp_path}/state; cp config.json {tmp_path}/config; echo no >&2; exit 1"
    hook = {"hookName": "createRuntime", "path": "/bin/sh", "args": ["sh", "-c", script]}
    device = {"name": "a", "containerEdits": {"env": ["A=1"], "hooks": [hook]}}
    (tmp_path / "a.json").write_text(json.dumps({"kind": "lab.test/c", "devices": [device]}))
    sandbox = Sandbox(tmp_path)
    assert sandbox.try_start(["lab.test/c=a"]).error == "no\n"
    sandbox.close()
    state = json.loads((tmp_path / "state").read_text())
    assert state["annotations"]["io.kubernetes.cri.sandbox-uid"] == sandbox.uid
    assert json.loads((tmp_path / "config").read_text())["process"]["env"] == ["A=1"]


@pytest.mark.skipif(not cdi.SCHEMA.exists(), reason=f"{cdi.SCHEMA} is absent")
def test_schema_check_finds_a_bad_spec():
    spec = {"cdiVersion": "0.5.0", "kind": "lab.test/c"}
    for env, sound in ((["A=1"], True), ("A=1", False)):
        spec["devices"] = [{"name": "a", "containerEdits": {"env": env}}]
        assert (cdi.schema_errors(json.dumps(spec).encode()) == []) is sound


@pytest.mark.parametrize(
    ("script", "passed", "failed"),
    [
        ("echo '[ RUN      ] a'; echo '[       OK ] a'", 1, 0),
        ("echo '[ RUN      ] a'; echo '[       OK ] a'; exit 23", 1, 1),
        ("echo '[ RUN      ] a'; kill -KILL $$", 0, 1),
        ("true", 0, 1),
    ],
    ids=["pass", "leak", "crash", "empty"],
)
def test_unit_programs_are_counted(tmp_path, script, passed, failed):
    program = tmp_path / "test_a"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    counts = run_unit_program(program)
    assert (counts["passed"], counts["failed"]) == (passed, failed)


SHARED_OUT = """
import os, pathlib, pytest
from lab.util import wait_for

@pytest.mark.parametrize("number", range(3))
def test_it(number):
    folder = pathlib.Path(__file__).parent
    (folder / f"{__name__}-{number}.ran").open("x").write(os.readlink("/proc/self/ns/net"))
    wait_for(lambda: len({each.read_text() for each in folder.glob("*.ran")} - {""}) == 2, "both")
    assert (__name__, number) != ("test_c", 1)
"""


def test_two_labs_run_each_test_once_and_count_a_failure(in_lab, request):
    folder = COMMON / "shared-out"
    folder.mkdir(parents=True)
    request.addfinalizer(lambda: shutil.rmtree(folder))
    for name in "abcd":
        (folder / f"test_{name}.py").write_text(SHARED_OUT)
    counts = run_pytest_in_labs(["-p", "conftest", str(folder)], 2)
    assert counts == {"passed": 11, "failed": 1}
    assert len(list(folder.glob("*.ran"))) == 12


def test_a_download_must_match_its_checksum(tmp_path):
    for machine in ("amd64", "arm64"):
        folder = tmp_path / f"v1.0.0/bin/linux/{machine}"
        folder.mkdir(parents=True)
        (folder / tools.PROGRAMS[0]).write_text("cut sho")
        (folder / f"{tools.PROGRAMS[0]}.sha256").write_text("0" * 64)
    with pytest.raises(LabError, match="does not match its checksum"):
        tools.download_release(tmp_path, "1.0.0", tmp_path.as_uri())
    assert list((tmp_path / "bin").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_an_interrupted_lab_leaves_nothing(in_lab, number):
    def state():
        groups = [folder for folder, _, _ in os.walk(cgroups.TOP) if cgroups.PREFIX in folder]
        return groups, Path("/proc/self/mountinfo").read_text(), set(HOST.links())

    before = state()
    script = "setsid sleep inf & mkdir /run/mark /var/lib/mark; echo up; exec sleep inf"
    argv = [ROOT / "tests/lab/enter", "none", "sh", "-c", script]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True) as lab:
        assert lab.stdout.readline() == b"up\n"
        assert state() != before
        os.killpg(lab.pid, number)
        assert lab.stdout.read() == b""  # it ends only when every process that holds it has
    assert lab.returncode == 128 + number
    assert state() == before
    assert not Path("/run/mark").exists()
    assert not Path("/var/lib/mark").exists()


def test_api_server_comes_back_as_another_release(in_lab):
    with ControlPlane("1.33") as plane:
        uid = plane.add_node()["metadata"]["uid"]
        plane.restart_apiserver("1.34")
        assert plane.kube.request("GET", "/version")["minor"] == "34"
        assert plane.add_node()["metadata"]["uid"] == uid
        assert len(plane.kube.items("DeviceClass")) == 3


def test_a_pod_outlives_restarts_of_the_kubelet_and_runtime(control_plane, node):
    pod = Pods(control_plane).run()
    containers = node.containers(pod.uid)
    node.restart_containerd()
    node.restart_kubelet()
    assert node.containers(pod.uid) == containers != []
    node.kill_containers(pod.uid)
    assert pod.wait_running(restarts=1).sh("hostname") == pod.name
    pod.delete()


def test_tidying_removes_a_claim_that_cannot_be_patched(control_plane, node, claims, kube):
    claim = claims.create(config={"interface": {"name": "n"}})
    made = kube.get("ResourceClaim", claim.name)
    made["metadata"] = {"name": "held", "finalizers": ["resource.kubernetes.io/delete-protection"]}
    cluster._remove(control_plane, kube.create(made))
    assert not kube.find("ResourceClaim", "held")
