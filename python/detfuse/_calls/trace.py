"""Turns one call of a Python function into a pipeline."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from detfuse import _core
from detfuse._arrays.dtypes import CPU
from detfuse._arrays.interop import KINDS
from detfuse._core import Kind, Reach, Test
from detfuse._guards.builder import Path
from detfuse._guards.effects import Effects
from detfuse._guards.watch import Watch
from detfuse._torch_support import torch_support
from detfuse._tracing.arguments import Assembler, assembler, positional_names, rebuild
from detfuse._tracing.number_proxy import Number, concrete, is_known
from detfuse._tracing.proxies import TracedList
from detfuse._tracing.tracer import ACTIVE, Tracer, wrap

from .attempts import Attempts
from .data_reads import DataReader
from .parts import FusePart, Parts, has_library_calls
from .progress import Progress


class Trace(NamedTuple):
    """A function as a pipeline, for calls with one key that the guard and the pipeline accept.

    In python/bindings/call.cpp, `Call::bind` describes `lengths` and `device`, and `run_known`
    reads the first six fields by position.
    """

    pipeline: _core.Pipeline
    lengths: tuple[int, ...]
    guard: _core.Guard
    """It also gives the captured arrays and numbers."""
    device: int
    assemble: Assembler
    parts: Parts | None
    """Set if PyTorch runs some ops. The pipeline then only tests the arguments."""
    guarded: Sequence[str]
    """What each step of the guard tests, in words."""
    fingerprint: bytes
    """Equal for traces that made the same graph. It is empty for a built-in op."""


class Options(NamedTuple):
    checks: str
    read_numbers: bool
    """Without this, a returned size stays a 0-d array, since reading it would wait."""
    varying: tuple[type, ...] | None
    """See `Tracer.varying`."""
    fuse_part: FusePart
    look: Callable[[Tracer, list[_core.Value], Attempts], None] | None = None
    """Called with the graph's outputs once the function has returned."""


def is_built_in(function: Callable[..., Any]) -> bool:
    """Whether it is detfuse's own code, which reads nothing from outside and calls no PyTorch."""
    return str(getattr(function, "__module__", "")).partition(".")[0] == "detfuse"


def trace(
    function: Callable[..., Any], name: str, call: _core.Call, options: Options, progress: Progress
) -> tuple[Trace, tuple[Any, ...], str | None]:
    """The trace, what it captured, and why it serves only this call, if it does."""
    attempts = Attempts(name, call, is_built_in(function))
    while True:
        tracer = attempts.start()
        tracer.varying = options.varying
        try:
            return _attempt(tracer, function, call, attempts, options, progress)
        except BaseException as error:
            if not attempts.learn_from(error, tracer):
                raise
        finally:
            watch, failure = tracer.watch, tracer.earlier_failure
            tracer.release()
            if failure is not None:
                raise failure
        if watch is not None:
            watch.effects.rewind()


def _attempt(
    tracer: Tracer,
    function: Any,
    call: _core.Call,
    attempts: Attempts,
    options: Options,
    progress: Progress,
) -> tuple[Trace, tuple[Any, ...], str | None]:
    lengths = attempts.lengths

    def parameters() -> list[Any]:
        return _parameters_of(call, lengths, [item for item, _ in tracer.captured.values()])

    if options.read_numbers and tracer.proxy_types.is_pytorchs:
        tracer.reader = DataReader(tracer, parameters, progress, options.fuse_part)
    declare = _Leaves(tracer, call, attempts).declare
    outputs, assemble = run(tracer, function, call.key(), declare, options.read_numbers)
    attempts.finish(tracer)
    if options.look is not None:
        options.look(tracer, outputs, attempts)
    captured = tuple(item for item, _ in tracer.captured.values())
    parts = None
    if has_library_calls(tracer.journal):
        parts = Parts(tracer, outputs, options.checks, options.fuse_part)
    guard = tracer.guard.build(tracer.guard_inputs())
    found = Trace(
        parts.entry(parameters()) if parts else tracer.graph.compile(outputs),
        tuple(lengths) if any(lengths) else (),
        guard,
        CPU if tracer.device is None else tracer.device,
        assemble,
        parts,
        tracer.guard.names,
        b"" if tracer.watch is None else tracer.journal.fingerprint(outputs),
    )
    return found, captured, why_once(tracer, call.test(guard, function))


def why_once(tracer: Tracer, outcome: tuple[Any, ...] | int) -> str | None:
    """Why a trace serves one call, given the `outcome` of its guard straight after it was made."""
    if tracer.watch is not None and tracer.watch.effects.cause:
        return tracer.watch.effects.cause
    return f"it changes {tracer.guard.names[outcome]}" if isinstance(outcome, int) else None


def _parameters_of(call: _core.Call, lengths: Sequence[int], captured: Sequence[Any]) -> list[Any]:
    """What `Call.parameters` will give once the call is bound."""
    leaves = [0 if is_object(x) else x for x in map(call.given, range(len(lengths)))]
    given: Any = zip(leaves, lengths, strict=True)
    return [*(item for leaf, length in given for item in (leaf if length else [leaf])), *captured]


def is_object(leaf: Any) -> bool:
    """Whether the function gets this leaf itself. A lambda is one, though of `Kind.STATIC`."""
    return KINDS[type(leaf)] in (Kind.OBJECT, Kind.STATIC)


def run(
    tracer: Tracer,
    function: Callable[..., Any],
    key: Sequence[Any],
    leaf: Callable[[str], Any],
    read_numbers: bool,
) -> tuple[list[_core.Value], Assembler]:
    """Runs `function` on the arguments that `rebuild` makes, and gives the graph's outputs."""
    token = ACTIVE.set(tracer)
    try:
        args, kwargs = rebuild(function, key, leaf)
        outputs: list[_core.Value] = []
        if is_built_in(function):
            for path, argument in tracer.given:
                if isinstance(argument, types.FunctionType):  # Nothing looks into it.
                    tracer.guard.add(path, Test.IS, argument)
            result = tracer.run(function, args, kwargs)
        else:
            result = _run_watched(tracer, function, args, kwargs)
        return outputs, assembler(result, outputs, read_numbers)
    finally:
        ACTIVE.reset(token)


def _run_watched(
    tracer: Tracer, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> Any:
    effects = Effects(tracer.before_effects or (lambda: None))
    watch = tracer.watch = Watch(tracer.guard, effects, function, tracer.name)
    for path, argument in tracer.given:
        if is_object(argument):
            watch.reads.add_root(path, argument)
        else:
            watch.reads.add_tensor_argument(path, argument)
    for name, argument in [*zip(positional_names(function), args, strict=False), *kwargs.items()]:
        watch.add_argument(argument, name)
    try:
        with _intercepting(tracer, watch):
            result = tracer.run(function, args, kwargs)
        if any(tensor._unwrapped() is not value for tensor, value in tracer.shown):
            tracer.refuse("it writes to a tensor that has a NumPy view: take that of a clone()")
        watch.settle(_real, _is_of_sizes)
    except BaseException:
        watch.effects.clean_up()
        raise
    return result


def _intercepting(tracer: Tracer, watch: Watch) -> contextlib.AbstractContextManager[Any]:
    if sys.modules.get("torch") is None:
        return contextlib.nullcontext()
    return torch_support().intercepting(tracer, watch)


def _real(proxy: Any) -> Any:
    """What a proxy stands for; None if that takes the data of an argument."""
    active = ACTIVE.get()
    if active is None or proxy._tracer is not active or isinstance(proxy, TracedList):
        return None
    if isinstance(proxy, Number):
        return concrete(proxy) if is_known(proxy) or active.can_read_data() else None
    recipe = active.recipes.get(id(proxy._unwrapped()))
    return None if recipe is None else recipe()


def _is_of_sizes(proxy: Any) -> bool:
    if isinstance(proxy, Number | TracedList):
        return isinstance(proxy, Number) and is_known(proxy)
    return id(proxy._unwrapped()) in proxy._tracer.of_sizes


class _Leaves:
    """Declares a parameter of the graph for each leaf of a call."""

    def __init__(self, tracer: Tracer, call: _core.Call, attempts: Attempts) -> None:
        self._tracer = tracer
        self._identities = attempts.identities
        self._call = call
        self._leaves = enumerate(call.leaves())
        self._lengths = attempts.lengths

    def declare(self, name: str) -> Any:
        number, leaf = next(self._leaves)
        tracer, graph = self._tracer, self._tracer.graph
        path = Path(0, Reach.ARGUMENT, number, name)
        given = self._call.given(number)
        if isinstance(leaf, int | float):
            return self._number(path, leaf, given)
        if not isinstance(leaf, list):
            return self._array(path, leaf, given)
        if not self._lengths[number]:
            return TracedList(tracer.declare(name, graph.input_list(name, leaf)), number)
        step = tracer.guard.add(path)
        paths = [tracer.guard.child(step, Reach.ITEM, i, f"[{i}]") for i in range(len(leaf))]
        return list(map(self._array, paths, leaf, given))

    def _number(self, path: Path, number: float, given: Any) -> Any:
        """An object has a number too, which nothing reads."""
        tracer, graph = self._tracer, self._tracer.graph
        make: Any = graph.integer if isinstance(number, int) else graph.real
        if is_object(given):
            tracer.declare(path.name, make(path.name, number), path)
            tracer.given.append((path, given))
            return given
        if type(given) is not type(number):
            step = tracer.guard.add(path, Test.HAS_TYPE, type(given))
            path = tracer.guard.child(step, Reach.RESULT, type(number))
        proxy = wrap(tracer.declare(path.name, make(path.name, number), path))
        if not isinstance(given, np.number):
            return proxy
        if not isinstance(proxy, Number):
            return given
        proxy._numpy_type = type(given)
        return proxy

    def _array(self, path: Path, buffer: _core.Buffer, given: Any) -> Any:
        value = self._tracer.declare(path.name, self._tracer.graph.input(path.name, buffer), path)
        return self._identities.received(path, given, lambda: self._proxy(path, value, given))

    def _proxy(self, path: Path, value: _core.Value, given: Any) -> Any:
        proxy = wrap(value)
        proxy._is_input(f"its argument {path.name}", given, path, self._tracer.varying is not None)
        if KINDS[type(given)] is Kind.TORCH:
            self._tracer.given.append((path, given))
        return proxy
