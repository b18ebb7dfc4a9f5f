"""Teaches `torch.onnx.export` to write `torch.ops.detfuse` as nodes that hosts/onnxruntime/ runs.

This is a stored format: every later version must run what an earlier one wrote. Version 1 of the
domain `detfuse` has one op, which stands for the named ops too:

    Fused<record>(integers, reals, tensors...) -> (results...)

`record` is that of _calls/record.py. `integers` (int64) and `reals` (double) are vectors, which may
be empty. They and `tensors` hold the record's parameters of each kind, in its order. The graph
states the type of each result. ONNX Runtime would give a `Fused` of any later version to today's
kernel, so a change to this form needs a new op. The record has a version of its own.

Only the exporter calls these functions, so only it needs onnxscript.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from detfuse._calls.record import decode

from . import _compat
from ._custom_ops.recording import Recording, by_kind, take_apart
from ._custom_ops.registration import FUSED, NAMED, NamedOp

DOMAIN, VERSION = "detfuse", 1


def register() -> None:
    named = {op.overload: functools.partial(_write_named, op) for op in NAMED}
    _compat.add_onnx_translations({FUSED.overload: _write_fused, **named})


def _write_fused(
    record: str, tensors: Sequence[Any], integers: Sequence[Any], reals: Sequence[float]
) -> Sequence[Any]:
    """Each tensor is a value of the ONNX graph, and so is each integer that is not a constant."""
    from onnxscript import ir

    inputs = [_vector(integers, np.int64), _vector(reals, np.float64), *tensors]
    attributes = [ir.AttrString("record", record)]
    results = decode(record).result_count
    node = ir.Node(DOMAIN, "Fused", inputs, attributes, num_outputs=results, version=VERSION)
    _compat.add_onnx_node(node)
    return node.outputs  # The exporter gives them their types and shapes.


def _vector(numbers: Sequence[Any], dtype: type[np.generic]) -> Any:
    from onnxscript import ir
    from onnxscript import opset18 as onnx

    def constant(items: Sequence[Any]) -> Any:
        return onnx.Constant(value=ir.tensor(np.array(items, dtype)))

    if not any(isinstance(number, ir.Value) for number in numbers):
        return constant(numbers)
    parts = [onnx.Reshape(n, [1]) if isinstance(n, ir.Value) else constant([n]) for n in numbers]
    return onnx.Concat(*parts, axis=0)


def _write_named(op: NamedOp, /, *args: Any, **kwargs: Any) -> Any:
    """A named op has no record yet, so its function is traced here."""
    from onnxscript import ir

    fused, arguments = op.bind(*args)
    key, leaves = take_apart((), arguments | kwargs)
    examples = [_compat.onnx_example(x) if isinstance(x, ir.Value) else x for x in leaves]
    recording = Recording(fused._function, fused._name, key, examples, may_autocast=False)
    groups = by_kind(recording.declared, [leaves[source] for source in recording.sources])
    return op.returned(_write_fused(recording.text("immediate"), *groups))
