"""`fuse`, and the call of a fused function."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast, overload

from detfuse import _core, _torch_support
from detfuse._arrays.interop import Recorded
from detfuse._core import Call, Plan, run_known
from detfuse._torch_support import torch_support
from detfuse._tracing.arguments import with_arrays_traced
from detfuse._tracing.tracer import ACTIVE, Tracer
from detfuse.errors import ArgumentError

from .parts import PartProgram
from .progress import Progress
from .saving import File, saved_function, write
from .trace import Options, Trace, is_built_in
from .trace_cache import Found, TraceCache, Traces

if TYPE_CHECKING:
    from .typed_fused import PaddedFused, TypedFused

__all__ = ["Fused", "Padded", "explain", "fuse", "synchronize"]

_Checks: TypeAlias = Literal["immediate", "deferred"]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Padded:
    """The results of a call that did not wait. It unpacks as `outputs, lengths, status`."""

    outputs: Any
    """What the function returns, with each size that comes from data at its capacity. Elements
    past the length are -1 in an int64 array, and 0 in any other."""
    lengths: Any
    """Nested like `outputs`. For each array: a 0-d int64 for its axis whose size comes from data,
    a tuple of them if it has several such axes, or None if it has none."""
    status: Any
    """A 0-d int64, which is 0 unless a check failed."""
    _raise: _core.Check = dataclasses.field(repr=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.outputs, self.lengths, self.status))

    def check(self) -> None:
        """Waits, and raises what a plain call would have. It also serves each replay of a graph."""
        # The status's own library reads it, and so waits for the stream that a replay ran on.
        if self.status.item() != 0:
            self._raise()


def _run_padded(call: Call, found: Trace) -> Padded:
    outputs, axes, status, check = call.run_padded(found.pipeline)
    if call.needs_gradient:
        outputs = torch_support().link_to_autograd(call, found.pipeline, outputs, axes)
    lengths: list[Any] = []
    for position in range(len(outputs)):
        own = tuple(length for output, _, length in axes if output == position)
        lengths.append(own[0] if len(own) == 1 else own or None)
    return Padded(found.assemble(outputs), found.assemble(lengths), status, check)


class Recordings:
    """What Dynamo has made of a fused function, as attributes. See torch/_custom_ops/dynamo.py."""


class Fused:
    """A function that runs as compiled kernels. `fuse` makes one."""

    def __init__(
        self, function: Callable[..., Any], padded: bool = False, checks: _Checks = "immediate"
    ) -> None:
        if not callable(function):
            raise TypeError(f"fuse takes a function, got {type(function).__qualname__}")
        if checks not in ("immediate", "deferred"):
            raise ArgumentError(f"fuse: checks must be 'immediate' or 'deferred', got {checks!r}")
        if padded and checks == "deferred":
            raise ArgumentError("fuse: a padded call has no checks to defer: it returns a status")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._padded = bool(padded)
        self._checks = checks
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._is_built_in = is_built_in(function)
        self._cache = TraceCache(self._name, Options(checks, not self._padded, (), fuse_part))
        self._traces: Traces = {}
        self._traces_by_instance: dict[int, Traces] = {}
        self._recordings = Recordings()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _torch_support.is_dynamo_compiling():
            return torch_support().call_in_dynamo(self, *args, **kwargs)
        if (active := ACTIVE.get()) is not None:
            if self._padded:
                raise ArgumentError(
                    f"{self._name} is padded, so another fused function cannot call it: "
                    "pad the outer function instead"
                )
            return active.call_own(self._inline, active, args, kwargs)
        deferred, run_padded = self._checks == "deferred", _run_padded if self._padded else None
        try:
            call = run_known(self._function, args, kwargs, self._traces, deferred, run_padded)
            return self._run(call) if type(call) is Call else call
        except Recorded:
            pass
        return torch_support().call_as_op(self, args, kwargs)

    def _inline(self, active: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = with_arrays_traced(args), with_arrays_traced(kwargs) if kwargs else kwargs
        if self._is_built_in:
            return self._function(*args, **kwargs)
        return active.call(self._function, args, kwargs)

    def _run(self, call: Call, progress: Progress | None = None) -> Any:
        progress = progress or Progress()
        found, captured, is_new = self._cache.find(self._function, self._traces, call, progress)
        if found.parts is not None:
            if self._padded:
                raise ArgumentError(
                    f"{self._name} cannot be padded, since PyTorch runs {found.parts.first_op}"
                )
            outputs = found.parts.run_call(call, captured, progress, is_new)
            return self._run(call, progress) if outputs is None else found.assemble(outputs)
        if self._padded:
            return _run_padded(call, found)
        results = call.run(found.pipeline, self._checks == "deferred")
        if call.needs_gradient:
            results = torch_support().link_to_autograd(call, found.pipeline, results)
        return found.assemble(results)

    def explain(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Plan:
        """The plan for these arguments, which is found without compiling or running a kernel.

        `target` is "cpu" or "sm_NN", and needs no GPU. By default it is the arguments' device.
        """
        call = Call(args, kwargs)
        found, captured, is_new = self._trace_for(call)
        if found.parts is None:
            return call.explain(found.pipeline, target or "", self._padded)
        if not is_new:  # Only a trace of this very call knows the sizes of PyTorch's results.
            found, captured, _ = self._cache.trace(self._function, call, Progress())
        assert found.parts is not None
        return found.parts.explain(call, captured, target)

    def save(self, file: File, /, *args: Any, targets: Sequence[str] = (), **kwargs: Any) -> None:
        """Writes the function as a file, for `detfuse.load` and for programs with no Python.

        It is traced for these example arguments, and not run. The file holds its ops and a copy of
        each array that it captures. `file` is a path or a binary file. A save to a path that is
        interrupted leaves the old file whole.

        Kernels:
            They are compiled into the file for each of `targets`, and `load(file,
            trust_kernels=True)` runs them at every size and layout. The examples' layouts are
            fastest. A target is like "sm_90", which needs NVRTC but no GPU; "x86-64",
            "x86-64-v2", "x86-64-v3" or "x86-64-v4"; or "cpu", for the highest of those that this
            machine has. If the function has a parameter named `targets`, give it by position.

        What is fixed:
            The arrays' types and ranks, the nesting of the arguments and the order of a dict's
            keys, each argument that is not an array or a number, and each default that is left
            out. Sizes and numbers are free, but for what its Python code relies on. A call that
            differs in any such way raises. An integer that is given for a float becomes one.

        What is kept as it was:
            All that the function reads from outside, autocast's casts, and what its code saw of
            an array's library, device, identity or `requires_grad`. If it sets the gradient mode
            and is saved with gradients off, its results have no gradient.

        What is refused:
            A function that has PyTorch run an op, looks at data in Python or has side effects, and
            an argument that is an object, such as a module: close over that instead.
        """
        saved = saved_function(self._function, self._name, self._cache.options, args, kwargs)
        write(saved, file, targets)

    @property
    def trace_count(self) -> int:
        """How many times the function has been traced."""
        return self._cache.traces

    def _trace_for(self, call: Call) -> Found:
        return self._cache.find(self._function, self._traces, call, Progress())

    def __get__(self, instance: object, owner: type | None = None) -> Fused:
        """A method keeps apart the traces that have suited each instance."""
        if instance is None:
            return self
        if _torch_support.is_dynamo_compiling():
            return cast(Fused, torch_support().bind_in_dynamo(self, instance))
        if id(instance) not in self._traces_by_instance:
            weakref.finalize(instance, self._traces_by_instance.pop, id(instance), None)
        bound = object.__new__(_Method)
        bound._function = bound.__wrapped__ = self._function.__get__(instance, owner)
        bound._name, bound._padded, bound._checks = self._name, self._padded, self._checks
        bound._is_built_in, bound._cache = self._is_built_in, self._cache
        bound._traces = self._traces_by_instance.setdefault(id(instance), {})
        bound._recordings = self._recordings
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            return str(self._name)
        return Fused, (self._function, self._padded, self._checks)

    def __repr__(self) -> str:
        return f"<fused function {self._name}>"


class _Method(Fused):
    """A fused method of one instance."""

    __wrapped__: Callable[..., Any]

    @property
    def __code__(self) -> types.CodeType:
        """`torch.export` asks a module's `forward` for this."""
        return self._function.__code__

    def __get__(self, instance: object, owner: type | None = None) -> Fused:
        """It stays bound to its own instance, as a method does."""
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Dynamo never starts at `Fused.__call__`, and must start here for a module's `forward`.
        return Fused.__call__(self, *args, **kwargs)


@functools.lru_cache(maxsize=1024)
def fuse_part(program: PartProgram) -> Fused:
    """Each part of a trace with library calls is a fused function of its own."""
    fused = Fused(program.replay, checks=program.checks)  # type: ignore[arg-type]
    fused._name = fused._cache._name = program.name
    return fused


@overload
def fuse(
    function: Callable[..., _Result], *, padded: Literal[False] = ..., checks: _Checks = ...
) -> TypedFused[_Result]: ...
@overload
def fuse(function: Callable[..., Any], *, padded: Literal[True]) -> PaddedFused: ...
@overload
def fuse(function: Callable[..., Any], *, padded: bool, checks: _Checks = ...) -> Fused: ...
@overload
def fuse(
    *, padded: Literal[False] = ..., checks: _Checks = ...
) -> Callable[[Callable[..., _Result]], TypedFused[_Result]]: ...
@overload
def fuse(*, padded: Literal[True]) -> Callable[[Callable[..., Any]], PaddedFused]: ...
@overload
def fuse(*, padded: bool, checks: _Checks = ...) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Any = ..., *, padded: bool = False, checks: _Checks = "immediate") -> Any:
    """Compiles a function of arrays and numbers, which may be nested in lists, tuples and dicts.

    The function is traced at its first call, and that trace serves every later call that it fits.
    Results are new arrays of the arguments' library, on their device. A returned size is a Python
    number, which costs a wait on CUDA if it comes from data.

    With `padded`, a call never waits for the GPU, and returns a `Padded`. With `checks="deferred"`,
    a call does not wait for its bounds checks alone: a later call or wait raises their failure as a
    `DeferredBoundsError`. Without `function`, the result is a decorator.

    When a call is traced again:
        - An array's sizes are free. Its type, rank, device and library are fixed, and so is which
          of its axes broadcast. If the function tells arrays apart, by `is`, `id` or as keys, it is
          also fixed which arrays are one and the same.
        - An `int` or a `float` is a run-time value, unless it shapes the graph, as an axis or an
          `output_size` does. So is a NumPy scalar, unless it is narrower than 64 bits and meets
          another number.
        - A list of arrays of one type and rank may have any length, unless Python indexes it,
          iterates over it or takes its `len`. Any other list, tuple or dict has a fixed length and
          keys.
        - A `bool`, a string, None, an enum, a dtype or a top-level function is a constant.
        - Any other object, such as a module or a dataclass, has its tensors taken as inputs. What
          else the function reads of it, or of anything outside, is tested at each call.
        - A call that would take another Python branch gets a trace of its own.

    For a type checker:
        A call's arguments are not checked. If the function returns a `Tensor` or a tuple of them,
        the results have the type of the first argument, as those of an op do.
    """
    if function is ...:
        return functools.partial(fuse, padded=padded, checks=checks)
    if not isinstance(function, Fused):
        return Fused(function, padded, checks)
    if padded or checks != "immediate":
        return Fused(function._function, padded, checks)
    return function


def synchronize() -> None:
    """Waits for the default stream of each GPU in use, on which calls on `Array`s run.

    It then waits for this thread's deferred checks, on any stream, and raises the first failure.
    It does not wait for a CUDA graph's replay on another stream: wait for that stream first.
    """
    _core.synchronize_all()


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
        if ACTIVE.get() is not None:
            return function(*args, **kwargs)

        def bound() -> Any:
            return function(*args, **kwargs)

        bound.__name__ = function.__name__
        return Fused(bound)()

    return cast(_Function, wrapper)
