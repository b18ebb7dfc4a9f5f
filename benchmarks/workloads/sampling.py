"""The workloads of roi_pool, ps_roi_align, deformable_attention and letterbox."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import detfuse as df

from ..inputs.scenes import IMAGE_SIZE, random_boxes

SCALE = 1 / 16
CANVAS, GRAY = 640, 114
PHOTO_SIZES = (
    (480, 640), (1080, 1920), (720, 1280), (500, 375), (900, 1600), (427, 640), (1024, 768),
    (333, 500),
)  # fmt: skip
"""Those of data sets and of cameras."""


def roi_pool(features: Any, boxes: list[Any]) -> Any:
    return df.ops.roi_pool(features, boxes, 7, SCALE)


def roi_pool_inputs(
    boxes: int = 300, channels: int = 256, image_size: tuple[int, int] = IMAGE_SIZE
) -> tuple[Any, ...]:
    """The one map of a Faster R-CNN with no pyramid, and its proposals."""
    rng = np.random.default_rng(0)
    shape = 1, channels, *(int(side * SCALE) for side in image_size)
    return rng.standard_normal(shape, np.float32), [random_boxes(rng, boxes, image_size)]


def ps_roi_align(features: Any, boxes: list[Any]) -> Any:
    return df.ops.ps_roi_align(features, boxes, 7, SCALE, 2)


def ps_roi_align_inputs(
    boxes: int = 300, classes: int = 81, image_size: tuple[int, int] = IMAGE_SIZE
) -> tuple[Any, ...]:
    """R-FCN's maps of scores, for COCO."""
    return roi_pool_inputs(boxes, classes * 49, image_size)


def deformable_attention(value: Any, shapes: Any, starts: Any, locations: Any, weights: Any) -> Any:
    return df.ops.deformable_attention(value, shapes, starts, locations, weights)


def deformable_attention_inputs(
    queries: int = 900, batch: int = 2, channels: int = 32
) -> tuple[Any, ...]:
    """A DETR's decoder: 8 heads, each with 4 points near the query's on each of 4 levels."""
    rng = np.random.default_rng(0)
    shapes = -(-np.array(IMAGE_SIZE) // np.array([[8], [16], [32], [64]]))
    areas = shapes.prod(1)
    points = batch, queries, 8, 4, 4
    locations = rng.normal(rng.random((batch, queries, 1, 1, 1, 2)), 0.03, (*points, 2))
    weights = rng.dirichlet(np.ones(16), points[:3]).reshape(points)
    value = rng.standard_normal((batch, areas.sum(), 8, channels), np.float32)
    return value, shapes, areas.cumsum() - areas, locations.astype("f4"), weights.astype("f4")


def letterbox(images: list[Any]) -> Any:
    """YOLO's input: planes of float32 in 0..1."""
    batch = df.ops.letterbox(images, CANVAS, (GRAY,) * 3).images
    return batch.permute(0, 3, 1, 2).float() / 255


def letterbox_inputs(
    batch: int = 8, sizes: Sequence[tuple[int, int]] = PHOTO_SIZES
) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    return ([rng.integers(0, 256, (*sizes[n % len(sizes)], 3), np.uint8) for n in range(batch)],)


def fitted(shape: Sequence[int], side: int) -> tuple[list[int], tuple[slice, ...]]:
    """For the peers: an image's new height and width, and its place in a square of `side`."""
    ratio = min(side / shape[0], side / shape[1])
    size = [round(length * ratio) for length in shape[:2]]
    return size, tuple(slice((side - length) // 2, (side + length) // 2) for length in size)
