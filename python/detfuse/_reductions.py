"""Reductions. Half types accumulate in float32, and no result depends on the number of threads.

In the maxima and minima, NaN wins, the first index wins a tie, and an empty axis is a ShapeError.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ._fuse import op
from ._tracing import apply
from ._types import DTypeLike, Operand, dtype_name

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "log_softmax", "max", "mean",
    "min", "softmax", "sum",
]  # fmt: skip

Dims: TypeAlias = int | Sequence[int] | None


class ValuesAndIndices(NamedTuple):
    values: Operand
    indices: Operand


@op
def sum(
    input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> Operand:
    """`torch.sum`."""
    return apply("sum", input, dim, keepdim, dtype_name(dtype))


@op
def mean(
    input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> Operand:
    """`torch.mean`."""
    return apply("mean", input, dim, keepdim, dtype_name(dtype))


@op
def any(input: Operand, dim: Dims = None, keepdim: bool = False) -> Operand:
    """`torch.any`."""
    return apply("any", input, dim, keepdim)


@op
def all(input: Operand, dim: Dims = None, keepdim: bool = False) -> Operand:
    """`torch.all`."""
    return apply("all", input, dim, keepdim)


@op
def amax(input: Operand, dim: Dims = None, keepdim: bool = False) -> Operand:
    """`torch.amax`."""
    return apply("amax", input, dim, keepdim)


@op
def amin(input: Operand, dim: Dims = None, keepdim: bool = False) -> Operand:
    """`torch.amin`."""
    return apply("amin", input, dim, keepdim)


@op
def argmax(input: Operand, dim: int | None = None, keepdim: bool = False) -> Operand:
    """`torch.argmax`."""
    return apply("argmax", input, dim, keepdim)


@op
def argmin(input: Operand, dim: int | None = None, keepdim: bool = False) -> Operand:
    """`torch.argmin`."""
    return apply("argmin", input, dim, keepdim)


def _extreme(name: str, input: Operand, dim: Operand, keepdim: bool) -> Operand:
    if dim is None:
        return apply(f"a{name}", input, None, keepdim)
    if isinstance(dim, int):
        return ValuesAndIndices(*apply(name, input, dim, keepdim))
    return apply(f"{name}imum", input, dim)


@op
def max(input: Operand, dim: Operand = None, keepdim: bool = False) -> Operand:
    """The largest element; along an axis, its values and indices; with a tensor, `maximum`."""
    return _extreme("max", input, dim, keepdim)


@op
def min(input: Operand, dim: Operand = None, keepdim: bool = False) -> Operand:
    """The smallest element; along an axis, its values and indices; with a tensor, `minimum`."""
    return _extreme("min", input, dim, keepdim)


@op
def cumsum(input: Operand, dim: int, *, dtype: DTypeLike = None) -> Operand:
    """`torch.cumsum`."""
    return apply("cumsum", input, dim, dtype_name(dtype))


@op
def softmax(input: Operand, dim: int) -> Operand:
    """`torch.softmax`."""
    return apply("softmax", input, dim)


@op
def log_softmax(input: Operand, dim: int) -> Operand:
    """`torch.log_softmax`."""
    return apply("log_softmax", input, dim)
