"""What the chart renders, and that the other manifests agree with it. These need no cluster."""

import json
import uuid

import pytest
import yaml

from lab import manifests, tools
from lab.kind.chart import CHART, HELM, NO_HELM, has_helm
from lab.util import BUILD, ROOT, run

pytestmark = pytest.mark.skipif(not has_helm(), reason=NO_HELM)


def template(release, values, check=True):
    flags = ["--namespace=nicdra", f"--kube-version={release}", "--no-hooks", "--values=-"]
    return run(HELM, "template", "nicdra", CHART, *flags, input=json.dumps(values), check=check)


def by_name(objects):
    return {(each["kind"], each["metadata"]["name"]): each for each in objects if each}


def render(release=tools.MAIN, **values):
    return by_name(yaml.safe_load_all(template(release, values).stdout))


def daemon_set(release=tools.MAIN, **values):
    return render(release, **values)["DaemonSet", "nicdra"]["spec"]


def variables(spec):
    (container,) = spec["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in container["env"]}


def test_chart_passes_helms_lint():
    assert "0 chart(s) failed" in run(HELM, "lint", "--strict", CHART).stdout


def test_chart_has_the_programs_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = run(BUILD / "nicdra", "--version").stdout.split()[1]
    assert (chart["version"], chart["appVersion"]) == (version, version)


def test_plain_yaml_is_current():
    shipped = (manifests.FOLDER / "install/nicdra.yaml").read_text()
    assert shipped == run(ROOT / "packaging/plain-yaml").stdout, "run `make manifests`"


@pytest.mark.parametrize("release", ["1.30", "1.31", "1.32", "1.34", "1.37"])
def test_rbac_and_classes_are_those_in_manifests(release):
    kinds = ("ClusterRole", "ServiceAccount", "DeviceClass", "ResourceClass")
    shipped = by_name(
        manifests.load("rbac.yaml", release) + manifests.load("classes.yaml", release)
    )
    del shipped["Namespace", "nicdra"]
    assert {key: obj for key, obj in render(release).items() if key[0].startswith(kinds)} == shipped


@pytest.mark.parametrize(
    ("release", "values", "overlaps"),
    [
        ("1.32", {}, False),
        ("1.33", {}, True),
        ("1.33.4-eks-4096722", {}, True),
        ("1.34", {"update": {"overlap": False}}, False),
    ],
)
def test_daemons_overlap_only_where_the_kubelet_allows(release, values, overlaps):
    spec = daemon_set(release, **values)
    expected = {"maxSurge": int(overlaps), "maxUnavailable": int(not overlaps)}
    assert spec["updateStrategy"]["rollingUpdate"] == expected
    assert ("NICDRA_POD_UID" in variables(spec)) == overlaps
    assert "ports" not in spec["template"]["spec"]["containers"][0]


def test_every_variable_is_a_flag_of_the_daemon():
    usage = run(BUILD / "nicdra", "--help").stdout
    names = [name for name in variables(daemon_set(paths={"hook": "/h"})) if "NICDRA_" in name]
    flags = [name.replace("NICDRA", "-").replace("_", "-").lower() for name in names]
    assert "--hook-dir" in flags
    assert [flag for flag in flags if f"{flag} " not in usage] == []


def test_lldp_adds_capabilities_only_while_a_group_uses_it():
    def extras(fields, **values):
        spec = daemon_set(nodeConfig={"groups": [{"name": "a"}, {"name": "b", **fields}]}, **values)
        added = spec["template"]["spec"]["containers"][0]["securityContext"]["capabilities"]["add"]
        return added[3:], variables(spec).get("NICDRA_LLDPD_ROOT")

    for_lldpd = ["SYS_CHROOT", "DAC_OVERRIDE"]
    assert extras({"lldp": False, "expect": {"devices": 8}}) == ([], None)
    assert extras({"lldp": True}, lldp=None) == (["NET_RAW", *for_lldpd], "/proc/1/root")
    assert extras({"lldp": True}, lldp={"listen": False}) == (for_lldpd, "/proc/1/root")
    assert extras({"expect": {"switch": "leaf*"}}, lldp={"lldpd": False}) == (["NET_RAW"], None)


def test_node_folders_have_the_same_path_in_the_pod():
    paths = {"kubelet": "/data/k: 8s", "hook": "/opt/hook"}
    pod = daemon_set(paths=paths, driverName="other.dra")["template"]["spec"]
    on_node = {each["name"]: each["hostPath"]["path"] for each in pod["volumes"][1:]}
    in_pod = {each["name"]: each["mountPath"] for each in pod["containers"][0]["volumeMounts"][1:]}
    assert on_node == in_pod
    assert {"/data/k: 8s/plugins/other.dra", "/opt/hook"} <= set(on_node.values())


def test_privileges_follow_the_values():
    def context(**values):
        return daemon_set(**values)["template"]["spec"]["containers"][0]["securityContext"]

    three = ["NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE"]
    assert "privileged" not in context()
    assert context()["capabilities"] == {"drop": ["ALL"], "add": three}
    assert context(httpPort=80)["capabilities"]["add"] == [*three, "NET_BIND_SERVICE"]
    assert context(privileged=True)["privileged"] is True


def test_values_that_an_earlier_release_lacks_may_be_missing():
    """As they are under `helm upgrade --reuse-values`."""
    assert render(podMonitor=None, openshift=None, purge=None) == render()


@pytest.mark.parametrize(
    ("name", "kubelet", "overlaps"),
    [
        ("k0s", "/var/lib/k0s/kubelet", True),
        ("k3s", "/var/lib/kubelet", True),
        ("microk8s", "/var/snap/microk8s/common/var/lib/kubelet", True),
        ("openshift", "/var/lib/kubelet", True),
    ],
)
def test_a_distributions_values_suit_the_daemon(name, kubelet, overlaps):
    found = variables(daemon_set(**yaml.safe_load((CHART / f"values/{name}.yaml").read_text())))
    assert (found["NICDRA_KUBELET_DIR"], "NICDRA_POD_UID" in found) == (kubelet, overlaps)


@pytest.mark.parametrize(("length", "fits"), [(73, True), (74, False)])
def test_chart_and_daemon_agree_on_the_longest_socket_path(length, fits):
    kubelet = "/".ljust(length, "k")
    done = template(tools.MAIN, {"paths": {"kubelet": kubelet}}, check=False)
    assert (done.returncode == 0, "update.overlap=false" in done.stderr) == (fits, not fits)
    flags = [f"--kubelet-dir={kubelet}", f"--pod-uid={uuid.uuid4()}", "--kubeconfig=/dev/null"]
    refusal = run(BUILD / "nicdra", "run", "--node-name=a", *flags, check=False).stderr
    assert ("is too long" in refusal) != fits


def test_on_openshift_each_pod_may_use_the_constraint_that_it_requires():
    flags = ["--namespace=nicdra", f"--kube-version={tools.MAIN}"]
    flags += [f"--values={CHART}/values/openshift.yaml"]
    found = by_name(yaml.safe_load_all(run(HELM, "template", "nicdra", CHART, *flags).stdout))

    def usable_by(account):
        return [
            name
            for binding in found.values()
            if account in [each["name"] for each in binding.get("subjects", [])]
            for rule in found[binding["roleRef"]["kind"], binding["roleRef"]["name"]]["rules"]
            if (rule["resources"], rule["verbs"]) == (["securitycontextconstraints"], ["use"])
            for name in rule["resourceNames"]
        ]

    daemon, guard = found["DaemonSet", "nicdra"]["spec"]["template"], found["Pod", "nicdra-guard"]
    for pod in (daemon, guard):
        required = pod["metadata"]["annotations"]["openshift.io/required-scc"]
        assert usable_by(pod["spec"]["serviceAccountName"]) == [required]
    assert "runAsUser" not in guard["spec"]["containers"][0]["securityContext"]


@pytest.mark.parametrize(("purge", "more"), [(True, []), ("force", ["--force"])])
def test_purge_replaces_the_daemons_and_removes_the_classes(purge, more):
    found = render(purge=purge)
    spec = found["DaemonSet", "nicdra"]["spec"]
    assert spec["template"]["spec"]["initContainers"][0]["args"] == ["release", "--purge", *more]
    assert spec["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0
    assert [name for kind, name in found if kind == "DeviceClass"] == []


def test_pod_monitor_relabels_as_the_documented_job_does():
    """test_metrics.py gives that job to Prometheus."""
    assert ("PodMonitor", "nicdra") not in render()
    found = render(podMonitor={"enabled": True, "labels": {"release": "p"}, "interval": "1m"})
    monitor = found["PodMonitor", "nicdra"]
    labels = found["DaemonSet", "nicdra"]["spec"]["template"]["metadata"]["labels"]
    (job,) = yaml.safe_load(manifests.code_block("docs/metrics.md", "job_name"))["scrape_configs"]
    rules = [
        {key.replace("_l", "L"): value for key, value in rule.items()}
        for rule in job["relabel_configs"]
        if rule.get("action") != "keep"
    ]
    assert monitor["spec"]["podMetricsEndpoints"] == [
        {"honorLabels": True, "interval": "1m", "relabelings": rules}
    ]
    assert monitor["spec"]["selector"] == {"matchLabels": labels}
    assert labels[monitor["spec"]["jobLabel"]] == job["job_name"]
    assert monitor["metadata"]["labels"]["release"] == "p"


def test_node_config_arrives_unchanged_and_restarts_nothing():
    config = {"groups": [{"name": "on", "select": {"devices": ["1e04"], "pfNames": ["a#0-7"]}}]}
    config["metadataFiles"] = False
    text = render(nodeConfig=config)["ConfigMap", "nicdra"]["data"]["config.yaml"]
    assert yaml.safe_load(text) == {"apiVersion": "nic.dra/v1", "kind": "NodeConfig", **config}
    assert daemon_set(nodeConfig=config) == daemon_set()


def test_classes_can_be_added_and_removed():
    classes = {"vf": None, "plain": {"rdma": False, "extendedResourceName": "intel.com/sriov"}}
    found = {key[1]: obj for key, obj in render(classes=classes).items() if key[0] == "DeviceClass"}
    assert set(found) == {"plain.nic.dra", "rdma.nic.dra", "rdma-vf.nic.dra"}
    spec = found["plain.nic.dra"]["spec"]
    assert spec["extendedResourceName"] == "intel.com/sriov"
    assert ' !device.attributes["nic.dra"].rdma ' in spec["selectors"][0]["cel"]["expression"]


def test_digest_wins_over_tag():
    image = {"repository": "example.com/nicdra", "tag": "1", "digest": "sha256:" + "0" * 64}
    container = daemon_set(image=image)["template"]["spec"]["containers"][0]
    assert container["image"] == f"example.com/nicdra@{image['digest']}"


@pytest.mark.parametrize(
    ("release", "values", "named"),
    [
        ("1.34", {"nodeconfig": {}}, "nodeconfig"),
        ("1.34", {"nodeConfig": {"group": []}}, "group"),
        ("1.34", {"driverName": "a" * 27}, "driverName"),
        ("1.34", {"paths": {"kubelet": "var/lib/kubelet"}}, "kubelet"),
        ("1.34", {"paths": {"cdi": "/run/$(NODE_NAME)"}}, "cdi"),
        ("1.34", {"httpPort": 70000}, "httpPort"),
        ("1.34", {"podMonitor": {"interval": "30"}}, "interval"),
        ("1.34", {"update": {"nodes": 0}}, "nodes"),
        ("1.34", {"classes": {"vf": {"type": "VF"}}}, "type"),
        ("1.33", {"classes": {"vf": {"extendedResourceName": "a.b/c"}}}, "needs Kubernetes 1.34"),
        ("1.29", {}, "kubeVersion"),
    ],
)
def test_wrong_values_are_refused_by_name(release, values, named):
    done = template(release, values, check=False)
    assert done.returncode != 0
    assert named in done.stderr
