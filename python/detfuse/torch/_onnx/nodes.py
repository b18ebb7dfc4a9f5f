"""The ONNX node for a call of one of `torch.ops.detfuse`.

This is a stored format: every later version must run what an earlier one wrote. Version 1 of the
domain `detfuse` has one op, which stands for the named ops too:

    Fused<record>(integers, reals, tensors...) -> (results...)

csrc/saved/record.h reads `record`. `integers` (int64) and `reals` (double) are vectors, which may
be empty. They and `tensors` hold the record's parameters of each kind, in its order. The graph
states the type of each result. ONNX Runtime would give a `Fused` of any later version to today's
kernel, so a change to this form needs a new op. The record has a version of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from onnxscript import ir

from detfuse._calls.fused import Fused
from detfuse._calls.record import decode
from detfuse.torch import _compat
from detfuse.torch._custom_ops.recording import Recording, by_kind, by_name, take_apart
from detfuse.torch._custom_ops.registration import FUSED, NAMED, NamedOp

from .numbers import DOUBLE, INT64, number_in, vector

DOMAIN, VERSION = "detfuse", 1


def translations() -> dict[Any, Callable[..., Any]]:
    named = {op.overload: functools.partial(_write_named, op) for op in NAMED}
    return {FUSED.overload: _write_fused, **named}


def _write_fused(record: str, tensors: Sequence[Any], *numbers: Sequence[Any]) -> Sequence[Any]:
    decoded = decode(record)
    if all(parameter.kind != "size" for parameter in decoded.parameters):
        return _write_node(record, tensors, *numbers)
    # A real came as a tensor. The node takes it as a real, which is exact and stays off the GPU.
    arguments = by_name(decoded, tensors, *numbers, number_in=number_in)
    return _write_call(decoded.fused, arguments)


def _write_node(
    record: str, tensors: Sequence[Any], integers: Sequence[Any], reals: Sequence[Any]
) -> Sequence[Any]:
    inputs = [vector(integers, INT64), vector(reals, DOUBLE), *tensors]
    attributes = [ir.AttrString("record", record)]
    results = decode(record).result_count
    node = ir.Node(DOMAIN, "Fused", inputs, attributes, num_outputs=results, version=VERSION)
    _compat.add_onnx_node(node)
    return node.outputs  # The exporter gives them their types and shapes.


def _write_named(op: NamedOp, /, *args: Any, **kwargs: Any) -> Any:
    fused, arguments = op.bind(*args)
    return op.returned(_write_call(fused, arguments | kwargs))


def _write_call(fused: Fused, arguments: dict[str, Any]) -> Sequence[Any]:
    """Traces the function, for a record that fits these arguments."""
    key, leaves = take_apart((), arguments)
    examples = [_compat.fx_node_of(x).meta["val"] if isinstance(x, ir.Value) else x for x in leaves]
    recording = Recording(fused._function, fused._name, key, examples, may_autocast=False)
    groups = by_kind(recording.declared, [leaves[source] for source in recording.sources])
    return _write_node(recording.text("immediate"), *groups)
