"""The manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), *PROJECT.glob("results/*.md")]
SOURCES = ["conf", "decoders", "dllm_bench", "graders", "notebooks", "scripts", "tasks"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(PROJECT)))
def test_every_link_has_its_file_and_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_code_names_only_pages_that_exist():
    files = [file for folder in SOURCES for file in (PROJECT / folder).rglob("*")]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".yaml", ".ipynb", ".sh")]
    named = set(re.findall(r"\b(?:docs|results)/[\w-]+\.md", "\n".join(texts)))
    assert named
    assert not [name for name in named if not (PROJECT / name).exists()]
