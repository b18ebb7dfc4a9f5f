"""What the built-in ops are made of, for writing one's own.

A body is called while the function is traced, with stand-ins for the loop indices. It works on
single elements, such as `x[i, j]`, with the usual functions and operators.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._fuse import op, uncached_op
from ._tracing import Traced, apply, loop_body, lower, tracer
from ._types import Operand
from .errors import ShapeError

__all__ = [
    "batched_suppress", "compute", "fold", "item_size", "length", "load", "reduce", "require",
    "suppress",
]  # fmt: skip


class KeptPositions(NamedTuple):
    positions: Operand
    """int64 [batch, min(limit, n)]: each row's kept positions, and then -1."""
    counts: Operand
    """int32 [batch]."""


@uncached_op
def compute(shape: Sequence[int], body: Callable[..., Operand], name: str = "compute") -> Operand:
    """The tensor with `out[i, j, ...] = body(i, j, ...)`. `name` labels it in plans and errors."""
    return apply("compute", tracer().graph, shape, loop_body(lambda axes: body(*axes)), name)


@uncached_op
def reduce(
    lo: Operand, hi: Operand, body: Callable[[Operand], Operand], combiner: str = "sum"
) -> Operand:
    """Combines `body(i)` over `lo <= i < hi`, which may depend on loop indices and on data.

    `combiner` is "sum", "min", "max", "argmin" or "argmax". An empty range gives 0, the type's
    highest value, its lowest, or `lo`.
    """
    return apply("reduce", tracer().graph, lo, hi, loop_body(body), combiner)


@uncached_op
def fold(lo: Operand, hi: Operand, init: Any, body: Callable[[Operand, Any], Any]) -> Any:
    """`state = body(i, state)` for `i` from `lo` up to `hi - 1`, starting from `init`.

    The state is one element, or a tuple of them.
    """
    if isinstance(init, tuple | list):
        return apply("fold", tracer().graph, lo, hi, init, loop_body(body))
    return fold(lo, hi, [init], lambda i, state: [body(i, *state)])[0]


@uncached_op
def suppress(
    n: int,
    conflict: Callable[[Operand, Operand], Operand],
    mask: Operand = True,
    limit: int | None = None,
) -> Operand:
    """The positions that a greedy selection keeps, of which NMS is one case.

    It visits `j = 0 .. n - 1`, and keeps each that the bool `mask` [n] allows, unless
    `conflict(i, j)` holds for an `i` that it has kept. It stops after `limit`. `conflict` may load
    and loop. It may be tried on any pair, so a load in it that is out of range fails nothing.
    """
    return apply("suppress", tracer().graph, n, loop_body(conflict), mask, limit)


@uncached_op
def batched_suppress(
    batch: int,
    n: int,
    conflict: Callable[[Operand, Operand, Operand], Operand],
    mask: Operand = True,
    limit: int | None = None,
) -> KeptPositions:
    """`suppress` for each row of `mask` [batch, n] at once, by `conflict(row, i, j)`."""
    body = loop_body(conflict)
    return KeptPositions(*apply("batched_suppress", tracer().graph, batch, n, body, mask, limit))


@op
def load(source: Any, indices: Any, mask: Operand = True, fill: Operand = 0) -> Operand:
    """`source[indices]` where `mask` holds, else `fill`. Only then may an index be out of range.

    Indices do not wrap. If `source` is a list of tensors, the first index picks among them.
    """
    return apply("load", source, indices, mask, fill)


@op
def length(tensors: Sequence[Operand]) -> Any:
    """`len(tensors)`, except that the trace of a list argument holds for any length."""
    return apply("length", tensors)


@op
def item_size(tensors: Sequence[Operand], item: Operand, dim: int) -> Any:
    """`tensors[item].size(dim)`, where `item` may depend on loop indices and on data."""
    return apply("item_size", tensors, item, dim)


def require(condition: Any, message: str) -> None:
    """Fails the call with ShapeError, before any launch, unless a condition on sizes holds."""
    if isinstance(condition, Traced):
        tracer().require(lower(condition), message)
    elif not condition:
        raise ShapeError(message)
