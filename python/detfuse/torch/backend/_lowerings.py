"""ATen ops as detfuse's tensor functions.

A table's key is an op's name, or "name.overload", which goes first. Each function takes the op's
own arguments, and a call that does not fit its signature is left to PyTorch. A keyword-only `dtype`
receives the type of the op's result, and a keyword-only `order` the axes of its first argument from
outermost to innermost in memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from . import _reductions
from ._resampling import PADS, POOLS, RESAMPLINGS

Lowering: TypeAlias = Callable[..., Any]


def _same_names(names: str) -> dict[str, Lowering]:
    return {name: getattr(df, name) for name in names.split()}


def _along(x: Operand, dim: int, entry: Any) -> tuple[Any, ...]:
    """A subscript that has `entry` on one axis."""
    return (*[slice(None)] * (dim % x.ndim), entry)


def _slice(x: Operand, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Operand:
    return x[_along(x, dim, slice(start, end, step))]


def _squeeze(x: Operand, dim: int | Sequence[int] | None = None) -> Operand:
    return x if dim == [] else df.squeeze(x, dim)


VIEWS: dict[str, Lowering | None] = {
    **_same_names("permute select split transpose unbind unsqueeze"),
    **dict.fromkeys(["alias", "detach", "view_of"], df.clone),
    **dict.fromkeys(["view", "_unsafe_view"], df.reshape),
    **dict.fromkeys(["split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"], df.split),
    "view.dtype": None,
    # Only where it is a reshape, as in the decomposition of group_norm.
    "as_strided": lambda x, size, stride: df.reshape(x, size),
    "expand": lambda x, size, *, implicit=False: df.broadcast_to(x, size),
    "slice": _slice,
    "squeeze": _squeeze,
    "t": lambda x: x.T,
}
"""Ops whose result shares the memory of their first argument."""

SOURCES: dict[str, Lowering] = {
    **_same_names("arange full linspace"),
    # Unwritten memory may hold anything.
    **dict.fromkeys(["zeros", "empty"], lambda size, *, dtype: df.full(size, 0, dtype=dtype)),
    "ones": lambda size, *, dtype: df.full(size, 1, dtype=dtype),
    "scalar_tensor": lambda value, *, dtype: df.full((), value, dtype=dtype),
    "iota": lambda length, *, start, step, dtype: df.arange(length, dtype=dtype) * step + start,
}
"""Ops that make a tensor from numbers alone."""


def _scaled(function: Lowering, x: Operand, other: Operand, alpha: Any = 1) -> Operand:
    is_one = type(alpha) in (int, float) and alpha == 1
    return function(x, other, alpha=None if is_one else alpha)


def _copy(x: Operand, source: Operand, non_blocking: bool = False) -> Operand:
    return source.type_as(x).expand(x.shape)


_POINTWISE: dict[str, Lowering] = {
    **_same_names(
        """abs acos asin atan atan2 bitwise_and bitwise_left_shift bitwise_not bitwise_or
        bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min clone copysign cos div eq
        erf exp exp2 expm1 floor floor_divide fmod full_like ge gt hypot isinf isnan le log log10
        log1p log2 logical_and logical_not logical_or logical_xor lt masked_fill maximum minimum
        mul ne neg ones_like pow reciprocal relu remainder round rsqrt sigmoid sign sin sqrt tan
        tanh trunc where zeros_like"""
    ),
    "__lshift__": df.bitwise_left_shift,
    "__rshift__": df.bitwise_right_shift,
    "_to_copy": lambda x, *, dtype: df.to(x, dtype),
    "add": functools.partial(_scaled, df.add),
    "convert_element_type": df.to,
    "copy": _copy,
    "empty_like": df.zeros_like,
    "fill": df.full_like,
    "new_empty_strided": lambda x, size, stride, *, dtype: df.full(size, 0, dtype=dtype),
    "lift_fresh_copy": df.clone,
    "rsub": lambda x, other, alpha=1: _scaled(df.sub, other, x, alpha),
    "sgn": df.sign,
    "sub": functools.partial(_scaled, df.sub),
    "true_divide": df.div,
    "zero": df.zeros_like,
}


def _normalised(function: Lowering, x: Operand, dim: int, half_to_float: bool) -> Operand:
    return function(x.float() if half_to_float else x, dim)


_REDUCTIONS: dict[str, Lowering] = {
    **_same_names("argmax argmin bucketize cumsum max min prod searchsorted topk"),
    "_log_softmax": functools.partial(_normalised, df.log_softmax),
    "_softmax": functools.partial(_normalised, df.softmax),
    "all": functools.partial(_reductions.truth, df.all),
    "amax": functools.partial(_reductions.in_stages, df.amax),
    "amin": functools.partial(_reductions.in_stages, df.amin),
    "any": functools.partial(_reductions.truth, df.any),
    "mean": _reductions.mean,
    "sort": lambda x, dim=-1, descending=False, *, stable=None: df.sort(x, dim, descending),
    "sum": _reductions.total,
    "std.correction": _reductions.deviation,
    "var.correction": _reductions.variance,
    "var_mean.correction": _reductions.variance_and_mean,
}


def _cat(tensors: Sequence[Operand], dim: int = 0) -> Operand:
    # PyTorch lets an empty vector stand among tensors of any rank.
    rank = max(x.ndim for x in tensors)
    dtype = df.cat([x.new_zeros(0) for x in tensors]).dtype
    return df.cat([x.to(dtype) for x in tensors if x.ndim == rank], dim)


def _slice_scatter(
    x: Operand, src: Operand, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Operand:
    return df.index_put(x, _along(x, dim, slice(start, end, step)), src)


def _select_scatter(x: Operand, src: Operand, dim: int, index: int) -> Operand:
    return df.index_put(x, _along(x, dim, index), src.type_as(x))


_REARRANGEMENTS: dict[str, Lowering] = {
    **_same_names("masked_select nonzero repeat stack"),
    **PADS,
    **POOLS,
    "affine_grid_generator": df.affine_grid,
    "cat": _cat,
    "constant_pad_nd": lambda x, pad, value=0: df.pad(x, pad, "constant", value),
    "flip": lambda x, dims: df.flip(x, dims) if dims else x,
    "select_scatter": _select_scatter,
    "slice_scatter": _slice_scatter,
}


def _subscript(indices: Sequence[Operand]) -> tuple[Any, ...]:
    """ATen broadcasts a 0-d index with the others, where a subscript takes it for an integer."""
    rank = max(index.ndim for index in indices if index is not None)
    return tuple(
        slice(None) if index is None else index[None] if index.ndim == 0 < rank else index
        for index in indices
    )


def _index(rule: str, x: Operand, indices: Sequence[Operand]) -> Operand:
    return df.index(x, _subscript(indices), out_of_range=rule)


def _index_put(
    rule: str, x: Operand, indices: Any, values: Operand, accumulate: bool = False
) -> Operand:
    return df.index_put(x, _subscript(indices), values, accumulate, out_of_range=rule)


CHECKED: dict[str, Lowering] = {
    **_same_names("index_add index_select scatter scatter_add scatter_reduce"),
    # With these, PyTorch says that the indices are in range. A clamp is safe, and needs no wait.
    "_unsafe_index": functools.partial(_index, "clamp"),
    "_unsafe_index_put": functools.partial(_index_put, "clamp"),
    "embedding": lambda weight, indices, *gradient_options: df.embedding(indices, weight),
    "gather": lambda x, dim, index, *, sparse_grad=False: df.gather(x, dim, index),
    "index": functools.partial(_index, "raise"),
    "index_put": functools.partial(_index_put, "raise"),
}
"""Ops whose indices come from data."""


def _product_added(product: Lowering) -> Lowering:
    def lowering(x: Operand, a: Operand, b: Operand, *, beta: Any = 1, alpha: Any = 1) -> Operand:
        # A `beta` of 0 hides even a NaN in `x`.
        kept = df.zeros_like(x) if beta == 0 else x if beta == 1 else x * beta
        return _scaled(df.add, kept, product(a, b), alpha)

    return lowering


PRODUCTS: dict[str, Lowering] = {
    **_same_names("bmm dot mm mv"),
    "addmm": _product_added(df.mm),
    "addmv": _product_added(df.mv),
    "baddbmm": _product_added(df.bmm),
}
"""Their last two arguments are the factors."""

LOWERINGS = (
    VIEWS | SOURCES | _POINTWISE | _REDUCTIONS | _REARRANGEMENTS | CHECKED | RESAMPLINGS | PRODUCTS
)
