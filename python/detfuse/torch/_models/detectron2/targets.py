"""A batch's `Instances` of ground truth, as padded tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse.errors import BoundsError

from ..replacement import takes
from ..shared.matching import Objects
from ..shared.rows import Rows, is_filled, lengths, longest, stacked
from ..stock import is_stock, name_of
from .inputs import moved
from .ledger import Ledger

_BIT_MASKS = "detectron2.structures.masks.BitMasks"
_POLYGONS = "detectron2.structures.masks.PolygonMasks"


def is_boxes(boxes: Any) -> bool:
    return (
        name_of(type(boxes)) == "detectron2.structures.boxes.Boxes"
        and takes(boxes.tensor)
        and boxes.tensor.dtype == torch.float32
        and not boxes.tensor.requires_grad
    )


def is_instances(item: Any) -> bool:
    return name_of(type(item)) == "detectron2.structures.instances.Instances"


def are_plain(targets: Any, with_classes: bool = True, with_masks: bool = False) -> bool:
    """Whether they have all that training needs. If not, detectron2 says what is wrong."""
    for target in targets:
        fields = target.get_fields() if is_instances(target) else {}
        if not is_boxes(fields.get("gt_boxes")):
            return False
        classes: Any = fields.get("gt_classes")
        if with_classes and not (
            takes(classes) and classes.dtype == torch.int64 and classes.ndim == 1
        ):
            return False
    return not with_masks or _kind_of_masks(targets) is not None


def _kind_of_masks(targets: Sequence[Any]) -> str | None:
    """An image with no object needs no `gt_masks`, and detectron2's loader gives it none."""
    given = [target.get_fields().get("gt_masks") for target in targets if len(target) > 0]
    if all(is_stock(x, _BIT_MASKS, "crop_and_resize") and takes(x.tensor) for x in given):
        return _BIT_MASKS
    return _POLYGONS if all(is_stock(x, _POLYGONS, "crop_and_resize") for x in given) else None


@df.fuse
def _objects_of(
    boxes: Sequence[Operand], classes: Sequence[Operand] | None, slots: int, background: int
) -> tuple[Objects, Operand]:
    """With the least and the greatest class. Labels are 0 for the background, or else class + 1."""
    counts = lengths(boxes)
    given = is_filled(counts, slots).long() - 1 if classes is None else stacked(classes, slots)
    labels = df.where(given == background, 0, df.where(given < 0, -1, given + 1))
    return Objects(stacked(boxes, slots, 4), labels, counts), df.stack([given.amin(), given.amax()])


@df.fuse
def _numbered(rows: Rows, objects: Operand) -> Operand:
    """[B, L, 5]: each box with its object's number."""
    return df.cat([rows.boxes, objects.narrow(1, 0, rows.boxes.shape[1])[:, :, None].float()], 2)


class Truth:
    """The objects of a batch, on the model's device."""

    def __init__(self, targets: Sequence[Any], device: torch.device, classes: int | None) -> None:
        """Without `classes`, which is their number, only the boxes are read."""
        self.targets, self._device, self._background = targets, device, classes or 0
        boxes = [moved(target.gt_boxes.tensor, device) for target in targets]
        given = None if classes is None else [moved(x.gt_classes, device) for x in targets]
        self.objects, self._range = _objects_of(boxes, given, longest(boxes), self._background)

    def check_classes(self, ledger: Ledger) -> None:
        """In detectron2, class -1 is ignored, and the one past the last is the background."""

        def check(_: Ledger, *extremes: int) -> None:
            for value in extremes:
                if not -1 <= value <= self._background:
                    number = next(i for i, x in enumerate(self.targets) if value in x.gt_classes)
                    raise BoundsError(
                        f"the gt_classes of image {number} hold {value}, but the model has "
                        f"{self._background} classes (valid: 0..{self._background - 1})"
                    )

        ledger.add(self._range, check)

    def has_polygons(self) -> bool:
        return _kind_of_masks(self.targets) == _POLYGONS

    def bit_masks(self) -> list[Tensor]:
        none = torch.empty((0, 0, 0), dtype=torch.bool, device=self._device)
        return [moved(x.gt_masks.tensor, self._device) if len(x) else none for x in self.targets]


class Outlines:
    """The polygons of a sample's positives, which detectron2 rasterises on the host."""

    def __init__(self, truth: Truth, positives: Rows, objects: Tensor) -> None:
        """Waits for the GPU."""
        self._targets, self._device = truth.targets, objects.device
        self._rows = _numbered(positives, objects).cpu()
        self._objects = [row[row >= 0].astype(int).tolist() for row in self._rows[:, :, 4].numpy()]
        self.counts = [len(numbers) for numbers in self._objects]

    def rasterised(self, side: int) -> Tensor:
        """bool [R, side, side], on the device."""
        planes = [torch.empty((0, side, side), dtype=torch.bool, device="cpu")]
        for target, numbers, rows in zip(self._targets, self._objects, self._rows, strict=True):
            if numbers:
                boxes = rows[: len(numbers), :4]
                planes.append(target.gt_masks[numbers].crop_and_resize(boxes, side))
        return moved(torch.cat(planes), self._device)
