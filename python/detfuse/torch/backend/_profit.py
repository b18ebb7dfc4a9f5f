"""Whether fusing a region is likely to beat PyTorch's own kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch.fx import Node

from ._lowerings import CHECKED, SOURCES
from ._resampling import RESAMPLINGS
from ._support import device_of, hints, is_among, is_item, tensors_of

# Prices are in passes over one element.
_CALL_PRICE = 4000
"""What PyTorch spends on an op besides its elements."""
_SLOW_PRICE = 6
"""What a slow op adds for each of its elements."""

_SLOW = {"sort", "topk", "cumsum"}
_SLOW_ON_CPU = {"erf", "expm1", "log1p", "tan"}
_SLOW_IN_FLOAT64 = {"atan", "atan2", "cos", "exp", "log", "log10", "log2", "sigmoid", "sin", "tanh"}
_FAST_POWERS = (1, 2, 3, 0.5, -0.5, -1, -2)


def _is_slow(node: Node) -> bool:
    """Whether detfuse's kernel for this op takes several times as long as ATen's."""
    if is_among(node, _SLOW) or device_of(node).type != "cpu":
        return is_among(node, _SLOW)
    result = tensors_of(node)[0]
    if is_among(node, {"pow"}):
        return bool(result.is_floating_point()) and node.args[1] not in _FAST_POWERS
    return is_among(node, _SLOW_ON_CPU) or (
        result.dtype == torch.float64 and is_among(node, _SLOW_IN_FLOAT64)
    )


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

    Resampling is faster. Indexing is checked and repeatable, but for a `scatter` on the CPU, which
    ATen does safely and faster.
    """
    ops = [node for node in nodes if not is_item(node)]
    if len(ops) > 1 or is_among(ops[0], RESAMPLINGS):
        return False
    if is_among(ops[0], CHECKED):
        return is_among(ops[0], {"scatter"}) and device_of(ops[0]).type == "cpu"
    sources = [x for x in ops[0].all_input_nodes if is_among(x, SOURCES)]
    return all(x.ndim == 0 for x in tensors_of(*sources))
