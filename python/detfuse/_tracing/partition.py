"""Cuts a journal into the parts between its library calls. `Parts` runs them.

An op goes into the first part that needs its result, and later parts receive that. Views, tensors
made from numbers, and arithmetic on sizes cost nothing, so each part repeats those that it needs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from detfuse import _core

from .aliasing import VIEWS
from .journal import Journal

Step: TypeAlias = list[Any]

_FREE = (VIEWS.keys() - {"index", "einsum"}) | {
    "arange",
    "clone",
    "full",
    "linspace",
    "tensor",
}


class Input(NamedTuple):
    number: int
    name: str
    rank: int
    constant_axes: Sequence[int]
    """The whole trace had a constant size on these, so the part's kernels should too."""


class Output(NamedTuple):
    number: int
    is_number: bool
    position: int | None = None
    """Among the function's outputs, if it is one."""

    @property
    def key(self) -> Any:
        return self.number if self.position is None else ("output", self.position)


@dataclasses.dataclass
class Part:
    inputs: list[Input]
    steps: list[Step]
    outputs: list[Output]

    def steps_and_nested(self) -> Iterator[Step]:
        return (inner for step in self.steps for inner in _with_nested(step))


def _with_nested(step: Step) -> Iterator[Step]:
    yield step
    for argument in step[2] if step[0] == "apply" else ():
        for _, steps, _ in argument.get("body", ()) if isinstance(argument, dict) else ():
            yield from (inner for nested in steps for inner in _with_nested(nested))


def _numbers_in(item: Any) -> Iterator[int]:
    if isinstance(item, dict) and "value" in item:
        yield item["value"]
    elif isinstance(item, dict | list):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _numbers_in(part)


class DataFlow:
    """Which step of a journal makes each value, and which values each step reads."""

    def __init__(self, journal: Journal) -> None:
        self.steps, self.values = journal.steps, journal.values()
        self.given_up = journal.given_up
        self.maker: dict[int, int] = {}
        self.reads: list[list[int]] = []
        for position, step in enumerate(self.steps):
            made: set[int] = set()
            for inner in _with_nested(step):
                made.update(_numbers_in(inner[3]) if inner[0] in ("apply", "library") else ())
                for body in (
                    (x["body"] for x in inner[2] if isinstance(x, dict) and "body" in x)
                    if inner[0] == "apply"
                    else ()
                ):
                    made.update(_numbers_in([run[0] for run in body]))
            self.maker |= dict.fromkeys(made, position)
            self.reads.append([n for n in dict.fromkeys(_numbers_in(step[1:])) if n not in made])

    def with_gradient(self, numbers: Iterable[int], passes: Callable[[Step], Any]) -> set[int]:
        """The float values that these depend on. `passes` says what to follow of a step."""
        found: set[int] = set()
        pending = list(numbers)
        while pending:
            number = pending.pop()
            if number not in found and "float" in getattr(self.values[number], "dtype", ""):
                found.add(number)
                if number in self.maker:
                    pending += _numbers_in(passes(self.steps[self.maker[number]]))
        return found

    def is_tensor(self, number: int) -> bool:
        return isinstance(self.values[number], _core.Value) and self.values[number].is_tensor

    def is_free(self, position: int) -> bool:
        kind, op, *rest = self.steps[position]
        if kind != "apply" or not any(map(self.is_tensor, _numbers_in(rest[1]))):
            return True
        return op in _FREE or (
            op == "index" and sum(map(self.is_tensor, self.reads[position])) == 1
        )


def partition(
    journal: Journal, names: dict[int, str], parameters: Sequence[int], outputs: Sequence[int]
) -> list[Part]:
    """First a part that has all the tests of the `parameters` alone, and then those that run."""
    return _Partitioner(DataFlow(journal), names).partition(parameters, outputs)


class _Partitioner:
    def __init__(self, flow: DataFlow, names: dict[int, str]) -> None:
        self._flow, self._names = flow, names
        self._calls = [i for i, step in enumerate(flow.steps) if step[0] == "library"]
        self._levels: list[int] = []
        """For each step, how many library calls must have run before it."""
        for position, step in enumerate(flow.steps):
            makers = (flow.maker[n] for n in flow.reads[position] if n in flow.maker)
            level = max((self._levels[maker] for maker in makers), default=0)
            self._levels.append(self._calls.index(position) + 1 if step[0] == "library" else level)
        self._owners: dict[int, int] = {}
        """By step: the part that computes it for the others."""
        count = len(self._calls) + 1
        self._steps: list[set[int]] = [set() for _ in range(count)]
        self._inputs: list[dict[int, None]] = [{} for _ in range(count)]
        self._outputs: list[dict[Any, Output]] = [{} for _ in range(count)]

    def partition(self, parameters: Sequence[int], outputs: Sequence[int]) -> list[Part]:
        flow, steps = self._flow, self._flow.steps
        tests: list[list[int]] = [[] for _ in self._steps]
        for position, step in enumerate(steps):
            if step[0] in ("number", "require") and self._levels[position] > 0:
                tests[self._levels[position]].append(position)
        for part, call in enumerate(self._calls):
            self._fill(
                part, [Output(n, self._is_number(n)) for n in self._flow.reads[call]], tests[part]
            )
        # An op that nothing reads may still have a bounds check to fail.
        rest = [
            i
            for i, step in enumerate(steps)
            if step[0] == "apply" and not flow.is_free(i) and id(step) not in flow.given_up
        ]
        last = len(self._calls)
        self._fill(
            last, self._to_return(outputs), tests[last] + [i for i in rest if i not in self._owners]
        )

        first = [i for i, level in enumerate(self._levels) if level == 0]
        entry = Part([self._input(n, False) for n in parameters], [steps[i] for i in first], [])
        return [entry] + [
            Part(
                [self._input(n, n not in self._names) for n in inputs],
                [steps[i] for i in sorted(own)],
                list(made.values()),
            )
            for inputs, own, made in zip(self._inputs, self._steps, self._outputs, strict=True)
        ]

    def _to_return(self, outputs: Sequence[int]) -> list[Output]:
        """Results are new arrays, so the last part copies all but a library call's own."""
        made = []
        for position, number in enumerate(outputs):
            step: Step = (
                self._flow.steps[self._flow.maker[number]] if number in self._flow.maker else [""]
            )
            if step[0] != "library" or step[1].gives_views or number in outputs[:position]:
                made.append(Output(number, False, position))
        return made

    def _is_number(self, number: int) -> bool:
        return bool(self._flow.values[number].is_weak)

    def _is_given(self, number: int) -> bool:
        return number in self._names

    def _input(self, number: int, is_passed: bool) -> Input:
        value = self._flow.values[number]
        name = self._names.get(number, f"passed{number}")
        if not self._flow.is_tensor(number):
            return Input(number, name, 0, ())
        sizes: Any = _core.apply("shape", [value])
        axes = [axis for axis, size in enumerate(sizes) if size.constant_integer() is not None]
        return Input(number, name, value.rank, axes if is_passed else ())

    def _fill(self, part: int, outputs: list[Output], roots: list[int]) -> None:
        """Gives a part all that it needs for its `outputs` and for the steps `roots`."""
        wanted = []
        for output in outputs:
            owner = self._owners.get(self._flow.maker.get(output.number, -1), part)
            if output.position is not None:
                self._outputs[part][output.key] = output
                wanted.append(output.number)
            elif not self._is_given(output.number):
                self._outputs[owner][output.key] = output
                wanted += [output.number] if owner == part else []
        shapes: list[int] = []
        self._gather(part, wanted, roots, shapes, owns=True)
        # A size is read from a tensor that is here anyway, is passed on by the part that has the
        # tensor, or else comes from steps that are repeated for their sizes alone.
        while shapes:
            position = shapes.pop()
            (tensor,) = self._flow.reads[position]
            maker = self._flow.maker.get(tensor, -1)
            owner = self._owners.get(maker, part)
            if owner == part or tensor in self._inputs[part] or maker in self._steps[part]:
                self._steps[part].add(position)
                self._gather(part, [tensor], [], shapes, owns=False)
                continue
            self._steps[owner].add(position)
            for size in _numbers_in(self._flow.steps[position][3]):
                self._outputs[owner][size] = Output(size, True)
                self._inputs[part][size] = None

    def _gather(
        self, part: int, numbers: list[int], roots: list[int], shapes: list[int], owns: bool
    ) -> None:
        flow, steps = self._flow, self._steps[part]
        pending = [(position, False) for position in roots]

        def need(number: int, is_whole: bool) -> None:
            if self._is_given(number):
                self._inputs[part][number] = None
                return
            maker = flow.maker[number]
            owner = self._owners.get(maker, part)
            if owner == part or is_whole:
                pending.append((maker, is_whole))
            else:
                self._inputs[part][number] = None
                self._outputs[owner][number] = Output(number, False)

        for number in numbers:
            need(number, False)
        visited: set[tuple[int, bool]] = set()
        while pending:
            position, is_whole = entry = pending.pop()
            if entry in visited or (position in steps and not is_whole):
                continue
            visited.add(entry)
            if flow.steps[position][:2] == ["apply", "shape"]:
                shapes.append(position)
                continue
            steps.add(position)
            if owns and not flow.is_free(position):
                self._owners.setdefault(position, part)
            # A gradient needs the whole way from its inputs to its outputs in one graph.
            for number in flow.reads[position]:
                need(number, is_whole or flow.steps[position][:2] == ["apply", "grad"])
