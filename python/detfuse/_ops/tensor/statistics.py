"""Products, moments and norms. Without `dim`, all axes are reduced."""

from __future__ import annotations

from typing import Generic

from detfuse._arrays.dtypes import DTypeLike, Operand, dtype_name
from detfuse._arrays.signatures import AnyArray, ArrayT, NamedTuple
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply
from detfuse.errors import ArgumentError

from .reductions import Dims

__all__ = [
    "aminmax", "cdist", "count_nonzero", "logsumexp", "norm", "prod", "std", "var", "var_mean",
    "vector_norm",
]  # fmt: skip


class Extremes(NamedTuple, Generic[ArrayT]):
    """The least and the greatest elements. Both have one shape."""

    min: ArrayT
    max: ArrayT


@op
def prod(
    input: ArrayT, dim: int | None = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> ArrayT:
    """`torch.prod`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return apply("prod", input, dim, keepdim, dtype_name(dtype))


@op
def logsumexp(input: ArrayT, dim: Dims, keepdim: bool = False) -> ArrayT:
    """`torch.logsumexp`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return apply("logsumexp", input, dim, keepdim)


@op
def count_nonzero(input: ArrayT, dim: Dims = None) -> ArrayT:
    """`torch.count_nonzero`: [A, N, B] along axis 1 gives int64 [A, B]."""
    return apply("count_nonzero", input, dim)


@op
def aminmax(input: ArrayT, *, dim: int | None = None, keepdim: bool = False) -> Extremes[ArrayT]:
    """`amin` and `amax`: [A, N, B] along axis 1 gives two of [A, B]."""
    return Extremes(*apply("aminmax", input, dim, keepdim))


def _spread(
    name: str, input: Operand, dim: Operand, unbiased: Operand, keepdim: bool, correction: Operand
) -> Operand:
    """PyTorch also takes `unbiased` in the place of `dim`."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    elif unbiased is not None:
        raise ArgumentError(f"{name}: give either unbiased or correction")
    return apply(name, input, dim, correction, keepdim)


@op
def var(
    input: ArrayT,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> ArrayT:
    """`torch.var`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return _spread("var", input, dim, unbiased, keepdim, correction)


@op
def std(
    input: ArrayT,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> ArrayT:
    """`torch.std`: [A, N, B] along axis 1 gives [A, B], or with `keepdim` [A, 1, B]."""
    return _spread("std", input, dim, unbiased, keepdim, correction)


@op
def var_mean(
    input: ArrayT,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`torch.var_mean`: [A, N, B] along axis 1 gives two of [A, B]."""
    return _spread("var_mean", input, dim, unbiased, keepdim, correction)


@op
def vector_norm(
    x: ArrayT, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike = None
) -> ArrayT:
    """`torch.linalg.vector_norm`: [A, N, B] along axis 1 gives [A, B]."""
    return apply("vector_norm", x, ord, dim, keepdim, dtype_name(dtype))


@op
def norm(
    input: ArrayT,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike = None,
) -> ArrayT:
    """`vector_norm` of [...], with the parameters of `torch.norm`. "fro" and None mean 2.

    Differences from PyTorch:
        `p="nuc"` raises `ArgumentError`.
    """
    if isinstance(p, str) and p != "fro":
        raise ArgumentError(f"norm: p must be a number or 'fro', got {p!r}")
    order = 2 if p is None or isinstance(p, str) else p
    return apply("vector_norm", input, order, dim, keepdim, dtype_name(dtype))


@op
def cdist(
    x1: ArrayT,
    x2: AnyArray,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> ArrayT:
    """[..., N, D] and [..., M, D] give the distances [..., N, M].

    They always come from differences, which is accurate, so `compute_mode` changes nothing.
    """
    return apply("cdist", x1, x2, p)
