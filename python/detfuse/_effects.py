"""What a function does besides computing its results: to objects outside it, and to the world.

A trace runs the Python code once. If that has an effect, or reads what no guard can test, the trace
serves one call, and the next call runs the code again. An effect that needs a tensor's data, which
no trace has, is undone and refused.
"""

from __future__ import annotations

import builtins
import collections
import datetime
import gc
import io
import itertools
import pickle
import random
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._bytecode import SUBSCRIPT, Names
from ._tensor import StandIn
from .errors import SourceLine

_MISSING: Any = object()
_MAX_DEPTH = 8
_ATOMS = (int, float, str, bool, type(None))
_IMPURE = {"print", "open", "input", "eval", "exec", "globals", "breakpoint"}
_IMPURE_MODULES = {"time", "posix", "_io", "io", "_socket"}
_PURE = {"fspath", "_path_normpath", "getpid"}


def is_impure(function: Any) -> bool:
    """Whether a compiled function reads the clock, draws a number, writes a file or the like."""
    owner, name = getattr(function, "__self__", None), function.__name__
    if isinstance(owner, types.ModuleType):
        if owner is builtins:
            return name in _IMPURE
        return owner.__name__ in _IMPURE_MODULES and name not in _PURE
    is_clock = owner is datetime.datetime or owner is datetime.date
    return is_clock or isinstance(owner, random.Random | io.IOBase)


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
        member.__delete__(self._item) if value is _MISSING else member.__set__(self._item, value)


class Refused(Exception):
    """An effect that cannot work. `key` and `holder` help to find the line that had it."""

    def __init__(self, message: str, holder: Any, key: Any = None) -> None:
        self.message, self.holder, self.key = message, holder, key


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
        delattr(holder, key) if value is _MISSING else setattr(holder, key, value)
        return
    cls = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
    cls.__delitem__(holder, key) if value is _MISSING else cls.__setitem__(holder, key, value)


class _Kept:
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
            key: now.get(key, _MISSING)
            for key in {**self.before, **now}
            if now.get(key, _MISSING) is not self.before.get(key, _MISSING)
        }

    def name_of(self, key: Any) -> str:
        return f"{self._name}.{key}" if self.has_attributes else self._name

    def assign(self, entries: Mapping[Any, Any]) -> None:
        if isinstance(self.holder, types.CellType | type | dict | Slots):
            for key, value in entries.items():
                _put(self.holder, key, value)
            return
        items = [x for x in {**self.entries(), **entries}.values() if x is not _MISSING]
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(items)

    def replace(self, key: Any, value: Any, new_key: Any, new_value: Any) -> None:
        if new_key is not key:
            self.assign({key: _MISSING})
        if new_key is not key or new_value is not value:
            self.assign({new_key: new_value})

    def undo(self, keys: Iterable[Any]) -> None:
        if entries := {key: self.before.get(key, _MISSING) for key in keys}:
            self.assign(entries)


class Effects:
    def __init__(self, before_first: Callable[[], None] = lambda: None) -> None:
        """`before_first` is the last chance to start the trace again without repeating one."""
        self._before_first = before_first
        self._written: set[str] = set()
        """The attributes and variables that the code which has run assigns to."""
        self._writes_any = False
        self._seeds = False
        self.touched: dict[int, SourceLine | None] = {}
        """By id: the containers whose methods may have changed them, and the line that did so."""
        self.cause: str | None = None
        """Why the trace serves only one call, if it does."""
        self._kept: list[_Kept] = []
        self._arguments: list[_Kept] = []
        self._arrays: list[tuple[Any, bytes, str]] = []
        self._generators: list[tuple[Any, bytes, str]] = []
        self.python_generators: dict[random.Random, Any] = {}
        self._caches: list[Any] = []
        self.opaque: set[int] = set()
        """The ids of objects whose state only their own compiled methods can see."""
        self.holders: set[int] = set()

    def note(self, cause: str, may_repeat: bool = False) -> None:
        """With `may_repeat`, it does no harm if the trace starts again."""
        if not may_repeat:
            before, self._before_first = self._before_first, lambda: None
            before()
        self.cause = self.cause or cause

    def may_write(self, names: Names) -> None:
        """For each piece of code that runs."""
        self._written.update(names.stores, names.optional)
        self._writes_any |= names.any_attribute
        self._seeds |= not names.attributes.isdisjoint(("seed", "set_state"))

    def keep(self, holder: Any, name: str, attributes: bool = False) -> None:
        if not isinstance(holder, tuple):
            self.holders.add(id(holder))
            self._kept.append(_Kept(holder, name, attributes or isinstance(holder, type)))

    def keep_entry(self, members: Any, key: str, name: str) -> None:
        self._kept.append(_Kept(members, name, False, [key]))

    def keep_argument(self, container: Any, name: str) -> None:
        """The function has a copy of it, so the caller would not see a change."""
        self.holders.add(id(container))
        self._arguments.append(_Kept(container, name, False))

    def keep_array(self, array: Any, name: str) -> bytes:
        self._arrays.append((array, array.tobytes(), name))
        return self._arrays[-1][1]

    def keep_generator(self, generator: Any, name: str) -> None:
        self._generators.append((generator, pickle.dumps(_state_of(generator)), name))

    def keep_python_generator(self, generator: random.Random) -> None:
        """Just before a draw."""
        if not isinstance(generator, random.SystemRandom):
            self.python_generators.setdefault(generator, generator.getstate())

    def keep_cache(self, cached: Any) -> None:
        self._caches.append(cached)

    def keep_opaque(self, item: Any) -> None:
        self.opaque.add(id(item))

    def clean_up(self) -> None:
        """After a trace that failed: takes back its stand-ins, and its writes to arrays."""
        for kept in reversed(self._kept):
            changes = kept.changes().items()
            kept.undo(key for key, new in changes if _has_stand_in([key, new]))
        for array, before, _ in self._arrays:
            if array.tobytes() != before:
                array[...] = np.frombuffer(before, array.dtype).reshape(array.shape)
        self._clear_caches()

    def rewind(self) -> None:
        """Before a trace starts again. What its code cannot have changed, another thread has."""
        for kept in reversed(self._kept):
            kept.undo(key for key in kept.changes() if self._may_have_changed(kept, key))
        for generator, state in self.python_generators.items():
            generator.setstate(state)
        for generator, before, _ in self._generators:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = pickle.loads(before)
            else:
                generator.set_state(pickle.loads(before))

    def _may_have_changed(self, kept: _Kept, key: Any) -> bool:
        if id(kept.holder) in self.touched or SUBSCRIPT in self._written or self._writes_any:
            return True
        return key in self._written if kept.has_attributes else bool(self._written)

    def settle(self, realise: Callable[[Any], Any], is_of_sizes: Callable[[Any], bool]) -> None:
        """After the function has run.

        `realise` gives what a stand-in stands for, or else None. `is_of_sizes` says whether a
        stand-in depends on nothing but sizes and numbers.
        """
        for kept in self._arguments:
            for key in kept.changes():
                raise Refused(
                    f"it changes its argument {kept.name_of(key)}, which the caller would not see: "
                    "change a copy, and return that",
                    kept.holder,
                )
        for array, before, name in self._arrays:
            if array.tobytes() != before:
                raise Refused(f"it writes to {name}, but inputs are never written", array)
        for generator, before, name in self._generators:
            # After a fixed seed, the state may end as it began.
            if self._seeds or pickle.dumps(_state_of(generator)) != before:
                self.note(f"it draws from {name}", may_repeat=True)
        for kept in self._kept:
            for key, value in kept.changes().items():
                try:
                    real_key, real = (_realised(x, realise, _MAX_DEPTH) for x in (key, value))
                except LookupError:
                    raise Refused(
                        f"it keeps a tensor in {kept.name_of(key)}, but a traced tensor has no "
                        "data: return the tensor, and keep it in the caller",
                        kept.holder,
                        key
                        if isinstance(key, str) and key != "cell_contents"
                        else kept.name_of(""),
                    ) from None
                if not _is_same(real, kept.before.get(key, _MISSING)):
                    self.note(f"it changes {kept.name_of(key)}", may_repeat=True)
                kept.replace(key, value, real_key, real)
        for cached in self._caches:
            if not all(map(is_of_sizes, _cached_stand_ins(cached))):
                raise Refused(
                    f"it keeps a tensor in the cache of {cached.__name__}, but a traced tensor has "
                    "no data: fill the cache before the call",
                    cached,
                )
        self._clear_caches()

    def _clear_caches(self) -> None:
        """`functools.lru_cache` has no way to replace a result. The next call computes it anew."""
        for cached in self._caches:
            if any(True for _ in _cached_stand_ins(cached)):
                cached.cache_clear()


def _cached_stand_ins(cached: Any) -> Iterator[Any]:
    return _stand_ins([part for part in gc.get_referents(cached) if not callable(part)], _MAX_DEPTH)


def _has_stand_in(item: Any, depth: int = _MAX_DEPTH) -> bool:
    return any(True for _ in _stand_ins(item, depth))


def _is_same(new: Any, old: Any) -> bool:
    """Whether an assignment left all as it was, and so need not be repeated."""
    if type(new) is not type(old) or new is old:
        return new is old
    if type(new) in (list, tuple):
        return len(new) == len(old) and all(map(_is_same, new, old))
    return type(new) in (int, float, str) and repr(new) == repr(old)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


def _holders_in(item: Any) -> list[Any]:
    """What holds the parts that `item` is made of."""
    if isinstance(item, dict | list | tuple | set | collections.deque):
        return [item]
    if isinstance(item, types.FunctionType):
        return list(item.__closure__ or ())
    if isinstance(item, type | types.ModuleType):
        return []
    return [getattr(item, "__dict__", {}), Slots(item)]


def _stand_ins(item: Any, depth: int) -> Iterator[Any]:
    """Those within `item`."""
    seen: dict[int, Any] = {}
    level = [item]
    for _ in range(depth + 1):
        found = {id(x): x for x in level if type(x) not in _ATOMS and id(x) not in seen}
        seen |= found
        level = []
        for part in found.values():
            if isinstance(part, StandIn):
                yield part
                continue
            for holder in _holders_in(part):
                level += itertools.chain.from_iterable(_entries(holder).items())


def _realised(item: Any, realise: Callable[[Any], Any], depth: int) -> Any:
    """`item` with no stand-in in it, changed in place where it can be. Else LookupError."""
    if isinstance(item, StandIn):
        if (real := realise(item)) is None:
            raise LookupError
        return real
    if not _has_stand_in(item, depth):
        return item
    if isinstance(item, tuple):
        make = getattr(item, "_make", item.__class__)
        return make(_realised(part, realise, depth - 1) for part in item)
    for holder in _holders_in(item):
        kept = _Kept(holder, "", False)
        for key, part in kept.before.items():
            kept.replace(key, part, *(_realised(x, realise, depth - 1) for x in (key, part)))
    return item
