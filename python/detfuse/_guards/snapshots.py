"""Reads and changes what Python's objects hold, whether in a dict, a list, a cell or slots."""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from detfuse._arrays.tensor import Proxy

MISSING: Any = object()
_MAX_DEPTH = 8
_ATOMS = (int, float, str, bool, type(None))


class Slots:
    """The attributes that an object keeps in `__slots__`."""

    def __init__(self, item: Any) -> None:
        self._item = item
        self._members = {
            name: member
            for base in type(item).__mro__
            for name, member in (vars(base).items() if "__slots__" in vars(base) else ())
            if isinstance(member, types.MemberDescriptorType)
        }

    def entries(self) -> dict[str, Any]:
        members = self._members.items()
        return {name: x.__get__(self._item) for name, x in members if hasattr(self._item, name)}

    def put(self, name: str, value: Any) -> None:
        member = self._members[name]
        member.__delete__(self._item) if value is MISSING else member.__set__(self._item, value)


def _entries(holder: Any) -> dict[Any, Any]:
    """What a cell, a class or a container holds, by key or position."""
    if isinstance(holder, types.CellType):
        return {} if holder == types.CellType() else {"cell_contents": holder.cell_contents}
    if isinstance(holder, type):
        return dict(vars(holder))
    if isinstance(holder, Slots):
        return holder.entries()
    return dict(dict.items(holder) if isinstance(holder, dict) else enumerate(holder))


def _put(holder: Any, key: Any, value: Any) -> None:
    """Sets an entry of a cell, a class or a dict. It runs no code of a subclass."""
    if isinstance(holder, Slots):
        holder.put(key, value)
        return
    if isinstance(holder, types.CellType | type):
        delattr(holder, key) if value is MISSING else setattr(holder, key, value)
        return
    cls = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
    cls.__delitem__(holder, key) if value is MISSING else cls.__setitem__(holder, key, value)


class Snapshot:
    """A mutable object from outside, and what it held. `keys` limits that to some entries."""

    def __init__(self, holder: Any, name: str, attributes: bool, keys: Any = None) -> None:
        self.holder, self._name, self.has_attributes, self._keys = holder, name, attributes, keys
        self.before = self.entries()

    def entries(self) -> dict[Any, Any]:
        if self._keys is None:
            return _entries(self.holder)
        return {key: self.holder[key] for key in self._keys if key in self.holder}

    def changes(self) -> dict[Any, Any]:
        now = self.entries()
        return {
            key: now.get(key, MISSING)
            for key in {**self.before, **now}
            if now.get(key, MISSING) is not self.before.get(key, MISSING)
        }

    def name_of(self, key: Any) -> str:
        return f"{self._name}.{key}" if self.has_attributes else self._name

    def assign(self, entries: Mapping[Any, Any]) -> None:
        if isinstance(self.holder, types.CellType | type | dict | Slots):
            for key, value in entries.items():
                _put(self.holder, key, value)
            return
        items = [x for x in {**self.entries(), **entries}.values() if x is not MISSING]
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(items)

    def replace(self, key: Any, value: Any, new_key: Any, new_value: Any) -> None:
        if new_key is not key:
            self.assign({key: MISSING})
        if new_key is not key or new_value is not value:
            self.assign({new_key: new_value})

    def undo(self, keys: Iterable[Any]) -> None:
        if entries := {key: self.before.get(key, MISSING) for key in keys}:
            self.assign(entries)


def _holders_in(item: Any) -> list[Any]:
    """What holds the parts that `item` is made of."""
    if isinstance(item, dict | list | tuple | set | collections.deque):
        return [item]
    if isinstance(item, types.FunctionType):
        return list(item.__closure__ or ())
    if isinstance(item, type | types.ModuleType):
        return []
    return [getattr(item, "__dict__", {}), Slots(item)]


def proxies_in(item: Any, depth: int = _MAX_DEPTH) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    level = [item]
    for _ in range(depth + 1):
        found = {id(x): x for x in level if type(x) not in _ATOMS and id(x) not in seen}
        seen |= found
        level = []
        for part in found.values():
            if isinstance(part, Proxy):
                yield part
                continue
            for holder in _holders_in(part):
                level += itertools.chain.from_iterable(_entries(holder).items())


def realised(item: Any, realise: Callable[[Any], Any], depth: int = _MAX_DEPTH) -> Any:
    """`item` with no proxy in it, changed in place where it can be. Else LookupError."""
    if isinstance(item, Proxy):
        if (real := realise(item)) is None:
            raise LookupError
        return real
    if not has_proxy(item, depth):
        return item
    if isinstance(item, tuple):
        make = getattr(item, "_make", item.__class__)
        return make(realised(part, realise, depth - 1) for part in item)
    for holder in _holders_in(item):
        kept = Snapshot(holder, "", False)
        for key, part in kept.before.items():
            kept.replace(key, part, *(realised(x, realise, depth - 1) for x in (key, part)))
    return item


def has_proxy(item: Any, depth: int = _MAX_DEPTH) -> bool:
    return any(True for _ in proxies_in(item, depth))
