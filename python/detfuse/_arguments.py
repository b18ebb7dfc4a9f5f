"""Takes a traced function's arguments and results apart, and puts them together again."""

from __future__ import annotations

import collections
import inspect
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from . import _core
from ._core import Kind
from ._interop import KINDS, is_array, refuse_object
from ._stand_ins import TracedList, as_stand_in
from ._tensor import StandIn
from ._tracing import lower, tracer

Assembler: TypeAlias = Callable[[list[Any]], Any]
"""Makes what a function returns from its graph's outputs."""

_PLAIN_BASES = (collections.OrderedDict, dict, types.SimpleNamespace, object)


def with_arrays_traced(argument: Any) -> Any:
    """What a fused function receives when a function that is being traced calls it."""
    if isinstance(argument, StandIn):
        return argument
    kind = KINDS[type(argument)]
    if is_array(kind):
        return as_stand_in(argument)
    if kind not in (Kind.DICT, Kind.LIST, Kind.SEQUENCE):
        return int(argument) if kind is Kind.INT else argument
    items = list(argument.values() if kind is Kind.DICT else argument)
    traced = list(map(with_arrays_traced, items))
    if all(new is old for new, old in zip(traced, items, strict=True)):
        return argument
    if kind is Kind.DICT:
        return _dict(type(argument), argument, traced)
    return _sequence(type(argument), traced)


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


def positional_names(function: Callable[..., Any]) -> Iterator[str]:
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
    names = itertools.islice(positional_names(function), count)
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


def assembler(result: Any, outputs: list[_core.Value], read_numbers: bool) -> Assembler:
    """Appends the tensors in `result` to `outputs`, and returns the way back."""
    cls = result.__class__ if isinstance(result, TracedList) else type(result)
    if issubclass(cls, StandIn) or is_array(KINDS[cls]):
        position, value = len(outputs), lower(result)
        outputs.append(tracer().apply("to", [value, value.dtype]) if value.is_weak else value)
        if value.is_weak and read_numbers:
            return lambda arrays: arrays[position].item()
        if not isinstance(result, TracedList) and (subclass := as_stand_in(result)._subclass()):
            attributes = assembler(subclass[1], outputs, read_numbers)
            return _subclass_assembler(subclass[0], position, value.rank, attributes)
        return lambda arrays: arrays[position]
    if KINDS[cls] is Kind.OBJECT or (KINDS[cls] is Kind.DICT and getattr(result, "__dict__", None)):
        return _object_assembler(result, outputs, read_numbers)
    if KINDS[cls] is Kind.DICT:
        keys = list(result)
        parts = [assembler(item, outputs, read_numbers) for item in result.values()]
        return lambda arrays: _dict(cls, keys, [part(arrays) for part in parts])
    if KINDS[cls] is Kind.SLICE:
        result = result.start, result.stop, result.step
    elif KINDS[cls] not in (Kind.LIST, Kind.SEQUENCE):
        return lambda _: result
    parts = [assembler(item, outputs, read_numbers) for item in result]
    return lambda arrays: _sequence(cls, [part(arrays) for part in parts])


def _subclass_assembler(cls: type, position: int, rank: int, attributes: Assembler) -> Assembler:
    def assemble(arrays: list[Any]) -> Any:
        made = arrays[position]
        # It may also be another library's array, or the length of a padded one.
        if hasattr(made, "as_subclass") and made.ndim == rank:
            made = made.as_subclass(cls)
            for name, value in attributes(arrays).items():
                setattr(made, name, value)
        return made

    return assemble


def _object_assembler(result: Any, outputs: list[_core.Value], read_numbers: bool) -> Assembler:
    """For an object that the function made, and that is no more than its attributes and items."""
    cls, watch = type(result), tracer().watch
    base: Any = next(x for x in _PLAIN_BASES if issubclass(cls, x))
    is_own = watch is not None and watch.reads.step_of(result) is None
    has_slots = any(vars(x).get("__slots__") for x in cls.__mro__)
    if (
        not is_own
        or has_slots
        or cls.__new__ is not base.__new__
        or not hasattr(result, "__dict__")
    ):
        refuse_object(result)
    items = dict(base.items(result)) if issubclass(cls, dict) else {}
    contents = assembler((dict(vars(result)), items), outputs, read_numbers)

    def assemble(arrays: list[Any]) -> Any:
        made = base.__new__(cls)
        attributes, items = contents(arrays)
        vars(made).update(attributes)
        for key, item in items.items():
            base.__setitem__(made, key, item)
        return made

    return assemble
