"""What holds for every page of the manual."""

import re

import pytest
from harness import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[bdt]*/README.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_its_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text().partition("\n## Manual")[2]))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_page_gives_the_true_limit_of_an_images_side():
    limit = int(re.search(r"PIRUN_MAX_IMAGE_SIDE (\d+)", (ROOT / "include/pirun.h").read_text())[1])
    stated = {number for page in PAGES for number in re.findall(r"(\d+,\d+)\s+pixels\s+a\s+side", prose(page))}
    assert stated == {f"{limit:,}"}
