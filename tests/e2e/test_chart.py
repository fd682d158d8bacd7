"""What the chart renders, and that the other manifests agree with it. These need no cluster."""

import json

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


@pytest.mark.parametrize("release", ["1.30", "1.31", "1.32", "1.34"])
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


def test_node_folders_have_the_same_path_in_the_pod():
    paths = {"kubelet": "/data/k: 8s", "hook": "/opt/hook"}
    pod = daemon_set(paths=paths, driverName="other.dra")["template"]["spec"]
    on_node = {each["name"]: each["hostPath"]["path"] for each in pod["volumes"][1:]}
    in_pod = {each["name"]: each["mountPath"] for each in pod["containers"][0]["volumeMounts"][1:]}
    assert on_node == in_pod
    assert {"/data/k: 8s/plugins/other.dra", "/opt/hook"} <= set(on_node.values())


def test_node_config_arrives_unchanged_and_restarts_nothing():
    config = {"groups": [{"name": "on", "select": {"devices": ["1e04"], "pfNames": ["a#0-7"]}}]}
    text = render(nodeConfig=config)["ConfigMap", "nicdra"]["data"]["config.yaml"]
    assert yaml.safe_load(text) == {"apiVersion": "nic.dra/v1", "kind": "NodeConfig", **config}
    assert daemon_set(nodeConfig=config) == daemon_set()


def test_classes_can_be_added_and_removed():
    classes = {"vf": None, "plain": {"rdma": False, "extendedResourceName": "intel.com/sriov"}}
    found = {key[1]: obj for key, obj in render(classes=classes).items() if key[0] == "DeviceClass"}
    assert set(found) == {"plain.nic.dra", "rdma.nic.dra", "rdma-vf.nic.dra"}
    spec = found["plain.nic.dra"]["spec"]
    assert spec["extendedResourceName"] == "intel.com/sriov"
    assert spec["selectors"][0]["cel"]["expression"].endswith('!device.attributes["nic.dra"].rdma')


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


def test_the_documented_move_brings_the_import_to_the_chart(tmp_path):
    selectors = {"vendors": ["8086"], "devices": ["1e04", "0710"], "pfNames": ["on", "a#0-7"]}
    pools = {"resourceList": [{"resourceName": "a", "selectors": selectors}]}
    plugin = {"type": "sriov", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}
    annotations = {"k8s.v1.cni.cncf.io/resourceName": "intel.com/a"}
    network = {
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": "net", "namespace": "team", "annotations": annotations},
        "spec": {"config": json.dumps(plugin)},
    }
    (tmp_path / "configmap").write_text(json.dumps(pools))
    (tmp_path / "network").write_text(json.dumps(network))
    (tmp_path / "manifests").symlink_to(manifests.FOLDER)
    no_cluster = """
        nicdra() { "$BUILD/nicdra" "$@"; }
        helm() { shift 2; "$0" template --kube-version=1.34 --no-hooks "$@" >installed; }
        kubectl() {
            case $* in
            *" configmap "*) cat configmap ;;
            get*) cat network ;;
            apply*) cp "$3" applied ;;
            esac
        }
    """
    steps = [manifests.code_block("docs/moving.md", each) for each in ("nicdra import", "helm")]
    run("bash", "-ec", no_cluster + "".join(steps), HELM, cwd=tmp_path)

    (config, *classes), installed, applied = (
        list(yaml.safe_load_all((tmp_path / name).read_text()))
        for name in ("new.yaml", "installed", "applied")
    )
    text = by_name(installed)["ConfigMap", "nicdra"]["data"]["config.yaml"]
    assert yaml.safe_load(text) == config
    assert config["groups"][0]["select"][0].items() >= selectors.items()
    assert applied == classes
    assert list(by_name(applied)) == [("DeviceClass", "a.intel.com"), ("DeviceClass", "net.team")]
