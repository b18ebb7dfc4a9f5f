"""Ops on boxes, masks and lanes. csrc/ops/detection/detection.h has the full contracts.

Suppression is greedy, by falling score, and the lower index goes first among equal scores. A box
with a NaN score, or a corner that is not finite, is not kept and removes none. Indices and labels
are int64, and counts int32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias

from detfuse._arrays.dtypes import Operand
from detfuse._arrays.signatures import AnyArray, ArrayLike, ArrayT, NamedTuple
from detfuse._calls.fused import op
from detfuse._ops.tensor.creation import tensor
from detfuse._ops.tensor.primitives import KeptPositions
from detfuse._tracing.tracer import apply, numbers

__all__ = [
    "Detections", "KeptLanes", "Proposals", "batched_nms", "boxes_to_rois",
    "clip_boxes_to_image", "decode_boxes", "detect_nms", "filter_proposals", "generate_proposals",
    "lane_anchor_features", "lane_nms", "multiscale_roi_align", "nms", "paste_masks",
    "postprocess_detections", "roi_align",
]  # fmt: skip

ImageSizes: TypeAlias = AnyArray | Sequence[Sequence[int]]
"""A [B, 2] tensor, or a list of (height, width) pairs, whose length is then fixed in the trace."""


class Detections(NamedTuple, Generic[ArrayT]):
    """What is left of each image's boxes after NMS, best first."""

    boxes: ArrayT
    scores: ArrayT
    labels: ArrayT
    counts: ArrayT
    """[B]: how many each image has."""


class Proposals(NamedTuple, Generic[ArrayT]):
    """The rows of all images, end to end."""

    boxes: ArrayT
    scores: ArrayT
    counts: ArrayT
    """[B]: how many rows each image has."""


class KeptLanes(NamedTuple, Generic[ArrayT]):
    """What `lane_nms` keeps of a batch."""

    indices: ArrayT
    """[B, top_k], padded with -1."""
    counts: ArrayT


def _image_sizes(sizes: ImageSizes) -> Operand:
    return tensor(list(sizes)) if isinstance(sizes, list | tuple) else sizes


@op
def roi_align(
    input: ArrayT,
    boxes: AnyArray | Sequence[AnyArray],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> ArrayT:
    """`torchvision.ops.roi_align`: [N, C, H, W] gives [K, C, *output_size].

    `boxes` is [K, 5] with the image index first, a list of one [Ki, 4] for each image, or
    [N, L, 4]. The last two need no run-time bounds check, and so no wait for the GPU. A box that is
    not finite gives NaN.
    """
    return apply("roi_align", input, boxes, output_size, spatial_scale, sampling_ratio, aligned)


@op
def multiscale_roi_align(
    features: Sequence[ArrayT],
    boxes: AnyArray | Sequence[AnyArray],
    output_size: int | Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    level_rule: str = "detectron2",
) -> ArrayT:
    """detectron2's `ROIPooler`: `roi_align` from the level of a pyramid that suits each box's area.

    `features` has one [N, C, Hi, Wi] for each level, `boxes` is as for `roi_align`, and the result
    is [K, C, *output_size]. `scales` are powers of two, each half of the one before. A box of side
    `canonical_scale` reads the level of scale `2 ** -canonical_level`. `level_rule` is "detectron2"
    or "torchvision": they differ for a box just short of a level.
    """
    # A traced list has a free length. Iterating over it fixes the number of levels in the trace.
    levels = list(features) if isinstance(features, list) else features
    options = sampling_ratio, aligned, canonical_scale, canonical_level, level_rule
    return apply("multiscale_roi_align", levels, boxes, output_size, scales, *options)


@op
def lane_anchor_features(features: ArrayT, columns: ArrayLike) -> ArrayT:
    """LaneATT's anchor pooling: [B, C, Hf, W] and integers [A, H] give [B, A, C, H, 1].

    `out[b, a, c, h, 0]` is `features[b, c, h, min(u, W - 1)]` for `u = columns[a, h]`, or 0 unless
    `0 <= u <= W`.
    """
    return apply("lane_anchor_features", features, columns)


@op
def decode_boxes(
    deltas: ArrayT,
    boxes: ArrayLike,
    weights: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    max_log_growth: float = math.log(1000 / 16),
) -> ArrayT:
    """torchvision's `BoxCoder`: moves `boxes` by `deltas`. Both are [..., 4], and broadcast."""
    return apply("decode_boxes", deltas, boxes, numbers("weights", weights), max_log_growth)


@op
def clip_boxes_to_image(boxes: ArrayT, size: Sequence[int]) -> ArrayT:
    """`torchvision.ops.clip_boxes_to_image`: clamps [..., 4] to `size`, (height, width)."""
    return apply("clip_boxes_to_image", boxes, numbers("size", size))


@op
def boxes_to_rois(boxes: ArrayT, counts: ArrayLike) -> ArrayT:
    """`roi_align`'s [R, 5] form of `boxes` [R, 4], of which image i has the next `counts[i]`."""
    return apply("boxes_to_rois", boxes, counts)


@op
def nms(
    boxes: ArrayT, scores: ArrayLike, iou_threshold: float, max_output: int | None = None
) -> ArrayT:
    """`torchvision.ops.nms`: `boxes` [N, 4] and `scores` [N] give the kept indices [K].

    The best comes first. It stops after `max_output` of them.
    """
    return apply("nms", boxes, scores, iou_threshold, max_output)


@op
def batched_nms(
    boxes: AnyArray,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    max_output: int | None = None,
) -> Any:
    """`torchvision.ops.batched_nms`: `boxes` [N, 4] and `scores` [N] give the kept indices [K].

    A box removes only those of its own class in `idxs` [N]. A batch of all three gives
    `KeptPositions`, which are padded with -1, so that call never waits for the GPU.
    """
    if getattr(boxes, "ndim", None) == 3:
        options = iou_threshold, max_output
        return KeptPositions(*apply("batched_nms_of_images", boxes, scores, idxs, *options))
    return apply("batched_nms", boxes, scores, idxs, iou_threshold, max_output)


@op
def detect_nms(
    boxes: ArrayT,
    scores: ArrayLike,
    score_threshold: float,
    iou_threshold: float,
    pre_top_k: int,
    max_output: int,
) -> Detections[ArrayT]:
    """The end of a one-stage detector, for `boxes` [B, N, 4] and `scores` [B, N, C].

    Of each image's pairs of a box and a class that score above `score_threshold`, the best
    `pre_top_k` go through NMS by class. Results are [B, max_output, ...], padded with zeros and the
    label -1, so a call never waits for the GPU.
    """
    limits = score_threshold, iou_threshold, pre_top_k, max_output
    return Detections(*apply("detect_nms", boxes, scores, *limits))


@op
def generate_proposals(
    scores: ArrayT,
    bbox_deltas: ArrayLike,
    img_size: ImageSizes,
    anchors: ArrayLike,
    variances: ArrayLike,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = True,
) -> Proposals[ArrayT]:
    """Paddle's op: boxes [R, 4], scores [R, 1], and counts, or None without `return_rois_num`.

    `scores` is [B, A, H, W] and `bbox_deltas` [B, 4 A, H, W]. `anchors` and `variances` are
    [H, W, A, 4] or [H W A, 4]. `eta` must be at least 1. No gradient passes.
    """
    tensors = scores, bbox_deltas, _image_sizes(img_size), anchors, variances
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    result = Proposals(*apply("generate_proposals", *tensors, *options))
    return result if return_rois_num else result._replace(counts=None)


@op
def filter_proposals(
    proposals: ArrayT,
    objectness: ArrayLike,
    image_shapes: ImageSizes,
    num_anchors_per_level: Sequence[int],
    pre_nms_top_n: int = 1000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.7,
    score_thresh: float = 0.0,
    min_size: float = 1e-3,
) -> Proposals[ArrayT]:
    """torchvision's RPN filter, for `proposals` [B, A, 4] and their logits `objectness` [B, A].

    It gives boxes [R, 4] and probabilities [R]. `pre_nms_top_n` is for each level. As in
    torchvision, no gradient reaches `objectness`.
    """
    levels = numbers("num_anchors_per_level", num_anchors_per_level)
    inputs = proposals, objectness, _image_sizes(image_shapes), levels
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, score_thresh, min_size
    return Proposals(*apply("filter_proposals", *inputs, *options))


@op
def postprocess_detections(
    class_logits: ArrayT,
    box_regression: ArrayLike,
    proposals: AnyArray | Sequence[AnyArray],
    image_shapes: ImageSizes,
    *,
    counts: ArrayLike | None = None,
    score_thresh: float = 0.05,
    nms_thresh: float = 0.5,
    detections_per_img: int = 100,
    weights: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
    min_size: float = 1e-2,
) -> Detections[ArrayT]:
    """The end of torchvision's box head: boxes [D, 4], scores [D] and labels [D], image by image.

    `class_logits` is [R, C] with the background first, and `box_regression` [R, 4 C]. `proposals`
    is a list of one [Ri, 4] for each image, or [R, 4] of which image i has the next `counts[i]`.
    It may also be [B, L, 4], of which image i has the first `counts[i]`: results are then
    [B, D, ...], with zeros past each count, and the call never waits for the GPU.
    """
    inputs = class_logits, box_regression, proposals, _image_sizes(image_shapes), counts
    options = score_thresh, nms_thresh, detections_per_img, numbers("weights", weights), min_size
    return Detections(*apply("postprocess_detections", *inputs, *options))


@op
def paste_masks(
    masks: ArrayT, boxes: ArrayLike, image_shape: Sequence[int], threshold: float = 0.5
) -> ArrayT:
    """detectron2's op: stretches each of `masks` [K, MH, MW] over its box, into bool [K, H, W].

    A negative `threshold` gives uint8 instead: 255 times the mask.
    """
    return apply("paste_masks", masks, boxes, numbers("image_shape", image_shape), threshold)


@op
def lane_nms(
    proposals: AnyArray,
    scores: ArrayLike,
    overlap: float,
    top_k: int,
    score_threshold: float | None = None,
) -> Any:
    """LaneATT's NMS: the kept indices [K] of `proposals` [N, 5 + S] with `scores` [N].

    A batch of both gives `KeptLanes`. A row holds two logits, start y, start x, length and S values
    of x. A kept lane removes those whose mean distance from it, over the rows that both cover, is
    below `overlap`.
    """
    kept = KeptLanes(*apply("lane_nms", proposals, scores, overlap, top_k, score_threshold))
    return kept if kept.counts.ndim else kept.indices
