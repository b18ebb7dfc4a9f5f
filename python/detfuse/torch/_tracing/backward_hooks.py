"""A module's full backward hooks, as two library calls: on its arguments, and on its results."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.hooks import BackwardHook

from detfuse._tracing.tracer import Tracer
from detfuse.torch import _compat

from .library_call import add_library_call


def intercept(active: Tracer, traced: Any) -> None:
    """`traced` is the `BackwardHook` that a module has just made for one call."""
    running = _Running()
    for method in ("setup_input_hook", "setup_output_hook"):
        setattr(traced, method, functools.partial(_record, active, traced, running, method))


def _record(active: Tracer, traced: Any, running: _Running, method: str, given: Any) -> Any:
    active.modes.guard_gradient_mode()
    if not torch.is_grad_enabled():
        return given
    items = given if isinstance(given, tuple) else (given,)
    tensors = [x if isinstance(x, torch.Tensor) else None for x in items]
    if all(x is None for x in tensors):
        if method == "setup_output_hook":
            return given
        active.refuse("a module with backward hooks must take a tensor as a positional argument")
    arguments = tensors, traced.module, traced.user_hooks, traced.user_pre_hooks
    reason = "a module has backward hooks"
    with _compat.no_torch_function():
        made = add_library_call(getattr(running, method), "backward_hook", reason, arguments, {})
    new = [old if x is None else x for old, x in zip(items, made, strict=True)]
    if not isinstance(given, tuple):
        return new[0]
    return tuple(new) if type(given) is tuple else type(given)(*new)


class _Running:
    """Carries each run's own `BackwardHook` from the first call to the second."""

    def __init__(self) -> None:
        self._local = threading.local()

    def setup_input_hook(self, tensors: Sequence[Any], *hooks: Any) -> list[Any]:
        self._local.hook = BackwardHook(*hooks)
        return _as_views(self._local.hook.setup_input_hook(tuple(tensors)), tensors)

    def setup_output_hook(self, tensors: Sequence[Any], *hooks: Any) -> list[Any]:
        hook = vars(self._local).pop("hook", None) or BackwardHook(*hooks)
        return _as_views(hook.setup_output_hook(tuple(tensors)), tensors)


def _as_views(results: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """They are the tensors themselves if none requires grad, and a trace serves both cases."""
    pairs = zip(results, tensors, strict=True)
    return [x.view_as(x) if x is not None and x is old else x for x, old in pairs]
