"""The replacement for torchvision's FCOS."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ...shared.box_head import Detections
from ...shared.matching import BACKGROUND, Objects
from ...shared.rows import picked
from ...stock import first_replaced, is_stock
from ..parts import Size, Target
from ..targets import Truth
from .detections import Frame, Selection, best_of_each_level, suppressed
from .losses import Regression, focal_losses
from .model import HOME, OneStage, has_own
from .outputs import Outputs

_MOST_AREA = 1e8
"""torchvision ranks objects by this less their area, whose rounding makes near areas tie."""


def _centres(boxes: Operand) -> Operand:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _decoded(moves: Operand, anchors: Operand, by_size: bool) -> Operand:
    """`moves` are the distances from the anchors' centres to the four sides."""
    centres, sides = _centres(anchors), anchors[..., 2:] - anchors[..., :2]
    if by_size:
        moves = moves * df.cat([sides, sides], -1)
    return df.cat([centres - moves[..., :2], centres + moves[..., 2:]], -1)


def _distances(anchors: Operand, boxes: Operand) -> tuple[Operand, ...]:
    """From the anchors' centres, inwards: to the left, top, right and bottom of `boxes`."""
    (x, y), (x1, y1, x2, y2) = _centres(anchors).unbind(-1), boxes.unbind(-1)
    return x - x1, y - y1, x2 - x, y2 - y


@df.fuse
def fcos_detections(
    outputs: Outputs, anchors: Operand, frame: Frame, settings: Selection, by_size: bool
) -> Detections:
    centerness = outputs.centerness_logits().sigmoid()

    def score(logits: Operand, numbers: Operand) -> Operand:
        return (logits.sigmoid() * picked(centerness, numbers)[:, :, None]).sqrt()

    best = best_of_each_level(outputs, score, settings)
    moves, origins = (picked(x, best.anchors) for x in (outputs.moves(), outputs.fitted(anchors)))
    return suppressed(best, _decoded(moves, origins, by_size), frame, settings)


@df.fuse
def fcos_matches(
    anchors: Operand, objects: Objects, radius: float, first_level: int, last_level: int
) -> Operand:
    """An anchor takes the least object that it is near the centre of, and that suits its size.

    The first level's anchors, of which it is told the number, take all smaller objects too, and
    the last level's all greater ones. No anchor is inside an empty slot's box.
    """
    df.require((anchors.shape[2] == 4) & (objects.boxes.shape[2] == 4), "boxes have 4 columns")
    anchors, boxes = (
        anchors.expand(objects.boxes.shape[0], -1, -1)[:, None],
        objects.boxes[:, :, None],
    )
    size, number = anchors[..., 2] - anchors[..., 0], df.arange(anchors.shape[2])
    off_x, off_y = (_centres(anchors) - _centres(boxes)).abs().unbind(-1)
    left, top, right, bottom = _distances(anchors, boxes)
    is_inside = (left > 0) & (top > 0) & (right > 0) & (bottom > 0)
    reach = df.maximum(df.maximum(left, top), df.maximum(right, bottom))
    suits = (reach > 4 * size) | (number < first_level)
    suits = suits & ((reach < 8 * size) | (number >= anchors.shape[2] - last_level))
    takes = (df.maximum(off_x, off_y) < radius * size) & is_inside & suits
    area = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    merit, matches = df.where(takes, _MOST_AREA - area, 0).max(1)
    return df.where(merit < 1e-5, BACKGROUND, matches)


@df.fuse
def fcos_losses(
    outputs: Outputs, anchors: Operand, objects: Objects, matches: Operand, by_size: bool
) -> tuple[Operand, Operand, Operand]:
    labels = picked(objects.labels, matches, BACKGROUND).clamp(min=BACKGROUND)
    is_positive = labels >= 0
    matches = df.where(is_positive, matches, BACKGROUND)
    moves, anchors, boxes = Regression.of(outputs, anchors, objects, matches)
    misfit = df.ops.generalized_box_iou_loss(_decoded(moves, anchors, by_size), boxes)

    left, top, right, bottom = _distances(anchors, boxes)
    across = df.minimum(left, right) / df.maximum(left, right)
    down = df.minimum(top, bottom) / df.maximum(top, bottom)
    logits = df.where(is_positive, outputs.centerness_logits(), 0)
    targets = (across * down).sqrt().to(logits.dtype)
    surprise = df.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    positives = is_positive.sum().clamp(min=1)
    of_boxes, of_centres = (df.where(is_positive, x, 0).sum() for x in (misfit, surprise))
    of_classes = focal_losses(outputs, labels).sum()
    return of_classes / positives, of_boxes / positives, of_centres / positives


def _is_stock_coder(coder: object) -> bool:
    return is_stock(coder, HOME + "_utils.BoxLinearCoder", "decode", "encode")


class Fcos(OneStage):
    target = HOME + "fcos.FCOS"
    head_classes: ClassVar[dict[str, tuple[str, ...]]] = {
        "": (target + "Head",),
        "classification_head": (target + "ClassificationHead",),
        "regression_head": (target + "RegressionHead",),
    }
    head_keys = (*OneStage.head_keys, "bbox_ctrness")
    loss_functions = (
        "sigmoid_focal_loss", "generalized_box_iou_loss",
        "nn.functional.binary_cross_entropy_with_logits",
    )  # fmt: skip

    def _head_obstacle(self) -> str | None:
        if first_replaced(HOME + "fcos", ["nn.functional.relu"]):
            return "PyTorch's relu has been replaced"
        return super()._head_obstacle()

    def _read_head(self, maps: list[Tensor]) -> Outputs:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        logits = [classifier.cls_logits(classifier.conv(x)) for x in maps]
        deltas, centerness = [], []
        for x in map(regressor.conv, maps):
            deltas.append(regressor.bbox_reg(x))
            centerness.append(regressor.bbox_ctrness(x))
        return Outputs.of_maps(classifier.num_classes, logits, deltas, centerness, lacks_relu=True)

    def _has_stock_coder(self) -> bool:
        return _is_stock_coder(self.box_coder)

    def _detect(self, outputs: Outputs, anchors: Tensor, frame: Frame) -> Detections:
        by_size = bool(self.box_coder.normalize_by_size)
        return fcos_detections(outputs, anchors, frame, self._selection(), by_size)

    def _losses_obstacle(self) -> str | None:
        if reason := super()._losses_obstacle():
            return reason
        if has_own(self.head, self.head_classes[""], "compute_loss"):
            return "its head has its own compute_loss"
        return None if _is_stock_coder(self.head.box_coder) else "its head has its own box coder"

    def _match(self, anchors: Tensor, truth: Truth, maps: list[Tensor]) -> Tensor:
        return self._match_in(anchors, truth, [x.shape[2] * x.shape[3] for x in maps])

    def _match_in(self, anchors: Tensor, truth: Truth, levels: list[int]) -> Tensor:
        radius = float(self.center_sampling_radius)
        return fcos_matches(anchors, truth.objects, radius, levels[0], levels[-1])

    def _losses(
        self, outputs: Outputs, anchors: Tensor, truth: Truth, matches: Tensor
    ) -> dict[str, Tensor]:
        truth.require_classes(outputs.classes, "the classification head")
        by_size = bool(self.head.box_coder.normalize_by_size)
        losses = fcos_losses(outputs, anchors, truth.objects, matches, by_size)
        return dict(zip(("classification", "bbox_regression", "bbox_ctrness"), losses, strict=True))

    def compute_loss(
        self,
        targets: list[Target],
        head_outputs: Any,
        anchors: list[Tensor],
        num_anchors_per_level: list[int],
    ) -> Any:
        given = targets, head_outputs, anchors
        match = functools.partial(self._match_in, levels=num_anchors_per_level)
        losses = self._losses_of(*given, match)
        return losses or super().compute_loss(*given, num_anchors_per_level)

    def postprocess_detections(
        self, head_outputs: Any, anchors: list[list[Tensor]], image_shapes: list[Size]
    ) -> Any:
        given = head_outputs, anchors, image_shapes
        return self._detections_of(*given) or super().postprocess_detections(*given)
