"""detectron2's losses, each with the tallies from which its scalars in `EventStorage` are made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..shared.anchors import encode_boxes
from ..shared.box_head import ProposalSample, of_class
from ..shared.masks import mask_loss, mask_targets
from ..shared.padding import Layout
from ..shared.proposals import AnchorSample, objectness_loss, positive_deltas
from ..shared.rows import is_filled, picked, wide

BOX_LOSSES = "smooth_l1", "giou", "diou", "ciou"


class BoxLoss(NamedTuple):
    kind: str
    beta: float
    weights: Sequence[float]
    max_log_growth: float


def _box_loss(
    moves: Operand, origins: Operand, objects: Operand, is_positive: Operand, how: BoxLoss
) -> Operand:
    """Its sum over the positives. The first three are [B, S, 4]."""
    unit = (df.arange(4) // 2).to(origins.dtype)  # Gives the others a finite loss and gradient.
    origins, objects = (df.where(is_positive[:, :, None], x, unit) for x in (origins, objects))
    if how.kind == "smooth_l1":
        wanted = encode_boxes(objects, origins, how.weights).to(moves.dtype)
        each = df.smooth_l1_loss(moves, wanted, reduction="none", beta=how.beta).sum(2)
    else:
        boxes = df.ops.decode_boxes(moves.float(), origins, how.weights, how.max_log_growth)
        each = {
            "giou": df.ops.generalized_box_iou_loss,
            "diou": df.ops.distance_box_iou_loss,
            "ciou": df.ops.complete_box_iou_loss,
        }[how.kind](boxes, objects)
    return df.where(is_positive, each, 0).sum()


def _tallies(*items: Operand) -> Operand:
    return df.stack([item.long().sum() for item in items])


@df.fuse
def anchor_losses(
    logits: Sequence[Operand],
    deltas: Sequence[Operand],
    anchors: Operand,
    sample: AnchorSample,
    how: BoxLoss,
    factors: Sequence[float],
) -> tuple[Operand, Operand, Operand]:
    """Those of objectness and of the boxes, times `factors`. It tallies positives and negatives."""
    positions, positives, counts = sample.chosen
    origins = picked(anchors.expand(positions.shape[0], -1, -1), positions)
    moves = positive_deltas(deltas, sample.chosen)
    boxes = _box_loss(moves, origins, sample.targets, is_filled(positives, moves.shape[1]), how)
    objectness = objectness_loss(logits, sample.chosen)
    return objectness * factors[0], boxes * factors[1], _tallies(positives, counts - positives)


def _classes_of(labels: Operand, is_agnostic: bool) -> Operand:
    """A head's channel for each positive, and -1 for all others. Label 0 is the background."""
    return (labels.clamp(max=1) if is_agnostic else labels) - 1


@df.fuse
def box_losses(
    logits: Operand,
    deltas: Operand,
    layout: Layout,
    sample: ProposalSample,
    is_agnostic: bool,
    how: BoxLoss,
    factors: Sequence[float],
) -> tuple[Operand, Operand, Operand]:
    """Those of the classes and of the boxes, for a head's [R, K + 1] and [R, 4 K] or [R, 4].

    It tallies rows, positives, right rows, right positives, and positives taken for background.
    """
    labels, filled, background = layout.fitted(sample.labels), layout.filled(), logits.shape[1] - 1
    is_positive = labels > 0
    classes = df.where(is_positive, labels - 1, background)
    scores = wide(layout.by_image(logits))
    surprise = df.where(filled, -of_class(scores.log_softmax(2), classes), 0).sum()

    moves = wide(layout.by_image(deltas)).unflatten(2, (-1, 4))
    moves = of_class(moves, _classes_of(labels, is_agnostic))
    origins, objects = layout.fitted(sample.rows.boxes), layout.fitted(sample.targets)
    boxes = _box_loss(moves, origins, objects, is_positive, how)

    guesses = scores.argmax(2)
    is_right, is_missed = filled & (guesses == classes), is_positive & (guesses == background)
    tallies = _tallies(filled, is_positive, is_right, is_right & is_positive, is_missed)
    total = layout.counts.sum().clamp(min=1)
    return surprise / total * factors[0], boxes / total * factors[1], tallies


@df.fuse
def cropped_masks(
    masks: Sequence[Operand], boxes: Operand, objects: Operand, layout: Layout, side: int
) -> Operand:
    """bool [B, slots, side, side], as `BitMasks.crop_and_resize` gives them."""
    return mask_targets(masks, boxes, objects, layout, side, True, None) >= 0.5


@df.fuse
def mask_losses(
    logits: Operand,
    layout: Layout,
    labels: Operand,
    wanted: Operand,
    is_agnostic: bool,
    factor: float,
) -> tuple[Operand, Operand]:
    """For a head's [R, K, M, M], and `wanted` as [B, slots, M, M] or [R, M, M].

    It tallies cells, those that are to be set, and those that are wrongly set and wrongly clear.
    """
    if wanted.ndim == 3:
        wanted = layout.by_image(wanted.float()) > 0
    classes = _classes_of(labels, is_agnostic)
    is_set = of_class(layout.by_image(logits), layout.fitted(classes)) > 0
    cells = layout.counts.long() * (logits.shape[2] * logits.shape[3])
    wanted = wanted & layout.filled()[:, :, None, None]
    tallies = _tallies(cells, wanted, is_set & ~wanted, wanted & ~is_set)
    return mask_loss(logits, layout, classes, wanted) * factor, tallies
