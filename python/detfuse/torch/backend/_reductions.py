"""The lowerings of ATen's reductions over several axes. `_lowerings` has their conventions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import detfuse as df

from ..._types import DTypeLike, Operand

_Dims: TypeAlias = Sequence[int] | None
"""None and an empty list both stand for all axes."""


def permuted(x: Operand, order: list[int]) -> Operand:
    """`x` itself if that is the same, so that a result and its readers share one stage."""
    return x if order == sorted(order) else x.permute(order)


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _axes(x: Operand, dim: _Dims) -> list[int]:
    return [axis for axis in range(x.ndim) if not dim or axis in dim or axis - x.ndim in dim]


def _widened(x: Operand) -> Operand:
    return x.float() if x.dtype in (df.float16, df.bfloat16) else x


def in_stages(
    function: Callable[..., Operand],
    x: Operand,
    dim: _Dims = None,
    keepdim: bool = False,
    *,
    order: list[int],
) -> Operand:
    """Reduces each run of axes that are neighbours in memory, from the innermost outwards.

    So batch norm's sums run along memory, and on all cores, in either memory format.
    """
    axes = _axes(x, dim)
    if not axes:
        return function(x)
    x = permuted(x, order)
    places = reversed(range(x.ndim))
    for is_reduced, run in itertools.groupby(places, lambda place: order[place] in axes):
        if is_reduced:
            x = function(x, list(run), True)
    x = permuted(x, inverse(order))
    return x if keepdim else x.squeeze(axes)


def truth(
    function: Callable[..., Operand],
    x: Operand,
    dim: int | _Dims = None,
    keepdim: bool = False,
    *,
    order: list[int],
) -> Operand:
    """`any` or `all`, for which an empty list names no axis."""
    if dim == []:
        return function(x[None], 0)
    return in_stages(function, x, [dim] if isinstance(dim, int) else dim, keepdim, order=order)


def total(
    x: Operand, dim: _Dims = None, keepdim: bool = False, *, dtype: DTypeLike, order: list[int]
) -> Operand:
    x = _widened(x.to(dtype))
    add_up = functools.partial(df.sum, dtype=x.dtype)
    return in_stages(add_up, x, dim, keepdim, order=order).to(dtype)


def _count(x: Operand, dim: _Dims) -> Any:
    return math.prod(x.shape[axis] for axis in _axes(x, dim))


def mean(
    x: Operand, dim: _Dims = None, keepdim: bool = False, *, dtype: DTypeLike, order: list[int]
) -> Operand:
    sums = in_stages(df.sum, _widened(x.to(dtype)), dim, keepdim, order=order)
    return (sums / _count(x, dim)).to(dtype)


def variance_and_mean(
    x: Operand,
    dim: _Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    order: list[int],
) -> tuple[Operand, Operand]:
    """In two passes, which keeps the digits of a small spread around a large mean."""
    wide = _widened(x)
    centre = mean(wide, dim, True, dtype=wide.dtype, order=order)
    squares = in_stages(df.sum, (wide - centre).square(), dim, keepdim, order=order)
    freedom = df.maximum(_count(x, dim) - (1 if correction is None else correction), 0)
    if not keepdim:
        centre = centre.reshape(squares.shape)
    return (squares / freedom).type_as(x), centre.type_as(x)


def variance(x: Operand, dim: _Dims = None, *, order: list[int], **options: Any) -> Operand:
    return variance_and_mean(x, dim, order=order, **options)[0]


def deviation(x: Operand, dim: _Dims = None, *, order: list[int], **options: Any) -> Operand:
    return variance(_widened(x), dim, order=order, **options).sqrt().type_as(x)
