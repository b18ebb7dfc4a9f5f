"""Which nodes of an ATen graph can be fused, and how to call their lowerings."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from detfuse.torch import _compat
from detfuse.torch._compat import tree_leaves
from detfuse.torch._tensors import tensor_fault

from ._lowerings import CHECKED, LOWERINGS, SOURCES, VIEWS, Lowering
from ._resizing import NAMESPACE

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_PRIMS = {"convert_element_type", "iota", "view_of"}
"""Other prims may share a name with an ATen op, but not its meaning."""
_PLACEMENT = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"}
"""Keywords that say nothing about values. A node's example shows their effect."""
_UNKNOWN_SIZE = 5040
"""Stands in for sizes that come from data. It has many divisors, so strides stay exact."""


def example(node: Node) -> Any:
    """A fake tensor, a symbolic number or a sequence of them, like what `node` gives."""
    return node.meta.get("val")


def tensors_of(*nodes: Node) -> list[Any]:
    return [x for x in tree_leaves(list(map(example, nodes))) if isinstance(x, torch.Tensor)]


def device_of(node: Node) -> Any:
    return tensors_of(node)[0].device


def is_item(node: Node) -> bool:
    """Whether it picks one result of an op that has several."""
    return node.target is operator.getitem


def name_of(node: Node) -> str:
    """That of the op, without its overload. ATen's go without their namespace."""
    if isinstance(node.target, _compat.OpOverload):
        return str(node.target.overloadpacket).removeprefix("aten.").removeprefix(f"{NAMESPACE}.")
    return str(getattr(node.target, "__name__", node.target))


def _key(node: Node) -> str | None:
    if not isinstance(node.target, _compat.OpOverload):
        return None
    namespace, name, overload = str(node.target).split(".")
    if namespace not in ("aten", NAMESPACE) and not (namespace == "prims" and name in _PRIMS):
        return None
    return f"{name}.{overload}" if f"{name}.{overload}" in LOWERINGS else name


def is_among(node: Node, table: Container[str]) -> bool:
    return _key(node) in table


def is_free(node: Node) -> bool:
    """Whether a node that can be fused costs nothing to repeat in each region that needs it."""
    return is_free(node.args[0]) if is_item(node) else _key(node) in VIEWS or _key(node) in SOURCES


@functools.cache
def _signature(lowering: Lowering) -> inspect.Signature:
    return inspect.signature(lowering)


def lowering_of(node: Node) -> tuple[Lowering, dict[str, Any]]:
    """The function that stands for `node`, which has one, and its keyword arguments."""
    lowering = operator.getitem if is_item(node) else LOWERINGS[_key(node) or ""]
    assert lowering is not None
    keywords = {name: value for name, value in node.kwargs.items() if name not in _PLACEMENT}
    parameters = _signature(lowering).parameters.values()
    wanted = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    if "dtype" in wanted:
        keywords["dtype"] = example(node).dtype
    if "order" in wanted:
        keywords["order"] = memory_order(example(node.args[0]))
    return lowering, keywords


def _guessed(formula: Any) -> int:
    return int(formula.subs(dict.fromkeys(formula.free_symbols, _UNKNOWN_SIZE)))


def hints(sizes: Sequence[Any]) -> list[int]:
    """Typical values of sizes, strides or both, which adds no guard."""
    known = [_compat.hint_of(size) if isinstance(size, torch.SymInt) else size for size in sizes]
    if None not in known:
        return known
    return [
        _guessed(_compat.expression_of(size)) if isinstance(size, torch.SymInt) else size
        for size in sizes
    ]


def _layout(tensor: Any) -> tuple[list[int], list[int]]:
    numbers = hints([*tensor.shape, *tensor.stride()])
    return numbers[: tensor.ndim], numbers[tensor.ndim :]


def memory_order(tensor: Any) -> list[int]:
    """The axes from outermost to innermost. Axes of size 1 go where they keep their strides."""
    sizes, strides = _layout(tensor)
    return sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1))


def _is_dense(tensor: Any) -> bool:
    sizes, strides = _layout(tensor)
    order = memory_order(tensor)
    return hints([tensor.storage_offset()]) == [0] and all(
        sizes[axis] <= 1 or strides[axis] == math.prod(max(sizes[a], 1) for a in order[place + 1 :])
        for place, axis in enumerate(order)
    )


def _is_reshape(before: Any, after: Any) -> bool:
    """Whether both tensors are row-major and equally large, at all sizes."""
    tests = [before.numel() == after.numel()]
    for x in (before, after):
        axes = [axis for axis in range(x.ndim) if not statically_known_true(x.shape[axis] == 1)]
        tests += [x.stride(axis) == math.prod(x.shape[axis + 1 :]) for axis in axes]
    return all(map(statically_known_true, tests))


def _operand_fault(node: Node) -> str | None:
    inputs, results = tensors_of(*node.all_input_nodes), tensors_of(node)
    if fault := next(filter(None, map(tensor_fault, inputs + results)), None):
        return fault
    values = [example(x) if isinstance(x, Node) else x for x in tree_leaves(node.args)]
    if not results or any(isinstance(value, complex) for value in values):
        return "its arguments are not supported"
    if not all(isinstance(example(x), (torch.Tensor, *_NUMBERS)) for x in node.all_input_nodes):
        return "its arguments are not supported"
    # PyTorch lets a 0-d tensor on the host stand for a number on any device.
    away = [x for x in inputs if x.device != results[0].device]
    if node.kwargs.get("pin_memory") or any(x.ndim > 0 or x.is_cuda for x in away):
        return "it moves data between devices"
    mixes_in_reals = results[0].is_floating_point() or any(
        isinstance(value, float | torch.SymFloat) for value in values
    )
    integers_only = inputs and not any(x.is_floating_point() for x in inputs)
    if integers_only and mixes_in_reals and torch.get_default_dtype() != torch.float32:
        return "the default dtype is not float32"
    return None


def _argument_fault(node: Node) -> str | None:
    lowering, keywords = lowering_of(node)
    try:
        _signature(lowering).bind(*node.args, **keywords)
    except TypeError:
        return "its arguments are not supported"
    if is_among(node, {"as_strided"}) and not _is_reshape(example(node.args[0]), example(node)):
        return "it is more than a reshape"
    if "avg_pool" in name_of(node) and not example(node).is_floating_point():
        return "it averages integers"
    if "prod" in node.args:
        return "it scatters products"
    if is_among(node, CHECKED) and any(x.ndim == 0 for x in tensors_of(node.args[0])):
        return "it indexes a 0-d tensor"
    return None


def why_not(node: Node) -> str | None:
    """Why a call of an op cannot be fused, or None if it can."""
    if not LOWERINGS.get(_key(node) or ""):
        return "detfuse has no lowering for it"
    if fault := _operand_fault(node) or _argument_fault(node):
        return fault
    # A region's results have no gaps, which ops that compute cannot tell.
    hidden = all(is_among(user, LOWERINGS) and not is_among(user, VIEWS) for user in node.users)
    if is_free(node) or hidden or all(map(_is_dense, tensors_of(node))):
        return None
    return "its result has gaps in memory"
