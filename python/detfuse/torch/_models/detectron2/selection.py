"""Which proposals and detections detectron2 keeps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..shared import box_head, keypoints, masks
from ..shared.anchors import by_anchor
from ..shared.padding import Layout
from ..shared.rows import Found, Rows, is_filled, lookup, picked, scaled, wide


class Filter(NamedTuple):
    """The settings of `find_top_rpn_proposals`, and of the decoding before it."""

    pre_nms_topk: int
    post_nms_topk: int
    nms_thresh: float
    min_box_size: float
    weights: Sequence[float]
    max_log_growth: float


class Proposals(NamedTuple):
    rows: Rows
    logits: Operand
    """[B, L]."""
    not_finite: Operand | None
    """int64 [1], if it was asked for: how many of the best anchors gave an infinity or NaN."""


def _clipped(boxes: Operand, sizes: Operand) -> Operand:
    """[B, L, 4], inside each image's height and width."""
    corner = sizes.flip(1).to(boxes.dtype)
    return df.minimum(boxes.clamp(min=0), df.cat([corner, corner], 1)[:, None])


def _is_larger(boxes: Operand, least: float) -> Operand:
    return (boxes[:, :, 2] - boxes[:, :, 0] > least) & (boxes[:, :, 3] - boxes[:, :, 1] > least)


def _best_of_each_level(logits: Sequence[Operand], limit: int) -> tuple[Operand, Operand]:
    """The anchors' numbers and logits, [B, levels, slots]. A small level's empty slots have -1."""
    rows, longest = [wide(by_anchor([level], 1)[:, :, 0]) for level in logits], 0
    for row in rows:
        longest = df.maximum(longest, row.shape[1])
    padded = [df.pad(row, (0, longest - row.shape[1]), value=-math.inf) for row in rows]
    best, places = df.stack(padded, 1).topk(df.minimum(limit, longest), 2)
    sizes = [row.shape[1] for row in rows]
    starts = df.tensor([0, *itertools.accumulate(sizes[:-1])])[:, None]
    return df.where(places < df.tensor(sizes)[:, None], starts + places, -1), best


@df.fuse
def propose(
    logits: Sequence[Operand],
    deltas: Sequence[Operand],
    anchors: Operand,
    sizes: Operand,
    how: Filter,
    checks: bool,
) -> Proposals:
    """Unlike torchvision's, this ranks by logits, and keeps only sides above `min_box_size`."""
    numbers, scores = _best_of_each_level(logits, how.pre_nms_topk)
    levels = df.arange(len(logits))[:, None].expand(numbers.shape).flatten(1)
    numbers, scores = numbers.flatten(1), scores.flatten(1)
    moves = picked(by_anchor(deltas, 4), numbers).float()
    origins = picked(anchors.expand(numbers.shape[0], -1, -1), numbers)
    whole = df.ops.decode_boxes(moves, origins, how.weights, how.max_log_growth)
    is_finite = whole.isfinite().all(2) & scores.isfinite()
    boxes = _clipped(whole, sizes[:, :2])
    is_usable = (numbers >= 0) & is_finite & _is_larger(boxes, how.min_box_size)
    merits = df.where(is_usable, scores, math.nan)
    kept, counts = df.ops.batched_nms(boxes, merits, levels, how.nms_thresh, how.post_nms_topk)
    faults = ((numbers >= 0) & ~is_finite).sum()[None] if checks else None
    return Proposals(Rows(picked(boxes, kept), counts), picked(scores, kept), faults)


@df.fuse
def detect(
    logits: Operand,
    deltas: Operand,
    layout: Layout,
    proposals: Operand,
    sizes: Operand,
    is_agnostic: bool,
    settings: box_head.Selection,
) -> box_head.Detections:
    """For a head's [R, K + 1], with the background last, and [R, 4 K] or [R, 4]."""
    moves = deltas.float().unflatten(1, (-1, 4))

    def move(row: Operand, label: Operand, field: Operand) -> Operand:
        return lookup(moves, (row, 0 if is_agnostic else label - 1, field))

    by_label = df.compute((*logits.shape, 4), move, "by_label")
    found = box_head.detect(logits.roll(1, 1), by_label, layout, proposals, sizes, settings)
    return found._replace(labels=(found.labels - 1).clamp(min=0))


@df.fuse
def mask_chances(logits: Operand, layout: Layout, classes: Operand, is_agnostic: bool) -> Operand:
    return masks.mask_chances(logits, layout, classes * (not is_agnostic), logits.dtype)


@df.fuse
def find_keypoints(logits: Operand, layout: Layout, boxes: Operand) -> tuple[Operand, Operand]:
    """[B, slots, P, 3] with x, y and a probability, and the heatmaps by image."""
    maps = layout.by_image(logits.detach())
    points, peaks = keypoints.find_keypoints(logits.detach(), layout, boxes.detach(), None)
    chances = (wide(maps) - peaks[:, :, :, None, None]).exp().sum((3, 4)).reciprocal()
    return df.cat([points[..., :2], chances[..., None]], 3).to(wide(maps).dtype), maps


@df.fuse
def fit(found: Any, sizes: Operand) -> Found:
    """`detector_postprocess` but for pasting: boxes are scaled and clipped, and empty ones go."""
    fields, counts = dict(found.fields), found.counts
    ratios = sizes[:, 2:4].flip(1).float() / sizes[:, :2].flip(1).float()
    boxes = fields["pred_boxes"] = _clipped(scaled(fields["pred_boxes"], ratios), sizes[:, 2:4])
    if "pred_keypoints" in fields:
        factors = df.pad(ratios, (0, 1), value=1)[:, None, None]
        fields["pred_keypoints"] = fields["pred_keypoints"] * factors
    stays = is_filled(counts, boxes.shape[1]) & _is_larger(boxes, 0)
    order, counts = (~stays).int().argsort(1), stays.sum(1).int()
    order = df.where(is_filled(counts, boxes.shape[1]), order, -1)
    return Found({name: picked(x, order) for name, x in fields.items()}, counts)
