"""Whether fusing a region is likely to beat PyTorch's own kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch.fx import Node

from ._lowerings import CHECKED, PRODUCTS, SOURCES
from ._resampling import POOLS, RESAMPLINGS
from ._support import device_of, example, hints, is_among, is_item, memory_order, tensors_of

# Prices are in passes over one element.
_CALL_PRICE = 4000
"""What PyTorch spends on an op besides its elements."""
_SLOW_PRICE = 6
"""What a slow op adds for each of its elements."""

_SMALL_FACTOR = 32
"""The most elements in a matrix that a fused product may have as one of its factors."""

_SLOW = {"cumsum", "prod"}
_SLOW_IN_FLOAT64 = {
    "acos", "asin", "atan", "atan2", "cos", "erf", "exp", "exp2", "expm1", "log", "log10", "log1p",
    "log2", "sigmoid", "sin", "tan", "tanh",
}  # fmt: skip
_FAST_POWERS = (1, 2, 3, 0.5, -0.5, -1, -2)


def is_never_faster(node: Node) -> bool:
    """Whether ATen does this call so well that nothing around it makes fusing it pay."""
    if is_among(node, PRODUCTS):
        # A symbolic size may be large at a later call.
        sizes = [math.prod(example(x).shape[-2:]) for x in node.args[-2:]]
        return not any(isinstance(size, int) and size <= _SMALL_FACTOR for size in sizes)
    if is_among(node, POOLS) and device_of(node).type == "cpu":
        # ATen's pools use vectors along the channels, but not along a row.
        x = example(node.args[0])
        return x.ndim > 3 and memory_order(x)[-1] == 1
    return False


def _is_slow(node: Node) -> bool:
    """Whether detfuse's kernel for this op takes several times as long as ATen's."""
    if is_among(node, _SLOW) or device_of(node).type != "cpu":
        return is_among(node, _SLOW)
    if tensors_of(node)[0].dtype != torch.float64:
        return False
    if is_among(node, {"pow"}):
        return node.args[1] not in _FAST_POWERS
    return is_among(node, _SLOW_IN_FLOAT64)


def _elements(node: Node) -> int:
    return max(math.prod(hints(x.shape)) for x in tensors_of(node, *node.all_input_nodes))


def slow_ops_to_leave(nodes: Sequence[Node]) -> list[Node]:
    """A region's slow ops, if they would lose more than fusing all the rest gains."""
    ops = [node for node in nodes if not is_item(node)]
    slow = [node for node in ops if _is_slow(node)]
    if not slow:
        return []
    gain = sum(_CALL_PRICE + _elements(node) for node in ops if not _is_slow(node))
    return slow if _SLOW_PRICE * sum(map(_elements, slow)) > gain else []


def is_lone(nodes: Sequence[Node]) -> bool:
    """Whether a region is one op that detfuse does no better than ATen.

    Resampling is faster, and so is pooling on the CPU. Indexing is checked and repeatable, but for
    a `scatter` on the CPU, which ATen does safely and faster.
    """
    ops = [node for node in nodes if not is_item(node)]
    if len(ops) > 1 or is_among(ops[0], RESAMPLINGS):
        return False
    if is_among(ops[0], POOLS):
        return bool(device_of(ops[0]).type != "cpu")
    if is_among(ops[0], CHECKED):
        return is_among(ops[0], {"scatter"}) and device_of(ops[0]).type == "cpu"
    sources = [x for x in ops[0].all_input_nodes if is_among(x, SOURCES)]
    return all(x.ndim == 0 for x in tensors_of(*sources))
