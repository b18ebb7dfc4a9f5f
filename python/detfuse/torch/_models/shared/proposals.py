"""A region proposal network: its proposals, its sample of anchors, and its losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import detfuse as df

from ...._tracing import apply
from ...._types import Operand
from .anchors import by_anchor, encode_boxes
from .matching import BACKGROUND, Matching, Objects, match, overlaps
from .rows import Rows, is_filled, picked, wide
from .sampling import Sample, Sampling, sample


class Filter(NamedTuple):
    """The settings of `ops.filter_proposals`."""

    pre_nms_top_n: int
    post_nms_top_n: int
    nms_thresh: float
    score_thresh: float
    min_size: float


@df.fuse
def propose(
    logits: Sequence[Operand],
    deltas: Sequence[Operand],
    anchors: Operand,
    sizes: Operand,
    weights: Sequence[float],
    max_log_growth: float,
    settings: Filter,
) -> Rows:
    """From a head's outputs for each level. `sizes` is [B, 2 or more], height and width first."""
    moves = wide(by_anchor(deltas, 4).detach())
    boxes = df.ops.decode_boxes(moves, anchors, weights, max_log_growth)
    levels = [level[0].numel() for level in logits]
    arguments = boxes, by_anchor(logits, 1)[:, :, 0].detach(), sizes[:, :2], levels
    kept, _, counts = apply("filter_proposals_padded", *arguments, *settings)
    return Rows(kept, counts)


class AnchorSample(NamedTuple):
    chosen: Sample
    targets: Operand
    """[B, S, 4]: the deltas that the positives are to give."""


@df.fuse
def sample_anchors(
    anchors: Operand,
    objects: Objects,
    keys: Operand,
    matching: Matching,
    sampling: Sampling,
    weights: Sequence[float],
) -> AnchorSample:
    """`anchors` is [1, N, 4] or [B, N, 4]."""
    anchors = anchors.expand(objects.boxes.shape[0], -1, -1)
    matches = match(overlaps(objects, anchors), matching)
    chosen = sample(matches >= 0, matches == BACKGROUND, keys, sampling)
    found = picked(objects.boxes.to(anchors.dtype), picked(matches, chosen.positions, -1))
    targets = encode_boxes(found, picked(anchors, chosen.positions), weights)
    is_positive = is_filled(chosen.positives, targets.shape[1])
    return AnchorSample(chosen, df.where(is_positive[:, :, None], targets, 0))


@df.fuse
def proposal_losses(
    logits: Sequence[Operand],
    deltas: Sequence[Operand],
    anchors: AnchorSample,
    beta: float,
    divisor: float | None = None,
) -> tuple[Operand, Operand]:
    """The losses of objectness and of the boxes, over `divisor` or else over the sample's size."""
    positions, positives, counts = anchors.chosen
    is_positive = is_filled(positives, positions.shape[1])
    scores = wide(picked(by_anchor(logits, 1), positions))[:, :, 0]
    each = df.binary_cross_entropy_with_logits(
        scores, is_positive.to(scores.dtype), reduction="none"
    )
    moves = wide(picked(by_anchor(deltas, 4), df.where(is_positive, positions, -1)))
    box_loss = df.smooth_l1_loss(moves, anchors.targets, reduction="sum", beta=beta)
    total = counts.sum() if divisor is None else divisor
    return df.where(positions >= 0, each, 0).sum() / total, box_loss / total
