"""Writes at indices that come from data. Each gives a new tensor, with the same bits on every call.

`out_of_range` says what a bad index does: "raise" fails the call with `BoundsError`, "clamp" writes
to the nearest element, and "drop" writes nothing. A negative index is out of range, except in
`index_put`, where it counts from the end. The written values have the type of `input`, or are a
number. A write that is dropped or overwritten gets no gradient.
"""

from __future__ import annotations

from typing import Any

from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

from .indexing import subscript

__all__ = [
    "index_add", "index_copy", "index_fill", "index_put", "scatter", "scatter_add",
    "scatter_reduce",
]  # fmt: skip


@op
def scatter(
    input: ArrayT,
    dim: int,
    index: ArrayLike,
    src: ArrayLike | None = None,
    *,
    value: ArrayLike | None = None,
    out_of_range: str = "raise",
) -> ArrayT:
    """`torch.scatter`. Of several values for one element, the last wins.

    `input` [N, M], `index` [K, M] and `src` [K, M] with `dim` 0 give [N, M], and so for any rank.
    """
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value")
    return apply("scatter", input, dim, index, value if src is None else src, out_of_range)


@op
def scatter_reduce(
    input: ArrayT,
    dim: int,
    index: ArrayLike,
    src: ArrayLike,
    reduce: str,
    *,
    include_self: bool = True,
    out_of_range: str = "raise",
) -> ArrayT:
    """`torch.scatter_reduce`, for "sum", "mean", "amax" and "amin".

    `input` [N, M], `index` [K, M] and `src` [K, M] with `dim` 0 give [N, M], and so for any rank.

    NaN propagates, a mean of integers rounds down, and an element that nothing writes keeps its
    value. Half types are combined in float32.

    Floats are combined by sorting the indices. Axes along which the index does not change stay out
    of that sort, so expand an index inside the fused function: one that arrives expanded is sorted
    whole.

    Gradient:
        "amax" and "amin" share it evenly among ties, or among the NaNs. Unlike in PyTorch, with
        `include_self=False` the old element takes no share.
    """
    return apply("scatter_reduce", input, dim, index, src, reduce, include_self, out_of_range)


@op
def scatter_add(
    input: ArrayT, dim: int, index: ArrayLike, src: ArrayLike, *, out_of_range: str = "raise"
) -> ArrayT:
    """`torch.scatter_add`.

    `input` [N, M], `index` [K, M] and `src` [K, M] with `dim` 0 give [N, M], and so for any rank.
    """
    return scatter_reduce(input, dim, index, src, "sum", out_of_range=out_of_range)


@op
def index_add(
    input: ArrayT,
    dim: int,
    index: ArrayLike,
    source: ArrayLike,
    *,
    alpha: float = 1,
    out_of_range: str = "raise",
) -> ArrayT:
    """`torch.index_add`: adds `source` [..., K, ...] to [..., N, ...] at `index` [K]."""
    return apply("index_add", input, dim, index, source, alpha, out_of_range)


@op
def index_put(
    input: ArrayT,
    indices: Any,
    values: ArrayLike,
    accumulate: bool = False,
    *,
    out_of_range: str = "raise",
) -> ArrayT:
    """`input` [...] after `input[indices] = values`, where the last value for an element wins.

    As for `torch.index_put`, `indices` is a tuple or a list with an entry for each leading axis.
    Here an entry may also be an integer, a slice or `...`, and `values` may be a number.
    """
    entries = subscript(tuple(indices) if isinstance(indices, list) else indices)
    return apply("index_put", input, entries, values, accumulate, out_of_range)


@op
def index_fill(input: ArrayT, dim: int, index: ArrayLike, value: ArrayLike) -> ArrayT:
    """`torch.index_fill`: [..., N, ...], with `value` in the slices at `index` [K]."""
    return apply("index_fill", input, dim, index, value)


@op
def index_copy(input: ArrayT, dim: int, index: ArrayLike, source: ArrayLike) -> ArrayT:
    """`torch.index_copy`: [..., N, ...], with `source` [..., K, ...] at `index` [K]."""
    return apply("index_copy", input, dim, index, source)
