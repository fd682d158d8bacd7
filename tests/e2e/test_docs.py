"""The manual points only at things that exist, and its tutorial shows what really happens."""

import json
import re

import pytest
import yaml

from lab import slices, wire
from lab.claims import Claim
from lab.netns import HOST
from lab.plugin import SERVICES, call
from lab.util import ROOT, wait_for

PATTERNS = ("*.md", "manifests/*.md", "examples/*/*.md", "docs/*.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]

TUTORIAL = (ROOT / "docs/walkthrough.md").read_text()
EXCERPTS = re.findall(r"^```c\n(.*?)^```", TUTORIAL, re.M | re.S)
SAMPLE = r"^(?:<!-- sample: (\w+) -->\n)?```(json|yaml)\n(.*?)^```"
# These differ from one run to the next, so only their presence is compared.
VARYING = {"bootId", "crc32", "hardwareAddress", "mac"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", ["walkthrough.md", "architecture.md", "extending.md"])
def test_the_page_names_real_code(page):
    text = (ROOT / "docs" / page).read_text()
    places = re.findall(r"(?:`(\w+)`\s+of\s+)?`(\w+/[\w/]+\.(?:c|h|proto|py))`", text)
    assert len(places) > 10
    for function, path in places:
        source = (ROOT / path).read_text()
        assert not function or re.search(rf"^\w.*\b{function}\(", source, re.MULTILINE), function


def test_the_architecture_has_each_folder_thread_and_lock():
    page = (ROOT / "docs/architecture.md").read_text()
    layers = (ROOT / "scripts/check-includes").read_text().partition("library_home")[0]
    folders = re.findall(r"^\t\[([\w/]+)\]=", layers, re.M)
    code = "".join(file.read_text() for each in folders for file in (ROOT / each).glob("*.c"))
    threads = re.findall(r'(?:thread_start|task_start|workers_new)\("([\w-]+)"', code)
    assert len(folders) > 10 and len(threads) > 10
    names = [*(f"{each}/" for each in folders), *threads]
    assert [name for name in names if f"`{name}`" not in page] == []

    locks = re.findall(r"^\t(LOCK_\w+),", (ROOT / "state/locks.h").read_text(), re.M)
    assert re.findall(r"^\| `(LOCK_\w+)`", page, re.M) == locks


def test_the_manual_has_each_attribute():
    table = (ROOT / "plugin/model/attribute_table.h").read_text()
    names, page = re.findall(r'ROW\("(.*?)"', table), (ROOT / "docs/devices.md").read_text()
    assert "pciAddress" in names
    assert [name for name in names if f"`{name}`" not in page] == []


def unindented(text):
    return "".join(f"\n{line.strip()}" for line in text.strip().splitlines()) + "\n"


@pytest.mark.parametrize("excerpt", EXCERPTS, ids=lambda text: text.split()[1])
def test_the_tutorials_excerpt_is_in_its_file(excerpt):
    """Its first line is "// PATH", and a line "..." stands for any number of lines."""
    heading, _, code = excerpt.partition("\n")
    rest = unindented((ROOT / heading.removeprefix("// ")).read_text())
    for part in map(unindented, re.split(r"^\s*\.\.\.$", code, flags=re.M)):
        assert part in rest, f"{heading} does not go on with:{part}"
        rest = "\n" + rest.partition(part)[2]


def differences(shown, real, path):
    """Return where a sample is not a part of the real thing. It may leave out keys and items."""
    if isinstance(shown, dict) and shown and isinstance(real, dict):
        found = [f"{path} has no {key}" for key in shown if key not in real]
        for key in shown.keys() & real.keys() - VARYING:
            found += differences(shown[key], real[key], f"{path}.{key}")
        return found
    if isinstance(shown, list) and shown and isinstance(real, list) and real:
        nearest = (min((differences(a, b, f"{path}[]") for b in real), key=len) for a in shown)
        return [line for each in nearest for line in each]
    return [] if shown == real else [f"{path} is {real!r}, not {shown!r}"]


def test_the_tutorials_samples_are_what_a_run_gives(daemon, plugin, kube, pods, hardware):
    blocks = re.findall(SAMPLE, TUTORIAL, re.M | re.S)
    samples = {name: (language, text) for name, language, text in blocks}
    assert len(samples) == len(blocks)

    daemon.start()
    slices.wait_published(kube, (vf.name for vf in hardware.vfs))
    real = {"slice": slices.slices(kube)[0], "info": plugin.get_info()}
    for obj in yaml.safe_load_all(samples.pop("manifest")[1]):
        kube.create(obj)
    pod = pods["trainer"].wait_running()
    assert re.search(r"mtu 9000 .* 192.0.2.7/24", pod.sh("ip address show net1"), re.S)

    def attached():
        claim = kube.get("ResourceClaim", "fast")
        return claim if "'Attached'" in str(claim["status"]) else None

    real["claim"] = real["status"] = wait_for(attached, "the claim's status")
    uid = real["claim"]["metadata"]["uid"]
    real["request"] = {"claims": [Claim("fast", kube.namespace, uid).on_wire()]}

    def ask(method, reply):
        request = wire.encode("ClaimsRequest", real["request"])
        answer = wire.decode(reply, call(daemon.socket, SERVICES["v1"] + method, request))
        return {"claims": {entry["key"]: entry["value"] for entry in answer["claims"]}}

    real["reply"] = ask("NodePrepareResources", "PrepareResponse")
    [real["record"]] = (json.loads(path.read_text()) for path in daemon.records())
    [real["spec"]] = daemon.specs()
    pod.delete()
    assert HOST.links()["ens1f0v0"]["mtu"] == 1500
    real["unprepared"] = ask("NodeUnprepareResources", "UnprepareResponse")

    assert sorted(samples) == sorted(real), "each block needs its <!-- sample: NAME -->"
    shown_uid = json.loads(samples["request"][1])["claims"][0]["uid"]
    found = []
    for name, (language, text) in samples.items():
        text = text.replace(shown_uid, uid).replace('"default"', f'"{kube.namespace}"')
        shown = json.loads(text) if language == "json" else yaml.safe_load(text)
        found += differences(shown, real[name], name)
    assert found == []
