"""What the rest of the package needs from `detfuse.torch`, which it may not import.

This module declares the functions, and torch/_support.py provides them. They are loaded as soon as
the program has imported PyTorch itself.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ._when_imported import when_imported


class TorchNames(NamedTuple):
    """PyTorch's private names that guards look out for."""

    compiled_module: str | None = None
    fake_tensor_modules: tuple[str, ...] = ()
    """How the names of the modules that implement fake tensors begin."""
    module_tables: tuple[str, ...] = ()
    """Where a `torch.nn.Module` keeps attributes, besides its `__dict__`."""


@dataclasses.dataclass(frozen=True)
class TorchSupport:
    names: TorchNames

    # For arrays.
    capsule: Callable[[Any], tuple[object, int]]
    """Gives a tensor's DLPack capsule, and the handle of its stream."""
    out_of_memory_error: type[Exception]
    """The error that is both detfuse's and PyTorch's."""

    # For tracing.
    proxy_types: Any
    """The `ProxyTypes` that pass for PyTorch's tensors and numbers."""
    size: Callable[[list[Any]], Any]
    """Makes a `torch.Size` that can hold proxies."""
    dispatch: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """Traces a call of one of PyTorch's functions."""
    intercepting: Callable[[Any, Any], Any]
    """Given a `Tracer` and its `Watch`, a context in which all such calls go to `dispatch`."""
    borrowed_elements: Callable[[Any, Any], Any]
    """Given a `Tracer` and a tensor: the NumPy array that can change its elements, or None."""

    # For calls.
    link_to_autograd: Callable[..., tuple[Any, ...]]
    """Gives the results of a call their node in the autograd graph."""
    exchange: Callable[[int | None, bool], Any]
    """Makes the `Exchange` that carries arrays between fused parts and library calls."""
    call_as_op: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """Calls a `Fused` through a custom op, so that a tracer of PyTorch's can record it."""
    call_in_dynamo: Callable[..., Any]
    """What Dynamo traces in place of `Fused.__call__`."""
    bind_in_dynamo: Callable[[Any, Any], Any]
    """What Dynamo traces in place of `Fused.__get__`."""


# These two can be used without PyTorch. Loading the support replaces them.
is_dynamo_compiling: Callable[[], bool] = bool
names = TorchNames()

_load: Callable[[], TorchSupport]
_loaded: TorchSupport | None = None


def torch_support() -> TorchSupport:
    """This imports PyTorch, if nothing has yet."""
    global _loaded, is_dynamo_compiling, names
    if _loaded is None:
        _loaded = _load()
        names = _loaded.names
        is_dynamo_compiling = sys.modules["torch"].compiler.is_dynamo_compiling
    return _loaded


def set_loader(load: Callable[[], TorchSupport]) -> None:
    global _load
    _load = load
    # A saved graph names our ops, so PyTorch must know them whichever package is imported first.
    when_imported("torch", _load_unless_too_old)


def _load_unless_too_old() -> None:
    """This runs within `import torch`, which must not fail because of detfuse."""
    if sys.modules["torch"].__version__ >= "2.5":  # PyTorch compares this as a version.
        torch_support()
