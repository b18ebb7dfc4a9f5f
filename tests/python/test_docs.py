"""The manual's code runs."""

import re

import pytest

import manual

PAGES = sorted([*manual.DOCS.glob("*.md"), *manual.ROOT.glob("README.md")])


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [p for p in PAGES if manual.blocks(p, "python")], ids=name_of)
def test_a_pages_python_runs_and_prints_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    manual.run(page)
    printed = capsys.readouterr().out
    for shown in re.findall(r"^```python\n[^`]*```\n\n```text\n([^`]*)", page.read_text(), re.M):
        assert shown in printed
