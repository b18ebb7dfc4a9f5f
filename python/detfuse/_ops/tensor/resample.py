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
    """
    return apply("grid_sample", input, grid, mode, padding_mode, align_corners)


@op
def affine_grid(theta: ArrayT, size: Sequence[int], align_corners: bool | None = None) -> ArrayT:
    """`theta` [N, 2, 3] and `size` (N, C, H, W) give a grid [N, H, W, 2] for `grid_sample`.

    It does the same in three dimensions.
    """
    return apply("affine_grid", theta, size, align_corners)
