"""The lowerings of ATen's reductions over several axes. `_lowerings` has their conventions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from detfuse import _api as df
from detfuse._arrays.dtypes import DTypeLike, Operand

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


def _runs(axes: list[int], order: list[int]) -> list[list[int]]:
    """The places of `axes` in memory, in groups of neighbours, from the innermost outwards."""
    groups = itertools.groupby(reversed(range(len(order))), lambda place: order[place] in axes)
    return [list(run) for is_reduced, run in groups if is_reduced]


def _restored(x: Operand, axes: list[int], keepdim: bool, order: list[int]) -> Operand:
    """A reduction's result, back from the order of memory."""
    x = permuted(x, inverse(order))
    return x if keepdim or not axes else x.squeeze(axes)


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
    for run in _runs(axes, order):
        x = function(x, run, True)
    return _restored(x, axes, keepdim, order)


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
    """`df.var_mean` of short stretches of memory, which stay in the cache for its two passes."""
    axes = _axes(x, dim)
    runs = _runs(axes, order) or [[]]
    first = runs[0] if x.ndim - 1 in runs[0] else runs[0][:1]
    rest = [place for run in runs for place in run if place not in first]
    if not rest:
        spread, centre = df.var_mean(permuted(x, order), first, None, True, correction=correction)
    else:
        spread, centre = df.var_mean(_widened(permuted(x, order)), first, False, True)
        # The variance within equal groups and that between their means add up.
        between, centre = df.var_mean(centre, rest, False, True)
        count = _count(x, dim)
        freedom = df.maximum(count - (1 if correction is None else correction), 0)
        spread = (spread.mean(rest, True) + between) * count / freedom
    return (
        _restored(spread.type_as(x), axes, keepdim, order),
        _restored(centre.type_as(x), axes, keepdim, order),
    )


def variance(x: Operand, dim: _Dims = None, *, order: list[int], **options: Any) -> Operand:
    return variance_and_mean(x, dim, order=order, **options)[0]


def deviation(x: Operand, dim: _Dims = None, *, order: list[int], **options: Any) -> Operand:
    return variance(_widened(x), dim, order=order, **options).sqrt().type_as(x)
