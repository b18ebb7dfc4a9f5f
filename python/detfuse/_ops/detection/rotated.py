"""detectron2's ops on rotated boxes.

A box is (centre x, centre y, width, height, angle). The angle is in degrees, anticlockwise on an
image whose y points down.
"""

from __future__ import annotations

from collections.abc import Sequence

from detfuse._arrays.signatures import AnyArray, ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = ["batched_nms_rotated", "box_iou_rotated", "nms_rotated", "roi_align_rotated"]


@op
def roi_align_rotated(
    input: ArrayT,
    boxes: AnyArray | Sequence[AnyArray],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
) -> ArrayT:
    """detectron2's `ROIAlignRotated`: [N, C, H, W] gives [K, C, *output_size].

    `boxes` is [K, 6], of (image, cx, cy, w, h, degrees), or a list of one [Ki, 5] for each image,
    which needs no wait for the GPU. It is always aligned, and a `sampling_ratio` of 0 is adaptive.

    Gradient:
        It goes to `input`. The boxes and the scale get none.

    Differences from detectron2:
        - An image index that is out of range raises `BoundsError`.
        - A box that is not finite gives NaN, and sends no gradient.
        - An adaptive box skips its samples that are off the map, so a huge box is not slow.
    """
    return apply("roi_align_rotated", input, boxes, output_size, spatial_scale, sampling_ratio)


@op
def box_iou_rotated(a: ArrayT, b: ArrayLike) -> ArrayT:
    """The IoUs [N, M] of `a` [N, 5] and `b` [M, 5], whose rows are (cx, cy, w, h, degrees).

    It builds no polygon: it clamps one box's outline into the other box, and integrates along the
    edges. The result is therefore in 0..1 for all finite boxes, and exact at right angles. A box
    whose area is not positive overlaps nothing.

    Gradient:
        It goes to both, so `1 - box_iou_rotated(a, b)` serves as a loss. Edges that coincide count
        half each, and a pair that does not overlap, or whose IoU is NaN, gives 0. The second
        derivative is right too, but takes minutes to compile.

    Differences from detectron2:
        - A box that is not finite gives NaN.
        - A box whose area is below 1e-14 has its true IoU.
        - Boxes whose sides nearly coincide are within rounding of the float64 result. In float32,
          detectron2 may lose a corner of their overlap.
    """
    return apply("box_iou_rotated", a, b)


@op
def nms_rotated(
    boxes: ArrayT, scores: ArrayLike, iou_threshold: float, max_output: int | None = None
) -> ArrayT:
    """`nms` for `boxes` [N, 5], of (cx, cy, w, h, degrees): the kept indices, best first.

    Differences from detectron2:
        - A box whose IoU equals the threshold is kept, as in its CUDA op. Its CPU op removes the
          box.
        - Among equal scores, the lower index goes first. A box that is not finite is not kept.
    """
    return apply("nms_rotated", boxes, scores, iou_threshold, max_output)


@op
def batched_nms_rotated(
    boxes: ArrayT,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    max_output: int | None = None,
) -> ArrayT:
    """`nms_rotated` of `boxes` [N, 5], where each removes only those of its class in `idxs` [N].

    Differences from detectron2:
        Classes are compared. detectron2 shifts the boxes apart instead, which rounds them.
    """
    return apply("batched_nms_rotated", boxes, scores, idxs, iou_threshold, max_output)
