"""detectron2's ops on rotated boxes. csrc/ops/detection/rotated.h has the full contracts.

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
    which needs no wait for the GPU. A box that is not finite gives NaN. Boxes get no gradient.
    """
    return apply("roi_align_rotated", input, boxes, output_size, spatial_scale, sampling_ratio)


@op
def box_iou_rotated(a: ArrayT, b: ArrayLike) -> ArrayT:
    """[N, 5] and [M, 5], of (cx, cy, w, h, degrees), give [N, M]. Gradients go to both.

    An empty box gives 0, and one that is not finite gives NaN.
    """
    return apply("box_iou_rotated", a, b)


@op
def nms_rotated(
    boxes: ArrayT, scores: ArrayLike, iou_threshold: float, max_output: int | None = None
) -> ArrayT:
    """`nms` for `boxes` [N, 5], of (cx, cy, w, h, degrees): the kept indices, best first."""
    return apply("nms_rotated", boxes, scores, iou_threshold, max_output)


@op
def batched_nms_rotated(
    boxes: ArrayT,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    max_output: int | None = None,
) -> ArrayT:
    """`nms_rotated` of `boxes` [N, 5], where each removes only those of its class in `idxs` [N]."""
    return apply("batched_nms_rotated", boxes, scores, idxs, iou_threshold, max_output)
