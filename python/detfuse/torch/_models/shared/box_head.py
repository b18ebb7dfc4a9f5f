"""The second stage of an R-CNN: its sample of proposals, its losses, and its detections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from .anchors import encode_boxes
from .matching import BACKGROUND, IGNORED, Matching, Objects, match, overlaps
from .padding import Layout
from .rows import Rows, is_filled, picked, wide
from .sampling import Sampling, sample


class ProposalSample(NamedTuple):
    """What the heads train on. The positives come first."""

    rows: Rows
    positives: Rows
    """The first slots of `rows`, as many as positives can fill."""
    objects: Operand
    """[B, S]: the number of each positive's object, and else -1."""
    labels: Operand
    """[B, S]: 0 for the background, and for padding."""
    targets: Operand
    """[B, S, 4]: the deltas that the positives are to give, or with no weights, their objects."""


@df.fuse
def sample_proposals(
    proposals: Rows,
    objects: Objects,
    keys: Operand,
    matching: Matching,
    sampling: Sampling,
    weights: Sequence[float] | None,
    with_objects: bool = True,
) -> ProposalSample:
    """`with_objects`, their boxes join the proposals, and `keys` is [B, L + G] and not [B, L].

    Label 0 is the background, and an object with a negative label is ignored.
    """
    truth = objects.boxes.to(proposals.boxes.dtype)
    parts = [proposals, Rows(truth, objects.counts)] if with_objects else [proposals]
    boxes = df.cat([x.boxes for x in parts], 1)
    exists = df.cat([is_filled(x.counts, x.boxes.shape[1]) for x in parts], 1)
    # Padding is moved off every object, so that it is no object's best match.
    iou = df.where(exists[:, None], overlaps(objects, boxes), -df.tensor(float("inf")))
    matches = df.where(exists, match(iou, matching), IGNORED)
    labels = df.where(matches == BACKGROUND, 0, picked(objects.labels, matches, -1))
    positions, positives, counts = sample(labels > 0, labels == 0, keys, sampling)

    chosen = picked(boxes, positions)
    is_positive = is_filled(positives, positions.shape[1])
    numbers = df.where(is_positive, picked(matches, positions), -1)
    found = picked(truth, numbers)
    targets = found if weights is None else encode_boxes(found, chosen, weights)
    return ProposalSample(
        Rows(chosen, counts),
        Rows(chosen[:, : sampling.most_positives], positives),
        numbers,
        picked(labels, positions),
        df.where(is_positive[:, :, None], targets, 0),
    )


def of_class(values: Operand, labels: Operand) -> Operand:
    """Inside a fused function: [B, L, C, ...] and [B, L] give [B, L, ...], or 0 for no class.

    Unlike a gather's, its gradient needs no scatter.
    """
    is_own = df.arange(values.shape[2]) == labels[:, :, None]
    return df.where(is_own[(..., *[None] * (values.ndim - 3))], values, 0).sum(2)


@df.fuse
def box_losses(
    logits: Operand, deltas: Operand, layout: Layout, labels: Operand, targets: Operand, beta: float
) -> tuple[Operand, Operand]:
    """The losses of the classes and of the boxes, for a head's [R, C] and [R, 4 C]."""
    labels, filled = layout.fitted(labels), layout.filled()
    surprise = -of_class(wide(layout.by_image(logits)).log_softmax(2), labels)
    moves = wide(layout.by_image(deltas.flatten(1))).unflatten(2, (-1, 4))
    moves = of_class(moves, df.where(labels > 0, labels, -1))
    box_loss = df.smooth_l1_loss(moves, layout.fitted(targets), reduction="sum", beta=beta)
    total = layout.counts.sum()
    return df.where(filled, surprise, 0).sum() / total, box_loss / total


class Selection(NamedTuple):
    """The settings of `ops.postprocess_detections`."""

    score_thresh: float
    nms_thresh: float
    detections_per_img: int
    weights: Sequence[float]
    min_size: float


class Detections(NamedTuple):
    """Each image's, best first. Past its count, all is 0."""

    rows: Rows
    scores: Operand
    labels: Operand


@df.fuse
def detect(
    logits: Operand,
    deltas: Operand,
    layout: Layout,
    proposals: Operand,
    sizes: Operand,
    settings: Selection,
) -> Detections:
    """For a head's [R, C], with the background first, and [R, 4 C], on `proposals` [B, L, 4]."""
    found = df.ops.postprocess_detections(
        layout.by_image(logits).flatten(0, 1),
        layout.by_image(deltas.flatten(1)).flatten(0, 1),
        layout.fitted(proposals),
        sizes[:, :2],
        counts=layout.counts,
        **settings._asdict(),
    )
    return Detections(Rows(found.boxes, found.counts), found.scores, found.labels)
