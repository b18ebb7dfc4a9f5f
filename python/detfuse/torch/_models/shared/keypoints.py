"""A keypoint head's loss and results."""

from __future__ import annotations

from collections.abc import Sequence

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse._tracing.tracer import apply

from .padding import Layout
from .rows import picked, stacked, wide


@df.fuse
def keypoint_targets(
    keypoints: Sequence[Operand],
    shape: tuple[int, int],
    boxes: Operand,
    objects: Operand,
    layout: Layout,
    side: int,
    ratios: Operand | None,
) -> Operand:
    """[B, slots, P]: each one's cell in a heatmap of that `side`, or -1 if it is not seen there.

    Each image's `keypoints` are [Gi, P, 3], and `shape` is the most Gi, and P. `ratios` [B, 2]
    scales their x and y.
    """
    df.require(boxes.shape[2] == 4, "boxes must be [B, L, 4]")
    points = picked(stacked(keypoints, *shape, 3), layout.fitted(objects))
    places = points[..., :2] if ratios is None else points[..., :2] * ratios[:, None, None]
    corners = layout.fitted(boxes)[:, :, None]
    low, high = corners[..., :2], corners[..., 2:]
    # PyTorch divides a number by a tensor through the reciprocal, and the floor can tell.
    cells = ((places - low) * ((high - low).reciprocal() * side)).floor()
    cells = df.where(places == high, side - 1, cells)
    counts = ((cells >= 0) & (cells < side)).all(3) & (points[..., 2] > 0)
    return df.where(counts, cells[..., 1].long() * side + cells[..., 0].long(), -1)


@df.fuse
def keypoint_loss(logits: Operand, layout: Layout, targets: Operand) -> Operand:
    """For a head's [R, P, M, M]. It is 0 if no keypoint is seen."""
    chances = wide(layout.by_image(logits)).flatten(3).log_softmax(3)
    total = df.where(df.arange(chances.shape[3]) == targets[..., None], chances, 0).sum()
    return (0 - total) / (targets >= 0).sum().clamp(min=1)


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
