"""Padding, resizing and sampling, as in `torch.nn.functional`. None needs a bounds check."""

from __future__ import annotations

from collections.abc import Sequence

from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = ["affine_grid", "grid_sample", "interpolate", "pad"]


@op
def pad(
    input: ArrayT, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> ArrayT:
    """[..., H, W] with `pad` (l, r, t, b) gives [..., t + H + b, l + W + r].

    `pad` holds any number of (before, after) pairs from the last axis backwards; negative amounts
    crop. `mode` is "constant", "reflect", "replicate" or "circular".

    Differences from PyTorch:
        - Every mode works on any number of axes.
        - It may crop past the far end of an axis and pad it back, or leave nothing. "circular"
          refuses to wrap more than is left.
    """
    return apply("pad", input, pad, mode, value)


@op
def interpolate(
    input: ArrayT,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> ArrayT:
    """Resizes the axes after the first two: [N, C, H, W] gives [N, C, *size].

    With `scale_factor` instead, each of them is scaled and rounded down. `mode` is "nearest",
    "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".

    Differences from PyTorch:
        - `interpolate` of uint8 blends in float32 and then rounds, for "bicubic" after each axis.
          PyTorch's CPU op uses fixed point. int8, int16 and uint16 work in the same way.
        - With "nearest" and a `scale_factor`, the step is `1 / scale_factor` unless no size
          changes. PyTorch's CPU op has a step that depends on the result's size.
    """
    options = mode, align_corners, recompute_scale_factor, antialias
    return apply("interpolate", input, size, scale_factor, *options)


@op
def grid_sample(
    input: ArrayT,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> ArrayT:
    """Samples [N, C, H, W] at the (x, y) of `grid` [N, Ho, Wo, 2], and gives [N, C, Ho, Wo].

    It does the same in three dimensions. `mode` is "bilinear", "nearest" or "bicubic", and
    `padding_mode` "zeros", "border" or "reflection".

    Gradient:
        It goes to `input` and `grid`. A coordinate on or past a "border" or "reflection" edge gets
        0.
    """
    return apply("grid_sample", input, grid, mode, padding_mode, align_corners)


@op
def affine_grid(theta: ArrayT, size: Sequence[int], align_corners: bool | None = None) -> ArrayT:
    """`theta` [N, 2, 3] and `size` (N, C, H, W) give a grid [N, H, W, 2] for `grid_sample`.

    It does the same in three dimensions.

    Differences from PyTorch:
        Under autocast, the result keeps the type of `theta`.
    """
    return apply("affine_grid", theta, size, align_corners)
