"""Lets PyTorch code look at data while it is traced, as in `if mask.any()` or `x.item()`.

What has been traced so far is run on the call's own arguments, which gives the answer. A branch
then stays in the trace, as a call between fused parts. Each later run tests it there, and turns
to another trace if it goes the other way. Any other reading makes the trace good for one call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _core
from ._origin import place_of, users_line
from ._parts import BRANCH, OtherWay, Parts
from ._tracing import ACTIVE, Tracer
from .errors import SourceLine

MAX_READINGS = 64
"""Each runs all that came before it, so a loop that data steers is refused before long."""


class _Found(Exception):
    pass


class _Reading:
    """Has what `Parts` needs of a library call. It ends the run with the value."""

    op, reason = "read", "Python looks at data"
    gives_views = has_effects = False

    def __init__(self, origin: Sequence[SourceLine]) -> None:
        self.origin = origin

    def generators(self) -> list[Any]:
        return []

    def run(self, values: Sequence[Any], exchange: Any) -> list[Any]:
        raise _Found(exchange.for_pytorch(values[0]).detach().clone())


class _Branch(_Reading):
    op = BRANCH

    def __init__(self, origin: Sequence[SourceLine], ways: tuple[bool, ...]) -> None:
        super().__init__(origin)
        self.ways = ways
        """How each branch went, up to this one."""

    def __repr__(self) -> str:
        return f"branch{self.ways}"

    def run(self, values: Sequence[Any], exchange: Any) -> list[Any]:
        if bool(exchange.for_pytorch(values[0])) != self.ways[-1]:
            raise OtherWay(self.ways)
        return []


class Reader:
    def __init__(self, active: Tracer, parameters: Callable[[], list[Any]]) -> None:
        """`parameters` gives those that the graph has so far, as they are in this call."""
        self._active, self._parameters = active, parameters
        self._ways: tuple[bool, ...] = ()
        self._count = 0

    def truth_of(self, value: _core.Value) -> bool:
        value, journal = self._as_tensor(value), self._active.journal
        self._ways += (bool(self._active.call_own(self._read, value)),)
        journal.note("library", _Branch(journal.origin, self._ways), [value], [])
        return self._ways[-1]

    def data_of(self, value: _core.Value) -> Any:
        """A tensor of PyTorch's."""
        assert self._active.watch is not None
        cause = f"Python reads data{place_of(users_line())}"
        self._active.watch.effects.note(cause, may_repeat=True)
        return self._active.call_own(self._read, self._as_tensor(value))

    def _as_tensor(self, value: _core.Value) -> Any:
        self._active.locate()
        return self._active.apply("to", [value, value.dtype]) if value.is_weak else value

    def _read(self, value: _core.Value) -> Any:
        from .torch._library_call import Exchange

        active = self._active
        self._count += 1
        if self._count > MAX_READINGS:
            active.refuse(f"Python looks at data over {MAX_READINGS} times in one call. Use where")
        for kind, call, *_ in active.journal.steps:
            if kind == "library" and call.has_effects:
                active.refuse(f"Python looks at data after {call.op}, whose effects would repeat")
        active.journal.note("library", _Reading(active.journal.origin), [value], [])
        try:
            with _outside_the_trace():
                exchange = Exchange(active.device, active.on_tensors)
                Parts(active, [], "immediate").run_or_rewind(exchange, self._parameters(), False)
        except _Found as found:
            return found.args[0]
        finally:
            active.journal.steps.pop()


@contextlib.contextmanager
def _outside_the_trace() -> Iterator[None]:
    import torch

    token = ACTIVE.set(None)
    try:
        with torch.no_grad():
            yield
    finally:
        ACTIVE.reset(token)
