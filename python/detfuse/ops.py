"""Detection ops. Boxes are (x1, y1, x2, y2), and sizes are (height, width).

Coordinates, areas and sums are never computed in a half type. Outputs have the features' type.
"""

from __future__ import annotations

from collections.abc import Sequence

from ._fuse import op
from ._tracing import apply
from ._types import Operand

__all__ = ["box_iou", "lane_anchor_features", "multiscale_roi_align", "roi_align"]


@op
def box_iou(boxes1: Operand, boxes2: Operand, fmt: str = "xyxy") -> Operand:
    """[N, 4] and [M, 4] give [N, M]. Boxes that do not overlap give 0, empty ones included.

    `fmt` is "xyxy", "xywh" or "cxcywh".
    """
    return apply("box_iou", boxes1, boxes2, fmt)


@op
def roi_align(
    input: Operand,
    boxes: Operand | Sequence[Operand],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Operand:
    """`torchvision.ops.roi_align`: [N, C, H, W] gives [K, C, *output_size].

    `boxes` is [K, 5] with the image index first, or a list of one [Ki, 4] for each image. The list
    needs no run-time bounds check, and so no wait for the GPU. A box that is not finite gives NaN.
    """
    return apply("roi_align", input, boxes, output_size, spatial_scale, sampling_ratio, aligned)


@op
def multiscale_roi_align(
    features: Sequence[Operand],
    boxes: Operand | Sequence[Operand],
    output_size: int | Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: float = 224,
    canonical_level: int = 4,
) -> Operand:
    """detectron2's `ROIPooler`: `roi_align` from the level of a pyramid that suits each box's area.

    `scales` are powers of two, each half of the one before. A box of side `canonical_scale` reads
    the level of scale `2 ** -canonical_level`.
    """
    levels = list(features) if isinstance(features, list) else features
    options = sampling_ratio, aligned, canonical_scale, canonical_level
    return apply("multiscale_roi_align", levels, boxes, output_size, scales, *options)


@op
def lane_anchor_features(features: Operand, columns: Operand) -> Operand:
    """LaneATT's anchor pooling: [B, C, Hf, W] and integers [A, H] give [B, A, C, H, 1].

    `out[b, a, c, h, 0]` is `features[b, c, h, min(u, W - 1)]` for `u = columns[a, h]`, or 0 unless
    `0 <= u <= W`.
    """
    return apply("lane_anchor_features", features, columns)
