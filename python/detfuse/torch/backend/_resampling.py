"""The lowerings of ops that resize, sample and pad. `_lowerings` has their conventions.

None has a backward formula here: a backward op is `df.grad` of its forward op's lowering.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import detfuse as df

from ..._types import Operand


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


def _resize(x: Operand, size: Any, scales: Sequence[Any], **options: Any) -> Operand:
    """ATen takes both the size and the scales, and steps by a scale where it has one."""
    if not any(scales):
        return df.interpolate(x, size, **options)
    result = df.interpolate(x, scale_factor=scales, **options)
    for own, wanted in zip(result.shape[2:], size, strict=True):
        df.require(own == wanted, "upsample: the scales do not give the output's size")
    return result


def _nearest(mode: str) -> Callable[..., Operand]:
    return lambda x, size, *scales: _resize(x, size, scales, mode=mode)


def _blended(mode: str, antialias: bool = False) -> Callable[..., Operand]:
    return lambda x, size, align_corners, *scales: _resize(
        x, size, scales, mode=mode, align_corners=align_corners, antialias=antialias
    )


def _resize_backward(
    resize: Callable[..., Operand], upstream: Operand, size: Any, input_size: Any, *options: Any
) -> Operand:
    """Resizing is linear, so its gradient is the same at any input."""
    return _backward(resize)(upstream, upstream.new_zeros(input_size), size, *options)


_RESIZES = {
    **{f"upsample_nearest{rank}d": _nearest("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _nearest("nearest-exact") for rank in (1, 2, 3)},
    "upsample_linear1d": _blended("linear"),
    "upsample_bilinear2d": _blended("bilinear"),
    "upsample_trilinear3d": _blended("trilinear"),
    "upsample_bicubic2d": _blended("bicubic"),
    "_upsample_bilinear2d_aa": _blended("bilinear", antialias=True),
    "_upsample_bicubic2d_aa": _blended("bicubic", antialias=True),
}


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
    **{f"{name}.default": resize for name, resize in _RESIZES.items()},
    **{
        f"{name}_backward": functools.partial(_resize_backward, resize)
        for name, resize in _RESIZES.items()
    },
    **{f"grid_sampler_{rank}d": _grid_sample for rank in (2, 3)},
    **{f"grid_sampler_{rank}d_backward": _grid_sample_backward for rank in (2, 3)},
    "cudnn_grid_sampler": lambda x, grid: _grid_sample(x, grid, *_AS_CUDNN),
    "cudnn_grid_sampler_backward": lambda x, grid, upstream: _gradients(
        _grid_sample, upstream, [x, grid], *_AS_CUDNN
    ),
}
"""These are fused even if they stand alone."""

_PADS = {
    f"{name}_pad{rank}d": functools.partial(df.pad, mode=mode)
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for rank in (1, 2, 3)
}
WINDOWS: dict[str, Callable[..., Any]] = {
    **_PADS,
    **{f"{name}_backward": _backward(pad) for name, pad in _PADS.items()},
}
