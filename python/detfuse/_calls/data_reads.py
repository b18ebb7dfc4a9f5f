"""Lets PyTorch code look at data while it is traced, as in `if mask.any()` or `x.item()`.

What has been traced so far is run on the call's own arguments, which gives the answer. A branch or
a number then stays in the trace, as a call between fused parts, and each later run reads it there.
A run that goes another way turns to another trace. After any other look, a trace serves one call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from detfuse import _core
from detfuse._guards.origin import place_of, users_line
from detfuse._torch_support import torch_support
from detfuse._tracing.tracer import ACTIVE, Tracer, wrap
from detfuse.errors import DeferredBoundsError, SourceLine

from .parts import DataRead, FusePart, Parts
from .progress import BranchMismatch, Progress

MAX_DATA_READS = 64
"""Each runs all that came before it, so a loop that data steers is refused before long."""


class _Found(Exception):
    pass


class _Probe(DataRead):
    """Ends the run with the tensor."""

    op = "probe"

    def run(self, values: Sequence[Any], exchange: Any) -> list[Any]:
        raise _Found(exchange.for_pytorch(values[0]).detach().clone())


class _Branch(DataRead):
    op = "branch"

    def __init__(self, origin: Sequence[SourceLine], branches: tuple[bool, ...]) -> None:
        super().__init__(origin, [])
        self.branches = branches

    def __repr__(self) -> str:
        return f"branch{self.branches}"

    def run(self, values: Sequence[Any], exchange: Any) -> list[Any]:
        if bool(exchange.for_pytorch(values[0])) != self.branches[-1]:
            raise BranchMismatch(self.branches)
        return []


class _Item(DataRead):
    op = "item"

    def run(self, values: Sequence[Any], exchange: Any) -> list[Any]:
        return [exchange.for_pytorch(values[0]).item()]


class DataReader:
    def __init__(
        self,
        active: Tracer,
        parameters: Callable[[], list[Any]],
        progress: Progress,
        fuse_part: FusePart,
    ) -> None:
        """`parameters` gives those that the graph has so far, as they are in this call."""
        import torch

        self._active, self._parameters, self._progress = active, parameters, progress
        self._fuse_part = fuse_part
        self._modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        self._branches: tuple[bool, ...] = ()
        self._items: dict[int, Any] = {}
        """By the id of a tensor's value, which the journal keeps alive."""
        self._item_positions: set[int] = set()
        """Among the graph's parameters."""
        self._count = 0

    def truth_of(self, value: _core.Value) -> bool:
        value, journal = self._as_tensor(value), self._active.journal
        self._branches += (bool(self._active.call_own(self._read, value)),)
        journal.note("library", _Branch(journal.origin, self._branches), [value], [])
        return self._branches[-1]

    def item_of(self, value: _core.Value) -> Any:
        """A traced number, which is like a number argument to all that follows."""
        if value.dtype == "bool":
            return self.truth_of(value)
        if id(value) not in self._items:
            active, tensor = self._active, self._as_tensor(value)
            seen = active.call_own(self._read, tensor).item()
            make: Any = active.graph.real if isinstance(seen, float) else active.graph.integer
            self._item_positions.add(len(active.parameters))
            name = f"item{len(active.parameters)}"
            number = active.declare(name, make(name, seen))
            active.journal.note("library", _Item(active.journal.origin, [seen]), [tensor], [number])
            self._items[id(value)] = wrap(number)
        return self._items[id(value)]

    def depends_on_item(self, value: _core.Value) -> bool:
        return any(position in self._item_positions for position, _ in value.symbols())

    def data_of(self, value: _core.Value) -> Any:
        """A tensor of PyTorch's."""
        self.serve_one_call()
        return self._active.call_own(self._read, self._as_tensor(value))

    def serve_one_call(self) -> None:
        assert self._active.watch is not None
        cause = f"Python reads data{place_of(users_line())}"
        self._active.watch.effects.note(cause, may_repeat=True)

    def _as_tensor(self, value: _core.Value) -> Any:
        self._active.locate()
        return self._active.apply("to", [value, value.dtype]) if value.is_weak else value

    def _read(self, value: _core.Value) -> Any:
        import torch

        active = self._active
        self._count += 1
        if self._count > MAX_DATA_READS:
            active.refuse(
                f"Python looks at data over {MAX_DATA_READS} times in one call. Use where"
            )
        active.journal.note("library", _Probe(active.journal.origin, None), [value], [])
        token = ACTIVE.set(None)
        try:
            # The real run takes over the results of some library calls, with their gradients.
            with torch.inference_mode(self._modes[0]), torch.set_grad_enabled(self._modes[1]):
                exchange = torch_support().exchange(active.device, active.on_tensors)
                parts = Parts(active, [], "immediate", self._fuse_part)
                parts.run(exchange, self._parameters(), self._progress, is_traced_call=True)
        except _Found as found:
            return found.args[0]
        except DeferredBoundsError as failure:
            active.earlier_failure = failure
            raise
        finally:
            ACTIVE.reset(token)
            active.journal.steps.pop()
