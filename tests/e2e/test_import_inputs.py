"""`nicdra import` takes files as people have them, and accounts for all that is in them."""

import json
import os
import textwrap

import pytest
import yaml

from lab.daemon import NICDRA
from lab.importing import attachment, imported, policy, sriov
from lab.util import run

POOL = sriov(a={"vendors": ["15b3"]})
CONFIG_MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "pools"},
    "data": {"config.json": json.dumps(POOL, indent=1)},
}
NETWORK = attachment({"type": "sriov", "vlan": 5})
OBJECTS = [CONFIG_MAP, policy("b", nicSelector={"pfNames": ["ens1f0"]}), NETWORK]
PLAIN = yaml.safe_dump_all(OBJECTS)
UNRELATED = """\
# Source: chart/templates/other.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: scripts
  labels: {app: a, app: a}
data:
  run.sh: "if [ -f x ]; then\\n\\t{ y: ]\\nfi"
---
# Source: chart/templates/empty.yaml
---
apiVersion: crd.projectcalico.org/v1
kind: IPPool
metadata: {name: default}
spec: {cidr: 10.244.0.0/16}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec: DEEP
---
""".replace("DEEP", "{properties: " * 60 + "{}" + "}" * 60)


def as_list(items, kind="List", version="v1"):
    return {"apiVersion": version, "kind": kind, "items": items, "metadata": {}}


def attempt(text, *flags):
    return run(NICDRA, "import", *flags, "-", input=text, check=False)


FORMS = {
    "list": yaml.safe_dump(as_list(OBJECTS)),
    "list as JSON": json.dumps(as_list(OBJECTS), indent=4),
    "array": json.dumps(OBJECTS),
    "lists in documents": yaml.safe_dump_all([as_list([]), as_list(None), as_list(OBJECTS)]),
    "list of the API server": yaml.safe_dump_all(
        [
            *OBJECTS[:2],
            as_list(
                [{key: NETWORK[key] for key in ("metadata", "spec")}],
                "NetworkAttachmentDefinitionList",
                NETWORK["apiVersion"],
            ),
        ]
    ),
    "overlapping dumps": f"{PLAIN}---\n{PLAIN}",
    "helm": f"Pulled: example.com/chart:1.0\nDigest: sha256:0\n---\n{UNRELATED}{PLAIN}---\n",
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_makes_no_difference(form):
    done = attempt(FORMS[form], "--strict")
    assert (done.returncode, done.stdout) == (0, attempt(PLAIN).stdout), done.stderr
    assert "net.team" in done.stdout


def test_a_file_that_powershell_has_saved(tmp_path):
    (tmp_path / "dump.yaml").write_text(PLAIN, encoding="utf-16")
    assert run(NICDRA, "import", tmp_path / "dump.yaml").stdout == attempt(PLAIN).stdout


def test_a_key_that_was_not_read_is_named_with_its_file_line_and_object(tmp_path):
    path = tmp_path / "old.yaml"
    text = """\
        apiVersion: k8s.cni.cncf.io/v1
        kind: NetworkAttachmentDefinition
        metadata: {name: a, namespace: lab, annotations: {k8s.v1.cni.cncf.io/resourceName: x.io/a}}
        spec:
          colour: false
          config: |
            {"plugins": [{"type": "sriov", "shape": {"sides": 3}}]}
        extra: ""
        status: {ready: true}
    """
    path.write_text(textwrap.dedent(text))
    report = run(NICDRA, "import", path).stderr.splitlines()
    start = f"nicdra: left: {path}:%d: NetworkAttachmentDefinition lab/a: "
    assert [line for line in report if line.startswith("nicdra: left")] == [
        start % 5 + "spec.colour is not carried over",
        start % 8 + "extra is not carried over",
        start % 6 + "spec.config: plugins[0]: shape is not carried over",
    ]


def paths_of_objects(value, path=()):
    if isinstance(value, dict):
        yield path
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_of_objects(each, (*path, key))


def test_a_strange_key_is_named_wherever_it_stands():
    route = {"dst": "198.51.100.0/24", "gw": "192.0.2.1"}
    ipam = {"type": "host-local", "ranges": [[{"subnet": "192.0.2.0/24"}]], "routes": [route]}
    chain = {"plugins": [{"type": "sriov", "ipam": ipam}, {"type": "tuning"}, {"type": "sbr"}]}
    shared = {
        "configList": [{"resourceName": "s", "rdmaHcaMax": 1, "selectors": {"ifNames": ["x"]}}]
    }
    samples = [(chain, attachment), (POOL, dict), (shared, dict)]
    samples.append((OBJECTS[1]["spec"], lambda spec: OBJECTS[1] | {"spec": spec}))
    for sample, wrap in samples:
        for path in paths_of_objects(sample):
            place = changed = json.loads(json.dumps(sample))
            for step in path:
                place = place[step]
            place["strange"] = 1
            left = imported(sriov(z={}), wrap(changed)).notes("left")
            assert any("strange" in note for note in left), (sample, path)


def test_one_odd_object_leaves_the_rest_and_the_summary_counts_each():
    broken = attachment({}, name="broken")
    broken["spec"]["config"] = '{\n"type": "sriov"\n"vlan": 5}'
    partly = attachment({"type": "sriov", "colour": "red"}, name="partly")
    novel = {"apiVersion": "mellanox.com/v9", "kind": "Novelty", "metadata": {"name": "x"}}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "x"}}
    objects = broken, CONFIG_MAP, novel, partly, service, NETWORK
    result = imported(*objects)

    names = [each["metadata"]["name"] for each in result.classes]
    assert names == ["a.intel.com", "partly.team", "net.team"]
    assert "team/broken: spec.config: broken JSON in its line 3: '}' expected" in result.report
    assert result.notes("summary") == [
        "skipped as unrelated: 1 Service",
        "carried over: 1 ConfigMap, 1 NetworkAttachmentDefinition",
        "left in part: 1 NetworkAttachmentDefinition",
        "left: 1 NetworkAttachmentDefinition, 1 Novelty",
    ]

    strict = attempt(yaml.safe_dump_all(objects), "--strict")
    assert (strict.returncode, strict.stdout) == (2, "")
    assert strict.stderr.startswith(result.report)
    assert "--strict: 3 of the objects" in strict.stderr


def test_of_a_repeated_key_the_last_counts_and_a_note_says_so():
    text = yaml.safe_dump(OBJECTS[1]) + "  resourceName: c\n"
    result = imported(text=text)
    assert result.config["groups"][0]["resourceName"] == "openshift.io/c"
    assert "spec.resourceName is in line 10 too" in result.notes("changed")[0]


def test_objects_that_name_no_namespace_are_in_the_one_of_the_flag():
    bare = attachment({"type": "sriov"}, name="bare")
    del bare["metadata"]["namespace"]
    for flags, name in (((), "bare.default"), (("-n", "shop"), "bare.shop")):
        classes = imported(bare, NETWORK, flags=flags).classes
        assert [each["metadata"]["name"] for each in classes] == [name, "net.team"]
    assert "not a namespace's name" in attempt(PLAIN, "-n", "Shop/1").stderr


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
BROKEN = {
    "indentation": (
        "kind: A\n---\nkind: B\nspec:\n  a: 1\n b: 2\n",
        ":6: did not find expected key",
    ),
    "joined lists": (2 * "apiVersion: v1\nitems: []\nkind: List\n", ":5: items is in line 2 too"),
    "joined objects": (2 * "apiVersion: v1\nkind: Pod\n", ":4: kind is in line 2 too"),
    "template": ("kind: A\nspec:\n  a: {{ .Values.a }}\n", ":3: a key must be text"),
    "cut short": ('{"kind": "List", "items": [\n{"kind": "A"', ":3: did not find expected"),
    "aliases": (BOMB, "past the limit"),
    "depth": ("[" * 200, "deeper than the limit of 128"),
    "nothing": ("# only a comment\n", "found no"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_gets_its_line_and_cause_and_no_output(case, tmp_path):
    text, cause = BROKEN[case]
    done = attempt(text, "--output-dir", tmp_path / "new")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert not (tmp_path / "new").exists()


def test_a_file_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "large.yaml").touch()
    os.truncate(path, 64 * 2**20 + 1)
    done = run(NICDRA, "import", path, check=False)
    assert done.returncode == 2
    assert f"{path} is larger than the limit of 67108864 bytes" in done.stderr


def test_the_parts_are_the_whole_output_in_files_or_one_at_a_time(tmp_path):
    whole = imported(*OBJECTS, flags=["--driver-name", "other.dra"])
    (tmp_path / "workloads.yaml").write_text("kind: FromAnEarlierImport")
    assert attempt(PLAIN, "--driver-name", "other.dra", "--output-dir", tmp_path).stdout == ""
    values = {"nodeConfig": whole.config, "driverName": "other.dra"}
    for part, documents in ("values", [values]), ("classes", whole.classes), ("workloads", []):
        text = (tmp_path / f"{part}.yaml").read_text()
        assert list(yaml.safe_load_all(text)) == documents
        assert attempt(PLAIN, "--driver-name", "other.dra", "--emit", part).stdout == text


def test_control_characters_do_not_reach_the_terminal():
    odd = attachment({"type": "sriov", "\x1b[2J\nkey": 1})
    report = imported(odd, {"kind": "\x1b[2J"}).report
    assert "?[2J?key is not carried over" in report
    assert "\x1b" not in report
