"""`nicdra import` on pods and on what makes them. The last tests need a cluster."""

import copy
import json
import re

import pytest
import yaml

from lab import multus, slices, tools
from lab.claims import Request
from lab.importing import api_flag, attachment, imported, policy, shared_pool, sriov
from lab.pods import container
from lab.util import NODE

NETWORKS = "k8s.v1.cni.cncf.io/networks"
A, B, DPDK, HCA = "intel.com/a", "intel.com/b", "intel.com/dpdk", "rdma/hca"
MAC, GUID = "02:00:00:00:00:07", "02:00:00:00:00:00:00:07"
RANGE = {"type": "host-local", "subnet": "192.0.2.0/24"}
BOND = {
    "type": "bond",
    "mode": "active-backup",
    "miimon": "100",
    "failOverMac": 1,
    "linksInContainer": True,
    "links": [{"name": "net1"}, {"name": "net2"}],
}


def cluster(namespace="team"):
    """Returns the pools and networks that the tests' pods use."""
    static = {"capabilities": {"ips": True}, "ipam": {"type": "static"}}
    networks = {
        "n3": (A, {"type": "sriov", "vlan": 3}),
        "n6": (A, {"type": "sriov", "vlan": 6}),
        "left": (A, {"type": "sriov"}),
        "right": (B, {"type": "sriov"}),
        "fast": (DPDK, {"type": "sriov", "vlan": 9}),
        "ranged": (A, {"type": "sriov", "ipam": RANGE | {"routes": [{"dst": "0.0.0.0/0"}]}}),
        "static": (A, {"type": "sriov"} | static),
        "tuned": (A, {"plugins": [{"type": "sriov"}, {"type": "tuning"}]}),
        "ib": (B, {"type": "ib-sriov", "capabilities": {"infinibandGUID": True}}),
        "whole": (B, {"type": "host-device"}),
        "ovs": (A, {"type": "ovs"}),
        "bridge": (None, {"type": "bridge"}),
        "bond": (None, BOND | {"ipam": RANGE | {"subnet": "198.51.100.0/24"}}),
        "tagged": (
            None,
            {"type": "vlan", "master": "bond0", "vlanId": 7, "linkInContainer": True} | static,
        ),
        "child": (None, {"type": "macvlan", "master": "ens2f0"} | static),
        "roce": (HCA, {"type": "macvlan", "master": "ens2f0"}),
    }
    pools = sriov(
        a={"pfNames": ["ens1f0"], "drivers": ["mlx5_core"]},
        b={"pfNames": ["ens2f0"], "isRdma": True},
        dpdk={"drivers": ["vfio-pci"]},
    )
    return [
        pools,
        shared_pool(ifNames=["ens1f0", "ens2f0"]),
        *(
            attachment(config, resource, name, namespace)
            for name, (resource, config) in networks.items()
        ),
    ]


def asking(name="main", **fields):
    """Returns a container; `limits` go into its requests too."""
    limits = fields.pop("limits", None)
    made = container(name, **fields)
    del made["resources"]
    return made | (
        {"resources": {"limits": dict(limits), "requests": dict(limits)}} if limits else {}
    )


def pod(networks=None, *containers, name="web", namespace="team", **spec):
    metadata = {"name": name, "namespace": namespace}
    if networks is not None:
        text = networks if isinstance(networks, str) else json.dumps(networks)
        metadata["annotations"] = {NETWORKS: text}
    spec = {"containers": list(containers) or [asking()], "terminationGracePeriodSeconds": 1} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def controller(kind, of):
    """Returns an object of that kind, which makes pods like `of`."""
    labels = {"app": kind.lower()}
    metadata = {"labels": labels, "annotations": of["metadata"].get("annotations", {})}
    spec = {"template": {"metadata": metadata, "spec": copy.deepcopy(of["spec"])}}
    if kind in ("Job", "CronJob"):
        spec["template"]["spec"]["restartPolicy"] = "Never"
        spec = (
            {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
        )
    elif kind == "ReplicationController":
        spec["selector"] = labels
    else:
        spec["selector"] = {"matchLabels": labels}
    version = {"Job": "batch/v1", "CronJob": "batch/v1", "ReplicationController": "v1"}.get(
        kind, "apps/v1"
    )
    names = {key: of["metadata"][key] for key in ("name", "namespace")}
    return {"apiVersion": version, "kind": kind, "metadata": names, "spec": spec}


KINDS = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "ReplicationController",
    "Job",
    "CronJob",
]


def merged(*configs):
    result = {}
    for config in configs:
        for key, value in config.items():
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


class Rewritten:
    """The import of one workload beside the cluster."""

    def __init__(self, workload, *more, flags=(), base=None):
        self.result = imported(*(cluster() if base is None else base), *more, workload, flags=flags)
        by_kind = {"ResourceClaimTemplate": {}, "ResourceClaimParameters": {}}
        self.objects = []
        for each in self.result.workloads:
            if each["kind"] in by_kind:
                by_kind[each["kind"]][each["metadata"]["name"]] = each
            else:
                self.objects.append(each)
        self.templates, self.parameters = by_kind.values()
        self.about = f" {workload['kind']} "

    @property
    def template(self):
        [found] = self.objects
        spec = found["spec"].get("jobTemplate", found)["spec"]
        return spec.get("template", found)

    @property
    def spec(self):
        return self.template["spec"]

    @property
    def annotation(self):
        return self.template["metadata"].get("annotations", {}).get(NETWORKS)

    def notes(self, kind):
        return "\n".join(each for each in self.result.notes(kind) if self.about in each)

    def container(self, name):
        everyone = self.spec["containers"] + self.spec.get("initContainers", [])
        return next(each for each in everyone if each["name"] == name)

    def claims(self):
        """Returns the devices section of each claim that was added, by the pod's name for it."""
        return {
            each["name"]: self.templates[each["resourceClaimTemplateName"]]["spec"]["spec"][
                "devices"
            ]
            for each in self.spec["resourceClaims"]
            if each["resourceClaimTemplateName"] in self.templates
        }

    def requests(self, name="main"):
        """Returns a container's requests, a list for each claim, as "request=class*count"."""
        claims, result = self.claims(), []
        for each in self.container(name).get("resources", {}).get("claims", []):
            bodies = {r["name"]: r.get("exactly", r) for r in claims[each["name"]]["requests"]}
            result.append(
                [
                    f"{key}={b['deviceClassName']}" + f"*{b.get('count')}" * ("count" in b)
                    for key, b in bodies.items()
                ]
            )
        return result

    def own(self, request):
        """Returns a request's class, and what its claim says."""
        for claim in self.claims().values():
            for each in claim["requests"]:
                if each["name"] == request:
                    said = [
                        c["opaque"]["parameters"]
                        for c in claim.get("config", [])
                        if c["requests"] == [request]
                    ]
                    fields = {
                        key: value
                        for key, value in merged(*said).items()
                        if key not in ("apiVersion", "kind")
                    }
                    return each.get("exactly", each)["deviceClassName"], fields
        raise AssertionError(f"there is no request {request}")

    def settings(self, request):
        """Returns its class's NicConfig with the claim's on top."""
        name, fields = self.own(request)
        return merged(self.result.nic_config(name), fields)


@pytest.mark.parametrize(
    ("networks", "expected"),
    [
        ("n3", {"net1": "n3.team"}),
        (" n3 , team/right ", {"net1": "n3.team", "net2": "right.team"}),
        ("n3@up_0,right", {"up_0": "n3.team", "net2": "right.team"}),
        ("n3,n3", {"net1": "n3.team", "net2": "n3.team"}),
        ("other/n3@x", {"x": "n3.other"}),
        (
            [{"name": "n3", "namespace": "other"}, {"name": "right", "interface": "r"}],
            {"net1": "n3.other", "r": "right.team"},
        ),
        ([{"Name": "n3", "interfaceRequest": "old", "namespace": ""}], {"old": "n3.team"}),
    ],
)
def test_each_network_keeps_the_name_that_multus_gave_it(networks, expected):
    got = Rewritten(pod(networks), attachment({"type": "sriov"}, A, "n3", "other"))
    requests = [each["name"] for claim in got.claims().values() for each in claim["requests"]]
    owns = [got.own(each) for each in requests]
    assert {fields["interface"]["name"]: name for name, fields in owns} == expected
    assert "annotations" not in got.template["metadata"]
    assert not got.notes("left")


@pytest.mark.parametrize(
    "networks",
    [
        "a/b/c",
        "n3@a@b",
        "n3,",
        '{"name": "n3"}',
        '[{"name": "n3"',
        "[null]",
        '[{"name": 3}]',
        ",".join(["n3"] * 65),
    ],
)
def test_an_annotation_that_multus_could_not_read_leaves_only_that_pod_out(networks):
    got = Rewritten(pod(networks), pod("n3", name="sound"))
    assert [each["metadata"]["name"] for each in got.objects] == ["sound"]
    assert "Pod team/web" in got.notes("left")


@pytest.mark.parametrize("kind", ["Pod", *KINDS])
def test_all_else_in_a_workload_stays_as_it_was(kind):
    main = asking(
        limits={A: "1", "cpu": "2", "nvidia.com/gpu": 1}, env=[{"name": "X", "value": "no"}]
    )
    old = pod("n3", main, tolerations=[{"operator": "Exists"}])
    old["metadata"]["annotations"]["kept"] = "010"
    old = old if kind == "Pod" else controller(kind, old)
    got = Rewritten(old)

    assert got.requests() == [["net1=n3.team"]]
    del got.spec["resourceClaims"], got.container("main")["resources"]["claims"]
    got.template["metadata"]["annotations"][NETWORKS] = "n3"
    for each in got.container("main")["resources"].values():
        assert A not in each
        each[A] = "1"
    assert got.objects == [old]


def test_empty_keys_do_not_swallow_the_claims():
    got = Rewritten(pod("n3", asking() | {"resources": None}, resourceClaims=None))
    assert got.requests() == [["net1=n3.team"]]


ONLY_A, ONLY_DPDK = "device.only.a.intel.com", "device.only.dpdk.intel.com"
POOL = ["rdma=hca.rdma"]


@pytest.mark.parametrize(
    ("networks", "limits", "expected"),
    [
        # The injector would have added the resources.
        (
            "n3,right",
            {"main": {}, "side": {}},
            {"main": [["net1=n3.team"], ["net2=right.team"]], "side": []},
        ),
        # One variable lists both devices, so one claim has them.
        ("n3,n6", {"main": {A: 2}}, {"main": [["net1=n3.team", "net2=n6.team"]]}),
        (
            "n3,n6",
            {"one": {A: 1}, "two": {A: "1"}},
            {"one": [["net1=n3.team"]], "two": [["net2=n6.team"]]},
        ),
        ("n3", {"side": {}, "main": {A: 1}}, {"side": [], "main": [["net1=n3.team"]]}),
        ("n3", {"main": {A: 3}}, {"main": [["net1=n3.team", f"device={ONLY_A}*2"]]}),
        (
            None,
            {"one": {DPDK: 2}, "two": {DPDK: 1}},
            {"one": [[f"device={ONLY_DPDK}*2"]], "two": [[f"device-2={ONLY_DPDK}"]]},
        ),
        ("fast", {"main": {DPDK: 1}}, {"main": [["net1=fast.team"]]}),
        (
            None,
            {"one": {HCA: 1}, "two": {HCA: 4}},
            {"one": [POOL], "two": [POOL]},
        ),
        (
            "roce",
            {"main": {HCA: 1}},
            {"main": [["net1=roce.team"], POOL]},
        ),
        (
            "roce",
            {"main": {}},
            {"main": [["net1=roce.team"], POOL]},
        ),
    ],
)
def test_each_container_gets_the_devices_that_it_had(networks, limits, expected):
    got = Rewritten(pod(networks, *(asking(name, limits=each) for name, each in limits.items())))
    assert {name: got.requests(name) for name in limits} == expected
    assert all(set(got.container(name).get("resources", {})) <= {"claims"} for name in limits)
    assert not got.notes("left")


def test_a_device_with_no_network_stays_on_the_host_or_with_vfio():
    old = pod(None, asking(limits={A: 1, B: 1, DPDK: 1}))
    pools = sriov(a={"drivers": ["iavf"]}, dpdk={"drivers": ["vfio-pci"]}, b={"vendors": ["8086"]})
    result = Rewritten(old, base=[pools]).result
    assert result.nic_config(ONLY_A) == {"attach": "none"}
    assert result.nic_config(ONLY_DPDK) == {"attach": "vfio"}
    assert result.nic_config("device.only.b.intel.com") == {"attach": "none", "keepVfio": True}


def test_a_pod_in_the_hosts_network_had_no_networks():
    got = Rewritten(pod("n3", asking(limits={A: 1}), hostNetwork=True))
    assert got.requests() == [[f"device={ONLY_A}"]]


def test_a_shared_pool_that_does_not_name_its_nics_is_no_loss():
    got = Rewritten(pod(None, asking(limits={HCA: 1})), base=[shared_pool(vendors=["15b3"])])
    assert got.requests() == [["rdma=hca.rdma"]]
    assert got.result.config["groups"][0]["bundled"] and not got.notes("left")


N3, N6 = ["net1=n3.team"], ["net2=n6.team"]


@pytest.mark.parametrize(
    ("networks", "init", "limits", "expected", "loss"),
    [
        ("n3", {A: 1}, [{A: 1}], [N3], ""),  # The kubelet lent it the later container's.
        (None, {DPDK: 1}, [{}], [[f"device={ONLY_DPDK}"]], ""),
        ("n3", {}, [{A: 1}], [N3], ""),  # It found the link there.
        ("child", {}, [{}], [["net1=child.team"]], ""),
        ("fast", {}, [{DPDK: 1}], [], ""),
        ("right", {}, [{B: 1}], [], "starts without net1"),  # It had no RDMA device.
        ("n3,n6", {A: 1}, [{A: 2}], [N3 + N6], "gets net2 too"),
        ("n3,n6", {A: 2}, [{A: 1}, {A: 1}], [N3], "does not get net2"),
    ],
)
def test_an_init_container(networks, init, limits, expected, loss):
    containers = [asking(f"c{number}", limits=each) for number, each in enumerate(limits)]
    got = Rewritten(pod(networks, *containers, initContainers=[asking("init", limits=init)]))
    assert got.requests("init") == expected
    assert loss in got.notes("left") if loss else not got.notes("left")


def test_a_privileged_init_container_had_every_device_and_finds_the_links():
    init = asking("init") | {"securityContext": {"privileged": True}}
    got = Rewritten(pod("right,right", asking(limits={B: 2}), initContainers=[init]))
    assert got.requests("init") == got.requests()
    assert "bring net1, net2" in got.notes("changed")
    assert not got.notes("left")


def test_a_sidecar_has_devices_of_its_own():
    sidecar = asking("side", limits={A: 1}, restartPolicy="Always")
    got = Rewritten(pod("n3", asking(limits={A: 1}), initContainers=[sidecar]))
    assert (got.requests("side"), got.requests()) == ([N3], [[f"device={ONLY_A}"]])


@pytest.mark.parametrize(
    ("networks", "limits", "annotation", "kept", "moved"),
    [
        ("n3,bridge", {A: 1}, "bridge@net2", {}, ["net1"]),
        ("right,team/ovs@o,bridge", {A: 1, B: 1}, "team/ovs@o,bridge@net3", {A: 1}, ["net1"]),
        ("ovs,n3", {A: 2}, "ovs@net1", {A: "1"}, ["net2"]),
        ("n3,absent", {A: 1, B: 1}, "absent@net2", {B: 1}, ["net1"]),  # It may need that.
        ("n3@a:b,right", {A: 1, B: 1}, "n3@a:b", {A: 1}, ["net2"]),
        ("left,ovs,bond,right", {A: 2, B: 1}, "left@net1,ovs@net2,bond@net3", {A: 2}, ["net4"]),
        (
            [{"name": "n3"}, {"name": "bridge", "mac": MAC, "portMappings": []}],
            {},
            f'[{{"name":"bridge","mac":"{MAC}","portMappings":[],"interface":"net2"}}]',
            {},
            ["net1"],
        ),
    ],
)
def test_a_network_that_stays_keeps_its_name_and_its_resource(
    networks, limits, annotation, kept, moved
):
    got = Rewritten(pod(networks, asking(limits=limits)))
    resources = got.container("main")["resources"]
    assert got.annotation == annotation
    assert resources.get("limits", {}) == resources.get("requests", {}) == kept
    assert [each.split("=")[0] for claim in got.requests() for each in claim] == moved
    assert "stays with Multus" in got.notes("left")
    assert not Rewritten(got.objects[0]).objects


@pytest.mark.parametrize("limits", [{A: 2}, {}])
def test_a_variable_that_a_resource_still_sets_is_not_set_by_a_claim_too(limits):
    got = Rewritten(pod("ovs,n3", asking(limits=limits)))
    assert got.own("net2")[1]["env"] == []
    assert f"net2 is not in the PCIDEVICE variable of {A}" in got.notes("left")


def test_the_default_network_keeps_its_device():
    old = pod("n3", asking(limits={A: 1, B: 1}))
    old["metadata"]["annotations"]["v1.multus-cni.io/default-network"] = "team/right"
    got = Rewritten(old)
    assert got.template["metadata"]["annotations"] == {
        "v1.multus-cni.io/default-network": "team/right"
    }
    assert got.container("main")["resources"]["limits"] == {B: 1}


def test_a_networks_node_selector_is_put_in_as_the_injector_did():
    network = attachment({"type": "sriov"}, A, "placed")
    network["metadata"]["annotations"]["k8s.v1.cni.cncf.io/nodeSelector"] = "rack = a"
    got = Rewritten(pod("placed", nodeSelector={"os": "linux"}), network)
    assert got.spec["nodeSelector"] == {"os": "linux", "rack": "a"}


DEFAULT = {"destination": "0.0.0.0/0", "gateway": "192.0.2.9"}


@pytest.mark.parametrize(
    ("entry", "path", "value", "in_claim"),
    [
        ({"name": "n3", "mac": MAC}, "vf", {"vlan": 3, "mac": MAC}, False),
        ({"name": "ib", "infiniband-guid": GUID}, "vf.guid", GUID, False),
        ({"name": "child", "mac": MAC}, "interface.mac", MAC, False),
        (
            {"name": "static", "ips": ["192.0.2.7/24"]},
            "interface.addresses",
            ["192.0.2.7/24"],
            True,
        ),
        (
            {"name": "static", "cni-args": {"ips": ["192.0.2.7/24"]}},
            "interface.addresses",
            ["192.0.2.7/24"],
            True,
        ),
        ({"name": "ranged", "ips": ["192.0.2.7"]}, "interface.addresses", ["192.0.2.7/24"], True),
        (
            {"name": "child", "ips": ["192.0.2.7/24"]},
            "interface.addresses",
            ["192.0.2.7/24"],
            False,
        ),
        ({"name": "ranged", "default-route": ["192.0.2.9"]}, "interface.routes", [DEFAULT], True),
        ({"name": "tuned", "cni-args": {"mtu": 1400}}, "interface.mtu", 1400, True),
        ({"name": "tuned", "cni-args": {"promisc": True}}, "interface.promiscuous", True, False),
    ],
)
def test_what_a_pod_asks_for_is_in_its_claim_or_else_in_a_class(entry, path, value, in_claim):
    got = Rewritten(pod([entry]))
    found = got.settings("net1")
    for key in path.split("."):
        found = found[key]
    assert found == value
    assert (got.own("net1")[0] == f"{entry['name']}.team") == in_claim
    assert got.result.config == imported(*cluster()).config
    assert not got.notes("left")


def test_a_default_route_is_taken_from_the_other_networks():
    got = Rewritten(pod([{"name": "ranged"}, {"name": "right", "default-route": ["192.0.2.9"]}]))
    assert got.result.nic_config("ranged.team")["interface"]["routes"]
    assert not got.settings("net1")["interface"].get("routes")
    assert got.settings("net2")["interface"]["routes"] == [DEFAULT]


@pytest.mark.parametrize(
    ("network", "key", "value", "kind"),
    [
        ("whole", "mac", MAC, "advice"),
        ("n3", "infiniband-guid", GUID, "advice"),
        ("n3", "ips", ["192.0.2.7/24"], "advice"),
        ("n3", "deviceID", "0000:3b:00.2", "advice"),
        ("n3", "gateway", ["192.0.2.1"], "advice"),
        ("n3", "cni-args", {"mtu": 1400}, "advice"),
        ("n3", "cni-args", {"unheard": 1}, "left"),
        ("n3", "cni-args", "text", "left"),
        ("n3", "mac", "ff:ff:ff:ff:ff:ff", "left"),
        ("n3", "bandwidth", {"ingressRate": 1}, "left"),
        ("n3", "default-route", ["nowhere"], "left"),
        ("static", "ips", ["nowhere"], "left"),
    ],
)
def test_a_key_that_changes_nothing_is_named(network, key, value, kind):
    got = Rewritten(pod([{"name": network, key: value}]))
    assert got.own("net1") == (f"{network}.team", {"interface": {"name": "net1"}})
    assert f"net1: {key}" in got.notes(kind)
    assert bool(got.notes("left")) == (kind == "left")


@pytest.mark.parametrize(
    "ipam",
    [{"type": "static"}, {"type": "static", "addresses": [{"address": "192.0.2.9/24"}]}, RANGE],
)
def test_a_dpdk_pod_is_told_the_address_that_it_asks_for(ipam):
    config = {"type": "sriov", "capabilities": {"ips": True}, "ipam": ipam}
    asks = pod([{"name": "told", "ips": ["192.0.2.7/24"]}])
    got = Rewritten(asks, attachment(config, DPDK, "told"))
    interface = {"name": "net1", "addresses": ["192.0.2.7/24"]}
    assert got.own("net1") == ("told.team", {"interface": interface})
    assert not got.notes("left")


def test_the_last_default_route_wins_in_whatever_order_the_claims_come():
    routed = {"type": "sriov", "ipam": RANGE | {"routes": [{"dst": "0.0.0.0/0"}]}}
    apart = attachment({"plugins": [routed, {"type": "sbr"}]}, A, "apart")
    got = Rewritten(pod("ranged,ranged,last,apart,n3"), attachment(routed, B, "last"), apart)
    routes = [got.settings(f"net{number}")["interface"]["routes"] for number in (1, 2, 3, 4)]
    assert [route.get("metric") for [route] in routes] == [2, 1, None, None]
    assert not got.notes("left")


def test_a_bonds_ports_are_in_one_claim_and_agree():
    tagged = {"name": "tagged", "ips": ["203.0.113.7/24"]}
    networks = [{"name": "n3"}, {"name": "right"}, {"name": "bond", "interface": "bond0"}, tagged]
    got = Rewritten(pod(networks, asking(limits={A: 1, B: 1})))
    assert [len(claim) for claim in got.requests()] == [2]
    one, two = got.settings("net1"), got.settings("net2")
    assert (one["interface"].pop("name"), two["interface"].pop("name")) == ("net1", "net2")
    assert one["interface"] == two["interface"]
    assert one["interface"]["bond"]["name"] == "bond0"
    assert one["interface"]["pool"]
    [vlan] = one["interface"]["vlans"]
    assert (vlan["id"], vlan["name"], vlan["addresses"]) == (7, "net4", tagged["ips"])
    assert (one["vf"]["vlan"], two.get("vf", {}).get("vlan", 0)) == (3, 0)
    assert not got.notes("left")


def test_a_port_loses_its_own_addresses_aloud():
    got = Rewritten(pod("ranged,right,bond"))
    assert got.settings("net1")["interface"] | {"name": "net2"} == got.settings("net2")["interface"]
    assert got.settings("net1")["interface"]["bond"]["name"] == "net3"
    assert "net1 loses its own pool" in got.notes("left")


@pytest.mark.parametrize(
    ("networks", "flags", "why"),
    [
        ("left,bond", [], "makes its link net2"),
        ("left,child,bond", [], "its port net2"),
        ("left,fast,bond", [], "its port net2"),
        ("fast@bond0,tagged", [], "no VLAN on a link such as bond0"),
        ("left,right,bond", ["--resource-api=v1alpha2"], "its ports differ"),
    ],
)
def test_a_layer_that_cannot_be_made_stays_with_the_links_beneath_it(networks, flags, why):
    got = Rewritten(pod(networks), flags=flags)
    assert not got.objects
    assert why in got.notes("left")


def test_where_a_claim_cannot_mix_classes_a_variable_lists_the_first_network():
    got = Rewritten(pod("n3,n6,n3"), flags=["--resource-api=v1alpha3"])
    assert got.requests() == [["net1=n3.team", "net3=n3.team"], N6]
    assert ["env" in got.own(f"net{number}")[1] for number in (1, 2, 3)] == [False, True, False]
    assert "net2 is not in the PCIDEVICE variable" in got.notes("left")
    assert "1.34.2" in Rewritten(pod("n3,n6")).result.report
    assert "1.34.2" not in Rewritten(pod("n3,right")).result.report


@pytest.mark.parametrize(
    ("networks", "written"),
    [("n3,n6", False), ("roce", False), ("child,roce", False), ("n3,n3,right,child", True)],
)
def test_on_the_oldest_release_two_claims_cannot_draw_on_the_same_devices(networks, written):
    got = Rewritten(pod(networks), flags=["--resource-api=v1alpha2"])
    assert bool(got.objects) == written
    assert ("would give both the same device" in got.notes("left")) != written


def test_more_devices_than_a_claim_holds():
    got = Rewritten(pod(None, asking(limits={DPDK: 33})))
    assert (got.objects, "it needs 33 in one" in got.notes("left")) == ([], True)


def test_claims_that_it_has_stay_and_keep_their_names():
    theirs = {"name": "n3", "resourceClaimTemplateName": "gpu"}
    got = Rewritten(pod("n3", container("main", ["n3"]), resourceClaims=[theirs]))
    assert got.spec["resourceClaims"][0] == theirs
    assert got.container("main")["resources"]["claims"] == [{"name": "n3"}, {"name": "n3-2"}]
    assert list(got.claims()) == ["n3-2"]


def test_a_template_is_named_by_what_is_in_it():
    def template_of(result, name):
        [found] = (each for each in result.objects if each["metadata"]["name"] == name)
        return found["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]

    alone = template_of(Rewritten(pod("n3")), "web")
    others = (
        pod("n3@x", name="other"),
        pod("n3", name="same"),
        pod("team/n3", name="far", namespace="b"),
    )
    many = Rewritten(pod("n3"), *others)
    assert re.fullmatch("n3-[0-9a-f]{12}", alone)
    assert [template_of(many, name) == alone for name in ("web", "same", "far", "other")] == [
        True,
        True,
        True,
        False,
    ]
    written = [
        each["metadata"] for each in many.result.workloads if each["metadata"]["name"] == alone
    ]
    assert sorted(each["namespace"] for each in written) == ["b", "team"]


@pytest.mark.parametrize(("flags", "namespace"), [([], None), (["--namespace=team"], "team")])
def test_a_workload_with_no_namespace_and_its_template_go_into_the_same(flags, namespace):
    old = pod("team/n3")
    del old["metadata"]["namespace"]
    got = Rewritten(old, flags=flags)
    written = [
        *got.objects,
        *(got.templates[each["resourceClaimTemplateName"]] for each in got.spec["resourceClaims"]),
    ]
    assert [each["metadata"].get("namespace") for each in written] == [namespace, namespace]


@pytest.mark.parametrize(
    "old",
    [
        pod(),
        pod(""),
        pod("[]"),
        pod("n3", hostNetwork=True),
        pod(None, asking(limits={"nvidia.com/gpu": 1, A: 0})),
    ],
)
def test_a_workload_that_uses_none_of_it_is_passed_over(old):
    got = Rewritten(old)
    assert not got.objects
    assert "Pod team/web" not in got.result.report


def test_a_resource_name_with_no_prefix_means_the_same_to_the_class_and_the_pod():
    base = [policy("p", nicSelector={"pfNames": ["ens1f0"]}), attachment({"type": "sriov"}, "p")]
    done = Rewritten(pod("net", asking(limits={"openshift.io/p": 1})), base=base)
    assert done.requests() == [["net1=net.team"]]
    assert "pending" not in done.result.report


@pytest.mark.parametrize(
    "name", ["net.ipv4.conf.net1.arp_filter", "net/ipv4/conf/IFNAME/arp_filter"]
)
def test_a_pod_spells_a_sysctl_as_its_network_may(name):
    done = Rewritten(pod([{"name": "tuned", "cni-args": {"sysctl": {name: "1"}}}]))
    assert done.settings("net1")["interface"]["sysctls"] == {"net.ipv4.conf.IFNAME.arp_filter": "1"}
    assert not done.notes("left")


def test_a_pods_sysctl_for_another_link_is_left():
    asked = {"sysctl": {"net.ipv4.conf.net2.arp_filter": "1"}}
    done = Rewritten(pod([{"name": "tuned", "cni-args": asked}]))
    assert "sysctls" not in done.settings("net1")["interface"]
    assert "cni-args.sysctl is not carried over" in done.notes("left")


def owned(obj, kind, name):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": True}
    return merged(obj, {"metadata": {"name": f"{name}-x1", "ownerReferences": [owner]}})


def test_only_the_topmost_owner_is_written():
    old = pod("n3")
    deployment, replicas = (
        controller("Deployment", old),
        owned(controller("ReplicaSet", old), "Deployment", "web"),
    )
    for between in ([replicas], []):
        got = Rewritten(owned(old, "ReplicaSet", "web-x1"), *between, deployment, deployment)
        assert [each["kind"] for each in got.objects] == ["Deployment"]
        assert not got.notes("left")


@pytest.mark.parametrize(
    ("owner", "note"),
    [
        ("StatefulSet", "import that"),
        ("Deployment", "has no template with"),
        ("Node", "a static pod"),
    ],
)
def test_a_pod_whose_owner_is_not_rewritten(owner, note):
    got = Rewritten(owned(pod("n3"), owner, "db"), controller("Deployment", pod(name="db")))
    assert not got.objects
    assert note in got.notes("left")


def test_a_controller_that_an_operator_makes_is_written_with_a_warning():
    database = {"apiVersion": "example.com/v1", "kind": "Database", "metadata": pod()["metadata"]}
    got = Rewritten(owned(controller("StatefulSet", pod("n3")), "Database", "web"), database)
    assert got.requests() == [N3]
    assert "may undo the change" in got.notes("advice")


def test_each_template_of_an_operators_kind_is_rewritten():
    roles = {"Launcher": pod(), "Worker": pod("n3", asking(limits={A: 1})), "Store": pod("right")}
    specs = {
        role: {"template": {key: each[key] for key in ("metadata", "spec")}}
        for role, each in roles.items()
    }
    job = pod(name="train") | {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob"}
    got = Rewritten(
        job | {"spec": {"mpiReplicaSpecs": specs}}, owned(roles["Worker"], "MPIJob", "train")
    )
    [written] = got.objects
    claims = {
        role: [claim["name"] for claim in each["template"]["spec"].get("resourceClaims", [])]
        for role, each in written["spec"]["mpiReplicaSpecs"].items()
    }
    assert claims == {"Launcher": [], "Worker": ["n3"], "Store": ["right"]}


ON_NODE = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-7"]}]}
IN_ZONE = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}


@pytest.mark.parametrize(
    ("terms", "narrowed"),
    [
        ([], [ON_NODE]),
        ([IN_ZONE], [IN_ZONE | ON_NODE]),
        ([{}, IN_ZONE], [{}, IN_ZONE | ON_NODE]),  # An empty term matches no node.
    ],
)
def test_a_node_name_becomes_an_affinity(terms, narrowed):
    def affinity(terms):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        return {"affinity": {"nodeAffinity": required}} if terms else {}

    got = Rewritten(controller("Deployment", pod("n3", nodeName="node-7", **affinity(terms))))
    assert "nodeName" not in got.spec
    assert got.spec["affinity"] == affinity(narrowed)["affinity"]


@pytest.mark.parametrize(
    ("field", "kind"),
    [
        ("metadata.annotations['k8s.v1.cni.cncf.io/network-status']", "left"),
        ("metadata.annotations", "advice"),
    ],
)
def test_what_read_the_annotations_is_told_what_to_read(field, kind):
    volume = {
        "name": "info",
        "downwardAPI": {"items": [{"path": "a", "fieldRef": {"fieldPath": field}}]},
    }
    assert "device.json" in Rewritten(pod("n3", volumes=[volume])).notes(kind)


@pytest.mark.parametrize("key", ["command", "args"])
@pytest.mark.parametrize(
    ("word", "lost"),
    [
        ("-a=$(PCIDEVICE_INTEL_COM_DPDK)", True),
        ("$(PCIDEVICE_INTEL_COM_FEC) $(PCIDEVICE_INTEL_COM_DPDK_INFO)", True),
        ("$PCIDEVICE_INTEL_COM_DPDK", False),
        ("$(PCIDEVICE_INTEL_COM_DPDK_FEC)", False),  # Another resource's, which stays.
    ],
)
def test_the_kubelet_does_not_put_a_claims_variable_into_a_command_line(key, word, lost):
    got = Rewritten(pod("fast", asking(limits={DPDK: 1}) | {key: ["testpmd", word]}))
    assert ("the kubelet does not fill in $(PCIDEVICE" in got.notes("left")) == lost
    assert "no /etc/podnetinfo" in got.result.report


@pytest.mark.parametrize(
    ("pools", "waits"),
    [({"b": {}}, True), ({"a": {"ddpProfiles": ["x"]}}, True), ({"a": {}}, False)],
)
def test_a_workload_whose_resource_is_missing_or_left_out_is_told_that_it_would_wait(pools, waits):
    got = Rewritten(pod("net"), base=[sriov(**pools), attachment({"type": "sriov"})])
    assert got.requests() == [["net1=net.team"]]
    assert (f"pending until a group has the resourceName {A}" in got.notes("advice")) == waits


def test_an_operators_kind_shows_the_prefix_of_the_resources():
    network = policy("rail", networkNamespace="team") | {"kind": "SriovNetwork"}
    del network["spec"]["numVfs"]
    base = [policy("rail", nicSelector={"pfNames": ["ens1f0"]}), network]
    old = pod("rail", asking(limits={"nvidia.com/rail": 1, "nvidia.com/gpu": 8}))
    workers = {"replicaSpecs": {"Worker": controller("Job", old)["spec"]}}
    job = old | {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": workers}

    got = Rewritten(job, base=base, flags=["--strict"])
    [main] = got.objects[0]["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]["containers"]
    assert main["resources"]["limits"] == {"nvidia.com/gpu": 8}
    wrong = Rewritten(job, base=base, flags=["--operator-prefix=openshift.io"])
    assert "it still asks for nvidia.com/rail" in wrong.notes("left")


OLD_DRIVER = "sriovnetwork.k8snetworkplumbingwg.io"


@pytest.mark.parametrize(
    ("networks", "classes", "names", "kind", "note"),
    [
        ("n3,right", [OLD_DRIVER] * 2, ["own"], "changed", "own now has its networks' devices"),
        ("n3", [OLD_DRIVER] * 2, ["own", "n3"], "left", "still asks dra-driver-sriov"),
        ("n3", [OLD_DRIVER, "gpu"], ["own", "n3"], "left", "still asks dra-driver-sriov"),
        ("n3", None, ["own", "n3"], "advice", "if its claim own gave a network its device"),
        ("n3", ["gpu"], ["own", "n3"], "", ""),
    ],
)
def test_a_claim_that_gave_multus_its_devices_is_replaced(networks, classes, names, kind, note):
    requests = [{"exactly": {"deviceClassName": each}} for each in classes or ()]
    template = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "old" if classes else "other", "namespace": "team"},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }
    user = asking("user") | {"resources": {"claims": [{"name": "own"}]}}
    claims = [{"name": "own", "resourceClaimTemplateName": "old"}]
    got = Rewritten(pod(networks, asking(), user, resourceClaims=claims), template)
    assert [each["name"] for each in got.spec["resourceClaims"]] == names
    assert note in got.notes(kind) if kind else not got.notes("advice") + got.notes("left")
    if kind == "changed":
        assert (got.requests(), got.requests("user")) == ([], [[*N3, "net2=right.team"]])


def machine(networks, host_devices=()):
    """Returns a VirtualMachine; `networks` has each interface's network and its own keys."""
    interfaces = [{"name": name} | keys for name, (_, keys) in networks.items()]
    sources = [
        {"name": name} | ({"multus": {"networkName": network}} if network else {"pod": {}})
        for name, (network, _) in networks.items()
    ]
    devices = {"interfaces": interfaces} | (
        {"hostDevices": list(host_devices)} if host_devices else {}
    )
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "metadata": {"name": "vm", "namespace": "team"},
        "spec": {"template": {"spec": {"domain": {"devices": devices}, "networks": sources}}},
    }


def test_a_machines_sriov_interfaces_stay_and_their_networks_name_claims():
    old = machine(
        {
            "pod": (None, {"masquerade": {}}),
            "one": ("fast", {"sriov": {}, "macAddress": MAC}),
            "two": ("team/fast", {"sriov": {}, "bootOrder": 1}),
        }
    )
    got = Rewritten(old)
    assert got.spec["domain"] == old["spec"]["template"]["spec"]["domain"]
    assert got.spec["networks"][1:] == [
        {"name": "one", "resourceClaim": {"claimName": "fast", "requestName": "one"}},
        {"name": "two", "resourceClaim": {"claimName": "fast-2", "requestName": "two"}},
    ]
    assert [got.settings(name)["vf"] for name in ("one", "two")] == [
        {"vlan": 9, "mac": MAC},
        {"vlan": 9},
    ]
    assert (got.settings("one")["attach"], got.settings("one")["env"]) == ("vfio", [])
    assert "NetworkDevicesWithDRA" in got.notes("advice")
    assert not got.notes("left")
    assert not Rewritten(got.objects[0]).objects


def test_beside_a_network_of_multus_a_machines_function_is_a_host_device():
    networks = {
        "one": ("fast", {"sriov": {}, "tag": "t", "bootOrder": 1}),
        "br": ("bridge", {"bridge": {}}),
    }
    others = [{"name": "gpu", "deviceName": "nvidia.com/x"}, {"name": "vf", "deviceName": DPDK}]
    got = Rewritten(machine(networks, others))
    assert got.spec["domain"]["devices"] == {
        "interfaces": [{"name": "br", "bridge": {}}],
        "hostDevices": [
            others[0],
            {"name": "vf", "claimName": "dpdk", "requestName": "device"},
            {"name": "one", "tag": "t", "claimName": "fast", "requestName": "one"},
        ],
    }
    assert got.spec["networks"] == [{"name": "br", "multus": {"networkName": "bridge"}}]
    assert "a host device has no bootOrder" in got.notes("left")
    assert "does not migrate" in got.notes("left")
    assert "HostDevicesWithDRA" in got.notes("advice")


@pytest.mark.parametrize(
    ("network", "flags", "why"),
    [
        ("n3", [], "not bound to vfio"),
        ("absent", [], "does not have"),
        ("fast", ["--resource-api=v1beta1"], "--resource-api v1"),
    ],
)
def test_a_machine_that_stays(network, flags, why):
    got = Rewritten(machine({"one": (network, {"sriov": {}})}), flags=flags)
    assert (got.objects, why in got.notes("left")) == ([], True)


@pytest.mark.parametrize(
    ("network", "binding", "written"), [("fast", "sriov", 1), ("child", "bridge", 0)]
)
def test_a_machines_pod_is_kubevirts_to_write(network, binding, written):
    launcher = pod(network, name="virt-launcher-vm-x")
    owner = {"kind": "VirtualMachineInstance", "name": "vm", "controller": True}
    launcher["metadata"]["ownerReferences"] = [owner]
    got = Rewritten(launcher, machine({"one": (network, {binding: {}})}))
    assert [each["kind"] for each in got.objects] == ["VirtualMachine"] * written
    assert not got.notes("left")


def test_a_dpdk_pod_of_the_operator_passes_strict():
    base = [
        policy("fast", deviceType="vfio-pci", nicSelector={"pfNames": ["ens1f0"]}),
        attachment({"type": "sriov"}, "openshift.io/fast"),
    ]
    got = Rewritten(
        pod("net", asking(limits={"openshift.io/fast": "1"})), base=base, flags=["--strict"]
    )
    assert got.settings("net1")["attach"] == "vfio"


@pytest.fixture
def apply(control_plane, tmp_path):
    """Runs `kubectl apply`, or another verb, on documents."""

    def run(*documents, verb=("apply",)):
        path = tmp_path / "documents.yaml"
        path.write_text(yaml.safe_dump_all(documents))
        control_plane.kubectl(*verb, "--validate=strict", "-f", path)

    return run


@pytest.mark.k8s("1.30", tools.MAIN)
def test_an_api_server_accepts_every_kind(apply, kube):
    space = kube.namespace
    networks = [{"name": "left"}, {"name": "left"}, {"name": "bond"}, {"name": "right", "mac": MAC}]
    old = pod(networks, asking(limits={A: 2, DPDK: 2, HCA: 1}), namespace=space, nodeName="far")
    result = imported(
        *cluster(space), old, *(controller(kind, old) for kind in KINDS), flags=[api_flag(kube)]
    )
    assert {"Pod", *KINDS, "ResourceClaimTemplate"} <= {each["kind"] for each in result.workloads}
    apply(*result.workloads, verb=("create", "--dry-run=server"))


def test_what_was_dumped_can_be_created_again_or_applied(apply, kube):
    space = kube.namespace
    old = pod("n3", asking(limits={A: 1, "cpu": 1}), namespace=space, nodeSelector={"no": "node"})
    bound = merged(old, {"spec": {"nodeName": "far"}})
    bound["metadata"]["annotations"]["k8s.v1.cni.cncf.io/network-status"] = "[]"
    job = merged(controller("Job", old), {"spec": {"suspend": True}})
    deployment = merged(controller("Deployment", old), {"spec": {"replicas": 0}})
    dumped = [kube.create(each) for each in (bound, job, deployment)]
    dumped[0]["spec"]["ephemeralContainers"] = [asking("debug")]
    dumped[0]["spec"]["priority"] = 7
    written = {each["kind"]: each for each in imported(*cluster(space), *dumped).workloads}

    assert written["Pod"]["metadata"] == {"name": "web", "namespace": space}
    assert not {"nodeName", "affinity"} & set(written["Pod"]["spec"])
    anew = [
        merged(written[kind], {"metadata": {"name": "anew"}})
        for kind in ("Pod", "Job", "Deployment")
    ]
    apply(*anew, verb=("create", "--dry-run=server"))

    apply(written["Deployment"])
    live = kube.request("GET", f"/apis/apps/v1/namespaces/{space}/deployments/web")
    template = live["spec"]["template"]
    assert NETWORKS not in template["metadata"].get("annotations", {})
    assert template["spec"]["containers"][0]["resources"] == {
        "claims": [{"name": "n3"}],
        "limits": {"cpu": "1"},
        "requests": {"cpu": "1"},
    }
    kube.request("DELETE", kube.path("Pod", "web"), gracePeriodSeconds=0)


def test_applying_a_dump_removes_what_was_patched_in(apply, control_plane, kube):
    space = kube.namespace
    multus.define_kind(kube, "example.org/v1", "Trainer", "trainers")
    bare, old = (
        merged(controller("StatefulSet", pod(*args, namespace=space)), {"spec": {"replicas": 0}})
        for args in ([], ["n3", asking(limits={A: 1})])
    )
    custom = {"apiVersion": "example.org/v1", "kind": "Trainer"}
    apply(bare, bare | custom)
    for kind in ("StatefulSet", "Trainer"):
        patch = json.dumps({"spec": old["spec"]})
        control_plane.kubectl("patch", "-n", space, kind, "web", "--type=merge", "-p", patch)

    def dump():
        kinds = "StatefulSet,Trainer"
        return json.loads(control_plane.kubectl("get", "-n", space, kinds, "-ojson").stdout)

    apply(*imported(*cluster(space), dump()).workloads)
    templates = [each["spec"]["template"] for each in dump()["items"]]
    assert [each["metadata"].get("annotations", {}) for each in templates] == [{}, {}]
    for [main] in (each["spec"]["containers"] for each in templates):
        assert main["resources"].pop("claims") == [{"name": "n3"}]
        assert not any(any(each.values()) for each in main["resources"].values())


def test_an_older_scheduler_cannot_mix_up_two_networks(daemon, plugin, claims, hardware):
    """It does not say which request a class's config is for."""
    pools = sriov(a={"pfNames": ["ens1f0"], "drivers": ["mlx5_core"]})
    result = imported(pools, attachment({"type": "host-device"}))
    daemon.configure(result.config)
    daemon.start()
    names, config = [vf.name for vf in hardware.pfs[0].vfs], result.nic_config("net.team")
    requests = [Request("a", device_class="net.team"), Request("b", device_class="other.team")]
    claim = claims.allocated(*names, requests=requests, class_config=config)
    assert "the claim uses several classes" in plugin.refusal(claim)


@pytest.mark.k8s("1.30", tools.MAIN)
def test_a_rewritten_pod_runs_with_what_it_had(apply, daemon, kube, pods, hardware, request):
    space = kube.namespace
    second = "n3" if kube.release == "1.30" else "n6"  # There, one claim has one class.
    static = {"type": "sriov", "capabilities": {"ips": True}, "ipam": {"type": "static"}}
    networks = [
        {"name": "n3", "ips": ["192.0.2.7/24"]},
        {"name": second, "ips": ["198.51.100.7/24"]},
    ]
    old = pod(
        networks,
        asking(limits={A: 2}),
        asking("verbs", limits={B: 1}),
        initContainers=[asking("init", command=["ls", "/sys/class/net/net1"])],
        namespace=space,
        nodeName=NODE,
    )
    result = imported(
        sriov(a={"pfNames": ["ens1f0"]}, b={"pfNames": ["ens2f0#0"], "isRdma": True}),
        attachment(static, A, "n3", space),
        attachment({"plugins": [static, {"type": "tuning", "mtu": 1400}]}, A, "n6", space),
        old,
        flags=[api_flag(kube)],
    )
    daemon.configure(result.config)
    daemon.start()
    spare = hardware["ens2f0v0"]
    slices.wait_published(kube, [vf.name for vf in (*hardware.pfs[0].vfs, spare)])
    result.create_classes(kube, request.addfinalizer)
    apply(*result.workloads)

    running = pods["web"].wait_running()
    assert set(running.sh("ls /sys/class/net").split()) == {"lo", "eth0", "net1", "net2"}
    assert "192.0.2.7/24" in running.sh("ip address show net1")
    assert "198.51.100.7/24" in running.sh("ip address show net2")
    mtus = running.sh("cat /sys/class/net/net[12]/mtu").split()
    assert mtus == ["1500", "1400" if second == "n6" else "1500"]
    env = running.env("main", "")
    addresses = [value for key, value in sorted(env.items()) if key.endswith("_PCI_ADDRESS")]
    assert len(addresses) == 2
    assert env["PCIDEVICE_INTEL_COM_A"].split(",") == addresses
    assert "PCIDEVICE_INTEL_COM_B" not in env
    assert running.env("verbs", "PCIDEVICE")["PCIDEVICE_INTEL_COM_B"] == spare.address
    assert (running.rdma_nodes("main"), spare.uverbs in running.rdma_nodes("verbs")) == (
        set(),
        True,
    )
