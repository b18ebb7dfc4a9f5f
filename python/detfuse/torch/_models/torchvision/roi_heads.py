"""The replacement for the heads of torchvision's Faster, Mask and Keypoint R-CNN."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..shared import box_head, keypoints, masks, padding
from ..shared.padding import Layout
from ..shared.parts import why_exact
from ..shared.rows import Rows, from_lists, scaled, table_on, to_lists
from ..shared.sampling import random_keys
from ..stock import is_stock
from . import parts
from .parts import Part, Size, Target, floats, is_count
from .pooler import Pooler
from .results import Found, to_dicts
from .targets import Truth, are_plain, is_on

_HEADS = {
    "box": ("box_roi_pool", "box_head", "box_predictor"),
    "mask": ("mask_roi_pool", "mask_head", "mask_predictor"),
    "keypoint": ("keypoint_roi_pool", "keypoint_head", "keypoint_predictor"),
}
_ROW_WISE = frozenset(
    f"torchvision.{name}"
    for name in (
        "models.detection.faster_rcnn.FastRCNNConvFCHead",
        "models.detection.faster_rcnn.FastRCNNPredictor",
        "models.detection.faster_rcnn.TwoMLPHead",
        "models.detection.keypoint_rcnn.KeypointRCNNHeads",
        "models.detection.keypoint_rcnn.KeypointRCNNPredictor",
        "models.detection.mask_rcnn.MaskRCNNHeads",
        "models.detection.mask_rcnn.MaskRCNNPredictor",
        "ops.misc.Conv2dNormActivation",
        "ops.misc.FrozenBatchNorm2d",
    )
)
_LEAST_SIDE = 1e-2


class Scene(NamedTuple):
    """What the heads look at."""

    features: dict[str, Tensor]
    image_shapes: list[Size]
    sizes: Tensor
    """`image_shapes` on the device."""


@df.fuse
def _scaled(boxes: Operand, ratios: Operand) -> Operand:
    return scaled(boxes, ratios)


class RoiHeads(Part):
    target = "torchvision.models.detection.roi_heads.RoIHeads"
    skips = ("postprocess_detections",)
    skips_functions = (*parts.NMS_FUNCTIONS, "box_ops.remove_small_boxes")
    whole_skips = (
        "forward", "select_training_samples", "check_targets", "add_gt_proposals", "subsample",
        "assign_targets_to_proposals",
    )  # fmt: skip
    whole_skips_functions = (
        "box_ops.box_iou", "fastrcnn_loss", "maskrcnn_inference", "maskrcnn_loss", "roi_align",
        "project_masks_on_boxes", "keypointrcnn_inference", "keypointrcnn_loss",
        "heatmaps_to_keypoints", "keypoints_to_heatmap",
    )  # fmt: skip
    summary = "detections, masks and keypoints; matching, sampling, targets and losses"

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        coder = module.box_coder
        methods = "decode", "decode_single"
        if not is_stock(coder, "torchvision.models.detection._utils.BoxCoder", *methods):
            return "it has its own box coder"
        if coder.bbox_xform_clip != math.log(1000 / 16):
            return "its box coder's bbox_xform_clip is not log(1000 / 16)"
        if not is_count(module.detections_per_img):
            return "detections_per_img is not a count"
        return None

    def unsupported_whole(self) -> str | None:
        if not self.training:
            return None
        if not parts.is_stock_coder(self.box_coder):
            return "it has its own box coder"
        return parts.unsupported_training(self)

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        if found := Part.limits(module):
            return found
        sampling = parts.sampling_of(module.fg_bg_sampler) if module.training else None
        for kind in module.kinds():
            # How many proposals the box head gets in inference is the RPN's setting.
            slots = (kind != "box") * module.detections_per_img
            if sampling:
                slots = sampling.size if kind == "box" else sampling.most_positives
            if leak := module.leak(kind, slots):
                found[leak[0]] = f"it takes exact sizes, since {leak[1]}"
        return found

    def kinds(self) -> list[str]:
        has_keypoints = all(getattr(self, name) is not None for name in _HEADS["keypoint"])
        return ["box", *["mask"] * self.has_mask(), *["keypoint"] * has_keypoints]

    def poolers(self) -> list[Any]:
        return [getattr(self, _HEADS[kind][0]) for kind in self.kinds()]

    def leak(self, kind: str, slots: int) -> tuple[str, str] | None:
        """The module that keeps the head of this kind from padded rows, and the reason."""
        return why_exact(self, _HEADS[kind], Pooler, slots, _ROW_WISE)

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[Size],
        targets: list[Target] | None = None,
    ) -> Any:
        if not (
            len(proposals) == len(image_shapes) > 0
            and self.fuses(*features.values(), *proposals)
            and all(x.ndim == 2 and x.shape[1] == 4 for x in proposals)
            and self.whole_obstacle() is None
            and (self.takes_targets(targets, proposals) if self.training else targets is None)
            and not (self.training and any(x.requires_grad for x in proposals))
        ):
            return super().forward(features, proposals, image_shapes, targets)
        scene = Scene(features, image_shapes, table_on(proposals[0], image_shapes))
        if not self.training:
            return to_dicts(self.find(scene, from_lists(proposals))), {}
        truth = Truth(targets or ())
        losses = self.losses(scene, from_lists(proposals), truth)
        truth.check(boxes_too=False)
        return [], losses

    def takes_targets(self, targets: Any, images: list[Tensor]) -> bool:
        """Whether all is there that the heads need. If not, torchvision says what is wrong."""
        device, kinds = images[0].device, self.kinds()
        if not are_plain(targets, len(images), device):
            return False
        for target in targets:
            boxes, planes, points = map(target.get, ("boxes", "masks", "keypoints"))
            if not boxes.is_floating_point():
                return False
            if "mask" in kinds and not _has_one_each(planes, boxes):
                return False
            if "keypoint" in kinds and not (
                _has_one_each(points, boxes)
                and points.dtype == torch.float32
                and points.shape[1:] == (targets[0]["keypoints"].shape[1], 3)
            ):
                return False
        return True

    def find(self, scene: Scene, proposals: Rows, ratios: Tensor | None = None) -> Found:
        """`ratios` [B, 2] scales the x and y of each image's results."""
        (logits, deltas), layout = self._run_head("box", scene, proposals)
        rows, scores, labels = box_head.detect(
            logits, deltas, layout, proposals.boxes, scene.sizes, self._selection()
        )
        boxes = rows.boxes if ratios is None else _scaled(rows.boxes, ratios)
        fields, kinds = {"boxes": boxes, "labels": labels, "scores": scores}, self.kinds()
        if "mask" in kinds:
            planes, layout = self._run_head("mask", scene, rows)
            if planes.shape[1] < logits.shape[1]:
                masks.require_masks_for(labels, planes.shape[1])
            is_cast = torch.is_autocast_enabled(planes.device.type)
            dtype = scores.dtype if is_cast else planes.dtype
            fields["masks"] = masks.mask_chances(planes, layout, labels, dtype)
        if "keypoint" in kinds:
            planes, layout = self._run_head("keypoint", scene, rows)
            found = keypoints.find_keypoints(planes, layout, rows.boxes, ratios)
            fields["keypoints"], fields["keypoints_scores"] = found
        return Found(fields, rows.counts)

    def losses(self, scene: Scene, proposals: Rows, truth: Truth) -> dict[str, Tensor]:
        """The masks of `truth` count as resized if it has ratios. It is not yet checked."""
        objects, kinds = truth.objects, self.kinds()
        images, slots = objects.boxes.shape[:2]
        keys = random_keys(objects.boxes, images, proposals.boxes.shape[1] + slots)
        how = parts.matching_of(self.proposal_matcher), parts.sampling_of(self.fg_bg_sampler)
        weights = floats(self.box_coder.weights)
        rows, positives, numbers, labels, targets = box_head.sample_proposals(
            proposals, objects, keys, *how, weights
        )
        (logits, deltas), layout = self._run_head("box", scene, rows)
        truth.require_classes(logits.shape[1], "the box predictor")
        truth.require_classes(math.prod(deltas.shape[1:]) // 4, "its regression")
        both = box_head.box_losses(logits, deltas, layout, labels, targets, parts.SMOOTH_L1_BETA)
        losses = dict(zip(("loss_classifier", "loss_box_reg"), both, strict=True))
        if "mask" in kinds:
            planes, layout = self._run_head("mask", scene, positives)
            truth.require_classes(planes.shape[1], "the mask predictor")
            given = [target["masks"] for target in truth.targets]
            sizes = None if truth.ratios is None else scene.sizes
            wanted = masks.mask_targets(
                given, rows.boxes, numbers, layout, planes.shape[3], False, sizes
            )
            losses["loss_mask"] = masks.mask_loss(planes, layout, labels, wanted)
        if "keypoint" in kinds:
            planes, layout = self._run_head("keypoint", scene, positives)
            given = [target["keypoints"] for target in truth.targets]
            _require_heatmaps_for(given[0], planes)
            shape, side = (slots, planes.shape[1]), planes.shape[3]
            wanted = keypoints.keypoint_targets(
                given, shape, rows.boxes, numbers, layout, side, truth.ratios
            )
            losses["loss_keypoint"] = keypoints.keypoint_loss(planes, layout, wanted)
        return losses

    def _run_head(self, kind: str, scene: Scene, rows: Rows) -> tuple[Any, Layout]:
        pooler, head, predictor = (getattr(self, name) for name in _HEADS[kind])
        pooled, layout = None, Layout.padded(rows)
        if padding.avoids_waits(rows.boxes) and self.leak(kind, layout.slots) is None:
            pooled = pooler.pool_padded(scene.features, rows, scene.image_shapes)
        if pooled is None:
            layout, boxes = Layout.exact(rows)
            pooled = pooler(scene.features, boxes, scene.image_shapes)
        return predictor(head(pooled)), layout

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[Size],
    ) -> Any:
        if not self.fuses(class_logits, box_regression, *proposals):
            arguments = class_logits, box_regression, proposals, image_shapes
            return super().postprocess_detections(*arguments)
        inputs = class_logits, box_regression.flatten(1), list(proposals)
        sizes = table_on(class_logits, image_shapes)
        return to_lists(
            *df.ops.postprocess_detections(*inputs, sizes, **self._selection()._asdict())
        )

    def _selection(self) -> box_head.Selection:
        thresholds = float(self.score_thresh), float(self.nms_thresh)
        weights = floats(self.box_coder.weights)
        return box_head.Selection(*thresholds, int(self.detections_per_img), weights, _LEAST_SIDE)


def _has_one_each(planes: Any, boxes: Tensor) -> bool:
    return is_on(planes, boxes.device) and planes.ndim == 3 and planes.shape[0] == boxes.shape[0]


def _require_heatmaps_for(points: Tensor, planes: Tensor) -> None:
    if planes.shape[1] != points.shape[1] or planes.shape[2] != planes.shape[3]:
        raise df.ShapeError(
            f"targets with {points.shape[1]} keypoints need as many square heatmaps, but the "
            f"keypoint predictor gives {list(planes.shape[1:])}"
        )
