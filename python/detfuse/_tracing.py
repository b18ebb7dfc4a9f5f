"""The stand-ins that a fused function sees, and their way to and from the C++ graph."""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from . import _autocast, _core
from ._core import Kind
from ._interop import KINDS, is_array
from ._journal import Journal
from ._origin import calls_since, end_at_users_line
from ._tensor import Tensor
from ._types import CPU, Device, DeviceLike, DType, device_number, device_numbered
from .errors import ArgumentError, Error

ACTIVE: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)


class Tracer:
    """One run of a function over stand-ins.

    All that the function does to the graph, or learns from it, passes through here to the journal.
    """

    def __init__(self, name: str, device: int | None, may_autocast: bool) -> None:
        self.name = name
        self.graph = _core.Graph(name)
        self.journal = Journal()
        self._may_autocast = may_autocast
        self.autocast: bool | None = None
        """Whether autocast applied; None while no op has cared."""
        self.device = device
        """Where the call runs; None while nothing has said."""
        self.captured: dict[int, tuple[Any, _core.Value]] = {}
        """The arrays that the function used without receiving them, by id, in order of use."""

    def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Runs the traced function. Origins start here."""
        try:
            return function(*args, **kwargs)
        except Error as error:
            end_at_users_line(error)
            raise
        finally:
            self.graph.set_origin([])

    def locate(self) -> None:
        """Tells the graph which line of the user's is running."""
        self.graph.set_origin(calls_since(Tracer.call.__code__))

    def apply(self, op: str, arguments: list[Any]) -> Any:
        self.locate()
        return self.journal.apply(op, arguments)

    def capture(self, array: Any) -> _core.Value:
        if id(array) not in self.captured:
            value = self.declare_captured(f"captured{len(self.captured)}", array)
            self.journal.encode(value)
            self.captured[id(array)] = array, value
        return self.captured[id(array)][1]

    def declare_captured(self, name: str, array: Any) -> _core.Value:
        buffer = _core.Buffer.of(array)
        if self.device is None and buffer.device != CPU:
            self.device = buffer.device
        return self.graph.input(name, buffer)

    def cast_for(self, op: str, arguments: list[Any]) -> None:
        """Replaces those of an op's arguments that autocast would."""
        for position in _autocast.widened(op, arguments, self.device):
            self.autocast = self._may_autocast and _autocast.is_enabled(self.device)
            if self.autocast:
                arguments[position] = self.apply("to", [arguments[position], "float32"])

    def require(self, condition: _core.Value, message: str) -> None:
        self.locate()
        self.graph.require(condition, message)
        self.journal.note("require", condition, message)

    def number(self, value: _core.Value) -> float:
        """What a uniform value is in this call. The trace holds only where it is the same."""
        number: float
        if value.dtype == "bool":
            number = value.guard()
        else:
            number = value.specialize_real() if "float" in value.dtype else value.specialize()
        self.journal.note("number", value, number)
        return number

    def dtype(self, value: _core.Value) -> str:
        if not value.is_weak:
            self.journal.note("dtype", value, value.dtype)
        return value.dtype

    def place(self, device: DeviceLike) -> None:
        """Takes an op's `device` argument, which may only name the device of the whole call."""
        if device is None:
            return
        number = device_number(device)
        if self.device not in (None, number):
            raise ArgumentError(
                f"{self.name} runs on {device_numbered(self.device)}, and cannot make a tensor on "
                f"{device_numbered(number)}"
            )
        self.device = number


class NeedItems(BaseException):
    """Ends a trace that asks a list for its items, so that the next one can declare each.

    It is no Exception, since the traced function must not catch it by accident.
    """

    def __init__(self, leaf: int) -> None:
        self.leaf = leaf


def tracer() -> Tracer:
    active = ACTIVE.get()
    if active is None:
        raise ArgumentError("this works only inside a fused function")
    return active


class Traced(Tensor):
    """A tensor, a size, a number argument or a loop index, while its function is traced."""

    __slots__ = ("_tracer", "_value")

    def __init__(self, value: _core.Value) -> None:
        self._value = value
        self._tracer = tracer()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, as it would be without tracing."""
        if not self._value.is_weak:
            return Traced
        return {"bool": bool, "int64": int}.get(self._value.dtype, float)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(apply("shape", self))

    @property
    def dtype(self) -> DType:
        return DType(self._tracer.dtype(self._value))

    @property
    def device(self) -> Device:
        return device_numbered(CPU if self._tracer.device is None else self._tracer.device)

    def item(self) -> Any:
        """The Python number, which the trace then holds for: another value traces again."""
        value: _core.Value = lower(self)
        if not value.is_uniform:
            raise ArgumentError(
                f"{self._tracer.name}: Python cannot branch on, or take a number from, a tensor's "
                "data or a loop index while it is traced. Use detfuse.where, reduce or fold"
            )
        if value.is_counted:
            raise ArgumentError(
                f"{self._tracer.name}: Python cannot branch on, loop over, or take the len or int "
                "of a size that comes from data, since it is not known while the function is "
                "traced. Ops take x.shape[0] as it is, and work on empty tensors"
            )
        return self._tracer.number(value)

    def _operate(self, name: str, left: Any, right: Any) -> Any:
        """Between two numbers, Python's rules hold where they differ from PyTorch's."""
        if _is_number(left) and _is_number(right):
            if name in ("div", "floor_divide", "remainder") and right == 0:
                raise ZeroDivisionError("division by zero")
            if name == "pow" and isinstance(right, int) and right < 0:
                left = left * 1.0
        return super()._operate(name, left, right)

    def __getattr__(self, name: str) -> Any:
        if name in ("bit_length", "is_integer") and _is_number(self):
            return getattr(self.item(), name)
        return super().__getattr__(name)  # type: ignore[misc]

    def __bool__(self) -> bool:
        # Guarding the comparison, rather than the number, lets other numbers share the trace.
        return bool(self.item() if self.dtype is DType.BOOL else self != 0)

    def __int__(self) -> int:
        return int(self.__trunc__() if self.is_floating_point() else self.item())

    def __index__(self) -> int:
        return int(operator.index(self.item()))

    def __float__(self) -> float:
        return float(self.item())

    def __hash__(self) -> int:
        return hash(self.item()) if _is_number(self) else id(self)

    # These stay symbolic, which `int` cannot: Python requires a real int of it.
    def __floor__(self) -> Any:
        return apply("to_integer", apply("floor", self))

    def __ceil__(self) -> Any:
        return apply("to_integer", apply("ceil", self))

    def __trunc__(self) -> Any:
        return apply("to_integer", self)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return apply("to_integer", apply("round", self))
        return round(self.item(), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __str__(self) -> str:
        """Text made from a number may decide what the function does, so the number is guarded."""
        return str(self.item()) if _is_number(self) else repr(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        if self._value.is_weak:
            return f"<traced {self.__class__.__name__}>"
        return f"<traced {self._value.dtype} tensor of rank {self._value.rank}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if _is_number(self):
            return np.asarray(self.item(), dtype)
        _refuse_library("NumPy")

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse_library("PyTorch")


def _is_number(value: Any) -> bool:
    """Whether this is, or stands for, a Python number that the host knows at each call."""
    if isinstance(value, Traced):
        return value._value.is_weak and value._value.is_uniform and not value._value.is_counted
    return isinstance(value, int | float)


def _refuse_library(library: str) -> NoReturn:
    raise TypeError(
        f"{library} cannot work on a traced value. Use detfuse's functions, and index a captured "
        "array as detfuse.asarray(array)[...]"
    )


class TracedList(Sequence[Any]):
    """A list argument whose arrays have one rank and type, while its function is traced.

    Passed whole to an op, it is a table that kernels read at run time, so its length is free.
    """

    def __init__(self, handle: _core.List, leaf: int) -> None:
        self.handle = handle
        self._leaf = leaf
        self._tracer = tracer()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return int(apply("length", self))

    def _need_items(self, *_: Any) -> NoReturn:
        lower(self)
        raise NeedItems(self._leaf)

    # The next trace receives a real list, so all that only a real list can do leads to it.
    __getitem__ = __setitem__ = __delitem__ = __iter__ = __reversed__ = _need_items
    __add__ = __radd__ = __mul__ = __rmul__ = _need_items
    append = clear = copy = extend = insert = pop = remove = reverse = sort = _need_items


def lower(argument: Any) -> Any:
    """`argument` as `_core.apply` takes it. An array becomes an input of the graph."""
    if isinstance(argument, Traced | TracedList):
        if argument._tracer is not ACTIVE.get():
            raise ArgumentError("a traced value was used outside the fused function that made it")
        return argument._value if isinstance(argument, Traced) else argument.handle
    if isinstance(argument, _core.Graph):
        return argument
    kind = KINDS[type(argument)]
    if is_array(kind):
        return tracer().capture(argument)
    if kind in (Kind.LIST, Kind.SEQUENCE) or isinstance(argument, range):
        return [lower(item) for item in argument]
    if kind is Kind.SLICE:
        return slice(lower(argument.start), lower(argument.stop), lower(argument.step))
    if kind is Kind.INT:
        return int(argument)
    return argument.item() if isinstance(argument, np.generic) else argument


def lift(result: _core.Value | list[_core.Value]) -> Any:
    """A result of `_core.apply`, as the traced function sees it. Constants are Python's numbers."""
    if isinstance(result, list):
        return tuple(lift(item) for item in result)
    if result.is_weak:
        constant = result.constant_real() if "float" in result.dtype else result.constant_integer()
        if constant is not None:
            number = bool(constant) if result.dtype == "bool" else constant
            tracer().journal.note("number", result, number)
            return number
    return Traced(result)


def apply(op: str, *arguments: Any) -> Any:
    """Adds the op of that name in csrc/ to the graph. python/bindings/ops.h has the rules."""
    active, lowered = tracer(), [lower(argument) for argument in arguments]
    active.cast_for(op, lowered)
    return lift(active.apply(op, lowered))


def loop_body(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body` as an argument for `apply`."""

    def run(*values: Any) -> Any:
        result = lower(body(*map(lift, values)))
        # What the op adds after its body is not on the body's last line.
        tracer().locate()
        return result

    return run


def numbers(name: str, argument: Any) -> Any:
    """`argument`, which is to be a few numbers that the host knows, and so cannot be an array."""
    if isinstance(argument, Traced) and argument.ndim > 0:
        raise TypeError(f"{name} must be a list or a tuple of numbers: pass the array's .tolist()")
    return argument
