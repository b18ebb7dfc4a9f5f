"""Sorts. Of equal elements the lower index comes first, and NaN is above all numbers.

Results are always stable and sorted, so PyTorch's `stable` and `sorted` change nothing.
"""

from __future__ import annotations

from ._fuse import op
from ._reductions import ValuesAndIndices
from ._tracing import apply
from ._types import Operand

__all__ = ["argsort", "sort", "topk", "unique"]


@op
def sort(
    input: Operand, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> ValuesAndIndices:
    """`torch.sort`."""
    return ValuesAndIndices(*apply("sort", input, dim, descending))


@op
def argsort(
    input: Operand, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> Operand:
    """`torch.argsort`."""
    return apply("argsort", input, dim, descending)


@op
def topk(
    input: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """`torch.topk`."""
    return ValuesAndIndices(*apply("topk", input, k, dim, largest))


@op
def unique(
    input: Operand,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Operand:
    """`torch.unique`."""
    values, inverse, counts = apply("unique", input, dim)
    extras = ([inverse] if return_inverse else []) + ([counts] if return_counts else [])
    return (values, *extras) if extras else values
