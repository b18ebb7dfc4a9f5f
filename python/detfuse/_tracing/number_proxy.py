"""The proxy for a size or a number argument, which behaves as Python's numbers do."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from detfuse import _core
from detfuse._arrays.interop import KINDS
from detfuse._arrays.tensor import Proxy
from detfuse._guards import builtin_overrides
from detfuse._guards.origin import is_library

from .tracer import ACTIVE, apply, tracer, unwrap

_SAFE = 2**62
"""Integers wrap in the graph, so Python itself works out any result that may be this large."""

_EXACT = 2**53
"""Up to here, a float holds every integer."""

_IN_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "pow": operator.pow,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "bitwise_left_shift": operator.lshift, "bitwise_right_shift": operator.rshift,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": operator.eq,
    "ne": operator.ne,
}  # fmt: skip
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_OF_UFUNC = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div",
    "floor_divide": "floor_divide", "remainder": "remainder", "power": "pow",
    "bitwise_and": "bitwise_and", "bitwise_or": "bitwise_or", "bitwise_xor": "bitwise_xor",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "less": "lt",
    "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne",
}  # fmt: skip


def _apply(name: str, left: Any, right: Any) -> Any:
    return apply(name, left, right, *([""] if name == "div" else []))


def _operator(name: str, reflected: bool = False) -> Callable[[Number, Any], Any]:
    def number_operator(self: Number, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if _is_for_numpy(name, operands):
            return _IN_PYTHON[name](*map(_pinned, operands))
        return _traced(name, self, other, reflected)

    return number_operator


def _traced(name: str, number: Number, other: Any, reflected: bool) -> Any:
    if issubclass(type(other), np.number | np.bool_):
        other = other.item()
    operands = (other, number) if reflected else (number, other)
    if isinstance(other, Number) or type(other) in (bool, int, float):
        return number._tracer.call_own(_between_numbers, name, *operands)
    if isinstance(other, int | float) and not isinstance(other, Proxy):
        return _IN_PYTHON[name](*map(concrete, operands))
    # A traced tensor takes the call, and Python does what it would for `[x] * n`.
    is_array = not isinstance(other, Proxy) and hasattr(other, "__dlpack__")
    if is_array and KINDS[type(other)] is not _core.Kind.TORCH:
        return _apply(name, *operands)
    return NotImplemented


def _is_for_numpy(name: str, operands: tuple[Any, Any]) -> bool:
    """Whether eager mode would use NumPy's arithmetic, which has its own types, and wraps."""
    if not all(map(is_known, operands)):
        return False
    types = [x._numpy_type or x.__class__ if isinstance(x, Number) else type(x) for x in operands]
    if not all(issubclass(cls, int | float | np.generic | np.ndarray) for cls in types):
        return False
    if any(isinstance(x, np.ndarray) and x.ndim > 0 for x in operands):
        # A loop's body needs a traced array, which its index can look into.
        return tracer().open_bodies == 0
    if name in _COMPARISONS and any(issubclass(cls, int | np.integer) for cls in types):
        return False
    return not all(issubclass(cls, int | float | np.int64 | np.bool_) for cls in types)


def _pinned(number: Any) -> Any:
    """The number that eager mode would have. Another value is traced again, but not compiled."""
    if not isinstance(number, Number):
        return number
    cls = number._numpy_type or number.__class__
    return cls(
        number._tracer.pinned_number(unwrap(number)) if is_known(number) else concrete(number)
    )


def _between_numbers(name: str, left: Any, right: Any) -> Any:
    if not (is_known(left) and is_known(right)):
        if name in ("div", "floor_divide", "remainder") and tracer().can_read_data() and not right:
            raise ZeroDivisionError("division by zero")
        return _apply(name, left, right)
    if name == "pow" and isinstance(left, int) and isinstance(right, int) and right < 0:
        left = left * 1.0
    if not _graph_agrees(name, left, right):
        return _IN_PYTHON[name](concrete(left), concrete(right))
    result = _apply(name, left, right)
    if name == "remainder" and isinstance(result, float):  # Even a zero has the divisor's sign.
        return abs(result) if right > 0 else -abs(result)
    return result


def _graph_agrees(name: str, left: Any, right: Any) -> bool:
    """Whether the graph's op gives what Python's operator does. The answer is guarded."""
    if any(type(x) is int and not -(2**63) <= x < 2**63 for x in (left, right)):
        return False
    integers = [x for x in (left, right) if isinstance(x, int) and not isinstance(x, bool)]
    # Python does these without first rounding an integer to a float.
    is_exact = len(integers) == 2 if name == "div" else len(integers) == 1 and name in _COMPARISONS
    if is_exact and not all(_magnitude(x) <= _EXACT or -_EXACT <= x <= _EXACT for x in integers):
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
    active = number._tracer
    if not is_known(number) and active.can_read_data():
        if isinstance(number, bool):
            return active.reader.truth_of(unwrap(number))
        return active.reader.data_of(unwrap(number)).item()
    return active.number(number._seen())


class Number(Proxy):
    """Arithmetic on it stays in the graph. Whatever needs its value is guarded."""

    _numpy_type: type | None = None
    """For an argument that is one of NumPy's scalars: its type."""

    def __init__(self, value: _core.Value) -> None:
        self._value = value
        self._tracer = tracer()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, as it would be without tracing."""
        if self._numpy_type is not None:
            # Ops and PyTorch take it as the Python number that it holds.
            asker = sys._getframe(1).f_globals.get("__name__")
            if asker == builtin_overrides.__name__ or not is_library(asker):
                return self._numpy_type
        return {"bool": bool, "int64": int}.get(self._value.dtype, float)

    def _unwrapped(self) -> _core.Value:
        return self._value

    def _seen(self) -> _core.Value:
        value: _core.Value = unwrap(self)
        if not is_known(self):
            self._tracer.refuse(
                "Python cannot branch on, loop over, or take the len or int of a size that comes "
                "from data, since it is not known while the function is traced. Ops take "
                "x.shape[0] as it is, and work on empty tensors"
            )
        return value

    def __getattr__(self, name: str) -> Any:
        cls = self._numpy_type or self.__class__
        if name.startswith("_") or not hasattr(cls, name):
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        return getattr(_pinned(self) if self._numpy_type else concrete(self), name)

    def __bool__(self) -> bool:
        # Guarding the comparison, rather than the number, lets other numbers share the trace.
        return bool(concrete(self) if self._value.dtype == "bool" else self != 0)

    def __int__(self) -> int:
        return int(concrete(self.__trunc__()))

    def __index__(self) -> int:
        return int(operator.index(concrete(self)))

    def __float__(self) -> float:
        return float(_pinned(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(_pinned(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """NumPy's operators come here too, if its array or scalar is on the left."""
        name = _OF_UFUNC.get(ufunc.__name__) if method == "__call__" and not kwargs else None
        if name and issubclass(type(inputs[0]), np.ndarray | np.generic):
            other = inputs[0][()] if inputs[0].ndim == 0 else inputs[0]
            if not _is_for_numpy(name, (other, self)):
                return _traced(name, self, other, reflected=True)
        return getattr(ufunc, method)(*map(_pinned, inputs), **kwargs)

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

    def _is_narrow(self) -> bool:
        return self._numpy_type not in (None, np.int64, np.float64)

    def __neg__(self) -> Any:
        return -_pinned(self) if self._is_narrow() else apply("neg", self)

    def __pos__(self) -> Any:
        return self + 0 if isinstance(self, bool) else self

    def __abs__(self) -> Any:
        return abs(_pinned(self)) if self._is_narrow() else apply("abs", self)

    def __invert__(self) -> Any:
        return ~_pinned(self) if self._is_narrow() else apply("bitwise_not", +self)

    def __repr__(self) -> str:
        """Text made from a number may decide what the function does, so the number is guarded."""
        is_live = self._tracer is ACTIVE.get()
        if is_live and (is_known(self) or self._tracer.can_read_data()):
            return repr(self._shown())
        return f"<traced {self.__class__.__name__}>"

    def __str__(self) -> str:
        return str(self._shown())

    def __format__(self, spec: str) -> str:
        return format(self._shown(), spec)

    def _shown(self) -> Any:
        return _pinned(self) if self._numpy_type else concrete(self)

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
