"""Keeps pickles loadable when code moves.

A pickle names each class and function by its `__module__`. So each public one claims the public
module that exports it, and the private modules that older pickles name can still be imported.
"""

from __future__ import annotations

import inspect
import sys
import types
import typing
from collections.abc import Iterable
from typing import Any

from . import _api, ops
from ._arrays.dtypes import Device
from ._arrays.interop import Recorded
from ._ops.tensor.primitives import KeptPositions
from ._ops.tensor.reductions import ValuesAndIndices
from ._ops.tensor.statistics import Extremes
from ._torch_support import torch_support

_FORMER_MODULES = """
    _activations _array _creation _detection _elementwise _fuse _gradient _indexing _interop _iou
    _lidar _losses _maths _normalization _pooling _primitives _products _rearranging _reductions
    _resample _rotated _sampling _scatter _sorting _statistics _tensor _torch_memory _types _views
""".split()  # noqa: SIM905
"""Pickles name these. None may ever go."""

_UNEXPORTED: dict[type, str] = {
    Device: "_types", Extremes: "_statistics", KeptPositions: "_primitives", Recorded: "_interop",
    ValuesAndIndices: "_reductions",
}  # fmt: skip
"""Users get instances of these, but no public module has them. Each keeps its former module."""


def claim(module: str, members: Iterable[Any]) -> None:
    """Has pickles and tracebacks name `module` for those `members` that have a private one."""
    for member in members:
        home = getattr(member, "__module__", "")
        is_private = home.startswith("detfuse.") and "._" in home
        if not (callable(member) and is_private) or home == "detfuse._core":  # That cannot move.
            continue
        if isinstance(member, type):
            claim(module, filter(inspect.isfunction, vars(member).values()))
            if hints := typing.get_type_hints(member):
                member.__annotations__ = hints  # As text, they need the module that they are from.
        member.__module__ = module


def name_classes_and_functions() -> None:
    claim("detfuse", _public(_api).values())
    claim("detfuse.ops", _public(ops).values())
    for cls, module in _UNEXPORTED.items():
        claim(f"detfuse.{module}", [cls])
    for module in _FORMER_MODULES:
        sys.modules[f"detfuse.{module}"] = _FormerModule(f"detfuse.{module}")


def _public(module: types.ModuleType) -> dict[str, Any]:
    return {name: member for name, member in vars(module).items() if not name.startswith("_")}


_MOVED = _public(_api) | _public(ops) | {cls.__name__: cls for cls in _UNEXPORTED}


class _FormerModule(types.ModuleType):
    """It finds each name wherever that is now."""

    def __getattr__(self, name: str) -> Any:
        if (self.__name__, name) == ("detfuse._torch_memory", "OutOfMemoryError"):
            return torch_support().out_of_memory_error
        if name not in _MOVED:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return _MOVED[name]
