"""Pooling, as in `torch.nn.functional`. The axis N may be left out.

The position of a maximum is row-major in the pooled axes, and is the first of equal ones. An
`output_size` of None keeps a size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from detfuse._arrays.signatures import AnyArray, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip


Sizes: TypeAlias = int | Sequence[int]
OutputSize: TypeAlias = int | Sequence[int | None]


def _maxima(found: tuple[Any, Any], return_indices: bool) -> Any:
    return found if return_indices else found[0]


@op
def max_pool1d(
    input: AnyArray,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maxima of sliding windows of [N, C, L], and if asked for their int64 positions."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _maxima(apply("max_pool", input, 1, *window), return_indices)


@op
def max_pool2d(
    input: AnyArray,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maxima of sliding windows of [N, C, H, W], and if asked for their int64 positions."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _maxima(apply("max_pool", input, 2, *window), return_indices)


@op
def max_pool3d(
    input: AnyArray,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maxima of sliding windows of [N, C, D, H, W], and if asked for their int64 positions."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    values, indices = apply("max_pool", input, 3, *window)
    # Autocast widens only the form without indices.
    return (values.type_as(input), indices) if return_indices else values


@op
def avg_pool1d(
    input: ArrayT,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> ArrayT:
    """The means of sliding windows of [N, C, L]."""
    window = kernel_size, stride, padding, ceil_mode
    return apply("avg_pool", input, 1, *window, count_include_pad, None)


@op
def avg_pool2d(
    input: ArrayT,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ArrayT:
    """The means of sliding windows of [N, C, H, W]."""
    window = kernel_size, stride, padding, ceil_mode
    return apply("avg_pool", input, 2, *window, count_include_pad, divisor_override)


@op
def avg_pool3d(
    input: ArrayT,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ArrayT:
    """The means of sliding windows of [N, C, D, H, W]."""
    window = kernel_size, stride, padding, ceil_mode
    return apply("avg_pool", input, 3, *window, count_include_pad, divisor_override)


@op
def adaptive_max_pool1d(
    input: AnyArray, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """[N, C, L] gives maxima [N, C, *output_size], and if asked for their positions."""
    return _maxima(apply("adaptive_max_pool", input, 1, output_size), return_indices)


@op
def adaptive_max_pool2d(
    input: AnyArray, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """[N, C, H, W] gives maxima [N, C, *output_size], and if asked for their positions."""
    return _maxima(apply("adaptive_max_pool", input, 2, output_size), return_indices)


@op
def adaptive_max_pool3d(
    input: AnyArray, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """[N, C, D, H, W] gives maxima [N, C, *output_size], and if asked for their positions."""
    return _maxima(apply("adaptive_max_pool", input, 3, output_size), return_indices)


@op
def adaptive_avg_pool1d(input: ArrayT, output_size: OutputSize) -> ArrayT:
    """[N, C, L] gives means [N, C, *output_size]."""
    return apply("adaptive_avg_pool", input, 1, output_size)


@op
def adaptive_avg_pool2d(input: ArrayT, output_size: OutputSize) -> ArrayT:
    """[N, C, H, W] gives means [N, C, *output_size]."""
    return apply("adaptive_avg_pool", input, 2, output_size)


@op
def adaptive_avg_pool3d(input: ArrayT, output_size: OutputSize) -> ArrayT:
    """[N, C, D, H, W] gives means [N, C, *output_size]."""
    return apply("adaptive_avg_pool", input, 3, output_size)
