"""The numbers that a fused call takes, as vectors in an ONNX graph.

PyTorch's exporter does Python's arithmetic on sizes in float32, and rounds a negative quotient the
other way. So `int(height * (800 / width))` would often be off by one. The arithmetic that leads to
our nodes is therefore written again here, as Python does it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as onnx

from detfuse.errors import ArgumentError
from detfuse.torch import _compat

INT64, DOUBLE = ir.DataType.INT64, ir.DataType.DOUBLE


def _floor_quotient(dividend: Any, divisor: Any) -> Any:
    return onnx.Div(onnx.Sub(dividend, onnx.Mod(dividend, divisor)), divisor)


def _to_integer(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda number: onnx.Cast(rounding(number), to=INT64)


_ON_BOTH = {
    operator.add: onnx.Add, operator.sub: onnx.Sub, operator.mul: onnx.Mul, operator.neg: onnx.Neg,
    operator.abs: onnx.Abs, torch.sym_min: onnx.Min, torch.sym_max: onnx.Max,
}  # fmt: skip
_ON_INTEGERS = {**_ON_BOTH, operator.floordiv: _floor_quotient, operator.mod: onnx.Mod}
_ON_REALS = {
    **_ON_BOTH, operator.truediv: onnx.Div, operator.pow: onnx.Pow, torch.sym_float: onnx.Identity,
    torch.sym_sqrt: onnx.Sqrt,
}  # fmt: skip
_ROUNDING = {
    math.trunc: _to_integer(onnx.Identity), math.floor: _to_integer(onnx.Floor),
    math.ceil: _to_integer(onnx.Ceil),
}  # fmt: skip


def vector(numbers: Sequence[Any], dtype: Any) -> Any:
    """Each number is a constant, or a value of the graph with no axes."""
    values = [number for number in numbers if isinstance(number, ir.Value)]
    if not values:
        return _constant(numbers, dtype)
    arithmetic = _Arithmetic(values[0].graph)
    sources = (_compat.fx_node_of(n) if isinstance(n, ir.Value) else n for n in numbers)
    return onnx.Concat(*(arithmetic.value(source, dtype) for source in sources), axis=0)


def number_in(tensor: Any) -> Any:
    """The constant or value from which `torch.scalar_tensor` made this one."""
    node = _compat.fx_node_of(tensor)
    if node.target is not torch.ops.aten.scalar_tensor.default:
        raise ArgumentError(f"ONNX cannot pass the result of {node.target} to detfuse as a number")
    if not isinstance(number := node.args[0], torch.fx.Node):
        return number
    return ir.convenience.create_value_mapping(tensor.graph)[number.name]


def _constant(numbers: Sequence[Any], dtype: Any) -> Any:
    return onnx.Constant(value=ir.tensor(np.array(numbers, dtype.numpy())))


class _Arithmetic:
    """Writes numbers of PyTorch's graph as vectors of one element."""

    def __init__(self, graph: Any) -> None:
        self._by_name = ir.convenience.create_value_mapping(graph)
        self._written: dict[Any, Any] = {}

    def value(self, number: Any, dtype: Any) -> Any:
        """`number` is a constant or an FX node."""
        if not isinstance(number, torch.fx.Node):
            return _constant([number], dtype)
        if number not in self._written:
            self._written[number] = self._write(number)
        written = self._written[number]
        return written if _type_of(number) == dtype else onnx.Cast(written, to=dtype)

    def _write(self, node: Any) -> Any:
        dtype = _type_of(node)
        if dtype == INT64 and node.target in _ROUNDING:
            return _ROUNDING[node.target](self.value(node.args[0], DOUBLE))
        if function := (_ON_REALS if dtype == DOUBLE else _ON_INTEGERS).get(node.target):
            return function(*(self.value(operand, dtype) for operand in node.args))
        return onnx.Cast(onnx.Reshape(self._by_name[node.name], [1]), to=dtype)


def _type_of(node: Any) -> Any:
    return DOUBLE if isinstance(node.meta["val"], float | torch.SymFloat) else INT64
