"""A region proposal network: its proposals, its sample of anchors, and its losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse._tracing.tracer import apply

from .anchors import by_anchor, encode_boxes
from .matching import BACKGROUND, IGNORED, Matching, Objects, match, overlaps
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
    """[B, S, 4]: the deltas that the positives are to give, or with no weights, their objects."""


@df.fuse
def sample_anchors(
    anchors: Operand,
    objects: Objects,
    keys: Operand,
    matching: Matching,
    sampling: Sampling,
    weights: Sequence[float] | None,
    allowed: Operand | None = None,
) -> AnchorSample:
    """`anchors` is [1, N, 4] or [B, N, 4]. Only those that are `allowed` [B, N] are drawn."""
    anchors = anchors.expand(objects.boxes.shape[0], -1, -1)
    matches = match(overlaps(objects, anchors), matching)
    if allowed is not None:
        matches = df.where(allowed, matches, IGNORED)
    chosen = sample(matches >= 0, matches == BACKGROUND, keys, sampling)
    found = picked(objects.boxes.to(anchors.dtype), picked(matches, chosen.positions, -1))
    origins = picked(anchors, chosen.positions)
    targets = found if weights is None else encode_boxes(found, origins, weights)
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
    moves = positive_deltas(deltas, anchors.chosen)
    box_loss = df.smooth_l1_loss(moves, anchors.targets, reduction="sum", beta=beta)
    total = anchors.chosen.counts.sum() if divisor is None else divisor
    return objectness_loss(logits, anchors.chosen) / total, box_loss / total


def objectness_loss(logits: Sequence[Operand], chosen: Sample) -> Operand:
    """Inside a fused function: its sum over the sample."""
    scores = wide(picked(by_anchor(logits, 1), chosen.positions))[:, :, 0]
    wanted = is_filled(chosen.positives, scores.shape[1]).to(scores.dtype)
    each = df.binary_cross_entropy_with_logits(scores, wanted, reduction="none")
    return df.where(chosen.positions >= 0, each, 0).sum()


def positive_deltas(deltas: Sequence[Operand], chosen: Sample) -> Operand:
    """Inside a fused function: [B, S, 4], with zeros for all but the positives."""
    is_positive = is_filled(chosen.positives, chosen.positions.shape[1])
    return wide(picked(by_anchor(deltas, 4), df.where(is_positive, chosen.positions, -1)))
