"""The manual's code runs, its links lead somewhere, and it names all that is public.

tests/cpp/manual runs its C++, test_own_ops.py checks the guide's ops, and test_migration.py the
tables of docs/migration.md.
"""

import importlib
import inspect
import re

import pytest

from support import manual

PAGES = sorted([*manual.DOCS.glob("*.md"), *manual.ROOT.glob("*.md")])
in_a_checkout = pytest.mark.skipif(
    manual.IN_A_BUNDLE, reason="a bundle lacks the sources that the pages refer to"
)


def name_of(page):
    return page.name


def prose_of(page):
    return manual.FENCED.sub("", page.read_text())


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose_of(page)))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if manual.blocks(p, "python")], ids=name_of)
def test_a_pages_python_runs_and_prints_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    if "import jax" in page.read_text():
        pytest.importorskip("jax", reason="the page uses JAX")
    monkeypatch.chdir(tmp_path)
    manual.run(page)
    printed = capsys.readouterr().out
    for shown in re.findall(r"^```python\n[^`]*```\n\n```text\n([^`]*)", page.read_text(), re.M):
        assert shown in printed


@in_a_checkout
def test_no_block_of_code_is_left_out_of_the_tests():
    excerpted = (manual.ROOT / "tests/cpp/manual/CMakeLists.txt").read_text()
    for page in PAGES:
        languages = {language for language, _ in manual.FENCED.findall(page.read_text())}
        assert languages <= {"python", "cpp", "sh", "cmake", "text", ""}, page.name
        assert "cpp" not in languages or f"excerpt({page.stem} " in excerpted, page.name


@in_a_checkout
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@in_a_checkout
def test_the_readme_links_to_every_page():
    linked = {manual.ROOT / path for path, _ in links_of(manual.ROOT / "README.md")}
    assert set(manual.DOCS.glob("*.md")) - linked == set()


@pytest.mark.parametrize("module", ["detfuse", "detfuse.ops", "detfuse.cuda", "detfuse.torch"])
def test_every_public_name_is_in_the_reference(module):
    linked = {manual.DOCS / path for path, _ in links_of(manual.DOCS / "ops.md") if path}
    pages = linked | {manual.DOCS / f"{x}.md" for x in ("ops", "python", "plans", "accelerate")}
    spans = [span for page in pages for span in re.findall("`(.*?)`", prose_of(page))]
    named = set(re.findall(r"\w+", " ".join(spans)))
    members = vars(importlib.import_module(module))
    public = members.get("__all__") or [
        name for name, value in members.items() if name[0] != "_" and not inspect.ismodule(value)
    ]
    assert set(public) - named == set()
