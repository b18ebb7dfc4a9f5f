"""Takes a traced function's arguments and results apart, and puts them together again."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from detfuse import _core
from detfuse._arrays.containers import (
    attributes_of,
    is_size,
    make_dict,
    make_sequence,
    with_attributes,
)
from detfuse._arrays.interop import KINDS, is_array, refuse_object
from detfuse._arrays.tensor import Proxy
from detfuse._core import Kind
from detfuse._torch_support import torch_support

from .number_proxy import Number, concrete
from .proxies import TracedList, as_proxy
from .tracer import tracer, unwrap

Assembler: TypeAlias = Callable[[Sequence[Any]], Any]
"""Makes what a function returns from its graph's outputs. Dynamo must be able to trace it."""


def with_arrays_traced(argument: Any) -> Any:
    """What a fused function receives when a function that is being traced calls it."""
    if isinstance(argument, Proxy):
        return argument
    kind = KINDS[type(argument)]
    if is_array(kind):
        return as_proxy(argument)
    if kind not in (Kind.DICT, Kind.LIST, Kind.SEQUENCE):
        return int(argument) if kind is Kind.INT else argument
    items = list(argument.values() if kind is Kind.DICT else argument)
    traced = list(map(with_arrays_traced, items))
    if all(new is old for new, old in zip(traced, items, strict=True)):
        return argument
    if kind is Kind.SEQUENCE:
        return _traced_sequence(type(argument), traced)
    cls = type(argument)
    made = make_dict(cls, argument, traced) if kind is Kind.DICT else make_sequence(cls, traced)
    if (watch := tracer().watch) is not None:
        watch.effects.keep_argument(made, "in a call of another fused function")
    return with_attributes(made, attributes_of(argument))


def _traced_sequence(cls: type, items: list[Any]) -> Any:
    if not is_size(cls):
        return make_sequence(cls, items)
    return torch_support().size(items)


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
    if token is None:
        attributes = _take(tokens, leaf, f"vars({name})")
        return with_attributes(_take(tokens, leaf, name), attributes)
    contents = next(tokens)
    keys = contents if issubclass(token, dict) else range(contents)
    items = [_take(tokens, leaf, f"{name}[{key!r}]") for key in keys]
    return make_dict(token, keys, items) if keys is contents else _traced_sequence(token, items)


def assembler(result: Any, outputs: list[_core.Value], read_numbers: bool) -> Assembler:
    """Appends the tensors in `result` to `outputs`, and returns the way back."""
    cls = result.__class__ if isinstance(result, TracedList | tuple) else type(result)
    if issubclass(cls, Proxy) or is_array(KINDS[cls]):
        position, value = len(outputs), unwrap(result)
        outputs.append(tracer().apply("to", [value, value.dtype]) if value.is_weak else value)
        if value.is_weak and read_numbers:
            return lambda arrays: arrays[position].item()
        if not isinstance(result, TracedList) and (subclass := as_proxy(result)._subclass()):
            attributes = assembler(subclass[1], outputs, read_numbers)
            return _subclass_assembler(subclass[0], position, value.rank, attributes)
        return _output(position)
    if KINDS[cls] is Kind.OBJECT:
        return _object_assembler(result, outputs, read_numbers)
    if KINDS[cls] not in (Kind.DICT, Kind.LIST, Kind.SEQUENCE, Kind.SLICE):
        _guard_identity(result)
        return lambda _: result
    # Without `read_numbers`, sizes are arrays.
    cls = tuple if is_size(cls) and not read_numbers else cls
    container = _container_assembler(cls, result, outputs, read_numbers)
    members = attributes_of(result) if issubclass(cls, list | dict) else {}
    if not members:
        return container
    rest = assembler(members, outputs, read_numbers)
    return lambda arrays: with_attributes(container(arrays), rest(arrays))


@functools.cache
def _output(position: int) -> Assembler:
    return lambda arrays: arrays[position]


def _guard_identity(result: Any) -> None:
    """A function from outside is otherwise taken for any other of its code."""
    active = tracer()
    step = None if active.watch is None else active.watch.reads.step_of(result)
    if step is not None and isinstance(result, types.FunctionType):
        active.guard.add_identity(step, result)


def _container_assembler(
    cls: type, result: Any, outputs: list[_core.Value], read_numbers: bool
) -> Assembler:
    if issubclass(cls, dict):
        keys = [_plain_key(key) for key in result]
        values = _tuple_assembler([dict.get(result, key) for key in result], outputs, read_numbers)
        return lambda arrays: make_dict(cls, keys, values(arrays))
    parts = (result.start, result.stop, result.step) if cls is slice else result
    items = _tuple_assembler(parts, outputs, read_numbers)
    if cls is tuple:
        return items
    return lambda arrays: make_sequence(cls, items(arrays))


def _tuple_assembler(
    items: Iterable[Any], outputs: list[_core.Value], read_numbers: bool
) -> Assembler:
    first = len(outputs)
    parts = [assembler(item, outputs, read_numbers) for item in items]
    end = len(outputs)
    if parts == [_output(position) for position in range(first, end)]:
        return lambda arrays: tuple(arrays[first:end])
    return lambda arrays: tuple([part(arrays) for part in parts])


def _plain_key(key: Any) -> Any:
    """The trace already holds for one value of a number, which Python has hashed."""
    if isinstance(key, Number):
        return concrete(key)
    if isinstance(key, Proxy):
        tracer().refuse("it returns a dict with a traced tensor as a key")
    return make_sequence(key.__class__, [*map(_plain_key, key)]) if isinstance(key, tuple) else key


def _subclass_assembler(cls: type, position: int, rank: int, attributes: Assembler) -> Assembler:
    def assemble(arrays: Sequence[Any]) -> Any:
        made = arrays[position]
        # It may also be another library's array, or the length of a padded one.
        if hasattr(made, "as_subclass") and made.ndim == rank:
            made = made.as_subclass(cls)
            for name, value in attributes(arrays).items():
                setattr(made, name, value)
        return made

    return assemble


def _object_assembler(result: Any, outputs: list[_core.Value], read_numbers: bool) -> Assembler:
    """For an object that the function made, and that is no more than its attributes."""
    cls, watch = type(result), tracer().watch
    base: Any = types.SimpleNamespace if issubclass(cls, types.SimpleNamespace) else object
    is_own = watch is not None and watch.reads.step_of(result) is None
    has_slots = any(vars(x).get("__slots__") for x in cls.__mro__)
    if (
        not is_own
        or has_slots
        or cls.__new__ is not base.__new__
        or not hasattr(result, "__dict__")
    ):
        refuse_object(result)
    attributes = assembler(dict(vars(result)), outputs, read_numbers)

    def assemble(arrays: Sequence[Any]) -> Any:
        made = base.__new__(cls)
        vars(made).update(attributes(arrays))
        return made

    return assemble
