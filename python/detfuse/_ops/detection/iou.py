"""Intersection over union, its refinements and their losses.

All follow torchvision, and their gradients go to both sets of boxes. Results are float32, or
float64 if a box is. Inside `fuse`, a table of pairs that is only reduced is never stored.

Unlike in torchvision, a ratio whose denominator is 0 counts as 0, so an empty box gives no NaN.
Areas and squared lengths that would overflow or underflow are scaled by a power of two, so they
give the true value.
"""

from __future__ import annotations

from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = [
    "box_iou", "complete_box_iou", "complete_box_iou_loss", "distance_box_iou",
    "distance_box_iou_loss", "generalized_box_iou", "generalized_box_iou_loss",
]  # fmt: skip


@op
def box_iou(boxes1: ArrayT, boxes2: ArrayLike, fmt: str = "xyxy") -> ArrayT:
    """[..., N, 4] and [..., M, 4] give [..., N, M]. Boxes that do not overlap give 0.

    `fmt` is "xyxy", "xywh" or "cxcywh".

    Gradient:
        It is shared where two edges coincide, and is 0 for a pair that does not overlap.
    """
    return apply("box_iou", boxes1, boxes2, fmt)


@op
def generalized_box_iou(boxes1: ArrayT, boxes2: ArrayLike) -> ArrayT:
    """GIoU: [..., N, 4] and [..., M, 4] give [..., N, M].

    It is the IoU, less the share of the enclosing box that neither box covers.

    Gradient:
        That share passes none where the enclosing box is so long and flat that its slope could
        overflow.
    """
    return apply("generalized_box_iou", boxes1, boxes2)


@op
def distance_box_iou(boxes1: ArrayT, boxes2: ArrayLike, eps: float = 1e-7) -> ArrayT:
    """DIoU: [..., N, 4] and [..., M, 4] give [..., N, M].

    It is the IoU, less the centres' squared distance over the enclosing box's squared diagonal.
    """
    return apply("distance_box_iou", boxes1, boxes2, eps)


@op
def complete_box_iou(boxes1: ArrayT, boxes2: ArrayLike, eps: float = 1e-7) -> ArrayT:
    """CIoU: [..., N, 4] and [..., M, 4] give [..., N, M].

    It is the DIoU, less a term for unlike aspects, whose weight passes no gradient.
    """
    return apply("complete_box_iou", boxes1, boxes2, eps)


@op
def generalized_box_iou_loss(
    boxes1: ArrayT, boxes2: ArrayLike, reduction: str = "none", eps: float = 1e-7
) -> ArrayT:
    """1 - GIoU, row by row: [..., 4] and [..., 4] broadcast, and give [...].

    A `reduction` of "sum" or "mean" gives one number, which is 0 for no boxes.
    """
    return apply("generalized_box_iou_loss", boxes1, boxes2, reduction, eps)


@op
def distance_box_iou_loss(
    boxes1: ArrayT, boxes2: ArrayLike, reduction: str = "none", eps: float = 1e-7
) -> ArrayT:
    """1 - DIoU, row by row: [..., 4] and [..., 4] broadcast, and give [...].

    A `reduction` of "sum" or "mean" gives one number, which is 0 for no boxes.
    """
    return apply("distance_box_iou_loss", boxes1, boxes2, reduction, eps)


@op
def complete_box_iou_loss(
    boxes1: ArrayT, boxes2: ArrayLike, reduction: str = "none", eps: float = 1e-7
) -> ArrayT:
    """1 - CIoU, row by row: [..., 4] and [..., 4] broadcast, and give [...].

    A `reduction` of "sum" or "mean" gives one number, which is 0 for no boxes.
    """
    return apply("complete_box_iou_loss", boxes1, boxes2, reduction, eps)
