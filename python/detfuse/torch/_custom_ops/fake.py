"""The outputs of a recording as tensors with no data, whose sizes are in PyTorch's symbols."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from detfuse.torch import _compat

from .recording import Recording
from .symbols import HIDES_FORMULAS

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_LIMIT = 2**30
"""A comparison with so large a constant is a limit, which the op tests when it runs. As a guard it
would make `torch.export` refuse every size that has no stated maximum."""

_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
    "min": torch.sym_min, "max": torch.sym_max,
}  # fmt: skip
_CASTS: dict[str, Callable[..., Any]] = {
    "int64": torch.sym_int, "float64": torch.sym_float, "bool": lambda number: number != 0,
}  # fmt: skip
_ROUNDING: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
}
_LOGIC = {"and": operator.and_, "or": operator.or_, "not": torch.sym_not}


def fake_outputs(recording: Recording) -> list[Any]:
    """It also has PyTorch guard on what the trace assumes, so other sizes are traced again."""
    steps, requirements, shapes = recording.graph.sizes(recording.outputs)
    sizes = _Sizes(steps, recording.arguments)
    for position, message in requirements:
        if not sizes.is_limit(position) and (holds := sizes.value(position)) is not None:
            _compat.check(holds, lambda message=message: message)
    like = next(x for x in recording.arguments if isinstance(x, torch.Tensor))
    return [
        like.new_empty([*map(sizes.size, shape)], dtype=getattr(torch, output.dtype))
        for output, shape in zip(recording.outputs, shapes, strict=True)
    ]


class _Sizes:
    """Evaluates the steps of `Graph.sizes` on demand. None is a value that only the op can find."""

    def __init__(self, steps: list[tuple[str, str, list[int], Any]], arguments: list[Any]) -> None:
        self._steps = steps
        self._arguments = arguments
        self._values: dict[int, Any] = {}
        self._from_data: dict[int, Any] = {}

    def is_limit(self, position: int) -> bool:
        kind, _, operands, _ = self._steps[position]
        return kind in ("lt", "le") and any(
            kind == "const" and abs(number) >= _LIMIT
            for kind, _, _, number in map(self._steps.__getitem__, operands)
        )

    def size(self, position: int) -> Any:
        known = self.value(position)
        if known is not None and not (isinstance(known, torch.SymInt) and HIDES_FORMULAS.get()):
            return known
        if position not in self._from_data:
            kind, _, operands, _ = self._steps[position]
            capacity = self.value(operands[0]) if kind == "count" else None
            # PyTorch takes only a plain bound, and reasons as if each such size could be 2.
            most = capacity if isinstance(capacity, int) and capacity > 2 else None
            self._from_data[position] = torch.library.get_ctx().new_dynamic_size(max=most)
        return self._from_data[position]

    def value(self, position: int) -> Any:
        if position not in self._values:
            self._values[position] = self._evaluate(*self._steps[position])
        return self._values[position]

    def _evaluate(self, kind: str, dtype: str, positions: list[int], example: Any) -> Any:
        if kind == "parameter":
            argument = self._arguments[positions[0]]
            if isinstance(argument, torch.SymFloat) and free_unbacked_symbols(argument):
                return None  # It came in a tensor, so the graph has no name for it.
            return argument.shape[positions[1]] if positions[1:] else argument
        if kind == "count":
            return None
        operands = [self.value(position) for position in positions]
        if any(operand is None for operand in operands):
            return None
        if not any(isinstance(operand, _SYMBOLIC) for operand in operands):
            return example
        if kind in ("min", "max") and any(map(_is_bounded_by_data, operands)):
            return None
        result = _symbolic(kind, dtype, self._steps[positions[-1]][1], operands)
        if result is not None:
            return result
        # What PyTorch cannot express holds for these operands alone, on which it then guards.
        symbolic = [operand for operand in operands if isinstance(operand, _SYMBOLIC)]
        if any(map(free_unbacked_symbols, symbolic)):
            return None
        for operand in symbolic:
            _specialise(operand)
        return example


def _is_bounded_by_data(number: Any) -> bool:
    """PyTorch takes minutes over nested minima and maxima of such sizes, and learns little."""
    if not (isinstance(number, _SYMBOLIC) and free_unbacked_symbols(number)):
        return False
    return _compat.has_min_or_max(number)


def _specialise(number: Any) -> Any:
    return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(number)](number)


def _symbolic(kind: str, dtype: str, source: str, operands: list[Any]) -> Any:
    """One step, whose last operand is of type `source`; None if PyTorch has no such function."""
    if kind == "select":
        return _select(dtype, *operands)
    if source == "bool":
        if kind == "cast" and dtype == "int64":
            return _select(dtype, operands[0], 1, 0)
        return _LOGIC[kind](*operands) if kind in _LOGIC else None
    if source not in ("int64", "float64"):
        return None
    if kind in _COMPARISONS:
        return _COMPARISONS[kind](*operands)
    if kind in ("min", "max"):
        for low, high in operands, operands[::-1]:
            if statically_known_true(low <= high):
                return low if kind == "min" else high
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind](*operands)
    if kind == "cast":
        return _CASTS[dtype](*operands) if dtype in _CASTS else None
    if kind in _ROUNDING:
        return torch.sym_float(_ROUNDING[kind](*operands))
    if kind in ("div", "mod") and statically_known_true(operands[1] != 0):
        division = operator.floordiv if source == "int64" else operator.truediv
        return (division if kind == "div" else operator.mod)(*operands)
    return None


def _select(dtype: str, condition: Any, first: Any, second: Any) -> Any:
    """A branch becomes a guard, as it does in PyTorch's own ops, unless data decides it."""
    if not (isinstance(condition, torch.SymBool) and free_unbacked_symbols(condition)):
        return first if condition else second
    if statically_known_true(condition):
        return first
    if statically_known_true(torch.sym_not(condition)):
        return second
    return (condition & first) | (torch.sym_not(condition) & second) if dtype == "bool" else None
