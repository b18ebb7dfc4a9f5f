"""Ops on boxes, masks and lanes.

Boxes come back in float32, or in float64 if a box, a delta or a variance is. Indices and labels are
int64, and counts are int32. Thresholds, limits and the numbers of boxes and images may change from
call to call with no compilation, and a batch takes the same launches as one image. Every op that
suppresses boxes follows the rules of `nms`.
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
    """`torchvision.ops.roi_align`: pools each box from [N, C, H, W], into [K, C, *output_size].

    `boxes` is [K, 5] with the image index first, a list of one [Ki, 4] for each image, or
    [N, L, 4]. The last two forms need no run-time bounds check, and so no wait for the GPU. A
    `sampling_ratio` that is not positive is adaptive: each bin takes about one sample for each cell
    that it covers.

    Gradient:
        It goes to `input`, and has a second derivative too. As in torchvision, the boxes and the
        scale get none, which keeps a later stage's loss from training the proposals. A box that is
        not finite sends none.

    Differences from torchvision:
        - An image index that is out of range or NaN raises `BoundsError`, and fewer box lists than
          images raise `ShapeError`.
        - A box with a NaN or infinite corner gives NaN.
        - A map with an empty axis gives zeros. So does an aligned, adaptive box that is inverted on
          one axis, as in torchvision's CUDA op.
        - An adaptive box skips its samples that are off the map, so a huge box is not slow. Past
          2^24 samples along a bin it gives 0.
        - Features and boxes may differ in type. The result has the features' type.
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
    is [K, C, *output_size]. `scales` are powers of two, each half of the one before.

    A box reads level `floor(canonical_level + log2(sqrt(area) / canonical_scale + 1e-8))`, clamped
    to the pyramid, where level l has the scale `2 ** -l`. With `level_rule="torchvision"`, 1e-6 is
    added after the logarithm instead. With several levels, a box of negative area gives zeros.

    Gradient:
        It goes to `features`, as in `roi_align`.

    Differences from detectron2:
        Besides those of `roi_align`, the level is found by comparing with thresholds and not by
        `log2`. That matters only for a box whose size is within rounding of a threshold.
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
    """torchvision's `BoxCoder.decode`: moves `boxes` by `deltas`.

    Both are [..., 4], and they broadcast. For deltas by class, pass [K, C, 4] and `boxes[:, None]`.

    Gradient:
        It goes to both. A delta that is at or past `max_log_growth` gets 0.
    """
    return apply("decode_boxes", deltas, boxes, numbers("weights", weights), max_log_growth)


@op
def clip_boxes_to_image(boxes: ArrayT, size: Sequence[int]) -> ArrayT:
    """`torchvision.ops.clip_boxes_to_image`: clamps [..., 4] to `size`, (height, width).

    Integer boxes stay integers.

    Gradient:
        A corner that is at or past a bound gets 0. A size that is a tensor gets the gradient there.
    """
    return apply("clip_boxes_to_image", boxes, numbers("size", size))


@op
def boxes_to_rois(boxes: ArrayT, counts: ArrayLike) -> ArrayT:
    """`roi_align`'s [R, 5] form of `boxes` [R, 4], of which image i has the next `counts[i]`.

    Rows past the sum of `counts` go to the last image. A count that is negative, or that runs past
    the last row, raises `BoundsError`.
    """
    return apply("boxes_to_rois", boxes, counts)


@op
def nms(
    boxes: ArrayT, scores: ArrayLike, iou_threshold: float, max_output: int | None = None
) -> ArrayT:
    """`torchvision.ops.nms`: `boxes` [N, 4] and `scores` [N] give the kept indices [K], best first.

    Boxes are visited by falling score, and a kept box removes those whose IoU with it is above the
    threshold. It stops after `max_output` boxes. It takes O(N) memory, and tests each box against
    those that it has kept so far.

    Differences from torchvision:
        - Among equal scores, the lower index goes first, at every size and on every device.
        - A box with a NaN score, or with a corner that is not finite, is not kept and removes no
          other. Nor does it take a place in the top-k of the ops that have one.
        - The threshold is rounded to the type in which IoUs are computed, so an IoU of 3/10 is kept
          at 0.3. torchvision's CUDA op does the same, and its CPU op may remove the box.
        - Boxes whose areas overflow or underflow have their true IoU, and not NaN.
        - Half and integer boxes work. Half boxes are computed in float32.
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
    `positions` [B, max_output], padded with -1, and `counts` [B], so that call never waits.

    Differences from torchvision:
        Classes are compared. torchvision shifts the boxes by class instead, so that classes with
        negative coordinates may collide.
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

    Gradient:
        It goes back from the boxes and scores that are kept. Candidates that are not finite get 0.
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
    """Paddle's `generate_proposals`, as its GPU kernel computes it.

    `scores` is [B, A, H, W] and `bbox_deltas` is [B, 4 A, H, W]. `anchors` and `variances` are
    [H, W, A, 4] or [H W A, 4]. The result has boxes [R, 4] and scores [R, 1] for all images end to
    end, and counts, which are None without `return_rois_num`.

    For each image it takes the best `pre_nms_top_n` anchors, in (h, w, a) order among equals. It
    decodes and clips them, drops those with a side below `max(min_size, 1)`, runs NMS, and keeps
    `post_nms_top_n`. A limit that is not positive is no limit. An `nms_thresh` that is not positive
    turns off both NMS and `post_nms_top_n`. `pixel_offset` adds 1 to each side's length.

    Gradient:
        None passes, as in Paddle.

    Differences from Paddle:
        - An image with no proposal gets no rows, where Paddle gives one box of zeros.
        - Anchors that do not match the scores raise `ShapeError`.
        - `eta < 1` raises `ShapeError`. Paddle's GPU op refuses it too, and its CPU op adapts the
          threshold.
        - With `pixel_offset`, boxes that are less than a pixel apart have a positive IoU. Paddle's
          CPU op gives them 0.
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

    For each image it takes the best `pre_nms_top_n` of each level and clips them. It drops those
    with a side below `min_size` or a probability below `score_thresh`, runs NMS within each level,
    and keeps `post_nms_top_n`.

    Gradient:
        It goes from the boxes that are kept to `proposals`. As in torchvision, none reaches
        `objectness`.

    Differences from torchvision:
        It gives boxes [R, 4] and probabilities [R] for all images end to end, with counts, and not
        a list for each image.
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

    For each image it takes the softmax, drops the background, and keeps the scores above
    `score_thresh`. It decodes and clips their boxes, drops those with a side below `min_size`, runs
    NMS by class, and keeps `detections_per_img`.

    Gradient:
        It goes back from the boxes and scores that are kept. Candidates that are not finite get 0.

    Differences from torchvision:
        It gives the rows of all images end to end, with counts, and not a list for each image.
    """
    inputs = class_logits, box_regression, proposals, _image_sizes(image_shapes), counts
    options = score_thresh, nms_thresh, detections_per_img, numbers("weights", weights), min_size
    return Detections(*apply("postprocess_detections", *inputs, *options))


@op
def paste_masks(
    masks: ArrayT, boxes: ArrayLike, image_shape: Sequence[int], threshold: float = 0.5
) -> ArrayT:
    """detectron2's op: stretches each of `masks` [K, MH, MW] over its box, into bool [K, H, W].

    A mask is sampled bilinearly, with zeros outside it, and a pixel is set where the value is at
    least `threshold`. A negative `threshold` gives uint8 instead: 255 times the value.

    Differences from detectron2:
        - The result is always that of its whole-image path. Its CPU path cuts a mask off one pixel
          past its box, which shows at a low threshold.
        - The mask of a box that is empty or not finite counts as zeros.
        - With no masks, the result is still bool.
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

    A row holds two logits, start y, start x, length and S values of x. The lane covers `length`
    rows, from row `round((S - 1) * start_y)`. A kept lane removes those whose mean distance from
    it, over the rows that both cover, is below `overlap`. Only scores above `score_threshold` take
    part. A batch of proposals and scores gives `KeptLanes`.

    Differences from LaneATT:
        - It gives only the kept indices, with no padding, count or parents.
        - A lane that starts above row 0 is compared from row 0.
        - A lane is not kept if its start, its length or its x in a covered row is not finite.
    """
    kept = KeptLanes(*apply("lane_nms", proposals, scores, overlap, top_k, score_threshold))
    return kept if kept.counts.ndim else kept.indices
