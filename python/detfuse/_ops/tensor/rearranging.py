"""PyTorch's functions that are short compositions of views and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from detfuse._arrays.signatures import AnyArray, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply
from detfuse.errors import ArgumentError

__all__ = ["diff", "embedding", "pixel_shuffle", "repeat_interleave", "roll", "tril", "triu"]


@op
def roll(
    input: ArrayT, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> ArrayT:
    """[...], shifted round along `dims`, or without them as if it were flat."""
    return apply("roll", input, shifts, dims)


@op
def tril(input: ArrayT, diagonal: int = 0) -> ArrayT:
    """[..., N, M], with zeros above a diagonal."""
    return apply("tril", input, diagonal)


@op
def triu(input: ArrayT, diagonal: int = 0) -> ArrayT:
    """[..., N, M], with zeros below a diagonal."""
    return apply("triu", input, diagonal)


@op
def diff(
    input: ArrayT,
    n: int = 1,
    dim: int = -1,
    prepend: AnyArray | None = None,
    append: AnyArray | None = None,
) -> ArrayT:
    """The differences of neighbours, `n` times: [..., N, ...] gives [..., N - n, ...]."""
    return apply("diff", input, n, dim, prepend, append)


@op
def repeat_interleave(
    input: ArrayT, repeats: int, dim: int | None = None, *, output_size: int | None = None
) -> ArrayT:
    """[..., N, ...] gives [..., N * repeats, ...]. `repeats` is one number, and not a tensor."""
    if output_size is not None:
        raise ArgumentError("repeat_interleave: leave out output_size, which one count implies")
    return apply("repeat_interleave", input, repeats, dim)


@op
def pixel_shuffle(input: ArrayT, upscale_factor: int) -> ArrayT:
    """[..., C * r * r, H, W] gives [..., C, H * r, W * r]."""
    return apply("pixel_shuffle", input, upscale_factor)


@op
def embedding(
    input: ArrayT,
    weight: AnyArray,
    padding_idx: int | None = None,
    max_norm: None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> ArrayT:
    """The rows of `weight` [V, D] at `input` [...], as [..., D].

    Differences from PyTorch:
        `max_norm`, `scale_grad_by_freq` and `sparse` raise `ArgumentError`.
    """
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise ArgumentError("embedding: max_norm, scale_grad_by_freq and sparse are not supported")
    return apply("embedding", input, weight, padding_idx)
