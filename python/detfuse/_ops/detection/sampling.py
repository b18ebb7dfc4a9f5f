"""Ops that read maps and images at places which boxes, points or sizes give.

csrc/ops/detection/sampling.h has the full contracts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic

from detfuse._arrays.signatures import AnyArray, ArrayT, NamedTuple
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = ["Letterboxed", "deformable_attention", "letterbox", "ps_roi_align", "roi_pool"]


class Letterboxed(NamedTuple, Generic[ArrayT]):
    """A batch, and where each image lies in it."""

    images: ArrayT
    """[N, height, width, C], of the images' type."""
    ratios: ArrayT
    """[N, 2]: each image's new size over its own, in x and y. float32, unless it is float64."""
    padding: ArrayT
    """[N, 2], of the same type: the column and the row at which each image starts."""


@op
def roi_pool(
    input: ArrayT,
    boxes: AnyArray | Sequence[AnyArray],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> ArrayT:
    """`torchvision.ops.roi_pool`: [N, C, H, W] gives [K, C, *output_size], each bin's maximum.

    `boxes` is [K, 5] with the image index first, or a list of one [Ki, 4] for each image. NaN in
    `input` is skipped, and an empty bin gives 0. A box that is not finite gives NaN.
    """
    return apply("roi_pool", input, boxes, output_size, spatial_scale)


@op
def ps_roi_align(
    input: ArrayT,
    boxes: AnyArray | Sequence[AnyArray],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> ArrayT:
    """`torchvision.ops.ps_roi_align`: [N, C * PH * PW, H, W] gives [K, C, PH, PW].

    It is an aligned `roi_align` to `output_size` (PH, PW), in which element (c, i, j) reads channel
    `(c * PH + i) * PW + j`. `boxes` is [K, 5], or a list of one [Ki, 4] for each image.
    """
    return apply("ps_roi_align", input, boxes, output_size, spatial_scale, sampling_ratio)


@op
def deformable_attention(
    value: ArrayT,
    spatial_shapes: AnyArray,
    level_start_index: AnyArray,
    sampling_locations: AnyArray,
    attention_weights: AnyArray,
) -> ArrayT:
    """mmcv's multi-scale deformable attention: weighted bilinear samples, as [B, Q, M * D].

    `value` [B, S, M, D] holds the maps of L levels, row by row. Level l has the (height, width) in
    row l of `spatial_shapes` [L, 2], and starts at `level_start_index[l]`; one that does not lie
    within S raises `BoundsError`. `sampling_locations` [B, Q, M, L, P, 2] are (x, y), where 0..1
    spans a map, and `attention_weights` is [B, Q, M, L, P]. Outside a map, and at a location that
    is not finite, a sample is 0.
    """
    tables = spatial_shapes, level_start_index
    return apply("deformable_attention", value, *tables, sampling_locations, attention_weights)


@op
def letterbox(
    images: Sequence[ArrayT],
    new_shape: int | Sequence[int] = (640, 640),
    color: float | Sequence[float] = (114, 114, 114),
    auto: bool = False,
    scale_fill: bool = False,
    scaleup: bool = True,
    stride: int = 32,
) -> Letterboxed[ArrayT]:
    """YOLO's letterbox for a list of images [Hi, Wi, C]: one batch [N, *new_shape, C].

    Each image is scaled bilinearly to fit, keeping its aspect, and centred on `color`, which has an
    entry for each channel. A point p of image n goes to `p * ratios[n] + padding[n]`.

    With `auto`, a batch whose images all have one size leaves whole multiples of `stride` unpadded.
    Otherwise `scale_fill` stretches each image to `new_shape`. Without `scaleup`, none grows.
    """
    options = color, auto, scale_fill, scaleup, stride
    return Letterboxed(*apply("letterbox", images, new_shape, *options))
