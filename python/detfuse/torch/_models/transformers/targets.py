"""The objects of a batch's images, as tensors of one width."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..replacement import takes

NO_OBJECT = -1
"""The label of padding."""


class Objects(NamedTuple):
    """For each image."""

    labels: list[Tensor]
    boxes: list[Tensor]
    counts: list[int]


def objects_of(targets: Any, device: torch.device) -> Objects | None:
    """The library's `labels` argument, or None if it is not in the usual form on that device."""
    labels = [target["class_labels"] for target in targets]
    boxes = [target["boxes"] for target in targets]
    if not (labels and takes(*labels, *boxes)):
        return None
    for classes, places in zip(labels, boxes, strict=True):
        if not (
            classes.device == places.device == device
            and (classes.dtype, classes.ndim) == (torch.int64, 1)
            and places.shape == (classes.shape[0], 4)
            and places.dtype == boxes[0].dtype
            and places.dtype in (torch.float32, torch.float64)
            and not places.requires_grad
        ):
            return None
    return Objects(labels, boxes, [classes.shape[0] for classes in labels])
