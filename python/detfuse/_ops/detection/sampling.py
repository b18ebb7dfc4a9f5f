"""Ops that read maps and images at places which boxes, points or sizes give.

Each result has the type of what it reads. Coordinates and sums are in float32, or in float64 if an
input is, whatever the type of the features.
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

    `boxes` is [K, 5] with the image index first, or a list of one [Ki, 4] for each image, which
    needs no wait for the GPU. Corners are rounded to whole cells, with halves away from zero. An
    empty bin gives 0. NaN in `input` is skipped, and a bin of nothing but NaN and -inf gives the
    lowest float32. A map must have fewer than 2^31 cells.

    Gradient:
        It goes to `input`, at each bin's first maximum in row-major order.

    Differences from torchvision:
        - An image index that is out of range raises `BoundsError`.
        - A box that is not finite gives NaN, and sends no gradient. A huge box does not overflow.
        - In float64, a bin with nothing above the lowest float32 gives its true maximum, or the
          lowest float64.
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

    Gradient:
        It goes to `input`. The boxes and the scale get none.

    Differences from torchvision:
        Besides those of `roi_align`, an adaptive box with no width or height gives 0 and not NaN.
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
    """mmcv's multi-scale deformable attention: sums of weighted bilinear samples, as [B, Q, M * D].

    `value` [B, S, M, D] holds the maps of L levels, row by row, for M heads of D channels. S must
    be below 2^31. Level l has the (height, width) in row l of `spatial_shapes` [L, 2], and starts
    at `level_start_index[l]`. `sampling_locations` [B, Q, M, L, P, 2] are (x, y), where 0..1 spans
    a map, so the cell coordinate is `x * W - 0.5`. A map is 0 outside its edges.
    `attention_weights` [B, Q, M, L, P] are used as they are.

    The two tables of levels are data, so one compilation serves every image size, and each call
    checks them. On CUDA that costs a wait, unless checks are deferred or the fused function makes
    the tables from sizes with `df.tensor`.

    Gradient:
        It goes to `value`, the locations and the weights.

    Differences from mmcv:
        Only mmcv's CPU path has been compared. What is said of its CUDA kernel comes from its
        source.

        - A level that does not lie within `value` raises `BoundsError`.
        - Levels may have gaps or leave keys unused, as in its CUDA kernel.
        - A location that is not finite samples 0, as in its CUDA kernel, and sends no gradient.
        - Locations keep their type beside a half `value`.
        - There is no `im2col_step`, so any batch size works.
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

    Each image is scaled bilinearly to fit, keeping its aspect, and is centred on `color`. Its new
    size is rounded half to even. A point p of image n goes exactly to `p * ratios[n] + padding[n]`.
    The images all have one float type, or one integer type of 8 or 16 bits. Neither their number
    nor their sizes cause a compilation. For [C, H, W] tensors, pass `x.permute(1, 2, 0)`, which
    copies nothing.

    `color` has an entry for each channel, in the images' units: give `(114 / 255,) * 3` for floats
    in 0..1. With `auto`, a batch whose images all have one size leaves whole multiples of `stride`
    unpadded. Otherwise `scale_fill` stretches each image to `new_shape`. Without `scaleup`, no
    image grows.

    Gradient:
        It goes to float images.

    Differences from YOLO:
        - `auto` is off by default, so that a batch's shape does not depend on its images.
        - `ratios` and `padding` are those that the image really has. YOLO's are from before
          rounding, and can be off by a pixel.
        - Pixels are those of PyTorch's bilinear `interpolate`, and not OpenCV's. In uint8 they may
          differ by 1.
        - An image that is empty, or that scales to less than half a pixel, gives only `color`.
    """
    options = color, auto, scale_fill, scaleup, stride
    return Letterboxed(*apply("letterbox", images, new_shape, *options))
