"""The replacement for torchvision's SSD and SSDlite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ...shared.anchors import encode_boxes
from ...shared.box_head import Detections
from ...shared.matching import Matching, Objects, match, overlaps
from ...shared.rows import is_filled, picked
from ...stock import first_overridden, first_replaced, is_stock
from .. import parts
from ..parts import Size, Target, floats
from ..targets import Truth
from .default_boxes import default_boxes_of, makes_default_boxes
from .detections import Frame, Selection, best_of_each_class, suppressed
from .losses import Regression
from .model import HOME, OneStage
from .outputs import Outputs

_IGNORE_INDEX = -100
"""The label to which `cross_entropy` gives no loss."""


@df.fuse
def ssd_detections(
    outputs: Outputs,
    anchors: Operand,
    frame: Frame,
    settings: Selection,
    weights: Sequence[float],
    max_log_growth: float,
) -> Detections:
    best = best_of_each_class(outputs, settings)
    boxes = df.ops.decode_boxes(outputs.moves(), outputs.fitted(anchors), weights, max_log_growth)
    return suppressed(best, picked(boxes, best.anchors), frame, settings)


@df.fuse
def ssd_matches(anchors: Operand, objects: Objects, matching: Matching) -> Operand:
    """Each object also takes its first best anchor. Of several that share one, the last has it."""
    iou = overlaps(objects, anchors.expand(objects.boxes.shape[0], -1, -1))
    _, slots, count = iou.shape
    favourites = df.where(is_filled(objects.counts, slots), iou.argmax(2), -1)
    claims = df.where(favourites[:, :, None] == df.arange(count), df.arange(slots)[:, None], -1)
    claimant = claims.amax(1)
    return df.where(claimant >= 0, claimant, match(iou, matching))


def _cross_entropies(outputs: Outputs, labels: Operand) -> Operand:
    """[B, N], for `labels` [B, N]. It is 0 for a label that is no class."""
    chances = outputs.rows(outputs.logits, outputs.classes).log_softmax(2)
    return -df.where(df.arange(outputs.classes) == labels[:, :, None], chances, 0).sum(2)


@df.fuse
def hard_negatives(outputs: Outputs, objects: Objects, matches: Operand, ratio: float) -> Operand:
    """bool [B, N]: the worst `ratio` anchors for each positive. Positives fill any shortfall."""
    df.require(objects.labels.shape[0] == matches.shape[0], "each image has its matches")
    labels = picked(objects.labels, matches)
    losses = df.where(labels > 0, -math.inf, _cross_entropies(outputs, labels))
    place = df.arange(labels.shape[1])
    wanted = ratio * (labels > 0).sum(1, keepdim=True).float()
    wanted = wanted.ceil().long().clamp(max=labels.shape[1])
    last = picked(losses.argsort(1, descending=True), wanted - 1, -1)
    least = picked(losses, last)
    return (last >= 0) & ~((losses < least) | ((losses == least) & (place > last)))


@df.fuse
def ssd_losses(
    outputs: Outputs,
    anchors: Operand,
    objects: Objects,
    matches: Operand,
    is_hard: Operand,
    weights: Sequence[float],
) -> tuple[Operand, Operand]:
    moves, anchors, boxes = Regression.of(outputs, anchors, objects, matches)
    misfit = df.smooth_l1_loss(moves, encode_boxes(boxes, anchors, weights), reduction="none")
    labels, is_positive = picked(objects.labels, matches), matches >= 0
    each = _cross_entropies(outputs, labels)
    of_classes = (df.where(labels > 0, each, 0) + df.where(is_hard, each, 0)).sum()
    positives = is_positive.sum().clamp(min=1)
    return df.where(is_positive[:, :, None], misfit, 0).sum() / positives, of_classes / positives


class Ssd(OneStage):
    target = HOME + "ssd.SSD"
    head_classes: ClassVar[dict[str, tuple[str, ...]]] = {
        "": (target + "Head", HOME + "ssdlite.SSDLiteHead"),
        "classification_head": (target + "ScoringHead",),
        "regression_head": (target + "ScoringHead",),
    }
    head_methods = ("forward", "_get_result_from_module_list")
    loss_functions = ("F.cross_entropy", "F.smooth_l1_loss")

    def _read_head(self, maps: list[Tensor]) -> Outputs:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        deltas, logits = (_through(part.module_list, maps) for part in (regressor, classifier))
        return Outputs.of_maps(classifier.num_columns, logits, deltas)

    @staticmethod
    def _by_level(rows: Tensor, maps: list[Tensor]) -> Sequence[Tensor]:
        """Its levels differ in their anchors for each place, and nothing depends on them."""
        return [rows]

    def _has_stock_generator(self) -> bool:
        return makes_default_boxes(self.anchor_generator) or super()._has_stock_generator()

    def _anchors(self, images: Any, maps: list[Tensor]) -> Tensor:
        return default_boxes_of(self.anchor_generator, images, maps)

    def _detections_obstacle(self) -> str | None:
        if first_replaced(HOME + "ssd", ["F.softmax"]):
            return "PyTorch's softmax has been replaced"
        return super()._detections_obstacle()

    def _detect(self, outputs: Outputs, anchors: Tensor, frame: Frame) -> Detections:
        coding = floats(self.box_coder.weights), float(self.box_coder.bbox_xform_clip)
        return ssd_detections(outputs, anchors, frame, self._selection(), *coding)

    def _losses_obstacle(self) -> str | None:
        reason = super()._losses_obstacle()
        return reason or (None if self._has_stock_coder() else "it has its own box coder")

    def _matching_obstacle(self) -> str | None:
        from torchvision.models.detection._utils import Matcher

        if first_replaced(HOME + "ssd", ["box_ops.box_iou"]):
            return "the library's box_ops.box_iou has been replaced"
        methods = "__call__", "set_low_quality_matches_"
        is_own = is_stock(self.proposal_matcher, HOME + "_utils.SSDMatcher", *methods)
        if not is_own or first_overridden(Matcher(0, 0), HOME + "_utils.Matcher", methods):
            return "it has its own matcher"
        return None

    def _match(self, anchors: Tensor, truth: Truth, maps: list[Tensor]) -> Tensor:
        return ssd_matches(anchors, truth.objects, parts.matching_of(self.proposal_matcher))

    def _losses(
        self, outputs: Outputs, anchors: Tensor, truth: Truth, matches: Tensor
    ) -> dict[str, Tensor]:
        truth.require_classes(outputs.classes, "the classification head", 0, _IGNORE_INDEX)
        with torch.no_grad():
            is_hard = hard_negatives(outputs, truth.objects, matches, float(self.neg_to_pos_ratio))
        weights = floats(self.box_coder.weights)
        boxes, classes = ssd_losses(outputs, anchors, truth.objects, matches, is_hard, weights)
        return {"bbox_regression": boxes, "classification": classes}

    def compute_loss(
        self,
        targets: list[Target],
        head_outputs: Any,
        anchors: list[Tensor],
        matched_idxs: list[Tensor],
    ) -> Any:
        given = targets, head_outputs, anchors
        losses = self._losses_of(*given, lambda *_: torch.stack(matched_idxs).long())
        return losses or super().compute_loss(*given, matched_idxs)

    def postprocess_detections(
        self, head_outputs: Any, image_anchors: list[Tensor], image_shapes: list[Size]
    ) -> Any:
        given = head_outputs, image_anchors, image_shapes
        return self._detections_of(*given) or super().postprocess_detections(*given)


def _through(layers: Any, maps: list[Tensor]) -> list[Tensor]:
    """As in torchvision, a map past the last layer goes on as it is."""
    return [layer(x) for layer, x in zip(layers, maps, strict=False)] + maps[len(layers) :]
