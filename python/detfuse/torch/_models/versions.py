"""Tells whether a library's code is a version that a replacement was written for.

transformers and ultralytics change their models often, and promise nothing about their insides. So
a replacement lists a digest of each function whose work it does. `digest_of` gives one, and the
report names those that it does not know.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch

from detfuse.torch import _compat

from .replacement import Methods
from .stock import has_hooks, library_class

_WITHOUT_EFFECT = {"annotation", "returns", "kind", "msg", "type_comment"}
"""Fields of a syntax tree."""
_LABELS = ("auto_docstring", "requires(")
"""Decorators of transformers that only describe a function."""

_DIGESTS: dict[object, str] = {}


def _tokens(node: Any) -> Iterator[str]:
    """The same on each version of Python, whatever the layout, comments, types and messages."""
    if isinstance(node, list):
        for item in node:
            yield from _tokens(item)
    elif not isinstance(node, ast.AST):
        yield repr(node)
    elif isinstance(node, ast.Raise):
        yield "raise"
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if name == "decorator_list":
                value = [item for item in value if not ast.unparse(item).startswith(_LABELS)]
            if name not in _WITHOUT_EFFECT and value is not None and value != []:
                yield from (name, *_tokens(value), ";")


def _read_digest(function: Any) -> str:
    layers = [function]
    while hasattr(layers[-1], "__wrapped__"):
        layers.append(layers[-1].__wrapped__)
    packages = [getattr(x, "__globals__", {}).get("__name__", "").partition(".")[0] for x in layers]
    if not set(packages) <= {packages[-1], "torch"}:
        return "wrapped"
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(layers[-1])))
    except (OSError, TypeError, SyntaxError):
        return "no source"
    return hashlib.sha256(" ".join(_tokens(tree)).encode()).hexdigest()[:10]


@_compat.assume_constant_result
def digest_of(function: Any) -> str:
    """A short name for the code of `function`, inside its own library's decorators."""
    if not inspect.isfunction(function):
        return "no function"
    if function not in _DIGESTS:
        _DIGESTS[function] = _read_digest(function)
    return _DIGESTS[function]


def first_unknown(owner: Any, digests: Mapping[str, str]) -> str | None:
    """Describes the first function of a class or a Python module that has none of its `digests`.

    A key is a path of attributes from `owner`. A value has a digest for each known version.
    """
    for path, known in digests.items():
        found = owner
        for name in path.split("."):
            found = getattr(found, name, None)
        if (digest := digest_of(found)) not in known:
            return f"{path} is not code that detfuse knows ({digest})"
    return None


def first_unknown_method(item: Any, digests: Mapping[str, str]) -> str | None:
    """The same for the methods of an object, accelerated or not."""
    for name in digests:
        if name in item.__dict__:
            return f"{name} has been assigned to"
    return first_unknown(library_class(item), digests)


def can_skip(module: torch.nn.Module, forward: str) -> bool:
    """Whether a call of `module` runs only a `forward` that has one of these digests."""
    return not (has_hooks(module) or first_unknown_method(module, {"forward": forward}))


def _parameters(method: Any) -> list[tuple[str, Any]]:
    parameters = inspect.signature(method).parameters
    return [(name, x.default) for name, x in parameters.items() if name != "self"]


class OfKnownCode(Methods):
    """`Methods` that stand in only for the versions of the library's code that they list."""

    methods: ClassVar[Mapping[str, str]] = {}
    """The digests of the methods whose work is done here."""
    functions: ClassVar[Mapping[str, str]] = {}
    """The same for the functions that the target's file names."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A pickle may be loaded beside any version. A fused method could not even pass a call on to
        # one that has other parameters.
        if original := vars(cls).get("library_class"):
            for name in cls.methods:
                ours, theirs = getattr(cls, name, None), getattr(original, name, None)
                if callable(theirs) and _parameters(ours) != _parameters(theirs):
                    setattr(cls, name, inspect.getattr_static(original, name))

    @classmethod
    def home(cls) -> Any:
        """The Python module of the target."""
        return sys.modules[cls.target.rpartition(".")[0]]

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        return (
            first_unknown_method(module, cls.methods)
            or first_unknown(cls.home(), cls.functions)
            or cls.unsupported_setting(module)
        )

    def fuses(self, *tensors: Any) -> bool:
        # torch.jit.trace, by which both libraries make ONNX files, has tensors for sizes.
        return not torch.jit.is_tracing() and super().fuses(*tensors)
