"""Turns one call of a Python function into a pipeline."""

from __future__ import annotations

import collections
import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _autocast, _core
from ._core import Kind
from ._interop import KINDS, is_array
from ._tracing import ACTIVE, NeedItems, Traced, TracedList, Tracer, apply, lift, lower
from ._types import CPU

Assembler: TypeAlias = Callable[[list[Any]], Any]
"""Makes what a function returns from its graph's outputs."""


class Trace(NamedTuple):
    """A function as a pipeline, for calls with one key that the pipeline accepts.

    In python/bindings/call.cpp, `Call::bind` describes the first four fields, and `run_known`
    reads the first six by position.
    """

    pipeline: _core.Pipeline
    lengths: tuple[int, ...]
    captured: tuple[Any, ...]
    device: int
    assemble: Assembler
    fingerprint: bytes
    """Equal for traces that made the same graph. Empty unless one of the next three is set."""
    attributes: tuple[tuple[Callable[[Any], Any], Any], ...]
    """For a method of a PyTorch module: ways to get an attribute, and what it must still be."""
    volatile: bool
    """Whether PyTorch computed something of it from a parameter, so that it serves one call."""
    autocast: bool | None
    """Whether autocast must apply; None if that makes no difference."""

    def is_current(self, call: _core.Call, module: Any) -> bool:
        if self.volatile or list(self._changed(module)):
            return False
        return self.autocast is None or self.autocast == (
            _takes_tensors(call) and _autocast.is_enabled(self.device)
        )

    def holds_replaced(self, module: Any) -> bool:
        """Whether it keeps a tensor alive that the module has let go. A mode may change back."""
        return any(not isinstance(value, bool) for value in self._changed(module))

    def _changed(self, module: Any) -> Iterator[Any]:
        for get, value in self.attributes:
            try:
                if get(module) is not value:
                    yield value
            except AttributeError:
                yield value


def trace(function: Callable[..., Any], name: str, call: _core.Call, read_numbers: bool) -> Trace:
    """Without `read_numbers`, a returned size stays a 0-d array, since reading it would wait."""
    key, leaves = call.key(), call.leaves()
    lengths = [0] * len(leaves)
    while True:
        tracer = Tracer(name, call.device(), may_autocast=_takes_tensors(call))
        declare = _Leaves(tracer, leaves, lengths).declare
        try:
            with _surroundings() as outside:
                outputs, assemble = run(tracer, function, key, declare, read_numbers)
        except NeedItems as request:
            lengths[request.leaf] = len(leaves[request.leaf])
            continue
        captured = tuple(array for array, _ in tracer.captured.values())
        volatile = outside is not None and outside.computed_from_parameters
        attributes = outside.attributes(owner_of(function), captured) if outside else ()
        may_lapse = volatile or attributes or tracer.autocast is not None
        return Trace(
            tracer.graph.compile(outputs),
            tuple(lengths) if any(lengths) else (),
            captured,
            CPU if tracer.device is None else tracer.device,
            assemble,
            tracer.journal.fingerprint(outputs) if may_lapse else b"",
            attributes,
            volatile,
            tracer.autocast,
        )


def _takes_tensors(call: _core.Call) -> bool:
    """Without a device, the call's tensors are all captured, and unknown until it is bound."""
    return call.gives_tensors and call.device() is not None


def _surroundings() -> contextlib.AbstractContextManager[Any]:
    if sys.modules.get("torch") is None:
        return contextlib.nullcontext()
    from .torch._surroundings import Surroundings

    return Surroundings()


def owner_of(function: Callable[..., Any]) -> Any:
    """The instance of a method; any other callable itself."""
    return getattr(function, "__self__", function)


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
        return outputs, _assembler(tracer.call(function, args, kwargs), outputs, read_numbers)
    finally:
        ACTIVE.reset(token)


def with_arrays_traced(argument: Any) -> Any:
    """What a fused function receives when a function that is being traced calls it."""
    if isinstance(argument, Traced | TracedList):
        return argument
    kind = KINDS[type(argument)]
    if is_array(kind):
        return lift(lower(argument))
    if kind is Kind.DICT:
        return _dict(type(argument), argument, map(with_arrays_traced, argument.values()))
    if kind in (Kind.LIST, Kind.SEQUENCE):
        return _sequence(type(argument), map(with_arrays_traced, argument))
    return int(argument) if kind is Kind.INT else argument


def _sequence(cls: Any, items: Iterable[Any]) -> Any:
    """Other subclasses than named tuples become plain, since `torch.Size` holds only ints."""
    if hasattr(cls, "_make"):
        return cls(*items)
    if cls is slice:
        return slice(*items)
    return list(items) if issubclass(cls, list) else tuple(items)


def _dict(cls: type, keys: Iterable[Any], values: Iterable[Any]) -> dict[Any, Any]:
    items = zip(keys, values, strict=True)
    return collections.OrderedDict(items) if cls is collections.OrderedDict else dict(items)


def _positional_names(function: Callable[..., Any]) -> Iterator[str]:
    rest = "args"
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = parameter.name
        elif parameter.kind < parameter.VAR_POSITIONAL:
            yield parameter.name
    yield from (f"{rest}[{position}]" for position in itertools.count())


def rebuild(
    function: Callable[..., Any], key: Sequence[Any], leaf: Callable[[str], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A call's arguments, from its key. `leaf` gives each leaf in turn, and is told its name.

    `Call` in python/bindings/call.cpp describes the key.
    """
    tokens = iter(key)
    _, count = next(tokens), next(tokens)
    names = itertools.islice(_positional_names(function), count)
    args = [_take(tokens, leaf, name) for name in names]
    _, keywords = next(tokens, dict), next(tokens, ())
    return args, {name: _take(tokens, leaf, name) for name in keywords}


def _take(tokens: Iterator[Any], leaf: Callable[[str], Any], name: str) -> Any:
    token = next(tokens)
    if isinstance(token, int):
        return leaf(name)
    if isinstance(token, tuple):
        return token[1]
    contents = next(tokens)
    if issubclass(token, dict):
        return _dict(token, contents, [_take(tokens, leaf, f"{name}[{key!r}]") for key in contents])
    return _sequence(token, [_take(tokens, leaf, f"{name}[{item}]") for item in range(contents)])


class _Leaves:
    """Declares a parameter of the graph for each leaf of a call."""

    def __init__(self, tracer: Tracer, leaves: list[Any], lengths: list[int]) -> None:
        self._tracer = tracer
        self._leaves = enumerate(leaves)
        self._lengths = lengths

    def declare(self, name: str) -> Any:
        number, leaf = next(self._leaves)
        graph = self._tracer.graph
        if isinstance(leaf, int):
            return lift(self._noted(graph.integer(name, leaf)))
        if isinstance(leaf, float):
            return lift(self._noted(graph.real(name, leaf)))
        if not isinstance(leaf, list):
            return lift(self._noted(graph.input(name, leaf)))
        if self._lengths[number]:
            return [lift(self._noted(graph.input(f"{name}[{i}]", x))) for i, x in enumerate(leaf)]
        return TracedList(self._noted(graph.input_list(name, leaf)), number)

    def _noted(self, parameter: Any) -> Any:
        """The journal then numbers parameters by their order, and not by their first use."""
        self._tracer.journal.encode(parameter)
        return parameter


def _assembler(result: Any, outputs: list[_core.Value], read_numbers: bool) -> Assembler:
    """Appends the tensors in `result` to `outputs`, and returns the way back."""
    cls = result.__class__ if isinstance(result, TracedList) else type(result)
    if cls is Traced or is_array(KINDS[cls]):
        position, value = len(outputs), lower(result)
        outputs.append(lower(apply("to", result, value.dtype)) if value.is_weak else value)
        if value.is_weak and read_numbers:
            return lambda arrays: arrays[position].item()
        return lambda arrays: arrays[position]
    if KINDS[cls] is Kind.DICT:
        keys = list(result)
        parts = [_assembler(item, outputs, read_numbers) for item in result.values()]
        return lambda arrays: _dict(cls, keys, [part(arrays) for part in parts])
    if KINDS[cls] is Kind.SLICE:
        result = result.start, result.stop, result.step
    elif KINDS[cls] not in (Kind.LIST, Kind.SEQUENCE):
        return lambda _: result
    parts = [_assembler(item, outputs, read_numbers) for item in result]
    return lambda arrays: _sequence(cls, [part(arrays) for part in parts])
