"""The attributes of objects from outside, of which reads.py follows those that code mentions."""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from detfuse import _torch_support
from detfuse._core import Reach, Test

from .builder import GuardBuilder, Path
from .bytecode import Names
from .effects import Effects


class Follows(enum.Enum):
    """Which of a namespace's members matter."""

    MENTIONED = enum.auto()
    QUALIFIED = enum.auto()
    """For a library's module: those that are named straight after a variable, as in `F.relu`."""
    EXECUTED = enum.auto()
    """For a library's class: the methods that have run."""
    ASKED = enum.auto()
    """For globals: those that code of that very module uses."""


@dataclasses.dataclass
class Namespace:
    path: Path | int
    """The way to `members`, until that is a step of the guard."""
    members: Mapping[str, Any]
    name: str
    follows: Follows = Follows.MENTIONED
    reach: Reach = Reach.ITEM
    is_counted: bool = False
    """Whether the guard has the number of members. If not, it tests each that is asked for."""
    done: set[str] = dataclasses.field(default_factory=set)


class Namespaces:
    def __init__(
        self, guard: GuardBuilder, effects: Effects, found: Callable[[Path, Any], None]
    ) -> None:
        self._guard, self._effects, self._found = guard, effects, found
        self._by_owner: dict[int, list[Namespace]] = collections.defaultdict(list)
        self._names: dict[Follows, set[str]] = {follows: set() for follows in Follows}
        self._optional: set[str] = set()
        self._any_attribute = False

    def add(self, owner: Any, space: Namespace) -> None:
        self._by_owner[id(owner)].append(space)
        self._update(space)

    def mention(self, names: Names, function: str) -> None:
        """For the user's code that is about to run."""
        self._optional |= names.optional
        self._any_attribute |= names.any_attribute
        self._names[Follows.MENTIONED] |= names.attributes | {function}
        self._names[Follows.QUALIFIED] |= names.qualified
        self._update_all()

    def mention_any(self) -> None:
        self._any_attribute = True
        self._update_all()

    def mention_in_library(self, names: Names, function: str, instance: Any) -> None:
        """A library's method is taken to compute names and list tables only of its `instance`."""
        shared = names.attributes.difference(_torch_support.names.module_tables)
        if not (
            shared <= self._names[Follows.MENTIONED] and function in self._names[Follows.EXECUTED]
        ):
            self._names[Follows.MENTIONED] |= shared
            self._names[Follows.EXECUTED].add(function)
            self._update_all()
        for space in self._by_owner.get(id(instance), ()):
            if space.follows is Follows.MENTIONED and space.is_counted:
                self.follow(space, space.members if names.any_attribute else names.attributes)

    def follow_all(self, owner: Any) -> None:
        """Every attribute of an object, or every method of a class."""
        for space in self._by_owner.get(id(owner), ()):
            if isinstance(owner, type):
                self.follow(space, [name for name, x in space.members.items() if callable(x)])
            elif space.is_counted:
                self.follow(space, space.members)

    def may_have_read(self, owner_id: int, name: str) -> bool:
        """Whether the attribute matters, though its owner may not have it yet."""
        return any(
            name in space.done
            or name in self._names[space.follows]
            or (space.follows is Follows.MENTIONED and self._any_attribute)
            for space in self._by_owner.get(owner_id, ())
        )

    def _update_all(self) -> None:
        for spaces in self._by_owner.values():
            for space in spaces:
                self._update(space)

    def _update(self, space: Namespace) -> None:
        wanted = self._names[space.follows]
        if space.follows is Follows.MENTIONED and self._any_attribute:
            wanted = wanted | {name for name in space.members if not str(name).startswith("__")}
        self.follow(space, wanted, self._optional if space.follows is Follows.MENTIONED else ())

    def follow(self, space: Namespace, names: Iterable[str], optional: Iterable[str] = ()) -> None:
        """Guards the members of these `names`, and the absence of missing `optional` ones."""
        present = space.members.keys() & names
        absent = set() if space.is_counted else set(optional) - space.members.keys()
        for name in sorted((present | absent) - space.done, key=str):
            space.done.add(name)
            if not isinstance(space.path, int):
                space.path = self._guard.add(space.path)
            path = Path(space.path, space.reach, name, f"{space.name}.{name}".lstrip("."))
            if (
                not space.is_counted
                and isinstance(space.members, dict)
                and space.reach is Reach.ITEM
            ):
                self._effects.keep_entry(space.members, name, path.name)
            if name in present:
                self._found(path, space.members[name])
            else:
                self._guard.add(path, Test.ABSENT)
