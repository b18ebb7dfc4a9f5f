"""PyTorch's private names stay in one module, and the names of modules in text stay right."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest
import torch

import detfuse

PACKAGE = Path(detfuse.__file__).resolve().parent
COMPAT = PACKAGE / "torch/_compat.py"
SOURCES = sorted(PACKAGE.rglob("*.py"))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


OBJECTS = torch.Tensor, torch.nn.Conv2d(1, 1, 1), torch.ops.aten.add.Tensor
PRIVATE_MEMBERS = {name for item in OBJECTS for name in dir(item) if is_private(name)}


def defined_in(tree):
    """The attributes, functions and classes that a file has of its own."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def paths_in(tree):
    """Each dotted name that a file imports or uses, with its imports' aliases resolved."""
    origins = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            origins |= {x.asname or x.name: prefix + x.name for x in node.names}
    yield from origins.values()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            yield f"{origins.get(first, first)}.{rest}"
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def belongs_in_compat(source, others_names=()):
    """The private names and the tests of PyTorch's version in a file."""
    tree = ast.parse(source)
    members = PRIVATE_MEMBERS.difference(defined_in(tree), others_names)
    found = set()
    for path in filter(re.compile(r"[\w.]+").fullmatch, paths_in(tree)):
        first, *rest = path.split(".")
        # An operator's name may start with an underscore, and is no name of Python's.
        if first == "torch" and rest[:1] != ["ops"] and any(map(is_private, rest)):
            found.add(path)
        if path == "torch.__version__" or path.rpartition(".")[2] in members:
            found.add(path)
    optional = r'hasattr\(torch[\w.]*, "\w+"\)|getattr\(torch[\w.]*, "\w+",'
    return found.union(re.findall(optional, source))


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils._pytree import tree_leaves",
        "from torch.nn.modules import module as m; m._global_forward_hooks",
        "torch._C._is_tracing()",
        "x._version",
        "self._modules",
        'state["_buffers"]',
        'name == "torch._C"',
        'torch.__version__ < "2.6"',
        'getattr(torch.compiler, "is_exporting", None)',
    ],
)
def test_each_way_to_use_a_private_name_is_found(source):
    assert belongs_in_compat(source)


def test_only_one_module_has_pytorch_s_private_names_and_tests_its_version():
    # These are detfuse's own, and PyTorch happens to have them too.
    ours = {"_name", "_apply", "_values"}
    found = {
        str(path.relative_to(PACKAGE)): names
        for path in SOURCES
        if path != COMPAT and (names := belongs_in_compat(path.read_text(), ours))
    }
    assert found == {}


def test_each_private_module_that_the_source_names_in_a_string_exists():
    """The tracer tells whose code is running by its module's name."""
    pattern = r'"(detfuse(?:\.torch)?\._[\w.]*\w)\.?"'
    names = {name for path in SOURCES for name in re.findall(pattern, path.read_text())}
    assert "detfuse.torch._models" in names
    names.remove("detfuse._torch_memory")  # Only pickles know this one.
    assert [name for name in names if importlib.util.find_spec(name) is None] == []
