"""Which object each anchor or proposal is to find. All of this runs inside fused functions."""

from __future__ import annotations

import math
from typing import NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from .rows import is_filled

BACKGROUND = -1
IGNORED = -2
"""What `match` gives in place of an object's number."""


class Objects(NamedTuple):
    """The ground truth of a batch. It has at least one slot."""

    boxes: Operand
    """[B, G, 4]."""
    labels: Operand
    """[B, G]."""
    counts: Operand


class Matching(NamedTuple):
    """A box whose best IoU is below `low` is background. From there to `high`, it is ignored."""

    low: float
    high: float
    keeps_best: bool = False
    """Whether the boxes that overlap some object most are matched, whatever their IoU."""


def overlaps(objects: Objects, boxes: Operand) -> Operand:
    """The IoUs [B, G, N] with `boxes` [B, N, 4]. An empty slot has -inf."""
    iou = df.ops.box_iou(objects.boxes.to(boxes.dtype), boxes)
    return df.where(is_filled(objects.counts, iou.shape[1])[:, :, None], iou, -math.inf)


def match(iou: Operand, matching: Matching) -> Operand:
    """From `overlaps`, int64 [B, N]: an object's number, `BACKGROUND` or `IGNORED`."""
    best, number = iou.max(1)
    matches = df.where(best < matching.high, IGNORED, number)
    matches = df.where(best < matching.low, BACKGROUND, matches)
    if not matching.keeps_best:
        return matches
    is_best = (iou == iou.amax(2, keepdim=True)) & (iou > -math.inf)
    return df.where(is_best.any(1), number, matches)
