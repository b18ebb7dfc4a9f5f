"""Reads at indices that come from data, which are int32 or int64, and through masks.

`out_of_range` says what a bad index does: "raise" fails the call with BoundsError, "clamp" reads
the nearest element, and "fill" gives `fill`.
"""

from __future__ import annotations

from typing import Any

from ._creation import tensor
from ._fuse import op
from ._tracing import apply
from ._types import DType, Operand

__all__ = ["gather", "index", "index_select", "masked_select", "nonzero", "take_along_dim"]


def subscript(indices: Any) -> list[Any]:
    """What stands between the brackets, as entries for `apply`."""
    return [
        tensor(list(entry), dtype=None if entry else DType.INT64)
        if isinstance(entry, list | tuple | range)
        else entry
        for entry in (indices if isinstance(indices, tuple) else [indices])
    ]


@op
def gather(
    input: Operand, dim: int, index: Operand, *, out_of_range: str = "raise", fill: Operand = 0
) -> Operand:
    """`torch.gather`. A negative index is out of range."""
    return apply("gather", input, dim, index, out_of_range, fill)


@op
def index_select(
    input: Operand, dim: int, index: Operand, *, out_of_range: str = "raise", fill: Operand = 0
) -> Operand:
    """`torch.index_select`. A negative index is out of range."""
    return apply("index_select", input, dim, index, out_of_range, fill)


@op
def take_along_dim(
    input: Operand,
    indices: Operand,
    dim: int | None = None,
    *,
    out_of_range: str = "raise",
    fill: Operand = 0,
) -> Operand:
    """`torch.take_along_dim`. A negative index counts from the end."""
    if dim is None:
        input, indices, dim = input.flatten(), indices.flatten(), 0
    return apply("take_along_dim", input, indices, dim, out_of_range, fill)


@op
def index(
    input: Operand, indices: Any, *, out_of_range: str = "raise", fill: Operand = 0
) -> Operand:
    """`input[indices]`, with a choice of what a bad index in a tensor does."""
    return apply("index", input, subscript(indices), out_of_range, fill)


@op
def nonzero(input: Operand, *, as_tuple: bool = False) -> Operand:
    """`torch.nonzero`."""
    if not as_tuple:
        return apply("nonzero", input)
    return apply("nonzero", input if input.ndim else input[None]).unbind(1)


@op
def masked_select(input: Operand, mask: Operand) -> Operand:
    """`torch.masked_select`."""
    return apply("masked_select", input, mask)
