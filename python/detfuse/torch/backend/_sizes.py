"""PyTorch's symbolic sizes: in a graph, and in the trace of a region."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx import Graph, Proxy
from torch.fx.proxy import GraphAppendingTracer

from detfuse import _api as df
from detfuse.torch import _compat

from ._support import example

_Operations: TypeAlias = dict[str, Callable[[Any, Any], Any]]
"""By the name of SymPy's class, or of PyTorch's own."""

_POLYNOMIALS: _Operations = {"Add": operator.add, "Mul": operator.mul}
_INTEGER_ARITHMETIC: _Operations = {
    **_POLYNOMIALS,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}
_QUERIES = (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)


def _expression(size: Any) -> Any:
    return _compat.expression_of(size) if isinstance(size, torch.SymInt) else sympy.Integer(size)


def compute_sizes_from_numbers(graph: Graph) -> None:
    """Replaces queries of a tensor's size by integer arithmetic on the graph's earlier numbers.

    A query would otherwise end the region that makes the tensor, and have it stored. Any other
    part of a size, such as a scaled and rounded one, comes from the node that has computed it. If
    there is none, the query stays.
    """
    tracer = GraphAppendingTracer(graph)
    known: dict[Any, Any] = {}
    for node in list(graph.nodes):
        if not isinstance(example(node), torch.SymInt):
            continue
        size = _expression(example(node))
        computed = None
        if node.target in _QUERIES and size.free_symbols:
            with graph.inserting_before(node):
                computed = _evaluate(size, known, _INTEGER_ARITHMETIC)
        if isinstance(computed, Proxy):
            computed.node.meta.setdefault("val", example(node))
            node.replace_all_uses_with(computed.node)
            graph.erase_node(node)
        known.setdefault(size, Proxy(node, tracer) if computed is None else computed)


def with_sizes_tied(examples: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """A region's traced `arguments`, once the trace knows what PyTorch knows of their sizes.

    Constant sizes become constants and equal ones one symbol, and an integer argument becomes an
    expression of sizes where it is one. That is what lets range analysis prove accesses.
    """
    pairs = list(zip(examples, arguments, strict=True))
    sizes = [
        (_expression(size), traced)
        for x, argument in pairs
        if isinstance(x, torch.Tensor)
        for size, traced in zip(x.shape, argument.shape, strict=True)
    ]
    known: dict[Any, Any] = {}
    for size, traced in sorted(sizes, key=lambda pair: not pair[0].is_Atom):
        value = _evaluate(size, known, _POLYNOMIALS)
        if value is None:
            known[size] = traced
        else:
            df.require(traced == value, "an argument's size is not that of PyTorch's graph")
    tied = list(arguments)
    integers = [(i, _expression(x)) for i, x in enumerate(examples) if isinstance(x, torch.SymInt)]
    for i, size in sorted(integers, key=lambda pair: not pair[1].is_Atom):
        value = _evaluate(size, known, _POLYNOMIALS)
        if value is None:
            value = known[size] = df.maximum(tied[i], 0) if size.is_nonnegative else tied[i]
        tied[i] = value
    return tied


def _evaluate(size: Any, known: dict[Any, Any], operations: _Operations) -> Any:
    """`size` from the values of `known` expressions, or None if `operations` cannot make it."""
    if size.is_Integer:
        return int(size)
    if size in known:
        return known[size]
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        name, operands = "Mul", [size.base] * size.exp
    else:
        name, operands = type(size).__name__, size.args
    if name not in operations:
        return None
    parts = [_evaluate(operand, known, operations) for operand in operands]
    if any(part is None for part in parts):
        return None
    return functools.reduce(operations[name], parts)
