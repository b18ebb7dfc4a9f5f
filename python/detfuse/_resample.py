"""Padding, resizing and sampling, as in `torch.nn.functional`. None needs a bounds check."""

from __future__ import annotations

from collections.abc import Sequence

from ._fuse import op
from ._tracing import apply
from ._types import Operand

__all__ = ["grid_sample", "interpolate", "pad"]


@op
def pad(
    input: Operand, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Operand:
    """`pad` holds (before, after) pairs from the last axis backwards; negative amounts crop.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    return apply("pad", input, pad, mode, value)


@op
def interpolate(
    input: Operand,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Operand:
    """Resizes the axes after the first two.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear" or "bicubic".
    """
    options = mode, align_corners, recompute_scale_factor, antialias
    return apply("interpolate", input, size, scale_factor, *options)


@op
def grid_sample(
    input: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Operand:
    """Samples [N, C, H, W] at the points of [N, Ho, Wo, 2], or the same in three dimensions.

    `mode` is "bilinear", "nearest" or "bicubic"; `padding_mode` "zeros", "border" or "reflection".
    """
    return apply("grid_sample", input, grid, mode, padding_mode, align_corners)
