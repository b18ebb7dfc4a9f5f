"""What one run of a function did to its graph, as plain data. A saved graph stores this.

Each step is a list:

    ["apply", op, arguments, results]   a call of `_core.apply`
    ["require", condition, message]     a call of `Graph.require`
    ["number", value, number]           Python saw this number, so the rest holds only for it
    ["dtype", value, name]              the same for a tensor's type
    ["library", call, arguments, results]   an op that PyTorch runs, which no record has

Numbers, strings, None and lists stand for themselves. All else is a dict of one entry:

    {"value": n}                        the parameter or result that has this number
    {"slice": [start, stop, step]}
    {"ellipsis": None}
    {"graph": None}
    {"body": [[parameters, steps, result], ...]}   a loop's body, for each time that it was run
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from detfuse import _core
from detfuse.errors import SourceLine


class Journal:
    def __init__(self) -> None:
        self.steps: list[list[Any]] = []
        self.origin: Sequence[SourceLine] = ()
        self.origins: dict[int, Sequence[SourceLine]] = {}
        """By the id of each step: what `origin` was when it was added."""
        self.given_up: set[int] = set()
        """The ids of the steps that tried to do what a library call then did."""
        # By id. Holding the value keeps that from being reused.
        self._numbers: dict[int, tuple[int, Any]] = {}

    def encode(self, item: Any) -> Any:
        """A value gets its number when it is first seen."""
        if isinstance(item, _core.Value | _core.List):
            return {"value": self._numbers.setdefault(id(item), (len(self._numbers), item))[0]}
        if isinstance(item, list):
            return [self.encode(part) for part in item]
        if isinstance(item, slice):
            return {"slice": self.encode([item.start, item.stop, item.step])}
        if isinstance(item, _Body):
            return {"body": item.runs}
        if isinstance(item, _core.Graph):
            return {"graph": None}
        return {"ellipsis": None} if item is ... else item

    def note(self, kind: str, *parts: Any) -> None:
        self.steps.append([kind, *map(self.encode, parts)])
        self.origins[id(self.steps[-1])] = self.origin

    def splice(self, steps: list[list[Any]], values: Mapping[int, Any]) -> None:
        """Adds another journal's steps, which have made `values` on this one's graph."""
        known = dict(values)

        def renumbered(item: Any) -> Any:
            match item:
                case {"value": number}:
                    if number not in known:  # It is from a run of a body that was not needed.
                        known[number] = _core.apply("clone", [0])
                    return self.encode(known[number])
                case {"body": runs}:
                    return {"body": [[renumbered(a), copied(b), renumbered(c)] for a, b, c in runs]}
                case {"slice": parts}:
                    return {"slice": renumbered(parts)}
            return list(map(renumbered, item)) if isinstance(item, list) else item

        def copied(originals: list[list[Any]]) -> list[list[Any]]:
            copies = list(map(renumbered, originals))
            self.origins |= dict.fromkeys(map(id, copies), self.origin)
            return copies

        self.steps += copied(steps)

    def give_up(self, first: int) -> None:
        self.given_up.update(map(id, self.steps[first:]))

    def values(self) -> list[Any]:
        """By their numbers."""
        return [value for _, value in self._numbers.values()]

    def fingerprint(self, outputs: list[_core.Value]) -> bytes:
        return hashlib.sha256(repr((self.steps, self.encode(outputs))).encode()).digest()

    def apply(self, op: str, arguments: list[Any]) -> Any:
        arguments = [_Body(self, item) if callable(item) else item for item in arguments]
        results = _core.apply(op, arguments)
        self.note("apply", op, arguments, results)
        return results


class _Body:
    """Keeps the steps of a loop's body apart from those around it."""

    def __init__(self, journal: Journal, function: Callable[..., Any]) -> None:
        self._journal = journal
        self._function = function
        self.runs: list[list[Any]] = []

    def __call__(self, *values: Any) -> Any:
        journal = self._journal
        outer, journal.steps = journal.steps, []
        try:
            parameters = journal.encode(list(values))
            result = self._function(*values)
            self.runs.append([parameters, journal.steps, journal.encode(result)])
            return result
        finally:
            journal.steps = outer
