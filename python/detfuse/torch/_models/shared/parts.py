"""The parts of a detector, and when they may pass padded rows to one another."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import torch

from detfuse._tracing.tracer import ACTIVE
from detfuse.torch import _compat

from ..graphs import Replayable
from ..replacement import Replacement
from ..stock import first_overridden, first_replaced, has_hooks
from .padding import leak_through, too_many

Size: TypeAlias = tuple[int, int]


class Part(Replacement):
    """Besides the methods that it always replaces, a part may run whole, on padded rows."""

    whole_skips: ClassVar[tuple[str, ...]] = ()
    whole_skips_functions: ClassVar[tuple[str, ...]] = ()
    """What then no longer runs, on top of `skips` and `skips_functions`."""

    def fuses(self, *tensors: Any) -> bool:
        # For torch.jit.trace, libraries have other code, in which sizes are tensors.
        if torch.jit.is_tracing():
            return False
        # Inside a fused function, the library's own code is traced.
        return (torch.compiler.is_compiling() or ACTIVE.get() is None) and super().fuses(*tensors)

    def unsupported_whole(self) -> str | None:
        return None

    def whole_obstacle(self) -> str | None:
        """Why it cannot run whole, besides any `obstacle`."""
        if method := first_overridden(self, self.target, self.whole_skips):
            return f"it overrides {method}"
        if function := first_replaced(self.target.rpartition(".")[0], self.whole_skips_functions):
            return f"the library's {function} has been replaced"
        return self.unsupported_whole()

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        reason = module.whole_obstacle()
        return {"": f"it runs {_library(module)}'s steps, since {reason}"} if reason else {}


class Model(Part, Replayable):
    """It goes from images to results, or to losses, with one wait at its end."""

    stages: ClassVar[dict[str, type[Part]]]
    """The modules that it does not call, since their arguments and results stay padded."""

    def unsupported_whole(self) -> str | None:
        for name, cls in self.stages.items():
            module: Any = _compat.children(self).get(name)
            if reason := why_called(module, cls):
                return f"its {name} {reason}"
            if module.training != self.training:
                return f"its {name} is in another mode"
        return None

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        reason = module.why_no_graph()
        return Part.limits(module) or ({"": f"it uses no CUDA graph: {reason}"} if reason else {})


def _library(part: Part) -> str:
    return part.target.partition(".")[0]


def why_called(module: Any, cls: type[Part]) -> str | None:
    """Why its owner must call `module` as its library does, and cannot pass it padded rows."""
    if not isinstance(module, cls):
        return "is not accelerated"
    if has_hooks(module):
        return "has a hook"
    reason = module.obstacle(module) or module.whole_obstacle()
    return reason and f"runs {_library(module)}'s steps ({reason})"


def why_exact(
    owner: Any, names: Sequence[str], cls: type[Part], slots: int, row_wise: frozenset[str]
) -> tuple[str, str] | None:
    """The module that keeps a head from padded rows, and the reason.

    `names` are those of the head's pooler, which is to be a `cls`, and then of its layers.
    """
    pooler, *layers = names
    if reason := why_called(_compat.children(owner).get(pooler), cls):
        return pooler, f"it {reason}"
    known = slots if type(slots) is int else 0  # A size that is being traced must not be compared.
    if reason := too_many(known, _compat.children(owner)[pooler].output_size):
        return layers[0], reason
    for name in layers:
        if name not in _compat.children(owner):
            return name, "it is not a module"
        if reason := leak_through(_compat.children(owner)[name], row_wise):
            return name, reason
    return None


def is_count(value: object) -> bool:
    return (type(value) is int or isinstance(value, numbers.Integral)) and int(value) >= 0


def floats(values: Sequence[Any]) -> tuple[float, ...]:
    return tuple(float(value) for value in values)
