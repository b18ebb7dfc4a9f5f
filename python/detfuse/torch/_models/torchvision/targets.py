"""A batch's targets as padded tensors, and the errors that they can cause."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse.errors import BoundsError
from detfuse.torch import _compat

from ..replacement import takes
from ..shared.matching import Objects
from ..shared.rows import is_filled, lengths, longest, scaled, stacked, wide
from .parts import Target


def are_plain(targets: Any, images: int, device: torch.device, with_labels: bool = True) -> bool:
    """Whether each image has boxes [G, 4] and int64 labels [G]. If not, torchvision says why."""
    if not isinstance(targets, list | tuple) or len(targets) != images:
        return False
    for target in targets:
        boxes, labels = target.get("boxes"), target.get("labels")
        if not (is_on(boxes, device) and boxes.ndim == 2 and boxes.shape[1] == 4):
            return False
        if with_labels and not (
            is_on(labels, device)
            and labels.dtype == torch.int64
            and labels.shape == boxes.shape[:1]
        ):
            return False
    return True


def is_on(tensor: Any, device: torch.device) -> bool:
    """A target that needs a gradient is left to torchvision."""
    return takes(tensor) and tensor.device == device and not tensor.requires_grad


@df.fuse
def _objects_of(
    boxes: Sequence[Operand], labels: Sequence[Operand] | None, slots: int, ratios: Operand | None
) -> tuple[Objects, Operand]:
    corners, counts = scaled(wide(stacked(boxes, slots, 4)), ratios), lengths(boxes)
    filled = is_filled(counts, slots)
    classes = filled.long() if labels is None else stacked(labels, slots)
    is_flat = (corners[:, :, 2:] <= corners[:, :, :2]).any(2) & filled
    faults = is_flat.any().long(), corners.isnan().any().long(), classes.amax(), classes.amin()
    return Objects(corners, classes, counts), df.stack(faults)


class Truth:
    """The objects of a batch. What is wrong with them is found on the device, and raised later."""

    def __init__(
        self, targets: Sequence[Target], ratios: Tensor | None = None, with_labels: bool = True
    ) -> None:
        """`ratios` [B, 2] scales each image's x and y."""
        self.targets, self.ratios = targets, ratios
        boxes = [target["boxes"] for target in targets]
        labels = [target["labels"] for target in targets] if with_labels else None
        self.objects, self._faults = _objects_of(boxes, labels, longest(boxes), ratios)
        self._classes: list[tuple[int, str, int | None, int | None]] = []

    def require_classes(
        self, classes: int, head: str, least: int | None = None, ignored: int | None = None
    ) -> None:
        """With `least`, a lower label is an error too, unless it is the `ignored` one."""
        self._classes.append((classes, head, least, ignored))

    def check(self, boxes_too: bool = True) -> bool:
        """Waits for the GPU. Raises for a box with no area, or a label past a head's classes.

        It returns whether a box holds NaN, which a traced graph does not find out.
        """
        if torch.compiler.is_compiling():
            self._check_in_graph(boxes_too)
            return False
        has_flat_box, has_nan, greatest_label, least_label = self._faults.tolist()
        if boxes_too and has_flat_box:
            boxes, counts = self.objects.boxes, self.objects.counts.tolist()
            for number, (rows, count) in enumerate(zip(boxes.tolist(), counts, strict=True)):
                for box in rows[:count]:
                    if box[2] <= box[0] or box[3] <= box[1]:
                        raise AssertionError(  # The type that torchvision raises.
                            "All bounding boxes should have positive height and width. "
                            f"Found invalid box {box} for target at index {number}."
                        )
        for classes, head, least, ignored in self._classes:
            valid = range(least_label if least is None else least, classes)
            if least_label in valid and greatest_label in valid:
                continue
            for number, labels in enumerate(self.objects.labels.tolist()):
                for label in labels:
                    if label not in valid and label != ignored:
                        raise BoundsError(
                            f"targets[{number}]['labels'] holds {label}, but {head} has "
                            f"{classes} classes (valid: 0..{classes - 1})"
                        )
        return bool(has_nan)

    def _check_in_graph(self, boxes_too: bool) -> None:
        has_flat_box, _, greatest_label, least_label = self._faults.tolist()
        if boxes_too:
            _compat.check(has_flat_box == 0, lambda: "a target's box has no height or no width")
        for classes, _, least, ignored in self._classes:
            _compat.check(greatest_label < classes, lambda: "a label is past the model's classes")
            if least is not None:
                is_valid = (least_label >= least) | (least_label == (ignored or least))
                _compat.check(is_valid, lambda: "a label is negative")
