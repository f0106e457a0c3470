"""The manual against the product: its references, its links and its policy keys."""

import functools
import re
import subprocess
import sys
from urllib.parse import unquote

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]


def without_blocks(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@functools.cache
def anchors_of(page):
    """Returns those that GitHub gives the headings."""
    anchors = set()
    for heading in re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE):
        slug = re.sub(r"\]\(.*?\)|[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        candidates = [slug, *(f"{slug}-{n}" for n in range(1, len(anchors) + 1))]
        anchors.add(next(anchor for anchor in candidates if anchor not in anchors))
    return anchors


def links_of(page):
    """Yields each relative link as it is written, with its file and its anchor."""
    text = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    for link in re.findall(r"""(?:\]\(|\b(?:src|srcset|href)=")([^)"\s]+)""", text):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = unquote(link).partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def test_every_relative_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in PAGES for link in links_of(page)]
    assert len(links) > len(PAGES)
    broken = [
        f"{page.relative_to(REPOSITORY)}: {link}"
        for page, link, target, anchor in links
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_references_are_those_of_this_build(tmp_path):
    subprocess.run([sys.executable, REPOSITORY / "scripts" / "references.py", tmp_path], check=True)
    for name in "cli.md", "api.md":
        assert (DOCS / "reference" / name).read_text() == (tmp_path / name).read_text(), "run make docs"
