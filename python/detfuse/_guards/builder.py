"""Builds the test that a trace must pass at each call. python/bindings/guard.h runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from detfuse._core import Guard, Reach, Test


class Path(NamedTuple):
    """The way to an object: from what the step `parent` reaches, by `reach` with `key`."""

    parent: int
    reach: Reach
    key: Any
    name: str
    """As the user would write it."""


def constant(value: Any, name: str) -> Path:
    return Path(0, Reach.CONSTANT, value, name)


class GuardBuilder:
    def __init__(self) -> None:
        self._steps: list[tuple[int, Reach, Any, Test, Any]] = []
        self.names: list[str] = []
        """For each step, what has changed if it fails."""
        self._settings: dict[str, Callable[[], Any]] = {}

    def add(self, path: Path, test: Test = Test.PRESENT, expected: Any = None) -> int:
        """Gives the step's number."""
        self._steps.append((path.parent, path.reach, path.key, test, expected))
        self.names.append(path.name)
        return len(self._steps) - 1

    def child(self, parent: int, reach: Reach, key: Any, suffix: str = "") -> Path:
        return Path(parent, reach, key, self.names[parent] + suffix)

    def add_fact(self, step: int, fact: Callable[[Any], Any], expected: Any) -> None:
        """`fact` of what a step reaches must stay equal to `expected`."""
        self.add(self.child(step, Reach.RESULT, fact), Test.EQUALS, expected)

    def add_identity(self, step: int, expected: Any) -> None:
        """What a step reaches must stay this very object."""
        self.add(self.child(step, Reach.PARENT, None), Test.IS, expected)

    def add_setting(self, name: str, read: Callable[[], Any]) -> None:
        """A global setting. It is read by `build`, since the function may change it for a while."""
        self._settings.setdefault(name, read)

    def take_settings(self) -> list[Callable[[], Any]]:
        """Leaves the settings out of the guard, for a caller that tests them itself."""
        settings, self._settings = self._settings, {}
        return list(settings.values())

    @property
    def tests_contents(self) -> bool:
        """Whether a write to an array's elements may fail it."""
        return any(step[1] is Reach.RESULT or step[3] is Test.HAS_BYTES for step in self._steps)

    def build(self, inputs: Sequence[int] = ()) -> Guard:
        """`inputs` are the steps whose objects a call passes on to the pipeline."""
        while self._settings:
            name, read = self._settings.popitem()
            self.add(Path(0, Reach.SETTING, read, name), Test.EQUALS, read())
        return Guard(self._steps, list(inputs))
