"""Reads the manual, so that tests run the code that it shows."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
DOCS = ROOT / "docs"
IN_A_BUNDLE = (ROOT / "BUNDLE").exists()
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    """Each with blank lines before it, so that a traceback gives the page's own line numbers."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, match.start(2)) + match[2]
        for match in FENCED.finditer(text)
        if match[1] == language
    ]


def run(page):
    """Runs a page's Python blocks in order, and gives the names that they define."""
    names = {"__name__": "manual"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return names
