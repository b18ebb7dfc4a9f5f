"""How a saved function's arguments and results are nested. This is a stored format.

A tree is `[kind, detail, items]`, and its leaves are the parameters or the results, in order:

    leaf, number                  a `number` is a result that Python reads from a 0-d array
    constant                      the detail is its value
    named                         any other fixed argument, such as a dtype, by its name
    tuple, list, slice
    dict, object                  the detail has the keys, or the names of the attributes
    namedtuple                    the detail has the class's name, and then the fields'

No class is ever imported: an object comes back as a `SimpleNamespace`.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from detfuse._arrays.containers import make_dict
from detfuse._arrays.interop import KINDS
from detfuse._arrays.tensor import Proxy
from detfuse._core import Kind
from detfuse._tracing.arguments import Assembler
from detfuse.errors import ArgumentError

Tree: TypeAlias = Sequence[Any]

_LEAF: Tree = "leaf", None, ()
_LITERALS = (type(None), bool, int, float, str)


class Slot(int):
    """Stands for the parameter or the output at this position."""

    def item(self) -> Slot:
        return _NumberSlot(self)


class _NumberSlot(Slot):
    pass


def describe(
    item: Any, name: str, leaves: list[tuple[int, str]], *, is_result: bool = False
) -> Tree:
    """The tree of `item`. Each `Slot` in it is added to `leaves`, with its name."""
    if isinstance(item, Slot):
        leaves.append((int(item), name))
        return ("number", None, ()) if isinstance(item, _NumberSlot) else _LEAF
    if type(item) in _LITERALS:
        return "constant", item, ()
    kind = KINDS[type(item)]
    if is_result and kind in (Kind.INT, Kind.FLOAT):
        return "constant", int(item) if kind is Kind.INT else float(item), ()
    if kind is Kind.STATIC and not is_result:
        return "named", _name_of(item), ()

    def container(tag: str, detail: Any, keys: Any, items: Any, form: str = "[{!r}]") -> Tree:
        parts = zip((name + form.format(key) for key in keys), items, strict=True)
        return tag, detail, [describe(x, at, leaves, is_result=is_result) for at, x in parts]

    if kind is Kind.DICT and all(type(key) in _LITERALS for key in item):
        return container("dict", list(item), item, [dict.get(item, key) for key in item])
    if kind is Kind.OBJECT:
        return container("object", list(vars(item)), vars(item), vars(item).values(), ".{}")
    if kind is Kind.SEQUENCE and (fields := getattr(item, "__match_args__", None)):
        return container("namedtuple", [type(item).__name__, *fields], fields, item, ".{}")
    if kind in (Kind.SEQUENCE, Kind.LIST):
        return container("list" if kind is Kind.LIST else "tuple", None, range(len(item)), item)
    if kind is Kind.SLICE:
        return container("slice", None, ("start", "stop", "step"), _parts_of(item), ".{}")
    what = "a dict whose keys are not strings or numbers" if kind is Kind.DICT else repr(item)
    raise ArgumentError(f"{name} is {what}, which a file cannot hold")


def _name_of(item: Any) -> str:
    return f"{item.__module__}.{item.__qualname__}" if hasattr(item, "__qualname__") else repr(item)


def _parts_of(item: slice) -> tuple[Any, ...]:
    return item.start, item.stop, item.step


class Nesting(NamedTuple):
    function: str
    arguments: dict[str, Tree]
    positional: int
    """So many of the first arguments may be given by position."""
    results: Tree

    @classmethod
    def flat(cls, function: str, names: Sequence[str], result_count: int) -> Nesting:
        results = "tuple", None, [_LEAF] * result_count
        return cls(function, dict.fromkeys(names, _LEAF), len(names), results)

    def check(self, parameter_count: int, result_count: int) -> None:
        """For one that comes from a file. It raises Python's own errors."""
        counts = sum(map(_count_leaves, self.arguments.values())), _count_leaves(self.results)
        if counts != (parameter_count, result_count):
            raise ValueError("it has other parameters or results")
        if self.positional not in range(len(self.arguments) + 1):
            raise ValueError("it has other arguments")

    def arrange(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], take: Callable[[Any], Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call's arguments in the order of the saved ones, with each leaf put through `take`.

        Containers keep their classes where they can, since a call that this does not change has a
        trace under its own key, and skips it from then on.
        """
        names = list(self.arguments)
        if len(args) > self.positional or set(names[len(args) :]) != kwargs.keys():
            given = ", ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(
                f"{self.function} was saved with the arguments ({', '.join(names)}), and takes "
                f"just those, but got {given}"
            )
        items = [*args, *(kwargs[name] for name in names[len(args) :])]
        made = [
            self._match(self.arguments[n], x, n, take) for n, x in zip(names, items, strict=True)
        ]
        keywords = zip(names[len(args) :], made[len(args) :], strict=True)
        return tuple(made[: len(args)]), dict(keywords)

    def _match(self, tree: Tree, given: Any, name: str, take: Callable[[Any], Any]) -> Any:
        kind, detail, items = tree

        def require(holds: bool, what: str) -> None:
            if not holds:
                raise ArgumentError(f"{self.function}: {name} must be {what}, as when it was saved")

        def match_all(keys: Any, parts: Any) -> list[Any]:
            triples = zip(items, keys, parts, strict=True)
            return [self._match(item, x, f"{name}[{key!r}]", take) for item, key, x in triples]

        if kind == "leaf":
            return take(given)
        if kind == "constant":
            require(type(given) is type(detail) and given == detail, repr(detail))
            return given
        if kind == "named":
            is_static = not isinstance(given, Proxy) and KINDS[type(given)] is Kind.STATIC
            require(is_static and _name_of(given) == detail, detail)
            return given
        if kind == "dict":
            # The function may have gone through the dict in its order.
            is_alike = isinstance(given, dict) and list(given) == detail
            require(is_alike, f"a dict of {detail}, in that order")
            cls = type(given) if type(given) is collections.OrderedDict else dict
            return make_dict(cls, detail, match_all(detail, map(given.get, detail)))
        if kind == "slice":
            require(isinstance(given, slice), "a slice")
            return slice(*match_all(range(3), _parts_of(given)))
        # They are not interchangeable: as an index, for one, each means something else.
        sequence = list if kind == "list" else tuple
        require(isinstance(given, sequence), f"a {sequence.__name__}")
        parts = list(given)
        require(len(parts) == len(items), f"{len(items)} items")
        if kind == "namedtuple":
            fields = getattr(given, "__match_args__", detail[1:])
            require(list(fields) == detail[1:], f"a tuple of {', '.join(detail[1:])}")
        made = match_all(range(len(items)), parts)
        if kind == "list":
            return made
        return given if all(map(operator.is_, made, given)) else tuple(made)

    def assembler(self, read_number: Callable[[Any], Any]) -> Assembler:
        """`read_number` is applied to each output that is to be a number."""
        return _assembler(self.results, itertools.count(), read_number)


def _count_leaves(tree: Tree) -> int:
    kind, detail, items = tree
    if kind not in ("leaf", "number", "constant", "named", "tuple", "list", "slice"):
        keys = {"dict": detail, "object": detail, "namedtuple": detail[1:]}[kind]
        if len({*keys}) != len(items):
            raise ValueError("a container has other keys")
    elif kind not in ("tuple", "list") and len(items) != (3 if kind == "slice" else 0):
        raise ValueError(f"a {kind} has items")
    return 1 if kind in ("leaf", "number") else sum(map(_count_leaves, items))


def _assembler(
    tree: Tree, positions: Iterator[int], read_number: Callable[[Any], Any]
) -> Assembler:
    kind, detail, items = tree
    if kind == "leaf":
        return operator.itemgetter(next(positions))
    if kind == "number":
        position = next(positions)
        return lambda outputs: read_number(outputs[position])
    if kind == "constant":
        return lambda _: detail
    parts = [_assembler(item, positions, read_number) for item in items]
    make = _maker(kind, detail)
    return lambda outputs: make([part(outputs) for part in parts])


def _maker(kind: str, detail: Any) -> Callable[[list[Any]], Any]:
    if kind == "dict":
        return lambda items: dict(zip(detail, items, strict=True))
    if kind == "object":
        return lambda items: types.SimpleNamespace(**dict(zip(detail, items, strict=True)))
    if kind == "namedtuple":
        return lambda items: _named_tuple(*detail)(*items)
    if kind == "slice":
        return lambda items: slice(*items)
    return {"tuple": tuple, "list": list}[kind]


@functools.lru_cache(maxsize=1024)
def _named_tuple(name: str, *fields: str) -> Any:
    """`namedtuple` evaluates source that has its fields in it, so it gets none of a file's text."""
    plain = collections.namedtuple("Result", [f"field{i}" for i in range(len(fields))])  # type: ignore[misc]
    public = {x: getattr(plain, f"field{i}") for i, x in enumerate(fields) if x[:1] != "_"}

    def show(self: Any) -> str:
        return f"{name}({', '.join(f'{x}={item!r}' for x, item in zip(fields, self, strict=True))})"

    def reduce(self: Any) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    members = {"_fields": fields, "__match_args__": fields, "__repr__": show, "__reduce__": reduce}
    return type(name, (plain,), {**public, **members, "__slots__": ()})
