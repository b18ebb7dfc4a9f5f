"""The Hungarian matching of queries to objects, and the losses of the matched boxes.

All layers and all images are matched after one wait: SciPy needs the costs on the host.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import to_corners
from ..replacement import takes
from ..shared.rows import is_filled, lengths, longest, picked, stacked
from ..transfers import uploaded
from .targets import NO_OBJECT, Objects

BOX_DIGESTS = {
    "center_to_corners_format": "f2769f2b3a",
    "generalized_box_iou": "7df3aec736",
}
"""The functions that the files of both losses name."""


class Predictions(NamedTuple):
    """Those of L layers, for Q queries."""

    logits: Operand
    """[B, L, Q, C]."""
    boxes: Operand
    """[B, L, Q, 4], as centres and sides."""


class Padded(NamedTuple):
    """The objects of all images."""

    labels: Operand
    """[B, W], padded with `NO_OBJECT`."""
    boxes: Operand
    """[B, W, 4]. That of an object whose label is out of range is NaN."""


class Costs(NamedTuple):
    """The weights of a match's cost, and the focal loss's (alpha, gamma), or None for softmax."""

    label: float
    distance: float
    overlap: float
    focal: tuple[float, float] | None


def can_match(groups: Sequence[Predictions], objects: Objects, classes: int) -> bool:
    """Whether these are in the forms for which the library's loss works in the objects' type."""
    device, wide = objects.boxes[0].device, objects.boxes[0].dtype
    narrows = wide == torch.float32 and torch.is_autocast_enabled(device.type)
    types = (wide, torch.float16, torch.bfloat16) if narrows else (wide,)
    return all(
        takes(logits, boxes)
        and logits.device == boxes.device == device
        and logits.dtype in types
        and boxes.dtype in types
        and (logits.ndim, logits.shape[0], logits.shape[-1]) == (4, len(objects.counts), classes)
        and boxes.shape == (*logits.shape[:3], 4)
        and min(logits.shape[2:]) > 0
        for logits, boxes in groups
    )


@df.fuse
def _padded(
    labels: Sequence[Operand], boxes: Sequence[Operand], width: int, classes: int
) -> Padded:
    names, is_object = stacked(labels, width), is_filled(lengths(labels), width)
    places = df.where(is_object[..., None], stacked(boxes, width, 4), 1)
    in_range = (names >= 0) & (names < classes)
    return Padded(
        df.where(is_object, names, NO_OBJECT), df.where(in_range[..., None], places, math.nan)
    )


def padded(objects: Objects, classes: int) -> Padded:
    return Padded(*_padded(objects.labels, objects.boxes, longest(objects.labels), classes))


def _is_box(corners: Operand) -> Operand:
    return (corners[..., 2] >= corners[..., 0]) & (corners[..., 3] >= corners[..., 1])


@df.fuse
def match_costs(predictions: Predictions, objects: Padded, costs: Costs) -> Operand:
    """[B, L, W, Q]. It is NaN for a box that the library refuses."""
    logits, boxes = (x.detach().to(objects.boxes.dtype) for x in predictions)
    images, layers, queries, classes = logits.shape
    df.require(classes > 0, "there are no classes")
    wanted = objects.labels.clamp(0, classes - 1)[:, None, :, None].expand(
        images, layers, -1, queries
    )
    if costs.focal is None:
        label = -logits.softmax(-1).transpose(2, 3).gather(2, wanted)
    else:
        alpha, gamma = costs.focal
        chance = logits.transpose(2, 3).gather(2, wanted).sigmoid()
        as_object = alpha * (1 - chance) ** gamma * -(chance + 1e-8).log()
        label = as_object - (1 - alpha) * chance**gamma * -(1 - chance + 1e-8).log()
    truth = objects.boxes[:, None]
    distance = (truth[:, :, :, None] - boxes[:, :, None]).abs().sum(-1)
    truth, boxes = to_corners(truth), to_corners(boxes)
    overlap = df.ops.generalized_box_iou(truth, boxes)
    total = costs.distance * distance + costs.label * label - costs.overlap * overlap
    return df.where(_is_box(truth)[..., None] & _is_box(boxes)[:, :, None], total, math.nan)


def best_matches(
    groups: Sequence[Predictions], objects: Padded, counts: Sequence[int], costs: Costs
) -> list[Tensor] | None:
    """For each group, each query's object as [B, L, Q], or -1. None if a cost is not finite."""
    solve = importlib.import_module("scipy.optimize").linear_sum_assignment
    tables = [match_costs(group, objects, costs) for group in groups]
    joined = torch.cat([table.flatten() for table in tables]).numpy(force=True)
    if not np.isfinite(joined).all():
        return None
    found = []
    for table in tables:
        own, joined = np.split(joined, [table.numel()])
        own = own.reshape(table.shape)
        matches = np.full((*table.shape[:2], table.shape[3]), -1, np.int32)
        for image, layer in np.ndindex(*table.shape[:2]):
            queries, chosen = solve(own[image, layer, : counts[image]].T)
            matches[image, layer, queries] = chosen
        found.append(uploaded(torch.from_numpy(matches), table.device))
    return found


class Matched(NamedTuple):
    """What the losses need of each query, in the type of the objects' boxes."""

    logits: Operand
    """[B, L, Q, C]."""
    is_label: Operand
    """[B, L, Q, C]: whether this is the class of the query's object."""
    iou: Operand
    """[B, L, Q], with no gradient."""
    distance: Operand
    """[L]: the L1 loss of all matched boxes."""
    overlap: Operand
    """[L]: their GIoU loss."""


def matched(predictions: Predictions, objects: Padded, matches: Operand) -> Matched:
    """Inside a fused function. `matches` [B, L, Q] may broadcast along L."""
    logits, boxes = (x.to(objects.boxes.dtype) for x in predictions)
    labels, truth = (
        picked(rows, matches.flatten(1).long(), fill).unflatten(1, matches.shape[1:])
        for rows, fill in ((objects.labels, NO_OBJECT), (objects.boxes, 1))
    )
    # Two equal boxes stand in for each unmatched pair, so that it sends no gradient, nor a NaN.
    boxes = df.where(matches[..., None] >= 0, boxes, 1)
    distance = (boxes - truth).abs().sum((0, 2, 3))
    boxes, truth = to_corners(boxes), to_corners(truth)
    overlap = df.ops.generalized_box_iou_loss(boxes, truth, eps=0.0).sum((0, 2))
    iou = df.ops.box_iou(boxes.detach()[..., None, :], truth[..., None, :])[..., 0, 0]
    is_label = labels[..., None] == df.arange(logits.shape[3])
    return Matched(logits, is_label, iou, distance, overlap)
