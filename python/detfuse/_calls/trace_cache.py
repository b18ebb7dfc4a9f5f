"""Keeps the traces of a fused function, and says so if it keeps needing new ones."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from detfuse import _core
from detfuse._guards.origin import place_of, users_line
from detfuse.errors import Error, RecompileWarning

from .progress import Progress
from .trace import Options, Trace, is_built_in, trace

MAX_KEYS = 256
MAX_TRACES_PER_KEY = 64
"""Past either limit, the oldest traces are dropped. Their kernels stay in the kernel caches."""
MAX_TRACES_PER_GRAPH = 8
"""Of those that differ only in what they read from outside. Each call may test them all."""

WARN_AT_COMPILATIONS = 10
WARN_AT_TRACES = 200
"""A trace that makes a known graph costs far less than a compilation."""

Traces: TypeAlias = dict[tuple[Any, ...], tuple[Trace, ...]]
"""By the key of a call, latest first. Threads may race here, and at worst lose a trace."""


class Found(NamedTuple):
    trace: Trace
    captured: tuple[Any, ...]
    is_new: bool


class TraceCache:
    """All instances of a method share one, so that a copy of a module is not traced again."""

    def __init__(self, name: str, options: Options) -> None:
        self._name = name
        self.options = options
        self._all: Traces = {}
        self._pipelines: dict[bytes, tuple[_core.Pipeline, ...]] = {}
        """By fingerprint. A pipeline takes far longer to schedule than a function does to trace."""
        self.traces = 0
        self._compilations = 0
        self._warned = False

    def find(
        self, function: Callable[..., Any], own: Traces, call: _core.Call, progress: Progress
    ) -> Found:
        """A trace that fits `call`, which is left bound to it. `own` are tried first."""
        key = call.key()
        tried = own.get(key, ())
        others = (x for x in self._all.get(key, ()) if not any(x is y for y in tried))
        for position, known in enumerate(itertools.chain(tried, others)):
            if known.parts and progress.rules_out(known.parts):
                continue
            captured = call.test(known.guard, function)
            if isinstance(captured, tuple) and _binds(call, known, captured):
                if position >= len(tried):
                    _add(own, key, known)
                return Found(known, captured, False)

        cause = None
        if progress.wrong_branches:
            cause = "a branch on data goes another way"
        elif tried:
            cause = _why_not(function, call, tried[0])
        if tried and isinstance(call.test(tried[0].guard, function), int):
            self.options = self.options._replace(varying=(float, int))
        found, captured, once = self.trace(function, call, progress)
        found, is_compiled = self._with_known_pipeline(call, found, captured)
        # If it is refused even so, as with mixed devices, running it says why.
        if _binds(call, found, captured) and once is None:
            _add(own, key, found)
            _add(self._all, key, found)
        elif once is not None:
            self.options = self.options._replace(varying=(float, int))
        if len(own) > WARN_AT_COMPILATIONS and not is_built_in(function):
            cause = cause or "its arguments differ in a type, a rank or a constant such as a string"
        self._count(once or cause, is_compiled)
        return Found(found, captured, True)

    def trace(
        self, function: Any, call: _core.Call, progress: Progress
    ) -> tuple[Trace, tuple[Any, ...], str | None]:
        self.traces += 1
        return trace(function, self._name, call, self.options, progress)

    def _with_known_pipeline(
        self, call: _core.Call, found: Trace, captured: tuple[Any, ...]
    ) -> tuple[Trace, bool]:
        """The trace, and whether its graph is new."""
        if not found.fingerprint:
            return found, True
        known = self._pipelines.pop(found.fingerprint, ())
        binding = found.lengths, captured, found.device
        same = next((pipeline for pipeline in known if call.bind(pipeline, *binding)), None)
        kept = known if same else (found.pipeline, *known[: MAX_TRACES_PER_KEY - 1])
        self._pipelines[found.fingerprint] = kept
        _drop_oldest(self._pipelines, MAX_TRACES_PER_KEY)
        return found._replace(pipeline=same or found.pipeline), same is None

    def _count(self, cause: str | None, is_compiled: bool) -> None:
        if cause is None or self._warned:
            return
        self._compilations += is_compiled
        if self._compilations + 1 >= WARN_AT_COMPILATIONS and is_compiled:
            what = "compiling"
        elif self.traces >= WARN_AT_TRACES:
            what = "being traced"
        else:
            return
        self._warned = True
        file, line, _ = users_line() or ("<detfuse>", 0, "")
        message = f"{self._name} keeps {what}, which is slow. This time, {cause}"
        warnings.warn_explicit(message, RecompileWarning, file, line)


def _binds(call: _core.Call, found: Trace, captured: tuple[Any, ...]) -> bool:
    if not call.bind(found.pipeline, found.lengths, captured, found.device):
        return False
    return found.parts is None or not found.parts.has_refused(call.parameters(captured))


def _why_not(function: Callable[..., Any], call: _core.Call, known: Trace) -> str:
    captured = call.test(known.guard, function)
    if isinstance(captured, int):
        return f"{known.guarded[captured]} has changed"
    if call.bind(known.pipeline, known.lengths, captured, known.device):
        return "Python's code depends on data, or on the size of a result of PyTorch's"
    if any(known.lengths):
        lists = zip(call.leaves(), known.lengths, strict=True)
        if any(length and length != len(leaf) for leaf, length in lists):
            return "a list that Python looks into has another length"
    try:
        call.explain(known.pipeline, "", False)
    except Error as error:
        reason = str(error).partition(": ")[2]
        return f"{reason}{place_of(error.origin[-1] if error.origin else None)}"
    return "its arguments have changed"


def _add(traces: Traces, key: tuple[Any, ...], new: Trace) -> None:
    kept = [new, *traces.get(key, ())]
    alike = [x for x in kept if x.pipeline is new.pipeline and x.fingerprint == new.fingerprint]
    if len(alike) > MAX_TRACES_PER_GRAPH:
        kept = [x for x in kept if x is not alike[-1]]
    traces[key] = tuple(kept[:MAX_TRACES_PER_KEY])
    _drop_oldest(traces, MAX_KEYS)


def _drop_oldest(entries: dict[Any, Any], most: int) -> None:
    for oldest in list(entries)[:-most]:
        entries.pop(oldest, None)
