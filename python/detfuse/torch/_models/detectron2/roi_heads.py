"""The replacement for detectron2's `StandardROIHeads`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from detfuse import _api as df
from detfuse.torch import _compat

from ..shared import box_head, masks, padding
from ..shared.padding import Layout
from ..shared.parts import Part, floats, is_count, why_called, why_exact
from ..shared.rows import Found, Rows, from_lists, table_on
from ..shared.sampling import random_keys
from . import heads, losses, selection, settings
from .ledger import Ledger
from .poolers import Pooler
from .results import to_instances
from .targets import Outlines, Truth, is_boxes, is_instances

_MODULES = {
    "box": ("box_pooler", "box_head", "box_predictor"),
    "mask": ("mask_pooler", "mask_head"),
    "keypoint": ("keypoint_pooler", "keypoint_head"),
}
_BOX_LOSSES = "loss_cls", "loss_box_reg"
_TRAINING_FUNCTIONS = (
    "add_ground_truth_to_proposals", "pairwise_iou", "subsample_labels",
    "select_foreground_proposals",
)  # fmt: skip
_POLYGONS = "PolygonMasks cost it a wait and take exact sizes, since the host rasterises them"


class RoiHeads(Part):
    target = "detectron2.modeling.roi_heads.roi_heads.StandardROIHeads"
    skips = (
        "forward", "forward_with_given_boxes", "_forward_box", "_forward_mask", "_forward_keypoint",
    )  # fmt: skip
    summary = "detections, masks and keypoints; matching, sampling, targets and losses"

    def unsupported_whole(self) -> str | None:
        for kind in self.kinds():
            pooler, *_, last = _MODULES[kind]
            if getattr(self, pooler) is None:
                return f"it has no {pooler}"
            if reason := heads.unsupported(kind, getattr(self, last), self.training):
                return f"its {last} {reason}"
        if not self.training:
            return None
        if self.train_on_pred_boxes:
            return "it trains on predicted boxes"
        if self.num_classes != self.box_predictor.num_classes:
            return "its box_predictor has another num_classes"
        skipped = "label_and_sample_proposals", ["_sample_proposals"], _TRAINING_FUNCTIONS
        reason = settings.first_changed(self, *skipped)
        return reason or settings.unsupported_sampling(self, self.proposal_matcher)

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        if found := Part.limits(module):
            return found
        if module.training and module.mask_on:
            found["mask_head"] = _POLYGONS
        for kind in module.kinds():
            if module.training:
                sampling = settings.sampling_of(module, module.proposal_matcher)[1]
                slots = sampling.size if kind == "box" else sampling.most_positives
            else:  # How many proposals the box head gets is the RPN's setting.
                slots = (kind != "box") * module.box_predictor.test_topk_per_image
            if leak := module.leak(kind, slots):
                found[leak[0]] = f"it takes exact sizes, since {leak[1]}"
        return found

    def kinds(self) -> list[str]:
        return ["box", *["mask"] * self.mask_on, *["keypoint"] * self.keypoint_on]

    def hides_features(self) -> bool:
        return not any(why_called(getattr(self, _MODULES[x][0]), Pooler) for x in self.kinds())

    def leak(self, kind: str, slots: int) -> tuple[str, str] | None:
        """The module that keeps the head of this kind from padded rows, and the reason."""
        names = _MODULES[kind]
        if found := why_exact(self, names, Pooler, slots, settings.ROW_WISE):
            return found
        reason = settings.own_function_in(_compat.children(self)[names[1]])
        return (names[1], reason) if reason else None

    def forward(
        self,
        images: Any,
        features: Mapping[str, Tensor],
        proposals: list[Any],
        targets: list[Any] | None = None,
    ) -> Any:
        """In training it must give its sample as `Instances`, which is left to detectron2."""
        if self.training or not (
            proposals
            and self.fuses(*features.values())
            and self.whole_obstacle() is None
            and all(map(_has_proposals, proposals))
        ):
            return super().forward(images, features, proposals, targets)
        boxes = [x.proposal_boxes.tensor for x in proposals]
        shapes = [x.image_size for x in proposals]
        sizes = table_on(boxes[0], [tuple(map(int, shape)) for shape in shapes])
        return to_instances(self.find(features, from_lists(boxes), sizes), shapes), {}

    def find(self, features: Mapping[str, Tensor], proposals: Rows, sizes: Tensor) -> Found:
        (logits, deltas), layout = self._run_head("box", features, proposals)
        predictor, is_agnostic = self.box_predictor, _is_agnostic(logits, deltas)
        how = box_head.Selection(
            float(predictor.test_score_thresh),
            float(predictor.test_nms_thresh),
            int(predictor.test_topk_per_image),
            floats(predictor.box2box_transform.weights),
            -math.inf,  # Empty boxes are dropped only at the very end.
        )
        rows, scores, classes = selection.detect(
            logits, deltas, layout, proposals.boxes, sizes, is_agnostic, how
        )
        fields = {"pred_boxes": rows.boxes, "scores": scores, "pred_classes": classes}
        if self.mask_on:
            planes, layout = self._run_head("mask", features, rows)
            if 1 < planes.shape[1] < logits.shape[1] - 1:
                masks.require_masks_for(classes, planes.shape[1])
            is_agnostic = planes.shape[1] == 1
            fields["pred_masks"] = selection.mask_chances(planes, layout, classes, is_agnostic)
        if self.keypoint_on:
            planes, layout = self._run_head("keypoint", features, rows)
            found = selection.find_keypoints(planes, layout, rows.boxes)
            fields["pred_keypoints"], fields["pred_keypoint_heatmaps"] = found
        return Found(fields, rows.counts)

    def train_whole(
        self, features: Mapping[str, Tensor], proposals: Rows, truth: Truth, ledger: Ledger
    ) -> dict[str, Tensor]:
        objects, appends = truth.objects, bool(self.proposal_append_gt)
        slots = proposals.boxes.shape[1] + appends * objects.boxes.shape[1]
        keys = random_keys(objects.boxes, ledger.images, slots)
        how = settings.sampling_of(self, self.proposal_matcher)
        sample = box_head.sample_proposals(proposals, objects, keys, *how, None, appends)
        truth.check_classes(ledger)

        (logits, deltas), layout = self._run_head("box", features, sample.rows)
        predictor = self.box_predictor
        _require_channels("box_predictor", logits, self.num_classes + 1)
        rule = settings.box_loss_of(predictor), settings.weights_of(predictor, _BOX_LOSSES)
        is_agnostic = _is_agnostic(logits, deltas)
        *both, tallies = losses.box_losses(logits, deltas, layout, sample, is_agnostic, *rule)
        ledger.add(tallies, Ledger.boxes)
        found = dict(zip(_BOX_LOSSES, both, strict=True))
        if self.mask_on:
            found["loss_mask"], tallies = self._mask_loss(features, sample, truth)
            ledger.add(tallies, Ledger.masks)
        return found

    def _mask_loss(
        self, features: Mapping[str, Tensor], sample: box_head.ProposalSample, truth: Truth
    ) -> Any:
        rows = sample.positives
        if truth.has_polygons():
            outlines = Outlines(truth, rows, sample.objects)
            planes, layout = self._run_head("mask", features, rows, outlines.counts)
            wanted = outlines.rasterised(planes.shape[3])  # While the GPU runs the head.
        else:
            planes, layout = self._run_head("mask", features, rows)
            given = truth.bit_masks(), rows.boxes, sample.objects
            wanted = losses.cropped_masks(*given, layout, planes.shape[3])
        is_agnostic, weight = planes.shape[1] == 1, float(self.mask_head.loss_weight)
        if not is_agnostic and planes.shape[1] < self.num_classes:
            masks.require_masks_for(sample.labels - 1, planes.shape[1])
        return losses.mask_losses(planes, layout, sample.labels, wanted, is_agnostic, weight)

    def _run_head(
        self, kind: str, features: Mapping[str, Tensor], rows: Rows, counts: list[int] | None = None
    ) -> tuple[Any, Layout]:
        """If the host has the `counts` of the rows, the head takes exact sizes."""
        pooler, head = (getattr(self, name) for name in _MODULES[kind][:2])
        maps = [features[name] for name in getattr(self, f"{kind}_in_features")]
        layout = Layout.padded(rows)
        if (
            counts is None
            and padding.avoids_waits(rows.boxes)
            and self.leak(kind, layout.slots) is None
            and pooler.takes_maps(maps, rows.boxes.shape[0])
        ):
            pooled = pooler.pool_padded(maps, rows)
        else:
            from detectron2.structures import Boxes

            layout, boxes = Layout.exact(rows, counts)
            pooled = pooler(maps, [Boxes(x) for x in boxes])
        return self.box_predictor(head(pooled)) if kind == "box" else head.layers(pooled), layout


def _has_proposals(item: Any) -> bool:
    return (
        is_instances(item)
        and is_boxes(item.get_fields().get("proposal_boxes"))
        and all(map(is_count, item.image_size))
    )


def _is_agnostic(logits: Tensor, deltas: Tensor) -> bool:
    """Whether all classes share one box."""
    if deltas.shape[1] != 4:
        _require_channels("regression", deltas, 4 * (logits.shape[1] - 1))
    return bool(deltas.shape[1] == 4)


def _require_channels(name: str, results: Tensor, channels: int) -> None:
    if results.ndim != 2 or results.shape[1] != channels:
        raise df.ShapeError(f"the {name} must give [R, {channels}], got {list(results.shape)}")
