"""Tells whether an object or a function is still as its library made it.

Fused code may stand in only for code that is. The libraries' classes are known by name, so that
none has to be imported. These tests run at every call of a model.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from detfuse.torch import _compat


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def library_class(item: object) -> type:
    """Its class, or if it is accelerated, the class that it had."""
    cls = type(item)
    if torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling():
        cls = _compat.class_behind_export_proxy(cls)
    return cls.__dict__.get("library_class", cls)


def first_overridden(item: object, target: str, methods: Sequence[str]) -> str | None:
    """The first of `methods` that, for `item`, is not as the file of the class `target` has it.

    A subclass may have replaced it, or an assignment to the object or to the library's class.
    """
    home, cls = target.rpartition(".")[0], library_class(item)
    for name in methods:
        method = getattr(cls, name, None)
        own = getattr(method, "__module__", None) == home and not hasattr(method, "__wrapped__")
        if not own or name in item.__dict__:
            return name
    return None


def first_replaced(home: str, functions: Iterable[str]) -> str | None:
    """The first of `functions` to which something else has been assigned in the module `home`.

    Each is named as that module's code names it, such as "box_ops.batched_nms".
    """
    library = home.partition(".")[0]
    for path in functions:
        found: Any = sys.modules[home]
        for name in path.split("."):
            found = getattr(found, name, None)
        if not is_libraries(found, library, name):
            return path
    return None


def is_libraries(function: Any, library: str, name: str) -> bool:
    """Whether it is the function of that name in the package `library`, and no wrapper of it."""
    if getattr(function, "__module__", None) == "torch.nn.functional":  # Dynamo hides its globals.
        return bool(function.__name__ == name) and not hasattr(function, "__wrapped__")
    package = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
    return package in (library, "torch") and function.__name__ == name  # PyTorch may decorate it.


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether a call of it runs a hook: its own, or one that is set for all modules."""
    return _compat.has_own_hooks(module) or _compat.has_global_hooks()


def is_stock(item: object, target: str, *methods: str) -> bool:
    """Whether `item` is just a `target` with its own `methods`, so that a fused op can skip it."""
    if name_of(library_class(item)) != target or first_overridden(item, target, methods):
        return False
    return not (isinstance(item, torch.nn.Module) and has_hooks(item))
