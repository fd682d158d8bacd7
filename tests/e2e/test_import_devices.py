"""`nicdra import` of pools and policies: the same devices, with the same nodes and variables."""

import json
import os
import stat

import pytest
import yaml

from lab import slices
from lab.daemon import NICDRA
from lab.importing import (
    RESOURCE,
    attachment,
    by_resource,
    imported,
    offered,
    policy,
    shared_pool,
    sriov,
)
from lab.netns import HOST
from lab.sandbox_sweep import SandboxSweep
from lab.util import NODE, SHARED, run, wait_for

TAKE_OVER = ["--take-over-vfs"]
SRIOV = sriov(a={"pfNames": ["ens1f0"]})
RDMA = {"configList": [{"resourceName": "s", "rdmaHcaMax": 8, "devices": ["ens2f0"]}]}


def on(*names, **more):
    return {"pfNames": list(names)} | more


POLICY = policy("p", nicSelector=on("ens1f1"))


def custom(kind, name, group="sriovnetwork.openshift.io/v1", **spec):
    return {"apiVersion": group, "kind": kind, "metadata": {"name": name}, "spec": spec}


def nvidia(kind="NicClusterPolicy", name="nic", sriov_config=None, rdma_config=None, **spec):
    for key, config in (
        ("sriovDevicePlugin", sriov_config),
        ("rdmaSharedDevicePlugin", rdma_config),
    ):
        if config:
            spec[key] = {"image": "plugin", "version": "1", "config": json.dumps(config)}
    return custom(kind, name, "mellanox.com/v1alpha1", **spec)


def config_map(name, entries):
    data = {
        key: each if isinstance(each, str) else json.dumps(each) for key, each in entries.items()
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def runs(name, *args, kind="DaemonSet", mounts="dp", env=(), **pod):
    pod["containers"] = [{"name": "c", "args": list(args), "env": list(env)}]
    pod["volumes"] = [{"name": "config", "configMap": {"name": mounts}}]
    return custom(kind, name, "apps/v1", template={"spec": pod})


def resources(result):
    return [group.get("resourceName") for group in result.config["groups"]]


def vfs(*pfs):
    return {f"{pf}v{number}" for pf in pfs for number in (0, 1)}


@pytest.fixture
def offered_on(daemon, kube):
    """As `offered`, on a node with the given labels."""
    used = {}

    def ask(config, **labels):
        used.update(dict.fromkeys(labels))
        kube.patch("Node", NODE, {"metadata": {"labels": used | labels}})
        daemon.configure(config)
        return by_resource(json.loads(daemon.command("list", "-o", "json").stdout))

    yield ask
    kube.patch("Node", NODE, {"metadata": {"labels": used}})


@pytest.fixture
def start(daemon, plugin, claims, sandbox):
    """Starts a container on one device; by default with no link, as if Multus had given that."""

    def container(nic, class_config=None):
        claim = claims.allocated(nic.name, class_config=class_config or {"attach": "none"})
        pod = sandbox()
        return pod, pod.start(plugin.prepare(claim).cdi_ids)

    return container


def node_kinds(container):
    return {os.path.basename(node).rstrip("0123456789") for node in container.nodes}


# What a container gets


@pytest.mark.hardware(cards=1, rdma="ib")
def test_a_device_has_the_nodes_of_the_selector_that_matched_it(daemon, hardware, start):
    (hardware.dev / "net").mkdir()
    for name, minor in (("vhost-net", 238), ("net/tun", 200)):
        os.mknod(hardware.dev / name, stat.S_IFCHR, os.makedev(10, minor))
    selectors = [
        on("ens1f0#0", isRdma=True),
        on("ens1f0", needVhostNet=True),
        on("ens1f0", "ens1f1#0"),
    ]
    source = sriov(a=selectors), policy("p", isRdma=True, nicSelector=on("ens1f1#1-1"))
    daemon.configure(imported(*source, flags=["--strict"]).config)
    daemon.start()

    rdma = {"uverbs", "umad", "issm", "rdma_cm"}
    given = [node_kinds(start(vf)[1]) for vf in hardware.vfs]
    assert given == [rdma, {"vhost-net", "tun"}, set(), rdma]


@pytest.mark.hardware(cards=1, vfs=0, rdma="ib")
def test_a_shared_nic_has_its_management_nodes(daemon, hardware, plugin, claims, sandbox):
    pool = {"resourceName": "s", "rdmaHcaMax": 2, "devices": ["ens1f0"]}
    daemon.configure(imported({"configList": [pool]}, flags=["--strict"]).config)
    daemon.start()
    share = json.loads(daemon.command("list", "-o", "json").stdout)[0]["name"]
    claim = claims.allocated(share)
    container = sandbox().start(plugin.prepare(claim).cdi_ids)
    assert node_kinds(container) == {"uverbs", "umad", "issm", "rdma_cm"}


def shared(name="s", **selectors):
    return shared_pool(name, 2, **selectors)


def verbs_of(container):
    return {os.path.basename(node) for node in container.nodes if "uverbs" in str(node)}


@pytest.mark.hardware(vfs=0, rdma="ib")
def test_one_share_gives_the_whole_pool_and_no_other_nic(daemon, hardware, plugin, claims, sandbox):
    apart, own, gone, last = hardware.pfs
    source = shared("other", ifNames=[apart.ifname, "spare"]), shared(vendors=["15b3"])
    daemon.configure(imported(*source, flags=["--strict"]).config)
    daemon.start()

    claim = claims.allocated(f"{own.name}-share-0")
    container = sandbox().start(plugin.prepare(claim).cdi_ids)
    assert verbs_of(container) == {own.uverbs, gone.uverbs, last.uverbs}
    assert len([node for node in container.nodes if "umad" in str(node)]) == 3
    bare = claims.allocated(f"{own.name}-share-1", class_config={"rdma": {"verbs": False}})
    assert not sandbox().start(plugin.prepare(bare).cdi_ids).nodes

    # A NIC that the pod was not scheduled for may go, and one outside the pool get its number.
    number = int(gone.uverbs.removeprefix("uverbs"))
    hardware.remove_rdma(gone)
    hardware.remove_rdma(apart)
    hardware.add_rdma(apart, uverbs=number)
    assert verbs_of(sandbox().start(plugin.prepare(claim).cdi_ids)) == {own.uverbs, last.uverbs}


@pytest.mark.hardware(cards=1, vfs=0)
def test_nobody_has_a_nic_alone_while_it_is_in_a_pods_pool(daemon, hardware, plugin, claims, kube):
    own, other = hardware.pfs
    daemon.configure(imported(shared(vendors=["15b3"])).config)
    daemon.start()
    holder = claims.allocated(f"{own.name}-share-0")
    plugin.prepare(holder)
    sharers = [claims.allocated(f"{other.name}-share-{slot}") for slot in (0, 1)]
    for claim in sharers:  # The holder takes none of that NIC's shares.
        plugin.prepare(claim)
    plugin.unprepare_all(*sharers)
    daemon.stop()
    daemon.configure(imported(sriov(s={"pciAddresses": [other.address]})).config)
    daemon.start()
    wait_for(lambda: other.name in slices.devices(kube), "the NIC to be offered alone")
    rival = claims.allocated(other.name)
    assert f"is held by claim {holder.namespace}/{holder.name}" in plugin.refusal(rival)
    plugin.unprepare(holder)
    plugin.prepare(rival)


@pytest.mark.hardware(cards=1)
def test_additional_info_reaches_the_container(daemon, hardware, start):
    plain, special, _, outside = hardware.vfs
    source = sriov(a={"pciAddresses": [plain.address, special.address]})
    source["resourceList"][0]["additionalInfo"] = {
        "*": {"token": "all", "site": "x"},
        special.address: {"token": "own"},
        outside.address: {"token": "none"},
    }
    config = imported(source, flags=["--strict"]).config
    assert offered(hardware, config) == {"intel.com/a": vfs("ens1f0")}
    daemon.configure(config)
    daemon.start()
    for vf, token in ((plain, "all"), (special, "own")):
        assert json.loads(start(vf)[1].env["PCIDEVICE_INTEL_COM_A_INFO"]) == {
            vf.address: {
                "generic": {"deviceID": vf.address},
                "extra": {"token": token, "site": "x"},
            }
        }


JUMBO = policy("jumbo", mtu=9000, nicSelector=on("ens1f0"))


@pytest.mark.hardware(cards=1)
@pytest.mark.parametrize("flags", [[], TAKE_OVER])
def test_a_pod_has_the_mtu_of_its_policy(daemon, hardware, start, flags):
    result = imported(JUMBO, attachment({"type": "sriov"}, "openshift.io/jumbo"), flags=flags)
    daemon.configure(result.config)
    daemon.start()
    pod, _ = start(hardware.vfs[0], result.nic_config("net.team"))
    assert pod.links()["net1"]["mtu"] == 9000


@pytest.mark.hardware(cards=1)
def test_each_vf_of_one_resource_keeps_its_own_mtu(daemon, hardware, start):
    small = policy("small", resourceName="jumbo", mtu=4000, nicSelector=on("ens1f1"))
    network = attachment({"type": "sriov"}, "openshift.io/jumbo")
    result = imported(JUMBO, small, network, flags=TAKE_OVER)
    daemon.configure(result.config)
    daemon.start()
    given = [start(pf.vfs[0], result.nic_config("net.team"))[0] for pf in hardware.pfs]
    assert [pod.links()["net1"]["mtu"] for pod in given] == [9000, 4000]


class MultusSweep(SandboxSweep):
    """No container starts. What the pod has is the link as a CNI plugin would find it."""

    def takes(self, step):
        return step.startswith("send")

    def start_container(self, cdi_ids):
        return ""

    def pod_state(self):
        return {f"mtu {HOST.links()[self.nics[0].ifname]['mtu']}"}

    def check_pod(self):
        assert self.pod_state() == {"mtu 9000"}


@pytest.mark.hardware(cards=1)
def test_multus_finds_the_link_with_that_mtu_whatever_fails(
    daemon, plugin, claims, hardware, sandbox
):
    external = policy("a", mtu=9000, nicSelector=on("ens1f0"), externallyManaged=True)
    daemon.configure(imported(external, flags=TAKE_OVER).config)
    vf = hardware.vfs[0]
    rivals = claims.allocated(vf.name), claims.allocated(vf.name)
    for pf in hardware.pfs:  # or their own addresses would come in the middle of it
        HOST.ip("link", "set", pf.ifname, "down")
    steps = MultusSweep(sandbox(), [vf], daemon, plugin, *rivals).run("prepare")
    assert any(step.startswith("send") for step in steps)
    assert HOST.links()[vf.ifname]["mtu"] == 1500


# Policies


@pytest.mark.parametrize(
    ("spec", "links"),
    [
        ({"nicSelector": {"vendor": "15b3", "deviceID": "1021"}}, vfs("ens1f0", "ens1f1")),
        ({"nicSelector": {"vendor": "8086", "deviceID": "188a"}}, vfs("ens2f0", "ens2f1")),
        ({"nicSelector": {"deviceID": "abcd", "pfNames": ["ens2f0"]}}, vfs("ens2f0")),
        ({"nicSelector": on("ens1f0#1-1", "ens2f0#0-0")}, {"ens1f0v1", "ens2f0v0"}),
        ({"nicSelector": on("enp175s0f0np0altname#1-1")}, {"ens1f1v1"}),
        ({"nicSelector": {"rootDevices": ["0000:3b:00.1"], "pfNames": None}}, vfs("ens1f1")),
        ({"nicSelector": on("ens1f0", "ens2f0"), "isRdma": True}, vfs("ens1f0")),
        ({"nicSelector": on("ens1f0", "ens3f0"), "linkType": "IB"}, vfs("ens3f0")),
        ({"nicSelector": on("ens1f0", "ens3f0"), "linkType": "eth"}, vfs("ens1f0")),
        ({"nicSelector": {"deviceID": "101b"}, "numVfs": 0}, {"ens3f1"}),
    ],
)
@pytest.mark.hardware(cards=1)
def test_a_policy_offers_what_the_operator_did(hardware, spec, links):
    hardware.add_card(rdma=None)
    hardware.set_vfs(hardware.add_card(rdma="ib")[1], 0)
    HOST.ip("link", "property", "add", "dev", "ens1f1", "altname", "enp175s0f0np0altname")
    config = imported(policy("p", **spec), flags=["--strict"]).config
    assert offered(hardware, config) == {"openshift.io/p": links}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"nicSelector": {"vendor": "", "pfNames": []}}, "nicSelector is empty"),
        ({"nicSelector": "ens1f0"}, "nicSelector is empty"),
        ({"nicSelector": {"vendor": "15B3"}}, "nicSelector.vendor matches no NIC"),
        ({"numVfs": 0}, "makes no VFs"),
        ({"numVfs": "2"}, "numVfs is not a number"),
        ({"deviceType": "vfio"}, "neither netdevice nor vfio-pci"),
        ({"nodeSelector": ["rack"]}, "nodeSelector is not a mapping"),
        ({"nodeSelector": {"rack": "a b"}}, "nodeSelector.rack"),
        ({"resourceName": "a b"}, "resourceName"),
        ({"metadata": {"name": "default"}}, "ignores the policy of that name"),
    ],
)
def test_an_odd_policy_offers_nothing_and_the_rest_is_imported(spec, reason):
    odd = policy("odd", **({"nicSelector": on("ens1f0")} | spec))
    odd["metadata"] = odd["spec"].pop("metadata", odd["metadata"])
    result = imported(odd, POLICY)
    assert resources(result) == ["openshift.io/p"]
    [note] = result.notes("left")
    assert reason in note and f"SriovNetworkNodePolicy {odd['metadata']['name']}" in note


@pytest.mark.hardware(cards=1)
@pytest.mark.parametrize(("rest", "links"), [({}, set()), (on("ens1f1"), vfs("ens1f1"))])
def test_an_unknown_key_is_named_and_the_others_select(hardware, rest, links):
    result = imported(policy("p", nicSelector={"deviceId": "1017"} | rest))
    assert offered(hardware, result.config).get("openshift.io/p", set()) == links
    assert "knows no nicSelector.deviceId" in result.notes("left")[0]


def test_the_operators_list_of_models_adds_to_ours():
    source = policy("p", nicSelector={"vendor": "1234", "deviceID": "abcd"})
    alone = imported(source)
    assert resources(alone) == [None] and "supported-nic-ids" in alone.notes("left")[0]
    listed = config_map("supported-nic-ids", {"Ours": "1234 abcd abce"})
    [group] = imported(source, listed, flags=["--strict"]).config["groups"]
    assert group["select"] == [{"types": ["vf"], "vendors": ["1234"], "devices": ["abce"]}]


@pytest.mark.hardware(cards=1)
def test_of_equal_priorities_the_first_name_has_the_devices(hardware):
    source = [policy(name, priority=5, nicSelector=on("ens1f0")) for name in "bac"]
    assert offered(hardware, imported(*source).config) == {"openshift.io/a": vfs("ens1f0")}


@pytest.mark.hardware(cards=1)
@pytest.mark.parametrize(("priority", "warns"), [(1, True), (99, False)])
def test_a_policy_that_names_its_pf_keeps_it_from_a_wider_one(hardware, priority, warns):
    wide = policy("wide", priority=50, nicSelector={"vendor": "15b3"})
    result = imported(wide, policy("p", priority=priority, nicSelector=on("ens1f0")))
    assert offered(hardware, result.config) == {
        "openshift.io/p": vfs("ens1f0"),
        "openshift.io/wide": vfs("ens1f1"),
    }
    assert ("may have offered those as openshift.io/wide" in result.report) == warns


@pytest.mark.hardware(cards=1, vfs=0)
def test_taking_over_makes_vfs_on_that_model_alone(daemon, hardware):
    ours, others = list(hardware.pfs), hardware.add_card(rdma="ib")
    for pf in others:
        hardware.set_vfs(pf, 0)
    source = [
        policy("p", nicSelector={"vendor": "15b3", "deviceID": "101d"}),
        policy("q", nicSelector=on(others[0].ifname, deviceID="1021")),
        policy("last", numVfs=1, nicSelector=on(others[1].ifname)),
    ]
    daemon.configure(imported(*source, flags=["--strict", *TAKE_OVER]).config)
    daemon.start()
    for pf in (*ours, others[1]):
        daemon.wait_log(f"set up the PF {pf.name}")
    daemon.stop()
    assert [int((pf.path / "sriov_numvfs").read_text()) for pf in hardware.pfs] == [2, 2, 0, 1]


@pytest.mark.parametrize(
    ("flags", "external", "drivers", "attach", "pf"),
    [
        ([], False, ["vfio-pci"], "cni", None),
        (TAKE_OVER, False, None, "vfio", {"numVfs": 2, "mtu": 9000}),
        (TAKE_OVER, True, None, "vfio", None),  # The operator bound those too.
    ],
)
def test_who_binds_vfio(flags, external, drivers, attach, pf):
    spec = {"deviceType": "vfio-pci", "externallyManaged": external, "linkType": "eth", "mtu": 9000}
    source = policy("p", nicSelector=on("ens1f0"), **spec)
    [group] = imported(source, flags=["--strict", *flags]).config["groups"]
    assert (group["select"][0].get("drivers"), group.get("pf")) == (drivers, pf)
    assert group["defaults"]["attach"] == attach and "interface" not in group["defaults"]


def wish(name, priority, count, mtu, *pfs, **spec):
    spec = {"nicSelector": on(*pfs)} | spec | ({"mtu": mtu} if mtu else {})
    return policy(name, priority=priority, numVfs=count, **spec)


@pytest.mark.hardware(cards=1, vfs=0)
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        pytest.param(
            [wish("a", 1, 4, 4000, "ens1f0#0-3"), wish("b", 9, 6, 2000, "ens1f0#4-5", "ens1f1")],
            [(6, 4000), (6, 2000)],
            id="ranges merge on the PF that they share",
        ),
        pytest.param(
            [wish("a", 5, 2, 0, "ens1f0", "ens1f1"), wish("b", 5, 4, 3000, "ens1f1")],
            [(2, 9000), (4, 3000)],
            id="equal priorities merge",
        ),
        pytest.param(
            [
                wish("a", 1, 2, 2000, "ens1f0"),
                wish("b", 9, 6, 4000, nicSelector={"vendor": "15b3"}),
            ],
            [(2, 2000), (6, 4000)],
            id="a stronger one replaces one that it overlaps",
        ),
        pytest.param(
            [
                wish("a", 1, 2, 2000, "ens1f0#0-1", "ens1f1#0-1"),
                wish("b", 2, 4, 3000, "ens1f0#2-3", nodeSelector={"rack": "a"}),
                wish("c", 3, 6, 4000, "ens1f1#2-5", nodeSelector={"rack": "b"}),
            ],
            [(4, 3000), (2, 2000)],
            id="only on the nodes that have both",
        ),
    ],
)
def test_policies_on_one_pf_merge_as_in_the_operator(
    daemon, hardware, offered_on, source, expected
):
    offered_on(imported(*source, flags=["--strict", *TAKE_OVER]).config, rack="a")
    daemon.start()
    for pf in hardware.pfs:
        daemon.wait_log(f"set up the PF {pf.name}")
    daemon.stop()
    assert expected == [
        (int((pf.path / "sriov_numvfs").read_text()), HOST.links()[pf.ifname]["mtu"])
        for pf in hardware.pfs
    ]


def test_policies_that_may_share_a_pf_are_named():
    by_address = wish("b", 1, 8, 0, nicSelector={"rootDevices": ["0000:3b:00.0"]})
    result = imported(wish("a", 1, 2, 0, "ens1f0"), by_address, flags=TAKE_OVER)
    assert "if it shares a PF with policy b" in result.report


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (policy("q", nicSelector=on("ens1f0"), eSwitchMode="switchdev"), "eSwitchMode"),
        (policy("q", nicSelector=on("ens1f0"), bridge={"ovs": {"bridge": {}}}), "bridge"),
        (custom("SriovNetworkPoolConfig", "w", rdmaMode="exclusive", maxUnavailable=1), "rdmaMode"),
        (
            custom("SriovNetworkPoolConfig", "w", ovsHardwareOffloadConfig={"name": "m"}),
            "ovsHardware",
        ),
        (custom("SriovOperatorConfig", "default", enableOvsOffload=True, logLevel=2), "enableOvs"),
    ],
)
def test_what_only_the_operator_does_is_a_loss_once_it_goes(source, key):
    kept = imported(source, POLICY, flags=["--strict"])
    assert [note for note in kept.notes("advice") if key in note and "at boot" in note]
    taken = imported(source, POLICY, flags=TAKE_OVER)
    [note] = taken.notes("left")
    assert key in note
    assert [each.report.count("only until it reboots") for each in (kept, taken)] == [1, 0]


def test_a_node_state_shows_a_policy_that_is_missing():
    groups = [{"resourceName": name, "policyName": f"for-{name}"} for name in "pq"]
    state = custom("SriovNetworkNodeState", NODE, interfaces=[{"vfGroups": groups}])
    [note] = imported(POLICY, state, custom("SriovNetworkNodePolicy", "default")).notes("left")
    assert "openshift.io/q" in note and "for-q" in note


# Nodes


def affinity(*racks):
    term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": list(racks)}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


IN_MAP = config_map("dp", {"config.json": SRIOV})
ONLY_RACK_A = {
    "policy": [policy("a", nicSelector=on("ens1f0"), nodeSelector={"rack": "a"})],
    "operator": [
        policy("a", nicSelector=on("ens1f0")),
        custom("SriovOperatorConfig", "default", configDaemonNodeSelector={"rack": "a"}),
    ],
    "daemon set": [IN_MAP, runs("dp", nodeSelector={"rack": "a", "beta.kubernetes.io/arch": "z"})],
    "both forms": [
        IN_MAP,
        runs("dp", nodeSelector={"rack": "a"}, affinity={"nodeAffinity": affinity("a", "b")}),
    ],
    "cluster policy": [nvidia(sriov_config=SRIOV, nodeAffinity=affinity("a", "c")), IN_MAP],
    "node policy": [nvidia("NicNodePolicy", sriov_config=SRIOV, nodeSelector={"rack": "a"})],
    "bare copy": [SRIOV, IN_MAP, runs("dp", nodeSelector={"rack": "a"})],
}


@pytest.mark.hardware(cards=1)
def test_a_pool_stays_on_its_nodes(offered_on):
    for name, source in ONLY_RACK_A.items():
        config = imported(*source, flags=["--strict"]).config
        assert list(offered_on(config, rack="a").values()) == [vfs("ens1f0")], name
        assert offered_on(config, rack="b") == {}, name


BY_NODE = {
    "other": sriov(p=on("ens1f1"), cloud={"pciAddresses": ["0000:3b:00.3"]}),
    NODE: sriov(p=on("ens1f1"), cloud={"pciAddresses": ["0000:3b:00.2"]}),
    "twin": sriov(p=on("ens1f1"), cloud={"pciAddresses": ["0000:3b:00.2"]}),
    "idle": {"resourceList": None},
}
BY_NODE["other"]["resourceList"][0] |= {"SelectorObjs": None}  # as the operator writes them
BY_NODE["other"]["resourceList"][0]["selectors"] |= {"IsRdma": False, "NeedVhostNet": False}


@pytest.mark.hardware(cards=1)
@pytest.mark.parametrize(
    ("name", "prefix"), [("device-plugin-config", "openshift.io"), ("dp", "intel.com")]
)
def test_a_config_map_with_an_entry_for_each_node(offered_on, name, prefix):
    config = imported(config_map(name, BY_NODE), flags=["--strict"]).config
    assert len(config["groups"]) == 4
    assert offered_on(config) == {f"{prefix}/p": vfs("ens1f1"), f"{prefix}/cloud": {"ens1f0v0"}}


@pytest.mark.hardware(cards=1)
def test_policies_win_over_that_map_unless_only_it_knows_their_devices(offered_on):
    cloud = policy("cloud", nicSelector={"netFilter": "openstack/NetworkID:1"})
    narrow = policy("p", nicSelector=on("ens1f1#0-0"))
    result = imported(
        config_map("device-plugin-config", BY_NODE), cloud, narrow, flags=["--strict"]
    )
    assert resources(result).count("openshift.io/p") == 1
    assert offered_on(result.config) == {
        "openshift.io/p": {"ens1f1v0"},
        "openshift.io/cloud": {"ens1f0v0"},
    }
    assert "device-plugin-config" in imported(cloud).notes("left")[0]


# Prefixes

PREFIX = ["--resource-prefix", "x.io"]
OPERATOR_ENV = [{"name": "RESOURCE_PREFIX", "value": "nvidia.com"}]
USES_P = attachment({"type": "sriov"}, "nvidia.com/p")


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        ([POLICY, SRIOV, RDMA], [], ["openshift.io/p", "intel.com/a", "rdma/s"]),
        ([POLICY, SRIOV, RDMA], PREFIX, ["x.io/p", "x.io/a", "rdma/s"]),
        ([RDMA], PREFIX, ["x.io/s"]),
        (
            [POLICY, SRIOV, RDMA],
            ["--operator-prefix=o.io", "--rdma-prefix=r.io"],
            ["o.io/p", "intel.com/a", "r.io/s"],
        ),
        (
            [POLICY, nvidia(sriov_config=SRIOV, rdma_config=RDMA)],
            PREFIX,
            ["x.io/p", "intel.com/a", "rdma/s"],
        ),
        ([IN_MAP, POLICY, runs("dp", "--resource-prefix=d.io")], [], ["openshift.io/p", "d.io/a"]),
        ([SRIOV, runs("dp", "-resource-prefix", "d.io")], [], ["d.io/a"]),
        ([IN_MAP, runs("dp", "sriovdp --resource-prefix 'd.io' -v")], [], ["d.io/a"]),
        ([IN_MAP, runs("dp", "--resource-prefix=d.io")], PREFIX, ["x.io/a"]),
        (
            [IN_MAP, runs("dp"), runs("other", "--resource-prefix=d.io", mounts="other")],
            [],
            ["intel.com/a"],
        ),
        (
            [POLICY, SRIOV, runs("sriov-device-plugin", "--resource-prefix=d.io")],
            [],
            ["d.io/p", "intel.com/a"],
        ),
        (
            [POLICY, runs("my-sriov-operator", kind="Deployment", env=OPERATOR_ENV)],
            [],
            ["nvidia.com/p"],
        ),
        ([POLICY, policy("q", nicSelector=on("x")), USES_P], [], ["nvidia.com/p", "nvidia.com/q"]),
        ([POLICY, {"kind": "Node", "status": {"allocatable": {"n.io/p": "2"}}}], [], ["n.io/p"]),
        ([POLICY, USES_P, attachment({"type": "sriov"}, "b.io/p", "b")], [], ["openshift.io/p"]),
        (
            [POLICY, sriov(p={}), attachment({"type": "sriov"}, "intel.com/p")],
            [],
            ["openshift.io/p", "intel.com/p"],
        ),
    ],
)
def test_each_source_has_its_own_prefix(source, flags, expected):
    assert resources(imported(*source, flags=flags)) == expected


# Pools


@pytest.mark.parametrize(
    ("pool", "reason"),
    [
        ({"selectors": ["ens1f0"]}, "wrong type"),
        ({"selectors": {"isRdma": "true"}}, "wrong type"),
        ({"selectors": {"ddpProfiles": "GTP"}}, "wrong type"),
        ({"selectors": {"vendors": {"15b3": True}}}, "none of its selectors"),
        ({"rootDevices": ["3b:00.0"], "sriovMode": True}, "has no selectors"),
        ({"deviceType": "netdevice", "selectors": {}}, "neither netDevice nor"),
        ({"deviceType": "accelerator", "selectors": {}}, "keep the device plugin"),
        ({"resourceName": None, "selectors": {}}, "has no resourceName"),
        ({"resourcePrefix": "Not A Domain", "selectors": {}}, "resourceName"),
    ],
)
def test_an_odd_pool_offers_nothing_and_the_rest_is_imported(pool, reason):
    result = imported({"resourceList": [{"resourceName": "odd"} | pool, *SRIOV["resourceList"]]})
    assert resources(result) == ["intel.com/a"]
    [note] = result.notes("left")
    assert reason in note


@pytest.mark.parametrize(
    ("selector", "reason"),
    [
        ({"ddpProfiles": ["GTP"]}, "put the pfNames of the NICs with that profile"),
        ({"vdpaType": "vhost"}, "keep the device plugin"),
        ({"drivers": ["igb_uio"]}, "no /dev/uio"),
        ({"vendors": ["15b3"], "colour": "red"}, "selectors.colour is not carried over"),
    ],
)
def test_a_loss_has_its_reason(selector, reason):
    [note] = imported(sriov(a=selector)).notes("left")
    assert reason in note


@pytest.mark.hardware(cards=1)
@pytest.mark.parametrize(
    ("selectors", "kind"),
    [
        ({"ifNames": ["ens1f0", "ens1f1"]}, "advice"),
        ({"deviceIDs": ["101d"]}, "left"),
        ({"vendors": ["15b3"]}, "left"),
    ],
)
def test_a_pool_of_all_a_vendors_functions_leaves_the_shared_pfs(hardware, selectors, kind):
    pools = sriov(first=on("ens1f1"), dpdk={"drivers": ["vfio-pci"]}, a={"vendors": ["15b3"]})
    result = imported(nvidia(sriov_config=pools, rdma_config=shared(**selectors)))
    assert offered(hardware, result.config) == {
        "intel.com/first": vfs("ens1f1"),
        "intel.com/a": vfs("ens1f0"),
        "rdma/s": {"ens1f0", "ens1f1"},
    }
    assert "a PF that group a selects too is now this pool's" in "".join(result.notes(kind))
    assert "group dpdk" not in result.report


@pytest.mark.hardware(cards=1, vfs=0)
@pytest.mark.parametrize(
    ("first", "expected", "kind"),
    [
        ({"vendors": ["15b3"]}, {"rdma/a": {"ens1f0"}, "rdma/b": {"ens1f1"}}, "advice"),
        ({"ifNames": ["ens1f0", "ens1f1"]}, {"rdma/a": {"ens1f0", "ens1f1"}}, "left"),
    ],
)
def test_of_two_shared_pools_the_more_precise_has_a_nic(hardware, first, expected, kind):
    result = imported(shared("a", **first), shared("b", ifNames=["ens1f1"]))
    assert offered(hardware, result.config) == expected
    assert "one group only" in "".join(result.notes(kind))
    assert result.report.count("set its NICs' links up") == 1


@pytest.mark.parametrize("nodes, meet", [({"rack": "b"}, False), ({"row": "1"}, True)])
def test_shared_pools_are_rivals_unless_their_nodes_surely_differ(nodes, meet):
    result = imported(
        nvidia(
            "NicNodePolicy",
            "a",
            rdma_config=shared("a", vendors=["15b3"]),
            nodeSelector={"rack": "a"},
        ),
        nvidia("NicNodePolicy", "b", rdma_config=shared("b", vendors=["15b3"]), nodeSelector=nodes),
    )
    assert ("one group only" in "".join(result.notes("left"))) == meet


@pytest.mark.parametrize("term", [{}, {"matchExpressions": []}])
def test_a_term_that_matches_no_node_does_not_get_the_plugins_labels(term):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    plugin = runs("dp", nodeSelector={"rack": "a"}, affinity={"nodeAffinity": required})
    assert "rack" not in json.dumps(imported(IN_MAP, plugin, POLICY).config)


def test_nvidias_operator_stays_for_the_driver():
    source = nvidia(
        rdma_config=RDMA, ofedDriver={"image": "doca"}, tolerations=[], newPart={"a": 1}
    )
    result = imported(source, config_map("rdma-devices", {"config.json": RDMA}))
    assert resources(result) == ["rdma/s"]
    assert "ofedDriver: keep the operator" in result.notes("advice")[0]
    [note] = result.notes("left")
    assert "spec.newPart" in note


def test_the_topology_manager_is_mentioned_once_where_it_applied():
    def mentions(*source):
        return imported(*source).report.count("Topology Manager")

    pool = SRIOV["resourceList"][0] | {"excludeTopology": True}
    without = policy("p", nicSelector=on("ens1f1"), excludeTopology=True)
    assert mentions(SRIOV, POLICY) == 1
    assert mentions({"resourceList": [pool]}, without, RDMA) == 0


def test_a_policy_of_the_other_dra_driver(hardware):
    group = "sriovnetwork.k8snetworkplumbingwg.io/v1alpha1"
    named = custom("DeviceAttributes", "n", group, attributes={RESOURCE: {"string": "fast"}})
    named["metadata"]["labels"] = {"pool": "fast"}
    first = {
        "deviceAttributesSelector": {"matchLabels": {"pool": "fast"}},
        "resourceFilters": [{"pfNames": ["ens1f0"]}, {"pfPciAddresses": ["0000:d8:00.1"]}],
    }
    rest = custom("SriovResourcePolicy", "rest", group, configs=[{"resourceFilters": 1}, {}])
    source = rest, named, custom("SriovResourcePolicy", "a", group, configs=[first])
    result = imported(*source, attachment({"type": "sriov"}, "fast"))
    assert offered(hardware, result.config) == {
        "nic.dra/fast": vfs("ens1f0", "ens2f1"),
        "nic.dra/rest-2": vfs("ens1f1", "ens2f0"),
    }
    assert "nic.dra/fast" in result.classes[-1]["spec"]["selectors"][0]["cel"]["expression"]


def test_other_projects_pools_and_policies():
    marks = ("resourceList", "configList", "NodePolicy", "NicClusterPolicy", "SriovResourcePolicy")
    files = sorted((SHARED / "import/public").glob("*.y*ml"))
    files = [path for path in files if any(mark in path.read_text() for mark in marks)]
    if not files:
        pytest.skip("the public samples are not here")
    for path in files:
        done = run(NICDRA, "import", path)
        assert next(yaml.safe_load_all(done.stdout))["groups"], path.name
        assert "is not carried over\n" not in done.stderr, path.name
