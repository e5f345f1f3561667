"""The Python examples in the README and the docs run, and their links lead somewhere."""

import re
import shutil

import pytest

from tests.engines import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n)?```python\n(.*?)```", re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_of([page for page in PAGES if BLOCK.search(page.read_text())])
def test_the_examples_run_on_direct_runner_or_the_engine_that_they_name(
    page, tmp_path, monkeypatch, no_network
):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for not_run, code in BLOCK.findall(page.read_text()):
        compiled = compile(code, page.name, "exec")
        if not not_run:
            exec(compiled, names)


@each_of(PAGES)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
