"""How a fused method takes the place of a library's, and when it must not.

A module is accelerated by changing its class to one that puts a `Replacement` in front of the class
that it had. Its parameters, hooks and settings stay where they are. The libraries' classes are
known by name, so that none has to be imported.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import torch

from ._tensors import tensor_fault


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def takes(*tensors: Any) -> bool:
    """Whether detfuse's ops take these, which they do not if one is on MPS or quantized.

    Nor do they under the transforms of `torch.func`, or forward-mode gradients.
    """
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return False
    return all(isinstance(x, torch.Tensor) and tensor_fault(x) is None for x in tensors)


def is_pyramid(scales: Sequence[float], first_level: int, last_level: int) -> bool:
    return list(scales) == [math.pow(2, -level) for level in range(first_level, last_level + 1)]


def _library_class(item: object) -> type:
    return item.library_class if isinstance(item, Replacement) else type(item)


def first_overridden(item: object, target: str, methods: Sequence[str]) -> str | None:
    """The first of `methods` that, for `item`, is not as the file of the class `target` has it.

    A subclass may have replaced it, or an assignment to the object or to the library's class.
    """
    home = target.rpartition(".")[0]
    for name in methods:
        method = getattr(_library_class(item), name, None)
        own = getattr(method, "__module__", None) == home and not hasattr(method, "__wrapped__")
        if not own or name in item.__dict__:
            return name
    return None


def is_stock(item: object, target: str, *methods: str) -> bool:
    """Whether `item` is just a `target` with its own `methods`, so that a fused op can skip it."""
    if name_of(_library_class(item)) != target or first_overridden(item, target, methods):
        return False
    return not isinstance(item, torch.nn.Module) or not (
        item._forward_pre_hooks
        or item._forward_hooks
        or item._backward_pre_hooks
        or item._backward_hooks
    )


class Replacement(torch.nn.Module):  # type: ignore[misc]
    """Fused methods for a library's module.

    They read its settings at each call, and leave to `super()` what they would not do as it does.
    """

    target: ClassVar[str]
    """The full name of the library's class."""
    skips: ClassVar[tuple[str, ...]]
    """The methods of that class which no longer run."""
    summary: ClassVar[str]
    """What is fused, for the report."""
    library_class: ClassVar[type]
    """The class that the module had: the target, or a subclass."""

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        return None

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        """Why `module`, accelerated or not, has to run its library's code, if it has to."""
        method = first_overridden(module, cls.target, cls.skips)
        return f"it overrides {method}" if method else cls.unsupported_setting(module)

    def fuses(self, *tensors: Any) -> bool:
        return takes(*tensors) and self.obstacle(self) is None

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            "torch.jit.script cannot compile an accelerated model: "
            "call detfuse.torch.restore(model) first"
        )
