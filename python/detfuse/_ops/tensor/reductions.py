"""Reductions. Half types accumulate in float32, and no result depends on the number of threads.

Without `dim`, all axes are reduced. In the maxima and minima, NaN wins, the first index wins a tie,
and an empty axis is a ShapeError.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeAlias, overload

from detfuse._arrays.dtypes import DTypeLike, Operand, dtype_name
from detfuse._arrays.signatures import AnyArray, ArrayT, NamedTuple
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "log_softmax", "max", "mean",
    "min", "softmax", "sum",
]  # fmt: skip

Dims: TypeAlias = int | Sequence[int] | None


class ValuesAndIndices(NamedTuple, Generic[ArrayT]):
    """Elements, and their int64 positions along an axis. Both have one shape."""

    values: ArrayT
    indices: ArrayT


@op
def sum(
    input: ArrayT, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> ArrayT:
    """`torch.sum`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return apply("sum", input, dim, keepdim, dtype_name(dtype))


@op
def mean(
    input: ArrayT, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> ArrayT:
    """`torch.mean`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return apply("mean", input, dim, keepdim, dtype_name(dtype))


def _truth(name: str, input: Operand, dim: Dims, keepdim: bool) -> Operand:
    """Unlike the other reductions, these take an empty list of axes to mean none."""
    if isinstance(dim, list | tuple) and not dim:
        return apply(name, apply("unsqueeze", input, 0), 0, False)
    return apply(name, input, dim, keepdim)


@op
def any(input: ArrayT, dim: Dims = None, keepdim: bool = False) -> ArrayT:
    """`torch.any`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return _truth("any", input, dim, keepdim)


@op
def all(input: ArrayT, dim: Dims = None, keepdim: bool = False) -> ArrayT:
    """`torch.all`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return _truth("all", input, dim, keepdim)


@op
def amax(input: ArrayT, dim: Dims = None, keepdim: bool = False) -> ArrayT:
    """`torch.amax`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B].

    Gradient:
        Ties share it evenly. If the result is NaN, the NaNs share it, where PyTorch gives NaN to
        all.
    """
    return apply("amax", input, dim, keepdim)


@op
def amin(input: ArrayT, dim: Dims = None, keepdim: bool = False) -> ArrayT:
    """`torch.amin`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B].

    Gradient:
        It is shared as in `amax`.
    """
    return apply("amin", input, dim, keepdim)


@op
def argmax(input: ArrayT, dim: int | None = None, keepdim: bool = False) -> ArrayT:
    """`torch.argmax`: [A, N, B] along axis 1 gives int64 [A, B], or with `keepdim` [A, 1, B]."""
    return apply("argmax", input, dim, keepdim)


@op
def argmin(input: ArrayT, dim: int | None = None, keepdim: bool = False) -> ArrayT:
    """`torch.argmin`: [A, N, B] along axis 1 gives int64 [A, B], or with `keepdim` [A, 1, B]."""
    return apply("argmin", input, dim, keepdim)


def _extreme(name: str, input: Operand, dim: Operand, keepdim: bool, other: Operand) -> Operand:
    if other is not None:
        if dim is not None:
            raise TypeError(f"{name}: give either dim or other")
        return apply(f"{name}imum", input, other)
    if dim is None:
        return apply(f"a{name}", input, None, keepdim)
    if isinstance(dim, int):
        return ValuesAndIndices(*apply(name, input, dim, keepdim))
    return apply(f"{name}imum", input, dim)


@overload
def max(input: ArrayT, dim: int, keepdim: bool = False) -> ValuesAndIndices[ArrayT]: ...
@overload
def max(
    input: ArrayT,
    dim: AnyArray | None = None,
    keepdim: bool = False,
    *,
    other: AnyArray | None = None,
) -> ArrayT: ...
@op
def max(
    input: Operand, dim: Operand = None, keepdim: bool = False, *, other: Operand = None
) -> Operand:
    """The largest element; with an axis, values and indices; with a tensor, `maximum`.

    Without `dim` it is 0-d. [A, N, B] along axis 1 gives two of [A, B], or with `keepdim` of
    [A, 1, B].

    Gradient:
        With `dim`, all of it goes to the first best element. Without, ties share it evenly.
    """
    return _extreme("max", input, dim, keepdim, other)


@overload
def min(input: ArrayT, dim: int, keepdim: bool = False) -> ValuesAndIndices[ArrayT]: ...
@overload
def min(
    input: ArrayT,
    dim: AnyArray | None = None,
    keepdim: bool = False,
    *,
    other: AnyArray | None = None,
) -> ArrayT: ...
@op
def min(
    input: Operand, dim: Operand = None, keepdim: bool = False, *, other: Operand = None
) -> Operand:
    """The smallest element; with an axis, values and indices; with a tensor, `minimum`.

    Without `dim` it is 0-d. [A, N, B] along axis 1 gives two of [A, B], or with `keepdim` of
    [A, 1, B].

    Gradient:
        With `dim`, all of it goes to the first best element. Without, ties share it evenly.
    """
    return _extreme("min", input, dim, keepdim, other)


@op
def cumsum(input: ArrayT, dim: int, *, dtype: DTypeLike = None) -> ArrayT:
    """`torch.cumsum`: the running sums of [...] along `dim`, in the same shape."""
    return apply("cumsum", input, dim, dtype_name(dtype))


def _as_type(input: Operand, dtype: DTypeLike) -> Operand:
    return input if dtype is None else apply("to", input, dtype_name(dtype))


@op
def softmax(input: ArrayT, dim: int, dtype: DTypeLike = None) -> ArrayT:
    """`torch.softmax` of [...] along `dim`, in the same shape."""
    return _as_type(apply("softmax", _as_type(input, dtype), dim), dtype)


@op
def log_softmax(input: ArrayT, dim: int, dtype: DTypeLike = None) -> ArrayT:
    """`torch.log_softmax` of [...] along `dim`, in the same shape."""
    return _as_type(apply("log_softmax", _as_type(input, dtype), dim), dtype)
