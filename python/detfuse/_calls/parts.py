"""A trace in which PyTorch runs some ops: fused parts, with those library calls between them.

The function is traced as one graph, in which each library call's results are new inputs. Its
journal is then cut up by `partition`, and each part is replayed as a fused function of its own:

    y = x.relu(); z = conv2d(y, w); return z + y        y = part0(x)
                                                        z = conv2d(y, w)
                                                        return part1(z, y)

Library calls keep their order, so random numbers are those of eager mode.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from detfuse import _core
from detfuse._arrays.op_table import OPS
from detfuse._guards.origin import place_of
from detfuse._torch_support import torch_support
from detfuse._tracing.journal import Journal
from detfuse._tracing.partition import Output, Part, partition
from detfuse._tracing.proxies import Traced
from detfuse._tracing.replay import Replay
from detfuse._tracing.tracer import Tracer, tracer, unwrap, wrap
from detfuse.errors import DTypeError, ShapeError, SourceLine

from .progress import BranchMismatch, Progress

_MAX_OUTCOMES = 1024
_EXAMPLE_SIZE = 12
"""In a plan, for a size from data that passes from one part to the next."""


class DataRead:
    """Takes the place of a library call where Python looks at data. data_reads.py makes them."""

    op, reason, gives_views = "", "Python looks at data", False
    branches: tuple[bool, ...] = ()
    """For a branch: how each went, up to this one."""

    def __init__(self, origin: Sequence[SourceLine], seen: list[Any] | None) -> None:
        """`seen` are its results in the call that was traced."""
        self.origin, self.seen = origin, seen

    def __repr__(self) -> str:
        return self.op

    def run(self, values: Sequence[Any], exchange: Any) -> list[Any]:
        raise NotImplementedError


def has_library_calls(journal: Journal) -> bool:
    return any(step[0] == "library" for step in journal.steps)


class _PartReplay(Replay):
    def _outdated(self, what: str, then: object, now: object) -> str:
        origin = self._tracer.origin
        return (
            f"{self._name}: Python used {what} that was {then} in the trace's trial of a call of "
            f"PyTorch's, but is {now}. Python cannot branch on, or take a number from, a size "
            f"that comes from data{place_of(origin[-1] if origin else None)}"
        )


class PartProgram:
    """A part's steps as a function to fuse. Equal ones share their traces."""

    def __init__(self, name: str, checks: str, part: Part, origins: dict[int, Any]) -> None:
        self._part, self.name = part, name
        self._origins = {id(step): origins[id(step)] for step in part.steps_and_nested()}
        self._identity = hashlib.sha256(
            repr((name, checks, part, [*self._origins.values()])).encode()
        ).digest()
        self.checks = checks

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartProgram) and self._identity == other._identity

    def replay(self, /, **arguments: Any) -> list[Any]:
        replay, active = _PartReplay(self.name, self._origins), tracer()
        for (number, _, rank, constant_axes), argument in zip(
            self._part.inputs, arguments.values(), strict=False
        ):
            value = unwrap(argument)
            if isinstance(value, _core.Value) and value.rank != rank:
                raise ShapeError(f"{self.name}: the rank of a result of PyTorch's depends on data")
            for axis in constant_axes:
                active.number(active.apply("shape", [value])[axis])
            replay.bind({"value": number}, value)
        replay.run(self._part.steps)
        made = [_exported(replay.decode({"value": x.number}), x) for x in self._part.outputs]
        # PyTorch can record a part that only makes checks if it has some result.
        return made or [OPS.zeros(0)]


FusePart: TypeAlias = Callable[[PartProgram], Any]
"""Makes a part's `Fused`. The caller supplies it, since `Fused` is built on this module."""


def _exported(value: _core.Value, output: Output) -> Any:
    """An integer leaves as the shape of an empty tensor, which the host reads with no wait."""
    if not output.is_number:
        return Traced(value)
    number = wrap(value)
    if value.dtype != "int64":
        return number
    return OPS.zeros(OPS.maximum(number, 0), OPS.maximum(-number, 0), 0)


def _imported(result: Any, output: Output) -> Any:
    if output.is_number and hasattr(result, "shape"):
        return result.shape[0] - result.shape[1]
    return result


class Parts:
    def __init__(
        self, traced: Tracer, outputs: list[_core.Value], checks: str, fuse_part: FusePart
    ) -> None:
        journal = traced.journal
        self._name, self._device = traced.name, traced.device
        self._outputs = [journal.encode(output)["value"] for output in outputs]
        own = [(journal.encode(value)["value"], name) for name, value, _ in traced.parameters]
        self._calls = [step for step in journal.steps if step[0] == "library"]
        results = {x["value"] for step in self._calls for x in step[3]}
        self._parameters = [number for number, _ in own if number not in results]
        entry, *self._parts = partition(journal, dict(own), self._parameters, self._outputs)
        self._entry, *self._fused = (
            fuse_part(PartProgram(self._name, checks, part, journal.origins))
            for part in (entry, *self._parts)
        )
        self._entry_names = [name for _, name, _, _ in entry.inputs]
        values = journal.values()
        passed = results | {x.number for part in self._parts for x in part.outputs}
        self._examples = {number: _example(values[number]) for number in passed}
        self._last_uses = self._find_last_uses()
        self._data_reads = [call for _, call, *_ in self._calls if isinstance(call, DataRead)]
        self.branches = max((read.branches for read in self._data_reads), key=len, default=())
        """How its branches on data go."""
        self._outcomes: dict[Any, bool] = {}
        """By the sizes of a call: whether the trace holds for what PyTorch's ops make of those."""

    @property
    def first_op(self) -> str:
        return str(self._calls[0][1].op)

    def _find_last_uses(self) -> list[list[int]]:
        """For each part: the values that are dead once it and the call after it have run."""
        last = {number: i for i, part in enumerate(self._parts) for number, *_ in part.inputs}
        for i, call in enumerate(self._calls):
            last |= {x["value"]: max(i, last.get(x["value"], i)) for x in (*call[2], *call[3])}
        dead: list[list[int]] = [[] for _ in self._parts]
        for number in last.keys() - self._outputs:
            dead[last[number]].append(number)
        return dead

    def entry(self, parameters: list[Any]) -> _core.Pipeline:
        """A pipeline that accepts the arguments which suit the trace, as far as they decide."""
        call = _core.Call((), dict(zip(self._entry_names, parameters, strict=True)))
        return self._entry._trace_for(call).trace.pipeline

    def has_refused(self, parameters: list[Any]) -> bool:
        return self._outcomes.get(_sizes_of(parameters)) is False

    def run_call(
        self, call: _core.Call, captured: Any, progress: Progress, is_traced_call: bool
    ) -> list[Any] | None:
        """The outputs; or None if the call turns out to need another trace."""
        parameters = call.parameters(captured)
        exchange = torch_support().exchange(self._device, call.gives_tensors)
        sizes = _sizes_of(parameters)
        if len(self._outcomes) > _MAX_OUTCOMES:
            self._outcomes.clear()
        is_sure = is_traced_call or (sizes in self._outcomes and not self._data_reads)
        try:
            kept = None if is_sure and not progress.made else progress
            outputs = self.run(exchange, parameters, kept, is_traced_call)
        except BranchMismatch as other:
            progress.wrong_branches.append(other.args[0])
            return None
        except (ShapeError, DTypeError):
            if is_sure:
                raise
            progress.refused.append(self)
            self._outcomes[sizes] = bool(self._data_reads)
            return None
        self._outcomes[sizes] = True
        return [exchange.as_result(output, call) for output in outputs]

    def run(
        self,
        exchange: Any,
        parameters: Sequence[Any],
        progress: Progress | None = None,
        is_traced_call: bool = False,
    ) -> list[Any]:
        numbers = itertools.count()

        def results_of(call: Any, inputs: list[Any]) -> Any:
            if isinstance(call, DataRead) and is_traced_call and call.seen is not None:
                return call.seen
            if progress is None or isinstance(call, DataRead):
                return call.run(inputs, exchange)
            return progress.run(next(numbers), call, inputs, exchange)

        values = dict(zip(self._parameters, map(exchange.take, parameters), strict=True))
        for position, (part, fused) in enumerate(zip(self._parts, self._fused, strict=True)):
            if part.steps or part.outputs:
                results = fused(**self._arguments(part, values, exchange))
                for output, result in zip(part.outputs, results, strict=False):
                    values[output.key] = _imported(result, output)
                del results
            if position < len(self._calls):
                _, call, arguments, names = self._calls[position]
                results = results_of(call, [values[x["value"]] for x in arguments])
                values.update(zip((x["value"] for x in names), results, strict=True))
                del results
            for number in self._last_uses[position]:
                values.pop(number, None)
        last = self._parts[-1].outputs
        made = {x.position: values[x.key] for x in last}
        return [
            made[i] if i in made else values[n].contiguous() for i, n in enumerate(self._outputs)
        ]

    def _arguments(self, part: Part, values: dict[Any, Any], exchange: Any) -> dict[str, Any]:
        arguments = {name: values[number] for number, name, _, _ in part.inputs}
        if all(isinstance(x, int | float) for x in arguments.values()):
            # Results take their library and their device from an argument.
            arguments[""] = exchange.empty((0,), "float32")
        return arguments

    def explain(self, call: _core.Call, captured: Any, target: str | None) -> _core.Plan:
        exchange = torch_support().exchange(self._device, call.gives_tensors)
        values = dict(
            zip(self._parameters, map(exchange.take, call.parameters(captured)), strict=True)
        )
        for number, example in self._examples.items():
            if number not in values:
                values[number] = exchange.empty(*example) if isinstance(example, tuple) else example
        plans: list[Any] = []
        for position, (part, fused) in enumerate(zip(self._parts, self._fused, strict=True)):
            inner = _core.Call((), self._arguments(part, values, exchange))
            plans.append(inner.explain(fused._trace_for(inner).trace.pipeline, target or "", False))
            plans += [
                (x.op, x.reason, x.origin[-1:]) for _, x, *_ in self._calls[position : position + 1]
            ]
        return _core.join_plans(self._name, plans)


def _example(value: _core.Value) -> Any:
    """A number, or a tensor's shape and type."""
    if value.is_weak:
        return value.example(_EXAMPLE_SIZE)
    sizes: Any = _core.apply("shape", [value])
    return [size.example(_EXAMPLE_SIZE) for size in sizes], value.dtype


def _sizes_of(parameter: Any) -> Any:
    if isinstance(parameter, list):
        return tuple(map(_sizes_of, parameter))
    return parameter if isinstance(parameter, int | float) else tuple(parameter.shape)
