"""The workloads on rotated boxes, and on IoU's refinements."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import detfuse as df

from ..inputs.scenes import IMAGE_SIZE, distinct_scores, random_boxes

POOLING = (7, 1 / 8, 2)
"""The output size, the scale and the sampling ratio."""
NMS_THRESHOLD = 0.5


def rotated_boxes(
    rng: np.random.Generator, count: int, image_size: tuple[int, int] = IMAGE_SIZE
) -> NDArray[np.float32]:
    """`random_boxes`, each turned about its centre by any angle."""
    low, high = np.split(random_boxes(rng, count, image_size), 2, 1)
    fields = (low + high) / 2, high - low, rng.uniform(-180, 180, (count, 1))
    return np.concatenate(fields, 1).astype(np.float32)


def rotated_align(features: Any, rois: Any) -> Any:
    return df.ops.roi_align_rotated(features, rois, *POOLING)


def rotated_align_inputs(
    boxes: int = 1000, channels: int = 256, image_size: tuple[int, int] = IMAGE_SIZE
) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    shape = 1, channels, *(int(side * POOLING[1]) for side in image_size)
    rois = np.pad(rotated_boxes(rng, boxes, image_size), ((0, 0), (1, 0)))
    return rng.standard_normal(shape, np.float32), rois


def rotated_iou(a: Any, b: Any) -> Any:
    return df.ops.box_iou_rotated(a, b)


def rotated_iou_inputs(boxes: int = 100, anchors: int = 20_000) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    return rotated_boxes(rng, boxes), rotated_boxes(rng, anchors)


def rotated_nms(boxes: Any, scores: Any) -> Any:
    return df.ops.nms_rotated(boxes, scores, NMS_THRESHOLD)


def rotated_nms_inputs(boxes: int = 5000, objects: int = 200) -> tuple[Any, ...]:
    """Each box is an object's, moved and resized by about a tenth, and turned by a few degrees."""
    rng = np.random.default_rng(0)
    exact = rotated_boxes(rng, objects)[rng.integers(0, objects, boxes)]
    spread = np.pad(np.tile(exact[:, 2:4], 2) * 0.08, ((0, 0), (0, 1)), constant_values=4)
    return rng.normal(exact, spread).astype(np.float32), distinct_scores(rng.random(boxes))


def giou(boxes1: Any, boxes2: Any) -> Any:
    return df.ops.generalized_box_iou(boxes1, boxes2)


def diou(boxes1: Any, boxes2: Any) -> Any:
    return df.ops.distance_box_iou(boxes1, boxes2)


def table_inputs(boxes: int = 200, queries: int = 7200) -> tuple[Any, ...]:
    """What a DETR's matcher compares: the queries of a batch, and its objects."""
    rng = np.random.default_rng(0)
    return random_boxes(rng, queries), random_boxes(rng, boxes)


def ciou_loss(predictions: list[Any], targets: Any) -> Any:
    return df.ops.complete_box_iou_loss(predictions[0], targets)


def ciou_train(predictions: list[Any], targets: Any, weights: Any) -> Any:
    return df.grad(ciou_loss(leaves := list(predictions), targets), leaves, weights)


def ciou_train_inputs(boxes: int = 300_000) -> tuple[Any, ...]:
    """A dense detector's boxes, each near its target, and a weight for each loss."""
    rng = np.random.default_rng(0)
    targets = random_boxes(rng, boxes)
    sides = np.tile(targets[:, 2:] - targets[:, :2], 2)
    predictions = rng.normal(targets, sides * 0.1).astype(np.float32)
    return [predictions], targets, rng.random(boxes, np.float32)
