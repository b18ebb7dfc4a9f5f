"""Runs the steps of a journal again, in another trace. csrc/saved/ does so for stored ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from detfuse import _core
from detfuse.errors import DTypeError, ShapeError, SourceLine

from .tracer import tracer


class Replay:
    """Runs steps in the active trace, whose own journal so gets them too."""

    def __init__(
        self, name: str, origins: Mapping[int, Sequence[SourceLine]] | None = None
    ) -> None:
        """`origins` are as in `Journal`."""
        self._name = name
        self._origins = origins
        self._tracer = tracer()
        self._values: dict[int, _core.Value] = {}

    def run(self, steps: list[list[Any]]) -> None:
        for step in steps:
            if self._origins is not None:
                self._tracer.origin = self._origins[id(step)]
            match step:
                case ["apply", op, arguments, results]:
                    self.bind(results, self._tracer.apply(op, self.decode(arguments)))
                case ["require", condition, message]:
                    self._tracer.require(self.decode(condition), message)
                case ["number", value, seen]:
                    number = self._tracer.number(self._value(value))
                    if repr(number) != repr(seen):  # This tells the zeros apart, and NaN is NaN.
                        raise ShapeError(self._outdated("a size, number or test", seen, number))
                case ["dtype", value, seen]:
                    if (dtype := self._tracer.dtype(self._value(value))) != seen:
                        raise DTypeError(self._outdated("a type", seen, dtype))
                case _:
                    raise ValueError("it has an unknown step")

    def _outdated(self, what: str, then: object, now: object) -> str:
        return (
            f"{self._name}: its Python code used {what} that was {then} when the graph was "
            f"recorded, but is {now} for these arguments. Record it again with such arguments"
        )

    def _value(self, item: Any) -> _core.Value:
        return self._values[item["value"]]

    def bind(self, names: Any, values: Any) -> None:
        if isinstance(names, list) != isinstance(values, list):
            raise ValueError("an op has other results")
        if not isinstance(names, list):
            self._values[names["value"]] = values
            return
        if len(names) != len(values):
            raise ShapeError(self._outdated("a count of axes or parts", len(names), len(values)))
        for name, value in zip(names, values, strict=True):
            self.bind(name, value)

    def decode(self, item: Any) -> Any:
        match item:
            case {"value": _}:
                return self._value(item)
            case {"slice": parts}:
                return slice(*self.decode(parts))
            case {"ellipsis": _}:
                return ...
            case {"graph": _}:
                return self._tracer.graph
            case {"body": runs}:
                return self._body(runs)
            case list():
                return [self.decode(part) for part in item]
        return item

    def _body(self, runs: list[list[Any]]) -> Callable[..., Any]:
        """`fold` runs its body until the types settle, which may take longer than it did."""
        remaining = itertools.chain(runs, itertools.repeat(runs[-1]))

        def body(*values: Any) -> Any:
            parameters, steps, result = next(remaining)
            self.bind(parameters, list(values))
            self.run(steps)
            return self.decode(result)

        return body
