"""Traces a function for its example arguments, and makes the parts of a file from that.

csrc/saved/file.h describes those parts, and C++ writes the file.
"""

from __future__ import annotations

import errno
import inspect
import io
import itertools
import json
import os
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeAlias

from detfuse import _core
from detfuse._tracing.arguments import positional_names, rebuild
from detfuse._tracing.tracer import Tracer
from detfuse.errors import ArgumentError

from .attempts import Attempts
from .encoding import Parameter, encode
from .nesting import Slot, describe
from .parts import DataRead
from .progress import Progress
from .trace import Options, Trace, is_object, trace

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def write(saved: _core.Function, file: File, targets: Sequence[str]) -> None:
    targets = [targets] if isinstance(targets, str) else list(targets)
    if not all(isinstance(target, str) for target in targets):
        raise TypeError(
            'save: targets must be names such as "sm_90". Give an argument of the function that '
            "is named targets by position"
        )
    if isinstance(file, str | os.PathLike):
        saved.save(os.fsencode(file), targets)
    elif isinstance(file, io.RawIOBase):
        _write_all(file, saved.to_bytes(targets))
    elif hasattr(file, "write"):
        file.write(saved.to_bytes(targets))
    else:
        raise TypeError(f"save takes a path or a binary file first, got {type(file).__qualname__}")


def _write_all(file: io.RawIOBase, contents: bytes) -> None:
    """An unbuffered file may take only a part of what it is given."""
    rest = memoryview(contents)
    while rest:
        if not (count := file.write(rest)):
            raise BlockingIOError(errno.EAGAIN, "save: the file takes no more bytes")
        rest = rest[count:]


def saved_function(
    function: Callable[..., Any], name: str, options: Options, args: Any, kwargs: Any
) -> _core.Function:
    bound = inspect.signature(function).bind(*args, **kwargs)
    call = _core.Call(bound.args, bound.kwargs)
    seen = _Seen()
    options = options._replace(varying=None, look=seen.take)
    try:
        _name_leaves(function, call, lambda leaf, at: _refuse_object(call.given(leaf), at))
    except ArgumentError as error:
        raise ArgumentError(f"{name} cannot be saved: {error}") from None
    found, captured, once = trace(function, name, call, options, Progress())
    try:
        seen.refuse_unfit(once)
        nesting, results = _nesting(function, call, found, len(seen.outputs))
    except ArgumentError as error:
        raise ArgumentError(f"{name} cannot be saved: {error}") from None

    lengths = found.lengths or itertools.repeat(0)
    leaves = zip(call.leaves(), lengths, strict=False)
    buffers = list(map(_core.Buffer.of, captured))
    examples = [*(x for leaf, length in leaves for x in (leaf if length else [leaf])), *buffers]
    record = encode(name, options.checks, seen.parameters, seen.steps, seen.outputs)
    python = nesting | {"padded": not options.read_numbers}
    description = {"examples": list(map(_example, examples)), "results": results, "python": python}
    return _core.Function.from_parts(record, json.dumps(description), buffers)


class _Seen:
    """What the last attempt to trace the function made."""

    def take(self, tracer: Tracer, outputs: list[_core.Value], attempts: Attempts) -> None:
        journal = tracer.journal
        self._has_merged = attempts.identities.has_merged
        self._calls = [step[1] for step in journal.steps if step[0] == "library"]
        if tracer.modes.hides_switches:
            outputs = [journal.apply("detach", [output]) for output in outputs]
        self.steps = journal.steps
        self.outputs = [(journal.encode(output), output.rank) for output in outputs]
        self.parameters: list[Parameter] = []
        names: set[str] = set()
        for name, value, _ in tracer.parameters:
            while name in names:
                name += "'"
            names.add(name)
            self.parameters.append(Parameter(name, *_kind_and_rank(value), journal.encode(value)))

    def refuse_unfit(self, once: str | None) -> None:
        for call in self._calls[:1]:
            if isinstance(call, DataRead):
                raise ArgumentError("its Python code looks at a tensor's data. Use where")
            raise ArgumentError(f"PyTorch runs {call.op}, and a file holds only detfuse's own ops")
        if once is not None:
            raise ArgumentError(f"its Python code must run at each call: {once}")
        if self._has_merged:
            raise ArgumentError(
                "it may tell arrays apart, and an example is the same array as another, or as one "
                "that it captures. Give it a copy"
            )


def _kind_and_rank(value: _core.Value | _core.List) -> tuple[Any, int]:
    if isinstance(value, _core.List):
        return "list", value.item_rank
    if value.is_tensor:
        return "tensor", value.rank
    return "real" if "float" in value.dtype else "integer", 0


def _example(leaf: Any) -> Any:
    if isinstance(leaf, list):
        return {"list": list(map(_example, leaf))}
    return [leaf.dtype, leaf.shape, leaf.strides] if isinstance(leaf, _core.Buffer) else leaf


def _name_leaves(
    function: Callable[..., Any], call: _core.Call, make: Callable[[int, str], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The call's arguments, with what `make` gives for each leaf's number and name."""
    numbers = itertools.count()
    return rebuild(function, call.key(), lambda name: make(next(numbers), name))


def _refuse_object(leaf: Any, name: str) -> int:
    if is_object(leaf):
        raise ArgumentError(
            f"{name} is a {type(leaf).__qualname__}, which a file cannot describe. Pass its arrays "
            "and numbers, or close over it to save it as it is now"
        )
    return 0


def _nesting(
    function: Callable[..., Any], call: _core.Call, found: Trace, output_count: int
) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `Nesting`, and the results' names."""
    slots = map(Slot, itertools.count())

    def slots_for(leaf: int, _: str) -> Any:
        length = found.lengths[leaf] if found.lengths else 0
        return list(itertools.islice(slots, length)) if length else next(slots)

    args, kwargs = _name_leaves(function, call, slots_for)
    given = [*zip(positional_names(function), args, strict=False), *kwargs.items()]
    parameters: list[tuple[int, str]] = []
    arguments = {name: describe(item, name, parameters) for name, item in given}
    outputs: list[tuple[int, str]] = []
    returned = found.assemble(list(map(Slot, range(output_count))))
    results = describe(returned, "result", outputs, is_result=True)
    for leaves, count in ((parameters, next(slots)), (outputs, output_count)):
        if [position for position, _ in leaves] != list(range(count)):
            raise ArgumentError("it takes or returns a list, dict or tensor that has attributes")
    nesting = {"arguments": arguments, "positional": len(args), "results": results}
    return nesting, [name for _, name in outputs]
