"""What the forward pass saves for the backward pass."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from detfuse.torch import _compat

from ._lowerings import SOURCES, VIEWS
from ._support import is_among, is_item, tensors_of

_EXACT = {
    *VIEWS, *SOURCES, "_to_copy", "abs", "add", "amax", "amin", "clamp", "clamp_max", "clamp_min",
    "clone", "convert_element_type", "div", "gather", "index", "masked_fill", "max", "maximum",
    "min", "minimum", "mul", "neg", "relu", "rsub", "sub", "where",
}  # fmt: skip
_EQUATED = "detfuse_equated"


def is_equated(node: Node) -> bool:
    """Whether its value goes into a test of floats for equality, so that every bit counts."""
    return _EQUATED in node.meta


def _is_exact(node: Node) -> bool:
    """Whether ATen and detfuse give the same bits, whatever the op is fused with."""
    if is_among(node, {"div"}):
        # ATen may multiply by the reciprocal of a single number.
        divisor = node.args[1]
        return isinstance(divisor, Node) and any(x.ndim for x in tensors_of(divisor))
    return is_item(node) or (is_among(node, _EXACT) and "alpha" not in node.kwargs)


def _keep_equated_values(graph: Graph) -> None:
    """Forbids recomputing what might then round otherwise, if that goes into an equality.

    The gradient of `amax` and its like goes to the elements that equal the saved result.
    """
    tests = graph.find_nodes(op="call_function", target=torch.ops.aten.eq.Tensor)
    pending = [x for test in tests for x in test.all_input_nodes]
    while pending:
        node = pending.pop()
        if is_equated(node) or not any(x.is_floating_point() for x in tensors_of(node)):
            continue
        node.meta[_EQUATED] = True
        if _is_exact(node):
            pending += node.all_input_nodes
        elif node.op == "call_function":
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def split_passes(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    """AOTAutograd's partitioner. It saves the fewest bytes from which cheap ops give the rest."""
    _keep_equated_values(joint.graph)
    return _compat.min_cut_partition(joint, *args, **kwargs)
