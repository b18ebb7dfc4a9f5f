"""What a function does besides computing its results: to objects outside it, and to the world.

A trace runs the Python code once. If that has an effect, or reads what no guard can test, the trace
serves one call, and the next call runs the code again. An effect that needs a tensor's data, which
no trace has, is undone and refused.
"""

from __future__ import annotations

import collections
import gc
import pickle
import random
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._tensor import StandIn

_MISSING: Any = object()
_MAX_DEPTH = 8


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
    return dict(dict.items(holder) if isinstance(holder, dict) else enumerate(holder))


def _put(holder: Any, key: Any, value: Any) -> None:
    """Sets an entry of a cell, a class or a dict. It runs no code of a subclass."""
    if isinstance(holder, types.CellType | type):
        delattr(holder, key) if value is _MISSING else setattr(holder, key, value)
        return
    cls = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
    cls.__delitem__(holder, key) if value is _MISSING else cls.__setitem__(holder, key, value)


class _Kept:
    """A mutable object from outside, and what it held. `keys` limits that to some entries."""

    def __init__(self, holder: Any, name: str, attributes: bool, keys: Any = None) -> None:
        self.holder, self._name, self._attributes, self._keys = holder, name, attributes, keys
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
        return f"{self._name}.{key}" if self._attributes else self._name

    def assign(self, entries: Mapping[Any, Any]) -> None:
        if isinstance(self.holder, types.CellType | type | dict):
            for key, value in entries.items():
                _put(self.holder, key, value)
            return
        items = [x for x in {**self.entries(), **entries}.values() if x is not _MISSING]
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(items)

    def undo(self, keys: Iterable[Any]) -> None:
        if entries := {key: self.before.get(key, _MISSING) for key in keys}:
            self.assign(entries)


class Effects:
    def __init__(self) -> None:
        self.cause: str | None = None
        """Why the trace serves only one call, if it does."""
        self._kept: list[_Kept] = []
        self._arguments: list[_Kept] = []
        self._arrays: list[tuple[Any, bytes, str]] = []
        self._generators: list[tuple[Any, bytes, str]] = []
        self._python_generators: dict[random.Random, Any] = {}
        self._caches: list[Any] = []
        self.opaque: set[int] = set()
        """The ids of objects whose state only their own compiled methods can see."""
        self.holders: set[int] = set()

    def note(self, cause: str) -> None:
        self.cause = self.cause or cause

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
        if (
            not isinstance(generator, random.SystemRandom)
            and generator not in self._python_generators
        ):
            self._python_generators[generator] = generator.getstate()

    def keep_cache(self, cached: Any) -> None:
        self._caches.append(cached)

    def keep_opaque(self, item: Any) -> None:
        self.opaque.add(id(item))

    def clean_up(self) -> None:
        """After a trace that failed: takes back its stand-ins, and its writes to arrays."""
        for kept in reversed(self._kept):
            changes = kept.changes().items()
            kept.undo(key for key, new in changes if any(_stand_ins([key, new], _MAX_DEPTH)))
        for array, before, _ in self._arrays:
            if array.tobytes() != before:
                array[...] = np.frombuffer(before, array.dtype).reshape(array.shape)
        self._clear_caches()

    def rewind(self) -> None:
        """Before a trace starts again, so that the two have the effects of one."""
        for kept in reversed(self._kept):
            kept.undo(kept.changes())
        for generator, state in self._python_generators.items():
            generator.setstate(state)
        for generator, before, _ in self._generators:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = pickle.loads(before)
            else:
                generator.set_state(pickle.loads(before))

    def settle(self, realise: Callable[[Any], Any]) -> None:
        """After the function has run. `realise` gives what a stand-in stands for, or else None."""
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
            if pickle.dumps(_state_of(generator)) != before:
                self.note(f"it draws from {name}")
        for kept in self._kept:
            for key, value in kept.changes().items():
                try:
                    real = _realised(value, realise, _MAX_DEPTH)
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
                    self.note(f"it changes {kept.name_of(key)}")
                if real is not value:
                    kept.assign({key: real})
        self._clear_caches()

    def _clear_caches(self) -> None:
        for cached in self._caches:
            parts = [part for part in gc.get_referents(cached) if not callable(part)]
            if any(_stand_ins(parts, _MAX_DEPTH)):
                cached.cache_clear()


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


def _parts_of(item: Any) -> Any:
    """The container that holds what `item` is made of; None if it is not searched."""
    if isinstance(item, dict | list | tuple | set | collections.deque):
        return item
    is_plain = not (callable(item) or isinstance(item, types.ModuleType))
    return getattr(item, "__dict__", None) if is_plain else None


def _stand_ins(item: Any, depth: int) -> Iterator[bool]:
    """Gives True for each stand-in within `item`."""
    if isinstance(item, StandIn):
        yield True
    elif depth > 0 and (parts := _parts_of(item)) is not None:
        for part in [*parts, *parts.values()] if isinstance(parts, dict) else parts:
            yield from _stand_ins(part, depth - 1)


def _realised(item: Any, realise: Callable[[Any], Any], depth: int) -> Any:
    """`item` with no stand-in in it, changed in place where it can be. Else LookupError."""
    if isinstance(item, StandIn):
        if (real := realise(item)) is None:
            raise LookupError
        return real
    if not any(_stand_ins(item, depth)):
        return item
    parts = _parts_of(item)
    entries = {key: _realised(x, realise, depth - 1) for key, x in _entries(parts).items()}
    if isinstance(parts, tuple):
        make = getattr(parts, "_make", parts.__class__)
        return make(entries.values())
    _Kept(parts, "", False).assign(entries)
    return item
