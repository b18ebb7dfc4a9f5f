"""Sorts. Of equal elements the lower index comes first, and NaN is above all numbers.

Results are always stable and sorted, so PyTorch's `stable` and `sorted` change nothing.
"""

from __future__ import annotations

from typing import Any, overload

from detfuse._arrays.dtypes import Operand
from detfuse._arrays.signatures import AnyArray, ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply
from detfuse.errors import ArgumentError

from .reductions import ValuesAndIndices

__all__ = ["argsort", "bucketize", "searchsorted", "sort", "topk", "unique"]


@op
def sort(
    input: ArrayT, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> ValuesAndIndices[ArrayT]:
    """`torch.sort`: [...] gives its values in order along `dim`, and their indices."""
    return ValuesAndIndices(*apply("sort", input, dim, descending))


@op
def argsort(
    input: ArrayT, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> ArrayT:
    """`torch.argsort`: the int64 indices [...] that put `input` [...] in order along `dim`."""
    return apply("argsort", input, dim, descending)


@op
def topk(
    input: ArrayT, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices[ArrayT]:
    """`torch.topk`: [..., N, ...] gives values and indices [..., k, ...], in order.

    `k` may change from call to call with no compilation.
    """
    return ValuesAndIndices(*apply("topk", input, k, dim, largest))


@overload
def unique(input: ArrayT, sorted: bool = True, *, dim: int | None = None) -> ArrayT: ...
@overload
def unique(
    input: AnyArray,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any: ...
@op
def unique(
    input: Operand,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Operand:
    """`torch.unique`: the [U] distinct values, rising; with `dim`, slices [..., U, ...].

    U comes from data. If asked for, the inverse follows, in the shape of `input` or with `dim` as
    [N], and then the counts [U].

    Each NaN is a value of its own, and slices are in lexicographic order.

    Gradient:
        It goes to the first of equal elements. PyTorch's op has none.
    """
    values, inverse, counts = apply("unique", input, dim)
    extras = ([inverse] if return_inverse else []) + ([counts] if return_counts else [])
    return (values, *extras) if extras else values


@op
def searchsorted(
    sorted_sequence: ArrayT,
    input: ArrayLike,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: AnyArray | None = None,
) -> ArrayT:
    """`torch.searchsorted`: where each of `input` [..., M] would go in [N] or [..., N]."""
    if side not in (None, "left", "right") or (side == "left" and right):
        raise ArgumentError(f"searchsorted: side is 'left' or 'right', as right says; got {side!r}")
    right = right or side == "right"
    return apply("searchsorted", sorted_sequence, input, out_int32, right, sorter)


@op
def bucketize(
    input: ArrayLike, boundaries: ArrayT, *, out_int32: bool = False, right: bool = False
) -> ArrayT:
    """`torch.bucketize`: where each of `input` [...] would go in the rising `boundaries` [N]."""
    return apply("searchsorted", boundaries, input, out_int32, right, None)
