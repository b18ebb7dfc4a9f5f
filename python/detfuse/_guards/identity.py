"""Makes `is` on arrays, and their use as keys, come out as in eager mode.

Each argument has a proxy of its own, so that a trace serves calls whose arrays coincide and
calls whose arrays do not. Only code that can tell the two apart is traced for one of them.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from detfuse._core import Reach, Test

from .builder import GuardBuilder, Path
from .watch import Watch


class Identities:
    """It lasts through the attempts to trace one call."""

    def __init__(self) -> None:
        self._shared: set[int] = set()
        """The ids of the arrays that have one proxy, however often they are passed."""
        self._outside: set[int] = set()
        """Of those that the function also finds outside. It receives them as they are."""
        self._arguments: list[tuple[Path, Any]] = []
        self._proxies: dict[int, Any] = {}

    def start(self) -> None:
        self._arguments, self._proxies = [], {}

    def received(self, path: Path, array: Any, make_proxy: Callable[[], Any]) -> Any:
        """What the function gets for an array argument."""
        self._arguments.append((path, array))
        if id(array) in self._outside:
            return array
        if id(array) not in self._shared or id(array) not in self._proxies:
            self._proxies[id(array)] = make_proxy()
        return self._proxies[id(array)]

    def has_learnt(self, watch: Watch | None, at_once: bool = False) -> bool:
        """Whether the attempt may have told an array from itself. The next one will not.

        With `at_once`, it does not wait for the code to test an identity.
        """
        if watch is None or not (at_once or watch.tests_identity):
            return False
        known = len(self._shared) + len(self._outside)
        seen: set[int] = set()
        for _, array in self._arguments:
            if watch.reads.step_of(array) is not None:
                self._outside.add(id(array))
            elif id(array) in seen:
                self._shared.add(id(array))
            seen.add(id(array))
        return len(self._shared) + len(self._outside) > known

    @property
    def has_merged(self) -> bool:
        """Whether the trace takes an argument to be another one, or an array from outside."""
        return bool(self._shared or self._outside)

    def add_to(self, guard: GuardBuilder, watch: Watch | None) -> None:
        """Guards which arrays and functions, given or from outside, are one and the same."""
        if watch is None or not (watch.tests_identity or self._shared or self._outside):
            return
        steps = {
            id(item): guard.add(guard.child(step, Reach.PARENT, None), Test.IS_DISTINCT)
            for step, item in watch.reads.found()
            if hasattr(type(item), "__dlpack__") or type(item) is types.FunctionType
        }
        for path, array in self._arguments:
            path = path._replace(name=f"which array {path.name} is")
            if id(array) in steps:
                guard.add(path, Test.IS_STEP, steps[id(array)])
            elif id(array) in self._outside:  # This attempt did not come by it, so holds it.
                guard.add(path, Test.IS, array)
            else:
                steps[id(array)] = guard.add(path, Test.IS_DISTINCT)
