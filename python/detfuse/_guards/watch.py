"""Watches the user's Python while it is traced, through the hook that profilers use.

Each piece of code that starts to run tells `Reads` which names to follow. A call of a compiled
function that reads the clock, draws a number or writes a file is noted in `Effects`.
"""

from __future__ import annotations

import contextlib
import logging
import math
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from detfuse import _torch_support
from detfuse._arrays import array
from detfuse._arrays.tensor import Proxy
from detfuse._collector import no_collection
from detfuse._core import Reach
from detfuse.errors import ArgumentError, SourceLine

from . import builtin_overrides
from .builder import GuardBuilder, Path, constant
from .builtin_overrides import LENT, lent
from .bytecode import SUBSCRIPT, Names, is_unwinding, names_in
from .effects import Effects, Refused, is_impure
from .origin import is_library, place_of, point_at_origin, users_line
from .reads import MAX_STEPS, Reads, is_value

_UNWATCHED = {"detfuse", "importlib", "_frozen_importlib", "warnings", "_py_warnings", "typing"}
"""Nothing that these packages run is the user's doing, unless it goes through `Watch.call`."""
_READ_MODELS = ("detfuse.torch._models.", "detfuse.torch._compat")
"""An accelerated model's methods are detfuse's own, but read the model and call its modules."""
_REHEARSAL = "detfuse.torch._models.graphs.rehearsal"
"""This one only watches them."""
_STATEFUL = {"logging", "os", "torch.nn.modules.module"}
"""The modules of libraries whose globals are state that users set."""
_MODULE_LOOKUPS = {"__getattr__", "__setattr__"}
"""`Reads` knows how these of `torch.nn.Module` work."""
_RAISE_AS_EAGER = {"__getattr__", "number_operator", "_size_item"}
"""The errors of these functions of proxies are those of eager mode, and are guarded."""


@contextlib.contextmanager
def profiling(hook: Any) -> Iterator[None]:
    """Sets this thread's profile hook for a while. None turns it off."""
    previous: Any = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield
    finally:
        # cProfile's hook is compiled, so only its owner can put it back.
        is_compiled = previous is not None and not callable(previous)
        previous.enable() if is_compiled else sys.setprofile(previous)


class Watch:
    def __init__(
        self,
        guard: GuardBuilder,
        effects: Effects,
        function: Callable[..., Any],
        name: str,
        max_steps: int = MAX_STEPS,
    ) -> None:
        self._name = name
        self.effects = effects
        self.reads = Reads(guard, self.effects, max_steps)
        self.reads.add_root(Path(0, Reach.FUNCTION, None, name), function)
        self.observers: list[Callable[[types.FrameType, str, Any], None]] = []
        """Each gets the events of watched code, as a profile hook would."""
        self.literals: dict[int, Any] = {}
        """By id, the constants that are written in the code which has run."""
        self.uses_math = False
        self.tests_identity = False
        """Whether the user's code may have asked if two arrays are one."""
        self._code: dict[tuple[types.CodeType, int], None] = {}
        """The user's code that has run, in order, each with the id of its globals."""
        self._unwatched: int | None = None
        """The id of the frame within which events are passed over, if there is one."""
        self._is_paused = True
        self._failed_at: SourceLine | None = None
        self._cleanup = contextlib.ExitStack()

    def add_argument(self, argument: Any, name: str) -> None:
        if isinstance(argument, Proxy):
            return
        if isinstance(argument, list | dict):
            self.effects.keep_argument(argument, name)
        if isinstance(argument, list | tuple | dict):
            if (cls := type(argument)) not in (list, tuple, dict):
                self.reads.add_root(constant(cls, cls.__name__), cls)
                if cls.__dictoffset__ and vars(argument) is not argument:
                    self.add_argument(vars(argument), f"vars({name})")
            for key, item in (
                argument.items() if isinstance(argument, dict) else enumerate(argument)
            ):
                self.add_argument(item, f"{name}[{key!r}]")
        elif not is_value(argument):
            self.reads.add_root(constant(argument, name), argument)

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # The finalizers and callbacks of a collection would look like the function's own doing.
        with no_collection(), self._cleanup, profiling(None):
            return self.call(function, args, kwargs)

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """How detfuse's own code calls the user's, as for the body of a loop."""
        outer, was_paused = self._unwatched, self._is_paused
        self._unwatched, self._is_paused = None, False
        if was_paused:
            sys.setprofile(self._hook)
        try:
            return function(*args, **kwargs)
        finally:
            if was_paused:
                sys.setprofile(None)
            self._unwatched, self._is_paused = outer, was_paused

    def call_own(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls detfuse's own code with the hook off, under which it would take twice as long."""
        if self._is_paused:
            return function(*args, **kwargs)
        sys.setprofile(None)
        self._is_paused = True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_paused = False
            sys.setprofile(self._hook)

    def settle(self, realise: Callable[[Any], Any], is_of_sizes: Callable[[Any], bool]) -> None:
        """After the function has returned. See `Effects.settle`."""
        if self._failed_at and any(names_in(code).catches for code, _ in self._code):
            message = "it catches an error that eager mode may not have raised, and goes on"
            self._raise(message, self._failed_at)
        try:
            self.effects.settle(realise, is_of_sizes)
        except Refused as refused:
            self._raise(refused.message, self._line_of(refused))

    def _raise(self, message: str, line: SourceLine | None) -> NoReturn:
        error = ArgumentError(f"{self._name}: {message}{place_of(line)}")
        point_at_origin(error, (line,) if line else ())
        raise error from None

    def _line_of(self, refused: Refused) -> SourceLine | None:
        if touched := self.effects.touched.get(id(refused.holder)):
            return touched
        for name in (refused.key, SUBSCRIPT):
            for code, _ in self._code:
                if line := names_in(code).stores.get(name):
                    return SourceLine(code.co_filename, line, code.co_name)
        return None

    def _hook(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self._unwatched is not None:
            if event == "return" and id(frame) == self._unwatched:
                self._leave(frame)
            return
        if event == "call":
            self._enter(frame)
        elif event == "c_call":
            self._call_compiled(frame, argument)
        elif event == "return" and frame.f_code is logging.getLogger.__code__:
            self.reads.add_root(constant(argument, "a logger"), argument)
        if self._unwatched is None:
            for observer in self.observers:
                observer(frame, event, argument)

    def _leave(self, frame: types.FrameType) -> None:
        self._unwatched = None
        is_ours = str(frame.f_globals.get("__name__")).startswith("detfuse.")
        if is_ours and frame.f_code.co_name not in _RAISE_AS_EAGER and is_unwinding(frame):
            self._failed_at = self._failed_at or users_line(frame)

    def _enter(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if module == builtin_overrides.__name__:  # They may call the user's code.
            return
        if module.startswith(_READ_MODELS) and module != _REHEARSAL:
            given = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
            self.reads.add_replacement_code(names_in(code), code.co_name, given)
            return
        is_fake = module.startswith(_torch_support.names.fake_tensor_modules)
        if is_fake or module.partition(".")[0] in _UNWATCHED:
            if module == array.__name__ and code.co_name not in ("shape", "dtype", "device"):
                self.effects.note(f"Python reads an Array's elements{place_of(users_line(frame))}")
            self.tests_identity |= code.co_name == "__hash__"
            self._unwatched = id(frame)
            return
        if module == "torch.nn.modules.module" and code.co_name in _MODULE_LOOKUPS:
            return
        names = names_in(code)
        self.effects.may_write(names)
        if is_library(module):
            instance = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            self.reads.add_library_code(names, code.co_name, instance)
            if module.startswith("torchvision."):
                self._lend_builtins(names, frame.f_globals)
            if module in _STATEFUL:
                self.reads.add_globals(names, frame.f_globals)
        elif (code, id(frame.f_globals)) not in self._code:
            self._enter_users(frame)

    def _enter_users(self, frame: types.FrameType) -> None:
        code, members = frame.f_code, frame.f_globals
        names = names_in(code)
        self._code[code, id(members)] = None
        self.tests_identity |= names.tests_identity
        self.literals.update((id(literal), literal) for literal in names.literals)
        self.reads.add_users_code(names, code.co_name)
        self.reads.add_globals(names, members)
        is_found = code in self.reads.functions or id(code) in self.literals
        if not is_found and set(code.co_freevars) - {"__class__"}:
            self.effects.note(f"it calls {code.co_name}, whose closure cannot be guarded")
        self._lend_builtins(names, members)

    def _lend_builtins(self, names: Names, members: dict[str, Any]) -> None:
        for name in LENT.keys() & names.globals:
            self._cleanup.enter_context(lent(members, name))

    def _call_compiled(self, frame: types.FrameType, function: Any) -> None:
        owner, name = getattr(function, "__self__", None), function.__name__
        self.uses_math |= owner is math
        if isinstance(owner, random.Random):
            self.effects.keep_python_generator(owner)
        if id(owner) in self.effects.holders:
            if name not in ("items", "values", "keys", "get"):
                self.effects.touched[id(owner)] = users_line(frame)
        elif (
            is_impure(function)
            or id(owner) in self.effects.opaque
            or (function is id and not is_library(frame.f_globals.get("__name__")))
        ):
            cause = f"it calls {name}(){place_of(users_line(frame))}"
            self.effects.note(
                cause, may_repeat=name == "manual_seed" or type(owner) is random.Random
            )
