"""A keypoint head's loss and results."""

from __future__ import annotations

from collections.abc import Sequence

import detfuse as df

from ...._tracing import apply
from ...._types import Operand
from .padding import Layout
from .rows import picked, stacked, wide


@df.fuse
def keypoint_loss(
    logits: Operand,
    layout: Layout,
    boxes: Operand,
    objects: Operand,
    keypoints: Sequence[Operand],
    slots: int,
    ratios: Operand | None,
) -> Operand:
    """For a head's [R, P, M, M], and each image's `keypoints` [Gi, P, 3] with `slots` >= Gi.

    `ratios` [B, 2] scales their x and y. The loss is 0 if none is visible inside its box.
    """
    df.require(boxes.shape[2] == 4, "boxes must be [B, L, 4]")
    side = logits.shape[3]
    points = picked(stacked(keypoints, slots, logits.shape[1], 3), layout.fitted(objects))
    places = points[..., :2] if ratios is None else points[..., :2] * ratios[:, None, None]
    corners = layout.fitted(boxes)[:, :, None]
    low, high = corners[..., :2], corners[..., 2:]
    # PyTorch divides a number by a tensor through the reciprocal, and the floor can tell.
    cells = ((places - low) * ((high - low).reciprocal() * side)).floor()
    cells = df.where(places == high, side - 1, cells)
    counts = ((cells >= 0) & (cells < side)).all(3) & (points[..., 2] > 0)
    target = df.where(counts, cells[..., 1].long() * side + cells[..., 0].long(), -1)

    chances = wide(layout.by_image(logits)).flatten(3).log_softmax(3)
    total = df.where(df.arange(side * side) == target[..., None], chances, 0).sum()
    return (0 - total) / counts.sum().clamp(min=1)


@df.fuse
def find_keypoints(
    logits: Operand, layout: Layout, boxes: Operand, ratios: Operand | None
) -> tuple[Operand, Operand]:
    """[B, slots, P, 3] with x, y and 1, and their scores. `ratios` [B, 2] scales x and y."""
    maps, boxes = layout.by_image(logits), layout.fitted(boxes)
    found = apply("heatmap_peaks", maps.flatten(0, 1), boxes.flatten(0, 1))
    places, scores = (x.float().unflatten(0, maps.shape[:2]) for x in found)
    if ratios is not None:
        places = places * ratios[:, None, None]
    return df.pad(places, (0, 1), value=1), scores
