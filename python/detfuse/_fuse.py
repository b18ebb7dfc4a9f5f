"""`fuse`, and the cache of traces behind it."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from ._core import Call, Plan
from ._trace import Trace, trace, with_arrays_traced
from ._tracing import ACTIVE

__all__ = ["Fused", "explain", "fuse"]

MAX_KEYS = 256
MAX_TRACES_PER_KEY = 64
"""Past either limit, the oldest traces are dropped. Their kernels stay in the kernel caches."""

_Traces: TypeAlias = dict[tuple[Any, ...], tuple[Trace, ...]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Fused:
    """A function that runs as compiled kernels. `fuse` makes one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"fuse takes a function, got {type(function).__qualname__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._traces: _Traces = {}
        self._traces_by_instance: dict[int, _Traces] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is not None:
            return self._function(*with_arrays_traced(args), **with_arrays_traced(kwargs))
        call = Call(args, kwargs)
        found = self._trace_for(call)
        return found.assemble(call.run(found.pipeline))

    def explain(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Plan:
        """The plan for these arguments, which is found without compiling or running a kernel.

        `target` is "cpu" or "sm_NN", and needs no GPU. By default it is the arguments' device.
        """
        call = Call(args, kwargs)
        return call.explain(self._trace_for(call).pipeline, target or "")

    def _trace_for(self, call: Call) -> Trace:
        """A trace that fits `call`, to which `call` is left bound."""
        key = call.key()
        known = self._traces.get(key, ())
        for found in known:
            if call.bind(found.pipeline, found.lengths, found.captured, found.device):
                return found
        found = trace(self._function, self._name, call)
        # If it is refused even so, as with mixed devices, running it says why.
        if call.bind(found.pipeline, found.lengths, found.captured, found.device):
            # Threads may race here. The worst that they do is to lose a trace.
            self._traces[key] = (found, *known[: MAX_TRACES_PER_KEY - 1])
            for oldest in list(self._traces)[:-MAX_KEYS]:
                self._traces.pop(oldest, None)
        return found

    def __get__(self, instance: object, owner: type | None = None) -> Fused:
        """A method has its own traces for each instance, whose attributes they hold."""
        if instance is None:
            return self
        if id(instance) not in self._traces_by_instance:
            weakref.finalize(instance, self._traces_by_instance.pop, id(instance), None)
        bound = object.__new__(Fused)
        bound._function = self._function.__get__(instance, owner)
        bound._name = self._name
        bound._traces = self._traces_by_instance.setdefault(id(instance), {})
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            return str(self._name)
        return fuse, (self._function,)

    def __repr__(self) -> str:
        return f"<fused function {self._name}>"


def fuse(function: Callable[..., Any]) -> Fused:
    """Compiles a function of arrays and numbers, which may be nested in lists, tuples and dicts.

    The function is traced at its first call, and again only for arguments that differ in type,
    rank or device, or that would take it down another Python branch. Results are arrays of the
    arguments' library, on their device.
    """
    return function if isinstance(function, Fused) else Fused(function)


def explain(
    function: Callable[..., Any], /, *args: Any, target: str | None = None, **kwargs: Any
) -> Plan:
    """The plan of an op or of any function for these arguments. See `Fused.explain`."""
    return fuse(function).explain(*args, target=target, **kwargs)


def op(function: _Function) -> _Function:
    """Makes a function of traced values work directly on arrays too."""
    return cast(_Function, Fused(function))


def uncached_op(function: _Function) -> _Function:
    """`op` for a function whose arguments are to be constants of a new trace at each direct call.

    That suits a loop body, whose closure may hold anything.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        def bound() -> Any:
            return function(*args, **kwargs)

        bound.__name__ = function.__name__
        return Fused(bound)()

    return cast(_Function, wrapper)
