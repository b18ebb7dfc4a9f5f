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
import enum
import functools
import gc
import io
import logging
import operator
import pathlib
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from detfuse import _torch_support
from detfuse._arrays.tensor import Proxy
from detfuse._core import Reach, Test

from .builder import GuardBuilder, Path, constant
from .builtin_overrides import LENT
from .bytecode import Names
from .effects import Effects, is_impure
from .namespaces import Follows, Namespace, Namespaces
from .origin import is_library
from .snapshots import Slots

MAX_STEPS = 20_000
MAX_ARRAY_BYTES = 4 << 20
"""Past either of these, tracing anew takes less time than the guard would."""

_MAX_CACHED = 64
_VALUES = (
    type(None), type(...), int, float, complex, str, bytes, range, frozenset, enum.Enum, np.number,
    np.bool_, np.dtype, pathlib.PurePath, re.Pattern,
)  # fmt: skip
_VALUE_MODULES = ("datetime", "decimal", "fractions")
_TORCH_VALUES = ("device", "dtype", "finfo", "iinfo", "layout", "memory_format")
_CONTAINERS = (dict, list, tuple, set, collections.deque)
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_CACHE = type(functools.cache(id))
_WRAPPERS = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    slice: ("start", "stop", "step"),
}
_WITHOUT_STATE = (io.IOBase, type(threading.Lock()), type(threading.RLock()), types.CodeType)
"""These show nothing but through their methods, whose calls `Watch` sees."""
_ONLY_WHEN_RUN = ("__init__", "__new__", "__post_init__", "__repr__")
"""Other special methods are called without being named, so they are always followed."""


class Reads:
    def __init__(self, guard: GuardBuilder, effects: Effects, max_steps: int) -> None:
        self._guard, self._max_steps = guard, max_steps
        self._effects = effects
        self._found: dict[int, tuple[int, Any]] = {}
        """By id: each object's step, and the object, which keeps its id from being reused."""
        pending: collections.deque[tuple[Path, Any]] = collections.deque()
        self._pending = pending
        self._namespaces = Namespaces(guard, effects, lambda *found: pending.append(found))
        self._globals: dict[int, Namespace] = {}
        self.functions: set[types.CodeType] = set()
        """The code of the functions whose closures are guarded."""
        self._types_of_keys: set[type] = set()
        """Their objects are the keys of some dict or set, where an equal one would not do."""
        self._read_whole: set[int] = set()
        self.has_numbers = False
        self.has_torch = False
        """Whether it has reached PyTorch or torchvision, or anything of theirs."""
        self.has_tensors = False
        self.tensors: list[Any] = []
        self.has_torchscript = False

    def step_of(self, item: Any) -> int | None:
        """The step of the guard that reaches `item`, if it is from outside."""
        return self._found[id(item)][0] if id(item) in self._found else None

    def may_have_read(self, owner_id: int, members: Any, name: str) -> bool:
        """For an attribute of an object, whose `members` may also be some code's globals."""
        if id(members) in self._globals and name in self._globals[id(members)].done:
            return True
        return self._namespaces.may_have_read(owner_id, name)

    def found(self) -> Iterable[tuple[int, Any]]:
        """Each object from outside, after its step."""
        return self._found.values()

    def add_root(self, path: Path, item: Any) -> None:
        self._pending.append((path, item))
        self._search()

    def add_tensor_argument(self, path: Path, tensor: Any) -> None:
        """Its elements are the call's own input, which leaves its class and its attributes."""
        self._add_spare_dict(self._guard.add(path, Test.HAS_TYPE, type(tensor)), tensor)
        self._search()

    def add_users_code(self, names: Names, function: str) -> None:
        if "random" in names.qualified and "numpy" in sys.modules:
            np.random  # noqa: B018  NumPy imports it on demand, which would be too late.
        self._namespaces.mention(names, function)
        self._search()

    def add_library_code(self, names: Names, function: str, instance: Any) -> None:
        self._namespaces.mention_in_library(names, function, instance)
        self._search()

    def add_replacement_code(self, names: Names, function: str, arguments: list[Any]) -> None:
        """An accelerated model's code reaches its arguments' members, and classes', by any name."""
        self.add_library_code(names, function, None)
        self.add_whole(arguments)

    def add_whole(self, items: Iterable[Any]) -> None:
        """Follows every attribute of each, and its methods, if it has been reached by then."""
        for item in items:
            if id(item) in self._found and id(item) not in self._read_whole:
                self._read_whole.add(id(item))
                for owner in (item, *type(item).__mro__):
                    self._namespaces.follow_all(owner)
                self._search()

    def add_globals(self, names: Names, members: dict[str, Any]) -> None:
        space = self._globals.setdefault(
            id(members), Namespace(constant(members, ""), members, "", Follows.ASKED)
        )
        wanted = {name for name in names.globals if name in members or name not in vars(builtins)}
        wanted -= {name for name, lent in LENT.items() if members.get(name) is lent}
        self._namespaces.follow(space, wanted, optional=wanted)
        for name in names.imports:
            for module in {name, name.partition(".")[0]} & sys.modules.keys():
                self._add_constant(sys.modules[module], module)
        self._search()

    def _search(self) -> None:
        while self._pending:
            path, item = self._pending.popleft()
            self.has_torch = self.has_torch or _is_of_torch(item)
            if len(self._guard.names) > self._max_steps:
                self._effects.note(f"it reads over {self._max_steps:,} objects from outside")
                self._pending.clear()
            elif item is logging.Logger.manager.loggerDict:
                continue  # Any import adds to it. `Watch` adds each logger that is asked for.
            elif is_value(item):
                self.has_numbers |= type(item) in (int, float)
                step = self._guard.add(path, Test.EQUALS, item)
                if not is_library(_home(type(item))) and id(item) not in self._found:
                    self._found[id(item)] = step, item
                    self._add_classes([type(item)])
                    self._add_spare_dict(step, item)
            elif id(item) not in self._found:
                try:
                    self._visit(path, item)
                except Exception:  # A proxy may refuse to be looked into.
                    self._effects.note(f"it reads {path.name}, whose state cannot be guarded")
            elif isinstance(item, type) and path.reach is not Reach.CONSTANT:
                self._guard.add(path, Test.IS, item)
            elif path.reach is not Reach.CONSTANT:
                self._guard.add(path, Test.IS_STEP, self._found[id(item)][0])

    def _add(self, path: Path, item: Any, by_identity: bool = False) -> int:
        by_identity = by_identity or type(item) in self._types_of_keys
        test = (Test.IS, item) if by_identity else (Test.HAS_TYPE, type(item))
        step = self._guard.add(path, *test)
        self._found[id(item)] = step, item
        return step

    def _add_constant(self, item: Any, name: str) -> None:
        """For an object that the guard holds itself, having found it by identity."""
        if not (is_value(item) and is_library(_home(type(item)))):
            self._pending.append((constant(item, name), item))

    def _add_key(self, key: Any, name: str) -> None:
        cls = type(key)
        if not (is_value(key) or isinstance(key, tuple | type) or cls in self._types_of_keys):
            self._types_of_keys.add(cls)
            for step, item in self._found.values():
                if type(item) is cls:
                    self._guard.add_identity(step, item)
        self._add_constant(key, name)

    def _add_members(self, step: int, item: Any, names: Iterable[str]) -> None:
        for name in names:
            path = self._guard.child(step, Reach.ATTRIBUTE, name)
            is_self = name == "__self__" and step == 0
            self._pending.append(
                (path._replace(name="self") if is_self else path, getattr(item, name))
            )

    def _visit(self, path: Path, item: Any) -> None:
        cls, torch = type(item), sys.modules.get("torch")
        if issubclass(cls, Proxy):
            self._guard.add(path, Test.IS, item)
        elif torch is not None and issubclass(cls, torch.Tensor):
            self.has_tensors = True
            self.tensors.append(item)
            self._add_spare_dict(self._add(path, item), item)
        elif issubclass(cls, np.ndarray):
            self._visit_numpy(path, item)
        elif issubclass(cls, types.ModuleType):
            self._visit_module(path, item)
        elif issubclass(cls, type):
            self._visit_class(path, item)
        elif cls is types.FunctionType:
            self._visit_function(path, item)
        elif cls in _WRAPPERS:
            self._add_members(self._add(path, item), item, _WRAPPERS[cls])
            # No hook sees one compiled function call another.
            inner = item.func if cls is functools.partial else None
            if isinstance(inner, types.BuiltinFunctionType) and is_impure(inner):
                self._effects.note(f"it can call {inner.__name__}() through {path.name}")
        elif _home(cls).partition(".")[0] == "detfuse" and not hasattr(cls, "library_class"):
            is_fused = hasattr(cls, "explain") and not item._is_built_in
            goes_by_type = is_fused or hasattr(cls, "holds_no_setting")
            step = self._add(path, item, by_identity=not goes_by_type)
            self._add_members(step, item, ["_function"] if is_fused else [])
        elif cls is types.BuiltinFunctionType:
            step = self._guard.add(path, Test.EQUALS, item)
            if not isinstance(item.__self__, types.ModuleType | type | None):
                self._add_members(step, item, ["__self__"])
        elif cls is _CACHE:
            self._visit_cache(self._add(path, item, by_identity=True), item)
        elif issubclass(cls, weakref.ref):
            target = self._guard.child(
                self._add(path, item), Reach.RESULT, weakref.ref.__call__, "()"
            )
            self._pending.append((target, weakref.ref.__call__(item)))
        elif cls in _VIEWS:
            self._add(path, item, by_identity=True)
            self._add_constant(gc.get_referents(item)[0], path.name)
        else:
            self._visit_object(path, item)

    def _visit_numpy(self, path: Path, array: Any) -> None:
        """NumPy computes with it unseen, as in `table * 2`, so its elements are guarded too."""
        step = self._add(path, array)
        if array.nbytes > MAX_ARRAY_BYTES or array.dtype.hasobject:
            if _may_change(array):
                self._effects.note(
                    f"it reads {path.name}, a NumPy array that is too large to compare at each "
                    "call: pass it as an argument, or make it read-only"
                )
            self._guard.add(path, Test.IS, array)
            return
        self._add_members(step, array, ("shape", "dtype"))
        is_plain = array.flags.c_contiguous and array.dtype.kind in "biuf"
        elements = path if is_plain else self._guard.child(step, Reach.RESULT, np.ndarray.tobytes)
        self._guard.add(elements, Test.HAS_BYTES, self._effects.keep_array(array, path.name))

    def _visit_module(self, path: Path, module: Any) -> None:
        self._add(path, module, by_identity=True)
        name = str(vars(module).get("__name__"))
        if name == "numpy.random":
            self._effects.keep_generator(module.mtrand._rand, "np.random")
        if name.partition(".")[0] not in ("detfuse", "math"):
            follows = Follows.QUALIFIED if is_library(name) else Follows.MENTIONED
            self._namespaces.add(
                module, Namespace(constant(vars(module), ""), vars(module), name, follows)
            )

    def _visit_class(self, path: Path, cls: type) -> None:
        if path.reach is Reach.CONSTANT:
            self._found[id(cls)] = 0, cls
        else:
            self._add(path, cls, by_identity=True)
        members, name = vars(cls), cls.__name__
        if not is_library(_home(cls)):
            step = self._guard.add(constant(members, name), Test.HAS_LENGTH, len(members))
            self._effects.keep(cls, name)
            space = Namespace(step, members, name, is_counted=True)
            self._namespaces.add(cls, space)
            special = [k for k, v in members.items() if k.endswith("__") and callable(v)]
            self._namespaces.follow(space, set(special).difference(_ONLY_WHEN_RUN))
        elif _home(cls).startswith("torch"):
            self._namespaces.add(
                cls, Namespace(constant(members, name), members, name, Follows.EXECUTED)
            )
        self._add_classes(cls.__bases__)

    def _add_classes(self, classes: Iterable[type]) -> None:
        for cls in classes:
            if _home(cls) != "builtins":
                self._pending.append((constant(cls, cls.__name__), cls))

    def _visit_function(self, path: Path, function: Any) -> None:
        code = function.__code__
        if is_library(function.__globals__.get("__name__")) and not function.__closure__:
            self._add(path, function, by_identity=True)
            return
        self.functions.add(code)
        step = self._add(path, function)
        self._guard.add(self._guard.child(step, Reach.ATTRIBUTE, "__code__"), Test.IS, code)
        if path.reach is not Reach.FUNCTION:
            members = self._guard.child(step, Reach.ATTRIBUTE, "__globals__")
            self._guard.add(members, Test.IS, function.__globals__)
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        self._add_members(step, function, defaults)
        self._add_spare_dict(step, function)
        if function.__closure__:
            cells = self._guard.add(self._guard.child(step, Reach.ATTRIBUTE, "__closure__"))
            for position, cell in enumerate(function.__closure__):
                self._visit_cell(
                    Path(cells, Reach.ITEM, position, code.co_freevars[position]), cell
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
        if is_library(getattr(cached, "__module__", None)):
            return
        self._effects.keep_cache(cached)
        self._add_members(step, cached, ["__wrapped__"])
        if cached.cache_info().currsize <= _MAX_CACHED:
            for result in _cached_results(cached):
                self._add_constant(result, f"{self._guard.names[step]}()")

    def _visit_object(self, path: Path, item: Any) -> None:
        cls = type(item)
        slots = Slots(item).entries()
        has_dict = cls.__dictoffset__ != 0 or issubclass(cls, threading.local)
        is_opaque = not (has_dict or hasattr(cls, "__slots__") or issubclass(cls, _CONTAINERS))
        step = self._add(path, item, by_identity=is_opaque)
        self._add_classes([cls])
        self.has_torchscript |= cls.__name__ in ("ScriptFunction", "ScriptMethod")
        if issubclass(cls, _CONTAINERS):
            self._add_items(step, path, item)
        if hasattr(cls, "__slots__"):
            self._effects.keep(Slots(item), path.name, attributes=True)
        if slots:
            self._namespaces.add(
                item, Namespace(step, slots, path.name, reach=Reach.ATTRIBUTE, is_counted=True)
            )
        if has_dict:
            self._add_dict(step, item, path.name)
        if _home(cls).startswith("numpy.random") and cls.__name__ in (
            "Generator",
            "RandomState",
        ):
            self._effects.keep_generator(item, path.name)
        elif (contents := _bytes_of(item)) is not None:
            self._guard.add_fact(step, _bytes_of, contents)
        elif is_opaque:
            self._visit_opaque(path, item)

    def _visit_opaque(self, path: Path, item: Any) -> None:
        """An object of a compiled class, which may hold anything."""
        cls = type(item)
        if cls in (operator.attrgetter, operator.methodcaller):
            self._namespaces.mention_any()
        elif (
            issubclass(cls, _WITHOUT_STATE)
            or cls is object
            or _home(cls) in (_torch_support.names.compiled_module, "typing")
        ):
            self._effects.keep_opaque(item)
        elif not callable(item) and not hasattr(cls, "__get__") and not hasattr(cls, "__dlpack__"):
            self._effects.note(
                f"it reads {path.name}, a {cls.__name__}, whose state cannot be guarded"
            )

    def _add_dict(self, step: int, item: Any, name: str) -> None:
        members = item.__dict__
        tables = [(self._guard.child(step, Reach.ATTRIBUTE, "__dict__"), members)]
        for path, table in tables:
            own = self._guard.add(path, Test.HAS_LENGTH, len(table))
            self._effects.keep(table, name, attributes=True)
            space = Namespace(own, table, name, is_counted=True)
            self._namespaces.add(item, space)
            if isinstance(item, types.SimpleNamespace):  # Its compiled methods read them all.
                self._namespaces.follow(space, table)
            names = _torch_support.names.module_tables
            if table is members and all(isinstance(table.get(t), dict) for t in names):
                tables += [(self._guard.child(own, Reach.ITEM, t), table[t]) for t in names]

    def _add_spare_dict(self, step: int, item: Any) -> None:
        """For an object that seldom has attributes: the guard looks only if code names one."""
        if type(item).__dictoffset__ != 0:
            path = self._guard.child(step, Reach.ATTRIBUTE, "__dict__")
            self._namespaces.add(item, Namespace(path, item.__dict__, path.name))

    def _add_items(self, step: int, path: Path, container: Any) -> None:
        self._effects.keep(container, path.name)
        items = tuple(container)
        entries: Iterable[tuple[Any, Any]] = ()
        if isinstance(container, dict | set) or all(map(_is_plain, items)):
            self.has_numbers |= any(type(item) in (int, float) for item in items[:64])
            self._guard.add(path, Test.HAS_ITEMS, items)
            for key in items if isinstance(container, dict | set) else ():
                self._add_key(key, f"an item of {path.name}")
            entries = dict.items(container) if isinstance(container, dict) else ()
        else:
            self._guard.add(path, Test.HAS_LENGTH, len(items))
            entries = enumerate(items)
        for key, item in entries:
            suffix = f"[{key!r}]" if isinstance(key, str | int) else "[...]"
            self._pending.append((self._guard.child(step, Reach.ITEM, key, suffix), item))


def _is_of_torch(item: Any) -> bool:
    cls = type(item)
    if cls is types.FunctionType or issubclass(cls, types.ModuleType):
        home = (item.__globals__ if cls is types.FunctionType else vars(item)).get("__name__")
    else:
        home = _home(cls)
    return str(home).partition(".")[0] in ("torch", "torchvision")


def _home(cls: type) -> str:
    return str(cls.__module__)


def is_value(item: Any) -> bool:
    """Whether it cannot change, and stands for whatever equals it."""
    cls = type(item)
    if issubclass(cls, _VALUES) or _home(cls) in _VALUE_MODULES:
        return True
    return _home(cls) == "torch" and cls.__name__ in _TORCH_VALUES


def _is_plain(item: Any) -> bool:
    return type(item) in (int, float, str) or (is_value(item) and is_library(_home(type(item))))


def _bytes_of(item: Any) -> bytes | None:
    """For the likes of `bytearray` and `array.array`."""
    try:
        view = memoryview(item)
    except Exception:
        return None
    with view:
        return view.tobytes() if view.nbytes <= MAX_ARRAY_BYTES else None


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
            yield from part.values() if cached.cache_info().maxsize is None else ()
        elif not (callable(part) or isinstance(part, dict) or type(part) is object):
            yield part
