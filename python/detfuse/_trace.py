"""Turns one call of a Python function into a pipeline."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _core
from ._core import Kind
from ._interop import KINDS, is_array
from ._tracing import ACTIVE, NeedItems, Traced, TracedList, Tracer, apply, lift, lower
from ._types import CPU


@dataclasses.dataclass(frozen=True, slots=True)
class Trace:
    """A function as a pipeline, for calls with one key that the pipeline accepts.

    `Call::bind` in python/bindings/call.cpp describes the first four fields.
    """

    pipeline: _core.Pipeline
    lengths: tuple[int, ...]
    captured: tuple[Any, ...]
    device: int
    assemble: Callable[[list[Any]], Any]
    """Makes what the function returns from the pipeline's outputs."""


def trace(function: Callable[..., Any], name: str, call: _core.Call, read_numbers: bool) -> Trace:
    """Without `read_numbers`, a returned size stays a 0-d array, since reading it would wait."""
    leaves = call.leaves()
    lengths = [0] * len(leaves)
    while True:
        tracer = Tracer(name, call.device())
        token = ACTIVE.set(tracer)
        try:
            args, kwargs = _Arguments(tracer, call.key(), leaves, lengths).declare(function)
            outputs: list[_core.Value] = []
            assemble = _assembler(function(*args, **kwargs), outputs, read_numbers)
        except NeedItems as request:
            lengths[request.leaf] = len(leaves[request.leaf])
            continue
        finally:
            ACTIVE.reset(token)
        return Trace(
            tracer.graph.compile(outputs),
            tuple(lengths) if any(lengths) else (),
            tuple(array for array, _ in tracer.captured.values()),
            CPU if tracer.device is None else tracer.device,
            assemble,
        )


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
    return argument


def _sequence(cls: Any, items: Iterable[Any]) -> Any:
    """Other subclasses than named tuples become plain, since `torch.Size` holds only ints."""
    if hasattr(cls, "_make"):
        return cls._make(items)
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


class _Arguments:
    """Rebuilds a call's arguments from its key, with a parameter of the graph for each leaf.

    `Call` in python/bindings/call.cpp describes the key.
    """

    def __init__(
        self, tracer: Tracer, key: tuple[Any, ...], leaves: list[Any], lengths: list[int]
    ) -> None:
        self._graph = tracer.graph
        self._tokens = iter(key)
        self._leaves = enumerate(leaves)
        self._lengths = lengths

    def declare(self, function: Callable[..., Any]) -> tuple[list[Any], dict[str, Any]]:
        _, count = next(self._tokens), next(self._tokens)
        args = [self._next(name) for name in itertools.islice(_positional_names(function), count)]
        _, keywords = next(self._tokens, dict), next(self._tokens, ())
        return args, {name: self._next(name) for name in keywords}

    def _next(self, name: str) -> Any:
        token = next(self._tokens)
        if isinstance(token, int):
            return self._leaf(name)
        if isinstance(token, tuple):
            return token[1]
        contents = next(self._tokens)
        if issubclass(token, dict):
            return _dict(token, contents, [self._next(f"{name}[{key!r}]") for key in contents])
        return _sequence(token, [self._next(f"{name}[{item}]") for item in range(contents)])

    def _leaf(self, name: str) -> Any:
        number, leaf = next(self._leaves)
        if isinstance(leaf, int):
            return lift(self._graph.integer(name, leaf))
        if isinstance(leaf, float):
            return lift(self._graph.real(name, leaf))
        if not isinstance(leaf, list):
            return lift(self._graph.input(name, leaf))
        if self._lengths[number]:
            return [lift(self._graph.input(f"{name}[{i}]", item)) for i, item in enumerate(leaf)]
        return TracedList(self._graph.input_list(name, leaf), number)


def _assembler(
    result: Any, outputs: list[_core.Value], read_numbers: bool
) -> Callable[[list[Any]], Any]:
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
