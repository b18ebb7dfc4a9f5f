"""The fused functions that follow a convolution.

Each takes maps [N, C, H, W]. With `channels_last`, it gives them as [N, H, W, C], since a fused
function's results are row-major.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

from detfuse._arrays.dtypes import dtype_name
from detfuse._calls.fused import fuse
from detfuse._ops.tensor.activations import hardswish, relu6, silu
from detfuse._ops.tensor.elementwise import maximum, relu, where
from detfuse._ops.tensor.primitives import compute
from detfuse._ops.tensor.resample import interpolate

Norm: TypeAlias = tuple[Any, Any, Any, Any, float]
"""A weight, a bias, a mean and a variance, each [C] or None, and epsilon."""
Window: TypeAlias = tuple[int, int, int]
"""A max pool's size, stride and padding."""

_ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    "relu": relu,
    "relu6": relu6,
    "hardswish": hardswish,
    "silu": silu,
}


def _wide(x: Any) -> Any:
    return x if dtype_name(x.dtype) == "float64" else x.float()


def _laid_out(x: Any, channels_last: bool) -> Any:
    return x.permute(0, 2, 3, 1) if channels_last else x


def _scale(weight: Any, variance: Any, eps: float) -> Any:
    if variance is None:
        return weight
    factor = (variance + eps).rsqrt()
    return factor if weight is None else weight * factor


def _shift(bias: Any, mean: Any, scale: Any) -> Any:
    if mean is None:
        return bias
    return -(mean * scale) if bias is None else bias - mean * scale


def _normalised(x: Any, norm: Norm | None, one_launch: bool) -> Any:
    """With `one_launch`, each element works out its own scale and shift.

    They would otherwise take two kernels, whose launches cost a GPU more than the arithmetic does.
    """
    x = _wide(x)
    if norm is None:
        return x

    def spread(values: Any) -> Any:
        if values is None:
            return None
        values = _wide(values)[:, None, None]
        return values.expand_as(x) if one_launch else values

    weight, bias, mean, variance = map(spread, norm[:4])
    scale = _scale(weight, variance, norm[4])
    shift = _shift(bias, mean, scale)
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


@fuse
def folded(norm: Norm) -> tuple[Any, Any]:
    """The scale and the shift [C] that a norm comes to."""
    weight, bias, mean, variance = (None if x is None else _wide(x) for x in norm[:4])
    scale = _scale(weight, variance, norm[4])
    return scale, _shift(bias, mean, scale)


@fuse
def finish(
    x: Any,
    norm: Norm | None,
    other: Any,
    other_norm: Norm | None,
    upsampling: str | None,
    activation: str | None,
    dtype: Any,
    channels_last: bool,
    one_launch: bool,
) -> Any:
    """`activation(norm(x) + other_norm(other))`, where any but `x` may be None.

    `upsampling` resizes `other` first: "to fit" `x`, or "twice".
    """
    y = _normalised(x, norm, one_launch)
    if other is not None:
        other = _normalised(other, other_norm, one_launch)
        if upsampling == "twice":
            other = interpolate(other, scale_factor=2.0)
        elif upsampling is not None:
            other = interpolate(other, size=x.shape[2:])
        y = y + other
    return _laid_out(_ACTIVATIONS[activation](y).to(dtype), channels_last)


@fuse
def finish_permuted(x: Any, norm: Norm | None, other: Any, *rest: Any) -> Any:
    """`finish` for maps that come as [N, H, W, C], so that their gradients are laid out so too."""
    x, other = (None if y is None else y.permute(0, 3, 1, 2) for y in (x, other))
    return finish(x, norm, other, *rest)


@fuse
def finish_with_scales(
    x: Any, norm: Norm, other: Any, other_norm: Norm | None, *rest: Any
) -> tuple[Any, Any, Any]:
    """The result of `finish`, and the scales of the two norms, for `gradients`."""

    def with_scale(norm: Norm | None) -> Any:
        return None if norm is None else (folded(norm)[0], norm[1], norm[2], None, 0.0)

    first, second = with_scale(norm), with_scale(other_norm)
    return finish(x, first, other, second, *rest), first[0], second and second[0]


@fuse
def gradients(
    grad: Any,
    rectified: Any,
    scales: tuple[Any, Any],
    dtypes: tuple[Any, Any],
    channels_last: bool,
) -> list[Any]:
    """The gradients of the two maps of `finish`, or None for one whose type is None.

    `rectified` is its result if the activation was a ReLU, and None if there was none.
    """
    grad = _wide(grad) if rectified is None else where(rectified <= 0, 0.0, _wide(grad))
    scaled = (grad if scale is None else grad * scale[:, None, None] for scale in scales)
    return [
        None if dtype is None else _laid_out(x.to(dtype), channels_last)
        for x, dtype in zip(scaled, dtypes, strict=True)
    ]


@fuse
def finish_and_pool(
    x: Any,
    norm: Norm | None,
    activation: str | None,
    dtype: Any,
    channels_last: bool,
    window: Window,
) -> Any:
    """A stem: `finish`, then a max pool.

    `max_pool2d` would make a pass for each axis, which does not pay for so small a window.
    """
    y = finish(x, norm, None, None, None, activation, dtype, False, False)
    size, stride, padding = map(int, window)
    images, channels, *sides = y.shape
    height, width = ((side + 2 * padding - size) // stride + 1 for side in sides)

    def taps(position: Any, side: int) -> list[Any]:
        # A tap in the padding moves to the edge, which is in the window too.
        return [(position * stride - padding + k).clamp(0, side - 1) for k in range(size)]

    def pooled(image: Any, channel: Any, row: Any, column: Any) -> Any:
        cells = itertools.product(taps(row, sides[0]), taps(column, sides[1]))
        return functools.reduce(maximum, [y[image, channel, i, j] for i, j in cells])

    return _laid_out(compute((images, channels, height, width), pooled, "max_pool"), channels_last)
