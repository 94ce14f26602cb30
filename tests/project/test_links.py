"""The links of the README and of docs/ lead to files and headings that exist."""

import re

import pytest

from tests.harness.checkout import CHECKOUT

README = CHECKOUT / "README.md"
MANUAL = sorted((CHECKOUT / "docs").rglob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each relative link, as its file and its anchor."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [README, CHECKOUT / "CHANGELOG.md", *MANUAL], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in MANUAL} <= {target for target, _ in links(README)}
