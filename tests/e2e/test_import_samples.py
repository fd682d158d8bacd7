"""What `nicdra import` makes of whole files goes into Helm and kubectl as it is."""

import pytest
import yaml

from lab.daemon import NICDRA
from lab.importing import api_flag
from lab.kind.chart import CHART, HELM, NO_HELM, has_helm
from lab.pods import use_new_namespace
from lab.util import ROOT, SHARED, run

FOLDERS = {"ours": ROOT / "tests/samples/import", "others": SHARED / "import/public"}


def documents(text):
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


@pytest.mark.skipif(not has_helm(), reason=NO_HELM)
@pytest.mark.parametrize("whose", FOLDERS)
def test_each_file_alone_and_all_together(whose, control_plane, kube, tmp_path):
    files = sorted(path for path in FOLDERS[whose].glob("*") if path.suffix != ".md")
    if not files and whose == "others":
        pytest.skip(f"{FOLDERS[whose]} is not here")
    api = api_flag(kube)
    written = {"values": {}, "classes": {}, "workloads": {}}  # A path for each different content.
    for name, inputs in {"all": files, **{path.name: [path] for path in files}}.items():
        run(NICDRA, "import", api, "--output-dir", tmp_path / name, *inputs)
        for part, paths in written.items():
            path = tmp_path / name / f"{part}.yaml"
            paths.setdefault(path.read_text(), path)

    for text, path in written["values"].items():
        flags = [f"--kube-version={kube.release}", "--show-only=templates/config.yaml"]
        [rendered] = documents(run(HELM, "template", CHART, *flags, "--values", path).stdout)
        config = yaml.safe_load(rendered["data"]["config.yaml"])
        assert config.items() >= yaml.safe_load(text)["nodeConfig"].items(), path

    texts = written["classes"] | written["workloads"]
    objects = [each for text in texts for each in documents(text)]
    for namespace in {each["metadata"].get("namespace", "default") for each in objects}:
        use_new_namespace(control_plane, namespace)
    flags = [f"--filename={path}" for text, path in texts.items() if documents(text)]
    done = control_plane.kubectl("create", "--namespace=", "--dry-run=server", *flags)
    assert len(done.stdout.splitlines()) == len(objects) > len(files) / 2
