"""What a function does besides computing its results: to objects outside it, and to the world.

A trace runs the Python code once. If that has an effect, or reads what no guard can test, the trace
serves one call, and the next call runs the code again. An effect that needs a tensor's data, which
no trace has, is undone and refused.
"""

from __future__ import annotations

import builtins
import datetime
import gc
import io
import pickle
import random
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from detfuse.errors import SourceLine

from .bytecode import SUBSCRIPT, Names
from .snapshots import MISSING, Snapshot, has_proxy, proxies_in, realised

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


class Refused(Exception):
    """An effect that cannot work. `key` and `holder` help to find the line that had it."""

    def __init__(self, message: str, holder: Any, key: Any = None) -> None:
        self.message, self.holder, self.key = message, holder, key


class Effects:
    def __init__(self, before_first: Callable[[], None] = lambda: None) -> None:
        """`before_first` is the last chance to start the trace again without repeating one."""
        self._before_first = before_first
        self._written: set[str] = set()
        """The attributes and variables that the code which has run assigns to."""
        self._writes_any = threading.active_count() == 1
        """Whether to take every change for that code's own."""
        self._seeds = False
        self.touched: dict[int, SourceLine | None] = {}
        """By id: the containers whose methods may have changed them, and the line that did so."""
        self.cause: str | None = None
        """Why the trace serves only one call, if it does."""
        self._kept: list[Snapshot] = []
        self._arguments: list[Snapshot] = []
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
            self._kept.append(Snapshot(holder, name, attributes or isinstance(holder, type)))

    def keep_entry(self, members: Any, key: str, name: str) -> None:
        self._kept.append(Snapshot(members, name, False, [key]))

    def keep_argument(self, container: Any, name: str) -> None:
        """The function has a copy of it, so the caller would not see a change."""
        self.holders.add(id(container))
        self._arguments.append(Snapshot(container, name, False))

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
        """After a trace that failed: takes back its proxies, and its writes to arrays."""
        for kept in reversed(self._kept):
            changes = kept.changes().items()
            kept.undo(key for key, new in changes if has_proxy([key, new]))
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

    def _may_have_changed(self, kept: Snapshot, key: Any) -> bool:
        if id(kept.holder) in self.touched or SUBSCRIPT in self._written or self._writes_any:
            return True
        return key in self._written if kept.has_attributes else bool(self._written)

    def settle(self, realise: Callable[[Any], Any], is_of_sizes: Callable[[Any], bool]) -> None:
        """After the function has run.

        `realise` gives what a proxy stands for, or else None. `is_of_sizes` says whether a
        proxy depends on nothing but sizes and numbers.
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
        self._note_draws()
        for kept in self._kept:
            for key, value in kept.changes().items():
                try:
                    real_key, real = (realised(x, realise) for x in (key, value))
                except LookupError:
                    raise Refused(
                        f"it keeps a tensor in {kept.name_of(key)}, but a traced tensor has no "
                        "data: return the tensor, and keep it in the caller",
                        kept.holder,
                        key
                        if isinstance(key, str) and key != "cell_contents"
                        else kept.name_of(""),
                    ) from None
                if not _is_same(real, kept.before.get(key, MISSING)):
                    self.note(f"it changes {kept.name_of(key)}", may_repeat=True)
                kept.replace(key, value, real_key, real)
        for cached in self._caches:
            if not all(map(is_of_sizes, _cached_proxies(cached))):
                raise Refused(
                    f"it keeps a tensor in the cache of {cached.__name__}, but a traced tensor has "
                    "no data: fill the cache before the call",
                    cached,
                )
        self._clear_caches()

    def note_changes(self) -> None:
        """In place of `settle`, after code that has run on real tensors. Nothing is undone."""
        for array, before, name in self._arrays:
            if array.tobytes() != before:
                self.note(f"it writes to {name}")
        self._note_draws()
        for kept in self._kept:
            for key, value in kept.changes().items():
                if not _is_same(value, kept.before.get(key, MISSING)):
                    self.note(f"it changes {kept.name_of(key)}")

    def _note_draws(self) -> None:
        for generator, before, name in self._generators:
            # After a fixed seed, the state may end as it began.
            if self._seeds or pickle.dumps(_state_of(generator)) != before:
                self.note(f"it draws from {name}", may_repeat=True)

    def _clear_caches(self) -> None:
        """`functools.lru_cache` has no way to replace a result. The next call computes it anew."""
        for cached in self._caches:
            if any(True for _ in _cached_proxies(cached)):
                cached.cache_clear()


def _cached_proxies(cached: Any) -> Iterator[Any]:
    return proxies_in([part for part in gc.get_referents(cached) if not callable(part)])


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
