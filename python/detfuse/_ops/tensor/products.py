"""Sums of products. They fuse like any reduction, which suits a short inner axis.

A BLAS library is faster for large matrices. So where traced PyTorch code has a product whose sums
have over 16 terms, and which reads each operand over 4 times, PyTorch runs it.
"""

from __future__ import annotations

from typing import Any

from detfuse._arrays.signatures import AnyArray, ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = ["bmm", "cross", "dot", "einsum", "linear", "matmul", "mm", "mv", "outer"]


@op
def matmul(input: ArrayT, other: AnyArray) -> ArrayT:
    """[..., N, K] and [..., K, M] give [..., N, M]. Either may be a vector [K]."""
    return apply("matmul", input, other)


@op
def mm(input: ArrayT, mat2: AnyArray) -> ArrayT:
    """[N, K] and [K, M] give [N, M]."""
    return apply("mm", input, mat2)


@op
def bmm(input: ArrayT, mat2: AnyArray) -> ArrayT:
    """[B, N, K] and [B, K, M] give [B, N, M]."""
    return apply("bmm", input, mat2)


@op
def mv(input: ArrayT, vec: AnyArray) -> ArrayT:
    """[N, K] and [K] give [N]."""
    return apply("mv", input, vec)


@op
def dot(input: ArrayT, tensor: AnyArray) -> ArrayT:
    """[K] and [K] give their 0-d inner product."""
    return apply("dot", input, tensor)


@op
def outer(input: ArrayT, vec2: AnyArray) -> ArrayT:
    """[N] and [M] give their products [N, M]."""
    return apply("outer", input, vec2)


@op
def linear(input: ArrayT, weight: AnyArray, bias: ArrayLike | None = None) -> ArrayT:
    """[..., K], `weight` [M, K] and `bias` [M] give [..., M]."""
    return apply("linear", input, weight, bias)


@op
def cross(input: ArrayT, other: AnyArray, dim: int | None = None) -> ArrayT:
    """The cross products of two [..., 3, ...] along `dim`, by default the first axis of size 3."""
    return apply("cross", input, other, dim)


@op
def einsum(equation: str, *operands: Any) -> Any:
    """`torch.einsum`: "nk,mk->nm" of [N, K] and [M, K] gives [N, M].

    It takes floats or int64. It contracts two operands at a time, starting with the pair that has
    the fewest subscripts.
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    return apply("einsum", equation, operands)
