"""How a fused method takes the place of a library's, and when it must not.

A module is accelerated by changing its class to one that puts a `Replacement` in front of the class
that it had. Its parameters, hooks and settings stay where they are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import torch

from detfuse.torch._tensors import takes as takes

from .stock import first_overridden, first_replaced


def is_pyramid(scales: Sequence[float], first_level: int, last_level: int) -> bool:
    return list(scales) == [math.pow(2, -level) for level in range(first_level, last_level + 1)]


class Methods:
    """Fused methods for a library's object.

    They read its settings at each call, and leave to `super()` what they would not do as it does.
    """

    target: ClassVar[str]
    """The full name of the library's class."""
    skips: ClassVar[tuple[str, ...]]
    """The methods of that class which no longer run."""
    skips_functions: ClassVar[tuple[str, ...]] = ()
    """The same for the functions that its file names. See `first_replaced`."""
    summary: ClassVar[str]
    """What is fused, for the report."""
    library_class: ClassVar[type]
    """The class that the object had: the target, or a subclass."""

    @staticmethod
    def applies_to(module: Any) -> bool:
        """False for one that has nothing to fuse, which is then neither changed nor reported."""
        return True

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        return None

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        """Why a part of it takes exact sizes or the library's code, by the part's own name."""
        return {}

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        """Why `module`, accelerated or not, has to run its library's code, if it has to."""
        if method := first_overridden(module, cls.target, cls.skips):
            return f"it overrides {method}"
        if function := first_replaced(cls.target.rpartition(".")[0], cls.skips_functions):
            return f"the library's {function} has been replaced"
        return cls.unsupported_setting(module)

    def fuses(self, *tensors: Any) -> bool:
        return takes(*tensors) and self.obstacle(self) is None


class Replacement(Methods, torch.nn.Module):  # type: ignore[misc]
    """`Methods` for a module."""

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            "torch.jit.script cannot compile an accelerated model: "
            "call detfuse.torch.restore(model) first"
        )
