"""The replacement for torchvision's RetinaNet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ...shared.anchors import encode_boxes
from ...shared.box_head import Detections
from ...shared.matching import Matching, Objects, match, overlaps
from ...shared.rows import picked
from ...stock import first_replaced
from .. import parts
from ..parts import Size, Target, floats
from ..targets import Truth
from .detections import Frame, Selection, best_of_each_level, suppressed
from .losses import Regression, focal_losses
from .model import HOME, OneStage, has_own
from .outputs import Outputs

_ON_DELTAS: dict[str, Callable[..., Any]] = {"l1": df.l1_loss, "smooth_l1": df.smooth_l1_loss}
_ON_BOXES = {
    "ciou": df.ops.complete_box_iou_loss,
    "diou": df.ops.distance_box_iou_loss,
    "giou": df.ops.generalized_box_iou_loss,
}
_BOX_LOSS_FUNCTIONS = (
    "F.l1_loss", "F.smooth_l1_loss", "complete_box_iou_loss", "distance_box_iou_loss",
    "generalized_box_iou_loss",
)  # fmt: skip


@df.fuse
def retinanet_detections(
    outputs: Outputs,
    anchors: Operand,
    frame: Frame,
    settings: Selection,
    weights: Sequence[float],
    max_log_growth: float,
) -> Detections:
    best = best_of_each_level(outputs, lambda logits, _: logits.sigmoid(), settings)
    moves, origins = (picked(x, best.anchors) for x in (outputs.moves(), outputs.fitted(anchors)))
    boxes = df.ops.decode_boxes(moves, origins, weights, max_log_growth)
    return suppressed(best, boxes, frame, settings)


@df.fuse
def retinanet_matches(anchors: Operand, objects: Objects, matching: Matching) -> Operand:
    anchors = anchors.expand(objects.boxes.shape[0], -1, -1)
    return match(overlaps(objects, anchors), matching)


@df.fuse
def retinanet_losses(
    outputs: Outputs,
    anchors: Operand,
    objects: Objects,
    matches: Operand,
    loss_type: str,
    weights: Sequence[float],
    max_log_growth: float,
) -> tuple[Operand, Operand]:
    moves, anchors, boxes = Regression.of(outputs, anchors, objects, matches)
    if loss_type in _ON_DELTAS:
        targets = encode_boxes(boxes, anchors, weights)
        each = _ON_DELTAS[loss_type](moves, targets, reduction="none").sum(2)
    else:
        found = df.ops.decode_boxes(moves, anchors, weights, max_log_growth)
        each = _ON_BOXES[loss_type](found, boxes)
    is_positive = matches >= 0
    # torchvision indexes by the labels, so a negative one counts from the end.
    classes = df.where(objects.labels < 0, objects.labels + outputs.classes, objects.labels)
    labels = df.where(is_positive, picked(classes, matches), matches)
    divisors = is_positive.sum(1, keepdim=True).clamp(min=1) * matches.shape[0]
    of_classes, of_boxes = focal_losses(outputs, labels), df.where(is_positive, each, 0)
    return (of_classes / divisors).sum(), (of_boxes / divisors).sum()


class RetinaNet(OneStage):
    target = HOME + "retinanet.RetinaNet"
    head_classes: ClassVar[dict[str, tuple[str, ...]]] = {
        "": (target + "Head",),
        "classification_head": (target + "ClassificationHead",),
        "regression_head": (target + "RegressionHead",),
    }
    loss_functions = ("box_ops.box_iou", "sigmoid_focal_loss", "_box_loss", "_sum")

    def _read_head(self, maps: list[Tensor]) -> Outputs:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        logits = [classifier.cls_logits(classifier.conv(x)) for x in maps]
        deltas = [regressor.bbox_reg(regressor.conv(x)) for x in maps]
        return Outputs.of_maps(classifier.num_classes, logits, deltas)

    def _detect(self, outputs: Outputs, anchors: Tensor, frame: Frame) -> Detections:
        coding = floats(self.box_coder.weights), float(self.box_coder.bbox_xform_clip)
        return retinanet_detections(outputs, anchors, frame, self._selection(), *coding)

    def _losses_obstacle(self) -> str | None:
        if reason := super()._losses_obstacle():
            return reason
        for name, classes in self.head_classes.items():
            module = getattr(self.head, name, None) if name else self.head
            if has_own(module, classes, "compute_loss"):
                return f"its {name or 'head'} has its own compute_loss"
        regressor = self.head.regression_head
        if regressor._loss_type not in (*_ON_DELTAS, *_ON_BOXES):
            return f"its _loss_type is {regressor._loss_type!r}"
        if function := first_replaced(HOME + "_utils", _BOX_LOSS_FUNCTIONS):
            return f"the library's {function} has been replaced"
        if not parts.is_stock_coder(regressor.box_coder):
            return "its regression_head has its own box coder"
        return None if parts.is_stock_matcher(self.proposal_matcher) else "it has its own matcher"

    def _match(self, anchors: Tensor, truth: Truth, maps: Sequence[Tensor] = ()) -> Tensor:
        return retinanet_matches(anchors, truth.objects, parts.matching_of(self.proposal_matcher))

    def _losses(
        self, outputs: Outputs, anchors: Tensor, truth: Truth, matches: Tensor
    ) -> dict[str, Tensor]:
        truth.require_classes(outputs.classes, "the classification head", -outputs.classes)
        regressor = self.head.regression_head
        coding = floats(regressor.box_coder.weights), float(regressor.box_coder.bbox_xform_clip)
        given = outputs, anchors, truth.objects, matches, regressor._loss_type
        classes, boxes = retinanet_losses(*given, *coding)
        return {"classification": classes, "bbox_regression": boxes}

    def compute_loss(self, targets: list[Target], head_outputs: Any, anchors: list[Tensor]) -> Any:
        losses = self._losses_of(targets, head_outputs, anchors, self._match)
        return losses or super().compute_loss(targets, head_outputs, anchors)

    def postprocess_detections(
        self, head_outputs: Any, anchors: list[list[Tensor]], image_shapes: list[Size]
    ) -> Any:
        given = head_outputs, anchors, image_shapes
        return self._detections_of(*given) or super().postprocess_detections(*given)
