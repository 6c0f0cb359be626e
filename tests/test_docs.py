"""The README and the pages under docs/ say what the code does."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import qconv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def command(line):
    return subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/analysis.md", "docs/api.md", "docs/arithmetic.md", "docs/integrations.md", "docs/streams.md"],
)
def test_python_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("block", blocks("README.md", "console"), ids=lambda block: block.split()[2])
def test_the_readme_shows_what_its_commands_print(block):
    line, shown = block.replace("\\\n", "").split("\n", 1)
    printed = command(line.removeprefix("$ ")).stdout
    assert [part for part in shown.split("...\n") if part not in printed] == []


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in qconv.__all__ if not re.search(rf"`(qconv\.)?{name}\b", text)] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_a_heading(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
    assert [(path, name) for path, name in links if name not in anchors(page.parent / (path or page.name))] == []
