"""The folders of benchmarks/ import one way, in the order that the package's docstring gives."""

import ast
import importlib.util
import re
from pathlib import Path

import benchmarks

ROOT = Path(benchmarks.__file__).parent
ORDER = re.findall(r"^- `(\w+)`", benchmarks.__doc__, re.MULTILINE)


def imported_names(path):
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_each_folder_imports_only_from_itself_and_those_before_it():
    assert sorted(ORDER) == sorted(path.parent.name for path in ROOT.glob("*/__init__.py"))
    backwards = [
        f"{path.relative_to(ROOT)} imports {name}"
        for place, folder in enumerate(ORDER)
        for path in (ROOT / folder).rglob("*.py")
        for name in imported_names(path)
        if name.startswith("benchmarks.") and name.split(".")[1] not in ORDER[: place + 1]
    ]
    assert backwards == []
