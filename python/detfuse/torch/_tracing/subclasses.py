"""Gives results the subclass of `torch.Tensor` that they would have in eager mode.

The subclass's own `__torch_function__` decides. It is PyTorch's or torchvision's, since a trace
refuses any other, and does nothing but call the function and wrap what that returns.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from detfuse._guards.origin import is_library
from detfuse._tracing.tracer import Tracer
from detfuse.torch import _compat

from .proxies import has_hook

_WITHOUT_HOOK = ("as_tensor", "asarray", "tensor")
"""A function mode sees these, and a subclass does not."""


class _Answered:
    """Passes for a function of PyTorch's, and gives the result that it has already given."""

    def __init__(self, function: Any, result: Any) -> None:
        self._function, self._result = function, result

    def __call__(self, *_: Any, **__: Any) -> Any:
        return self._result

    def __eq__(self, other: object) -> bool:
        return bool(self._function == other)

    def __hash__(self) -> int:
        return hash(self._function)


def subclass_among(active: Tracer, function: Any, name: str, items: list[Any]) -> Any:
    """The class whose hook eager mode would call for these arguments, if there is one."""
    found = None
    for item in items:
        cls = item.__class__
        if has_hook(cls) and (found is None or issubclass(cls, found)):
            found = cls
    if found is None or name in _WITHOUT_HOOK or not _compat.is_torch_function_enabled():
        return None
    if items[0].__class__ is found and function is getattr(torch.Tensor, name, None):
        home = next(base for base in found.__mro__ if name in vars(base))
        if not is_library(home.__module__):
            active.refuse(f"{home.__name__} overrides {name}, which a trace would skip")
    return found


def wrapped(active: Tracer, cls: Any, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
    if helpers := sys.modules.get("torchvision.tv_tensors._torch_function_helpers"):
        active.guard.add_setting("the return type of tv_tensors", helpers._must_return_subclass)
    is_named = hasattr(result, "_make")  # The hook would build it as it does a plain tuple.
    answered = _Answered(function, tuple(result) if is_named else result)
    # It is watched, so that the attributes which it copies are guarded.
    made = active.call(cls.__torch_function__, (answered, (cls,), tuple(args), kwargs), {})
    return result._make(made) if is_named else made
