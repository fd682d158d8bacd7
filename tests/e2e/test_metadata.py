"""Kubernetes' standard metadata files, and the SELinux label of all that a container sees."""

import json
import os

import pytest

from lab import examples, manifests, metadata, tools
from lab.claims import VF, Claim, Request
from lab.pods import container
from lab.slices import devices, wait_published
from lab.util import DRIVER, NODE, wait_for

pytestmark = pytest.mark.hardware(cards=1)
BUS_ID = "resource.kubernetes.io/pciBusID"
ADDRESSES = ["192.0.2.7/24", "2001:db8::7/64"]
SHARED_CHILD = {"groups": [{"name": "s", "select": {"types": ["pf"]}, "share": {"claims": 2}}]}


def newest(file):
    return metadata.versions(file.read_text())["v1beta1"]


def devices_in(obj):
    (request,) = obj["requests"]
    return request["devices"]


def printing(path, uses, **fields):
    """A container whose first act is to print the file."""
    script = f"cat {path}; echo end; trap exit TERM; sleep inf & wait"
    return container("main", uses, command=["sh", "-c", script], **fields)


def printed(pod):
    pod.wait_running()
    return metadata.versions(wait_for(lambda: pod.logs().rpartition("end\n")[0], "its output"))


def first_available(kube, name):
    choices = [{"name": "fast", "deviceClassName": VF, "count": 2}]
    spec = {"devices": {"requests": [{"name": "nic", "firstAvailable": choices}]}}
    made = kube.create({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec})
    return Claim(name, kube.namespace, made["metadata"]["uid"])


def test_each_request_has_one_file_in_both_versions(
    daemon, plugin, claims, hardware, sandbox, kube
):
    daemon.start()
    wait_published(kube, [vf.name for vf in hardware.vfs])
    vfs = hardware.vfs[:3]
    single = Request("b", config={"interface": {"name": "b0", "addresses": ADDRESSES}})
    claim = claims.allocated(*(vf.name for vf in vfs), requests=[Request("a", count=2), single])
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    assert [each.rpartition("=")[2] for each in ids] == [vf.address for vf in vfs]

    mounts = pod.start(ids).mounts
    found = metadata.versions(mounts[metadata.path(claim.name, "b")].read_text())
    assert list(found) == ["v1beta1", "v1alpha1"]
    assert found["v1beta1"] == found["v1alpha1"]
    (device,) = devices_in(found["v1beta1"])
    attributes = device.pop("attributes")
    mac = pod.links()["b0"]["address"]
    network = {"interfaceName": "b0", "ips": ADDRESSES, "hardwareAddress": mac}
    identity = {"name": claim.name, "namespace": claim.namespace, "uid": claim.uid}
    expected = {"driver": DRIVER, "pool": NODE, "name": vfs[2].name, "networkData": network}
    assert found["v1beta1"] == {
        "kind": "DeviceMetadata",
        "metadata": identity | {"generation": 1},
        "requests": [{"name": "b", "devices": [expected]}],
    }
    plain = {name: value for name, typed in attributes.items() for value in typed.values()}
    assert plain == devices(kube)[vfs[2].name]["attributes"]
    assert (attributes["rdma"], attributes["numaNode"]) == ({"bool": True}, {"int": 0})

    pair = devices_in(newest(mounts[metadata.path(claim.name, "a")]))
    assert [each["attributes"][BUS_ID] for each in pair] == [{"string": x.address} for x in vfs[:2]]
    assert metadata.path(claim.name, "a") not in pod.start(ids[2:], "second").mounts
    plugin.unprepare(claim)
    assert daemon.traces(claim.uid) == []


@pytest.mark.hardware(cards=1, vfs=0)
def test_the_hook_completes_the_file_in_place(daemon, plugin, claims, hardware, sandbox):
    daemon.configure(SHARED_CHILD)
    daemon.start()
    claim = claims.allocated(f"{hardware.pfs[0].name}-share-0", config={"interface": {"name": "n"}})
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    (file,) = daemon.state_dir.glob("run/*/*.metadata")
    inode = file.stat().st_ino
    assert devices_in(newest(file))[0]["networkData"] == {"interfaceName": "n"}

    for name in ("first", "second"):
        pod.start(ids, name)
        plugin.prepare(claim)
        network = devices_in(newest(file))[0]["networkData"]
        assert network["hardwareAddress"] == pod.links()["n"]["address"]
        assert newest(file)["metadata"]["generation"] == 2
    assert (file.stat().st_ino, file.stat().st_mode & 0o777) == (inode, 0o644)

    file.write_text("{damaged" * 1000)
    pod.start(ids, "third")
    assert devices_in(newest(file))[0]["networkData"] == network


def test_limits_leave_the_pci_address_in(daemon, plugin, claims, hardware, sandbox):
    own = {f"own{number}": number for number in range(28)}
    daemon.configure({"attributes": [{"select": {"types": ["vf"]}, "set": own}]})
    daemon.start()
    vf = hardware.vfs[0]
    claim = claims.allocated(vf.name)
    mounts = sandbox().start(plugin.prepare(claim).cdi_ids).mounts
    (device,) = devices_in(newest(mounts[metadata.path(claim.name)]))
    assert len(device["attributes"]) == 32
    assert device["attributes"][BUS_ID] == {"string": vf.address}


def test_the_names_that_other_drivers_match_on_are_the_last_to_go(daemon, kube, hardware):
    own = {f"own{number}": number for number in range(20)}
    daemon.configure({"attributes": [{"select": {"types": ["vf"]}, "set": own}]})
    daemon.start()
    for device in wait_published(kube, [vf.name for vf in hardware.vfs]).values():
        assert {BUS_ID, "resource.kubernetes.io/numaNode"} < set(device["attributes"])
        assert "nearestGpu" not in device["attributes"]


def test_the_node_config_can_turn_them_off(daemon, plugin, claims, hardware, sandbox):
    daemon.configure({"metadataFiles": False})
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    mounts = sandbox().start(plugin.prepare(claim).cdi_ids).mounts
    assert list(mounts) == [f"/run/nicdra/{claim.name}/nic-0"]
    assert list(daemon.state_dir.glob("run/*/*.metadata")) == []


def test_all_that_is_mounted_is_typed_and_labelled_for_selinux(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    mounts = sandbox().start(plugin.prepare(claim).cdi_ids).mounts
    labels = [os.getxattr(path, "security.selinux") for path in mounts.values()]
    assert labels == [b"system_u:object_r:container_file_t:s0\0"] * 2
    entries = daemon.specs()[0]["devices"][0]["containerEdits"]["mounts"]
    assert [each["type"] for each in entries] == ["bind"] * 2  # or crun crashes in a user namespace


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_pod_starts_with_a_complete_file(daemon, claims, pods):
    daemon.start()
    template = claims.create(template=True, config={"interface": {"name": "n"}})
    path = metadata.path("net", template=True)
    strict = {"runAsUser": 1000, "readOnlyRootFilesystem": True}
    main = printing(path, ["net"], securityContext=strict)
    pod = pods.create(templates={"net": template}, containers=[main])
    found = printed(pod)["v1beta1"]
    assert (found["podClaimName"], [found["metadata"]["name"]]) == ("net", pod.claim_names())
    mac = pod.sh("cat /sys/class/net/n/address")
    assert devices_in(found)[0]["networkData"] == {"interfaceName": "n", "hardwareAddress": mac}


@pytest.mark.hardware(cards=1, vfs=0)
def test_a_pod_starts_with_what_only_the_hook_knows(daemon, claims, pods):
    daemon.configure(SHARED_CHILD)
    daemon.start()
    claim = claims.create(Request(device_class="rdma.nic.dra"), config={"interface": {"name": "n"}})
    pod = pods.create(claim, containers=[printing(metadata.path(claim.name), [claim.name])])
    (device,) = devices_in(printed(pod)["v1alpha1"])
    assert device["networkData"]["hardwareAddress"] == pod.sh("cat /sys/class/net/n/address")


def test_only_the_newer_version_names_a_subrequest(daemon, kube, pods):
    daemon.start()
    claim = first_available(kube, "choice")
    pod = pods.create(claim, containers=[printing(metadata.path("choice"), ["choice"])])
    names = {version: obj["requests"][0]["name"] for version, obj in printed(pod).items()}
    assert names == {"v1beta1": "nic/fast", "v1alpha1": "nic"}
    assert pod.sh("grep -c metadata.json /proc/mounts") == "1"


def test_kubernetes_own_reader_takes_them(daemon, claims, kube, pods):
    if not (reader := metadata.reader()):
        pytest.skip("the reader needs compiling: set NICDRA_METADATA_READER, or use K8S=1.37")
    daemon.start()
    template = claims.create(
        template=True, config={"interface": {"name": "n", "addresses": ADDRESSES}}
    )
    main = container("main", ["net", "pair"], volumeMounts=[{"name": "r", "mountPath": "/reader"}])
    pod = pods.run(
        first_available(kube, "pair"),
        templates={"net": template},
        containers=[main],
        volumes=[{"name": "r", "hostPath": {"path": str(reader), "type": "File"}}],
    )
    single = json.loads(pod.sh("/reader resourceclaimtemplates net nic"))
    pair = json.loads(pod.sh("/reader resourceclaims pair nic"))
    assert single["versions"] == pair["versions"] == ["v1beta1", "v1alpha1"]
    assert single["found"]["PodClaimName"] == "net"
    (device,) = single["found"]["Requests"][0]["Devices"]
    assert device["NetworkData"]["ips"] == ADDRESSES
    assert device["Attributes"][BUS_ID]["string"] == pod.env()["NICDRA_NET_NIC_0_PCI_ADDRESS"]
    assert [each["Name"] for each in pair["found"]["Requests"][0]["Devices"]] == claims.devices(
        "pair"
    )


@pytest.mark.hardware(cards=1, vfs=1, rdma=None)
def test_the_kubevirt_example_meets_its_four_expectations(daemon, kube, pods, hardware):
    (hardware.dev / "vfio").mkdir()
    (hardware.dev / "vfio/vfio").symlink_to("/dev/null")
    for vf in hardware.vfs:
        hardware.hide_netdev(vf)
        hardware.bind(vf.path, "vfio-pci")
        (hardware.dev / "vfio" / (vf.path / "iommu_group").resolve().name).symlink_to("/dev/null")
    daemon.configure(examples.node_config("kubevirt"))
    daemon.start()
    template, machine = manifests.load("examples/kubevirt.yaml", kube.release)
    kube.create(template)
    spec = machine["spec"]["template"]["spec"]
    (wanted,) = spec["domain"]["devices"]["hostDevices"]
    claim, request = wanted["claimName"], wanted["requestName"]
    launcher = container("compute", [f"{claim}/{request}"], securityContext={"runAsUser": 107})
    pod = pods.run(resourceClaims=spec["resourceClaims"], containers=[launcher])

    folder = f"{metadata.FOLDER}/resourceclaimtemplates/{claim}/{request}"
    (file,) = pod.sh(f"ls {folder}/*-metadata.json").split()
    (entry,) = metadata.versions(pod.sh(f"cat {file}"))["v1alpha1"]["requests"]
    assert entry["name"] == request
    (device,) = entry["devices"]
    vf = hardware[device["attributes"][BUS_ID]["string"]]
    assert vf.name == device["name"]
    pod.sh(f"test -w /dev/vfio/{(vf.path / 'iommu_group').resolve().name}")
