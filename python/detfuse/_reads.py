"""Finds all that a function can have read from outside while it was traced, and guards it.

The search starts at the function, and at the globals of each piece of code that runs. It enters
containers and closures, and follows just those attributes whose names the code that has run so far
mentions. So it may find more than was read, which costs a test, but not less. It reaches each
object before the code that could change it runs.

The guard goes by paths, such as `self.norm.weight`, and not by identity. Another instance with
equal settings passes it too, and an array is fetched anew at each call.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import enum
import functools
import gc
import io
import pathlib
import re
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._bytecode import Names
from ._core import Reach, Test
from ._effects import Effects
from ._guard import GuardBuilder, Path, constant
from ._origin import is_library
from ._tensor import StandIn

MAX_STEPS = 20_000
MAX_ARRAY_BYTES = 4 << 20
"""Past either of these, tracing anew takes less time than the guard would."""

_MAX_CACHED = 64
_VALUES = (
    type(None), type(...), int, float, complex, str, bytes, range, frozenset, enum.Enum, np.generic,
    np.dtype, pathlib.PurePath, re.Pattern,
)  # fmt: skip
_CACHE = type(functools.cache(id))
_WRAPPERS = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    slice: ("start", "stop", "step"),
}
_LIBRARY_STATE = {"numpy": ["random"], "os": ["environ"], "sys": ["argv"]}
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
"""Where a `torch.nn.Module` keeps attributes, besides its `__dict__`."""


@dataclasses.dataclass
class _Namespace:
    """Attributes of one object, which are guarded as code mentions them."""

    step: int
    members: Mapping[str, Any]
    name: str
    reach: Reach = Reach.ITEM
    is_module: bool = False
    """Python's modules gain members all the time, so their count is not guarded."""
    done: set[str] = dataclasses.field(default_factory=set)


class _StateOf(dict[str, Any]):
    """Those members of a library's module that hold state. NumPy imports its own on demand."""

    def __init__(self, module: types.ModuleType) -> None:
        super().__init__(dict.fromkeys(_LIBRARY_STATE.get(module.__name__, ())))
        self._module = module

    def __getitem__(self, name: str) -> Any:
        return getattr(self._module, name)


class Reads:
    def __init__(self, guard: GuardBuilder, effects: Effects) -> None:
        self._guard = guard
        self._effects = effects
        self._found: dict[int, tuple[int, Any]] = {}
        """By id: each object's step, and the object, which keeps its id from being reused."""
        self._pending: collections.deque[tuple[Path, Any]] = collections.deque()
        self._namespaces: dict[int, list[_Namespace]] = collections.defaultdict(list)
        self._attributes: set[str] = set()
        self._optional: set[str] = set()
        self._any_attribute = False
        self._globals: dict[int, _Namespace] = {}
        self.has_numbers = False
        self.has_tensors = False

    def step_of(self, item: Any) -> int | None:
        """The step of the guard that reaches `item`, if it is from outside."""
        return self._found[id(item)][0] if id(item) in self._found else None

    def add_root(self, path: Path, item: Any) -> None:
        self._pending.append((path, item))
        self._search()

    def add_globals(self, names: Names, members: dict[str, Any]) -> None:
        if id(members) not in self._globals:
            step = self._guard.add(constant(members, ""))
            self._globals[id(members)] = _Namespace(step, members, "", is_module=True)
        wanted = {name for name in names.globals if name in members or name not in vars(builtins)}
        self._follow(self._globals[id(members)], wanted - {"type"}, optional=wanted)
        for name in names.imports:
            for module in (name, name.partition(".")[0]):
                self._pending.append(
                    (constant(sys.modules.get(module), module), sys.modules.get(module))
                )
        self._search()

    def add_attributes(self, names: Names, only_of: Any = None) -> None:
        """A library's method is taken to compute names, and to list tables, just for `only_of`."""
        shared = names.attributes if only_of is None else names.attributes.difference(MODULE_TABLES)
        widens = names.any_attribute and only_of is None and not self._any_attribute
        if widens or not (shared <= self._attributes and names.optional <= self._optional):
            self._attributes |= shared
            self._optional |= names.optional
            self._any_attribute |= widens
            for namespaces in self._namespaces.values():
                for namespace in namespaces:
                    self._follow_mentioned(namespace)
        for namespace in self._namespaces.get(id(only_of), ()):
            is_wide = names.any_attribute and not isinstance(only_of, type | types.ModuleType)
            self._follow(namespace, namespace.members if is_wide else names.attributes)
        self._search()

    def _follow_mentioned(self, namespace: _Namespace) -> None:
        wanted = self._attributes
        if self._any_attribute:
            wanted = wanted | {name for name in namespace.members if not str(name).startswith("__")}
        self._follow(namespace, wanted, self._optional)

    def _follow(
        self, space: _Namespace, names: Iterable[str], optional: Iterable[str] = ()
    ) -> None:
        present = space.members.keys() & names
        absent = set(optional) - space.members.keys() if space.is_module else set()
        for name in sorted((present | absent) - space.done, key=str):
            space.done.add(name)
            path = Path(space.step, space.reach, name, f"{space.name}.{name}".lstrip("."))
            if space.is_module:
                self._effects.keep_entry(space.members, name, path.name)
            if name in present:
                self._pending.append((path, space.members[name]))
            else:
                self._guard.add(path, Test.ABSENT)

    def _search(self) -> None:
        while self._pending:
            path, item = self._pending.popleft()
            if len(self._guard.names) > MAX_STEPS:
                self._effects.note(f"it reads over {MAX_STEPS:,} objects from outside")
                self._pending.clear()
            elif is_value(item):
                self.has_numbers |= type(item) in (int, float)
                self._guard.add(path, Test.EQUALS, item)
            elif id(item) in self._found:
                if path.reach is not Reach.CONSTANT:
                    self._guard.add(path, Test.IS_STEP, self._found[id(item)][0])
            else:
                self._visit(path, item)

    def _add(self, path: Path, item: Any, by_identity: bool = False) -> int:
        test = (Test.IS, item) if by_identity else (Test.HAS_TYPE, type(item))
        step = self._guard.add(path, *test)
        self._found[id(item)] = step, item
        return step

    def _add_members(self, step: int, item: Any, names: Iterable[str]) -> None:
        for name in names:
            path = self._guard.child(step, Reach.ATTRIBUTE, name)
            if name == "__self__":
                path = path._replace(name="self") if step == 0 else path
            self._pending.append((path, getattr(item, name)))

    def _add_namespace(self, owner: Any, namespace: _Namespace) -> None:
        self._namespaces[id(owner)].append(namespace)
        self._follow_mentioned(namespace)

    def _visit(self, path: Path, item: Any) -> None:
        cls, torch = type(item), sys.modules.get("torch")
        if issubclass(cls, StandIn):
            self._guard.add(path, Test.IS, item)
        elif torch is not None and issubclass(cls, torch.Tensor):
            self.has_tensors = True
            self._add(path, item)
        elif issubclass(cls, np.ndarray):
            self._visit_numpy(path, item)
        elif issubclass(cls, types.ModuleType):
            self._visit_module(self._add(path, item, by_identity=True), item)
        elif issubclass(cls, type):
            self._visit_class(self._add(path, item, by_identity=True), item)
        elif cls is types.FunctionType:
            self._visit_function(path, item)
        elif cls in _WRAPPERS:
            self._add_members(self._add(path, item), item, _WRAPPERS[cls])
        elif cls.__module__.startswith("detfuse."):
            is_fused = hasattr(cls, "explain") and not item._is_built_in
            step = self._add(path, item, by_identity=not is_fused)
            self._add_members(step, item, ["_function"] if is_fused else [])
        elif cls is types.BuiltinFunctionType:
            step = self._guard.add(path, Test.EQUALS, item)
            if not isinstance(item.__self__, types.ModuleType | type | None):
                self._add_members(step, item, ["__self__"])
        elif cls is _CACHE:
            self._visit_cache(self._add(path, item, by_identity=True), item)
        elif cls is weakref.ref:
            target = self._guard.child(self._add(path, item), Reach.RESULT, cls.__call__, "()")
            self._pending.append((target, item()))
        else:
            self._visit_object(path, item)

    def _visit_numpy(self, path: Path, array: Any) -> None:
        """NumPy computes with it unseen, as in `table * 2`, so its elements are guarded too."""
        step, name = self._add(path, array), path.name
        if array.nbytes > MAX_ARRAY_BYTES or array.dtype.hasobject:
            if _may_change(array):
                self._effects.note(
                    f"it reads {name}, a NumPy array that is too large to compare at each call: "
                    "pass it as an argument, or make it read-only"
                )
            self._guard.add(self._guard.child(step, Reach.RESULT, _itself), Test.IS, array)
            return
        self._add_members(step, array, ("shape", "dtype"))
        is_plain = array.flags.c_contiguous and array.dtype.kind in "biuf"
        elements = path if is_plain else self._guard.child(step, Reach.RESULT, np.ndarray.tobytes)
        self._guard.add(elements, Test.HAS_BYTES, self._effects.keep_array(array, name))

    def _visit_module(self, step: int, module: Any) -> None:
        members: Mapping[str, Any] = vars(module)
        if is_library(module.__name__):
            # Its functions and constants are taken not to change. That leaves the likes of
            # `os.environ`, and the generator behind `np.random`.
            if module.__name__ == "numpy.random":
                self._effects.keep_generator(module.mtrand._rand, "np.random")
            members = _StateOf(module)
            namespace = _Namespace(step, members, module.__name__, Reach.ATTRIBUTE)
        else:
            step = self._guard.add(constant(members, ""))
            namespace = _Namespace(step, members, module.__name__, is_module=True)
        self._add_namespace(module, namespace)

    def _visit_class(self, step: int, cls: type) -> None:
        if not is_library(cls.__module__):
            step = self._guard.add(
                constant(vars(cls), cls.__name__), Test.HAS_LENGTH, len(vars(cls))
            )
            self._effects.keep(cls, cls.__name__)
            self._add_namespace(cls, _Namespace(step, vars(cls), cls.__name__))
            self._add_classes(cls.__bases__)

    def _add_classes(self, classes: Iterable[type]) -> None:
        for cls in classes:
            if not is_library(cls.__module__):
                self._pending.append((constant(cls, cls.__name__), cls))

    def _visit_function(self, path: Path, function: Any) -> None:
        code = function.__code__
        if is_library(function.__globals__.get("__name__")) and not function.__closure__:
            self._add(path, function, by_identity=True)
            return
        step = self._add(path, function)
        self._guard.add(self._guard.child(step, Reach.ATTRIBUTE, "__code__"), Test.IS, code)
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        self._add_members(step, function, defaults)
        if vars(function):
            self._add_dict(step, function, path.name)
        if function.__closure__:
            cells = self._guard.add(self._guard.child(step, Reach.ATTRIBUTE, "__closure__"))
            for position, name in enumerate(code.co_freevars):
                self._visit_cell(
                    Path(cells, Reach.ITEM, position, name), function.__closure__[position]
                )

    def _visit_cell(self, path: Path, cell: Any) -> None:
        contents = self._guard.child(self._guard.add(path), Reach.ATTRIBUTE, "cell_contents")
        self._effects.keep(cell, path.name)
        try:
            self._pending.append((contents, cell.cell_contents))
        except ValueError:
            self._guard.add(contents, Test.ABSENT)

    def _visit_cache(self, step: int, cached: Any) -> None:
        """On a hit no code runs, so what the cache holds is searched from here."""
        if not is_library(getattr(cached, "__module__", None)):
            self._effects.keep_cache(cached)
            self._add_members(step, cached, ["__wrapped__"])
            if cached.cache_info().currsize <= _MAX_CACHED:
                name = f"{self._guard.names[step]}()"
                self._pending += ((constant(x, name), x) for x in _cached_results(cached))

    def _visit_object(self, path: Path, item: Any) -> None:
        cls = type(item)
        is_container = isinstance(item, dict | list | tuple | set | collections.deque | bytearray)
        slots = {
            name: member.__get__(item)
            for base in cls.__mro__
            for name, member in (vars(base).items() if "__slots__" in vars(base) else ())
            if isinstance(member, types.MemberDescriptorType) and hasattr(item, name)
        }
        has_dict = cls.__dictoffset__ != 0 or cls.__module__ == "_thread"
        has_dict = has_dict and isinstance(getattr(item, "__dict__", None), dict)
        is_opaque = not (is_container or slots or has_dict)
        step = self._add(path, item, by_identity=is_opaque)
        self._add_classes([cls])
        if is_container:
            self._add_items(step, path, item)
        if slots:
            self._add_namespace(item, _Namespace(step, slots, path.name, Reach.ATTRIBUTE))
        if has_dict:
            self._add_dict(step, item, path.name)
        if cls.__module__.startswith("numpy.random") and cls.__name__ in (
            "Generator",
            "RandomState",
        ):
            self._effects.keep_generator(item, path.name)
        elif is_opaque and isinstance(item, Iterator) and not isinstance(item, io.IOBase):
            self._effects.note(f"it reads {path.name}, which is an iterator")
        elif is_opaque:
            self._effects.keep_opaque(item, path.name)

    def _add_dict(self, step: int, item: Any, name: str) -> None:
        members = item.__dict__
        tables = [(self._guard.child(step, Reach.ATTRIBUTE, "__dict__"), members)]
        for path, table in tables:
            own = self._guard.add(path, Test.HAS_LENGTH, len(table))
            self._effects.keep(table, name, attributes=True)
            self._add_namespace(item, _Namespace(own, table, name))
            if table is members and all(isinstance(table.get(t), dict) for t in MODULE_TABLES):
                tables += [(self._guard.child(own, Reach.ITEM, t), table[t]) for t in MODULE_TABLES]

    def _add_items(self, step: int, path: Path, container: Any) -> None:
        self._effects.keep(container, path.name)
        items = tuple(container)
        if isinstance(container, dict):
            self._guard.add(path, Test.HAS_ITEMS, items)
            entries: Iterable[tuple[Any, Any]] = dict.items(container)
        elif isinstance(container, set) or all(map(is_value, items)):
            self.has_numbers |= any(type(item) in (int, float) for item in items[:64])
            self._guard.add(path, Test.HAS_ITEMS, items)
            return
        else:
            self._guard.add(path, Test.HAS_LENGTH, len(items))
            entries = enumerate(items)
        for key, item in entries:
            suffix = f"[{key!r}]" if isinstance(key, str | int) else "[...]"
            self._pending.append((self._guard.child(step, Reach.ITEM, key, suffix), item))


def is_value(item: Any) -> bool:
    """Whether it cannot change, and stands for whatever equals it."""
    cls = type(item)
    return (
        issubclass(cls, _VALUES)
        or cls.__module__ in ("decimal", "fractions")
        or (
            cls.__module__ == "torch"
            and cls.__name__ in ("dtype", "device", "layout", "memory_format")
        )
    )


def _itself(item: Any) -> Any:
    return item


def _may_change(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return True
        array = array.base
    return False


def _cached_results(cached: Any) -> Iterator[Any]:
    """`functools.lru_cache` shows them only to the garbage collector."""
    for part in gc.get_referents(cached):
        if isinstance(part, dict) and part is not vars(cached):
            yield from part.values() if cached.cache_info().maxsize is None else [part]
        elif not (callable(part) or isinstance(part, dict) or type(part) is object):
            yield part
