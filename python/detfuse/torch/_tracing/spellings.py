"""PyTorch's other spellings of detfuse's ops: each only names, orders or reshapes arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse._arrays.tensor import sizes_of
from detfuse._tracing.proxies import Traced
from detfuse._tracing.tracer import tracer


class Declined(Exception):
    """A call that is better left to PyTorch. Its message is the reason."""


def _dropout(input: Operand, p: float = 0.5, training: bool = True) -> Operand:
    if training and p != 0:
        raise Declined("it draws random numbers")
    if not 0 <= p <= 1:
        raise df.ArgumentError(f"dropout: p must be in 0..1, got {p}")
    return input


def _broadcast_tensors(*tensors: Operand) -> tuple[Operand, ...]:
    shape = functools.reduce(df.logical_or, tensors).shape
    # PyTorch returns a tensor of that shape as it is, which shows only in its gradient.
    is_shown = tracer().modes.drops_gradients
    return tuple(x if is_shown and x.shape == shape else df.broadcast_to(x, shape) for x in tensors)


def _with_axes(x: Operand, rank: int) -> Operand:
    """A vector becomes a row, and a matrix gets its third axis last."""
    if x.ndim >= rank:
        return x
    return _with_axes(x, 2)[..., None] if rank == 3 else x[(None,) * (rank - x.ndim)]


def _at_least(rank: int, *tensors: Any) -> Any:
    found = tuple(_with_axes(x, rank) for x in sizes_of(tensors))
    return found[0] if len(tensors) == 1 and isinstance(tensors[0], Traced) else found


def _hstack(tensors: Sequence[Operand]) -> Operand:
    parts = _at_least(1, list(tensors))
    return df.cat(parts, int(bool(parts) and parts[0].ndim > 1))


def _column_stack(tensors: Sequence[Operand]) -> Operand:
    return df.cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


def _positive(input: Operand) -> Operand:
    if input.dtype == torch.bool:
        raise df.DTypeError("positive: input must be numbers, got bool")
    return input


def _fill_(input: Operand, value: Operand) -> Operand:
    if getattr(value, "ndim", 0) > 0:
        raise df.ShapeError(f"fill: value must be a number or 0-d, got {value.ndim} axes")
    return Traced.fill_(input, value)


def _take(input: Operand, index: Operand) -> Operand:
    return df.take_along_dim(input, index).reshape(index.shape)


def _with_indices(pool: Callable[..., Any], position: int) -> Callable[..., Any]:
    """These take `return_indices` at that position, and ignore it."""
    return lambda *args, **kwargs: pool(*args[:position], **{**kwargs, "return_indices": True})


def _linalg_norm(
    A: Operand, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Operand:
    axes = A.ndim if dim is None else len(dim) if isinstance(dim, tuple | list) else 1
    if ord is None and (dim is None or axes in (1, 2)):
        return df.vector_norm(A, 2, dim, keepdim, dtype=dtype)
    if axes != 1 or isinstance(ord, str):
        raise Declined("it is no norm of vectors")
    return df.vector_norm(A, ord, dim, keepdim, dtype=dtype)


def _linalg_cross(input: Operand, other: Operand, *, dim: int = -1) -> Operand:
    return df.cross(input, other, dim)


SPELLINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["dropout", "dropout1d", "dropout2d", "dropout3d"], _dropout),
    **dict.fromkeys(["vstack", "row_stack"], lambda tensors: df.cat(_at_least(2, list(tensors)))),
    **dict.fromkeys(["__rdiv__", "__rtruediv__"], lambda x, other: df.reciprocal(x) * other),
    **{f"atleast_{n}d": functools.partial(_at_least, n) for n in (1, 2, 3)},
    **{
        f"{name}{n}d_with_indices": _with_indices(getattr(df, f"{name}{n}d"), position)
        for name, position in (("max_pool", 6), ("adaptive_max_pool", 2))
        for n in (1, 2, 3)
    },
    "__reversed__": lambda x: df.flip(x, 0) if x.ndim else x,
    "argwhere": lambda input: df.nonzero(input),
    "broadcast_tensors": _broadcast_tensors,
    "column_stack": _column_stack,
    "constant_pad_nd": lambda input, pad, value=0: df.pad(input, pad, "constant", value),
    "dstack": lambda tensors: df.cat(_at_least(3, list(tensors)), 2),
    "fill": lambda input, value: _fill_(df.clone(input), value),
    "fill_": _fill_,
    "fliplr": lambda input: df.flip(input, 1),
    "flipud": lambda input: df.flip(input[:], 0),
    "hstack": _hstack,
    "meshgrid": lambda *tensors, indexing=None: df.meshgrid(*tensors, indexing=indexing or "ij"),
    "msort": lambda input: df.sort(input, 0).values,
    "positive": _positive,
    "ravel": lambda input: Traced.view(input.contiguous(), input.numel()),
    "rsub": lambda input, other, *, alpha=None: df.sub(other, input, alpha=alpha),
    "take": _take,
    "zero_": Traced.zero_,
}

OTHER_FORMS: dict[Any, dict[str, Callable[..., Any] | None]] = {
    torch: {
        **dict.fromkeys(["batch_norm", "binary_cross_entropy_with_logits", "embedding", "kl_div"]),
        "adaptive_max_pool1d": SPELLINGS["adaptive_max_pool1d_with_indices"],
    },
    torch.Tensor: {"index": None},
    torch.linalg: {"cross": _linalg_cross, "norm": _linalg_norm},
}
"""By module, the functions that differ from detfuse's of their name. PyTorch runs those of None."""
