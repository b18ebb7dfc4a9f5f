"""The manual's code runs, its links lead somewhere, it is short, and it has every public name.

tests/cpp/manual runs its C++, test_own_ops.py checks the guide's ops, and test_migration.py the
migration tables. `./dev docs` builds the site, and fails on any warning.
"""

import importlib
import inspect
import os
import re
import subprocess
from unittest import mock

import pytest

from support import manual
from tools.docs_site import reference

MAX_WORDS = 18_000
README = manual.ROOT / "README.md"
PAGES = sorted([*manual.DOCS.rglob("*.md"), *manual.ROOT.glob("*.md")])
in_a_checkout = pytest.mark.skipif(
    manual.IN_A_BUNDLE, reason="a bundle lacks the sources that the pages refer to"
)


def name_of(page):
    return str(page.relative_to(manual.ROOT))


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
    with mock.patch.dict(os.environ):
        manual.run(page)
    printed = capsys.readouterr().out
    for shown in re.findall(r"^```python\n[^`]*```\n\n```text\n([^`]*)", page.read_text(), re.M):
        # A line of three dots stands for output that the page leaves out.
        for part in re.split(r"^ *\.\.\.\n", shown, flags=re.M):
            assert part in printed


@in_a_checkout
def test_no_block_of_code_is_left_out_of_the_tests():
    excerpted = (manual.ROOT / "tests/cpp/manual/CMakeLists.txt").read_text()
    for page in PAGES:
        languages = {language for language, _ in manual.FENCED.findall(page.read_text())}
        assert languages <= {"python", "cpp", "sh", "cmake", "text", ""}, page.name
        for section in page.read_text().split("\n## "):
            if "```cpp" in section:
                path, heading = page.relative_to(manual.DOCS), section.split("\n")[0]
                assert f'excerpt({path.with_suffix("")} "{heading}" ' in excerpted


@in_a_checkout
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@in_a_checkout
def test_the_readme_links_to_every_page():
    linked = {manual.ROOT / path for path, _ in links_of(README)}
    assert set(manual.DOCS.rglob("*.md")) - linked == set()


@in_a_checkout
def test_the_readme_repeats_what_has_run_on_a_gpu():
    section = (manual.DOCS / "performance.md").read_text().split("## What has run on a GPU\n\n")[1]
    statement = section.split("\n\n")[0]

    def words(text):
        return " ".join(re.sub(r"\]\(.*?\)", "]", text).split())

    assert words(statement) in words(README.read_text())


@in_a_checkout
def test_the_manual_stays_short():
    files = [README, *(path for path in manual.DOCS.rglob("*") if path.is_file())]
    assert sum(len(path.read_text().split()) for path in files) <= MAX_WORDS


@in_a_checkout
def test_the_pages_that_source_files_name_exist():
    found = subprocess.run(
        ["git", "grep", "-ohE", r"docs/[a-z_/]+\.md"],
        cwd=manual.ROOT, capture_output=True, text=True, check=True,
    )  # fmt: skip
    assert [x for x in set(found.stdout.split()) if not (manual.ROOT / x).exists()] == []


@in_a_checkout
@pytest.mark.parametrize(
    "module", ["detfuse", "detfuse.ops", "detfuse.cuda", "detfuse.torch", "detfuse.torch.backend"]
)
def test_every_public_name_is_in_the_reference(module):
    members = vars(importlib.import_module(module))
    public = members.get("__all__") or [
        name for name, value in members.items() if name[0] != "_" and not inspect.ismodule(value)
    ]
    documented = reference.documented(reference.pages())
    assert [name for name in public if f"{module}.{name}" not in documented] == []
