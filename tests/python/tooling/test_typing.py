"""What editors and type checkers see of the package."""

import ast
import importlib.metadata
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import detfuse as df
import detfuse.torch

ROOT = Path(__file__).parents[3]
PROGRAM = ROOT / "tests/python/support/programs/typed_program.py"


def public(owner):
    for name in getattr(owner, "__all__", dir(owner)):
        member = getattr(owner, name)
        home = getattr(member, "__module__", None) or ""
        if not name.startswith("_") and callable(member) and home.startswith("detfuse"):
            yield f"{owner.__name__}.{name}", member


def own_docstring(member):
    """Without what Python writes for a named tuple or a data class that has none."""
    text = (member.__doc__ if inspect.isclass(member) else inspect.getdoc(member)) or ""
    return "" if text.startswith(f"{getattr(member, '__name__', '')}(") else text


def test_every_public_function_class_and_method_has_a_docstring():
    owners = df, df.ops, df.cuda, df.torch, df.Array, df.Fused, df.Padded
    members = dict(item for owner in owners for item in public(owner))
    assert {"detfuse.exp", "detfuse.ops.nms", "Array.softmax", "Array.float"} <= members.keys()
    assert [name for name, member in members.items() if not own_docstring(member)] == []


def test_every_op_s_docstring_gives_shapes():
    no_tensors = {
        "empty_cache", "explain", "fuse", "item_size", "length", "libtorch_library", "memory_stats",
        "onnxruntime_library", "require", "reset_peak_memory", "set_cache_limit", "stats",
        "synchronize",
    }  # fmt: skip
    ops = {
        name: member
        for owner in (df, df.ops)
        for name, member in public(owner)
        if not inspect.isclass(member) and member.__name__ not in no_tensors
    }
    assert len(ops) > 140
    shape = re.compile(r"(?<![\w\]])\[[^\]]*\]")
    assert [name for name, member in ops.items() if not shape.search(member.__doc__)] == []


def test_the_version_is_that_of_the_distribution():
    assert re.fullmatch(r"\d+\.\d+\.\d+", df.__version__)
    assert df.__version__ == importlib.metadata.version("detfuse")


def complaints(*arguments):
    pytest.importorskip("mypy")
    if not (ROOT / "python/detfuse").exists():
        pytest.skip("needs a checkout")
    result = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True, timeout=900
    )
    assert result.stderr == ""
    return result.stdout.splitlines() if result.returncode else []


def test_a_user_s_program_passes_strict_checks_with_exact_types_and_runs():
    assert complaints("mypy", PROGRAM) == []
    assert runpy.run_path(PROGRAM)["keep"].tolist() == [0]


def test_pytorch_s_and_jax_s_arrays_keep_their_types(thorough, tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\nfollow_imports = silent\n")
    (tmp_path / "program.py").write_text(
        "import jax, torch, detfuse as df\n"
        "from typing_extensions import assert_type\n"
        "def check(x: torch.nn.Parameter, y: jax.Array) -> None:\n"
        "    assert_type(df.ops.box_iou(x, x), torch.Tensor)\n"
        "    assert_type(df.topk(y, 2).indices, jax.Array)\n"
    )
    options = "--config-file", tmp_path / "mypy.ini", "--cache-dir", ROOT / ".mypy_cache/peers"
    assert complaints("mypy", *options, tmp_path / "program.py", PROGRAM) == []


def test_the_stub_of_the_extension_matches_it():
    options = "--concise", "--mypy-config-file", "pyproject.toml"
    lines = complaints("mypy.stubtest", *options, "detfuse._core")
    # nanobind has its own types of classes and functions, and stubtest says so of each.
    of_nanobind = re.compile(
        r"is a disjoint base|metaclass differs|is not a function|is a staticmethod but|__nb_enum__"
        r"|__init__ is inconsistent, stub does not have \*args"
    )
    assert [line for line in lines if not of_nanobind.search(line)] == []


def test_the_stub_s_functions_take_as_many_arguments_as_the_extension_s():
    """stubtest cannot read nanobind's signatures."""

    def arities(owner, body):
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from arities(getattr(owner, node.name), node.body)
            elif isinstance(node, ast.FunctionDef):
                for signature, *_ in getattr(getattr(owner, node.name), "__nb_signature__", ()):
                    actual = ast.parse(re.sub(r"\\=?\d+", "...", signature) + ": ...").body[0]
                    yield (
                        node.name,
                        *(len(f.args.posonlyargs + f.args.args) for f in (node, actual)),
                    )

    stub = ast.parse(Path(df.__file__).with_name("_core.pyi").read_text())
    found = list(arities(df._core, stub.body))
    assert len(found) > 30
    assert [name for name, declared, actual in found if declared != actual] == []
