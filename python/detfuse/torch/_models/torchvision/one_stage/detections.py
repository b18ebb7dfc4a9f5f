"""From a one-stage head's outputs to detections. All of this runs inside fused functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ...shared.box_head import Detections
from ...shared.rows import Rows, picked, scaled
from .outputs import Outputs


class Selection(NamedTuple):
    """A model's settings of these names."""

    score_thresh: float
    nms_thresh: float
    topk_candidates: int
    detections_per_img: int


class Frame(NamedTuple):
    """Where each image's boxes end up."""

    sizes: Operand
    """[B, 2]: the height and width to which they are clipped."""
    ratios: Operand | None
    """[B, 2]: what their x and y are then scaled by."""


class Candidates(NamedTuple):
    """The pairs of an anchor and a class that go through NMS. Each is [B, K]."""

    anchors: Operand
    labels: Operand
    scores: Operand
    """Those that are not above the threshold are there only to fill K."""


def _best(scores: Operand, settings: Selection) -> Operand:
    """The positions of the highest scores along the last axis. NaN counts as the lowest."""
    merits = df.where(scores > settings.score_thresh, scores.detach(), -math.inf)
    return merits.topk(df.minimum(settings.topk_candidates, scores.shape[-1])).indices


def best_of_each_level(
    outputs: Outputs, score: Callable[[Operand, Operand], Operand], settings: Selection
) -> Candidates:
    """`score` takes logits [B, K, any] and their anchors' numbers [B, K], and rises with a logit.

    A level's best k pairs lie among the k anchors whose best pairs are best. So the logits are
    read once, and only those of a few anchors are ranked.
    """
    levels, classes = outputs.levels(), outputs.classes
    greatest, longest = [], 0
    for level in levels:
        numbers = df.where(level.logits.isnan(), -math.inf, level.logits.detach())
        greatest.append(level.by_anchor(numbers.amax(level.class_axis)))
        longest = df.maximum(longest, level.anchors())
    images = greatest[0].shape[0]
    starts = df.tensor([level.start for level in levels])[:, None]
    counts = df.tensor([level.anchors() for level in levels])[:, None]

    def scores_at(logits: Operand, places: Operand) -> tuple[Operand, Operand]:
        """For `places` [B, levels, K] within levels: their anchors, and their scores by level."""
        anchors = df.where(places < counts, starts + places, -1).flatten(1)
        scores = score(picked(logits, anchors, math.nan), anchors)
        return anchors, scores.unflatten(1, places.shape[1:]).flatten(2)

    every = df.arange(longest).expand(images, len(levels), longest)
    places = _best(scores_at(df.cat(greatest, 1)[:, :, None], every)[1], settings)
    logits = outputs.rows(outputs.logits, classes)
    anchors, scores = scores_at(logits, places)
    pairs = _best(scores, settings)
    slots = (df.arange(len(levels))[:, None] * places.shape[2] + pairs // classes).flatten(1)
    chosen = scores.gather(2, pairs).flatten(1)
    return Candidates(picked(anchors, slots, -1), (pairs % classes).flatten(1), chosen)


def best_of_each_class(outputs: Outputs, settings: Selection) -> Candidates:
    """By their softmax, of which class 0 is the background."""
    scores = outputs.rows(outputs.logits, outputs.classes).softmax(2)[:, :, 1:].transpose(1, 2)
    anchors = _best(scores, settings)
    labels = (df.arange(scores.shape[1])[:, None] + 1).expand(anchors.shape)
    return Candidates(*(x.flatten(1) for x in (anchors, labels, scores.gather(2, anchors))))


def suppressed(
    candidates: Candidates, boxes: Operand, frame: Frame, settings: Selection
) -> Detections:
    """What NMS keeps of the candidates, whose `boxes` [B, K, 4] are not yet clipped."""
    far = frame.sizes[:, :2].flip(1).to(boxes.dtype)
    boxes = df.minimum(boxes.clamp(min=0), df.cat([far, far], 1)[:, None])
    _, labels, scores = candidates
    usable = df.where(scores > settings.score_thresh, scores, math.nan)
    limits = settings.nms_thresh, settings.detections_per_img
    kept, counts = df.ops.batched_nms(boxes, usable, labels, *limits)
    rows = Rows(scaled(picked(boxes, kept), frame.ratios), counts)
    return Detections(rows, picked(scores, kept), picked(labels, kept))
