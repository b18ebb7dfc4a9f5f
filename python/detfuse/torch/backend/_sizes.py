"""PyTorch's symbolic sizes: in a graph, and in the trace of a region."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

import detfuse as df

from ._support import example


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def compute_sizes_from_symbols(graph: Graph) -> None:
    """Replaces each query of an intermediate's size by arithmetic on the graph's own arguments.

    A query would otherwise end the region that makes the tensor, and have it stored.
    """
    tracer = GraphAppendingTracer(graph)
    symbols = {
        _expression(example(node)): Proxy(node, tracer)
        for node in graph.find_nodes(op="placeholder")
        if isinstance(example(node), torch.SymInt)
    }
    for query in (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default):
        for node in graph.find_nodes(op="call_function", target=query):
            size = _expression(example(node))
            if not size.free_symbols or not size.free_symbols <= symbols.keys():
                continue
            with graph.inserting_before(node):
                computed: Node = sympy_interp(PythonReferenceAnalysis, symbols, size).node
            computed.meta["val"] = example(node)
            node.replace_all_uses_with(computed)
            graph.erase_node(node)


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
        value = _evaluate(size, known)
        if value is None:
            known[size] = traced
        else:
            df.require(traced == value, "an argument's size is not that of PyTorch's graph")
    tied = list(arguments)
    integers = [(i, _expression(x)) for i, x in enumerate(examples) if isinstance(x, torch.SymInt)]
    for i, size in sorted(integers, key=lambda pair: not pair[1].is_Atom):
        value = _evaluate(size, known)
        if value is None:
            value = known[size] = df.maximum(tied[i], 0) if size.is_nonnegative else tied[i]
        tied[i] = value
    return tied


def _evaluate(size: Any, known: dict[Any, Any]) -> Any:
    """`size` as a traced number, if it is a polynomial in `known` ones; else None."""
    if size.is_Integer:
        return int(size)
    if size in known:
        return known[size]
    is_power = size.is_Pow and size.exp.is_Integer and size.exp > 0
    if not (is_power or size.is_Add or size.is_Mul):
        return None
    parts = [_evaluate(part, known) for part in ([size.base] * size.exp if is_power else size.args)]
    if any(part is None for part in parts):
        return None
    return functools.reduce(operator.add if size.is_Add else operator.mul, parts)
