"""The box predictor and the heads for masks and keypoints, of which only the layers still run."""

from __future__ import annotations

import math
from typing import Any

from ..shared.parts import is_count
from ..stock import first_overridden, first_replaced, has_hooks
from . import settings

_HOMES = {
    "box": "detectron2.modeling.roi_heads.fast_rcnn",
    "mask": "detectron2.modeling.roi_heads.mask_head",
    "keypoint": "detectron2.modeling.roi_heads.keypoint_head",
}
_SKIPPED = {
    ("box", False): (
        ("inference", "predict_boxes", "predict_probs"),
        ("fast_rcnn_inference", "fast_rcnn_inference_single_image", "batched_nms", "Boxes.clip"),
    ),
    ("box", True): (("losses", "box_reg_loss"), ("cross_entropy", "_log_classification_stats")),
    ("mask", False): (("forward",), ("mask_rcnn_inference",)),
    ("mask", True): (("forward",), ("mask_rcnn_loss",)),
    ("keypoint", False): (("forward",), ("keypoint_rcnn_inference", "heatmaps_to_keypoints")),
}
"""By kind and by `training`: the methods that no longer run, and the functions of their file."""
_LATER_OPTIONS = "use_sigmoid_ce", "use_fed_loss"
"""The box predictor has these in detectron2's later commits, which are still called 0.6."""


def unsupported(kind: str, module: Any, training: bool) -> str | None:
    """Why fused code cannot stand in for the end of this module. It completes "its module ..."."""
    if (kind, training) not in _SKIPPED:
        return "is trained by its own code"
    home, (methods, functions) = _HOMES[kind], _SKIPPED[kind, training]
    if method := first_overridden(module, f"{home}.*", methods):
        return f"overrides {method}"
    if function := first_replaced(home, functions):
        return f"calls {function}, which has been replaced"
    if kind == "box":
        return _unsupported_predictor(module, training)
    if has_hooks(module):
        return "has a hook"
    if module.training != training:
        return "is in another mode"
    if training and module.vis_period > 0:
        return "has a vis_period"
    if training and not settings.is_number(module.loss_weight):
        return "has a loss_weight that is not a number"
    return None


def _unsupported_predictor(module: Any, training: bool) -> str | None:
    if not settings.is_stock_transform(module.box2box_transform):
        return "has its own box2box_transform"
    for option in _LATER_OPTIONS:
        if module.__dict__.get(option):
            return f"has {option}"
    if training:
        reason = settings.unsupported_losses(module, _HOMES["box"])
        return reason and f"has its own losses ({reason})"
    if module.box2box_transform.scale_clamp != math.log(1000 / 16):
        return "has a scale_clamp that is not log(1000 / 16)"
    if not is_count(module.test_topk_per_image):
        return "has a test_topk_per_image that is not a count"
    return None
