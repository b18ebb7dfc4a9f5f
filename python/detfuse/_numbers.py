"""The stand-in for a size or a number argument, which behaves as Python's numbers do."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._interop import KINDS
from ._tensor import StandIn
from ._tracing import ACTIVE, apply, lower, tracer

_SAFE = 2**62
"""Integers wrap in the graph, so Python itself works out any result that may be this large."""

_IN_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "pow": operator.pow,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "bitwise_left_shift": operator.lshift, "bitwise_right_shift": operator.rshift,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": operator.eq,
    "ne": operator.ne,
}  # fmt: skip


def _apply(name: str, left: Any, right: Any) -> Any:
    return apply(name, left, right, *([""] if name == "div" else []))


def _operator(name: str, reflected: bool = False) -> Callable[[Number, Any], Any]:
    def number_operator(self: Number, other: Any) -> Any:
        if isinstance(other, np.number | np.bool_):
            other = other.item()
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, Number) or type(other) in (bool, int, float):
            return self._tracer.call_own(_between_numbers, name, *operands)
        if isinstance(other, int | float) and not isinstance(other, StandIn):
            return _IN_PYTHON[name](*map(concrete, operands))
        # A traced tensor takes the call, and Python does what it would for `[x] * n`.
        is_array = not isinstance(other, StandIn) and hasattr(other, "__dlpack__")
        if is_array and KINDS[type(other)] is not _core.Kind.TORCH:
            return _apply(name, *operands)
        return NotImplemented

    return number_operator


def _between_numbers(name: str, left: Any, right: Any) -> Any:
    if not (is_known(left) and is_known(right)):
        return _apply(name, left, right)
    if name == "pow" and isinstance(left, int) and isinstance(right, int) and right < 0:
        left = left * 1.0
    if _graph_agrees(name, left, right):
        return _apply(name, left, right)
    return _IN_PYTHON[name](concrete(left), concrete(right))


def _graph_agrees(name: str, left: Any, right: Any) -> bool:
    """Whether the graph's op gives what Python's operator does. The answer is guarded."""
    if any(type(x) is int and not -(2**63) <= x < 2**63 for x in (left, right)):
        return False
    if name in ("div", "floor_divide", "remainder"):
        return bool(right != 0)
    if name in ("bitwise_left_shift", "bitwise_right_shift") and not 0 <= right < 62:
        return False
    if not (isinstance(left, int) and isinstance(right, int)):
        is_whole = isinstance(right, int) or (type(right) is float and right.is_integer())
        return name != "pow" or bool(left > 0 or (is_whole and (left != 0 or right >= 0)))
    if name not in ("add", "sub", "mul", "pow", "bitwise_left_shift"):
        return True
    most = _magnitude(left), _magnitude(right)
    if (
        name in ("add", "sub", "mul")
        and (most[0] * most[1] if name == "mul" else sum(most)) < _SAFE
    ):
        return True
    if name == "bitwise_left_shift":
        name, right = "mul", _apply("pow", 2.0, right)
    return bool(abs(_apply(name, left * 1.0, right)) < float(_SAFE))


def _magnitude(integer: Any) -> int:
    return int(
        max(map(abs, integer._value.range())) if isinstance(integer, Number) else abs(integer)
    )


def is_known(number: Any) -> bool:
    """Whether Python may look at this number: it does not come from data."""
    return not isinstance(number, Number) or number._value.example() is not None


def concrete(number: Any) -> Any:
    """The Python number. If it is traced, the trace then holds for that value alone."""
    if not isinstance(number, Number):
        return number
    return number._tracer.number(number._seen())


class Number(StandIn):
    """Arithmetic on it stays in the graph. Whatever needs its value is guarded."""

    __array_priority__ = 1000

    def __init__(self, value: _core.Value) -> None:
        self._value = value
        self._tracer = tracer()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, as it would be without tracing."""
        return {"bool": bool, "int64": int}.get(self._value.dtype, float)

    def _lowered(self) -> _core.Value:
        return self._value

    def _seen(self) -> _core.Value:
        value: _core.Value = lower(self)
        if not is_known(self):
            self._tracer.refuse(
                "Python cannot branch on, loop over, or take the len or int of a size that comes "
                "from data, since it is not known while the function is traced. Ops take "
                "x.shape[0] as it is, and work on empty tensors"
            )
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(concrete(self), name)

    def __bool__(self) -> bool:
        # Guarding the comparison, rather than the number, lets other numbers share the trace.
        return bool(concrete(self) if self._value.dtype == "bool" else self != 0)

    def __int__(self) -> int:
        return int(concrete(self.__trunc__()))

    def __index__(self) -> int:
        return int(operator.index(concrete(self)))

    def __float__(self) -> float:
        return float(self._tracer.pinned_number(self._seen()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._tracer.pinned_number(self._seen()), dtype)

    def __hash__(self) -> int:
        return hash(concrete(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__class__, (concrete(self),)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__

    def _whole(self, rounding: str, in_python: Callable[[Any], int]) -> Any:
        """It stays traced, which the result of `int` cannot: Python requires a real int of that."""
        if not isinstance(self, float):
            return self + 0 if isinstance(self, bool) else self
        if is_known(self) and not abs(self) < float(_SAFE):
            return in_python(concrete(self))
        return apply("to_integer", apply(rounding, self))

    def __floor__(self) -> Any:
        return self._whole("floor", float.__floor__)

    def __ceil__(self) -> Any:
        return self._whole("ceil", float.__ceil__)

    def __trunc__(self) -> Any:
        return self._whole("trunc", int)

    def __round__(self, digits: int | None = None) -> Any:
        return self._whole("round", round) if digits is None else round(concrete(self), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return apply("neg", self)

    def __pos__(self) -> Any:
        return self + 0 if isinstance(self, bool) else self

    def __abs__(self) -> Any:
        return apply("abs", self)

    def __invert__(self) -> Any:
        return apply("bitwise_not", +self)

    def __repr__(self) -> str:
        """Text made from a number may decide what the function does, so the number is guarded."""
        if self._tracer is ACTIVE.get() and is_known(self):
            return repr(concrete(self))
        return f"<traced {self.__class__.__name__}>"

    def __str__(self) -> str:
        return repr(concrete(self))

    def __format__(self, spec: str) -> str:
        return format(concrete(self), spec)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _operator("bitwise_left_shift", True)
    __rshift__, __rrshift__ = (
        _operator("bitwise_right_shift"),
        _operator("bitwise_right_shift", True),
    )
    __lt__, __le__, __gt__, __ge__ = (
        _operator("lt"),
        _operator("le"),
        _operator("gt"),
        _operator("ge"),
    )
    __eq__, __ne__ = _operator("eq"), _operator("ne")
