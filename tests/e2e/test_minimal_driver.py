"""The driver in examples/minimal/, with its own manifests and RBAC."""

import dataclasses
import re
import shutil

import pytest
import yaml

from lab import cdi, manifests, tools
from lab.node import CDI_DIR, KUBELET_DIR
from lab.plugin import Plugin
from lab.pods import Pods
from lab.util import BUILD, NODE, ROOT, Service, accepts, run, wait_for

FOLDER = ROOT / "examples/minimal"
PROGRAM = BUILD / "minimal-driver"
DRIVER = "minimal.example.com"
SOCKET = KUBELET_DIR / "plugins" / DRIVER / "dra.sock"
REGISTRATION = KUBELET_DIR / "plugins_registry" / f"{DRIVER}-reg.sock"


def load(*names):
    return [each for name in names for each in yaml.safe_load_all((FOLDER / name).read_text())]


def specs():
    return [path.read_text() for path in CDI_DIR.glob(f"{DRIVER}*")]


@pytest.fixture
def driver(control_plane, kube):
    """The running driver, with a token of its own service account."""
    account, *rest = (kube.apply(each) for each in load("rbac.yaml"))
    name, namespace = account["metadata"]["name"], account["metadata"]["namespace"]
    token = control_plane.kubectl("create", "token", name, "--namespace", namespace).stdout
    kubeconfig = control_plane.write_kubeconfig(name, {"token": token.strip()})
    service = Service(control_plane.folder / "minimal-driver.log")
    service.log_path.write_text("")
    service.spawn([PROGRAM, NODE, kubeconfig])
    service.wait_until(lambda: accepts(REGISTRATION), "it was listening")
    yield service
    status = service.stop()
    print(service.log())
    for each in (account, *rest):
        kube.delete(each["kind"], each["metadata"]["name"], namespace)
    kube.delete("ResourceClass" if kube.release == "1.30" else "DeviceClass", DRIVER)
    shutil.rmtree(SOCKET.parent)
    assert status == 0
    assert not REGISTRATION.exists()
    assert "forbidden" not in service.log()


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_pod_gets_its_device_and_gives_it_back(control_plane, node, driver, kube, release):
    names = ["kubernetes-1.30.yaml"] if release == "1.30" else ["class.yaml", "pod.yaml"]
    *others, manifest = load(*names)
    for each in (*others, manifest):
        kube.create(each)
    pods = Pods(control_plane)
    first = pods["minimal"].wait_running()

    wait_for(lambda: first.logs() == "zero\n 00 00 00 00\n", first.logs)
    assert first.logs() in (FOLDER / "README.md").read_text()
    assert first.sh("stat -c '%F %t:%T' /dev/claimed/*") == "character special file 1:5"
    [spec] = specs()
    assert not cdi.SCHEMA.exists() or not cdi.schema_errors(spec)

    # There is one such device, so a second pod waits until the first gives it back.
    kube.create(manifest | {"metadata": {"name": "second"}})
    second = pods["second"]
    second.wait_event("cannot be allocated" if release == "1.30" else "cannot allocate all claims")
    first.delete()
    assert second.wait_running().sh("ls /dev/claimed") == "zero"
    assert len(specs()) == 1
    assert specs() != [spec]
    second.delete()
    assert specs() == []


def test_it_publishes_the_hosts_devices(driver, kube):
    [published] = wait_for(lambda: kube.items("ResourceSlice"), "a slice")
    assert (published["spec"]["driver"], published["spec"]["nodeName"]) == (DRIVER, NODE)
    assert {each["name"]: each["attributes"] for each in published["spec"]["devices"]} == {
        name: {"path": {"string": f"/dev/{name}"}, "major": {"int": 1}, "minor": {"int": minor}}
        for name, minor in {"full": 7, "null": 3, "zero": 5}.items()
    }


def test_calls_may_repeat_and_bad_claims_are_refused(driver, claims):
    plugin = Plugin(SOCKET, REGISTRATION)
    claim = claims.allocated("full", "null", results=[{"driver": DRIVER}] * 2)
    prepared = plugin.prepare(claim)
    assert plugin.prepare(claim) == prepared
    assert cdi.edits(CDI_DIR, prepared.cdi_ids)["deviceNodes"] == [
        {"hostPath": f"/dev/{name}", "path": f"/dev/claimed/{name}"} for name in ("full", "null")
    ]
    plugin.unprepare(claim)
    plugin.unprepare(claim)

    unknown = claims.allocated("zero", "other", results=[{"driver": DRIVER}] * 2)
    [answer] = plugin.prepare_all(unknown)
    assert (answer.error, answer.devices) == ('this node has no device "other"', [])
    malformed = dataclasses.replace(claim, uid="a/b")
    assert plugin.refusal(malformed) == '"a/b" is not a claim UID'
    assert plugin.unprepare_all(malformed) == ['"a/b" is not a claim UID']
    assert specs() == []


def test_the_readmes_commands_name_what_exists():
    commands = manifests.code_block("examples/minimal/README.md", "kubectl apply")
    paths = re.findall(r"examples/\S+", commands)
    assert len(paths) == 2
    assert all((ROOT / path).is_file() for path in paths)
    assert f"build/{PROGRAM.name} {NODE} " in commands


def test_bad_arguments_are_explained(tmp_path):
    done = run(PROGRAM, check=False)
    assert (done.returncode, done.stderr) == (2, "usage: minimal-driver NODE [KUBECONFIG]\n")
    done = run(PROGRAM, NODE, tmp_path / "missing", check=False)
    assert done.returncode == 1
    assert f"{tmp_path}/missing" in done.stderr
