"""The lowerings of ops that resize, sample, pad and pool. `_lowerings` has their conventions.

None has a backward formula here: a backward op is `df.grad` of its forward op's lowering.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand


def _gradients(
    forward: Callable[..., Operand], upstream: Operand, tensors: Sequence[Operand], *options: Any
) -> tuple[Operand, ...]:
    """Those of `forward(*tensors, *options)` by `tensors`."""
    # The region may have computed one from another, but that path is the business of other ops.
    leaves = [df.detach(x) for x in tensors]
    return df.grad(forward(*leaves, *options), leaves, upstream)


def _backward(forward: Callable[..., Operand]) -> Callable[..., Operand]:
    """For a backward op that takes the result's gradient, and then the forward op's arguments."""
    return lambda upstream, x, *options: _gradients(forward, upstream, [x], *options)[0]


def _resize(
    x: Operand, size: Any, scales: Any, mode: str, align_corners: bool | None, antialias: bool
) -> Operand:
    """The op of `_resizing`. It steps by the scales where it has them."""
    given = None if scales else size
    return df.interpolate(x, given, scales, mode, align_corners, antialias=antialias)


def _doubled(x: Operand) -> Operand:
    for axis in range(2, x.ndim):
        x = df.repeat_interleave(x, 2, axis)
    return x


def _resize_backward(
    upstream: Operand,
    input_shape: Any,
    size: Any,
    scales: Any,
    mode: str,
    *options: Any,
    order: list[int],
) -> Operand:
    """Resizing is linear, so its gradient is the same at any input."""
    x = upstream.new_zeros(input_shape)
    # As in a feature pyramid. In this form, the gradient's loops along a row have fixed bounds.
    if (
        mode.startswith("nearest")
        and order == sorted(order)
        and all(scale == 2 for scale in scales or ())
        and all(new == 2 * old for new, old in zip(size, input_shape[2:], strict=True))
    ):
        return _backward(_doubled)(upstream, x)
    return _backward(_resize)(upstream, x, size, scales, mode, *options)


def _grid_sample(x: Operand, grid: Operand, mode: int, padding: int, aligned: bool) -> Operand:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return df.grid_sample(x, grid, modes[mode], paddings[padding], aligned)


def _grid_sample_backward(
    upstream: Operand, x: Operand, grid: Operand, mode: int, padding: int, aligned: bool, _: Any
) -> tuple[Operand, ...]:
    """A gradient that nothing reads is never computed, so ATen's mask of them is not needed."""
    return _gradients(_grid_sample, upstream, [x, grid], mode, padding, aligned)


_AS_CUDNN = (0, 0, True)
"""The only options that cuDNN has: bilinear, zeros and aligned corners."""

RESAMPLINGS: dict[str, Callable[..., Any]] = {
    "interpolate": _resize,
    "interpolate_backward": _resize_backward,
    **{f"grid_sampler_{rank}d": _grid_sample for rank in (2, 3)},
    **{f"grid_sampler_{rank}d_backward": _grid_sample_backward for rank in (2, 3)},
    "cudnn_grid_sampler": lambda x, grid: _grid_sample(x, grid, *_AS_CUDNN),
    "cudnn_grid_sampler_backward": lambda x, grid, upstream: _gradients(
        _grid_sample, upstream, [x, grid], *_AS_CUDNN
    ),
}
"""These are fused even if they stand alone."""


def _with_backward_ops(table: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return table | {f"{name}_backward": _backward(forward) for name, forward in table.items()}


PADS = _with_backward_ops(
    {
        f"{name}_pad{rank}d": functools.partial(df.pad, mode=mode)
        for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for rank in (1, 2, 3)
    }
)


def _adaptive_backward(rank: int, upstream: Operand, x: Operand) -> Operand:
    pool = getattr(df, f"adaptive_avg_pool{rank}d")
    return _backward(pool)(upstream, x, upstream.shape[-rank:])


def _pools(rank: int) -> dict[str, Callable[..., Any]]:
    average, adaptive, maximum, adaptive_maximum = (
        getattr(df, f"{name}_pool{rank}d")
        for name in ("avg", "adaptive_avg", "max", "adaptive_max")
    )
    return {
        **_with_backward_ops({f"avg_pool{rank}d": average}),
        f"_adaptive_avg_pool{rank}d": adaptive,
        f"_adaptive_avg_pool{rank}d_backward": functools.partial(_adaptive_backward, rank),
        f"max_pool{rank}d_with_indices": functools.partial(maximum, return_indices=True),
        f"adaptive_max_pool{rank}d": functools.partial(adaptive_maximum, return_indices=True),
    }


POOLS = _pools(2) | _pools(3)
"""The backward ops of maxima are not among them: with the saved indices, ATen's are faster."""
