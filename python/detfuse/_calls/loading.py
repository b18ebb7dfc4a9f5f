"""A file or a record as a fused function. csrc/saved/ reads it, and replays its ops."""

from __future__ import annotations

import functools
import io
import itertools
import json
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from detfuse import _core
from detfuse._arrays.array import Array
from detfuse._arrays.dtypes import CPU
from detfuse._arrays.interop import KINDS, is_array
from detfuse._arrays.op_table import OPS
from detfuse._core import Call, Kind, Plan
from detfuse._guards.builder import GuardBuilder, constant
from detfuse._tracing.arguments import Assembler, rebuild
from detfuse._tracing.tracer import Tracer, tracer, unwrap, wrap
from detfuse.errors import ArgumentError

from .encoding import Parameter
from .fused import Fused
from .nesting import Nesting
from .progress import Progress
from .saving import File, write
from .trace import Options, Trace
from .trace_cache import Found, TraceCache, Traces


def loaded(source: File, *, trust_kernels: bool = False) -> Loaded:
    file: Any = source
    if not isinstance(trust_kernels, bool):
        raise TypeError(f"load: trust_kernels must be True or False, got {trust_kernels!r}")
    if isinstance(file, str | os.PathLike):
        saved = _core.Function.load(os.fsencode(file), trust_kernels)
    elif hasattr(file, "read") and isinstance(file.read(0), bytes):
        saved = _core.Function.from_bytes(_contents(file), trust_kernels)
    else:
        raise TypeError(
            "load takes a path or a binary file, or else an array and indices; got "
            f"{type(file).__qualname__}"
        )
    try:
        fields = json.loads(saved.description())["python"]
        nesting = Nesting(saved.name, fields["arguments"], fields["positional"], fields["results"])
        nesting.check(len(saved.parameters), saved.result_count)
        return Loaded(saved, nesting, bool(fields["padded"]))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        place = f"{os.fsdecode(file)}: " if isinstance(file, str | os.PathLike) else ""
        raise ArgumentError(
            f"{place}the saved function is damaged, or needs a newer detfuse: the nesting of "
            f"its arguments and results cannot be read ({type(error).__name__})"
        ) from error


def _contents(file: Any) -> bytes:
    """It stops at the size that the header states, however long the stream is."""
    contents = io.BytesIO()

    def read_up_to(size: int) -> bytes:
        while piece := file.read(min(size - contents.tell(), 1 << 20)):
            contents.write(piece)
        return contents.getvalue()

    return read_up_to(_core.Function.size_of_file(read_up_to(_core.Function.HEADER_BYTES)))


class Loaded(Fused):
    """A fused function that `load` has read from a file."""

    def __init__(self, saved: _core.Function, nesting: Nesting, padded: bool = False) -> None:
        self._saved, self._nesting = saved, nesting
        self._declared = [Parameter(*parameter) for parameter in saved.parameters]
        replay = _Replay(saved, self._declared, nesting)

        def function(*args: Any, **kwargs: Any) -> Any:
            return replay.within(tracer(), args, kwargs)

        function.__name__ = function.__qualname__ = saved.name
        super().__init__(function, padded, "deferred" if saved.defers_checks else "immediate")
        assemble = nesting.assembler(operator.methodcaller("item"))
        self._cache = _Pipelines(saved, self._declared, self._cache.options, assemble)

    def _run(self, call: Call, progress: Progress | None = None) -> Any:
        numbers = itertools.count()
        args, kwargs = rebuild(self._function, call.key(), lambda _: call.given(next(numbers)))
        return super()._run(Call(*self._arranged(args, kwargs)), progress)

    def _arranged(self, args: Sequence[Any], kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Such that the leaves are the parameters, in their order."""
        parameters = iter(self._declared)

        def take(given: Any) -> Any:
            parameter, kind = next(parameters), KINDS[type(given)]
            if parameter.kind == "list" and kind in (Kind.LIST, Kind.SEQUENCE) and given:
                fits, given = all(is_array(KINDS[type(item)]) for item in given), list(given)
            else:
                fits = parameter.kind != "list" and (is_array(kind) or kind in _NUMBERS)
            if not fits:
                raise _unfit(self._name, parameter)
            return float(given) if parameter.kind == "real" and kind is Kind.INT else given

        return self._nesting.arrange(args, kwargs, take)

    def explain(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Plan:
        args, kwargs = self._arranged(args, kwargs)
        return super().explain(*args, target=target, **kwargs)

    def save(self, file: File, /, *args: Any, targets: Sequence[str] = (), **kwargs: Any) -> None:
        """With no arguments, it keeps the examples that it was saved with."""
        if args or kwargs:
            super().save(file, *args, targets=targets, **kwargs)
        else:
            write(self._saved, file, targets)

    def __get__(self, instance: object, owner: type | None = None) -> Fused:
        """It takes no `self`."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return OPS.load, (io.BytesIO(self._saved.to_bytes([])),)

    def __repr__(self) -> str:
        return f"<loaded function {self._name}({', '.join(self._nesting.arguments)})>"


_NUMBERS = Kind.INT, Kind.FLOAT
_WANTED = {
    "tensor": "an array", "list": "a list of one or more arrays", "integer": "an integer",
    "real": "a float", "size": "a size",
}  # fmt: skip


def _unfit(function: str, parameter: Parameter) -> ArgumentError:
    return ArgumentError(f"{function}: {parameter.name} must be {_WANTED[parameter.kind]}")


class _Pipelines(TraceCache):
    """Takes its pipelines from C++, where any kernels from the file are."""

    def __init__(
        self, saved: _core.Function, declared: list[Parameter], options: Options, make: Assembler
    ) -> None:
        super().__init__(saved.name, options)
        self._saved, self._declared, self._assemble = saved, declared, make
        self._example = saved.example_pipeline

    def find(
        self, function: Callable[..., Any], own: Traces, call: Call, progress: Progress
    ) -> Found:
        """The examples' pipeline is always tried first, since the file's kernels are for it."""
        found = super().find(function, own, call, progress)
        new = found.trace
        if found.is_new and not new.fingerprint and self._example is not None:
            first = new._replace(pipeline=self._example)
            same = first.pipeline, first.lengths, first.device
            known = own.get(call.key(), ())
            own[call.key()] = (
                first,
                *(x for x in known if (x.pipeline, x.lengths, x.device) != same),
            )
        return found

    def trace(
        self, function: Any, call: Call, progress: Progress
    ) -> tuple[Trace, tuple[Any, ...], str | None]:
        arguments: list[Any] = []
        lengths = []
        for leaf in call.leaves():
            takes_list = self._declared[len(arguments)].kind == "list"
            if takes_list and not isinstance(leaf, list):
                # Items that need gradients are passed one by one, which takes another graph.
                return super().trace(function, call, progress)
            lengths.append(len(leaf) if isinstance(leaf, list) and not takes_list else 0)
            arguments += leaf if lengths[-1] else [leaf]
        self.traces += 1
        pipeline, device = self._saved.pipeline_for(arguments), call.device()
        if device is None:  # The captured arrays then decide the results' library.
            device, captured = CPU, tuple(map(call.as_result, self._saved.captured(CPU)))
        else:
            captured = tuple(map(Array, self._saved.captured(device)))
        guard = GuardBuilder()
        test = guard.build([guard.add(constant(array, "")) for array in captured])
        spread = tuple(lengths) if any(lengths) else ()
        return Trace(pipeline, spread, test, device, self._assemble, None, (), b""), captured, None


class _Replay:
    """Adds a saved function's ops to another trace, whose journal so gets them too."""

    def __init__(self, saved: _core.Function, declared: list[Parameter], nesting: Nesting) -> None:
        self._saved, self._declared, self._nesting = saved, declared, nesting
        self._captured = list(map(Array, saved.captured(CPU)))

    @functools.cached_property
    def _fields(self) -> Any:
        return json.loads(self._saved.record_json())

    def within(self, active: Tracer, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given: list[Any] = []
        self._nesting.arrange(args, kwargs, given.append)
        inputs = [*map(self._input, self._declared, given), *map(unwrap, self._captured)]
        active.locate()
        values = self._saved.replay(active.graph, inputs)
        # The journal knows a value by its identity.
        numbers = (parameter[3]["value"] for parameter in self._fields["parameters"])
        values.update(zip(numbers, inputs, strict=True))
        steps = self._fields["steps"]
        active.journal.splice(steps, values)

        # A result that is a number was made a tensor on its way out.
        casts = [step[2:] for step in steps if step[:2] == ["apply", "to"]]
        sources = {to["value"]: x["value"] for (x, _), to in casts if isinstance(x, dict)}
        outputs, as_numbers = [], {}
        for output, _ in self._fields["outputs"]:
            value = values[output["value"]]
            outputs.append(wrap(active.modes.apply(active.apply, "clone", [value], active.device)))
            as_numbers[id(outputs[-1])] = values[sources.get(output["value"], output["value"])]
        read: Callable[[Any], Any] = lambda output: wrap(as_numbers[id(output)])  # noqa: E731
        return self._nesting.assembler(read)(outputs)

    def _input(self, parameter: Parameter, given: Any) -> Any:
        value, active = unwrap(given), tracer()
        if type(value) in (int, float):
            value = active.apply("clone", [value])
        if parameter.kind == "list":
            items = value if isinstance(value, list) else []
            fits = isinstance(value, _core.List) or (bool(items) and all(map(_is_tensor, items)))
        elif parameter.kind == "tensor":
            fits = _is_tensor(value)
        else:
            types = ("int64",) if parameter.kind == "integer" else ("int64", "float64")
            fits = isinstance(value, _core.Value) and value.is_weak and value.dtype in types
        if not fits:
            raise _unfit(self._saved.name, parameter)
        is_widened = parameter.kind == "real" and value.dtype == "int64"
        return active.apply("mul", [value, 1.0]) if is_widened else value


def _is_tensor(value: Any) -> bool:
    return isinstance(value, _core.Value) and not value.is_weak
