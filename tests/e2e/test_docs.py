"""The manual points only at things that exist."""

import re

import pytest

from lab.util import ROOT

PATTERNS = ("*.md", "manifests/*.md", "examples/*/*.md", "docs/*.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]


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


def test_the_walkthrough_names_real_code():
    text = (ROOT / "docs/walkthrough.md").read_text()
    places = re.findall(r"`([\w/]+\.(?:c|h|proto))`(?:: `(\w+)`)?", text)
    assert len(places) > 20
    for path, function in places:
        source = (ROOT / path).read_text()
        assert not function or re.search(rf"^\w.*\b{function}\(", source, re.MULTILINE), function
