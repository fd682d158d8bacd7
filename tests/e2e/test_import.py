"""`nicdra import`: its node config selects the same devices as its source, and no others."""

import json

import pytest

from lab import slices, tools
from lab.claims import Request
from lab.daemon import NICDRA
from lab.importing import api_flag, attachment, imported, offered, policy, sriov
from lab.netns import HOST
from lab.util import run


@pytest.mark.parametrize(
    ("selectors", "links"),
    [
        ({"pfNames": ["ens1f0#1", "ENS2F1"]}, {"ens1f0v1", "ens2f1v0", "ens2f1v1"}),
        ({"PFNAMES": ["ens1f0#0", "ens1f0#1"]}, {"ens1f0v0"}),  # only the first counts
        ({"pfNames": ["ens1f0#0,x,1"]}, {"ens1f0v0"}),  # a malformed part ends it
        ({"rootDevices": ["0000:d8:00.1#0"], "vendors": ["15b3"], "drivers": []}, {"ens2f1v0"}),
        ([{"pciAddresses": ["0000:3b:00.2"]}, {"pfNames": ["ens2f0#1"]}], {"ens1f0v0", "ens2f0v1"}),
        ({"pciAddresses": ["0000:3b:00.2", "3b:00.3", "0000:D8:00.2"]}, {"ens1f0v0"}),
        ([{"vendors": ["15B3"]}, {"devices": ["0x101e"]}, {"linkTypes": ["ethernet"]}], set()),
        ({"pfNames": ["ens1f1"], "isRdma": True, "linkTypes": ["ether"]}, {"ens1f1v0", "ens1f1v1"}),
    ],
)
def test_selectors_mean_what_they_meant(hardware, selectors, links):
    config = imported(sriov(a=selectors, nothing={"vendors": ["8086"]})).config
    assert offered(hardware, config) == ({"intel.com/a": links} if links else {})


def test_the_first_pool_keeps_a_device_even_if_it_cannot_be_imported(hardware):
    source = sriov(
        ddp={"pfNames": ["ens1f0"], "ddpProfiles": ["GTP"]},
        one={"pfNames": ["ens1f1#0"]},
        rest={"rootDevices": ["0000:3b:00.0", "0000:3b:00.1"]},
    )
    source["resourceList"][1] |= {"resourcePrefix": "example.org", "additionalInfo": {"*": {}}}
    source["resourceList"].append({"resourceName": "fpga", "deviceType": "accelerator"})
    result = imported(source)
    config, classes, notes = result.config, result.classes, result.report

    assert offered(hardware, config) == {
        None: {"ens1f0v0", "ens1f0v1"},
        "example.org/one": {"ens1f1v0"},
        "intel.com/rest": {"ens1f1v1"},
    }
    assert config["groups"][0]["namespaces"] == ["not-imported"]
    assert [each["metadata"]["name"] for each in classes] == ["one.example.org", "rest.intel.com"]
    for part in (
        "ddpProfiles is not carried",
        "additionalInfo is not carried",
        "fpga: not imported",
    ):
        assert part in notes


def test_the_form_of_the_file_does_not_matter():
    source = sriov(a={"vendors": ["15b3"], "needVhostNet": True})
    bare = json.dumps(source, indent="\t")
    config_map = {"kind": "ConfigMap", "data": {"config.json": bare}}
    expected = imported(text=bare).config
    assert expected["groups"][0]["defaults"]["vhostNet"]
    assert imported(text="\ufeff" + bare.replace("\n", "\r\n")).config == expected
    assert imported(config_map).config == expected
    assert imported({"kind": "List", "items": [config_map]}, source).config == expected


@pytest.mark.hardware(vfs=0)
def test_a_shared_pool_is_shared(hardware):
    pools = [
        {"resourceName": "a", "rdmaHcaMax": 5000, "devices": ["ens1f0"]},
        {"resourceName": "b", "rdmaHcaMax": 8, "selectors": {"ifNames": ["ens2f0", "ens2f1"]}},
        {"resourceName": "off", "rdmaHcaMax": 0, "selectors": {"vendors": ["15b3"]}},
    ]
    result = imported({"configList": pools})
    config, notes = result.config, result.report
    assert offered(hardware, config) == {"rdma/a": {"ens1f0"}, "rdma/b": {"ens2f0", "ens2f1"}}
    assert [group["share"] for group in config["groups"]] == [
        {"claims": 1024, "mode": "none"},
        {"claims": 8, "mode": "none"},
    ]
    assert "lowered to 1024" in notes


def test_policies_go_by_priority_and_leave_vf_creation_alone(hardware):
    wide = policy("wide", priority=50, mtu=9000, nicSelector={"deviceID": "101d", "vendor": ""})
    narrow = policy("narrow", priority=10, nicSelector={"pfNames": ["ens1f0#0-0"]})
    racked = policy("rack", priority=99, nodeSelector={"rack": "a"}, nicSelector={"vendor": "8086"})
    config = imported(wide, narrow, racked).config

    found = offered(hardware, config)
    assert found["openshift.io/narrow"] == {"ens1f0v0"}
    assert len(found["openshift.io/wide"]) == 7
    assert config["groups"][2]["nodeSelector"] == {"rack": "a"}
    assert [group for group in config["groups"] if "pf" in group] == []


@pytest.mark.hardware(cards=1, vfs=0)
@pytest.mark.parametrize(
    ("selector", "creates"),
    [
        ({"vendor": "15b3"}, True),
        ({"deviceID": "101d", "pfNames": ["ens1f0#0-1"]}, True),
        ({"deviceID": "101d", "rootDevices": ["0000:3b:00.0"]}, True),
        ({"deviceID": "101d"}, True),
        ({"deviceID": "101d", "vendor": "15b3"}, True),
        ({"deviceID": "ffff", "vendor": "15b3"}, False),
        ({"pfNames": []}, False),
        ({"pfNames": ["ens1f0"], "netFilter": "openstack/NetworkID:1"}, False),
    ],
)
def test_taking_over_creates_vfs_or_says_that_it_will_not(daemon, hardware, selector, creates):
    source = [policy("a", mtu=4200, nicSelector=selector), sriov(b={"vendors": ["8086"]})]
    result = imported(*source, flags=["--take-over-vfs"])
    config, notes = result.config, result.report
    pf, last = hardware.pfs
    # PFs are set up in one pass. This one shows that the pass was made.
    config["groups"].append({"name": "z", "select": {"pfNames": last.ifname}, "pf": {"numVfs": 1}})
    daemon.configure(config)
    daemon.start().wait_log(f"set up the PF {last.name}")
    daemon.stop()

    found = int((pf.path / "sriov_numvfs").read_text()), HOST.links()[pf.ifname]["mtu"]
    assert found == ((2, 4200) if creates else (0, 9000))
    assert ("creates no VFs" in notes) != creates
    assert "creates no VFs" not in imported(*source).report


def test_an_attachment_becomes_a_class_with_its_settings():
    ipam = {"type": "host-local", "subnet": "192.0.2.0/24", "rangeStart": "192.0.2.100"}
    plugin = {"type": "sriov", "vlan": 100, "spoofchk": "off", "trust": "on", "max_tx_rate": 500}
    plugin["ipam"] = ipam | {"routes": [{"dst": "198.51.100.0/24"}]}
    result = imported(sriov(a={}), attachment({"plugins": [plugin, {"type": "sbr"}]}))
    config, classes, notes = result.config, result.classes, result.report

    assert config["addressPools"] == [
        {
            "name": "net-team",
            "subnet": "192.0.2.0/24",
            "range": "192.0.2.100-192.0.2.254",
            "gateway": "192.0.2.1",
        }
    ]
    parameters = classes[1]["spec"]["config"][0]["opaque"]["parameters"]
    assert parameters["vf"] == {
        "vlan": 100,
        "maxTxRateMbps": 500,
        "spoofCheck": False,
        "trust": True,
    }
    assert parameters["interface"]["routes"] == [
        {"destination": "198.51.100.0/24", "gateway": "192.0.2.1"}
    ]
    assert parameters["interface"]["mainRoutes"] == "none"
    assert "left" not in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"resourceList": [', "/dev/stdin:"),
        ("kind: Pod", "unrelated: 1 Pod"),
        (json.dumps(attachment({"type": "sriov", "vlan": 5000})), "vf.vlan"),
        (json.dumps(attachment({"type": "sriov"}, 'a/b" || true || "')), "not a resource's name"),
    ],
)
def test_bad_input_prints_its_cause_and_nothing_else(text, cause):
    done = run(NICDRA, "import", "-", input=text, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_pod_runs_on_what_was_imported(daemon, claims, pods, kube, hardware, request):
    definition = attachment({"type": "sriov", "ipam": {}})
    flags = [api_flag(kube)]
    result = imported(sriov(a={"pfNames": ["ens2f0#1"]}), definition, flags=flags)
    result.create_classes(kube, request.addfinalizer)
    daemon.configure(result.config)
    daemon.start()
    vf = hardware["ens2f0v1"]
    slices.wait_published(kube, [vf.name])

    pod = pods.run(claims.create(Request(device_class="net.team")))
    assert pod.env(prefix="PCIDEVICE")["PCIDEVICE_INTEL_COM_A"] == vf.address
    assert "net1" in pod.sh("ls /sys/class/net").split()


@pytest.mark.parametrize(
    ("flags", "name"), [([], "intel.com/a"), (["--no-extended-resources"], None)]
)
def test_a_resources_class_serves_unchanged_pods_unless_told_not_to(flags, name):
    (only,) = imported(sriov(a={}), flags=flags).classes
    assert only["spec"].get("extendedResourceName") == name
